//! Parameters and numeric constants, each with a type that holds it exactly.

use arrow::array::AsArray;
use arrow::datatypes::Decimal128Type;
use datafusion::common::ScalarValue;
use staddle_catalog::{Error, Numeric, Result, SqlType};

use super::decimal::{Decimal, digit_count};
use super::{ColumnBuilder, Zone};

/// An array of plain `numeric`, with as many decimals as its elements need and have room for.
fn exact_numerics(bytes: &[u8], is_binary: bool, zone: Zone) -> Result<(SqlType, ScalarValue)> {
    let at_scale = |scale| {
        let mut builder = ColumnBuilder::new(SqlType::Numeric(Numeric { scale, ..Numeric::BARE }).array(), zone);
        if is_binary { builder.push_binary(bytes) } else { builder.push_text_bytes(bytes) }?;
        Ok::<_, Error>((builder.sql_type, builder.finish_scalar()?))
    };
    let finest = (Numeric::BARE.scale + 1..=Numeric::MAX_PRECISION)
        .rev()
        .find_map(|scale| Some((scale, at_scale(scale).ok()?.1)));
    let Some((scale, ScalarValue::List(list))) = finest else { return at_scale(Numeric::BARE.scale) };
    let digits = list.values().as_primitive::<Decimal128Type>();
    let is_enough = |fewer: &u8| digits.iter().flatten().all(|value| value % 10i128.pow((scale - fewer).into()) == 0);
    at_scale((Numeric::BARE.scale..scale).find(is_enough).unwrap_or(scale))
}

/// A numeric constant, typed with just the digits it has.
pub fn exact_numeric(value: Decimal) -> Result<(SqlType, ScalarValue)> {
    let mut builder =
        ColumnBuilder::new(SqlType::Numeric(Numeric::computed(digit_count(value.digits), value.scale)), Zone::UTC);
    builder.push_decimal(value)?;
    Ok((builder.sql_type, builder.finish_scalar()?))
}

/// A statement's parameter as a client sends it, and the type that holds it exactly.
pub fn parse_parameter(
    bytes: Option<&[u8]>,
    is_binary: bool,
    sql_type: SqlType,
    zone: Zone,
) -> Result<(SqlType, ScalarValue)> {
    let mut builder = ColumnBuilder::new(sql_type, zone);
    match (bytes, is_binary, sql_type) {
        (None, ..) => builder.push_null(),
        (Some(bytes), true, SqlType::Numeric(_)) => return exact_numeric(Decimal::parse_binary(bytes, None)?),
        (Some(bytes), false, SqlType::Numeric(_)) => {
            return exact_numeric(Decimal::parse(&String::from_utf8_lossy(bytes), None)?);
        }
        (Some(bytes), _, SqlType::Array(element)) if element.sql_type() == SqlType::NUMERIC => {
            return exact_numerics(bytes, is_binary, zone);
        }
        // A name, which only the planner can look up.
        (Some(_), false, SqlType::Oid(_)) if sql_type != SqlType::OID => {
            return Ok((sql_type, parse_parameter(bytes, false, SqlType::Text, zone)?.1));
        }
        (Some(bytes), true, _) => builder.push_binary(bytes)?,
        (Some(bytes), false, _) => builder.push_text_bytes(bytes)?,
    }
    Ok((sql_type, builder.finish_scalar()?))
}
