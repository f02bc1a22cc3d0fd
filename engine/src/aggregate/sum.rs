//! The sum of integers or numerics, as a numeric of 38 digits. Overflow is an error.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use staddle_catalog::{Error, Numeric};
use staddle_storage::types::{Integer, native_array};
use staddle_storage::with_integers;

use crate::error::ForDataFusion;
use crate::values::decimal::{overflow, power_of_ten};

pub fn exact_sum() -> Arc<AggregateUDF> {
    static SUM: LazyLock<Arc<AggregateUDF>> =
        LazyLock::new(|| Arc::new(ExactSum(Signature::any(1, Volatility::Immutable)).into()));
    Arc::clone(&SUM)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum(Signature);

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "exact_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let scale =
            if let DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) = arguments[0] { scale } else { 0 };
        Ok(DataType::Decimal128(Numeric::MAX_PRECISION, scale))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sum { data_type: arguments.return_type().clone(), total: 0, count: 0 }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Sums {
            data_type: arguments.return_type().clone(),
            totals: Vec::new(),
            filled: Vec::new(),
            all_filled: true,
        }))
    }
}

fn checked(overflowed: bool) -> Result<()> {
    if overflowed { Err(overflow()).for_datafusion() } else { Ok(()) }
}

fn not_exact<T>() -> Result<T> {
    Err(Error::internal("exact_sum takes integers and numerics")).for_datafusion()
}

/// Returns whether it overflowed, which values of 64 bits cannot do in any real number of rows.
#[inline(always)]
fn add<T: Integer>(total: &mut i128, value: T) -> bool {
    let overflowed;
    (*total, overflowed) = total.overflowing_add(value.widen());
    size_of::<T>() > size_of::<i64>() && overflowed
}

fn finish(totals: Vec<i128>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    checked(totals.iter().any(|total| total.unsigned_abs() >= power_of_ten(Numeric::MAX_PRECISION) as u128))?;
    Ok(native_array(totals, nulls, data_type))
}

#[derive(Debug)]
struct Sum {
    data_type: DataType,
    total: i128,
    count: usize,
}

fn total_of(array: &ArrayRef) -> Result<i128> {
    let mut total = 0;
    let overflowed = with_integers!(
        array,
        |values| match array.nulls() {
            None => values.iter().fold(false, |overflowed, &value| overflowed | add(&mut total, value)),
            Some(nulls) =>
                nulls.valid_indices().fold(false, |overflowed, row| overflowed | add(&mut total, values[row])),
        },
        return not_exact()
    );
    checked(overflowed).map(|()| total)
}

impl Accumulator for Sum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count += values[0].len() - values[0].null_count();
        checked(add(&mut self.total, total_of(&values[0])?))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count -= values[0].len() - values[0].null_count();
        checked(add(&mut self.total, -total_of(&values[0])?))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let nulls = (self.count == 0).then(|| NullBuffer::new_null(1));
        ScalarValue::try_from_array(&finish(vec![self.total], nulls, &self.data_type)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

struct Sums {
    data_type: DataType,
    totals: Vec<i128>,
    /// Whether each group has had a value. Not kept while `all_filled`.
    filled: Vec<bool>,
    all_filled: bool,
}

/// The rows that have a value and pass the filter, unless that is all of them.
fn counted_rows(array: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing =
        filter.map(|filter| NullBuffer::union(Some(&NullBuffer::new(filter.values().clone())), filter.nulls()));
    NullBuffer::union(array.nulls(), passing.flatten().as_ref()).filter(|counted| counted.null_count() > 0)
}

impl GroupsAccumulator for Sums {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let counted = counted_rows(&values[0], filter);
        if counted.is_some() && self.all_filled {
            (self.filled, self.all_filled) = (vec![true; self.totals.len()], false);
        }
        self.totals.resize(group_count, 0);
        let totals = self.totals.as_mut_slice();
        let overflowed = with_integers!(
            &values[0],
            |values| if self.all_filled {
                groups
                    .iter()
                    .zip(values)
                    .fold(false, |overflowed, (&group, &value)| overflowed | add(&mut totals[group], value))
            } else {
                self.filled.resize(group_count, false);
                counted.unwrap_or_else(|| NullBuffer::new_valid(groups.len())).valid_indices().fold(
                    false,
                    |overflowed, row| {
                        self.filled[groups[row]] = true;
                        overflowed | add(&mut totals[groups[row]], values[row])
                    },
                )
            },
            return not_exact()
        );
        checked(overflowed)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let nulls = (!self.all_filled).then(|| BooleanBuffer::from(emit.take_needed(&mut self.filled)).into());
        finish(emit.take_needed(&mut self.totals), nulls, &self.data_type)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let totals: Vec<i128> =
            with_integers!(&values[0], |values| values.iter().map(|value| value.widen()).collect(), return not_exact());
        Ok(vec![native_array(totals, counted_rows(&values[0], filter), &self.data_type)])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.filled.capacity()
    }
}
