//! The parts of `FLATTEN`.
//!
//! `$flatten` lists only the *places* of a document's items, and the planner unnests those. Each column is then
//! a function of the document and a place, so one that the query does not use is never computed. The document
//! is the whole one, so that the part of it that is flattened need not be copied out.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use staddle_catalog::SqlType::{Bool, Bytea, Int8, Jsonb, Text};
use staddle_catalog::{Error, Result};

use super::extract::cast_at_path;
use crate::functions::kernel::{Call, rowwise};
use crate::functions::{Builtin, builtin};
use crate::values::ColumnBuilder;
use crate::values::array::ArrayBuilder;
use crate::values::json::{
    Document, ITEM_FUNCTION, ITEM_PATH_FUNCTION, Reading, cast_parts, items, parse_steps, write_key,
};

type Word = [u8; size_of::<u32>()];

pub(super) fn all() -> Vec<Builtin> {
    vec![
        builtin("$flatten", &[Jsonb, Text, Bool, Bool, Bool, Bool], Bytea.array(), places).sees_nulls(),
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
        builtin(ITEM_FUNCTION, &[Jsonb, Bytea], Jsonb, |call| parts(call, item)),
        builtin("$flatten_this", &[Jsonb, Bytea], Jsonb, |call| {
            parts(call, |bytes, place| descend(bytes, place, |_, _| {}))
        }),
    ]
}

/// Where an item lies. The row that `outer` adds has none: its `item` is 0, and it has no positions.
struct Place<'a> {
    /// The item and what is flattened, each by [its length](Document::value_of_length).
    item: usize,
    start: usize,
    /// One for each level down from `start`.
    positions: &'a [Word],
}

impl<'a> Place<'a> {
    #[inline(always)]
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let [item, start, positions @ ..] = bytes.as_chunks().0 else { return None };
        Some(Self { item: number(item), start: number(start), positions })
    }
}

#[inline(always)]
fn number(word: &Word) -> usize {
    u32::from_le_bytes(*word) as usize
}

#[inline(always)]
fn word(number: usize) -> Word {
    (number as u32).to_le_bytes()
}

struct Search {
    is_recursive: bool,
    opens_objects: bool,
    opens_arrays: bool,
    place: Vec<Word>,
}

impl Search {
    /// Lists each item before those inside it, and says how many there are in all.
    fn list(&mut self, value: &[u8], places: &mut ColumnBuilder) -> Result<usize> {
        let (mut count, level, objects, arrays) = (0, self.place.len(), self.opens_objects, self.opens_arrays);
        self.place.push(word(0));
        for (position, item) in items(value, |is_object| if is_object { objects } else { arrays }).enumerate() {
            (self.place[0], self.place[level]) = (word(item.len()), word(position));
            places.push_bytes(self.place.as_flattened())?;
            count += 1 + if self.is_recursive { self.list(item, places)? } else { 0 };
        }
        self.place.pop();
        Ok(count)
    }
}

/// After the document come constants: the path to what is flattened, and whether it is outer, is recursive, opens
/// objects and opens arrays.
fn places(call: &Call<'_>) -> Result<ArrayRef> {
    let (documents, mut arrays) = (call.arrays[0].as_binary_view(), ArrayBuilder::new(Bytea, call.zone));
    if call.rows == 0 {
        return Ok(arrays.finish());
    }
    let steps = parse_steps(call.arrays[1].as_string_view().value(0)).ok_or_else(|| Error::internal("no path"))?;
    let flag = |index: usize| call.arrays[index].as_boolean().value(0);
    let [is_outer, is_recursive, opens_objects, opens_arrays] = [2, 3, 4, 5].map(flag);
    let mut search = Search { is_recursive, opens_objects, opens_arrays, place: vec![word(0); 2] };
    for row in (0..call.rows).map(call.rows_of(0)) {
        let document = documents.is_valid(row).then(|| Document::open(documents.value(row))).flatten();
        let start = document.and_then(|document| document.locate(document.root, &steps)).unwrap_or_default();
        search.place[1] = word(start.len());
        let mut count = search.list(start, arrays.elements())?;
        if count == 0 && is_outer {
            arrays.elements().push_bytes([word(0), word(start.len())].as_flattened())?;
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

/// Gives `visit` the key, if there is one, and the position of each step to a place. Returns the item's parent.
fn descend<'a>(
    bytes: &'a [u8],
    place: &[u8],
    mut visit: impl FnMut(Option<&'a [u8]>, usize),
) -> Option<(Document<'a>, &'a [u8])> {
    let (document, place) = (Document::open(bytes)?, Place::read(place)?);
    let mut value = document.value_of_length(place.start)?;
    let mut parent = value;
    for position in place.positions.iter().map(number) {
        let (key, item) = document.item(value, position)?;
        visit(key, position);
        (parent, value) = (value, item);
    }
    Some((document, parent))
}

#[inline(always)]
fn item<'a>(bytes: &'a [u8], place: &[u8]) -> Option<(Document<'a>, &'a [u8])> {
    let document = Document::open(bytes)?;
    Some((document, document.value_of_length(Place::read(place)?.item)?))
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

/// For each row, what `choose` finds from its document and place.
fn parts<'a>(
    call: &Call<'a>,
    choose: impl Fn(&'a [u8], &[u8]) -> Option<(Document<'a>, &'a [u8])>,
) -> Result<ArrayRef> {
    let (places, own_row) = (call.arrays[1].as_binary_view(), call.rows_of(1));
    cast_parts(call, Reading::Json, false, |bytes, row| {
        choose(bytes, places.value(own_row(row))).map(|(document, part)| document.decode(part))
    })
}

fn path_from_item(call: &Call<'_>) -> Result<ArrayRef> {
    let (places, own_row) = (call.arrays[4].as_binary_view(), call.rows_of(4));
    cast_at_path(call, |bytes, row, steps| {
        let (document, item) = item(bytes, places.value(own_row(row)))?;
        document.find(item, steps)
    })
}
