//! Creating views and materialized views.

use std::sync::Arc;

use sqlparser::ast::{ObjectName, Query};
use staddle_catalog::{
    Change, Definition, Kind, Materialization, Object, ObjectId, Result, SqlType, View, bail, error,
};

use super::design::check_column_names;
use super::scope::Relation;
use super::write::table_of;
use super::{Binder, refuse};
use crate::parse::{CreateTable, IfExists, Written};
use crate::{Step, Tag};

impl Binder<'_> {
    fn new_view(&mut self, names: &[String], query: &Written<Box<Query>>) -> Result<View> {
        let too_many = |_| error!(SyntaxError, "CREATE VIEW specifies more column names than columns");
        let relation = self.query(&query.parsed)?.renamed(Vec::new(), names).map_err(too_many)?;
        // Its text is only proved sound here, not run.
        (self.steps, self.locks) = Default::default();
        refuse([
            (!self.parameter_types.is_empty(), "a parameter in a view"),
            (!self.resources.listings.is_empty(), "a view of a stage"),
        ])?;
        check_column_names(relation.scope.0.iter().map(|column| &column.name))?;
        let mut sources = std::mem::take(&mut self.reading.sources);
        for source in &mut sources {
            source
                .columns
                .iter_mut()
                .for_each(|column| column.is_used = self.reading.used_columns.contains(&(source.id, column.id as i16)));
        }
        let columns = relation.scope.0.into_iter().map(|column| (column.name, column.declared)).collect();
        Ok(View {
            query: query.text.clone(),
            columns,
            column_comments: Default::default(),
            sources,
            late_binding: None,
        })
    }

    fn reads_temporary(&self, view: &View) -> bool {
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
        let mut view = self.new_view(names, query)?;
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

    pub(super) fn create_materialized_view(&mut self, create: &CreateTable, query: &Written<Box<Query>>) -> Result<()> {
        let view = self.new_view(&[], query)?;
        refuse([(self.reads_temporary(&view), "a materialized view of a temporary table")])?;
        let Some((object, _)) = self.claim(Kind::MaterializedView, &create.name, create.if_exists, false)? else {
            return Ok(());
        };
        let contents = self.contents(&view, object.owner, create.with_data)?;
        let mut design = self.design(object, None, create, Some(&contents.0.scope))?;
        design.table.materializes = Some(Materialization { view, fingerprint: contents.1 });
        let object = self.build(design, Change::Create);
        if create.with_data {
            self.tag = Some(Tag::Counted("SELECT"));
            self.fill(&object, contents.0)?;
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self, name: &ObjectName, with_data: bool) -> Result<()> {
        self.set_tag("REFRESH", Kind::MaterializedView);
        let object = self.find_exactly(Kind::MaterializedView, name)?;
        let mut table = table_of(object)?.clone();
        let Some(materialization) = &mut table.materializes else { return Ok(()) };
        let (rows, fingerprint) = self.contents(&materialization.view, object.owner, with_data)?;
        materialization.fingerprint = fingerprint;
        let object = Arc::new(object.with(Definition::Table(table)));
        self.replace(Object::clone(&object));
        self.define([Change::Truncate(object.id)]);
        if with_data { self.fill(&object, rows) } else { Ok(()) }
    }

    /// The view's rows, and their fingerprint if they are to be stored.
    fn contents(&mut self, view: &View, owner: ObjectId, with_data: bool) -> Result<(Relation, Option<u64>)> {
        let steps = self.steps.len();
        let (rows, fingerprint) = self.fingerprinted(view, owner)?;
        self.steps.truncate(if with_data { usize::MAX } else { steps });
        Ok((rows, with_data.then_some(fingerprint)))
    }

    /// Adds the step that writes a query's columns into the table's first.
    pub(super) fn fill(&mut self, object: &Arc<Object>, rows: Relation) -> Result<()> {
        let targets = table_of(object)?.columns[..rows.scope.0.len()].to_vec();
        let write = self.load(object, rows, targets)?;
        self.steps.push(Step::Write(Box::new(write)));
        Ok(())
    }
}
