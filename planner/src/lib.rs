//! SQL text to a distributed plan. It never executes or commits.
//!
//! 1. [`parse`] reads statements.
//! 2. [`bind`] resolves names and types by PostgreSQL's rules, turns subqueries into joins, and makes
//!    a DataFusion logical plan in which every column has a name of its own.
//! 3. [`distribute`] runs DataFusion's pushdown rules, orders the joins, chooses the exchanges and cuts
//!    the plan into stages.

mod bind;
mod explain;
mod optimize;
pub mod parse;
mod physical;
mod plans;
mod resources;
mod source;

pub use bind::{
    Action, Bound, Environment, OutputColumn, POSTGRES_VERSION, Parameter, Query, Write, bind, bind_arguments,
    bind_type,
};
pub use explain::Explanation;
pub use physical::{Cluster, Distributed, distribute, distribute_write};

/// A name as it must be written in SQL.
pub fn quote_identifier(name: &str) -> String {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && name.starts_with(|first: char| !first.is_ascii_digit()) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
