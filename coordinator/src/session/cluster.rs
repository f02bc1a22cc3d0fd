//! What a session sees of warehouses and coordinators.

use std::sync::Arc;

use staddle_catalog::{Catalog, Kind, Object, Power, Privilege, ROOT, Result, Rights, bail, error};
use staddle_planner::{Listing, WAREHOUSE_COLUMNS, WORKER_COLUMNS, lacks};

use super::Session;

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

    pub(super) fn coordinators(&self) -> Listing {
        let (status, mut listing) =
            (self.coordinator.metadata.status(), Listing::new("id:int8 address is_leader:bool"));
        status.members.iter().for_each(|(id, address)| listing.add(&[id, address, &(status.leader == Some(*id))]));
        listing
    }

    pub(super) fn workers(&self, catalog: &Catalog, rights: &Rights) -> Listing {
        let mut listing = Listing::new(WORKER_COLUMNS);
        let visible = catalog.children(ROOT, Kind::Warehouse).filter(|it| rights.may_see(it));
        visible.for_each(|warehouse| self.coordinator.workers.list(&warehouse.name, &mut listing));
        listing
    }

    /// As they are now, whatever the transaction's snapshot.
    pub(super) fn warehouses(&self, rights: &Rights) -> Listing {
        let mut listing = Listing::new(WAREHOUSE_COLUMNS);
        let catalog = self.coordinator.metadata.latest();
        for object in catalog.children(ROOT, Kind::Warehouse).filter(|it| rights.may_see(it)) {
            let (Some(warehouse), usage) = (object.as_warehouse(), catalog.usage(object.id)) else { continue };
            let load = self.coordinator.admission.of(object.id).load();
            let workers = self.coordinator.workers.count_in(&object.name).running(usage);
            let state = match (usage.clusters, workers) {
                (0, _) => "SUSPENDED",
                (_, 0) => "RESUMING",
                _ => "STARTED",
            };
            listing.add(&[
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
                // On a quiet warehouse it would tell what pruning left of a table with hidden rows.
                &rights.may(Privilege::Operate, object).then_some(usage.bytes_scanned + load.unreported.bytes_scanned),
            ]);
        }
        listing
    }

    async fn require_superuser(&self, action: &str) -> Result<()> {
        self.coordinator.metadata.catch_up().await?;
        if !self.identity(&self.coordinator.metadata.latest())?.rights.has(Power::Superuser) {
            return Err(error!(InsufficientPrivilege, "only a superuser may {action}")
                .detail("It needs the SUPERUSER attribute."));
        }
        Ok(())
    }

    /// Gives the command tag.
    pub(super) async fn collect(&mut self) -> Result<String> {
        self.require_superuser("run the collector").await?;
        // It would wait for itself.
        if self.transaction().view().is_some() || !self.cursors.is_empty() {
            bail!(
                ActiveSqlTransaction,
                "the collector cannot run in a transaction that has read, or beside an open cursor"
            );
        }
        self.coordinator.collect().await.map(|deleted| format!("COLLECT {deleted}"))
    }

    pub(super) async fn drop_coordinator(&self, address: &str) -> Result<()> {
        let metadata = &self.coordinator.metadata;
        self.require_superuser("drop a coordinator").await?;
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
