//! Aggregates over a moving frame, worked out afresh for each row.
//!
//! DataFusion slides a frame by taking the departing rows back out of the result. That is exact for
//! counts and for sums of integers, but one huge float, or one NaN, would spoil every later row.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

const PREFIX: &str = "recomputed_";

/// The form of `function` to use in a window.
pub fn for_windows(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    if matches!(function.name(), "count" | "exact_sum" | "min" | "max") {
        return function;
    }
    Arc::new(Recomputed { name: format!("{PREFIX}{}", function.name()), function }.into())
}

/// The name of the function that [`for_windows`] made this one from.
pub fn for_groups(name: &str) -> &str {
    name.strip_prefix(PREFIX).unwrap_or(name)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Recomputed {
    name: String,
    function: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(arguments)
    }

    /// For a frame that only grows.
    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let call = AggregateExprBuilder::new(Arc::clone(&self.function), arguments.exprs.to_vec());
        let call = call.schema(Arc::new(Schema::clone(arguments.schema))).alias(arguments.name).build()?;
        Ok(Box::new(Frame { call, rows: Vec::new() }))
    }
}

#[derive(Debug)]
struct Frame {
    call: AggregateFunctionExpr,
    /// A column for each argument. Empty until the first row.
    rows: Vec<ArrayRef>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let append = |(index, new): (usize, &ArrayRef)| {
            self.rows.get(index).map_or(Ok(Arc::clone(new)), |old| concat(&[old, new]))
        };
        self.rows = values.iter().enumerate().map(append).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let gone = values[0].len();
        self.rows.iter_mut().for_each(|column| *column = column.slice(gone, column.len() - gone));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.call.create_accumulator()?;
        if !self.rows.is_empty() {
            accumulator.update_batch(&self.rows)?;
        }
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.rows.iter().map(|column| column.get_array_memory_size()).sum::<usize>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }
}
