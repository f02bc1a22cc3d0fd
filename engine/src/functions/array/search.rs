//! Finding and ordering the elements of an array. Here NULL equals NULL.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int32Array};
use datafusion::common::HashMap;
use staddle_catalog::{Result, SqlType, bail};

use super::build::{generate, pick};
use super::{element_of, optional};
use crate::functions::kernel::Call;
use crate::functions::sort_key;
use crate::values::array::Lists;

/// The sort keys of a column.
pub(super) struct Keys(BinaryViewArray);

impl Keys {
    fn new(array: &ArrayRef, sql_type: SqlType) -> Result<Self> {
        Ok(Self(sort_key::keys(array, sql_type)?.as_binary_view().clone()))
    }

    pub fn of_values(call: &Call<'_>, index: usize) -> Result<Self> {
        Self::new(&call.arrays[index], call.types[index])
    }

    /// An array argument, and the keys of its elements.
    pub fn of_elements(call: &Call<'_>, index: usize) -> Result<(Lists, Self)> {
        let lists = Lists::new(&call.arrays[index]);
        let keys = Self::new(&lists.elements, element_of(call.types[index]))?;
        Ok((lists, keys))
    }

    #[inline]
    pub fn get(&self, at: usize) -> Option<&[u8]> {
        self.0.is_valid(at).then(|| self.0.value(at))
    }
}

/// A call whose first argument is an array, and whose second is a value to look for in it.
struct Search<'a> {
    call: &'a Call<'a>,
    lists: Lists,
    elements: Keys,
    wanted: Keys,
}

impl<'a> Search<'a> {
    fn new(call: &'a Call<'a>) -> Result<Self> {
        let (lists, elements) = Keys::of_elements(call, 0)?;
        Ok(Self { call, lists, elements, wanted: Keys::of_values(call, 1)? })
    }

    fn wanted(&self, row: usize) -> Option<&[u8]> {
        self.wanted.get(self.call.row_of(1, row))
    }

    /// Each position in the row's array, and whether the wanted value is there.
    fn scan(&self, row: usize) -> Option<impl Iterator<Item = (usize, bool)>> {
        let (elements, wanted) = (&self.elements, self.wanted(row));
        Some(self.lists.range(row)?.map(move |at| (at, elements.get(at) == wanted)))
    }

    /// The subscripts at which the wanted value is.
    fn subscripts(&self, row: usize) -> Option<impl Iterator<Item = i32>> {
        Some(self.scan(row)?.zip(1i32..).filter_map(|((_, is_wanted), subscript)| is_wanted.then_some(subscript)))
    }
}

pub(super) fn remove(call: &Call<'_>) -> Result<ArrayRef> {
    let search = Search::new(call)?;
    pick(call, &[&search.lists.elements], |row| {
        Ok(search.scan(row).map(|scan| scan.filter_map(|(at, is_wanted)| (!is_wanted).then_some(at))))
    })
}

pub(super) fn replace(call: &Call<'_>) -> Result<ArrayRef> {
    let search = Search::new(call)?;
    pick(call, &[&search.lists.elements, &call.arrays[2]], |row| {
        let replacement = search.lists.elements.len() + call.row_of(2, row);
        Ok(search.scan(row).map(|scan| scan.map(move |(at, is_wanted)| if is_wanted { replacement } else { at })))
    })
}

fn integers(call: &Call<'_>, of_row: impl Fn(usize) -> Result<Option<i32>>) -> Result<ArrayRef> {
    Ok(Arc::new((0..call.rows).map(of_row).collect::<Result<Int32Array>>()?))
}

pub(super) fn position(call: &Call<'_>) -> Result<ArrayRef> {
    let search = Search::new(call)?;
    if !search.lists.is_constant() || call.rows == 1 {
        return integers(call, |row| Ok(search.subscripts(row).and_then(|mut found| found.next())));
    }
    let mut first: HashMap<Option<&[u8]>, i32> = HashMap::default();
    for (at, subscript) in search.lists.range(0).unwrap_or_default().zip(1i32..) {
        first.entry(search.elements.get(at)).or_insert(subscript);
    }
    integers(call, |row| Ok(first.get(&search.wanted(row)).copied()))
}

pub(super) fn position_from(call: &Call<'_>) -> Result<ArrayRef> {
    let (search, start) = (Search::new(call)?, optional::<i32>(call, 2));
    integers(call, |row| match start(row) {
        Some(start) => Ok(search.subscripts(row).and_then(|mut found| found.find(|subscript| *subscript >= start))),
        None if search.lists.range(row).unwrap_or_default().is_empty() => Ok(None),
        None => bail!(NullValueNotAllowed, "initial position must not be null"),
    })
}

pub(super) fn positions(call: &Call<'_>) -> Result<ArrayRef> {
    let search = Search::new(call)?;
    generate(call, |row| Ok(search.subscripts(row)))
}

/// How many of the thresholds, which should ascend, are at most the value.
pub(super) fn width_bucket(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, (lists, thresholds)) = (Keys::of_values(call, 0)?, Keys::of_elements(call, 1)?);
    integers(call, |row| {
        let Some((value, range)) = values.get(call.row_of(0, row)).zip(lists.range(row)) else { return Ok(None) };
        if lists.elements.null_count() > 0 && range.clone().any(|at| lists.elements.is_null(at)) {
            bail!(NullValueNotAllowed, "thresholds array must not contain NULLs");
        }
        let Range { start: mut low, end: mut high } = range;
        while low < high {
            let middle = low.midpoint(high);
            if Some(value) < thresholds.get(middle) { high = middle } else { low = middle + 1 }
        }
        Ok(Some((low - range.start) as i32))
    })
}

/// The optional arguments say whether to descend, and whether NULLs come first.
pub(super) fn sort(call: &Call<'_>) -> Result<ArrayRef> {
    let ((lists, keys), nulls) = (Keys::of_elements(call, 0)?, call.nulls());
    let (descending, nulls_first) = (optional::<bool>(call, 1), optional::<bool>(call, 2));
    pick(call, &[&lists.elements], |row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        let descending = descending(row).unwrap_or(false);
        let nulls_first = nulls_first(row).unwrap_or(descending);
        let reverse_if = |is_reversed: bool, order: Ordering| if is_reversed { order.reverse() } else { order };
        let mut order: Vec<usize> = lists.range(row).unwrap_or_default().collect();
        order.sort_by(|&left, &right| match (keys.get(left), keys.get(right)) {
            (Some(left), Some(right)) => reverse_if(descending, left.cmp(right)),
            (left, right) => reverse_if(nulls_first, left.is_none().cmp(&right.is_none())),
        });
        Ok(Some(order.into_iter()))
    })
}
