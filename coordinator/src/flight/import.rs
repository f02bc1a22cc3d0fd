//! A client's Arrow values as ours.
//!
//! They first take the SQL type that is nearest to their own, and then convert as in an `INSERT`; text is
//! read as `COPY` reads it. Where SQL would drop a fraction or a time of day, the value is refused.
//! Only a float is rounded, to the digits of a `numeric` or `real`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float32Type, Float64Type, IntervalMonthDayNanoType, TimeUnit};
use arrow::error::ArrowError;
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, bail, error};
use staddle_engine::functions::cast::{Context, assign, required_context};
use staddle_engine::load::check_values;
use staddle_engine::values::Zone;
use staddle_storage::stage::plain_type;
use staddle_storage::types::{arrow_type, canonical, list_array, used_elements};

use super::export::{EXTENSION_KEY, UUID_EXTENSION};

fn element_of(data_type: &DataType) -> Option<&Arc<Field>> {
    use DataType::*;
    match data_type {
        List(element) | LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            Some(element)
        }
        _ => None,
    }
}

/// The type of a column that is made for the field.
pub fn column_type(field: &Field) -> Result<SqlType> {
    let nearest = nearest_type(field.data_type())?;
    Ok(match (field.metadata().get(EXTENSION_KEY).map(String::as_str), element_of(field.data_type())) {
        (Some(UUID_EXTENSION), _) => SqlType::Uuid,
        (Some("arrow.json"), _) => SqlType::Jsonb,
        (_, Some(element)) => column_type(element)?.array(),
        _ => nearest,
    })
}

fn nearest_type(data_type: &DataType) -> Result<SqlType> {
    use DataType::*;
    let unsupported = || Error::unsupported(format_args!("Arrow type {data_type}"));
    let numeric = |precision: u8, scale: u8| {
        let precision = precision.max(scale).clamp(1, Numeric::MAX_PRECISION);
        SqlType::Numeric(Numeric { precision, scale, style: NumericStyle::Declared })
    };
    Ok(match data_type {
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            match u8::try_from(*scale) {
                Ok(scale) if scale > Numeric::MAX_PRECISION => return Err(unsupported()),
                Ok(scale) => numeric(*digits, scale),
                Err(_) => numeric(digits.saturating_add(scale.unsigned_abs()), 0),
            }
        }
        FixedSizeBinary(_) => SqlType::Bytea,
        Duration(_) | Interval(_) => SqlType::Interval,
        Dictionary(_, values) => nearest_type(values)?,
        _ if let Some(plain) = plain_type(data_type) => plain,
        _ => match nearest_type(element_of(data_type).ok_or_else(unsupported)?.data_type())? {
            SqlType::Array(_) => return Err(unsupported()),
            element => element.array(),
        },
    })
}

pub fn import(array: &ArrayRef, target: SqlType, zone: Zone) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Null => return Ok(new_null_array(&arrow_type(target), array.len())),
        DataType::Dictionary(_, values) => return import(&recast(array, values)?, target, zone),
        _ => {}
    }
    let source = nearest_type(array.data_type())?;
    let mismatch = || error!(DatatypeMismatch, "a value of Arrow type {} cannot become {target}", array.data_type());
    if let Some(field) = element_of(array.data_type()) {
        let lists = recast(array, &DataType::List(Arc::clone(field)))?;
        let (offsets, elements) = used_elements(lists.as_list::<i32>());
        let elements = import(&elements, target.element().ok_or_else(mismatch)?, zone)?;
        return Ok(list_array(offsets, elements, lists.nulls().cloned()));
    }
    if (source, target) == (SqlType::Bytea, SqlType::Uuid) {
        return recast(&recast(array, &DataType::Binary)?, &arrow_type(target));
    }
    let values = hold(array, source)?;
    if source == target {
        return Ok(values);
    }
    let is_assignable = required_context(source, target).is_some_and(|context| context <= Context::Assignment);
    if !source.is_text() && (!is_assignable || target == SqlType::Time) {
        return Err(mismatch());
    }
    let converted = assign(&values, source, target, zone)?;
    let is_exact = match (source, target) {
        (SqlType::Float4 | SqlType::Float8, _) if target.is_integer() => {
            let floats = recast(&values, &DataType::Float64)?;
            floats.as_primitive::<Float64Type>().iter().flatten().all(|value| value.fract() == 0.0)
        }
        (SqlType::Numeric(from), _) if target.as_numeric().is_some_and(|to| to.scale < from.scale) => {
            assign(&converted, target, source, zone)?.to_data() == values.to_data()
        }
        (SqlType::Timestamp | SqlType::TimestampTz, SqlType::Date) => {
            assign(&converted, target, source, zone)?.to_data() == values.to_data()
        }
        _ => true,
    };
    if !is_exact {
        return Err(error!(InvalidParameterValue, "a value of type {source} cannot become {target} without loss")
            .hint("Round the values before sending them."));
    }
    Ok(converted)
}

/// The values as we hold those of their nearest type, with the invariants that operators rely on.
fn hold(array: &ArrayRef, nearest: SqlType) -> Result<ArrayRef> {
    if let SqlType::Numeric(numeric) = nearest {
        let wide = recast(array, &DataType::Decimal128(Numeric::MAX_PRECISION, numeric.scale as i8))?;
        wide.as_primitive::<Decimal128Type>().validate_decimal_precision(numeric.precision).map_err(unfit)?;
        return recast(&wide, &arrow_type(nearest));
    }
    let values = recast(array, &arrow_type(nearest))?;
    let is_exact = match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond) | DataType::Date64 => {
            recast(&values, array.data_type())?.to_data() == array.to_data()
        }
        DataType::Duration(_) | DataType::Interval(_) => {
            let mut intervals = values.as_primitive::<IntervalMonthDayNanoType>().iter().flatten();
            intervals.all(|interval| interval.nanoseconds % 1000 == 0)
        }
        _ => true,
    };
    if !is_exact {
        bail!(DatetimeFieldOverflow, "a value of Arrow type {} is more precise than {nearest}", array.data_type());
    }
    check_values(&values)?;
    Ok(match nearest {
        SqlType::Float4 => Arc::new(
            values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| canonical(value.into()) as f32),
        ),
        SqlType::Float8 => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)),
        _ => values,
    })
}

/// By default, Arrow turns what does not fit into NULL.
fn recast(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() }).map_err(unfit)
}

fn unfit(cause: ArrowError) -> Error {
    error!(InvalidParameterValue, "an Arrow value does not fit its SQL type").detail(cause.to_string())
}
