//! What became of the files that were loaded. It is kept in the manifest of the rows, so the two commit together.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use staddle_catalog::ObjectId;

use super::StagedFile;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    #[serde(flatten)]
    pub file: StagedFile,

    /// If the file [needs one](StagedFile::needs_checksum).
    pub checksum: Option<u64>,

    pub role: ObjectId,

    pub loaded_micros: i64,

    pub tally: Tally,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub rows: u64,
    pub rejected: u64,
    /// Fewer than `rejected`, if those were too many to keep.
    pub rejections: Vec<Rejection>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub line: u64,
    /// Both are absent if the fault is the whole row's.
    pub column: Option<String>,
    pub value: Option<String>,
    pub code: String,
    pub reason: String,
    pub row: String,
}

/// What a worker made of one part of a text file. Only the first part knows its place, so the line numbers of
/// each count from its own start. A file's checksum comes in a report that covers no bytes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PartReport {
    pub path: String,
    pub range: std::ops::Range<u64>,
    pub lines: u64,
    pub tally: Tally,
    pub checksum: Option<u64>,
}

impl Load {
    pub fn status(&self) -> &'static str {
        match (self.tally.rows, self.tally.rejected) {
            (_, 0) => "LOADED",
            (0, _) => "LOAD_FAILED",
            _ => "PARTIALLY_LOADED",
        }
    }

    /// Adds each report to its file's tally.
    pub fn settle(loads: &mut [Self], mut reports: Vec<PartReport>) {
        let mut files: HashMap<String, (&mut Self, u64)> =
            loads.iter_mut().map(|load| (load.file.path.clone(), (load, 0))).collect();
        reports.sort_by_key(|report| report.range.start);
        for report in reports {
            let Some((Self { tally, checksum, .. }, lines)) = files.get_mut(&report.path) else { continue };
            *checksum = checksum.or(report.checksum);
            tally.rows += report.tally.rows;
            tally.rejected += report.tally.rejected;
            let placed = |rejection: Rejection| Rejection { line: rejection.line + *lines, ..rejection };
            tally.rejections.extend(report.tally.rejections.into_iter().map(placed));
            *lines += report.lines;
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let rejections = self.tally.rejections.iter().map(|rejection| 256 + 2 * rejection.row.len());
        256 + rejections.sum::<usize>()
    }
}
