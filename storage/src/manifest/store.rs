//! Where manifests are kept: in the bucket, behind a cache, or in memory for an open transaction.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, TryStreamExt};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use staddle_catalog::{ManifestRef, Result, Version, format};
use uuid::Uuid;

use super::Manifest;
use crate::bucket::Bucket;
use crate::deletion::Deletions;
use crate::stage::Load;
use crate::types::used_bytes;

const CACHE_BYTES: u64 = 512 << 20;
const CONCURRENT_READS: usize = 16;
const CACHED_SEGMENTS: usize = 256;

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
