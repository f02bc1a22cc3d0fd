//! `array_to_string` and `string_to_array`. The optional last argument of each is the text of a NULL.

use arrow::array::ArrayRef;
use staddle_catalog::Result;
use staddle_catalog::SqlType::Text;

use super::{element_of, optional};
use crate::functions::kernel::Call;
use crate::functions::strings::fits;
use crate::values::array::{ArrayBuilder, Lists};
use crate::values::{ColumnBuilder, text_writer};

pub(super) fn join(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, separator, null) = (Lists::new(&call.arrays[0]), optional::<&str>(call, 1), optional::<&str>(call, 2));
    let write = text_writer(&lists.elements, element_of(call.types[0]), call.zone);
    let (mut column, mut text) = (ColumnBuilder::new(Text, call.zone), Vec::<u8>::new());
    for row in 0..call.rows {
        let Some((range, separator)) = lists.range(row).zip(separator(row)) else {
            column.push_null();
            continue;
        };
        let null = null(row);
        text.clear();
        for (written, at) in range.filter(|&at| null.is_some() || lists.elements.is_valid(at)).enumerate() {
            if written > 0 {
                text.extend_from_slice(separator.as_bytes());
            }
            match null {
                Some(null) if lists.elements.is_null(at) => text.extend_from_slice(null.as_bytes()),
                _ => write(at, &mut text),
            }
            fits(text.len())?;
        }
        column.push_string(&String::from_utf8_lossy(&text))?;
    }
    Ok(column.finish())
}

pub(super) fn split(call: &Call<'_>) -> Result<ArrayRef> {
    let (text, separator, null) = (optional::<&str>(call, 0), optional::<&str>(call, 1), optional::<&str>(call, 2));
    let mut column = ArrayBuilder::new(Text, call.zone);
    for row in 0..call.rows {
        let Some(text) = text(row) else {
            column.push_null();
            continue;
        };
        let (null, mut count) = (null(row), 0);
        let mut push = |part: &str| -> Result<()> {
            count += 1;
            if Some(part) == null {
                column.elements().push_null()
            } else {
                column.elements().push_string(part)?
            }
            Ok(())
        };
        match separator(row) {
            _ if text.is_empty() => {}
            None => text.split_inclusive(|_: char| true).try_for_each(push)?,
            Some("") => push(text)?,
            Some(separator) => text.split(separator).try_for_each(push)?,
        }
        column.end_row(count)?;
    }
    Ok(column.finish())
}
