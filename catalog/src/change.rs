//! What goes into the log.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Counter, Definition, ManifestRef, Object, ObjectId, ROOT};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Gives a new warehouse its identity, which its bucket then carries too.
    Initialize { warehouse_id: Uuid },
    /// Sets aside ids, so that an object has its final id before its transaction commits.
    ReserveIds { count: u32 },
    /// Hands out a sequence's values, or sets it. Refused if the counter is no longer at `from`.
    MoveCounter { counter: ObjectId, from: Option<Counter>, to: Counter },
    /// A whole transaction. Applying the same `id` again does nothing.
    Commit { id: Uuid, changes: Vec<Change> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Create(Object),
    /// Without `cascade`, fails if anything outside `ids` depends on one of them.
    Drop {
        ids: Vec<ObjectId>,
        cascade: bool,
    },
    /// A new name, parent, comment or definition for the object of this id and revision. A table keeps its rows.
    Replace(Object),
    Append(Append),
    Truncate(ObjectId),
    /// Changes nothing, but refuses the commit unless it holds.
    Expect(Expectation),
    /// Replaces manifests by one that lists the same rows.
    MergeManifests {
        table: ObjectId,
        old: Vec<ManifestRef>,
        merged: ManifestRef,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Append {
    pub table: ObjectId,
    pub manifest: ManifestRef,
    pub removes_rows: bool,
    pub is_load: bool,
}

/// What a transaction saw of a table that it changes. Each count is given only if the change rests on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub table: ObjectId,
    pub revision: u64,
    pub writes: Option<u64>,
    pub edits: Option<u64>,
    pub loads: Option<u64>,
}

impl Change {
    /// A database and its `public` schema.
    pub fn create_database([database, schema]: [ObjectId; 2], name: &str) -> Vec<Self> {
        vec![
            Self::Create(Object::new(database, ROOT, name, Definition::Database)),
            Self::Create(Object::new(schema, database, "public", Definition::Schema)),
        ]
    }
}
