//! From an optimized logical plan to stages of operators.
//!
//! Going down the tree, each step says which columns it needs and which joins' filters apply. Coming
//! back up, each says where its rows are, so that the next can add an exchange only if it must. With
//! one worker every row is already in one place, and the whole query is one stage.

mod aggregate;
mod exchange;
mod join;
mod kept;
pub(crate) mod predicate;
mod rounds;
mod scan;
mod sort;
mod stage;
mod unload;
mod window;
mod write;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion_distributed::DistributedExec;
use staddle_catalog::{ColumnId, Error, ObjectId, Result};
use staddle_engine::Expression;
use staddle_engine::compute::Compute;
use staddle_engine::error::ForClient;
use staddle_engine::join::FilterId;
use staddle_engine::operator::{OperatorExec, Plan};
use staddle_engine::scan::{Series, Unnest, Values};
use staddle_storage::hash::Ownership;

use crate::barrier::Barrier;
use crate::expansion::{Expander, Expansion};
use crate::explain::{Notes, label, list};
use crate::optimize::{Estimator, Kept, Optimized, optimize};
use crate::plans::{Names, column, column_name, columns_in, operands};
use crate::source::{Origin, Source, settle};
use crate::{Query, plans};

pub use self::rounds::distribute_rounds;
pub use self::unload::distribute_unload;
pub use self::write::distribute_write;

/// The workers that a statement runs on. Task `n` of a stage runs on worker `n`.
pub struct Cluster {
    pub workers: Vec<String>,
    /// Threads on each.
    pub partitions: usize,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether to bring the workers' metrics back.
    pub analyze: bool,
    /// If not, DataFusion's operators group, sort and compute windows, and our own rewrites are left out.
    pub native: bool,
}

pub struct Distributed {
    /// Has one partition.
    pub plan: Plan,
    pub cost: Cost,
    pub filterings: Vec<Filtering>,
    /// Whether its workers send back their metrics.
    pub is_measured: bool,
    pub(crate) notes: Notes,
}

/// What a plan is expected to take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The files that pruning leaves, in proportion to the columns read.
    pub scanned_bytes: f64,
    /// The same of all the tables' files.
    pub unpruned_bytes: f64,
    /// Read from tables or made by any step.
    pub values: f64,
    /// In joins' hash tables.
    pub held_bytes: f64,
    /// How many files pruning leaves, and how many the tables have.
    pub partitions: [u64; 2],
    pub row_groups: u64,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.scanned_bytes += other.scanned_bytes;
        self.unpruned_bytes += other.unpruned_bytes;
        self.values += other.values;
        self.held_bytes += other.held_bytes;
        self.partitions = [0, 1].map(|kind| self.partitions[kind] + other.partitions[kind]);
        self.row_groups += other.row_groups;
    }

    pub fn is_long(&self) -> bool {
        const MAX_SHORT_VALUES: f64 = 5e6;
        self.values > MAX_SHORT_VALUES
    }
}

/// A filter on a table that clusters itself.
#[derive(Clone, Copy, Debug)]
pub struct Filtering {
    pub table: ObjectId,
    pub column: ColumnId,
    /// The share of the table that clustering by the column would spare the scan.
    pub gain: f64,
}

impl Query {
    /// False if it only computes on values written in the statement, which a coordinator can do.
    pub fn needs_workers(&self) -> bool {
        let is_heavy = |node: &LogicalPlan| match node {
            LogicalPlan::TableScan(scan) => {
                Source::of(scan).map_or(true, |source| !matches!(source.origin, Origin::Rows(_)))
            }
            other => matches!(other, LogicalPlan::Extension(_) | LogicalPlan::Join(_)),
        };
        self.plan.exists(|node| Ok(is_heavy(node))).unwrap_or(true)
    }
}

/// Without a cluster, the plan runs where it is executed.
pub fn distribute(query: Query, cluster: Option<&Cluster>, options: Options) -> Result<Distributed> {
    let here = Cluster { workers: vec![String::new()], partitions: 1 };
    // Ours need a worker's memory pool and disk.
    let options = Options { native: options.native && cluster.is_some(), ..options };
    let (rows, planner) = Planner::query(query, cluster.unwrap_or(&here), options)?;
    if cluster.is_some() { planner.deliver(rows) } else { Ok(planner.finished(exchange::one_partition(rows).plan)) }
}

/// A join's filter, and the column it applies to.
type JoinFilter = (FilterId, String);

#[derive(Clone, Debug, PartialEq)]
enum Placement {
    /// On the first worker.
    Single,
    /// On every worker. The hash of each listed key tells which.
    Spread(Vec<Vec<String>>),
}

/// Part of a plan, and what is known of its rows.
#[derive(Clone)]
struct Rows {
    plan: Plan,
    placement: Placement,
    estimate: f64,
    /// The joins' filters that are used by a scan in this stage, and in the stages below it.
    local_filters: Vec<FilterId>,
    remote_filters: Vec<FilterId>,
    /// No exchange is below.
    is_one_stage: bool,
}

impl Rows {
    fn leaf(plan: Plan, placement: Placement, estimate: f64) -> Self {
        Self { plan, placement, estimate, local_filters: Vec::new(), remote_filters: Vec::new(), is_one_stage: true }
    }

    /// One of our operators as the next step.
    fn then_ours(self, operator: impl Into<staddle_engine::operator::Operator>, schema: SchemaRef) -> Self {
        let plan = OperatorExec::plan(operator, vec![Arc::clone(&self.plan)], schema, self.partitions());
        self.then(plan)
    }

    /// The next step, which leaves the rows where they are.
    fn then(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    fn partitions(&self) -> usize {
        self.plan.output_partitioning().partition_count()
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.plan.schema().index_of(name).for_client()
    }

    fn positions(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.position(name)).collect()
    }

    fn keys(&self) -> &[Vec<String>] {
        if let Placement::Spread(keys) = &self.placement { keys } else { &[] }
    }

    /// Whether rows that agree on `columns` are on the same worker.
    fn is_together_by(&self, columns: &[String]) -> bool {
        self.placement == Placement::Single
            || self.keys().iter().any(|key| key.iter().all(|name| columns.contains(name)))
    }
}

struct Planner<'a> {
    cluster: &'a Cluster,
    ownership: Ownership,
    estimator: Estimator,
    notes: Notes,
    cost: Cost,
    filterings: Vec<Filtering>,
    query_id: uuid::Uuid,
    /// Numbers the stages, filters and helper columns.
    counter: u32,
    stages: usize,
    options: Options,
    /// The filters that keep the greatest values.
    descending: Vec<FilterId>,
    /// The plans that are computed once, each with the columns that its readers have asked for.
    kept: Vec<(Arc<LogicalPlan>, Names)>,
}

impl<'a> Planner<'a> {
    fn new(plan: LogicalPlan, cluster: &'a Cluster, options: Options) -> Result<(Arc<LogicalPlan>, Self)> {
        let Optimized { plan, kept, estimator } = optimize(plan, cluster.workers.len(), options.native)?;
        let (ownership, notes) = (Ownership::new(&cluster.workers), Notes::default());
        Ok((
            plan,
            Self {
                cluster,
                ownership,
                estimator,
                notes,
                cost: Cost::default(),
                filterings: Vec::new(),
                query_id: uuid::Uuid::new_v4(),
                counter: 0,
                stages: 0,
                options,
                descending: Vec::new(),
                kept: kept.into_iter().map(|plan| (plan, Names::new())).collect(),
            },
        ))
    }

    /// The rows have exactly the query's columns.
    fn query(query: Query, cluster: &'a Cluster, options: Options) -> Result<(Rows, Self)> {
        let (logical, mut planner) = Self::new(settle(query.plan, &query.drawn)?, cluster, options)?;
        let rows = planner.plan(&logical, &columns_in(&query.outputs), &[])?;
        let outputs = query.outputs.into_iter().enumerate().map(|(index, value)| value.alias(index.to_string()));
        Ok((planner.compute(rows, Vec::new(), outputs.collect(), true)?, planner))
    }

    fn workers(&self) -> usize {
        self.cluster.workers.len()
    }

    fn next_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    /// Describes the last step for `EXPLAIN`. Steps without a note are not shown.
    fn note(&mut self, rows: Rows, title: impl Into<String>, details: Vec<String>) -> Rows {
        self.cost.values += rows.estimate * rows.plan.schema().fields().len().max(1) as f64;
        self.notes.add(&rows.plan, title.into(), details, rows.estimate);
        rows
    }

    /// The result has at least the `needed` columns.
    fn plan(&mut self, node: &LogicalPlan, needed: &Names, filters: &[JoinFilter]) -> Result<Rows> {
        let estimate = self.estimator.of(node).rows;
        match node {
            LogicalPlan::TableScan(scan) if let Some(kept) = Kept::of(scan) => self.kept_rows(kept, needed, estimate),
            LogicalPlan::TableScan(scan) => self.scan(scan, needed, filters, estimate),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                let rows =
                    Rows::leaf(Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty()))), Placement::Single, 1.0);
                Ok(self.note(rows, "Result", Vec::new()))
            }
            LogicalPlan::EmptyRelation(empty) => {
                let fields = empty.schema.fields().iter().filter(|field| needed.contains(field.name())).cloned();
                let plan = OperatorExec::plan(
                    Values(Vec::new()),
                    Vec::new(),
                    Arc::new(Schema::new(Vec::from_iter(fields))),
                    1,
                );
                Ok(self.note(Rows::leaf(plan, Placement::Single, 0.0), "No rows", Vec::new()))
            }
            LogicalPlan::Filter(filter) => {
                let (used, conditions) =
                    (needed | &columns_in([&filter.predicate]), operands(filter.predicate.clone(), Operator::And));
                let input = match filter.input.as_ref() {
                    LogicalPlan::Window(window) => self.window(window, &used, filters, &conditions)?,
                    input => self.plan(input, &used, filters)?,
                };
                let rows =
                    self.compute(Rows { estimate, ..input }, conditions, needed.iter().map(column).collect(), false)?;
                Ok(self.note(rows, format!("Filter: {}", label(&filter.predicate)), Vec::new()))
            }
            LogicalPlan::Projection(projection) => self.projection(projection, needed, filters),
            LogicalPlan::Join(join) => self.join(join, needed, filters, estimate),
            LogicalPlan::Aggregate(aggregate) => {
                self.aggregate(aggregate, needed, filters, estimate, self.estimator.is_early(node))
            }
            LogicalPlan::Window(window) => self.window(window, needed, filters, &[]),
            LogicalPlan::Sort(sort) => self.sort(sort, needed, filters, None),
            LogicalPlan::Limit(limit) => self.limit(limit, needed, estimate),
            LogicalPlan::Union(union) => self.union(union, needed, filters, estimate),
            _ if let Some(Barrier(input)) = Barrier::of(node) => self.plan(input, needed, filters),
            _ if let Some(expansion) = Expansion::of(node) => self.expansion(expansion, needed, estimate),
            _ => Err(Error::internal(format_args!("cannot plan {}", node.display()))),
        }
    }

    /// Gives exactly `outputs`, each a column or an alias.
    fn compute(&mut self, input: Rows, conditions: Vec<Expr>, outputs: Vec<Expr>, compact: bool) -> Result<Rows> {
        let schema = input.plan.schema();
        let is_same =
            outputs.iter().map(column_name).eq(schema.fields().iter().map(|field| Some(field.name().as_str())));
        if is_same && conditions.is_empty() && !compact {
            return Ok(input);
        }
        let types = datafusion::common::DFSchema::try_from(Arc::clone(&schema)).for_client()?;
        let field =
            |output: &Expr| Ok(Field::new(output.qualified_name().1, output.get_type(&types).for_client()?, true));
        let fields: Vec<Field> = outputs.iter().map(field).collect::<Result<_>>()?;
        let lower =
            |exprs: Vec<Expr>| exprs.into_iter().map(|expr| expression(expr, &schema)).collect::<Result<Vec<_>>>();
        let compute = Compute { filters: lower(conditions)?, columns: lower(outputs)?, compact };
        Ok(input.then_ours(compute, Arc::new(Schema::new(fields))))
    }

    fn only(&mut self, input: Rows, columns: &Names, compact: bool) -> Result<Rows> {
        self.compute(input, Vec::new(), columns.iter().map(column).collect(), compact)
    }

    fn projection(&mut self, projection: &Projection, needed: &Names, filters: &[JoinFilter]) -> Result<Rows> {
        let wanted =
            projection.expr.iter().zip(projection.schema.fields()).filter(|(_, field)| needed.contains(field.name()));
        let outputs: Vec<Expr> =
            wanted
                .map(|(expr, field)| {
                    if column_name(expr).is_some() { expr.clone() } else { expr.clone().unalias().alias(field.name()) }
                })
                .collect();
        // Pairs of an output, and the input column that it is.
        let copies = outputs
            .iter()
            .filter_map(|output| Some((output.qualified_name().1, column_name(&output.clone().unalias())?.to_owned())));
        let copies: Vec<(String, String)> = copies.collect();
        let source_of = |(id, name): &JoinFilter| {
            copies.iter().find(|(output, _)| output == name).map(|(_, input)| (*id, input.clone()))
        };
        let mut input = self.plan(
            &projection.input,
            &columns_in(&outputs),
            &filters.iter().filter_map(source_of).collect::<Vec<_>>(),
        )?;
        if outputs.iter().all(|output| column_name(output).is_some()) {
            return Ok(input);
        }
        if let Placement::Spread(keys) = &mut input.placement {
            // A renamed key goes by its new name. The old may now be that of another copy of the table.
            let renamed = |name: &String| {
                copies
                    .iter()
                    .filter(|(_, input)| input == name)
                    .map(|(output, _)| output.clone())
                    .max_by_key(|output| output != name)
            };
            let kept = keys
                .iter()
                .filter(|key| key.iter().all(|name| projection.schema.fields().find(name).is_some()))
                .cloned();
            *keys = kept
                .chain(keys.iter().filter_map(|key| key.iter().map(renamed).collect()))
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect();
        }
        let computed = list(outputs.iter().filter(|output| column_name(&(*output).clone().unalias()).is_none()));
        let rows = self.compute(input, Vec::new(), outputs, false)?;
        Ok(if computed.is_empty() { rows } else { self.note(rows, format!("Compute: {computed}"), Vec::new()) })
    }

    fn union(&mut self, union: &Union, needed: &Names, filters: &[JoinFilter], estimate: f64) -> Result<Rows> {
        let mut inputs = Vec::new();
        for input in &union.inputs {
            let rows = self.plan(input, needed, filters)?;
            inputs.push(self.only(rows, needed, false)?);
        }
        let is_spread = inputs.iter().any(|input| input.placement != Placement::Single);
        let mut all = Rows::leaf(
            Arc::clone(&inputs[0].plan),
            if is_spread { Placement::Spread(Vec::new()) } else { Placement::Single },
            estimate,
        );
        let mut plans = Vec::new();
        for mut input in inputs {
            if is_spread && input.placement == Placement::Single {
                input = self.spread_evenly(input)?;
            }
            all.is_one_stage &= input.is_one_stage;
            all.local_filters.extend(input.local_filters);
            all.remote_filters.extend(input.remote_filters);
            plans.push(input.plan);
        }
        let rows = all.then(UnionExec::try_new(plans).for_client()?);
        Ok(self.note(rows, "Union all", Vec::new()))
    }

    fn expansion(&mut self, node: &Expansion, needed: &Names, estimate: f64) -> Result<Rows> {
        let carried: Names = needed.iter().filter(|name| plans::has_column(&node.input, name)).cloned().collect();
        let input = self.plan(&node.input, &(&carried | &columns_in(&node.arguments)), &[])?;
        let arguments =
            node.arguments.iter().enumerate().map(|(index, argument)| argument.clone().alias(index.to_string()));
        let input = self.compute(input, Vec::new(), carried.iter().map(column).chain(arguments).collect(), false)?;
        let fields =
            [&input.plan.schema().fields()[..carried.len()], crate::source::schema_of(&node.outputs).fields()].concat();
        let (operator, title): (staddle_engine::operator::Operator, _) = match node.expander {
            Expander::Series(zone) => (Series { sql_type: node.outputs[0].1, zone }.into(), "Series"),
            Expander::Unnest => (Unnest { arrays: node.arguments.len() }.into(), "Unnest"),
        };
        let rows = input.then_ours(operator, Arc::new(Schema::new(fields)));
        Ok(self.note(Rows { estimate, ..rows }, format!("{title}: {}", list(&node.arguments)), Vec::new()))
    }

    /// Ends the plan with a stage boundary, so that nothing but the result reaches the coordinator.
    fn deliver(mut self, rows: Rows) -> Result<Distributed> {
        let rows = self.after_keeping(exchange::one_partition(rows))?;
        let result = self.collect(rows)?;
        let plan =
            DistributedExec::new(exchange::one_partition(result).plan).with_metrics_collection(self.is_measured());
        Ok(self.finished(Arc::new(plan)))
    }

    /// Metrics would add too much to a short query that moves nothing between workers.
    fn is_measured(&self) -> bool {
        self.options.analyze || self.stages > 1 && self.workers() > 1 || self.cost.is_long()
    }

    fn finished(self, plan: Plan) -> Distributed {
        Distributed {
            plan,
            is_measured: self.is_measured(),
            cost: self.cost,
            filterings: self.filterings,
            notes: self.notes,
        }
    }
}

/// In `x <> 0 AND 1 / x > 2`, the division must not run where the test before it settles the answer.
fn expression(expr: Expr, input: &Schema) -> Result<Expression> {
    use datafusion::common::tree_node::Transformed;
    let guard = |part: Expr| {
        let Some((left, operator @ (Operator::And | Operator::Or), right)) = plans::as_binary(&part) else {
            return Ok(Transformed::no(part));
        };
        if !plans::may_fail(right) {
            return Ok(Transformed::no(part));
        }
        let settled = datafusion::logical_expr::lit(operator == Operator::Or);
        Ok(Transformed::yes(plans::case(
            vec![(plans::not_distinct(left.clone(), settled.clone()), settled)],
            Some(part),
        )))
    };
    Expression::new(&expr.transform_up(guard).for_client()?.data, input)
}
