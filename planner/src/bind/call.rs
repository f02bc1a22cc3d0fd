//! Function calls: choosing an overload, and the functions that the binder itself works out.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_engine::functions::cast::{Context, family_and_rank, required_context};
use staddle_engine::functions::{Builtin, overloads};
use staddle_engine::values::interval::Unit;

use super::compare::no_operator;
use super::scope::Typed;
use super::{Binder, refuse};
use crate::parse::name_parts;
use crate::plans::{as_integer, is_simple};

/// What clients are told they are talking to. It decides which catalog columns they ask for.
pub const POSTGRES_VERSION: &str = "17.0";

const ALIASES: [(&str, &str); 11] = [
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("ifnull", "coalesce"),
    ("log10", "log"),
    ("mod", "%"),
    ("nvl", "coalesce"),
    ("pow", "^"),
    ("power", "^"),
    ("substring", "substr"),
    ("transaction_timestamp", "now"),
];

pub fn no_function(name: &str, arguments: &[Typed]) -> Error {
    let name_of = |argument: &Typed| if argument.untyped.is_some() { "unknown" } else { argument.sql_type.name() };
    let types: Vec<&str> = arguments.iter().map(name_of).collect();
    match (name.trim_start_matches('$'), types.as_slice()) {
        (name, _) if name.starts_with(|first: char| first.is_alphanumeric() || first == '_') => {
            error!(UndefinedFunction, "function {name}({}) does not exist", types.join(", ")).hint(
                "No function matches the given name and argument types. You might need to add explicit type casts.",
            )
        }
        (_, [left, right]) => no_operator(format!("{left} {name} {right}")),
        _ => no_operator(format!("{name} {}", types.join(", "))),
    }
}

/// How well an overload fits, as PostgreSQL ranks them: by exact matches, then by conversions to the
/// preferred type of a family. `None` if it does not.
fn fit(builtin: &Builtin, arguments: &[Typed]) -> Option<(usize, usize, usize, usize)> {
    let wanted = builtin.parameters.len();
    if arguments.len() + builtin.defaults.len() < wanted || arguments.len() > wanted && !builtin.variadic {
        return None;
    }
    let is_preferred =
        |sql_type| matches!(sql_type, SqlType::Float8 | SqlType::Text | SqlType::TimestampTz | SqlType::Interval);
    let known = arguments.iter().find(|argument| argument.untyped.is_none()).map(|argument| argument.sql_type);
    let is_operator = !builtin.name.starts_with(|first: char| first.is_alphabetic() || first == '$');
    let (mut exact, mut preferred, mut strings, mut guesses) = (0, 0, 0, 0);
    for (argument, &parameter) in arguments.iter().zip(&builtin.parameters) {
        if argument.untyped.is_some() {
            // An operator's untyped operand is first tried as the other's type.
            exact += usize::from(is_operator && known.is_some_and(|known| known.same_base(parameter)));
            strings += usize::from(family_and_rank(parameter).0 == 'S');
            guesses += usize::from(is_preferred(parameter));
        } else if argument.sql_type.same_base(parameter) {
            exact += 1;
        } else {
            // An operator on a real and anything else works in double precision.
            (parameter != SqlType::Float4).then_some(())?;
            required_context(argument.sql_type, parameter).filter(|&context| context == Context::Implicit)?;
            preferred += usize::from(is_preferred(parameter));
        }
    }
    Some((exact, preferred, strings, guesses))
}

impl Binder<'_> {
    /// Calls the overload of a function or operator that best fits the arguments.
    pub(super) fn call(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        // Reversed, so that the first of equals wins.
        let fitting = overloads(name)
            .iter()
            .enumerate()
            .rev()
            .filter_map(|(index, builtin)| Some((fit(builtin, &arguments)?, index)));
        let (_, overload) = fitting.max_by_key(|(fit, _)| *fit).ok_or_else(|| no_function(name, &arguments))?;
        let builtin = &overloads(name)[overload];
        let left_out = builtin.parameters.len().saturating_sub(arguments.len());
        arguments.extend(
            builtin.defaults[builtin.defaults.len() - left_out..]
                .iter()
                .map(|text| Typed::untyped(Some((*text).into()))),
        );
        let convert = |(index, argument)| match builtin.parameters.get(index) {
            Some(&parameter) => self.coerce_loosely(argument, parameter, Context::Implicit),
            None => self.settle(argument),
        };
        let arguments: Vec<Typed> = arguments.into_iter().enumerate().map(convert).collect::<Result<_>>()?;
        let types: Vec<SqlType> = arguments.iter().map(|argument| argument.sql_type).collect();
        let constants: Vec<_> =
            arguments.iter().map(|argument| as_integer(&argument.expr).map(|value| value as i64)).collect();
        self.apply(name, overload, arguments, builtin.return_type(&types, &constants))
    }

    pub(super) fn arguments(&mut self, call: &ast::Function) -> Result<Vec<Typed>> {
        match &call.args {
            FunctionArguments::None => Ok(Vec::new()),
            FunctionArguments::List(list) => self.argument_list(&list.args),
            FunctionArguments::Subquery(_) => Err(Error::unsupported("an array")),
        }
    }

    pub(super) fn argument_list(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let bind = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr),
            FunctionArg::Unnamed(_) => bail!(SyntaxError, "* can only be the argument of count"),
            _ => Err(Error::unsupported("a named argument")),
        };
        arguments.iter().map(bind).collect()
    }

    /// `DATEADD` or `DATEDIFF`, whose unit is a bare word or a string.
    fn in_date_units(&mut self, name: &str, unit: &ast::Expr, rest: &[FunctionArg]) -> Result<Typed> {
        let unit = match unit {
            ast::Expr::Identifier(word) => Typed::text(word.value.as_str()),
            other => self.expr(other)?,
        };
        let is_whole_days = unit.as_text().and_then(Unit::parse).is_some_and(|unit| unit >= Unit::Day);
        let mut arguments = [vec![unit], self.argument_list(rest)?].concat();
        let gives_date =
            name == "dateadd" && is_whole_days && arguments.get(2).is_some_and(|at| at.sql_type == SqlType::Date);
        // An implicit cast would bring in the session's time zone.
        for instant in arguments.iter_mut().skip(if name == "dateadd" { 2 } else { 1 }) {
            if instant.sql_type == SqlType::Date || instant.untyped.is_some() {
                *instant = self.coerce(instant.clone(), SqlType::Timestamp, Context::Implicit)?;
            }
        }
        let result = self.call(&format!("${name}"), arguments)?;
        if gives_date { self.coerce(result, SqlType::Date, Context::Explicit) } else { Ok(result) }
    }

    pub(super) fn function(&mut self, call: &ast::Function) -> Result<Typed> {
        let name = match name_parts(&call.name).as_slice() {
            [name] if !name.starts_with('$') => name.clone(),
            [schema, name] if schema == "pg_catalog" && !name.starts_with('$') => name.clone(),
            _ => bail!(UndefinedFunction, "function {} does not exist", call.name),
        };
        refuse([(call.parameters != FunctionArguments::None, "a function with two lists of arguments")])?;
        if call.over.is_some() {
            return self.window_function(&name, call);
        }
        if let Some(value) = self.aggregate_function(&name, call)? {
            return Ok(value);
        }
        let has_modifier = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_modifier || call.filter.is_some() || !call.within_group.is_empty() || call.null_treatment.is_some() {
            bail!(WrongObjectType, "{name} is not an aggregate function");
        }
        if let ("dateadd" | "datediff", FunctionArguments::List(list)) = (name.as_str(), &call.args)
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(unit)), rest @ ..] = list.args.as_slice()
        {
            return self.in_date_units(&name, unit, rest);
        }
        let arguments = self.arguments(call)?;
        let target = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name.as_str(), |(_, target)| target);
        match (target, arguments.as_slice()) {
            (_, []) if let Some(value) = self.session_function(target)? => Ok(value),
            ("coalesce", [_, ..]) => self.coalesce(arguments),
            ("nullif", [value, other]) => self.nullif(value.clone(), other.clone()),
            ("greatest" | "least", [_, ..]) => self.choose_among(target, arguments),
            ("iff", [condition, results @ ..]) if results.len() == 2 => {
                let condition = self.condition(condition.clone(), "IFF")?;
                self.choose(vec![condition], results.to_vec(), "IFF")
            }
            ("num_nulls" | "num_nonnulls", [_, ..]) => {
                arguments.into_iter().try_fold(Typed::int4(0), |count, argument| {
                    let test =
                        if target == "num_nulls" { argument.expr.is_null() } else { argument.expr.is_not_null() };
                    let one = self.coerce(Typed::boolean(test), SqlType::Int4, Context::Explicit)?;
                    self.call("+", vec![count, one])
                })
            }
            ("pg_typeof", [value]) => {
                Ok(Typed::text(if value.untyped.is_some() { "unknown" } else { value.sql_type.name() }))
            }
            ("current_setting", [setting]) if let Some(setting) = setting.as_text() => {
                (self.environment.setting)(setting).map(Typed::text)
            }
            ("age", [instant]) => {
                let today = self.niladic("current_date")?;
                self.call("age", today.into_iter().chain([instant.clone()]).collect())
            }
            (_, [value]) if let Some(to) = SqlType::ALL.into_iter().find(|to| to.internal_name() == target) => {
                self.coerce_loosely(value.clone(), to, Context::Explicit)
            }
            _ if super::window::is_window_function(target) => {
                bail!(WrongObjectType, "window function {name} requires an OVER clause")
            }
            ("generate_series", _) => Err(Error::unsupported("generate_series outside FROM")),
            _ => self.call(target, arguments),
        }
    }

    /// The functions that are written without parentheses.
    pub(super) fn niladic(&mut self, name: &str) -> Result<Option<Typed>> {
        let now = ScalarValue::TimestampMicrosecond(Some(self.environment.transaction_micros), Some("UTC".into()));
        let now_as =
            |binder: &mut Self, to| binder.coerce(Typed::literal(now, SqlType::TimestampTz), to, Context::Explicit);
        match name {
            "current_timestamp" => now_as(self, SqlType::TimestampTz),
            "localtimestamp" => now_as(self, SqlType::Timestamp),
            "localtime" => now_as(self, SqlType::Time),
            "current_date" => now_as(self, SqlType::Date),
            "current_user" | "session_user" | "current_role" | "user" => Ok(Typed::text(self.environment.user)),
            "current_catalog" => Ok(Typed::text(self.database_name())),
            "current_schema" => {
                self.schemas_on_path().next().map_or(Typed::null(SqlType::Text), |schema| Ok(Typed::text(&schema.name)))
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn session_function(&mut self, name: &str) -> Result<Option<Typed>> {
        match name {
            "now" => self.niladic("current_timestamp"),
            "current_database" => self.niladic("current_catalog"),
            "version" => {
                Ok(Some(Typed::text(format!("PostgreSQL {POSTGRES_VERSION} (Staddle {})", env!("CARGO_PKG_VERSION")))))
            }
            _ => self.niladic(name),
        }
    }

    pub(super) fn coalesce(&mut self, arguments: Vec<Typed>) -> Result<Typed> {
        let mut arguments = self.unify(arguments, "COALESCE")?;
        let (sql_type, nullable) = (arguments[0].sql_type, arguments.iter().all(|argument| argument.nullable));
        // A later argument that could fail must not run unless it is needed.
        if let Some(lazy) = arguments.iter().skip(1).position(|argument| !is_simple(&argument.expr)) {
            let (rest, first) = (self.coalesce(arguments.split_off(lazy + 1))?, self.coalesce(arguments)?);
            return self.choose(vec![first.expr.clone().is_not_null()], vec![first, rest], "COALESCE");
        }
        let value =
            if arguments.len() == 1 { arguments.remove(0) } else { self.apply("$coalesce", 0, arguments, sql_type)? };
        Ok(Typed { nullable, ..value })
    }

    /// The result has the type that `=` gives its left operand.
    fn nullif(&mut self, mut value: Typed, other: Typed) -> Result<Typed> {
        let [from, to] = [value.sql_type, other.sql_type];
        let is_mixed_pair = from.is_integer() && to.is_integer()
            || from.is_float()
            || [from, to].map(|side| family_and_rank(side).0) == ['D'; 2];
        if matches!(from, SqlType::Varchar(_)) && !matches!(to, SqlType::Char(_))
            || to == SqlType::Float4 && !is_mixed_pair && value.untyped.is_none()
        {
            value =
                self.coerce(value, if from.is_text() { SqlType::Text } else { SqlType::Float8 }, Context::Implicit)?;
        }
        if is_mixed_pair && from != to || from == SqlType::Interval {
            let is_equal = self.compare(value.clone(), Operator::Eq, other)?;
            return self.choose(vec![is_equal], vec![Typed::untyped(None), value], "NULLIF");
        }
        let arguments = self.unify(vec![value, other], "NULLIF")?;
        self.apply("$nullif", 0, arguments.clone(), arguments[0].sql_type)
    }

    fn choose_among(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let arguments = self.unify(arguments, &name.to_uppercase())?;
        let sql_type = arguments[0].sql_type;
        if sql_type == SqlType::Interval {
            let keys = arguments.into_iter().map(|span| self.call("$interval_key", vec![span])).collect::<Result<_>>()?;
            let chosen = self.choose_among(name, keys)?;
            return self.call("$key_interval", vec![chosen]);
        }
        self.apply(&format!("${name}"), 0, arguments, sql_type)
    }
}
