//! Uploaded rows as a statement's parameters.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Field;
use datafusion::scalar::ScalarValue;
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::values::{Zone, parse_parameter};
use staddle_planner::Parameter;

use super::import::{column_type, import};

pub fn check_count(given: usize, wanted: usize) -> Result<()> {
    if given != wanted {
        bail!(ProtocolViolation, "{given} parameters were supplied, but the prepared statement requires {wanted}");
    }
    Ok(())
}

/// `inferred` has the types that the statement's text suggests.
pub fn of_row(batch: &RecordBatch, row: usize, inferred: &[SqlType], zone: Zone) -> Result<Vec<Parameter>> {
    check_count(batch.num_columns(), inferred.len())?;
    let read = |(index, inferred): (usize, &SqlType)| {
        parameter(&batch.column(index).slice(row, 1), batch.schema_ref().field(index), *inferred, zone)
            .map_err(|error| error.context(format!("parameter ${}", index + 1)))
    };
    inferred.iter().enumerate().map(read).collect()
}

fn parameter(value: &ArrayRef, field: &Field, inferred: SqlType, zone: Zone) -> Result<Parameter> {
    let own = column_type(field)?;
    // Like a quoted constant, text and NULL take the type that their place asks for.
    if own == SqlType::Text {
        let text = import(value, own, zone)?;
        let bytes = text.is_valid(0).then(|| text.as_string_view().value(0).as_bytes());
        return parse_parameter(bytes, false, inferred, zone)
            .map(|(sql_type, value)| Parameter::Value(sql_type, value));
    }
    // Anything else keeps its type, so that `quantity < $1` does not round 2.5.
    let yields = match (own.element(), inferred.element()) {
        (Some(own), Some(inferred)) => yields_to(own, inferred),
        _ => yields_to(own, inferred),
    };
    let sql_type = if yields { inferred.base() } else { own };
    let value = ScalarValue::try_from_array(&import(value, sql_type, zone)?, 0).map_err(Error::internal)?;
    Ok(Parameter::Value(sql_type, value))
}

/// Python sends every integer as a `bigint`, which `substr` and many others would not take.
fn yields_to(own: SqlType, inferred: SqlType) -> bool {
    own == SqlType::Text
        || own.is_integer() && inferred.is_integer()
        || (own, inferred) == (SqlType::Bytea, SqlType::Uuid)
}
