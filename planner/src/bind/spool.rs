//! Keeping a plan's rows for later steps of the same statement.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, lit};
use staddle_catalog::{Column, Definition, Object, ROOT, Result, SCRATCH_FOLDER, SqlType, Table};

use super::decorrelate::outer_columns;
use super::scope::{Named, Relation, Typed};
use super::{Binder, refuse};
use crate::plans::column;
use crate::source::{Origin, Source};
use crate::{Spool, Step, Write, plans};

/// A spool, and what its columns are called.
#[derive(Clone)]
pub struct Spooled {
    pub spool: Arc<Spool>,
    pub columns: Vec<Named>,
    /// References to the outer row. If there are any, each row is followed by the values that it belongs to.
    pub outer_values: Vec<Typed>,
}

impl Spooled {
    pub fn empty(label: &str, columns: Vec<Named>) -> Self {
        Self::correlated(label, columns, Vec::new())
    }

    pub fn correlated(label: &str, mut columns: Vec<Named>, outer_values: Vec<Typed>) -> Self {
        columns.extend(outer_values.iter().map(|value| Named::new("", Typed::new(value.expr.clone(), value.sql_type))));
        // A file needs a column, even if the rows have none.
        let types = columns.iter().map(|named| named.value.sql_type).chain([SqlType::Bool]).take(columns.len().max(1));
        let stored = types.zip(1..).map(|(sql_type, id)| Column::new(id, id.to_string(), sql_type));
        let table = Definition::Table(Table { columns: stored.collect(), ..Table::default() });
        Self { spool: Spool::new(Arc::new(Object::new(ROOT, ROOT, label, table))), columns, outer_values }
    }
}

pub fn spool_of(plan: &LogicalPlan) -> Option<&Arc<Spool>> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    if let Origin::Spool(spool) = &Source::of(scan).ok()?.origin { Some(spool) } else { None }
}

pub fn reads(plan: &LogicalPlan, spool: &Arc<Spool>) -> bool {
    let mut found = false;
    let _ = plan.apply(|node| {
        found |= spool_of(node).is_some_and(|other| Arc::ptr_eq(other, spool));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

impl Binder<'_> {
    /// Adds a step that computes the rows once.
    pub(super) fn spool(&mut self, label: &str, rows: Relation) -> Result<Spooled> {
        let spooled = Spooled::empty(label, rows.scope.0.clone());
        let write = self.spool_write(&spooled, rows)?;
        self.steps.push(Step::Spool(Box::new(write), Arc::clone(&spooled.spool)));
        Ok(spooled)
    }

    /// The rows must have the spool's types.
    pub(super) fn spool_write(&mut self, into: &Spooled, Relation { plan, mut scope }: Relation) -> Result<Write> {
        let table = &into.spool.table;
        refuse([(
            !outer_columns(&plan).is_empty(),
            &format!("\"{}\" in a subquery that depends on the outer row", table.name),
        )])?;
        scope.0.extend(scope.0.is_empty().then(|| Named::new("", Typed::boolean(lit(true)))));
        let plan = self.own_columns(plan, &mut scope.0)?;
        Ok(Write { folder: SCRATCH_FOLDER.into(), ..self.plain_write(Arc::clone(table), Relation { plan, scope }) })
    }

    /// The rows, in new columns.
    pub(super) fn read_spool(&mut self, spooled: &Spooled) -> Result<Relation> {
        let names: Vec<String> =
            spooled.columns.iter().map(|named| self.fresh_name(&format!("{}#", named.name))).collect();
        let Relation { plan, mut scope } = self.read_spool_as(spooled, &names)?.0;
        let stored = scope.0.split_off(names.len() - spooled.outer_values.len());
        let belongs = |(stored, outer): (Named, &Typed)| plans::not_distinct(stored.value.expr, outer.expr.clone());
        Ok(Relation {
            plan: plans::filter(plan, stored.into_iter().zip(&spooled.outer_values).map(belongs).collect())?,
            scope,
        })
    }

    /// The rows in columns of these names, and each row's position.
    pub(super) fn read_spool_as(&mut self, spooled: &Spooled, names: &[String]) -> Result<(Relation, Typed)> {
        let named = spooled
            .columns
            .iter()
            .zip(names)
            .map(|(named, name)| Named { value: named.value.in_column(name), ..named.clone() });
        let mut columns: Vec<Named> = named.collect();
        columns.extend(columns.is_empty().then(|| Named::new("", Typed::boolean(column(self.fresh_name("row"))))));
        let position = self.fresh_column("row", SqlType::Int8);
        columns.push(Named::new("", position.clone()));
        let mut rows = self.scan(Origin::Spool(Arc::clone(&spooled.spool)), columns, false)?;
        rows.scope.0.truncate(names.len());
        Ok((rows, position))
    }

    /// The same columns, read from a spool in which each row has a position.
    pub(super) fn numbered(&mut self, label: &str, plan: LogicalPlan) -> Result<(LogicalPlan, Arc<Spool>, Typed)> {
        if let Some(spool) = spool_of(plans::unprojected(&plan)).cloned()
            && let Some(position) = plans::column_names(plans::unprojected(&plan)).last().cloned()
            && plans::has_column(&plan, &position)
            && self.steps.iter().any(|step| matches!(step, Step::Spool(_, filled) if Arc::ptr_eq(filled, &spool)))
        {
            return Ok((plan, spool, Typed::new(column(position), SqlType::Int8)));
        }
        let mut columns = Vec::new();
        for field in plan.schema().fields() {
            let value = |sql_type| Typed::new(column(field.name()), sql_type);
            let held = match field.data_type() {
                // What DataFusion's ranking functions give.
                DataType::UInt64 => Some(self.call("$signed", vec![value(SqlType::Int8)])?),
                other => staddle_storage::types::holding_type(other).map(value),
            };
            columns.extend(held.map(|held| Named::new(field.name(), held)));
        }
        let names: Vec<String> = columns.iter().map(|named| named.name.clone()).collect();
        let spooled = self.spool(label, Relation { plan, scope: super::scope::Scope(columns) })?;
        let (rows, position) = self.read_spool_as(&spooled, &names)?;
        Ok((rows.plan, spooled.spool, position))
    }
}
