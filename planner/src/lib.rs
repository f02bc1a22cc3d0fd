//! SQL text to a distributed plan. It never executes or commits.
//!
//! 1. [`parse`] reads statements.
//! 2. [`bind`] resolves names and types by PostgreSQL's rules, turns subqueries into joins, and makes
//!    a [`Program`] of DataFusion logical plans in which every column has a name of its own.
//! 3. [`distribute`] runs DataFusion's pushdown rules, orders the joins, chooses the exchanges and cuts
//!    the plan into stages.

mod bind;
mod expansion;
mod explain;
mod optimize;
pub mod parse;
mod physical;
mod plans;
mod program;
mod regroup;
mod resources;
mod source;
mod system;

pub use bind::{
    Environment, FIRST_NAME, Identity, Input, POSTGRES_VERSION, Parameter, bind, bind_arguments, bind_key_check,
    bind_repacking, bind_type, lacks,
};
pub use explain::Explanation;
pub use physical::{Cluster, Cost, Distributed, Options, distribute, distribute_unload, distribute_write};
pub use program::*;
pub(crate) use staddle_engine::functions::quote_identifier;
