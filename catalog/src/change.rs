//! What goes into the log.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Definition, ManifestRef, Object, ObjectId, ROOT, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Gives a new warehouse its identity, which its bucket then carries too.
    Initialize { warehouse_id: Uuid },
    /// Sets aside ids, so that an object has its final id before its transaction commits.
    ReserveIds { count: u32 },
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
    Rename {
        id: ObjectId,
        name: String,
    },
    ReplaceView {
        id: ObjectId,
        view: View,
    },
    Append(Append),
    Truncate {
        table: ObjectId,
        /// The table's `appends` when the statement ran. Rows added since are not its to remove.
        after_appends: u64,
    },
    /// Replaces manifests by one that lists the same files.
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
    /// For a load from a stage: the table's `loads` when the files were chosen.
    pub after_loads: Option<u64>,
}

impl Change {
    /// The most ids that one statement can use.
    pub const IDS_PER_STATEMENT: u32 = 2;

    /// A database and its `public` schema, which takes the next id.
    pub fn create_database(id: ObjectId, name: String) -> Vec<Self> {
        vec![
            Self::Create(Object { id, parent: ROOT, name, definition: Definition::Database }),
            Self::Create(Object { id: id + 1, parent: id, name: "public".into(), definition: Definition::Schema }),
        ]
    }
}
