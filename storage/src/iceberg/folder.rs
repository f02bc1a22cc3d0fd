//! A table's folder: which of its files is the current metadata, and which a recorded URL means.

use std::collections::HashMap;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use staddle_catalog::{Error, Result, error};
use url::Url;

use super::{MAX_METADATA_BYTES, VERSION_HINT, invalid, too_large};
use crate::bucket::{failure, object_path};
use crate::stage::{StageReader, StagedFile};

/// Whether `listing`, which is of `url` and has had no pattern applied, is an Iceberg table.
pub fn is_table(url: &Url, listing: &[StagedFile]) -> bool {
    object_path(url).is_ok_and(|folder| {
        listing.iter().filter_map(|file| below(folder.as_ref(), &file.path)).any(|name| metadata_stem(name).is_some())
    })
}

fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

/// Such as `v3` or `00003-<uuid>`.
fn metadata_stem(name: &str) -> Option<&str> {
    let name = name.strip_prefix("metadata/").filter(|name| !name.contains('/') && !name.starts_with('.'))?;
    Some(name.trim_end_matches(".gz").strip_suffix(".metadata.json")?.trim_end_matches(".gz"))
}

fn version(stem: &str) -> Option<u64> {
    stem.strip_prefix('v').or_else(|| Some(stem.split_once('-')?.0))?.parse().ok()
}

/// One spelling for `file:///a`, `file:/a` and `/a`, and for `s3://` and `s3a://`. Iceberg's URLs are not
/// percent-encoded: a `%2F` in one is in the file's name.
fn spelled(url: &str) -> String {
    let (scheme, rest) = url.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("file", url));
    format!("{}:{}", if matches!(scheme, "s3a" | "s3n") { "s3" } else { scheme }, rest.trim_matches('/'))
}

pub(super) struct Folder {
    url: String,
    /// Where the metadata says that the table is, which differs from `url` if the folder was copied.
    pub recorded: String,
    /// By their paths in the folder.
    files: HashMap<String, StagedFile>,
}

impl Folder {
    pub fn new(url: &Url, listing: &[StagedFile]) -> Result<Self> {
        let path = object_path(url)?;
        let files = listing.iter().filter_map(|file| Some((below(path.as_ref(), &file.path)?.into(), file.clone())));
        let url = listing.first().map_or_else(|| url.to_string(), |file| format!("{}{path}", file.root));
        Ok(Self { recorded: url.clone(), url, files: files.collect() })
    }

    pub async fn current_metadata(&self, reader: &StageReader) -> Result<&StagedFile> {
        let Some(file) = self.files.get(VERSION_HINT) else { return self.newest(|_| true) };
        let hint = fetch(reader, file).await?;
        let hint = String::from_utf8_lossy(&hint);
        let hint = hint.trim();
        match hint.parse::<u64>() {
            // Hadoop-style tables commit by making the next file, and only then try to update the hint.
            Ok(hinted) => self.newest(|stem| stem.starts_with('v') && version(stem) >= Some(hinted)),
            Err(_) => self.newest(|stem| hint.split('.').next() == Some(stem)),
        }
    }

    fn newest(&self, is_candidate: impl Fn(&str) -> bool) -> Result<&StagedFile> {
        let stems = self.files.iter().filter_map(|(name, file)| Some((metadata_stem(name)?, file)));
        let mut found: Vec<(Option<u64>, &StagedFile)> =
            stems.filter(|(stem, _)| is_candidate(stem)).map(|(stem, file)| (version(stem), file)).collect();
        found.sort_unstable_by_key(|&(version, file)| (version, &file.path));
        let undecided = |detail: String| {
            error!(ObjectNotInPrerequisiteState, "cannot tell the current version of Iceberg table \"{}\"", self.url)
                .detail(detail)
                .hint(format!("Write the name of the current metadata file in {VERSION_HINT}."))
        };
        match found[..] {
            [] => Err(undecided("No metadata file is the one that its version hint names.".into())),
            // Two first versions are a table that was dropped and made again. Two last ones raced to commit.
            [(left, one), (right, other), ..] | [.., (left, one), (right, other)] if left == right => {
                Err(undecided(format!("\"{}\" and \"{}\" have the same version.", one.url(), other.url())))
            }
            [.., (_, file)] => Ok(file),
        }
    }

    pub fn resolve(&self, url: &str) -> Result<&StagedFile> {
        let wanted = spelled(url);
        let name = [&self.url, &self.recorded].into_iter().find_map(|folder| below(&spelled(folder), &wanted));
        let Some(name) = name.filter(|name| name.split('/').all(|segment| segment != "..")) else {
            return Err(error!(
                InsufficientPrivilege,
                "Iceberg table \"{}\" names a file outside its folder", self.url
            )
            .detail(format!("The file is \"{url}\"."))
            .hint("Only a table whose files are all in its own folder can be read."));
        };
        self.files.get(name).ok_or_else(|| {
            error!(UndefinedFile, "Iceberg table \"{}\" lacks its file \"{name}\"", self.url)
                .hint("If the table is being written or copied, try again when that has finished.")
        })
    }
}

pub(super) async fn fetch(reader: &StageReader, file: &StagedFile) -> Result<Bytes> {
    let failed = |cause| failure("read", &file.url(), cause);
    let path = Path::parse(&file.path).map_err(Error::internal)?;
    let found = reader.store().get(&path).await.map_err(failed)?;
    if found.meta.size > MAX_METADATA_BYTES as u64 {
        return Err(too_large(&file.url()));
    }
    let bytes = found.bytes().await.map_err(failed)?;
    if bytes.is_empty() { Err(invalid(&file.url(), "It is empty.")) } else { Ok(bytes) }
}
