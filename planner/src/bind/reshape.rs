//! `PIVOT`, `UNPIVOT` and `TABLESAMPLE`.

use datafusion::logical_expr::{LogicalPlan, lit};
use sqlparser::ast::{
    self, ExprWithAlias, NullInclusion, PivotValueSource, TableFactor, TableSampleKind, TableSampleUnit,
};
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::functions::cast::Context;

use super::expr::default_name;
use super::grouping::Grouping;
use super::relation::row_id;
use super::scope::{Named, Relation, Scope, Typed};
use super::{Binder, refuse};
use crate::parse::normalize;
use crate::plans::{self, as_integer};
use crate::shape::table_scanned;

impl Binder<'_> {
    pub(super) fn reshaped(&mut self, factor: &TableFactor) -> Result<Relation> {
        match factor {
            TableFactor::Pivot { table, aggregate_functions, value_column, value_source, default_on_null, .. } => {
                let (PivotValueSource::List(values), [column]) = (value_source, value_column.as_slice()) else {
                    return Err(Error::unsupported("PIVOT on anything but one column and a list of values"));
                };
                let Relation { plan, scope } = self.table_factor(table)?;
                self.in_frame(scope, |binder| {
                    binder.pivot(plan, aggregate_functions, column, values, default_on_null.as_ref())
                })
            }
            TableFactor::Unpivot {
                table, value: ast::Expr::Identifier(value), name, columns, null_inclusion, ..
            } => {
                let Relation { plan, scope } = self.table_factor(table)?;
                let keeps_nulls = *null_inclusion == Some(NullInclusion::IncludeNulls);
                self.in_frame(scope, |binder| binder.unpivot(plan, [name, value], columns, keeps_nulls))
            }
            _ => Err(Error::unsupported("this kind of FROM item")),
        }
    }

    /// The frame's columns that none of `used` refers to.
    fn other_columns<'e>(&mut self, used: impl IntoIterator<Item = &'e datafusion::logical_expr::Expr>) -> Vec<Named> {
        let used = plans::columns_in(used);
        let others =
            self.frame.scope.0.iter().filter(|column| !column.merged && !used.contains(column.value.column_name()));
        let others: Vec<Named> = others.cloned().collect();
        others.iter().for_each(|column| self.note_use(column));
        others
    }

    /// Groups by every column that the clause does not mention.
    fn pivot(
        &mut self,
        plan: LogicalPlan,
        aggregates: &[ExprWithAlias],
        column: &ast::Expr,
        values: &[ExprWithAlias],
        default: Option<&ast::Expr>,
    ) -> Result<Relation> {
        let mut cells = Vec::new();
        for (value, aggregate) in
            values.iter().flat_map(|value| aggregates.iter().map(move |aggregate| (value, aggregate)))
        {
            let ast::Expr::Function(mut call @ ast::Function { filter: None, over: None, .. }) = aggregate.expr.clone()
            else {
                bail!(SyntaxError, "PIVOT needs a plain aggregate function");
            };
            call.filter =
                Some(Box::new(ast::Expr::IsNotDistinctFrom(Box::new(column.clone()), Box::new(value.expr.clone()))));
            let cell = [&ast::Expr::Function(call)]
                .into_iter()
                .chain(default)
                .map(|part| self.expr(part))
                .collect::<Result<_>>()?;
            let written =
                self.expr(&value.expr).and_then(|value| self.coerce(value, SqlType::Text, Context::Explicit))?;
            let mut name =
                value.alias.as_ref().map_or_else(|| written.as_text().unwrap_or("null").to_owned(), normalize);
            if aggregates.len() > 1 || aggregate.alias.is_some() {
                name = format!(
                    "{name}_{}",
                    aggregate
                        .alias
                        .as_ref()
                        .map(normalize)
                        .or_else(|| default_name(&aggregate.expr))
                        .unwrap_or_default()
                );
            }
            cells.push(Named::new(name, self.coalesce(cell)?));
        }
        let arguments: Vec<_> = self.frame.aggregates.iter().flat_map(|call| call.arguments.clone()).collect();
        let mut outputs = self.other_columns(&arguments);
        let grouping = Grouping::by(outputs.iter().map(|key| key.value.clone()).collect());
        outputs.extend(cells);
        let plan = self.group(plan, grouping, outputs.iter_mut().map(|output| &mut output.value.expr).collect())?;
        Ok(Relation { plan: self.own_columns(plan, &mut outputs)?, scope: Scope(outputs) })
    }

    fn unpivot(
        &mut self,
        plan: LogicalPlan,
        names: [&ast::Ident; 2],
        columns: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let label =
            |column: &ExprWithAlias| column.alias.as_ref().map(normalize).or_else(|| default_name(&column.expr));
        let labels = columns.iter().map(|column| Typed::untyped(label(column))).collect();
        let values = self.in_clause("UNPIVOT", |binder| binder.exprs(columns.iter().map(|column| &column.expr)))?;
        let mut outputs = self.other_columns(values.iter().map(|value| &value.expr));
        let values = self.unify(values, "UNPIVOT")?;
        let arrays = vec![self.array_of(labels, None)?, self.array_of(values, None)?];
        let (plan, added) = self.unnest_arrays(plan, arrays)?;
        let plan = plans::filter(plan, Vec::from_iter((!keeps_nulls).then(|| added[1].expr.clone().is_not_null())))?;
        outputs.extend(names.into_iter().zip(added).map(|(name, value)| Named::new(normalize(name), value)));
        Ok(Relation { plan, scope: Scope(outputs) })
    }

    /// Each row is kept or dropped on its own, whichever method is named.
    pub(super) fn sampled(&mut self, rows: Relation, sample: Option<&TableSampleKind>) -> Result<Relation> {
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample else {
            return Ok(rows);
        };
        let Some(quantity) = sample.quantity.as_ref().filter(|_| sample.bucket.is_none() && sample.offset.is_none())
        else {
            return Err(Error::unsupported("this form of TABLESAMPLE"));
        };
        let mut chance = match &sample.seed {
            Some(seed) => {
                let is_table = matches!(&rows.plan, LogicalPlan::TableScan(scan) if table_scanned(scan).is_some());
                refuse([(!is_table, "REPEATABLE on anything but a table")])?;
                let seed = self.expr(&ast::Expr::Value(seed.value.clone()))?;
                self.call("$chance", vec![row_id(&rows), seed])?.expr
            }
            None => self.call("random", Vec::new())?.expr,
        };
        let amount = self.standalone(&quantity.value, Scope::default(), "TABLESAMPLE")?;
        if quantity.unit == Some(TableSampleUnit::Rows) {
            let Some(count @ 0..) = as_integer(&self.coerce(amount, SqlType::Int8, Context::Assignment)?.expr) else {
                bail!(InvalidTablesampleArgument, "sample size must not be negative");
            };
            let plan = self.materialize(rows.plan, [&mut chance])?;
            return Ok(Relation {
                plan: plans::limit(plans::sort(plan, vec![chance.sort(true, false)]), None, Some(count as i64)),
                ..rows
            });
        }
        match self.coerce(amount, SqlType::Float8, Context::Implicit)?.expr.as_literal() {
            Some(&datafusion::common::ScalarValue::Float64(Some(percent @ 0.0..=100.0))) => {
                // In a column, so that no rule moves the toss past a join.
                let plan = self.materialize(rows.plan, [&mut chance])?;
                Ok(Relation { plan: plans::filter(plan, vec![chance.lt(lit(percent / 100.0))])?, ..rows })
            }
            _ => bail!(InvalidTablesampleArgument, "sample percentage must be between 0 and 100"),
        }
    }
}
