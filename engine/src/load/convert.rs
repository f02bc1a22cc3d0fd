//! From a column's cells to Arrow values.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::ArrowNativeType;
use serde_json::value::RawValue;
use staddle_catalog::{Error, Result, SqlType, bail, error};

use super::infer::is_code;
use super::spelling::{Mark, Spelling};
use super::{Cell, Field, Form, Purpose, Reading, Syntax, csv, exact, json, quick};
use crate::values::array::quoted_element;
use crate::values::datetime::{iso_date, parse_timestamp};
use crate::values::decimal::power_of_ten;
use crate::values::json::read_string;
use crate::values::{ColumnBuilder, Zone, client_text};

pub(super) const ENCODING_HINT: &str = "Set ENCODING to the file's, such as 'windows-1252'.";
const INFERENCE_HINT: &str = "The type was inferred from the start of the file. \
    Create the table and use COPY INTO, or set INFER_TYPES = FALSE.";

pub(super) struct Converter<'a> {
    field: &'a Field,
    spelling: Spelling,
    /// Absent for a folder's name.
    syntax: Option<Syntax>,
    is_json: bool,
    /// The type was not chosen by the user, so `007` is not to become 7.
    is_inferred: bool,
    builder: ColumnBuilder,
    scratch: String,
    /// By row. Each has a NULL in its place.
    pub faults: Vec<(usize, Error)>,
}

/// The text that a batch's cells lie in. Its encoding is checked at once, which is quicker than cell by cell.
pub(super) struct BatchText<'a> {
    bytes: &'a [u8],
    start: usize,
    /// From `start` on. Empty if there is a bad byte, so that each cell is checked after all.
    valid: &'a str,
}

impl<'a> BatchText<'a> {
    pub fn new(bytes: &'a [u8], batch: Range<usize>) -> Self {
        Self { bytes, start: batch.start, valid: client_text(&bytes[batch]).unwrap_or_default() }
    }

    #[inline]
    fn checked(&self, cell: Cell) -> Option<&'a str> {
        self.valid.get((cell.start as usize).checked_sub(self.start)?..cell.end as usize - self.start)
    }
}

impl<'a> Converter<'a> {
    pub fn new(field: &'a Field, spelling: Spelling, syntax: Option<Syntax>, reading: &Reading) -> Self {
        Self {
            field,
            spelling,
            syntax,
            is_json: !matches!(syntax, None | Some(Syntax::Csv(_))),
            is_inferred: reading.purpose == Purpose::Query && syntax.is_some(),
            builder: ColumnBuilder::new(field.sql_type, reading.zone),
            scratch: String::new(),
            faults: Vec::new(),
        }
    }

    pub fn column(&mut self, batch: &BatchText<'_>, cells: &[Cell]) -> ArrayRef {
        let text = batch.bytes;
        let has_point = self.is_json || matches!(self.spelling.mark, Mark::Point | Mark::LikelyPoint);
        let integer = |cell| quick::number(text, cell, 0, false);
        let form = if self.is_json { Form::Bare } else { Form::Quoted };
        self.builder.reserve(cells.len());
        match self.field.sql_type {
            SqlType::Int2 => self.fill(text, cells, form, |cell| i16::try_from(integer(cell)?).ok()),
            SqlType::Int4 => self.fill(text, cells, form, |cell| i32::try_from(integer(cell)?).ok()),
            SqlType::Int8 => self.fill(text, cells, form, |cell| quick::number(text, cell, 0, false)),
            SqlType::Numeric(numeric) => {
                let limit = u64::try_from(power_of_ten(numeric.precision)).unwrap_or(u64::MAX);
                let fits = |value: &i64| value.unsigned_abs() < limit;
                if numeric.is_narrow() {
                    self.fill(text, cells, form, |cell| {
                        quick::number(text, cell, numeric.scale, has_point).filter(fits)
                    })
                } else {
                    self.fill(text, cells, form, |cell| {
                        quick::number(text, cell, numeric.scale, has_point).filter(fits).map(i128::from)
                    })
                }
            }
            SqlType::Date => self.fill(text, cells, Form::Quoted, |cell| iso_date(cell.of(text))),
            sql_type => {
                let (is_text, holds_json) = (sql_type.is_text(), self.is_json && sql_type == SqlType::Jsonb);
                for (row, cell) in cells.iter().enumerate() {
                    let is_pushed = match (cell.form, batch.checked(*cell)) {
                        (Form::Bare, Some(value)) if holds_json => self.builder.push_text(value).is_ok(),
                        (form, Some(value))
                            if is_text && (form == Form::Quoted || form == Form::Bare && !self.is_json) =>
                        {
                            self.builder.push_string(value).is_ok()
                        }
                        _ => false,
                    };
                    if !is_pushed {
                        self.push_or_note(text, *cell, row);
                    }
                }
            }
        }
        self.builder.finish()
    }

    /// One value, from a folder's name or an Iceberg partition.
    pub fn constant(mut self, value: Option<&str>) -> Result<ArrayRef> {
        let cell = value.map_or(Cell::NULL, |value| Cell::new(0, value.len(), Form::Bare));
        self.push(value.unwrap_or_default().as_bytes(), cell)?;
        Ok(self.builder.finish())
    }

    /// Cells up to the form `plainest` are first tried with `quick`.
    #[inline(never)]
    fn fill<T: ArrowNativeType>(
        &mut self,
        text: &[u8],
        cells: &[Cell],
        plainest: Form,
        quick: impl Fn(Cell) -> Option<T>,
    ) {
        let mut values = Vec::with_capacity(cells.len());
        for (row, &cell) in cells.iter().enumerate() {
            if cell.form <= plainest
                && let Some(value) = quick(cell)
            {
                values.push(value);
            } else {
                self.builder.push_natives(&values);
                values.clear();
                self.push_or_note(text, cell, row);
            }
        }
        self.builder.push_natives(&values);
    }

    fn push_or_note(&mut self, text: &[u8], cell: Cell, row: usize) {
        if let Err(fault) = self.push(text, cell) {
            self.builder.push_null();
            self.faults
                .push((row, if self.is_inferred && fault.hint.is_none() { fault.hint(INFERENCE_HINT) } else { fault }));
        }
    }

    fn push(&mut self, text: &[u8], cell: Cell) -> Result<()> {
        let sql_type = self.field.sql_type;
        // JSON's `null` is one of a `jsonb`'s values, so only a missing key makes that NULL.
        if sql_type == SqlType::Jsonb && cell.form == Form::Null && cell.start < cell.end {
            return self.builder.push_text("null");
        }
        // Programs that quote every field write a missing number as "".
        let holds_empty = self.is_json || sql_type.is_text() || sql_type == SqlType::Bytea;
        if cell.form == Form::Null || (!holds_empty && cell.of(text).trim_ascii().is_empty()) {
            if self.field.is_required {
                bail!(NotNullViolation, "null value in column \"{}\" violates not-null constraint", self.field.name);
            }
            self.builder.push_null();
            return Ok(());
        }
        let whole = if self.is_json { json::with_quotes(cell) } else { cell };
        let mut value = client_text(whole.of(text)).map_err(|error| {
            let has_zero = whole.of(text).contains(&0);
            if has_zero { error.detail("Text cannot hold a zero byte.") } else { error }.hint(ENCODING_HINT)
        })?;
        match (self.syntax, cell.form) {
            (Some(Syntax::Csv(dialect)), Form::Escaped) => {
                let mut plain = String::with_capacity(value.len());
                csv::unescape(value, dialect, &mut plain);
                self.push_value(&plain, self.spelling)
            }
            _ if !self.is_json => self.push_value(value, self.spelling),
            _ if sql_type == SqlType::Jsonb => self.builder.push_text(value),
            (_, Form::Bare) if value.starts_with('[') && sql_type.element().is_some() => {
                self.push_value(&array_literal(value, sql_type.element() == Some(SqlType::Jsonb))?, self.spelling)
            }
            (_, Form::Bare) => {
                if value.starts_with(['[', '{']) {
                    crate::values::json::parse(value)?;
                }
                self.push_value(value, Spelling { mark: Mark::Point, ..self.spelling })
            }
            _ if self.is_inferred && (sql_type.is_number() || sql_type == SqlType::Bool) => {
                bail!(InvalidTextRepresentation, "the string {value} is not of type {sql_type}")
            }
            _ => self.push_value(&read_string(&mut value)?, self.spelling),
        }
    }

    fn push_value(&mut self, value: &str, spelling: Spelling) -> Result<()> {
        let (sql_type, trimmed) = (self.field.sql_type, value.trim());
        let invalid = || error!(InvalidTextRepresentation, "invalid input syntax for type {sql_type}: \"{value}\"");
        match sql_type {
            _ if sql_type.is_number() => {
                if self.is_inferred && !self.is_json && is_code(trimmed) {
                    return Err(invalid());
                }
                let Some(plain) = spelling.number(trimmed, &mut self.scratch)? else {
                    // What is left to be read is NaN and the infinities.
                    return if trimmed.contains('.') { Err(invalid()) } else { self.builder.push_text(trimmed) };
                };
                if !sql_type.is_float() {
                    return self.builder.push_exact(plain);
                }
                // In a column inferred as floats, only whole numbers must stay exact: they may be ids.
                if self.field.held != sql_type || self.is_inferred && !plain.contains(['.', 'e', 'E']) {
                    exact::check_float(plain)?;
                }
                self.builder.push_text(plain)
            }
            SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => {
                let plain = spelling.date(trimmed, &mut self.scratch)?;
                if sql_type == SqlType::Date {
                    exact::check_midnight(plain)?;
                }
                let ends_at_seconds = plain.len() == 19 && plain.as_bytes()[16] == b':';
                if sql_type == SqlType::Timestamp
                    && !ends_at_seconds
                    && parse_timestamp(plain, None)? != parse_timestamp(plain, Some(Zone::UTC))?
                {
                    bail!(InvalidDatetimeFormat, "value \"{value}\" would lose its time zone as type {sql_type}");
                }
                self.builder.push_text(plain)
            }
            SqlType::Array(_) => {
                exact::check_elements(trimmed, sql_type)?;
                self.builder.push_text(trimmed)
            }
            SqlType::Bool
                if self.is_inferred && !["true", "false"].iter().any(|word| trimmed.eq_ignore_ascii_case(word)) =>
            {
                Err(invalid())
            }
            _ => self.builder.push_text(if sql_type.is_text() || sql_type == SqlType::Bytea { value } else { trimmed }),
        }
    }
}

/// A JSON array in the form of a SQL one.
fn array_literal(array: &str, holds_json: bool) -> Result<String> {
    let elements: Vec<&RawValue> = serde_json::from_str(array).map_err(|cause| json::malformed(cause.to_string()))?;
    let mut written = Vec::new();
    for element in elements {
        let mut text = element.get();
        written.push(match text {
            "null" => "NULL".to_owned(),
            _ if text.starts_with('"') && !holds_json => quoted_element(&read_string(&mut text)?),
            _ => quoted_element(text),
        });
    }
    Ok(format!("{{{}}}", written.join(",")))
}
