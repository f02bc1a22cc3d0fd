//! Dealing what tables let go into bins, and merging the bins.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use staddle_catalog::{Error, Result};
use staddle_storage::hash::hash_rows;

use super::column::KeyColumn;
use super::table::Table;
use super::{Form, Shape};
use crate::error::out_of_memory;
use crate::operator::{Batches, Run, in_batches};
use crate::stash::{Bins, Piece};
use crate::turns::{TURN, pause_after};

/// Bins are merged together until they have this many rows.
const TASK_ROWS: usize = 16 * 1024;
/// Rows that are still together after being dealt out this often are a few huge groups.
const MAX_DEALS: u64 = 4;

pub(super) type Bin = Vec<(Form, Piece)>;
pub(super) type Tasks = Arc<Mutex<Vec<Bin>>>;

pub(super) enum Grouped {
    Finished(RecordBatch),
    Dealt(Vec<Bin>),
}

/// One pass over rows that have been dealt out `deals` times.
#[derive(Clone)]
pub(super) struct Pass {
    pub shape: Arc<Shape>,
    pub run: Run,
    pub deals: u64,
}

impl Pass {
    /// Finishes the groups only if it `has_all` their rows, and its table kept them all.
    pub async fn group(
        self,
        mut input: impl Stream<Item = Result<(Form, RecordBatch)>> + Unpin,
        has_all: bool,
        expected_rows: usize,
    ) -> Result<Grouped> {
        let mut table = Table::new(&self.shape, self.deals > 0, &self.run)?;
        table.expect(expected_rows);
        let mut dealt = Vec::new();
        while let Some((form, rows)) = input.try_next().await? {
            let _busy = self.run.busy.timer();
            table.add(form, rows)?.into_iter().try_for_each(|(form, rows)| self.deal(form, rows, &mut dealt))?;
            pause_after(TURN).await;
        }
        let _busy = self.run.busy.timer();
        if has_all && dealt.is_empty() {
            return table.take(Form::Values).map(Grouped::Finished);
        }
        self.deal(Form::States, table.take(Form::States)?, &mut dealt)?;
        let mut bins = vec![Vec::new(); self.shape.bins];
        for (form, dealt) in dealt {
            bins.iter_mut()
                .zip(dealt.finish()?)
                .for_each(|(bin, pieces)| bin.extend(pieces.into_iter().map(|piece| (form, piece))));
        }
        Ok(Grouped::Dealt(bins))
    }

    fn deal(&self, form: Form, rows: RecordBatch, dealt: &mut Vec<(Form, Bins)>) -> Result<()> {
        if self.deals == MAX_DEALS {
            return Err(out_of_memory());
        }
        let keys = self.shape.keys_of(form, &rows);
        let position = dealt.iter().position(|(other, _)| *other == form).unwrap_or_else(|| {
            dealt.push((form, Bins::new(&self.run, self.shape.bins, self.deals)));
            dealt.len() - 1
        });
        let bins = &mut dealt[position].1;
        if let Some(bits) = self.shape.dense_bits.filter(|_| self.deals == 0) {
            let values = KeyColumn::new(keys[0].data_type())?.encode(&keys[0])?;
            let mut stretches: Vec<u8> = values.iter().map(|value| (value >> bits) as u8).collect();
            keys[0].nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| stretches[row] = 0));
            return bins.add_to(rows, &stretches);
        }
        let by = self.shape.varied_key.filter(|_| self.deals == 0).map_or(0..keys.len(), |key| key..key + 1);
        let hashes = hash_rows(&keys[by], rows.num_rows())?;
        bins.add(rows, &hashes)
    }

    pub fn finish(self, grouped: Grouped) -> Batches {
        match grouped {
            Grouped::Finished(groups) => in_batches(groups),
            Grouped::Dealt(bins) => {
                let tasks = self.tasks(bins);
                self.merge(tasks)
            }
        }
    }

    pub fn tasks(&self, bins: Vec<Bin>) -> Tasks {
        let mut tasks: Vec<Bin> = Vec::new();
        for bin in bins.into_iter().filter(|bin| !bin.is_empty()) {
            match tasks.last_mut() {
                Some(task) if self.deals == 0 && rows_in(task) < TASK_ROWS => task.extend(bin),
                _ => tasks.push(bin),
            }
        }
        Arc::new(Mutex::new(tasks))
    }

    /// Takes tasks until there are none left.
    pub fn merge(self, tasks: Tasks) -> Batches {
        let merged = stream::iter(std::iter::from_fn(move || tasks.lock().pop())).then(move |task| {
            let (next, rows) = (Self { deals: self.deals + 1, ..self.clone() }, rows_in(&task));
            let input = stream::iter(task).map(|(form, piece)| Ok((form, piece.read()?))).boxed();
            async move { Ok::<_, Error>(next.clone().finish(next.group(input, true, rows).await?)) }
        });
        merged.try_flatten().boxed()
    }
}

fn rows_in(bin: &Bin) -> usize {
    bin.iter().map(|(_, piece)| piece.rows).sum()
}
