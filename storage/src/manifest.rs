//! Manifests: the lists of files, with their statistics, that the catalog points to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use serde::{Deserialize, Serialize};
use staddle_catalog::{ColumnId, ManifestRef, Result, Version, format};
use uuid::Uuid;

use crate::bucket::Bucket;
use crate::deletion::Deletions;
use crate::hash::HashRange;
use crate::sample::Sample;
use crate::shred::Shred;
use crate::sketch::Sketch;
use crate::stage::Load;
use crate::stats::ColumnStats;
use crate::types::used_bytes;

const CACHE_BYTES: u64 = 512 << 20;
const CONCURRENT_READS: usize = 16;
const CACHED_SEGMENTS: usize = 256;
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

#[derive(Clone)]
struct ByMemory;

impl Weighter<Vec<String>, Arc<Manifest>> for ByMemory {
    fn weight(&self, paths: &Vec<String>, manifest: &Arc<Manifest>) -> u64 {
        // Not by its buffers: a sample that was read has one, which each column would be charged for.
        let sample: usize =
            manifest.sample.rows().iter().flat_map(|rows| rows.columns()).map(|column| used_bytes(column)).sum();
        let deletions: usize = manifest.deletions.values().map(Deletions::memory_bytes).sum();
        let loads: usize = manifest.loaded.iter().map(Load::memory_bytes).sum();
        let columns =
            manifest.partitions.first().map_or(0, |partition| partition.columns.len() + partition.shreds.len());
        // A merged view shares its files' entries with the manifests that it is made of.
        let file_bytes = if paths.len() == 1 { 128 * (columns + 1) } else { 16 };
        (sample + deletions + loads + manifest.partitions.len() * file_bytes + 1024 * (manifest.columns.len() + 1))
            as u64
    }
}

/// Reads and writes manifests. They never change, so the cache is never invalidated.
pub struct Manifests {
    bucket: Arc<Bucket>,
    /// Holds single manifests, and the merged view of each table version.
    cache: Cache<Vec<String>, Arc<Manifest>, ByMemory>,
    segments: Cache<String, Arc<[Arc<Version>]>>,
    held: Arc<Mutex<HashMap<String, Arc<Manifest>>>>,
}

/// A manifest of an open transaction. It is only in memory, and can be read until this is dropped.
pub struct Held {
    pub reference: ManifestRef,
    registry: Arc<Mutex<HashMap<String, Arc<Manifest>>>>,
}

impl Drop for Held {
    fn drop(&mut self) {
        lock(&self.registry).remove(&self.reference.path);
    }
}

impl Held {
    const FOLDER: &str = "held/";

    pub fn is_held(manifest: &ManifestRef) -> bool {
        manifest.path.starts_with(Self::FOLDER)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Manifests {
    pub fn new(bucket: Arc<Bucket>) -> Self {
        // One shard, or a large table's manifest would not fit in its own.
        let options =
            OptionsBuilder::new().estimated_items_capacity(4096).weight_capacity(CACHE_BYTES).shards(1).build();
        let cache = Cache::with_options(
            options.expect("the options are complete"),
            ByMemory,
            Default::default(),
            Default::default(),
        );
        Self { bucket, cache, segments: Cache::new(CACHED_SEGMENTS), held: Arc::default() }
    }

    pub fn hold(&self, manifest: Manifest, stamp: u64) -> Held {
        let (path, files) = (format!("{}{}", Held::FOLDER, Uuid::new_v4().simple()), manifest.entries());
        lock(&self.held).insert(path.clone(), Arc::new(manifest));
        Held { reference: ManifestRef { path, files, stamp }, registry: Arc::clone(&self.held) }
    }

    /// Returns once it is durable. Its files must be in the bucket.
    pub async fn write(&self, folder: &str, mut manifest: Manifest, stamp: u64) -> Result<ManifestRef> {
        if manifest.partitions.iter().any(|partition| partition.file.inline.is_some()) {
            return Err(staddle_catalog::Error::internal("a manifest lists a file that is not stored"));
        }
        let bulky = manifest.deletions.values_mut().filter(|deletions| deletions.is_bulky());
        let stores: Vec<_> = bulky.map(|deletions| deletions.store(folder, &self.bucket)).collect();
        futures::stream::iter(stores).buffer_unordered(CONCURRENT_READS).try_collect::<()>().await?;
        let path = format!("{folder}/{}.manifest", Uuid::now_v7().simple());
        self.bucket.put(&path, format::encode(&manifest)?).await?;
        let files = manifest.entries();
        self.cache.insert(vec![path.clone()], Arc::new(manifest));
        Ok(ManifestRef { path, files, stamp })
    }

    /// What [`Self::read`] would give, if that needs no I/O.
    pub fn cached(&self, manifests: &[ManifestRef]) -> Option<Arc<Manifest>> {
        if manifests.is_empty() { Some(Arc::default()) } else { self.cache.get(&paths(manifests)) }
    }

    /// The manifests as if they were one.
    pub async fn read(&self, manifests: &[ManifestRef]) -> Result<Arc<Manifest>> {
        if let [only] = manifests {
            return self.read_one(only.path.clone()).await;
        }
        let paths = paths(manifests);
        let merge = async {
            // A table that is written to often has mostly the manifests that it had at the last read.
            if let Some((last, earlier)) = paths.split_last()
                && let Some(earlier) = self.cache.get(earlier)
            {
                return Manifest::merge(&[&earlier, &*self.read_one(last.clone()).await?]).map(Arc::new);
            }
            let reads = futures::stream::iter(paths.clone()).map(|path| self.read_one(path));
            let parts: Vec<Arc<Manifest>> = reads.buffered(CONCURRENT_READS).try_collect().await?;
            Manifest::merge(&parts.iter().map(Arc::as_ref).collect::<Vec<_>>()).map(Arc::new)
        };
        self.cache.get_or_insert_async(&paths, merge).await
    }

    async fn read_one(&self, path: String) -> Result<Arc<Manifest>> {
        if let Some(held) = lock(&self.held).get(&path) {
            return Ok(Arc::clone(held));
        }
        self.cache.get_or_insert_async(&vec![path.clone()], self.fetch(&path)).await
    }

    async fn fetch(&self, path: &str) -> Result<Arc<Manifest>> {
        format::decode(&self.bucket.get(path).await?, &format!("manifest \"{path}\"")).map(Arc::new)
    }

    /// For one that will not be wanted again, and so should push no other out of the cache.
    pub async fn read_once(&self, path: String) -> Result<Arc<Manifest>> {
        match self.cache.peek(&vec![path.clone()]) {
            Some(cached) => Ok(cached),
            None => self.fetch(&path).await,
        }
    }

    pub async fn segment(&self, path: &str) -> Result<Arc<[Arc<Version>]>> {
        let read = async { format::decode(&self.bucket.get(path).await?, &format!("history \"{path}\"")) };
        self.segments.get_or_insert_async(path, read).await
    }
}

fn paths(manifests: &[ManifestRef]) -> Vec<String> {
    manifests.iter().map(|manifest| manifest.path.clone()).collect()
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
