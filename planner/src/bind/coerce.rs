//! Converting values to other types, and finding a type that several share.

use datafusion::logical_expr::Expr;
use staddle_catalog::{Error, Numeric, NumericStyle, OidKind, Result, SqlType, bail, error};
use staddle_engine::Expression;
use staddle_engine::functions::Function;
use staddle_engine::functions::cast::{self, Context, family_and_rank};
use staddle_engine::values::decimal::{Decimal, digit_count, refuses_rounding};
use staddle_engine::values::{exact_numeric, parse_scalar};
use staddle_storage::types::arrow_type;

use super::Binder;
use super::scope::{Typed, Untyped};
use crate::plans::as_integer;

/// For text or a float cast to plain `numeric`, whose digits are not known in advance.
pub const UNKNOWN_NUMERIC: Numeric = Numeric { scale: 15, ..Numeric::BARE };

pub fn numeric_literal(value: Decimal) -> Result<Typed> {
    exact_numeric(value).map(|(sql_type, value)| Typed::literal(value, sql_type))
}

/// The digits that an exact number needs: for a constant, only those it has.
pub fn needed_digits(value: &Typed) -> Option<Numeric> {
    let numeric = value.sql_type.as_numeric()?;
    let exact = |digits| Numeric { style: numeric.style, ..Numeric::computed(digit_count(digits), numeric.scale) };
    Some(as_integer(&value.expr).map_or(numeric, exact))
}

/// Stands for any element of an array, or of the text of one.
pub fn as_element(array: &Typed) -> Typed {
    match array.sql_type.element() {
        Some(element) => Typed::new(crate::plans::column(""), element),
        // Whatever it holds, it asks for as many digits as text does.
        None => {
            let nines = |count: u8| "9".repeat(count.into());
            let widest = format!("{}.{}", nines(UNKNOWN_NUMERIC.integer_digits()), nines(UNKNOWN_NUMERIC.scale));
            Typed::untyped((!array.is_null()).then_some(widest))
        }
    }
}

/// The type that all of `values` convert to. `construct` names what needs them to match.
pub fn common_type<'v>(values: impl IntoIterator<Item = &'v Typed>, construct: &str) -> Result<SqlType> {
    let values: Vec<&Typed> = values.into_iter().collect();
    let mut typed = values.iter().filter(|value| value.untyped.is_none());
    let Some(first) = typed.next().map(|value| value.sql_type) else { return Ok(SqlType::Text) };
    let common = typed.try_fold(first, |common, value| {
        let ((family, rank), (other_family, other_rank)) = (family_and_rank(common), family_and_rank(value.sql_type));
        if family != other_family {
            bail!(
                DatatypeMismatch,
                "{construct} types {} and {} cannot be matched",
                common.name(),
                value.sql_type.name()
            );
        }
        // Text and varchar convert either way, so the first stays.
        let wider = if other_rank > rank && !matches!(common, SqlType::Varchar(_)) { value.sql_type } else { common };
        Ok(if common == value.sql_type { common } else { wider.base() })
    })?;
    let has_strings = values.iter().any(|value| value.untyped.is_some() && !value.is_null());
    match common {
        SqlType::Array(_) => {
            let elements: Vec<Typed> = values.iter().map(|array| as_element(array)).collect();
            Ok(match common_type(&elements, construct)? {
                SqlType::Numeric(numeric) if has_strings => {
                    SqlType::Numeric(Numeric { style: NumericStyle::Trimmed, ..numeric })
                }
                element => element,
            }
            .array())
        }
        SqlType::Numeric(_)
            if has_strings || values.iter().any(|value| value.untyped.is_none() && value.sql_type != common) =>
        {
            let written = |value: &Typed| {
                numeric_literal(Decimal::parse(value.as_text()?, None).ok()?).ok()?.sql_type.as_numeric()
            };
            let sizes = values.iter().filter_map(|value| needed_digits(value).or_else(|| written(value)));
            let (whole, scale, is_trimmed) = sizes.fold((0, 0, false), |(whole, scale, is_trimmed), size| {
                (
                    size.integer_digits().max(whole),
                    size.scale.max(scale),
                    is_trimmed || size.style == NumericStyle::Trimmed,
                )
            });
            let style = if is_trimmed { NumericStyle::Trimmed } else { NumericStyle::Computed };
            Ok(SqlType::Numeric(Numeric { style, ..Numeric::computed(whole + scale, scale) }))
        }
        SqlType::Varchar(_) | SqlType::Char(_) if has_strings => Ok(common.base()),
        _ => Ok(common),
    }
}

impl Binder<'_> {
    /// Calls one overload of a function, and works out the result now if it is constant.
    pub(super) fn apply(&self, name: &str, overload: usize, arguments: Vec<Typed>, returns: SqlType) -> Result<Typed> {
        let (types, exprs): (Vec<_>, Vec<Expr>) =
            arguments.into_iter().map(|argument| (argument.sql_type, argument.expr)).unzip();
        self.note_zone(name, &types, returns);
        let is_constant = exprs.iter().all(|expr| expr.as_literal().is_some());
        let call = Function { name: name.into(), overload, types, returns, zone: self.environment.zone }.call(exprs)?;
        // A constant that fails is left to fail when it runs, since it may be in a branch that never does.
        let value = (is_constant && !call.is_volatile()).then(|| Expression::evaluate_constant(&call).ok()).flatten();
        Ok(value.map_or(Typed::new(call, returns), |value| Typed::literal(value, returns)))
    }

    /// Whatever takes an instant apart, or makes one of parts, does so in the session's time zone.
    fn note_zone(&self, function: &str, types: &[SqlType], returns: SqlType) {
        let is_instant = |sql_type: &SqlType| sql_type.element().unwrap_or(*sql_type) == SqlType::TimestampTz;
        let is_absolute = function == "timezone"
            || function != "make_timestamptz"
                && types.iter().all(|each| is_instant(each) || each.is_number())
                && !returns.is_text()
                && !matches!(returns, SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::Jsonb);
        if !is_absolute && types.iter().chain([&returns]).any(is_instant) {
            self.reading.uses_zone.set(true);
        }
    }

    /// Converts to exactly `to`.
    pub(super) fn coerce(&mut self, value: Typed, to: SqlType, context: Context) -> Result<Typed> {
        self.convert(value, to, context, if context == Context::Explicit { cast::EXPLICIT } else { cast::ASSIGNMENT })
    }

    /// Like [`Self::coerce`], through the cast function named `conversion`.
    pub(super) fn convert(&mut self, value: Typed, to: SqlType, context: Context, conversion: &str) -> Result<Typed> {
        let from = value.sql_type;
        match (value.untyped, value.as_text()) {
            (Some(Untyped::Parameter(index)), _) => {
                // The operators that take a varchar are text's.
                let is_operand = context == Context::Implicit && matches!(to, SqlType::Varchar(_));
                self.parameter_types[index].get_or_insert(if is_operand { SqlType::Text } else { to.base() });
                return Typed::null(to);
            }
            (Some(_), None) => return Typed::null(to),
            _ if let SqlType::Oid(kind) = to
                && kind != OidKind::Plain
                && from.is_text() =>
            {
                return self.oid_named(value, kind);
            }
            _ if matches!(from, SqlType::Oid(kind) if kind != OidKind::Plain) && to.is_text() => {
                return self.oid_name(value).and_then(|name| self.convert(name, to, context, conversion));
            }
            _ if matches!((from, to), (SqlType::Vector { .. }, SqlType::Array(_))) => {
                return self.unless_vector(value).and_then(|array| self.convert(array, to, context, conversion));
            }
            (Some(_), Some(text)) if let Some(moment) = self.named_moment(text, to)? => return Ok(moment),
            (Some(_), Some(text)) if !to.is_text() && conversion != cast::TRY => {
                self.note_zone(conversion, &[SqlType::Text], to);
                return Ok(Typed::literal(parse_scalar(text, to, self.environment.zone)?, to));
            }
            (Some(_), _) => {}
            // A cast rounds, while reading the digits does not.
            (None, _) if context == Context::Assignment && must_keep_digits(from, to) => {
                let like_target = |single: SqlType| if to.element().is_some() { single.array() } else { single };
                let is_float = from.element().unwrap_or(from).is_float();
                let exact = if is_float { like_target(SqlType::Numeric(UNKNOWN_NUMERIC)) } else { from };
                let value = self.coerce(value, exact, context)?;
                let digits = self.coerce(value, like_target(SqlType::Text), context)?;
                return self.convert(digits, to, Context::Explicit, conversion);
            }
            (None, _) if cast::required_context(from, to).is_some_and(|required| required <= context) => {}
            (None, _) if context == Context::Explicit => {
                bail!(CannotCoerce, "cannot cast type {} to {}", from.name(), to.name())
            }
            (None, _) => return Err(mismatch(from, to)),
        }
        if cast::is_lossless(from, to) && arrow_type(from) == arrow_type(to) {
            return Ok(Typed { sql_type: to, untyped: None, ..value });
        }
        let nullable = value.nullable || conversion == cast::TRY || from == SqlType::Jsonb || to == SqlType::Time;
        let converted = self.apply(conversion, 0, vec![value], to)?;
        Ok(Typed { nullable, ..converted })
    }

    /// Converts to `to`, except that plain `numeric` keeps whatever digits the value has, and a plain
    /// character type its length.
    pub(super) fn coerce_loosely(&mut self, value: Typed, to: SqlType, context: Context) -> Result<Typed> {
        if value.untyped.is_none()
            && to.is_text()
            && to.modifier() < 0
            && to.same_base(value.sql_type)
            && context == Context::Implicit
        {
            return Ok(value);
        }
        if to == SqlType::NUMERIC.array() {
            let known = value.sql_type.element().and_then(SqlType::as_numeric);
            return self.coerce(value, SqlType::Numeric(known.unwrap_or(UNKNOWN_NUMERIC)).array(), context);
        }
        if to != SqlType::NUMERIC {
            return self.coerce(value, to, context);
        }
        let numeric = match (needed_digits(&value), value.as_text()) {
            (Some(numeric), _) if numeric.style == NumericStyle::Trimmed => numeric,
            (Some(numeric), _) => Numeric { style: NumericStyle::Computed, ..numeric },
            (None, Some(text)) if value.untyped.is_some() || context == Context::Explicit => {
                return numeric_literal(Decimal::parse(text, None)?);
            }
            _ if value.is_null() => Numeric::computed(1, 0),
            _ => UNKNOWN_NUMERIC,
        };
        self.coerce(value, SqlType::Numeric(numeric), context)
    }

    /// Converts all to their common type.
    pub(super) fn unify(&mut self, values: Vec<Typed>, construct: &str) -> Result<Vec<Typed>> {
        let values = self.matched_to_others(values)?;
        let common = common_type(&values, construct)?;
        values.into_iter().map(|value| self.coerce(value, common, Context::Implicit)).collect()
    }

    /// Settles an untyped value as text.
    pub(super) fn settle(&mut self, value: Typed) -> Result<Typed> {
        if value.untyped.is_some() { self.coerce(value, SqlType::Text, Context::Implicit) } else { Ok(value) }
    }

    pub(super) fn condition(&mut self, value: Typed, construct: &str) -> Result<Expr> {
        let value = self.tightened(vec![value], SqlType::Bool)?.remove(0);
        if value.untyped.is_none() && value.sql_type != SqlType::Bool {
            bail!(DatatypeMismatch, "argument of {construct} must be type boolean, not type {}", value.sql_type.name());
        }
        Ok(self.coerce(value, SqlType::Bool, Context::Implicit)?.expr)
    }

    pub(super) fn round_seconds(&self, value: Typed, digits: Option<u8>) -> Result<Typed> {
        let sql_type = value.sql_type;
        digits.map_or(Ok(value.clone()), |digits| {
            self.apply(cast::ROUND_SECONDS, 0, vec![value, Typed::int4(digits.into())], sql_type)
        })
    }
}

/// Whether `from` can have decimals that `to` lacks and refuses to round off.
fn must_keep_digits(from: SqlType, to: SqlType) -> bool {
    match from.element().zip(to.element()).unwrap_or((from, to)) {
        (SqlType::Numeric(from), SqlType::Numeric(to)) => refuses_rounding(to) && from.scale > to.scale,
        (from, SqlType::Numeric(to)) => refuses_rounding(to) && from.is_float(),
        _ => false,
    }
}

fn mismatch(from: SqlType, to: SqlType) -> Error {
    error!(DatatypeMismatch, "expected type {} but expression is of type {}", to.name(), from.name())
        .hint("You will need to rewrite or cast the expression.")
}
