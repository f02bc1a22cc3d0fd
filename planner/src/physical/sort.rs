//! Sorts, limits and windows.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, FetchType, Limit, LogicalPlan, SkipType, Sort, SortExpr, Window};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use staddle_catalog::{Error, Result};
use staddle_engine::error::ForClient;
use staddle_engine::operator::Plan;

use super::aggregate::{argument, filters_on, names_of};
use super::exchange::one_partition;
use super::{JoinFilter, Planner, Rows};
use crate::explain::{label, list};
use crate::optimize::is_ungrouped_aggregate;
use crate::plans::{Names, columns_in, has_column};

/// Keeping more rows than this in a heap is slower than sorting, and a heap cannot spill.
const MAX_TOP_ROWS: usize = 100_000;

fn sort_keys(rows: &Rows, order: &[SortExpr]) -> Result<Vec<PhysicalSortExpr>> {
    let options = |key: &SortExpr| arrow::compute::SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
    order.iter().map(|key| Ok(PhysicalSortExpr::new(argument(rows, &key.expr)?, options(key)))).collect()
}

pub(super) fn sort_partitions(rows: Rows, order: &[SortExpr], top: Option<usize>) -> Result<Rows> {
    let Some(order) = LexOrdering::new(sort_keys(&rows, order)?) else { return Ok(rows) };
    let sort = SortExec::new(order, Arc::clone(&rows.plan)).with_preserve_partitioning(true);
    Ok(rows.then(Arc::new(sort.with_fetch(top.filter(|&count| (1..=MAX_TOP_ROWS).contains(&count))))))
}

fn merge(rows: Rows, order: &[SortExpr], top: Option<usize>) -> Result<Rows> {
    let Some(order) = LexOrdering::new(sort_keys(&rows, order)?).filter(|_| rows.partitions() > 1) else {
        return Ok(rows);
    };
    let merge = SortPreservingMergeExec::new(order, Arc::clone(&rows.plan)).with_fetch(top.filter(|&count| count > 0));
    Ok(rows.then(Arc::new(merge)))
}

fn describe(order: &[SortExpr]) -> String {
    order.iter().map(|key| label(&key.expr) + if key.asc { "" } else { " DESC" }).collect::<Vec<_>>().join(", ")
}

impl Planner<'_> {
    /// Each thread sorts its own rows. Then each worker merges its threads', and the first merges the workers'.
    pub(super) fn sort(
        &mut self,
        sort: &Sort,
        needed: &Names,
        filters: &[JoinFilter],
        top: Option<usize>,
    ) -> Result<Rows> {
        let used = needed | &columns_in(sort.expr.iter().map(|key| &key.expr));
        let input = self.plan(&sort.input, &used, filters)?;
        let rows = sort_partitions(self.only(input, &used, true)?, &sort.expr, top)?;
        let rows = Rows { estimate: top.map_or(rows.estimate, |count| rows.estimate.min(count as f64)), ..rows };
        let title = top.map_or("Sort".into(), |count| format!("Top {count}"));
        let rows = self.note(rows, format!("{title} by {}", describe(&sort.expr)), Vec::new());
        merge(self.gather(merge(rows, &sort.expr, top)?)?, &sort.expr, top)
    }

    /// No join's filter may pass a limit: dropping a row below it would let another through.
    pub(super) fn limit(&mut self, limit: &Limit, needed: &Names, estimate: f64) -> Result<Rows> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type().for_client()?, limit.get_fetch_type().for_client()?)
        else {
            return Err(Error::internal("a limit that is not a constant"));
        };
        let top = fetch.map(|count| count.saturating_add(skip));
        let rows = match limit.input.as_ref() {
            input if is_ungrouped_aggregate(input) && (skip, fetch) == (0, Some(1)) => {
                return self.plan(input, needed, &[]);
            }
            LogicalPlan::Sort(sort) => self.sort(sort, needed, &[], top)?,
            input => {
                let rows = self.plan(input, needed, &[])?;
                let limited = top.map_or(Arc::clone(&rows.plan), |count| {
                    Arc::new(LocalLimitExec::new(Arc::clone(&rows.plan), count))
                });
                one_partition(self.gather(rows.then(limited))?)
            }
        };
        let plan = Arc::new(GlobalLimitExec::new(Arc::clone(&rows.plan), skip, fetch));
        let title = [("Limit", fetch), ("Offset", Some(skip).filter(|&skip| skip > 0))]
            .map(|(word, count)| count.map(|count| format!("{word} {count}")));
        Ok(self.note(
            Rows { estimate, ..rows.then(plan) },
            title.into_iter().flatten().collect::<Vec<_>>().join(", "),
            Vec::new(),
        ))
    }

    /// The binder has put calls with the same partitioning and order together.
    pub(super) fn window(&mut self, window: &Window, needed: &Names, filters: &[JoinFilter]) -> Result<Rows> {
        let wanted: Vec<&Expr> =
            window.window_expr.iter().filter(|call| needed.contains(&call.qualified_name().1)).collect();
        let unwrap = |call: &&Expr| match (*call).clone().unalias_nested().data {
            Expr::WindowFunction(function) => Ok((call.qualified_name().1, function)),
            other => Err(Error::internal(format_args!("{other} is not a window function"))),
        };
        let calls: Vec<_> = wanted.iter().map(unwrap).collect::<Result<_>>()?;
        let Some((_, first)) = calls.first() else { return self.plan(&window.input, needed, filters) };
        let keys = names_of(&first.params.partition_by);
        let mut used = columns_in(wanted.iter().copied());
        used.extend(needed.iter().filter(|name| has_column(&window.input, name)).cloned());
        let input = self.plan(&window.input, &used, &filters_on(&keys, filters))?;
        let (is_together, input) = (input.is_together_by(&keys), self.only(input, &used, true)?);
        let order: Vec<SortExpr> = first
            .params
            .partition_by
            .iter()
            .map(|key| key.clone().sort(true, false))
            .chain(first.params.order_by.clone())
            .collect();
        let rows = sort_partitions(self.bring_together(input, &keys, is_together)?, &order, None)?;
        let mut functions = Vec::new();
        for (name, call) in &calls {
            let lower = |values: &[Expr]| values.iter().map(|value| argument(&rows, value)).collect::<Result<Vec<_>>>();
            let (params, schema) = (&call.params, rows.plan.schema());
            let (arguments, partition, order) =
                (lower(&params.args)?, lower(&params.partition_by)?, sort_keys(&rows, &params.order_by)?);
            let frame = Arc::new(params.window_frame.clone());
            functions.push(
                create_window_expr(
                    &call.fun,
                    name.clone(),
                    &arguments,
                    &partition,
                    &order,
                    frame,
                    schema,
                    false,
                    false,
                    None,
                )
                .for_client()?,
            );
        }
        let input = Arc::clone(&rows.plan);
        let plan: Plan = if functions.iter().all(|function| function.uses_bounded_memory()) {
            Arc::new(BoundedWindowAggExec::try_new(functions, input, InputOrderMode::Sorted, true).for_client()?)
        } else {
            Arc::new(WindowAggExec::try_new(functions, input, true).for_client()?)
        };
        let title = if order.is_empty() { "Window".into() } else { format!("Window by {}", describe(&order)) };
        Ok(self.note(rows.then(plan), title, vec![list(wanted)]))
    }
}
