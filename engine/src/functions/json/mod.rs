//! Functions and operators on `jsonb`. The planner maps each `json_` name to its `jsonb_` twin.

mod budget;
mod construct;
mod contain;
mod edit;
mod extract;
mod flatten;
mod path;

use std::borrow::Cow;

use arrow::array::ArrayRef;
use staddle_catalog::{Result, SqlType};

use super::Builtin;
use super::kernel::{Arguments, Call, Output};
use crate::values::array::ArrayBuilder;
use crate::values::json::{Json, Tree, parse_index};

pub(super) fn all() -> Vec<Builtin> {
    [construct::all(), contain::all(), edit::all(), extract::all(), flatten::all(), path::all()]
        .into_iter()
        .flatten()
        .collect()
}

fn encode(json: &Json<'_>) -> Result<Vec<u8>> {
    Tree::of(json).encode()
}

fn jsonb_or_null(found: Option<Json<'_>>) -> Result<Option<Vec<u8>>> {
    found.as_ref().map(encode).transpose()
}

fn text_or_null(found: Option<Json<'_>>) -> Option<Cow<'_, str>> {
    found?.to_text()
}

/// [`Call::map`] for a function that returns a set: one array for each row, which the planner unnests.
fn map_to_arrays<'a, A: Arguments<'a>, R: Output>(
    call: &Call<'a>,
    mut function: impl FnMut(A) -> Result<Vec<R>>,
) -> Result<ArrayRef> {
    let (readers, nulls) = (A::readers(call), call.nulls());
    let mut arrays = ArrayBuilder::new(call.returns.element().unwrap_or(SqlType::Text), call.zone);
    for row in 0..call.rows {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            arrays.push_null();
            continue;
        }
        let items = function(A::read(&readers, row))?;
        let count = items.len();
        for item in items {
            item.push(arrays.elements())?;
        }
        arrays.end_row(count)?;
    }
    Ok(arrays.finish())
}
