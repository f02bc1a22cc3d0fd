//! Shreds: typed copies of the frequent paths of a `jsonb` column, which a file holds beside the documents.
//!
//! Each file chooses its own from its first rows. The documents stay whole, so a shred is only ever a quicker
//! way to an answer, and a row group in which some value did not fit it is read from the documents.

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Column, ColumnId, SqlType};

use crate::stats::ColumnStats;

/// Far above the id of any table's column.
const FIRST_ID: ColumnId = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shred {
    /// Its Parquet field id, which means nothing in another file.
    pub id: ColumnId,
    pub document: ColumnId,
    /// Such as `$.device.os`.
    pub path: String,
    pub sql_type: SqlType,
    /// A missing value, JSON's null and a value that does not fit are all NULL.
    pub stats: ColumnStats,
    /// A bit for each row group with a value that does not fit.
    misfits: u64,
    /// Some number was written with fewer decimals than the type has, so its text is lost.
    pub is_padded: bool,
}

impl Shred {
    /// Whether it has every value of a row group, or with `None` of the file.
    pub fn is_complete(&self, row_group: Option<usize>) -> bool {
        self.misfits & row_group.map_or(u64::MAX, |row_group| 1 << row_group) == 0
    }

    pub(crate) fn field_name(&self) -> String {
        format!("{}{}", self.document, self.path)
    }
}

/// One path's values in a batch.
pub struct Extracted {
    pub values: ArrayRef,
    pub has_misfit: bool,
    pub is_padded: bool,
}

/// Looks inside documents, which storage cannot.
pub trait Shredder: Send + Sync {
    fn paths(&self) -> Vec<(String, SqlType)>;
    /// In the order of [`Self::paths`].
    fn extract(&self, documents: &ArrayRef) -> Vec<Extracted>;
}

/// Makes the shredder that suits a file's first documents.
pub type ChooseShredder = fn(&ArrayRef) -> Box<dyn Shredder>;

/// The shreds of a file that is being written.
#[derive(Default)]
pub(crate) struct Shredding {
    /// Each with the position of its column.
    shredders: Vec<(usize, Box<dyn Shredder>)>,
    pub shreds: Vec<Shred>,
}

impl Shredding {
    pub fn new(columns: &[Column], first_rows: &RecordBatch, choose: ChooseShredder) -> Self {
        let mut shredding = Self::default();
        for (position, column) in columns.iter().enumerate().filter(|(_, column)| column.sql_type == SqlType::Jsonb) {
            // Parquet's writer goes by names, so no column may have that of a shred.
            let prefix = format!("{}$", column.id);
            if columns.iter().any(|other| other.name.starts_with(&prefix)) {
                continue;
            }
            let shredder = choose(first_rows.column(position));
            for (path, sql_type) in shredder.paths() {
                let (id, stats) = (FIRST_ID + shredding.shreds.len() as ColumnId, ColumnStats::default());
                let shred = Shred { id, document: column.id, path, sql_type, stats, misfits: 0, is_padded: false };
                shredding.shreds.push(shred);
            }
            shredding.shredders.push((position, shredder));
        }
        shredding
    }

    /// Each shred's values for some rows of one row group.
    pub fn extract(&mut self, rows: &RecordBatch, row_group: usize) -> Vec<ArrayRef> {
        let extracted = self.shredders.iter().flat_map(|(position, shredder)| shredder.extract(rows.column(*position)));
        let note = |(shred, extracted): (&mut Shred, Extracted)| {
            shred.misfits |= u64::from(extracted.has_misfit) << row_group;
            shred.is_padded |= extracted.is_padded;
            extracted.values
        };
        self.shreds.iter_mut().zip(extracted).map(note).collect()
    }
}
