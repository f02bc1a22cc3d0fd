//! Manifests: the lists of files, with their statistics, that the catalog points to.

mod store;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use staddle_catalog::{ColumnId, ManifestRef, Result};
use uuid::Uuid;

pub use self::store::{Held, Manifests};
use crate::deletion::Deletions;
use crate::hash::HashRange;
use crate::sample::Sample;
use crate::shred::Shred;
use crate::sketch::Sketch;
use crate::stage::Load;
use crate::stats::ColumnStats;

const MAX_MANIFESTS: usize = 8;

/// What a reader needs to know of a micro-partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRef {
    /// Unique in the warehouse, and part of the path.
    pub id: Uuid,
    pub path: String,
    pub bytes: u64,
    pub footer_bytes: u32,
    /// The footer in turn holds the checksum of each column chunk.
    pub footer_checksum: u64,
    pub row_groups: u32,
    /// Of the largest column of any row group, once decoded.
    pub largest_chunk_bytes: u64,
    pub rows: u64,
    pub range: HashRange,
    /// The whole of a small file that is not yet in the bucket. Only an open transaction has such files.
    pub inline: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MicroPartition {
    pub file: FileRef,
    pub columns: BTreeMap<ColumnId, ColumnStats>,
    pub shreds: Vec<Shred>,
    pub arrangement: Arrangement,
}

/// How a file's rows were put together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrangement {
    pub sorted_by: Vec<ColumnId>,
    /// The hash of their one value of `PARTITION BY`.
    pub partition: u64,
    /// How many times they have been rewritten to bring like keys together.
    pub reclusterings: u8,
    /// The file ended for its size, so merging it with others would give none larger.
    pub is_full: bool,
}

/// One column over all of a manifest's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnSummary {
    pub stats: ColumnStats,
    pub distinct: Sketch,
}

impl ColumnSummary {
    /// Integers that fill their range are counted exactly.
    pub fn distinct(&self) -> f64 {
        let estimate = self.distinct.estimate();
        let span = self.stats.integer_bounds().map_or(f64::MAX, |(min, max)| max as f64 - min as f64 + 1.0);
        if estimate > 0.9 * span { span } else { estimate }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub partitions: Vec<Arc<MicroPartition>>,
    /// By the id of the file, which this manifest or an earlier one lists.
    pub deletions: BTreeMap<Uuid, Deletions>,
    /// Of every row written, also those deleted since.
    pub columns: BTreeMap<ColumnId, ColumnSummary>,
    pub sample: Sample,
    /// The staged files that these rows were loaded from.
    pub loaded: Vec<Load>,
}

impl Manifest {
    pub fn rows(&self) -> u64 {
        self.partitions.iter().map(|partition| self.live_rows(&partition.file)).sum()
    }

    pub fn live_rows(&self, file: &FileRef) -> u64 {
        file.rows.saturating_sub(self.deletions.get(&file.id).map_or(0, |deletions| deletions.rows))
    }

    /// Each file with the position of its first row. A row's position is its id for one statement.
    pub fn numbered(&self) -> impl Iterator<Item = (u64, &Arc<MicroPartition>)> {
        self.partitions
            .iter()
            .scan(0, |next, partition| Some((std::mem::replace(next, *next + partition.file.rows), partition)))
    }

    /// The statistics of a column, if it is in every file.
    pub fn stats(&self, column: ColumnId) -> Option<&ColumnStats> {
        self.columns.get(&column).map(|summary| &summary.stats).filter(|stats| stats.rows >= self.sample.population())
    }

    /// Only some of its files.
    pub fn retaining(&self, keep: impl Fn(&MicroPartition) -> bool) -> Self {
        let partitions = self.partitions.iter().filter(|partition| keep(partition)).cloned().collect();
        let (deletions, columns, sample) = (self.deletions.clone(), self.columns.clone(), self.sample.clone());
        Self { partitions, deletions, columns, sample, loaded: Vec::new() }
    }

    /// Only the last `rows` of a write, which has deleted none.
    pub fn last(&self, rows: u64) -> Self {
        let skipped = self.rows() - rows;
        let gone = |(first, it): (u64, &Arc<MicroPartition>)| {
            (it.file.id, Deletions::first(skipped.saturating_sub(first).min(it.file.rows)))
        };
        Self { deletions: self.numbered().map(gone).collect(), ..self.clone() }
    }

    /// The rows that `later` has and this lacks, and those that this has and `later` lacks, as far as their files
    /// tell. Unless `later` `follows` from this by writes, a row of a file that differs may be in both.
    pub fn difference(&self, later: &Self, follows: bool) -> [Self; 2] {
        let [ours, theirs] =
            [self, later].map(|side| HashSet::<Uuid>::from_iter(side.partitions.iter().map(|it| it.file.id)));
        let identity = |side: &Self, file: &FileRef| side.deletions.get(&file.id).map(Deletions::identity);
        let differs = |file: &FileRef| identity(self, file) != identity(later, file);
        let added = later.retaining(|it| !ours.contains(&it.file.id) || !follows && differs(&it.file));
        let mut removed = self.retaining(|it| !theirs.contains(&it.file.id) || differs(&it.file));
        for file in removed.partitions.iter().map(|it| &it.file).filter(|file| follows && theirs.contains(&file.id)) {
            let [before, after] = [self, later].map(|side| side.deletions.get(&file.id).cloned().unwrap_or_default());
            removed.deletions.insert(file.id, before.leaving(&after, file));
        }
        let live = removed.partitions.iter().filter(|it| removed.live_rows(&it.file) > 0).cloned().collect();
        [added, Self { partitions: live, ..removed }]
    }

    /// Of the files that it refers to.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.partitions
            .iter()
            .map(|partition| &partition.file.path)
            .chain(self.deletions.values().flat_map(Deletions::paths))
    }

    fn entries(&self) -> u64 {
        (self.partitions.len() + self.deletions.len()) as u64
    }

    /// Files with no row left are dropped.
    pub fn merge(parts: &[&Self]) -> Result<Self> {
        let mut merged = Self { sample: Sample::merge(parts.iter().map(|part| &part.sample))?, ..Self::default() };
        for part in parts {
            merged.partitions.extend_from_slice(&part.partitions);
            merged.loaded.extend_from_slice(&part.loaded);
            for (file, deletions) in &part.deletions {
                merged.deletions.entry(*file).or_default().merge(deletions)?;
            }
            for (id, column) in &part.columns {
                let summary = merged.columns.entry(*id).or_default();
                summary.stats.merge(&column.stats);
                summary.distinct.merge(&column.distinct);
            }
        }
        let Self { partitions, deletions, .. } = &mut merged;
        partitions.retain(|partition| {
            let is_empty = deletions.get(&partition.file.id).is_some_and(|gone| gone.rows >= partition.file.rows);
            !is_empty || deletions.remove(&partition.file.id).is_none()
        });
        Ok(merged)
    }
}

/// The newest manifests, when they are worth merging. A manifest joins the run only if the run has
/// grown to its size, so a file's entry is rewritten a logarithmic number of times.
pub fn due_for_merging(manifests: &[ManifestRef]) -> Option<&[ManifestRef]> {
    let mut files = 0;
    let joins = |manifest: &&ManifestRef| {
        let joins = manifest.files <= files.max(MAX_MANIFESTS as u64);
        files += manifest.files;
        joins || files == manifest.files
    };
    let run = manifests.iter().rev().take_while(joins).count();
    (run > MAX_MANIFESTS).then(|| &manifests[manifests.len() - run..])
}
