//! Expressions, as operators hold and run them.
//!
//! One travels as a flat list in postfix order. DataFusion's own encoding would not do: it sends a
//! function as a bare name, and its decoder stops at about fifty levels of nesting.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, expressions as physical};
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use staddle_storage::types::arrow_type;

use crate::by_date::ByDate;
use crate::error::ForClient;
use crate::functions::Function;
use crate::operator::batch;

/// The only ones that the binder makes. Arithmetic is a [`Function`].
const OPERATORS: [Operator; 10] = {
    use Operator::*;
    [Eq, NotEq, Lt, LtEq, Gt, GtEq, And, Or, IsDistinctFrom, IsNotDistinctFrom]
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Arc<[Step]>", try_from = "Arc<[Step]>")]
pub struct Expression {
    steps: Arc<[Step]>,
    physical: Arc<dyn PhysicalExpr>,
}

/// Each takes its operands off a stack and leaves its result there.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    Column(usize, #[serde(with = "data_type")] DataType),
    Literal(#[serde(with = "scalar")] ScalarValue),
    Call(Function),
    /// A position in `OPERATORS`.
    Binary(usize),
    Not,
    IsNull,
    IsNotNull,
    Case {
        branches: usize,
        has_else: bool,
    },
    InList {
        length: usize,
        negated: bool,
    },
}

impl Expression {
    /// Columns are found in `input` by name.
    pub fn new(expr: &Expr, input: &Schema) -> Result<Self> {
        let mut steps = Vec::new();
        flatten(expr, input, &mut steps)?;
        Self::try_from(Arc::from(steps))
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.physical.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).for_client()
    }

    pub(crate) fn physical(&self) -> Arc<dyn PhysicalExpr> {
        Arc::clone(&self.physical)
    }

    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        Ok(self.evaluate(batch)?.as_boolean().clone())
    }

    /// [`Self::test`], on columns that are in no batch.
    pub fn test_columns(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray> {
        let fields: Vec<Field> =
            columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
        self.test(&batch(&Arc::new(Schema::new(fields)), columns, rows)?)
    }

    /// The value of an expression that uses no column.
    pub fn evaluate_constant(expr: &Expr) -> Result<ScalarValue> {
        if let Expr::Literal(value, _) = expr {
            return Ok(value.clone());
        }
        if expr.any_column_refs() {
            return Err(Error::unsupported("a sequence's value, or another that is not a constant, in this place"));
        }
        let nothing = Arc::new(Schema::empty());
        let value = Self::new(expr, &nothing)?.evaluate(&batch(&nothing, Vec::new(), 1)?)?;
        ScalarValue::try_from_array(&value, 0).for_client()
    }
}

fn flatten(expr: &Expr, input: &Schema, steps: &mut Vec<Step>) -> Result<()> {
    let mut operands = Vec::new();
    let visit = |operand| {
        operands.push(operand);
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply_children(visit).for_client()?;
    operands.into_iter().try_for_each(|operand| flatten(operand, input, steps))?;
    let unexpected = || Error::internal(format_args!("cannot run {expr}"));
    steps.push(match expr {
        Expr::Alias(_) => return Ok(()),
        Expr::Column(column) => {
            let (index, field) = input.column_with_name(&column.name).ok_or_else(unexpected)?;
            Step::Column(index, field.data_type().clone())
        }
        Expr::Literal(value, _) => Step::Literal(value.clone()),
        Expr::ScalarFunction(call) => Step::Call(Function::of(&call.func).ok_or_else(unexpected)?.clone()),
        Expr::BinaryExpr(binary) => {
            Step::Binary(OPERATORS.iter().position(|&known| known == binary.op).ok_or_else(unexpected)?)
        }
        Expr::Not(_) => Step::Not,
        Expr::IsNull(_) => Step::IsNull,
        Expr::IsNotNull(_) => Step::IsNotNull,
        Expr::Case(case) if case.expr.is_none() => {
            Step::Case { branches: case.when_then_expr.len(), has_else: case.else_expr.is_some() }
        }
        Expr::InList(list) => Step::InList { length: list.list.len(), negated: list.negated },
        _ => return Err(unexpected()),
    });
    Ok(())
}

impl From<Expression> for Arc<[Step]> {
    fn from(expression: Expression) -> Self {
        expression.steps
    }
}

impl TryFrom<Arc<[Step]>> for Expression {
    type Error = Error;

    fn try_from(steps: Arc<[Step]>) -> Result<Self> {
        let mut stack: Vec<Operand> = Vec::new();
        for step in steps.iter() {
            let count = match step {
                Step::Column(..) | Step::Literal(_) => 0,
                Step::Not | Step::IsNull | Step::IsNotNull => 1,
                Step::Binary(_) => 2,
                Step::Call(function) => function.types.len(),
                Step::Case { branches, has_else } => 2 * branches + usize::from(*has_else),
                Step::InList { length, .. } => 1 + length,
            };
            let operands = stack.split_off(stack.len() - count);
            stack.push(Operand::of(step, operands, &steps)?);
        }
        Ok(Self { physical: stack.pop().ok_or_else(|| Error::internal("an empty expression"))?.whole(), steps })
    }
}

/// What has been compiled so far.
enum Operand {
    Constant(Arc<dyn PhysicalExpr>),
    /// The column at this position.
    Date(usize),
    /// Calls on that column and constants, which take it to be the first column, and their result's type.
    OfDate(usize, Arc<dyn PhysicalExpr>, DataType),
    Other(Arc<dyn PhysicalExpr>),
}

impl Operand {
    fn of(step: &Step, operands: Vec<Self>, steps: &[Step]) -> Result<Self> {
        let mut varying = operands.iter().filter(|operand| !matches!(operand, Self::Constant(_))).map(Self::date);
        let date = varying.next().flatten().filter(|first| varying.all(|other| other == Some(*first)));
        let compile = |lower: fn(Self) -> _| compile(step, operands.into_iter().map(lower).collect(), steps);
        Ok(match (step, date) {
            (Step::Literal(_), _) => Self::Constant(compile(Self::whole)?),
            (Step::Column(position, DataType::Date32), _) => Self::Date(*position),
            (Step::Call(function), Some(date)) if !function.is_volatile() => {
                Self::OfDate(date, compile(Self::of_first_column)?, arrow_type(function.returns))
            }
            _ => Self::Other(compile(Self::whole)?),
        })
    }

    fn date(&self) -> Option<usize> {
        if let Self::Date(position) | Self::OfDate(position, ..) = self { Some(*position) } else { None }
    }

    fn of_first_column(self) -> Arc<dyn PhysicalExpr> {
        match self {
            Self::Date(_) => Self::Date(0).whole(),
            Self::Constant(inner) | Self::OfDate(_, inner, _) | Self::Other(inner) => inner,
        }
    }

    fn whole(self) -> Arc<dyn PhysicalExpr> {
        match self {
            Self::Date(position) => Arc::new(Column::new("", position)),
            Self::OfDate(position, calls, returns) => {
                Arc::new(ByDate::new(Self::Date(position).whole(), calls, returns))
            }
            Self::Constant(inner) | Self::Other(inner) => inner,
        }
    }
}

fn compile(step: &Step, mut operands: Vec<Arc<dyn PhysicalExpr>>, steps: &[Step]) -> Result<Arc<dyn PhysicalExpr>> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
    Ok(match step {
        Step::Column(index, _) => Arc::new(Column::new("", *index)),
        Step::Literal(value) => Arc::new(Literal::new(value.clone())),
        Step::Call(function) => {
            let result = Arc::new(Field::new("", arrow_type(function.returns), true));
            let udf = Arc::new(function.clone().into_udf()?);
            Arc::new(ScalarFunctionExpr::new(&function.name, udf, operands, result, Arc::clone(&OPTIONS)))
        }
        Step::Binary(operator) => {
            Arc::new(BinaryExpr::new(operands.remove(0), OPERATORS[*operator], operands.remove(0)))
        }
        Step::Not => physical::not(operands.remove(0)).for_client()?,
        Step::IsNull => physical::is_null(operands.remove(0)).for_client()?,
        Step::IsNotNull => physical::is_not_null(operands.remove(0)).for_client()?,
        Step::Case { .. } => {
            let (branches, otherwise) = operands.as_chunks::<2>();
            let branches = branches.iter().cloned().map(|[when, then]| (when, then)).collect();
            Arc::new(CaseExpr::try_new(None, branches, otherwise.first().cloned()).for_client()?)
        }
        Step::InList { negated, .. } => {
            physical::in_list(operands.remove(0), operands, negated, &used_columns(steps)).for_client()?
        }
    })
}

/// The input's schema, as far as the expression knows it.
fn used_columns(steps: &[Step]) -> Schema {
    let mut fields = Vec::new();
    for step in steps {
        if let Step::Column(index, data_type) = step {
            fields.resize(fields.len().max(index + 1), Field::new("", DataType::Null, true));
            fields[*index].set_data_type(data_type.clone());
        }
    }
    Schema::new(fields)
}

/// Serializes an Arrow or DataFusion type as its protobuf message.
macro_rules! as_protobuf {
    ($module:ident, $rust:ty, $message:ty) => {
        pub(crate) mod $module {
            use super::*;

            pub fn serialize<S: serde::Serializer>(value: &$rust, serializer: S) -> Result<S::Ok, S::Error> {
                serializer
                    .serialize_bytes(&<$message>::try_from(value).map_err(serde::ser::Error::custom)?.encode_to_vec())
            }

            pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<$rust, D::Error> {
                let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
                let message = <$message>::decode(bytes.as_slice()).map_err(serde::de::Error::custom)?;
                <$rust>::try_from(&message).map_err(serde::de::Error::custom)
            }
        }
    };
}
as_protobuf!(data_type, DataType, protobuf::ArrowType);
as_protobuf!(scalar, ScalarValue, protobuf::ScalarValue);
as_protobuf!(schema, Schema, protobuf::Schema);
