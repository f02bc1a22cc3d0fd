//! Functions that give a changed copy of a value.

use std::borrow::Cow;
use std::collections::HashSet;

use staddle_catalog::SqlType::{Bool, Int4, Jsonb, Text};
use staddle_catalog::{Result, bail, error};

use super::parse_index;
use crate::functions::kernel::rowwise;
use crate::functions::{Builtin, builtin};
use crate::values::array::Texts;
use crate::values::json::{Json, Tree, position};

pub(super) fn all() -> Vec<Builtin> {
    let texts = Text.array();
    vec![
        builtin("||", &[Jsonb, Jsonb], Jsonb, rowwise!(|left: &[u8], right: &[u8]| concatenate(left, right)?)),
        builtin(
            "-",
            &[Jsonb, Text],
            Jsonb,
            rowwise!(|bytes: &[u8], key: &str| delete_keys(bytes, |next| next == key)?),
        ),
        builtin("-", &[Jsonb, Int4], Jsonb, rowwise!(|bytes: &[u8], index: i32| delete_element(bytes, index)?)),
        builtin(
            "-",
            &[Jsonb, texts],
            Jsonb,
            rowwise!(|bytes: &[u8], keys: Texts<'_>| {
                let unwanted: HashSet<&str> = keys.iter().flatten().collect();
                delete_keys(bytes, |next| unwanted.contains(next))?
            }),
        ),
        builtin(
            "#-",
            &[Jsonb, texts],
            Jsonb,
            rowwise!(|bytes: &[u8], path: Texts<'_>| edit_at(bytes, path, Edit::Delete)?),
        ),
        builtin(
            "jsonb_set",
            &[Jsonb, texts, Jsonb, Bool],
            Jsonb,
            rowwise!(|bytes: &[u8], path: Texts<'_>, value: &[u8], create: bool| {
                edit_at(bytes, path, Edit::Set { value: Tree::read(value), create })?
            }),
        )
        .with_defaults(&["true"]),
        builtin(
            "jsonb_insert",
            &[Jsonb, texts, Jsonb, Bool],
            Jsonb,
            rowwise!(|bytes: &[u8], path: Texts<'_>, value: &[u8], after: bool| {
                edit_at(bytes, path, Edit::Insert { value: Tree::read(value), after })?
            }),
        )
        .with_defaults(&["false"]),
        builtin(
            "jsonb_strip_nulls",
            &[Jsonb, Bool],
            Jsonb,
            rowwise!(|bytes: &[u8], in_arrays: bool| {
                let mut tree = Tree::read(bytes);
                strip_nulls(&mut tree, in_arrays);
                tree.encode()?
            }),
        )
        .with_defaults(&["false"]),
    ]
}

fn concatenate(left: &[u8], right: &[u8]) -> Result<Vec<u8>> {
    let joined = match (Tree::read(left), Tree::read(right)) {
        (Tree::Object(left), Tree::Object(right)) => Tree::object(left.into_iter().chain(right).collect()),
        (left, right) => Tree::Array([left, right].into_iter().flat_map(into_elements).collect()),
    };
    joined.encode()
}

fn into_elements(tree: Tree<'_>) -> Vec<Tree<'_>> {
    match tree {
        Tree::Array(elements) => elements,
        other => vec![other],
    }
}

/// From an array, deletes the strings that match.
fn delete_keys(bytes: &[u8], is_unwanted: impl Fn(&str) -> bool) -> Result<Vec<u8>> {
    let mut tree = Tree::read(bytes);
    match &mut tree {
        Tree::Object(members) => members.retain(|(key, _)| !is_unwanted(key)),
        Tree::Array(elements) => elements.retain(|item| !matches!(item, Tree::String(string) if is_unwanted(string))),
        _ => bail!(InvalidParameterValue, "cannot delete from scalar"),
    }
    tree.encode()
}

fn delete_element(bytes: &[u8], index: i32) -> Result<Vec<u8>> {
    let mut elements = match Tree::read(bytes) {
        Tree::Array(elements) => elements,
        Tree::Object(_) => bail!(InvalidParameterValue, "cannot delete from object using integer index"),
        _ => bail!(InvalidParameterValue, "cannot delete from scalar"),
    };
    if let Some(at) = position(index, elements.len()) {
        elements.remove(at);
    }
    Tree::Array(elements).encode()
}

fn strip_nulls(tree: &mut Tree<'_>, in_arrays: bool) {
    match tree {
        Tree::Object(members) => members.retain_mut(|(_, value)| {
            strip_nulls(value, in_arrays);
            !matches!(value, Tree::Null)
        }),
        Tree::Array(elements) => elements.retain_mut(|element| {
            strip_nulls(element, in_arrays);
            !(in_arrays && matches!(element, Tree::Null))
        }),
        _ => {}
    }
}

/// What to do at the end of a path. Nothing happens if an earlier step is missing.
enum Edit<'a> {
    Delete,
    Set { value: Tree<'a>, create: bool },
    Insert { value: Tree<'a>, after: bool },
}

fn edit_at<'a>(bytes: &'a [u8], path: Texts<'_>, edit: Edit<'a>) -> Result<Vec<u8>> {
    let json = Json::read(bytes);
    if json.is_scalar() {
        let verb = if matches!(edit, Edit::Delete) { "delete" } else { "set" };
        bail!(InvalidParameterValue, "cannot {verb} path in scalar");
    }
    // PostgreSQL does not check a path that has nothing to act on.
    if json.count() == 0 && matches!(edit, Edit::Delete | Edit::Set { create: false, .. }) {
        return Ok(bytes.to_vec());
    }
    let (mut tree, steps) = (Tree::of(&json), path.iter().collect::<Vec<_>>());
    descend(&mut tree, &steps, 0, edit)?;
    tree.encode()
}

fn descend<'a>(tree: &mut Tree<'a>, path: &[Option<&str>], level: usize, edit: Edit<'a>) -> Result<()> {
    let Some(&step) = path.get(level) else { return Ok(()) };
    let next = level + 1;
    let Some(step) = step else { bail!(NullValueNotAllowed, "path element at position {next} is null") };
    match tree {
        Tree::Object(members) => {
            let found = members.binary_search_by(|(key, _)| str::cmp(key, step));
            match (found, edit) {
                (Ok(at), edit) if next < path.len() => descend(&mut members[at].1, path, next, edit)?,
                (Err(_), _) if next < path.len() => {}
                (Ok(at), Edit::Delete) => drop(members.remove(at)),
                (Ok(at), Edit::Set { value, .. }) => members[at].1 = value,
                (Ok(_), Edit::Insert { .. }) => {
                    return Err(error!(InvalidParameterValue, "cannot replace existing key")
                        .hint("Try using the function jsonb_set to replace key value."));
                }
                (Err(at), Edit::Set { value, create: true } | Edit::Insert { value, .. }) => {
                    members.insert(at, (Cow::Owned(step.to_owned()), value));
                }
                (Err(_), _) => {}
            }
        }
        Tree::Array(elements) => {
            let Some(index) = parse_index(step) else {
                bail!(InvalidTextRepresentation, "path element at position {next} is not an integer: \"{step}\"");
            };
            match (position(index, elements.len()), edit) {
                (Some(at), edit) if next < path.len() => descend(&mut elements[at], path, next, edit)?,
                (None, _) if next < path.len() => {}
                (Some(at), Edit::Delete) => drop(elements.remove(at)),
                (Some(at), Edit::Set { value, .. }) => elements[at] = value,
                (Some(at), Edit::Insert { value, after }) => elements.insert(at + usize::from(after), value),
                (None, Edit::Set { value, create: true } | Edit::Insert { value, .. }) => {
                    let nearer_end = if index < 0 { 0 } else { elements.len() };
                    elements.insert(nearer_end, value);
                }
                (None, _) => {}
            }
        }
        _ => {}
    }
    Ok(())
}
