//! How many rows each step of a plan gives.
//!
//! A scan's filters are tried on the table's sample, which sees correlations that no formula would.
//! Joins and groupings go by the columns' distinct counts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Operator, TableScan};
use staddle_catalog::Result;
use staddle_engine::Expression;
use staddle_engine::kept::KeptId;
use staddle_engine::scan::ROW_ID;
use staddle_storage::hash::hash_column;

use super::Kept;
use crate::expansion::{Expander, Expansion};
use crate::plans::{self, as_binary, as_integer, column_name, columns_in};
use crate::source::{Movement, Origin, Source, schema_of};

/// The share of rows that pass a condition about which nothing is known.
const UNKNOWN_SELECTIVITY: f64 = 0.25;
const UNKNOWN_SERIES_ROWS: f64 = 100.0;
const TYPICAL_ARRAY_LENGTH: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub rows: f64,
    /// The rows of the largest table below, before any filter.
    pub table_rows: f64,
    /// What every table below asks for, if they agree.
    pub movement: Option<Movement>,
}

pub struct Estimator {
    pub workers: usize,
    /// Whether our own rewrites are on.
    pub rewrites: bool,
    /// Distinct values of each column, before any filter.
    distinct: HashMap<String, f64>,
    /// For each column of a scan, or copy of one: the scan's number, and the rows that it gives.
    scanned: HashMap<String, (usize, f64)>,
    /// Distinct values of the columns that filters and joins have left with fewer.
    remaining: HashMap<String, f64>,
    /// How many integers there are from a column's least to its greatest.
    spans: HashMap<String, f64>,
    kept: HashMap<KeptId, Arc<LogicalPlan>>,
    read: HashSet<KeptId>,
    early: HashSet<*const LogicalPlan>,
    /// The columns that a table is distributed by alone.
    distribution_keys: plans::Names,
    /// By the node's address. The node is held so that the address stays its own.
    nodes: HashMap<*const LogicalPlan, (Estimate, Arc<LogicalPlan>)>,
    /// Of each scan filter, by itself.
    selectivities: HashMap<Expr, f64>,
}

impl Estimator {
    pub(super) fn new(workers: usize, rewrites: bool) -> Self {
        Self {
            workers,
            rewrites,
            distinct: HashMap::new(),
            scanned: HashMap::new(),
            remaining: HashMap::new(),
            spans: HashMap::new(),
            kept: HashMap::new(),
            read: HashSet::new(),
            early: HashSet::new(),
            distribution_keys: plans::Names::new(),
            nodes: HashMap::new(),
            selectivities: HashMap::new(),
        }
    }

    pub fn of(&self, plan: &LogicalPlan) -> Estimate {
        self.nodes
            .get(&std::ptr::from_ref(plan))
            .map_or(Estimate { rows: 1.0, table_rows: 1.0, movement: None }, |(estimate, _)| *estimate)
    }

    /// Notes a node whose rows the caller has worked out. Its inputs must have been noted.
    pub(super) fn note(&mut self, plan: LogicalPlan, rows: f64) -> Arc<LogicalPlan> {
        let inputs: Vec<Estimate> = plan.inputs().into_iter().map(|input| self.of(input)).collect();
        let source = if let LogicalPlan::TableScan(scan) = &plan { Source::of(scan).ok() } else { None };
        let agreed =
            inputs.iter().map(|input| input.movement).reduce(|ours, theirs| ours.filter(|_| ours == theirs)).flatten();
        let table_rows =
            inputs.iter().map(|input| input.table_rows).chain(source.map(Source::rows)).fold(rows, f64::max);
        let estimate = Estimate {
            rows: rows.clamp(1.0, 1e18),
            table_rows,
            movement: source.map_or(agreed, |source| source.movement),
        };
        let plan = Arc::new(plan);
        self.nodes.insert(Arc::as_ptr(&plan), (estimate, Arc::clone(&plan)));
        plan
    }

    pub(super) fn note_kept(&mut self, id: KeptId, plan: &Arc<LogicalPlan>) {
        self.kept.insert(id, Arc::clone(plan));
    }

    pub fn is_read(&self, id: KeptId) -> bool {
        self.read.contains(&id)
    }

    pub(super) fn note_early(&mut self, aggregate: &Arc<LogicalPlan>) {
        self.early.insert(Arc::as_ptr(aggregate));
    }

    /// Whether it is an aggregate that may give a group more than once.
    pub fn is_early(&self, plan: &LogicalPlan) -> bool {
        self.early.contains(&std::ptr::from_ref(plan))
    }

    pub(super) fn note_equal(&mut self, columns: [&str; 2]) {
        let least = columns.iter().map(|name| self.values_left(name)).fold(f64::MAX, f64::min);
        self.remaining.extend(columns.map(|name| (name.to_owned(), least)));
    }

    fn values_left(&self, name: &str) -> f64 {
        let limits = [self.distinct.get(name), self.remaining.get(name), self.scanned.get(name).map(|(_, rows)| rows)];
        limits.into_iter().flatten().copied().fold(1e18, f64::min).max(1.0)
    }

    /// How many combinations of values there can be. A table's columns have no more than it has rows.
    pub fn groups(&self, columns: &plans::Names) -> f64 {
        let (mut by_scan, mut others) = (std::collections::BTreeMap::new(), 1.0);
        for name in columns {
            match self.scanned.get(name) {
                Some(&(scan, rows)) => {
                    let product = by_scan.entry(scan).or_insert(1.0);
                    *product = f64::min(*product * self.values_left(name), rows.max(1.0));
                }
                None => others *= self.values_left(name),
            }
        }
        others * by_scan.values().product::<f64>()
    }

    pub fn span(&self, name: &str) -> Option<f64> {
        self.spans.get(name).copied()
    }

    /// Notes any node but a join.
    pub(super) fn estimate(&mut self, plan: LogicalPlan) -> Result<Arc<LogicalPlan>> {
        let input: f64 = plan.inputs().into_iter().map(|input| self.of(input).rows).sum();
        let rows = match &plan {
            LogicalPlan::TableScan(scan) => {
                let rows = if let Some(kept) = Kept::of(scan) { self.kept_rows(kept) } else { self.scan_rows(scan)? };
                let number = self.nodes.len();
                self.scanned.extend(plans::column_names(&plan).map(|name| (name.clone(), (number, rows))));
                rows
            }
            LogicalPlan::Filter(filter) => input * self.selectivity(&filter.predicate),
            LogicalPlan::Projection(projection) => {
                for expr in &projection.expr {
                    if let Some((Expr::Alias(alias), distinct)) = Some(expr).zip(self.distinct(expr)) {
                        let known = self.distinct.entry(alias.name.clone()).or_default();
                        *known = known.max(distinct);
                    }
                }
                input
            }
            LogicalPlan::Aggregate(aggregate) => self.groups(&columns_in(&aggregate.group_expr)).min(input),
            LogicalPlan::Limit(limit) if let Ok(FetchType::Literal(Some(count))) = limit.get_fetch_type() => {
                input.min(count as f64)
            }
            _ if Expansion::of(&plan).is_some_and(|node| node.expander == Expander::Unnest) => {
                input * TYPICAL_ARRAY_LENGTH
            }
            _ if let Some(series) = Expansion::of(&plan) => {
                match series.arguments.iter().map(as_integer).collect::<Option<Vec<_>>>().as_deref() {
                    Some(&[start, stop, step]) if step != 0 => {
                        input * ((stop as f64 - start as f64) / step as f64 + 1.0)
                    }
                    _ => input * UNKNOWN_SERIES_ROWS,
                }
            }
            _ => input,
        };
        Ok(self.note(plan, rows))
    }

    pub fn distinct(&self, expr: &Expr) -> Option<f64> {
        columns_in([expr]).iter().map(|name| self.distinct.get(name)).product::<Option<f64>>()
    }

    pub(super) fn is_distribution_key(&self, name: &str) -> bool {
        self.distribution_keys.contains(name)
    }

    /// The share of rows for which a condition is true.
    pub fn selectivity(&self, condition: &Expr) -> f64 {
        if let Some(&sampled) = self.selectivities.get(condition) {
            return sampled;
        }
        let one_value = |sides: &[&Expr]| {
            sides
                .iter()
                .filter_map(|side| self.distinct(side))
                .reduce(f64::max)
                .filter(|&count| count > 1.0)
                .map_or(0.1, f64::recip)
        };
        match (condition, as_binary(condition)) {
            (_, Some((left, Operator::And, right))) => self.selectivity(left) * self.selectivity(right),
            (_, Some((left, Operator::Or, right))) => {
                1.0 - (1.0 - self.selectivity(left)) * (1.0 - self.selectivity(right))
            }
            // The scan's own filters may already have left few other values.
            (_, Some((left, Operator::Eq, Expr::Literal(..))))
                if let Some((_, rows)) = column_name(left).and_then(|name| self.scanned.get(name)) =>
            {
                one_value(&[left]).max(rows.max(1.0).recip())
            }
            (_, Some((left, Operator::Eq | Operator::IsNotDistinctFrom, right))) => one_value(&[left, right]),
            (_, Some((left, Operator::NotEq | Operator::IsDistinctFrom, right))) => 1.0 - one_value(&[left, right]),
            (Expr::InList(list), _) if !list.negated => (one_value(&[&list.expr]) * list.list.len() as f64).min(1.0),
            (Expr::Not(_) | Expr::IsNotNull(_) | Expr::InList(_), _) => 1.0 - UNKNOWN_SELECTIVITY,
            _ => UNKNOWN_SELECTIVITY,
        }
    }

    fn kept_rows(&mut self, kept: &Kept) -> f64 {
        self.read.insert(kept.id);
        let Some(plan) = self.kept.get(&kept.id).cloned() else { return 1.0 };
        let rows = self.of(&plan).rows;
        for (field, name) in kept.schema.fields().iter().zip(kept.columns.iter()) {
            self.distinct.insert(field.name().clone(), self.values_left(name).min(rows));
        }
        rows
    }

    fn scan_rows(&mut self, scan: &TableScan) -> Result<f64> {
        let source = Source::of(scan)?;
        let rows = source.rows();
        let Origin::Table { manifest, .. } = &source.origin else {
            self.distinct.extend(source.columns.iter().map(|(name, _)| (name.clone(), rows.max(1.0))));
            return Ok(rows);
        };
        let ids: Vec<_> = (0..source.columns.len()).map(|position| source.column_id(position)).collect();
        for ((name, _), id) in source.columns.iter().zip(&ids) {
            if let Some((min, max)) = manifest.stats(*id).and_then(|stats| stats.integer_bounds()) {
                self.spans.insert(name.clone(), max as f64 - min as f64 + 1.0);
            }
            self.distinct.insert(
                name.clone(),
                manifest
                    .columns
                    .get(id)
                    .map_or(if *id == ROW_ID { rows } else { 1.0 }, |column| column.distinct().min(rows))
                    .max(1.0),
            );
        }
        for position in source.columns.len() - source.paths().len()..source.columns.len() {
            let distinct = distinct_in_sample(source, position).unwrap_or(rows);
            self.distinct.insert(source.columns[position].0.clone(), distinct.min(rows).max(1.0));
        }
        if let [key] = source.distribution_key()[..] {
            self.distribution_keys.insert(source.columns[key].0.clone());
        }
        for filter in scan.filters.iter().filter(|filter| columns_in([*filter]).len() == 1) {
            let name = columns_in([filter]).pop_first().unwrap_or_default();
            self.remaining.insert(name.clone(), self.values_left(&name) * self.selectivity(filter));
        }
        let guess: f64 = scan.filters.iter().map(|filter| self.selectivity(filter)).product();
        Ok(rows * if scan.filters.is_empty() { 1.0 } else { self.try_on_sample(scan, source, guess).unwrap_or(guess) })
    }

    /// `None` if there is no sample, or a filter fails on it.
    fn try_on_sample(&mut self, scan: &TableScan, source: &Source, guess: f64) -> Option<f64> {
        let used: Vec<usize> = columns_in(&scan.filters).iter().filter_map(|name| source.position(name)).collect();
        let schema = schema_of(used.iter().map(|&position| &source.columns[position]));
        let columns = used.iter().map(|&position| source.sampled(position)).collect::<Option<_>>()?;
        let sample = RecordBatch::try_new(Arc::clone(&schema), columns).ok()?;
        let (size, mut passing) = (sample.num_rows().max(1) as f64, None);
        for filter in &scan.filters {
            let verdicts = Expression::new(filter, &schema).and_then(|filter| filter.test(&sample)).ok()?;
            self.selectivities.insert(filter.clone(), verdicts.true_count() as f64 / size);
            passing =
                Some(passing.map_or(Ok(verdicts.clone()), |passing| arrow::compute::and(&passing, &verdicts)).ok()?);
        }
        // With no row passing, the sample only says that the share is small.
        Some(match passing?.true_count() {
            0 => guess.min(0.5 / size),
            count => count as f64 / size,
        })
    }
}

/// For a path, which has no sketch. Values that the sample has once stand for others that it missed.
fn distinct_in_sample(source: &Source, position: usize) -> Option<f64> {
    let mut hashes = hash_column(&source.sampled(position)?).ok().filter(|hashes| !hashes.is_empty())?;
    hashes.sort_unstable();
    let runs = || hashes.chunk_by(|left, right| left == right);
    let (size, seen, once) =
        (hashes.len() as f64, runs().count() as f64, runs().filter(|run| run.len() == 1).count() as f64);
    Some(size * seen / (size - once + once * size / source.rows().max(size)))
}

/// The two columns, if the condition says that they are equal.
pub fn equated_columns(condition: &Expr) -> Option<[&str; 2]> {
    let (left, Operator::Eq, right) = as_binary(condition)? else { return None };
    Some([column_name(left)?, column_name(right)?]).filter(|[left, right]| left != right)
}
