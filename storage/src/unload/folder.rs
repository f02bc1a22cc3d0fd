//! The folder that an unload writes to: putting, streaming and removing its files.

use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStoreExt, WriteMultipart};
use staddle_catalog::{Error, Result};

use crate::bucket::{failure, local_path, object_path, sync};
use crate::stage::{Location, StageReader, StagedFile};

/// The least that S3 allows.
const PART_BYTES: usize = 5 << 20;
const PARTS_AT_ONCE: usize = 2;
const DELETES_AT_ONCE: usize = 16;

pub(super) struct Folder {
    reader: StageReader,
    path: Path,
    local: Option<PathBuf>,
    /// As a listing spells it: not percent-encoded, and with no slash at its end.
    pub url: String,
}

impl Folder {
    pub fn open(location: &Location) -> Result<Self> {
        let mut location = location.clone();
        let with_slash = format!("{}/", location.url.path().trim_end_matches('/'));
        location.url.set_path(&with_slash);
        let url = &location.url;
        let path = object_path(url)?;
        let local = (url.scheme() == "file").then(|| local_path(url)).transpose()?;
        let url = format!("{}://{}/{path}", url.scheme(), url.host_str().unwrap_or_default());
        Ok(Self { reader: StageReader::open(&location)?, path, local, url: url.trim_end_matches('/').into() })
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    fn path_of(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.path)).map_err(Error::internal)
    }

    pub async fn list(&self) -> Result<Vec<StagedFile>> {
        self.reader.list().await
    }

    /// The link to another folder that brought `file` into the listing, if one did. Such a file is not ours to
    /// remove, nor to name.
    pub fn link_above(&self, file: &StagedFile) -> Option<String> {
        let folder = self.local.as_ref()?.canonicalize().ok()?;
        let is_inside =
            |path: &str| PathBuf::from("/").join(path).canonicalize().is_ok_and(|real| real.starts_with(&folder));
        let parents = file.path.match_indices('/').map(|(end, _)| &file.path[..end]);
        let link =
            parents.filter(|parent| parent.len() > self.path.as_ref().len()).find(|parent| !is_inside(parent))?;
        Some(format!("{}{link}", file.root))
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let put = self.reader.store().put(&self.path_of(name)?, bytes.into()).await;
        put.map_err(|cause| failure("write", &self.url_of(name), cause))?;
        self.sync(name).await
    }

    pub async fn upload(&self, name: String) -> Result<Upload> {
        let url = self.url_of(&name);
        let parts = self.reader.store().put_multipart(&self.path_of(&name)?).await;
        let parts = parts.map_err(|cause| failure("write", &url, cause))?;
        Ok(Upload { parts: Some(WriteMultipart::new_with_chunk_size(parts, PART_BYTES)), name, url, bytes: 0 })
    }

    /// Returns once the file is visible and durable.
    pub async fn complete(&self, upload: &mut Upload) -> Result<()> {
        // A part that failed is noticed here, while dropping the upload still aborts it.
        upload.wait_for(0).await?;
        if let Some(parts) = upload.parts.take() {
            parts.finish().await.map_err(|cause| failure("write", &upload.url, cause))?;
        }
        self.sync(&upload.name).await
    }

    /// An overwrite is about to remove the old files.
    async fn sync(&self, name: &str) -> Result<()> {
        sync(self.local.clone(), name).await
    }

    pub async fn remove(&self, files: Vec<StagedFile>) -> Result<()> {
        let remove = |file: StagedFile| self.remove_one(file);
        futures::stream::iter(files).map(remove).buffer_unordered(DELETES_AT_ONCE).boxed().try_collect().await
    }

    async fn remove_one(&self, file: StagedFile) -> Result<()> {
        let path = Path::parse(&file.path).map_err(Error::internal)?;
        match self.reader.store().delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(failure("remove", &file.url(), cause)),
        }
    }
}

/// A file on its way, which nobody can see until it is completed.
pub(super) struct Upload {
    parts: Option<WriteMultipart>,
    name: String,
    pub url: String,
    pub bytes: u64,
}

impl Upload {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PART_BYTES) {
            self.wait_for(PARTS_AT_ONCE).await?;
            self.parts.iter_mut().for_each(|parts| parts.write(piece));
        }
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Until fewer than `limit` parts are in flight, or none.
    async fn wait_for(&mut self, limit: usize) -> Result<()> {
        let Some(parts) = &mut self.parts else { return Err(Error::internal("an upload was used after its end")) };
        parts.wait_for_capacity(limit).await.map_err(|cause| failure("write", &self.url, cause))
    }
}

/// S3 keeps an unfinished upload's parts, and charges for them, until it is told not to.
impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(parts), Ok(runtime)) = (self.parts.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(parts.abort());
        }
    }
}
