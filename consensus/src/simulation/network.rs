//! A network that loses, repeats, delays and partitions.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::rngs::SmallRng;

pub const MAX_DELAY_STEPS: u64 = 100;

#[derive(Default)]
pub struct Network {
    /// The chance of each kind of mishap, per envelope.
    pub mishap: f64,
    /// Pairs of sender and receiver.
    pub cuts: BTreeSet<(usize, usize)>,
    in_flight: BTreeMap<u64, Vec<(usize, Vec<u8>)>>,
}

impl Network {
    pub fn send(&mut self, link: (usize, usize), envelope: Vec<u8>, now: u64, random: &mut SmallRng) {
        if self.cuts.contains(&link) || random.random_bool(self.mishap) {
            return;
        }
        for _ in 0..1 + u8::from(random.random_bool(self.mishap)) {
            let longest = if random.random_bool(self.mishap) { MAX_DELAY_STEPS } else { 2 };
            let due = now + random.random_range(1..=longest);
            self.in_flight.entry(due).or_default().push((link.1, envelope.clone()));
        }
    }

    pub fn arrivals(&mut self, now: u64) -> Vec<(usize, Vec<u8>)> {
        self.in_flight.remove(&now).unwrap_or_default()
    }
}
