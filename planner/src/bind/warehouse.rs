//! Defining warehouses.

use staddle_catalog::{Change, DEFAULT_WAREHOUSE, Definition, Kind, Object, Result, Warehouse, bail};

use super::Binder;
use crate::parse::{MAX_WORKERS, WarehouseOptions};

const AUTO_SUSPEND_SECONDS: u32 = 600;

fn changed(old: Warehouse, options: &WarehouseOptions) -> Result<Definition> {
    let min_clusters = options.min_clusters.unwrap_or(old.min_clusters);
    let new = Warehouse {
        workers: options.workers.unwrap_or(old.workers),
        min_clusters,
        max_clusters: options.max_clusters.unwrap_or(old.max_clusters.max(min_clusters)),
        auto_suspend_seconds: options.auto_suspend_seconds.unwrap_or(old.auto_suspend_seconds),
        auto_resume: options.auto_resume.unwrap_or(old.auto_resume),
        concurrency: options.concurrency.unwrap_or(old.concurrency),
    };
    if new.min_clusters > new.max_clusters {
        bail!(InvalidParameterValue, "MIN_CLUSTER_COUNT cannot be more than MAX_CLUSTER_COUNT");
    }
    if new.workers.checked_mul(new.max_clusters).is_none_or(|workers| workers > MAX_WORKERS) {
        bail!(ProgramLimitExceeded, "a warehouse cannot have more than {MAX_WORKERS} workers in all its clusters");
    }
    Ok(Definition::Warehouse(new))
}

/// Workers know their warehouse by its name, and sessions start in the default one.
pub fn check_warehouse_is_free(object: &Object, is_renamed: bool) -> Result<()> {
    match object.kind() {
        Kind::Warehouse if is_renamed => bail!(FeatureNotSupported, "a warehouse cannot be renamed"),
        Kind::Warehouse if object.name == DEFAULT_WAREHOUSE => {
            bail!(ObjectInUse, "the default warehouse cannot be dropped")
        }
        _ => Ok(()),
    }
}

impl Binder<'_> {
    pub(super) fn create_warehouse(&mut self, object: &Object, options: &WarehouseOptions) -> Result<()> {
        Warehouse::check_name(&object.name)?;
        let definition =
            changed(Warehouse { auto_suspend_seconds: AUTO_SUSPEND_SECONDS, ..Warehouse::ALWAYS_ON }, options)?;
        let switch = Change::Switch { warehouse: object.id, is_on: !options.starts_suspended };
        self.define([Change::Create(object.with(definition)), switch]);
        Ok(())
    }

    pub(super) fn alter_warehouse(
        &mut self,
        object: &Object,
        old: Warehouse,
        options: &WarehouseOptions,
    ) -> Result<()> {
        changed(old, options).map(|definition| self.replace(object.with(definition)))
    }
}
