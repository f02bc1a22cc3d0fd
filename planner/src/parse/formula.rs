//! The expressions that a table keeps as text: checks, keys and generated columns.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, visit_expressions_mut};
use staddle_catalog::Result;

use super::{normalize, parse_expr};

/// Gives the text with the columns for which `new_name` has one renamed. A table's name before a column
/// is dropped, so that the table can be renamed too.
pub fn rename_columns(text: &str, mut new_name: impl FnMut(&str) -> Option<String>) -> Result<String> {
    let (mut expr, mut is_changed) = (parse_expr(text)?, false);
    let _ = visit_expressions_mut(&mut expr, |part| {
        if let Expr::CompoundIdentifier(names) = part
            && let Some(name) = names.pop()
        {
            (*part, is_changed) = (Expr::Identifier(name), true);
        }
        if let Expr::Identifier(name) = part
            && let Some(new) = new_name(&normalize(name))
        {
            *name = if crate::quote_identifier(&new) == new { Ident::new(new) } else { Ident::with_quote('"', new) };
            is_changed = true;
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(if is_changed { expr.to_string() } else { text.to_owned() })
}

/// In order of first use.
pub fn columns_named(text: &str) -> Result<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    rename_columns(text, |name| {
        names.extend(names.iter().all(|known| known != name).then(|| name.to_owned()));
        None
    })?;
    Ok(names)
}
