//! Running plans on workers.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytesize::ByteSize;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExt, DistributedMetricsFormat, RouteTasksEvent, RouteTasksEventResponse,
    rewrite_distributed_plan_with_metrics,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use staddle_catalog::{Error, Object, Result, SqlState, bail, format};
use staddle_engine::Codec;
use staddle_engine::error::ForClient;
use staddle_planner::{
    Cost, Distributed, Explanation, Options, Query, Unloading, Write, distribute, distribute_unload, distribute_write,
};
use staddle_storage::manifest::Manifest;
use staddle_storage::stage::PartReport;
use staddle_worker::QUERY_HEADER;
use tonic::codegen::http::{HeaderMap, HeaderValue};

use crate::Coordinator;
use crate::admission::{Room, Ticket};
use crate::membership::Assignment;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The pauses before each new attempt, while the loss of a worker is noticed.
const RETRY_DELAYS_MS: [u64; 4] = [50, 200, 500, 2000];
/// A stage that a limit made needless never starts, and never reports.
const METRICS_WAIT: Duration = Duration::from_secs(3);

/// How far a sender can run ahead of its reader, on each connection between stages.
const EXCHANGE_BUFFER_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Query(&'a Query),
    Write(&'a Write),
    Unload(&'a Unloading),
}

/// A plan that has begun to give rows.
pub struct Running {
    pub batches: Batches,
    plan: Distributed,
    started: Instant,
}

pub struct Written {
    pub manifest: Manifest,
    /// How many rows it added, changed or removed.
    pub rows: u64,
    pub removes_a_row_twice: bool,
    pub reports: Vec<PartReport>,
}

pub struct Executor<'a> {
    pub coordinator: &'a Coordinator,
    /// Not needed by a query that no worker runs.
    pub warehouse: Result<Arc<Object>>,
    pub max_bytes_scanned: Option<ByteSize>,
    pub options: Options,
}

impl Executor<'_> {
    fn warehouse(&self) -> Result<&Object> {
        self.warehouse.as_deref().map_err(Error::clone)
    }

    /// The warehouse's cluster of this number, or its last.
    async fn workers(&self, cluster: usize) -> Result<Assignment> {
        let mut clusters = self.coordinator.clusters(self.warehouse()?).await?;
        Ok(clusters.swap_remove(cluster.min(clusters.len() - 1)))
    }

    async fn plan(&self, work: Work<'_>, cluster: usize) -> Result<(Distributed, Option<Assignment>)> {
        if let Work::Query(query) = work
            && !query.needs_workers()
        {
            return Ok((distribute(query.clone(), None, self.options)?, None));
        }
        let workers = self.workers(cluster).await?;
        let plan = match work {
            Work::Query(query) => distribute(query.clone(), Some(&workers.cluster), self.options),
            Work::Write(write) => distribute_write(write, &workers.cluster, self.options),
            Work::Unload(unloading) => distribute_unload(unloading, &workers.cluster, self.options),
        };
        Ok((plan?, Some(workers)))
    }

    pub async fn explain(&self, work: Work<'_>) -> Result<Explanation> {
        Ok(Explanation::new(&self.plan(work, 0).await?.0, None))
    }

    async fn admit(&self, cost: Cost) -> Result<Ticket> {
        let (warehouse, scanned) = (self.warehouse()?, ByteSize(cost.scanned_bytes as u64));
        if let Some(limit) = self.max_bytes_scanned.filter(|limit| scanned > *limit) {
            bail!(ProgramLimitExceeded, "the statement would scan {scanned}, and max_bytes_scanned is {limit}");
        }
        let rooms = || {
            let definition = self.coordinator.state_of(warehouse)?.0;
            let room = |workers: Assignment| Room {
                slots: definition.concurrency.into(),
                memory_bytes: workers.memory_bytes as f64,
            };
            Ok(self.coordinator.workers.clusters(&warehouse.name, &definition).into_iter().map(room).collect())
        };
        self.coordinator.admission.of(warehouse.id).admit(cost, rooms).await
    }

    /// If a worker is lost before anything can have reached the client, starts again on those that remain.
    pub async fn start(&self, work: Work<'_>) -> Result<Running> {
        for delay in RETRY_DELAYS_MS {
            match self.attempt(work).await {
                Err(error) if error.state == SqlState::ConnectionFailure => {
                    tokio::time::sleep(Duration::from_millis(delay)).await
                }
                outcome => return outcome,
            }
        }
        self.attempt(work).await
    }

    async fn attempt(&self, work: Work<'_>) -> Result<Running> {
        let started = Instant::now();
        let (mut plan, mut workers) = self.plan(work, 0).await?;
        let ticket = if workers.is_some() { Some(self.admit(plan.cost).await?) } else { None };
        if let Some(ticket) = ticket.as_ref().filter(|ticket| ticket.cluster > 0 || ticket.has_waited)
            && Some(self.workers(ticket.cluster).await?.urls) != workers.as_ref().map(|planned| planned.urls.clone())
        {
            (plan, workers) = self.plan(work, ticket.cluster).await?;
        }
        let mut rest = plan.plan.execute(0, self.context(workers)?).for_client()?.map(ForClient::for_client).fuse();
        let first: Vec<RecordBatch> = match work {
            Work::Query(_) => rest.try_next().await?.into_iter().collect(),
            Work::Write(_) | Work::Unload(_) => rest.by_ref().try_collect().await?,
        };
        ticket.iter().for_each(Ticket::give_up_slot);
        // The stream owns the ticket until it ends or is dropped.
        let end = futures::stream::once(async move { drop(ticket) }).filter_map(|()| std::future::ready(None));
        Ok(Running { batches: futures::stream::iter(first).map(Ok).chain(rest).chain(end).boxed(), plan, started })
    }

    fn context(&self, workers: Option<Assignment>) -> Result<Arc<TaskContext>> {
        static RUNTIME: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(Arc::default);
        static CONFIG: LazyLock<SessionConfig> = LazyLock::new(SessionConfig::new);
        let mut config = CONFIG.clone();
        if let Some(Assignment { urls, embedded, .. }) = workers {
            let query = HeaderValue::from_str(&uuid::Uuid::new_v4().to_string()).map_err(Error::internal)?;
            let mut headers = HeaderMap::new();
            headers.insert(QUERY_HEADER, query);
            config.set_distributed_passthrough_headers(headers).for_client()?;
            config.set_distributed_channel_resolver(self.coordinator.channels.clone());
            config.set_distributed_user_codec(Codec);
            config.set_distributed_worker_connection_buffer_budget_bytes(EXCHANGE_BUFFER_BYTES).for_client()?;
            // On one machine, copying is far cheaper than compressing.
            if urls.iter().all(|url| url.host_str() == Some("127.0.0.1")) {
                config.set_distributed_compression(None).for_client()?;
            }
            config.set_distributed_metrics_collection(self.options.analyze).for_client()?;
            config.set_distributed_route_tasks_handler(move |stage: RouteTasksEvent<'_>| {
                Some(Ok(RouteTasksEventResponse::new(urls[..stage.task_count].to_vec())))
            });
            embedded.into_iter().for_each(|worker| config.set_distributed_local_worker_context(worker));
        }
        let runtime = Arc::clone(&RUNTIME);
        Ok(Arc::new(TaskContext::new(
            None,
            String::new(),
            config,
            Default::default(),
            Default::default(),
            Default::default(),
            Default::default(),
            runtime,
        )))
    }
}

impl Running {
    /// What a write's workers wrote.
    pub async fn written(&mut self) -> Result<Written> {
        let (mut parts, mut counts, mut reports) = (Vec::<Manifest>::new(), [0; 2], Vec::new());
        while let Some(batch) = self.batches.try_next().await? {
            for encoded in batch.column(0).as_binary::<i32>().iter().flatten() {
                parts.push(format::decode(encoded, "a worker's list of files")?);
            }
            for encoded in batch.column(3).as_binary::<i32>().iter().flatten() {
                reports.extend(format::decode::<Vec<PartReport>>(encoded, "a worker's report of a load")?);
            }
            for (count, column) in counts.iter_mut().zip(&batch.columns()[1..]) {
                *count += column.as_primitive::<Int64Type>().values().iter().sum::<i64>() as u64;
            }
        }
        let manifest = Manifest::merge(&parts.iter().collect::<Vec<_>>())?;
        let removes_a_row_twice = manifest.deletions.values().map(|deletions| deletions.rows).sum::<u64>() < counts[1];
        Ok(Written { manifest, rows: counts[0], removes_a_row_twice, reports })
    }

    /// Runs to the end, and describes the run.
    pub async fn explain(mut self) -> Result<Explanation> {
        while self.batches.try_next().await?.is_some() {}
        let elapsed = self.started.elapsed();
        let measured =
            rewrite_distributed_plan_with_metrics(Arc::clone(&self.plan.plan), DistributedMetricsFormat::Aggregated);
        Ok(match tokio::time::timeout(METRICS_WAIT, measured).await {
            Ok(measured) => Explanation::new(&self.plan, Some((&measured.for_client()?, elapsed))),
            Err(_) => Explanation::new(&self.plan, None),
        })
    }
}
