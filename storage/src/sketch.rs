//! Counting distinct values in a kilobyte, with HyperLogLog. The error is about 3%.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

const INDEX_BITS: u32 = 10;
const REGISTERS: usize = 1 << INDEX_BITS;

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

impl Sketch {
    /// Uses the low bits, because a file of a distributed table fixes the high ones.
    pub fn add(&mut self, hashes: &[u64]) {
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
    use crate::hash::mix;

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
