//! Window calls worked out row by row: those whose frame has `EXCLUDE`, and those whose count differs by row.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, error};

use crate::error::ForDataFusion;

/// A call's arguments are this, encoded; a NULL of the result's type; and then its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Framed {
    pub call: FramedCall,
    pub exclusion: Exclusion,
}

/// All but the first take a value and a `bigint` count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FramedCall {
    /// By name, with the constant that describes it, if it has one.
    Aggregate(String, Option<Vec<u8>>),
    Nth,
    NthFromEnd,
    Lag,
    Lead,
    Ntile,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exclusion {
    Nothing,
    CurrentRow,
    Group,
    Ties,
}

impl Framed {
    pub const NAME: &str = "framed";
    pub const DESCRIBED_BY: usize = 2;

    pub fn function() -> Arc<WindowUDF> {
        static FUNCTION: LazyLock<Arc<WindowUDF>> =
            LazyLock::new(|| Arc::new(FramedFunction(Signature::variadic_any(Volatility::Immutable)).into()));
        Arc::clone(&FUNCTION)
    }

    pub fn to_argument(&self) -> ScalarValue {
        ScalarValue::Binary(rmp_serde::to_vec(self).ok())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FramedFunction(Signature);

impl WindowUDFImpl for FramedFunction {
    fn name(&self) -> &str {
        Framed::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn field(&self, arguments: WindowUDFFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), arguments.input_fields()[1].data_type().clone(), true)))
    }

    fn partition_evaluator(&self, arguments: PartitionEvaluatorArgs<'_>) -> Result<Box<dyn PartitionEvaluator>> {
        let Some(ScalarValue::Binary(Some(encoded))) =
            arguments.input_exprs()[0].downcast_ref::<Literal>().map(Literal::value)
        else {
            return Err(internal_datafusion_err!("a framed call needs its description"));
        };
        let framed: Framed = rmp_serde::from_slice(encoded).map_err(Error::internal).for_datafusion()?;
        let fields = arguments.input_fields();
        let aggregate = match &framed.call {
            FramedCall::Aggregate(name, described) => Some(aggregate_call(name, described.clone(), fields)?),
            _ => None,
        };
        let returns = fields[1].data_type().clone();
        Ok(Box::new(Evaluator { framed, aggregate, returns, arguments: fields.len(), row: 0, peers: Vec::new() }))
    }
}

fn aggregate_call(name: &str, described: Option<Vec<u8>>, fields: &[FieldRef]) -> Result<AggregateFunctionExpr> {
    let function = super::all().iter().find(|function| function.name() == name).cloned();
    let described =
        described.map(|bytes| Arc::new(Literal::new(ScalarValue::Binary(Some(bytes)))) as Arc<dyn PhysicalExpr>);
    let own =
        (Framed::DESCRIBED_BY..fields.len()).map(|index| Arc::new(Column::new("", index)) as Arc<dyn PhysicalExpr>);
    let function = function.ok_or_else(|| internal_datafusion_err!("no aggregate {name}"))?;
    let call = AggregateExprBuilder::new(function, described.into_iter().chain(own).collect());
    call.schema(Arc::new(Schema::new(fields.to_vec()))).alias(name).build()
}

#[derive(Debug)]
struct Evaluator {
    framed: Framed,
    aggregate: Option<AggregateFunctionExpr>,
    returns: DataType,
    /// How many columns are arguments. The sort keys follow.
    arguments: usize,
    /// It is called for each row of one partition in turn.
    row: usize,
    peers: Vec<Range<usize>>,
}

impl Evaluator {
    /// The parts of the frame that are not excluded, in order.
    fn kept(&mut self, columns: &[ArrayRef], row: usize, frame: &Range<usize>) -> Result<[Range<usize>; 3]> {
        if self.peers.is_empty() {
            self.peers = match &columns[self.arguments..] {
                [] => std::iter::once(0..columns[0].len()).collect(),
                keys => arrow::compute::partition(keys)?.ranges(),
            };
        }
        let peers = self.peers[self.peers.partition_point(|peers| peers.end <= row)].clone();
        let (hole, island) = match self.framed.exclusion {
            Exclusion::Nothing => (0..0, 0..0),
            Exclusion::CurrentRow => (row..row + 1, 0..0),
            Exclusion::Group => (peers, 0..0),
            Exclusion::Ties => (peers, row..row + 1),
        };
        Ok([0..hole.start, island, hole.end..usize::MAX]
            .map(|part| part.start.max(frame.start)..part.end.min(frame.end)))
    }
}

impl PartitionEvaluator for Evaluator {
    fn uses_window_frame(&self) -> bool {
        true
    }

    fn evaluate(&mut self, columns: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let (row, rows) = (self.row, columns[0].len());
        self.row += 1;
        let kept = self.kept(columns, row, frame)?;
        if let Some(call) = &self.aggregate {
            let mut accumulator = call.create_accumulator()?;
            // The description's place is taken by any column, since only its constant is read.
            let own = &columns[self.arguments - call.expressions().len()..self.arguments];
            for part in kept.into_iter().filter(|part| !part.is_empty()) {
                accumulator
                    .update_batch(&own.iter().map(|column| column.slice(part.start, part.len())).collect::<Vec<_>>())?;
            }
            return accumulator.evaluate();
        }
        let counts = columns[Framed::DESCRIBED_BY + 1].as_primitive::<Int64Type>();
        // `ntile` reads its count once.
        let at = if matches!(self.framed.call, FramedCall::Ntile) { 0 } else { row };
        let count = counts.value(at);
        let within =
            |found: Option<i64>| found.and_then(|found| usize::try_from(found).ok()).filter(|&found| found < rows);
        let found = match self.framed.call {
            _ if counts.is_null(at) => None,
            FramedCall::Lag => within((row as i64).checked_sub(count)),
            FramedCall::Lead => within((row as i64).checked_add(count)),
            FramedCall::Ntile if count < 1 => {
                return Err(error!(InvalidArgumentForNtile, "argument of ntile must be greater than zero"))
                    .for_datafusion();
            }
            FramedCall::Ntile => return Ok(ScalarValue::Int32(Some(bucket(row, rows, count as usize)))),
            _ if count < 1 => {
                return Err(error!(InvalidArgumentForNthValue, "argument of nth_value must be greater than zero"))
                    .for_datafusion();
            }
            FramedCall::NthFromEnd => kept.into_iter().flatten().nth_back(count as usize - 1),
            _ => kept.into_iter().flatten().nth(count as usize - 1),
        };
        match found {
            Some(found) => ScalarValue::try_from_array(&columns[Framed::DESCRIBED_BY], found),
            None => ScalarValue::try_new_null(&self.returns),
        }
    }
}

/// The first buckets take the rows that are left over.
pub(crate) fn bucket(row: usize, rows: usize, buckets: usize) -> i32 {
    let (size, larger) = (rows / buckets, rows % buckets);
    let in_larger = larger * (size + 1);
    1 + if row < in_larger { row / (size + 1) } else { larger + (row - in_larger) / size } as i32
}
