//! What a scan in a logical plan reads.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableSource};
use staddle_catalog::{ColumnId, Error, Object, Result, SqlType};
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_engine::load::{self, Description, Purpose};
use staddle_engine::scan::{FIRST_PATH_ID, PathColumn, ROW_ID, path_column};
use staddle_engine::values::Zone;
use staddle_storage::manifest::Manifest;
use staddle_storage::stage::{Location, StagedFile};
use staddle_storage::types::arrow_type;

use crate::program::{Drawn, Spool};

/// How to bring a join's rows together, from a hint or from `DISTRIBUTED REPLICATED`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Movement {
    Broadcast,
    Shuffle,
}

pub struct Source {
    pub origin: Origin,
    /// Each column's name in the plan, and its type. A table's are in the table's order, and may be
    /// followed by the row's id, and then by its paths.
    pub columns: Vec<(String, SqlType)>,
    pub movement: Option<Movement>,
}

pub enum Origin {
    Table {
        object: Arc<Object>,
        manifest: Arc<Manifest>,
        label: String,
        paths: Vec<PathColumn>,
    },
    Stage(Box<Staged>),
    Rows(Vec<RecordBatch>),
    /// Becomes a `Table` once the steps that fill it have run.
    Spool(Arc<Spool>),
    /// The latest round, where a worker runs a recursion by itself.
    Round,
}

/// Files that give the same columns.
pub struct Staged {
    pub location: Location,
    pub files: Vec<StagedInput>,
    pub fields: Vec<load::Field>,
    pub zone: Zone,
    pub purpose: Purpose,
    pub label: String,
}

pub struct StagedInput {
    pub file: StagedFile,
    pub description: Arc<Description>,
    /// The first fields are at these positions in the file, and the rest have these values from its folders.
    pub columns: Vec<Option<usize>>,
    pub folders: Vec<Option<String>>,
}

impl Source {
    pub fn into_plan(self) -> Result<LogicalPlan> {
        scan_of(Arc::new(self))
    }

    pub fn of(scan: &TableScan) -> Result<&Self> {
        (scan.source.as_ref() as &dyn std::any::Any).downcast_ref().ok_or_else(|| Error::internal("an unknown source"))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(column, _)| column == name)
    }

    pub fn column_id(&self, position: usize) -> ColumnId {
        let Origin::Table { object, paths, .. } = &self.origin else { return ROW_ID };
        if let Some(path) = position.checked_sub(self.columns.len() - paths.len()) {
            return FIRST_PATH_ID + path as ColumnId;
        }
        object.as_table().and_then(|table| table.columns.get(position)).map_or(ROW_ID, |column| column.id)
    }

    pub fn id_of(&self, name: &str) -> Option<ColumnId> {
        Some(self.column_id(self.position(name)?))
    }

    pub fn paths(&self) -> &[PathColumn] {
        if let Origin::Table { paths, .. } = &self.origin { paths } else { &[] }
    }

    /// A column's values in a table's sample.
    pub fn sampled(&self, position: usize) -> Option<ArrayRef> {
        let Origin::Table { manifest, .. } = &self.origin else { return None };
        let stored = |id: ColumnId, sql_type: SqlType| {
            arrow::compute::cast(manifest.sample.rows()?.column_by_name(&id.to_string())?, &arrow_type(sql_type)).ok()
        };
        let id = self.column_id(position);
        match path_column(self.paths(), id) {
            Some(path) => path.compute(&stored(path.document, SqlType::Jsonb)?).ok(),
            None => stored(id, self.columns[position].1),
        }
    }

    pub fn rows(&self) -> f64 {
        match &self.origin {
            Origin::Table { manifest, .. } => manifest.rows() as f64,
            Origin::Stage(staged) => staged.files.iter().map(|input| input.description.rows() as f64).sum(),
            Origin::Rows(batches) => batches.iter().map(|batch| batch.num_rows() as f64).sum(),
            Origin::Spool(_) => 0.0,
            Origin::Round => 1.0,
        }
    }

    /// The positions of the columns that the rows are distributed by.
    pub fn distribution_key(&self) -> Vec<usize> {
        let Origin::Table { object, .. } = &self.origin else { return Vec::new() };
        object.as_table().map_or(Vec::new(), |table| table.positions(table.distribution_key()))
    }
}

/// Not through DataFusion's builder, which would qualify every column with a table's name.
pub fn scan_of(source: Arc<dyn TableSource>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::TableScan(TableScan {
        table_name: "source".into(),
        projected_schema: Arc::new(DFSchema::try_from(source.schema()).for_client()?),
        source,
        projection: None,
        filters: Vec::new(),
        fetch: None,
        statistics_requests: Default::default(),
    }))
}

/// Puts what earlier steps have left in place of the spools and placeholders that stand for it.
pub fn settle(plan: LogicalPlan, drawn: &Drawn) -> Result<LogicalPlan> {
    let value = |part: Expr| match &part {
        Expr::Placeholder(placeholder) => Ok(Transformed::yes(Expr::Literal(drawn.get(&placeholder.id), None))),
        _ => Ok(Transformed::no(part)),
    };
    let settle_node = |node: LogicalPlan| match node {
        LogicalPlan::TableScan(ref scan) => {
            let Source { origin: Origin::Spool(spool), columns, movement } = Source::of(scan).for_datafusion()? else {
                return Ok(Transformed::no(node));
            };
            let (object, manifest) = (Arc::clone(&spool.table), spool.manifest().for_datafusion()?);
            let origin = Origin::Table { label: object.name.clone(), object, manifest, paths: Vec::new() };
            Source { origin, columns: columns.clone(), movement: *movement }
                .into_plan()
                .map(Transformed::yes)
                .for_datafusion()
        }
        node => node.map_expressions(|expr| expr.transform_up(value)),
    };
    plan.transform_up(settle_node).map(|settled| settled.data).for_client()
}

pub fn schema_of<'a>(columns: impl IntoIterator<Item = &'a (String, SqlType)>) -> SchemaRef {
    let fields = columns.into_iter().map(|(name, sql_type)| Field::new(name, arrow_type(*sql_type), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        schema_of(&self.columns)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        let support = match self.origin {
            Origin::Table { .. } => TableProviderFilterPushDown::Exact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(vec![support; filters.len()])
    }
}
