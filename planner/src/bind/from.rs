//! The `FROM` clause: its items and joins.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;
use sqlparser::ast;
use sqlparser::ast::{FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, TableFactor};
use staddle_catalog::{Error, Result, bail, error};

use super::call::has_aggregate_clause;
use super::scope::{Named, Relation, Scope};
use super::suggest::suggesting;
use super::{Binder, at, refuse};
use crate::parse::{Travel, name_parts, normalize, stage_path};

impl Relation {
    /// Gives the relation a name, and its first columns new ones.
    pub(super) fn renamed(mut self, table: Vec<String>, columns: &[String]) -> Result<Self> {
        self.scope.0.retain(|column| !column.merged);
        if columns.len() > self.scope.0.len() {
            let (name, count) = (table.join("."), self.scope.0.len());
            bail!(
                InvalidColumnReference,
                "table \"{name}\" has {count} columns available but {} columns specified",
                columns.len()
            );
        }
        self.scope = self.scope.of_table(&table);
        self.scope.0.iter_mut().zip(columns).for_each(|(column, name)| column.name.clone_from(name));
        Ok(self)
    }
}

pub fn alias_columns(alias: &ast::TableAlias) -> Result<Vec<String>> {
    refuse([(alias.columns.iter().any(|column| column.data_type.is_some()), "a type in a list of column aliases")])?;
    Ok(alias.columns.iter().map(|column| normalize(&column.name)).collect())
}

impl Binder<'_> {
    pub(super) fn bind_from(&mut self, items: &[ast::TableWithJoins]) -> Result<Relation> {
        let Some((first, rest)) = items.split_first() else {
            return Ok(Relation::unit());
        };
        let first = self.joined_tables(first)?;
        rest.iter().try_fold(first, |left, item| {
            let right = self.beside(&left, |binder| binder.joined_tables(item))?;
            self.join(left, right, JoinType::Inner, &JoinConstraint::None)
        })
    }

    /// Binds what comes after `left` in the clause, which sees its columns only if it is lateral.
    fn beside(&mut self, left: &Relation, bind: impl FnOnce(&mut Self) -> Result<Relation>) -> Result<Relation> {
        let before = self.frame.lateral.0.len();
        self.frame.lateral.0.extend_from_slice(&left.scope.0);
        let right = bind(self);
        self.frame.lateral.0.truncate(before);
        right
    }

    pub(super) fn joined_tables(&mut self, item: &ast::TableWithJoins) -> Result<Relation> {
        let first = self.table_factor(&item.relation)?;
        item.joins.iter().try_fold(first, |left, join| {
            use JoinOperator::*;
            let (kind, constraint) = match &join.join_operator {
                Join(JoinConstraint::None) | Inner(JoinConstraint::None) => {
                    bail!(SyntaxError, "JOIN needs ON or USING")
                }
                Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (JoinType::Inner, constraint),
                Left(constraint) | LeftOuter(constraint) => (JoinType::Left, constraint),
                Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
                FullOuter(constraint) => (JoinType::Full, constraint),
                AsOf { match_condition, constraint } => {
                    let right = self.table_factor(&join.relation)?;
                    return self.as_of_join(left, right, match_condition, constraint);
                }
                _ => return Err(Error::unsupported("this kind of join")),
            };
            let right = self.beside(&left, |binder| binder.table_factor(&join.relation))?;
            self.join(left, right, kind, constraint)
        })
    }

    pub(super) fn join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        for (side, is_kept) in [(&left, JoinType::Left), (&right, JoinType::Right)] {
            if kind != JoinType::Inner && kind != is_kept {
                self.check_not_recursive(&side.plan, "an outer join")?;
            }
        }
        let (mut conditions, mut merged) = self.shared_columns(&mut left.scope, &mut right.scope, kind, constraint)?;
        let scope = Scope(left.scope.0.into_iter().chain(right.scope.0).collect());
        let plan = self.seeing(scope.clone(), |binder| {
            if let JoinConstraint::On(condition) = constraint {
                conditions.push(binder.in_clause("JOIN conditions", |binder| binder.boolean(condition, "JOIN/ON"))?);
            }
            binder.join_plans(left.plan, right.plan, kind, conditions)
        })?;
        let plan = self.materialize(plan, merged.iter_mut().map(|column| &mut column.value.expr))?;
        Ok(Relation { plan, scope: Scope(merged.into_iter().chain(scope.0).collect()) })
    }

    /// Readies two sides' columns for a join. Gives the conditions of its `USING`, and the columns that merges.
    pub(super) fn shared_columns(
        &mut self,
        left: &mut Scope,
        right: &mut Scope,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<(Vec<datafusion::logical_expr::Expr>, Vec<Named>)> {
        let clashes = |table: &&Arc<[String]>| {
            !table.is_empty()
                && left.0.iter().any(|other| {
                    other.table.ends_with(table) || table.ends_with(&other.table) && !other.table.is_empty()
                })
        };
        if let Some(table) = right.0.chunk_by(|a, b| a.table == b.table).map(|columns| &columns[0].table).find(clashes)
        {
            bail!(DuplicateAlias, "table name \"{}\" specified more than once", table[table.len() - 1]);
        }
        if matches!(kind, JoinType::Left | JoinType::Full) {
            right.make_nullable();
        }
        if matches!(kind, JoinType::Right | JoinType::Full) {
            left.make_nullable();
        }
        let shared: Vec<String> = match constraint {
            JoinConstraint::Using(names) => names.iter().map(|name| name_parts(name).join(".")).collect(),
            JoinConstraint::Natural => {
                let names = left.0.iter().filter(|column| !column.merged).map(|column| column.name.clone());
                names.filter(|name| !matches!(right.find(&[], name), Ok(None))).collect()
            }
            _ => Vec::new(),
        };
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in shared {
            let sides = [take_shared(left, &name, "left")?, take_shared(right, &name, "right")?];
            sides.iter().for_each(|side| self.note_use(side));
            conditions.push(self.compare(sides[0].value.clone(), Operator::Eq, sides[1].value.clone())?);
            let mut values = self.unify(sides.iter().map(|side| side.value.clone()).collect(), "JOIN/USING")?;
            let value = if kind == JoinType::Full {
                self.coalesce(values)?
            } else {
                values.remove(usize::from(kind == JoinType::Right))
            };
            let declared = if sides[0].declared == sides[1].declared { sides[0].declared } else { value.sql_type };
            merged.push(Named { declared, ..Named::new(name, value) });
        }
        Ok((conditions, merged))
    }

    /// Binds at the current level, but seeing only `scope`.
    pub(super) fn seeing<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.frame.scope, scope);
        let bound = bind(self);
        self.frame.scope = before;
        bound
    }

    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        let (alias, default) = match factor {
            TableFactor::Table { alias, name, .. } | TableFactor::Function { alias, name, .. } => {
                (alias, name_parts(name).pop())
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(call), alias } => {
                (alias, name_parts(&call.name).pop())
            }
            TableFactor::UNNEST { alias, .. } => (alias, Some("unnest".into())),
            TableFactor::Derived { alias, .. }
            | TableFactor::NestedJoin { alias, .. }
            | TableFactor::Pivot { alias, .. }
            | TableFactor::Unpivot { alias, .. } => (alias, None),
            _ => return Err(at(Error::unsupported("this kind of FROM item"), factor)),
        };
        let label = alias.as_ref().map(|alias| normalize(&alias.name)).or(default);
        let before = self.movement;
        self.movement = label.as_ref().and_then(|label| self.hints.get(label)).copied().or(before);
        self.hinted.extend(label.clone().filter(|label| self.hints.contains_key(label)));
        let columns = alias.as_ref().map_or(&[][..], |alias| &alias.columns);
        let relation = self.nested(|binder| binder.unaliased(factor, label.as_deref().unwrap_or_default(), columns));
        self.movement = before;
        let names: Vec<String> = columns.iter().map(|column| normalize(&column.name)).collect();
        match alias {
            Some(alias) => relation?.renamed(vec![normalize(&alias.name)], &names),
            None => relation,
        }
    }

    fn unaliased(
        &mut self,
        factor: &TableFactor,
        label: &str,
        columns: &[ast::TableAliasColumnDef],
    ) -> Result<Relation> {
        match factor {
            TableFactor::Table { name, args: Some(arguments), with_ordinality, version, sample, .. } => {
                refuse([(version.is_some(), "time travel on anything but a table")])?;
                let rows = self.table_function(name, &arguments.args, *with_ordinality, label, columns);
                self.sampled(rows.map_err(|error| at(error, name))?, sample.as_ref())
            }
            TableFactor::Function { name, args, with_ordinality, .. } => {
                self.table_function(name, args, *with_ordinality, label, columns)
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(call), .. } => match &call.args {
                ast::FunctionArguments::List(list) if call.over.is_none() && !has_aggregate_clause(call) => {
                    self.table_function(&call.name, &list.args, false, label, columns)
                }
                _ => bail!(SyntaxError, "TABLE takes a plain call of a function"),
            },
            TableFactor::UNNEST { array_exprs, with_ordinality, with_offset: false, .. } => {
                let arrays = array_exprs.iter().map(|array| FunctionArg::Unnamed(FunctionArgExpr::Expr(array.clone())));
                let name = ast::ObjectName::from(ast::Ident::new("unnest"));
                self.table_function(&name, &arrays.collect::<Vec<_>>(), *with_ordinality, label, columns)
            }
            _ if columns.iter().any(|column| column.data_type.is_some()) => {
                bail!(SyntaxError, "a column definition list is only allowed for functions returning \"record\"")
            }
            TableFactor::Table { name, with_hints, version, partitions, json_path, sample, index_hints, .. } => {
                let has_other =
                    !with_hints.is_empty() || !partitions.is_empty() || json_path.is_some() || !index_hints.is_empty();
                refuse([(has_other, "this clause after a table")])?;
                let travel = version.as_ref().map(Travel::of).transpose()?;
                let rows = match stage_path(name)? {
                    Some(_) if travel.is_some() => Err(Error::unsupported("time travel on a stage")),
                    Some(path) => self.staged_rows(&path),
                    None => self.named_relation(name_parts(name), label, travel.as_ref()),
                };
                self.sampled(rows.map_err(|error| at(error, name))?, sample.as_ref())
            }
            TableFactor::Derived { lateral, subquery, sample, .. } => {
                let visible = if *lateral { self.frame.lateral.clone() } else { Scope::default() };
                let rows = self.seeing(visible, |binder| binder.query(subquery))?.renamed(Vec::new(), &[])?;
                self.sampled(rows, sample.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, .. } => self.joined_tables(table_with_joins),
            other => self.reshaped(other),
        }
    }
}

/// Marks a column named in `USING` as merged, and returns it.
fn take_shared(scope: &mut Scope, name: &str, side: &str) -> Result<Named> {
    let found = scope.find(&[], name)?.cloned();
    scope.0.iter_mut().filter(|column| column.name == name).for_each(|column| column.merged = true);
    found.ok_or_else(|| {
        let missing =
            error!(UndefinedColumn, "column \"{name}\" specified in USING clause does not exist in {side} table");
        suggesting(missing, name, scope.0.iter().map(|column| column.name.as_str()))
    })
}
