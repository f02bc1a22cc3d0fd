//! What binding needs from storage.
//!
//! The binder never waits. It notes what it lacks, that is fetched, and the statement is bound again.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use regex::Regex;
use staddle_catalog::{Error, ManifestRef, ObjectId, Result, error};
use staddle_storage::manifest::{Manifest, Manifests};
use staddle_storage::stage::{FileDescription, Location, StageReader, StagedFile};

const CONCURRENT_READS: usize = 16;

#[derive(Default)]
pub struct Resources {
    pub manifests: HashMap<ObjectId, Arc<Manifest>>,
    pub listings: HashMap<String, Arc<[StagedFile]>>,
    pub descriptions: HashMap<StagedFile, FileDescription>,
}

pub enum Need {
    Manifest(ObjectId, Vec<ManifestRef>),
    Listing(Location),
    Descriptions(Location, Vec<StagedFile>),
}

impl Resources {
    pub async fn fetch(&mut self, needs: Vec<Need>, manifests: &Manifests) -> Result<()> {
        for need in needs {
            match need {
                Need::Manifest(table, references) => {
                    self.manifests.insert(table, manifests.read(&references).await?);
                }
                Need::Listing(location) => {
                    self.listings.insert(location.url.to_string(), StageReader::open(&location)?.list().await?.into());
                }
                Need::Descriptions(location, files) => {
                    let reader = &StageReader::open(&location)?;
                    let describe =
                        |file| async move { reader.describe(&file).await.map(|description| (file, description)) };
                    let described: Vec<_> =
                        futures::stream::iter(files).map(describe).buffered(CONCURRENT_READS).try_collect().await?;
                    self.descriptions.extend(described);
                }
            }
        }
        Ok(())
    }
}

/// Stops binding until what is needed has been fetched. It never reaches a client.
pub fn not_fetched() -> Error {
    Error::internal("a stage was not listed")
}

/// A `PATTERN` must match a file's whole path.
pub fn whole_path_pattern(pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$"))
        .map_err(|cause| error!(InvalidRegularExpression, "invalid PATTERN \"{pattern}\"").detail(cause.to_string()))
}
