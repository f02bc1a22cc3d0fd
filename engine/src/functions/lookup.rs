//! What the catalog's functions do to rows. Workers have no catalog, so the planner hands them the
//! answers as constant arrays. Types need no catalog, and are named here.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{Int32Type, Int64Type};
use staddle_catalog::SqlType::{self, Bool, Int4, Text};
use staddle_catalog::{Kind, OidKind, Result, error};
use staddle_storage::types::arrow_type;

use super::kernel::{Call, rowwise};
use super::quoting::quote_identifier;
use super::{Builtin, Parameter, builtin, generic};
use crate::error::ForClient;

const OID: SqlType = SqlType::OID;
const UTF8: i32 = 6;
const MAX_NAME_BYTES: usize = 63;

pub(super) fn all() -> Vec<Builtin> {
    vec![
        generic("$lookup", &[Parameter::Any; 3], |types, _| types[2].element().unwrap_or(Text), lookup),
        builtin("$pair", &[OID, Text], Text, rowwise!(|oid: i64, detail: &str| pair(oid, detail))),
        builtin("$name_key", &[Text], Text, rowwise!(|text: &str| split_name(text).map(|parts| join_name(&parts)))),
        builtin("$oid", &[OID, Text, Bool], OID, settle_oids).sees_nulls(),
        builtin("$type_named", &[Text], OID, rowwise!(|text: &str| type_named(text).map(i64::from))),
        builtin("$type_name", &[OID], Text, rowwise!(|oid: i64| type_name(oid, None))),
        builtin("format_type", &[OID, Int4], Text, format_types).sees_nulls(),
        builtin("pg_get_expr", &[Text, OID], Text, rowwise!(|text: &str, _table: i64| text.to_owned())),
        builtin("pg_get_expr", &[Text, OID, Bool], Text, rowwise!(|text: &str, _table: i64| text.to_owned())),
        builtin("pg_encoding_to_char", &[Int4], Text, rowwise!(|code: i32| if code == UTF8 { "UTF8" } else { "" })),
        builtin("pg_char_to_encoding", &[Text], Int4, rowwise!(|name: &str| encoding_named(name))),
    ]
}

fn encoding_named(name: &str) -> i32 {
    if name.replace('-', "").eq_ignore_ascii_case("utf8") { UTF8 } else { -1 }
}

/// `$lookup(key, keys, values)`: the value in the key's place, or NULL. A key is an OID or text.
fn lookup(call: &Call<'_>) -> Result<ArrayRef> {
    if call.rows == 0 {
        return Ok(new_empty_array(&arrow_type(call.returns)));
    }
    let wanted = &call.arrays[0];
    let (keys, values) = (call.arrays[1].as_list::<i32>().value(0), call.arrays[2].as_list::<i32>().value(0));
    let places = if call.types[0].is_text() {
        places(wanted.as_string_view().iter(), keys.as_string_view().iter())
    } else {
        places(wanted.as_primitive::<Int64Type>().iter(), keys.as_primitive::<Int64Type>().iter())
    };
    take(values.as_ref(), &places, None).for_client()
}

fn places<K: Eq + Hash>(wanted: impl Iterator<Item = Option<K>>, keys: impl Iterator<Item = Option<K>>) -> UInt32Array {
    let known: HashMap<K, u32> = keys.flatten().zip(0..).collect();
    wanted.map(|key| key.and_then(|key| known.get(&key).copied())).collect()
}

/// The key for a function of an object and one of its parts.
pub fn pair(oid: i64, detail: &str) -> String {
    format!("{oid} {detail}")
}

/// The parts of a name such as `Sales."Q 1"`, folded to lower case unless quoted.
pub fn split_name(text: &str) -> Option<Vec<String>> {
    let (mut parts, mut rest) = (Vec::new(), text.trim_start());
    loop {
        let (mut part, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted_part(quoted)?,
            None => {
                let end = rest.find(|next: char| next == '.' || next.is_whitespace()).unwrap_or(rest.len());
                (rest[..end].to_ascii_lowercase(), &rest[end..])
            }
        };
        part.truncate(part.floor_char_boundary(MAX_NAME_BYTES));
        parts.push((!part.is_empty()).then_some(part)?);
        match after.trim_start() {
            "" => return Some(parts),
            more => rest = more.strip_prefix('.')?.trim_start(),
        }
    }
}

fn quoted_part(mut rest: &str) -> Option<(String, &str)> {
    let mut part = String::new();
    loop {
        let (piece, after) = rest.split_once('"')?;
        part.push_str(piece);
        let Some(more) = after.strip_prefix('"') else { return Some((part, after)) };
        part.push('"');
        rest = more;
    }
}

/// The one spelling that all ways of writing a name share.
pub fn join_name(parts: &[impl AsRef<str>]) -> String {
    parts.iter().map(|part| quote_identifier(part.as_ref())).collect::<Vec<_>>().join(".")
}

/// What `text` means as an OID of this kind, given the object that has that name.
pub fn settle_oid(found: Option<i64>, text: &str, kind: OidKind) -> Result<i64> {
    let written = if text == "-" { Some(0) } else { text.parse::<u32>().ok().map(i64::from) };
    written.or(found).ok_or_else(|| match (kind, split_name(text)) {
        (OidKind::Type, _) => error!(UndefinedObject, "type \"{text}\" does not exist"),
        (OidKind::Plain, _) => error!(InvalidTextRepresentation, "invalid input syntax for type oid: \"{text}\""),
        (OidKind::Procedure, _) => error!(UndefinedFunction, "function \"{text}\" does not exist"),
        (_, None) => error!(SyntaxError, "invalid name syntax"),
        (OidKind::Class, Some(parts)) => Kind::Table.missing(&parts.join(".")),
        (OidKind::Namespace, Some(parts)) => Kind::Schema.missing(&parts.join(".")),
    })
}

/// `$oid(found, text, must_exist)`
fn settle_oids(call: &Call<'_>) -> Result<ArrayRef> {
    let kind = if let SqlType::Oid(kind) = call.returns { kind } else { OidKind::Plain };
    let (found, texts) = (call.arrays[0].as_primitive::<Int64Type>(), call.arrays[1].as_string_view());
    call.each_row(|row| {
        let [oid, text, must_exist] = [0, 1, 2].map(|index| call.row_of(index, row));
        let known = found.is_valid(oid).then(|| found.value(oid));
        let settled = texts.is_valid(text).then(|| settle_oid(known, texts.value(text), kind)).transpose();
        let must_exist = call.arrays[2].as_boolean().value(must_exist);
        if must_exist { settled } else { Ok(settled.unwrap_or_default()) }
    })
}

pub struct TypeFacts {
    pub oid: u32,
    /// Zero if it has no array.
    pub array_oid: u32,
    pub size_bytes: i16,
    pub internal_name: &'static str,
    pub name: String,
}

/// No column has these types, but drivers look them up.
const OTHER_TYPES: [(u32, u32, i16, &str, &str); 9] = [
    (18, 1002, 1, "char", "\"char\""),
    (19, 1003, 64, "name", "name"),
    (22, 1006, -1, "int2vector", "int2vector"),
    (30, 1013, -1, "oidvector", "oidvector"),
    (114, 199, -1, "json", "json"),
    (705, 0, -2, "unknown", "unknown"),
    (1266, 1270, 12, "timetz", "time with time zone"),
    (2249, 2287, -1, "record", "record"),
    (2278, 0, 4, "void", "void"),
];

const TYPE_ALIASES: [(&str, &str); 6] = [
    ("char", "bpchar"),
    ("char varying", "varchar"),
    ("dec", "numeric"),
    ("decimal", "numeric"),
    ("float", "float8"),
    ("int", "int4"),
];

/// Every type but the arrays.
pub static TYPES: LazyLock<Vec<TypeFacts>> = LazyLock::new(|| {
    let own = SqlType::ALL.map(|sql_type| TypeFacts {
        oid: sql_type.oid(),
        array_oid: sql_type.array().oid(),
        size_bytes: sql_type.size_bytes(),
        internal_name: sql_type.internal_name(),
        name: sql_type.name(),
    });
    let others = OTHER_TYPES.map(|(oid, array_oid, size_bytes, internal_name, name)| TypeFacts {
        oid,
        array_oid,
        size_bytes,
        internal_name,
        name: name.to_owned(),
    });
    own.into_iter().chain(others).collect()
});

/// The OID of a type written as in a cast. Modifiers are ignored.
pub fn type_named(text: &str) -> Option<u32> {
    let (text, has_brackets) = match text.split_once('[') {
        Some((element, rest)) if rest.trim_end().ends_with(']') => (element, true),
        _ => (text, false),
    };
    let unmodified = match text.split_once('(') {
        Some((before, rest)) => format!("{before} {}", rest.split_once(')')?.1),
        None => text.to_owned(),
    };
    let words = unmodified.split_whitespace().collect::<Vec<_>>().join(" ");
    let name = match split_name(&words).as_deref() {
        Some([name]) => name.clone(),
        Some([schema, name]) if schema == "pg_catalog" => name.clone(),
        _ => words.to_ascii_lowercase(),
    };
    let alias = TYPE_ALIASES.into_iter().find(|(alias, _)| words.eq_ignore_ascii_case(alias));
    let name = alias.map_or(name.as_str(), |(_, target)| target);
    let (name, is_array) = name.strip_prefix('_').map_or((name, has_brackets), |element| (element, true));
    let facts = TYPES.iter().find(|facts| facts.internal_name == name || facts.name == name)?;
    Some(if is_array { facts.array_oid } else { facts.oid }).filter(|oid| *oid != 0)
}

fn type_name(oid: i64, modifier: Option<i32>) -> Option<String> {
    if oid == 0 {
        return Some("-".to_owned());
    }
    let facts = TYPES.iter().find(|facts| i64::from(facts.oid) == oid || i64::from(facts.array_oid) == oid)?;
    let name = &facts.name;
    let element = match (facts.internal_name, modifier) {
        // A bare `character` would mean `character(1)`.
        ("bpchar", Some(..0)) => "bpchar".to_owned(),
        ("bpchar" | "varchar", Some(modifier @ 5..)) => format!("{name}({})", modifier - 4),
        ("numeric", Some(modifier @ 4..)) => format!("{name}({},{})", (modifier - 4) >> 16, (modifier - 4) & 0xffff),
        ("time" | "timetz" | "timestamp" | "timestamptz", Some(digits @ 0..)) => {
            name.replacen(' ', &format!("({digits}) "), 1)
        }
        _ => name.clone(),
    };
    Some(if i64::from(facts.oid) == oid { element } else { element + "[]" })
}

fn format_types(call: &Call<'_>) -> Result<ArrayRef> {
    let (oids, modifiers) = (call.arrays[0].as_primitive::<Int64Type>(), call.arrays[1].as_primitive::<Int32Type>());
    call.each_row(|row| {
        let [oid, modifier] = [0, 1].map(|index| call.row_of(index, row));
        let modifier = modifiers.is_valid(modifier).then(|| modifiers.value(modifier));
        Ok(oids.is_valid(oid).then(|| type_name(oids.value(oid), modifier).unwrap_or_else(|| "???".to_owned())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_folded_unless_quoted() {
        let key = |text: &str| split_name(text).map(|parts| join_name(&parts));
        assert_eq!(key(r#" Sales . "Q ""1"".x" "#).as_deref(), Some(r#"sales."Q ""1"".x""#));
        assert_eq!(key(r#""t""#).as_deref(), Some("t"));
        for text in ["", "a.", "a b", "\"a", "\"\""] {
            assert_eq!(key(text), None, "{text}");
        }
    }

    #[test]
    fn a_printed_type_reads_back() {
        let cases = [
            (1043, 16, "character varying(12)"),
            (1700, 589_831, "numeric(9,3)"),
            (1185, 3, "timestamp(3) with time zone[]"),
            (1014, -1, "bpchar[]"),
            (18, -1, "\"char\""),
        ];
        for (oid, modifier, name) in cases {
            assert_eq!(type_name(i64::from(oid), Some(modifier)).as_deref(), Some(name));
            assert_eq!(type_named(name), Some::<u32>(oid));
        }
    }
}
