//! SQL text to a distributed plan. It never executes or commits.
//!
//! 1. [`parse`] reads statements.
//! 2. [`bind`] resolves names and types by PostgreSQL's rules, turns subqueries into joins, and makes
//!    a [`Program`] of DataFusion logical plans in which every column has a name of its own.
//! 3. [`distribute`] runs DataFusion's pushdown rules, orders the joins, chooses the exchanges and cuts
//!    the plan into stages.

mod barrier;
mod bind;
mod expansion;
mod explain;
mod host;
mod journal;
mod optimize;
pub mod parse;
mod physical;
mod plans;
mod program;
mod regroup;
mod resources;
mod result_key;
mod shape;
mod source;
mod system;

pub use bind::{
    Environment, FIRST_NAME, Identity, Input, POSTGRES_VERSION, Parameter, bind, bind_arguments, bind_compaction,
    bind_key_check, bind_repacking, bind_type, bind_upkeep, lacks, suggesting,
};
pub use explain::Explanation;
pub use host::{Host, Listing};
pub use journal::Journal;
pub use physical::{
    Cluster, Cost, Distributed, Filtering, Options, distribute, distribute_rounds, distribute_unload, distribute_write,
};
pub use program::*;
pub use result_key::ResultKey;
pub(crate) use staddle_engine::functions::quote_identifier;
pub use system::views::{WAREHOUSE_COLUMNS, WORKER_COLUMNS};
pub use system::{Cell, Micros};
