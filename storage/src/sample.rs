//! A uniform sample of a table's rows, on which the planner tries out filters.

use arrow::array::{RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::FieldRef;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};

use crate::ipc::Batch;
use crate::types::{compact, used_bytes};

const MAX_ROWS: usize = 2048;
const MAX_BYTES: usize = 1 << 20;

fn compacted(rows: RecordBatch) -> Result<RecordBatch, arrow::error::ArrowError> {
    RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// Columns are named by their ids.
    rows: Option<Batch>,
    /// How many rows it stands for.
    population: u64,
}

impl Sample {
    /// The sample that is the whole of `batch`.
    pub fn of(batch: RecordBatch) -> Self {
        Self { population: batch.num_rows() as u64, rows: Some(Batch(batch)) }
    }

    pub fn rows(&self) -> Option<&RecordBatch> {
        self.rows.as_ref().map(|batch| &batch.0)
    }

    pub fn population(&self) -> u64 {
        self.population
    }

    /// Draws from each part in proportion to the rows it stands for.
    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self> + Clone) -> Result<Self> {
        let population: u64 = parts.clone().into_iter().map(|part| part.population).sum();
        if let Some(only) = parts.clone().into_iter().find(|part| part.population == population)
            && only.rows().is_none_or(|rows| rows.get_array_memory_size() <= MAX_BYTES && rows.num_rows() <= MAX_ROWS)
        {
            return Ok(only.clone());
        }
        let mut random = SmallRng::seed_from_u64(population);
        let mut drawn = Vec::new();
        for part in parts {
            let Some(rows) = part.rows().filter(|rows| rows.num_rows() > 0) else { continue };
            let row_bytes = rows.columns().iter().map(|column| used_bytes(column)).sum::<usize>() / rows.num_rows();
            let size = MAX_ROWS.min(MAX_BYTES / row_bytes.max(1));
            let share = size as f64 * part.population as f64 / population as f64;
            // Rounded at random, so that many small parts are neither all lost nor all kept.
            let count = ((share + random.random::<f64>()) as usize).min(rows.num_rows());
            let picks = rand::seq::index::sample(&mut random, rows.num_rows(), count);
            let picks = UInt32Array::from_iter_values(picks.into_iter().map(|row| row as u32));
            drawn.push(take_record_batch(rows, &picks).map_err(Error::internal)?);
        }
        let Some(newest) = drawn.last() else { return Ok(Self { rows: None, population }) };
        // Columns may have been added or dropped between the parts.
        let conformed = |part: &RecordBatch| {
            let column = |field: &FieldRef| {
                let stored = part.column_by_name(field.name()).filter(|column| column.data_type() == field.data_type());
                stored.cloned().unwrap_or_else(|| new_null_array(field.data_type(), part.num_rows()))
            };
            RecordBatch::try_new(newest.schema(), newest.schema_ref().fields().iter().map(column).collect())
        };
        let drawn: Vec<RecordBatch> = drawn.iter().map(conformed).collect::<Result<_, _>>().map_err(Error::internal)?;
        let rows = concat_batches(newest.schema_ref(), &drawn).and_then(compacted);
        Ok(Self { rows: Some(Batch(rows.map_err(Error::internal)?)), population })
    }
}

/// Builds a sample from a stream of batches, at a cost that falls as the stream grows.
#[derive(Default)]
pub struct Sampler {
    parts: Vec<Sample>,
    population: u64,
}

impl Sampler {
    const MAX_PARTS: usize = 64;

    pub fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        self.population += rows as u64;
        let mut random = SmallRng::seed_from_u64(self.population);
        let share = (MAX_ROWS as u64 * rows as u64).div_ceil(self.population.max(1)) as usize;
        let picks = rand::seq::index::sample(&mut random, rows, share.min(rows));
        let picks = UInt32Array::from_iter_values(picks.into_iter().map(|row| row as u32));
        let picked = take_record_batch(&batch, &picks).and_then(compacted).map_err(Error::internal)?;
        self.parts.push(Sample { population: rows as u64, ..Sample::of(picked) });
        if self.parts.len() == Self::MAX_PARTS {
            self.parts = vec![self.finish()?];
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<Sample> {
        Sample::merge(&self.parts)
    }
}
