//! A run of inner, semi and anti joins, as inputs and the conditions between them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use super::estimate::{Estimator, equated_columns};
use crate::plans::{self, as_binary, column, columns_in, join_conditions};

/// A bit for each input.
pub type Set = u128;
pub const MAX_INPUTS: usize = Set::BITS as usize;
/// Even an anti join that seems to match everything is taken to keep this share.
const MIN_ANTI_SELECTIVITY: f64 = 0.1;

pub fn members(set: Set) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}

/// The right side of a semi or anti join. It can be joined to anything that has the inputs it `needs`.
pub struct Attachment {
    pub kind: JoinType,
    pub conditions: Vec<Expr>,
    pub needs: Set,
    selectivity: f64,
}

pub struct Input {
    pub plan: Arc<LogicalPlan>,
    pub rows: f64,
    pub attachment: Option<Attachment>,
}

/// Columns that are all equal, one from each of `inputs`.
pub struct Class {
    /// Input, name and distinct count, by rising count.
    pub columns: Vec<(usize, String, f64)>,
    pub inputs: Set,
}

pub struct Predicate {
    pub condition: Expr,
    pub inputs: Set,
    /// The inputs of each side, if it is an equality that a hash table can serve.
    sides: Option<[Set; 2]>,
    selectivity: f64,
}

#[derive(Default)]
pub struct JoinGraph {
    pub inputs: Vec<Input>,
    pub classes: Vec<Class>,
    pub predicates: Vec<Predicate>,
    /// Pairs of inputs joined on several columns, and the factor that undoes treating those as independent.
    corrections: Vec<(Set, f64)>,
}

/// The inputs of a run of joins, each with the kind and conditions of its join if that is not inner.
#[derive(Default)]
pub struct Flattened<'p> {
    pub inputs: Vec<(&'p Arc<LogicalPlan>, Option<&'p datafusion::logical_expr::Join>)>,
    pub conditions: Vec<Expr>,
}

pub fn is_reorderable(kind: JoinType) -> bool {
    matches!(kind, JoinType::Inner | JoinType::LeftSemi | JoinType::LeftAnti)
}

impl<'p> Flattened<'p> {
    /// Splits `plan` into at most `room` inputs.
    pub fn add(&mut self, plan: &'p Arc<LogicalPlan>, room: usize) {
        match plan.as_ref() {
            LogicalPlan::Join(join) if room > 1 && is_reorderable(join.join_type) => {
                let before = self.inputs.len();
                self.add(&join.left, room - 1);
                if join.join_type == JoinType::Inner {
                    self.add(&join.right, room - (self.inputs.len() - before));
                    self.conditions.extend(join_conditions(join));
                } else {
                    self.inputs.push((&join.right, Some(join)));
                }
            }
            _ => self.inputs.push((plan, None)),
        }
    }
}

impl JoinGraph {
    /// `plans` are the inputs, with their own joins ordered.
    pub fn new(flattened: Flattened<'_>, plans: Vec<Arc<LogicalPlan>>, estimator: &Estimator) -> Self {
        let exposed = plans.iter().enumerate().filter(|(index, _)| flattened.inputs[*index].1.is_none());
        let owners: HashMap<&String, usize> =
            exposed.flat_map(|(index, plan)| plans::column_names(plan).map(move |name| (name, index))).collect();
        let inputs_of = |expr: &Expr| {
            columns_in([expr]).iter().filter_map(|name| owners.get(name)).fold(0, |set: Set, input| set | 1 << input)
        };
        let mut graph = Self::default();
        for (plan, (_, join)) in plans.iter().zip(&flattened.inputs) {
            let attachment = join.map(|join| {
                let conditions = join_conditions(join);
                let needs = conditions.iter().fold(0, |set, condition| set | inputs_of(condition));
                let matched = matched_share(plan, &conditions, estimator);
                let selectivity = if join.join_type == JoinType::LeftSemi {
                    matched
                } else {
                    (1.0 - matched).max(MIN_ANTI_SELECTIVITY)
                };
                Attachment { kind: join.join_type, conditions, needs, selectivity }
            });
            graph.inputs.push(Input { plan: Arc::clone(plan), rows: estimator.of(plan).rows, attachment });
        }
        let mut others = Vec::new();
        for condition in flattened.conditions {
            let describe = |name: &str| {
                let input = *owners.get(&name.to_owned())?;
                Some((input, name.to_owned(), estimator.distinct(&column(name)).unwrap_or(graph.inputs[input].rows)))
            };
            let pair = equated_columns(&condition).and_then(|[left, right]| Some([describe(left)?, describe(right)?]));
            if !pair.is_some_and(|pair| graph.equate(pair)) {
                others.push(condition);
            }
        }
        for condition in others {
            let sides = as_binary(&condition)
                .filter(|(_, operator, _)| matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom));
            let sides = sides.map(|(left, _, right)| [inputs_of(left), inputs_of(right)]);
            graph.predicates.push(Predicate {
                inputs: inputs_of(&condition),
                sides,
                selectivity: estimator.selectivity(&condition),
                condition,
            });
        }
        // Weekly dates are a sample of all the days between the first and the last, not a few days that a filter may pick.
        for class in &mut graph.classes {
            let next = class.columns[1].2;
            let (_, name, distinct) = &mut class.columns[0];
            *distinct = estimator.span(name).filter(|&span| span < next).map_or(*distinct, |span| span.max(*distinct));
        }
        graph.find_composite_keys(estimator);
        graph
    }

    /// Puts two columns in one class. Declines if that would give it two columns of one input.
    fn equate(&mut self, pair: [(usize, String, f64); 2]) -> bool {
        let found = pair.each_ref().map(|(_, name, _)| {
            self.classes.iter().position(|class| class.columns.iter().any(|column| column.1 == *name))
        });
        let inputs = [0, 1].map(|side| found[side].map_or(1 << pair[side].0, |class| self.classes[class].inputs));
        if inputs[0] & inputs[1] != 0 {
            return found[0].is_some() && found[0] == found[1];
        }
        let columns = pair.into_iter().zip(found).flat_map(|(column, class)| {
            class.map_or(vec![column], |class| std::mem::take(&mut self.classes[class].columns))
        });
        let mut columns: Vec<_> = columns.collect();
        columns.sort_by(|left, right| left.2.total_cmp(&right.2));
        self.classes.retain(|class| !class.columns.is_empty());
        self.classes.push(Class { columns, inputs: inputs[0] | inputs[1] });
        true
    }

    /// A key of several columns has no more values than the smaller of its tables has rows.
    fn find_composite_keys(&mut self, estimator: &Estimator) {
        for left in 0..self.inputs.len() {
            for right in 0..left {
                let pair: Set = 1 << left | 1 << right;
                let divisors: Vec<f64> = self
                    .classes
                    .iter()
                    .filter(|class| class.inputs & pair == pair)
                    .map(|class| self.divisor(class, pair))
                    .collect();
                let table_rows = estimator
                    .of(&self.inputs[left].plan)
                    .table_rows
                    .min(estimator.of(&self.inputs[right].plan).table_rows);
                let combinations = divisors.iter().copied().fold(table_rows, f64::max);
                if divisors.len() > 1 {
                    self.corrections.push((pair, (divisors.iter().product::<f64>() / combinations).max(1.0)));
                }
            }
        }
    }

    /// By how much a class's equalities shrink the product of `set`. The values of the column with the
    /// fewest are taken to be among the others', so a filter that leaves those with fewer loses matches.
    fn divisor(&self, class: &Class, set: Set) -> f64 {
        let mut columns = class.columns.iter().filter(|column| set >> column.0 & 1 == 1);
        let fewest = columns.next().map_or(1.0, |column| column.2);
        columns.map(|(input, _, distinct)| distinct.min(self.inputs[*input].rows).max(fewest)).product()
    }

    /// The same whatever the order of the joins.
    pub fn rows(&self, set: Set) -> f64 {
        if set.is_power_of_two() {
            return self.inputs[set.trailing_zeros() as usize].rows;
        }
        let inputs = members(set)
            .map(|input| &self.inputs[input])
            .map(|input| input.attachment.as_ref().map_or(input.rows, |attachment| attachment.selectivity));
        let classes = self.classes.iter().map(|class| self.divisor(class, set).recip());
        let predicates = self
            .predicates
            .iter()
            .filter(|predicate| predicate.inputs & !set == 0)
            .map(|predicate| predicate.selectivity);
        // One correction for each input at most, or three tables joined on the same two columns would get three.
        let mut corrected: Set = 0;
        let corrections = self.corrections.iter().filter(|(pair, _)| {
            let later = 1 << pair.ilog2();
            let applies = pair & !set == 0 && corrected & later == 0;
            corrected |= if applies { later } else { 0 };
            applies
        });
        inputs
            .chain(classes)
            .chain(predicates)
            .chain(corrections.map(|(_, factor)| *factor))
            .map(f64::ln)
            .sum::<f64>()
            .exp()
            .max(1.0)
    }

    pub fn attachment(&self, set: Set) -> Option<&Attachment> {
        self.inputs[set.trailing_zeros() as usize].attachment.as_ref().filter(|_| set.is_power_of_two())
    }

    /// The predicates that joining `left` and `right` makes it possible to test.
    pub fn predicates_between(&self, left: Set, right: Set) -> impl Iterator<Item = &Predicate> {
        self.predicates.iter().filter(move |predicate| {
            predicate.inputs & !(left | right) == 0 && predicate.inputs & left != 0 && predicate.inputs & right != 0
        })
    }

    pub fn classes_between(&self, left: Set, right: Set) -> impl Iterator<Item = (usize, &Class)> {
        self.classes.iter().enumerate().filter(move |(_, class)| class.inputs & left != 0 && class.inputs & right != 0)
    }

    pub fn has_key_between(&self, left: Set, right: Set) -> bool {
        let splits = |[first, second]: [Set; 2]| {
            first & left == 0 && second & right == 0 || first & right == 0 && second & left == 0
        };
        self.classes_between(left, right).next().is_some()
            || self.predicates_between(left, right).any(|predicate| predicate.sides.is_some_and(splits))
    }
}

/// The share of the other side's rows that find a match in `plan`.
pub fn matched_share(plan: &LogicalPlan, conditions: &[Expr], estimator: &Estimator) -> f64 {
    let share = |condition: &Expr| {
        let (left, Operator::Eq | Operator::IsNotDistinctFrom, right) = as_binary(condition)? else { return None };
        let (ours, theirs) = if columns_in([left]).iter().all(|name| plans::has_column(plan, name)) {
            (left, right)
        } else {
            (right, left)
        };
        Some(estimator.distinct(ours).unwrap_or(f64::MAX).min(estimator.of(plan).rows) / estimator.distinct(theirs)?)
    };
    conditions.iter().filter_map(share).fold(1.0, f64::min)
}
