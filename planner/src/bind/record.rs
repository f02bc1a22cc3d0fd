//! Rows as values: `(a, b)`, `ROW(a, b)` and a table's name.
//!
//! Where the fields matter (a comparison, a JSON function) the binder works on them. A row that gets any
//! further is only its text, and can be shown or taken apart but not compared.

use datafusion::logical_expr::Expr;
use sqlparser::ast;
use staddle_catalog::{Result, SqlType, bail, error};
use staddle_engine::functions::cast::Context;

use super::Binder;
use super::expr::unparenthesized;
use super::scope::{Named, Typed};
use crate::parse::{name_parts, normalize};

impl Binder<'_> {
    /// `None` if the expression is not a row.
    pub(super) fn fields(&mut self, expr: &ast::Expr) -> Result<Option<Vec<Named>>> {
        let values = match unparenthesized(expr) {
            ast::Expr::Tuple(fields) => self.exprs(fields)?,
            ast::Expr::Function(call) if name_parts(&call.name) == ["row"] => self.arguments(call)?,
            ast::Expr::Identifier(name) if self.find_column(std::slice::from_ref(name)).is_err() => {
                return Ok(self.whole_row(&[normalize(name)]));
            }
            ast::Expr::QualifiedWildcard(table, _) => return Ok(self.whole_row(&name_parts(table))),
            _ => return Ok(None),
        };
        Ok(Some(values.into_iter().zip(1..).map(|(value, number)| Named::new(format!("f{number}"), value)).collect()))
    }

    pub(super) fn whole_row(&mut self, table: &[String]) -> Option<Vec<Named>> {
        let frames = || [&self.frame].into_iter().chain(self.outer.iter().rev()).enumerate();
        let (level, frame) = frames().find(|(_, frame)| frame.scope.has_table(table))?;
        let mut columns: Vec<Named> = frame.scope.0.iter().filter(|column| column.is_in(table)).cloned().collect();
        for column in &mut columns {
            self.note_use(column);
            column.value = if level == 0 { column.value.clone() } else { column.value.seen_from_subquery() };
        }
        Some(columns)
    }

    /// `(row).name`
    pub(super) fn field_of(&mut self, row: &ast::Expr, name: &ast::Ident) -> Result<Typed> {
        let (name, fields) = (normalize(name), self.fields(row)?);
        let missing = || error!(UndefinedColumn, "could not identify column \"{name}\" in record data type");
        if let Some(fields) = fields {
            return Ok(fields.into_iter().find(|field| field.name == name).ok_or_else(missing)?.value);
        }
        let record = self.expr(row)?;
        let SqlType::Record(shape) = record.sql_type else {
            bail!(WrongObjectType, "column notation .{name} applied to type {}", record.sql_type.name());
        };
        let mut fields = self.record_shapes[shape as usize].iter().zip(0..);
        let (&(_, sql_type), position) = fields.find(|(field, _)| field.0 == name).ok_or_else(missing)?;
        let text = self.call("$field", vec![Typed { sql_type: SqlType::Text, ..record }, Typed::int4(position)])?;
        match sql_type {
            SqlType::Record(_) | SqlType::Vector { .. } => Ok(Typed { sql_type, ..text }),
            _ => self.coerce(text, sql_type, Context::Explicit),
        }
    }

    pub(super) fn record_value(&mut self, fields: &[Named]) -> Result<Typed> {
        let values: Vec<Typed> = fields.iter().map(|field| self.settle(field.value.clone())).collect::<Result<_>>()?;
        let shape: Vec<_> =
            fields.iter().zip(&values).map(|(field, value)| (field.name.clone(), value.sql_type)).collect();
        let number = self.record_shapes.iter().position(|known| *known == shape).unwrap_or_else(|| {
            self.record_shapes.push(shape);
            self.record_shapes.len() - 1
        });
        let text = self.apply("$record", 0, values, SqlType::Text)?;
        self.unless_padding(fields, Typed { sql_type: SqlType::Record(number as u32), ..text })
    }

    /// The argument of a JSON function, in which a row is an object.
    pub(super) fn json_argument(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let Some(fields) = self.fields(expr)? else { return self.expr(expr) };
        let entries = fields.iter().flat_map(|field| [Typed::text(&field.name), field.value.clone()]).collect();
        let object = self.call("jsonb_build_object", entries)?;
        self.unless_padding(&fields, object)
    }

    /// The row of a table that an outer join did not match is NULL, and not a row of NULLs.
    fn unless_padding(&mut self, fields: &[Named], value: Typed) -> Result<Typed> {
        if fields.is_empty() || !fields.iter().all(|field| field.may_be_padding) {
            return Ok(value);
        }
        let is_padding = fields.iter().map(|field| field.value.expr.clone().is_null()).reduce(Expr::and);
        self.choose(Vec::from_iter(is_padding), vec![Typed::untyped(None), value], "CASE")
    }
}
