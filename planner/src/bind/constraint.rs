//! Defining constraints and indexes.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{ColumnId, Constraint, Key, KeyKind, Kind, Object, Result, Rule, Table, bail, error};

use staddle_engine::functions::cast::family_and_rank;

use super::Binder;
use super::design::Design;
use super::write::table_of;
use crate::parse::{
    Alteration, ConstraintDefinition, CreateIndex, MAX_NAME_BYTES, RuleDefinition, columns_named, name_parts,
    rename_columns,
};
use crate::quote_identifier;

pub fn find_constraint<'t>(table: &'t mut Table, table_name: &str, name: &str) -> Result<&'t mut Constraint> {
    let found = table.constraints.iter_mut().find(|constraint| constraint.name == name);
    found.ok_or_else(|| error!(UndefinedObject, "constraint \"{name}\" of relation \"{table_name}\" does not exist"))
}

/// The columns of a key that is nothing but columns.
pub fn key_column_ids(table: &Table, key: &Key) -> Option<Vec<ColumnId>> {
    let id = |part: &String| {
        table.columns.iter().find(|column| quote_identifier(&column.name) == *part).map(|column| column.id)
    };
    key.parts.iter().map(id).collect::<Option<_>>().filter(|_| key.condition.is_none())
}

impl<'a> Binder<'a> {
    /// `stem_ending`, with a number if that is taken.
    pub(super) fn unused_name(&self, design: &Design, stem: &str, ending: &str) -> String {
        let spelled = |number: usize| {
            let ending = if number == 0 { ending.to_owned() } else { format!("{ending}{number}") };
            format!("{}_{ending}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - 1 - ending.len())])
        };
        (0..).map(spelled).find(|name| !self.is_taken(design, name)).unwrap_or_default()
    }

    fn is_taken(&self, design: &Design, name: &str) -> bool {
        let is_own = self.index_in(design.object.parent, name).is_some_and(|owner| owner.id == design.object.id);
        design.table.constraints.iter().any(|constraint| constraint.name == name)
            || !is_own && self.is_relation_name(design.object.parent, name)
    }

    pub(super) fn check_constraint_name(&self, design: &Design, name: &str, rule: &Rule) -> Result<()> {
        if matches!(rule, Rule::Key(_) | Rule::Index(_)) && self.is_taken(design, name) {
            return Err(Kind::Table.duplicate(name));
        }
        if design.table.constraints.iter().any(|constraint| constraint.name == name) {
            bail!(DuplicateObject, "constraint \"{name}\" for relation \"{}\" already exists", design.object.name);
        }
        Ok(())
    }

    pub(super) fn add_constraint(&mut self, design: &mut Design, written: &ConstraintDefinition) -> Result<()> {
        let mut rule = match &written.rule {
            RuleDefinition::Check(text) => Rule::Check(text.clone()),
            RuleDefinition::Key(key) => Rule::Key(key.clone()),
            RuleDefinition::Index(parts) => Rule::Index(parts.clone()),
            RuleDefinition::Foreign { columns, table, referenced } => {
                self.foreign_key(design, columns, table, referenced)?
            }
        };
        let mut columns =
            if let RuleDefinition::Foreign { columns, .. } = &written.rule { columns.clone() } else { Vec::new() };
        let parts = if let Rule::Key(key) = &rule { key.parts.len() } else { usize::MAX };
        for (index, text) in rule.texts().into_iter().enumerate() {
            // A column is always spelled the same way, so that a key can be told by its parts.
            *text = rename_columns(text, |name| Some(name.to_owned()))?;
            columns.extend(columns_named(text)?.into_iter().filter(|_| index < parts));
        }
        if matches!(&rule, Rule::Key(key) if key.kind != KeyKind::Index) {
            super::design::check_column_names(&columns)?;
        }
        let ending = match &rule {
            Rule::Key(Key { kind: KeyKind::Primary, .. }) => {
                for position in design.table.positions(&design.ids(&std::mem::take(&mut columns))?) {
                    design.table.columns[position].not_null |= written.is_enforced;
                }
                "pkey"
            }
            Rule::Key(Key { kind: KeyKind::Unique, .. }) => "key",
            Rule::Key(_) | Rule::Index(_) => "idx",
            Rule::Foreign { .. } => "fkey",
            Rule::Check(_) => {
                columns.truncate(usize::from(columns.len() == 1));
                "check"
            }
        };
        let name = match &written.name {
            Some(name) => self.check_constraint_name(design, name, &rule).map(|()| name.clone())?,
            None => self.unused_name(design, &[vec![design.object.name.clone()], columns].concat().join("_"), ending),
        };
        let is_foreign = matches!(rule, Rule::Foreign { .. });
        if is_foreign && written.is_enforced {
            self.notice(format!("foreign key \"{name}\" is recorded, but not enforced"));
        }
        design.table.constraints.push(Constraint {
            name,
            rule,
            is_enforced: written.is_enforced && !is_foreign,
            comment: None,
        });
        Ok(())
    }

    fn foreign_key(
        &mut self,
        design: &Design,
        columns: &[String],
        name: &ObjectName,
        referenced: &[String],
    ) -> Result<Rule> {
        let found = self.find_exactly(Kind::Table, name).map(|object| Design::of(object));
        let is_own = name_parts(name).last() == Some(&design.object.name)
            && !matches!(&found, Ok(Ok(other)) if other.object.id != design.object.id);
        let other = if is_own { Design::of(&design.finished())? } else { found?? };
        self.require(staddle_catalog::Privilege::References, &other.object)?;
        let mut keys = other.table.constraints.iter().filter_map(|constraint| match &constraint.rule {
            Rule::Key(key) => Some((key.kind, key_column_ids(&other.table, key)?)),
            _ => None,
        });
        let (columns, wanted) = (design.ids(columns)?, other.ids(referenced)?);
        let is_it = |(kind, ids): &(KeyKind, Vec<ColumnId>)| match wanted.is_empty() {
            true => *kind == KeyKind::Primary,
            false => ids.len() == wanted.len() && wanted.iter().all(|id| ids.contains(id)),
        };
        let Some((_, key)) = keys.find(is_it) else {
            if wanted.is_empty() {
                bail!(UndefinedObject, "there is no primary key for referenced table \"{}\"", other.object.name);
            }
            bail!(
                InvalidForeignKey,
                "there is no unique constraint matching given keys for referenced table \"{}\"",
                other.object.name
            );
        };
        if key.len() != columns.len() {
            bail!(InvalidForeignKey, "number of referencing and referenced columns for foreign key disagree");
        }
        let referenced = if wanted.is_empty() { key } else { wanted };
        let families = |table: &Table, ids| {
            table
                .positions(ids)
                .into_iter()
                .map(|position| family_and_rank(table.columns[position].sql_type).0)
                .collect::<Vec<_>>()
        };
        if families(&design.table, &columns) != families(&other.table, &referenced) {
            bail!(DatatypeMismatch, "a foreign key's columns cannot be compared with those it refers to");
        }
        Ok(Rule::Foreign { columns, table: other.object.id, referenced })
    }

    pub(super) fn create_index(&mut self, create: &CreateIndex) -> Result<()> {
        self.set_tag("CREATE", "index");
        let object = self.find(Kind::Table, &name_parts(&create.table))?;
        table_of(object)?;
        match &create.index.name {
            Some(name) if create.if_not_exists && self.is_relation_name(object.parent, name) => {
                self.notice(format!("relation \"{name}\" already exists, skipping"));
                Ok(())
            }
            _ => self.alter_table(object, |binder, draft| binder.add_constraint(&mut draft.design, &create.index)),
        }
    }

    /// Its table, and its name.
    pub(super) fn find_index(&self, name: &ObjectName) -> Result<(&'a Arc<Object>, String)> {
        let mut qualifier = name_parts(name);
        let name = qualifier.pop().unwrap_or_default();
        let table = self.parents(Kind::Table, &qualifier)?.into_iter().find_map(|schema| self.index_in(schema, &name));
        Ok((table.ok_or_else(|| error!(UndefinedObject, "index \"{name}\" does not exist"))?, name))
    }

    fn existing_index(&mut self, name: &ObjectName, if_exists: bool) -> Result<Option<(&'a Arc<Object>, String)>> {
        match self.find_index(name) {
            Err(missing) if if_exists => {
                self.notice(format!("{}, skipping", missing.message));
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    pub(super) fn drop_indexes(&mut self, names: &[ObjectName], if_exists: bool) -> Result<()> {
        self.set_tag("DROP", "index");
        let found = names.iter().filter_map(|name| self.existing_index(name, if_exists).transpose());
        let mut found: Vec<_> = found.collect::<Result<_>>()?;
        found.sort_by_key(|(table, _)| table.id);
        for indexes in found.chunk_by(|left, right| left.0.id == right.0.id) {
            let mut design = Design::of(indexes[0].0)?;
            let mut dropped = design
                .table
                .constraints
                .extract_if(.., |constraint| indexes.iter().any(|(_, name)| *name == constraint.name));
            if let Some(Constraint { name, .. }) = dropped.by_ref().filter(|constraint| !constraint.is_index()).last() {
                return Err(error!(
                    DependentObjectsStillExist,
                    "cannot drop index {name} because a constraint requires it"
                )
                .hint("Drop the constraint instead."));
            }
            drop(dropped);
            self.replace(design.finished());
        }
        Ok(())
    }

    pub(super) fn rename_index(&mut self, name: &ObjectName, if_exists: bool, to: &str) -> Result<()> {
        self.set_tag("ALTER", "index");
        let Some((table, name)) = self.existing_index(name, if_exists)? else { return Ok(()) };
        self.alter_table(table, |binder, draft| {
            binder.alteration(draft, &Alteration::RenameConstraint { name, to: to.into() })
        })
    }
}
