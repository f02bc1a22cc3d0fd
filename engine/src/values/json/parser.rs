//! Parsing JSON text. Each function moves `rest` past what it reads.

use std::borrow::Cow;

use staddle_catalog::{Error, Result, error};

use super::{Number, Tree, deeper};

pub(super) fn parse(mut text: &str) -> Result<Tree<'_>> {
    let tree = read_value(&mut text, 0)?;
    skip_space(&mut text);
    if text.is_empty() { Ok(tree) } else { Err(expected("end of input", text)) }
}

fn invalid(detail: impl Into<String>) -> Error {
    error!(InvalidTextRepresentation, "invalid input syntax for type json").detail(detail)
}

fn expected(wanted: &str, rest: &str) -> Error {
    if rest.is_empty() {
        return invalid("The input string ended unexpectedly.");
    }
    invalid(format!("Expected {wanted}, but found \"{}\".", rest.chars().take(20).collect::<String>()))
}

fn skip_space(rest: &mut &str) {
    *rest = rest.trim_start_matches([' ', '\t', '\n', '\r']);
}

/// Skips white space, and then `token` if it is next.
pub fn take(rest: &mut &str, token: &str) -> bool {
    skip_space(rest);
    let Some(after) = rest.strip_prefix(token) else { return false };
    *rest = after;
    true
}

fn read_value<'a>(rest: &mut &'a str, depth: usize) -> Result<Tree<'a>> {
    skip_space(rest);
    let first = rest.as_bytes().first().copied();
    Ok(match first {
        Some(b'"') => Tree::String(read_string(rest)?),
        Some(b'-' | b'0'..=b'9') => Tree::Number(read_number(rest)?),
        Some(b'[') => {
            let depth = deeper(depth)?;
            Tree::Array(read_list(rest, "]", |rest| read_value(rest, depth))?)
        }
        Some(b'{') => {
            let depth = deeper(depth)?;
            Tree::object(read_list(rest, "}", |rest| read_member(rest, depth))?)
        }
        _ if take(rest, "null") => Tree::Null,
        _ if take(rest, "true") => Tree::Bool(true),
        _ if take(rest, "false") => Tree::Bool(false),
        _ => return Err(expected("JSON value", rest)),
    })
}

fn read_member<'a>(rest: &mut &'a str, depth: usize) -> Result<(Cow<'a, str>, Tree<'a>)> {
    let key = read_string(rest)?;
    if !take(rest, ":") {
        return Err(expected("\":\"", rest));
    }
    Ok((key, read_value(rest, depth)?))
}

/// `rest` starts with the opening bracket.
fn read_list<'a, T>(rest: &mut &'a str, close: &str, read: impl Fn(&mut &'a str) -> Result<T>) -> Result<Vec<T>> {
    *rest = &rest[1..];
    let mut items = Vec::new();
    while !take(rest, close) {
        if !items.is_empty() && !take(rest, ",") {
            return Err(expected(&format!("\",\" or \"{close}\""), rest));
        }
        items.push(read(rest)?);
    }
    Ok(items)
}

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

pub fn read_string<'a>(rest: &mut &'a str) -> Result<Cow<'a, str>> {
    if !take(rest, "\"") {
        return Err(expected("string", rest));
    }
    let mut unescaped = String::new();
    loop {
        let text: &'a str = rest;
        let end = text.bytes().position(|byte| matches!(byte, b'"' | b'\\' | 0..=0x1f));
        let end = end.ok_or_else(|| invalid("The input string ended unexpectedly."))?;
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
