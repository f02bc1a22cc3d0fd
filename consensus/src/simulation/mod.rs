//! Runs real replicas of a real catalog under seeded faults, then stops the faults and expects the group to recover.
//!
//! `SIMULATION_SEEDS` sets how many seeds run, and `SIMULATION_FIRST_SEED` the first.

mod history;
mod host;
mod network;
mod operator;
mod transactions;
mod world;

use world::World;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[test]
fn nothing_is_lost_doubled_or_stale_under_faults() {
    let (first, count) = (setting("SIMULATION_FIRST_SEED", 0), setting("SIMULATION_SEEDS", 150));
    let (mut commits, mut refusals, mut reads, mut operations) = (0, 0, 0, 0);
    for seed in first..first + count {
        let Ok(outcome) = std::panic::catch_unwind(|| World::run(seed)) else { panic!("seed {seed} failed") };
        commits += outcome.commands.iter().filter(|entry| entry.is_committed).count();
        refusals += outcome.commands.iter().filter(|entry| !entry.is_committed).count();
        reads += outcome.reads;
        operations += outcome.operations;
    }
    println!("{count} seeds: {commits} commits, {refusals} refused, {reads} reads, {operations} changes of membership");
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..3 {
        assert_eq!(World::run(seed), World::run(seed));
    }
}
