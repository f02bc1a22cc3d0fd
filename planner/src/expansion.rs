//! The plan node for set-returning functions: each input row becomes any number of rows.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use staddle_catalog::{Result, SqlType};
use staddle_engine::error::ForClient;
use staddle_engine::values::Zone;

use crate::source::schema_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expander {
    /// The arguments are start, stop and step.
    Series(Zone),
    /// The arguments are arrays, whose elements are given side by side.
    Unnest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expansion {
    pub input: Arc<LogicalPlan>,
    pub expander: Expander,
    pub arguments: Vec<Expr>,
    /// The columns that the input gains. The last is an ordinal.
    pub outputs: Vec<(String, SqlType)>,
    schema: DFSchemaRef,
}

impl Expansion {
    pub fn plan(
        input: LogicalPlan,
        expander: Expander,
        arguments: Vec<Expr>,
        outputs: Vec<(String, SqlType)>,
    ) -> Result<LogicalPlan> {
        Self::new(input, expander, arguments, outputs).map(Self::into_plan).for_client()
    }

    fn new(
        input: LogicalPlan,
        expander: Expander,
        arguments: Vec<Expr>,
        outputs: Vec<(String, SqlType)>,
    ) -> datafusion::common::Result<Self> {
        let schema = Arc::new(input.schema().join(&schema_of(&outputs).try_into()?)?);
        Ok(Self { input: Arc::new(input), expander, arguments, outputs, schema })
    }

    fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    /// The same function, over other rows.
    pub fn over(&self, input: LogicalPlan, arguments: Vec<Expr>) -> Result<LogicalPlan> {
        Self::plan(input, self.expander, arguments, self.outputs.clone())
    }

    /// The input must have the same columns.
    pub fn with_input(&self, input: Arc<LogicalPlan>) -> LogicalPlan {
        Self { input, ..self.clone() }.into_plan()
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

impl PartialOrd for Expansion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Expansion {
    fn name(&self) -> &str {
        "Expansion"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.arguments.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.outputs.iter().map(|(name, _)| name.clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(
        &self,
        arguments: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> datafusion::common::Result<Self> {
        Self::new(inputs.remove(0), self.expander, arguments, self.outputs.clone())
    }
}
