//! Moving rows between workers, which is where stages end, and between threads.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{
    BroadcastExec, NetworkBoundary, NetworkBroadcastExec, NetworkCoalesceExec, NetworkShuffleExec, Stage,
};
use staddle_catalog::Result;
use staddle_engine::error::ForClient;
use staddle_engine::operator::{OperatorExec, Plan};
use staddle_engine::route::{Route, Spread};

use super::{Placement, Planner, Rows};
use crate::explain::{BROADCAST, GATHER, SHUFFLE};
use crate::plans::{column, display_name};

/// Merges a worker's partitions, in no order.
pub(super) fn one_partition(rows: Rows) -> Rows {
    let merged = (rows.partitions() > 1).then(|| Arc::new(CoalescePartitionsExec::new(Arc::clone(&rows.plan))) as Plan);
    Rows { plan: merged.unwrap_or(rows.plan), ..rows }
}

pub(super) fn columns_of(rows: &Rows) -> Vec<Expr> {
    rows.plan.schema().fields().iter().map(|field| column(field.name())).collect()
}

pub(super) fn physical_column(rows: &Rows, name: &str) -> Result<Arc<dyn PhysicalExpr>> {
    Ok(Arc::new(Column::new(name, rows.position(name)?)))
}

impl Planner<'_> {
    fn tasks(&self, rows: &Rows) -> usize {
        if rows.placement == Placement::Single { 1 } else { self.workers() }
    }

    /// Ends the stage below `boundary`.
    fn end_stage(
        &mut self,
        input: Rows,
        boundary: &dyn NetworkBoundary,
        placement: Placement,
        kind: &'static str,
        by: String,
    ) -> Result<Rows> {
        self.stages += 1;
        let mut stage = boundary.input_stage().clone();
        if let Stage::Local(local) = &mut stage {
            (local.query_id, local.num) = (self.query_id, self.stages);
        }
        let (tasks, plan) = (self.tasks(&input), boundary.with_input_stage(stage).for_client()? as Plan);
        let title =
            format!("{kind}{by} from stage {} on {tasks} worker{}", self.stages, if tasks == 1 { "" } else { "s" });
        let remote_filters = [input.local_filters, input.remote_filters].concat();
        Ok(self.note(
            Rows { remote_filters, is_one_stage: false, ..Rows::leaf(plan, placement, input.estimate) },
            title,
            Vec::new(),
        ))
    }

    /// A stage ends with one of our operators, which turns a panic below it into an error.
    fn sealed(&mut self, rows: Rows) -> Result<Rows> {
        if rows.plan.is::<OperatorExec>() {
            return Ok(rows);
        }
        let columns = columns_of(&rows);
        self.compute(rows, Vec::new(), columns, true)
    }

    /// Brings the rows to one place through a stage boundary, keeping each partition apart and in order.
    pub(super) fn collect(&mut self, rows: Rows) -> Result<Rows> {
        let rows = self.sealed(rows)?;
        let boundary = NetworkCoalesceExec::try_new(Arc::clone(&rows.plan), self.tasks(&rows), 1).for_client()?;
        self.end_stage(rows, &boundary, Placement::Single, GATHER, String::new())
    }

    /// Brings the rows to the first worker, unless they are there.
    pub(super) fn gather(&mut self, rows: Rows) -> Result<Rows> {
        if rows.placement == Placement::Single { Ok(rows) } else { self.collect(rows) }
    }

    /// Gives every worker all the rows.
    pub(super) fn broadcast(&mut self, rows: Rows) -> Result<Rows> {
        let rows = self.sealed(rows)?;
        let copies = Arc::new(BroadcastExec::new(Arc::clone(&rows.plan), 1));
        let boundary = NetworkBroadcastExec::try_new(copies, self.tasks(&rows)).for_client()?;
        self.end_stage(rows, &boundary, Placement::Spread(Vec::new()), BROADCAST, String::new())
    }

    /// Puts rows with the same key in the same partition of the worker that owns the key's range.
    pub(super) fn shuffle(&mut self, rows: Rows, key: &[String]) -> Result<Rows> {
        let positions = rows.positions(key)?;
        let by = format!(" by {}", key.iter().map(|name| display_name(name)).collect::<Vec<_>>().join(", "));
        self.route(rows, Spread::ByKey(positions), vec![key.to_vec()], by)
    }

    pub(super) fn spread_evenly(&mut self, rows: Rows) -> Result<Rows> {
        self.route(rows, Spread::Evenly, Vec::new(), " evenly".into())
    }

    pub(super) fn route(&mut self, rows: Rows, spread: Spread, keys: Vec<Vec<String>>, by: String) -> Result<Rows> {
        let token = format!("token {}", self.next_number());
        let fields =
            [rows.plan.schema().fields().to_vec(), vec![Arc::new(Field::new(&token, DataType::UInt32, false))]]
                .concat();
        let route = Route {
            spread,
            ownership: self.ownership.clone(),
            workers: self.workers(),
            partitions_per_worker: self.cluster.partitions,
        };
        let routed =
            OperatorExec::plan(route, vec![Arc::clone(&rows.plan)], Arc::new(Schema::new(fields)), rows.partitions());
        let columns = columns_of(&rows);
        let mut rows = self.repartition(rows.then(routed), &[token])?;
        if self.workers() > 1 {
            let boundary = NetworkShuffleExec::try_new(Arc::clone(&rows.plan), self.tasks(&rows)).for_client()?;
            rows = self.end_stage(rows, &boundary, Placement::Spread(keys), SHUFFLE, by)?;
        }
        // Received strings share their message's buffer, for which a sort or grouping would be charged many times.
        self.compute(rows, Vec::new(), columns, true)
    }

    /// Among one worker's threads.
    fn repartition(&self, rows: Rows, key: &[String]) -> Result<Rows> {
        let key = key.iter().map(|name| physical_column(&rows, name)).collect::<Result<_>>()?;
        let plan = RepartitionExec::try_new(Arc::clone(&rows.plan), Partitioning::Hash(key, self.cluster.partitions))
            .for_client()?;
        Ok(rows.then(Arc::new(plan)))
    }

    /// Puts rows that agree on `key` in one partition, moving them no further than it must.
    pub(super) fn bring_together(&mut self, rows: Rows, key: &[String], is_on_one_worker: bool) -> Result<Rows> {
        match is_on_one_worker {
            _ if key.is_empty() => self.gather(rows).map(one_partition),
            true if rows.partitions() == 1 => Ok(rows),
            true => self.repartition(rows, key),
            false => self.shuffle(rows, key),
        }
    }
}
