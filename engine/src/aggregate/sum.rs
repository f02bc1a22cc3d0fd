//! Sums: of integers or numerics as a numeric of 38 digits, and of floats. Overflow is an error.

use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowNativeTypeOp, DataType};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use staddle_catalog::Numeric;
use staddle_storage::stats::integer_extremes;
use staddle_storage::types::{Integer, canonical, native_array, native_values};
use staddle_storage::with_integers;

use crate::error::ForDataFusion;
use crate::values::decimal::{power_of_ten, sum_overflow};

pub fn exact_sum() -> Arc<AggregateUDF> {
    static SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(SumOf::<i128>::udf);
    Arc::clone(&SUM)
}

pub fn float_sum() -> Arc<AggregateUDF> {
    static SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(SumOf::<f64>::udf);
    Arc::clone(&SUM)
}

const FEW_GROUPS: usize = 128;
const COPIES: usize = 4;

/// What a sum is kept in.
trait Total: ArrowNativeTypeOp {
    const NAME: &str;

    /// Adds the value in each of `rows` to the total of its group. Returns whether that overflowed.
    fn add(totals: &mut [Self], array: &ArrayRef, rows: impl Iterator<Item = (usize, usize)>) -> bool;
    fn each(array: &ArrayRef) -> Vec<Self>;
    /// Like [`Self::add`] for every row. Returns false, having done nothing, unless it can do that more quickly.
    fn add_to_few(_: &mut [Self], _: &ArrayRef, _: &[usize]) -> bool {
        false
    }
    /// The sum of all the values, where that can be had more quickly than by [`Self::add`].
    fn of_all(_: &ArrayRef) -> Option<Self> {
        None
    }
    /// `None` if the result's type cannot hold it.
    fn finish(self) -> Option<Self>;
}

impl Total for i128 {
    const NAME: &str = "exact_sum";

    #[inline]
    fn add(totals: &mut [Self], array: &ArrayRef, rows: impl Iterator<Item = (usize, usize)>) -> bool {
        with_integers!(
            array,
            |values| {
                let mut failed = false;
                for (row, group) in rows {
                    let (total, overflowed) = totals[group].overflowing_add(values[row].widen());
                    totals[group] = total;
                    // Values of 64 bits cannot overflow it in any real number of rows.
                    failed |= size_of_val(&values[row]) > size_of::<i64>() && overflowed;
                }
                failed
            },
            unreachable!("the binder passes integers or numerics")
        )
    }

    fn each(array: &ArrayRef) -> Vec<Self> {
        with_integers!(array, |values| values.iter().map(|value| value.widen()).collect(), Vec::new())
    }

    /// Neighbouring rows add to different copies of a total, so that none waits for the one before.
    fn add_to_few(totals: &mut [Self], array: &ArrayRef, groups: &[usize]) -> bool {
        let cannot_overflow = |(min, max): (i128, i128)| {
            min.unsigned_abs().max(max.unsigned_abs()) <= (i64::MAX as usize / groups.len()) as u128
        };
        if totals.len() > FEW_GROUPS
            || groups.len() < 8 * FEW_GROUPS
            || !integer_extremes(array).is_some_and(cannot_overflow)
        {
            return false;
        }
        let mut parts = [[0i64; COPIES]; FEW_GROUPS];
        with_integers!(
            array,
            |values| {
                let (chunks, rest) = groups.as_chunks::<COPIES>();
                for (groups, values) in chunks.iter().zip(values.as_chunks::<COPIES>().0) {
                    (0..COPIES).for_each(|copy| parts[groups[copy] % FEW_GROUPS][copy] += values[copy].low_bits());
                }
                rest.iter()
                    .zip(&values[groups.len() - rest.len()..])
                    .for_each(|(&group, value)| parts[group][0] += value.low_bits());
            },
            return false
        );
        totals
            .iter_mut()
            .zip(parts)
            .for_each(|(total, parts)| *total = total.saturating_add(parts.iter().sum::<i64>().into()));
        true
    }

    fn of_all(array: &ArrayRef) -> Option<Self> {
        let is_narrow = array.data_type().primitive_width()? <= size_of::<i64>() && array.len() < 1 << 31;
        with_integers!(array, |values| is_narrow.then(|| sum_of_halves(values)), None)
    }

    fn finish(self) -> Option<Self> {
        (self.unsigned_abs() < power_of_ten(Numeric::MAX_PRECISION) as u128).then_some(self)
    }
}

/// Neither half can overflow, so this needs no carry and vectorizes.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn sum_of_halves<T: Integer>(values: &[T]) -> i128 {
    let (mut high, mut low) = (0i64, 0u64);
    for value in values {
        high += value.low_bits() >> 32;
        low += u64::from(value.low_bits() as u32);
    }
    (i128::from(high) << 32) + i128::from(low)
}

impl Total for f64 {
    const NAME: &str = "float_sum";

    #[inline]
    fn add(totals: &mut [Self], array: &ArrayRef, rows: impl Iterator<Item = (usize, usize)>) -> bool {
        let values = native_values::<f64>(array);
        rows.fold(false, |failed, (row, group)| {
            let before = totals[group];
            totals[group] += values[row];
            failed || totals[group].is_infinite() && before.is_finite() && values[row].is_finite()
        })
    }

    fn each(array: &ArrayRef) -> Vec<Self> {
        native_values(array).to_vec()
    }

    fn finish(self) -> Option<Self> {
        Some(canonical(self))
    }
}

fn overflow<T>() -> Result<T> {
    Err(sum_overflow()).for_datafusion()
}

fn add<T: Total>(totals: &mut [T], array: &ArrayRef, rows: impl Iterator<Item = (usize, usize)>) -> Result<()> {
    if T::add(totals, array, rows) { overflow() } else { Ok(()) }
}

fn finish<T: Total>(mut totals: Vec<T>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    for total in &mut totals {
        *total = total.finish().map_or_else(overflow, Ok)?;
    }
    Ok(native_array(totals, nulls, data_type))
}

#[derive(Debug)]
struct SumOf<T>(Signature, PhantomData<T>);

impl<T: Total> SumOf<T> {
    fn udf() -> Arc<AggregateUDF> {
        Arc::new(Self(Signature::any(1, Volatility::Immutable), PhantomData).into())
    }
}

impl<T> PartialEq for SumOf<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for SumOf<T> {}

impl<T> std::hash::Hash for SumOf<T> {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl<T: Total> AggregateUDFImpl for SumOf<T> {
    fn name(&self) -> &str {
        T::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match arguments[0] {
            DataType::Float64 => DataType::Float64,
            DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
                DataType::Decimal128(Numeric::MAX_PRECISION, scale)
            }
            _ => DataType::Decimal128(Numeric::MAX_PRECISION, 0),
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sum { data_type: arguments.return_type().clone(), total: T::ZERO, count: 0 }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        let data_type = arguments.return_type().clone();
        Ok(Box::new(Sums::<T> { data_type, totals: Vec::new(), filled: Vec::new(), all_filled: true }))
    }
}

#[derive(Debug)]
struct Sum<T> {
    data_type: DataType,
    total: T,
    count: usize,
}

impl<T: Total> Sum<T> {
    fn plus(start: T, array: &ArrayRef) -> Result<T> {
        let mut total = [start];
        match array.nulls() {
            None if let Some(sum) = T::of_all(array) => return start.add_checked(sum).or_else(|_| overflow()),
            None => add(&mut total, array, (0..array.len()).map(|row| (row, 0)))?,
            Some(nulls) => add(&mut total, array, nulls.valid_indices().map(|row| (row, 0)))?,
        }
        Ok(total[0])
    }
}

impl<T: Total> Accumulator for Sum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count += values[0].len() - values[0].null_count();
        self.total = Self::plus(self.total, &values[0])?;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count -= values[0].len() - values[0].null_count();
        self.total = self.total.sub_checked(Self::plus(T::ZERO, &values[0])?).or_else(|_| overflow())?;
        Ok(())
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

struct Sums<T> {
    data_type: DataType,
    totals: Vec<T>,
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

impl<T: Total> GroupsAccumulator for Sums<T> {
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
        self.totals.resize(group_count, T::ZERO);
        if self.all_filled && T::add_to_few(&mut self.totals, &values[0], groups) {
            return Ok(());
        }
        if self.all_filled {
            return add(&mut self.totals, &values[0], groups.iter().copied().enumerate());
        }
        self.filled.resize(group_count, false);
        let counted = counted.unwrap_or_else(|| NullBuffer::new_valid(groups.len()));
        let rows =
            counted.valid_indices().map(|row| (row, groups[row])).inspect(|&(_, group)| self.filled[group] = true);
        add(&mut self.totals, &values[0], rows)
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
        Ok(vec![native_array(T::each(&values[0]), counted_rows(&values[0], filter), &self.data_type)])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<T>() + self.filled.capacity()
    }
}
