//! Type names.

use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use staddle_catalog::{Error, Numeric, NumericStyle, OidKind, Result, SqlType, bail, error};

use super::suggest::suggesting;
use crate::parse::name_parts;

const MAX_LENGTH: u64 = 10 << 20;
const MAX_SECOND_DIGITS: u64 = 6;

pub fn bind_type(name: &DataType) -> Result<SqlType> {
    use DataType::*;
    let is_zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
    Ok(match name {
        Bool | Boolean => SqlType::Bool,
        SmallInt(None) | Int2(None) => SqlType::Int2,
        Int(None) | Integer(None) | Int4(None) => SqlType::Int4,
        BigInt(None) | Int8(None) => SqlType::Int8,
        Real | Float4 | Float(ExactNumberInfo::Precision(1..=24)) => SqlType::Float4,
        Float8 | DoublePrecision | Double(ExactNumberInfo::None) => SqlType::Float8,
        Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => SqlType::Float8,
        Numeric(size) | Decimal(size) | Dec(size) => numeric(size)?,
        Text | String(None) => SqlType::Text,
        Varchar(length) | CharacterVarying(length) | CharVarying(length) => SqlType::Varchar(bind_length(length)?),
        Char(length) | Character(length) => SqlType::Char(bind_length(length)?.or(Some(1))),
        Bytea => SqlType::Bytea,
        Date => SqlType::Date,
        Time(_, zone) if !is_zoned(zone) => SqlType::Time,
        Timestamp(_, zone) if is_zoned(zone) => SqlType::TimestampTz,
        Timestamp(..) => SqlType::Timestamp,
        Interval { fields: None, precision: None } => SqlType::Interval,
        Uuid => SqlType::Uuid,
        JSON | JSONB => SqlType::Jsonb,
        Regclass => SqlType::Oid(OidKind::Class),
        Array(ArrayElemTypeDef::SquareBracket(element, _)) => bind_type(element)?.array(),
        Custom(name, modifiers) => {
            const OTHERS: &str = "cidr inet money xml";
            let (written, name) = (name, name_parts(name).pop().unwrap_or_default());
            match SqlType::ALL.into_iter().find(|known| known.internal_name() == name) {
                Some(known) if modifiers.is_empty() => known,
                None if name == "variant" => SqlType::Jsonb,
                None if ["name", "char", "pg_node_tree"].contains(&name.as_str()) => SqlType::Text,
                None if let Some(element) =
                    SqlType::ALL.into_iter().find(|known| name.strip_prefix('_') == Some(known.internal_name())) =>
                {
                    element.array()
                }
                None if !OTHERS.split(' ').any(|other| other == name) => {
                    let missing = staddle_catalog::error!(UndefinedObject, "type \"{name}\" does not exist");
                    let spelled =
                        SqlType::ALL.into_iter().flat_map(|known| [known.name(), known.internal_name().to_string()]);
                    let known: Vec<_> = spelled.chain(["variant".into()]).collect();
                    return Err(super::at(suggesting(missing, &name, known.iter().map(AsRef::as_ref)), written));
                }
                _ => return Err(Error::unsupported(format_args!("type {name}"))),
            }
        }
        other => return Err(Error::unsupported(format_args!("type {}", other.to_string().to_lowercase()))),
    })
}

/// The integer type behind `serial` and its kin.
pub fn serial_type(name: &DataType) -> Option<SqlType> {
    let DataType::Custom(name, _) = name else { return None };
    match name_parts(name).pop()?.as_str() {
        "smallserial" | "serial2" => Some(SqlType::Int2),
        "serial" | "serial4" => Some(SqlType::Int4),
        "bigserial" | "serial8" => Some(SqlType::Int8),
        _ => None,
    }
}

/// The `p` of `timestamp(p)`, if it calls for rounding.
pub fn second_digits(name: &DataType) -> Option<u8> {
    let (DataType::Time(digits, _) | DataType::Timestamp(digits, _)) = name else { return None };
    digits.filter(|&digits| digits < MAX_SECOND_DIGITS).map(|digits| digits as u8)
}

fn numeric(size: &ExactNumberInfo) -> Result<SqlType> {
    let (precision, scale) = match *size {
        ExactNumberInfo::None => return Ok(SqlType::NUMERIC),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if precision == 0 {
        bail!(InvalidParameterValue, "NUMERIC precision 0 must be between 1 and {}", Numeric::MAX_PRECISION);
    }
    if precision > Numeric::MAX_PRECISION.into() || !(0..=precision as i64).contains(&scale) {
        return Err(Error::unsupported(format_args!("numeric({precision},{scale})"))
            .detail("The precision can be at most 38, and the scale from 0 to the precision."));
    }
    Ok(SqlType::Numeric(Numeric { precision: precision as u8, scale: scale as u8, style: NumericStyle::Declared }))
}

fn bind_length(length: &Option<CharacterLength>) -> Result<Option<u32>> {
    match length {
        None | Some(CharacterLength::Max) => Ok(None),
        Some(CharacterLength::IntegerLength { length: length @ 1..=MAX_LENGTH, .. }) => Ok(Some(*length as u32)),
        Some(_) => Err(error!(InvalidParameterValue, "length for a character type must be from 1 to {MAX_LENGTH}")),
    }
}
