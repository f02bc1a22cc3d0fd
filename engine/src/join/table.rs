//! Finding the build rows that have a code.
//!
//! Each distinct code is a numbered *group*. Where codes lie close together, a bitmap says which
//! exist and a code's group is the number of set bits before it: no hashing and no collisions.

use std::ops::Range;
use std::sync::Arc;

use super::key_filter::Bitmap;
use super::keys::NO_CODE;

/// The slots of this many rows are loaded before any is used, so that their cache misses overlap.
const OVERLAPPED_ROWS: usize = 1024;
const NO_GROUP: u32 = u32::MAX;

pub(super) struct JoinTable {
    index: Index,
    /// The number of groups, if every code below it is one.
    gapless: Option<u64>,
    /// Where each group starts in `rows`. Absent if every group has one row.
    starts: Option<Vec<u32>>,
    /// Build rows, by group. Absent if that is the order they are in.
    rows: Option<Vec<u32>>,
}

enum Index {
    Ranked {
        bitmap: Arc<Bitmap>,
        set_before: Vec<u32>,
    },
    /// Linear probing, at most half full. An empty slot has [`NO_CODE`].
    Hashed(Vec<(u64, u32)>),
}

impl JoinTable {
    pub fn new(codes: &[u64], span: Option<u64>) -> Self {
        let (index, groups, group_count) = match span.filter(|&span| Bitmap::is_affordable(span, codes.len())) {
            Some(span) => {
                let bitmap = Arc::new(Bitmap::new(codes.iter().copied(), span));
                let (set_before, count) = running_counts(&bitmap.words);
                let groups = ranks(&bitmap.words, &set_before, codes);
                (Index::Ranked { bitmap, set_before }, groups, count)
            }
            None => hash_index(codes),
        };
        let gapless = span
            .filter(|_| matches!(index, Index::Ranked { .. }))
            .map(|span| span + 1)
            .filter(|&codes| codes == group_count as u64);
        let members = || {
            groups
                .iter()
                .zip(0u32..)
                .filter(|(group, _)| **group != NO_GROUP)
                .map(|(group, row)| (*group as usize, row))
        };
        if group_count == codes.len() && groups.is_sorted() {
            return Self { index, gapless, starts: None, rows: None };
        }
        let mut rows = vec![0; members().count()];
        if rows.len() == group_count {
            members().for_each(|(group, row)| rows[group] = row);
            return Self { index, gapless, starts: None, rows: Some(rows) };
        }
        // A counting sort. Filling a group moves its entry from its start to its end, the next one's start.
        let mut starts = vec![0u32; group_count + 2];
        members().for_each(|(group, _)| starts[group + 2] += 1);
        (2..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        for (group, row) in members() {
            rows[starts[group + 1] as usize] = row;
            starts[group + 1] += 1;
        }
        Self { index, gapless, starts: Some(starts), rows: Some(rows) }
    }

    pub fn memory_bytes(&self) -> usize {
        let index = match &self.index {
            Index::Ranked { set_before, .. } => set_before.len() * size_of::<(u64, u32)>(),
            Index::Hashed(slots) => size_of_val(slots.as_slice()),
        };
        index + [&self.starts, &self.rows].into_iter().flatten().map(|each| size_of_val(each.as_slice())).sum::<usize>()
    }

    pub fn bitmap(&self) -> Option<&Arc<Bitmap>> {
        match &self.index {
            Index::Ranked { bitmap, .. } => Some(bitmap),
            Index::Hashed(_) => None,
        }
    }

    /// The positions in `codes` that have a group, and those groups.
    pub fn find(&self, codes: &[u64]) -> (Vec<u32>, Vec<u32>) {
        let mut groups = match &self.index {
            Index::Ranked { .. } if let Some(count) = self.gapless => {
                codes.iter().map(|&code| if code < count { code as u32 } else { NO_GROUP }).collect()
            }
            Index::Ranked { bitmap, set_before } => ranks(&bitmap.words, set_before, codes),
            Index::Hashed(slots) => {
                // A pass of independent loads first, so that the cache misses overlap.
                let firsts: Vec<(u64, u32)> = codes.iter().map(|&code| slots[home(code, slots.len())]).collect();
                let resolve = |(&code, (first, group)): (&u64, (u64, u32))| {
                    if first == code || first == NO_CODE { group } else { slots[slot_of(slots, code)].1 }
                };
                codes.iter().zip(firsts).map(resolve).collect()
            }
        };
        if groups.iter().fold(true, |all, &group| all & (group != NO_GROUP)) {
            return ((0..codes.len() as u32).collect(), groups);
        }
        let (mut positions, mut found) = (vec![0; codes.len()], 0);
        for position in 0..codes.len() {
            let group = groups[position];
            (positions[found], groups[found]) = (position as u32, group);
            found += usize::from(group != NO_GROUP);
        }
        positions.truncate(found);
        groups.truncate(found);
        (positions, groups)
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_none()
    }

    /// Where a group's rows are, for [`Self::row`].
    #[inline]
    pub fn members(&self, group: u32) -> Range<u32> {
        self.starts.as_ref().map_or(group..group + 1, |starts| starts[group as usize]..starts[group as usize + 1])
    }

    /// For a table whose every group has one row.
    pub fn to_rows(&self, groups: &mut [u32]) {
        if let Some(rows) = &self.rows {
            groups.iter_mut().for_each(|group| *group = rows[*group as usize]);
        }
    }

    #[inline]
    pub fn row(&self, member: u32) -> u32 {
        self.rows.as_ref().map_or(member, |rows| rows[member as usize])
    }
}

#[multiversion::multiversion(targets("x86_64+avx2+popcnt"))]
fn running_counts(words: &[u64]) -> (Vec<u32>, usize) {
    let mut total = 0;
    let before = |word: &u64| {
        total += word.count_ones();
        total - word.count_ones()
    };
    (words.iter().map(before).collect(), total as usize)
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn ranks(words: &[u64], set_before: &[u32], codes: &[u64]) -> Vec<u32> {
    let mut groups = vec![0; codes.len()];
    for (group, &code) in groups.iter_mut().zip(codes) {
        let index = (code as usize / 64).min(words.len() - 1);
        let (word, bit) = (words[index], 1u64 << (code % 64));
        let rank = set_before[index] + (word & (bit - 1)).count_ones();
        *group = std::hint::select_unpredictable(word & bit != 0, rank, NO_GROUP);
    }
    groups
}

#[inline(always)]
fn home(code: u64, slots: usize) -> usize {
    let product = u128::from(code) * 0x9e37_79b9_7f4a_7c15;
    (((product >> 64) as u64 ^ product as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> (64 - slots.trailing_zeros()))
        as usize
}

/// The slot that has `code`, or else the empty one where it would go.
#[inline(always)]
fn slot_of(slots: &[(u64, u32)], code: u64) -> usize {
    let mut slot = home(code, slots.len());
    while slots[slot].0 != code && slots[slot].0 != NO_CODE {
        slot = (slot + 1) & (slots.len() - 1);
    }
    slot
}

fn hash_index(codes: &[u64]) -> (Index, Vec<u32>, usize) {
    let (mut slots, mut count) = (vec![(NO_CODE, NO_GROUP); (2 * codes.len()).next_power_of_two().max(2)], 0);
    let mut groups = Vec::with_capacity(codes.len());
    for codes in codes.chunks(OVERLAPPED_ROWS) {
        std::hint::black_box(codes.iter().fold(0, |sum, &code| sum ^ slots[home(code, slots.len())].0));
        for &code in codes {
            let slot = slot_of(&slots, code);
            if slots[slot].0 != code {
                slots[slot] = (code, count);
                count += 1;
            }
            groups.push(slots[slot].1);
        }
    }
    (Index::Hashed(slots), groups, count as usize)
}
