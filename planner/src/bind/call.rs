//! Function calls, and the functions that the binder itself works out.

use datafusion::logical_expr::Operator;
use sqlparser::ast;
use sqlparser::ast::{FunctionArg, FunctionArgExpr, FunctionArguments};
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_engine::functions::cast::{Context, family_and_rank};
use staddle_engine::functions::{named_builtins, overloads};
use staddle_engine::values::interval::Unit;

use super::compare::no_operator;
use super::scope::Typed;
use super::suggest::suggesting;
use super::{Binder, refuse};
use crate::parse::name_parts;
use crate::plans::is_simple;

/// What clients are told they are talking to. It decides which catalog columns they ask for.
pub const POSTGRES_VERSION: &str = "17.0";

const ALIASES: [(&str, &str); 16] = [
    ("array_to_json", "to_jsonb"),
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("ifnull", "coalesce"),
    ("log10", "log"),
    ("mod", "%"),
    ("nvl", "coalesce"),
    ("pow", "^"),
    ("power", "^"),
    ("row_to_json", "to_jsonb"),
    ("substring", "substr"),
    ("timestamp_add", "+"),
    ("timestamp_sub", "-"),
    ("to_json", "to_jsonb"),
    ("transaction_timestamp", "now"),
];

/// The commoner of the functions that the engine does not list.
const BINDERS_OWN: &str = "array_agg coalesce dateadd datediff dense_rank generate_series greatest iff lag lead least listagg median \
    now nullif rank row_number string_agg";

/// Adds nothing if there is a function of that name.
pub fn suggesting_function(error: Error, name: &str) -> Error {
    let others = ALIASES.iter().map(|(alias, _)| *alias).chain(super::aggregate::NAMES.split_whitespace());
    let known: Vec<&str> =
        named_builtins().map(|builtin| builtin.name).chain(others).chain(BINDERS_OWN.split(' ')).collect();
    if known.contains(&name) { error } else { suggesting(error, name, known) }
}

/// For a call that was given more arguments than the statement has, which an error should not show.
pub fn as_written(error: Error, name: &str, arguments: &[Typed]) -> Error {
    if error.state == staddle_catalog::SqlState::UndefinedFunction { no_function(name, arguments) } else { error }
}

pub fn no_function(name: &str, arguments: &[Typed]) -> Error {
    let name_of =
        |argument: &Typed| if argument.untyped.is_some() { "unknown".into() } else { argument.sql_type.name() };
    let types: Vec<String> = arguments.iter().map(name_of).collect();
    match (name.trim_start_matches('$'), types.as_slice()) {
        (name, _) if name.starts_with(|first: char| first.is_alphanumeric() || first == '_') => {
            let missing = error!(UndefinedFunction, "function {name}({}) does not exist", types.join(", ")).hint(
                "No function matches the given name and argument types. You might need to add explicit type casts.",
            );
            suggesting_function(missing, name)
        }
        (_, [left, right]) => no_operator(format!("{left} {name} {right}")),
        _ => no_operator(format!("{name} {}", types.join(", "))),
    }
}

/// `json` and `jsonb` are one type, so their functions are the same too.
pub fn canonical_name(name: &str) -> String {
    match ALIASES.iter().find(|(alias, _)| *alias == name) {
        Some((_, target)) => (*target).into(),
        None if name.starts_with("json_") && overloads(name).is_empty() => name.replacen("json_", "jsonb_", 1),
        None => name.into(),
    }
}

pub fn has_aggregate_clause(call: &ast::Function) -> bool {
    let has_modifier = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    has_modifier || call.filter.is_some() || !call.within_group.is_empty() || call.null_treatment.is_some()
}

impl Binder<'_> {
    pub(super) fn arguments(&mut self, call: &ast::Function) -> Result<Vec<Typed>> {
        match &call.args {
            FunctionArguments::None => Ok(Vec::new()),
            FunctionArguments::List(list) => self.argument_list(&list.args),
            FunctionArguments::Subquery(query) => self.row_subquery(query),
        }
    }

    pub(super) fn argument_list(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let bind = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                let fields = self
                    .whole_row(&name_parts(table))
                    .ok_or_else(|| super::scope::missing_table(&name_parts(table)))?;
                self.record_value(&fields)
            }
            FunctionArg::Unnamed(_) => bail!(SyntaxError, "* can only be the argument of count"),
            _ => Err(Error::unsupported("a named argument")),
        };
        arguments.iter().map(bind).collect()
    }

    pub(super) fn json_arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let bind = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.json_argument(expr),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => self.json_argument(
                &ast::Expr::QualifiedWildcard(table.clone(), ast::helpers::attached_token::AttachedToken::empty()),
            ),
            other => Ok(self.argument_list(std::slice::from_ref(other))?.remove(0)),
        };
        arguments.iter().map(bind).collect()
    }

    /// Arguments by position or by name, in the order of `names`. Any that are too many come after those.
    pub(super) fn named_arguments(
        &mut self,
        function: &str,
        names: &[&str],
        written: &[FunctionArg],
    ) -> Result<Vec<Option<Typed>>> {
        let mut arguments: Vec<Option<Typed>> = vec![None; names.len().max(written.len())];
        for (mut position, argument) in written.iter().enumerate() {
            let (FunctionArg::Unnamed(value)
            | FunctionArg::Named { arg: value, .. }
            | FunctionArg::ExprNamed { arg: value, .. }) = argument;
            if let FunctionArg::Named { name, .. } | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), .. } =
                argument
            {
                let known = names.iter().position(|known| *known == crate::parse::normalize(name));
                position =
                    known.ok_or_else(|| error!(UndefinedFunction, "function {function} has no parameter {name}"))?;
            }
            let value = self.argument_list(&[FunctionArg::Unnamed(value.clone())])?.remove(0);
            if arguments[position].replace(value).is_some() {
                bail!(SyntaxError, "argument name \"{}\" used more than once", names[position]);
            }
        }
        Ok(arguments)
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
            [name] if !name.starts_with('$') => canonical_name(name),
            [schema, name]
                if matches!(schema.as_str(), "pg_catalog" | "information_schema") && !name.starts_with('$') =>
            {
                canonical_name(name)
            }
            _ => bail!(UndefinedFunction, "function {} does not exist", call.name),
        };
        refuse([(call.parameters != FunctionArguments::None, "a function with two lists of arguments")])?;
        if call.over.is_some() {
            return self.window_function(&name, call);
        }
        if let Some(value) = self.aggregate_function(&name, call)? {
            return Ok(value);
        }
        if has_aggregate_clause(call) {
            bail!(WrongObjectType, "{name} is not an aggregate function");
        }
        if let Some(value) = self.sequence_function(&name, call)?.or(self.signal_function(call)?) {
            return Ok(value);
        }
        let arguments = match (name.as_str(), &call.args) {
            ("array", FunctionArguments::Subquery(query)) => return self.array_subquery(query),
            ("dateadd" | "datediff", FunctionArguments::List(list))
                if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(unit)), rest @ ..] = list.args.as_slice() =>
            {
                return self.in_date_units(&name, unit, rest);
            }
            ("to_jsonb" | "jsonb_build_object" | "jsonb_build_array", FunctionArguments::List(list)) => {
                self.json_arguments(&list.args)?
            }
            ("make_interval", FunctionArguments::List(list)) => {
                const NAMES: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
                let given = self.named_arguments(&name, &NAMES, &list.args)?;
                given.into_iter().map(|argument| argument.unwrap_or(Typed::int4(0))).collect()
            }
            (_, FunctionArguments::List(list))
                if matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) =>
            {
                return Err(no_function(&name, &[]));
            }
            _ => self.arguments(call)?,
        };
        if super::set_function::is_set_function(&name) {
            return self.set_function_in_list(&name, arguments);
        }
        self.scalar_function(&name, arguments)
    }

    pub(super) fn scalar_function(&mut self, target: &str, arguments: Vec<Typed>) -> Result<Typed> {
        if let Some(value) = self.catalog_function(target, &arguments)? {
            self.reading.varies = true;
            return Ok(value);
        }
        // These take any type, and would show a string with its quotes.
        let arguments = match target {
            "concat" | "concat_ws" | "format" | "quote_literal" | "quote_nullable" => {
                self.tightened(arguments, SqlType::Text)?
            }
            _ => arguments,
        };
        match (target, arguments.as_slice()) {
            (_, []) if let Some(value) = self.session_function(target)? => Ok(value),
            ("current_timestamp" | "localtimestamp" | "localtime", [digits])
                if let Some(digits @ 0..) = crate::plans::as_integer(&digits.expr)
                    && let Some(now) = self.niladic(target)? =>
            {
                self.round_seconds(now, Some(digits.min(6) as u8))
            }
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
            ("is_role_in_session", [role]) => self.has_role(role.clone()),
            ("pg_typeof", [value]) => {
                Ok(Typed::text(if value.untyped.is_some() { "unknown".into() } else { value.sql_type.name() }))
            }
            ("current_setting", [setting, ..]) if setting.is_null() => {
                self.coerce(setting.clone(), SqlType::Text, Context::Implicit)
            }
            ("current_setting", [setting, missing_is_null @ ..]) if let Some(setting) = setting.as_text() => {
                self.reading.varies = true;
                match self.environment.host.setting(setting) {
                    Err(_) if missing_is_null.iter().any(|flag| crate::plans::as_bool(&flag.expr) == Some(true)) => {
                        Typed::null(SqlType::Text)
                    }
                    value => value.map(Typed::text),
                }
            }
            ("pg_input_is_valid", [text, name]) if let Some(name) = name.as_text() => {
                let to = super::types::bind_type(&crate::parse::parse_type(name)?)?;
                self.call("$input_is_valid", vec![text.clone(), Typed::null(to)?])
            }
            ("age", [instant]) => {
                let today = self.niladic("current_date")?;
                self.call("age", today.into_iter().chain([instant.clone()]).collect())
                    .map_err(|error| as_written(error, "age", &arguments))
            }
            (_, [value]) if let Some(to) = SqlType::ALL.into_iter().find(|to| to.internal_name() == target) => {
                self.coerce_loosely(value.clone(), to, Context::Explicit)
            }
            _ if super::window::is_window_function(target) => {
                bail!(WrongObjectType, "window function {target} requires an OVER clause")
            }
            _ => self.call(target, arguments),
        }
    }

    /// The functions that are written without parentheses.
    pub(super) fn niladic(&mut self, name: &str) -> Result<Option<Typed>> {
        let now = Typed::instant(self.environment.transaction_micros);
        let now_as = |binder: &mut Self, to| binder.coerce(now, to, Context::Explicit);
        match name {
            "current_timestamp" => now_as(self, SqlType::TimestampTz),
            "localtimestamp" => now_as(self, SqlType::Timestamp),
            "localtime" => now_as(self, SqlType::Time),
            "current_date" => now_as(self, SqlType::Date),
            "current_user" | "current_role" | "user" => Ok(Typed::text(self.environment.user())),
            "session_user" => Ok(Typed::text(self.environment.role_name(self.environment.identity.login))),
            "current_catalog" => Ok(Typed::text(self.database_name())),
            "current_schema" => {
                self.schemas_on_path().next().map_or(Typed::null(SqlType::Text), |schema| Ok(Typed::text(&schema.name)))
            }
            _ => return Ok(None),
        }
        .inspect(|_| self.reading.varies = true)
        .map(Some)
    }

    /// What `'now'`, `'today'` and their like stand for, as a date or a time.
    pub(super) fn named_moment(&mut self, text: &str, to: SqlType) -> Result<Option<Typed>> {
        let is_dated = matches!(to, SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz);
        let is = |word: &str| text.trim().eq_ignore_ascii_case(word);
        let moment = match ["yesterday", "today", "tomorrow"].into_iter().position(is).filter(|_| is_dated) {
            Some(day) if let Some(today) = self.niladic("current_date")? => {
                Some(self.call("+", vec![today, Typed::int4(day as i32 - 1)])?)
            }
            _ if is("now") && (is_dated || to == SqlType::Time) => self.niladic("current_timestamp")?,
            _ => None,
        };
        moment.map(|moment| self.coerce(moment, to, Context::Explicit)).transpose()
    }

    fn session_function(&mut self, name: &str) -> Result<Option<Typed>> {
        match name {
            "now" => self.niladic("current_timestamp"),
            "statement_timestamp" => {
                self.reading.varies = true;
                Ok(Some(Typed::instant(self.environment.statement_micros)))
            }
            "last_query_id" => {
                self.reading.varies = true;
                self.environment
                    .host
                    .last_query_id()
                    .map_or(Typed::null(SqlType::Uuid), |id| {
                        self.coerce(Typed::untyped(Some(id.to_string())), SqlType::Uuid, Context::Explicit)
                    })
                    .map(Some)
            }
            "getdate" => self.niladic("localtimestamp"),
            "merge_action" => match self.frame.merge_action.clone() {
                None => bail!(SyntaxError, "MERGE_ACTION() can only be used in the RETURNING list of a MERGE command"),
                action => Ok(action),
            },
            "current_database" => self.niladic("current_catalog"),
            "version" => {
                Ok(Some(Typed::text(format!("PostgreSQL {POSTGRES_VERSION} (Staddle {})", env!("CARGO_PKG_VERSION")))))
            }
            _ => self.niladic(name),
        }
    }

    pub(super) fn coalesce(&mut self, arguments: Vec<Typed>) -> Result<Typed> {
        let is_loose = super::document::are_loose(&arguments);
        let mut arguments = self.unify(arguments, "COALESCE")?;
        let (sql_type, nullable) = (arguments[0].sql_type, arguments.iter().all(|argument| argument.nullable));
        // A later argument that could fail must not run unless it is needed.
        if let Some(lazy) =
            arguments.iter().skip(1).position(|argument| !is_simple(&argument.expr) || self.has_draws(&argument.expr))
        {
            let (rest, first) = (self.coalesce(arguments.split_off(lazy + 1))?, self.coalesce(arguments)?);
            let first = self.evaluated_once(first);
            return self.choose(vec![first.expr.clone().is_not_null()], vec![first, rest], "COALESCE");
        }
        let value =
            if arguments.len() == 1 { arguments.remove(0) } else { self.apply("$coalesce", 0, arguments, sql_type)? };
        Ok(Typed { nullable, is_colon_path: is_loose && sql_type == SqlType::Jsonb, ..value })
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
        if is_mixed_pair && from != to || super::compare::needs_key(from) {
            let value = self.evaluated_once(value);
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
            let keys =
                arguments.into_iter().map(|span| self.call("$interval_key", vec![span])).collect::<Result<_>>()?;
            let chosen = self.choose_among(name, keys)?;
            return self.call("$key_interval", vec![chosen]);
        }
        if super::compare::needs_key(sql_type) {
            let operator = if name == "least" { Operator::Lt } else { Operator::Gt };
            refuse([(arguments.len() > 4, &format!("{name} of more than four values of type {}", sql_type.name()))])?;
            return arguments.into_iter().try_fold(Typed::null(sql_type)?, |best, next| {
                let is_better = best.expr.clone().is_null().or(self.compare(next.clone(), operator, best.clone())?);
                self.choose(vec![is_better], vec![next, best], name)
            });
        }
        self.apply(&format!("${name}"), 0, arguments, sql_type)
    }
}
