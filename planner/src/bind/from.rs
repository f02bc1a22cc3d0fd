//! The `FROM` clause: tables, views, subqueries, functions and joins.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};
use staddle_catalog::{Definition, Error, Kind, Numeric, NumericStyle, Object, Result, SqlType, View, bail, error};
use staddle_engine::functions::cast::Context;
use staddle_engine::values::decimal::digit_count;
use staddle_storage::stats::ColumnStats;

use super::call::no_function;
use super::scope::{Named, Relation, Scope, Typed};
use super::{Binder, at, refuse};
use crate::parse::{name_parts, normalize, parse_query, stage_path};
use crate::plans::{self, Series, column, single_row};
use crate::resources::Need;
use crate::source::{Origin, Source};

/// A numeric column is held with only the digits that its values have, which lets arithmetic on it
/// run in 64 bits without checks.
fn narrowed(declared: SqlType, stats: Option<&ColumnStats>) -> SqlType {
    let (SqlType::Numeric(numeric), Some((min, max))) = (declared, stats.and_then(ColumnStats::integer_bounds)) else {
        return declared;
    };
    let style = if numeric.style == NumericStyle::Trimmed { numeric.style } else { NumericStyle::Computed };
    SqlType::Numeric(Numeric { style, ..Numeric::computed(digit_count(min).max(digit_count(max)), numeric.scale) })
}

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
        let table: Arc<[String]> = table.into();
        self.scope.0.iter_mut().for_each(|column| column.table = Arc::clone(&table));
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
            return Ok(Relation { plan: single_row(), scope: Scope::default() });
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

    fn joined_tables(&mut self, item: &ast::TableWithJoins) -> Result<Relation> {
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
                _ => return Err(Error::unsupported("this kind of join")),
            };
            let right = self.beside(&left, |binder| binder.table_factor(&join.relation))?;
            self.join(left, right, kind, constraint)
        })
    }

    fn join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let clashes = |table: &&Arc<[String]>| {
            !table.is_empty()
                && left.scope.0.iter().any(|other| {
                    other.table.ends_with(table) || table.ends_with(&other.table) && !other.table.is_empty()
                })
        };
        if let Some(table) =
            right.scope.0.chunk_by(|a, b| a.table == b.table).map(|columns| &columns[0].table).find(clashes)
        {
            bail!(DuplicateAlias, "table name \"{}\" specified more than once", table[table.len() - 1]);
        }
        if matches!(kind, JoinType::Left | JoinType::Full) {
            right.scope.make_nullable();
        }
        if matches!(kind, JoinType::Right | JoinType::Full) {
            left.scope.make_nullable();
        }
        let shared: Vec<String> = match constraint {
            JoinConstraint::Using(names) => names.iter().map(|name| name_parts(name).join(".")).collect(),
            JoinConstraint::Natural => {
                let names = left.scope.0.iter().filter(|column| !column.merged).map(|column| column.name.clone());
                names.filter(|name| !matches!(right.scope.find(&[], name), Ok(None))).collect()
            }
            _ => Vec::new(),
        };
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in shared {
            let sides = [take_shared(&mut left.scope, &name, "left")?, take_shared(&mut right.scope, &name, "right")?];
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

    /// Binds at the current level, but seeing only `scope`.
    fn seeing<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.frame.scope, scope);
        let bound = bind(self);
        self.frame.scope = before;
        bound
    }

    fn table_factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        let (alias, default) = match factor {
            TableFactor::Table { alias, name, .. } | TableFactor::Function { alias, name, .. } => {
                (alias, name_parts(name).pop())
            }
            TableFactor::Derived { alias, .. } | TableFactor::NestedJoin { alias, .. } => (alias, None),
            _ => return Err(at(Error::unsupported("this kind of FROM item"), factor)),
        };
        let label = alias.as_ref().map(|alias| normalize(&alias.name)).or(default);
        let before = self.movement;
        self.movement = label.as_ref().and_then(|label| self.hints.get(label)).copied().or(before);
        self.hinted.extend(label.clone().filter(|label| self.hints.contains_key(label)));
        let relation = self.nested(|binder| binder.unaliased(factor, label.as_deref().unwrap_or_default()));
        self.movement = before;
        match alias {
            Some(alias) => relation?.renamed(vec![normalize(&alias.name)], &alias_columns(alias)?),
            None => relation,
        }
    }

    fn unaliased(&mut self, factor: &TableFactor, label: &str) -> Result<Relation> {
        match factor {
            TableFactor::Table {
                name,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => {
                let has_other =
                    !with_hints.is_empty() || !partitions.is_empty() || json_path.is_some() || !index_hints.is_empty();
                refuse([
                    (sample.is_some(), "TABLESAMPLE"),
                    (version.is_some(), "time travel"),
                    (has_other, "this clause after a table"),
                ])?;
                match (args, stage_path(name)?) {
                    (Some(arguments), _) => self.table_function(name, &arguments.args, *with_ordinality, label),
                    (None, Some(path)) => self.staged_rows(&path),
                    (None, None) => self.named_relation(name_parts(name), label),
                }
                .map_err(|error| at(error, name))
            }
            TableFactor::Function { name, args, with_ordinality, .. } => {
                self.table_function(name, args, *with_ordinality, label)
            }
            TableFactor::Derived { lateral, subquery, sample, .. } => {
                refuse([(sample.is_some(), "TABLESAMPLE")])?;
                let visible = if *lateral { self.frame.lateral.clone() } else { Scope::default() };
                self.seeing(visible, |binder| binder.query(subquery))?.renamed(Vec::new(), &[])
            }
            TableFactor::NestedJoin { table_with_joins, .. } => self.joined_tables(table_with_joins),
            _ => Err(Error::internal("an unexpected FROM item")),
        }
    }

    pub(super) fn named_relation(&mut self, name: Vec<String>, label: &str) -> Result<Relation> {
        if let [name] = name.as_slice()
            && let Some(relation) = self.cte(name)?
        {
            return Ok(relation);
        }
        let pinned = self.view_sources.iter().flatten().find(|source| source.written_as == name).cloned();
        let object = match &pinned {
            Some(source) => {
                self.environment.catalog.get(source.id).ok_or_else(|| Kind::Table.missing(&name.join(".")))?
            }
            None => self.find(Kind::Table, &name)?,
        };
        let mut relation = match &object.definition {
            Definition::View(view) => self.view(view)?,
            _ => self.table(object, label)?,
        };
        for (column, number) in relation.scope.0.iter_mut().zip(1..) {
            column.origin = Some((object.id, number));
        }
        let mut full_name = self.full_name(object);
        if let Some(source) = pinned {
            relation.scope.0.truncate(source.columns);
            full_name.splice(full_name.len() - name.len().min(full_name.len()).., name);
        } else if !self.sources.iter().any(|source| source.written_as == name) {
            self.sources.push(staddle_catalog::Source {
                written_as: name,
                id: object.id,
                columns: relation.scope.0.len(),
            });
        }
        relation.renamed(full_name, &[])
    }

    fn view(&mut self, view: &View) -> Result<Relation> {
        let query = parse_query(&view.query)?;
        let outside = (std::mem::take(&mut self.ctes), self.view_sources.replace(view.sources.clone()));
        let relation = self.at_level(0, |binder| binder.query(&query));
        (self.ctes, self.view_sources) = outside;
        let names: Vec<String> = view.columns.iter().map(|(name, _)| name.clone()).collect();
        relation.map_err(Error::without_location)?.renamed(Vec::new(), &names)
    }

    fn table(&mut self, object: &Arc<Object>, alias: &str) -> Result<Relation> {
        let table = object.as_table().ok_or_else(|| error!(WrongObjectType, "\"{}\" is not a table", object.name))?;
        let manifest = self.manifest(object);
        let mut named = Vec::new();
        for declared in &table.columns {
            let stats = manifest.columns.get(&declared.id).map(|summary| &summary.stats);
            let value =
                Typed::new(column(self.fresh_name(&format!("{}#", declared.name))), narrowed(declared.sql_type, stats));
            let nullable =
                !declared.not_null && stats.is_none_or(|stats| stats.nulls > 0 || stats.rows < manifest.rows());
            named
                .push(Named { declared: declared.sql_type, ..Named::new(&declared.name, Typed { nullable, ..value }) });
        }
        let label = if alias == object.name { alias.to_owned() } else { format!("{} {alias}", object.name) };
        let replicated = table.distribution == staddle_catalog::Distribution::Replicated;
        self.scan(Origin::Table { object: Arc::clone(object), manifest, label }, named, replicated)
    }

    /// Empty if it has yet to be fetched. Binding goes on, to find what else is needed.
    pub(super) fn manifest(&mut self, object: &Object) -> Arc<staddle_storage::manifest::Manifest> {
        let references = object.as_table().map_or(&[][..], |table| &table.manifests);
        let known =
            self.resources.manifests.get(&object.id).cloned().or_else(|| self.environment.manifests.cached(references));
        known.unwrap_or_else(|| {
            self.needs.push(Need::Manifest(object.id, references.to_vec()));
            Arc::default()
        })
    }

    pub(super) fn scan(&mut self, origin: Origin, columns: Vec<Named>, replicated: bool) -> Result<Relation> {
        self.scans += 1;
        let describe = |named: &Named| Some((plans::column_name(&named.value.expr)?.to_owned(), named.value.sql_type));
        let movement = self.movement.or(replicated.then_some(crate::source::Movement::Broadcast));
        let source = Source { origin, columns: columns.iter().filter_map(describe).collect(), movement };
        Ok(Relation { plan: source.into_plan()?, scope: Scope(columns) })
    }

    /// A function in `FROM` is always lateral.
    fn table_function(
        &mut self,
        name: &ast::ObjectName,
        arguments: &[ast::FunctionArg],
        ordinality: bool,
        label: &str,
    ) -> Result<Relation> {
        let arguments = self.seeing(self.frame.lateral.clone(), |binder| {
            binder.in_frame(Scope::default(), |binder| {
                let mut arguments = binder.in_clause("functions in FROM", |binder| binder.argument_list(arguments))?;
                let name = name_parts(name).pop().unwrap_or_default();
                if name != "generate_series" || !(2..=3).contains(&arguments.len()) {
                    return Err(no_function(&name, &arguments));
                }
                arguments = binder.series_arguments(arguments)?;
                Ok((
                    binder.attach_subqueries(
                        single_row(),
                        &plans::columns_in(arguments.iter().map(|argument| &argument.expr)),
                    )?,
                    arguments,
                ))
            })
        });
        let (input, arguments) = arguments?;
        let outputs = [(label, arguments[0].sql_type), ("ordinality", SqlType::Int8)];
        let named = outputs.map(|(name, sql_type)| {
            Named::new(name, Typed { nullable: false, ..Typed::new(column(self.fresh_name(name)), sql_type) })
        });
        let outputs = named
            .each_ref()
            .map(|named| (plans::column_name(&named.value.expr).unwrap_or_default().to_owned(), named.value.sql_type));
        let arguments: Vec<Expr> = arguments.into_iter().map(|argument| argument.expr).collect();
        let plan = Series::plan(input, arguments, outputs, self.environment.zone)?;
        Relation { plan, scope: Scope(named[..1 + usize::from(ordinality)].to_vec()) }
            .renamed(vec![label.to_owned()], &[])
    }

    fn series_arguments(&mut self, mut arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        let common = super::coerce::common_type(&arguments[..2], "generate_series")?;
        let ends = match common {
            SqlType::Date | SqlType::TimestampTz if arguments.len() == 3 => SqlType::TimestampTz,
            SqlType::Timestamp if arguments.len() == 3 => SqlType::Timestamp,
            _ if arguments
                .iter()
                .all(|argument| argument.untyped.is_some() || argument.sql_type.as_numeric().is_some()) =>
            {
                // The default step, and a value that makes the type at least an integer.
                arguments.resize(4, Typed::int4(1));
                return Ok(self.unify(arguments, "generate_series")?[..3].to_vec());
            }
            _ => return Err(no_function("generate_series", &arguments)),
        };
        arguments
            .into_iter()
            .zip([ends, ends, SqlType::Interval])
            .map(|(argument, to)| self.coerce(argument, to, Context::Implicit))
            .collect()
    }
}

/// Marks a column named in `USING` as merged, and returns it.
fn take_shared(scope: &mut Scope, name: &str, side: &str) -> Result<Named> {
    let found = scope.find(&[], name)?.cloned();
    scope.0.iter_mut().filter(|column| column.name == name).for_each(|column| column.merged = true);
    found.ok_or_else(|| {
        error!(UndefinedColumn, "column \"{name}\" specified in USING clause does not exist in {side} table")
    })
}
