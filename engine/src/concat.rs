//! Putting batches end to end, for rows that will be kept and picked from.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullBufferBuilder, RecordBatch, StringViewArray, new_empty_array};
use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, SchemaRef};
use staddle_catalog::Result;
use staddle_storage::types::compact;

use crate::error::ForClient;
use crate::operator::batch;

/// Every pick gets a copy of its strings' list of buffers, so the list must stay short.
const MAX_BUFFERS: usize = 32;

/// Strings from one dictionary, or from one join's table, keep their views, which saves reading them later.
fn of_shared_buffers(parts: &[&dyn Array]) -> Option<StringViewArray> {
    let buffers = parts[0].as_string_view_opt()?.data_buffers();
    let is_same = |part: &&dyn Array| {
        part.as_string_view().data_buffers().iter().map(Buffer::as_ptr).eq(buffers.iter().map(Buffer::as_ptr))
    };
    parts.iter().all(is_same).then_some(())?;
    let rows = parts.iter().map(|part| part.len()).sum();
    let (mut views, mut nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
    for part in parts {
        views.extend_from_slice(part.as_string_view().views());
        match part.nulls() {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(part.len()),
        }
    }
    let longest = |index: usize| {
        parts.iter().map(|part| &part.as_string_view().data_buffers()[index]).max_by_key(|buffer| buffer.len())
    };
    let buffers: Vec<Buffer> = (0..buffers.len()).filter_map(longest).cloned().collect();
    // SAFETY: every view is from a valid array, whose buffers start where these do and are no longer.
    Some(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls.finish()) })
}

fn concat_column(parts: &[&dyn Array], data_type: &DataType) -> Result<ArrayRef> {
    if parts.is_empty() {
        return Ok(new_empty_array(data_type));
    }
    let whole = match of_shared_buffers(parts) {
        Some(strings) if strings.data_buffers().len() <= MAX_BUFFERS => return Ok(Arc::new(strings)),
        Some(strings) => Arc::new(strings),
        None => concat(parts).for_client()?,
    };
    Ok(match whole.as_string_view_opt() {
        Some(strings) if strings.data_buffers().len() > MAX_BUFFERS => Arc::new(strings.gc()),
        _ => compact(&whole),
    })
}

pub fn concat_rows(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
        concat_column(&batches.iter().map(|rows| rows.column(index).as_ref()).collect::<Vec<_>>(), field.data_type())
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    batch(schema, columns, batches.iter().map(RecordBatch::num_rows).sum())
}
