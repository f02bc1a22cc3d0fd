//! When to compact a table or refresh a materialized view, and where.
//!
//! The leader does one job at a time, on the warehouse that last wrote to the table. It never resumes a warehouse or
//! keeps one awake. What it remembers only saves looking again, so a new leader starts afresh.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use staddle_catalog::{Catalog, DEFAULT_WAREHOUSE, Error, History, Kind, Object, ObjectId, ROOT, SqlState, Table};

use crate::session::{Session, Settings};
use crate::{Coordinator, FIRST_NAME};

const TICK: Duration = Duration::from_secs(1);
/// A table that never falls quiet is looked at this often.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// After a refresh, for each second that it took.
const REST_PER_REFRESH: u32 = 4;

struct Watch {
    state: u64,
    /// When it first differed from the state that needed nothing.
    unsettled: Option<Instant>,
    not_before: Instant,
    retry: Duration,
    /// How many times in a row it has given way to a user.
    yields: usize,
}

/// Changes whenever there may be something new to do for it.
fn state_of(catalog: &Catalog, object: &Object, table: &Table) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    (object.revision, &table.cluster_by, table.data.writes, table.data.edits).hash(&mut hasher);
    let (mut unvisited, mut seen) = (object.dependencies(), HashSet::new());
    unvisited.extend(table.data.contents.iter().flat_map(|contents| &contents.basis).map(|basis| basis.table));
    while let Some(id) = unvisited.pop() {
        if let Some(source) = catalog.get(id).filter(|_| seen.insert(id)) {
            (id, source.revision, source.as_table().map(Table::stamp)).hash(&mut hasher);
            unvisited.extend(source.dependencies());
        }
    }
    hasher.finish()
}

impl Coordinator {
    pub(crate) async fn keep_up_tables(self: &Arc<Self>) -> Infallible {
        let mut watches = HashMap::<ObjectId, Watch>::new();
        loop {
            tokio::time::sleep(TICK).await;
            let _ = self.choose_cluster_keys().await;
            let catalog = self.metadata.latest();
            watches.retain(|id, _| self.metadata.is_leader() && catalog.get(*id).is_some());
            for object in catalog.objects().filter(|_| self.metadata.is_leader()) {
                let Some(table) = object.as_table().filter(|it| !it.is_upkeep_suspended) else { continue };
                let (state, now) = (state_of(&catalog, object, table), Instant::now());
                let watch = watches.entry(object.id).or_insert(Watch {
                    state: 0,
                    unsettled: None,
                    not_before: now,
                    retry: FIRST_RETRY,
                    yields: 0,
                });
                let is_quiet = std::mem::replace(&mut watch.state, state) == state;
                watch.unsettled = watch.unsettled.or((!is_quiet).then_some(now));
                if watch.unsettled.is_some_and(|since| is_quiet || now - since >= LONGEST_WAIT)
                    && now >= watch.not_before
                {
                    self.look_after(&catalog, object, watch).await;
                }
            }
        }
    }

    async fn look_after(self: &Arc<Self>, catalog: &Catalog, object: &Arc<Object>, watch: &mut Watch) {
        let Some(mut session) = self.background_session(catalog, object) else { return };
        let (id, started, yields) = (object.id, Instant::now(), std::mem::take(&mut watch.yields));
        // In a task, whose panic is its own.
        let outcome =
            tokio::spawn(async move { session.look_after(id, yields).await }).await.map_err(Error::internal).flatten();
        match outcome {
            Ok(has_more) => {
                let rest = if object.kind() == Kind::MaterializedView { REST_PER_REFRESH } else { 0 };
                (watch.not_before, watch.retry) = (Instant::now() + started.elapsed() * rest, FIRST_RETRY);
                watch.unsettled = watch.unsettled.filter(|_| has_more);
            }
            Err(error) if error.state == SqlState::SerializationFailure => {
                (watch.not_before, watch.yields) = (Instant::now() + started.elapsed() * REST_PER_REFRESH, yields + 1)
            }
            Err(error) => {
                // The message could quote a value.
                tracing::warn!(
                    table = object.name,
                    code = error.state.code(),
                    "upkeep failed, and will be tried again"
                );
                tracing::debug!(%error);
                (watch.not_before, watch.retry) = (Instant::now() + watch.retry, LONGEST_RETRY.min(watch.retry * 2));
            }
        }
    }

    /// `None` while no warehouse that would do is running.
    fn background_session(self: &Arc<Self>, catalog: &Catalog, object: &Object) -> Option<Session> {
        let contents = object.as_table()?.data.contents.as_deref();
        let writer = catalog.history(object.id).and_then(History::latest).and_then(|it| catalog.get(it.warehouse));
        let others = catalog.children(ROOT, Kind::Warehouse).filter(|_| object.is_journal());
        let is_running =
            |it: &&Arc<Object>| catalog.usage(it.id).clusters > 0 && self.workers.count_in(&it.name).all > 0;
        let warehouse = writer
            .into_iter()
            .chain(catalog.find(ROOT, Kind::Warehouse, DEFAULT_WAREHOUSE))
            .chain(others)
            .find(is_running)?;
        let mut settings = Settings::default();
        settings.set("warehouse", &warehouse.name).ok()?;
        settings.set("TimeZone", contents.map_or("UTC", |contents| &contents.zone)).ok()?;
        let database = catalog.get(object.parent).map_or(ROOT, |schema| schema.parent);
        Some(Session::in_background(
            Arc::clone(self),
            catalog.find(ROOT, Kind::Role, FIRST_NAME)?.id,
            database,
            settings,
        ))
    }
}
