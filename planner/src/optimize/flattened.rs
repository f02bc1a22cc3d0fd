//! Follows a path into an item of `FLATTEN` where the item lies, so that it need not be copied out first.
//!
//!   before                                           after
//!   Project $path(value, '$.sku')                    Project $flatten_find(j, '$.sku', place)
//!     Project $flatten_value(j, place) AS value        Project, which drops value if nothing else uses it
//!       Unnest place                                     Unnest place
//!
//! Declines across a join, a sort or any other step that holds or moves rows: each would take its whole document along.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use staddle_catalog::SqlType;
use staddle_engine::error::ForDataFusion;
use staddle_engine::functions::Function;
use staddle_engine::values::json::{ITEM_FUNCTION, ITEM_PATH_FUNCTION, PATH_FUNCTION};

use crate::plans::{self, as_function, column_name};

pub fn read_items_in_place(node: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    let input = match &node {
        LogicalPlan::Projection(projection) => projection.input.clone(),
        LogicalPlan::Filter(filter) => filter.input.clone(),
        _ => return Ok(Transformed::no(node)),
    };
    let in_place = |part: &Expr| {
        let (path, arguments) = as_function(part).filter(|(function, _)| function.name == PATH_FUNCTION)?;
        let [document, place] = document_and_place(&arguments[0], &input)?;
        let types = [path.types.as_slice(), &[SqlType::Bytea]].concat();
        let function = Function { name: ITEM_PATH_FUNCTION.into(), types, ..path.clone() };
        function.call([document].into_iter().chain(&arguments[1..]).chain([place]).cloned().collect()).ok()
    };
    node.map_expressions(|expr| plans::replace(expr, in_place).map(Transformed::yes).for_datafusion())
}

/// Of an item, if both are still to be had from `input`.
fn document_and_place<'p>(item: &'p Expr, input: &'p LogicalPlan) -> Option<&'p [Expr; 2]> {
    match (item, input) {
        (Expr::Alias(alias), _) => document_and_place(&alias.expr, input),
        _ if let Some((function, arguments)) = as_function(item) => {
            arguments.try_into().ok().filter(|_| function.name == ITEM_FUNCTION)
        }
        (Expr::Column(_), LogicalPlan::Filter(filter)) => document_and_place(item, &filter.input),
        (Expr::Column(column), LogicalPlan::Projection(projection)) => {
            let position = plans::column_names(input).position(|name| *name == column.name)?;
            let is_passed_on = |part: &Expr| {
                part.as_literal().is_some() || column_name(part).is_some() && projection.expr.contains(part)
            };
            document_and_place(&projection.expr[position], &projection.input)
                .filter(|both| both.iter().all(is_passed_on))
        }
        _ => None,
    }
}
