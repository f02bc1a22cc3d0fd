//! The expressions that a table keeps as text: checks, keys and generated columns.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, visit_expressions};
use staddle_catalog::Result;

use super::{Reader, normalize, parse_expr};

/// Gives the text with the columns for which `new_name` has one renamed. A table's name before a column
/// is dropped, so that the table can be renamed too.
pub fn rename_columns(text: &str, mut new_name: impl FnMut(&str) -> Option<String>) -> Result<String> {
    let mut edits = Vec::new();
    let _ = visit_expressions(&parse_expr(text)?, |part| {
        let names = match part {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            _ => &[],
        };
        if let Some((first, last)) = names.first().zip(names.last()) {
            let (name, span) = (normalize(last), first.span.union(&last.span));
            edits.extend(new_name(&name).or((names.len() > 1).then_some(name)).map(|new| (span, new)));
        }
        ControlFlow::<()>::Continue(())
    });
    // The text is edited, since sqlparser prints some strings and signs in ways that read back differently.
    edits.sort();
    let (mut reader, mut renamed, mut copied) = (Reader::new(text)?, String::new(), 0);
    for (span, new) in edits {
        renamed += &text[copied..reader.offset(span.start)];
        copied = reader.offset(span.end);
        // Quotes may have been all that parted it from a word.
        renamed.extend(renamed.ends_with(char::is_alphanumeric).then_some(' '));
        renamed += &crate::quote_identifier(&new);
        renamed.extend(text[copied..].starts_with(char::is_alphanumeric).then_some(' '));
    }
    Ok(renamed + &text[copied..])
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
