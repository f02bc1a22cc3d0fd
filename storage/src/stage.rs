//! Files outside the warehouse: listing them, and reading them as bytes or as Parquet.

mod checksum;
mod cloud;
mod columnar;
mod history;
mod nested;
mod stream;

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result, S3Access, bail};
use url::Url;

pub use self::columnar::{FileDescription, plain_type};
pub use self::history::{Load, PartReport, Rejection, Tally};
pub use self::stream::{Input, inflate, read_failure};
use crate::bucket::{failure, local_path, object_path};

/// A file or folder, and how to reach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    pub url: Url,
    pub access: S3Access,
}

impl Location {
    /// `path` must be absolute.
    pub fn local(path: &std::path::Path) -> Result<Self> {
        let url = Url::from_file_path(path).map_err(|()| Error::internal("a relative path"))?;
        Ok(Self { url, access: S3Access::default() })
    }
}

/// Two are equal if they are the same content at the same place.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StagedFile {
    /// Scheme and bucket, such as `s3://shop/`.
    pub root: String,
    pub path: String,
    pub bytes: u64,
    pub modified_micros: i64,
    pub etag: Option<String>,
}

impl StagedFile {
    pub fn url(&self) -> String {
        format!("{}{}", self.root, self.path)
    }

    fn is_local(&self) -> bool {
        self.root.starts_with("file:")
    }

    /// What tells whether it has been loaded. The same bytes uploaded again keep their tag, though not their time.
    pub fn content(&self) -> (&str, &str, u64, Result<&str, i64>) {
        // A local file's tag has its inode in it, which changes when the folder is moved or restored.
        let tag = self.etag.as_deref().filter(|_| !self.is_local());
        (&self.root, &self.path, self.bytes, tag.map(|tag| tag.trim_matches('"')).ok_or(self.modified_micros))
    }

    fn check_unchanged(&self, current: &ObjectMeta) -> Result<()> {
        // Azure quotes a tag in a header, and not in a listing.
        let [then, now] = [&self.etag, &current.e_tag].map(|tag| tag.as_deref().map(|tag| tag.trim_matches('"')));
        if current.size != self.bytes || then != now {
            bail!(IoError, "\"{}\" changed while it was being read", self.url());
        }
        Ok(())
    }
}

pub struct StageReader {
    store: Arc<dyn ObjectStore>,
    url: Url,
}

impl StageReader {
    pub fn open(location: &Location) -> Result<Self> {
        Ok(Self { store: cloud::connect(location)?, url: location.url.clone() })
    }

    pub(crate) fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// As [`Self::list`], without the files that a symbolic link brings in from outside the location.
    pub async fn list_contained(&self) -> Result<Vec<StagedFile>> {
        let mut files = self.list().await?;
        if self.url.scheme() != "file" {
            return Ok(files);
        }
        let named = local_path(&self.url)?;
        let contained = move || {
            let Ok(named) = named.canonicalize() else { return Vec::new() };
            let root = std::path::Path::new("/");
            files.retain(|file| root.join(&file.path).canonicalize().is_ok_and(|real| real.starts_with(&named)));
            files
        };
        tokio::task::spawn_blocking(contained).await.map_err(Error::internal)
    }

    /// The file at the location, or else every file below it, in order of name. It follows links wherever they lead.
    pub async fn list(&self) -> Result<Vec<StagedFile>> {
        let path = object_path(&self.url)?;
        let failed = |cause| failure("list", self.url.as_str(), cause);
        let names_file = !self.url.path().ends_with('/') && !path.as_ref().is_empty();
        let found: Vec<ObjectMeta> = match if names_file { Some(self.store.head(&path).await) } else { None } {
            Some(Ok(file)) => vec![file],
            None | Some(Err(object_store::Error::NotFound { .. })) => {
                self.store.list(Some(&path)).try_collect().await.map_err(failed)?
            }
            Some(Err(cause)) => return Err(failed(cause)),
        };
        let root = format!("{}://{}/", self.url.scheme(), self.url.host_str().unwrap_or_default());
        let describe = |file: ObjectMeta| StagedFile {
            root: root.clone(),
            path: file.location.into(),
            bytes: file.size,
            modified_micros: file.last_modified.timestamp_micros(),
            etag: file.e_tag,
        };
        let mut files: Vec<StagedFile> = found.into_iter().map(describe).collect();
        files.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        Ok(files)
    }
}
