//! `jsonb` values: a Parquet Variant's metadata, followed at once by its value.
//!
//! There are two ways to hold one. A [`Json`] points into the bytes and decodes only what it is asked
//! for, so finding a key is a binary search. A [`Tree`] is decoded in full and can be changed.
//!
//! Invariants:
//! - Bytes come only from [`Tree::encode`], so readers trust them and need no limits of their own.
//! - Equal values can differ in their bytes, as `1` and `1.0` do. Compare [`write_sort_key`]s.

mod number;
mod order;
mod parser;
mod text;
mod tree;
mod view;

use arrow::array::ArrayRef;
use staddle_catalog::{Result, SqlType, bail, error};

pub(crate) use self::number::Number;
pub(crate) use self::parser::{read_number, read_string, take};
pub(crate) use self::tree::Tree;
pub(crate) use self::view::{Json, position};
use super::decimal::Decimal;
use crate::functions::kernel::Call;

/// Bounds every recursion over a value.
const MAX_DEPTH: usize = 128;
const MAX_BYTES: usize = 256 << 20;

/// The depth inside one more level of nesting.
pub(crate) fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        bail!(StatementTooComplex, "JSON is nested more than {MAX_DEPTH} levels deep");
    }
    Ok(depth + 1)
}

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        bail!(ProgramLimitExceeded, "total size of jsonb exceeds the maximum of {MAX_BYTES} bytes");
    }
    Ok(())
}

pub fn parse(text: &str) -> Result<Vec<u8>> {
    parser::parse(text)?.encode()
}

pub fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    text::write(&Json::read(bytes), None, out);
}

pub(crate) fn pretty(bytes: &[u8]) -> Result<String> {
    let mut out = Vec::new();
    text::write(&Json::read(bytes), Some(0), &mut out);
    check_size(out.len())?;
    Ok(String::from_utf8_lossy(&out).into_owned())
}

/// Bytes that sort as PostgreSQL sorts the values, and are equal exactly when the values are.
pub fn write_sort_key(bytes: &[u8], out: &mut Vec<u8>) {
    order::write_key(&Json::read(bytes), out);
}

/// Casts to `call.returns`, which is boolean or a number type. JSON's null gives NULL.
pub fn cast_to(call: &Call<'_>) -> Result<ArrayRef> {
    let to = call.returns;
    let refuse = |json: &Json<'_>| {
        let kind = if matches!(json, Json::Number(_)) { "numeric" } else { json.type_name() };
        error!(InvalidParameterValue, "cannot cast jsonb {kind} to type {}", to.name())
    };
    let number = |bytes: &[u8]| -> Result<Option<Number>> {
        match Json::read(bytes) {
            Json::Null => Ok(None),
            Json::Number(number) => Ok(Some(number)),
            other => Err(refuse(&other)),
        }
    };
    match to {
        SqlType::Bool => call.map::<(&[u8],), Option<bool>>(|(bytes,)| match Json::read(bytes) {
            Json::Null => Ok(None),
            Json::Bool(value) => Ok(Some(value)),
            other => Err(refuse(&other)),
        }),
        SqlType::Float8 => call.map::<(&[u8],), _>(|(bytes,)| Ok(number(bytes)?.map(Number::to_float))),
        SqlType::Float4 => {
            call.map::<(&[u8],), _>(|(bytes,)| number(bytes)?.map(|number| narrow(number.to_float())).transpose())
        }
        _ => {
            let scale = to.as_numeric().map_or(0, |numeric| numeric.scale);
            call.map::<(&[u8],), Option<Decimal>>(|(bytes,)| match number(bytes)? {
                None => Ok(None),
                Some(Number::Exact(exact)) => Ok(Some(exact)),
                Some(Number::Double(value)) => Decimal::parse(&format!("{value:e}"), Some(scale)).map(Some),
            })
        }
    }
}

fn narrow(wide: f64) -> Result<f32> {
    let value = wide as f32;
    if value.is_infinite() || (value == 0.0 && wide != 0.0) {
        bail!(NumericValueOutOfRange, "\"{wide}\" is out of range for type real");
    }
    Ok(value)
}

fn tree_or_null(bytes: Option<&[u8]>) -> Tree<'_> {
    bytes.map_or(Tree::Null, Tree::read)
}

/// `None` is JSON's null.
pub fn array_of<'a>(items: impl Iterator<Item = Option<&'a [u8]>>) -> Result<Vec<u8>> {
    Tree::Array(items.map(tree_or_null).collect()).encode()
}

/// A value of `None` is JSON's null. The last of a duplicate key wins.
pub fn object_of<'a>(entries: impl Iterator<Item = (Option<&'a str>, Option<&'a [u8]>)>) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    for (key, value) in entries {
        let Some(key) = key else { bail!(InvalidParameterValue, "field name must not be null") };
        members.push((key.into(), tree_or_null(value)));
    }
    Tree::object(members).encode()
}

/// What PostgreSQL cannot answer for. The rest is in `tests/sql/json.slt`.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_valid_variants() {
        let bytes = parse(r#"{"b": [1, 2.50, 1e100, "x"], "": {"a": null, "b": true}}"#).unwrap();
        let (metadata, value) = bytes.split_at(parquet_variant::VariantMetadata::new(&bytes).size());
        parquet_variant::Variant::try_new(metadata, value).unwrap();
    }

    #[test]
    fn digits_are_never_dropped() {
        for text in ["123456789012345678901234567890123456789", "1e400", "1e-400"] {
            assert_eq!(parse(text).unwrap_err().state.code(), "22003", "{text}");
        }
    }

    #[test]
    fn building_cannot_pass_the_depth_limit() {
        let deepest = parse(&format!("{}{}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH))).unwrap();
        assert_eq!(array_of(std::iter::once(Some(deepest.as_slice()))).unwrap_err().state.code(), "54001");
    }
}
