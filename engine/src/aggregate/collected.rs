//! Aggregates that must see all of a group's values at once, in order.
//!
//! Each row's arguments are kept as one string of bytes in Arrow's row format, whose byte order is the
//! order asked for. A group is those strings end to end, whatever the types, so merging two is one copy. They
//! are put in order when the group is read, and only as far as the result needs.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, LargeBinaryArray, LargeBinaryBuilder, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, SqlType};
use staddle_storage::types::{canonical, list_array};

use crate::error::ForDataFusion;
use crate::functions::strings::fits;
use crate::values::{ColumnBuilder, Zone, json};

const NAME: &str = "collect";

/// A call's arguments are this, encoded; then the sort keys; then the values. A row whose first value is
/// NULL is passed over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collected {
    pub result: Outcome,
    /// For each sort key: whether it descends, and whether NULL comes first.
    pub order: Vec<(bool, bool)>,
    pub distinct: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// The values are text and its delimiter.
    Joined,
    /// The value at this fraction of the way through.
    Discrete(f64),
    /// The same, interpolated. The value is a float.
    Continuous(f64),
    MostFrequent,
    /// Here the first value only says that the row counts, so that the others may be NULL.
    Array,
    JsonArray,
    /// The other values are a text key and a `jsonb`.
    JsonObject,
}

impl Collected {
    pub fn function(gives_array: bool) -> Arc<AggregateUDF> {
        static FUNCTIONS: LazyLock<[Arc<AggregateUDF>; 2]> = LazyLock::new(|| {
            [false, true].map(|gives_array| {
                Arc::new(Collect { signature: Signature::variadic_any(Volatility::Immutable), gives_array }.into())
            })
        });
        Arc::clone(&FUNCTIONS[usize::from(gives_array)])
    }

    /// How many of a function's first arguments describe the call, and so must stay constants.
    pub fn described_by(function: &AggregateUDF) -> usize {
        usize::from(function.name().ends_with(NAME))
    }

    fn wants_only_least(&self) -> bool {
        matches!(self.result, Outcome::Discrete(0.0))
    }

    /// Leaves, in order, the rows that the result is made of. Gives how many they were chosen from.
    fn choose(&self, rows: &mut Vec<(u128, &[u8])>, telling: usize) -> usize {
        let wants_all = !matches!(self.result, Outcome::Discrete(_) | Outcome::Continuous(_) | Outcome::MostFrequent);
        if self.distinct || wants_all && !self.order.is_empty() {
            rows.sort_unstable();
        }
        if self.distinct {
            rows.dedup_by(|next, kept| start_of(next.1, telling) == start_of(kept.1, telling));
        }
        let count = rows.len();
        let chosen = match self.result {
            _ if count == 0 => return 0,
            Outcome::Discrete(fraction) => {
                [Some(*rows.select_nth_unstable(((fraction * count as f64).ceil() as usize).max(1) - 1).1), None]
            }
            Outcome::Continuous(fraction) => {
                let (_, low, above) = rows.select_nth_unstable((fraction * (count - 1) as f64) as usize);
                [Some(*low), above.iter().min().copied()]
            }
            Outcome::MostFrequent => {
                let mut tallies = foldhash::HashMap::<&[u8], (&[u8], usize)>::default();
                for &(_, row) in rows.iter() {
                    tallies.entry(start_of(row, telling)).or_insert((row, 0)).1 += 1;
                }
                [tallies.into_values().min_by_key(|&(row, tally)| (Reverse(tally), row)).map(|(row, _)| (0, row)), None]
            }
            _ => return count,
        };
        rows.clear();
        rows.extend(chosen.into_iter().flatten());
        count
    }

    /// An aggregate reaches a worker as a bare name, so what it is to do travels as a constant argument.
    pub fn to_argument(&self) -> ScalarValue {
        ScalarValue::Binary(rmp_serde::to_vec(self).ok())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Collect {
    signature: Signature,
    gives_array: bool,
}

impl AggregateUDFImpl for Collect {
    fn name(&self) -> &str {
        if self.gives_array { "array_collect" } else { NAME }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Every outcome has the type of its last value, or is an array of them.
    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let last = arguments.last().cloned().unwrap_or(DataType::Null);
        Ok(if self.gives_array { DataType::new_list(last, true) } else { last })
    }

    fn state_fields(&self, arguments: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[rows]", arguments.name), DataType::LargeBinary, true))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Groups::new(&arguments)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Groups::new(&arguments)?))
    }
}

#[derive(Debug)]
struct Groups {
    call: Collected,
    converter: RowConverter,
    /// How many of a row's first bytes tell it from others. `1 day` and `24 hours` differ only after their sort key.
    telling: usize,
    /// The same can happen after a key of varying length, as with `1` and `1.0` in a `jsonb`.
    needs_unifying: bool,
    /// For each group, its rows, each after its length.
    rows: Vec<Vec<u8>>,
    bytes: usize,
}

impl Groups {
    fn new(arguments: &AccumulatorArgs<'_>) -> Result<Self> {
        let Some(ScalarValue::Binary(Some(encoded))) = arguments.exprs[0].downcast_ref::<Literal>().map(Literal::value)
        else {
            return internal_err!("collect needs a description of the call");
        };
        let call: Collected = rmp_serde::from_slice(encoded).map_err(Error::internal).for_datafusion()?;
        let options = call.order.iter().map(|&(descending, nulls_first)| SortOptions { descending, nulls_first });
        let fields = arguments.expr_fields[1..].iter().zip(options.chain(std::iter::repeat(SortOptions::default())));
        let converter = RowConverter::new(
            fields.map(|(field, options)| SortField::new_with_options(field.data_type().clone(), options)).collect(),
        )?;
        let tells_by_key = match call.result {
            Outcome::Array | Outcome::JsonArray => call.distinct && !call.order.is_empty(),
            other => matches!(other, Outcome::MostFrequent),
        };
        let key_type = Some(arguments.expr_fields[1].data_type()).filter(|_| tells_by_key);
        // The byte before it says whether it is NULL.
        let telling = key_type.and_then(DataType::primitive_width).map_or(usize::MAX, |width| width + 1);
        let needs_unifying = key_type == Some(&DataType::BinaryView);
        Ok(Self { call, converter, telling, needs_unifying, rows: Vec::new(), bytes: 0 })
    }

    fn change(&mut self, group: usize, change: impl FnOnce(&mut Vec<u8>)) {
        let rows = &mut self.rows[group];
        let before = rows.capacity();
        change(rows);
        self.bytes += rows.capacity() - before;
    }

    fn push(&mut self, group: usize, row: &[u8]) {
        let wants_least = self.call.wants_only_least();
        self.change(group, |rows| {
            if wants_least && rows_in(rows).next().is_some_and(|least| least <= row) {
                return;
            }
            rows.truncate(if wants_least { 0 } else { rows.len() });
            append_row(rows, row);
        });
    }

    /// The rows' bytes, and the positions of those that count.
    fn encode(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<(Rows, Vec<usize>)> {
        let value = &arguments[1 + self.call.order.len()];
        let counts = |row: &usize| {
            value.is_valid(*row) && filter.is_none_or(|filter| filter.is_valid(*row) && filter.value(*row))
        };
        Ok((self.converter.convert_columns(&arguments[1..])?, (0..value.len()).filter(counts).collect()))
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Vec<u8>> {
        let taken = emit.take_needed(&mut self.rows);
        self.bytes -= taken.iter().map(Vec::capacity).sum::<usize>();
        taken
    }

    /// Puts the first row that has each sort key in place of the others.
    fn unify(&self, rows: &mut [(u128, &[u8])]) -> Result<()> {
        let (parser, mut firsts) = (self.converter.parser(), foldhash::HashMap::default());
        let columns = self.converter.convert_rows(rows.iter().map(|(_, row)| parser.parse(row)))?;
        for (row, key) in rows.iter_mut().zip(columns[0].as_binary_view()) {
            *row = *firsts.entry(key).or_insert(*row);
        }
        Ok(())
    }

    fn results(&self, groups: &[Vec<u8>]) -> Result<ArrayRef> {
        let (mut chosen, mut lengths, mut counts, mut rows) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for group in groups {
            rows.clear();
            rows.extend(rows_in(group).map(|row| (leading(row), row)));
            if self.needs_unifying && rows.len() > 1 {
                self.unify(&mut rows)?;
            }
            counts.push(self.call.choose(&mut rows, self.telling));
            lengths.push(rows.len());
            chosen.extend(rows.iter().map(|(_, row)| *row));
        }
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(chosen.into_iter().map(|row| parser.parse(row)))?;
        let values = &columns[self.call.order.len()..];
        let spans = OffsetBuffer::<i64>::from_lengths(lengths.iter().copied());
        let spans =
            spans.windows(2).map(|ends| Some(ends[0] as usize..ends[1] as usize).filter(|span| !span.is_empty()));
        match self.call.result {
            Outcome::Joined => join(spans, values[0].as_string_view(), values[1].as_string_view()).for_datafusion(),
            Outcome::Array => {
                if i32::try_from(values[1].len()).is_err() {
                    return Err(staddle_catalog::error!(
                        ProgramLimitExceeded,
                        "the arrays of one batch of rows are too large"
                    ))
                    .for_datafusion();
                }
                let nulls = spans.map(|span| span.is_some()).collect();
                Ok(list_array(OffsetBuffer::from_lengths(lengths), Arc::clone(&values[1]), Some(nulls)))
            }
            Outcome::JsonArray | Outcome::JsonObject => documents(spans, &values[1..]).for_datafusion(),
            Outcome::Discrete(_) | Outcome::MostFrequent => {
                Ok(take(&values[0], &UInt64Array::from_iter(spans.map(|span| Some(span?.start as u64))), None)?)
            }
            Outcome::Continuous(fraction) => {
                let floats = values[0].as_primitive::<Float64Type>().values();
                let between = |(span, count): (Option<Range<usize>>, usize)| {
                    let (neighbours, past) = (&floats[span?], (fraction * (count - 1) as f64).fract());
                    let (low, high) = (neighbours[0], neighbours[neighbours.len() - 1]);
                    Some(if past == 0.0 { low } else { canonical(low + (high - low) * past) })
                };
                Ok(Arc::new(spans.zip(counts).map(between).collect::<Float64Array>()))
            }
        }
    }
}

fn append_row(rows: &mut Vec<u8>, row: &[u8]) {
    rows.extend_from_slice(&(row.len() as u32).to_le_bytes());
    rows.extend_from_slice(row);
}

fn rows_in(mut rows: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = rows.split_first_chunk()?;
        let row;
        (row, rows) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Some(row)
    })
}

fn start_of(row: &[u8], bytes: usize) -> &[u8] {
    &row[..bytes.min(row.len())]
}

/// A row's first bytes, which settle most comparisons.
fn leading(row: &[u8]) -> u128 {
    let padded = || std::array::from_fn(|at| row.get(at).copied().unwrap_or(0));
    u128::from_be_bytes(row.first_chunk().copied().unwrap_or_else(padded))
}

fn join(
    spans: impl Iterator<Item = Option<Range<usize>>>,
    texts: &arrow::array::StringViewArray,
    delimiters: &arrow::array::StringViewArray,
) -> staddle_catalog::Result<ArrayRef> {
    let mut column = ColumnBuilder::new(SqlType::Text, Zone::UTC);
    for span in spans {
        let Some(span) = span else {
            column.push_null();
            continue;
        };
        let mut joined = texts.value(span.start).to_owned();
        for row in span.skip(1) {
            joined.extend([if delimiters.is_valid(row) { delimiters.value(row) } else { "" }, texts.value(row)]);
            fits(joined.len())?;
        }
        column.push_string(&joined)?;
    }
    Ok(column.finish())
}

/// Arrays of the values, or objects if there are keys before them.
fn documents(
    spans: impl Iterator<Item = Option<Range<usize>>>,
    columns: &[ArrayRef],
) -> staddle_catalog::Result<ArrayRef> {
    let (mut column, values) =
        (ColumnBuilder::new(SqlType::Jsonb, Zone::UTC), columns[columns.len() - 1].as_binary_view());
    let value = |row| values.is_valid(row).then(|| values.value(row));
    for span in spans {
        match (span, columns[0].as_string_view_opt()) {
            (None, _) => column.push_null(),
            (Some(span), None) => column.push_bytes(&json::array_of(span.map(value))?)?,
            (Some(span), Some(keys)) => column.push_bytes(&json::object_of(
                span.map(|row| (keys.is_valid(row).then(|| keys.value(row)), value(row))),
            )?)?,
        }
    }
    Ok(column.finish())
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let (rows, counted) = self.encode(arguments, filter)?;
        self.rows.resize_with(group_count, Vec::new);
        counted.into_iter().for_each(|row| self.push(groups[row], rows.row(row).data()));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.rows.resize_with(group_count, Vec::new);
        for (more, &group) in states[0].as_binary::<i64>().iter().map(Option::unwrap_or_default).zip(groups) {
            if self.call.wants_only_least() {
                rows_in(more).for_each(|row| self.push(group, row));
            } else {
                self.change(group, |rows| rows.extend_from_slice(more));
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(emit);
        self.results(&groups)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let mut states = LargeBinaryBuilder::with_capacity(self.rows.len(), self.rows.iter().map(Vec::len).sum());
        self.take(emit).into_iter().for_each(|rows| states.append_value(rows));
        Ok(vec![Arc::new(states.finish())])
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let ((rows, counted), mut states) = (self.encode(arguments, filter)?, Vec::new());
        let mut lengths = vec![0; rows.num_rows()];
        for row in counted {
            let before = states.len();
            append_row(&mut states, rows.row(row).data());
            lengths[row] = states.len() - before;
        }
        Ok(vec![Arc::new(LargeBinaryArray::new(OffsetBuffer::from_lengths(lengths), states.into(), None))])
    }

    fn size(&self) -> usize {
        self.bytes + self.rows.capacity() * size_of::<Vec<u8>>()
    }
}

/// One group, which a window may read more than once.
impl Accumulator for Groups {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.rows.resize_with(1, Vec::new);
        ScalarValue::try_from_array(&self.results(&self.rows)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.rows.resize_with(1, Vec::new);
        GroupsAccumulator::state(self, EmitTo::All)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
