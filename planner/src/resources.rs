//! What binding needs from storage.
//!
//! The binder never waits. It notes what it lacks, that is fetched, and the statement is bound again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use regex::Regex;
use staddle_catalog::{Error, ManifestRef, ObjectId, Result, error};
use staddle_storage::manifest::Manifest;
use staddle_storage::stage::{FileDescription, Location, StageReader, StagedFile};

use crate::Environment;

const CONCURRENT_READS: usize = 16;

#[derive(Default)]
pub struct Resources {
    pub manifests: HashMap<ObjectId, Arc<Manifest>>,
    pub listings: HashMap<String, Arc<[StagedFile]>>,
    pub descriptions: HashMap<StagedFile, FileDescription>,
    /// For the objects that the statement creates.
    pub ids: Vec<ObjectId>,
    /// The names of the `WITH` queries that must be computed once for all their uses.
    pub shared: HashSet<String>,
}

pub enum Need {
    Manifest(ObjectId, Vec<ManifestRef>),
    Id,
    Sharing(String),
    Listing(Location),
    Descriptions(Location, Vec<StagedFile>),
}

impl Resources {
    pub async fn fetch(&mut self, needs: Vec<Need>, environment: &Environment<'_>) -> Result<()> {
        for need in needs {
            match need {
                Need::Manifest(table, references) => {
                    self.manifests.insert(table, environment.manifests.read(&references).await?);
                }
                Need::Id => self.ids.push((environment.new_id)().await?),
                Need::Sharing(name) => _ = self.shared.insert(name),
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
