//! Functions that give several rows, in `FROM` or in a select list. All but `generate_series` are computed
//! as arrays, which are then unnested.

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::functions::cast::Context;

use super::call::{canonical_name, no_function};
use super::coerce::common_type;
use super::scope::{Named, Relation, Scope, Typed};
use super::types::bind_type;
use super::{Binder, refuse};
use crate::expansion::{Expander, Expansion};
use crate::parse::{name_parts, normalize};
use crate::plans::{self, Names, single_row};

/// Each function, the functions that give its columns as arrays, and the columns' names if they have their own.
const UNNESTED: [(&str, &[(&str, &str)]); 11] = [
    ("generate_subscripts", &[("$generate_subscripts", "")]),
    ("jsonb_array_elements", &[("$jsonb_array_elements", "value")]),
    ("jsonb_array_elements_text", &[("$jsonb_array_elements_text", "value")]),
    ("jsonb_each", &[("$jsonb_object_keys", "key"), ("$jsonb_object_values", "value")]),
    ("jsonb_each_text", &[("$jsonb_object_keys", "key"), ("$jsonb_object_values_text", "value")]),
    ("jsonb_object_keys", &[("$jsonb_object_keys", "")]),
    ("jsonb_path_query", &[("$jsonb_path_query", "")]),
    ("jsonb_to_recordset", &[("$jsonb_array_elements", "")]),
    ("regexp_matches", &[("$regexp_matches", "")]),
    ("regexp_split_to_table", &[("regexp_split_to_array", "")]),
    ("string_to_table", &[("string_to_array", "")]),
];

#[derive(Clone)]
pub struct SetCall {
    is_series: bool,
    pub arguments: Vec<Typed>,
    /// The columns that the expansion adds, under the function's own names for them.
    pub outputs: Vec<Named>,
}

pub fn is_set_function(name: &str) -> bool {
    matches!(name, "generate_series" | "unnest" | "_pg_expandarray") || UNNESTED.iter().any(|(known, _)| *known == name)
}

impl Binder<'_> {
    fn set_call(&mut self, name: &str, arguments: Vec<Typed>) -> Result<SetCall> {
        if let ("generate_subscripts", [vector @ Typed { sql_type: SqlType::Vector { .. }, .. }, _]) =
            (name, &arguments[..])
        {
            let last = self.call("array_upper", vec![vector.clone(), arguments[1].clone()])?;
            return self.set_call("generate_series", vec![Typed::int4(0), last]);
        }
        let arguments: Vec<Typed> =
            arguments.into_iter().map(|value| self.unless_vector(value)).collect::<Result<_>>()?;
        if name == "generate_series" {
            let arguments = self.series_arguments(arguments)?;
            let value = Typed { nullable: false, ..self.fresh_column(name, arguments[0].sql_type) };
            return Ok(SetCall { is_series: true, arguments, outputs: vec![Named::new("", value)] });
        }
        let arrays: Vec<(Typed, &str)> = match UNNESTED.iter().find(|(known, _)| *known == name) {
            Some((_, parts)) => {
                let part = |(function, column): &(&str, &'static str)| match self.call(function, arguments.clone()) {
                    Err(error) if error.state == staddle_catalog::SqlState::UndefinedFunction => {
                        Err(no_function(name, &arguments))
                    }
                    array => Ok((array?, *column)),
                };
                parts.iter().map(part).collect::<Result<_>>()?
            }
            None if let ("_pg_expandarray", [array]) = (name, &arguments[..]) => {
                vec![
                    (array.clone(), "x"),
                    (self.call("$generate_subscripts", vec![array.clone(), Typed::int4(1)])?, "n"),
                ]
            }
            None => arguments.iter().map(|array| (array.clone(), "")).collect(),
        };
        let mut outputs = Vec::new();
        for (array, column) in &arrays {
            let element = array.sql_type.element().ok_or_else(|| no_function(name, &arguments))?;
            outputs.push(Named::new(*column, self.fresh_column(name, element)));
        }
        if outputs.is_empty() {
            return Err(no_function(name, &arguments));
        }
        Ok(SetCall { is_series: false, arguments: arrays.into_iter().map(|(array, _)| array).collect(), outputs })
    }

    /// The value that a caller sees in one of a call's columns.
    fn set_value(&mut self, name: &str, raw: &Typed) -> Result<Typed> {
        // An array cannot hold arrays, so each match comes as one's text.
        if name == "regexp_matches" {
            self.coerce(raw.clone(), SqlType::Text.array(), Context::Explicit)
        } else {
            Ok(raw.clone())
        }
    }

    fn series_arguments(&mut self, mut arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        let is_number = |argument: &Typed| argument.untyped.is_some() || argument.sql_type.as_numeric().is_some();
        let ends = match arguments.get(..2).map(|ends| common_type(ends, "generate_series")).transpose()? {
            Some(SqlType::Date | SqlType::TimestampTz) if arguments.len() == 3 => SqlType::TimestampTz,
            Some(SqlType::Timestamp) if arguments.len() == 3 => SqlType::Timestamp,
            Some(_) if arguments.len() <= 3 && arguments.iter().all(is_number) => {
                // The default step, and a value that makes the type at least an integer.
                arguments.resize(4, Typed::int4(1));
                return Ok(self.unify(arguments, "generate_series")?[..3].to_vec());
            }
            _ => return Err(no_function("generate_series", &arguments)),
        };
        let convert = |(argument, to)| self.coerce(argument, to, Context::Implicit);
        arguments.into_iter().zip([ends, ends, SqlType::Interval]).map(convert).collect()
    }

    /// Runs calls side by side for each row. Also gives the ordinal of each row that they make.
    pub(super) fn expand(&mut self, plan: LogicalPlan, calls: Vec<SetCall>) -> Result<(LogicalPlan, Typed)> {
        let is_lone_series = matches!(calls.as_slice(), [only] if only.is_series);
        let (mut arguments, mut outputs) = (Vec::new(), Vec::new());
        for mut call in calls {
            if call.is_series && !is_lone_series {
                let element = call.outputs[0].value.sql_type;
                refuse([(
                    !element.is_integer(),
                    "generate_series of this type beside another set-returning function",
                )])?;
                let numbers = self.call("$series", call.arguments)?;
                call.arguments = vec![self.coerce(numbers, element.array(), Context::Explicit)?];
            }
            arguments.extend(call.arguments.into_iter().map(|argument| argument.expr));
            outputs.extend(call.outputs.into_iter().map(|output| output.value));
        }
        let ordinal = Typed { nullable: false, ..self.fresh_column("ordinality", SqlType::Int8) };
        let outputs = outputs.iter().chain([&ordinal]).map(|output| (output.column_name().to_owned(), output.sql_type));
        if is_lone_series && outputs.clone().any(|(_, sql_type)| sql_type == SqlType::TimestampTz) {
            self.reading.uses_zone.set(true);
        }
        let expander = if is_lone_series { Expander::Series(self.environment.zone) } else { Expander::Unnest };
        let plan = self.attach_subqueries(plan, &plans::columns_in(&arguments))?;
        Ok((Expansion::plan(plan, expander, arguments, outputs.collect())?, ordinal))
    }

    /// Gives a row for each position in the arrays, with their elements there.
    pub(super) fn unnest_arrays(&mut self, plan: LogicalPlan, arrays: Vec<Typed>) -> Result<(LogicalPlan, Vec<Typed>)> {
        let call = self.set_call("unnest", arrays)?;
        let elements = call.outputs.iter().map(|output| output.value.clone()).collect();
        Ok((self.expand(plan, vec![call])?.0, elements))
    }

    pub(super) fn set_function_in_list(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        if !self.frame.allows_sets {
            bail!(FeatureNotSupported, "set-returning functions are not allowed here");
        }
        let call = self.set_call(name, arguments)?;
        let known = self
            .frame
            .set_calls
            .iter()
            .find(|other| (other.is_series, &other.arguments) == (call.is_series, &call.arguments));
        let outputs = known.map(|known| known.outputs.clone()).unwrap_or_else(|| {
            self.frame.set_calls.push(call.clone());
            call.outputs
        });
        match outputs.as_slice() {
            [only] => self.set_value(name, &only.value),
            several => self.record_value(several),
        }
    }

    /// Adds the frame's calls to the plan: all of them, or only those that give one of `names`. One that
    /// is another's argument comes first.
    pub(super) fn add_set_calls(&mut self, mut plan: LogicalPlan, names: Option<&Names>) -> Result<LogicalPlan> {
        let gives = |call: &SetCall, names: &Names| {
            call.outputs.iter().any(|output| names.contains(output.value.column_name()))
        };
        let uses = |call: &SetCall| plans::columns_in(call.arguments.iter().map(|argument| &argument.expr));
        let (mut wanted, mut calls) = (names.cloned(), Vec::new());
        for index in (0..self.frame.set_calls.len()).rev() {
            if wanted.as_ref().is_none_or(|wanted| gives(&self.frame.set_calls[index], wanted)) {
                calls.insert(0, self.frame.set_calls.remove(index));
                wanted.iter_mut().for_each(|wanted| wanted.extend(uses(&calls[0])));
            }
        }
        while !calls.is_empty() {
            let pending = calls.clone();
            let ready = calls.extract_if(.., |call| pending.iter().all(|other| !gives(other, &uses(call)))).collect();
            plan = self.expand(plan, ready)?.0;
        }
        Ok(plan)
    }

    /// A function in `FROM` is always lateral. `columns` are those written after its alias.
    pub(super) fn table_function(
        &mut self,
        name: &ast::ObjectName,
        arguments: &[ast::FunctionArg],
        with_ordinality: bool,
        label: &str,
        columns: &[ast::TableAliasColumnDef],
    ) -> Result<Relation> {
        let name = canonical_name(&name_parts(name).pop().unwrap_or_default());
        let bind = |binder: &mut Self| {
            if name == "flatten" {
                refuse([(with_ordinality, "FLATTEN with ORDINALITY")])?;
                return binder.flatten(arguments);
            }
            let arguments = binder.in_clause("functions in FROM", |binder| binder.argument_list(arguments))?;
            let (plan, mut outputs, ordinal) = if is_set_function(&name) {
                let call = binder.set_call(&name, arguments)?;
                let mut outputs = call.outputs.clone();
                outputs[0].value = binder.set_value(&name, &outputs[0].value)?;
                let (plan, ordinal) = binder.expand(single_row(), vec![call])?;
                (plan, outputs, ordinal)
            } else if name == "pg_get_keywords" {
                return binder.keywords(label);
            } else {
                let value = match name.as_str() {
                    "jsonb_to_record" => binder.call("$json", arguments)?,
                    _ => binder.scalar_function(&name, arguments)?,
                };
                (single_row(), vec![Named::new("", value)], Typed::int8(1))
            };
            if name.starts_with("jsonb_to_record") {
                outputs = binder.document_fields(&outputs[0].value, columns)?;
            }
            let default = if outputs.len() == 1 { label } else { &name };
            outputs.iter_mut().filter(|output| output.name.is_empty()).for_each(|output| output.name = default.into());
            outputs[0].stands_for_table =
                outputs.len() == 1 && !with_ordinality && !name.starts_with("jsonb_to_record");
            outputs.extend(with_ordinality.then(|| Named::new("ordinality", ordinal)));
            let plan = binder.materialize(plan, outputs.iter_mut().map(|output| &mut output.value.expr))?;
            Ok(Relation { plan, scope: Scope(outputs) })
        };
        self.seeing(self.frame.lateral.clone(), |binder| binder.in_frame(Scope::default(), bind))?
            .renamed(vec![label.to_owned()], &[])
    }

    fn document_fields(&mut self, document: &Typed, columns: &[ast::TableAliasColumnDef]) -> Result<Vec<Named>> {
        let missing = || {
            Error::new(
                staddle_catalog::SqlState::SyntaxError,
                "a column definition list is required for functions returning \"record\"",
            )
        };
        let field = |column: &ast::TableAliasColumnDef| {
            let (name, to) = (normalize(&column.name), bind_type(column.data_type.as_ref().ok_or_else(missing)?)?);
            let value = self.call("->", vec![document.clone(), Typed::text(&name)])?;
            Ok(Named::new(name, self.unwrap_json(value, to)?))
        };
        let fields: Vec<Named> = columns.iter().map(field).collect::<Result<_>>()?;
        if fields.is_empty() { Err(missing()) } else { Ok(fields) }
    }
}
