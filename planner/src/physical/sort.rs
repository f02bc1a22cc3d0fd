//! Sorts and limits.

use std::sync::Arc;

use datafusion::logical_expr::{Limit, LogicalPlan, Sort, SortExpr};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};

use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use staddle_catalog::Result;
use staddle_engine::join::FilterId;
use staddle_engine::sort::{Sieve, SortKey};

use super::aggregate::argument;
use super::exchange::one_partition;
use super::{JoinFilter, Planner, Rows};
use crate::explain::label;
use crate::optimize::is_ungrouped_aggregate;
use crate::plans::{self, Names, column_name, columns_in};

/// Keeping more rows than this in a heap is slower than sorting, and a heap cannot spill.
const MAX_TOP_ROWS: usize = 100_000;

pub(super) fn sort_keys(rows: &Rows, order: &[SortExpr]) -> Result<Vec<PhysicalSortExpr>> {
    let options = |key: &SortExpr| arrow::compute::SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
    order.iter().map(|key| Ok(PhysicalSortExpr::new(argument(rows, &key.expr)?, options(key)))).collect()
}

fn sort_key(rows: &Rows, key: &SortExpr) -> Option<SortKey> {
    Some(SortKey {
        column: rows.position(column_name(&key.expr)?).ok()?,
        descending: !key.asc,
        nulls_first: key.nulls_first,
    })
}

/// Whether dropping a row from a scan below can only drop that row from the result.
fn is_plain_scan(plan: &LogicalPlan) -> bool {
    match plans::unprojected(plan) {
        LogicalPlan::Filter(filter) => is_plain_scan(&filter.input),
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

fn merge(rows: Rows, order: &[SortExpr], top: Option<usize>) -> Result<Rows> {
    let Some(order) = LexOrdering::new(sort_keys(&rows, order)?).filter(|_| rows.partitions() > 1) else {
        return Ok(rows);
    };
    let merge = SortPreservingMergeExec::new(order, Arc::clone(&rows.plan)).with_fetch(top.filter(|&count| count > 0));
    Ok(rows.then(Arc::new(merge)))
}

pub(super) fn describe(order: &[SortExpr]) -> String {
    order.iter().map(|key| label(&key.expr) + if key.asc { "" } else { " DESC" }).collect::<Vec<_>>().join(", ")
}

impl Planner<'_> {
    pub(super) fn sort_partitions(&self, rows: Rows, order: &[SortExpr], top: Option<usize>) -> Result<Rows> {
        let Some(ordering) = LexOrdering::new(sort_keys(&rows, order)?) else { return Ok(rows) };
        let (top, schema) = (top.filter(|&count| (1..=MAX_TOP_ROWS).contains(&count)), rows.plan.schema());
        if let Some(keys) = order
            .iter()
            .map(|key| sort_key(&rows, key))
            .collect::<Option<_>>()
            .filter(|_| self.options.native && top.is_none())
        {
            return Ok(rows.then_ours(staddle_engine::sort::Sort(keys), schema));
        }
        let sort = SortExec::new(ordering, Arc::clone(&rows.plan)).with_preserve_partitioning(true);
        Ok(rows.then(Arc::new(sort.with_fetch(top))))
    }

    /// Drops early most of the rows that are not among the `top` of their group.
    pub(super) fn sieve(
        &mut self,
        rows: Rows,
        groups: &[String],
        order: &[SortExpr],
        top: Option<usize>,
        filter: Option<FilterId>,
    ) -> Result<Rows> {
        let top = top.filter(|count| self.options.native && (1..=MAX_TOP_ROWS).contains(count));
        let Some((count, key)) = top.zip(order.first().and_then(|key| sort_key(&rows, key))) else { return Ok(rows) };
        let (sieve, schema) = (Sieve { groups: rows.positions(groups)?, key, count, filter }, rows.plan.schema());
        Ok(self.note(rows.then_ours(sieve, schema), format!("Sieve for the top {count}"), Vec::new()))
    }

    /// Each thread sorts its own rows. Then each worker merges its threads', and the first merges the workers'.
    pub(super) fn sort(
        &mut self,
        sort: &Sort,
        needed: &Names,
        filters: &[JoinFilter],
        top: Option<usize>,
    ) -> Result<Rows> {
        let used = needed | &columns_in(sort.expr.iter().map(|key| &key.expr));
        // The worst value that can still be among the first tells the scan what to skip.
        let is_narrow = |name: &&str| {
            sort.input
                .schema()
                .fields()
                .find(name)
                .is_some_and(|(_, field)| field.data_type().primitive_width().is_some_and(|width| width <= 8))
        };
        let first = sort.expr.first().and_then(|key| column_name(&key.expr)).filter(is_narrow);
        let bound = first
            .filter(|_| self.options.native && top.is_some() && is_plain_scan(&sort.input))
            .map(|name| (self.next_number(), name.to_owned()));
        self.descending.extend(bound.iter().filter(|_| !sort.expr[0].asc).map(|(id, _)| *id));
        let input = self.plan(&sort.input, &used, &[filters, bound.as_slice()].concat())?;
        let input = self.sieve(input, &[], &sort.expr, top, bound.map(|(id, _)| id))?;
        let input = self.only(input, &used, true)?;
        let rows = self.sort_partitions(input, &sort.expr, top)?;
        let rows = Rows { estimate: top.map_or(rows.estimate, |count| rows.estimate.min(count as f64)), ..rows };
        let title = top.map_or("Sort".into(), |count| format!("Top {count}"));
        let rows = self.note(rows, format!("{title} by {}", describe(&sort.expr)), Vec::new());
        self.merge_all(rows, &sort.expr, top)
    }

    /// From sorted partitions to one.
    pub(super) fn merge_all(&mut self, rows: Rows, order: &[SortExpr], top: Option<usize>) -> Result<Rows> {
        merge(self.gather(merge(rows, order, top)?)?, order, top).map(one_partition)
    }

    /// No join's filter may pass a limit: dropping a row below it would let another through.
    pub(super) fn limit(&mut self, limit: &Limit, needed: &Names, estimate: f64) -> Result<Rows> {
        let (skip, fetch) = plans::skip_and_fetch(limit)?;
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
}
