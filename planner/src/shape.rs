//! A plan as tables that are joined, filtered and perhaps grouped, whatever its aliases and the order of its joins.
//!
//!   Project total / n AS mean                      scans:      sales, shops
//!     Aggregate by y: sum(x) AS total, ...         conditions: sales.shop = shops.id
//!       Project year(day) AS y, price * 2 AS x     keys:       y = year(day)
//!         Join sales, shops                        calls:      total = sum(price * 2), ...
//!
//! A materialized view of this shape can be added to, and a query of it can be compared with the view.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::{AggregateUDF, Expr, JoinType, LogicalPlan, Operator, TableScan, binary_expr};
use staddle_catalog::{Object, ObjectId};
use staddle_storage::manifest::Manifest;

use crate::optimize::equated_columns;
use crate::physical::predicate::{integer_ranges, intersect};
use crate::plans;
use crate::plans::{Names, as_binary, column, column_name, columns_in, operands};
use crate::regroup::combiner;
use crate::source::{Origin, Source};

/// An alias that is used twice, by an alias that is used twice, doubles at each step.
const MAX_PARTS: usize = 5000;
const MAX_PAIRINGS: usize = 24;

#[derive(Clone)]
pub struct Shape {
    /// The joined and filtered rows.
    pub input: LogicalPlan,
    pub scans: Vec<TableScan>,
    /// These, the keys' values and the calls' `values` are in terms of the scans' columns.
    pub conditions: Vec<Expr>,
    /// Columns of the input: what it groups by, or else all that is wanted of it.
    pub keys: Vec<(String, Expr)>,
    /// Absent if it does not group.
    pub calls: Option<Vec<Call>>,
}

#[derive(Clone)]
pub struct Call {
    pub name: String,
    pub function: Arc<AggregateUDF>,
    pub distinct: bool,
    /// Columns of the input, or constants.
    pub arguments: Vec<Expr>,
    pub values: Vec<Expr>,
}

/// How a query's rows follow from a view's. The expressions are in terms of the view's keys, by their names.
pub struct Derived {
    pub conditions: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub calls: Vec<DerivedCall>,
}

pub enum DerivedCall {
    /// The view has this call's results for finer groups.
    Combined(usize),
    /// It takes no notice of repeats, so the view's groups will do for rows.
    OfKeys(Vec<Expr>),
}

/// What a step's inputs must give for it to give `needed`.
pub fn needed_below(plan: &LogicalPlan, needed: &Names) -> Names {
    match plan {
        LogicalPlan::Projection(projection) => {
            let outputs = projection.expr.iter().zip(plans::column_names(plan));
            columns_in(outputs.filter(|(_, name)| needed.contains(*name)).map(|(expr, _)| expr))
        }
        other => needed | &columns_in(&other.expressions()),
    }
}

fn size(expr: &Expr) -> usize {
    let mut parts = 0;
    plans::visit(expr, |_| parts += 1);
    parts
}

/// Rewrites `exprs` in terms of the scans below, and adds the conditions that it meets to them.
fn flatten(plan: &LogicalPlan, exprs: &mut Vec<Expr>, scans: &mut Vec<TableScan>) -> Option<()> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            let Origin::Table { object, .. } = &Source::of(scan).ok()?.origin else { return None };
            scans.push(scan.clone());
            return (object.kind() == staddle_catalog::Kind::Table).then_some(());
        }
        LogicalPlan::Projection(projection) => {
            let defined = projection.expr.iter().filter_map(|expr| match expr {
                Expr::Alias(alias) => Some((alias.name.as_str(), alias.expr.as_ref())),
                _ => None,
            });
            let defined: HashMap<&str, &Expr> = defined.collect();
            for expr in exprs.iter_mut() {
                *expr = plans::replace(std::mem::take(expr), |part| defined.get(column_name(part)?).copied().cloned())
                    .ok()?;
                (size(expr) <= MAX_PARTS).then_some(())?;
            }
        }
        LogicalPlan::Filter(filter) => exprs.push(filter.predicate.clone()),
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => exprs.extend(join.filter.clone()),
        _ => return None,
    }
    plan.inputs().into_iter().try_for_each(|input| flatten(input, exprs, scans))
}

pub fn table_scanned(scan: &TableScan) -> Option<(&Arc<Object>, &Arc<Manifest>)> {
    let Origin::Table { object, manifest, .. } = &Source::of(scan).ok()?.origin else { return None };
    Some((object, manifest))
}

impl Shape {
    /// Of the `needed` columns of this very step.
    pub fn of(plan: &LogicalPlan, needed: &Names) -> Option<Self> {
        let (input, names, mut calls): (_, Vec<String>, _) = match plan {
            LogicalPlan::Aggregate(aggregate) => {
                let keys = aggregate.group_expr.iter().map(|key| column_name(key).map(str::to_owned));
                let mut calls = Vec::new();
                for call in &aggregate.aggr_expr {
                    let (name, call) = plans::as_aggregate(call).ok()?;
                    let (function, distinct, arguments) =
                        (Arc::clone(&call.func), call.params.distinct, call.params.args.clone());
                    calls.extend(needed.contains(name).then(|| Call {
                        name: name.into(),
                        function,
                        distinct,
                        values: arguments.clone(),
                        arguments,
                    }));
                }
                (aggregate.input.as_ref(), keys.collect::<Option<_>>()?, Some(calls))
            }
            other => (other, plans::column_names(other).filter(|name| needed.contains(*name)).cloned().collect(), None),
        };
        let arguments = calls.iter().flatten().flat_map(|call| call.arguments.clone());
        let (mut exprs, mut scans) = (names.iter().map(column).chain(arguments).collect(), Vec::new());
        flatten(input, &mut exprs, &mut scans)?;
        if exprs.iter().any(Expr::is_volatile) {
            return None;
        }
        let mut exprs = exprs.into_iter();
        let keys = names.into_iter().zip(&mut exprs).collect();
        calls
            .iter_mut()
            .flatten()
            .flat_map(|call| &mut call.values)
            .zip(&mut exprs)
            .for_each(|(value, expr)| *value = expr);
        // Inner ones first, since they may guard the outer.
        let conditions = exprs.rev().flat_map(|condition| operands(condition, Operator::And)).collect();
        Some(Self { input: input.clone(), scans, conditions, keys, calls })
    }

    /// What a view can store, leaving to each read only the steps that compute, filter and sort on top of that.
    pub fn stored_by_view(plan: &LogicalPlan, needed: &Names) -> Option<Self> {
        let is_light = matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_));
        let Some(mut shape) = Self::of(plan, needed) else {
            return is_light.then(|| Self::stored_by_view(plan.inputs()[0], &needed_below(plan, needed)))?;
        };
        if let Some(calls) = &mut shape.calls {
            calls.iter().all(|call| !call.distinct && combiner(&call.function).is_some()).then_some(())?;
            // Counts say when a group, or a sum, has nothing left in it.
            let summed =
                calls.iter().filter(|call| call.is_sum()).map(|call| (call.arguments.clone(), call.values.clone()));
            let rows = vec![datafusion::logical_expr::lit(true)];
            for (number, (arguments, values)) in
                summed.chain([(rows.clone(), rows)]).collect::<Vec<_>>().into_iter().enumerate()
            {
                let (name, function) = (format!("count#of {number}"), count_udaf());
                if calls.iter().all(|call| !call.counts(&values)) {
                    calls.push(Call { name, function, distinct: false, arguments, values });
                }
            }
        }
        Some(shape).filter(|shape| !shape.keys.is_empty() || shape.calls.is_some())
    }

    pub fn calls(&self) -> &[Call] {
        self.calls.as_deref().unwrap_or_default()
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let arguments = self.calls().iter().flat_map(|call| &call.values);
        self.keys.iter().map(|(_, value)| value).chain(arguments).chain(&self.conditions)
    }

    pub fn tables(&self) -> Vec<ObjectId> {
        self.scans.iter().filter_map(|scan| Some(table_scanned(scan)?.0.id)).collect()
    }

    /// The same for two bindings of a view only if they would store the same columns.
    pub fn description(&self) -> String {
        let ids = self.scans.iter().enumerate().flat_map(|(number, scan)| {
            let source = Source::of(scan).ok();
            let columns =
                source.into_iter().flat_map(|source| source.columns.iter().enumerate().map(move |each| (source, each)));
            columns.map(move |(source, (position, (name, sql_type)))| {
                (name.as_str(), format!("{number}.{} {sql_type:?}", source.column_id(position)))
            })
        });
        let ids: HashMap<&str, String> = ids.collect();
        let spelled = |expr: &Expr| {
            plans::replace(expr.clone(), |part| ids.get(column_name(part)?).map(column)).map(|expr| expr.to_string())
        };
        let functions = self.calls().iter().map(|call| call.function.name().to_owned());
        self.exprs().flat_map(spelled).chain(functions).collect::<Vec<_>>().join("\n")
    }

    /// `None` unless the view has every row that this needs, and enough of each.
    pub fn derive_from(&self, view: &Self) -> Option<Derived> {
        let (ours, theirs) = (self.tables(), view.tables());
        let mut pairings = vec![Vec::new()];
        for table in theirs.iter().filter(|_| ours.len() == theirs.len()) {
            let extended = |taken: &Vec<usize>| {
                let free = (0..ours.len()).filter(|scan| ours[*scan] == *table && !taken.contains(scan));
                free.map(|scan| [&taken[..], &[scan]].concat()).collect::<Vec<_>>()
            };
            pairings = pairings.iter().flat_map(extended).take(MAX_PAIRINGS).collect();
        }
        pairings
            .iter()
            .filter(|pairing| pairing.len() == ours.len())
            .find_map(|pairing| self.derive_paired(view, pairing))
    }

    /// `pairing` has, for each of the view's scans, which of ours it is.
    fn derive_paired(&self, view: &Self, pairing: &[usize]) -> Option<Derived> {
        let names = |scan: &TableScan| {
            scan.projected_schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>()
        };
        let renamed = view
            .scans
            .iter()
            .zip(pairing)
            .flat_map(|(theirs, ours)| names(theirs).into_iter().zip(names(&self.scans[*ours])));
        let renamed = Renaming(renamed.collect());
        let their_conditions: Vec<Expr> = view.conditions.iter().map(|condition| renamed.apply(condition)).collect();
        let (our_classes, their_classes) = (self.classes(&self.conditions), self.classes(&their_conditions));

        let known: Vec<Expr> = self.conditions.iter().map(|condition| our_classes.apply(condition)).collect();
        let is_implied = |condition: &Expr| {
            let condition = our_classes.apply(condition);
            known.contains(&condition) || is_in_ranges(&known, &condition)
        };
        their_conditions.iter().all(is_implied).then_some(())?;

        let plain = |expr: &Expr| their_classes.apply(&renamed.apply(expr));
        let stored: Vec<(Expr, &String)> = view.keys.iter().map(|(name, value)| (plain(value), name)).collect();
        let express = |expr: &Expr| {
            let key = |part: &Expr| {
                stored
                    .iter()
                    .find(|(value, _)| value == part && part.as_literal().is_none())
                    .map(|(_, name)| column(*name))
            };
            let expressed = plans::replace(their_classes.apply(expr), key).ok()?;
            // A group has only one of the two zeros, which a function could tell apart.
            let is_float = |name: &String| {
                view.input.schema().fields().find(name).is_some_and(|(_, it)| it.data_type().is_floating())
            };
            (view.calls.is_none() || plans::is_simple(&expressed) || !columns_in([&expressed]).iter().any(is_float))
                .then_some(())?;
            columns_in([&expressed]).iter().all(|name| stored.iter().any(|(_, key)| *key == name)).then_some(expressed)
        };
        let applied: Vec<Expr> = view.conditions.iter().map(plain).collect();
        let left = self.conditions.iter().filter(|condition| !applied.contains(&their_classes.apply(condition)));
        let derive = |call: &Call| {
            let values: Vec<Expr> = call.values.iter().map(|value| their_classes.apply(value)).collect();
            let is_same = |other: &Call| {
                other.function == call.function && other.values.iter().map(plain).eq(values.iter().cloned())
            };
            match view.calls().iter().position(is_same).filter(|_| !call.distinct) {
                Some(position) => Some(DerivedCall::Combined(position)),
                None if call.distinct || call.ignores_repeats() => {
                    call.values.iter().map(express).collect::<Option<_>>().map(DerivedCall::OfKeys)
                }
                None => None,
            }
        };
        (self.calls.is_some() == view.calls.is_some()).then_some(())?;
        Some(Derived {
            conditions: left.map(express).collect::<Option<_>>()?,
            keys: self.keys.iter().map(|(_, value)| express(value)).collect::<Option<_>>()?,
            calls: self.calls().iter().map(derive).collect::<Option<_>>()?,
        })
    }

    /// From each column to the least of those that the conditions make the very same.
    fn classes(&self, conditions: &[Expr]) -> Renaming {
        let type_of = |name: &str| {
            self.scans.iter().find_map(|scan| Some(scan.projected_schema.fields().find(name)?.1.data_type().clone()))
        };
        let mut least = Renaming::default();
        for [left, right] in conditions.iter().filter_map(equated_columns) {
            if type_of(left) == type_of(right) && type_of(left).is_some_and(|held| !held.is_floating()) {
                let [left, right] = [left, right].map(|name| least.0.get(name).cloned().unwrap_or(name.into()));
                let (kept, merged) = (left.clone().min(right.clone()), left.max(right));
                least.0.values_mut().filter(|known| **known == merged).for_each(|known| known.clone_from(&kept));
                least.0.insert(merged, kept);
            }
        }
        least
    }
}

#[derive(Default)]
pub struct Renaming(pub HashMap<String, String>);

impl Renaming {
    /// Also puts the two sides of each comparison in one order.
    pub fn apply(&self, expr: &Expr) -> Expr {
        let step = |part: Expr| {
            let changed = match (column_name(&part), as_binary(&part)) {
                (Some(name), _) => self.0.get(name).map(column),
                (_, Some((left, operator, right))) if right < left && !operator.is_logic_operator() => {
                    operator.swap().map(|swapped| binary_expr(right.clone(), swapped, left.clone()))
                }
                _ => None,
            };
            Ok(Transformed::yes(changed.unwrap_or(part)))
        };
        expr.clone().transform_up(step).map_or_else(|_| expr.clone(), |done| done.data)
    }
}

/// Whether `known` keep a column within the ranges that `condition` allows.
fn is_in_ranges(known: &[Expr], condition: &Expr) -> bool {
    let ours = known.iter().filter(|other| columns_in([*other]) == columns_in([condition])).filter_map(integer_ranges);
    let ranges = ours.reduce(|left, right| intersect(&left, &right)).zip(integer_ranges(condition));
    ranges.is_some_and(|(ours, allowed)| {
        ours.iter()
            .all(|range| allowed.iter().any(|wider| wider.contains(range.start()) && wider.contains(range.end())))
    })
}

impl Call {
    pub fn is_sum(&self) -> bool {
        self.function.name().ends_with("sum")
    }

    pub fn is_count(&self) -> bool {
        self.function.name() == "count"
    }

    pub fn counts(&self, values: &[Expr]) -> bool {
        self.is_count() && self.values == values
    }

    /// Whether rows can be taken out of its result again. A float's sum would lose digits.
    pub fn is_reversible(&self) -> bool {
        matches!(self.function.name(), "count" | "exact_sum")
    }

    fn ignores_repeats(&self) -> bool {
        combiner(&self.function).is_some() && !self.is_sum() && !self.is_count()
    }
}
