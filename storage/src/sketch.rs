//! Counting distinct values in a kilobyte, with HyperLogLog. The error is about 3%.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};

use crate::hash::{hash_column, mix};
use crate::types::{Integer, view_slot};
use crate::with_integers;

const INDEX_BITS: u32 = 10;
const REGISTERS: usize = 1 << INDEX_BITS;
/// Stands for NULL, and keeps 0 from hashing to 0, which has every trailing zero.
const SALT: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sketch {
    #[serde(with = "serde_bytes")]
    registers: Vec<u8>,
    /// Every plan asks for it.
    #[serde(skip)]
    estimate: OnceLock<f64>,
}

impl Default for Sketch {
    fn default() -> Self {
        Self { registers: vec![0; REGISTERS], estimate: OnceLock::new() }
    }
}

/// Leaves out most strings whose view has come before, which is quicker than hashing them.
fn without_repeats(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(strings) = array.as_string_view_opt() else {
        return Ok(Arc::clone(array));
    };
    let (views, mut seen) = (strings.views(), [u128::MAX; 256]);
    let is_new = BooleanBuffer::collect_bool(views.len(), |row| {
        std::mem::replace(&mut seen[view_slot(views[row], 8)], views[row]) != views[row]
    });
    filter(array, &BooleanArray::new(is_new, None)).map_err(Error::internal)
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2"))]
fn hashes_of<T: Integer>(values: &[T]) -> Vec<u64> {
    let mut hashes = vec![0; values.len()];
    hashes.iter_mut().zip(values).for_each(|(hash, value)| *hash = mix(value.low_bits() as u64 ^ SALT));
    hashes
}

impl Sketch {
    pub fn add_column(&mut self, array: &ArrayRef) -> Result<()> {
        let present = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                self.add(&[SALT]);
                filter(array, &BooleanArray::new(nulls.inner().clone(), None)).map_err(Error::internal)?
            }
            None => Arc::clone(array),
        };
        with_integers!(
            &present,
            |values| self.add_integers(values),
            self.add(&hash_column(&without_repeats(&present)?)?)
        );
        Ok(())
    }

    pub(crate) fn add_integers<T: Integer>(&mut self, values: &[T]) {
        self.add(&hashes_of(values));
    }

    fn add(&mut self, hashes: &[u64]) {
        self.estimate.take();
        for hash in hashes {
            let (register, rank) =
                (&mut self.registers[*hash as usize % REGISTERS], (hash >> INDEX_BITS).trailing_zeros() as u8 + 1);
            // Rarely, and a store that is not made holds up no later load.
            if rank > *register {
                std::hint::cold_path();
                *register = rank;
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.estimate.take();
        self.registers.iter_mut().zip(&other.registers).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    }

    pub fn estimate(&self) -> f64 {
        *self.estimate.get_or_init(|| self.count())
    }

    fn count(&self) -> f64 {
        let registers = REGISTERS as f64;
        // In fixed point, which vectorizes.
        let harmonic =
            self.registers.iter().map(|&rank| 1u64 << (52 - rank.min(52))).sum::<u64>() as f64 / (1u64 << 52) as f64;
        let estimate = 0.7213 / (1.0 + 1.079 / registers) * registers * registers / harmonic;
        let empty = self.registers.iter().filter(|&&rank| rank == 0).count() as f64;
        if estimate <= 2.5 * registers && empty > 0.0 { registers * (registers / empty).ln() } else { estimate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimates_are_close_and_overlap_counts_once() {
        for count in [5u64, 1000, 1_000_000] {
            let hashes: Vec<u64> = (1..=count).map(mix).collect();
            let (mut first, mut second) = (Sketch::default(), Sketch::default());
            first.add(&hashes[..hashes.len() * 2 / 3]);
            second.add(&hashes[hashes.len() / 3..]);
            first.merge(&second);
            assert!((first.estimate() / count as f64 - 1.0).abs() < 0.1, "{} for {count}", first.estimate());
        }
    }
}
