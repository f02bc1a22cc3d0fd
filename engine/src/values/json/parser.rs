//! Parsing JSON text. Each function moves `rest` past what it reads.

use std::borrow::Cow;

use staddle_catalog::{Error, Result, error};

use super::dictionary::Key;
use super::encoder::{ARRAY, OBJECT};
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

/// Adds the value under `key`. Each case does so itself, since passing a node back in a `Result` is slow.
#[inline(always)]
fn read_value(rest: &mut &str, key: Key, depth: usize, encoder: &mut Encoder) -> Result<()> {
    skip_space(rest);
    match rest.as_bytes() {
        [b'"', inside @ ..]
            if let Some(length) = end_of_plain(inside).filter(|&length| inside[length] == b'"')
                && let Some(string) = encoder.leading_string(inside, length) =>
        {
            *rest = &rest[length + 2..];
            encoder.add(key, string)
        }
        [b'1'..=b'9', ..] if let Some(integer) = read_short_integer(rest) => {
            let integer = encoder.integer(integer);
            encoder.add(key, integer)
        }
        [b'[', ..] => read_items::<ARRAY>(rest, key, deeper(depth)?, encoder),
        [b'{', ..] => read_items::<OBJECT>(rest, key, deeper(depth)?, encoder),
        _ => read_scalar(rest, key, encoder),
    }
}

fn read_scalar(rest: &mut &str, key: Key, encoder: &mut Encoder) -> Result<()> {
    let scalar = match rest.as_bytes().first() {
        Some(b'"') => encoder.string(&read_string(rest)?)?,
        Some(b'-' | b'0'..=b'9') => encoder.number(read_number(rest)?)?,
        _ if take(rest, "null") => encoder.constant(None),
        _ if take(rest, "true") => encoder.constant(Some(true)),
        _ if take(rest, "false") => encoder.constant(Some(false)),
        _ => return Err(expected("JSON value", rest)),
    };
    encoder.add(key, scalar)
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
    let items = encoder.close(KIND, first);
    encoder.add(own_key, items)
}

/// With its colon.
fn read_key(rest: &mut &str, encoder: &mut Encoder) -> Result<Key> {
    let key = encoder.key(&read_string(rest)?)?;
    if take(rest, ":") { Ok(key) } else { Err(expected("\":\"", rest)) }
}

/// Up to 18 digits, which cannot overflow. It takes nothing from any other number.
#[inline(always)]
fn read_short_integer(rest: &mut &str) -> Option<i64> {
    let mut value = 0;
    for (at, byte) in rest.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if at < 18 => value = value * 10 + i64::from(byte - b'0'),
            b'0'..=b'9' | b'.' | b'e' | b'E' => break,
            _ => {
                *rest = &rest[at..];
                return Some(value);
            }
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

/// Finds the first quote, backslash or control character, looking at eight bytes at a time.
#[inline]
fn end_of_plain(bytes: &[u8]) -> Option<usize> {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    // A borrow can mark a byte wrongly, but only after one that is marked rightly.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let mut at = 0;
    while let Some(chunk) = bytes[at..].first_chunk::<8>() {
        let word = u64::from_le_bytes(*chunk);
        let marks = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
        if marks != 0 {
            return Some(at + marks.trailing_zeros() as usize / 8);
        }
        at += 8;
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
