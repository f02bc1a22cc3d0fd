//! A join's build side, and its table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{ArrayRef, RecordBatch};

use datafusion::execution::memory_pool::MemoryReservation;
use staddle_catalog::{Result, bail};

use super::keys::Coder;
use super::table::JoinTable;
use super::{HashJoin, KeyFilter, Lone};
use crate::concat::concat_rows;
use crate::operator::Run;
use crate::stash::{Piece, batch_bytes};

/// At most, while the table is being made.
const TABLE_BYTES_PER_ROW: usize = 64;

pub(super) struct Build {
    pub rows: RecordBatch,
    pub keys: Vec<ArrayRef>,
    pub coder: Coder,
    pub table: JoinTable,
    /// For each row, whether it has found a match. Empty if that does not matter.
    pub matched: Vec<AtomicBool>,
    pub partitions_probing: AtomicUsize,
    _memory: MemoryReservation,
}

impl Build {
    /// What must be reserved for these rows to be part of one.
    pub fn memory_bytes(piece: &Piece) -> usize {
        piece.bytes + piece.rows * TABLE_BYTES_PER_ROW
    }

    pub fn new(
        join: &HashJoin,
        pieces: Vec<Piece>,
        memory: MemoryReservation,
        probers: usize,
        run: &Run,
    ) -> Result<Self> {
        let batches: Vec<RecordBatch> = pieces.iter().map(Piece::read).collect::<Result<_>>()?;
        let rows = concat_rows(&run.inputs[0].schema(), &batches)?;
        drop((batches, pieces));
        let count = rows.num_rows();
        if count >= u32::MAX as usize {
            bail!(ProgramLimitExceeded, "the smaller side of a join has more than {} rows on one worker", u32::MAX);
        }

        let keys = join.keys.iter().map(|key| key.build.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
        let coder = Coder::new(&keys, join.keys.iter().map(|key| key.nulls_match).collect());
        let table = JoinTable::new(&coder.codes(&keys, count)?, coder.span());
        let tracked = if join.keep.build == Lone::None { 0 } else { count };
        let matched = std::iter::repeat_with(AtomicBool::default).take(tracked).collect();
        memory.resize(batch_bytes(&rows) + table.memory_bytes() + tracked);
        Ok(Self { rows, keys, coder, table, matched, partitions_probing: probers.into(), _memory: memory })
    }

    pub fn publish_filters(&self, join: &HashJoin, run: &Run) -> Result<()> {
        for (id, values) in join.keys.iter().zip(&self.keys).filter_map(|(key, values)| Some((key.filter?, values))) {
            let filter = match (&self.coder, self.table.bitmap()) {
                (Coder::Packed(digits), Some(bitmap))
                    if let [(min, count)] = digits[..]
                        && values.null_count() < values.len() =>
                {
                    Some(KeyFilter::of_table(min, count, bitmap))
                }
                _ => KeyFilter::of_values(values),
            };
            if let Some(filter) = filter {
                run.runtime()?.publish_filter(id, Arc::new(filter));
            }
        }
        Ok(())
    }
}
