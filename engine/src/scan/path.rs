//! A path into a table's documents, as a column of its scan.
//!
//! It is made from the file's shred where that has every value, and else from the documents, by the same cast
//! either way. A scan makes it for rows that nobody asked for, so it never fails: a value that does not convert
//! is NULL. The column of *rejects* has just those values, for the plan to cast if it reaches their rows.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, Int64Type};
use serde::{Deserialize, Serialize};
use staddle_catalog::{ColumnId, Error, Result, SqlType};
use staddle_storage::shred::Shred;
use staddle_storage::stats::ColumnStats;

use crate::values::Zone;
use crate::values::decimal::Decimal;
use crate::values::json::{Json, Number, Reading, Step, cast_values, find, parse_steps};

/// The id of a scan's first path. No table's column and no shred has one so high.
pub const FIRST_PATH_ID: ColumnId = 1 << 31;

/// Which of a scan's paths a column is, if any.
pub fn path_column(paths: &[PathColumn], column: ColumnId) -> Option<&PathColumn> {
    paths.get(column.checked_sub(FIRST_PATH_ID)? as usize)
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct PathColumn {
    pub document: ColumnId,
    /// The text of the steps.
    pub path: String,
    pub reading: Reading,
    pub returns: SqlType,
    pub zone: Zone,
    pub is_rejects: bool,
}

fn number<'a>(digits: i128, scale: u8) -> Option<Json<'a>> {
    Some(Json::Number(Number::Exact(Decimal { digits, scale })))
}

fn value_at<'a>(input: &'a ArrayRef, row: usize, steps: &[Step]) -> Option<Json<'a>> {
    match input.data_type() {
        _ if input.is_null(row) => None,
        DataType::BinaryView => find(input.as_binary_view().value(row), steps),
        DataType::Utf8View => Some(Json::String(input.as_string_view().value(row))),
        DataType::Boolean => Some(Json::Bool(input.as_boolean().value(row))),
        DataType::Int64 => number(input.as_primitive::<Int64Type>().value(row).into(), 0),
        DataType::Decimal64(_, scale) => number(input.as_primitive::<Decimal64Type>().value(row).into(), *scale as u8),
        DataType::Decimal128(_, scale) => number(input.as_primitive::<Decimal128Type>().value(row), *scale as u8),
        _ => None,
    }
}

impl PathColumn {
    pub fn sql_type(&self) -> SqlType {
        if self.is_rejects { SqlType::Jsonb } else { self.returns }
    }

    /// Whether the shred is of this path, and has lost nothing that the cast could tell.
    pub fn can_use(&self, shred: &Shred) -> bool {
        let (to, is_json) = (self.returns, self.reading == Reading::Json);
        let sees_null = is_json && (to == SqlType::Jsonb || to.is_text());
        // The text `1.0` is no integer, though `1` is.
        let sees_decimals = !to.is_number() || (self.reading == Reading::Text && to.is_integer());
        shred.document == self.document && shred.path == self.path && !sees_null && !(shred.is_padded && sees_decimals)
    }

    /// The one that gives it for a row group, or with `None` for the whole file.
    pub fn shred_in<'s>(&self, shreds: &'s [Shred], row_group: Option<usize>) -> Option<&'s Shred> {
        shreds.iter().find(|shred| self.can_use(shred) && shred.is_complete(row_group))
    }

    /// Its statistics, given those of some of a shred's rows. `None` unless they prove that every value converts.
    pub fn stats(&self, shred: &Shred, stats: &ColumnStats) -> Option<ColumnStats> {
        let bounds = if stats.nulls == stats.rows || shred.sql_type == self.returns {
            stats.bounds.clone()
        } else {
            // Casts between numbers keep their order, and fail only past some size.
            let (min, max) = stats.integer_bounds().filter(|_| self.returns.is_number())?;
            let scale = shred.sql_type.as_numeric()?.scale;
            let ends = [min, max].into_iter().map(|digits| number(digits, scale));
            ColumnStats::of(&cast_values(ends, self.reading, self.returns, self.zone, false).ok()?).bounds
        };
        Some(match self.is_rejects {
            true => ColumnStats { bounds: None, nulls: stats.rows, rows: stats.rows },
            false => ColumnStats { bounds, nulls: stats.nulls, rows: stats.rows },
        })
    }

    /// [`Self::stats`] for a whole file.
    pub fn file_stats(&self, shreds: &[Shred]) -> Option<ColumnStats> {
        self.shred_in(shreds, None).and_then(|shred| self.stats(shred, &shred.stats))
    }

    /// Whether the shred's hot column will do as it is. Integers can be read from one at any width that holds them.
    pub(super) fn is_stored_as(&self, shred: &Shred) -> bool {
        let is_narrowing = shred.sql_type.is_integer() && self.returns.is_integer();
        !self.is_rejects
            && (shred.sql_type == self.returns || is_narrowing && self.stats(shred, &shred.stats).is_some())
    }

    /// `input` is of documents, or of a shred that it can use.
    pub fn compute(&self, input: &ArrayRef) -> Result<ArrayRef> {
        let steps = parse_steps(&self.path).ok_or_else(|| Error::internal(format_args!("no path {}", self.path)))?;
        let found = (0..input.len()).map(|row| value_at(input, row, &steps));
        let values = cast_values(found, self.reading, self.returns, self.zone, true)?;
        if !self.is_rejects {
            return Ok(values);
        }
        let rejected = |row: usize| {
            let found = if values.is_null(row) { value_at(input, row, &steps) } else { None };
            found.filter(|json| !matches!(json, Json::Null))
        };
        cast_values((0..input.len()).map(rejected), Reading::Json, SqlType::Jsonb, self.zone, false)
    }
}
