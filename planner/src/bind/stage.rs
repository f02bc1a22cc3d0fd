//! Stages: what each may reach, and which files a path in one means.

use datafusion::common::ScalarValue;
use staddle_catalog::{Definition, Error, FileFormat, Integration, Kind, Privilege, Result, SqlType, bail, error};
use staddle_storage::stage::{Location, StagedFile};
use url::Url;

use super::Binder;
use super::scope::{Relation, Typed};
use crate::parse::StagePath;
use crate::resources::{Need, not_fetched, whole_path_pattern};

/// A stage's location must end with a slash, or `s3://shop/a` would reach `s3://shop/ab`.
pub fn folder_url(text: &str) -> Result<Url> {
    let url = Url::parse(&format!("{}/", text.strip_suffix('/').unwrap_or(text))).map_err(|cause| {
        error!(InvalidParameterValue, "invalid URL \"{text}\": {cause}")
            .hint("Use s3://bucket/prefix/, gs://bucket/prefix/, az://container/prefix/ or file:///path/.")
    })?;
    match url.scheme() {
        "s3" | "gs" | "gcs" | "az" | "azure" | "file" => Ok(url),
        other => Err(Error::unsupported(format_args!("a stage at \"{other}://\""))),
    }
}

/// For a local folder, with links followed.
fn resolved(url: &Url) -> String {
    let real = url.to_file_path().ok().filter(|_| url.scheme() == "file").and_then(|path| path.canonicalize().ok());
    let real = real.and_then(|path| Url::from_directory_path(path).ok());
    format!("{}/", real.as_ref().unwrap_or(url).as_str().trim_end_matches('/'))
}

pub fn instant(micros: i64) -> Typed {
    Typed::literal(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())), SqlType::TimestampTz)
}

impl<'a> Binder<'a> {
    pub(super) fn check_reach(&self, url: &Url, integration: Option<&Integration>) -> Result<()> {
        let (reached, own) = (resolved(url), resolved(self.environment.storage_url));
        if reached.starts_with(&own) || own.starts_with(&reached) {
            return Err(error!(InsufficientPrivilege, "a stage cannot reach the warehouse's own storage")
                .detail(format!("\"{url}\" overlaps it.")));
        }
        let allows =
            |location: &String| folder_url(location).is_ok_and(|allowed| reached.starts_with(&resolved(&allowed)));
        match integration {
            Some(integration) if integration.allowed_locations.iter().any(allows) => Ok(()),
            Some(_) => {
                bail!(InsufficientPrivilege, "\"{url}\" is not among the storage integration's allowed locations")
            }
            None if url.scheme() == "file" => Ok(()),
            None => Err(error!(InvalidParameterValue, "a stage in a bucket needs a STORAGE_INTEGRATION")
                .hint("Make one with CREATE STORAGE INTEGRATION.")),
        }
    }

    /// The files at a path in a stage, and the stage's format.
    fn staged_files(
        &mut self,
        path: &StagePath,
        pattern: Option<&str>,
    ) -> Result<(Location, Vec<StagedFile>, FileFormat)> {
        let object = self.find(Kind::Stage, &path.stage)?;
        self.require(Privilege::Usage, object)?;
        let Definition::Stage(stage) = &object.definition else { return Err(Error::internal("not a stage")) };
        let (root, mut url) = (folder_url(&stage.url)?, folder_url(&stage.url)?);
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.path.trim_start_matches('/').split('/'));
        }
        if path.path.split('/').any(|segment| segment == "..") || !url.as_str().starts_with(root.as_str()) {
            bail!(InsufficientPrivilege, "a path cannot leave its stage");
        }
        let integration = stage.integration.and_then(|id| self.environment.catalog.get(id)?.as_integration());
        self.check_reach(&url, integration)?;
        let location =
            Location { url, access: integration.map(|integration| integration.access.clone()).unwrap_or_default() };
        let Some(listing) = self.resources.listings.get(location.url.as_str()) else {
            self.needs.push(Need::Listing(location));
            return Err(not_fetched());
        };
        let pattern = pattern.map(whole_path_pattern).transpose()?;
        let matches = |file: &&StagedFile| {
            let in_stage = file.path.splitn(root.path().matches('/').count(), '/').last().unwrap_or_default();
            pattern.as_ref().is_none_or(|pattern| pattern.is_match(in_stage))
        };
        Ok((location, listing.iter().filter(matches).cloned().collect(), stage.format.clone().unwrap_or_default()))
    }

    pub(super) fn list(&mut self, path: &StagePath, pattern: Option<&str>) -> Result<Relation> {
        let row = |file: &StagedFile| {
            vec![Typed::text(file.url()), Typed::int8(file.bytes as i64), instant(file.modified_micros)]
        };
        let columns = [("name", SqlType::Text), ("size", SqlType::Int8), ("last_modified", SqlType::TimestampTz)];
        let rows = self.staged_files(path, pattern)?.1.iter().map(row).collect();
        self.rows(rows, columns.map(|(name, sql_type)| (name.into(), sql_type)).into())
    }

    /// The files that hold data. Markers and folders such as `_SUCCESS`, `.part.crc` and `_temporary` do not.
    pub(super) fn data_files(
        &mut self,
        path: &StagePath,
        pattern: Option<&str>,
    ) -> Result<(Location, Vec<StagedFile>, FileFormat)> {
        let (location, mut files, format) = self.staged_files(path, pattern)?;
        let named_depth = location.url.path().split('/').filter(|segment| !segment.is_empty()).count();
        files.retain(|file| !file.path.split('/').skip(named_depth).any(|name| name.starts_with(['_', '.'])));
        if files.is_empty() {
            return Err(error!(UndefinedFile, "no files found at \"{}\"", location.url)
                .hint("LIST @stage shows what a stage holds."));
        }
        Ok((location, files, format))
    }
}
