//! One `SELECT`.

use datafusion::logical_expr::{Expr, SortExpr};
use sqlparser::ast;
use sqlparser::ast::{SelectItem, SelectItemQualifiedWildcardKind};
use staddle_catalog::{Error, Result, bail, error};

use super::expr::{default_name, unparenthesized};
use super::grouping::has_grouping_sets;
use super::query::Unsorted;
use super::scope::{Named, Relation, Scope, Typed, missing_table};
use super::suggest::suggesting;
use super::{Binder, at, refuse};
use crate::parse::{name_parts, normalize};
use crate::source::Movement;

const MAX_OUTPUTS: usize = 10_000;

/// The expressions that are worked out after grouping.
struct Late {
    outputs: Vec<Named>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    order: Vec<SortExpr>,
    distinct_on: Vec<Expr>,
}

impl Late {
    fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let outputs = self
            .outputs
            .iter_mut()
            .filter(|output| output.value.untyped.is_none())
            .map(|output| &mut output.value.expr);
        let keys = self.order.iter_mut().map(|key| &mut key.expr).chain(&mut self.distinct_on);
        outputs.chain(keys).chain(&mut self.having).chain(&mut self.qualify)
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Unsorted> {
        let has_foreign_clause = select.prewhere.is_some()
            || select.exclude.is_some()
            || !(select.lateral_views.is_empty() && select.connect_by.is_empty())
            || !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty());
        refuse([
            (select.into.is_some(), "SELECT INTO here"),
            (select.top.is_some(), "TOP, in place of LIMIT,"),
            (has_foreign_clause, "this clause of SELECT"),
        ])?;
        let outside = self.hints.clone();
        select
            .optimizer_hints
            .iter()
            .filter(|hint| hint.prefix.is_empty())
            .for_each(|hint| self.read_hints(&hint.text));
        let unsorted = self.in_frame(Scope::default(), |binder| binder.select_in_frame(select, order));
        let hints = std::mem::replace(&mut self.hints, outside);
        let is_unused = |alias: &String| !self.hints.contains_key(alias) && !self.hinted.contains(alias);
        for alias in hints.into_keys().filter(is_unused).collect::<std::collections::BTreeSet<_>>() {
            self.notice(format!("the hint for \"{alias}\" names no table, and is ignored"));
        }
        unsorted
    }

    /// `broadcast(a, b) shuffle(c)`
    fn read_hints(&mut self, text: &str) {
        for (name, aliases) in text.split(')').filter_map(|hint| hint.split_once('(')) {
            let movement = match name.trim_matches([' ', ',', '\n']).to_ascii_lowercase().as_str() {
                "broadcast" => Movement::Broadcast,
                "shuffle" => Movement::Shuffle,
                other => {
                    self.notice(format!("unknown hint \"{other}\" is ignored"));
                    continue;
                }
            };
            self.hints
                .extend(crate::parse::parse_name_list(aliases).into_iter().flatten().map(|alias| (alias, movement)));
        }
    }

    fn select_in_frame(&mut self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Unsorted> {
        let Relation { mut plan, scope } = self.bind_from(&select.from)?;
        self.frame.scope = scope;
        if let Some(condition) = &select.selection {
            let condition = self.in_clause("WHERE", |binder| binder.boolean(condition, "WHERE"))?;
            plan = self.filter(plan, condition)?;
        }
        if has_grouping_sets(&select.group_by) {
            self.frame.scope.make_nullable();
        }
        self.frame.allows_sets = true;
        let mut late = self.late_expressions(select, order)?;
        let grouping = self.grouping(&select.group_by, &mut late.outputs)?;
        if self.frame.is_recursive && !self.frame.aggregates.is_empty() {
            bail!(InvalidRecursion, "aggregate functions are not allowed in a recursive query's recursive term");
        }
        if grouping.is_some()
            || late.having.is_some()
            || !self.frame.aggregates.is_empty()
            || !self.frame.groupings.is_empty()
        {
            plan = self.group(plan, grouping.unwrap_or_default(), late.exprs().collect())?;
        }
        if let Some(condition) = late.having.take() {
            plan = self.filter(plan, condition)?;
        }
        plan = self.add_windows(plan)?;
        if let Some(condition) = late.qualify.take() {
            plan = self.filter(plan, condition)?;
        }
        plan = self.add_set_calls(plan, None)?;
        plan = self.materialize(plan, late.exprs())?;
        let Late { outputs, order, distinct_on, .. } = late;
        let mut relation = Relation { plan, scope: Scope(outputs) };
        match select.distinct {
            Some(ast::Distinct::Distinct) => relation = self.distinct(relation, &order)?,
            Some(ast::Distinct::On(_)) => {
                relation.plan = self.first_of_each(relation.plan, distinct_on, order.clone())?
            }
            _ => {}
        }
        Ok(Unsorted { relation, order })
    }

    fn late_expressions(&mut self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Late> {
        self.name_windows(&select.named_window)?;
        for item in &select.projection {
            let outputs = self.select_item(item)?;
            self.frame.aliases.extend(outputs);
        }
        let mut outputs = self.frame.aliases.clone();
        if outputs.len() > MAX_OUTPUTS {
            bail!(TooManyColumns, "target lists can have at most {MAX_OUTPUTS} entries");
        }
        let set_calls = std::mem::take(&mut self.frame.set_calls);
        self.frame.bans_windows = Some("HAVING");
        let having = select.having.as_ref().map(|condition| self.boolean(condition, "HAVING")).transpose()?;
        self.frame.bans_windows = None;
        let qualify = select.qualify.as_ref().map(|condition| self.boolean(condition, "QUALIFY")).transpose()?;
        refuse([(qualify.as_ref().is_some_and(|it| self.has_draws(it)), "a sequence's value in QUALIFY")])?;
        if !std::mem::replace(&mut self.frame.set_calls, set_calls).is_empty() {
            bail!(FeatureNotSupported, "set-returning functions are not allowed in HAVING or QUALIFY");
        }
        let (order, mut distinct_on) = (self.sort_keys(order, &outputs)?, Vec::new());
        match &select.distinct {
            Some(ast::Distinct::Distinct) => {
                let mut keys = Vec::new();
                for output in &mut outputs {
                    output.value = self.settle(output.value.clone())?;
                    keys.push(self.sortable(output.value.clone())?.expr);
                }
                if order.iter().any(|key| !keys.contains(&key.expr)) {
                    bail!(
                        InvalidColumnReference,
                        "for SELECT DISTINCT, ORDER BY expressions must appear in select list"
                    );
                }
            }
            Some(ast::Distinct::On(keys)) => {
                for key in keys {
                    let key = self.output_or_expr(key, &outputs, "DISTINCT ON")?;
                    distinct_on.push(self.sortable(key)?.expr);
                }
                if order.iter().take(distinct_on.len()).any(|key| !distinct_on.contains(&key.expr)) {
                    bail!(
                        InvalidColumnReference,
                        "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
                    );
                }
            }
            _ => {}
        }
        Ok(Late { outputs, having, qualify, order, distinct_on })
    }

    pub(super) fn select_item(&mut self, item: &SelectItem) -> Result<Vec<Named>> {
        let (expr, name) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, default_name(expr).unwrap_or("?column?".into())),
            SelectItem::ExprWithAlias { expr, alias } => (expr, normalize(alias)),
            SelectItem::Wildcard(options) => return self.wildcard(&[], options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                return self.wildcard(&name_parts(table), options).map_err(|error| at(error, table));
            }
            _ => return Err(Error::unsupported("this kind of select item")),
        };
        let value = self.expr(expr)?;
        // A plain column keeps its declared type and its origin.
        let source =
            self.frame.scope.0.iter().find(|column| column.value == value && !matches!(expr, ast::Expr::Cast { .. }));
        let (declared, origin) = source.map_or((value.sql_type, None), |column| (column.declared, column.origin));
        Ok(vec![Named { declared, origin, ..Named::new(name, value) }])
    }

    fn wildcard(&mut self, table: &[String], options: &ast::WildcardAdditionalOptions) -> Result<Vec<Named>> {
        refuse([(
            options.opt_ilike.is_some() || options.opt_except.is_some() || options.opt_rename.is_some(),
            "this option of *",
        )])?;
        let columns = self.frame.scope.0.iter().filter(|column| column.is_in(table));
        let mut columns: Vec<Named> = columns
            .map(|column| Named { table: [].into(), merged: false, stands_for_table: false, ..column.clone() })
            .collect();
        if columns.is_empty() {
            return Err(if table.is_empty() {
                error!(SyntaxError, "SELECT * with no tables specified is not valid")
            } else {
                missing_table(table)
            });
        }
        let position = |columns: &[Named], name: &str| {
            columns.iter().position(|column| column.name == name).ok_or_else(|| {
                let missing = error!(UndefinedColumn, "column \"{name}\" does not exist");
                suggesting(missing, name, columns.iter().map(|column| column.name.as_str()))
            })
        };
        let excluded = match &options.opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ast::ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for name in excluded {
            columns.remove(position(&columns, &name_parts(name).join("."))?);
        }
        columns.iter().for_each(|column| self.note_use(column));
        for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let name = normalize(&replacement.column_name);
            let index = position(&columns, &name)?;
            columns[index] = Named::new(name, self.expr(&replacement.expr)?);
        }
        Ok(columns)
    }

    /// The output that a number or a bare name refers to, if any.
    pub(super) fn output_position(expr: &ast::Expr, outputs: &[Named], clause: &str) -> Result<Option<usize>> {
        match unparenthesized(expr) {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => match digits
                .parse::<usize>()
            {
                Ok(position) if (1..=outputs.len()).contains(&position) => Ok(Some(position - 1)),
                Ok(_) => {
                    Err(at(error!(InvalidColumnReference, "{clause} position {digits} is not in select list"), expr))
                }
                Err(_) => Err(at(error!(SyntaxError, "non-integer constant in {clause}"), expr)),
            },
            ast::Expr::Identifier(name) => {
                let name = normalize(name);
                let first = outputs.iter().position(|output| output.name == name);
                if first.is_some_and(|first| {
                    outputs.iter().any(|other| other.name == name && other.value != outputs[first].value)
                }) {
                    return Err(at(error!(AmbiguousColumn, "{clause} \"{name}\" is ambiguous"), expr));
                }
                Ok(first)
            }
            _ => Ok(None),
        }
    }

    fn output_or_expr(&mut self, expr: &ast::Expr, outputs: &[Named], clause: &str) -> Result<Typed> {
        Self::output_position(expr, outputs, clause)?
            .map_or_else(|| self.expr(expr), |position| Ok(outputs[position].value.clone()))
    }

    /// With no `outputs`, as in a window, a number is just a number.
    pub(super) fn sort_keys(&mut self, order: &[ast::OrderByExpr], outputs: &[Named]) -> Result<Vec<SortExpr>> {
        let mut keys = Vec::new();
        for key in order {
            let values = match Self::output_position(&key.expr, outputs, "ORDER BY") {
                Ok(Some(position)) => vec![outputs[position].value.clone()],
                Err(error) if !outputs.is_empty() => return Err(error),
                _ if matches!(key.expr, ast::Expr::Subquery(_)) => vec![self.expr(&key.expr)?],
                _ => self.row(&key.expr)?,
            };
            for value in values {
                keys.push(sort_key(self.sortable(value)?.expr, key));
            }
        }
        Ok(keys)
    }
}

/// NULL sorts as the greatest value, unless told otherwise.
pub fn sort_key(expr: Expr, written: &ast::OrderByExpr) -> SortExpr {
    let ascending = written.options.asc.unwrap_or(true);
    expr.sort(ascending, written.options.nulls_first.unwrap_or(!ascending))
}
