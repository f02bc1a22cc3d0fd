//! Functions that choose among their arguments, which all have one type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, nullif, or_kleene, take};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply_cmp;
use staddle_catalog::Result;
use staddle_catalog::SqlType::Text;

use super::kernel::Call;
use super::{Builtin, builtin};
use crate::error::ForClient;

pub(super) fn all() -> Vec<Builtin> {
    let polymorphic = |name, kernel| builtin(name, &[], Text, kernel).sees_nulls();
    vec![
        polymorphic("$coalesce", |call| choose(call, None)),
        polymorphic("$greatest", |call| choose(call, Some(Operator::Gt))),
        polymorphic("$least", |call| choose(call, Some(Operator::Lt))),
        polymorphic("$nullif", |call| {
            let value = column(call, 0)?;
            nullif(&value, &compare(&value, Operator::Eq, &column(call, 1)?)?).for_client()
        }),
    ]
}

fn column(call: &Call<'_>, index: usize) -> Result<ArrayRef> {
    match &call.arrays[index] {
        array if array.len() == call.rows => Ok(Arc::clone(array)),
        constant => take(constant, &UInt32Array::from(vec![0; call.rows]), None).for_client(),
    }
}

/// Compares as SQL does, in which the two zeros of a float are equal.
pub(crate) fn compare(left: &ArrayRef, operator: Operator, right: &ArrayRef) -> Result<BooleanArray> {
    let [left_value, right_value] = [left, right].map(|array| ColumnarValue::Array(Arc::clone(array)));
    let verdicts = apply_cmp(operator, &left_value, &right_value).and_then(|verdicts| verdicts.into_array(left.len()));
    Ok(verdicts.for_client()?.as_boolean().clone())
}

/// The first argument that is not NULL, unless a later one `beats` it.
fn choose(call: &Call<'_>, beats: Option<Operator>) -> Result<ArrayRef> {
    (1..call.arrays.len()).try_fold(column(call, 0)?, |best, index| {
        if beats.is_none() && best.null_count() == 0 {
            return Ok(best);
        }
        let (next, mut replace) = (column(call, index)?, is_null(&best).for_client()?);
        if let Some(beats) = beats {
            replace = or_kleene(&replace, &compare(&next, beats, &best)?).for_client()?;
        }
        zip(&replace, &next, &best).for_client()
    })
}
