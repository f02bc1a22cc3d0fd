//! What runs on rows: operators, SQL functions, and the codec that sends both to workers. Never a
//! connection or a socket.
//!
//! A plan is a tree of DataFusion `ExecutionPlan`s. Some are DataFusion's own (top-k, some
//! windows, limit, union, repartition) and only ever see plain columns. The rest are an
//! [`operator::Operator`]: a read-only description that can be serialized. Executing one partition of it
//! gives a stream of batches, and the state of that run lives in the stream. What the partitions of
//! one operator share (the queue of row groups, a join's table) is made by whichever starts first.

pub mod aggregate;
mod by_date;
mod codec;
pub mod compute;
mod concat;
pub mod error;
mod expression;
pub mod functions;
pub mod group;
pub mod join;
pub mod kept;
pub mod load;
pub mod operator;
pub mod rounds;
pub mod route;
pub mod runtime;
pub mod scan;
pub mod sort;
mod stash;
mod turns;
pub mod unload;
pub mod values;
pub mod window;
pub mod write;

pub use codec::{Codec, pack_deep_subtrees};
pub use expression::Expression;

/// For property tests: the same cases on every run, and no file of past failures.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
