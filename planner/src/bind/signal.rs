//! `pg_cancel_backend` and `pg_terminate_backend`.
//!
//! Only the coordinator can stop a session. So a call must be a whole item of the outermost select list: the query
//! gives its argument, and the coordinator acts on each row.

use sqlparser::ast;
use sqlparser::ast::{SelectItem, SetExpr};
use staddle_catalog::{Result, SqlType};
use staddle_engine::functions::cast::Context;

use super::call::no_function;
use super::scope::Typed;
use super::{Binder, refuse};
use crate::Signal;
use crate::parse::{Statement, name_parts};

fn signal_of(call: &ast::Function) -> Option<Signal> {
    match name_parts(&call.name).last()?.as_str() {
        "pg_cancel_backend" => Some(Signal::Cancel),
        "pg_terminate_backend" => Some(Signal::Terminate),
        _ => None,
    }
}

/// Each with its position among the outputs, and the address that tells it from any other call.
pub fn signals_in(statement: &Statement) -> Vec<(usize, Signal, usize)> {
    let Statement::Query(query) = statement else { return Vec::new() };
    let SetExpr::Select(select) = query.body.as_ref() else { return Vec::new() };
    let items = select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let signal = |(position, expr): (usize, &ast::Expr)| match expr {
        ast::Expr::Function(call) => Some((position, signal_of(call)?, std::ptr::from_ref(call).addr())),
        _ => None,
    };
    items.enumerate().filter_map(signal).collect()
}

impl Binder<'_> {
    /// `None` if it is another function.
    pub(super) fn signal_function(&mut self, call: &ast::Function) -> Result<Option<Typed>> {
        if signal_of(call).is_none() {
            return Ok(None);
        }
        let is_allowed = self.signals.iter().any(|(.., address)| *address == std::ptr::from_ref(call).addr());
        refuse([(!is_allowed, &format!("{} other than as a whole item of the outermost select list", call.name))])?;
        match self.arguments(call)?.as_slice() {
            [number] => self.coerce(number.clone(), SqlType::Int4, Context::Assignment).map(Some),
            others => Err(no_function(&call.name.to_string(), others)),
        }
    }
}
