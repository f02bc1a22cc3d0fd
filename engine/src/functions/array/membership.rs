//! `ANY`, containment and overlap, which treat an array as a set. Here NULL equals nothing.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::common::HashSet;
use staddle_catalog::{Error, Result};

use super::search::Keys;
use crate::functions::kernel::Call;

/// A scan of this many keys costs about as much as hashing one.
const MAX_SCANNED: usize = 8;

/// The elements of one row's array. A constant array is loaded once for the whole batch.
pub(super) struct Members<'a> {
    keys: &'a Keys,
    /// False if each array is probed only once, when a hash table would not pay.
    may_hash: bool,
    loaded: Range<usize>,
    /// Those that are not NULL; without repeats if they are also in `hashed`.
    present: Vec<&'a [u8]>,
    hashed: Option<HashSet<&'a [u8]>>,
    has_null: bool,
    extremes: Option<[&'a [u8]; 2]>,
}

impl<'a> Members<'a> {
    fn new(keys: &'a Keys, may_hash: bool) -> Self {
        Self { keys, may_hash, loaded: 0..0, present: Vec::new(), hashed: None, has_null: false, extremes: None }
    }

    fn load(&mut self, range: Range<usize>) {
        if range == self.loaded {
            return;
        }
        let keys = self.keys;
        self.present.clear();
        self.present.extend(range.clone().filter_map(|at| keys.get(at)));
        self.has_null = self.present.len() < range.len();
        (self.loaded, self.hashed, self.extremes) = (range, None, None);
        if self.may_hash && self.present.len() > MAX_SCANNED {
            let mut hashed: HashSet<&'a [u8]> = HashSet::with_capacity(self.present.len());
            self.present.retain(|key| hashed.insert(*key));
            self.hashed = Some(hashed);
        }
    }

    fn contains(&self, key: &'a [u8]) -> bool {
        self.hashed.as_ref().map_or_else(|| self.present.contains(&key), |hashed| hashed.contains(&key))
    }

    /// The least and the greatest. If an inequality holds for any member, it holds for one of these.
    fn extremes(&mut self) -> Option<[&'a [u8]; 2]> {
        if self.extremes.is_none() {
            self.extremes = Some([*self.present.iter().min()?, *self.present.iter().max()?]);
        }
        self.extremes
    }

    pub fn includes(&self, other: &Self) -> bool {
        !other.has_null && other.present.iter().all(|&key| self.contains(key))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (fewer, more) = if self.present.len() < other.present.len() { (self, other) } else { (other, self) };
        fewer.present.iter().any(|&key| more.contains(key))
    }
}

fn booleans(call: &Call<'_>, of_row: impl FnMut(usize) -> Option<bool>) -> ArrayRef {
    Arc::new(BooleanArray::from((0..call.rows).map(of_row).collect::<Vec<_>>()))
}

pub(super) fn relate(call: &Call<'_>, holds: for<'a> fn(&Members<'a>, &Members<'a>) -> bool) -> Result<ArrayRef> {
    let ((left_lists, left_keys), (right_lists, right_keys)) =
        (Keys::of_elements(call, 0)?, Keys::of_elements(call, 1)?);
    let (mut left, mut right) = (Members::new(&left_keys, true), Members::new(&right_keys, true));
    Ok(booleans(call, |row| {
        left.load(left_lists.range(row)?);
        right.load(right_lists.range(row)?);
        Some(holds(&left, &right))
    }))
}

/// `value operator ANY (array)`, from those three in the order value, array, operator.
pub(super) fn any(call: &Call<'_>) -> Result<ArrayRef> {
    let operator = call.arrays[2].as_string_view().iter().next().flatten().unwrap_or("=");
    let accepts: fn(Ordering) -> bool = match operator {
        "=" => Ordering::is_eq,
        "<>" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return Err(Error::unsupported(format_args!("{operator} ANY over an array"))),
    };
    let (values, (lists, elements)) = (Keys::of_values(call, 0)?, Keys::of_elements(call, 1)?);
    let (mut members, is_equality) = (Members::new(&elements, lists.is_constant() && call.rows > 1), operator == "=");
    Ok(booleans(call, |row| {
        let range = lists.range(row)?;
        // Even a NULL is known to match nothing in an empty array.
        if range.is_empty() {
            return Some(false);
        }
        let value = values.get(call.row_of(0, row))?;
        members.load(range);
        let is_found = if is_equality {
            members.contains(value)
        } else {
            members.extremes().into_iter().flatten().any(|extreme| accepts(value.cmp(extreme)))
        };
        (is_found || !members.has_null).then_some(is_found)
    }))
}
