//! Parsing JSON text. Each function moves `rest` past what it reads.

use std::borrow::Cow;

use staddle_catalog::{Error, Result, error};
use wide::u8x16;

use super::dictionary::Key;
use super::layout::{ARRAY, OBJECT};
use super::scalars::{COPY_BYTES, Scalars};
use super::{Encoder, Number, deeper};

pub(super) fn parse(mut text: &str, encoder: &mut Encoder) -> Result<()> {
    read_value(&mut text, 0, 0, encoder)?;
    skip_space(&mut text);
    if text.is_empty() { Ok(()) } else { Err(expected("end of input", text)) }
}

#[cold]
fn invalid(detail: impl Into<String>) -> Error {
    error!(InvalidTextRepresentation, "invalid input syntax for type json").detail(detail)
}

#[cold]
fn expected(wanted: &str, rest: &str) -> Error {
    if rest.is_empty() {
        return invalid("The input string ended unexpectedly.");
    }
    invalid(format!("Expected {wanted}, but found \"{}\".", rest.chars().take(20).collect::<String>()))
}

#[inline(always)]
fn skip_space(rest: &mut &str) {
    while matches!(rest.as_bytes().first(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        *rest = &rest[1..];
    }
}

/// Skips white space, and then `token` if it is next.
#[inline(always)]
pub fn take(rest: &mut &str, token: &str) -> bool {
    skip_space(rest);
    let Some(after) = rest.strip_prefix(token) else { return false };
    *rest = after;
    true
}

/// Adds the value under `key`.
#[inline(always)]
fn read_value(rest: &mut &str, key: Key, depth: usize, encoder: &mut Encoder) -> Result<()> {
    skip_space(rest);
    match rest.as_bytes() {
        [b'[', ..] => return read_items::<ARRAY>(rest, key, deeper(depth)?, encoder),
        [b'{', ..] => return read_items::<OBJECT>(rest, key, deeper(depth)?, encoder),
        bytes if let Some(length) = read_plain_scalar(bytes, &mut encoder.scalars) => *rest = &rest[length..],
        _ => read_scalar(rest, &mut encoder.scalars)?,
    }
    encoder.add_latest_scalar(key)
}

/// Adds the constant, short integer or short string that some UTF-8 starts with, and gives its length. It declines a
/// string that has an escape, or is near the end.
#[inline(always)]
pub(super) fn read_plain_scalar(text: &[u8], scalars: &mut Scalars) -> Option<usize> {
    let (constant, length) = match text {
        [b'"', inside @ ..] => {
            let inside = inside.first_chunk::<COPY_BYTES>()?;
            let length = end_of_plain(inside).filter(|&length| inside[length] == b'"')?;
            scalars.short_string(inside, length);
            return Some(length + 2);
        }
        [b'1'..=b'9', ..] => {
            let (integer, length) = short_integer(text)?;
            scalars.integer(integer);
            return Some(length);
        }
        [b'n', b'u', b'l', b'l', ..] => (None, 4),
        [b't', b'r', b'u', b'e', ..] => (Some(true), 4),
        [b'f', b'a', b'l', b's', b'e', ..] => (Some(false), 5),
        _ => return None,
    };
    scalars.constant(constant);
    Some(length)
}

/// For what [`read_plain_scalar`] declines.
pub(super) fn read_scalar(rest: &mut &str, scalars: &mut Scalars) -> Result<()> {
    match rest.as_bytes().first() {
        Some(b'"') => scalars.string(&read_string(rest)?),
        Some(b'-' | b'0'..=b'9') => scalars.number(read_number(rest)?),
        _ => Err(expected("JSON value", rest)),
    }
}

/// `rest` starts with the opening bracket.
fn read_items<const KIND: u8>(rest: &mut &str, own_key: Key, depth: usize, encoder: &mut Encoder) -> Result<()> {
    *rest = &rest[1..];
    let (close, first) = (if KIND == OBJECT { "}" } else { "]" }, encoder.open());
    let mut is_first = true;
    while !take(rest, close) {
        if !std::mem::take(&mut is_first) && !take(rest, ",") {
            return Err(expected(&format!("\",\" or \"{close}\""), rest));
        }
        skip_space(rest);
        let key = match KIND {
            OBJECT if let Some(key) = encoder.expected_key(rest) => key,
            OBJECT => read_key(rest, encoder)?,
            _ => 0,
        };
        read_value(rest, key, depth, encoder)?;
    }
    encoder.close(own_key, KIND, first)
}

/// With its colon.
fn read_key(rest: &mut &str, encoder: &mut Encoder) -> Result<Key> {
    let key = encoder.key(&read_string(rest)?)?;
    if take(rest, ":") { Ok(key) } else { Err(expected("\":\"", rest)) }
}

/// Up to 18 digits, which cannot overflow, and how many they are. `None` for any other number.
#[inline(always)]
fn short_integer(text: &[u8]) -> Option<(i64, usize)> {
    let mut value = 0;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' if at < 18 => value = value * 10 + i64::from(byte - b'0'),
            b'0'..=b'9' | b'.' | b'e' | b'E' => break,
            _ => return Some((value, at)),
        }
    }
    None
}

#[inline]
pub fn read_number(rest: &mut &str) -> Result<Number> {
    let text = *rest;
    let bytes = text.as_bytes();
    let end_of_digits = |start: usize| {
        let count = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count == 0 { Err(expected("a digit", &text[start..])) } else { Ok(start + count) }
    };
    let start = usize::from(text.starts_with('-'));
    let mut end = if bytes.get(start) == Some(&b'0') { start + 1 } else { end_of_digits(start)? };
    if bytes.get(end) == Some(&b'.') {
        end = end_of_digits(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = end_of_digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    *rest = &text[end..];
    Number::parse(&text[..end])
}

/// Finds the first quote, backslash or control character.
#[inline(always)]
fn end_of_plain(bytes: &[u8]) -> Option<usize> {
    let marks = |chunk: &[u8; 16]| {
        let chunk = u8x16::new(*chunk);
        let is_control = chunk.min(u8x16::splat(0x1f)).cmp_eq(chunk);
        (chunk.cmp_eq(u8x16::splat(b'"')) | chunk.cmp_eq(u8x16::splat(b'\\')) | is_control).move_mask() as u32
    };
    let mut at = 0;
    while let ([low, high, ..], _) = bytes[at..].as_chunks() {
        let marks = marks(low) | (marks(high) << 16);
        if marks != 0 {
            return Some(at + marks.trailing_zeros() as usize);
        }
        at += 32;
    }
    bytes[at..].iter().position(|&byte| matches!(byte, b'"' | b'\\' | 0..=0x1f)).map(|length| at + length)
}

#[inline]
pub fn read_string<'a>(rest: &mut &'a str) -> Result<Cow<'a, str>> {
    if !take(rest, "\"") {
        return Err(expected("string", rest));
    }
    let mut unescaped = String::new();
    loop {
        let text: &'a str = rest;
        let end = end_of_plain(text.as_bytes()).ok_or_else(|| invalid("The input string ended unexpectedly."))?;
        let plain = &text[..end];
        *rest = &text[end + 1..];
        match text.as_bytes()[end] {
            b'"' if unescaped.is_empty() => return Ok(Cow::Borrowed(plain)),
            b'"' => return Ok(Cow::Owned(unescaped + plain)),
            b'\\' => {
                unescaped.push_str(plain);
                unescaped.push(read_escape(rest)?);
            }
            control => return Err(invalid(format!("Character with value 0x{control:02x} must be escaped."))),
        }
    }
}

fn read_escape(rest: &mut &str) -> Result<char> {
    let Some(letter) = rest.chars().next() else { return Err(expected("an escape sequence", rest)) };
    *rest = &rest[letter.len_utf8()..];
    Ok(match letter {
        '"' | '\\' | '/' => letter,
        'b' => '\u{8}',
        'f' => '\u{c}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => read_code_point(rest)?,
        _ => return Err(invalid(format!("Escape sequence \"\\{letter}\" is invalid."))),
    })
}

fn read_code_point(rest: &mut &str) -> Result<char> {
    let mut units = [read_code_unit(rest)?, 0];
    if (0xD800..0xDC00).contains(&units[0])
        && let Some(after) = rest.strip_prefix("\\u")
    {
        *rest = after;
        units[1] = read_code_unit(rest)?;
    }
    match char::decode_utf16(units).next() {
        Some(Ok('\0')) => Err(error!(UntranslatableCharacter, "unsupported Unicode escape sequence")
            .detail("\\u0000 cannot be converted to text.")),
        Some(Ok(character)) => Ok(character),
        _ => Err(invalid("Unicode surrogates must come in pairs, the high one first.")),
    }
}

fn read_code_unit(rest: &mut &str) -> Result<u16> {
    let digits = rest.get(..4).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let unit = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
    let unit = unit.ok_or_else(|| invalid("\"\\u\" must be followed by four hexadecimal digits."))?;
    *rest = &rest[4..];
    Ok(unit)
}
