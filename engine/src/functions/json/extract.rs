//! Taking values apart.

use arrow::array::{Array, ArrayRef, AsArray};
use staddle_catalog::SqlType::{Bool, Int4, Jsonb, Text};
use staddle_catalog::{Error, Result, bail};

use super::{encode, jsonb_or_null, map_to_arrays, parse_index, text_or_null};
use crate::functions::kernel::{Call, Output, rowwise};
use crate::functions::{Builtin, builtin};
use crate::values::array::Texts;
use crate::values::json::{self, Json, PATH_FUNCTION, Reading, Step, position};
use crate::values::{ColumnBuilder, text_of};

pub(super) fn all() -> Vec<Builtin> {
    let (texts, jsonbs) = (Text.array(), Jsonb.array());
    vec![
        builtin("->", &[Jsonb, Text], Jsonb, rowwise!(|bytes: &[u8], key: &str| jsonb_or_null(member(bytes, key))?)),
        builtin("->", &[Jsonb, Int4], Jsonb, rowwise!(|bytes: &[u8], at: i32| jsonb_or_null(element(bytes, at))?)),
        builtin("->>", &[Jsonb, Text], Text, rowwise!(|bytes: &[u8], key: &str| text_or_null(member(bytes, key)))),
        builtin("->>", &[Jsonb, Int4], Text, rowwise!(|bytes: &[u8], at: i32| text_or_null(element(bytes, at)))),
        builtin(
            "#>",
            &[Jsonb, texts],
            Jsonb,
            rowwise!(|bytes: &[u8], path: Texts<'_>| jsonb_or_null(follow(bytes, path.iter()))?),
        ),
        builtin(
            "#>>",
            &[Jsonb, texts],
            Text,
            rowwise!(|bytes: &[u8], path: Texts<'_>| text_or_null(follow(bytes, path.iter()))),
        ),
        builtin(PATH_FUNCTION, &[Jsonb, Text, Text, Bool], Jsonb, constant_path),
        builtin(
            "$element",
            &[Jsonb, Int4],
            Jsonb,
            rowwise!(|bytes: &[u8], at: i32| jsonb_or_null(Json::read(bytes).element(at))?),
        ),
        builtin("jsonb_extract_path", &[Jsonb, Text], Jsonb, extract_path).variadic(),
        builtin("jsonb_extract_path_text", &[Jsonb, Text], Text, extract_path).variadic(),
        builtin("jsonb_typeof", &[Jsonb], Text, rowwise!(|bytes: &[u8]| Json::read(bytes).type_name())),
        builtin("jsonb_pretty", &[Jsonb], Text, rowwise!(|bytes: &[u8]| json::pretty(bytes)?)),
        builtin(
            "jsonb_array_length",
            &[Jsonb],
            Int4,
            rowwise!(|bytes: &[u8]| array(bytes, "get array length of")?.count() as i32),
        ),
        builtin("$jsonb_array_elements", &[Jsonb], jsonbs, |call| each_element(call, encode)),
        builtin("$jsonb_array_elements_text", &[Jsonb], texts, |call| each_element(call, |item| Ok(item.to_text()))),
        builtin("$jsonb_object_keys", &[Jsonb], texts, |call| each_member(call, |key, _| Ok(key))),
        builtin("$jsonb_object_values", &[Jsonb], jsonbs, |call| each_member(call, |_, value| encode(value))),
        builtin("$jsonb_object_values_text", &[Jsonb], texts, |call| each_member(call, |_, value| Ok(value.to_text()))),
    ]
}

fn member<'a>(bytes: &'a [u8], key: &str) -> Option<Json<'a>> {
    Json::read(bytes).member(key)
}

/// As in PostgreSQL, a scalar counts as an array of one.
fn element(bytes: &[u8], index: i32) -> Option<Json<'_>> {
    let json = Json::read(bytes);
    if json.is_scalar() { position(index, 1).and(Some(json)) } else { json.element(index) }
}

fn follow<S: AsRef<str>>(bytes: &[u8], path: impl Iterator<Item = Option<S>>) -> Option<Json<'_>> {
    let mut json = Json::read(bytes);
    for step in path {
        let step = step?;
        json = if json.is_array() { json.element(parse_index(step.as_ref())?)? } else { json.member(step.as_ref())? };
    }
    Some(json)
}

fn constant_path(call: &Call<'_>) -> Result<ArrayRef> {
    cast_at_path(call, |bytes, _, steps| json::find(bytes, steps))
}

/// For a call that starts with the arguments of [`PATH_FUNCTION`]. `find` is given each document, its row and the steps.
pub(super) fn cast_at_path<'a>(
    call: &Call<'a>,
    find: impl Fn(&'a [u8], usize, &[Step]) -> Option<Json<'a>>,
) -> Result<ArrayRef> {
    // With no rows, even the constants are empty.
    if call.rows == 0 {
        return Ok(ColumnBuilder::new(call.returns, call.zone).finish());
    }
    let (steps, reading) = (call.arrays[1].as_string_view().value(0), call.arrays[2].as_string_view().value(0));
    let parsed = json::parse_steps(steps).zip(Reading::named(reading));
    let (steps, reading) = parsed.ok_or_else(|| Error::internal(format_args!("no path {steps} as {reading}")))?;
    json::cast_parts(call, reading, call.arrays[3].as_boolean().value(0), |bytes, row| find(bytes, row, &steps))
}

fn extract_path(call: &Call<'_>) -> Result<ArrayRef> {
    let (documents, mut column) = (call.arrays[0].as_binary_view(), ColumnBuilder::new(call.returns, call.zone));
    for row in 0..call.rows {
        let step = |index: usize| text_of(&call.arrays[index], call.row_of(index, row), call.types[index], call.zone);
        let at = call.row_of(0, row);
        let path = (1..call.arrays.len()).map(step);
        let found = if documents.is_valid(at) { follow(documents.value(at), path) } else { None };
        if call.returns == Jsonb {
            jsonb_or_null(found)?.push(&mut column)?;
        } else {
            text_or_null(found).push(&mut column)?;
        }
    }
    Ok(column.finish())
}

fn array<'a>(bytes: &'a [u8], action: &str) -> Result<Json<'a>> {
    let json = Json::read(bytes);
    if !json.is_array() {
        bail!(InvalidParameterValue, "cannot {action} {}", if json.is_scalar() { "a scalar" } else { "an object" });
    }
    Ok(json)
}

fn each_element<'a, R: Output>(call: &Call<'a>, convert: impl Fn(&Json<'a>) -> Result<R>) -> Result<ArrayRef> {
    map_to_arrays::<(&'a [u8],), R>(call, |(bytes,)| {
        let json = array(bytes, "extract elements from")?;
        json.elements().map(|item| convert(&item)).collect()
    })
}

fn each_member<'a, R: Output>(call: &Call<'a>, convert: impl Fn(&'a str, &Json<'a>) -> Result<R>) -> Result<ArrayRef> {
    map_to_arrays::<(&'a [u8],), R>(call, |(bytes,)| {
        let json = Json::read(bytes);
        if !matches!(json, Json::Object(_)) {
            bail!(InvalidParameterValue, "cannot extract keys or values from a non-object");
        }
        json.ordered_members().map(|(key, value)| convert(key, &value)).collect()
    })
}
