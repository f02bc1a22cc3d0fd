//! Creating views.

use sqlparser::ast::{ObjectName, Query};
use staddle_catalog::{Change, Definition, Kind, ROOT, Result, SqlType, View, bail, error};

use super::design::check_column_names;
use super::scope::{Relation, Scope};
use super::{Binder, refuse};
use crate::parse::{IfExists, Written};

impl Binder<'_> {
    /// Also gives its columns.
    pub(super) fn new_view(&mut self, names: &[String], query: &Written<Box<Query>>) -> Result<(View, Scope)> {
        let too_many = |_| error!(SyntaxError, "CREATE VIEW specifies more column names than columns");
        let Relation { plan, scope } = self.query(&query.parsed)?.renamed(Vec::new(), names).map_err(too_many)?;
        check_column_names(scope.0.iter().map(|column| &column.name))?;
        let outputs: Vec<_> = (1..).zip(scope.0.iter().map(|column| column.value.expr.clone())).collect();
        let lineage = self.lineage(ROOT, &plan, &outputs, "VIEW");
        let columns = scope.0.iter().map(|column| (column.name.clone(), column.declared)).collect();
        Ok((View { columns, lineage, ..self.stored_text(&query.text)? }, scope))
    }

    /// The text that has just been bound, with what its names mean.
    pub(super) fn stored_text(&mut self, text: &str) -> Result<View> {
        // It is only proved sound here, not run.
        (self.steps, self.locks, self.reading.accessed) = Default::default();
        refuse([
            (!self.parameter_types.is_empty(), "a parameter in a view"),
            (!self.resources.listings.is_empty(), "a view of a stage"),
        ])?;
        let mut sources = std::mem::take(&mut self.reading.sources);
        for source in &mut sources {
            source
                .columns
                .iter_mut()
                .for_each(|column| column.is_used = self.reading.used_columns.contains(&(source.id, column.id as i16)));
        }
        Ok(View { query: text.into(), sources, ..View::default() })
    }

    pub(super) fn reads_temporary(&self, view: &View) -> bool {
        view.sources.iter().any(|source| self.object(source.id).is_some_and(|object| self.is_temporary(&object)))
    }

    pub(super) fn create_view(
        &mut self,
        name: &ObjectName,
        if_exists: IfExists,
        temporary: bool,
        names: &[String],
        query: &Written<Box<Query>>,
        late_binding: bool,
    ) -> Result<()> {
        let mut view = self.new_view(names, query)?.0;
        let temporary = temporary || self.reads_temporary(&view);
        if late_binding {
            refuse([(!names.is_empty(), "a list of columns on a view with no schema binding")])?;
            (view.sources, view.late_binding) = (Vec::new(), Some(self.environment.search_path.to_vec()));
        }
        let Some((object, replaced)) = self.claim(Kind::View, name, if_exists, temporary)? else { return Ok(()) };
        let Some(old) = replaced.and_then(|old| old.as_view()) else {
            self.define([Change::Create(object.with(Definition::View(view)))]);
            return Ok(());
        };
        let is_kept = |(index, old): (usize, &(String, SqlType))| {
            view.columns.get(index).is_some_and(|new| new.0 == old.0 && new.1.same_base(old.1))
        };
        if !old.columns.iter().enumerate().all(is_kept) && old.late_binding.is_none() {
            bail!(InvalidTableDefinition, "cannot drop, rename or retype columns of view \"{}\"", object.name);
        }
        self.replace(object.with(Definition::View(View { column_comments: old.column_comments.clone(), ..view })));
        Ok(())
    }
}
