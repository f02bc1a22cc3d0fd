//! Aggregates that must see all of a group's values at once, in order.
//!
//! Each row's arguments are kept as one string of bytes in Arrow's row format, whose byte order is the
//! order asked for. A group is then a list of strings, whatever the types, and is sorted when it is read.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, LargeBinaryBuilder, ListArray, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, SqlType};
use staddle_storage::types::list_array;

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

fn item_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::LargeBinary, true))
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
        Ok(vec![Arc::new(Field::new(format!("{}[rows]", arguments.name), DataType::List(item_field()), true))])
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
    rows: Vec<Vec<Box<[u8]>>>,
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
        Ok(Self { call, converter, rows: Vec::new(), bytes: 0 })
    }

    fn push(&mut self, group: usize, row: &[u8]) {
        self.bytes += row.len() + 2 * size_of::<Box<[u8]>>();
        self.rows[group].push(row.into());
    }

    /// Calls `each` with the position and bytes of every row that counts.
    fn encode(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        mut each: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (rows, value) = (self.converter.convert_columns(&arguments[1..])?, &arguments[1 + self.call.order.len()]);
        let counts = |row: &usize| {
            value.is_valid(*row) && filter.is_none_or(|filter| filter.is_valid(*row) && filter.value(*row))
        };
        (0..value.len()).filter(counts).for_each(|row| each(row, rows.row(row).data()));
        Ok(())
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Vec<Box<[u8]>>> {
        let taken = emit.take_needed(&mut self.rows);
        self.bytes -= taken.iter().flatten().map(|row| row.len() + 2 * size_of::<Box<[u8]>>()).sum::<usize>();
        taken
    }

    fn results(&self, groups: &mut [Vec<Box<[u8]>>]) -> Result<ArrayRef> {
        for rows in groups.iter_mut() {
            if !self.call.order.is_empty() || self.call.distinct {
                rows.sort_unstable();
            }
            if self.call.distinct {
                rows.dedup();
            }
        }
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(groups.iter().flatten().map(|row| parser.parse(row)))?;
        let values = &columns[self.call.order.len()..];
        let spans = OffsetBuffer::<i64>::from_lengths(groups.iter().map(Vec::len));
        let spans =
            spans.windows(2).map(|ends| Some(ends[0] as usize..ends[1] as usize).filter(|span| !span.is_empty()));
        let pick = |rows: UInt64Array| Ok(take(&values[0], &rows, None)?);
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
                Ok(list_array(
                    OffsetBuffer::from_lengths(groups.iter().map(Vec::len)),
                    Arc::clone(&values[1]),
                    Some(nulls),
                ))
            }
            Outcome::JsonArray | Outcome::JsonObject => documents(spans, &values[1..]).for_datafusion(),
            Outcome::Discrete(fraction) => {
                let at = |span: std::ops::Range<usize>| {
                    (span.start + ((fraction * span.len() as f64).ceil() as usize).max(1) - 1) as u64
                };
                pick(spans.map(|span| span.map(at)).collect())
            }
            Outcome::MostFrequent => pick(
                spans.zip(groups.iter()).map(|(span, rows)| Some((span?.start + longest_run(rows)) as u64)).collect(),
            ),
            Outcome::Continuous(fraction) => {
                let floats = values[0].as_primitive::<arrow::datatypes::Float64Type>().values();
                let between = |span: std::ops::Range<usize>| {
                    let place = fraction * (span.len() - 1) as f64;
                    let [low, high] = [place.floor(), place.ceil()].map(|row| floats[span.start + row as usize]);
                    if place.fract() == 0.0 {
                        low
                    } else {
                        staddle_storage::types::canonical(low + (high - low) * place.fract())
                    }
                };
                Ok(Arc::new(spans.map(|span| span.map(between)).collect::<arrow::array::Float64Array>()))
            }
        }
    }
}

/// Where the first of the longest runs of equal rows starts.
fn longest_run(rows: &[Box<[u8]>]) -> usize {
    let runs =
        rows.chunk_by(PartialEq::eq).scan(0, |end, run| Some((std::mem::replace(end, *end + run.len()), run.len())));
    runs.min_by_key(|&(start, length)| (std::cmp::Reverse(length), start)).map_or(0, |(start, _)| start)
}

fn join(
    spans: impl Iterator<Item = Option<std::ops::Range<usize>>>,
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
    spans: impl Iterator<Item = Option<std::ops::Range<usize>>>,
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

fn lists(lengths: impl Iterator<Item = usize>, rows: LargeBinaryArray) -> Vec<ArrayRef> {
    vec![Arc::new(ListArray::new(item_field(), OffsetBuffer::from_lengths(lengths), Arc::new(rows), None))]
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let states = self.convert_to_state(arguments, filter)?;
        GroupsAccumulator::merge_batch(self, &states, groups, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.rows.resize_with(group_count, Vec::new);
        let lists = states[0].as_list::<i32>();
        let rows = lists.values().as_binary::<i64>();
        for (ends, &group) in lists.offsets().windows(2).zip(groups) {
            (ends[0]..ends[1]).for_each(|row| self.push(group, rows.value(row as usize)));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let mut groups = self.take(emit);
        self.results(&mut groups)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = self.take(emit);
        Ok(lists(
            groups.iter().map(Vec::len),
            LargeBinaryArray::from_iter_values(groups.iter().flatten().collect::<Vec<_>>()),
        ))
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut lengths, mut rows) = (vec![0; arguments[0].len()], LargeBinaryBuilder::new());
        self.encode(arguments, filter, |row, bytes| {
            lengths[row] = 1;
            rows.append_value(bytes);
        })?;
        Ok(lists(lengths.into_iter(), rows.finish()))
    }

    fn size(&self) -> usize {
        self.bytes + self.rows.capacity() * size_of::<Vec<Box<[u8]>>>()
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
        let mut group = [self.rows.pop().unwrap_or_default()];
        let result = self.results(&mut group);
        self.rows.extend(group);
        ScalarValue::try_from_array(&result?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.rows.resize_with(1, Vec::new);
        GroupsAccumulator::state(self, EmitTo::All)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
