//! Putting batches end to end, for rows that will be kept and picked from.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, NullBufferBuilder, RecordBatch, StringViewArray, new_empty_array,
};
use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, SchemaRef};
use staddle_catalog::Result;
use staddle_storage::types::compact;

use crate::error::ForClient;
use crate::operator::batch;

/// Every pick gets a copy of its strings' list of buffers, so the list must stay short.
const MAX_BUFFERS: usize = 32;

/// Neighbours from one dictionary, or from one join's table, list its buffers once. Equal strings then keep equal
/// views, which saves reading them later.
fn concat_strings(parts: &[&dyn Array]) -> ArrayRef {
    let rows = parts.iter().map(|part| part.len()).sum();
    let (mut views, mut nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
    let (mut buffers, mut first): (Vec<Buffer>, _) = (Vec::new(), 0);
    for part in parts.iter().map(|part| part.as_string_view()) {
        let extent = |buffer: &Buffer| (buffer.as_ptr(), buffer.len());
        if !part.data_buffers().iter().map(extent).eq(buffers[first..].iter().map(extent)) {
            first = buffers.len();
            buffers.extend_from_slice(part.data_buffers());
        }
        let shift = (first as u128) << 64;
        views.extend(
            part.views().iter().map(|&view| if view as u32 > MAX_INLINE_VIEW_LEN { view + shift } else { view }),
        );
        match part.nulls() {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(part.len()),
        }
    }
    // SAFETY: every view is from a valid array, and has been given the position that its buffer has now.
    let whole = unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls.finish()) };
    match whole.data_buffers().len() {
        MAX_BUFFERS.. => Arc::new(whole.gc()),
        _ if first == 0 => Arc::new(whole),
        _ => compact(&(Arc::new(whole) as ArrayRef)),
    }
}

fn concat_column(parts: &[&dyn Array], data_type: &DataType) -> Result<ArrayRef> {
    match data_type {
        _ if parts.is_empty() => Ok(new_empty_array(data_type)),
        DataType::Utf8View => Ok(concat_strings(parts)),
        _ => concat(parts).map(|whole| compact(&whole)).for_client(),
    }
}

pub fn concat_rows(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
        concat_column(&batches.iter().map(|rows| rows.column(index).as_ref()).collect::<Vec<_>>(), field.data_type())
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    batch(schema, columns, batches.iter().map(RecordBatch::num_rows).sum())
}
