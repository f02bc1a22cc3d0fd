//! What Prometheus is told. It needs no login, so it has counts and warehouses' names, and nothing else.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use staddle_catalog::{Kind, ROOT};

use crate::Coordinator;
use crate::journals::QueryRecord;

type Label = [(&'static str, String); 1];

pub struct Metrics {
    statements: Family<[(&'static str, &'static str); 1], Counter>,
    seconds: Histogram,
    scanned_bytes: Counter,
    cache_hits: Counter,
    pub failed_logins: Counter,
    pub refreshes: Counter,
    pub files_compacted: Counter,
    pub files_collected: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let (statements, scanned_bytes, cache_hits, failed_logins, refreshes, files_compacted, files_collected) =
            Default::default();
        let seconds = Histogram::new(exponential_buckets(0.001, 4.0, 12));
        Self {
            statements,
            seconds,
            scanned_bytes,
            cache_hits,
            failed_logins,
            refreshes,
            files_compacted,
            files_collected,
        }
    }
}

impl Metrics {
    pub fn count(&self, record: &QueryRecord) {
        self.statements.get_or_create(&[("status", record.status)]).inc();
        self.seconds.observe(record.duration.as_secs_f64());
        // Anyone can read this, and what pruning leaves tells of hidden values.
        self.scanned_bytes.inc_by(if record.is_restricted { 0 } else { record.bytes_scanned });
        self.cache_hits.inc_by(record.is_from_cache.into());
    }
}

impl Coordinator {
    pub(crate) fn metrics_text(&self) -> String {
        let (metrics, mut registry, catalog) =
            (&self.metrics, Registry::with_prefix("staddle"), self.metadata.latest());
        registry.register("statements", "Statements that have ended", metrics.statements.clone());
        registry.register("statement_seconds", "How long they took", metrics.seconds.clone());
        for (name, help, counter) in [
            ("scanned_bytes", "Of the columns read, in the files that pruning left", &metrics.scanned_bytes),
            ("result_cache_hits", "Queries answered from the result cache", &metrics.cache_hits),
            ("failed_logins", "Wrong passwords and tokens", &metrics.failed_logins),
            ("view_refreshes", "Of materialized views, in the background", &metrics.refreshes),
            ("files_compacted", "Files rewritten in the background", &metrics.files_compacted),
            ("files_collected", "Unused files deleted", &metrics.files_collected),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, value) in [
            ("sessions", "Open on this coordinator", self.backends.count() as i64),
            ("is_leader", "Whether this coordinator leads", self.metadata.is_leader().into()),
            ("is_ready", "Whether queries can run", self.obstacle().is_none().into()),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        }
        let families = [
            ("workers", "That have joined"),
            ("running", "Statements, from this coordinator"),
            ("queued", "Statements, on this coordinator"),
        ];
        for (position, (name, help)) in families.into_iter().enumerate() {
            let family = Family::<Label, Gauge>::default();
            for warehouse in catalog.children(ROOT, Kind::Warehouse) {
                let load = self.admission.of(warehouse.id).load();
                let value = [self.workers.count_in(&warehouse.name).all, load.running, load.queued][position];
                family.get_or_create(&[("warehouse", warehouse.name.clone())]).set(value as i64);
            }
            registry.register(format!("warehouse_{name}"), help, family);
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
