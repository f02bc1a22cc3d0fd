//! What goes into the log.

use serde::{Deserialize, Serialize};

use crate::{
    Author, Cause, ColumnId, Contents, Counter, Definition, Grant, Lineage, ManifestRef, Object, ObjectId, PUBLIC,
    Privilege, ROOT, Scaling, Segment, Warehouse,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Sets aside ids, so that an object has its final id before its transaction commits.
    ReserveIds {
        count: u32,
    },
    /// Hands out a sequence's values, or sets it. Refused if the counter has moved more than `moves` times.
    MoveCounter {
        counter: ObjectId,
        moves: u64,
        to: Counter,
    },
    Scale(Scaling),
    /// A whole transaction.
    Commit {
        changes: Vec<Change>,
        author: Author,
        /// The version of the catalog that it first read, if it refers to files.
        snapshot: Option<u64>,
    },
    /// Forgets the history and the dropped objects whose retention has passed.
    Expire {
        micros: i64,
    },
    /// Refuses, from now on, commits whose snapshot is earlier than this.
    Fence {
        version: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Create(Object),
    /// Without `cascade`, fails if anything outside `ids` depends on one of them.
    Drop {
        ids: Vec<ObjectId>,
        cascade: bool,
    },
    /// A new name, parent, owner, comment or definition for the object of this id and revision. It keeps its
    /// rows and grants.
    Replace(Object),
    /// Gives or takes away. It conflicts with no other change to the object, short of dropping it.
    Grant {
        object: ObjectId,
        grant: Grant,
        is_given: bool,
    },
    /// Resumes or suspends a warehouse.
    Switch {
        warehouse: ObjectId,
        is_on: bool,
    },
    /// Says what is wrong with a pipe, if anything. It conflicts with no other change.
    PipeError {
        pipe: ObjectId,
        error: Option<String>,
    },
    Append(Append),
    Truncate(ObjectId),
    /// Gives a table the rows of one of its versions.
    SetRows {
        table: ObjectId,
        manifests: Vec<ManifestRef>,
    },
    /// Brings back a table, schema or database, with what was in it.
    Undrop(ObjectId),
    Swap([ObjectId; 2]),
    /// Says what a materialized view's stored rows now are.
    Refresh {
        view: ObjectId,
        contents: Option<Contents>,
    },
    /// Notes where a table's columns come from. It conflicts with no other change.
    Derive {
        table: ObjectId,
        lineage: Lineage,
        replaces: bool,
    },
    /// Sets the key of a table that clusters itself. It conflicts with no other change.
    Cluster {
        table: ObjectId,
        key: Vec<ColumnId>,
    },
    /// The oldest of a table's recent history is now in the bucket.
    Archive {
        table: ObjectId,
        segment: Segment,
    },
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
    pub fn as_append(&self) -> Option<&Append> {
        if let Self::Append(append) = self { Some(append) } else { None }
    }

    /// The object whose rows or columns it may change, and how.
    pub fn effect_on_table(&self) -> Option<(ObjectId, Cause)> {
        Some(match self {
            Self::Create(Object { id: table, definition: Definition::Table(_), .. })
            | Self::Truncate(table)
            | Self::SetRows { table, .. } => (*table, Cause::Reset),
            Self::Replace(Object { id: table, definition: Definition::Table(_), .. })
            | Self::MergeManifests { table, .. } => (*table, Cause::Merge),
            Self::Append(append) if append.manifest.only_rearranges() => (append.table, Cause::Compaction),
            Self::Append(append) => (append.table, Cause::Write),
            _ => return None,
        })
    }

    /// One that runs until it is told otherwise, and that only superusers may use.
    pub fn create_warehouse(id: ObjectId, name: &str) -> Vec<Self> {
        let object = Object::new(id, ROOT, name, Definition::Warehouse(Warehouse::ALWAYS_ON));
        vec![Self::Create(object), Self::Switch { warehouse: id, is_on: true }]
    }

    /// A database and its `public` schema. Whoever may connect may look into that, and make temporary tables.
    pub fn create_database([database, schema]: [ObjectId; 2], name: &str, owner: ObjectId) -> Vec<Self> {
        let create = |object: Object, privilege| {
            Self::Create(Object { grants: [Grant::new(PUBLIC, privilege)].into(), ..object.owned_by(owner) })
        };
        vec![
            create(Object::new(database, ROOT, name, Definition::Database), Privilege::Temporary),
            create(Object::new(schema, database, "public", Definition::Schema), Privilege::Usage),
        ]
    }
}
