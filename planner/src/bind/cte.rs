//! `WITH`.
//!
//! A query there is bound afresh for each use, so that filters reach into it. It is computed once, in an
//! earlier step, if it is recursive, changes data, or is used twice and could give other rows the second time.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast::{self, SetExpr};
use staddle_catalog::{Result, bail};

use super::Binder;
use super::decorrelate::{is_volatile, outer_columns};
use super::from::alias_columns;
use super::scope::Relation;
use super::spool::{Spooled, reads};
use crate::parse::{name_parts, normalize};
use crate::plans::has_limit;
use crate::resources::Need;

#[derive(Clone)]
pub struct Cte {
    pub name: String,
    columns: Vec<String>,
    pub state: State,
    /// How many levels of enclosing queries, and how many entries of the list of these, it can see.
    levels: usize,
    visible: usize,
    pub uses: usize,
}

#[derive(Clone)]
pub enum State {
    Written(Arc<ast::Query>),
    /// Being bound, where its own name is not allowed.
    Open,
    /// Being bound, where its own name means the latest round's rows.
    Recursing(Spooled),
    /// Absent for a change that has no `RETURNING`.
    Computed(Option<Spooled>),
}

fn mentions(query: &ast::Query, name: &str) -> bool {
    let is_it = |relation: &ast::ObjectName| name_parts(relation) == [name];
    ast::visit_relations(
        query,
        |relation| if is_it(relation) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_break()
}

impl Binder<'_> {
    /// `group` is where the entries of this `WITH` start in the list.
    fn declare(&mut self, group: usize, name: String, columns: Vec<String>, state: State) -> Result<()> {
        if self.ctes[group..].iter().any(|other| other.name == name) {
            bail!(DuplicateAlias, "WITH query name \"{name}\" specified more than once");
        }
        self.ctes.push(Cte { name, columns, state, levels: self.outer.len() + 1, visible: self.ctes.len(), uses: 0 });
        Ok(())
    }

    pub(super) fn declare_query(&mut self, group: usize, cte: &ast::Cte, is_recursive: bool) -> Result<()> {
        if matches!(*cte.query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)) {
            bail!(FeatureNotSupported, "WITH clause containing a data-modifying statement must be at the top level");
        }
        let state = State::Written(Arc::new(cte.query.as_ref().clone()));
        self.declare(group, normalize(&cte.alias.name), alias_columns(&cte.alias)?, state)?;
        let count = self.ctes.len();
        self.ctes[group..].iter_mut().filter(|_| is_recursive).for_each(|cte| cte.visible = count);
        Ok(())
    }

    pub(super) fn declare_result(&mut self, name: &str, columns: &[String], rows: Option<Spooled>) -> Result<()> {
        self.declare(0, name.into(), columns.to_vec(), State::Computed(rows))
    }

    pub(super) fn cte(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(index) = self.ctes.iter().rposition(|cte| cte.name == name) else { return Ok(None) };
        self.ctes[index].uses += 1;
        let cte = self.ctes[index].clone();
        let rows = match &cte.state {
            State::Open => bail!(InvalidRecursion, "recursive reference to query \"{name}\" must not appear here"),
            State::Recursing(_) if cte.uses > 1 => {
                bail!(InvalidRecursion, "recursive reference to query \"{name}\" must not appear more than once")
            }
            State::Recursing(latest) => {
                self.frame.is_recursive = true;
                self.read_spool(latest)?
            }
            State::Computed(Some(rows)) => self.read_spool(rows)?,
            State::Computed(None) => {
                bail!(FeatureNotSupported, "WITH query \"{name}\" does not have a RETURNING clause")
            }
            State::Written(query) => {
                self.ctes[index].state = State::Open;
                let hidden = self.ctes.split_off(cte.visible);
                let bound = self.at_level(cte.levels, |binder| binder.written_cte(index, &cte, query));
                self.ctes.splice(cte.visible.., hidden);
                let (rows, state) = bound?;
                self.ctes[index] = Cte { state, ..cte.clone() };
                rows
            }
        };
        rows.renamed(vec![cte.name], &cte.columns).map(Some)
    }

    /// Also gives the entry's state from now on.
    fn written_cte(&mut self, index: usize, cte: &Cte, query: &ast::Query) -> Result<(Relation, State)> {
        let spooled = if cte.visible > index && mentions(query, &cte.name) {
            self.recursion(index, query)?
        } else {
            let steps = self.steps.len();
            let rows = self.query(query)?;
            let must_be_shared = is_volatile(&rows.plan)
                || (has_limit(&rows.plan) || self.steps.len() > steps) && outer_columns(&rows.plan).is_empty();
            if !(must_be_shared && self.resources.shared.contains(&cte.name)) {
                self.needs.extend((must_be_shared && cte.uses > 1).then(|| Need::Sharing(cte.name.clone())));
                return Ok((rows, cte.state.clone()));
            }
            self.spool(&cte.name, rows)?
        };
        Ok((self.read_spool(&spooled)?, State::Computed(Some(spooled))))
    }

    /// Rows that a round has yet to find could change what these parts of a recursive term give.
    pub(super) fn check_not_recursive(&self, plan: &LogicalPlan, place: &str) -> Result<()> {
        match self.ctes.iter().find(|cte| matches!(&cte.state, State::Recursing(latest) if reads(plan, &latest.spool)))
        {
            Some(cte) => {
                bail!(InvalidRecursion, "recursive reference to query \"{}\" must not appear within {place}", cte.name)
            }
            None => Ok(()),
        }
    }

    pub(super) fn declare_with(&mut self, with: &ast::With) -> Result<()> {
        let group = self.ctes.len();
        with.cte_tables.iter().try_for_each(|cte| self.declare_query(group, cte, with.recursive))
    }
}
