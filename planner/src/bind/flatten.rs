//! Snowflake's `FLATTEN`: the places of a document's items are unnested, and each column is computed from a place.

use datafusion::logical_expr::{Expr, lit};
use sqlparser::ast::FunctionArg;
use staddle_catalog::{Result, SqlType, bail, error};
use staddle_engine::error::ForClient;
use staddle_engine::functions::cast::Context;
use staddle_engine::values::json::{ITEM_FUNCTION, parse_plain_steps, write_steps};

use super::constant_path::ConstantPath;
use super::scope::{Named, Relation, Scope, Typed};
use super::{Binder, refuse};
use crate::plans::{self, as_bool, display_name, single_row};

const PARAMETERS: [&str; 5] = ["input", "path", "outer", "recursive", "mode"];
/// What plans call the column `value`, so that a cast can tell it from other documents.
const VALUE_COLUMN: &str = "flatten.value";

pub fn is_flattened(value: &Typed) -> bool {
    let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = &value.expr else { return false };
    display_name(&column.name) == VALUE_COLUMN
}

fn flag(value: bool) -> Typed {
    Typed::boolean(lit(value))
}

impl Binder<'_> {
    pub(super) fn flatten(&mut self, written: &[FunctionArg]) -> Result<Relation> {
        let arguments =
            self.in_clause("functions in FROM", |binder| binder.named_arguments("flatten", &PARAMETERS, written))?;
        let Ok([Some(input), path, outer, recursive, mode]) = <[Option<Typed>; 5]>::try_from(arguments) else {
            bail!(UndefinedFunction, "function flatten takes an input, and then path, outer, recursive and mode");
        };
        let (path, mode) =
            (self.flatten_option(path, Typed::text(""))?, self.flatten_option(mode, Typed::text("both"))?);
        let (outer, recursive) =
            (self.flatten_option(outer, flag(false))?, self.flatten_option(recursive, flag(false))?);
        let (objects, arrays) = match mode.as_text().unwrap_or_default().to_ascii_lowercase().as_str() {
            "object" => (true, false),
            "array" => (false, true),
            "both" => (true, true),
            other => bail!(InvalidParameterValue, "the mode of FLATTEN must be OBJECT, ARRAY or BOTH, not \"{other}\""),
        };
        let ConstantPath { document, steps, .. } = self.flatten_input(input, path.as_text().unwrap_or_default())?;
        let mut document = Typed::new(document, SqlType::Jsonb);
        let (is_constant, is_recursive) =
            (document.expr.as_literal().is_some(), as_bool(&recursive.expr) == Some(true));
        let plan = self.materialize(single_row(), [&mut document.expr])?;
        let start = Typed::text(write_steps(&steps));
        let mut flattened = match steps.is_empty() {
            true => document.clone(),
            false => self.constant_path(ConstantPath::new(document.expr.clone(), steps))?,
        };
        let mut seq = if is_constant { Typed::int8(1) } else { self.call("$flatten_seq", vec![document.clone()])? };
        let plan = self.materialize(plan, [&mut seq.expr, &mut flattened.expr])?;

        let arguments = vec![document.clone(), start, outer, recursive, flag(objects), flag(arrays)];
        let places = self.call("$flatten", arguments)?;
        let (plan, mut place) = self.unnest_arrays(plan, vec![places])?;
        let item = vec![document, place.remove(0)];
        let (value, computed) =
            (self.fresh_column(VALUE_COLUMN, SqlType::Jsonb), self.call(ITEM_FUNCTION, item.clone())?);
        let plan = plans::extend(plan, vec![computed.expr.alias(value.column_name())])?;
        let mut columns = vec![
            Named::new("seq", seq),
            Named::new("key", self.call("$flatten_key", item.clone())?),
            Named::new("path", self.call("$flatten_path", [item.clone(), vec![path]].concat())?),
            Named::new("index", self.call("$flatten_index", item.clone())?),
            Named::new("value", value),
            Named::new("this", if is_recursive { self.call("$flatten_this", item)? } else { flattened }),
        ];
        let plan = self.materialize(plan, columns.iter_mut().map(|column| &mut column.value.expr))?;
        Ok(Relation { plan, scope: Scope(columns) })
    }

    fn flatten_option(&mut self, given: Option<Typed>, default: Typed) -> Result<Typed> {
        let Some(given) = given else { return Ok(default) };
        let value = self.coerce(given, default.sql_type, Context::Implicit)?;
        refuse([(value.expr.as_literal().is_none(), "an option of FLATTEN that is not a constant")])?;
        Ok(if value.is_null() { default } else { value })
    }

    /// The part of `input` whose items are wanted.
    fn flatten_input(&mut self, input: Typed, path: &str) -> Result<ConstantPath> {
        let document = match input.sql_type {
            SqlType::Array(_) => self.call("to_jsonb", vec![input])?,
            other if other != SqlType::Jsonb && input.untyped.is_none() => {
                return Err(error!(DatatypeMismatch, "cannot flatten type {}", other.name())
                    .hint("The input must be a variant or an array. Use parse_json for JSON text."));
            }
            _ => self.coerce(input, SqlType::Jsonb, Context::Implicit)?,
        };
        let mut part = ConstantPath::ending(document.expr).for_client()?;
        if path.is_empty() {
            return Ok(part);
        }
        let root = if path.starts_with('[') { "$" } else { "$." };
        let steps = parse_plain_steps(&format!("{root}{path}")).ok_or_else(|| {
            error!(InvalidParameterValue, "invalid path \"{path}\" for FLATTEN")
                .hint("Write keys and indexes, as in orders[0].items.")
        })?;
        part.steps.extend(steps);
        Ok(part)
    }
}
