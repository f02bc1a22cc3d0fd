//! Arrays of one dimension, counted from 1, held as Arrow lists.
//!
//! A list column may be a slice, and its NULL rows may still span elements. [`Lists`] hides both.

mod parse;

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, ListArray, NullBufferBuilder, StringViewArray,
    UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, take};
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_storage::types::list_array;

use super::{ColumnBuilder, ValueWriter, Zone};
use crate::error::ForClient;
use crate::functions::kernel::Argument;

/// In all the arrays of one batch. Far enough below `i32::MAX` that batches can be joined.
const MAX_ELEMENTS: usize = 1 << 27;

pub(crate) fn check_element_count(count: usize) -> Result<()> {
    if count > MAX_ELEMENTS {
        bail!(ProgramLimitExceeded, "the arrays of one batch of rows exceed {MAX_ELEMENTS} elements");
    }
    Ok(())
}

pub(crate) fn too_many_dimensions() -> Error {
    Error::unsupported("an array of more than one dimension")
}

/// Where a row's elements lie in `list.values()`.
#[inline]
pub(crate) fn positions(list: &ListArray, row: usize) -> Range<usize> {
    list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize
}

/// Reads a column of arrays. A column of one row is a constant, and answers for every row.
pub(crate) struct Lists {
    list: ListArray,
    /// Without those that lie before or after the column's slice.
    pub elements: ArrayRef,
}

impl Lists {
    pub fn new(array: &ArrayRef) -> Self {
        let list = array.as_list::<i32>().clone();
        let (start, end) = (list.value_offsets()[0] as usize, list.value_offsets()[list.len()] as usize);
        Self { elements: list.values().slice(start, end - start), list }
    }

    pub fn is_constant(&self) -> bool {
        self.list.len() == 1
    }

    /// Where the row's array lies in `elements`, unless it is NULL.
    #[inline]
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let row = if self.is_constant() { 0 } else { row };
        let (first, range) = (self.list.value_offsets()[0] as usize, positions(&self.list, row));
        self.list.is_valid(row).then_some(range.start - first..range.end - first)
    }
}

/// The lengths of the arrays in a column that is being built.
pub(crate) struct Lengths {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Lengths {
    pub fn new() -> Self {
        Self { offsets: vec![0], nulls: NullBufferBuilder::new(0) }
    }

    fn total(&self) -> i32 {
        self.offsets[self.offsets.len() - 1]
    }

    pub fn push(&mut self, length: usize) -> Result<()> {
        let total = length.saturating_add(self.total() as usize);
        check_element_count(total)?;
        self.offsets.push(total as i32);
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.offsets.push(self.total());
        self.nulls.append_null();
    }

    pub fn finish(&mut self, elements: ArrayRef) -> ArrayRef {
        let offsets = std::mem::replace(&mut self.offsets, vec![0]);
        list_array(OffsetBuffer::new(offsets.into()), elements, self.nulls.finish())
    }
}

/// Builds a column of arrays. A value that is refused leaves the column as it was.
pub struct ArrayBuilder {
    element: SqlType,
    elements: ColumnBuilder,
    /// False for the elements that were read before their array was refused.
    kept: BooleanBufferBuilder,
    lengths: Lengths,
}

impl ArrayBuilder {
    pub fn new(element: SqlType, zone: Zone) -> Self {
        let elements = ColumnBuilder::new(element, zone);
        Self { element, elements, kept: BooleanBufferBuilder::new(0), lengths: Lengths::new() }
    }

    /// Takes the next row's elements, which [`Self::end_row`] must follow.
    pub fn elements(&mut self) -> &mut ColumnBuilder {
        &mut self.elements
    }

    /// Makes a row of the `count` elements pushed since the last row.
    pub fn end_row(&mut self, count: usize) -> Result<()> {
        self.settle(count, Ok(()))
    }

    fn settle(&mut self, count: usize, outcome: Result<()>) -> Result<()> {
        let outcome = outcome.and_then(|()| self.lengths.push(count));
        self.kept.append_n(count, outcome.is_ok());
        outcome
    }

    pub fn push_null(&mut self) {
        self.lengths.push_null();
    }

    pub fn push_text(&mut self, text: &str) -> Result<()> {
        let mut count = 0;
        let outcome = parse::text(text, |value| {
            match value {
                Some(value) => self.elements.push_text(value)?,
                None => self.elements.push_null(),
            }
            count += 1;
            Ok(())
        });
        self.settle(count, outcome)
    }

    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> {
        let mut count = 0;
        let outcome = parse::binary(bytes, self.element, |value| {
            match value {
                Some(value) => self.elements.push_binary(value)?,
                None => self.elements.push_null(),
            }
            count += 1;
            Ok(())
        });
        self.settle(count, outcome)
    }

    /// Takes the rows pushed so far.
    pub fn finish(&mut self) -> ArrayRef {
        let kept = BooleanArray::new(self.kept.finish(), None);
        let elements = filter(&self.elements.finish(), &kept).expect("rows count only elements that were pushed");
        self.lengths.finish(elements)
    }
}

pub fn text_writer(array: &ArrayRef, element: SqlType, zone: Zone) -> ValueWriter<'_> {
    let list = array.as_list::<i32>();
    let write = super::text_writer(list.values(), element, zone);
    Box::new(move |row, out| {
        out.push(b'{');
        for (index, at) in positions(list, row).enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if list.values().is_null(at) {
                out.extend_from_slice(b"NULL");
            } else {
                let start = out.len();
                write(at, out);
                quote_from(start, out);
            }
        }
        out.push(b'}');
    })
}

/// For an array's text that is read back and never shown, so that quotes do no harm.
pub(crate) fn quoted_element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Quotes the element at the end of `out`, if it would not read back as it is.
fn quote_from(start: usize, out: &mut Vec<u8>) {
    let text = &out[start..];
    let is_special = |&byte: &u8| b"\"\\{},".contains(&byte) || parse::is_space(byte.into());
    if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
}

pub fn binary_writer(array: &ArrayRef, element: SqlType) -> ValueWriter<'_> {
    let list = array.as_list::<i32>();
    let write = super::binary_writer(list.values(), element);
    Box::new(move |row, out| {
        let range = positions(list, row);
        let has_null = range.clone().any(|at| list.values().is_null(at));
        // An empty array has no dimensions, and so neither a length nor a lower bound.
        let header = [u32::from(!range.is_empty()), u32::from(has_null), element.oid(), range.len() as u32, 1];
        out.extend(header.into_iter().take(if range.is_empty() { 3 } else { 5 }).flat_map(u32::to_be_bytes));
        for at in range {
            out.extend((-1i32).to_be_bytes());
            if list.values().is_valid(at) {
                let start = out.len();
                write(at, out);
                let length = (out.len() - start) as i32;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    })
}

/// A `text[]` argument.
#[derive(Clone, Copy)]
pub struct Texts<'a> {
    strings: &'a StringViewArray,
    start: usize,
    end: usize,
}

impl<'a> Texts<'a> {
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<&'a str>> + use<'a> {
        let strings = self.strings;
        (self.start..self.end).map(move |at| strings.is_valid(at).then(|| strings.value(at)))
    }
}

impl<'a> Argument<'a> for Texts<'a> {
    type Reader = (&'a ListArray, &'a StringViewArray);

    fn reader(array: &'a ArrayRef) -> Self::Reader {
        let list = array.as_list::<i32>();
        (list, list.values().as_string_view())
    }

    fn read(reader: &Self::Reader, row: usize) -> Self {
        let Range { start, end } = positions(reader.0, row);
        Self { strings: reader.1, start, end }
    }
}

/// The same arrays with other elements. `convert` may fail, so it sees no element that the query cannot.
pub fn map_elements(array: &ArrayRef, convert: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let lists = Lists::new(array);
    let ranges = (0..array.len()).map(|row| lists.range(row).unwrap_or_default());
    let offsets = OffsetBuffer::<i32>::from_lengths(ranges.clone().map(|range| range.len()));
    let converted = if offsets[array.len()] as usize == lists.elements.len() {
        convert(&lists.elements)?
    } else {
        let visible = UInt32Array::from_iter_values(ranges.flatten().map(|at| at as u32));
        convert(&take(&lists.elements, &visible, None).for_client()?)?
    };
    Ok(list_array(offsets, converted, array.nulls().cloned()))
}
