//! Statements that create, drop and rename objects.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Check, Column, ColumnId, Definition, Distribution, Error, Kind, Numeric, NumericStyle, Object, Result,
    SqlType, Stage, Table, View, bail, error,
};

use super::scope::{Relation, Scope};
use super::stage::folder_url;
use super::types::{bind_type, second_digits};
use super::{Action, Binder, Write, refuse};
use crate::parse::{self, CreateTable, Creation, IfExists, Written, name_parts};
use crate::plans::single_row;

const MAX_COLUMNS: usize = 4000;

fn define(changes: Vec<Change>, verb: &str, kind: Kind) -> Action {
    Action::Define { changes, tag: format!("{verb} {}", kind.to_string().to_uppercase()) }
}

/// A computed numeric is given room for any value, since its precision only describes today's rows.
fn stored_type(computed: SqlType) -> SqlType {
    match computed {
        SqlType::Numeric(numeric) if numeric.style == NumericStyle::Trimmed => {
            SqlType::Numeric(Numeric { scale: numeric.scale.max(Numeric::BARE.scale), ..Numeric::BARE })
        }
        SqlType::Numeric(numeric) if numeric.style == NumericStyle::Computed => {
            SqlType::Numeric(Numeric { precision: Numeric::MAX_PRECISION, style: NumericStyle::Declared, ..numeric })
        }
        other => other,
    }
}

fn check_names<'n>(names: impl IntoIterator<Item = &'n String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    if let Some(name) = names.into_iter().find(|name| !seen.insert(*name)) {
        bail!(DuplicateColumn, "column \"{name}\" specified more than once");
    }
    if seen.len() > MAX_COLUMNS {
        bail!(TooManyColumns, "tables can have at most {MAX_COLUMNS} columns");
    }
    Ok(())
}

impl<'a> Binder<'a> {
    pub(super) fn definition(&mut self, statement: &parse::Definition) -> Result<Action> {
        match statement {
            parse::Definition::Create { name, if_exists, what } => self.create(name, *if_exists, what),
            parse::Definition::Drop { kind, names, if_exists, cascade } => {
                let found = names.iter().filter_map(|name| self.existing(*kind, name, *if_exists).transpose());
                let ids: Vec<_> = found.map(|object| Ok(object?.id)).collect::<Result<_>>()?;
                if ids.contains(&self.environment.database) {
                    bail!(ObjectInUse, "cannot drop the currently open database");
                }
                Ok(define(vec![Change::Drop { ids, cascade: *cascade || *kind == Kind::Database }], "DROP", *kind))
            }
            parse::Definition::Rename { kind, name, if_exists, to } => {
                // As in PostgreSQL, ALTER TABLE renames a view too.
                let actual = self
                    .find(*kind, &name_parts(name))
                    .ok()
                    .filter(|_| *kind == Kind::Table)
                    .map_or(*kind, |object| object.kind());
                let rename = self
                    .existing(actual, name, *if_exists)?
                    .map(|object| Change::Rename { id: object.id, name: to.clone() });
                Ok(define(rename.into_iter().collect(), "ALTER", *kind))
            }
            parse::Definition::Truncate(names) => {
                let truncate = |name| {
                    let table = self.find_exactly(Kind::Table, name)?;
                    Ok(Change::Truncate { table: table.id, after_appends: super::insert::table_of(table)?.appends })
                };
                Ok(define(names.iter().map(truncate).collect::<Result<_>>()?, "TRUNCATE", Kind::Table))
            }
            parse::Definition::Analyze { tag, tables } => {
                tables.iter().try_for_each(|name| self.find(Kind::Table, &name_parts(name)).map(drop))?;
                Ok(Action::Define { changes: Vec::new(), tag: (*tag).into() })
            }
        }
    }

    fn existing(&mut self, kind: Kind, name: &ObjectName, if_exists: bool) -> Result<Option<&'a Arc<Object>>> {
        if if_exists && self.find(kind, &name_parts(name)).is_err() {
            self.notice(format!("{kind} \"{}\" does not exist, skipping", name_parts(name).join(".")));
            return Ok(None);
        }
        self.find_exactly(kind, name).map(Some)
    }

    /// A new object with no definition yet, and the one it replaces. `None` if creating it is to be skipped.
    fn claim(
        &mut self,
        kind: Kind,
        name: &ObjectName,
        if_exists: IfExists,
    ) -> Result<Option<(Object, Option<&'a Object>)>> {
        let (parent, name) = self.place(kind, name)?;
        let existing = self.environment.catalog.find(parent, kind, &name);
        match (existing, if_exists) {
            (Some(_), IfExists::Fail) => return Err(kind.duplicate(&name)),
            (Some(_), IfExists::Skip) => {
                self.notice(format!("{}, skipping", kind.duplicate(&name).message));
                return Ok(None);
            }
            (Some(other), IfExists::Replace) if other.kind() != kind => {
                bail!(WrongObjectType, "\"{name}\" is not a {kind}")
            }
            _ => {}
        }
        Ok(Some((
            Object { id: self.environment.new_id, parent, name, definition: Definition::Schema },
            existing.map(Arc::as_ref),
        )))
    }

    fn create(&mut self, name: &ObjectName, if_exists: IfExists, what: &Creation) -> Result<Action> {
        let kind = match what {
            Creation::Database => Kind::Database,
            Creation::Schema => Kind::Schema,
            Creation::View { .. } => Kind::View,
            Creation::Stage { .. } => Kind::Stage,
            Creation::Integration(_) => Kind::Integration,
        };
        let Some((object, replaced)) = self.claim(kind, name, if_exists)? else {
            return Ok(define(Vec::new(), "CREATE", kind));
        };
        let definition = match what {
            Creation::Database => return Ok(define(Change::create_database(object.id, object.name), "CREATE", kind)),
            Creation::Schema => Definition::Schema,
            Creation::View { columns, query } => Definition::View(self.new_view(columns, query)?),
            Creation::Integration(integration) => {
                integration.allowed_locations.iter().try_for_each(|location| folder_url(location).map(drop))?;
                Definition::Integration(integration.clone())
            }
            Creation::Stage { url, integration, format } => {
                let integration = integration
                    .as_ref()
                    .map(|name| self.find(Kind::Integration, std::slice::from_ref(name)))
                    .transpose()?;
                self.check_reach(&folder_url(url)?, integration.and_then(|object| object.as_integration()))?;
                Definition::Stage(Stage {
                    url: url.clone(),
                    integration: integration.map(|object| object.id),
                    format: *format,
                })
            }
        };
        let changes = match (replaced.map(|old| (old.id, &old.definition)), definition) {
            (Some((id, Definition::View(old))), Definition::View(view)) => {
                let is_kept = |(index, old): (usize, &(String, SqlType))| {
                    view.columns.get(index).is_some_and(|new| new.0 == old.0 && new.1.same_base(old.1))
                };
                if !old.columns.iter().enumerate().all(is_kept) {
                    bail!(InvalidTableDefinition, "cannot drop, rename or retype columns of view \"{}\"", object.name);
                }
                vec![Change::ReplaceView { id, view }]
            }
            (old, definition) => {
                let dropped = old.map(|(id, _)| Change::Drop { ids: vec![id], cascade: false });
                dropped.into_iter().chain([Change::Create(Object { definition, ..object })]).collect()
            }
        };
        Ok(define(changes, "CREATE", kind))
    }

    fn new_view(&mut self, names: &[String], query: &Written<Box<sqlparser::ast::Query>>) -> Result<View> {
        let too_many = |_| error!(SyntaxError, "CREATE VIEW specifies more column names than columns");
        let relation = self.query(&query.parsed)?.renamed(Vec::new(), names).map_err(too_many)?;
        refuse([
            (!self.parameter_types.is_empty(), "a parameter in a view"),
            (!self.resources.listings.is_empty(), "a view of a stage"),
        ])?;
        check_names(relation.scope.0.iter().map(|column| &column.name))?;
        let columns = relation.scope.0.into_iter().map(|column| (column.name, column.declared)).collect();
        Ok(View { query: query.text.clone(), columns, sources: std::mem::take(&mut self.sources) })
    }

    pub(super) fn create_table(&mut self, create: &CreateTable) -> Result<Action> {
        let Some((object, _)) = self.claim(Kind::Table, &create.name, create.if_exists)? else {
            return Ok(define(Vec::new(), "CREATE", Kind::Table));
        };
        let source = create.query.as_deref().map(|query| self.query(query)).transpose()?;
        let table = new_table(create, &object.name, source.as_ref().map(|source| &source.scope))?;
        let targets = if source.is_some() { table.columns.clone() } else { Vec::new() };
        let object = Object { definition: Definition::Table(table), ..object };
        // Binding a write also proves the defaults and checks sound.
        let has_rows = source.is_some() && create.with_data;
        let write = self.write(
            Arc::new(object.clone()),
            source.unwrap_or(Relation { plan: single_row(), scope: Scope::default() }),
            targets,
        )?;
        Ok(if has_rows {
            Action::Write(Box::new(Write { is_new: true, ..write }))
        } else {
            define(vec![Change::Create(object)], "CREATE", Kind::Table)
        })
    }
}

fn new_table(create: &CreateTable, name: &str, source: Option<&Scope>) -> Result<Table> {
    let outputs = source.map_or(&[][..], |scope| &scope.0);
    if source.is_some() && create.columns.len() > outputs.len() {
        bail!(SyntaxError, "too many column names were specified");
    }
    let mut table = Table::default();
    for index in 0..create.columns.len().max(outputs.len()) {
        let (written, output) = (create.columns.get(index), outputs.get(index));
        let name =
            written.map(|column| &column.name).or(output.map(|output| &output.name)).cloned().unwrap_or_default();
        let data_type = written.and_then(|column| column.data_type.as_ref());
        let sql_type = data_type.map(bind_type).transpose()?.or(output.map(|output| stored_type(output.declared)));
        table.columns.push(Column {
            id: index as ColumnId + 1,
            sql_type: sql_type.ok_or_else(|| error!(SyntaxError, "column \"{name}\" needs a type"))?,
            name,
            second_digits: data_type.and_then(second_digits),
            not_null: written.is_some_and(|column| column.not_null),
            default: written.and_then(|column| Some(column.default.as_ref()?.text.clone())),
        });
    }
    refuse([(table.columns.is_empty(), "a table with no columns")])?;
    check_names(table.columns.iter().map(|column| &column.name))?;
    for check in &create.checks {
        let stem = check.column.as_ref().map_or(format!("{name}_check"), |column| format!("{name}_{column}_check"));
        let mut candidates = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
        let name =
            check.name.clone().or_else(|| candidates.find(|name| table.checks.iter().all(|other| other.name != *name)));
        table.checks.push(Check { name: name.unwrap_or(stem), condition: check.condition.text.clone() });
    }
    let ids = |names: &[String]| -> Result<Vec<ColumnId>> {
        let id = |name: &String| {
            table
                .column(name)
                .map(|column| column.id)
                .ok_or_else(|| error!(UndefinedColumn, "column \"{name}\" named in key does not exist"))
        };
        names.iter().map(id).collect()
    };
    let (key, cluster_by) = (ids(&create.distributed_by)?, ids(&create.cluster_by)?);
    let distribution = match (create.replicated, key.is_empty()) {
        (true, false) => {
            return Err(Error::new(
                staddle_catalog::SqlState::InvalidTableDefinition,
                "a replicated table cannot have a distribution key",
            ));
        }
        (true, true) => Distribution::Replicated,
        (false, true) => Distribution::Any,
        (false, false) => Distribution::Key(key),
    };
    Ok(Table { distribution, cluster_by, ..table })
}
