//! Refusing the values that Parquet and Arrow can hold, and SQL's types cannot.

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::datatypes::{DataType, Date32Type, Time64MicrosecondType, TimestampMicrosecondType};
use staddle_catalog::{Result, bail};
use staddle_storage::stats::integer_extremes;

use crate::values::datetime::{MICROS_PER_DAY, checked_date, checked_timestamp, is_infinite, out_of_range};

fn has_zero_byte(strings: &StringViewArray) -> bool {
    const ONES: u128 = u128::MAX / 0xff;
    let may_have = |(row, &view): (usize, &u128)| match view as u32 {
        // The text is in the view. With every other byte set, a borrow shows a zero.
        length @ ..=MAX_INLINE_VIEW_LEN => {
            let text = view >> 32 | u128::MAX << (8 * length);
            text.wrapping_sub(ONES) & !text & ONES << 7 != 0
        }
        _ => memchr::memchr(0, strings.value(row).as_bytes()).is_some(),
    } && strings.is_valid(row);
    strings.views().iter().enumerate().any(may_have)
}

pub fn check_values(array: &ArrayRef) -> Result<()> {
    match array.data_type() {
        // Values between two that are in range are too.
        DataType::Date32
            if integer_extremes(array)
                .is_some_and(|(min, max)| checked_date(min as i64).and(checked_date(max as i64)).is_ok()) =>
        {
            Ok(())
        }
        DataType::Date32 => {
            let dates = array.as_primitive::<Date32Type>().iter().flatten();
            dates
                .filter(|days| !matches!(*days, i32::MIN | i32::MAX))
                .try_for_each(|days| checked_date(days.into()).map(drop))
        }
        DataType::Timestamp(..) => {
            let instants = array.as_primitive::<TimestampMicrosecondType>().iter().flatten();
            instants
                .filter(|&micros| !is_infinite(micros))
                .try_for_each(|micros| checked_timestamp(micros.into()).map(drop))
        }
        DataType::Time64(_) => {
            let mut times = array.as_primitive::<Time64MicrosecondType>().iter().flatten();
            if times.all(|micros| (0..=MICROS_PER_DAY).contains(&micros)) { Ok(()) } else { Err(out_of_range("time")) }
        }
        DataType::Utf8View if has_zero_byte(array.as_string_view()) => {
            bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\": 0x00")
        }
        DataType::List(_) => check_values(array.as_list::<i32>().values()),
        _ => Ok(()),
    }
}
