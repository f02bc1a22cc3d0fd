//! SQL/JSON paths, such as `$.items[*] ? (@.qty > 2).sku`, and the functions that take one.
//!
//! Each step turns a sequence of items into another. In lax mode, the default, an array is unwrapped
//! where an object is wanted, anything else is wrapped where an array is, and what is missing is
//! skipped. In strict mode those are errors. Inside a predicate, an error only makes it unknown.
//!
//! Left out: variables, arithmetic, and all methods but `size` and `type`.

mod evaluate;
mod parser;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::ArrayRef;
use regex::Regex;
use staddle_catalog::SqlType::{Bool, Jsonb, Text};
use staddle_catalog::{Result, SqlState, bail};

use super::{encode, jsonb_or_null, map_to_arrays};
use crate::functions::kernel::{Call, LastUsed, Output};
use crate::functions::{Builtin, builtin};
use crate::values::json::{self, Json, Tree};

struct Path {
    is_lax: bool,
    chain: Chain,
}

struct Chain {
    start: Start,
    steps: Vec<Step>,
}

enum Start {
    /// `$`
    Root,
    /// `@`
    Current,
    /// As `jsonb`.
    Literal(Vec<u8>),
    /// Gives true, false or null.
    Predicate(Box<Predicate>),
}

enum Step {
    Member(String),
    /// `.*`
    Members,
    /// `.**`
    Descendants,
    /// `[*]`
    Elements,
    /// Each from a first to a last, inclusive.
    Ranges(Vec<(Subscript, Subscript)>),
    Filter(Box<Predicate>),
    Size,
    Type,
}

#[derive(Clone, Copy)]
struct Subscript {
    from_last: bool,
    offset: f64,
}

/// Whether an operator accepts this order of its operands.
type Comparison = fn(Ordering) -> bool;

enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Not(Box<Predicate>),
    Exists(Chain),
    Compare(Chain, Comparison, Chain),
    StartsWith(Chain, String),
    Like(Chain, Arc<Regex>),
}

pub(super) fn all() -> Vec<Builtin> {
    let with_path = |name, returns, kernel| builtin(name, &[Jsonb, Text], returns, kernel);
    vec![
        with_path("jsonb_path_exists", Bool, |call| query(call, |found| Ok(!found?.is_empty()))),
        with_path("@?", Bool, |call| query(call, |found| Ok(quietly(found)?.map(|items| !items.is_empty())))),
        with_path("json_exists", Bool, |call| query(call, |found| Ok(!or_nothing(found)?.is_empty()))),
        with_path("jsonb_path_match", Bool, |call| query(call, verdict)),
        with_path("@@", Bool, |call| query(call, |found| Ok(quietly(verdict(found))?.flatten()))),
        with_path("jsonb_path_query_array", Jsonb, |call| query(call, |found| array_of(&found?))),
        with_path("jsonb_path_query_first", Jsonb, |call| {
            query(call, |found| jsonb_or_null(found?.into_iter().next()))
        }),
        with_path("json_value", Text, |call| query(call, json_value)),
        with_path("json_query", Jsonb, |call| query(call, |found| json_query(found, false))),
        with_path("json_extract", Jsonb, json_extract),
        with_path("$jsonb_path_query", Jsonb.array(), query_each),
    ]
}

type Found<'a> = Result<Vec<Json<'a>>>;

/// `finish` sees the errors of evaluating a path, but not those of parsing it.
fn query<R: Output>(call: &Call<'_>, finish: impl Fn(Found<'_>) -> Result<R>) -> Result<ArrayRef> {
    let mut paths = LastUsed::<&str, Path>::default();
    call.map::<(&[u8], &str), R>(|(bytes, text)| finish(paths.get(text, || parser::parse(text))?.evaluate(bytes)))
}

/// A path of keys and indexes is followed as a colon path is: no array is unwrapped on the way.
fn json_extract(call: &Call<'_>) -> Result<ArrayRef> {
    let (mut plain, mut paths) =
        (LastUsed::<&str, Option<Vec<json::Step>>>::default(), LastUsed::<&str, Path>::default());
    call.map::<(&[u8], &str), Option<Vec<u8>>>(|(bytes, text)| {
        match plain.get(text, || Ok(json::parse_plain_steps(text)))? {
            Some(steps) => jsonb_or_null(json::find(bytes, steps)),
            None => json_query(paths.get(text, || parser::parse(text))?.evaluate(bytes), true),
        }
    })
}

fn query_each(call: &Call<'_>) -> Result<ArrayRef> {
    let mut paths = LastUsed::<&str, Path>::default();
    map_to_arrays::<(&[u8], &str), Vec<u8>>(call, |(bytes, text)| {
        let items = paths.get(text, || parser::parse(text))?.evaluate(bytes)?;
        items.iter().map(encode).collect()
    })
}

/// Hides an error that the document's shape caused. Passing a limit is never an answer.
fn quietly<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.state == SqlState::ProgramLimitExceeded => Err(error),
        result => Ok(result.ok()),
    }
}

fn or_nothing(found: Found<'_>) -> Found<'_> {
    quietly(found).map(Option::unwrap_or_default)
}

fn verdict(found: Found<'_>) -> Result<Option<bool>> {
    match found?.as_slice() {
        [Json::Bool(value)] => Ok(Some(*value)),
        [Json::Null] => Ok(None),
        _ => bail!(SingletonSqlJsonItemRequired, "single boolean result is expected"),
    }
}

fn array_of(items: &[Json<'_>]) -> Result<Vec<u8>> {
    Tree::Array(items.iter().map(Tree::of).collect()).encode()
}

fn json_value(found: Found<'_>) -> Result<Option<String>> {
    Ok(match or_nothing(found)?.as_slice() {
        // PostgreSQL prints this as a SQL boolean, unlike `->>`.
        [Json::Bool(value)] => Some(String::from(if *value { "t" } else { "f" })),
        [only] if only.is_scalar() => only.to_text().map(Cow::into_owned),
        _ => None,
    })
}

/// Several items give an array if told to `wrap`, and else NULL.
fn json_query(found: Found<'_>, wrap: bool) -> Result<Option<Vec<u8>>> {
    match or_nothing(found)?.as_slice() {
        [only] => encode(only).map(Some),
        several @ [_, _, ..] if wrap => array_of(several).map(Some),
        _ => Ok(None),
    }
}
