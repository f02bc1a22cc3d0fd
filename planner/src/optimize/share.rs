//! Computes once what a statement asks for several times: a CTE, a view, or the same subquery written out twice.
//!
//!   before                                  after
//!   Join                                    Join                          kept 0:
//!     Filter year = 2029                      Filter year = 2029            Filter year = 2029 OR year = 2030
//!       Aggregate by shop, year ...             Kept 0                        Aggregate by shop, year ...
//!     Filter year = 2030                      Filter year = 2030
//!       Aggregate by shop, year ...             Kept 0
//!
//! Each use has its own names for columns, so plans are compared with positions in their place. Kept rows must be
//! stored, and no join's filter reaches into them. So a plan is shared only if it groups, or else drops most rows.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, TableScan, TableSource, lit};
use staddle_catalog::Result;
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_engine::kept::KeptId;

use super::estimate::Estimator;
use super::join_order::order_joins;
use crate::plans::{self, Names, column, column_name, columns_in, combine, is_simple, may_fail, operands};
use crate::source::{Origin, Source, scan_of};

const MAX_KEPT: usize = 64;
/// Of the rows of the largest table below, for a plan that does not group.
const MAX_KEPT_SHARE: f64 = 0.1;
const MIN_TABLE_ROWS: f64 = 1e5;

/// Stands for the rows of a plan that is computed once. Its columns are that plan's, under other names.
pub struct Kept {
    pub id: KeptId,
    pub schema: SchemaRef,
    /// The names that they have in that plan.
    pub columns: Arc<[String]>,
}

impl Kept {
    pub fn of(scan: &TableScan) -> Option<&Self> {
        (scan.source.as_ref() as &dyn Any).downcast_ref()
    }
}

impl TableSource for Kept {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}

/// A step, whatever its columns are called.
#[derive(PartialEq, Eq, Hash)]
struct Form {
    kind: Discriminant<LogicalPlan>,
    details: String,
    exprs: Vec<Expr>,
    inputs: Vec<usize>,
}

/// Plans that give the same rows.
#[derive(Default)]
struct Class {
    uses: usize,
    steps: usize,
    is_repeatable: bool,
}

#[derive(Default)]
struct Classes {
    numbers: HashMap<Form, usize>,
    classes: Vec<Class>,
}

/// A plan's class, and its inputs'.
struct Classified(usize, Vec<Classified>);

fn table_identity(scan: &TableScan) -> Option<String> {
    let source = Source::of(scan).ok()?;
    let Origin::Table { object, manifest, .. } = &source.origin else { return None };
    Some(format!("{} {:p} {} {:?}", object.id, Arc::as_ptr(manifest), source.columns.len(), source.movement))
}

impl Classes {
    fn add(&mut self, plan: &LogicalPlan) -> Result<Classified> {
        let inputs: Vec<Classified> = plan.inputs().into_iter().map(|input| self.add(input)).collect::<Result<_>>()?;
        let names = plan.inputs().into_iter().flat_map(plans::column_names);
        let positions: HashMap<&str, u64> = names.map(String::as_str).zip(0..).collect();
        let position = |part: &Expr| positions.get(column_name(part)?).map(|position| lit(*position));
        let exprs = plan.expressions().into_iter().map(|expr| plans::replace(expr.unalias(), position));
        let exprs: Vec<Expr> = exprs.collect::<Result<_>>()?;
        let details = match plan {
            LogicalPlan::TableScan(scan) => table_identity(scan),
            LogicalPlan::Join(join) => Some(join.join_type.to_string()),
            LogicalPlan::Aggregate(aggregate) => Some(aggregate.group_expr.len().to_string()),
            LogicalPlan::Sort(sort) => {
                Some(format!("{:?}", Vec::from_iter(sort.expr.iter().map(|key| (key.asc, key.nulls_first)))))
            }
            LogicalPlan::Limit(limit) => Some(limit.skip.is_some().to_string()),
            LogicalPlan::EmptyRelation(empty) => empty.produce_one_row.then(String::new),
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::Union(_) | LogicalPlan::Window(_) => {
                Some(String::new())
            }
            _ => None,
        };
        let below = || inputs.iter().map(|input| &self.classes[input.0]);
        let is_repeatable =
            details.is_some() && !exprs.iter().any(Expr::is_volatile) && below().all(|class| class.is_repeatable);
        let class = Class { uses: 0, steps: 1 + below().map(|class| class.steps).sum::<usize>(), is_repeatable };
        let form = Form {
            kind: discriminant(plan),
            details: details.unwrap_or_default(),
            exprs,
            inputs: inputs.iter().map(|input| input.0).collect(),
        };
        let number =
            if is_repeatable { *self.numbers.entry(form).or_insert(self.classes.len()) } else { self.classes.len() };
        self.classes.extend((number == self.classes.len()).then_some(class));
        self.classes[number].uses += 1;
        Ok(Classified(number, inputs))
    }

    /// The uses inside a copy that is replaced are gone with it.
    fn forget(&mut self, inputs: &[Classified]) {
        for input in inputs {
            self.classes[input.0].uses -= 1;
            self.forget(&input.1);
        }
    }

    /// Picks, from the largest down, the classes that are still used twice. Gives each one's first use.
    fn choose<'p>(
        &mut self,
        plan: &'p LogicalPlan,
        classified: &'p Classified,
    ) -> Result<Vec<(usize, &'p LogicalPlan, &'p Classified)>> {
        let mut uses: HashMap<usize, Vec<(&LogicalPlan, &Classified)>> = HashMap::new();
        let mut unvisited = vec![(plan, classified)];
        while let Some((plan, classified)) = unvisited.pop() {
            uses.entry(classified.0).or_default().push((plan, classified));
            unvisited.extend(plan.inputs().into_iter().zip(&classified.1));
        }
        let mut repeated: Vec<usize> = (0..self.classes.len()).filter(|&class| self.classes[class].uses > 1).collect();
        repeated.sort_by_key(|&class| std::cmp::Reverse(self.classes[class].steps));
        let mut chosen = Vec::new();
        for class in repeated {
            let ((plan, classified), count) = (uses[&class][0], self.classes[class].uses);
            if count > 1 && chosen.len() < MAX_KEPT && is_worth_sharing(plan)? {
                (1..count).for_each(|_| self.forget(&classified.1));
                chosen.push((class, plan, classified));
            }
        }
        Ok(chosen)
    }
}

fn is_worth_sharing(plan: &LogicalPlan) -> Result<bool> {
    let is_join = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(_)));
    let has_work = match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => return Ok(true),
        LogicalPlan::Filter(filter) => !is_simple(&filter.predicate) || plan.exists(is_join).for_client()?,
        LogicalPlan::Join(join) => join.filter.is_some(),
        _ => false,
    };
    if !has_work {
        return Ok(false);
    }
    let mut estimator = Estimator::new(1, false);
    let ordered = order_joins(&Arc::new(super::push_down(plan.clone(), false)?), &mut estimator)?;
    let estimate = estimator.of(&ordered);
    Ok(estimate.table_rows >= MIN_TABLE_ROWS && estimate.rows <= estimate.table_rows * MAX_KEPT_SHARE)
}

/// Whether it reads only what can be told to be the same in two copies of it.
pub fn is_shared_if_repeated(plan: &LogicalPlan) -> bool {
    let is_unknown = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => Ok(table_identity(scan).is_none()),
        other => Ok(matches!(other, LogicalPlan::Extension(_))),
    };
    !plan.exists(is_unknown).unwrap_or(true)
}

fn scans_a_table_twice(plan: &LogicalPlan) -> bool {
    let mut seen = HashSet::new();
    let is_repeat = |node: &LogicalPlan| {
        Ok(
            matches!(node, LogicalPlan::TableScan(scan) if table_identity(scan).is_some_and(|table| !seen.insert(table))),
        )
    };
    plan.exists(is_repeat).unwrap_or(false)
}

/// By class, its id and its columns.
type Ids = HashMap<usize, (KeptId, Arc<[String]>)>;

/// Gives the plan, then those that are kept.
pub fn share(plan: LogicalPlan) -> Result<Vec<LogicalPlan>> {
    if !scans_a_table_twice(&plan) {
        return Ok(vec![plan]);
    }
    let mut classes = Classes::default();
    let classified = classes.add(&plan)?;
    let chosen = classes.choose(&plan, &classified)?;
    let ids: Ids = chosen
        .iter()
        .enumerate()
        .map(|(id, (class, plan, _))| (*class, (id, plans::column_names(plan).cloned().collect())))
        .collect();
    let roots =
        [(&plan, &classified)].into_iter().chain(chosen.iter().map(|(_, plan, classified)| (*plan, *classified)));
    roots.map(|(plan, classified)| with_kept_inputs(plan.clone(), classified, &ids)).collect()
}

fn with_kept_inputs(plan: LogicalPlan, classified: &Classified, ids: &Ids) -> Result<LogicalPlan> {
    let mut inputs = classified.1.iter();
    let replace = |input: LogicalPlan| {
        let Some(classified) = inputs.next() else { return Ok(Transformed::no(input)) };
        match ids.get(&classified.0) {
            Some((id, columns)) => scan_of(Arc::new(Kept {
                id: *id,
                schema: Arc::clone(input.schema().inner()),
                columns: Arc::clone(columns),
            })),
            None => with_kept_inputs(input, classified, ids),
        }
        .map(Transformed::yes)
        .for_datafusion()
    };
    plan.map_children(replace).map(|replaced| replaced.data).for_client()
}

/// Leaves out of a kept plan the rows that none of its `readers` wants. `None` if it has no reader left.
pub fn narrowed(plan: LogicalPlan, id: KeptId, readers: &[LogicalPlan]) -> Result<Option<LogicalPlan>> {
    let mut wishes: Vec<Vec<Expr>> = Vec::new();
    let mut note = |node: &LogicalPlan| {
        let (scan, conditions) = match node {
            LogicalPlan::Filter(filter) => (filter.input.as_ref(), operands(filter.predicate.clone(), Operator::And)),
            other => (other, Vec::new()),
        };
        if !matches!(scan, LogicalPlan::TableScan(scan) if Kept::of(scan).is_some_and(|kept| kept.id == id)) {
            return Ok(TreeNodeRecursion::Continue);
        }
        let names: HashMap<&str, &String> =
            plans::column_names(scan).map(String::as_str).zip(plans::column_names(&plan)).collect();
        let safe = conditions.into_iter().filter(|condition| !may_fail(condition) && !condition.is_volatile());
        let renamed = safe
            .map(|condition| plans::replace(condition, |part| names.get(column_name(part)?).map(|name| column(*name))));
        wishes.push(renamed.collect::<Result<_>>().for_datafusion()?);
        Ok(TreeNodeRecursion::Jump)
    };
    readers.iter().try_for_each(|reader| reader.apply(&mut note).map(drop)).for_client()?;
    let Some(first) = wishes.first() else { return Ok(None) };
    // A column at a time, so that each can go as far down as its column does.
    let on_column = |name: String| {
        let only = Names::from([name]);
        let wish = |conditions: &Vec<Expr>| {
            combine(
                conditions.iter().filter(|condition| columns_in([*condition]) == only).cloned().collect(),
                Operator::And,
            )
        };
        let mut either: Vec<Expr> = Vec::new();
        wishes.iter().map(wish).for_each(|wish| either.extend((!either.contains(&wish)).then_some(wish)));
        combine(either, Operator::Or)
    };
    let conditions = columns_in(first).into_iter().map(on_column).collect();
    plans::filter(plan, conditions).map(Some)
}
