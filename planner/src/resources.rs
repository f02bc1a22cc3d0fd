//! What binding needs from storage.
//!
//! The binder never waits. It notes what it lacks, that is fetched, and the statement is bound again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use regex::Regex;
use staddle_catalog::{Error, FileFormat, ManifestRef, ObjectId, Result, Version, error};
use staddle_engine::load::{Description, Target, describe};
use staddle_storage::iceberg::IcebergTable;
use staddle_storage::manifest::Manifest;
use staddle_storage::stage::{Location, StageReader, StagedFile};

use crate::Environment;

const CONCURRENT_READS: usize = 32;
/// How much of each text file is looked at, and of all together. At least one batch of each is.
const SAMPLE_BYTES: u64 = 4 << 20;
const ALL_SAMPLES_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct Resources {
    pub manifests: HashMap<Vec<ManifestRef>, Arc<Manifest>>,
    pub segments: HashMap<String, Arc<[Arc<Version>]>>,
    pub listings: HashMap<String, Arc<[StagedFile]>>,
    pub iceberg_tables: HashMap<String, Arc<IcebergTable>>,
    pub descriptions: HashMap<FileFormat, HashMap<StagedFile, Arc<Description>>>,
    pub checksums: HashMap<StagedFile, u64>,
    /// For the objects that the statement creates.
    pub ids: Vec<ObjectId>,
    /// The names of the `WITH` queries that must be computed once for all their uses.
    pub shared: HashSet<String>,
}

pub enum Need {
    Manifest(Vec<ManifestRef>),
    Segment(String),
    Id,
    Sharing(String),
    Listing(Location),
    IcebergTable(Location, Arc<[StagedFile]>),
    Descriptions(Location, Vec<StagedFile>, FileFormat, Arc<[Target]>),
    Checksums(Location, Vec<StagedFile>),
}

impl Resources {
    pub async fn fetch(&mut self, needs: Vec<Need>, environment: &Environment<'_>) -> Result<()> {
        // Side by side, since each may be a round trip to the bucket.
        let lists =
            needs.iter().filter_map(|need| if let Need::Manifest(list) = need { Some(list.clone()) } else { None });
        let read = |list: Vec<ManifestRef>| async { environment.manifests.read(&list).await.map(|read| (list, read)) };
        let reads = futures::stream::iter(Vec::from_iter(lists)).map(read).buffer_unordered(CONCURRENT_READS).boxed();
        self.manifests.extend(reads.try_collect::<Vec<_>>().await?);
        for need in needs {
            match need {
                Need::Manifest(_) => {}
                Need::Segment(path) => {
                    let segment = environment.manifests.segment(&path).await?;
                    self.segments.insert(path, segment);
                }
                Need::Id => self.ids.push(environment.host.new_id().await?),
                Need::Sharing(name) => _ = self.shared.insert(name),
                Need::Listing(location) => {
                    let files = StageReader::open(&location)?.list_contained().await?;
                    self.listings.insert(location.url.to_string(), files.into());
                }
                Need::IcebergTable(location, listing) => {
                    let table = IcebergTable::read(&location, &listing).boxed().await?;
                    self.iceberg_tables.insert(location.url.to_string(), Arc::new(table));
                }
                Need::Descriptions(location, files, format, table) => {
                    let (reader, shared) = (Arc::new(StageReader::open(&location)?), Arc::new(format.clone()));
                    let bytes = SAMPLE_BYTES.min(ALL_SAMPLES_BYTES / files.len().max(1) as u64);
                    let look = move |file: StagedFile| {
                        describe(Arc::clone(&reader), file.clone(), Arc::clone(&shared), Arc::clone(&table), bytes)
                            .map_ok(move |description| (file, Arc::new(description)))
                    };
                    let described = futures::stream::iter(files).map(look).buffered(CONCURRENT_READS).boxed();
                    let described: Vec<_> = described.try_collect().await?;
                    self.descriptions.entry(format).or_default().extend(described);
                }
                Need::Checksums(location, files) => {
                    let reader = &StageReader::open(&location)?;
                    let sum =
                        |file: StagedFile| async move { reader.cached_checksum(&file).await.map(|sum| (file, sum)) };
                    let sums = futures::stream::iter(files).map(sum).buffered(CONCURRENT_READS).boxed();
                    self.checksums.extend(sums.try_collect::<Vec<_>>().await?);
                }
            }
        }
        Ok(())
    }
}

/// Stops binding until what is needed has been fetched. It never reaches a client.
pub fn not_fetched() -> Error {
    Error::internal("something that binding needs was not fetched")
}

/// A `PATTERN` must match a file's whole path.
pub fn whole_path_pattern(pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$"))
        .map_err(|cause| error!(InvalidRegularExpression, "invalid PATTERN \"{pattern}\"").detail(cause.to_string()))
}
