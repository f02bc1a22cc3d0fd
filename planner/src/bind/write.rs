//! What all writes share: filling in a table's row, and the steps that store it and give `RETURNING`.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use sqlparser::ast;
use sqlparser::ast::SelectItem;
use staddle_catalog::{Column, Error, Filling, Kind, Object, Privilege, Result, Rule, SqlState, Table, error};
use staddle_engine::functions::cast::Context;
use staddle_storage::manifest::Manifest;

use super::access::privileges_for;
use super::document::is_loose;
use super::parts::stored_object;
use super::relation::row_id;
use super::scope::{Named, Relation, Scope, Typed};
use super::spool::Spooled;
use super::suggest::suggesting;
use super::{Binder, Environment};
use crate::parse::{Body, Modification, Modifying, Verb, WithItem, parse_expr};
use crate::program::Removal;
use crate::resources::Resources;
use crate::{Lock, Step, Tag, Write};

pub fn table_of(object: &Object) -> Result<&Table> {
    object.as_table().ok_or_else(|| error!(WrongObjectType, "\"{}\" is not a table", object.name))
}

pub fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// The table that a statement changes.
pub struct Target {
    pub object: Arc<Object>,
    /// What its columns are qualified by.
    pub name: Vec<String>,
}

/// A scan of the target, to find the rows to change.
pub struct OldRows {
    /// As the user may see them.
    pub rows: Relation,
    /// The columns' own values, for those that a change leaves as they are.
    pub stored: Scope,
    pub row_id: Expr,
    pub manifest: Arc<Manifest>,
}

/// What a statement does to its table, as rows.
pub struct Changes {
    /// The scope has the table's columns: a row's new values, or its old ones if it is deleted.
    pub rows: Relation,
    pub removal: Option<Removal>,
    /// What else `RETURNING` can see.
    pub others: Scope,
    pub sets_keys: bool,
}

/// A write that puts the live rows of some of a table's files into new ones.
pub fn bind_repacking(object: &Arc<Object>, files: Arc<Manifest>, environment: &Environment<'_>) -> Result<Write> {
    let resources = Resources::default();
    let (mut binder, object) = (Binder::new(environment, &resources), &stored_object(object)?);
    let rows = binder.table_files(object, files, &object.name)?;
    let given = rows.values().into_iter().zip(&table_of(object)?.columns).map(|(value, column)| {
        Ok(Named::new(&column.name, binder.coerce(value, column.sql_type, Context::Assignment)?))
    });
    let mut scope = Scope(given.collect::<Result<_>>()?);
    let plan = binder.own_columns(rows.plan, &mut scope.0)?;
    Ok(Write { checks: Vec::new(), sets_keys: false, ..binder.table_write(object, Relation { plan, scope })? })
}

impl Binder<'_> {
    pub(super) fn modifying(&mut self, statement: &Modifying) -> Result<Option<Relation>> {
        for item in &statement.with {
            match item {
                WithItem::Query(cte) => self.declare_query(0, cte, statement.recursive)?,
                WithItem::Modification { name, columns, modification } => {
                    let returned = self.modification(modification)?;
                    self.declare_result(name, columns, returned)?;
                }
            }
        }
        match &statement.body {
            Body::Query(query) => {
                self.tag = None;
                self.query(query).map(Some)
            }
            Body::Modification(modification) => {
                self.modification(modification)?.map(|rows| self.read_spool(&rows)).transpose()
            }
        }
    }

    /// Gives what it returns.
    fn modification(&mut self, statement: &Modification) -> Result<Option<Spooled>> {
        let object = self.written_table(&statement.table, &privileges_for(statement))?;
        let name = statement.alias.clone().map_or_else(|| self.full_name(&object), |alias| vec![alias]);
        let target = Target { object, name };
        self.in_frame(Scope::default(), |binder| {
            let (verb, changes) = match &statement.verb {
                Verb::Insert { columns, source, on_conflict } => {
                    ("INSERT 0", binder.insert(&target, columns, source.as_deref(), on_conflict.as_ref())?)
                }
                Verb::Update { assignments, from, condition } => {
                    ("UPDATE", binder.update(&target, assignments, from, condition.as_ref())?)
                }
                Verb::Delete { using, condition } => {
                    ("DELETE", binder.delete(&target, using, condition.as_ref(), !statement.returning.is_empty())?)
                }
                Verb::Merge { source, on, clauses } => ("MERGE", binder.merge(&target, source, on, clauses)?),
            };
            binder.tag = Some(Tag::Counted(verb));
            binder.apply_changes(&target, verb, changes, &statement.returning)
        })
    }

    pub(super) fn written_table(&mut self, name: &ast::ObjectName, needs: &[Privilege]) -> Result<Arc<Object>> {
        let object = self.find_exactly(Kind::Table, name)?;
        needs.iter().try_for_each(|privilege| self.require_in_part(*privilege, object))?;
        self.lock(object, Lock::Append);
        Ok(Arc::clone(object))
    }

    pub(super) fn old_rows(&mut self, target: &Target) -> Result<OldRows> {
        self.lock(&target.object, Lock::Edit);
        let manifest = self.manifest(&target.object);
        let mut rows = self.table_files(&target.object, Arc::clone(&manifest), &target.name[target.name.len() - 1])?;
        for (named, column) in rows.scope.0.iter_mut().zip(&table_of(&target.object)?.columns) {
            named.origin = Some((target.object.id, column.id as i16));
        }
        self.reading.accessed.entry(target.object.id).or_default();
        let (row_id, mut stored) = (row_id(&rows).expr, rows.scope.clone());
        stored.make_nullable();
        let rows = self.protected(&target.object, rows)?;
        let Relation { plan, scope } = self.readable(&target.object, rows)?;
        Ok(OldRows { rows: Relation { plan, scope: scope.of_table(&target.name) }, stored, row_id, manifest })
    }

    fn apply_changes(
        &mut self,
        target: &Target,
        verb: &'static str,
        changes: Changes,
        returning: &[SelectItem],
    ) -> Result<Option<Spooled>> {
        let Changes { mut rows, removal, others, sets_keys } = changes;
        let mut returned = Vec::new();
        let mut seen = rows.clone();
        if !returning.is_empty() {
            seen = self.masked(&target.object, seen).and_then(|seen| self.readable(&target.object, seen))?;
        }
        rows.plan = seen.plan;
        let seen = seen.scope.of_table(&target.name);
        self.frame.scope = if verb == "MERGE" { others.and(&seen) } else { seen.and(&others) };
        for item in returning {
            returned.extend(self.in_clause("RETURNING", |binder| binder.select_item(item))?);
        }
        returned
            .iter_mut()
            .try_for_each(|output| self.settle(output.value.clone()).map(|value| output.value = value))?;
        rows.scope.0.truncate(if verb == "DELETE" { 0 } else { usize::MAX });
        let width = rows.scope.0.len();
        let extras = removal.iter().flat_map(|removal| {
            [Typed::new(removal.row_id.clone(), staddle_catalog::SqlType::Int8), Typed::boolean(removal.adds.clone())]
        });
        rows.scope.0.extend(extras.map(|value| Named::new("row", value)));
        let mut result = None;
        if returning.is_empty() {
            rows.plan = self.own_columns(rows.plan, &mut rows.scope.0[width..])?;
        } else {
            // What is returned comes first in the spool, so that it can be read alone.
            let count = returned.len();
            let spooled =
                self.spool("RETURNING", Relation { plan: rows.plan, scope: Scope(returned).and(&rows.scope) })?;
            rows = self.read_spool(&spooled)?;
            rows.scope.0.drain(..count);
            result = Some(Spooled { columns: spooled.columns[..count].to_vec(), ..spooled });
        }
        let extras = rows.scope.0.split_off(width);
        let removal = removal.map(|removal| Removal {
            row_id: extras[0].value.expr.clone(),
            adds: extras[1].value.expr.clone(),
            ..removal
        });
        let write = if width == 0 {
            self.plain_write(Arc::clone(&target.object), rows)
        } else {
            self.table_write(&target.object, rows)?
        };
        self.steps.push(Step::Write(Box::new(Write { removal, sets_keys, verb, ..write })));
        Ok(result)
    }

    pub(super) fn assign(&mut self, value: Typed, target: &Column) -> Result<Typed> {
        let from = value.sql_type;
        let converted = if is_loose(&value) && target.sql_type != from {
            self.stored_from_document(value, target.sql_type)
        } else {
            self.coerce(value, target.sql_type, Context::Assignment)
        };
        match converted {
            Err(error) if error.state == SqlState::DatatypeMismatch => Err(error!(
                DatatypeMismatch,
                "column \"{}\" is of type {} but expression is of type {}",
                target.name,
                target.sql_type.name(),
                from.name()
            )
            .hint("You will need to rewrite or cast the expression.")),
            value => self.round_seconds(value?, target.second_digits),
        }
    }

    /// A value as written for a column, where `DEFAULT` is allowed.
    pub(super) fn written_value(&mut self, expr: &ast::Expr, target: &Column, clause: &'static str) -> Result<Typed> {
        if is_default(expr) {
            return self.default_of(target);
        }
        let value = self.in_clause(clause, |binder| binder.expr(expr));
        value.and_then(|value| self.assign(value, target)).map_err(|error| super::at(error, expr))
    }

    /// A generated column's is a stand-in, which [`Self::complete`] replaces.
    pub(super) fn default_of(&mut self, target: &Column) -> Result<Typed> {
        let missing = || error!(UndefinedTable, "the sequence of column \"{}\" no longer exists", target.name);
        let sequence = target.sequence.map(|id| self.object(id).ok_or_else(missing)).transpose()?;
        let value = match &target.filling {
            Filling::Null | Filling::Generated(_) => return Typed::null(target.sql_type),
            Filling::Identity { .. } => self.next_value(sequence.ok_or_else(missing)?),
            Filling::Default(text) => {
                self.pinned_sequence = sequence;
                let value = self.formula(text, &Scope::default(), "DEFAULT expressions");
                self.pinned_sequence = None;
                value?
            }
        };
        self.assign(value, target)
    }

    /// Binds SQL that a table keeps, over one of its rows.
    pub(super) fn formula(&mut self, text: &str, row: &Scope, clause: &'static str) -> Result<Typed> {
        let expr = parse_expr(text).map_err(Error::without_location)?;
        self.at_level(0, |binder| binder.standalone(&expr, row.clone(), clause)).map_err(Error::without_location)
    }

    /// Whole rows of the table, each value in a new column. Where none is given, a column gets its default.
    pub(super) fn complete(
        &mut self,
        object: &Object,
        plan: LogicalPlan,
        given: Vec<Option<Typed>>,
    ) -> Result<Relation> {
        let (columns, mut row) = (&table_of(object)?.columns, Scope::default());
        for (column, value) in columns.iter().zip(given) {
            let value = match value {
                Some(value) => self.assign(value, column)?,
                None => self.default_of(column)?,
            };
            row.0.push(Named { origin: Some((object.id, column.id as i16)), ..Named::new(&column.name, value) });
        }
        let mut plan = self.own_columns(plan, &mut row.0)?;
        for (position, column) in columns.iter().enumerate() {
            if let Filling::Generated(text) = &column.filling {
                let value = self.formula(text, &row, "column generation expressions")?;
                row.0[position].value = self.assign(value, column)?;
                plan = self.own_columns(plan, [&mut row.0[position]])?;
            }
        }
        Ok(Relation { plan, scope: row })
    }

    /// Each enforced `CHECK`'s name, and its verdict on a row.
    pub(super) fn checks(&mut self, table: &Table, row: &Scope) -> Result<Vec<(String, Expr)>> {
        let mut checks = Vec::new();
        for constraint in table.constraints.iter().filter(|constraint| constraint.is_enforced) {
            if let Rule::Check(text) = &constraint.rule {
                let verdict = self.formula(text, row, "check constraints")?;
                checks.push((constraint.name.clone(), self.condition(verdict, "CHECK")?));
            }
        }
        checks.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(checks)
    }

    /// The rows must be as [`Self::complete`] gives them.
    pub(super) fn table_write(
        &mut self,
        object: &Arc<Object>,
        Relation { mut plan, scope }: Relation,
    ) -> Result<Write> {
        let (table, mut partition) = (table_of(object)?, None);
        if let Some(text) = &table.partition_by {
            let value = self.formula(text, &scope, "PARTITION BY")?;
            let mut key = Named::new("partition", self.sortable(value)?);
            plan = self.own_columns(plan, [&mut key])?;
            partition = Some(key.value.expr);
        }
        let checks = self.checks(table, &scope)?;
        Ok(Write {
            checks,
            partition,
            sets_keys: true,
            ..self.plain_write(Arc::clone(object), Relation { plan, scope })
        })
    }

    pub(super) fn plain_write(&self, table: Arc<Object>, rows: Relation) -> Write {
        Write {
            folder: table.folder(),
            table,
            staged: Default::default(),
            targets: Vec::new(),
            sets_keys: false,
            must_store: false,
            verb: "",
            compaction: None,
            values: rows.values().into_iter().map(|value| value.expr).collect(),
            plan: rows.plan,
            drawn: Arc::clone(&self.drawn),
            checks: Vec::new(),
            partition: None,
            removal: None,
        }
    }

    /// The write of a source's columns into `targets`, and of defaults into the table's other columns.
    pub(super) fn load(&mut self, object: &Arc<Object>, source: Relation, targets: Vec<Column>) -> Result<Write> {
        let rows = self.new_rows(object, source, &targets)?;
        Ok(Write { targets, ..self.table_write(object, rows)? })
    }

    pub(super) fn new_rows(&mut self, object: &Object, source: Relation, targets: &[Column]) -> Result<Relation> {
        let given = |column: &Column| {
            Some(source.scope.0[targets.iter().position(|target| target.id == column.id)?].value.clone())
        };
        let given = table_of(object)?.columns.iter().map(given).collect();
        self.complete(object, source.plan, given)
    }

    /// A condition that fails with this error wherever it is tested.
    pub(super) fn failure(&mut self, state: SqlState, message: String, detail: Typed) -> Result<Expr> {
        Ok(self.call("$raise", vec![Typed::text(state.code()), Typed::text(message), detail])?.expr)
    }

    /// The same rows, unless one of them meets a condition: then its failure.
    pub(super) fn unless_any(&mut self, plan: LogicalPlan, failures: Vec<(Expr, Expr)>) -> Result<LogicalPlan> {
        if failures.is_empty() {
            return Ok(plan);
        }
        // In a column, since DataFusion would move a filter below a join, to rows that never come out of it.
        let mut verdict = crate::plans::case(failures, Some(lit(true)));
        let plan = self.materialize(plan, [&mut verdict])?;
        crate::plans::filter(plan, vec![verdict])
    }
}

pub fn generated_always(column: &Column, message: String) -> Result<()> {
    let detail = match column.filling {
        Filling::Generated(_) => "is a generated column",
        Filling::Identity { always: true } => "is an identity column defined as GENERATED ALWAYS",
        _ => return Ok(()),
    };
    Err(Error::new(SqlState::GeneratedAlways, message).detail(format!("Column \"{}\" {detail}.", column.name)))
}

pub fn find_column<'t>(object: &'t Object, name: &str) -> Result<(usize, &'t Column)> {
    match table_of(object)?.columns.iter().enumerate().find(|(_, column)| column.name == name) {
        Some(found) => Ok(found),
        None => {
            let missing = error!(UndefinedColumn, "column \"{name}\" of relation \"{}\" does not exist", object.name);
            Err(suggesting(missing, name, object.column_names().into_iter().map(|(_, name)| name)))
        }
    }
}
