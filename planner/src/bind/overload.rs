//! Choosing among the overloads of a function or operator.

use staddle_catalog::{Result, SqlType};
use staddle_engine::functions::cast::{Context, family_and_rank, required_context};
use staddle_engine::functions::{Builtin, Parameter, overloads};

use super::Binder;
use super::call::no_function;
use super::coerce::{as_element, common_type};
use super::scope::Typed;
use crate::plans::as_integer;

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
    let is_generic =
        builtin.parameters.iter().any(|parameter| matches!(parameter, Parameter::Array | Parameter::Element));
    let element = is_generic.then(|| element_type(builtin, arguments));
    let (mut exact, mut preferred, mut strings, mut guesses) = (0, 0, 0, 0);
    for (argument, &parameter) in arguments.iter().zip(&builtin.parameters) {
        let parameter = match parameter {
            Parameter::Of(parameter) => parameter,
            Parameter::Array => element??.array(),
            Parameter::Element => element??,
            Parameter::Any => continue,
        };
        if argument.untyped.is_some() {
            // An operator's untyped operand is first tried as the other's type.
            exact += usize::from(is_operator && known.is_some_and(|known| known.same_base(parameter)));
            strings += usize::from(family_and_rank(parameter).0 == 'S');
            guesses += usize::from(is_preferred(parameter));
        } else if argument.sql_type.same_base(parameter) {
            exact += 1;
        } else {
            // An operator on a real and anything else works in double precision.
            (parameter != SqlType::Float4 || element.is_some()).then_some(())?;
            required_context(argument.sql_type, parameter).filter(|&context| context == Context::Implicit)?;
            preferred += usize::from(is_preferred(parameter));
        }
    }
    Some((exact, preferred, strings, guesses))
}

/// The type that a call's arrays and elements can share, if there is one.
fn element_type(builtin: &Builtin, arguments: &[Typed]) -> Option<SqlType> {
    let mut elements = Vec::new();
    for (argument, parameter) in arguments.iter().zip(&builtin.parameters) {
        match (parameter, argument.sql_type.element()) {
            (Parameter::Array, Some(_)) => elements.push(as_element(argument)),
            (Parameter::Array, None) if argument.untyped.is_some() => elements.push(as_element(argument)),
            (Parameter::Element, None) => elements.push(argument.clone()),
            (Parameter::Array | Parameter::Element, _) => return None,
            _ => {}
        }
    }
    elements.iter().any(|element| element.untyped.is_none()).then(|| common_type(&elements, "").ok())?
}

fn best_overload(name: &str, arguments: &[Typed]) -> Option<usize> {
    // Reversed, so that the first of equals wins.
    let candidates = overloads(name).iter().enumerate().rev();
    let fitting = candidates.filter_map(|(index, builtin)| Some((fit(builtin, arguments)?, index)));
    fitting.max_by_key(|(fit, _)| *fit).map(|(_, index)| index)
}

impl Binder<'_> {
    /// For a call that nothing fits as it is. Loose values take the first type with which something does.
    fn call_tightened(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        for to in [SqlType::NUMERIC, SqlType::Text, SqlType::Timestamp] {
            let tightened = self.tightened(arguments.clone(), to)?;
            if best_overload(name, &tightened).is_some() {
                return self.call(name, tightened);
            }
        }
        Err(no_function(name, &arguments))
    }

    /// Calls the overload of a function or operator that best fits the arguments.
    pub(super) fn call(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        if let Some(vector) = arguments.first_mut().filter(|first| matches!(first.sql_type, SqlType::Vector { .. })) {
            *vector = self.unless_vector(vector.clone())?;
            let result = self.call(name, arguments)?;
            let is_position = matches!(name, "array_lower" | "array_upper" | "array_position");
            return if is_position { self.call("-", vec![result, Typed::int4(1)]) } else { Ok(result) };
        }
        let Some(overload) = best_overload(name, &arguments) else { return self.call_tightened(name, arguments) };
        let builtin = &overloads(name)[overload];
        let left_out = builtin.parameters.len().saturating_sub(arguments.len());
        let defaults = &builtin.defaults[builtin.defaults.len() - left_out..];
        arguments.extend(defaults.iter().map(|text| Typed::untyped(Some((*text).into()))));
        let element = element_type(builtin, &arguments).unwrap_or(SqlType::Text);
        let convert = |(index, argument): (usize, Typed)| match builtin.parameters.get(index) {
            Some(&Parameter::Of(parameter)) => self.coerce_loosely(argument, parameter, Context::Implicit),
            Some(Parameter::Array) => self.coerce(argument, element.array(), Context::Implicit),
            Some(Parameter::Element) => self.coerce(argument, element, Context::Implicit),
            _ if matches!(argument.sql_type, SqlType::Oid(_)) && argument.sql_type != SqlType::OID => {
                self.oid_name(argument)
            }
            Some(Parameter::Any) | None => self.settle(argument),
        };
        let arguments: Vec<Typed> = arguments.into_iter().enumerate().map(convert).collect::<Result<_>>()?;
        let types: Vec<SqlType> = arguments.iter().map(|argument| argument.sql_type).collect();
        let constants: Vec<_> =
            arguments.iter().map(|argument| as_integer(&argument.expr).map(|value| value as i64)).collect();
        self.apply(name, overload, arguments, builtin.return_type(&types, &constants))
    }
}
