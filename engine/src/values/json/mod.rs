//! `jsonb` values: a Parquet Variant's metadata, followed at once by its value.
//!
//! There are two ways to hold one. A [`Json`] points into the bytes and decodes only what it is asked
//! for, so finding a key is a binary search. A [`Tree`] is decoded in full and can be changed.
//!
//! Invariants:
//! - Bytes come only from the [`Encoder`], so readers trust them and need no limits of their own.
//! - Equal values can differ in their bytes, as `1` and `1.0` do. Compare [`write_sort_key`]s.

mod cast;
mod dictionary;
mod encoder;
mod layout;
mod number;
mod order;
mod parser;
mod scalars;
mod shredder;
mod skeleton;
mod steps;
mod text;
mod texts;
mod tree;
mod view;
mod walk;

use std::cell::Cell;

use staddle_catalog::{Result, bail};

pub use self::cast::{Reading, cast_to};
pub(crate) use self::cast::{cast_parts, cast_values};
pub use self::encoder::Encoder;
pub(crate) use self::number::Number;
pub(crate) use self::parser::{read_number, read_string, take};
pub use self::shredder::choose_shredder;
pub use self::steps::{Step, parse_plain_steps, parse_steps, write_steps};
pub(crate) use self::steps::{is_name_character, parse_index, write_key};
pub(crate) use self::tree::Tree;
pub(crate) use self::view::{Json, position};
pub(crate) use self::walk::{Document, find, items};

/// Follows a constant path and casts what it finds. It takes a document, the text of the [`Step`]s, the name of a
/// [`Reading`], and whether a value that does not convert gives NULL.
pub const PATH_FUNCTION: &str = "$path";
/// One of `FLATTEN`'s items. It takes a document and the item's place in it.
pub const ITEM_FUNCTION: &str = "$flatten_value";
/// [`PATH_FUNCTION`], starting from the place that is its last argument.
pub const ITEM_PATH_FUNCTION: &str = "$flatten_find";

/// Bounds every recursion over a value.
const MAX_DEPTH: usize = 128;
const MAX_BYTES: usize = 256 << 20;
/// About what a value takes besides its strings: a header, an offset and a number.
const NODE_BYTES: usize = 8;

thread_local! {
    static ENCODER: Cell<Option<Box<Encoder>>> = const { Cell::new(None) };
}

/// The depth inside one more level of nesting.
pub(crate) fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        bail!(StatementTooComplex, "JSON is nested more than {MAX_DEPTH} levels deep");
    }
    Ok(depth + 1)
}

#[inline]
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        bail!(ProgramLimitExceeded, "total size of jsonb exceeds the maximum of {MAX_BYTES} bytes");
    }
    Ok(())
}

pub fn parse(text: &str) -> Result<Vec<u8>> {
    with_parsed(text, |bytes| Ok(bytes.to_vec()))
}

/// Lends the bytes to `consume`.
pub fn with_parsed<T>(text: &str, consume: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    with_encoder(|encoder| encoder.parse(text).and_then(consume))
}

/// The thread's own.
fn with_encoder<T>(work: impl FnOnce(&mut Encoder) -> T) -> T {
    let mut encoder = ENCODER.take().unwrap_or_default();
    let result = work(&mut encoder);
    ENCODER.set(encoder.is_small().then_some(encoder));
    result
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
