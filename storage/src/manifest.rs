//! Manifests: the lists of files, with their statistics, that the catalog points to.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use staddle_catalog::{ColumnId, ManifestRef, ObjectId, Result, format};
use uuid::Uuid;

use crate::bucket::Bucket;
use crate::hash::HashRange;
use crate::sample::Sample;
use crate::sketch::Sketch;
use crate::stage::StagedFile;
use crate::stats::ColumnStats;

const CACHE_BYTES: u64 = 256 << 20;
const CONCURRENT_READS: usize = 16;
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MicroPartition {
    pub file: FileRef,
    pub columns: BTreeMap<ColumnId, ColumnStats>,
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
    pub columns: BTreeMap<ColumnId, ColumnSummary>,
    pub sample: Sample,
    /// The staged files that these rows were loaded from.
    pub loaded: Vec<StagedFile>,
}

impl Manifest {
    pub fn rows(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.file.rows).sum()
    }

    pub fn merge(parts: &[&Self]) -> Result<Self> {
        let mut merged = Self { sample: Sample::merge(parts.iter().map(|part| &part.sample))?, ..Self::default() };
        for part in parts {
            merged.partitions.extend_from_slice(&part.partitions);
            merged.loaded.extend_from_slice(&part.loaded);
            for (id, column) in &part.columns {
                let summary = merged.columns.entry(*id).or_default();
                summary.stats.merge(&column.stats);
                summary.distinct.merge(&column.distinct);
            }
        }
        Ok(merged)
    }
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Vec<String>, Arc<Manifest>> for ByMemory {
    fn weight(&self, _: &Vec<String>, manifest: &Arc<Manifest>) -> u64 {
        let sample = manifest.sample.rows().map_or(0, |rows| rows.get_array_memory_size());
        (sample + (manifest.partitions.len() * 128 + 1024) * (manifest.columns.len() + 1)) as u64
    }
}

/// Reads and writes manifests. They never change, so the cache is never invalidated.
pub struct Manifests {
    bucket: Arc<Bucket>,
    /// Holds single manifests, and the merged view of each table version.
    cache: Cache<Vec<String>, Arc<Manifest>, ByMemory>,
}

impl Manifests {
    pub fn new(bucket: Arc<Bucket>) -> Self {
        Self { bucket, cache: Cache::with_weighter(4096, CACHE_BYTES, ByMemory) }
    }

    pub async fn write(&self, table: ObjectId, manifest: Arc<Manifest>) -> Result<ManifestRef> {
        let path = format!("tables/{table}/{}.manifest", Uuid::now_v7().simple());
        self.bucket.put(&path, format::encode(&*manifest)?).await?;
        let files = manifest.partitions.len() as u64;
        self.cache.insert(vec![path.clone()], manifest);
        Ok(ManifestRef { path, files })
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
            let reads = futures::stream::iter(paths.clone()).map(|path| self.read_one(path));
            let parts: Vec<Arc<Manifest>> = reads.buffered(CONCURRENT_READS).try_collect().await?;
            Manifest::merge(&parts.iter().map(Arc::as_ref).collect::<Vec<_>>()).map(Arc::new)
        };
        self.cache.get_or_insert_async(&paths, merge).await
    }

    async fn read_one(&self, path: String) -> Result<Arc<Manifest>> {
        let read =
            async { format::decode(&self.bucket.get(&path).await?, &format!("manifest \"{path}\"")).map(Arc::new) };
        self.cache.get_or_insert_async(&vec![path.clone()], read).await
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
