//! Recording statements, accesses and usage.
//!
//! Records wait in memory, and are written every few seconds as a file of a table that only `system` shows. The log
//! gets a pointer to each file and none of its text. Compaction, the collector and restores treat it as any table.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, Float64Array, Int64Array, StringViewArray, TimestampMicrosecondArray,
};
use parking_lot::Mutex;
use staddle_catalog::{
    Activity, Append, Author, Change, Column, Definition, Error, Kind, MICROS_PER_DAY, Object, ObjectId, ROOT, Result,
};
use staddle_engine::values::json::choose_shredder;
use staddle_planner::{Access, Journal};
use staddle_storage::deletion::Deletions;
use staddle_storage::manifest::{Manifest, MicroPartition};
use staddle_storage::stats::ColumnStats;
use staddle_storage::types::list_array;
use staddle_storage::write::{Layout, TableWriter};
use uuid::Uuid;

use crate::Coordinator;
use crate::metadata::now_micros;
use crate::pins::Pin;

const STORE_INTERVAL: Duration = Duration::from_secs(5);
/// While records cannot be stored, later ones are dropped past this.
const MAX_WAITING_BYTES: usize = 128 << 20;
const RECORD_BYTES: usize = 400;

/// Who did something. The ids decide who may see the record.
#[derive(Clone, Default)]
pub struct Actor {
    pub user: (ObjectId, String),
    pub role: (ObjectId, String),
}

#[derive(Default)]
pub struct QueryRecord {
    pub id: Uuid,
    pub started_micros: i64,
    pub duration: Duration,
    pub text: String,
    pub tag: String,
    pub actor: Actor,
    pub database: String,
    pub warehouse: Option<String>,
    pub status: &'static str,
    pub error: Option<(&'static str, Option<String>)>,
    pub rows: u64,
    pub bytes_scanned: u64,
    pub partitions: [u64; 2],
    /// Shuffled, then spilled.
    pub bytes_moved: [u64; 2],
    pub is_from_cache: bool,
    pub is_restricted: bool,
    pub profile: Option<String>,
}

pub struct AccessRecord {
    pub micros: i64,
    pub query: Option<Uuid>,
    pub actor: Actor,
    pub access: Access,
    pub has_succeeded: bool,
}

pub struct UsageRecord {
    pub micros: i64,
    pub warehouse: (ObjectId, String),
    pub activity: Activity,
}

#[derive(Default)]
struct Waiting {
    queries: Vec<QueryRecord>,
    accesses: Vec<AccessRecord>,
    usage: Vec<UsageRecord>,
    bytes: usize,
}

#[derive(Default)]
pub struct Journals {
    waiting: Mutex<Waiting>,
    /// What is being stored, or has yet to be after a failure.
    taken: tokio::sync::Mutex<Option<Waiting>>,
    /// Shared by the statements that are over and only wait for their workers' metrics.
    pub measuring: Arc<tokio::sync::RwLock<()>>,
}

impl Journals {
    fn add(&self, bytes: usize, add: impl FnOnce(&mut Waiting)) {
        let mut waiting = self.waiting.lock();
        waiting.bytes += RECORD_BYTES + bytes;
        if waiting.bytes <= MAX_WAITING_BYTES {
            add(&mut waiting);
        }
    }

    pub fn add_query(&self, record: QueryRecord) {
        self.add(record.text.len() + record.profile.as_ref().map_or(0, String::len), |waiting| {
            waiting.queries.push(record)
        });
    }

    pub fn add_access(&self, record: AccessRecord) {
        self.add(32 * record.access.columns.len(), |waiting| waiting.accesses.push(record));
    }

    pub fn add_usage(&self, record: UsageRecord) {
        self.add(0, |waiting| waiting.usage.push(record));
    }
}

/// Makes a journal's columns from its records.
struct Columns<'a, R>(&'a [R]);

impl<'a, R> Columns<'a, R> {
    fn texts<T: AsRef<str>>(&self, value: impl Fn(&'a R) -> Option<T>) -> ArrayRef {
        Arc::new(self.0.iter().map(value).collect::<StringViewArray>())
    }

    fn counts(&self, value: impl Fn(&R) -> u64) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(self.0.iter().map(|record| value(record) as i64)))
    }

    fn floats(&self, value: impl Fn(&R) -> f64) -> ArrayRef {
        Arc::new(Float64Array::from_iter_values(self.0.iter().map(value)))
    }

    fn flags(&self, value: impl Fn(&R) -> bool) -> ArrayRef {
        Arc::new(self.0.iter().map(|record| Some(value(record))).collect::<BooleanArray>())
    }

    fn instants(&self, value: impl Fn(&R) -> i64) -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from_iter_values(self.0.iter().map(value)).with_timezone("UTC"))
    }

    fn ids(&self, value: impl Fn(&R) -> Option<Uuid>) -> Result<ArrayRef> {
        let ids =
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(self.0.iter().map(value), size_of::<Uuid>() as i32);
        Ok(Arc::new(ids.map_err(Error::internal)?))
    }
}

impl Waiting {
    fn count(&self, journal: Journal) -> usize {
        [self.queries.len(), self.accesses.len(), self.usage.len()][journal as usize]
    }

    /// In the order in which the journal declares them.
    fn columns(&self, journal: Journal) -> Result<Vec<ArrayRef>> {
        let (queries, accesses, usage) = (Columns(&self.queries), Columns(&self.accesses), Columns(&self.usage));
        Ok(match journal {
            Journal::Queries => vec![
                queries.instants(|it| it.started_micros),
                queries.ids(|it| Some(it.id))?,
                queries.texts(|it| Some(&it.text)),
                queries.texts(|it| Some(&it.tag)),
                queries.texts(|it| Some(&it.actor.user.1)),
                queries.texts(|it| Some(&it.actor.role.1)),
                queries.texts(|it| Some(&it.database)),
                queries.texts(|it| it.warehouse.as_ref()),
                queries.texts(|it| Some(it.status)),
                queries.texts(|it| it.error.as_ref().map(|error| error.0)),
                queries.texts(|it| it.error.as_ref()?.1.as_ref()),
                queries.floats(|it| it.duration.as_micros() as f64 / 1e3),
                queries.counts(|it| it.rows),
                queries.counts(|it| it.bytes_scanned),
                queries.counts(|it| it.partitions[0]),
                queries.counts(|it| it.partitions[1]),
                queries.counts(|it| it.bytes_moved[0]),
                queries.counts(|it| it.bytes_moved[1]),
                queries.flags(|it| it.is_from_cache),
                queries.texts(|it| it.profile.as_ref()),
                queries.counts(|it| it.actor.user.0.into()),
                queries.counts(|it| it.actor.role.0.into()),
                queries.flags(|it| it.is_restricted),
            ],
            Journal::Accesses => {
                let lists = || self.accesses.iter().map(|it| &it.access.columns);
                let names = Arc::new(StringViewArray::from_iter_values(lists().flatten()));
                vec![
                    accesses.instants(|it| it.micros),
                    accesses.ids(|it| it.query)?,
                    accesses.texts(|it| Some(&it.actor.user.1)),
                    accesses.texts(|it| Some(&it.actor.role.1)),
                    accesses.texts(|it| Some(it.access.action)),
                    accesses.texts(|it| Some(it.access.kind.to_string())),
                    accesses.texts(|it| Some(it.access.path.join("."))),
                    list_array(arrow::buffer::OffsetBuffer::from_lengths(lists().map(Vec::len)), names, None),
                    accesses.texts(|it| it.access.detail.as_ref()),
                    accesses.flags(|it| it.has_succeeded),
                    accesses.counts(|it| it.actor.user.0.into()),
                    accesses.counts(|it| it.actor.role.0.into()),
                ]
            }
            Journal::Usage => vec![
                usage.instants(|it| it.micros),
                usage.texts(|it| Some(&it.warehouse.1)),
                usage.floats(|it| it.activity.worker_millis as f64 / 1e3),
                usage.counts(|it| it.activity.bytes_scanned),
                usage.counts(|it| it.warehouse.0.into()),
            ],
        })
    }
}

impl Coordinator {
    pub(crate) async fn create_journals(&self) -> Result<()> {
        let mut changes = Vec::new();
        for journal in Journal::ALL.into_iter().filter(|journal| self.journal(*journal).is_err()) {
            let definition = Definition::Table(journal.table());
            changes.push(Change::Create(Object::new(self.metadata.new_id().await?, ROOT, journal.name(), definition)));
        }
        if changes.is_empty() { Ok(()) } else { self.metadata.commit(changes).await }
    }

    fn journal(&self, journal: Journal) -> Result<Arc<Object>> {
        self.metadata
            .latest()
            .find(ROOT, Kind::Table, journal.name())
            .cloned()
            .ok_or_else(|| Kind::Table.missing(journal.name()))
    }

    pub(crate) async fn keep_storing_records(self: &Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(STORE_INTERVAL).await;
            if let Err(error) = self.store_records().await {
                tracing::warn!(%error, "the history of queries and accesses was not stored");
            }
        }
    }

    /// So that a query of a journal sees what has happened on any coordinator that answers.
    pub(crate) async fn store_all_records(self: &Arc<Self>) {
        let _ = self.report_usage().await;
        drop(self.journals.measuring.write().await);
        let others = self.other_coordinators();
        let _ = tokio::join!(
            self.store_records(),
            futures::future::join_all(others.iter().map(|it| self.store_records_at(it)))
        );
    }

    pub(crate) async fn store_records(self: &Arc<Self>) -> Result<()> {
        // In a task, so that a caller who gives up leaves no doubt about what was stored.
        let coordinator = Arc::clone(self);
        let store = async move {
            let mut taken = coordinator.journals.taken.lock().await;
            for _ in 0..1 + usize::from(taken.is_some()) {
                let records = taken.get_or_insert_with(|| std::mem::take(&mut coordinator.journals.waiting.lock()));
                coordinator.store(records).await?;
                *taken = None;
            }
            Ok(())
        };
        tokio::spawn(store).await.map_err(Error::internal)?
    }

    async fn store(self: &Arc<Self>, records: &Waiting) -> Result<()> {
        if records.bytes > MAX_WAITING_BYTES {
            tracing::error!("some history was lost, because too much was waiting to be stored");
        }
        let (pin, mut written) = (self.metadata.pin(), Vec::new());
        for journal in Journal::ALL.into_iter().filter(|journal| records.count(*journal) > 0) {
            let object = self.journal(journal)?;
            let columns: Vec<Column> = journal.table().columns;
            let layout = Layout {
                folder: object.folder(),
                columns,
                key: Vec::new(),
                range_bits: 0,
                sorted_by: Vec::new(),
                inline_bytes: 0,
            };
            let mut writer = TableWriter::new(Arc::clone(&self.bucket), layout, choose_shredder);
            writer.write(&records.columns(journal)?).await?;
            written.push((object, writer.finish().await?));
        }
        self.append_to_journals(&pin, written).await
    }

    async fn append_to_journals(self: &Arc<Self>, pin: &Pin, written: Vec<(Arc<Object>, Manifest)>) -> Result<()> {
        let (tables, mut changes) = (Vec::from_iter(written.iter().map(|(object, _)| object.id)), Vec::new());
        for (object, manifest) in written {
            let removes_rows = !manifest.deletions.is_empty();
            let manifest = self.manifests.write(&object.folder(), manifest, rand::random()).await?;
            changes.push(Change::Append(Append { table: object.id, manifest, removes_rows, is_load: false }));
        }
        if !changes.is_empty() {
            self.metadata.commit_from(Some(pin), changes, Author::default()).await?;
        }
        tables.into_iter().for_each(|table| self.after_append(table));
        Ok(())
    }

    /// Takes out the files whose every record is past its journal's retention.
    pub(crate) async fn expire_records(self: &Arc<Self>) -> Result<()> {
        let (pin, mut emptied) = (self.metadata.pin(), Vec::new());
        for journal in Journal::ALL {
            let (object, horizon) =
                (self.journal(journal)?, now_micros() - i64::from(journal.retention_days()) * MICROS_PER_DAY);
            let manifest = self.manifests.read(object.as_table().map_or(&[], |table| &table.data.manifests)).await?;
            let is_old = |file: &&Arc<MicroPartition>| {
                file.columns
                    .values()
                    .next()
                    .and_then(ColumnStats::integer_bounds)
                    .is_some_and(|(_, latest)| latest < horizon.into())
            };
            let deletions: BTreeMap<_, _> =
                manifest.partitions.iter().filter(is_old).map(|it| (it.file.id, Deletions::all_of(&it.file))).collect();
            emptied.extend(
                (!deletions.is_empty()).then(|| (Arc::clone(&object), Manifest { deletions, ..Manifest::default() })),
            );
        }
        self.append_to_journals(&pin, emptied).await
    }
}
