//! Masking and row access policies: defining them, putting them on tables, and applying them to every read.
//!
//! A scan of a protected table becomes scan, row filter, [`Barrier`], masks. Everything that the user wrote comes
//! after that, and so can only meet what the user may see.

use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, lit};
use sqlparser::ast;
use staddle_catalog::{
    Column, ColumnId, Filling, Kind, Object, Policy, Protection, ROOT, Result, SqlType, Table, View, bail, error,
};
use staddle_engine::functions::cast::Context;

use super::design::{Design, check_column_names};
use super::scope::{Named, Relation, Scope, Typed};
use super::types::bind_type;
use super::write::{find_column, table_of};
use super::{Binder, refuse};
use crate::barrier::Barrier;
use crate::parse::{PolicyDefinition, Protecting, Written, columns_named, parse_expr};

/// Fails unless `other` has every column that they use.
pub fn carried_whole(object: &Object, now: &Table, other: &Table) -> Result<Vec<Protection>> {
    let as_filters = now.protections.iter().map(|each| Protection { is_mask: false, ..each.clone() }).collect();
    carried_over(object, &Table { protections: as_filters, ..now.clone() }, other)?;
    carried_over(object, now, other)
}

/// The protections of `object`, whose table is `now`, on the columns of `other`, which is an earlier or a later state
/// of it. A column is the same if it has the same id or the same name.
fn carried_over(object: &Object, now: &Table, other: &Table) -> Result<Vec<Protection>> {
    let mut carried = Vec::new();
    for protection in &now.protections {
        let names: Vec<&Column> = now.positions(&protection.columns).into_iter().map(|at| &now.columns[at]).collect();
        let same = |column: &Column| -> Vec<ColumnId> {
            let by_id = other.columns.iter().filter(|it| it.id == column.id);
            by_id
                .chain(other.columns.iter().filter(|it| it.id != column.id && it.name == column.name))
                .map(|it| it.id)
                .collect()
        };
        let argument = |column: &&Column| {
            let lacking = || {
                error!(
                    DependentObjectsStillExist,
                    "a policy of table \"{}\" needs its column \"{}\"", object.name, column.name
                )
            };
            same(column).first().copied().ok_or_else(lacking)
        };
        for first in if protection.is_mask { same(names[0]) } else { vec![argument(&names[0])?] } {
            let columns = [Ok(first)].into_iter().chain(names[1..].iter().map(argument)).collect::<Result<_>>()?;
            carried.push(Protection { columns, ..protection.clone() });
        }
    }
    Ok(carried)
}

/// The protections for reading `past`, an earlier state of `object`.
pub fn protecting_past(object: &Object, past: &Table) -> Result<Vec<Protection>> {
    let now = table_of(object)?;
    let has = |table: &Table, columns: &[ColumnId]| table.positions(columns).len() == columns.len();
    let of_dropped = now.former_masks.iter().filter(|it| !has(now, &it.columns[..1]) && has(past, &it.columns[..1]));
    // One that cannot be applied counts as a dropped policy, which refuses the read.
    let unusable = |mask: &Protection| Protection { policy: ROOT, columns: mask.columns[..1].to_vec(), is_mask: true };
    let of_dropped = of_dropped.map(|mask| if has(past, &mask.columns) { mask.clone() } else { unusable(mask) });
    Ok(carried_over(object, now, past)?.into_iter().chain(of_dropped).collect())
}

impl<'a> Binder<'a> {
    /// Whoever chooses a mask's other arguments could choose to see.
    pub(super) fn require_to_steer(&self, object: &Object, column: &Column) -> Result<()> {
        let table = table_of(object)?;
        let follows = |argument: &Column| match &argument.filling {
            Filling::Generated(text) => columns_named(text).is_ok_and(|names| names.contains(&column.name)),
            _ => argument.id == column.id,
        };
        let is_steered =
            |it: &&Protection| table.positions(&it.columns[1..]).iter().any(|at| follows(&table.columns[*at]));
        self.require_to_apply(table.protections.iter().filter(|it| it.is_mask).filter(is_steered))
    }

    pub(super) fn new_policy(
        &mut self,
        kind: Kind,
        written: &PolicyDefinition,
        old: Option<&Arc<Object>>,
    ) -> Result<Policy> {
        let parameters = written.parameters.iter().map(|(name, data_type)| Ok((name.clone(), bind_type(data_type)?)));
        let parameters: Vec<(String, SqlType)> = parameters.collect::<Result<_>>()?;
        check_column_names(parameters.iter().map(|(name, _)| name))?;
        let is_mask = kind == Kind::MaskingPolicy;
        let returns = if is_mask { parameters[0].1 } else { SqlType::Bool };
        let declared = bind_type(&written.returns)?;
        if !(declared.same_base(returns) || declared.is_text() && returns.is_text()) {
            bail!(DatatypeMismatch, "this {kind} must return {}", returns.name());
        }
        let types = |parameters: &[(String, SqlType)]| parameters.iter().map(|(_, it)| it.base()).collect::<Vec<_>>();
        if let Some(old) =
            old.filter(|old| old.as_view().is_some_and(|view| types(&view.columns) != types(&parameters)))
            && let Some(table) = self.environment.catalog.protected_by(old.id).next()
        {
            bail!(
                DependentObjectsStillExist,
                "cannot change the parameters of a policy that protects table {}",
                table.name
            );
        }
        self.policy_with_body(is_mask, parameters, &written.body)
    }

    pub(super) fn policy_with_body(
        &mut self,
        is_mask: bool,
        parameters: Vec<(String, SqlType)>,
        body: &Written<ast::Expr>,
    ) -> Result<Policy> {
        let scope =
            parameters.iter().map(|(name, sql_type)| Named::new(name, self.fresh_column(name, *sql_type))).collect();
        let value =
            self.in_frame(Scope(scope), |binder| binder.in_clause("policies", |binder| binder.expr(&body.parsed)))?;
        match is_mask {
            true => self.coerce(value, parameters[0].1, Context::Assignment).map(drop)?,
            false => self.condition(value, "a row access policy").map(drop)?,
        }
        let view = View { columns: parameters, ..self.stored_text(&body.text)? };
        refuse([(self.reads_temporary(&view), "a policy that reads a temporary table")])?;
        Ok(Policy { is_mask, body: view })
    }

    pub(super) fn protect(&mut self, design: &mut Design, protecting: &Protecting) -> Result<()> {
        let (table, ids) = (design.object.name.clone(), |design: &Design, names: &[String]| -> Result<Vec<ColumnId>> {
            names.iter().map(|name| Ok(find_column(&design.finished(), name)?.1.id)).collect()
        });
        let masks = |protection: &Protection, column: ColumnId| protection.is_mask && protection.columns[0] == column;
        let (kind, name, columns) = match protecting {
            Protecting::Mask { policy, columns: names, force } => {
                let columns = ids(design, names)?;
                if design.table.protections.extract_if(.., |it| masks(it, columns[0])).count() > 0 && !force {
                    return Err(error!(DuplicateObject, "column \"{}\" already has a masking policy", names[0])
                        .hint("Add FORCE to replace it."));
                }
                (Kind::MaskingPolicy, policy, columns)
            }
            Protecting::Rows { .. } if design.table.protections.iter().any(|it| !it.is_mask) => {
                bail!(DuplicateObject, "table \"{table}\" already has a row access policy")
            }
            Protecting::Rows { policy, columns } => (Kind::RowPolicy, policy, ids(design, columns)?),
            Protecting::Unmask(name) => {
                let column = ids(design, std::slice::from_ref(name))?[0];
                for mask in design.table.protections.extract_if(.., |it| masks(it, column)) {
                    design.table.former_masks.retain(|it| !masks(it, column));
                    design.table.former_masks.push(mask);
                }
                return Ok(());
            }
            Protecting::DropRows(name) => {
                let policy = name.as_ref().map(|name| self.find_exactly(Kind::RowPolicy, name)).transpose()?;
                let is_it = |it: &mut Protection| !it.is_mask && policy.is_none_or(|policy| policy.id == it.policy);
                return match (design.table.protections.extract_if(.., is_it).count(), policy) {
                    (0, Some(policy)) => {
                        bail!(UndefinedObject, "table \"{table}\" does not have policy \"{}\"", policy.name)
                    }
                    _ => Ok(()),
                };
            }
        };
        let policy = self.find_exactly(kind, name)?;
        let parameters = policy.as_view().map_or(&[][..], |body| &body.columns);
        if parameters.len() != columns.len() {
            bail!(
                InvalidParameterValue,
                "policy \"{}\" takes {} columns, not {}",
                policy.name,
                parameters.len(),
                columns.len()
            );
        }
        for (position, (_, wanted)) in design.table.positions(&columns).into_iter().zip(parameters) {
            let Column { name, sql_type, .. } = &design.table.columns[position];
            let given = self.fresh_column(name, *sql_type);
            self.coerce(given, wanted.base(), Context::Implicit).map_err(|_| {
                error!(
                    DatatypeMismatch,
                    "column \"{name}\" is of type {}, and the policy takes {}",
                    sql_type.name(),
                    wanted.name()
                )
            })?;
        }
        design.table.protections.push(Protection { policy: policy.id, is_mask: kind == Kind::MaskingPolicy, columns });
        Ok(())
    }

    /// Binds a policy's expression over `rows`, and has `finish` add it to their plan.
    fn with_policy<T>(
        &mut self,
        object: &Object,
        protection: &Protection,
        rows: &Relation,
        finish: impl FnOnce(&mut Self, LogicalPlan, Typed) -> Result<T>,
    ) -> Result<T> {
        let Some((policy, body)) =
            self.environment.catalog.get(protection.policy).and_then(|it| Some((it, it.as_view()?)))
        else {
            return Err(error!(InsufficientPrivilege, "a policy of table \"{}\" has been dropped", object.name)
                .hint("A superuser can take it off the table."));
        };
        self.reading.policies_applied += 1;
        self.reading.guards.get_mut().insert(policy.id);
        self.reading.is_restricted |= !self.login_rights().owns(policy);
        let mut scope = Scope::default();
        for (position, (name, wanted)) in
            table_of(object)?.positions(&protection.columns).into_iter().zip(&body.columns)
        {
            let value = rows.scope.0[position].value.clone();
            let value = if value.sql_type.same_base(*wanted) {
                value
            } else {
                self.coerce(value, wanted.base(), Context::Implicit)?
            };
            scope.0.push(Named::new(name, value));
        }
        let plan = self.materialize(rows.plan.clone(), scope.0.iter_mut().map(|named| &mut named.value.expr))?;
        let (expr, locked) = (parse_expr(&body.query)?, std::mem::take(&mut self.reading.locks_rows));
        let bound = self.as_owner(body, policy.owner, |binder| {
            binder.in_frame(scope, |binder| {
                let value = binder.in_clause("policies", |binder| binder.expr(&expr))?;
                finish(binder, plan, value)
            })
        });
        self.reading.locks_rows = locked;
        bound
    }

    /// What the user may see of `rows`, whose scope starts with the table's columns. The plan keeps its other columns.
    pub(super) fn protected(&mut self, object: &Object, mut rows: Relation) -> Result<Relation> {
        for protection in object.protections().iter().filter(|it| !it.is_mask) {
            let passing = self.with_policy(object, protection, &rows, |binder, plan, verdict| {
                let condition = binder.condition(verdict, "a row access policy")?;
                binder.filter(plan, condition)
            })?;
            // An expression that the policy has settled as true hides nothing.
            rows.plan = if passing == rows.plan { passing } else { Barrier::over(passing) };
        }
        self.masked(object, rows)
    }

    pub(super) fn masked(&mut self, object: &Object, mut rows: Relation) -> Result<Relation> {
        let (table, mut hidden) = (table_of(object)?, Vec::new());
        let mut shown = if table.protections.is_empty() { return Ok(rows) } else { rows.scope.clone() };
        for protection in table.protections.iter().filter(|it| it.is_mask) {
            let position = table.positions(&protection.columns[..1])[0];
            let (column, named) = (&table.columns[position], &mut shown.0[position]);
            rows.plan = self.with_policy(object, protection, &rows, |binder, plan, value| {
                if value.expr == named.value.expr {
                    return Ok(plan);
                }
                hidden.push(column.name.clone());
                named.value = binder.coerce(value, column.sql_type, Context::Explicit)?;
                binder.own_columns(plan, [named])
            })?;
        }
        for (position, column) in table.columns.iter().enumerate().filter(|(_, it)| !hidden.contains(&it.name)) {
            if let Filling::Generated(text) = &column.filling
                && columns_named(text)?.iter().any(|name| hidden.contains(name))
            {
                let value = self.formula(
                    text,
                    &Scope(shown.0.iter().map(|it| Named::new(&it.name, it.value.clone())).collect()),
                    "column generation expressions",
                )?;
                shown.0[position].value = self.assign(value, column)?;
                rows.plan = self.own_columns(rows.plan, [&mut shown.0[position]])?;
            }
        }
        Ok(Relation { plan: rows.plan, scope: shown })
    }

    /// `is_role_in_session`
    pub(super) fn has_role(&mut self, name: Typed) -> Result<Typed> {
        self.reading.varies = true;
        let (catalog, name) = (self.environment.catalog, self.coerce(name, SqlType::Text, Context::Implicit)?);
        let roles = self.environment.identity.rights.memberships(catalog);
        let held = roles.iter().map(|role| self.environment.role_name(*role)).chain(["public"]);
        // Snowflake's users write in capitals the names that are folded to lower case here.
        let spellings = held.flat_map(|role| [role.to_owned(), role.to_ascii_uppercase()]);
        let spellings: Vec<String> = spellings
            .filter(|it| catalog.find(ROOT, Kind::Role, it).is_none_or(|role| roles.contains(&role.id)))
            .collect();
        Ok(Typed::boolean(match name.as_text() {
            Some(name) => lit(spellings.iter().any(|it| it == name)),
            None => name.expr.in_list(spellings.into_iter().map(|it| Typed::text(it).expr).collect(), false),
        }))
    }
}
