//! Reading values from clients, and building columns of them.

use std::num::IntErrorKind;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, NullBufferBuilder, StringViewArray};
use arrow::buffer::{MutableBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::ScalarValue;
use staddle_catalog::{Error, Numeric, Result, SqlType, bail, error};
use staddle_storage::types::{arrow_type, canonical, native_array};

use super::array::ArrayBuilder;
use super::datetime::{self, MICROS_PER_DAY};
use super::decimal::{Decimal, power_of_ten, refuses_rounding};
use super::interval::Interval;
use super::views::Views;
use super::{BINARY_EPOCH_DAYS, BINARY_JSON_VERSION, Zone, bytea, json};

/// Batches are outside the memory pool, so one must not be able to exhaust the process.
const MAX_STRING_BYTES: usize = 1 << 30;

/// Builds a column of any SQL type. A value that is refused leaves the column as it was.
pub struct ColumnBuilder {
    pub(super) sql_type: SqlType,
    zone: Zone,
    /// Of one value in `fixed`.
    width: usize,
    fixed: MutableBuffer,
    nulls: NullBufferBuilder,
    strings: Option<Views>,
    binaries: Option<Views>,
    arrays: Option<Box<ArrayBuilder>>,
    string_bytes: usize,
}

impl ColumnBuilder {
    pub fn new(sql_type: SqlType, zone: Zone) -> Self {
        let width = arrow_type(sql_type).primitive_width().unwrap_or(sql_type.size_bytes().max(0) as usize);
        let strings = (sql_type.is_text() || matches!(sql_type, SqlType::Record(_) | SqlType::Vector { .. }))
            .then(Views::default);
        let binaries = matches!(sql_type, SqlType::Bytea | SqlType::Jsonb).then(Views::default);
        Self {
            sql_type,
            zone,
            width,
            fixed: MutableBuffer::new(0),
            nulls: NullBufferBuilder::new(0),
            strings,
            binaries,
            arrays: sql_type.element().map(|element| Box::new(ArrayBuilder::new(element, zone))),
            string_bytes: 0,
        }
    }

    pub(crate) fn reserve(&mut self, rows: usize) {
        self.fixed.reserve(rows * self.width);
        self.strings.iter_mut().chain(&mut self.binaries).for_each(|views| views.reserve(rows));
    }

    pub fn push_null(&mut self) {
        self.fixed.extend_zeros(self.width);
        self.nulls.append_null();
        self.strings.iter_mut().chain(&mut self.binaries).for_each(|views| views.push(&[]));
        self.arrays.iter_mut().for_each(|arrays| arrays.push_null());
    }

    /// `T` must be the type's Arrow element, or a byte for a boolean.
    #[inline]
    pub(crate) fn push_native<T: ArrowNativeType>(&mut self, value: T) {
        debug_assert_eq!(size_of::<T>(), self.width);
        self.fixed.push(value);
        self.nulls.append_non_null();
    }

    /// As [`Self::push_native`], for each.
    #[inline]
    pub(crate) fn push_natives<T: ArrowNativeType>(&mut self, values: &[T]) {
        debug_assert_eq!(size_of::<T>(), self.width);
        self.fixed.extend_from_slice(values);
        self.nulls.append_n_non_nulls(values.len());
    }

    /// For an integer or numeric column: rounds, and checks the range.
    #[inline(always)]
    pub(crate) fn push_decimal(&mut self, value: Decimal) -> Result<()> {
        let sql_type = self.sql_type;
        let too_large = |_| error!(NumericValueOutOfRange, "{sql_type} out of range");
        let digits = match sql_type {
            SqlType::Numeric(numeric) => value.fit(numeric)?,
            _ => value.at_scale(0)?,
        };
        match self.width {
            2 => self.push_native(i16::try_from(digits).map_err(too_large)?),
            4 => self.push_native(i32::try_from(digits).map_err(too_large)?),
            8 => self.push_native(i64::try_from(digits).map_err(too_large)?),
            _ => self.push_native(digits),
        }
        Ok(())
    }

    /// For an integer or numeric column: refuses a number that it would round.
    pub(crate) fn push_exact(&mut self, text: &str) -> Result<()> {
        let (exact, sql_type) = (Decimal::parse(text, None)?, self.sql_type);
        let dropped = exact.scale.saturating_sub(sql_type.as_numeric().map_or(0, |numeric| numeric.scale));
        if exact.digits % power_of_ten(dropped) != 0 || !represents(exact.digits as f64, text) {
            bail!(InvalidTextRepresentation, "value \"{text}\" would lose digits as type {sql_type}");
        }
        self.push_decimal(exact)
    }

    fn push_unrounded(&mut self, value: Decimal, Numeric { scale, .. }: Numeric) -> Result<()> {
        if value.digits % power_of_ten(value.scale.saturating_sub(scale)) == 0 {
            return self.push_decimal(value);
        }
        let mut text = Vec::new();
        value.trimmed().write_text(&mut text);
        Err(error!(
            NumericValueOutOfRange,
            "value {} would be rounded to scale {scale}",
            String::from_utf8_lossy(&text)
        )
        .detail("A column made by CREATE TABLE AS has the scale of its expression.")
        .hint("Round the value, or give the column more digits with ALTER TABLE ... ALTER COLUMN ... TYPE numeric."))
    }

    /// For a text column.
    #[inline(always)]
    pub(crate) fn push_string(&mut self, text: &str) -> Result<()> {
        let text = if matches!(self.sql_type, SqlType::Text) { text } else { fit_text(text, self.sql_type, false)? };
        self.count_bytes(text.len())?;
        if let Some(strings) = &mut self.strings {
            strings.push(text.as_bytes());
            self.nulls.append_non_null();
        }
        Ok(())
    }

    #[inline]
    fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        self.string_bytes += bytes;
        if self.string_bytes > MAX_STRING_BYTES {
            bail!(ProgramLimitExceeded, "the strings of one batch of rows exceed {MAX_STRING_BYTES} bytes");
        }
        Ok(())
    }

    /// For a bytea, jsonb or uuid column.
    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.count_bytes(bytes.len())?;
        match &mut self.binaries {
            Some(binaries) => {
                binaries.push(bytes);
                self.nulls.append_non_null();
            }
            None => self.push_native(i128::from_ne_bytes(exactly(bytes)?)),
        }
        Ok(())
    }

    pub fn push_text(&mut self, text: &str) -> Result<()> {
        let sql_type = self.sql_type;
        let invalid = || error!(InvalidTextRepresentation, "invalid input syntax for type {sql_type}: \"{text}\"");
        let too_large = || error!(NumericValueOutOfRange, "value \"{text}\" is out of range for type {sql_type}");
        match sql_type {
            SqlType::Bool => self.push_native(u8::from(parse_bool(text).ok_or_else(invalid)?)),
            SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => match text.trim_ascii().parse::<i64>() {
                Ok(value) if sql_type == SqlType::Int8 => self.push_native(value),
                Ok(value) if sql_type == SqlType::Int4 => {
                    self.push_native(i32::try_from(value).map_err(|_| too_large())?)
                }
                Ok(value) => self.push_decimal(Decimal::integer(value)).map_err(|_| too_large())?,
                Err(cause) if matches!(cause.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                    return Err(too_large());
                }
                Err(_) => return Err(invalid()),
            },
            SqlType::Float4 => {
                let value = canonical(text.trim_ascii().parse::<f32>().map_err(|_| invalid())?.into()) as f32;
                self.push_native(represents(value.into(), text).then_some(value).ok_or_else(too_large)?);
            }
            SqlType::Float8 => {
                let value = canonical(text.trim_ascii().parse().map_err(|_| invalid())?);
                self.push_native(represents(value, text).then_some(value).ok_or_else(too_large)?);
            }
            SqlType::Numeric(numeric) if refuses_rounding(numeric) => {
                self.push_unrounded(Decimal::parse(text, None)?, numeric)?
            }
            SqlType::Numeric(numeric) => self.push_decimal(Decimal::parse(text, Some(numeric.scale))?)?,
            SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Record(_) | SqlType::Vector { .. } => {
                self.push_string(text)?
            }
            SqlType::Bytea => self.push_bytes(&bytea::parse(text).ok_or_else(invalid)?)?,
            SqlType::Date => self.push_native(datetime::parse_date(text)?),
            SqlType::Time => self.push_native(datetime::parse_time(text)?),
            SqlType::Timestamp => self.push_native(datetime::parse_timestamp(text, None)?),
            SqlType::TimestampTz => self.push_native(datetime::parse_timestamp(text, Some(self.zone))?),
            SqlType::Interval => self.push_native(Interval::parse(text)?.to_stored()?),
            SqlType::Uuid => self.push_bytes(parse_uuid(text).ok_or_else(invalid)?.as_bytes())?,
            SqlType::Jsonb => json::with_parsed(text, |bytes| self.push_bytes(bytes))?,
            SqlType::Oid(_) => self.push_native(i64::from(text.trim_ascii().parse::<u32>().map_err(|_| invalid())?)),
            SqlType::Array(_) => self.arrays.iter_mut().try_for_each(|arrays| arrays.push_text(text))?,
        }
        Ok(())
    }

    /// Text as it comes from a client, not yet known to be UTF-8.
    pub fn push_text_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.push_text(client_text(bytes)?)
    }

    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> {
        match self.sql_type {
            SqlType::Bool => self.push_native(u8::from(exactly(bytes)? != [0])),
            SqlType::Int2 => self.push_native(i16::from_be_bytes(exactly(bytes)?)),
            SqlType::Float4 => self.push_native(canonical(f32::from_be_bytes(exactly(bytes)?).into()) as f32),
            SqlType::Float8 => self.push_native(canonical(f64::from_be_bytes(exactly(bytes)?))),
            SqlType::Int4 => self.push_native(i32::from_be_bytes(exactly(bytes)?)),
            SqlType::Int8 => self.push_native(i64::from_be_bytes(exactly(bytes)?)),
            SqlType::Numeric(numeric) if refuses_rounding(numeric) => {
                self.push_unrounded(Decimal::parse_binary(bytes, None)?, numeric)?
            }
            SqlType::Numeric(numeric) => self.push_decimal(Decimal::parse_binary(bytes, Some(numeric.scale))?)?,
            SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Record(_) | SqlType::Vector { .. } => {
                self.push_text_bytes(bytes)?
            }
            SqlType::Bytea | SqlType::Uuid => self.push_bytes(bytes)?,
            // A `json` comes without the version that a `jsonb` starts with.
            SqlType::Jsonb => self.push_text_bytes(bytes.strip_prefix(&[BINARY_JSON_VERSION]).unwrap_or(bytes))?,
            SqlType::Oid(_) => self.push_native(i64::from(u32::from_be_bytes(exactly(bytes)?))),
            SqlType::Array(_) => self.arrays.iter_mut().try_for_each(|arrays| arrays.push_binary(bytes))?,
            SqlType::Time => match i64::from_be_bytes(exactly(bytes)?) {
                micros @ 0..=MICROS_PER_DAY => self.push_native(micros),
                _ => return Err(datetime::out_of_range("time")),
            },
            SqlType::Date => self.push_native(match i32::from_be_bytes(exactly(bytes)?) {
                infinite @ (i32::MIN | i32::MAX) => infinite,
                days => datetime::checked_date(i64::from(days) + i64::from(BINARY_EPOCH_DAYS))?,
            }),
            SqlType::Timestamp | SqlType::TimestampTz => self.push_native(match i64::from_be_bytes(exactly(bytes)?) {
                infinite @ (i64::MIN | i64::MAX) => infinite,
                micros => {
                    let epoch = datetime::date_to_timestamp(BINARY_EPOCH_DAYS);
                    datetime::checked_timestamp(i128::from(micros) + i128::from(epoch))?
                }
            }),
            SqlType::Interval => {
                let fields = i128::from_be_bytes(exactly(bytes)?);
                let interval =
                    Interval { micros: (fields >> 64) as i64, days: (fields >> 32) as i32, months: fields as i32 };
                self.push_native(interval.to_stored()?);
            }
        }
        Ok(())
    }

    /// Takes the values pushed so far.
    pub fn finish(&mut self) -> ArrayRef {
        let (fixed, nulls) = (arrow::buffer::Buffer::from(std::mem::take(&mut self.fixed)), self.nulls.finish());
        self.string_bytes = 0;
        if let Some(arrays) = &mut self.arrays {
            return arrays.finish();
        }
        if let Some(strings) = &mut self.strings {
            let (views, blocks) = strings.finish();
            // SAFETY: `Views` makes valid views, one for each entry of `nulls`, and was given only whole `str`s.
            return Arc::new(unsafe { StringViewArray::new_unchecked(views, blocks, nulls) });
        }
        if let Some(binaries) = &mut self.binaries {
            let (views, blocks) = binaries.finish();
            // SAFETY: `Views` makes valid views, one for each entry of `nulls`.
            return Arc::new(unsafe { BinaryViewArray::new_unchecked(views, blocks, nulls) });
        }
        match (arrow_type(self.sql_type), self.width) {
            (DataType::Boolean, _) => Arc::new(BooleanArray::new(fixed.iter().map(|&byte| byte != 0).collect(), nulls)),
            (DataType::FixedSizeBinary(width), _) => Arc::new(FixedSizeBinaryArray::new(width, fixed, nulls)),
            (data_type, 2) => native_array(ScalarBuffer::<i16>::from(fixed), nulls, &data_type),
            (data_type, 4) => native_array(ScalarBuffer::<i32>::from(fixed), nulls, &data_type),
            (data_type, 8) => native_array(ScalarBuffer::<i64>::from(fixed), nulls, &data_type),
            (data_type, _) => native_array(ScalarBuffer::<i128>::from(fixed), nulls, &data_type),
        }
    }

    /// Takes the one value pushed so far.
    pub(super) fn finish_scalar(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.finish(), 0).map_err(Error::internal)
    }
}

pub fn parse_scalar(text: &str, sql_type: SqlType, zone: Zone) -> Result<ScalarValue> {
    let mut builder = ColumnBuilder::new(sql_type, zone);
    builder.push_text(text)?;
    builder.finish_scalar()
}

#[inline]
pub fn client_text(bytes: &[u8]) -> Result<&str> {
    // With no early exit, this compiles to vector instructions.
    if bytes.iter().fold(true, |is_plain, byte| is_plain & (1..=127).contains(byte)) {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { std::str::from_utf8_unchecked(bytes) });
    }
    match std::str::from_utf8(bytes) {
        Ok(text) if memchr::memchr(0, bytes).is_none() => Ok(text),
        _ => bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\""),
    }
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| error!(InvalidBinaryRepresentation, "incorrect binary data format"))
}

/// Whether `value` is what `text` says, and not an overflow to infinity or an underflow to zero.
fn represents(value: f64, text: &str) -> bool {
    let says_a_number =
        || text.bytes().take_while(|byte| byte | 0x20 != b'e').any(|byte| (b'1'..=b'9').contains(&byte));
    !((value.is_infinite() || value == 0.0) && says_a_number())
}

pub fn parse_bool(text: &str) -> Option<bool> {
    let word = text.trim_ascii();
    let starts = |full: &&str| full.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let abbreviates = |spellings: [&str; 4]| !matches!(word, "" | "o" | "O") && spellings.iter().any(starts);
    if abbreviates(["true", "yes", "on", "1"]) {
        Some(true)
    } else {
        abbreviates(["false", "no", "off", "0"]).then_some(false)
    }
}

/// Text as a value of `sql_type`. Unless told to `truncate`, only spaces may be cut off.
#[inline]
pub fn fit_text(text: &str, sql_type: SqlType, truncate: bool) -> Result<&str> {
    let mut kept = text;
    if let SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) = sql_type
        && text.len() > length as usize
        && let Some((end, _)) = text.char_indices().nth(length as usize)
    {
        if !truncate && text[end..].bytes().any(|byte| byte != b' ') {
            bail!(StringDataRightTruncation, "value too long for type {sql_type}");
        }
        kept = &text[..end];
    }
    Ok(if matches!(sql_type, SqlType::Char(_)) { kept.trim_end_matches(' ') } else { kept })
}

/// Braces may enclose it, and a hyphen may follow any four digits.
fn parse_uuid(text: &str) -> Option<uuid::Uuid> {
    let inside = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let is_grouped = || inside.split('-').all(|digits| !digits.is_empty() && digits.len() % 4 == 0);
    uuid::Uuid::try_parse(text)
        .ok()
        .or_else(|| is_grouped().then(|| uuid::Uuid::try_parse(&inside.replace('-', "")).ok())?)
}
