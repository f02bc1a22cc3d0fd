//! Running the fragments that datafusion-distributed delivers.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedExt, WorkerQueryContext, WorkerSessionBuilder};
use staddle_catalog::{Result, error};
use staddle_engine::Codec;
use staddle_engine::error::ForClient;
use staddle_engine::runtime::WorkerStorage;
use staddle_storage::bucket::Bucket;
use staddle_storage::read::{CacheSize, PartitionReader};

use crate::Channels;
use crate::memory::QueryPool;
use crate::queries::Queries;

/// Tells which fragments belong to one query.
pub const QUERY_HEADER: &str = "staddle-query";

// Shares of the memory limit. The rest is for batches in flight and the allocator's slack.
const CACHE_SHARE: f64 = 0.5;
const QUERY_SHARE: f64 = 0.35;
/// The program itself and the disk cache's buffers, which come out of the cache's share.
const PROGRAM_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub disk_cache_bytes: u64,
}

pub struct Worker {
    pub fragments: datafusion_distributed::Worker,
    pub queries: Queries,
    pub cores: usize,
    /// For queries, apart from caches.
    pub memory_bytes: u64,
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) channels: Channels,
}

impl Worker {
    /// Keeps its cache and spilled rows under `folder`.
    pub async fn open(bucket: Arc<Bucket>, folder: &Path, limits: Limits, channels: Channels) -> Result<Self> {
        let folder = folder.join("staddle-scratch");
        let lock = lock_folder(&folder)?;
        let [cache, spill] = ["cache", "spill"].map(|name| folder.join(name));
        for leftovers in [&cache, &spill] {
            let _ = std::fs::remove_dir_all(leftovers);
            std::fs::create_dir_all(leftovers)
                .map_err(|cause| error!(IoError, "cannot make \"{}\": {cause}", leftovers.display()))?;
        }
        let share = |share: f64| (limits.memory_bytes as f64 * share) as usize;
        let size = CacheSize {
            memory_bytes: share(CACHE_SHARE) - PROGRAM_BYTES.min(share(CACHE_SHARE) / 4),
            disk_bytes: limits.disk_cache_bytes as usize,
        };
        let storage = WorkerStorage {
            reader: PartitionReader::open(Arc::clone(&bucket), &cache, size).await?,
            bucket: Arc::clone(&bucket),
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(QueryPool::new(share(QUERY_SHARE), cores)))
            .with_temp_file_path(spill)
            .build_arc()
            .for_client()?;
        let queries = Queries::default();
        let sessions = Sessions {
            template: session_template(Arc::clone(&runtime)),
            storage: Arc::new(storage),
            channels: channels.clone(),
            queries: queries.clone(),
            _lock: lock,
        };
        let fragments = datafusion_distributed::Worker::from_session_builder(sessions).with_runtime_env(runtime);
        Ok(Self { fragments, queries, cores, memory_bytes: share(QUERY_SHARE) as u64, bucket, channels })
    }
}

fn lock_folder(folder: &Path) -> Result<File> {
    let lock = std::fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let lock = lock.map_err(|cause| error!(IoError, "cannot make \"{}\": {cause}", folder.display()))?;
    lock.try_lock().map_err(|_| {
        error!(ObjectInUse, "another worker is using \"{}\"", folder.display())
            .hint("Give each worker its own --data-dir.")
    })?;
    Ok(lock)
}

struct Sessions {
    template: SessionState,
    storage: Arc<WorkerStorage>,
    channels: Channels,
    queries: Queries,
    /// Held for as long as fragments can run.
    _lock: File,
}

#[async_trait]
impl WorkerSessionBuilder for Sessions {
    async fn build_session_state(
        &self,
        WorkerQueryContext { mut builder, headers }: WorkerQueryContext,
    ) -> DataFusionResult<SessionState> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let runtime = self.queries.runtime_of(header(QUERY_HEADER).unwrap_or_default(), &self.storage);
        let config = builder.config().take().unwrap_or_default().with_extension(runtime);
        let mut state = self.template.clone();
        *state.config_mut() =
            config.with_distributed_user_codec(Codec).with_distributed_channel_resolver(self.channels.clone());
        Ok(state)
    }
}

/// Only what decoding a plan looks up by name: all of DataFusion's functions and rules take longer than a small query.
fn session_template(runtime: Arc<RuntimeEnv>) -> SessionState {
    SessionStateBuilder::new()
        .with_config(SessionConfig::new().with_create_default_catalog_and_schema(false))
        .with_runtime_env(runtime)
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .with_aggregate_functions(staddle_engine::aggregate::all().to_vec())
        .with_window_functions(staddle_engine::aggregate::window_functions())
        .build()
}
