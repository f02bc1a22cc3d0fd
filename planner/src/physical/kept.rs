//! Plans that are computed once, before the rest, and read where they were computed.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::Expr;
use staddle_catalog::Result;
use staddle_engine::kept::{KeepRows, KeptRows, With};
use staddle_engine::operator::OperatorExec;

use super::{Placement, Planner, Rows};
use crate::optimize::Kept;
use crate::plans::{Names, column};

impl Planner<'_> {
    pub(super) fn kept_rows(&mut self, kept: &Kept, needed: &Names, estimate: f64) -> Result<Rows> {
        let read = kept.schema.fields().iter().zip(kept.columns.iter());
        let (fields, columns): (Vec<_>, Vec<String>) = read
            .filter(|(field, _)| needed.contains(field.name()))
            .map(|(field, name)| (Arc::clone(field), name.clone()))
            .unzip();
        self.kept[kept.id].1.extend(columns.iter().cloned());
        let (reader, schema) = (KeptRows { id: kept.id, columns }, Arc::new(Schema::new(fields)));
        let placement = if self.workers() == 1 { Placement::Single } else { Placement::Spread(Vec::new()) };
        let rows =
            Rows::leaf(OperatorExec::plan(reader, Vec::new(), schema, self.cluster.partitions), placement, estimate);
        Ok(self.note(rows, format!("Read shared rows {}", kept.id + 1), Vec::new()))
    }

    /// Makes `rows` wait for the kept plans. Those read only later ones, so by its turn each knows its columns.
    pub(super) fn after_keeping(&mut self, mut rows: Rows) -> Result<Rows> {
        for id in 0..self.kept.len() {
            let (plan, needed) = self.kept[id].clone();
            if !self.estimator.is_read(id) {
                continue;
            }
            let computed = self.plan(&plan, &needed, &[])?;
            let mut computed =
                self.compute(computed, Vec::new(), needed.iter().map(column).collect::<Vec<Expr>>(), false)?;
            if computed.placement == Placement::Single && self.workers() > 1 {
                computed = self.spread_evenly(computed)?;
            }
            let done = computed
                .then_ours(KeepRows(id), Arc::new(Schema::new(vec![Field::new("done", DataType::Boolean, false)])));
            let done = self.note(done, format!("Keep shared rows {}", id + 1), Vec::new());
            if self.workers() > 1 {
                rows = self.gather(rows).map(super::exchange::one_partition)?;
            }
            let inputs = vec![self.gather(done)?.plan, Arc::clone(&rows.plan)];
            let plan = OperatorExec::plan(With, inputs, rows.plan.schema(), rows.partitions());
            rows = self.note(rows.then(plan), "With", Vec::new());
        }
        Ok(rows)
    }
}
