//! What each table was.
//!
//! Every commit that changes a table's manifests or columns adds an entry. One that only rearranges rows repeats the
//! version before it, under other manifests, so users never see it. The newest entries are in the catalog, and older
//! ones go to the bucket a segment at a time, which keeps the catalog small however often a table is written.
//!
//! Only [`History::expire`] takes an entry away. The collector rests on that.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{ManifestRef, ObjectId, Table, TableData};

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
pub const DEFAULT_RETENTION_DAYS: u16 = 7;
const SEGMENT_ENTRIES: usize = 128;

/// Who made a commit, and when by their clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Author {
    pub micros: i64,
    pub role: ObjectId,
    pub warehouse: ObjectId,
    /// By table: what was done to it last, and the statements that changed it.
    pub work: BTreeMap<ObjectId, (String, Vec<Uuid>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub number: u64,
    pub committed_micros: i64,
    /// Later than the commit if this entry only rearranges rows.
    pub since_micros: i64,
    pub role: ObjectId,
    pub warehouse: ObjectId,
    pub operation: String,
    pub statements: Vec<Uuid>,
    pub cause: Cause,
    /// Absent if it is that of the entry before. The first of a run has one.
    pub definition: Option<Arc<Table>>,
    pub manifests: Vec<ManifestRef>,
}

/// How an entry's files follow from those of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// The same files, listed otherwise.
    Merge,
    /// The same rows, in other files.
    Compaction,
    /// Rows were added or removed.
    Write,
    /// They do not follow: the table was made, emptied or restored.
    Reset,
}

/// A run of entries in the bucket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub path: String,
    pub first_number: u64,
    pub first_micros: i64,
    /// When the entry after its last began.
    pub until_micros: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub archived: Vector<Segment>,
    /// Never empty. The last is the table as it is.
    pub recent: Vector<Arc<Version>>,
}

impl Version {
    /// The table as this entry of a run had it.
    pub fn table(run: &[Arc<Self>], position: usize) -> Table {
        let definition = run[..=position].iter().rev().find_map(|entry| entry.definition.as_deref());
        let data = TableData { manifests: run[position].manifests.clone(), ..TableData::default() };
        Table { data, ..definition.cloned().unwrap_or_default() }
    }
}

impl History {
    pub fn latest(&self) -> Option<&Version> {
        self.recent.back().map(Arc::as_ref)
    }

    pub(crate) fn record(&mut self, id: ObjectId, old: Option<&Table>, new: &Table, cause: Cause, author: &Author) {
        let is_reshaped = old.is_none_or(|old| {
            (&old.columns, &old.constraints, &old.distribution) != (&new.columns, &new.constraints, &new.distribution)
        });
        if !is_reshaped && old.is_some_and(|old| old.data.manifests == new.data.manifests) {
            return;
        }
        let definition = is_reshaped.then(|| Arc::new(Table { data: TableData::default(), ..new.clone() }));
        let (manifests, since_micros) = (new.data.manifests.clone(), author.micros);
        let entry = match self.latest() {
            Some(last) if !is_reshaped && cause < Cause::Write => {
                Version { since_micros, cause, definition, manifests, ..last.clone() }
            }
            last => {
                let (operation, statements) = author.work.get(&id).cloned().unwrap_or_default();
                Version {
                    number: last.map_or(1, |last| last.number + 1),
                    committed_micros: author.micros,
                    since_micros,
                    role: author.role,
                    warehouse: author.warehouse,
                    operation,
                    statements,
                    cause: cause.max(Cause::Write),
                    definition,
                    manifests,
                }
            }
        };
        self.recent.push_back(Arc::new(entry));
    }

    /// The entries that should go to the bucket now, and the segment that they would be at `path`.
    pub fn due_for_archiving(&self, path: String) -> Option<(Vec<Arc<Version>>, Segment)> {
        let (first, next) = (self.recent.front()?, self.recent.get(SEGMENT_ENTRIES).filter(|_| self.is_long())?);
        let (first_number, first_micros) = (first.number, first.committed_micros);
        let segment = Segment { path, first_number, first_micros, until_micros: next.since_micros };
        Some((self.recent.iter().take(SEGMENT_ENTRIES).cloned().collect(), segment))
    }

    pub fn is_long(&self) -> bool {
        self.recent.len() > SEGMENT_ENTRIES + SEGMENT_ENTRIES / 4
    }

    /// Returns false if the segment is not of the first entries.
    pub(crate) fn archive(&mut self, segment: &Segment) -> bool {
        let fits = self.recent.get(SEGMENT_ENTRIES).is_some_and(|next| next.since_micros == segment.until_micros);
        if fits {
            self.forget(SEGMENT_ENTRIES);
            self.archived.push_back(segment.clone());
        }
        fits
    }

    /// Forgets what was no longer the table by `horizon_micros`.
    pub(crate) fn expire(&mut self, horizon_micros: i64) {
        while self.archived.front().is_some_and(|segment| segment.until_micros <= horizon_micros) {
            self.archived.pop_front();
        }
        if self.archived.is_empty() {
            self.forget(self.recent.iter().skip(1).take_while(|next| next.since_micros <= horizon_micros).count());
        }
    }

    fn forget(&mut self, count: usize) {
        let definition = self.recent.iter().take(count + 1).filter_map(|entry| entry.definition.clone()).next_back();
        self.recent = self.recent.skip(count);
        if let Some(first) = self.recent.front_mut().filter(|first| first.definition.is_none()) {
            Arc::make_mut(first).definition = definition;
        }
    }
}
