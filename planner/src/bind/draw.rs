//! `nextval` and its kin. A call is given a column at once, and a step when the plan that has its rows is known.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use sqlparser::ast;
use staddle_catalog::{Error, Object, ObjectId, OidKind, Privilege, Result, SqlType, bail};
use staddle_engine::functions::cast::Context;

use super::Binder;
use super::call::no_function;
use super::scope::{Named, Relation, Scope, Typed};
use crate::plans::{self, Names, as_integer, column, not_distinct};
use crate::source::{Origin, Source};
use crate::{Draw, DrawKind, Step};

#[derive(Clone)]
pub struct PendingDraw {
    pub name: String,
    pub sequence: Option<Arc<Object>>,
    purpose: Purpose,
    /// If set, only the rows that pass it use up a value.
    pub guard: Option<Expr>,
}

#[derive(Clone)]
enum Purpose {
    Next,
    Current,
    Set(Box<[Typed; 2]>),
}

impl Purpose {
    /// Any one will do.
    fn privileges(&self) -> &'static [Privilege] {
        match self {
            Self::Next => &[Privilege::Usage, Privilege::Update],
            Self::Current => &[Privilege::Usage, Privilege::Select],
            Self::Set(_) => &[Privilege::Update],
        }
    }
}

pub fn has_one_row(plan: &LogicalPlan) -> bool {
    match plans::unprojected(plan) {
        LogicalPlan::TableScan(scan) => {
            Source::of(scan).is_ok_and(|source| matches!(source.origin, Origin::Rows(_)) && source.rows() == 1.0)
        }
        other => matches!(other, LogicalPlan::EmptyRelation(_)),
    }
}

impl Binder<'_> {
    /// `None` if `name` is not a function of sequences.
    pub(super) fn sequence_function(&mut self, name: &str, call: &ast::Function) -> Result<Option<Typed>> {
        if !matches!(name, "nextval" | "currval" | "lastval" | "setval") {
            return Ok(None);
        }
        if let Some(sequence) = self.pinned_sequence.clone().filter(|_| name == "nextval") {
            self.require_any(Purpose::Next.privileges(), &sequence)?;
            return Ok(Some(self.next_value(sequence)));
        }
        let arguments = self.arguments(call)?;
        let purpose = match (name, arguments.as_slice()) {
            ("nextval", [_]) => Purpose::Next,
            ("currval", [_]) | ("lastval", []) => Purpose::Current,
            ("setval", [_, value, is_used @ ..]) if is_used.len() <= 1 => {
                let is_used = is_used.first().cloned().unwrap_or(Typed::boolean(lit(true)));
                let value = self.coerce(value.clone(), SqlType::Int8, Context::Implicit)?;
                Purpose::Set(Box::new([value, self.coerce(is_used, SqlType::Bool, Context::Implicit)?]))
            }
            _ => return Err(no_function(name, &arguments)),
        };
        let Some(named) = arguments.first() else { return Ok(Some(self.draw(None, purpose))) };
        let oid = self.coerce(named.clone(), SqlType::Oid(OidKind::Class), Context::Explicit)?;
        if oid.is_null() {
            return Typed::null(SqlType::Int8).map(Some);
        }
        let oid =
            as_integer(&oid.expr).ok_or_else(|| Error::unsupported("a sequence's name that is not a constant"))?;
        match self.object(oid as ObjectId) {
            Some(sequence) if sequence.as_sequence().is_some() => {
                self.require_of_caller(purpose.privileges(), &sequence)?;
                Ok(Some(self.draw(Some(sequence), purpose)))
            }
            other => bail!(
                WrongObjectType,
                "\"{}\" is not a sequence",
                other.map_or(oid.to_string(), |other| other.name.clone())
            ),
        }
    }

    pub(super) fn next_value(&mut self, sequence: Arc<Object>) -> Typed {
        self.draw(Some(sequence), Purpose::Next)
    }

    fn draw(&mut self, sequence: Option<Arc<Object>>, purpose: Purpose) -> Typed {
        let name = self.fresh_name("nextval");
        self.reading.varies = true;
        self.draws.push(PendingDraw { name: name.clone(), sequence, purpose, guard: None });
        Typed::new(column(name), SqlType::Int8)
    }

    pub(super) fn has_draws(&self, value: &Expr) -> bool {
        !self.draws.is_empty() && self.draws.iter().any(|draw| plans::columns_in([value]).contains(&draw.name))
    }

    /// Lets the draws in `value` use up a value only where `guard` is true.
    pub(super) fn guard_draws(&mut self, value: &Expr, guard: Expr) {
        let names = plans::columns_in([value]);
        for draw in
            self.draws.iter_mut().filter(|draw| names.contains(&draw.name) && matches!(draw.purpose, Purpose::Next))
        {
            draw.guard = Some(draw.guard.take().into_iter().fold(guard.clone(), Expr::and));
        }
    }

    /// Adds those of the columns `names` that sequences give.
    pub(super) fn attach_draws(&mut self, mut plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
        if self.draws.is_empty() {
            return Ok(plan);
        }
        let wanted: Vec<_> = self.draws.extract_if(.., |draw| names.contains(&draw.name)).collect();
        for draw in wanted {
            plan = match draw.guard.clone() {
                Some(guard) => self.attach_guarded(plan, draw, guard)?,
                None => self.attach_draw(plan, draw)?,
            };
        }
        Ok(plan)
    }

    fn attach_guarded(&mut self, plan: LogicalPlan, draw: PendingDraw, guard: Expr) -> Result<LogicalPlan> {
        let plan = self.attach_subqueries(plan, &plans::columns_in([&guard]))?;
        let (plan, ..) = self.numbered("nextval", plan)?;
        let others = plans::filter(plan.clone(), vec![super::compare::negate(not_distinct(guard.clone(), lit(true)))])?;
        let others = plans::extend(others, vec![Typed::null(SqlType::Int8)?.expr.alias(&draw.name)])?;
        let drawing = self.attach_draw(plans::filter(plan, vec![guard])?, draw)?;
        plans::union(vec![plans::project(drawing, plans::column_names(&others).map(column).collect())?, others])
    }

    fn attach_draw(&mut self, mut plan: LogicalPlan, draw: PendingDraw) -> Result<LogicalPlan> {
        let field = Arc::new(Field::new("", DataType::Int64, true));
        let outcome = Expr::Placeholder(Placeholder::new_with_field(draw.name.clone(), Some(field)));
        let (kind, value) = match (draw.purpose, draw.sequence.as_ref().and_then(|object| object.as_sequence())) {
            (Purpose::Next, Some(sequence)) if !has_one_row(&plan) => {
                let (numbered, spool, position) = self.numbered("nextval", plan)?;
                let shape = [sequence.increment, sequence.min, sequence.max].map(Typed::int8);
                let arguments = [Typed::new(outcome, SqlType::Int8), position].into_iter().chain(shape).collect();
                plan = numbered;
                (DrawKind::Next(Some(spool)), self.call("$value_after", arguments)?.expr)
            }
            (Purpose::Next, _) => (DrawKind::Next(None), outcome),
            (Purpose::Current, _) => (DrawKind::Current, outcome),
            (Purpose::Set(mut arguments), _) => {
                plan = self.materialize(plan, arguments.iter_mut().map(|argument| &mut argument.expr))?;
                let (value, scope) =
                    (arguments[0].expr.clone(), Scope(arguments.map(|value| Named::new("", value)).into()));
                (DrawKind::Set(Box::new(self.as_query(Relation { plan: plan.clone(), scope }))), value)
            }
        };
        let (placeholder, drawn) = (draw.name.clone(), Arc::clone(&self.drawn));
        self.steps.push(Step::Draw(Draw { sequence: draw.sequence, kind, placeholder, drawn }));
        plans::extend(plan, vec![value.alias(draw.name)])
    }
}
