//! Scalar functions and operators, with PostgreSQL's meanings.
//!
//! Each overload is a [`Builtin`]. The planner picks one, casts the arguments to its parameters and
//! makes a [`Function`], which DataFusion then treats as an opaque function with fixed types.

mod arithmetic;
mod array;
mod binary;
mod calendar;
pub mod cast;
pub(crate) mod conditional;
mod date_part;
mod distinct;
mod formatting;
mod instants;
mod internal;
mod interval_parts;
mod intervals;
mod json;
pub(crate) mod kernel;
mod like;
pub mod lookup;
mod math;
mod pattern;
mod quoting;
mod sort_key;
pub(crate) mod strings;
mod trigonometry;

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result, SqlType};
use staddle_storage::types::arrow_type;

pub(crate) use self::arithmetic::float_overflow;
pub use self::date_part::extract_scale;
use self::kernel::Call;
pub use self::quoting::quote_identifier;
use crate::error::ForDataFusion;
use crate::values::Zone;

type Kernel = fn(&Call<'_>) -> Result<ArrayRef>;
/// Gets the arguments' types, and the value of each that is a constant integer.
type TypeRule = fn(&[SqlType], &[Option<i64>]) -> SqlType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    /// `NUMERIC` takes a numeric of any precision and scale.
    Of(SqlType),
    /// The `Array` and `Element` arguments of one call are converted to share one element type.
    Array,
    Element,
    /// Of any type, unconverted. An untyped literal is text.
    Any,
}

pub struct Builtin {
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    /// The text of the last parameters' values, for calls that leave them out.
    pub defaults: &'static [&'static str],
    /// After `parameters`, it takes any number of arguments of any type.
    pub variadic: bool,
    returns: SqlType,
    type_rule: Option<TypeRule>,
    kernel: Kernel,
    /// NULL in any argument gives NULL.
    strict: bool,
    volatility: Volatility,
}

fn builtin(name: &'static str, parameters: &[SqlType], returns: SqlType, kernel: Kernel) -> Builtin {
    Builtin {
        name,
        parameters: parameters.iter().copied().map(Parameter::Of).collect(),
        defaults: &[],
        variadic: false,
        returns,
        type_rule: None,
        kernel,
        strict: true,
        volatility: Volatility::Immutable,
    }
}

/// For parameters that take more than one type. `rule` gives the result's.
fn generic(name: &'static str, parameters: &[Parameter], rule: TypeRule, kernel: Kernel) -> Builtin {
    Builtin { parameters: parameters.to_vec(), ..builtin(name, &[], SqlType::Text, kernel).typed_by(rule) }
}

impl Builtin {
    fn typed_by(self, rule: TypeRule) -> Self {
        Self { type_rule: Some(rule), ..self }
    }

    fn with_defaults(self, defaults: &'static [&'static str]) -> Self {
        Self { defaults, ..self }
    }

    fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    fn sees_nulls(self) -> Self {
        Self { strict: false, ..self }
    }

    fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    pub fn return_type(&self, types: &[SqlType], constants: &[Option<i64>]) -> SqlType {
        self.type_rule.map_or(self.returns, |rule| rule(types, constants))
    }
}

static BUILTINS: LazyLock<HashMap<&str, Vec<Builtin>>> = LazyLock::new(|| {
    let families = [
        arithmetic::all(),
        calendar::all(),
        cast::all(),
        conditional::all(),
        date_part::all(),
        formatting::all(),
        internal::all(),
        interval_parts::all(),
        math::all(),
        pattern::all(),
        strings::all(),
        binary::all(),
        instants::all(),
        intervals::all(),
        quoting::all(),
        trigonometry::all(),
        json::all(),
        array::all(),
        sort_key::all(),
        lookup::all(),
    ];
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    families.into_iter().flatten().for_each(|builtin| by_name.entry(builtin.name).or_default().push(builtin));
    by_name
});

/// Names that start with `$` are the planner's own, and cannot be written in SQL.
pub fn overloads(name: &str) -> &'static [Builtin] {
    BUILTINS.get(name).map_or(&[], Vec::as_slice)
}

/// Those that SQL calls by name.
pub fn named_builtins() -> impl Iterator<Item = &'static Builtin> {
    BUILTINS.values().flatten().filter(|builtin| builtin.name.starts_with(char::is_alphabetic))
}

/// An overload with its types settled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub overload: usize,
    pub types: Vec<SqlType>,
    pub returns: SqlType,
    pub zone: Zone,
}

impl Function {
    pub fn call(self, arguments: Vec<Expr>) -> Result<Expr> {
        Ok(self.into_udf()?.call(arguments))
    }

    pub(crate) fn into_udf(self) -> Result<ScalarUDF> {
        let builtin = overloads(&self.name).get(self.overload);
        let builtin = builtin.ok_or_else(|| Error::internal(format_args!("no function {}", self.name)))?;
        let signature = match self.types.len() {
            0 => Signature::nullary(builtin.volatility),
            count => Signature::any(count, builtin.volatility),
        };
        Ok(ScalarUDF::new_from_impl(Udf { function: self, kernel: builtin.kernel, strict: builtin.strict, signature }))
    }

    pub(crate) fn is_volatile(&self) -> bool {
        overloads(&self.name).get(self.overload).is_none_or(|builtin| builtin.volatility == Volatility::Volatile)
    }

    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref::<Udf>().map(|udf| &udf.function)
    }
}

#[derive(Debug)]
struct Udf {
    function: Function,
    kernel: Kernel,
    strict: bool,
    signature: Signature,
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function
    }
}

impl Eq for Udf {}

impl std::hash::Hash for Udf {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.function.hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(arrow_type(self.function.returns))
    }

    fn is_strict(&self) -> bool {
        self.strict
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let Function { types, returns, zone, .. } = &self.function;
        let is_constant = self.signature.volatility != Volatility::Volatile
            && call.number_rows > 0
            && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        let arrays = call.args.into_iter().map(|argument| argument.into_array(rows.min(1)));
        let arrays: Vec<ArrayRef> = arrays.collect::<Result<_, _>>()?;
        let call = Call { arrays: &arrays, types, returns: *returns, zone: *zone, rows };
        let result = match self.signature.volatility {
            Volatility::Volatile => (self.kernel)(&call),
            _ => distinct::once_for_each_value(self.kernel, &call),
        };
        let result = result.for_datafusion()?;
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}
