//! Array functions and operators.
//!
//! Each is written once for every element type: it compares elements by their sort keys, and builds
//! its result by naming the positions of the elements to copy.

mod build;
mod membership;
mod search;
mod text;

use arrow::array::{ArrayRef, AsArray, ListArray};
use staddle_catalog::SqlType::{self, Bool, Int4, Int8, Text};

use super::Parameter::{Array, Element, Of};
use super::kernel::{Argument, Call, rowwise};
use super::{Builtin, Kernel, Parameter, builtin, generic};

pub(super) fn all() -> Vec<Builtin> {
    let of_arguments: super::TypeRule = |types, _| types.first().unwrap_or(&Text).array();
    vec![
        generic("$array", &[], of_arguments, build::construct).variadic().sees_nulls(),
        generic("$subscript", &[Array, Of(Int4)], |types, _| element_of(types[0]), build::subscript),
        giving_array("$slice", &[Array, Of(Int4), Of(Int4)], build::slice),
        giving_array("||", &[Array, Array], build::concatenate).sees_nulls(),
        giving_array("||", &[Array, Element], build::concatenate).sees_nulls(),
        giving_array("||", &[Element, Array], build::concatenate).sees_nulls(),
        giving_array("array_cat", &[Array, Array], build::concatenate).sees_nulls(),
        giving_array("array_append", &[Array, Element], build::concatenate).sees_nulls(),
        giving_array("array_prepend", &[Element, Array], build::concatenate).sees_nulls(),
        giving_array("array_fill", &[Element, Of(Int4.array())], build::fill).sees_nulls(),
        giving_array("trim_array", &[Array, Of(Int4)], build::trim),
        giving_array("array_reverse", &[Array], build::reverse),
        giving(Int4.array(), "$generate_subscripts", &[Array, Of(Int4)], build::subscripts),
        builtin("$series", &[Int8, Int8, Int8], Int8.array(), build::series),
        giving(Bool, "$any", &[Element, Array, Of(Text)], membership::any).sees_nulls(),
        giving(Bool, "@>", &[Array, Array], |call| membership::relate(call, |left, right| left.includes(right))),
        giving(Bool, "<@", &[Array, Array], |call| membership::relate(call, |left, right| right.includes(left))),
        giving(Bool, "&&", &[Array, Array], |call| membership::relate(call, |left, right| left.overlaps(right))),
        giving_array("array_remove", &[Array, Element], search::remove).sees_nulls(),
        giving_array("array_replace", &[Array, Element, Element], search::replace).sees_nulls(),
        giving(Int4, "array_position", &[Array, Element], search::position).sees_nulls(),
        giving(Int4, "array_position", &[Array, Element, Of(Int4)], search::position_from).sees_nulls(),
        giving(Int4.array(), "array_positions", &[Array, Element], search::positions).sees_nulls(),
        giving(Int4, "width_bucket", &[Element, Array], search::width_bucket),
        giving_array("array_sort", &[Array], search::sort),
        giving_array("array_sort", &[Array, Of(Bool)], search::sort),
        giving_array("array_sort", &[Array, Of(Bool), Of(Bool)], search::sort),
        giving(Text, "array_to_string", &[Array, Of(Text)], text::join),
        giving(Text, "array_to_string", &[Array, Of(Text), Of(Text)], text::join).sees_nulls(),
        builtin("string_to_array", &[Text, Text], Text.array(), text::split).sees_nulls(),
        builtin("string_to_array", &[Text, Text, Text], Text.array(), text::split).sees_nulls(),
        giving(Int4, "cardinality", &[Array], rowwise!(|array: Length| array.0)),
        giving(Int4, "array_length", &[Array, Of(Int4)], rowwise!(|array: Length, axis: i32| array.along(axis))),
        giving(Int4, "array_upper", &[Array, Of(Int4)], rowwise!(|array: Length, axis: i32| array.along(axis))),
        giving(
            Int4,
            "array_lower",
            &[Array, Of(Int4)],
            rowwise!(|array: Length, axis: i32| array.along(axis).and(Some(1i32))),
        ),
        giving(Int4, "array_ndims", &[Array], rowwise!(|array: Length| array.along(1).and(Some(1i32)))),
        giving(Text, "array_dims", &[Array], rowwise!(|array: Length| array.along(1).map(|end| format!("[1:{end}]")))),
    ]
}

fn giving(returns: SqlType, name: &'static str, parameters: &[Parameter], kernel: Kernel) -> Builtin {
    Builtin { parameters: parameters.to_vec(), ..builtin(name, &[], returns, kernel) }
}

/// The first argument is an array of the result's type, or an element of one.
fn giving_array(name: &'static str, parameters: &[Parameter], kernel: Kernel) -> Builtin {
    generic(name, parameters, |types, _| types[0].array(), kernel)
}

fn element_of(sql_type: SqlType) -> SqlType {
    sql_type.element().unwrap_or(sql_type)
}

/// Reads an argument by the result's row. Gives `None` if it is NULL, or if the call leaves it out.
fn optional<'a, A: Argument<'a>>(call: &Call<'a>, index: usize) -> impl Fn(usize) -> Option<A> {
    let arrays: &'a [ArrayRef] = call.arrays;
    let column = arrays.get(index).map(|array| (array, A::reader(array), call.row_of(index, usize::MAX)));
    move |row: usize| {
        let (array, reader, mask) = column.as_ref()?;
        array.is_valid(row & *mask).then(|| A::read(reader, row & *mask))
    }
}

/// An array argument whose elements do not matter.
#[derive(Clone, Copy)]
struct Length(i32);

impl Length {
    /// An empty array has no dimensions at all.
    fn along(self, axis: i32) -> Option<i32> {
        (axis == 1 && self.0 > 0).then_some(self.0)
    }
}

impl<'a> Argument<'a> for Length {
    type Reader = &'a ListArray;

    fn reader(array: &'a ArrayRef) -> Self::Reader {
        array.as_list::<i32>()
    }

    fn read(reader: &Self::Reader, row: usize) -> Self {
        Self(reader.value_length(row))
    }
}
