//! Copies of the catalog in the bucket, from which a lost one is rebuilt.
//!
//! Each is the whole catalog, named by its version, so a deposed leader's late copy hides no newer one. A restore
//! gives the bucket a new owner, and a coordinator that sees this stops.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, Instant};

use staddle_catalog::{Catalog, Error, Result, bail, error, format};
use staddle_consensus::{Origin, Transport};
use staddle_storage::bucket::Bucket;
use uuid::Uuid;

use crate::metadata::Metadata;
use crate::{CATALOG_FILE, Coordinator, NO_ADDRESS};

const FOLDER: &str = "catalog";
const COPIES_KEPT: usize = 3;
const COPY_INTERVAL: Duration = Duration::from_secs(1);
/// A large catalog is copied less often, so that copying takes no more than one part in this many of the time.
const REST_PER_COPY: u32 = 5;
const OWNER_INTERVAL: Duration = Duration::from_secs(2);
/// For the old cluster to notice its loss and make its last copy.
const FENCE_WAIT: Duration = Duration::from_secs(5);

/// They sort by version.
fn copy_path(version: u64) -> String {
    format!("{FOLDER}/{version:020}")
}

impl Coordinator {
    pub(crate) async fn keep_copying_catalog(&self) -> Infallible {
        let (mut copied, mut pause) = (None, Duration::ZERO);
        loop {
            tokio::time::sleep(pause).await;
            let (version, started) = (Some(self.metadata.latest().version()), Instant::now());
            if self.metadata.is_leader() && version != copied {
                match self.copy_catalog().await {
                    Ok(()) => copied = version,
                    Err(error) => tracing::warn!(%error, "the catalog was not copied to the bucket"),
                }
            }
            pause = (started.elapsed() * REST_PER_COPY).clamp(COPY_INTERVAL, 10 * COPY_INTERVAL);
        }
    }

    pub(crate) async fn copy_catalog(&self) -> Result<()> {
        let catalog = self.metadata.latest();
        let path = copy_path(catalog.version());
        let encoded = tokio::task::spawn_blocking(move || format::encode(&*catalog));
        self.bucket.put(&path, encoded.await.map_err(Error::internal)??).await?;
        self.bucket.delete_all(self.bucket.list(FOLDER).await?.into_iter().rev().skip(COPIES_KEPT).collect()).await
    }

    /// Leaves no copy that could refer to a file which this version of the catalog does not.
    pub(crate) async fn drop_copies_before(&self, version: u64) -> Result<()> {
        self.copy_catalog().await?;
        let (copies, first_kept) = (self.bucket.list(FOLDER).await?, copy_path(version));
        self.bucket.delete_all(copies.into_iter().filter(|path| *path < first_kept).collect()).await
    }

    /// Catches up, and refuses a catalog that is then behind the bucket's copy, as one from a disk's snapshot is. Its
    /// collector would delete every file written since.
    pub(crate) async fn catch_up_with_copies(&self) -> Result<()> {
        let newest = self.bucket.list(FOLDER).await?.pop();
        self.metadata.catch_up().await?;
        if newest <= Some(copy_path(self.metadata.latest().version())) {
            return Ok(());
        }
        let copy = newest_copy(&self.bucket).await?;
        self.metadata.catch_up().await?;
        let (own, copied) = (self.metadata.latest().version(), copy.version());
        if copy.identity() != Some(self.identity) || copied <= own {
            return Ok(());
        }
        Err(error!(ObjectNotInPrerequisiteState, "the data folder is older than storage \"{}\"", self.bucket.url())
            .detail(format!("Its catalog is at version {own}, and the storage has a copy of version {copied}."))
            .hint("Start with the current data folder. If that is lost, run staddle restore into an empty one."))
    }

    /// Returns when a restore has given the bucket to another cluster.
    pub(crate) async fn lose_bucket(&self) -> Error {
        loop {
            tokio::time::sleep(OWNER_INTERVAL).await;
            if self.bucket.owner().await.is_ok_and(|owner| owner.is_some_and(|owner| owner != self.identity)) {
                // So that the restore has all that was acknowledged here.
                let _ = self.copy_catalog().await;
                return error!(ObjectInUse, "storage \"{}\" has been restored into another cluster", self.bucket.url());
            }
        }
    }
}

struct Alone;

impl Transport for Alone {
    fn send(&self, _: &str, _: Vec<u8>) {}
}

/// Passes over a copy that a crash has cut short.
async fn newest_copy(bucket: &Bucket) -> Result<Catalog> {
    let mut failure = error!(UndefinedFile, "storage \"{}\" has no copy of a catalog", bucket.url());
    for path in bucket.list(FOLDER).await?.iter().rev() {
        match format::decode(&bucket.get(path).await?, "the bucket's copy of the catalog") {
            Err(error) if error.state == staddle_catalog::SqlState::DataCorrupted => failure = error,
            decoded => return decoded,
        }
    }
    Err(failure)
}

/// Makes a catalog in `folder` from the bucket's newest copy. Gives how many tables it has.
pub async fn restore(folder: &Path, bucket: &Bucket) -> Result<usize> {
    let path = folder.join(CATALOG_FILE);
    if path.exists() {
        bail!(ObjectInUse, "\"{}\" already has a catalog", folder.display());
    }
    // Nothing is fenced unless there is something to restore.
    newest_copy(bucket).await?;
    let identity = Uuid::new_v4();
    bucket.set_owner(identity).await?;
    tokio::time::sleep(FENCE_WAIT).await;
    let catalog = newest_copy(bucket).await?.with_identity(identity);
    let tables = catalog.objects().filter(|object| object.as_table().is_some() && !object.is_journal()).count();
    Metadata::open(&path, NO_ADDRESS, Origin::Found, catalog, Alone).map(|_| tables)
}
