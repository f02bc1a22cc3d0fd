//! Chooses the order of joins, and which side of each is built into a table.
//!
//!   before                           after
//!   Join l.part = p.key              Join l.order = o.key
//!     Join l.order = o.key             Join l.part = p.key
//!       Scan lineitem l                  Scan part p, filtered   (built)
//!       Scan orders o                    Scan lineitem l
//!     Scan part p, filtered            Scan orders o
//!
//! Up to a dozen inputs, every connected order is costed by dynamic programming. Past that, or where
//! a cross product cannot be avoided, the cheapest next join is taken greedily. An outer join stays
//! where it is, since moving one can change which rows are padded; only its sides may swap.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use staddle_catalog::{Error, Result};
use staddle_engine::error::ForClient;

use super::early::aggregate_early;
use super::estimate::{Estimator, equated_columns};
use super::join_graph::{Flattened, JoinGraph, MAX_INPUTS, Set, is_reorderable, matched_share};
use crate::barrier::Barrier;
use crate::plans;
use crate::plans::{column, join_conditions};
use crate::source::Movement;

const MAX_EXHAUSTIVE_INPUTS: usize = 12;
// Costs of a row, where giving one out costs 1. Probing is cheap because a join's filter drops most
// rows that would not match before they leave their scan.
const BUILD_COST: f64 = 3.0;
const PROBE_COST: f64 = 0.2;
const NETWORK_COST: f64 = 6.0;

pub fn order_joins(plan: &Arc<LogicalPlan>, estimator: &mut Estimator) -> Result<Arc<LogicalPlan>> {
    match plan.as_ref() {
        LogicalPlan::Join(join) if is_reorderable(join.join_type) => {
            let mut flattened = Flattened::default();
            flattened.add(plan, MAX_INPUTS);
            let inputs =
                flattened.inputs.iter().map(|(input, _)| order_joins(input, estimator)).collect::<Result<_>>()?;
            let graph = JoinGraph::new(flattened, inputs, estimator);
            let search = Search { graph: &graph, estimator };
            let best =
                search.exhaustive().or_else(|| search.greedy()).ok_or_else(|| Error::internal("no join order"))?;
            let joined = build(&best, &graph, estimator)?;
            // A condition on one input, or on none, belongs to no join.
            let rest = graph
                .predicates
                .iter()
                .filter(|predicate| predicate.inputs.count_ones() < 2)
                .map(|predicate| predicate.condition.clone());
            match rest.reduce(Expr::and) {
                Some(condition) => estimator.estimate(LogicalPlan::Filter(
                    datafusion::logical_expr::Filter::try_new(condition, joined).for_client()?,
                )),
                None => Ok(joined),
            }
        }
        LogicalPlan::Join(join) => outer_join(join, estimator),
        other => {
            let inputs =
                input_handles(other).iter().map(|input| order_joins(input, estimator)).collect::<Result<Vec<_>>>()?;
            let plan = with_inputs(other.clone(), inputs);
            if let LogicalPlan::Aggregate(aggregate) = &plan
                && estimator.rewrites
                && let Some(split) = aggregate_early(aggregate, estimator)?
            {
                return Ok(split);
            }
            estimator.estimate(plan)
        }
    }
}

fn input_handles(plan: &LogicalPlan) -> Vec<Arc<LogicalPlan>> {
    plan.inputs().into_iter().cloned().map(Arc::new).collect()
}

/// Keeps the inputs' addresses, by which their estimates are found.
fn with_inputs(mut plan: LogicalPlan, mut inputs: Vec<Arc<LogicalPlan>>) -> LogicalPlan {
    if let Some(expansion) = crate::expansion::Expansion::of(&plan) {
        return expansion.with_input(inputs.remove(0));
    }
    if Barrier::of(&plan).is_some() {
        return Barrier::over(inputs.remove(0));
    }
    match &mut plan {
        LogicalPlan::Projection(node) => node.input = inputs.remove(0),
        LogicalPlan::Filter(node) => node.input = inputs.remove(0),
        LogicalPlan::Aggregate(node) => node.input = inputs.remove(0),
        LogicalPlan::Window(node) => node.input = inputs.remove(0),
        LogicalPlan::Sort(node) => node.input = inputs.remove(0),
        LogicalPlan::Limit(node) => node.input = inputs.remove(0),
        LogicalPlan::Union(node) => node.inputs = inputs,
        _ => {}
    }
    plan
}

fn outer_join(join: &Join, estimator: &mut Estimator) -> Result<Arc<LogicalPlan>> {
    let (left, right, conditions) =
        (order_joins(&join.left, estimator)?, order_joins(&join.right, estimator)?, join_conditions(join));
    let [left_rows, right_rows] = [&left, &right].map(|side| estimator.of(side).rows);
    // A key of several columns has no more values than the larger side has rows.
    let selectivities = || conditions.iter().map(|condition| estimator.selectivity(condition));
    let together = selectivities().product::<f64>().max(left_rows.max(right_rows).recip());
    let pairs = left_rows * right_rows * selectivities().fold(together, f64::min);
    let unmatched_right = if join.join_type == JoinType::Full {
        right_rows * (1.0 - matched_share(&left, &conditions, estimator))
    } else {
        0.0
    };
    let rows = pairs.max(if join.join_type == JoinType::Right { right_rows } else { left_rows }) + unmatched_right;
    joined(left, right, join.join_type, conditions, rows, estimator)
}

/// The join, with the side to build on the left.
fn joined(
    left: Arc<LogicalPlan>,
    right: Arc<LogicalPlan>,
    kind: JoinType,
    conditions: Vec<Expr>,
    rows: f64,
    estimator: &mut Estimator,
) -> Result<Arc<LogicalPlan>> {
    let rank = |side: &LogicalPlan| {
        let estimate = estimator.of(side);
        (estimator.workers == 1 || estimate.movement != Some(Movement::Broadcast), estimate.rows)
    };
    let is_in_order = rank(&left) < rank(&right);
    conditions
        .iter()
        .filter_map(equated_columns)
        .filter(|_| kind == JoinType::Inner)
        .for_each(|pair| estimator.note_equal(pair));
    let join = if is_in_order {
        plans::join(left, right, kind, conditions)
    } else {
        plans::join(right, left, kind.swap(), conditions)
    };
    Ok(estimator.note(join?, rows))
}

/// One way to join a set of inputs.
struct Tree {
    set: Set,
    rows: f64,
    cost: f64,
    /// The class of columns by which the rows lie on workers, if any.
    spread_by: Option<usize>,
    /// An attachment is always second.
    sides: Option<[Rc<Tree>; 2]>,
}

struct Search<'a> {
    graph: &'a JoinGraph,
    estimator: &'a Estimator,
}

impl Search<'_> {
    fn leaves(&self) -> impl Iterator<Item = Rc<Tree>> {
        self.graph.inputs.iter().enumerate().map(|(index, input)| {
            let is_key =
                |(input, name, _): &(usize, String, f64)| *input == index && self.estimator.is_distribution_key(name);
            let spread_by = self.graph.classes.iter().position(|class| class.columns.iter().any(is_key));
            Rc::new(Tree { set: 1 << index, rows: input.rows, cost: 0.0, spread_by, sides: None })
        })
    }

    /// `None` if the two cannot be joined yet, or only as a cross product and that is not `forced`.
    fn join(&self, left: &Rc<Tree>, right: &Rc<Tree>, forced: bool, rows: impl FnOnce() -> f64) -> Option<Tree> {
        let (left, right) = if self.graph.attachment(left.set).is_some() { (right, left) } else { (left, right) };
        let has_key = match (self.graph.attachment(left.set), self.graph.attachment(right.set)) {
            (None, Some(attachment)) if attachment.needs & !left.set == 0 => true,
            (None, None) if self.graph.has_key_between(left.set, right.set) => true,
            (None, None) if forced || self.graph.predicates_between(left.set, right.set).next().is_some() => false,
            _ => return None,
        };
        let (rows, (build, probe)) = (rows(), if left.rows < right.rows { (left, right) } else { (right, left) });
        let (moved, spread_by) = self.rows_moved(build, probe);
        let probing = if has_key { PROBE_COST * probe.rows } else { build.rows * probe.rows };
        let cost = left.cost + right.cost + rows + BUILD_COST * build.rows + probing + NETWORK_COST * moved;
        Some(Tree {
            set: left.set | right.set,
            rows,
            cost,
            spread_by,
            sides: Some([Rc::clone(left), Rc::clone(right)]),
        })
    }

    /// The cheaper of a broadcast and a shuffle, and how it leaves the rows.
    fn rows_moved(&self, build: &Tree, probe: &Tree) -> (f64, Option<usize>) {
        let broadcast = (build.rows * (self.estimator.workers - 1) as f64, probe.spread_by);
        let shuffles = self.graph.classes_between(build.set, probe.set).map(|(class, _)| {
            (
                [build, probe].iter().filter(|side| side.spread_by != Some(class)).map(|side| side.rows).sum(),
                Some(class),
            )
        });
        shuffles.fold(broadcast, |best, shuffle| if shuffle.0 < best.0 { shuffle } else { best })
    }

    fn exhaustive(&self) -> Option<Rc<Tree>> {
        let count = Some(self.graph.inputs.len()).filter(|&count| count <= MAX_EXHAUSTIVE_INPUTS)?;
        let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << count];
        self.leaves().for_each(|leaf| best[leaf.set as usize] = Some(Rc::clone(&leaf)));
        for set in (1..best.len()).filter(|set| !set.is_power_of_two()) {
            let rows = std::cell::LazyCell::new(|| self.graph.rows(set as Set));
            // Each split once: the left part never has the highest input.
            let lower = set & !(1 << set.ilog2());
            let parts = std::iter::successors(Some(lower), |part| Some((part - 1) & lower).filter(|&part| part != 0));
            let trees =
                parts.filter_map(|part| self.join(best[part].as_ref()?, best[set ^ part].as_ref()?, false, || *rows));
            best[set] = trees.min_by(|left, right| left.cost.total_cmp(&right.cost)).map(Rc::new);
        }
        best.pop()?
    }

    fn greedy(&self) -> Option<Rc<Tree>> {
        let mut trees: Vec<Rc<Tree>> = self.leaves().collect();
        let mut known_rows = std::collections::HashMap::new();
        while trees.len() > 1 {
            let mut cheapest = |forced| {
                let pairs = trees
                    .iter()
                    .enumerate()
                    .flat_map(|(index, left)| trees[..index].iter().map(move |right| (left, right)));
                let joins = pairs.filter_map(|(left, right)| {
                    self.join(left, right, forced, || {
                        *known_rows.entry(left.set | right.set).or_insert_with_key(|set| self.graph.rows(*set))
                    })
                });
                let own_cost = |tree: &Tree| tree.cost - tree.sides.iter().flatten().map(|side| side.cost).sum::<f64>();
                joins.min_by(|left, right| own_cost(left).total_cmp(&own_cost(right)))
            };
            let next = cheapest(false).or_else(|| cheapest(true))?;
            trees.retain(|tree| tree.set & next.set == 0);
            trees.push(Rc::new(next));
        }
        trees.pop()
    }
}

fn build(tree: &Tree, graph: &JoinGraph, estimator: &mut Estimator) -> Result<Arc<LogicalPlan>> {
    let Some([left, right]) = &tree.sides else {
        return Ok(Arc::clone(&graph.inputs[tree.set.trailing_zeros() as usize].plan));
    };
    let (kind, conditions) = match graph.attachment(right.set) {
        Some(attachment) => (attachment.kind, attachment.conditions.clone()),
        None => {
            let keys = graph.classes_between(left.set, right.set).filter_map(|(_, class)| {
                let member = |set: Set| {
                    class.columns.iter().find(|member| set >> member.0 & 1 == 1).map(|member| column(&member.1))
                };
                Some(member(left.set)?.eq(member(right.set)?))
            });
            (
                JoinType::Inner,
                keys.chain(graph.predicates_between(left.set, right.set).map(|predicate| predicate.condition.clone()))
                    .collect(),
            )
        }
    };
    joined(build(left, graph, estimator)?, build(right, graph, estimator)?, kind, conditions, tree.rows, estimator)
}
