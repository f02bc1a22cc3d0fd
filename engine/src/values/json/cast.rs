//! Making a column of another type from documents, or from parts of them.

use arrow::array::{ArrayRef, AsArray};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, SqlState, SqlType, bail};

use super::{Encoder, Json, Number, text};
use crate::functions::kernel::Call;
use crate::values::decimal::Decimal;
use crate::values::{ColumnBuilder, Zone, fit_text};

/// What a value is taken for before it is cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reading {
    /// A `jsonb`, as `->` gives it. A string keeps its quotes in text, and is never a number.
    Json,
    /// Text, as `->>` gives it.
    Text,
    /// A number if it is one, so that it rounds to an integer, and else text.
    Number,
}

impl Reading {
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Text => "text",
            Self::Number => "number",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Json, Self::Text, Self::Number].into_iter().find(|reading| reading.name() == name)
    }
}

/// Casts to `call.returns`, which is boolean or a number type. JSON's null gives NULL.
pub fn cast_to(call: &Call<'_>) -> Result<ArrayRef> {
    cast_parts(call, Reading::Json, false, |bytes, _| Some(Json::read(bytes)))
}

/// Casts what `find` picks, given each document of the first argument and its row. If `is_try`, a value that
/// does not convert gives NULL.
pub fn cast_parts<'a>(
    call: &Call<'a>,
    reading: Reading,
    is_try: bool,
    find: impl Fn(&'a [u8], usize) -> Option<Json<'a>>,
) -> Result<ArrayRef> {
    let (documents, own_row, nulls) = (call.arrays[0].as_binary_view(), call.rows_of(0), call.nulls());
    let found = |row: usize| {
        let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        if is_null { None } else { find(documents.value(own_row(row)), row) }
    };
    cast_values((0..call.rows).map(found), reading, call.returns, call.zone, is_try)
}

/// `None` gives NULL.
pub fn cast_values<'a>(
    values: impl Iterator<Item = Option<Json<'a>>>,
    reading: Reading,
    to: SqlType,
    zone: Zone,
    is_try: bool,
) -> Result<ArrayRef> {
    let column = ColumnBuilder::new(to, zone);
    let mut cast = Cast { reading, to, column, encoder: Encoder::default(), printed: Vec::new() };
    for found in values {
        match found.map(|json| cast.push(&json)) {
            Some(Ok(())) => {}
            Some(Err(error)) if !is_try || error.state == SqlState::ProgramLimitExceeded => return Err(error),
            _ => cast.column.push_null(),
        }
    }
    Ok(cast.column.finish())
}

struct Cast {
    reading: Reading,
    to: SqlType,
    column: ColumnBuilder,
    encoder: Encoder,
    printed: Vec<u8>,
}

impl Cast {
    #[inline(always)]
    fn push(&mut self, json: &Json<'_>) -> Result<()> {
        let to = self.to;
        match (self.reading, json) {
            (Reading::Json, _) if to == SqlType::Jsonb => self.column.push_bytes(self.encoder.encode(json)?)?,
            (Reading::Json, _) if to.is_text() => self.push_printed(json)?,
            (_, Json::Null) => self.column.push_null(),
            (_, Json::Bool(value)) if to == SqlType::Bool => self.column.push_native(u8::from(*value)),
            (Reading::Json | Reading::Number, Json::Number(number)) if to != SqlType::Bool => {
                self.push_number(*number)?
            }
            (Reading::Json, _) => {
                let kind = if matches!(json, Json::Number(_)) { "numeric" } else { json.type_name() };
                bail!(InvalidParameterValue, "cannot cast jsonb {kind} to type {}", to.name());
            }
            (_, Json::String(string)) => self.column.push_text(fit_text(string, to, true)?)?,
            _ => self.push_printed(json)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn push_printed(&mut self, json: &Json<'_>) -> Result<()> {
        self.printed.clear();
        text::write(json, None, &mut self.printed);
        self.column.push_text(fit_text(&String::from_utf8_lossy(&self.printed), self.to, true)?)
    }

    #[inline(always)]
    fn push_number(&mut self, number: Number) -> Result<()> {
        match (self.to, number) {
            (SqlType::Float8, _) => self.column.push_native(number.to_float()),
            (SqlType::Float4, _) => self.column.push_native(narrow(number.to_float())?),
            (_, Number::Exact(exact)) => self.column.push_decimal(exact)?,
            (to, Number::Double(value)) => {
                let scale = to.as_numeric().map_or(0, |numeric| numeric.scale);
                self.column.push_decimal(Decimal::parse(&format!("{value:e}"), Some(scale))?)?;
            }
        }
        Ok(())
    }
}

fn narrow(wide: f64) -> Result<f32> {
    let value = wide as f32;
    if value.is_infinite() || (value == 0.0 && wide != 0.0) {
        bail!(NumericValueOutOfRange, "\"{wide}\" is out of range for type real");
    }
    Ok(value)
}
