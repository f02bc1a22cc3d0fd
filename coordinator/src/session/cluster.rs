//! What a session sees of warehouses and coordinators.

use std::sync::Arc;

use staddle_catalog::SqlType::{self, Bool, Float8, Int4, Int8, Text};
use staddle_catalog::{Kind, Object, Power, Privilege, ROOT, Result, bail, error};
use staddle_planner::lacks;

use super::{Rows, Session};

const WAREHOUSE_COLUMNS: [(&str, SqlType); 12] = [
    ("name", Text),
    ("state", Text),
    ("workers", Int4),
    ("min_cluster_count", Int4),
    ("max_cluster_count", Int4),
    ("auto_suspend", Int8),
    ("started_clusters", Int4),
    ("running_workers", Int4),
    ("running", Int4),
    ("queued", Int4),
    ("worker_seconds", Float8),
    ("bytes_scanned", Int8),
];

impl Session {
    /// The one that its statements run on.
    pub(super) fn warehouse(&self) -> Result<Arc<Object>> {
        let (latest, name) = (self.coordinator.metadata.latest(), self.settings.warehouse());
        let warehouse = latest.find(ROOT, Kind::Warehouse, name).ok_or_else(|| Kind::Warehouse.missing(name))?;
        // The role may be one that the open transaction has made.
        let catalog = self.transaction.as_ref().and_then(|transaction| transaction.view()).unwrap_or(&latest);
        if !self.identity(catalog)?.rights.may(Privilege::Usage, warehouse) {
            return Err(lacks(Privilege::Usage, warehouse));
        }
        Ok(Arc::clone(warehouse))
    }

    /// What `SHOW name` gives, unless the name is a setting's.
    pub(super) async fn listing(&self, name: &str) -> Result<Option<Rows>> {
        let metadata = &self.coordinator.metadata;
        Some(match name {
            "all" => Rows::shown(
                [("name", Text), ("setting", Text)],
                self.settings.all().into_iter().map(<[String; 2]>::from),
            ),
            "warehouses" => metadata.catch_up().await.and_then(|()| self.warehouses()),
            "pipes" => metadata.catch_up().await.and_then(|()| self.pipes()),
            "coordinators" => {
                let status = metadata.status();
                let row = |(id, address): (&u64, &String)| {
                    [id.to_string(), address.clone(), (status.leader == Some(*id)).to_string()]
                };
                Rows::shown([("id", Int8), ("address", Text), ("is_leader", Bool)], status.members.iter().map(row))
            }
            _ => return Ok(None),
        })
        .transpose()
    }

    fn warehouses(&self) -> Result<Rows> {
        let catalog = self.coordinator.metadata.latest();
        let rights = self.identity(&catalog)?.rights;
        let row = |object: &Arc<Object>| {
            let (warehouse, usage) = (object.as_warehouse()?, catalog.usage(object.id));
            let (load, workers) =
                (self.coordinator.admission.of(object.id).load(), self.coordinator.workers.count_in(&object.name));
            let workers = if usage.clusters == 0 { workers.processes } else { workers.all };
            let state = match (usage.clusters, workers) {
                (0, _) => "SUSPENDED",
                (_, 0) => "RESUMING",
                _ => "STARTED",
            };
            let values: [&dyn ToString; 12] = [
                &object.name,
                &state,
                &warehouse.workers,
                &warehouse.min_clusters,
                &warehouse.max_clusters,
                &warehouse.auto_suspend_seconds,
                &usage.clusters,
                &workers,
                &load.running,
                &load.queued,
                &((usage.worker_millis + load.unreported.worker_millis) as f64 / 1e3),
                &(usage.bytes_scanned + load.unreported.bytes_scanned),
            ];
            rights.may(Privilege::Usage, object).then(|| values.map(ToString::to_string))
        };
        Rows::shown(WAREHOUSE_COLUMNS, catalog.children(ROOT, Kind::Warehouse).filter_map(row))
    }

    pub(super) async fn drop_coordinator(&self, address: &str) -> Result<()> {
        let metadata = &self.coordinator.metadata;
        metadata.catch_up().await?;
        if !self.identity(&metadata.latest())?.rights.has(Power::Superuser) {
            bail!(InsufficientPrivilege, "only a superuser may drop a coordinator");
        }
        let status = metadata.status();
        let found = status.members.iter().find(|(_, known)| *known == address.trim_end_matches('/'));
        let (&id, _) = found.ok_or_else(|| error!(UndefinedObject, "coordinator \"{address}\" does not exist"))?;
        if id == status.id {
            bail!(ObjectInUse, "a coordinator must be dropped through another");
        }
        let others = status.members.iter().filter(|(other, _)| **other != id);
        let answers =
            futures::future::join_all(others.map(|(id, address)| self.coordinator.answers(*id, address))).await;
        if answers.iter().filter(|answers| **answers).count() * 2 <= answers.len() {
            bail!(ObjectInUse, "too few of the other coordinators answer for them to have a majority");
        }
        metadata.log.remove_member(id).await.map_err(|outcome| metadata.unanswered(outcome))
    }
}
