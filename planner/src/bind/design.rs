//! Putting a table's definition together, for `CREATE TABLE` and `ALTER TABLE` alike.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Column, ColumnId, Definition, Distribution, Filling, Key, KeyKind, Kind, Numeric, NumericStyle, Object,
    OnCommit, Result, Rule, SqlType, Table, bail, error,
};
use staddle_engine::load::MAX_COLUMNS;

use super::policy::carried_whole;
use super::scope::{Named, Scope};
use super::suggest::suggesting;
use super::types::{bind_type, second_digits, serial_type};
use super::write::table_of;
use super::{Binder, refuse};
use crate::parse::{
    ColumnDefinition, ConstraintDefinition, CreateTable, RuleDefinition, SequenceOptions, TableElement, columns_named,
    name_parts, rename_columns,
};
use crate::{Lock, Step, Tag, quote_identifier};

pub struct Design {
    /// Its definition is out of date.
    pub object: Object,
    pub table: Table,
    /// New ones that its columns own.
    pub sequences: Vec<Object>,
}

impl Design {
    pub fn of(object: &Object) -> Result<Self> {
        Ok(Self { object: object.clone(), table: table_of(object)?.clone(), sequences: Vec::new() })
    }

    pub fn ids(&self, names: &[String]) -> Result<Vec<ColumnId>> {
        let missing = |name: &String| {
            let missing = error!(UndefinedColumn, "column \"{name}\" named in key does not exist");
            suggesting(missing, name, self.table.columns.iter().map(|column| column.name.as_str()))
        };
        names.iter().map(|name| self.table.column(name).map(|column| column.id).ok_or_else(|| missing(name))).collect()
    }

    pub fn finished(&self) -> Object {
        self.object.with(Definition::Table(self.table.clone()))
    }
}

/// A computed numeric is given room for any value, since its precision only describes today's rows.
fn stored_type(computed: SqlType) -> SqlType {
    match computed {
        SqlType::Numeric(numeric) if numeric.style == NumericStyle::Trimmed => {
            SqlType::Numeric(Numeric { scale: numeric.scale.max(Numeric::BARE.scale), ..Numeric::BARE })
        }
        // `0::numeric` and `NULL::numeric` make columns for fractions to come. Whole numbers print the same either way.
        SqlType::Numeric(Numeric { precision, scale: 0, style: NumericStyle::Computed })
            if precision <= Numeric::BARE.precision - Numeric::BARE.scale =>
        {
            SqlType::NUMERIC
        }
        // Nobody chose these few decimals, so the column stays plain `numeric`, and refuses to round to them.
        SqlType::Numeric(numeric) if numeric.style == NumericStyle::Computed && numeric.scale < Numeric::BARE.scale => {
            SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, numeric.scale))
        }
        SqlType::Numeric(numeric) if numeric.style == NumericStyle::Computed => {
            SqlType::Numeric(Numeric { precision: Numeric::MAX_PRECISION, style: NumericStyle::Declared, ..numeric })
        }
        SqlType::Array(element) => stored_type(element.sql_type()).array(),
        other => other,
    }
}

pub fn next_value_text(schema: Option<&str>, sequence: &str) -> String {
    let parts: Vec<String> = schema.into_iter().chain([sequence]).map(quote_identifier).collect();
    format!("nextval('{}'::regclass)", parts.join(".").replace('\'', "''"))
}

pub fn check_column_names<'n>(names: impl IntoIterator<Item = &'n String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    if let Some(name) = names.into_iter().find(|name| !seen.insert(*name)) {
        bail!(DuplicateColumn, "column \"{name}\" specified more than once");
    }
    if seen.len() > MAX_COLUMNS {
        bail!(TooManyColumns, "tables can have at most {MAX_COLUMNS} columns");
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn create_table(&mut self, create: &CreateTable) -> Result<()> {
        let Some((object, replaced)) = self.claim(Kind::Table, &create.name, create.if_exists, create.temporary)?
        else {
            return Ok(());
        };
        if create.on_commit != OnCommit::PreserveRows && !self.is_temporary(&object) {
            bail!(InvalidTableDefinition, "ON COMMIT can only be used on temporary tables");
        }
        let steps = self.steps.len();
        let source = create
            .query
            .as_deref()
            .map(|query| self.query(query).and_then(|rows| self.with_views_substituted(rows)))
            .transpose()?;
        self.steps.truncate(if create.with_data { usize::MAX } else { steps });
        let design = self.design(
            object,
            replaced.and_then(|old| old.as_table()),
            create,
            source.as_ref().map(|source| &source.scope),
        )?;
        if let Some(old) = replaced {
            self.lock(old, Lock::Exclusive);
            let owned = self.own_sequences(old);
            self.define([
                Change::Truncate(old.id),
                Change::Drop { ids: owned.map(|owned| owned.id).collect(), cascade: false },
            ]);
        }
        let object = self.build(design, if replaced.is_some() { Change::Replace } else { Change::Create });
        match source {
            Some(source) if create.with_data => {
                self.tag = Some(Tag::Counted("SELECT"));
                let targets = table_of(&object)?.columns[..source.scope.0.len()].to_vec();
                let write = self.load(&object, source, targets)?;
                self.steps.push(Step::Write(Box::new(write)));
                Ok(())
            }
            Some(_) => {
                self.set_tag("CREATE TABLE", "as");
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Adds the step that stores the design, by way of `change`.
    pub(super) fn build(&mut self, design: Design, change: fn(Object) -> Change) -> Arc<Object> {
        let object = design.finished();
        self.define([change(object.clone())].into_iter().chain(design.sequences.into_iter().map(Change::Create)));
        Arc::new(object)
    }

    /// `outputs` are those of the table's query. A column keeps the id that its name had in `replaced`, so
    /// that views still find it.
    pub(super) fn design(
        &mut self,
        object: Object,
        replaced: Option<&Table>,
        create: &CreateTable,
        outputs: Option<&Scope>,
    ) -> Result<Design> {
        let table = Table {
            on_commit: create.on_commit,
            clusters_itself: create.clusters_itself,
            retention_days: create.retention_days.or(replaced.and_then(|old| old.retention_days)),
            last_column: replaced.map_or(0, |old| old.last_column),
            ..Table::default()
        };
        let (mut design, mut outputs) =
            (Design { object, table, sequences: Vec::new() }, outputs.map(|scope| scope.0.iter()));
        let (mut constraints, mut copied) = (Vec::new(), Vec::new());
        let (mut distributed_by, mut cluster_by) = (create.distributed_by.clone(), create.cluster_by.clone());
        let id_for = |name: &str| replaced.and_then(|old| old.column(name)).map(|column| column.id);
        for element in &create.elements {
            match element {
                TableElement::Column(written) => {
                    let output = outputs.as_mut().map(|outputs| {
                        outputs.next().ok_or_else(|| error!(SyntaxError, "too many column names were specified"))
                    });
                    self.add_column(
                        &mut design,
                        written,
                        output.transpose()?.map(|output| stored_type(output.declared)),
                        id_for(&written.name),
                    )?;
                    constraints.extend(&written.constraints);
                    distributed_by.extend(written.is_distribution_key.then(|| written.name.clone()));
                    cluster_by.extend(written.is_cluster_key.then(|| written.name.clone()));
                }
                TableElement::Constraint(constraint) => constraints.push(constraint),
                TableElement::Like(name, options) => {
                    refuse([(outputs.is_some() || replaced.is_some(), "LIKE together with AS or OR REPLACE")])?;
                    copied.extend(self.copy_columns(&mut design, name, options)?);
                }
            }
        }
        for Named { name, declared, .. } in outputs.into_iter().flatten() {
            self.add_column(
                &mut design,
                &ColumnDefinition { name: name.clone(), ..Default::default() },
                Some(stored_type(*declared)),
                id_for(name),
            )?;
        }
        refuse([(design.table.columns.is_empty(), "a table with no columns")])?;
        check_column_names(design.table.columns.iter().map(|column| &column.name))?;
        // Keys first, since a foreign key may refer to the table's own.
        constraints.extend(&copied);
        constraints.sort_by_key(|constraint| matches!(constraint.rule, RuleDefinition::Foreign { .. }));
        constraints.into_iter().try_for_each(|constraint| self.add_constraint(&mut design, constraint))?;
        design.table.distribution = match (create.replicated, design.ids(&distributed_by)?) {
            (true, key) if !key.is_empty() => {
                bail!(InvalidTableDefinition, "a replicated table cannot have a distribution key")
            }
            (true, _) => Distribution::Replicated,
            (false, key) if key.is_empty() => Distribution::Any,
            (false, key) => Distribution::Key(key),
        };
        design.table.cluster_by = design.ids(&cluster_by)?;
        design.table.partition_by =
            create.partition_by.as_ref().map(|text| rename_columns(text, |_| None)).transpose()?;
        if let Some(old) = replaced {
            design.table.protections = carried_whole(&design.object, old, &design.table)?;
            design.table.former_masks.clone_from(&old.former_masks);
        }
        self.prove(&design.table).map(|()| design)
    }

    /// `inferred` is its type if none is written.
    pub(super) fn add_column(
        &mut self,
        design: &mut Design,
        written: &ColumnDefinition,
        inferred: Option<SqlType>,
        id: Option<ColumnId>,
    ) -> Result<()> {
        let (name, serial) = (&written.name, written.data_type.as_ref().and_then(serial_type));
        let sql_type = match &written.data_type {
            Some(data_type) => serial.map_or_else(|| bind_type(data_type), Ok)?,
            None => inferred.ok_or_else(|| error!(SyntaxError, "column \"{name}\" needs a type"))?,
        };
        if matches!(sql_type, SqlType::Record(_) | SqlType::Vector { .. }) {
            bail!(InvalidTableDefinition, "column \"{name}\" has pseudo-type record");
        }
        design.table.last_column += u32::from(id.is_none());
        if design.table.last_column > i16::MAX as u32 {
            bail!(TooManyColumns, "a table can have had at most {} columns", i16::MAX);
        }
        let mut column = Column::new(id.unwrap_or(design.table.last_column), name, sql_type);
        (column.second_digits, column.not_null) =
            (written.data_type.as_ref().and_then(second_digits), written.not_null);
        match (&written.filling, serial) {
            (Filling::Null, Some(_)) => {
                let sequence = self.own_sequence(design, &mut column, &SequenceOptions::default())?;
                column.filling = Filling::Default(next_value_text(None, &sequence));
            }
            (_, Some(_)) => bail!(SyntaxError, "multiple default values specified for column \"{name}\""),
            (filling, None) => self.set_filling(design, &mut column, filling.clone(), &written.sequence)?,
        }
        design.table.columns.push(column);
        Ok(())
    }

    pub(super) fn set_filling(
        &mut self,
        design: &mut Design,
        column: &mut Column,
        filling: Filling,
        options: &SequenceOptions,
    ) -> Result<()> {
        (column.filling, column.sequence) = (filling, None);
        match &mut column.filling {
            Filling::Identity { .. } => self.own_sequence(design, column, options).map(drop),
            Filling::Generated(text) => rename_columns(text, |_| None).map(|plain| *text = plain),
            Filling::Default(_) => {
                let before = self.draws.len();
                self.default_of(column)?;
                let drawn: Vec<_> = self.draws.drain(before..).filter_map(|draw| draw.sequence).collect();
                column.sequence =
                    drawn.first().filter(|first| drawn.iter().all(|other| other.id == first.id)).map(|first| first.id);
                Ok(())
            }
            Filling::Null => Ok(()),
        }
    }

    /// Returns the sequence's name.
    pub(super) fn own_sequence(
        &mut self,
        design: &mut Design,
        column: &mut Column,
        options: &SequenceOptions,
    ) -> Result<String> {
        let sequence = staddle_catalog::Sequence {
            owner: Some((design.object.id, column.id)),
            ..self.sequence(None, column.sql_type, options)?
        };
        let name = self.unused_name(design, &format!("{}_{}", design.object.name, column.name), "seq");
        let object = Object::new(self.new_id(), design.object.parent, &name, Definition::Sequence(sequence))
            .owned_by(design.object.owner);
        (column.sequence, column.not_null) = (Some(object.id), true);
        self.created.push(Arc::new(object.clone()));
        design.sequences.push(object);
        Ok(name)
    }

    /// `LIKE`. Gives the constraints that are to be copied too.
    fn copy_columns(
        &mut self,
        design: &mut Design,
        name: &ObjectName,
        options: &[(bool, String)],
    ) -> Result<Vec<ConstraintDefinition>> {
        const KNOWN: &str =
            "all comments compression constraints defaults generated identity indexes statistics storage";
        if let Some((_, unknown)) = options.iter().find(|(_, option)| KNOWN.split(' ').all(|known| known != option)) {
            bail!(SyntaxError, "syntax error at or near \"{unknown}\"");
        }
        let includes = |wanted: &str| {
            options
                .iter()
                .rfind(|(_, option)| option == wanted || option == "all")
                .is_some_and(|(includes, _)| *includes)
        };
        let model = self.find(Kind::Table, &name_parts(name))?;
        self.require(staddle_catalog::Privilege::Select, model)?;
        let columns = match &model.definition {
            Definition::View(view) => {
                view.columns.iter().map(|(name, sql_type)| Column::new(0, name, stored_type(*sql_type))).collect()
            }
            _ => table_of(model)?.columns.clone(),
        };
        for old in columns {
            design.table.last_column += 1;
            let comment = old.comment.clone().filter(|_| includes("comments"));
            let mut column = Column { id: design.table.last_column, backfill: None, comment, ..old };
            match &column.filling {
                Filling::Default(_) if includes("defaults") => {}
                Filling::Generated(_) if includes("generated") => {}
                Filling::Identity { .. } if includes("identity") => {
                    let old = column.sequence.and_then(|id| self.environment.catalog.get(id)?.as_sequence());
                    let options = old.map_or_else(SequenceOptions::default, |old| SequenceOptions {
                        increment: Some(old.increment),
                        min: Some(Some(old.min)),
                        max: Some(Some(old.max)),
                        start: Some(old.start),
                        cycles: Some(old.cycles),
                        ..SequenceOptions::default()
                    });
                    self.own_sequence(design, &mut column, &options)?;
                }
                _ => (column.filling, column.sequence) = (Filling::Null, None),
            }
            design.table.columns.push(column);
        }
        let copy = |constraint: &staddle_catalog::Constraint| {
            let (name, rule) = match constraint.rule.clone() {
                Rule::Check(text) if includes("constraints") => {
                    (Some(constraint.name.clone()), RuleDefinition::Check(text))
                }
                Rule::Key(key) if includes("indexes") => (None, RuleDefinition::Key(key)),
                Rule::Index(parts) if includes("indexes") => (None, RuleDefinition::Index(parts)),
                _ => return None,
            };
            Some(ConstraintDefinition { name, rule, is_enforced: constraint.is_enforced })
        };
        Ok(model.as_table().iter().flat_map(|table| &table.constraints).filter_map(copy).collect())
    }

    /// Binds each expression of the table once, so that none is stored that cannot run.
    pub(super) fn prove(&mut self, table: &Table) -> Result<()> {
        let row = Scope(
            table
                .columns
                .iter()
                .map(|column| Named::new(&column.name, self.fresh_column(&column.name, column.sql_type)))
                .collect(),
        );
        let stable = |binder: &mut Self, text: &str, clause| {
            (binder.reading.varies, binder.reading.uses_zone) = Default::default();
            let value = binder.formula(text, &row, clause)?;
            // Partitions only arrange rows, so it does no harm if sessions differ on where a day begins.
            let uses_zone = binder.reading.uses_zone.get() && clause != "PARTITION BY";
            if binder.reading.varies || uses_zone || value.expr.is_volatile() {
                bail!(InvalidObjectDefinition, "functions in {clause} must be immutable");
            }
            Ok(value)
        };
        for column in &table.columns {
            let Filling::Generated(text) = &column.filling else { continue };
            let is_generated =
                |name: &String| table.column(name).is_some_and(|other| matches!(other.filling, Filling::Generated(_)));
            if let Some(other) = columns_named(text)?.into_iter().find(is_generated) {
                bail!(
                    InvalidObjectDefinition,
                    "cannot use generated column \"{other}\" in column generation expression"
                );
            }
            stable(self, text, "column generation expressions").and_then(|value| self.assign(value, column))?;
        }
        for constraint in &table.constraints {
            let (parts, condition) = match &constraint.rule {
                Rule::Check(text) => {
                    self.formula(text, &row, "check constraints")
                        .and_then(|verdict| self.condition(verdict, "CHECK"))?;
                    continue;
                }
                Rule::Key(Key { parts, condition, .. }) => (parts, condition.as_ref()),
                Rule::Index(parts) => (parts, None),
                Rule::Foreign { .. } => continue,
            };
            parts.iter().try_for_each(|text| stable(self, text, "index expressions").map(drop))?;
            condition.iter().try_for_each(|text| {
                stable(self, text, "index predicates").and_then(|verdict| self.condition(verdict, "WHERE")).map(drop)
            })?;
        }
        if table
            .constraints
            .iter()
            .filter(|constraint| matches!(constraint.rule, Rule::Key(Key { kind: KeyKind::Primary, .. })))
            .count()
            > 1
        {
            bail!(InvalidTableDefinition, "multiple primary keys for a table are not allowed");
        }
        table
            .partition_by
            .iter()
            .try_for_each(|text| stable(self, text, "PARTITION BY").and_then(|value| self.sortable(value)).map(drop))
    }
}
