//! Types, collations and operator classes.

use staddle_catalog::{ObjectId, SqlType};
use staddle_engine::functions::lookup::TYPES;
use staddle_storage::hash::mix;

use super::answers::Answers;
use super::relation::{Rows, SystemRelation, relation};
use super::{System, derived_oid};

const DEFAULT_COLLATION: ObjectId = 100;

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(
            1247,
            "pg_type",
            "oid:oid typname typnamespace:oid=11 typowner:oid=$owner typlen:int2 typbyval:bool typtype typcategory
             typispreferred:bool typisdefined:bool=t typdelim=, typrelid:oid=0 typsubscript typelem:oid typarray:oid
             typinput:regproc typoutput:regproc typreceive:regproc typsend:regproc typmodin:regproc=0
             typmodout:regproc=0 typanalyze:regproc=0 typalign typstorage
             typnotnull:bool=f typbasetype:oid=0 typtypmod:int4=-1 typndims:int4=0 typcollation:oid
             typdefaultbin=null typdefault=null typacl:text[]=null",
            types,
        ),
        relation(
            3456,
            "pg_collation",
            // The last is what psql 15 and 16 call `colllocale`.
            "oid:oid collname collnamespace:oid=11 collowner:oid=$owner collprovider collisdeterministic:bool=t
             collencoding:int4=-1 collcollate collctype colllocale=null collicurules=null collversion=null
             colliculocale=null",
            collations,
        ),
        relation(
            2616,
            "pg_opclass",
            "oid:oid opcmethod:oid=403 opcname opcnamespace:oid=11 opcowner:oid=$owner opcfamily:oid=0 opcintype:oid
             opcdefault:bool=t opckeytype:oid=0",
            operator_classes,
        ),
    ]
}

pub(super) fn is_by_value(size_bytes: i16) -> bool {
    (1..=8).contains(&size_bytes)
}

/// Of the type with this name and size, or of its array.
pub(super) fn alignment(name: &str, size_bytes: i16, is_array: bool) -> &'static str {
    match (name, size_bytes) {
        ("interval" | "timetz" | "record", _) | (_, 8) => "d",
        _ if is_array => "i",
        ("name" | "uuid" | "unknown", _) | (_, 1) => "c",
        (_, 2) => "s",
        _ => "i",
    }
}

pub(super) fn storage(oid: ObjectId, size_bytes: i16) -> &'static str {
    match size_bytes {
        -1 if oid == SqlType::NUMERIC.oid() => "m",
        -1 => "x",
        _ => "p",
    }
}

pub(super) fn collation(type_name: &str) -> ObjectId {
    if matches!(type_name, "text" | "varchar" | "bpchar" | "name") { DEFAULT_COLLATION } else { 0 }
}

/// Each type has one, which is its default. It has the type's own OID.
pub(super) fn operator_class(type_oid: ObjectId) -> ObjectId {
    type_oid
}

fn category(name: &str) -> &'static str {
    match name {
        "bool" => "B",
        "text" | "varchar" | "bpchar" | "name" => "S",
        "date" | "time" | "timetz" | "timestamp" | "timestamptz" => "D",
        "interval" => "T",
        "bytea" | "uuid" | "json" | "jsonb" => "U",
        "int2vector" | "oidvector" => "A",
        "record" | "void" => "P",
        "unknown" => "X",
        "char" => "Z",
        _ => "N",
    }
}

/// ADBC picks its decoder by these names, so they are spelled as irregularly as PostgreSQL's.
fn conversions(name: &str) -> [String; 4] {
    let is_joined =
        !matches!(category(name), "D" | "T" | "P") && !matches!(name, "numeric" | "uuid" | "json" | "jsonb");
    let separator = if is_joined && name != "array" { "" } else { "_" };
    ["in", "out", "recv", "send"].map(|direction| format!("{name}{separator}{direction}"))
}

pub(super) fn procedure_oid(name: &str) -> ObjectId {
    derived_oid(name.bytes().fold(0, |hash, byte| mix(hash ^ u64::from(byte))) as u32)
}

/// The functions that `regproc` knows: those that read and write the types.
pub fn procedure_names(_: &System<'_>, _: Option<ObjectId>) -> Answers {
    let names = TYPES.iter().map(|facts| facts.internal_name).chain(["array"]).flat_map(conversions);
    names.map(|name| (procedure_oid(&name), name)).chain([(0, "-".to_owned())]).collect()
}

fn types(_: &System<'_>, rows: &mut Rows) {
    for facts in TYPES.iter() {
        let element = facts.internal_name;
        for (oid, is_array) in [(facts.oid, false), (facts.array_oid, true)].into_iter().filter(|(oid, _)| *oid != 0) {
            let (name, size_bytes) =
                if is_array { (format!("_{element}"), -1) } else { (element.to_owned(), facts.size_bytes) };
            let [input, output, receive, send] =
                conversions(if is_array { "array" } else { element }).map(|name| procedure_oid(&name));
            rows.add(&[
                &oid,
                &name,
                &size_bytes,
                &is_by_value(size_bytes),
                &if matches!(category(element), "P" | "X") { "p" } else { "b" },
                &if is_array { "A" } else { category(element) },
                &matches!(name.as_str(), "bool" | "text" | "oid" | "float8" | "timestamptz" | "interval"),
                &if is_array { "array_subscript_handler" } else { "-" },
                &if is_array { facts.oid } else { 0 },
                &if is_array { 0 } else { facts.array_oid },
                &input,
                &output,
                &receive,
                &send,
                &alignment(element, facts.size_bytes, is_array),
                &storage(oid, size_bytes),
                &collation(element),
            ]);
        }
    }
}

fn collations(_: &System<'_>, rows: &mut Rows) {
    let known: [(ObjectId, &str, &str); 4] =
        [(DEFAULT_COLLATION, "default", "d"), (950, "C", "c"), (951, "POSIX", "c"), (962, "ucs_basic", "b")];
    for (oid, name, provider) in known {
        let locale = (provider == "c").then_some(name);
        rows.add(&[&oid, &name, &provider, &locale, &locale]);
    }
}

fn operator_classes(_: &System<'_>, rows: &mut Rows) {
    for sql_type in SqlType::ALL.into_iter().chain(SqlType::ALL.map(SqlType::array)) {
        let name = if sql_type.element().is_some() { "array" } else { sql_type.internal_name() };
        rows.add(&[&operator_class(sql_type.oid()), &format!("{name}_ops"), &sql_type.oid()]);
    }
}
