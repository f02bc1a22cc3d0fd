//! What a name in `FROM` stands for: a table, a view or a materialized view.

use std::collections::HashSet;
use std::sync::Arc;

use staddle_catalog::{
    ColumnId, Definition, Distribution, Error, KeyKind, Kind, ManifestRef, Materialization, Numeric, NumericStyle,
    Object, ObjectId, Privilege, Result, Rights, SourceColumn, SqlType, View, bail, error,
};
use staddle_engine::functions::cast::Context;
use staddle_engine::values::decimal::digit_count;
use staddle_storage::hash::mix;
use staddle_storage::manifest::Manifest;
use staddle_storage::stats::ColumnStats;

use super::Binder;
use super::scope::{Named, Relation, Scope, Typed};
use super::write::table_of;
use crate::parse::parse_query;
use crate::plans::{self, column};
use crate::resources::Need;
use crate::source::{Movement, Origin, Source};
use crate::{Lock, quote_identifier};

/// Marks a materialized view that depends on the time, the user or chance, and so is kept as it was computed.
pub const SNAPSHOT: u64 = u64::MAX;

/// What is known of the relations that a statement reads.
#[derive(Default)]
pub struct Reading {
    /// The view being expanded, whose names keep the meanings they had.
    pub view: Option<View>,
    /// Its owner's.
    pub rights: Option<Rights>,
    /// What the statement's own text refers to.
    pub sources: Vec<staddle_catalog::Source>,
    pub used_columns: HashSet<(ObjectId, i16)>,
    /// Changes when any row or view that has been read does.
    pub fingerprint: u64,
    /// The result depends on more than those.
    pub varies: bool,
    pub uses_zone: std::cell::Cell<bool>,
    /// Inside `FOR UPDATE`.
    pub locks_rows: bool,
    /// For each scan of a table with a primary key: the plan's columns for the key, and for the table.
    pub keyed_scans: Vec<(Vec<Typed>, Vec<Typed>)>,
}

impl Reading {
    fn note(&mut self, stamp: u64) {
        self.fingerprint = mix(self.fingerprint ^ stamp);
    }

    fn note_text(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.note(byte.into()));
    }
}

/// A numeric column is held with only the digits that its values have, which lets arithmetic on it
/// run in 64 bits without checks.
fn narrowed(declared: SqlType, stats: Option<&ColumnStats>) -> SqlType {
    let (SqlType::Numeric(numeric), Some((min, max))) = (declared, stats.and_then(ColumnStats::integer_bounds)) else {
        return declared;
    };
    let style = if numeric.style == NumericStyle::Trimmed { numeric.style } else { NumericStyle::Computed };
    SqlType::Numeric(Numeric { style, ..Numeric::computed(digit_count(min).max(digit_count(max)), numeric.scale) })
}

/// The column that identifies each row of a table's scan.
pub fn row_id(scan: &Relation) -> Typed {
    Typed::new(column(plans::column_names(&scan.plan).last().cloned().unwrap_or_default()), SqlType::Int8)
}

impl Binder<'_> {
    pub(super) fn note_use(&mut self, column: &Named) {
        self.reading.used_columns.extend(column.origin.filter(|_| self.reading.view.is_none()));
    }

    pub(super) fn named_relation(&mut self, name: Vec<String>, label: &str) -> Result<Relation> {
        if let [name] = name.as_slice()
            && let Some(relation) = self.cte(name)?
        {
            return Ok(relation);
        }
        let pinned =
            self.reading.view.iter().flat_map(|view| &view.sources).find(|source| source.written_as == name).cloned();
        let object = match &pinned {
            Some(source) => {
                self.environment.catalog.get(source.id).ok_or_else(|| Kind::Table.missing(&name.join(".")))?
            }
            None if let Some(relation) = self.system_relation(&name)? => {
                self.reading.varies = true;
                return Ok(relation);
            }
            None if let Some(relation) = self.load_relation(&name)? => {
                self.reading.varies = true;
                return Ok(relation);
            }
            None => self.find(Kind::Table, &name)?,
        };
        self.require(Privilege::Select, object)?;
        if self.reading.locks_rows {
            self.require(Privilege::Update, object)?;
        }
        let mut relation = match &object.definition {
            Definition::View(view) => self.view(view, object.owner)?,
            Definition::Table(table) if let Some(stored) = &table.materializes => {
                self.materialized(object, stored, label)?
            }
            Definition::Sequence(_) => {
                return Err(Error::unsupported("reading a sequence as a table").hint("Read pg_sequences."));
            }
            _ => self.table(object, label)?,
        };
        let ids = object.as_table().map(|table| table.columns.iter().map(|column| column.id).collect::<Vec<_>>());
        let ids = match (&pinned, object.as_view()) {
            // Its columns may have moved since.
            (Some(source), Some(View { late_binding: Some(_), .. })) => {
                let known = |column: &Named| source.columns.iter().find(|known| known.name == column.name);
                relation.scope.0.iter().map(|column| known(column).map_or(0, |known| known.id)).collect()
            }
            _ => ids.unwrap_or_else(|| (1..=relation.scope.0.len() as ColumnId).collect()),
        };
        for (column, id) in relation.scope.0.iter_mut().zip(&ids) {
            column.origin = Some((object.id, *id as i16));
        }
        let mut full_name = self.full_name(object);
        if let Some(source) = pinned {
            relation.scope = as_pinned(&relation.scope, &ids, &source.columns, &object.name)?;
            full_name.splice(full_name.len() - name.len().min(full_name.len()).., name);
        } else if self.reading.view.is_none() && self.reading.sources.iter().all(|source| source.written_as != name) {
            let describe =
                |(column, id): (&Named, ColumnId)| SourceColumn { id, name: column.name.clone(), is_used: false };
            let columns = relation.scope.0.iter().zip(ids).map(describe).collect();
            self.reading.sources.push(staddle_catalog::Source { written_as: name, id: object.id, columns });
        }
        relation.renamed(full_name, &[])
    }

    fn view(&mut self, view: &View, owner: ObjectId) -> Result<Relation> {
        let query = parse_query(&view.query)?;
        self.reading.note_text(&view.query);
        let rights = self.reading.rights.replace(Rights::of(owner, self.environment.catalog));
        let outside = (std::mem::take(&mut self.ctes), self.reading.view.replace(view.clone()), rights);
        let relation = self.at_level(0, |binder| binder.query(&query));
        (self.ctes, self.reading.view, self.reading.rights) = outside;
        let names = view.columns.iter().filter(|_| view.late_binding.is_none()).map(|(name, _)| name.clone());
        relation.map_err(Error::without_location)?.renamed(Vec::new(), &names.collect::<Vec<_>>())
    }

    /// A view's rows as they are now, and the fingerprint of what they come from.
    pub(super) fn fingerprinted(&mut self, view: &View, owner: ObjectId) -> Result<(Relation, u64)> {
        let (before, varied) =
            (std::mem::take(&mut self.reading.fingerprint), std::mem::take(&mut self.reading.varies));
        let used_zone = self.reading.uses_zone.take();
        let rows = self.view(view, owner)?;
        let varies = std::mem::replace(&mut self.reading.varies, varied) || super::decorrelate::is_volatile(&rows.plan);
        if self.reading.uses_zone.replace(used_zone) {
            self.reading.note_text(&String::from(self.environment.zone));
        }
        let own = std::mem::replace(&mut self.reading.fingerprint, before);
        self.reading.note(own);
        Ok((rows, if varies { SNAPSHOT } else { own }))
    }

    /// The stored rows, unless what they were computed from has changed.
    fn materialized(&mut self, object: &Arc<Object>, stored: &Materialization, label: &str) -> Result<Relation> {
        let Some(fingerprint) = stored.fingerprint else {
            return Err(error!(
                ObjectNotInPrerequisiteState,
                "materialized view \"{}\" has not been populated", object.name
            )
            .hint("Use the REFRESH MATERIALIZED VIEW command."));
        };
        if fingerprint == SNAPSHOT {
            return self.table(object, label);
        }
        let steps = self.steps.len();
        let (mut current, now) = self.fingerprinted(&stored.view, object.owner)?;
        if now == fingerprint {
            self.steps.truncate(steps);
            let manifest = self.manifest(object);
            return self.table_files(object, manifest, label);
        }
        for (column, stored) in current.scope.0.iter_mut().zip(&table_of(object)?.columns) {
            *column = Named::new(&stored.name, self.coerce(column.value.clone(), stored.sql_type, Context::Implicit)?);
        }
        Ok(Relation { plan: self.own_columns(current.plan, &mut current.scope.0)?, scope: current.scope })
    }

    pub(super) fn table(&mut self, object: &Arc<Object>, alias: &str) -> Result<Relation> {
        let stamp = ManifestRef::stamp_of(&table_of(object)?.data.manifests);
        self.reading.note(stamp ^ u64::from(object.id));
        if self.reading.locks_rows {
            self.lock(object, Lock::Edit);
        }
        let manifest = self.manifest(object);
        self.table_files(object, manifest, alias)
    }

    /// The rows of a table that are in `manifest`.
    pub(super) fn table_files(
        &mut self,
        object: &Arc<Object>,
        manifest: Arc<Manifest>,
        alias: &str,
    ) -> Result<Relation> {
        let (table, mut named) = (table_of(object)?, Vec::new());
        for declared in &table.columns {
            let stats = manifest.stats(declared.id);
            let value = self.fresh_column(&declared.name, narrowed(declared.sql_type, stats));
            let nullable = !declared.not_null && stats.is_none_or(|stats| stats.nulls > 0);
            named
                .push(Named { declared: declared.sql_type, ..Named::new(&declared.name, Typed { nullable, ..value }) });
        }
        if let Some((_, key)) = table.keys().find(|(_, key)| key.kind == KeyKind::Primary) {
            let in_key = named.iter().filter(|column| key.parts.contains(&quote_identifier(&column.name)));
            let value = |column: &Named| column.value.clone();
            self.reading.keyed_scans.push((in_key.map(value).collect(), named.iter().map(value).collect()));
        }
        named.push(Named::new("", self.fresh_column("row", SqlType::Int8)));
        let label = if alias == object.name { alias.to_owned() } else { format!("{} {alias}", object.name) };
        let origin = Origin::Table { object: Arc::clone(object), manifest, label, paths: Vec::new() };
        let mut rows = self.scan(origin, named, table.distribution == Distribution::Replicated)?;
        rows.scope.0.pop();
        Ok(rows)
    }

    /// Empty if it has yet to be fetched. Binding goes on, to find what else is needed.
    pub(super) fn manifest(&mut self, object: &Object) -> Arc<Manifest> {
        let references = object.as_table().map_or(&[][..], |table| &table.data.manifests);
        let known =
            self.resources.manifests.get(&object.id).cloned().or_else(|| self.environment.manifests.cached(references));
        known.unwrap_or_else(|| {
            self.needs.push(Need::Manifest(object.id, references.to_vec()));
            Arc::default()
        })
    }

    pub(super) fn scan(&mut self, origin: Origin, columns: Vec<Named>, replicated: bool) -> Result<Relation> {
        self.scans += 1;
        let describe = |named: &Named| (named.value.column_name().to_owned(), named.value.sql_type);
        let movement = self.movement.or(replicated.then_some(Movement::Broadcast));
        let source = Source { origin, columns: columns.iter().map(describe).collect(), movement };
        Ok(Relation { plan: source.into_plan()?, scope: Scope(columns) })
    }
}

/// The columns that a view knew, under the names they had then.
fn as_pinned(current: &Scope, ids: &[ColumnId], pinned: &[SourceColumn], relation: &str) -> Result<Scope> {
    let column = |known: &SourceColumn| match ids.iter().position(|id| *id == known.id) {
        Some(position) => Ok(Named { name: known.name.clone(), ..current.0[position].clone() }),
        None if known.is_used => {
            bail!(
                UndefinedColumn,
                "column \"{}\" of relation \"{relation}\", which a view uses, no longer exists",
                known.name
            )
        }
        None => Ok(Named::new(&known.name, Typed::untyped(None))),
    };
    pinned.iter().map(column).collect::<Result<_>>().map(Scope)
}
