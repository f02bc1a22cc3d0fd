//! Scalar expressions.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use sqlparser::ast::{self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, UnaryOperator, Value};
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::functions::cast::{self, Context};
use staddle_engine::values::decimal::Decimal;

use super::array::constant_elements;
use super::call::as_written;
use super::coerce::numeric_literal;
use super::compare::{comparison, negate};
use super::document::{dotted_path, is_loose, is_unwrapping_cast};
use super::scope::{Typed, Untyped};
use super::types::{bind_type, second_digits};
use super::{Binder, Parameter, at};
use crate::parse::{check_collation, name_parts, normalize};
use crate::plans::{self, as_bool, case, combine};

const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The name of an output column that has no alias.
pub fn default_name(expr: &ast::Expr) -> Option<String> {
    use ast::Expr::*;
    Some(match expr {
        Identifier(name) => normalize(name),
        CompoundIdentifier(names) => normalize(names.last()?),
        Function(call) => name_parts(&call.name).pop()?,
        Nested(inner) | Collate { expr: inner, .. } => return default_name(inner),
        Cast { data_type, .. } => own_name(expr).or_else(|| Some(bind_type(data_type).ok()?.internal_name().into()))?,
        TypedString(typed) => bind_type(&typed.data_type).ok()?.internal_name().into(),
        Subquery(query) => match query.body.as_select()?.projection.first()? {
            ast::SelectItem::UnnamedExpr(inner) => return default_name(inner),
            ast::SelectItem::ExprWithAlias { alias, .. } => normalize(alias),
            _ => return None,
        },
        Case { .. } => own_name(expr).unwrap_or("case".into()),
        Trim { trim_where, .. } => trim_function(trim_where).into(),
        Substring { shorthand: true, .. } => "substr".into(),
        Substring { .. } => "substring".into(),
        Exists { negated: false, .. } => "exists".into(),
        Extract { .. } => "extract".into(),
        Position { .. } => "position".into(),
        Overlay { .. } => "overlay".into(),
        Ceil { .. } => "ceil".into(),
        Floor { .. } => "floor".into(),
        Interval(_) => "interval".into(),
        Array(_) => "array".into(),
        Tuple(_) => "row".into(),
        BinaryOp { op: BinaryOperator::Overlaps, .. } => "overlaps".into(),
        CompoundFieldAccess { root, access_chain } => {
            let name =
                |step: &ast::AccessExpr| if let ast::AccessExpr::Dot(part) = step { default_name(part) } else { None };
            return access_chain.iter().rev().find_map(name).or_else(|| default_name(root));
        }
        JsonAccess { path, .. } => {
            return path.path.iter().rev().find_map(|step| {
                if let ast::JsonPathElem::Dot { key, .. } = step { Some(key.to_lowercase()) } else { None }
            });
        }
        AtTimeZone { .. } => "timezone".into(),
        _ => return None,
    })
}

/// A name that a cast or a `CASE` around it leaves as it is, which a type's is not.
fn own_name(expr: &ast::Expr) -> Option<String> {
    match unparenthesized(expr) {
        ast::Expr::Cast { expr, .. } => own_name(expr),
        ast::Expr::Case { else_result, .. } => own_name(else_result.as_ref()?),
        ast::Expr::TypedString(_) | ast::Expr::Interval(_) => None,
        other => default_name(other),
    }
}

fn trim_function(side: &Option<ast::TrimWhereField>) -> &'static str {
    match side {
        Some(ast::TrimWhereField::Leading) => "ltrim",
        Some(ast::TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}

pub fn unparenthesized(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Points at a constant that could not be read, or else at the operator, which follows `left`.
fn at_operator(error: Error, left: &ast::Expr, right: &ast::Expr) -> Error {
    match [right, left].into_iter().find(|side| matches!(side, ast::Expr::Value(_))) {
        _ if error.location.is_some() || error.state == staddle_catalog::SqlState::StatementTooComplex => error,
        Some(constant) if error.state.code().starts_with("22") => at(error, constant),
        _ => {
            let end = ast::Spanned::span(left).end;
            error.at(end.line, end.column)
        }
    }
}

fn negate_if(negated: bool, expr: Expr) -> Typed {
    Typed::boolean(if negated { negate(expr) } else { expr })
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        self.nested(|binder| binder.unlocated_expr(expr)).map_err(|error| match error.location {
            None if error.state != staddle_catalog::SqlState::StatementTooComplex => at(error, expr),
            _ => error,
        })
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn boolean(&mut self, expr: &ast::Expr, construct: &str) -> Result<Expr> {
        let value = self.expr(expr)?;
        self.condition(value, construct).map_err(|error| at(error, expr))
    }

    /// The fields of a row, or a lone value as a row of one.
    pub(super) fn row(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>> {
        match unparenthesized(expr) {
            ast::Expr::Subquery(query) => self.row_subquery(query),
            other if let Some(fields) = self.fields(other)? => {
                Ok(fields.into_iter().map(|field| field.value).collect())
            }
            other => Ok(vec![self.expr(other)?]),
        }
    }

    fn unlocated_expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        match expr {
            Identifier(name)
                if name.quote_style.is_none()
                    && let Some(value) = self.niladic(&normalize(name))? =>
            {
                Ok(value)
            }
            Identifier(_) | Tuple(_) | Function(_) | QualifiedWildcard(..)
                if let Some(fields) = self.fields(expr)? =>
            {
                self.record_value(&fields)
            }
            Array(array) => self.exprs(&array.elem).and_then(|values| self.array_of(values, None)),
            CompoundFieldAccess { .. } if let Some((document, path)) = dotted_path(expr) => {
                match self.expr(&document)? {
                    document if document.sql_type == SqlType::Jsonb => self.colon_path(document, &path),
                    _ => Err(Error::unsupported("a field of this value")),
                }
            }
            CompoundFieldAccess { root, access_chain } => self.subscripted(root, access_chain),
            JsonAccess { value, path } => self.expr(value).and_then(|document| self.colon_path(document, &path.path)),
            Identifier(name) => Ok(self.resolve_column(std::slice::from_ref(name))?.value),
            CompoundIdentifier(names) => Ok(self.resolve_column(names)?.value),
            Nested(inner) => self.expr(inner),
            Value(value) => self.literal(&value.value),
            TypedString(typed) => {
                let text = self.literal(&typed.value.value)?;
                self.cast(text, &typed.data_type, &CastKind::Cast)
            }
            Cast { kind, expr, data_type, array: false, format: None } => {
                let value = match (unparenthesized(expr), bind_type(data_type)?) {
                    (Array(array), SqlType::Array(element)) => {
                        self.exprs(&array.elem).and_then(|values| self.array_of(values, Some(element.sql_type())))?
                    }
                    (_, to) => match self.expr(expr)? {
                        value if is_unwrapping_cast(&value, data_type) => {
                            self.unwrapped(value, to, matches!(kind, CastKind::TryCast | CastKind::SafeCast))?
                        }
                        value => value,
                    },
                };
                self.cast(value, data_type, kind)
            }
            Interval(interval) => self.interval(interval),
            UnaryOp { op, expr } => self.unary(op, expr),
            BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.logical(expr, op),
            BinaryOp { left, op, right } => {
                self.binary(left, op, right).map_err(|error| at_operator(error, left, right))
            }
            Case { operand, conditions, else_result, .. } => {
                let allows_sets = std::mem::take(&mut self.frame.allows_sets);
                let value = self.case(operand.as_deref(), conditions, else_result.as_deref());
                self.frame.allows_sets = allows_sets;
                value
            }
            Function(call) => self.function(call),
            Subquery(query) => match <[Typed; 1]>::try_from(self.row_subquery(query)?) {
                Ok([value]) => Ok(value),
                Err(_) => bail!(SyntaxError, "subquery must return only one column"),
            },
            Collate { expr, collation } => check_collation(collation).and_then(|()| self.expr(expr)),
            _ => self.predicate(expr)?.map_or_else(|| self.special_function(expr), Ok),
        }
    }

    fn predicate(&mut self, expr: &ast::Expr) -> Result<Option<Typed>> {
        use ast::Expr::*;
        let mut is = |operand, value: Option<bool>, negated| {
            Ok(negate_if(negated, plans::not_distinct(self.boolean(operand, "IS")?, lit(ScalarValue::Boolean(value)))))
        };
        match expr {
            IsTrue(operand) | IsNotTrue(operand) => is(operand, Some(true), matches!(expr, IsNotTrue(_))),
            IsFalse(operand) | IsNotFalse(operand) => is(operand, Some(false), matches!(expr, IsNotFalse(_))),
            IsUnknown(operand) | IsNotUnknown(operand) => is(operand, None, matches!(expr, IsNotUnknown(_))),
            IsNull(operand) | IsNotNull(operand) => {
                let wants_null = matches!(expr, IsNull(_));
                let test = |field: Typed| match field.expr.as_literal() {
                    Some(constant) => lit(constant.is_null() == wants_null),
                    None => negate_if(!wants_null, field.expr.is_null()).expr,
                };
                Ok(Typed::boolean(combine(self.row(operand)?.into_iter().map(test).collect(), Operator::And)))
            }
            IsDistinctFrom(left, right) => self.compare_exprs(left, Operator::IsDistinctFrom, right),
            IsNotDistinctFrom(left, right) => self.compare_exprs(left, Operator::IsNotDistinctFrom, right),
            Between { expr, negated, low, high } => {
                let (value, low, high) = (self.row(expr)?, self.row(low)?, self.row(high)?);
                let ends = vec![
                    self.compare_rows(&value, Operator::GtEq, &low)?,
                    self.compare_rows(&value, Operator::LtEq, &high)?,
                ];
                Ok(negate_if(*negated, combine(ends, Operator::And)))
            }
            InList { expr, list, negated } => {
                let (value, list) = (self.row(expr)?, list.iter().map(|item| self.row(item)).collect::<Result<_>>()?);
                Ok(negate_if(*negated, self.in_list(value, list)?))
            }
            Exists { subquery, negated } => Ok(negate_if(*negated, self.exists(subquery)?)),
            InSubquery { expr, subquery, negated } => Ok(negate_if(*negated, self.any(expr, Operator::Eq, subquery)?)),
            AnyOp { left, compare_op, right, .. } | AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, right, matches!(expr, AllOp { .. }))
            }
            Like { negated, any, expr: text, pattern, escape_char: None }
            | ILike { negated, any, expr: text, pattern, escape_char: None }
                if let Some(list) = if *any { Some(pattern.as_ref()) } else { list_after_all(pattern) } =>
            {
                let symbol = format!(
                    "{}~~{}",
                    if *negated { "!" } else { "" },
                    if matches!(expr, ILike { .. }) { "*" } else { "" }
                );
                self.quantified(text, &BinaryOperator::Custom(symbol), list, !any)
            }
            Like { negated, any: false, expr, pattern, escape_char } => {
                self.matches("~~", expr, pattern, escape_char, *negated)
            }
            ILike { negated, any: false, expr, pattern, escape_char } => {
                self.matches("~~*", expr, pattern, escape_char, *negated)
            }
            SimilarTo { negated, expr, pattern, escape_char } => {
                self.matches("$similar", expr, pattern, escape_char, *negated)
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    /// `left operator ANY (right)`, or `ALL`.
    fn quantified(
        &mut self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
        is_all: bool,
    ) -> Result<Typed> {
        let Some(operator) = comparison(operator) else {
            let items = match unparenthesized(right) {
                ast::Expr::Array(ast::Array { elem: items, .. }) | ast::Expr::Tuple(items) => items.clone(),
                array => self.as_list(array, operator)?,
            };
            let each = items
                .iter()
                .map(|item| self.binary(left, operator, item).and_then(|verdict| self.condition(verdict, "ANY")));
            return Ok(Typed::boolean(combine(
                each.collect::<Result<_>>()?,
                if is_all { Operator::And } else { Operator::Or },
            )));
        };
        // `x < ALL (q)` is `NOT (x >= ANY (q))`.
        let operator = operator.negate().filter(|_| is_all).unwrap_or(operator);
        let any = match unparenthesized(right) {
            ast::Expr::Subquery(query) => self.any(left, operator, query)?,
            array => {
                let (value, array) = (self.expr(left)?, self.expr(array)?);
                self.any_element(value, operator, array)?
            }
        };
        Ok(negate_if(is_all, any))
    }

    /// The elements of a constant array of patterns, such as a parameter, as if each had been written.
    fn as_list(&mut self, array: &ast::Expr, operator: &BinaryOperator) -> Result<Vec<ast::Expr>> {
        let unknown = || Error::unsupported(format_args!("{operator} with ANY or ALL of anything but constants"));
        let array = if matches!(array, ast::Expr::Subquery(_)) { Err(unknown()) } else { self.expr(array) }?;
        let array = self.coerce(array, SqlType::Text.array(), Context::Implicit)?;
        let elements = if array.is_null() { vec![array] } else { constant_elements(&array)?.ok_or_else(unknown)? };
        let written = |text: Option<&str>| text.map_or(Value::Null, |text| Value::SingleQuotedString(text.into()));
        Ok(elements.iter().map(|element| ast::Expr::value(written(element.as_text()))).collect())
    }

    /// `(start, end or length) OVERLAPS (start, end or length)`
    fn overlaps(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Typed> {
        let mut ends = Vec::new();
        for period in [left, right] {
            let Ok([start, end]) = <[Typed; 2]>::try_from(self.row(period)?) else {
                bail!(SyntaxError, "wrong number of parameters on one side of OVERLAPS expression");
            };
            let end = if end.sql_type == SqlType::Interval { self.call("+", vec![start.clone(), end])? } else { end };
            ends.extend([start, end]);
        }
        self.call("$overlaps", ends)
    }

    /// Functions that SQL gives a syntax of their own.
    fn special_function(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments): (&str, Vec<&ast::Expr>) = match expr {
            Ceil { expr, field } if *field == PLAIN => ("ceil", vec![expr]),
            Floor { expr, field } if *field == PLAIN => ("floor", vec![expr]),
            Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            AtTimeZone { timestamp, time_zone } => ("timezone", vec![time_zone, timestamp]),
            Substring { expr, substring_from: None, substring_for: Some(count), .. } => {
                let arguments = vec![self.expr(expr)?, Typed::int4(1), self.expr(count)?];
                return self.call("substr", arguments);
            }
            // Only `substring` takes a pattern.
            Substring { expr, substring_from: Some(start), substring_for: count, shorthand: true, .. } => {
                let mut arguments = vec![self.expr(expr)?];
                for number in [Some(start), count.as_ref()].into_iter().flatten() {
                    let number = self.expr(number)?;
                    arguments.push(if number.untyped.is_some() {
                        self.coerce(number, SqlType::Int4, Context::Implicit)?
                    } else {
                        number
                    });
                }
                return self.call("substr", arguments);
            }
            Substring { expr, substring_from, substring_for, .. } => (
                "substr",
                [Some(expr), substring_from.as_ref(), substring_for.as_ref()]
                    .into_iter()
                    .flatten()
                    .map(Box::as_ref)
                    .collect(),
            ),
            Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (trim_function(trim_where), [expr.as_ref()].into_iter().chain(characters).collect())
            }
            Extract { field, expr, .. } => {
                let source = self.expr(expr)?;
                return self.extract(field.to_string().trim_matches(['\'', '"']), source);
            }
            Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(Box::as_ref).collect(),
            ),
            other => return Err(Error::unsupported(format_args!("the expression \"{other}\""))),
        };
        let arguments = self.exprs(arguments)?;
        self.call(name, arguments)
    }

    fn extract(&mut self, field: &str, source: Typed) -> Result<Typed> {
        let scale = staddle_engine::functions::extract_scale(field, source.sql_type)?;
        let written = [Typed::untyped(None), source.clone()];
        self.call("$extract", vec![Typed::text(field.to_ascii_lowercase()), source, Typed::int8(scale.into())])
            .map_err(|error| as_written(error, "extract", &written))
    }

    fn literal(&mut self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(digits, _) => number(digits),
            Value::Boolean(value) => Ok(Typed::boolean(lit(*value))),
            Value::Null => Ok(Typed::untyped(None)),
            Value::Placeholder(name) => self.parameter(name),
            Value::HexStringLiteral(_) | Value::SingleQuotedByteStringLiteral(_) => {
                Err(Error::unsupported("a bit string"))
            }
            other => match other.clone().into_string() {
                Some(text) if text.contains('\0') => {
                    bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\": 0x00")
                }
                Some(text) => Ok(Typed::untyped(Some(text))),
                None => Err(Error::unsupported(format_args!("the literal {other}"))),
            },
        }
    }

    fn parameter(&mut self, name: &str) -> Result<Typed> {
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        let Some(index) = number.filter(|number| (1..=MAX_PARAMETERS).contains(number)).map(|number| number - 1) else {
            bail!(UndefinedParameter, "there is no parameter {name}");
        };
        if let Some(Parameter::Value(sql_type, value)) = self.parameters.get(index) {
            return match (*sql_type, value) {
                (SqlType::Oid(kind), ScalarValue::Utf8View(Some(name))) => self.oid_named(Typed::text(name), kind),
                _ => Ok(Typed::literal(value.clone(), *sql_type)),
            };
        }
        self.parameter_types.resize(self.parameter_types.len().max(index + 1), None);
        self.parameter_types[index]
            .map_or(Ok(Typed { untyped: Some(Untyped::Parameter(index)), ..Typed::untyped(None) }), Typed::null)
    }

    fn cast(&mut self, value: Typed, name: &ast::DataType, kind: &CastKind) -> Result<Typed> {
        let to = bind_type(name)?;
        let converted = match kind {
            CastKind::TryCast | CastKind::SafeCast => self.convert(value, to, Context::Explicit, cast::TRY)?,
            _ => self.coerce_loosely(value, to, Context::Explicit)?,
        };
        self.round_seconds(converted, second_digits(name))
    }

    fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        let value = self.expr(&interval.value)?;
        let text = match (&interval.leading_field, &interval.last_field) {
            (None, None) => value,
            (Some(unit), None) => {
                let count = self.coerce(value, SqlType::Text, Context::Assignment)?;
                match count.as_text().filter(|count| count.trim().parse::<i64>().is_ok()) {
                    Some(count) => Typed::untyped(Some(format!("{count} {unit}"))),
                    None => return Err(Error::unsupported("an interval field after anything but a whole number")),
                }
            }
            _ => return Err(Error::unsupported("a range of interval fields")),
        };
        self.coerce(text, SqlType::Interval, Context::Explicit)
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        let name = match (operator, operand) {
            (UnaryOperator::Not, _) => return Ok(negate_if(true, self.boolean(operand, "NOT")?)),
            (UnaryOperator::Plus, _) => {
                let value = self.expr(operand)?;
                return if value.sql_type.is_number() { Ok(value) } else { self.call("+", vec![value]) };
            }
            // The sign is part of the number: -2147483648 is an integer.
            (UnaryOperator::Minus, ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. })) => {
                return number(&format!("-{digits}"));
            }
            (UnaryOperator::PGAbs, _) => "abs".into(),
            (UnaryOperator::PGSquareRoot, _) => "sqrt".into(),
            (UnaryOperator::PGCubeRoot, _) => "cbrt".into(),
            (other, _) => other.to_string(),
        };
        let operand = self.expr(operand)?;
        self.call(&name, vec![operand])
    }

    /// Walks a chain of `AND`s or `OR`s without recursing, since programs write very long ones.
    fn logical(&mut self, chain: &ast::Expr, operator: &BinaryOperator) -> Result<Typed> {
        let (mut operands, mut unvisited) = (Vec::new(), vec![chain]);
        while let Some(expr) = unvisited.pop() {
            match expr {
                ast::Expr::BinaryOp { left, op, right } if op == operator => unvisited.extend([right.as_ref(), left]),
                operand => operands.push(self.boolean(operand, &operator.to_string())?),
            }
        }
        Ok(Typed::boolean(combine(
            operands,
            if *operator == BinaryOperator::And { Operator::And } else { Operator::Or },
        )))
    }

    fn compare_exprs(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Typed> {
        let (left, right) = (self.row(left)?, self.row(right)?);
        self.compare_rows(&left, operator, &right).map(Typed::boolean)
    }

    fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Typed> {
        if let Some(operator) = comparison(operator) {
            return self.compare_exprs(left, operator, right);
        }
        let symbol = match operator {
            BinaryOperator::Overlaps => return self.overlaps(left, right),
            BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
            other => other.to_string(),
        };
        if let pattern @ ("~~" | "~~*" | "~" | "~*") = symbol.trim_start_matches('!') {
            return self.matches(pattern, left, right, &None, symbol.starts_with('!'));
        }
        let mut operands = self.exprs([left, right])?;
        // Both have a meaning for `jsonb`, which is not the one meant by `v:price - 1` or `v:name || '!'`.
        let has = |is_kind: fn(SqlType) -> bool| operands.iter().any(|operand| is_kind(operand.sql_type));
        if symbol == "-" && has(SqlType::is_number) || symbol == "||" && has(SqlType::is_text) {
            operands = self.matched_to_others(operands)?;
        }
        if symbol == "||" && operands.iter().all(is_loose) {
            operands = self.tightened(operands, SqlType::Text)?;
        }
        // `||` takes anything beside text.
        let has_text = operands.iter().any(|operand| operand.sql_type.is_text() && operand.untyped.is_none());
        let has_own = |operand: &Typed| {
            matches!(operand.sql_type, SqlType::Bytea | SqlType::Array(_))
                || operand.sql_type == SqlType::Jsonb && !has_text
        };
        if symbol == "||" && operands.iter().any(|operand| operand.sql_type.is_text()) && !operands.iter().any(has_own)
        {
            operands = operands
                .into_iter()
                .map(|operand| self.coerce(operand, SqlType::Text, Context::Assignment))
                .collect::<Result<_>>()?;
        }
        self.call(if symbol == "^@" { "starts_with" } else { &symbol }, operands)
    }

    fn matches(
        &mut self,
        operator: &str,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: &Option<ast::ValueWithSpan>,
        negated: bool,
    ) -> Result<Typed> {
        let mut arguments = self.exprs([text, pattern])?;
        // A pattern sees the padding of a `char(n)`.
        if let SqlType::Char(Some(length)) = arguments[0].sql_type {
            arguments[0] = self.call("$pad", vec![arguments[0].clone(), Typed::int4(length as i32)])?;
        }
        arguments.extend(escape.as_ref().map(|escape| self.literal(&escape.value)).transpose()?);
        arguments.extend((operator == "~*").then(|| Typed::text("i")));
        let function = if matches!(operator, "~" | "~*") { "regexp_like" } else { operator };
        Ok(negate_if(negated, self.call(function, arguments)?.expr))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.expr(operand)).transpose()?;
        let operand = operand.map(|operand| self.evaluated_once(operand));
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for branch in branches {
            let condition = self.expr(&branch.condition)?;
            conditions.push(match &operand {
                Some(operand) => self.compare(operand.clone(), Operator::Eq, condition)?,
                None => self.condition(condition, "CASE/WHEN")?,
            });
            results.push(self.expr(&branch.result)?);
        }
        results.push(otherwise.map_or(Ok(Typed::untyped(None)), |otherwise| self.expr(otherwise))?);
        self.choose(conditions, results, "CASE")
    }

    /// The result after the first true condition. There is one more result, for when none is.
    pub(super) fn choose(&mut self, conditions: Vec<Expr>, mut results: Vec<Typed>, construct: &str) -> Result<Typed> {
        // The last has the first say in the type.
        results.rotate_right(1);
        let is_loose = super::document::are_loose(&results);
        let mut results = self.unify(results, construct)?;
        let is_colon_path = results[0].sql_type == SqlType::Jsonb && is_loose;
        let mut otherwise = results.remove(0);
        let mut branches = Vec::new();
        for (condition, result) in conditions.into_iter().zip(results) {
            if as_bool(&condition) == Some(true) {
                otherwise = result;
                break;
            }
            if condition.as_literal().is_none() {
                branches.push((condition, result.expr));
            }
        }
        for (index, result) in branches.iter().map(|(_, result)| result).chain([&otherwise.expr]).enumerate() {
            if self.has_draws(result) {
                let is_chosen =
                    branches.iter().enumerate().map(|(other, (condition, _))| (condition.clone(), lit(other == index)));
                self.guard_draws(
                    result,
                    case(is_chosen.chain([(lit(true), lit(index == branches.len()))]).collect(), None),
                );
            }
        }
        let chosen = if branches.is_empty() {
            otherwise
        } else {
            Typed::new(case(branches, Some(otherwise.expr)), otherwise.sql_type)
        };
        Ok(Typed { is_colon_path, ..chosen })
    }
}

fn number(digits: &str) -> Result<Typed> {
    let digits = digits.replace('_', "");
    match digits.parse::<i64>() {
        Ok(value) => Ok(i32::try_from(value).map_or(Typed::int8(value), Typed::int4)),
        Err(_) => match Decimal::parse(&digits, None) {
            // Beyond a numeric's range, a number is only of use as a float, which is what it is usually cast to.
            Ok(Decimal { digits: 0, .. }) | Err(_)
                if digits.parse::<f64>().is_ok_and(|value| value != 0.0 && value.is_finite())
                    && digits.contains(['e', 'E']) =>
            {
                Ok(Typed::new(lit(digits.parse::<f64>().unwrap_or_default()), SqlType::Float8))
            }
            value => numeric_literal(value?),
        },
    }
}

/// sqlparser takes the end of `x LIKE ALL (list)` for a call.
fn list_after_all(pattern: &ast::Expr) -> Option<&ast::Expr> {
    let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = pattern else {
        return None;
    };
    match list.args.as_slice() {
        [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(list))] if crate::parse::name_parts(name) == ["all"] => {
            Some(list)
        }
        _ => None,
    }
}
