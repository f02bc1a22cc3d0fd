//! String functions. Positions count characters, from 1. Case follows the `C` collation: only ASCII
//! letters have one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::buffer::Buffer;
use md5::{Digest, Md5};
use staddle_catalog::SqlType::{Bool, Bytea, Char, Int4, Int8, Text};
use staddle_catalog::{Result, bail};

use super::arithmetic::out_of_range;
use super::kernel::{Call, rowwise};
use super::{Builtin, Parameter, builtin, generic};
use crate::values::{ColumnBuilder, text_writer};

/// The longest string that a function will build.
const MAX_RESULT_BYTES: usize = 64 << 20;

pub(super) fn all() -> Vec<Builtin> {
    let unary = |name, kernel| builtin(name, &[Text], Text, kernel);
    let trim = |name, kernel| builtin(name, &[Text, Text], Text, kernel).with_defaults(&[" "]);
    let pad = |name, kernel| builtin(name, &[Text, Int4, Text], Text, kernel).with_defaults(&[" "]);
    vec![
        builtin(
            "||",
            &[Text, Text],
            Text,
            rowwise!(|left: &str, right: &str| {
                fits(left.len() + right.len())?;
                [left, right].concat()
            }),
        ),
        builtin(
            "||",
            &[Bytea, Bytea],
            Bytea,
            rowwise!(|left: &[u8], right: &[u8]| {
                fits(left.len() + right.len())?;
                [left, right].concat()
            }),
        ),
        builtin("concat", &[], Text, |call| concat(call, false)).variadic().sees_nulls(),
        builtin("concat_ws", &[Text], Text, |call| concat(call, true)).variadic().sees_nulls(),
        builtin(
            "length",
            &[Text],
            Int4,
            rowwise!(|text: &str| if text.is_ascii() { text.len() } else { text.chars().count() } as i32),
        ),
        builtin("length", &[Bytea], Int4, rowwise!(|bytes: &[u8]| bytes.len() as i32)),
        builtin("octet_length", &[Text], Int4, rowwise!(|text: &str| text.len() as i32)),
        builtin("octet_length", &[Bytea], Int4, rowwise!(|bytes: &[u8]| bytes.len() as i32)),
        builtin(
            "octet_length",
            &[Char(None)],
            Int4,
            rowwise!(call, |text: &str| match call.types[0] {
                Char(Some(length)) => (text.len() - text.chars().count()) as i32 + length as i32,
                _ => text.len() as i32,
            }),
        ),
        builtin("bit_length", &[Text], Int4, rowwise!(|text: &str| text.len() as i32 * 8)),
        unary("upper", |call| Ok(with_bytes_changed(call, <[u8]>::make_ascii_uppercase))),
        unary("lower", |call| Ok(with_bytes_changed(call, <[u8]>::make_ascii_lowercase))),
        unary("initcap", rowwise!(|text: &str| initcap(text))),
        unary("reverse", rowwise!(|text: &str| text.chars().rev().collect::<String>())),
        unary("md5", rowwise!(|text: &str| hex::encode(Md5::digest(text)))),
        builtin("md5", &[Bytea], Text, rowwise!(|bytes: &[u8]| hex::encode(Md5::digest(bytes)))),
        trim("btrim", rowwise!(|text: &str, set: &str| text.trim_matches(|next| set.contains(next)))),
        trim("ltrim", rowwise!(|text: &str, set: &str| text.trim_start_matches(|next| set.contains(next)))),
        trim("rtrim", rowwise!(|text: &str, set: &str| text.trim_end_matches(|next| set.contains(next)))),
        pad(
            "lpad",
            rowwise!(|text: &str, length: i32, fill: &str| padding(text, length, fill)? + first(text, length.into())),
        ),
        pad(
            "rpad",
            rowwise!(|text: &str, length: i32, fill: &str| {
                first(text, length.into()).to_owned() + &padding(text, length, fill)?
            }),
        ),
        builtin(
            "$pad",
            &[Text, Int4],
            Text,
            rowwise!(|text: &str, length: i32| text.to_owned() + &padding(text, length, " ")?),
        ),
        builtin("substr", &[Text, Int4], Text, rowwise!(|text: &str, start: i32| after(text, i64::from(start) - 1))),
        builtin(
            "substr",
            &[Text, Int4, Int4],
            Text,
            rowwise!(|text: &str, start: i32, count: i32| {
                if count < 0 {
                    bail!(SubstringError, "negative substring length not allowed");
                }
                after(first(text, i64::from(start) - 1 + i64::from(count)), i64::from(start) - 1)
            }),
        ),
        builtin(
            "left",
            &[Text, Int4],
            Text,
            rowwise!(|text: &str, count: i32| match i64::from(count) {
                count @ 0.. => first(text, count),
                count => first(text, text.chars().count() as i64 + count),
            }),
        ),
        builtin(
            "right",
            &[Text, Int4],
            Text,
            rowwise!(|text: &str, count: i32| match i64::from(count) {
                count @ 0.. => after(text, text.chars().count() as i64 - count),
                count => after(text, -count),
            }),
        ),
        builtin(
            "strpos",
            &[Text, Text],
            Int4,
            rowwise!(|text: &str, part: &str| {
                text.find(part).map_or(0, |at| text[..at].chars().count() as i32 + 1)
            }),
        ),
        builtin(
            "overlay",
            &[Text, Text, Int4],
            Text,
            rowwise!(|text: &str, new: &str, start: i32| overlay(text, new, start, new.chars().count() as i32)?),
        ),
        builtin(
            "overlay",
            &[Text, Text, Int4, Int4],
            Text,
            rowwise!(|text: &str, new: &str, start: i32, count: i32| overlay(text, new, start, count)?),
        ),
        builtin("starts_with", &[Text, Text], Bool, rowwise!(|text: &str, start: &str| text.starts_with(start))),
        builtin(
            "replace",
            &[Text, Text, Text],
            Text,
            rowwise!(|text: &str, from: &str, to: &str| {
                if to.len() > from.len() && !from.is_empty() {
                    fits(text.len() + text.matches(from).count() * (to.len() - from.len()))?;
                }
                if from.is_empty() { text.to_owned() } else { text.replace(from, to) }
            }),
        ),
        builtin(
            "translate",
            &[Text, Text, Text],
            Text,
            rowwise!(|text: &str, from: &str, to: &str| {
                let translate =
                    |next| from.chars().position(|other| other == next).map_or(Some(next), |at| to.chars().nth(at));
                text.chars().filter_map(translate).collect::<String>()
            }),
        ),
        builtin(
            "repeat",
            &[Text, Int4],
            Text,
            rowwise!(|text: &str, count: i32| {
                fits(text.len() * count.max(0) as usize)?;
                text.repeat(count.max(0) as usize)
            }),
        ),
        builtin(
            "split_part",
            &[Text, Text, Int4],
            Text,
            rowwise!(|text: &str, separator: &str, field: i32| { split_part(text, separator, field)? }),
        ),
        builtin("ascii", &[Text], Int4, rowwise!(|text: &str| text.chars().next().map_or(0, |first| first as i32))),
        builtin(
            "chr",
            &[Int4],
            Text,
            rowwise!(|code: i32| match char::from_u32(code as u32) {
                Some(character) if code != 0 => character.to_string(),
                _ => bail!(ProgramLimitExceeded, "requested character not valid for encoding: {code}"),
            }),
        ),
        builtin("to_hex", &[Int4], Text, rowwise!(|value: i32| format!("{value:x}"))),
        builtin("to_hex", &[Int8], Text, rowwise!(|value: i64| format!("{value:x}"))),
        builtin("to_oct", &[Int4], Text, rowwise!(|value: i32| format!("{value:o}"))),
        builtin("to_oct", &[Int8], Text, rowwise!(|value: i64| format!("{value:o}"))),
        builtin("to_bin", &[Int4], Text, rowwise!(|value: i32| format!("{value:b}"))),
        builtin("to_bin", &[Int8], Text, rowwise!(|value: i64| format!("{value:b}"))),
        generic("$input_is_valid", &[Parameter::Of(Text), Parameter::Any], |_, _| Bool, input_is_valid).sees_nulls(),
    ]
}

pub(crate) fn fits(bytes: usize) -> Result<()> {
    if bytes > MAX_RESULT_BYTES {
        bail!(ProgramLimitExceeded, "requested length too large: a string has at most {MAX_RESULT_BYTES} bytes");
    }
    Ok(())
}

/// The first `count` characters.
#[inline]
fn first(text: &str, count: i64) -> &str {
    let count = count.max(0) as usize;
    match text.get(..count.min(text.len())) {
        Some(start) if start.is_ascii() => start,
        _ => &text[..text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)],
    }
}

/// `change` must turn ASCII letters into others, and leave every other byte.
fn with_bytes_changed(call: &Call<'_>, change: impl Fn(&mut [u8])) -> ArrayRef {
    let (views, buffers, nulls) = call.arrays[0].as_string_view().gc().into_parts();
    let change_view = |view: &u128| {
        let mut bytes = view.to_le_bytes();
        change(&mut bytes[4..]);
        // After its first four bytes, a long string's view says where the rest are.
        let text = if *view as u32 > MAX_INLINE_VIEW_LEN { u128::from(u32::MAX) << 32 } else { u128::MAX };
        u128::from_le_bytes(bytes) & text | view & !text
    };
    let change_buffer = |buffer: &Buffer| {
        let mut bytes = buffer.to_vec();
        change(&mut bytes);
        Buffer::from(bytes)
    };
    let (views, buffers) = (views.iter().map(change_view).collect(), Vec::from_iter(buffers.iter().map(change_buffer)));
    // SAFETY: strings and their prefixes changed alike, in no length, and are still UTF-8.
    Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, nulls) })
}

/// All but the first `count` characters.
#[inline]
fn after(text: &str, count: i64) -> &str {
    &text[first(text, count).len()..]
}

fn padding(text: &str, length: i32, fill: &str) -> Result<String> {
    let missing = (length.max(0) as usize).saturating_sub(text.chars().count());
    fits(missing)?;
    Ok(fill.chars().cycle().take(missing).collect())
}

fn overlay(text: &str, new: &str, start: i32, count: i32) -> Result<String> {
    if start < 1 {
        bail!(SubstringError, "negative substring length not allowed");
    }
    let end = start.checked_add(count).ok_or_else(|| out_of_range(Int4))?;
    let parts = [first(text, i64::from(start) - 1), new, after(text, i64::from(end) - 1)];
    fits(parts.iter().map(|part| part.len()).sum())?;
    Ok(parts.concat())
}

/// Whether text can be read as the type of the second argument, whose value does not matter.
fn input_is_valid(call: &Call<'_>) -> Result<ArrayRef> {
    let texts = call.arrays[0].as_string_view();
    let mut parsed = ColumnBuilder::new(call.types[1], call.zone);
    call.each_row(|row| {
        let at = call.row_of(0, row);
        Ok(texts.is_valid(at).then(|| parsed.push_text(texts.value(at)).is_ok()))
    })
}

fn initcap(text: &str) -> String {
    let mut in_word = false;
    let convert = |next: char| {
        let converted = if in_word { next.to_ascii_lowercase() } else { next.to_ascii_uppercase() };
        in_word = next.is_ascii_alphanumeric();
        converted
    };
    text.chars().map(convert).collect()
}

fn split_part<'a>(text: &'a str, separator: &str, field: i32) -> Result<&'a str> {
    let part = match field {
        0 => bail!(InvalidParameterValue, "field position must not be zero"),
        _ if separator.is_empty() => (field.unsigned_abs() == 1).then_some(text),
        1.. => text.split(separator).nth(field as usize - 1),
        _ => {
            let parts: Vec<&str> = text.split(separator).collect();
            parts.len().checked_sub(field.unsigned_abs() as usize).map(|index| parts[index])
        }
    };
    Ok(part.unwrap_or(""))
}

/// Joins the text of the arguments that are not NULL. If `separated`, the first goes between the others.
fn concat(call: &Call<'_>, separated: bool) -> Result<ArrayRef> {
    let writers = call.arrays.iter().zip(call.types).map(|(array, sql_type)| text_writer(array, *sql_type, call.zone));
    let writers: Vec<_> = writers.collect();
    let (mut column, mut text) = (ColumnBuilder::new(Text, call.zone), Vec::new());
    for row in 0..call.rows {
        let is_present = |index: &usize| call.arrays[*index].is_valid(call.row_of(*index, row));
        if separated && !is_present(&0) {
            column.push_null();
            continue;
        }
        text.clear();
        for (written, index) in (usize::from(separated)..writers.len()).filter(is_present).enumerate() {
            if separated && written > 0 {
                writers[0](call.row_of(0, row), &mut text);
            }
            writers[index](call.row_of(index, row), &mut text);
            fits(text.len())?;
        }
        column.push_string(&String::from_utf8_lossy(&text))?;
    }
    Ok(column.finish())
}
