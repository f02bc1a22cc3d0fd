//! Making `jsonb` from SQL values.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use staddle_catalog::SqlType::{Bool, Jsonb, Text, Timestamp, TimestampTz, Varchar};
use staddle_catalog::{Result, SqlType, bail};

use crate::functions::kernel::{Argument, Call, rowwise};
use crate::functions::{Builtin, Parameter, builtin, generic};
use crate::values::array::Texts;
use crate::values::decimal::Decimal;
use crate::values::json::{self, Number, Tree};
use crate::values::{Zone, text_of, text_writer};

pub(super) fn all() -> Vec<Builtin> {
    let texts = Text.array();
    vec![
        builtin("parse_json", &[Text], Jsonb, rowwise!(|text: &str| json::parse(text)?)),
        builtin("try_parse_json", &[Text], Jsonb, rowwise!(|text: &str| json::parse(text).ok())),
        generic("to_jsonb", &[Parameter::Any], |_, _| Jsonb, to_jsonb),
        builtin("jsonb_build_array", &[], Jsonb, build_array).variadic().sees_nulls(),
        builtin("jsonb_build_object", &[], Jsonb, build_object).variadic().sees_nulls(),
        builtin(
            "jsonb_object",
            &[texts],
            Jsonb,
            rowwise!(|pairs: Texts<'_>| {
                if !pairs.len().is_multiple_of(2) {
                    bail!(ArraySubscriptError, "array must have even number of elements");
                }
                object_of_texts(pairs.iter().step_by(2).zip(pairs.iter().skip(1).step_by(2)))?
            }),
        ),
        builtin(
            "jsonb_object",
            &[texts, texts],
            Jsonb,
            rowwise!(|keys: Texts<'_>, values: Texts<'_>| {
                if keys.len() != values.len() {
                    bail!(ArraySubscriptError, "mismatched array dimensions");
                }
                object_of_texts(keys.iter().zip(values.iter()))?
            }),
        ),
    ]
}

fn object_of_texts<'a>(entries: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    for (key, value) in entries {
        let Some(key) = key else { bail!(NullValueNotAllowed, "null value not allowed for object key") };
        members.push((Cow::Borrowed(key), value.map_or(Tree::Null, |value| Tree::String(Cow::Borrowed(value)))));
    }
    Tree::object(members).encode()
}

/// Gives the value in a row of a column. NULL is JSON's null.
type Converter<'a> = Box<dyn Fn(usize) -> Result<Tree<'a>> + 'a>;

fn converter<'a>(array: &'a ArrayRef, sql_type: SqlType, zone: Zone) -> Converter<'a> {
    let convert: Converter<'a> = match sql_type {
        Bool => Box::new(move |row| Ok(Tree::Bool(array.as_boolean().value(row)))),
        Jsonb => Box::new(move |row| Ok(Tree::read(array.as_binary_view().value(row)))),
        Text | Varchar(_) => Box::new(move |row| Ok(Tree::String(Cow::Borrowed(array.as_string_view().value(row))))),
        SqlType::Array(element) => {
            let list = array.as_list::<i32>();
            let (offsets, convert) = (list.value_offsets(), converter(list.values(), element.sql_type(), zone));
            Box::new(move |row| {
                let elements = (offsets[row]..offsets[row + 1]).map(|at| convert(at as usize));
                elements.collect::<Result<Vec<_>>>().map(Tree::Array)
            })
        }
        _ if sql_type.is_integer() => {
            let integers = Decimal::reader(array);
            Box::new(move |row| Ok(Tree::Number(Number::Exact(Decimal::read(&integers, row)))))
        }
        _ => {
            let write = text_writer(array, sql_type, zone);
            Box::new(move |row| {
                let mut text = Vec::new();
                write(row, &mut text);
                from_text(String::from_utf8_lossy(&text).into_owned(), sql_type)
            })
        }
    };
    Box::new(move |row| if array.is_valid(row) { convert(row) } else { Ok(Tree::Null) })
}

fn from_text<'a>(text: String, sql_type: SqlType) -> Result<Tree<'a>> {
    // NaN and the infinities become strings.
    if sql_type.is_number() && text.ends_with(|last: char| last.is_ascii_digit()) {
        return Number::parse(&text).map(Tree::Number);
    }
    let text = if matches!(sql_type, Timestamp | TimestampTz) { iso_timestamp(&text) } else { text };
    Ok(Tree::String(Cow::Owned(text)))
}

/// Puts a `T` before the time, and minutes in an offset that has none.
fn iso_timestamp(text: &str) -> String {
    let (moment, era) = text.strip_suffix(" BC").map_or((text, ""), |moment| (moment, " BC"));
    let minutes = if matches!(moment.as_bytes(), [.., b'+' | b'-', _, _]) { ":00" } else { "" };
    format!("{}{minutes}{era}", moment.replace(' ', "T"))
}

fn converters<'a>(call: &Call<'a>) -> Vec<Converter<'a>> {
    call.arrays.iter().zip(call.types).map(|(array, sql_type)| converter(array, *sql_type, call.zone)).collect()
}

fn to_jsonb(call: &Call<'_>) -> Result<ArrayRef> {
    let convert = converter(&call.arrays[0], call.types[0], call.zone);
    call.each_row(|row| {
        let at = call.row_of(0, row);
        call.arrays[0].is_valid(at).then(|| convert(at)?.encode()).transpose()
    })
}

fn build_array(call: &Call<'_>) -> Result<ArrayRef> {
    let arguments = converters(call);
    call.each_row(|row| {
        let elements = arguments.iter().enumerate().map(|(index, convert)| convert(call.row_of(index, row)));
        Tree::Array(elements.collect::<Result<Vec<_>>>()?).encode()
    })
}

fn build_object(call: &Call<'_>) -> Result<ArrayRef> {
    let arguments = converters(call);
    call.each_row(|row| {
        if !arguments.len().is_multiple_of(2) {
            bail!(InvalidParameterValue, "argument list must have even number of elements");
        }
        let mut members = Vec::with_capacity(arguments.len() / 2);
        for index in (0..arguments.len()).step_by(2) {
            let (at, sql_type) = (call.row_of(index, row), call.types[index]);
            let key = match arguments[index](at)? {
                Tree::Null => bail!(InvalidParameterValue, "argument {}: key must not be null", index + 1),
                _ if matches!(sql_type, Jsonb | SqlType::Array(_)) => {
                    bail!(InvalidParameterValue, "key value must be scalar, not array, composite, or json")
                }
                Tree::String(key) => key,
                Tree::Bool(key) => Cow::Owned(key.to_string()),
                _ => Cow::Owned(text_of(&call.arrays[index], at, sql_type, call.zone).unwrap_or_default()),
            };
            members.push((key, arguments[index + 1](call.row_of(index + 1, row))?));
        }
        Tree::object(members).encode()
    })
}
