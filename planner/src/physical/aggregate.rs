//! Grouping: each thread aggregates its own rows, and the partial results are brought together by key.

use std::sync::Arc;

use datafusion::logical_expr::{Aggregate, Expr};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use staddle_catalog::{Error, Result};
use staddle_engine::error::ForClient;

use super::exchange::physical_column;
use super::{JoinFilter, Placement, Planner, Rows};
use crate::explain::list;
use crate::plans::{self, Names, column_name, columns_in};

/// An argument of one of DataFusion's own operators, which get only columns and constants.
pub(super) fn argument(rows: &Rows, value: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
    match value {
        Expr::Literal(constant, _) => Ok(Arc::new(Literal::new(constant.clone()))),
        Expr::Column(column) => physical_column(rows, &column.name),
        other => Err(Error::internal(format_args!("{other} is not a column"))),
    }
}

pub(super) fn names_of(columns: &[Expr]) -> Vec<String> {
    columns.iter().filter_map(column_name).map(str::to_owned).collect()
}

/// A filter on a key drops whole groups or partitions, and leaves the others as they were.
pub(super) fn filters_on(keys: &[String], filters: &[JoinFilter]) -> Vec<JoinFilter> {
    filters.iter().filter(|(_, name)| keys.contains(name)).cloned().collect()
}

fn lower(call: &Expr, input: &Rows) -> Result<Arc<AggregateFunctionExpr>> {
    let (name, Expr::AggregateFunction(call)) = (call.qualified_name().1, call.clone().unalias_nested().data) else {
        return Err(Error::internal(format_args!("{call} is not an aggregate")));
    };
    let arguments = call.params.args.iter().map(|value| argument(input, value)).collect::<Result<_>>()?;
    let builder = AggregateExprBuilder::new(call.func, arguments).schema(input.plan.schema()).alias(name);
    builder
        .with_distinct(call.params.distinct)
        .with_ignore_nulls(call.params.null_treatment.is_some())
        .build()
        .map(Arc::new)
        .for_client()
}

impl Planner<'_> {
    pub(super) fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        needed: &Names,
        filters: &[JoinFilter],
        estimate: f64,
    ) -> Result<Rows> {
        let keys = names_of(&aggregate.group_expr);
        let calls: Vec<&Expr> =
            aggregate.aggr_expr.iter().filter(|call| needed.contains(&call.qualified_name().1)).collect();
        if keys.is_empty() && calls.is_empty() {
            return self.plan(&plans::single_row(), needed, &[]);
        }
        let used = columns_in(calls.iter().copied().chain(&aggregate.group_expr));
        let input = self.plan(&aggregate.input, &used, &filters_on(&keys, filters))?;
        let (schema, is_together) = (input.plan.schema(), input.is_together_by(&keys));
        let functions: Vec<_> = calls.iter().map(|call| lower(call, &input)).collect::<Result<_>>()?;
        let step = |mode, mut rows: Rows| -> Result<Rows> {
            let by = keys.iter().map(|key| Ok((physical_column(&rows, key)?, key.clone()))).collect::<Result<_>>()?;
            let (filters, input) = (vec![None; functions.len()], Arc::clone(&rows.plan));
            let plan = AggregateExec::try_new(
                mode,
                PhysicalGroupBy::new_single(by),
                functions.clone(),
                filters,
                input,
                Arc::clone(&schema),
            );
            if let Placement::Spread(layouts) = &mut rows.placement {
                layouts.retain(|layout| layout.iter().all(|name| keys.contains(name)));
            }
            Ok(Rows { estimate, ..rows.then(Arc::new(plan.for_client()?)) })
        };
        let by = if keys.is_empty() { String::new() } else { format!(" by {}", list(&aggregate.group_expr)) };
        let rows = if is_together && input.partitions() == 1 {
            step(AggregateMode::Single, input)?
        } else {
            let partial = self.note(step(AggregateMode::Partial, input)?, format!("Partial aggregate{by}"), Vec::new());
            let together = self.bring_together(partial, &keys, is_together)?;
            step(if keys.is_empty() { AggregateMode::Final } else { AggregateMode::FinalPartitioned }, together)?
        };
        Ok(self.note(
            rows,
            format!("Aggregate{by}"),
            calls.first().map(|_| list(calls.iter().copied())).into_iter().collect(),
        ))
    }
}
