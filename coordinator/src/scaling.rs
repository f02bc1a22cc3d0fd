//! Growing, shrinking, suspending and metering warehouses.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::mem::take;
use std::time::{Duration, Instant};

use staddle_catalog::{
    Activity, Catalog, Kind, Object, ObjectId, ROOT, Result, Scaling, Usage, Warehouse, bail, error,
};

use crate::journals::UsageRecord;
use crate::membership::Assignment;
use crate::metadata::now_micros;
use crate::{Coordinator, Starter};

const TICK: Duration = Duration::from_millis(500);
const METER_INTERVAL: Duration = Duration::from_secs(60);
const EXTRA_CLUSTER_IDLE_SECONDS: u32 = 60;
/// How long a statement waits for a worker that an operator must start, and for one that is being started.
const WORKER_WAIT: Duration = Duration::from_secs(10);
const RESUME_WAIT: Duration = Duration::from_secs(300);
/// Once the first of a cluster's workers has come, for the others.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

/// By the warehouse's name.
pub type WantedWorkers = BTreeMap<String, usize>;

pub fn wanted_workers(catalog: &Catalog) -> WantedWorkers {
    let count = |object: &Object| {
        object.as_warehouse().map_or(0, |it| usize::from(it.workers) * usize::from(catalog.usage(object.id).clusters))
    };
    catalog.children(ROOT, Kind::Warehouse).map(|object| (object.name.clone(), count(object))).collect()
}

/// How long its last cluster may be idle, if it is ever stopped.
fn idle_limit(warehouse: &Warehouse, usage: Usage) -> Option<Duration> {
    let suspension = Some(warehouse.auto_suspend_seconds).filter(|seconds| *seconds > 0 && usage.clusters > 0);
    let extra = (usage.clusters > warehouse.min_clusters).then_some(EXTRA_CLUSTER_IDLE_SECONDS);
    suspension.into_iter().chain(extra).min().map(|seconds| Duration::from_secs(seconds.into()))
}

/// What this coordinator remembers of a warehouse between ticks.
struct Watch {
    demand: u64,
    demand_since: Instant,
    ticked: Instant,
    reported: Instant,
}

impl Coordinator {
    /// Its clusters, of which there is at least one. It is resumed if need be.
    pub(crate) async fn clusters(&self, warehouse: &Object) -> Result<Vec<Assignment>> {
        let patience = if self.starter == Starter::Operator { WORKER_WAIT } else { RESUME_WAIT };
        let (started, mut joined, mut stragglers_since) = (Instant::now(), self.workers.changes(), None);
        for round in 0.. {
            let (definition, usage) = self.state_of(warehouse)?;
            if usage.clusters == 0 && !definition.auto_resume {
                bail!(ObjectNotInPrerequisiteState, "warehouse \"{}\" is suspended", warehouse.name);
            }
            let clusters = self.workers.clusters(&warehouse.name, &definition);
            if usage.clusters == 0 {
                self.metadata
                    .scale(Scaling::Report(warehouse.id, Activity { wanted_clusters: 1, ..Default::default() }))
                    .await?;
            }
            if let Some(first) = clusters.first() {
                let is_whole = round == 0 || first.urls.len() >= definition.workers.into();
                if is_whole || stragglers_since.get_or_insert_with(Instant::now).elapsed() > STRAGGLER_WAIT {
                    return Ok(clusters);
                }
            } else if started.elapsed() > patience {
                break;
            }
            self.admission
                .of(warehouse.id)
                .unreported(|activity| activity.busy_clusters = activity.busy_clusters.max(1));
            let _ = tokio::time::timeout(TICK, joined.changed()).await;
        }
        Err(error!(InsufficientResources, "warehouse \"{}\" has no workers", warehouse.name).hint(match self.starter {
            Starter::Operator => "Start one with staddle worker.",
            _ => "None could be started. See the server's log.",
        }))
    }

    pub(crate) fn state_of(&self, warehouse: &Object) -> Result<(Warehouse, Usage)> {
        let catalog = self.metadata.latest();
        let definition = catalog.get(warehouse.id).and_then(|object| object.as_warehouse());
        Ok((*definition.ok_or_else(|| Kind::Warehouse.missing(&warehouse.name))?, catalog.usage(warehouse.id)))
    }

    pub(crate) async fn keep_scaling(&self) -> Infallible {
        let mut watches = HashMap::<ObjectId, Watch>::new();
        loop {
            tokio::time::sleep(TICK).await;
            let (catalog, now) = (self.metadata.latest(), Instant::now());
            watches.retain(|id, _| catalog.get(*id).is_some());
            self.admission.retain(|id| catalog.get(id).is_some());
            for warehouse in catalog.children(ROOT, Kind::Warehouse) {
                let new = Watch { demand: 0, demand_since: now, ticked: now, reported: now };
                if let Err(error) = self.tick(warehouse, watches.entry(warehouse.id).or_insert(new)).await {
                    tracing::debug!(warehouse = warehouse.name, %error, "a warehouse was not scaled");
                }
            }
        }
    }

    async fn tick(&self, warehouse: &Object, watch: &mut Watch) -> Result<()> {
        let ((definition, usage), now) = (self.state_of(warehouse)?, Instant::now());
        let (limit, is_leader) = (idle_limit(&definition, usage), self.metadata.is_leader());
        if usage.demand != watch.demand || !is_leader || limit.is_none() {
            (watch.demand, watch.demand_since) = (usage.demand, now);
        }
        let (workers, elapsed) =
            (self.workers.count_in(&warehouse.name).running(usage), now - std::mem::replace(&mut watch.ticked, now));
        let due = self.admission.of(warehouse.id).unreported(|activity| {
            activity.worker_millis += if is_leader { elapsed.as_millis() as u64 * workers as u64 } else { 0 };
            // A warehouse that cannot change its size needs no entry in the log for each busy moment.
            let can_grow = usage.clusters > 0 && usage.clusters < definition.max_clusters;
            activity.wanted_clusters *= u16::from(can_grow);
            activity.busy_clusters *= u16::from(limit.is_some());
            let is_urgent = activity.wanted_clusters > 0 || activity.busy_clusters > 0;
            let is_due = is_urgent || now - watch.reported > METER_INTERVAL && *activity != Activity::default();
            is_due.then(|| take(activity))
        });
        if let Some(activity) = due {
            watch.reported = now;
            self.report(warehouse, activity).await?;
        }
        // The extra tick lets the other coordinators' reports arrive.
        if limit.is_some_and(|limit| now - watch.demand_since >= limit + TICK) {
            self.metadata.scale(Scaling::Shrink { warehouse: warehouse.id, demand: watch.demand }).await?;
        }
        Ok(())
    }

    async fn report(&self, warehouse: &Object, activity: Activity) -> Result<()> {
        if activity.worker_millis + activity.bytes_scanned > 0 {
            self.journals.add_usage(UsageRecord {
                micros: now_micros(),
                warehouse: (warehouse.id, warehouse.name.clone()),
                activity,
            });
        }
        self.metadata.scale(Scaling::Report(warehouse.id, activity)).await
    }

    /// What has been metered so far.
    pub(crate) async fn report_usage(&self) -> Result<()> {
        for warehouse in self.metadata.latest().children(ROOT, Kind::Warehouse) {
            let metered = |it: &mut Activity| Activity {
                worker_millis: take(&mut it.worker_millis),
                bytes_scanned: take(&mut it.bytes_scanned),
                ..Activity::default()
            };
            let activity = self.admission.of(warehouse.id).unreported(metered);
            if activity != Activity::default() {
                self.report(warehouse, activity).await?;
            }
        }
        Ok(())
    }
}
