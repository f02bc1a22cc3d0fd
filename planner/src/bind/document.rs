//! Snowflake's paths into documents, and the casts, written or not, that take the value out of one.

use sqlparser::ast::{self, AccessExpr, JsonPathElem, Subscript};
use staddle_catalog::{Result, SqlType};
use staddle_engine::functions::cast::{self, Context};
use staddle_engine::values::json::{self, PATH_FUNCTION, Reading};

use super::Binder;
use super::constant_path::ConstantPath;
use super::flatten::is_flattened;
use super::scope::{Typed, Untyped};

/// Splits `j['a'].b[0]` at the first key that follows a subscript. From there on it is a colon path.
pub fn dotted_path(expr: &ast::Expr) -> Option<(ast::Expr, Vec<JsonPathElem>)> {
    let ast::Expr::CompoundFieldAccess { root, access_chain } = expr else { return None };
    let is_start = |pair: &[AccessExpr]| matches!(pair, [AccessExpr::Subscript(_), AccessExpr::Dot(_)]);
    let (before, after) = access_chain.split_at(access_chain.windows(2).position(is_start)? + 1);
    let step = |step: &AccessExpr| match step {
        AccessExpr::Dot(ast::Expr::Identifier(key)) => {
            Some(JsonPathElem::Dot { key: key.value.clone(), quoted: key.quote_style.is_some() })
        }
        AccessExpr::Subscript(Subscript::Index { index }) => Some(JsonPathElem::Bracket { key: index.clone() }),
        _ => None,
    };
    let document = ast::Expr::CompoundFieldAccess { root: root.clone(), access_chain: before.to_vec() };
    Some((document, after.iter().map(step).collect::<Option<_>>()?))
}

/// Whether it converts as Snowflake's variants do. A `jsonb` that PostgreSQL could also read keeps that one's rules.
pub fn is_loose(value: &Typed) -> bool {
    value.sql_type == SqlType::Jsonb && (value.is_colon_path || is_flattened(value))
}

/// Whether a choice among `values` is still loose.
pub fn are_loose(values: &[Typed]) -> bool {
    values.iter().any(is_loose) && values.iter().all(|value| is_loose(value) || value.untyped.is_some())
}

/// Whether a cast of `value` takes a string out of its quotes.
pub fn is_unwrapping_cast(value: &Typed, to: &ast::DataType) -> bool {
    is_loose(value) || value.sql_type == SqlType::Jsonb && matches!(to, ast::DataType::String(_))
}

/// The type that a loose value takes beside `other`, if any.
fn type_beside(other: &Typed) -> Option<SqlType> {
    let is_json = |text: &str| text.trim_start().starts_with(['{', '[', '"']) && json::parse(text).is_ok();
    match other.sql_type {
        SqlType::Jsonb | SqlType::Record(_) => None,
        _ if matches!(other.untyped, Some(Untyped::Parameter(_))) => Some(SqlType::Text),
        _ if other.untyped.is_some() => other.as_text().filter(|text| !is_json(text)).map(|_| SqlType::Text),
        // An integer's type would round 1.4 to 1.
        number if number.is_number() => Some(if number.is_float() { SqlType::Float8 } else { SqlType::NUMERIC }),
        text if text.is_text() => Some(SqlType::Text),
        // A date's would drop the time of day.
        SqlType::Date => Some(SqlType::Timestamp),
        other => Some(other),
    }
}

impl Binder<'_> {
    /// `document:key.other[0]`
    pub(super) fn colon_path(&mut self, document: Typed, path: &[JsonPathElem]) -> Result<Typed> {
        let value = path.iter().try_fold(document, |value, step| {
            let key = match step {
                JsonPathElem::Dot { key, .. } => Typed::text(key),
                JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => self.expr(key)?,
            };
            if !key.sql_type.is_integer() {
                return self.call("->", vec![value, key]);
            }
            // `->` would take a scalar for an array of one.
            let index = self.coerce(key, SqlType::Int4, Context::Assignment)?;
            self.call("$element", vec![value, index])
        })?;
        Ok(Typed { is_colon_path: true, ..value })
    }

    pub(super) fn constant_path(&self, path: ConstantPath) -> Result<Typed> {
        let returns = path.returns;
        self.apply(PATH_FUNCTION, 0, path.arguments(), returns)
    }

    /// Casts those of `values` that are loose.
    pub(super) fn tightened(&mut self, values: Vec<Typed>, to: SqlType) -> Result<Vec<Typed>> {
        let tighten = |value: Typed| match is_loose(&value) {
            true => {
                self.unwrapped(value, to, false).and_then(|value| self.coerce_loosely(value, to, Context::Explicit))
            }
            false => Ok(value),
        };
        values.into_iter().map(tighten).collect()
    }

    /// Converts a loose value to a column's type. Unlike a cast, it does not cut a string that is too long.
    pub(super) fn stored_from_document(&mut self, value: Typed, to: SqlType) -> Result<Typed> {
        let read_as = if to.element().is_some() { SqlType::Text.array() } else { to };
        let inner = self.unwrapped(value, read_as, false)?;
        self.convert(inner, to, Context::Explicit, cast::ASSIGNMENT)
    }

    /// Gives loose values the type of the others, unless one of those is a `jsonb`.
    pub(super) fn matched_to_others(&mut self, values: Vec<Typed>) -> Result<Vec<Typed>> {
        let others = || values.iter().filter(|value| !is_loose(value));
        let typed = others().find(|other| other.untyped.is_none());
        match values.iter().any(is_loose).then(|| typed.map_or_else(|| others().find_map(type_beside), type_beside)) {
            Some(Some(to)) => self.tightened(values, to),
            _ => Ok(values),
        }
    }

    /// The value inside a `jsonb`, ready to be cast to `to`.
    pub(super) fn unwrapped(&mut self, value: Typed, to: SqlType, is_try: bool) -> Result<Typed> {
        match to {
            SqlType::Jsonb => Ok(Typed { is_colon_path: false, ..value }),
            SqlType::Array(_) => self.unwrap_json(value, to),
            // Plain `numeric` takes its scale from what is cast.
            _ if to.is_number() && to != SqlType::NUMERIC => {
                let whole = ConstantPath::new(value.expr, Vec::new());
                self.constant_path(ConstantPath { reading: Reading::Number, is_try, returns: to, ..whole })
            }
            _ => self.unwrap_json(value, SqlType::Text),
        }
    }
}
