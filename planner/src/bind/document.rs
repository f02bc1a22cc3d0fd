//! Snowflake's paths into documents, and the casts that take the value out of one.

use sqlparser::ast::{self, AccessExpr, JsonPathElem, Subscript};
use staddle_catalog::{Result, SqlType};
use staddle_engine::functions::cast::Context;
use staddle_engine::values::json::{PATH_FUNCTION, Reading};

use super::Binder;
use super::constant_path::ConstantPath;
use super::flatten::is_flattened;
use super::scope::Typed;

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

/// Whether a cast of `value` takes a string out of its quotes, as Snowflake's does. One that PostgreSQL could
/// also read must keep them.
pub fn is_unwrapping_cast(written: &ast::Expr, value: &Typed, to: &ast::DataType) -> bool {
    value.sql_type == SqlType::Jsonb
        && (matches!(written, ast::Expr::JsonAccess { .. })
            || matches!(to, ast::DataType::String(_))
            || is_flattened(value)
            || dotted_path(written).is_some())
}

impl Binder<'_> {
    /// `document:key.other[0]`
    pub(super) fn colon_path(&mut self, document: Typed, path: &[JsonPathElem]) -> Result<Typed> {
        path.iter().try_fold(document, |value, step| {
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
        })
    }

    pub(super) fn constant_path(&self, path: ConstantPath) -> Result<Typed> {
        let returns = path.returns;
        self.apply(PATH_FUNCTION, 0, path.arguments(), returns)
    }

    /// The value inside a `jsonb`, ready to be cast to `to`.
    pub(super) fn unwrapped(&mut self, value: Typed, to: SqlType, is_try: bool) -> Result<Typed> {
        match to {
            SqlType::Jsonb => Ok(value),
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
