//! Looking a function of a date up in a table. A column has few dates, and calendars are slow.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Date32Type, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;
use staddle_storage::stats::integer_extremes;

/// Over a century.
const MAX_DAYS: i64 = 40_000;

#[derive(Debug)]
pub struct ByDate {
    dates: Arc<dyn PhysicalExpr>,
    /// Of a batch whose only column is the date. It must give equal results for equal dates.
    function: Arc<dyn PhysicalExpr>,
    returns: DataType,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    /// The results for these days, and then for NULL.
    table: Option<(Range<i64>, ArrayRef)>,
    /// Computed one by one since the table was made. A table is never longer, so it at most doubles the work.
    unaided_rows: usize,
    /// For some day, which perhaps no row has.
    has_failed: bool,
}

impl ByDate {
    pub fn new(dates: Arc<dyn PhysicalExpr>, function: Arc<dyn PhysicalExpr>, returns: DataType) -> Self {
        Self { dates, function, returns, known: Mutex::default() }
    }

    fn compute(&self, dates: ArrayRef) -> Result<ArrayRef> {
        let rows = RecordBatch::try_from_iter_with_nullable([("", dates, true)])?;
        self.function.evaluate(&rows)?.into_array(rows.num_rows())
    }

    fn table_for(&self, dates: &ArrayRef) -> Option<(Range<i64>, ArrayRef)> {
        let (first, last) = integer_extremes(dates).map(|(first, last)| (first as i64, last as i64))?;
        let mut known = self.known.lock();
        let days = match &known.table {
            Some((days, _)) if days.contains(&first) && days.contains(&last) => return known.table.clone(),
            Some((days, _)) => first.min(days.start)..days.end.max(last + 1),
            None => first..last + 1,
        };
        // With room on both sides, or dates that come in order would each time need a new one.
        let room = (days.end - days.start) / 8 + 16;
        let days = days.start - room..days.end + room;
        known.unaided_rows += dates.len();
        let is_worth_it = days.end - days.start <= MAX_DAYS.min(known.unaided_rows as i64) && !known.has_failed;
        let all = i32::try_from(days.start).ok().filter(|_| is_worth_it)?..i32::try_from(days.end).ok()?;
        let results = self.compute(Arc::new(Date32Array::from_iter(all.map(Some).chain([None])))).ok();
        *known = Known { has_failed: results.is_none(), table: results.map(|it| (days, it)), unaided_rows: 0 };
        known.table.clone()
    }
}

impl PhysicalExpr for ByDate {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let dates = self.dates.evaluate(batch)?.into_array(batch.num_rows())?;
        let Some((days, results)) = self.table_for(&dates) else { return self.compute(dates).map(Into::into) };
        let place = |day: &i32| day.wrapping_sub(days.start as i32) as u32;
        let mut places: Vec<u32> = dates.as_primitive::<Date32Type>().values().iter().map(place).collect();
        if let Some(nulls) = dates.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| places[row] = results.len() as u32 - 1);
        }
        Ok(take(&results, &UInt32Array::from(places), None)?.into())
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.dates]
    }

    fn with_new_children(self: Arc<Self>, mut dates: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self::new(dates.remove(0), Arc::clone(&self.function), self.returns.clone())))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.function.fmt_sql(f)
    }
}

impl fmt::Display for ByDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.function, self.dates)
    }
}

impl PartialEq for ByDate {
    fn eq(&self, other: &Self) -> bool {
        (&self.dates, &self.function) == (&other.dates, &other.function)
    }
}

impl Eq for ByDate {}

impl Hash for ByDate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.dates, &self.function).hash(state);
    }
}
