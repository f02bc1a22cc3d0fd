//! Splitting PostgreSQL's text and binary forms of an array into elements. `None` is a NULL element.

use staddle_catalog::{Error, Result, SqlType, bail, error};

use super::too_many_dimensions;

/// Unlike Rust's ASCII whitespace, PostgreSQL's includes the vertical tab.
pub(super) fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

fn check_lower_bound(lower: i32) -> Result<()> {
    if lower == 1 { Ok(()) } else { Err(Error::unsupported("an array whose lower bound is not 1")) }
}

/// Reads `{a, "b c", NULL}`, which may follow its bounds, as in `[1:3]=`.
pub(super) fn text(text: &str, mut push: impl FnMut(Option<&str>) -> Result<()>) -> Result<()> {
    let malformed =
        |detail: &str| error!(InvalidTextRepresentation, "malformed array literal: \"{text}\"").detail(detail);
    let (mut rest, mut declared) = (text.trim_matches(is_space), None);
    if let Some(bounds) = rest.strip_prefix('[') {
        let invalid = || malformed("Array dimensions must be written as \"[lower:upper]=\".");
        let (bounds, after) = bounds.split_once(']').ok_or_else(invalid)?;
        let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
        let (lower, upper) = lower.parse::<i32>().ok().zip(upper.parse::<i32>().ok()).ok_or_else(invalid)?;
        if upper < lower {
            bail!(ArraySubscriptError, "upper bound cannot be less than lower bound");
        }
        let after = after.trim_start_matches(is_space);
        if after.starts_with('[') {
            return Err(too_many_dimensions());
        }
        rest = after.strip_prefix('=').ok_or_else(invalid)?.trim_start_matches(is_space);
        check_lower_bound(lower)?;
        declared = Some(upper as usize);
    }
    rest = rest.strip_prefix('{').ok_or_else(|| malformed("Array value must start with \"{\"."))?;
    rest = rest.trim_start_matches(is_space);
    if rest.starts_with('{') {
        return Err(too_many_dimensions());
    }
    let (mut value, mut count) = (String::new(), 0);
    while rest != "}" {
        if count > 0 {
            rest = rest.strip_prefix(',').ok_or_else(|| malformed("Expected \",\" or a final \"}\"."))?;
        }
        let (is_null, after) = element(rest.trim_start_matches(is_space), &mut value).map_err(malformed)?;
        push((!is_null).then_some(value.as_str()))?;
        (rest, count) = (after, count + 1);
    }
    if declared.is_some_and(|declared| declared != count) {
        return Err(malformed("Specified array dimensions do not match array contents."));
    }
    Ok(())
}

/// Reads the first element into `value`. Gives whether it is NULL and what follows it, or what is wrong.
fn element<'a>(text: &'a str, value: &mut String) -> Result<(bool, &'a str), &'static str> {
    const CUT_SHORT: &str = "Unexpected end of input.";
    let quoted = text.strip_prefix('"');
    let mut characters = quoted.unwrap_or(text).chars();
    // An escaped space is not trimmed, and an escaped NULL is the word.
    let mut escaped_bytes = 0;
    value.clear();
    loop {
        let rest = characters.as_str();
        match characters.next().ok_or(CUT_SHORT)? {
            '\\' => {
                value.push(characters.next().ok_or(CUT_SHORT)?);
                escaped_bytes = value.len();
            }
            '"' if quoted.is_some() => return Ok((false, characters.as_str().trim_start_matches(is_space))),
            '"' | '{' if quoted.is_none() => return Err("Incorrectly quoted array element."),
            ',' | '}' if quoted.is_none() => {
                if value.is_empty() {
                    return Err("An element is missing.");
                }
                value.truncate(value.trim_end_matches(is_space).len().max(escaped_bytes));
                return Ok((escaped_bytes == 0 && value.eq_ignore_ascii_case("null"), rest));
            }
            other => value.push(other),
        }
    }
}

fn invalid_binary() -> Error {
    error!(InvalidBinaryRepresentation, "incorrect binary data format for an array")
}

fn integer(bytes: &mut &[u8]) -> Result<i32> {
    let (first, rest) = bytes.split_first_chunk::<4>().ok_or_else(invalid_binary)?;
    *bytes = rest;
    Ok(i32::from_be_bytes(*first))
}

/// Reads a header, the length and lower bound of each dimension, then each element after its size.
pub(super) fn binary(
    mut bytes: &[u8],
    element: SqlType,
    mut push: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let (dimensions, flags, oid) = (integer(&mut bytes)?, integer(&mut bytes)?, integer(&mut bytes)?);
    let (length, lower) = match (dimensions, flags) {
        (0, 0 | 1) => (0, 1),
        (1, 0 | 1) => (integer(&mut bytes)?, integer(&mut bytes)?),
        (2.., 0 | 1) => return Err(too_many_dimensions()),
        _ => return Err(invalid_binary()),
    };
    // Drivers mix up the text types, whose binary forms are the same.
    let is_readable = |sent: SqlType| sent.same_base(element) || sent.is_text() && element.is_text();
    if let Some(sent) = SqlType::from_oid(oid as u32).filter(|sent| !is_readable(*sent)) {
        bail!(DatatypeMismatch, "binary data has array element type {sent} instead of expected {element}");
    }
    if length > 0 {
        check_lower_bound(lower)?;
    }
    for _ in 0..u32::try_from(length).map_err(|_| invalid_binary())? {
        match integer(&mut bytes)? {
            -1 => push(None)?,
            size => {
                let (value, rest) = bytes.split_at_checked(size as usize).ok_or_else(invalid_binary)?;
                push(Some(value))?;
                bytes = rest;
            }
        }
    }
    if bytes.is_empty() { Ok(()) } else { Err(invalid_binary()) }
}
