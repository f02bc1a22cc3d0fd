//! The frame that makes each of our operators a DataFusion plan node.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::DistributedTaskContext;
use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use staddle_storage::BATCH_ROWS;

use crate::codec::Packed;
use crate::compute::Compute;
use crate::error::{ForClient, ForDataFusion, from_panic};
use crate::group::HashAggregate;
use crate::join::{HashJoin, OwnShare};
use crate::kept::{KeepRows, KeptRows, With};
use crate::rounds::{RoundRows, Rounds};
use crate::route::Route;
use crate::runtime::QueryRuntime;
use crate::scan::{Series, StageScan, TableScan, Unnest, Values};
use crate::sort::{Sieve, Sort};
use crate::turns::{TURN, pause_after};
use crate::unload::Unload;
use crate::window::{HeldRows, MovingWindow, RunningWindow, WindowTotals};
use crate::write::TableWrite;

pub type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Rows that could as well be on disk may fill this much of the pool. The rest is for tables.
const SPARE_SHARE: f64 = 0.6;

macro_rules! operators {
    ($($name:ident),*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Operator { $($name(Arc<$name>),)* }

        impl Operator {
            fn name(&self) -> &'static str {
                match self { $(Self::$name(_) => stringify!($name),)* }
            }

            fn execute(&self, run: Run) -> Result<Batches> {
                match self { $(Self::$name(operator) => Arc::clone(operator).execute(run),)* }
            }
        }

        $(impl From<$name> for Operator {
            fn from(operator: $name) -> Self {
                Self::$name(Arc::new(operator))
            }
        })*
    };
}
operators!(
    Compute,
    HashAggregate,
    HashJoin,
    HeldRows,
    KeepRows,
    KeptRows,
    MovingWindow,
    OwnShare,
    Packed,
    RoundRows,
    Rounds,
    Route,
    RunningWindow,
    Series,
    Sieve,
    Sort,
    StageScan,
    TableScan,
    TableWrite,
    Unload,
    Unnest,
    Values,
    WindowTotals,
    With
);

/// One partition's run of an operator.
#[derive(Clone)]
pub(crate) struct Run {
    pub inputs: Vec<Plan>,
    pub schema: SchemaRef,
    pub partition: usize,
    pub partitions: usize,
    /// Time spent in this operator itself.
    pub busy: Time,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
    shared: Arc<OnceLock<Arc<dyn Any + Send + Sync>>>,
}

impl Run {
    pub fn input(&self, input: usize, partition: usize) -> Result<Batches> {
        let batches = self.inputs[input].execute(partition, Arc::clone(&self.context)).for_client()?;
        Ok(batches.map(ForClient::for_client).boxed())
    }

    /// Runs an input of one partition again, with nothing left over from its earlier runs.
    pub fn input_afresh(&self, input: usize, runtime: QueryRuntime) -> Result<Batches> {
        let config = self.context.session_config().clone().with_extension(Arc::new(runtime));
        let plan = reset_plan_states(Arc::clone(&self.inputs[input])).for_client()?;
        let batches = plan.execute(0, task_context(config, self.context.runtime_env())).for_client()?;
        Ok(batches.map(ForClient::for_client).boxed())
    }

    /// The state that this operator's partitions share. The first to ask makes it.
    pub fn shared<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        Arc::clone(self.shared.get_or_init(|| Arc::new(make()))).downcast().expect("an operator shares one type")
    }

    /// Work that is done once, for all the partitions. Its outcome is freed when the last has finished with it.
    pub fn once<T, F>(&self, work: impl FnOnce(Self) -> F) -> Result<Shared<BoxFuture<'static, Result<T>>>>
    where
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let handles = self.shared(|| Mutex::new(vec![work(self.detached()).boxed().shared(); self.partitions]));
        handles.lock().pop().ok_or_else(|| Error::internal("an operator's partition ran twice"))
    }

    /// Consumes each partition of an input in a task of its own.
    pub async fn on_every_thread<T, F>(&self, input: usize, consume: impl Fn(Batches) -> Result<F>) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let count = self.inputs[input].output_partitioning().partition_count();
        if count == 1 {
            return Ok(vec![consume(self.input(input, 0)?)?.await?]);
        }
        let mut tasks = Vec::new();
        for partition in 0..count {
            let task = SpawnedTask::spawn(consume(self.input(input, partition)?)?);
            tasks.push(async { task.join_unwind().await.map_err(Error::internal)? });
        }
        futures::future::try_join_all(tasks).await
    }

    /// A copy that can be kept in the shared state without making a cycle.
    pub fn detached(&self) -> Self {
        Self { shared: Arc::default(), ..self.clone() }
    }

    pub fn runtime(&self) -> Result<Arc<QueryRuntime>> {
        self.context.session_config().get_extension().ok_or_else(|| Error::internal("only workers can reach storage"))
    }

    /// Its position among the query's workers.
    pub fn worker(&self) -> usize {
        DistributedTaskContext::from_ctx(&self.context).task_index
    }

    /// How many run its stage.
    pub fn workers(&self) -> usize {
        DistributedTaskContext::from_ctx(&self.context).task_count
    }

    /// Has the scans in an input that is needed later start on their first requests to a remote bucket.
    pub fn read_ahead(&self, input: usize) {
        let Some(runtime) = self.runtime().ok().filter(|runtime| runtime.storage.bucket.is_remote()) else { return };
        let mut unvisited = vec![&self.inputs[input]];
        while let Some(plan) = unvisited.pop() {
            if let Some(node @ OperatorExec { operator: Operator::TableScan(scan), .. }) = plan.downcast_ref() {
                node.shared.get_or_init(|| Arc::new(scan.started_early(&runtime, node.partitions())));
            }
            unvisited.extend(plan.children());
        }
    }

    pub fn counter(&self, name: &'static str) -> Count {
        MetricBuilder::new(&self.metrics).counter(name, self.partition)
    }

    pub fn reserve_memory(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.context.memory_pool())
    }

    pub fn has_spare_memory(&self, bytes: usize) -> bool {
        let pool = self.context.memory_pool();
        match pool.memory_limit() {
            MemoryLimit::Finite(limit) => (pool.reserved() + bytes) as f64 <= limit as f64 * SPARE_SHARE,
            _ => true,
        }
    }

    /// It has no name, and so goes when it is closed.
    pub fn spill_file(&self) -> std::io::Result<std::fs::File> {
        let folder = self.context.runtime_env().disk_manager.temp_dir_paths().pop();
        tempfile::tempfile_in(folder.unwrap_or_else(std::env::temp_dir))
    }

    pub fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        batch(&self.schema, columns, rows)
    }
}

/// For running a plan, which looks no function up by name.
pub fn task_context(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    let (scalar, higher_order, aggregate, window) = Default::default();
    Arc::new(TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime))
}

/// The row count matters when there are no columns.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options).for_client()
}

/// The same rows, in batches of the usual size.
pub(crate) fn in_batches(rows: RecordBatch) -> Batches {
    let starts = futures::stream::iter((0..rows.num_rows()).step_by(BATCH_ROWS));
    starts.map(move |start| Ok(rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start)))).boxed()
}

#[derive(Debug)]
pub struct OperatorExec {
    pub(crate) operator: Operator,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    shared: Arc<OnceLock<Arc<dyn Any + Send + Sync>>>,
}

impl OperatorExec {
    pub fn plan(operator: impl Into<Operator>, inputs: Vec<Plan>, schema: SchemaRef, partitions: usize) -> Plan {
        let operator = operator.into();
        let ordering = match &operator {
            Operator::Sort(sort) => sort.ordering(&schema),
            Operator::HeldRows(_) => inputs[0].output_ordering().cloned(),
            _ => None,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema, ordering),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let (metrics, shared) = Default::default();
        Arc::new(Self { operator, inputs, properties: Arc::new(properties), metrics, shared })
    }

    pub(crate) fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(Self::plan(self.operator.clone(), inputs, self.schema(), self.partitions()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let run = Run {
            inputs: self.inputs.clone(),
            schema: self.schema(),
            partition,
            partitions: self.partitions(),
            busy: MetricBuilder::new(&self.metrics).elapsed_compute(partition),
            context,
            metrics: self.metrics.clone(),
            shared: Arc::clone(&self.shared),
        };
        let operator = self.operator.clone();
        let batches = async move { operator.execute(run) }.try_flatten_stream();
        let batches = batches.try_filter(move |batch| {
            rows.add(batch.num_rows());
            let has_rows = batch.num_rows() > 0;
            pause_after(TURN).map(move |()| has_rows)
        });
        // A task that died of a panic would look like the end of its rows to whoever reads them.
        let batches =
            AssertUnwindSafe(batches).catch_unwind().map(|batch| batch.map_err(from_panic).flatten().for_datafusion());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
