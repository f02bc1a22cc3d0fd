//! The warehouse's own storage: a local folder or an S3 prefix.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use staddle_catalog::{Error, Result, bail, error, format};
use url::Url;
use uuid::Uuid;

const OWNER_PATH: &str = "owner";

#[derive(Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    url: Url,
    /// Set for a local folder, whose writes object_store does not sync.
    folder: Option<PathBuf>,
}

/// Where S3 credentials may come from, besides the `AWS_*` variables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    KeysOnly,
    /// Also the role of the instance or pod, which is fetched from the cloud's metadata service.
    Cloud,
}

impl Bucket {
    /// `location` is `s3://bucket/prefix`, a `file://` URL or a path.
    pub fn open(location: &str, identity: Identity) -> Result<Self> {
        match Url::parse(location) {
            Ok(url) if url.scheme() == "s3" => Self::open_s3(url, identity),
            Ok(url) if url.scheme() == "file" => Self::open_folder(local_path(&url)?),
            Ok(url) => Err(Error::unsupported(format_args!("storage at \"{}://\"", url.scheme()))
                .hint("Use s3://bucket/prefix or a local folder.")),
            Err(_) => Self::open_folder(location.into()),
        }
    }

    fn open_folder(folder: PathBuf) -> Result<Self> {
        let unusable = |cause| error!(IoError, "cannot use folder \"{}\" for storage: {cause}", folder.display());
        let folder = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).map_err(unusable)?;
        let url = Url::from_directory_path(&folder).map_err(|()| Error::internal("a canonical path is absolute"))?;
        let store = LocalFileSystem::new_with_prefix(&folder).map_err(|cause| failure("open", url.as_str(), cause))?;
        Ok(Self { store: Arc::new(store), url, folder: Some(folder) })
    }

    fn open_s3(url: Url, identity: Identity) -> Result<Self> {
        let builder = AmazonS3Builder::from_env();
        if identity == Identity::KeysOnly && builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none() {
            return Err(error!(InvalidParameterValue, "no credentials for \"{url}\"")
                .hint("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass --cloud-identity."));
        }
        let store = PrefixStore::new(s3(builder, &url)?, object_path(&url)?);
        Ok(Self { store: Arc::new(store), url, folder: None })
    }

    pub fn is_remote(&self) -> bool {
        self.folder.is_none()
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Marks an unused bucket as a new warehouse's, and refuses any but its own to an existing one.
    pub async fn claim(&self, warehouse: Uuid, is_new: bool) -> Result<()> {
        match self.owner().await? {
            None if is_new => self.set_owner(warehouse).await,
            None => Err(error!(UndefinedFile, "storage \"{}\" does not hold this warehouse's tables", self.url)
                .hint("Start with the same --storage as when the data folder was made.")),
            Some(owner) if owner == warehouse => Ok(()),
            Some(_) => Err(self.taken()),
        }
    }

    pub fn taken(&self) -> Error {
        error!(ObjectInUse, "storage \"{}\" belongs to another warehouse", self.url).hint(
            "To join its coordinators, give --peers and an empty data folder. Otherwise start with the data folder \
                 that it was made with, or choose an empty location. Only if its catalog is lost, run staddle restore, \
                 which stops any cluster that still uses the storage.",
        )
    }

    pub async fn set_owner(&self, warehouse: Uuid) -> Result<()> {
        self.put(OWNER_PATH, format::encode(&warehouse)?).await
    }

    /// The paths of the files in a folder, in order.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(Some(&Path::from(folder))).await;
        let files = listing.map_err(|cause| self.failure("list", folder, cause))?.objects;
        let mut paths: Vec<String> = files.into_iter().map(|file| file.location.into()).collect();
        paths.sort();
        Ok(paths)
    }

    pub async fn owner(&self) -> Result<Option<Uuid>> {
        match self.get(OWNER_PATH).await {
            Ok(bytes) => format::decode(&bytes, "the bucket's owner file").map(Some),
            Err(error) if error.state == staddle_catalog::SqlState::UndefinedFile => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns once the file is durable.
    pub async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.store.put(&Path::from(path), bytes.into()).await.map_err(|cause| self.failure("write", path, cause))?;
        sync(self.folder.clone(), path).await
    }

    /// The paths of the files in a folder and those under it.
    pub async fn list_all(&self, folder: &str) -> Result<Vec<String>> {
        // object_store hides what a crash has left of an upload to a local folder.
        if let Some((root, folder)) = self.folder.clone().map(|root| (root.clone(), root.join(folder))) {
            let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
            let paths = files.filter_map(move |it| Some(it.path().strip_prefix(&root).ok()?.to_str()?.to_owned()));
            return tokio::task::spawn_blocking(|| paths.collect()).await.map_err(Error::internal);
        }
        let paths = self.store.list(Some(&Path::from(folder))).map_ok(|file| String::from(file.location));
        paths.try_collect().await.map_err(|cause| self.failure("list", folder, cause))
    }

    /// One that has gone already is no error.
    pub async fn delete_all(&self, mut paths: Vec<String>) -> Result<()> {
        if let Some(root) = &self.folder {
            for unfinished in paths.extract_if(.., |path| path.contains('#')).collect::<Vec<_>>() {
                let _ = tokio::fs::remove_file(root.join(unfinished)).await;
            }
        }
        let paths = futures::stream::iter(paths).map(|path| Ok(Path::from(path))).boxed();
        let mut outcomes = self.store.delete_stream(paths);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(self.failure("delete", "", cause)),
            }
        }
        Ok(())
    }

    /// Only for files that no table has ever listed.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.store.delete(&Path::from(path)).await.map_err(|cause| self.failure("delete", path, cause))
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        let read = async { self.store.get(&Path::from(path)).await?.bytes().await };
        read.await.map_err(|cause| self.failure("read", path, cause))
    }

    pub async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.store.get_ranges(&Path::from(path), ranges).await.map_err(|cause| self.failure("read", path, cause))
    }

    fn failure(&self, action: &str, path: &str, cause: object_store::Error) -> Error {
        failure(action, &format!("{}/{path}", self.url.as_str().trim_end_matches('/')), cause)
    }
}

/// Makes a file durable if it is in a local `folder`, which object_store does not do.
pub(crate) async fn sync(folder: Option<PathBuf>, path: &str) -> Result<()> {
    let Some(folder) = folder else { return Ok(()) };
    let file = folder.join(path);
    let sync = move || {
        let mut written = file.ancestors().take_while(|ancestor| ancestor.starts_with(&folder));
        written.try_for_each(|ancestor| std::fs::File::open(ancestor)?.sync_all())
    };
    let synced = tokio::task::spawn_blocking(sync).await.map_err(Error::internal)?;
    synced.map_err(|cause| error!(IoError, "could not sync \"{path}\": {cause}"))
}

/// Gives up within seconds, so that an unreachable bucket is an error and not a hang.
pub(crate) fn retries() -> RetryConfig {
    RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() }
}

pub(crate) fn bucket_name(url: &Url) -> Result<&str> {
    let Some(bucket) = url.host_str() else { bail!(InvalidParameterValue, "\"{url}\" names no bucket") };
    Ok(bucket)
}

pub(crate) fn s3(builder: AmazonS3Builder, url: &Url) -> Result<impl ObjectStore + use<>> {
    let builder = builder.with_bucket_name(bucket_name(url)?).with_retry(retries());
    builder.build().map_err(|cause| failure("open", url.as_str(), cause))
}

pub(crate) fn object_path(url: &Url) -> Result<Path> {
    Path::from_url_path(url.path())
        .map_err(|cause| error!(InvalidParameterValue, "invalid location \"{url}\": {cause}"))
}

pub(crate) fn local_path(url: &Url) -> Result<PathBuf> {
    url.to_file_path().map_err(|()| {
        error!(InvalidParameterValue, "invalid location \"{url}\"").hint("A local folder is written file:///path/.")
    })
}

pub(crate) fn failure(action: &str, location: &str, cause: object_store::Error) -> Error {
    match cause {
        object_store::Error::NotFound { .. } => error!(UndefinedFile, "could not {action} \"{location}\": not found"),
        cause => error!(IoError, "could not {action} \"{location}\"").detail(cause.to_string()),
    }
}
