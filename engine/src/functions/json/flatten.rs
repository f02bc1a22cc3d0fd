//! The parts of `FLATTEN`.
//!
//! `$flatten` lists only the *places* of a document's items, and the planner unnests those. Each column is then
//! a function of the document and a place, so one that the query does not use is never computed. A place has
//! a position for each level down from the document. The row that `outer` adds has the empty place.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use staddle_catalog::Result;
use staddle_catalog::SqlType::{Bool, Bytea, Int8, Jsonb, Text};

use super::extract::cast_at_path;
use crate::functions::kernel::{Call, rowwise};
use crate::functions::{Builtin, builtin};
use crate::values::ColumnBuilder;
use crate::values::array::ArrayBuilder;
use crate::values::json::{Document, ITEM_FUNCTION, ITEM_PATH_FUNCTION, Reading, cast_parts, count_items, write_key};

const POSITION_BYTES: usize = size_of::<u32>();

pub(super) fn all() -> Vec<Builtin> {
    vec![
        builtin("$flatten", &[Jsonb, Bool, Bool, Bool, Bool], Bytea.array(), places).sees_nulls(),
        builtin("$flatten_seq", &[Jsonb], Int8, number_rows).sees_nulls(),
        builtin("$flatten_key", &[Jsonb, Bytea], Text, rowwise!(|bytes: &[u8], place: &[u8]| key(bytes, place))),
        builtin("$flatten_index", &[Jsonb, Bytea], Int8, rowwise!(|bytes: &[u8], place: &[u8]| index(bytes, place))),
        builtin(
            "$flatten_path",
            &[Jsonb, Bytea, Text],
            Text,
            rowwise!(|bytes: &[u8], place: &[u8], start: &str| path(bytes, place, start)),
        ),
        builtin(ITEM_PATH_FUNCTION, &[Jsonb, Text, Text, Bool, Bytea], Jsonb, path_from_item),
        builtin(ITEM_FUNCTION, &[Jsonb, Bytea], Jsonb, |call| parts(call, unless_outer)),
        builtin("$flatten_this", &[Jsonb, Bytea], Jsonb, |call| {
            parts(call, |place| place.get(..place.len().saturating_sub(POSITION_BYTES)))
        }),
    ]
}

struct Search {
    is_recursive: bool,
    opens_objects: bool,
    opens_arrays: bool,
    place: Vec<u8>,
}

impl Search {
    /// Lists each item before those inside it, and says how many there are in all.
    fn list<'a>(&mut self, document: Document<'a>, value: &'a [u8], places: &mut ColumnBuilder) -> Result<usize> {
        let opens = |(is_object, _): &(bool, usize)| if *is_object { self.opens_objects } else { self.opens_arrays };
        let (items, level) = (count_items(value).filter(opens).map_or(0, |(_, count)| count), self.place.len());
        let mut inner = 0;
        for position in 0..items {
            self.place.extend((position as u32).to_le_bytes());
            places.push_bytes(&self.place)?;
            if self.is_recursive
                && let Some((_, item)) = document.item(value, position)
            {
                inner += self.list(document, item, places)?;
            }
            self.place.truncate(level);
        }
        Ok(items + inner)
    }
}

/// After the document come constants: whether it is outer, is recursive, opens objects and opens arrays.
fn places(call: &Call<'_>) -> Result<ArrayRef> {
    let flag = |index: usize| call.rows > 0 && call.arrays[index].as_boolean().value(0);
    let [is_outer, is_recursive, opens_objects, opens_arrays] = [1, 2, 3, 4].map(flag);
    let mut search = Search { is_recursive, opens_objects, opens_arrays, place: Vec::new() };
    let (documents, mut arrays) = (call.arrays[0].as_binary_view(), ArrayBuilder::new(Bytea, call.zone));
    for row in (0..call.rows).map(|row| call.row_of(0, row)) {
        let document = documents.is_valid(row).then(|| Document::open(documents.value(row))).flatten();
        let mut count = document.map_or(Ok(0), |document| search.list(document, document.root, arrays.elements()))?;
        if count == 0 && is_outer {
            arrays.elements().push_bytes(&[])?;
            count = 1;
        }
        arrays.end_row(count)?;
    }
    Ok(arrays.finish())
}

/// Each process counts from a random start, which keeps workers apart with no messages between them. This is not
/// declared volatile: which number a row gets means nothing, and a view must not count as varying for it.
fn number_rows(call: &Call<'_>) -> Result<ArrayRef> {
    static NEXT: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new((rand::random::<u64>() >> 2) as i64));
    let first = NEXT.fetch_add(call.rows as i64, Ordering::Relaxed);
    Ok(Arc::new(Int64Array::from_iter_values(first..first + call.rows as i64)))
}

/// The item at a place. `visit` sees the key, if there is one, and the position of each step to it.
#[inline(always)]
fn descend<'a>(
    bytes: &'a [u8],
    place: &[u8],
    mut visit: impl FnMut(Option<&'a [u8]>, usize),
) -> Option<(Document<'a>, &'a [u8])> {
    let document = Document::open(bytes)?;
    let value = place.as_chunks::<POSITION_BYTES>().0.iter().try_fold(document.root, |value, position| {
        let position = u32::from_le_bytes(*position) as usize;
        let (key, item) = document.item(value, position)?;
        visit(key, position);
        Some(item)
    })?;
    Some((document, value))
}

fn key<'a>(bytes: &'a [u8], place: &[u8]) -> Option<&'a str> {
    let mut last = None;
    descend(bytes, place, |key, _| last = key)?;
    str::from_utf8(last?).ok()
}

fn index(bytes: &[u8], place: &[u8]) -> Option<i64> {
    let mut last = None;
    descend(bytes, place, |key, position| last = key.is_none().then_some(position as i64))?;
    last
}

fn path(bytes: &[u8], place: &[u8], start: &str) -> Option<String> {
    let mut path = start.to_owned();
    descend(bytes, place, |key, position| match key {
        Some(key) => write_key(&String::from_utf8_lossy(key), &mut path),
        None => path.extend(["[", itoa::Buffer::new().format(position), "]"]),
    })?;
    Some(path)
}

/// For each row, the item at the place that `choose` makes of the row's own.
fn parts(call: &Call<'_>, choose: fn(&[u8]) -> Option<&[u8]>) -> Result<ArrayRef> {
    let places = call.arrays[1].as_binary_view();
    cast_parts(call, Reading::Json, false, |bytes, row| {
        let (document, item) = descend(bytes, choose(places.value(call.row_of(1, row)))?, |_, _| {})?;
        Some(document.decode(item))
    })
}

fn path_from_item(call: &Call<'_>) -> Result<ArrayRef> {
    let places = call.arrays[4].as_binary_view();
    cast_at_path(call, |bytes, row, steps| {
        let (document, item) = descend(bytes, unless_outer(places.value(call.row_of(4, row)))?, |_, _| {})?;
        document.find(item, steps)
    })
}

/// The row that `outer` adds has no item.
fn unless_outer(place: &[u8]) -> Option<&[u8]> {
    (!place.is_empty()).then_some(place)
}
