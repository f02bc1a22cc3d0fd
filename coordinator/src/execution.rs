//! Running plans on workers.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytesize::ByteSize;
use datafusion::common::runtime::SpawnedTask;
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
use staddle_engine::operator::task_context;
use staddle_engine::rounds::Rounds;
use staddle_engine::runtime::Reports;
use staddle_planner::{
    Cost, Distributed, Explanation, Options, Query, SmallRounds, Unloading, Write, distribute, distribute_rounds,
    distribute_unload, distribute_write,
};
use staddle_proto::QueryName;
use staddle_proto::progress_client::ProgressClient;
use staddle_storage::manifest::Manifest;
use staddle_worker::{QUERY_HEADER, TRACE_HEADER};
use tonic::codegen::http::{HeaderMap, HeaderValue};

use crate::Coordinator;
use crate::admission::{Room, Ticket};
use crate::membership::Assignment;
use crate::session::Recording;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The pauses before each new attempt, while the loss of a worker is noticed.
const RETRY_DELAYS_MS: [u64; 4] = [50, 200, 500, 2000];
/// A stage that a limit made needless never starts, and never reports.
const METRICS_WAIT: Duration = Duration::from_secs(3);

const PROGRESS_INTERVAL: Duration = Duration::from_millis(400);
/// How far a sender can run ahead of its reader, on each connection between stages.
const EXCHANGE_BUFFER_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Query(&'a Query),
    Write(&'a Write),
    Rounds { rounds: &'a SmallRounds, limits: Rounds, inline_bytes: usize },
    Unload(&'a Unloading),
}

/// What one attempt tells the next.
#[derive(Default)]
struct Turn {
    had_company: bool,
    needs_all_memory: bool,
}

/// A plan that has begun to give rows.
pub struct Running {
    pub batches: Batches,
    plan: Arc<Distributed>,
    started: Instant,
}

pub struct Written {
    pub manifest: Manifest,
    /// How many rows it added, changed or removed.
    pub rows: u64,
    pub removes_a_row_twice: bool,
    pub reports: Reports,
}

pub struct Executor<'a> {
    pub coordinator: &'a Coordinator,
    /// Not needed by a query that no worker runs.
    pub warehouse: Result<Arc<Object>>,
    pub max_bytes_scanned: Option<ByteSize>,
    pub options: Options,
    pub recording: Option<&'a Arc<Recording>>,
    /// Upkeep, which neither queues nor wakes a warehouse.
    pub is_background: bool,
}

impl Executor<'_> {
    fn warehouse(&self) -> Result<&Object> {
        self.warehouse.as_deref().map_err(Error::clone)
    }

    /// The warehouse's cluster of this number, or its last.
    async fn workers(&self, cluster: usize) -> Result<Assignment> {
        let warehouse = self.warehouse()?;
        let mut clusters = match self.is_background {
            true => self.coordinator.workers.clusters(&warehouse.name, &self.coordinator.state_of(warehouse)?.0),
            false => self.coordinator.clusters(warehouse).await?,
        };
        if clusters.is_empty() {
            bail!(InsufficientResources, "warehouse \"{}\" has no workers", warehouse.name);
        }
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
            Work::Rounds { rounds, limits, inline_bytes } => {
                distribute_rounds(rounds, limits, inline_bytes, &workers.cluster, self.options)
            }
            Work::Unload(unloading) => distribute_unload(unloading, &workers.cluster, self.options),
        };
        Ok((plan?, Some(workers)))
    }

    pub async fn explain(&self, work: Work<'_>) -> Result<Explanation> {
        Ok(Explanation::new(&self.plan(work, 0).await?.0, None))
    }

    async fn admit(&self, cost: Cost) -> Result<Ticket> {
        // What pruning leaves would tell of the values that a policy hides.
        let is_restricted = self.recording.is_some_and(|recording| recording.is_restricted());
        let scanned = ByteSize(if is_restricted { cost.unpruned_bytes } else { cost.scanned_bytes } as u64);
        if let Some(limit) = self.max_bytes_scanned.filter(|limit| scanned > *limit) {
            let amount = if is_restricted { "too much".into() } else { scanned.to_string() };
            bail!(ProgramLimitExceeded, "the statement would scan {amount}, and max_bytes_scanned is {limit}");
        }
        let warehouse = self.warehouse()?;
        let rooms = || {
            let definition = self.coordinator.state_of(warehouse)?.0;
            let room = |workers: Assignment| Room {
                slots: definition.concurrency.into(),
                memory_bytes: workers.memory_bytes as f64,
            };
            Ok(self.coordinator.workers.clusters(&warehouse.name, &definition).into_iter().map(room).collect())
        };
        let show = |is_queued| self.recording.inspect(|it| it.backend.doing.lock().is_queued = is_queued);
        show(true);
        let ticket = self.coordinator.admission.of(warehouse.id).admit(cost, rooms).await;
        show(false);
        ticket
    }

    /// Keeps the session's progress up to date, until it is dropped.
    fn follow(&self, query: &str, workers: &Assignment, row_groups: u64) -> Option<SpawnedTask<()>> {
        let (backend, name) = (Arc::clone(&self.recording?.backend), query.to_owned());
        let (channels, urls, embedded) =
            (self.coordinator.channels.clone(), workers.urls.clone(), workers.queries.clone());
        let mut counts = vec![0; urls.len()];
        Some(SpawnedTask::spawn(async move {
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                for (url, count) in urls.iter().zip(&mut counts) {
                    let ask = async {
                        ProgressClient::new(channels.shared(url.as_str()).ok()?)
                            .row_groups(QueryName { name: name.clone() })
                            .await
                            .ok()
                    };
                    let now = if let Some(queries) = &embedded {
                        queries.row_groups_of(&name)
                    } else {
                        ask.await.map_or(0, |it| it.get_ref().count)
                    };
                    *count = now.max(*count);
                }
                backend.doing.lock().progress =
                    (row_groups > 0).then(|| (counts.iter().sum::<u64>() as f64 / row_groups as f64).min(1.0));
            }
        }))
    }

    /// If a worker is lost before anything can have reached the client, starts again on those that remain.
    /// Memory is refused to whoever asks next, so one that ran out of it beside others gets a turn of its own.
    pub async fn start(&self, work: Work<'_>) -> Result<Running> {
        let mut turn = Turn::default();
        for delay in RETRY_DELAYS_MS {
            match self.attempt(work, &mut turn).await {
                Err(error) if error.state == SqlState::OutOfMemory && turn.had_company && !turn.needs_all_memory => {
                    turn.needs_all_memory = true
                }
                Err(error) if error.state == SqlState::ConnectionFailure => {
                    tokio::time::sleep(Duration::from_millis(delay)).await
                }
                outcome => return outcome,
            }
        }
        self.attempt(work, &mut turn).await
    }

    async fn attempt(&self, work: Work<'_>, turn: &mut Turn) -> Result<Running> {
        let started = Instant::now();
        let (mut plan, mut workers) = self.plan(work, 0).await?;
        let cost = match turn.needs_all_memory {
            true => Cost { values: f64::INFINITY, held_bytes: f64::INFINITY, ..plan.cost },
            false => plan.cost,
        };
        let ticket = if workers.is_some() && !self.is_background { Some(self.admit(cost).await?) } else { None };
        if let Some(ticket) = ticket.as_ref().filter(|ticket| ticket.cluster > 0 || ticket.has_waited)
            && Some(self.workers(ticket.cluster).await?.urls) != workers.as_ref().map(|planned| planned.urls.clone())
        {
            (plan, workers) = self.plan(work, ticket.cluster).await?;
        }
        let (plan, query) = (Arc::new(plan), uuid::Uuid::new_v4().to_string());
        let recording = self.recording.filter(|_| workers.is_some()).cloned();
        recording
            .iter()
            .zip(self.warehouse.as_ref())
            .for_each(|(recording, warehouse)| recording.note_plan(&plan, warehouse));
        self.coordinator.upkeep.votes.cast(&plan.filterings);
        let follower = workers
            .as_ref()
            .filter(|_| plan.cost.is_long())
            .and_then(|workers| self.follow(&query, workers, plan.cost.row_groups));
        let mut rest = plan
            .plan
            .execute(0, self.context(workers, &query, plan.is_measured)?)
            .for_client()?
            .map(ForClient::for_client)
            .fuse();
        let first: Result<Vec<RecordBatch>> = match work {
            Work::Query(_) => rest.try_next().await.map(Vec::from_iter),
            Work::Write(_) | Work::Rounds { .. } | Work::Unload(_) => rest.by_ref().try_collect().await,
        };
        let first = first.inspect_err(|_| turn.had_company = ticket.as_ref().is_some_and(Ticket::had_company))?;
        ticket.iter().for_each(Ticket::give_up_slot);
        // The stream owns the ticket until it ends or is dropped.
        let measurable = recording.filter(|_| plan.is_measured).map(|recording| (recording, Arc::clone(&plan)));
        let end = futures::stream::once(async move {
            drop((ticket, follower));
            measurable.into_iter().for_each(|(recording, plan)| recording.measure(plan, started.elapsed()));
        });
        let end = end.filter_map(|()| std::future::ready(None));
        Ok(Running { batches: futures::stream::iter(first).map(Ok).chain(rest).chain(end).boxed(), plan, started })
    }

    fn context(&self, workers: Option<Assignment>, query: &str, is_measured: bool) -> Result<Arc<TaskContext>> {
        static RUNTIME: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(Arc::default);
        static CONFIG: LazyLock<SessionConfig> = LazyLock::new(SessionConfig::new);
        let mut config = CONFIG.clone();
        if let Some(Assignment { urls, embedded, .. }) = workers {
            let mut headers = HeaderMap::new();
            for (name, value) in
                [(QUERY_HEADER, Some(query)), (TRACE_HEADER, self.recording.and_then(|it| it.trace_header.as_deref()))]
            {
                value
                    .map(HeaderValue::from_str)
                    .transpose()
                    .map_err(Error::internal)?
                    .map(|value| headers.insert(name, value));
            }
            config.set_distributed_passthrough_headers(headers).for_client()?;
            config.set_distributed_channel_resolver(self.coordinator.channels.clone());
            config.set_distributed_user_codec(Codec);
            config.set_distributed_worker_connection_buffer_budget_bytes(EXCHANGE_BUFFER_BYTES).for_client()?;
            // On one machine, copying is far cheaper than compressing.
            if urls.iter().all(|url| url.host_str() == Some("127.0.0.1")) {
                config.set_distributed_compression(None).for_client()?;
            }
            config.set_distributed_metrics_collection(is_measured).for_client()?;
            config.set_distributed_route_tasks_handler(move |stage: RouteTasksEvent<'_>| {
                Some(Ok(RouteTasksEventResponse::new(urls[..stage.task_count].to_vec())))
            });
            embedded.into_iter().for_each(|worker| config.set_distributed_local_worker_context(worker));
        }
        Ok(task_context(config, Arc::clone(&RUNTIME)))
    }
}

impl Running {
    /// What a write's workers wrote.
    pub async fn written(&mut self) -> Result<Written> {
        let (mut parts, mut counts, mut reports) = (Vec::<Manifest>::new(), [0; 2], Reports::default());
        while let Some(batch) = self.batches.try_next().await? {
            for encoded in batch.column(0).as_binary::<i32>().iter().flatten() {
                parts.push(format::decode(encoded, "a worker's list of files")?);
            }
            for encoded in batch.column(3).as_binary::<i32>().iter().flatten() {
                let Reports { parts, rounds } = format::decode(encoded, "a worker's report of a write")?;
                reports.parts.extend(parts);
                reports.rounds = reports.rounds.or(rounds);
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
        measured(&self.plan, self.started.elapsed(), METRICS_WAIT).await
    }
}

/// Of a plan that has run. Without figures, if its workers have not sent them within `wait`.
pub async fn measured(plan: &Distributed, elapsed: Duration, wait: Duration) -> Result<Explanation> {
    let measured = rewrite_distributed_plan_with_metrics(Arc::clone(&plan.plan), DistributedMetricsFormat::Aggregated);
    Ok(match tokio::time::timeout(wait, measured).await {
        Ok(measured) => Explanation::new(plan, Some((&measured.for_client()?, elapsed))),
        Err(_) => Explanation::new(plan, None),
    })
}
