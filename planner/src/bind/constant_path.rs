//! Constant paths into documents, each as one call that walks the bytes once.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use staddle_catalog::SqlType;
use staddle_engine::error::ForDataFusion;
use staddle_engine::functions::{Function, cast};
use staddle_engine::values::json::{PATH_FUNCTION, Reading, Step, parse_plain_steps, parse_steps, write_steps};

use super::array::constant_elements;
use super::scope::Typed;
use crate::plans::{as_bool, as_function, as_integer};

/// `$path(document, '$.items[0].sku', 'text', false)`, whose result is of type `returns`.
pub struct ConstantPath {
    pub document: Expr,
    pub steps: Vec<Step>,
    pub reading: Reading,
    /// A value that does not convert gives NULL.
    pub is_try: bool,
    pub returns: SqlType,
}

fn as_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

impl ConstantPath {
    /// The value at the end of `steps`, as a `jsonb`.
    pub fn new(document: Expr, steps: Vec<Step>) -> Self {
        Self { document, steps, reading: Reading::Json, is_try: false, returns: SqlType::Jsonb }
    }

    pub fn of(expr: &Expr) -> Option<Self> {
        let (function, arguments) = as_function(expr).filter(|(function, _)| function.name == PATH_FUNCTION)?;
        let [document, steps, reading, is_try] = arguments else { return None };
        Some(Self {
            document: document.clone(),
            steps: parse_steps(as_text(steps)?)?,
            reading: Reading::named(as_text(reading)?)?,
            is_try: as_bool(is_try)?,
            returns: function.returns,
        })
    }

    /// A `jsonb` as the constant steps that it ends with, which may be none, and the document they start from.
    pub fn ending(document: Expr) -> datafusion::common::Result<Self> {
        let fused = document.transform_up(fuse)?.data;
        let path = Self::of(&fused).filter(|path| path.reading == Reading::Json);
        Ok(path.unwrap_or_else(|| Self::new(fused, Vec::new())))
    }

    pub fn arguments(self) -> Vec<Typed> {
        vec![
            Typed::new(self.document, SqlType::Jsonb),
            Typed::text(write_steps(&self.steps)),
            Typed::text(self.reading.name()),
            Typed::boolean(lit(self.is_try)),
        ]
    }

    /// A call that takes constant steps, by itself.
    fn of_operator(function: &Function, arguments: &[Expr]) -> Option<Self> {
        let (document, rest) = arguments.split_first().filter(|_| function.types.first() == Some(&SqlType::Jsonb))?;
        let index = |index: &Expr| i32::try_from(as_integer(index)?).ok();
        let steps = match (function.name.as_str(), rest) {
            ("->" | "->>", [key]) if let Some(key) = as_text(key) => vec![Step::Key(key.into())],
            ("->" | "->>", [at]) => vec![Step::LooseIndex(index(at)?)],
            ("$element", [at]) => vec![Step::Index(index(at)?)],
            ("#>" | "#>>", [path]) => {
                let texts = constant_elements(&Typed::new(path.clone(), SqlType::Text.array())).ok()??;
                texts.iter().map(|text| text.as_text().map(Step::of_text)).collect::<Option<_>>()?
            }
            ("json_extract", [path]) => parse_plain_steps(as_text(path)?)?,
            _ => return None,
        };
        let reading = if function.returns == SqlType::Jsonb { Reading::Json } else { Reading::Text };
        Some(Self { reading, returns: function.returns, ..Self::new(document.clone(), steps) })
    }

    /// What `expr` and the path under it come to, unless that is what `expr` already is.
    fn fused(expr: &Expr) -> Option<Self> {
        let (function, arguments) = as_function(expr)?;
        if matches!(function.name.as_str(), cast::EXPLICIT | cast::TRY) {
            let inner = Self::of(arguments.first()?)?;
            let is_uncast = matches!(
                (inner.reading, inner.returns),
                (Reading::Json, SqlType::Jsonb) | (Reading::Text, SqlType::Text)
            );
            return is_uncast.then_some(Self {
                is_try: function.name == cast::TRY,
                returns: function.returns,
                ..inner
            });
        }
        let outer = Self::of(expr).or_else(|| Self::of_operator(function, arguments))?;
        match Self::of(&outer.document).filter(|inner| inner.reading == Reading::Json) {
            Some(inner) => Some(Self { document: inner.document, steps: [inner.steps, outer.steps].concat(), ..outer }),
            None => (function.name != PATH_FUNCTION).then_some(outer),
        }
    }
}

/// Turns each chain of constant steps into a document, with the cast after it, into a [`ConstantPath`].
///
///   before                                after
///   ((j -> 'a') #>> '{b,c}')::integer     $path(j, '$.a.b.c', 'text', false), an integer
///
/// The binder cannot do this: `GROUP BY j -> 'a'` must still find its key inside `j -> 'a' ->> 'b'`.
/// A chain ends at a step that is not constant, and at text, as in `(j ->> 'a')::jsonb -> 'b'`.
pub fn fuse_paths(plan: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    plan.map_expressions(|expr| expr.transform_up(fuse))
}

fn fuse(expr: Expr) -> datafusion::common::Result<Transformed<Expr>> {
    let zone = as_function(&expr).map(|(function, _)| function.zone);
    let Some((path, zone)) = ConstantPath::fused(&expr).zip(zone) else { return Ok(Transformed::no(expr)) };
    let returns = path.returns;
    let (types, arguments): (Vec<_>, Vec<_>) =
        path.arguments().into_iter().map(|argument| (argument.sql_type, argument.expr)).unzip();
    let function = Function { name: PATH_FUNCTION.into(), overload: 0, types, returns, zone };
    function.call(arguments).for_datafusion().map(Transformed::yes)
}
