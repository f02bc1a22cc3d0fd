//! What binding asks of the coordinator and the session.

use futures::future::BoxFuture;
use staddle_catalog::{Catalog, Counter, Credentials, ObjectId, PasswordVerifier, Result, Role, Sequence};

use crate::bind::Identity;
use crate::system::Cell;

pub trait Host: Sync {
    fn setting(&self, name: &str) -> Result<String>;

    fn settings(&self) -> Vec<(String, String)>;

    /// The names of the open cursors, and whether each outlives its transaction.
    fn cursors(&self) -> Vec<(String, bool)>;

    /// Of the session's latest statement that was not about the session itself.
    fn last_query_id(&self) -> Option<uuid::Uuid>;

    /// For something that the statement creates.
    fn new_id(&self) -> BoxFuture<'_, Result<ObjectId>>;

    /// Where a sequence really stands, which may be short of where the catalog has it.
    fn counter(&self, sequence: &Sequence) -> Option<Counter>;

    /// One that can be tried in the same login as the role's others.
    fn verifier(&self, password: &str, role: &Role) -> Result<PasswordVerifier>;

    fn new_token(&self, role: ObjectId) -> String;

    fn seal(&self, keys: &Credentials) -> Result<Vec<u8>>;

    fn unseal(&self, sealed: &[u8]) -> Result<Credentials>;

    /// Of what only the coordinator knows, as far as `identity` may see it.
    fn listing(&self, name: &str, catalog: &Catalog, identity: &Identity) -> Option<Listing>;
}

/// Rows that are made when a statement asks for them.
pub struct Listing {
    /// Each is `name[:type]`, and text unless it says otherwise.
    pub columns: &'static str,
    pub rows: Vec<Vec<Option<String>>>,
}

impl Listing {
    pub fn new(columns: &'static str) -> Self {
        Self { columns, rows: Vec::new() }
    }

    pub fn add(&mut self, cells: &[&dyn Cell]) {
        self.rows.push(cells.iter().map(|cell| cell.text()).collect());
    }
}
