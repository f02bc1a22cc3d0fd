//! What a name in `FROM` stands for: a table, a view or a materialized view.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use staddle_catalog::{
    Basis, ColumnId, Definition, Distribution, Error, History, KeyKind, Kind, ManifestRef, Numeric, NumericStyle,
    Object, ObjectId, Privilege, Result, Rights, SourceColumn, SqlType, View, bail,
};
use staddle_engine::values::decimal::digit_count;
use staddle_storage::hash::mix;
use staddle_storage::manifest::Manifest;
use staddle_storage::stats::ColumnStats;

use super::scope::{Named, Relation, Scope, Typed};
use super::write::table_of;
use super::{Binder, refuse};
use crate::parse::{Travel, parse_query};
use crate::plans::column;
use crate::resources::Need;
use crate::source::{Movement, Origin, Source};
use crate::{Lock, plans, quote_identifier};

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
    /// By table or view, the columns that any text names, also a view's or a policy's.
    pub accessed: BTreeMap<ObjectId, BTreeSet<ColumnId>>,
    /// Whatever a privilege was needed on, and the policies that were applied.
    pub guards: std::cell::RefCell<BTreeSet<ObjectId>>,
    /// The places in stages that are read.
    pub stages: BTreeSet<String>,
    /// The first use of a column that the role may not read.
    pub refusal: Option<Error>,
    /// Whether to keep `origins`: for the plan's columns that come straight from the statement's own relations, which.
    pub traces: bool,
    pub origins: HashMap<String, (ObjectId, ColumnId)>,
    /// Changes when any view that has been read does.
    pub fingerprint: u64,
    /// For each scan of a table as it is.
    pub basis: Vec<Basis>,
    /// Changes when any table that has been read does.
    pub tables_read: u64,
    /// Inside a materialized view.
    pub is_materializing: bool,
    pub policies_applied: usize,
    pub is_restricted: bool,
    pub reads_journals: bool,
    /// The result depends on more than the tables and views that it reads.
    pub varies: bool,
    pub uses_zone: std::cell::Cell<bool>,
    /// Inside `FOR UPDATE`.
    pub locks_rows: bool,
    /// For each scan of a table with a primary key: the plan's columns for the key, and for the table.
    pub keyed_scans: Vec<(Vec<Typed>, Vec<Typed>)>,
}

impl Reading {
    pub fn note_rows(&mut self, table: &Object, stamp: u64) {
        self.tables_read =
            [table.id.into(), table.revision, stamp].into_iter().fold(self.tables_read, |sum, next| mix(sum ^ next))
                | 1;
    }

    pub fn note(&mut self, stamp: u64) {
        self.fingerprint = mix(self.fingerprint ^ stamp);
    }

    pub fn note_text(&mut self, text: &str) {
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
        if let Some((object, id)) = column.origin {
            self.reading.accessed.entry(object).and_modify(|ids| _ = ids.insert(id as ColumnId));
        }
        self.reading.refusal = self.reading.refusal.take().or_else(|| column.refusal.clone());
    }

    pub(super) fn named_relation(
        &mut self,
        name: Vec<String>,
        label: &str,
        travel: Option<&Travel>,
    ) -> Result<Relation> {
        let has_no_history = || refuse([(travel.is_some(), "time travel on anything but a table")]);
        if let [name] = name.as_slice()
            && let Some(relation) = self.cte(name)?
        {
            return has_no_history().map(|()| relation);
        }
        let pinned =
            self.reading.view.iter().flat_map(|view| &view.sources).find(|source| source.written_as == name).cloned();
        let object = match &pinned {
            Some(source) => {
                self.environment.catalog.get(source.id).ok_or_else(|| Kind::Table.missing(&name.join(".")))?
            }
            None if let Some(relation) = self.system_relation(&name)? => {
                self.reading.varies = true;
                return has_no_history().map(|()| relation);
            }
            None => self.find(Kind::Table, &name).map_err(|error| self.suggest_relation(error, &name))?,
        };
        self.require_in_part(Privilege::Select, object)?;
        self.reading.accessed.entry(object.id).or_default();
        if self.reading.locks_rows {
            self.require(Privilege::Update, object)?;
        }
        let (mut relation, read) = self.rows_of(object, label, travel)?;
        let ids = read.as_table().map(|table| table.columns.iter().map(|column| column.id).collect::<Vec<_>>());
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
        let mark = matches!(travel, Some(Travel::ChangesSince(_))).then(|| relation.scope.0.pop()).flatten();
        relation = self.readable(object, relation)?;
        if self.reading.traces && self.reading.view.is_none() {
            let columns = relation
                .scope
                .0
                .iter()
                .zip(&ids)
                .map(|(named, id)| (named.value.column_name().to_owned(), (object.id, *id)));
            self.reading.origins.extend(columns);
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
        relation.scope.0.extend(mark);
        relation.renamed(full_name, &[])
    }

    /// Through its policies. Also gives the object with the columns that the rows have.
    fn rows_of(
        &mut self,
        object: &Arc<Object>,
        label: &str,
        travel: Option<&Travel>,
    ) -> Result<(Relation, Arc<Object>)> {
        let (rows, read) = match (&object.definition, travel) {
            (_, Some(Travel::ChangesSince(moment))) => {
                return Ok((self.changes(object, moment, label)?, Arc::clone(object)));
            }
            (_, Some(Travel::At(moment))) => {
                let then = self.table_at(object, moment)?;
                self.reading.note_rows(
                    object,
                    then.stamp() ^ then.columns.iter().fold(0, |sum, column| mix(sum ^ u64::from(column.id))),
                );
                let (manifest, then) =
                    (self.files(&then.data.manifests), Arc::new(object.with(Definition::Table(then))));
                (self.table_files(&then, manifest, label)?, then)
            }
            (Definition::View(view), _) => return Ok((self.view(view, object.owner)?, Arc::clone(object))),
            (Definition::Table(table), _) if table.materializes.is_some() => {
                (self.materialized(object, label)?, Arc::clone(object))
            }
            (Definition::Sequence(_), _) => {
                return Err(Error::unsupported("reading a sequence as a table").hint("Read pg_sequences."));
            }
            _ => (self.table(object, label)?, Arc::clone(object)),
        };
        if read.protections().is_empty() {
            return Ok((rows, read));
        }
        let (stored, shown) = (rows.values(), self.protected(&read, rows)?);
        // A primary key settles a masked value too.
        if let Some((_, columns)) = self.reading.keyed_scans.iter_mut().find(|(_, columns)| *columns == stored) {
            *columns = shown.values();
        }
        Ok((shown, read))
    }

    /// Binds something in the text of a view or a policy.
    pub(super) fn as_owner<T>(
        &mut self,
        view: &View,
        owner: ObjectId,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.reading.note_text(&view.query);
        let rights = self.reading.rights.replace(Rights::of(owner, self.environment.catalog));
        let outside = (std::mem::take(&mut self.ctes), self.reading.view.replace(view.clone()), rights);
        let bound = self.at_level(0, bind);
        (self.ctes, self.reading.view, self.reading.rights) = outside;
        bound.map_err(Error::without_location)
    }

    pub(super) fn view(&mut self, view: &View, owner: ObjectId) -> Result<Relation> {
        let query = parse_query(&view.query)?;
        let names = view.columns.iter().filter(|_| view.late_binding.is_none()).map(|(name, _)| name.clone());
        self.as_owner(view, owner, |binder| binder.query(&query))?.renamed(Vec::new(), &names.collect::<Vec<_>>())
    }

    pub(super) fn table(&mut self, object: &Arc<Object>, alias: &str) -> Result<Relation> {
        let (stamp, history) = (table_of(object)?.stamp(), self.environment.catalog.history(object.id));
        let version = history.and_then(History::latest).map_or(0, |latest| latest.number);
        self.reading.basis.push(Basis { table: object.id, version, stamp });
        self.reading.note_rows(object, stamp);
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

    pub(super) fn manifest(&mut self, object: &Object) -> Arc<Manifest> {
        self.files(object.as_table().map_or(&[], |table| &table.data.manifests))
    }

    /// Empty if they have yet to be fetched. Binding goes on, to find what else is needed.
    pub(super) fn files(&mut self, references: &[ManifestRef]) -> Arc<Manifest> {
        let known =
            self.resources.manifests.get(references).cloned().or_else(|| self.environment.manifests.cached(references));
        known.unwrap_or_else(|| {
            self.needs.push(Need::Manifest(references.to_vec()));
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
