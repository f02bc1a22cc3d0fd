//! Giving the tables in a query's text other names, and leaving the rest as it was written.

use std::ops::ControlFlow;

use sqlparser::ast::{Query, Spanned, TableFactor, Visit, Visitor};
use sqlparser::tokenizer::{Location, Span};
use staddle_catalog::Result;

use super::{name_parts, normalize, parse_query};
use crate::quote_identifier;

/// Each table's name, where it stands, and whether it has an alias.
#[derive(Default)]
struct Mentions {
    tables: Vec<(Vec<String>, Span, bool)>,
    ctes: Vec<String>,
}

impl Visitor for Mentions {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.ctes.extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| normalize(&cte.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = factor {
            self.tables.push((name_parts(name), name.span(), alias.is_some()));
        }
        ControlFlow::Continue(())
    }
}

fn offset(text: &str, Location { line, column }: Location) -> usize {
    let start: usize = text.split_inclusive('\n').take((line as usize).saturating_sub(1)).map(str::len).sum();
    start + text[start..].chars().take((column as usize).saturating_sub(1)).map(char::len_utf8).sum::<usize>()
}

pub fn rename_relations(text: &str, new_name: impl Fn(&[String]) -> Option<Vec<String>>) -> Result<String> {
    let (mut mentions, mut renamed) = (Mentions::default(), text.to_owned());
    let _ = parse_query(text)?.visit(&mut mentions);
    mentions.tables.retain(|(name, ..)| !matches!(&name[..], [only] if mentions.ctes.contains(only)));
    mentions.tables.sort_by_key(|(_, span, _)| span.start);
    for (old, span, has_alias) in mentions.tables.iter().rev() {
        let Some(new) = new_name(old) else { continue };
        let mut spelled = new.iter().map(|part| quote_identifier(part)).collect::<Vec<_>>().join(".");
        // Columns may be qualified by the old name.
        if let Some(alias) = old.last().filter(|last| !has_alias && Some(*last) != new.last()) {
            spelled += &format!(" AS {}", quote_identifier(alias));
        }
        renamed.replace_range(offset(text, span.start)..offset(text, span.end), &spelled);
    }
    Ok(renamed)
}
