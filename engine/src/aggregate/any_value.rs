//! `any_value`: the first value that is not NULL.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use staddle_storage::types::{compact, used_bytes};

pub fn any_value() -> Arc<AggregateUDF> {
    static ANY: LazyLock<Arc<AggregateUDF>> =
        LazyLock::new(|| Arc::new(AnyValue(Signature::any(1, Volatility::Immutable)).into()));
    Arc::clone(&ANY)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AnyValue(Signature);

impl AggregateUDFImpl for AnyValue {
    fn name(&self) -> &str {
        "any_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Picks::new(arguments.return_type())))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Picks::new(arguments.return_type())))
    }
}

const NO_VALUE: (usize, usize) = (0, 0);

#[derive(Debug)]
struct Picks {
    /// One NULL, then the values picked from each batch.
    arrays: Vec<ArrayRef>,
    array_bytes: usize,
    /// For each group, its array and row.
    picks: Vec<(usize, usize)>,
}

impl Picks {
    fn new(data_type: &DataType) -> Self {
        Self { arrays: vec![new_null_array(data_type, 1)], array_bytes: 0, picks: Vec::new() }
    }

    fn pick(&mut self, values: &ArrayRef, rows: impl Iterator<Item = (usize, usize)>, groups: usize) -> Result<()> {
        self.picks.resize(groups, NO_VALUE);
        let mut picked = Vec::new();
        for (row, group) in rows {
            if self.picks[group] == NO_VALUE && values.is_valid(row) {
                self.picks[group] = (self.arrays.len(), picked.len());
                picked.push(row as u32);
            }
        }
        if !picked.is_empty() {
            let picked = compact(&take(values, &UInt32Array::from(picked), None)?);
            self.array_bytes += used_bytes(&picked);
            self.arrays.push(picked);
        }
        Ok(())
    }

    fn values(&self, picks: &[(usize, usize)]) -> Result<ArrayRef> {
        Ok(interleave(&self.arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), picks)?)
    }

    fn memory_bytes(&self) -> usize {
        self.array_bytes + self.picks.capacity() * size_of_val(&NO_VALUE)
    }
}

impl Accumulator for Picks {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let first = (0..values[0].len()).find(|&row| values[0].is_valid(row));
        self.pick(&values[0], first.into_iter().map(|row| (row, 0)), 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.values(&[self.picks.first().copied().unwrap_or(NO_VALUE)])?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn size(&self) -> usize {
        self.memory_bytes()
    }
}

/// The binder makes no filters: `FILTER` is a `CASE` in the argument.
impl GroupsAccumulator for Picks {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.pick(&values[0], groups.iter().copied().enumerate(), count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.pick(&states[0], groups.iter().copied().enumerate(), count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let picks = emit.take_needed(&mut self.picks);
        self.values(&picks)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(values.to_vec())
    }

    fn size(&self) -> usize {
        self.memory_bytes()
    }
}
