//! Has a scan give the paths that its table's files have shredded, so that the documents need not be read.
//!
//!   before                                          after
//!   Project $path(e.j, '$.os') AS os                Project j:os AS os
//!     Join                                            Join
//!       Scan e, filter: $path(j, '$.n') > 5             Scan e with j:n and j:os, filter: j:n > 5
//!
//! A scan's column cannot fail, since a filter, a join or a `CASE` may yet leave out the row that would. So unless
//! every file's statistics prove that a cast succeeds, the call becomes
//! `CASE WHEN rejects IS NULL THEN j:n ELSE $path(rejects, '$') END`, which fails just where the call did.
//!
//! Declines a document that is computed, or has come through a union or an aggregate.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, lit};
use staddle_catalog::{Error, Result};
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_engine::scan::PathColumn;
use staddle_engine::values::json::{Reading, write_steps};

use crate::bind::constant_path::ConstantPath;
use crate::plans::{self, as_function, column, column_name, display_name, has_column};
use crate::source::{Origin, Source, schema_of};

pub fn scan_paths(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(!calls_in(node).is_empty())).for_client()? {
        return Ok(plan);
    }
    plan.transform_up(|node| rewrite(node).map(Transformed::yes).for_datafusion()).map(|done| done.data).for_client()
}

fn calls_in(node: &LogicalPlan) -> Vec<Expr> {
    let mut calls: Vec<Expr> = Vec::new();
    let _ = node.apply_expressions(|expr| {
        plans::visit(expr, |part| {
            if ConstantPath::of(part).is_some() && !calls.contains(part) {
                calls.push(part.clone());
            }
        });
        Ok(TreeNodeRecursion::Continue)
    });
    calls
}

fn rewrite(mut node: LogicalPlan) -> Result<LogicalPlan> {
    for call in calls_in(&node) {
        let Some((document, path, may_fail)) = shredded(&node, &call) else { continue };
        let mut value = column(name_of(&document, &path));
        node = provide(node, &document, &path)?;
        if may_fail && let Expr::ScalarFunction(mut cast) = call.clone() {
            let rejects = PathColumn { is_rejects: true, ..path };
            node = provide(node, &document, &rejects)?;
            let rejects = column(name_of(&document, &rejects));
            cast.args[0] = rejects.clone();
            cast.args[1] = lit(ScalarValue::Utf8View(Some(write_steps(&[]))));
            value = plans::case(vec![(rejects.is_null(), value)], Some(Expr::ScalarFunction(cast)));
        }
        let replace = |expr: Expr| {
            plans::replace(expr, |part| (*part == call).then(|| value.clone())).map(Transformed::yes).for_datafusion()
        };
        node = node.map_expressions(replace).for_client()?.data;
    }
    // Its inputs may have gained columns, which a union's must not.
    if let LogicalPlan::Union(union) = &mut node {
        let names: Vec<Expr> = union.schema.fields().iter().map(|field| column(field.name())).collect();
        for input in union.inputs.iter_mut().filter(|input| input.schema().fields().len() > names.len()) {
            *input = Arc::new(plans::project(input.as_ref().clone(), names.clone())?);
        }
    }
    node.recompute_schema().for_client()
}

/// The name of the call's document, the column that gives its values, and whether it may fail on some row.
fn shredded(node: &LogicalPlan, call: &Expr) -> Option<(String, PathColumn, bool)> {
    let ConstantPath { document, steps, reading, is_try, returns } = ConstantPath::of(call)?;
    let (name, zone) = (column_name(&document)?, as_function(call)?.0.zone);
    let (source, position) = scanned(node, name)?;
    let Origin::Table { manifest, .. } = &source.origin else { return None };
    let (document, path) = (source.column_id(position), write_steps(&steps));
    let path = PathColumn { document, path, reading, returns, zone, is_rejects: false };
    let files = || manifest.partitions.iter().map(|partition| partition.shreds.as_slice());
    if !files().flatten().any(|shred| path.can_use(shred)) {
        return None;
    }
    let is_safe = is_try
        || (reading == Reading::Text && returns.is_text())
        || files().all(|shreds| path.file_stats(shreds).is_some());
    Some((name.to_owned(), path, !is_safe))
}

/// What one of a step's outputs is called inside the step, if it passes through unchanged.
fn inner_name(plan: &LogicalPlan, name: &str) -> Option<String> {
    use LogicalPlan::{Extension, Filter, Join, Limit, Projection, Sort, Window};
    match plan {
        Projection(projection) => {
            let position = plans::column_names(plan).position(|output| output == name)?;
            column_name(&projection.expr[position].clone().unalias()).map(str::to_owned)
        }
        LogicalPlan::TableScan(_) | Filter(_) | Join(_) | Sort(_) | Limit(_) | Window(_) | Extension(_) => {
            Some(name.to_owned())
        }
        _ => None,
    }
}

/// Where a column that a step's expressions see is read: the source, and its position there.
fn scanned<'p>(plan: &'p LogicalPlan, name: &str) -> Option<(&'p Source, usize)> {
    if let LogicalPlan::TableScan(scan) = plan {
        let source = Source::of(scan).ok()?;
        return Some((source, source.position(name)?));
    }
    let input = plan.inputs().into_iter().find(|input| has_column(input, name))?;
    scanned(input, &inner_name(input, name)?)
}

/// Made from the document's name, so that it is renamed, and is one of a kind, wherever that is.
fn name_of(document: &str, path: &PathColumn) -> String {
    let mut hasher = DefaultHasher::new();
    (document, path).hash(&mut hasher);
    let (steps, role) = (path.path.trim_start_matches(['$', '.']), if path.is_rejects { " rejects" } else { "" });
    format!("{}:{steps}{role}#{:x}", display_name(document), hasher.finish())
}

/// Lets a step's expressions see a path of a document that is [`scanned`].
fn provide(plan: LogicalPlan, document: &str, path: &PathColumn) -> Result<LogicalPlan> {
    let name = name_of(document, path);
    let pass_up = |input: LogicalPlan| -> datafusion::common::Result<Transformed<LogicalPlan>> {
        let lacks_path = has_column(&input, document) && !has_column(&input, &name);
        let Some(inner) = inner_name(&input, document).filter(|_| lacks_path) else {
            return Ok(Transformed::no(input));
        };
        let mut input = provide(input, &inner, path).for_datafusion()?;
        if let LogicalPlan::Projection(projection) = &mut input {
            let value = column(name_of(&inner, path));
            projection.expr.push(if inner == document { value } else { value.alias(&name) });
        }
        input.recompute_schema().map(Transformed::yes)
    };
    match plan {
        LogicalPlan::TableScan(_) if has_column(&plan, &name) => Ok(plan),
        LogicalPlan::TableScan(scan) => with_path(scan, &name, path).map(LogicalPlan::TableScan),
        other => other.map_children(pass_up).map(|done| done.data).for_client(),
    }
}

fn with_path(scan: TableScan, name: &str, path: &PathColumn) -> Result<TableScan> {
    let Source { origin: Origin::Table { object, manifest, label, paths }, columns, movement } = Source::of(&scan)?
    else {
        return Err(Error::internal("only a table has shreds"));
    };
    let paths = paths.iter().chain([path]).cloned().collect();
    let columns: Vec<_> = columns.iter().cloned().chain([(name.to_owned(), path.sql_type())]).collect();
    let projected_schema = Arc::new(DFSchema::try_from(schema_of(&columns)).for_client()?);
    let origin =
        Origin::Table { object: Arc::clone(object), manifest: Arc::clone(manifest), label: label.clone(), paths };
    let source = Arc::new(Source { origin, columns, movement: *movement });
    Ok(TableScan { source, projected_schema, ..scan })
}
