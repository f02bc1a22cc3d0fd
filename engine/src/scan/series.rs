//! `generate_series`, run for each input row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, SqlType, bail};
use staddle_storage::BATCH_ROWS;
use staddle_storage::types::native_values;

use crate::error::ForClient;
use crate::functions::kernel::Argument;
use crate::operator::{Batches, Run};
use crate::values::decimal::Decimal;
use crate::values::interval::Interval;
use crate::values::{ColumnBuilder, Zone};

/// The input ends with start, stop and step. The output has the value and its ordinal in their place.
#[derive(Debug, Serialize, Deserialize)]
pub struct Series {
    pub sql_type: SqlType,
    pub zone: Zone,
}

/// The rest of one row's series. Numbers are digits at the series' scale; timestamps are microseconds.
struct Remaining {
    next: i128,
    stop: i128,
    step: i128,
    interval: Option<Interval>,
    ordinal: i64,
}

impl Series {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let expanded = run.input(0, run.partition)?.map_ok(move |batch| {
            let (series, run, mut row, mut remaining) = (Arc::clone(&self), run.clone(), 0, None);
            futures::stream::iter(std::iter::from_fn(move || {
                (row < batch.num_rows()).then(|| series.next_batch(&batch, &mut row, &mut remaining, &run))
            }))
        });
        Ok(expanded.try_flatten().boxed())
    }

    fn scale(&self) -> u8 {
        self.sql_type.as_numeric().map_or(0, |numeric| numeric.scale)
    }

    fn begin(&self, arguments: &[ArrayRef], row: usize) -> Result<Remaining> {
        if arguments.iter().any(|argument| argument.is_null(row)) {
            return Ok(Remaining { next: 1, stop: 0, step: 1, interval: None, ordinal: 0 });
        }
        let number = |index: usize| Decimal::read(&Decimal::reader(&arguments[index]), row).at_scale(self.scale());
        let instant = |index: usize| native_values::<i64>(&arguments[index])[row].into();
        let (next, stop, step, interval) = if self.sql_type.is_number() {
            (number(0)?, number(1)?, number(2)?, None)
        } else {
            let interval = Interval::read(&Interval::reader(&arguments[2]), row);
            (instant(0), instant(1), interval.span_micros(), Some(interval))
        };
        if step == 0 {
            bail!(InvalidParameterValue, "step size cannot equal zero");
        }
        Ok(Remaining { next, stop, step, interval, ordinal: 0 })
    }

    fn next_batch(
        &self,
        input: &RecordBatch,
        row: &mut usize,
        remaining: &mut Option<Remaining>,
        run: &Run,
    ) -> Result<RecordBatch> {
        let _busy = run.busy.timer();
        let (carried, arguments) = input.columns().split_at(input.num_columns() - 3);
        let zone = if self.sql_type == SqlType::TimestampTz { self.zone } else { Zone::UTC };
        let (mut values, mut parents, mut ordinals) = (ColumnBuilder::new(self.sql_type, zone), Vec::new(), Vec::new());
        while *row < input.num_rows() && parents.len() < BATCH_ROWS {
            let mut rest = remaining.take().map_or_else(|| self.begin(arguments, *row), Ok)?;
            let is_done = |rest: &Remaining| if rest.step > 0 { rest.next > rest.stop } else { rest.next < rest.stop };
            while !is_done(&rest) && parents.len() < BATCH_ROWS {
                rest.next = match rest.interval {
                    Some(interval) => {
                        values.push_native(rest.next as i64);
                        interval.add_to(rest.next as i64, zone)?.into()
                    }
                    None => {
                        values.push_decimal(Decimal { digits: rest.next, scale: self.scale() })?;
                        rest.next.saturating_add(rest.step)
                    }
                };
                rest.ordinal += 1;
                ordinals.push(rest.ordinal);
                parents.push(*row as u32);
            }
            if is_done(&rest) { *row += 1 } else { *remaining = Some(rest) }
        }
        let parents = UInt32Array::from(parents);
        let mut columns =
            carried.iter().map(|column| take(column, &parents, None).for_client()).collect::<Result<Vec<_>>>()?;
        columns.extend([values.finish(), Arc::new(Int64Array::from(ordinals))]);
        run.batch(columns, parents.len())
    }
}
