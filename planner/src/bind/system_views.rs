//! The schema `system`, and `SHOW`. Each shows a role only what it may see.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use staddle_catalog::{
    ColumnId, Distribution, Error, History, Kind, Object, ObjectId, Power, Privilege, Protection, ROOT, Result,
    SourceName, SqlType, Table, bail,
};
use staddle_engine::error::ForClient;
use staddle_engine::values::{ColumnBuilder, Zone, text_of};
use staddle_storage::BATCH_ROWS;
use staddle_storage::compaction::clustering_depth;
use staddle_storage::manifest::MicroPartition;
use staddle_storage::stats::Bound;
use staddle_storage::types::{arrow_type, native_array};

use super::scope::{Named, Relation, Typed};
use super::write::table_of;
use super::{Binder, Environment, Identity};
use crate::barrier::Barrier;
use crate::host::Listing;
use crate::journal::Journal;
use crate::parse::Shown;
use crate::plans;
use crate::source::{Origin, schema_of};
use crate::system::views::{LINEAGE_COLUMNS, PARTITION_COLUMNS, POLICY_COLUMNS, TABLE_COLUMNS};
use crate::system::{Micros, SYSTEM_SCHEMA, SystemColumn};

/// Of lineage's transitive closure, which can be as large as its square.
const MAX_LINEAGE_ROWS: usize = 2_000_000;

type MakeRows = fn(&mut Binder<'_>) -> Result<Relation>;

/// Those that are not journals.
const VIEWS: [(&str, MakeRows); 8] = [
    ("lineage", |binder| binder.lineage_closure().and_then(|listing| binder.listed_rows(&listing))),
    ("load_errors", |binder| binder.loads(true)),
    ("load_history", |binder| binder.loads(false)),
    ("micro_partitions", |binder| binder.micro_partitions().and_then(|listing| binder.listed_rows(&listing))),
    ("policies", |binder| {
        let listing = binder.policies();
        binder.listed_rows(&listing)
    }),
    ("tables", |binder| binder.tables().and_then(|listing| binder.listed_rows(&listing))),
    ("warehouses", |binder| binder.hosts_listing("warehouses").and_then(|listing| binder.listed_rows(&listing))),
    ("workers", |binder| binder.hosts_listing("workers").and_then(|listing| binder.listed_rows(&listing))),
];

/// Each with its schema.
pub fn system_view_names() -> Vec<String> {
    let names = VIEWS.map(|(name, _)| name).into_iter().chain(Journal::ALL.map(Journal::name));
    names.map(|name| format!("{SYSTEM_SCHEMA}.{name}")).collect()
}

fn key_text(table: &Table, key: &[ColumnId]) -> Option<String> {
    let names: Vec<&str> =
        table.positions(key).into_iter().map(|position| table.columns[position].name.as_str()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn bound_text(bound: &Bound, sql_type: SqlType) -> Option<String> {
    match bound {
        Bound::Text(bytes) => Some(String::from_utf8_lossy(bytes).into()),
        Bound::Integer(value) => {
            let held = arrow_type(sql_type);
            let array = match held.primitive_width()? {
                2 => native_array(vec![*value as i16], None, &held),
                4 => native_array(vec![*value as i32], None, &held),
                8 => native_array(vec![*value as i64], None, &held),
                _ => native_array(vec![*value], None, &held),
            };
            text_of(&array, 0, sql_type, Zone::UTC)
        }
    }
}

impl<'a> Binder<'a> {
    pub(super) fn listed_rows(&mut self, listing: &Listing) -> Result<Relation> {
        let columns: Vec<SystemColumn> = listing.columns.split_whitespace().map(SystemColumn::parse).collect();
        let named: Vec<Named> =
            columns.iter().map(|it| Named::new(it.name, self.fresh_column(it.name, it.sql_type))).collect();
        let fields: Vec<_> = named.iter().map(|it| (it.value.column_name().to_owned(), it.value.sql_type)).collect();
        let batch = |rows: &[Vec<Option<String>>]| {
            let array = |(position, column): (usize, &SystemColumn)| {
                let mut builder = ColumnBuilder::new(column.sql_type, Zone::UTC);
                for row in rows {
                    match &row[position] {
                        Some(text) => builder.push_text(text)?,
                        None => builder.push_null(),
                    }
                }
                Ok(builder.finish())
            };
            RecordBatch::try_new(schema_of(&fields), columns.iter().enumerate().map(array).collect::<Result<_>>()?)
                .for_client()
        };
        self.reading.varies = true;
        self.scan(Origin::Rows(listing.rows.chunks(BATCH_ROWS).map(batch).collect::<Result<_>>()?), named, false)
    }

    fn hosts_listing(&self, name: &str) -> Result<Listing> {
        let Environment { host, catalog, identity, .. } = self.environment;
        host.listing(name, catalog, identity).ok_or_else(|| Error::internal(format_args!("no listing of {name}")))
    }

    pub(super) fn show(&mut self, shown: &Shown) -> Result<Relation> {
        self.set_tag("SHOW", "");
        let listing = match shown {
            Shown::Versions(name) => self.versions(name)?,
            Shown::Grants(wanted) => self.grants(wanted)?,
            Shown::Tokens(role) => self.tokens(role.as_ref())?,
            Shown::Listing(name) => self.hosts_listing(name)?,
        };
        self.listed_rows(&listing)
    }

    pub(super) fn system_view(&mut self, name: &[String]) -> Result<Option<Relation>> {
        let view = match name {
            [schema, view] if schema == SYSTEM_SCHEMA => view.as_str(),
            [database, schema, view] if schema == SYSTEM_SCHEMA && database == self.database_name() => view.as_str(),
            _ => return Ok(None),
        };
        // What a view's owner may see of these is not lent to its readers.
        let lent = self.reading.rights.take();
        let rows = self.system_rows_of(view);
        self.reading.rights = lent;
        rows?.map(|rows| rows.renamed(name.to_vec(), &[])).transpose()
    }

    fn system_rows_of(&mut self, view: &str) -> Result<Option<Relation>> {
        if let Some(journal) = Journal::ALL.into_iter().find(|it| it.name() == view) {
            return self.journal(journal).map(Some);
        }
        VIEWS.into_iter().find(|(name, _)| *name == view).map(|(_, rows)| rows(self)).transpose()
    }

    fn journal(&mut self, journal: Journal) -> Result<Relation> {
        let Environment { catalog, identity: Identity { login, rights, .. }, .. } = self.environment;
        let object =
            catalog.find(ROOT, Kind::Table, journal.name()).ok_or_else(|| Kind::Table.missing(journal.name()))?;
        (self.reading.varies, self.reading.reads_journals) = (true, true);
        let Relation { mut plan, mut scope } = self.table(object, journal.name())?;
        if !rights.has(Power::Superuser) {
            let listed = |ids: Vec<ObjectId>| {
                ids.iter().chain([&ROOT.wrapping_sub(1)]).map(ToString::to_string).collect::<Vec<_>>().join(", ")
            };
            let warehouses =
                catalog.children(ROOT, Kind::Warehouse).filter(|it| rights.may(Privilege::Operate, it)).map(|it| it.id);
            let condition = match journal {
                Journal::Usage => format!("_warehouse IN ({})", listed(warehouses.collect())),
                _ => format!("_user = {0} OR _user = {login} AND _role = {0}", rights.role),
            };
            let condition = self.formula(&condition, &scope, "WHERE")?.expr;
            plan = Barrier::over(plans::filter(plan, vec![condition])?);
            self.reading.is_restricted = true;
            if let Some(is_restricted) = scope.find(&[], "_restricted")?.map(|it| it.value.expr.clone()) {
                let tells =
                    |name: &str| name == "profile" || name.starts_with("bytes_") || name.starts_with("partitions_");
                for named in scope.0.iter_mut().filter(|named| tells(&named.name)) {
                    named.value = Typed::new(
                        plans::case(vec![(!is_restricted.clone(), named.value.expr.clone())], None),
                        named.value.sql_type,
                    );
                }
                plan = self.materialize(plan, scope.0.iter_mut().map(|named| &mut named.value.expr))?;
            }
        }
        scope.0.retain(|named| !named.name.starts_with('_'));
        Ok(Relation { plan, scope })
    }

    /// Of this database, each with its schema.
    fn visible_tables(&self) -> Vec<(&'a Arc<Object>, &'a Arc<Object>)> {
        let Environment { catalog, database, temporary_schema, .. } = self.environment;
        let schemas = catalog
            .children(*database, Kind::Schema)
            .filter(|it| !it.is_temporary_schema() || it.name == *temporary_schema);
        let all = schemas.flat_map(|schema| catalog.children(schema.id, Kind::Table).map(move |table| (schema, table)));
        all.filter(|(_, table)| table.as_table().is_some() && self.rights().may_see(table)).collect()
    }

    /// Whether the role may read every value, and so their statistics.
    pub(super) fn sees_all_of(&self, object: &Object) -> bool {
        let catalog = self.environment.catalog;
        let is_ours = |each: &Protection| catalog.get(each.policy).is_some_and(|policy| self.rights().owns(policy));
        self.rights().may(Privilege::Select, object) && object.protections().iter().all(is_ours)
    }

    fn tables(&mut self) -> Result<Listing> {
        let mut listing = Listing::new(TABLE_COLUMNS);
        let catalog = self.environment.catalog;
        let mut all: Vec<_> = self.visible_tables().into_iter().map(|(schema, table)| (schema, table, None)).collect();
        for each in catalog
            .dropped()
            .filter(|it| it.object.kind() == Kind::Table && it.is_kept_at(self.environment.statement_micros))
        {
            let schema = catalog
                .get(each.object.parent)
                .filter(|it| it.parent == self.environment.database && self.rights().owns(&each.object));
            all.extend(schema.map(|schema| (schema, &each.object, Some(Micros(each.micros)))));
        }
        for (schema, object, dropped_at) in all {
            let (table, manifest) = (table_of(object)?, self.manifest(object));
            let files = Some(&manifest).filter(|_| self.sees_all_of(object));
            let latest = catalog.history(object.id).and_then(History::latest);
            let distributed_by = key_text(table, table.distribution_key())
                .or((table.distribution == Distribution::Replicated).then(|| "REPLICATED".into()));
            let cluster_by = match (table.clusters_itself, key_text(table, &table.cluster_by)) {
                (true, key) => Some(key.map_or("AUTO".into(), |key| format!("AUTO ({key})"))),
                (false, key) => key,
            };
            listing.add(&[
                &object.id,
                &self.database_name(),
                &schema.name,
                &object.name,
                &object.kind().to_string(),
                &catalog.get(object.owner).map(|owner| &owner.name),
                &files.map(|it| it.rows()),
                &files.map(|it| it.partitions.iter().map(|each| each.file.bytes).sum::<u64>()),
                &files.map(|it| it.partitions.len()),
                &latest.map(|it| it.number),
                &latest.map(|it| Micros(it.committed_micros)),
                &distributed_by,
                &cluster_by,
                &files.zip(table.stored().cluster_by.first()).map(|(it, column)| clustering_depth(it, *column)),
                &catalog.retention_days(object),
                &object.comment,
                &dropped_at,
            ]);
        }
        Ok(listing)
    }

    fn micro_partitions(&mut self) -> Result<Listing> {
        let mut listing = Listing::new(PARTITION_COLUMNS);
        for (schema, object) in self.visible_tables() {
            let (table, manifest) = (table_of(object)?.stored(), self.manifest(object));
            let key = table.positions(&table.cluster_by).first().map(|position| &table.columns[*position]);
            for MicroPartition { file, columns, arrangement, .. } in
                manifest.partitions.iter().map(Arc::as_ref).filter(|_| self.sees_all_of(object))
            {
                let bounds = key.and_then(|key| Some((key.sql_type, columns.get(&key.id)?.bounds.as_ref()?)));
                listing.add(&[
                    &schema.name,
                    &object.name,
                    &file.path,
                    &file.rows,
                    &(file.rows - manifest.live_rows(file)),
                    &file.bytes,
                    &file.row_groups,
                    &(file.range.bits > 0).then(|| format!("{} of {}", file.range.index + 1, 1 << file.range.bits)),
                    &bounds.and_then(|(sql_type, (min, _))| bound_text(min, sql_type)),
                    &bounds.and_then(|(sql_type, (_, max))| bound_text(max, sql_type)),
                    &arrangement.reclusterings,
                ]);
            }
        }
        Ok(listing)
    }

    /// A row for each table that a policy is on, or else one with none. Only its owner sees its body.
    fn policies(&self) -> Listing {
        let mut listing = Listing::new(POLICY_COLUMNS);
        let (catalog, tables) = (self.environment.catalog, self.visible_tables());
        for schema in catalog.children(self.environment.database, Kind::Schema) {
            for policy in
                [Kind::MaskingPolicy, Kind::RowPolicy].into_iter().flat_map(|kind| catalog.children(schema.id, kind))
            {
                let uses = tables
                    .iter()
                    .flat_map(|(schema, table)| table.protections().iter().map(move |each| (schema, table, each)));
                let mut uses: Vec<_> = uses.filter(|(.., each)| each.policy == policy.id).map(Some).collect();
                uses.extend((uses.is_empty() && self.rights().may_see(policy)).then_some(None));
                for each in uses {
                    let columns = each.map(|(_, table, each)| {
                        let names = table.column_names();
                        each.columns
                            .iter()
                            .filter_map(|id| Some(names.iter().find(|it| it.0 == *id)?.1))
                            .collect::<Vec<_>>()
                    });
                    listing.add(&[
                        &schema.name,
                        &policy.name,
                        &policy.kind().to_string(),
                        &self.environment.role_name(policy.owner),
                        &policy.as_view().filter(|_| self.rights().owns(policy)).map(|body| &body.query),
                        &each.map(|it| &it.0.name),
                        &each.map(|it| &it.1.name),
                        &columns,
                    ]);
                }
            }
        }
        listing
    }

    /// The object and column that a source is now. Its object is absent for a stage, or if nothing has taken its place.
    fn resolved(&self, source: &SourceName) -> (Option<&'a Arc<Object>>, Vec<String>) {
        let catalog = self.environment.catalog;
        let by_name = || {
            let mut steps = source.path.iter().zip([Kind::Database, Kind::Schema, Kind::Table]);
            catalog.get(steps.try_fold(ROOT, |parent, (name, kind)| Some(catalog.find(parent, kind, name)?.id))?)
        };
        let own = catalog.get(source.object);
        let renamed = own.and_then(|own| Some(own.column_names().into_iter().find(|it| it.0 == source.column_id)?.1));
        let object = own.or_else(by_name);
        let mut names = object.map_or(source.path.clone(), |object| self.full_name(object));
        names.push(renamed.unwrap_or(&source.column).into());
        (object, names)
    }

    fn lineage_closure(&self) -> Result<Listing> {
        let mut edges = BTreeMap::<Vec<String>, BTreeSet<(Vec<String>, &str)>>::new();
        let is_visible = |object: &Object| self.rights().may_see(object) && !self.is_temporary(object);
        for target in
            self.environment.catalog.objects().filter(|it| it.kind().namespace() == Kind::Table && is_visible(it))
        {
            let lineage =
                target.as_view().map(|view| &view.lineage).or(target.as_table().map(|table| &*table.data.lineage));
            let columns = target.column_names();
            for each in lineage.into_iter().flatten() {
                let column = each.column.map(|id| columns.iter().find(|it| it.0 == id).map(|it| it.1.to_owned()));
                let (source, from) = self.resolved(&each.source);
                if column != Some(None) && source.is_none_or(|source| is_visible(source) && source.id != target.id) {
                    edges.entry(from).or_default().insert((
                        self.full_name(target).into_iter().chain(column.flatten()).collect(),
                        &each.operation,
                    ));
                }
            }
        }
        let mut listing = Listing::new(LINEAGE_COLUMNS);
        for source in edges.keys() {
            let (mut seen, mut waiting) = (HashSet::new(), VecDeque::from([(source, 1)]));
            while let Some((from, distance)) = waiting.pop_front() {
                // What decides a table's rows bears on all that is made from any of its columns.
                let next = edges
                    .range(from.clone()..)
                    .take_while(|(other, _)| other.starts_with(from))
                    .flat_map(|(_, targets)| targets);
                for (target, operation) in next.filter(|each| seen.insert(*each)) {
                    let [from, to] = [source, target]
                        .map(|names| [0, 1, 2, 3].map(|at| names.get(at).filter(|name| !name.is_empty())));
                    listing.add(&[
                        &from[0], &from[1], &from[2], &from[3], &to[0], &to[1], &to[2], &to[3], operation, &distance,
                    ]);
                    waiting.push_back((target, distance + 1));
                }
            }
            if listing.rows.len() > MAX_LINEAGE_ROWS {
                bail!(ProgramLimitExceeded, "the lineage has more than {MAX_LINEAGE_ROWS} paths");
            }
        }
        Ok(listing)
    }
}
