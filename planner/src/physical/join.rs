//! Joins: their keys, their filters for the scans below, and how the two sides meet.
//!
//! - *Co-located*: both sides already lie on workers by the hash of the join's keys, and nothing moves.
//!   Equal partition counts would prove nothing; here both sides come from one ownership of hash ranges.
//! - *Broadcast*: every worker gets the whole build side. Not allowed if build rows come out on their
//!   own, since each worker would give them.
//! - *Shuffle*: one side moves to meet the other's layout, or both move.
//!
//! The one that moves the fewest bytes wins, unless a hint says otherwise.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator};
use staddle_catalog::{Error, Result, SqlType};
use staddle_engine::Expression;
use staddle_engine::functions::cast::is_lossless;
use staddle_engine::join::{FilterId, HashJoin, JoinKey, Keep, Lone, OwnShare, Side};
use staddle_engine::operator::OperatorExec;

use super::exchange::columns_of;
use super::{JoinFilter, Placement, Planner, Rows, expression};
use crate::explain::label;
use crate::plans::{Names, as_binary, as_function, column_name, columns_in, combine, has_column, join_conditions};
use crate::source::Movement;

const HELD_VALUE_BYTES: f64 = 12.0;
/// A build side that has more of its table's rows makes a poor filter.
const MAX_FILTER_SHARE: f64 = 0.5;
const MIN_ROWS_PER_BROADCAST_KEY: f64 = 2.5;
const BUILD: usize = 0;
const PROBE: usize = 1;

struct Key {
    /// The build side's value, then the probe side's.
    values: [Expr; 2],
    nulls_match: bool,
}

impl Key {
    /// The column whose hash is the value's: the value itself, or what it is a wider copy of.
    fn hashed_column(&self, side: usize) -> Option<&str> {
        match as_function(&self.values[side]) {
            Some((cast, [operand])) if cast.name.starts_with('$') && is_lossless(cast.types[0], cast.returns) => {
                column_name(operand)
            }
            _ => column_name(&self.values[side]),
        }
    }

    /// The column that holds the value as the same integer, for a join's filter to test.
    fn filtered_column(&self, side: usize) -> Option<&str> {
        let scale = |sql_type: SqlType| sql_type.as_numeric().map(|numeric| numeric.scale);
        let keeps_scale = as_function(&self.values[side])
            .is_none_or(|(cast, _)| cast.types.first().map(|from| scale(*from)) == Some(scale(cast.returns)));
        self.hashed_column(side).filter(|_| keeps_scale && !self.nulls_match)
    }
}

/// What the join keeps, and its name. The logical plan's left input is the build side.
fn describe(kind: JoinType) -> Result<(Keep, &'static str)> {
    use Lone::*;
    let (pairs, build, probe, name) = match kind {
        JoinType::Inner => (true, None, None, "Join"),
        JoinType::Left => (true, Unmatched, None, "Left join"),
        JoinType::Right => (true, None, Unmatched, "Right join"),
        JoinType::Full => (true, Unmatched, Unmatched, "Full join"),
        JoinType::LeftSemi => (false, Matched, None, "Left semi join"),
        JoinType::LeftAnti => (false, Unmatched, None, "Left anti join"),
        JoinType::RightSemi => (false, None, Matched, "Right semi join"),
        JoinType::RightAnti => (false, None, Unmatched, "Right anti join"),
        _ => return Err(Error::internal("a mark join")),
    };
    Ok((Keep { pairs, build, probe }, name))
}

fn split_conditions(join: &Join) -> (Vec<Key>, Vec<Expr>) {
    let is_of = |value: &Expr, side: &LogicalPlan| {
        let names = columns_in([value]);
        !names.is_empty() && names.iter().all(|name| has_column(side, name))
    };
    let (mut keys, mut residual) = (Vec::new(), Vec::new());
    for condition in join_conditions(join) {
        let key = as_binary(&condition)
            .filter(|(_, operator, _)| matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom))
            .and_then(|(left, operator, right)| {
                let values = [[left, right], [right, left]]
                    .into_iter()
                    .find(|[build, probe]| is_of(build, &join.left) && is_of(probe, &join.right))?;
                Some(Key { values: values.map(Expr::clone), nulls_match: operator != Operator::Eq })
            });
        match key.filter(|_| !condition.is_volatile()) {
            Some(key) => keys.push(key),
            None => residual.push(condition),
        }
    }
    (keys, residual)
}

/// How the sides meet.
enum Meeting {
    Broadcast,
    /// On the hash of these keys. A side that does not lie so is shuffled.
    ByKeys(Vec<usize>),
    OnOneWorker,
}

fn bytes(rows: &Rows) -> f64 {
    const TYPICAL_STRING_BYTES: usize = 32;
    rows.estimate
        * rows
            .plan
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width().unwrap_or(TYPICAL_STRING_BYTES))
            .sum::<usize>()
            .max(1) as f64
}

/// The ways in which a side already lies by some of the keys, as positions among them.
fn layouts(rows: &Rows, keys: &[Key], side: usize) -> Vec<Vec<usize>> {
    let position = |name: &String| keys.iter().position(|key| key.hashed_column(side) == Some(name));
    rows.keys().iter().filter_map(|layout| layout.iter().map(position).collect()).collect()
}

impl Planner<'_> {
    pub(super) fn join(&mut self, join: &Join, needed: &Names, filters: &[JoinFilter], estimate: f64) -> Result<Rows> {
        let ((keep, name), (keys, residual)) = (describe(join.join_type)?, split_conditions(join));
        let used = needed | &columns_in(&join.filter);
        let own_filters: Vec<Option<JoinFilter>> = keys
            .iter()
            .map(|key| {
                Some((
                    self.next_number(),
                    key.filtered_column(PROBE).filter(|_| keep.probe != Lone::Unmatched)?.to_owned(),
                ))
            })
            .collect();
        let mut plan_side = |side: usize, input: &LogicalPlan| {
            let mut filters = filters_for(side, join, keep, &keys, filters);
            filters.extend(own_filters.iter().flatten().filter(|_| side == PROBE).cloned());
            let needed: Names = used.iter().filter(|name| has_column(input, name)).cloned().collect();
            self.plan(input, &needed, &filters).and_then(|rows| self.only(rows, &needed, false))
        };
        let sides = [plan_side(BUILD, &join.left)?, plan_side(PROBE, &join.right)?];
        let meeting = self.choose_meeting(
            &sides,
            &keys,
            keep,
            [&join.left, &join.right].map(|side| self.estimator.of(side).movement),
        );
        let stages_before = self.stages;
        let early_filters = self.filters_worth_a_broadcast(join, &sides, &keys, &own_filters, &meeting)?;
        let is_filtered_early = !early_filters.is_empty();
        let (sides, placement) = self.meet(sides, &keys, keep, &meeting, early_filters)?;
        // A worker that has only its share of the keys can filter only its own share of the rows.
        let has_all_keys = matches!(meeting, Meeting::Broadcast) || self.workers() == 1;
        let is_usable = |id: &u32| {
            if is_filtered_early {
                false
            } else if sides[PROBE].remote_filters.contains(id) {
                has_all_keys
            } else {
                sides[PROBE].local_filters.contains(id)
            }
        };
        let mut join_keys = Vec::new();
        for (key, filter) in keys.iter().zip(&own_filters) {
            let [build, probe] =
                [BUILD, PROBE].map(|side| expression(key.values[side].clone(), &sides[side].plan.schema()));
            join_keys.push(JoinKey {
                build: build?,
                probe: probe?,
                nulls_match: key.nulls_match,
                filter: filter.as_ref().map(|(id, _)| *id).filter(is_usable),
            });
        }
        let residual = match residual.is_empty() {
            true => None,
            false => {
                let (columns, schema) = locate(&columns_in(&residual), &sides)?;
                Some((expression(combine(residual, Operator::And), &schema)?, columns))
            }
        };
        let (output, schema) = locate(needed, &sides)?;
        let operator = HashJoin { keep, keys: join_keys, residual, output, probe_is_local: sides[PROBE].is_one_stage };
        let plan = OperatorExec::plan(
            operator,
            sides.iter().map(|side| Arc::clone(&side.plan)).collect(),
            Arc::new(schema),
            sides[PROBE].partitions(),
        );
        let [build, probe] = sides;
        self.cost.held_bytes += build.estimate * (build.plan.schema().fields().len() + 1) as f64 * HELD_VALUE_BYTES;
        let (local_filters, remote_filters) = (
            [build.local_filters, probe.local_filters].concat(),
            [build.remote_filters, probe.remote_filters].concat(),
        );
        let condition = join.filter.as_ref().map_or(String::new(), |condition| format!(" on {}", label(condition)));
        let title = format!("{name}{condition}{}", if self.stages == stages_before { ", co-located" } else { "" });
        Ok(self.note(
            Rows {
                plan,
                placement,
                estimate,
                local_filters,
                remote_filters,
                is_one_stage: build.is_one_stage && probe.is_one_stage,
            },
            title,
            Vec::new(),
        ))
    }

    fn choose_meeting(&self, sides: &[Rows; 2], keys: &[Key], keep: Keep, hints: [Option<Movement>; 2]) -> Meeting {
        if sides.iter().all(|side| side.placement == Placement::Single) {
            return Meeting::OnOneWorker;
        }
        let lies_by = [BUILD, PROBE].map(|side| layouts(&sides[side], keys, side));
        let moved = |layout: &Vec<usize>| {
            [BUILD, PROBE]
                .iter()
                .filter(|&&side| !lies_by[side].contains(layout))
                .map(|&side| bytes(&sides[side]))
                .sum::<f64>()
        };
        let all_keys = (!keys.is_empty()).then(|| (0..keys.len()).collect());
        let by_keys =
            lies_by.iter().flatten().chain(&all_keys).min_by(|left, right| moved(left).total_cmp(&moved(right)));
        let may_broadcast = keep.build == Lone::None && sides[PROBE].placement != Placement::Single;
        match by_keys {
            _ if may_broadcast && hints[BUILD] == Some(Movement::Broadcast) => Meeting::Broadcast,
            Some(layout) if hints.contains(&Some(Movement::Shuffle)) => Meeting::ByKeys(layout.clone()),
            Some(layout) if !may_broadcast || moved(layout) < bytes(&sides[BUILD]) * self.workers() as f64 => {
                Meeting::ByKeys(layout.clone())
            }
            _ if may_broadcast => Meeting::Broadcast,
            _ => Meeting::OnOneWorker,
        }
    }

    /// A shuffled join's filters cannot reach a scan in an earlier stage, unless every worker gets all the keys.
    fn filters_worth_a_broadcast(
        &self,
        join: &Join,
        sides: &[Rows; 2],
        keys: &[Key],
        filters: &[Option<JoinFilter>],
        meeting: &Meeting,
    ) -> Result<Vec<(FilterId, Expression)>> {
        let ([build, probe], Meeting::ByKeys(layout)) = (sides, meeting) else { return Ok(Vec::new()) };
        let [built, probed] = [&join.left, &join.right].map(|side| self.estimator.of(side));
        let is_worth_it = built.rows <= built.table_rows * MAX_FILTER_SHARE
            && built.rows * self.workers() as f64 * MIN_ROWS_PER_BROADCAST_KEY <= probed.table_rows
            && ![built.movement, probed.movement].contains(&Some(Movement::Shuffle));
        let moves = !layouts(probe, keys, PROBE).contains(layout);
        let reaches = |id: &FilterId| probe.remote_filters.contains(id) || moves && probe.local_filters.contains(id);
        let filtered = keys.iter().zip(filters).filter_map(|(key, filter)| Some((filter.as_ref()?.0, key)));
        let filtered = filtered.filter(|(id, _)| is_worth_it && reaches(id));
        filtered.map(|(id, key)| Ok((id, expression(key.values[BUILD].clone(), &build.plan.schema())?))).collect()
    }

    fn meet(
        &mut self,
        [build, probe]: [Rows; 2],
        keys: &[Key],
        keep: Keep,
        meeting: &Meeting,
        early_filters: Vec<(FilterId, Expression)>,
    ) -> Result<([Rows; 2], Placement)> {
        let sides = match meeting {
            Meeting::OnOneWorker => return Ok(([self.gather(build)?, self.gather(probe)?], Placement::Single)),
            Meeting::Broadcast => [self.broadcast(build)?, probe],
            Meeting::ByKeys(layout) if !early_filters.is_empty() => {
                let everywhere = self.broadcast(build)?;
                let (rows, key) = self.with_key_columns(everywhere, keys, layout, BUILD)?;
                let share =
                    OwnShare { key: rows.positions(&key)?, ownership: self.ownership.clone(), filters: early_filters };
                let schema = rows.plan.schema();
                let rows = Rows { placement: Placement::Spread(vec![key]), ..rows.then_ours(share, schema) };
                [
                    self.note(rows, "Publish join filters, and keep own share", Vec::new()),
                    self.lay_out(probe, keys, layout, PROBE)?,
                ]
            }
            Meeting::ByKeys(layout) => {
                [self.lay_out(build, keys, layout, BUILD)?, self.lay_out(probe, keys, layout, PROBE)?]
            }
        };
        // A side that can be padded with NULLs no longer lies by its key.
        let is_whole = [keep.probe, keep.build].map(|other| other == Lone::None);
        let mut layouts: Vec<Vec<String>> = [BUILD, PROBE]
            .iter()
            .filter(|&&side| is_whole[side])
            .flat_map(|&side| sides[side].keys().to_vec())
            .collect();
        if keep == (Keep { pairs: true, build: Lone::None, probe: Lone::None }) && matches!(meeting, Meeting::Broadcast)
        {
            let equal = |name: &String| {
                keys.iter().find(|key| key.hashed_column(PROBE) == Some(name))?.hashed_column(BUILD).map(str::to_owned)
            };
            layouts.extend(sides[PROBE].keys().iter().filter_map(|layout| layout.iter().map(equal).collect()));
        }
        Ok((sides, Placement::Spread(layouts)))
    }

    fn lay_out(&mut self, rows: Rows, keys: &[Key], layout: &[usize], side: usize) -> Result<Rows> {
        if layouts(&rows, keys, side).iter().any(|existing| existing == layout) {
            return Ok(rows);
        }
        let (rows, key) = self.with_key_columns(rows, keys, layout, side)?;
        self.shuffle(rows, &key)
    }

    /// Adds, after the others, a column for each key that is computed. Also gives the keys' columns.
    fn with_key_columns(
        &mut self,
        rows: Rows,
        keys: &[Key],
        layout: &[usize],
        side: usize,
    ) -> Result<(Rows, Vec<String>)> {
        let mut outputs = columns_of(&rows);
        let mut name_of = |key: &Key| {
            key.hashed_column(side).map(str::to_owned).unwrap_or_else(|| {
                let name = format!("{}#key {}", label(&key.values[side]), self.next_number());
                outputs.push(key.values[side].clone().alias(&name));
                name
            })
        };
        let names: Vec<String> = layout.iter().map(|&key| name_of(&keys[key])).collect();
        Ok((self.compute(rows, Vec::new(), outputs, false)?, names))
    }
}

/// The filters from above that may also drop rows from one side of this join.
///
/// A filter on one of the side's own columns may: the output row then has NULL there or is gone, and
/// the join above would drop it anyway. So may a filter on the other side's key, as a filter on this
/// side's, unless this side's unmatched rows are kept.
fn filters_for(side: usize, join: &Join, keep: Keep, keys: &[Key], filters: &[JoinFilter]) -> Vec<JoinFilter> {
    let (input, lone) = if side == BUILD { (&join.left, keep.build) } else { (&join.right, keep.probe) };
    let is_output = keep.pairs || lone != Lone::None;
    let translate = |(id, name): &JoinFilter| {
        if is_output && has_column(input, name) {
            return Some((*id, name.clone()));
        }
        let key =
            keys.iter().find(|key| key.filtered_column(1 - side) == Some(name)).filter(|_| lone != Lone::Unmatched)?;
        Some((*id, key.filtered_column(side)?.to_owned()))
    };
    filters.iter().filter_map(translate).collect()
}

/// Where each column comes from, and their schema.
fn locate(names: &Names, sides: &[Rows; 2]) -> Result<(Vec<Side>, Schema)> {
    let schemas = sides.each_ref().map(|side| side.plan.schema());
    let find = |name: &String| -> Result<(Side, FieldRef)> {
        let in_side = |side: usize| schemas[side].fields().find(name).map(|(index, field)| (side, index, field));
        let (side, index, field) =
            in_side(PROBE).or(in_side(BUILD)).ok_or_else(|| Error::internal(format_args!("no column {name}")))?;
        Ok((
            if side == BUILD { Side::Build(index) } else { Side::Probe(index) },
            Arc::new(field.as_ref().clone().with_nullable(true)),
        ))
    };
    let (columns, fields): (_, Vec<FieldRef>) = names.iter().map(find).collect::<Result<_>>()?;
    Ok((columns, Schema::new(fields)))
}
