//! Numbering distinct keys.
//!
//! Each column becomes integers, and each integer takes only the bits that the range seen so far needs. So a
//! year, a flag and a city fit in a dozen bits, which index an array. Wider keys are hashed, and compared a word
//! at a time. Keys that come in order need neither. When a batch falls outside a range, the range grows and the known
//! keys are packed again.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use staddle_catalog::Result;
use staddle_storage::hash::mix;
use staddle_storage::stats::extremes;

use super::column::KeyColumn;
use super::slots::{FETCHED_ROWS, Slots};

/// An array is used if it is this small, or not much larger than the keys, or paid for by the rows seen.
const ALWAYS_DIRECT: usize = 1 << 12;
const DIRECT_PER_KEY: usize = 16;
const MAX_SPARSE_DIRECT: usize = 1 << 19;
const NARROW_BITS: u32 = 22;

/// Where an integer goes in a packed key.
#[derive(Clone, Copy, Default)]
struct Field {
    seen: Option<(i64, i64)>,
    base: i64,
    bits: u32,
    word: usize,
    shift: u32,
}

impl Field {
    fn mask(&self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits).unwrap_or(0)
    }

    /// Returns whether it had to grow.
    fn admit(&mut self, (low, high): (i64, i64)) -> bool {
        let (low, high) = self.seen.map_or((low, high), |seen| (low.min(seen.0), high.max(seen.1)));
        self.seen = Some((low, high));
        let [first, last] = [low, high].map(|end| end.wrapping_sub(self.base) as u64);
        if self.bits == 64 || first <= last && last <= self.mask() {
            return false;
        }
        // With room on both sides, so that growing is rare.
        let span = high.wrapping_sub(low) as u64;
        self.bits = 64 - span.saturating_add(span / 4).leading_zeros();
        self.base = low.wrapping_sub(((self.mask() - span) / 2) as i64);
        true
    }

    fn unpack(&self, words: &[Vec<u64>]) -> Vec<i64> {
        let mask = self.mask();
        words[self.word].iter().map(|word| self.base.wrapping_add((word >> self.shift & mask) as i64)).collect()
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn pack(words: &mut [u64], values: &[i64], base: i64, shift: u32) {
    words.iter_mut().zip(values).for_each(|(word, value)| *word |= (value.wrapping_sub(base) as u64) << shift);
}

enum Index {
    /// The known keys ascend.
    Ordered,
    /// By packed key, its number plus one.
    Direct(Vec<u32>),
    Hashed(Slots),
}

pub struct Keys {
    columns: Vec<KeyColumn>,
    /// For each column its value, and then whether it is NULL, which takes no bit until one is.
    fields: Vec<Field>,
    /// The first word of every key, then the second, and so on.
    words: Vec<Vec<u64>>,
    index: Option<Index>,
    rows_seen: usize,
    /// A hash table is made with room for this many.
    pub expected: usize,
}

impl Keys {
    pub fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<Self> {
        let columns: Vec<KeyColumn> = types.map(KeyColumn::new).collect::<Result<_>>()?;
        let fields = vec![Field::default(); 2 * columns.len()];
        Ok(Self { columns, fields, words: vec![Vec::new()], index: None, rows_seen: 0, expected: 0 })
    }

    pub fn count(&self) -> usize {
        self.words[0].len()
    }

    pub fn memory_bytes(&self) -> usize {
        let index = match &self.index {
            Some(Index::Direct(numbers)) => size_of_val(numbers.as_slice()),
            Some(Index::Hashed(slots)) => slots.memory_bytes(),
            Some(Index::Ordered) | None => 0,
        };
        let words = self.words.len() * self.words[0].capacity() * size_of::<u64>();
        index + words + self.columns.iter().map(KeyColumn::memory_bytes).sum::<usize>()
    }

    /// Gives each row its key's number. New keys are numbered in the order met.
    pub fn number(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let (mut values, mut fields) = (Vec::new(), self.fields.clone());
        let mut has_grown = false;
        for ((column, array), [value, is_null]) in self.columns.iter_mut().zip(arrays).zip(fields.as_chunks_mut().0) {
            let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
            let mut integers = column.encode(array)?;
            if let Some(nulls) = nulls {
                integers = without_nulls(&integers, nulls, value);
            }
            has_grown |= extremes(&integers).is_some_and(|range| value.admit(range));
            has_grown |= is_null.admit((0, nulls.is_some().into()));
            values.push((integers, nulls));
        }
        if has_grown {
            self.repack(&mut fields);
        }
        self.fields = fields;
        let mut packed = vec![vec![0; rows]; self.words.len()];
        for ((integers, nulls), [value, is_null]) in values.iter().zip(self.fields.as_chunks().0) {
            pack(&mut packed[value.word], integers, value.base, value.shift);
            for row in nulls.iter().flat_map(|nulls| (!nulls.inner()).set_indices().collect::<Vec<_>>()) {
                packed[value.word][row] &= !(value.mask() << value.shift);
                packed[is_null.word][row] |= 1 << is_null.shift;
            }
        }
        self.rows_seen += rows;
        Ok(self.look_up(&packed))
    }

    /// Finds room for `fields`, and packs the known keys that way.
    fn repack(&mut self, fields: &mut [Field]) {
        let mut used = vec![0];
        for field in fields.iter_mut().filter(|field| field.bits > 0) {
            field.word = used.iter().position(|bits| bits + field.bits <= 64).unwrap_or(used.len());
            used.resize(used.len().max(field.word + 1), 0);
            field.shift = used[field.word];
            used[field.word] += field.bits;
        }
        let mut words = vec![vec![0; self.count()]; used.len()];
        for (old, new) in self.fields.as_chunks::<2>().0.iter().zip(fields.as_chunks::<2>().0) {
            let [mut values, nulls] = old.map(|field| field.unpack(&self.words));
            values.iter_mut().zip(&nulls).filter(|(_, null)| **null != 0).for_each(|(value, _)| *value = new[0].base);
            for (field, values) in new.iter().zip([values, nulls]) {
                pack(&mut words[field.word], &values, field.base, field.shift);
            }
        }
        (self.words, self.index) = (words, None);
    }

    /// Whether there can never be more keys like these than an array is kept for.
    pub fn is_narrow(&self) -> bool {
        self.fields.iter().map(|field| field.bits).sum::<u32>() <= NARROW_BITS
    }

    /// The length of an array that every key could index, if that is worth having.
    fn direct_length(&self, rows: usize) -> Option<usize> {
        let length = 1usize.checked_shl(self.fields.iter().map(|field| field.bits).sum())?;
        let limit = ALWAYS_DIRECT.max(DIRECT_PER_KEY * self.count()).max(MAX_SPARSE_DIRECT.min(rows.saturating_mul(8)));
        (length <= limit).then_some(length)
    }

    fn look_up(&mut self, packed: &[Vec<u64>]) -> Vec<usize> {
        let is_ordered = match (&self.index, &self.words[..], packed) {
            (Some(Index::Ordered), [known], [keys]) => follow(known, keys),
            (None, [known], [keys]) => follow(known, keys) && known.is_sorted(),
            _ => false,
        };
        let index = self.index.take().filter(|index| !matches!(index, Index::Ordered));
        let mut index = match (index, self.direct_length(self.rows_seen.max(self.expected))) {
            _ if is_ordered => Index::Ordered,
            (Some(index @ Index::Direct(_)), _) | (Some(index), None) => index,
            (_, Some(length)) => {
                let mut numbers = vec![0; length];
                self.words[0].iter().zip(1..).for_each(|(&key, number)| numbers[key as usize] = number);
                Index::Direct(numbers)
            }
            (None, None) => {
                let mut slots = Slots::default();
                slots.reserve(self.count().max(self.expected));
                hashes(&self.words)
                    .into_iter()
                    .zip(0..)
                    .for_each(|(hash, new)| _ = slots.find_or_add(hash, new, |_| false));
                Index::Hashed(slots)
            }
        };
        let numbers = match &mut index {
            Index::Ordered => number_ordered(&mut self.words[0], &packed[0]),
            Index::Direct(numbers) => look_up_direct(numbers, &mut self.words[0], &packed[0]),
            Index::Hashed(slots) => look_up_hashed(slots, &mut self.words, packed),
        };
        self.index = Some(index);
        numbers
    }

    /// The keys, by number.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let decode = |(column, [value, is_null]): (KeyColumn, &[Field; 2])| {
            let mut values = value.unpack(&self.words);
            let nulls = (is_null.bits > 0).then(|| {
                let (flags, filler) = (is_null.unpack(&self.words), value.seen.map_or(0, |(low, _)| low));
                values.iter_mut().zip(&flags).filter(|(_, null)| **null != 0).for_each(|(value, _)| *value = filler);
                NullBuffer::new(BooleanBuffer::collect_bool(flags.len(), |row| flags[row] == 0))
            });
            column.decode(values, nulls)
        };
        self.columns.into_iter().zip(self.fields.as_chunks().0).map(decode).collect()
    }
}

/// Puts a value that is in range under each NULL.
fn without_nulls(values: &[i64], nulls: &NullBuffer, field: &Field) -> ScalarBuffer<i64> {
    let filler = field.seen.map_or_else(|| values[nulls.valid_indices().next().unwrap_or(0)], |(low, _)| low);
    let mut values = values.to_vec();
    (!nulls.inner()).set_indices().for_each(|row| values[row] = filler);
    values.into()
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2"))]
fn hashes(words: &[Vec<u64>]) -> Vec<u64> {
    let mut hashes = vec![0u64; words[0].len()];
    for words in words {
        hashes.iter_mut().zip(words).for_each(|(hash, word)| *hash = mix(hash.rotate_left(1) ^ word));
    }
    hashes
}

fn follow(known: &[u64], keys: &[u64]) -> bool {
    keys.first().is_some_and(|first| known.last() <= Some(first)) && keys.is_sorted()
}

/// Without a branch, which would be mispredicted wherever the key changes.
fn number_ordered(known: &mut Vec<u64>, keys: &[u64]) -> Vec<usize> {
    if known.is_empty() {
        known.push(keys[0]);
    }
    let mut number = known.len() - 1;
    let (mut last, mut numbers) = (known[number], vec![0; keys.len()]);
    known.resize(known.len() + keys.len(), 0);
    for (found, &key) in numbers.iter_mut().zip(keys) {
        number += usize::from(key != last);
        (known[number], last, *found) = (key, key, number);
    }
    known.truncate(number + 1);
    numbers
}

fn look_up_direct(numbers: &mut [u32], known: &mut Vec<u64>, keys: &[u64]) -> Vec<usize> {
    let mut found = vec![0; keys.len()];
    for (found, &key) in found.iter_mut().zip(keys) {
        let number = &mut numbers[key as usize];
        if *number == 0 {
            known.push(key);
            *number = known.len() as u32;
        }
        *found = *number as usize - 1;
    }
    found
}

fn look_up_hashed(slots: &mut Slots, known: &mut [Vec<u64>], keys: &[Vec<u64>]) -> Vec<usize> {
    let hashes = hashes(keys);
    slots.reserve(known[0].len() + hashes.len());
    // The usual widths get loops of their own.
    match (known, keys) {
        ([known], [keys]) => number_each(slots, &hashes, [known], &[keys.as_slice()]),
        ([first, second], [left, right]) => {
            number_each(slots, &hashes, [first, second], &[left.as_slice(), right.as_slice()])
        }
        (known, keys) => {
            number_each(slots, &hashes, Vec::from_iter(known), &Vec::from_iter(keys.iter().map(Vec::as_slice)))
        }
    }
}

#[inline(always)]
fn number_each<'a>(
    slots: &mut Slots,
    hashes: &[u64],
    mut known: impl AsMut<[&'a mut Vec<u64>]>,
    keys: &[&[u64]],
) -> Vec<usize> {
    let (known, mut numbers) = (known.as_mut(), vec![0; hashes.len()]);
    for start in (0..hashes.len()).step_by(FETCHED_ROWS) {
        let rows = start..hashes.len().min(start + FETCHED_ROWS);
        slots.fetch(&hashes[rows.clone()], |other| {
            known.iter().fold(0, |sum, words| sum ^ words.get(other).unwrap_or(&0))
        });
        for row in rows {
            let new = known[0].len();
            let is_same = |other: usize| known.iter().zip(keys).all(|(known, keys)| known[other] == keys[row]);
            numbers[row] = slots.find_or_add(hashes[row], new as u32, is_same) as usize;
            if numbers[row] == new {
                known.iter_mut().zip(keys).for_each(|(known, keys)| known.push(keys[row]));
            }
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Float64Array, Int64Array, StringViewArray};
    use arrow::compute::take;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn keys_keep_their_numbers_as_ranges_grow(
            batches in prop::collection::vec(
                (0..64u32, prop::collection::vec(prop::array::uniform2(prop::option::weighted(0.9, any::<i64>())), 1..300)),
                1..8,
            ),
            width in 1..=4usize,
            ordered_batches in 0..4usize,
        ) {
            let arrays = |rows: &[[Option<i64>; 2]]| -> Vec<ArrayRef> {
                let column = |index: usize| rows.iter().map(move |row| row[index]);
                let all: [ArrayRef; 4] = [
                    Arc::new(Int64Array::from_iter(column(0))),
                    Arc::new(StringViewArray::from_iter(column(1).map(|value| value.map(|value| value.to_string())))),
                    Arc::new(Float64Array::from_iter(column(0).map(|value| value.map(|value| value as f64)))),
                    Arc::new(Decimal128Array::from_iter(column(1).map(|value| value.map(i128::from)))),
                ];
                all[..width].to_vec()
            };
            let mut keys = Keys::new(arrays(&[]).iter().map(|array| array.data_type())).unwrap();
            let (mut model, mut all, mut numbers) = (HashMap::new(), Vec::new(), Vec::new());
            for (position, (shift, rows)) in batches.into_iter().enumerate() {
                let mut rows: Vec<_> = rows.iter().map(|row| row.map(|value| value.map(|value| value >> shift))).collect();
                if position < ordered_batches {
                    rows.iter_mut().for_each(|row| row[0] = Some(row[0].unwrap_or(0).rem_euclid(50) + 49 * position as i64));
                    rows.sort();
                }
                for (row, number) in rows.iter().zip(keys.number(&arrays(&rows), rows.len()).unwrap()) {
                    let next = model.len();
                    prop_assert_eq!(number, *model.entry(row[..width.min(2)].to_vec()).or_insert(next));
                    numbers.push(number as i64);
                }
                all.extend(rows);
            }
            let numbers = Int64Array::from(numbers);
            for (found, expected) in keys.finish().unwrap().iter().zip(arrays(&all)) {
                prop_assert_eq!(take(found, &numbers, None).unwrap().to_data(), expected.to_data());
            }
        }
    }
}
