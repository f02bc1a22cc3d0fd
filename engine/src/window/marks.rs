//! Where partitions, and runs of peers, start among sorted rows.

use arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::Operator;
use staddle_catalog::{Error, Result};

use crate::functions::conditional::compare;

pub(super) struct Marked {
    pub rows: RecordBatch,
    pub partitions: BooleanBuffer,
    pub peers: BooleanBuffer,
}

impl Marked {
    /// There must be a row. Without a `previous` one, the first starts a partition.
    pub fn new(
        rows: RecordBatch,
        partition: &[usize],
        order: &[usize],
        previous: Option<&RecordBatch>,
    ) -> Result<Self> {
        let count = rows.num_rows();
        let changes = |start: BooleanBuffer, columns: &[usize]| {
            columns.iter().try_fold(start, |changes, &column| {
                let differ = |left: &ArrayRef, right: &ArrayRef| compare(left, Operator::IsDistinctFrom, right);
                let values = rows.column(column);
                let first =
                    previous.map(|previous| differ(previous.column(column), &values.slice(0, 1))).transpose()?;
                let mut own = BooleanBufferBuilder::new(count);
                own.append(first.is_some_and(|first| first.value(0)));
                own.append_buffer(differ(&values.slice(0, count - 1), &values.slice(1, count - 1))?.values());
                Ok::<_, Error>(&changes | &own.finish())
            })
        };
        let partitions = changes(BooleanBuffer::collect_bool(count, |row| row == 0 && previous.is_none()), partition)?;
        Ok(Self { peers: changes(partitions.clone(), order)?, partitions, rows })
    }
}
