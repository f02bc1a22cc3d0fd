//! Writing values into SQL text: `quote_ident`, `quote_literal` and `format`.

use std::collections::HashSet;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use staddle_catalog::SqlType::{self, Text};
use staddle_catalog::{Result, bail, error};

use super::kernel::{Call, rowwise};
use super::strings::fits;
use super::{Builtin, Parameter, builtin, generic};
use crate::values::text_of;

/// The keywords that PostgreSQL refuses as a name in at least one place.
const RESERVED_WORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case \
    cast char character check coalesce collate collation column concurrently constraint create cross current_catalog \
    current_date current_role current_schema current_time current_timestamp current_user dec decimal default \
    deferrable desc distinct do else end except exists extract false fetch float for foreign freeze from full grant \
    greatest group grouping having ilike in initially inner inout int integer intersect interval into is isnull join \
    json json_array json_arrayagg json_exists json_object json_objectagg json_query json_scalar json_serialize \
    json_table json_value lateral leading least left like limit localtime localtimestamp merge_action national \
    natural nchar none normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay \
    placing position precision primary real references returning right row select session_user setof similar \
    smallint some substring symmetric system_user table tablesample then time timestamp to trailing treat trim true \
    union unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat \
    xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

pub(super) fn all() -> Vec<Builtin> {
    let of_any = |name, kernel| generic(name, &[Parameter::Any], |_, _| Text, kernel);
    vec![
        builtin("quote_ident", &[Text], Text, rowwise!(|name: &str| bounded(quote_identifier(name))?)),
        of_any("quote_literal", |call| quote_values(call, None)),
        of_any("quote_nullable", |call| quote_values(call, Some("NULL"))).sees_nulls(),
        builtin("format", &[Text], Text, |call| call.each_row(|row| format_row(call, row))).variadic().sees_nulls(),
    ]
}

/// A name as it must be written in SQL.
pub fn quote_identifier(name: &str) -> String {
    static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| RESERVED_WORDS.split(' ').collect());
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !RESERVED.contains(name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// The `E` form reads the same whatever `standard_conforming_strings` says.
fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn bounded(text: String) -> Result<String> {
    fits(text.len()).map(|()| text)
}

/// Quotes what a cast to text gives, which for booleans and `char(n)` is not what clients are sent.
fn quote_values(call: &Call<'_>, null: Option<&str>) -> Result<ArrayRef> {
    let sql_type = if call.types[0].is_text() { Text } else { call.types[0] };
    call.each_row(|row| match text_of(&call.arrays[0], call.row_of(0, row), sql_type, call.zone) {
        None => Ok(null.map(str::to_owned)),
        Some(text) if sql_type == SqlType::Bool => Ok(Some(format!("'{}'", text == "t"))),
        Some(text) => bounded(quote_literal(&text)).map(Some),
    })
}

/// `%[position$][-][width]kind`
#[derive(Default)]
struct Specifier {
    position: Option<usize>,
    is_left_aligned: bool,
    width: Width,
    kind: char,
}

#[derive(Default)]
enum Width {
    #[default]
    Natural,
    Written(usize),
    /// `*` or `*position$`.
    Argument(Option<usize>),
}

impl Specifier {
    /// Reads what follows the `%`.
    fn take(rest: &mut &str) -> Result<Self> {
        let mut specifier = Self { position: take_position(rest)?, ..Self::default() };
        specifier.is_left_aligned = rest.starts_with('-');
        *rest = rest.trim_start_matches('-');
        if let Some(after) = rest.strip_prefix('*') {
            *rest = after;
            specifier.width = Width::Argument(take_position(rest)?);
        } else if let Some(width) = take_number(rest)? {
            specifier.width = Width::Written(width);
        }
        let hint = "For a single \"%\" use \"%%\".";
        specifier.kind = match rest.chars().next() {
            Some(kind @ ('s' | 'I' | 'L')) => kind,
            Some(other) => {
                let unknown = error!(InvalidParameterValue, "unrecognized format() type specifier \"{other}\"");
                return Err(unknown.hint(hint));
            }
            None => return Err(error!(InvalidParameterValue, "unterminated format() type specifier").hint(hint)),
        };
        *rest = &rest[1..];
        Ok(specifier)
    }
}

fn take_number(rest: &mut &str) -> Result<Option<usize>> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    match digits.parse::<i32>() {
        Ok(number) => Ok(Some(number as usize)),
        Err(_) if digits.is_empty() => Ok(None),
        Err(_) => bail!(NumericValueOutOfRange, "number is out of range"),
    }
}

/// Digits that no `$` follows are left, since they are a width.
fn take_position(rest: &mut &str) -> Result<Option<usize>> {
    let mut ahead = *rest;
    let (Some(position), Some(after)) = (take_number(&mut ahead)?, ahead.strip_prefix('$')) else { return Ok(None) };
    if position == 0 {
        bail!(InvalidParameterValue, "format specifies argument 0, but arguments are numbered from 1");
    }
    *rest = after;
    Ok(Some(position))
}

fn format_row(call: &Call<'_>, row: usize) -> Result<Option<String>> {
    let text = |index: usize| text_of(&call.arrays[index], call.row_of(index, row), call.types[index], call.zone);
    let Some(pattern) = text(0) else { return Ok(None) };
    let mut last_used = 0;
    let mut argument = |position: Option<usize>| -> Result<Option<String>> {
        last_used = position.unwrap_or(last_used + 1);
        if last_used >= call.arrays.len() {
            bail!(InvalidParameterValue, "too few arguments for format()");
        }
        Ok(text(last_used))
    };
    let (mut out, mut rest) = (String::new(), pattern.as_str());
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        rest = after;
        if let Some(after) = rest.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let specifier = Specifier::take(&mut rest)?;
        let width: i32 = match specifier.width {
            Width::Natural => 0,
            Width::Written(width) => width as i32,
            Width::Argument(position) => argument(position)?.map_or(Ok(0), |width| parse_width(&width))?,
        };
        let value = match (specifier.kind, argument(specifier.position)?) {
            ('I', Some(name)) => quote_identifier(&name),
            ('I', None) => bail!(NullValueNotAllowed, "null values cannot be formatted as an SQL identifier"),
            ('L', value) => value.map_or("NULL".into(), |value| quote_literal(&value)),
            (_, value) => value.unwrap_or_default(),
        };
        let missing = (width.unsigned_abs() as usize).saturating_sub(value.chars().count());
        fits(out.len() + value.len() + missing)?;
        let padding = " ".repeat(missing);
        out.extend(if specifier.is_left_aligned || width < 0 { [value, padding] } else { [padding, value] });
    }
    Ok(Some(out + rest))
}

fn parse_width(text: &str) -> Result<i32> {
    let invalid = |_| error!(InvalidTextRepresentation, "invalid input syntax for type integer: \"{text}\"");
    text.trim_ascii().parse::<i32>().map_err(invalid)
}
