//! Stages: what each may reach, and which files a path in one means.

use std::path::Path;
use std::sync::Arc;

use staddle_catalog::{
    Definition, Error, FileFormat, FileKind, Integration, Kind, Privilege, Result, S3Access, SqlType, Stage, bail,
    error,
};
use staddle_storage::iceberg::{IcebergTable, is_table};
use staddle_storage::stage::{Location, StagedFile};
use url::Url;

use super::scope::{Relation, Typed};
use super::{Binder, refuse};
use crate::parse::{StagePath, has_login};
use crate::resources::{Need, not_fetched, whole_path_pattern};

/// What a path in a stage gives to read.
pub struct DataFiles {
    pub location: Location,
    pub files: Vec<StagedFile>,
    pub format: FileFormat,
    /// The table whose current files they are.
    pub iceberg: Option<Arc<IcebergTable>>,
}

impl DataFiles {
    pub fn check_found(&self) -> Result<()> {
        if self.files.is_empty() && self.iceberg.is_none() {
            return Err(error!(UndefinedFile, "no files found at \"{}\"", self.location.url)
                .hint("LIST @stage shows what a stage holds. A PATTERN must match the whole path within the stage."));
        }
        Ok(())
    }
}

/// A statement's options replace all of the stage's but `TYPE`.
pub fn format_in(stage: &Stage, given: Option<&FileFormat>) -> FileFormat {
    let own = stage.format.clone().unwrap_or_default();
    let kind = own.kind;
    given.map_or(own, |given| FileFormat { kind: given.kind.or(kind), ..given.clone() })
}

fn matching(listing: &[StagedFile], stage: &Stage, pattern: Option<&str>) -> Result<Vec<StagedFile>> {
    let depth = folder_url(&stage.url)?.path().matches('/').count();
    let pattern = pattern.map(whole_path_pattern).transpose()?;
    let matches = |file: &&StagedFile| {
        let in_stage = file.path.splitn(depth, '/').last().unwrap_or_default();
        pattern.as_ref().is_none_or(|pattern| pattern.is_match(in_stage))
    };
    Ok(listing.iter().filter(matches).cloned().collect())
}

/// A stage's location must end with a slash, or `s3://shop/a` would reach `s3://shop/ab`.
pub fn folder_url(text: &str) -> Result<Url> {
    if has_login(text) {
        return Err(error!(InvalidParameterValue, "a location cannot have a user, a password or a port")
            .hint("Give them as the storage integration's CREDENTIALS and ENDPOINT."));
    }
    let url = Url::parse(&format!("{}/", text.strip_suffix('/').unwrap_or(text))).map_err(|cause| {
        error!(InvalidParameterValue, "invalid URL \"{text}\": {cause}")
            .hint("Use s3://bucket/prefix/, gs://bucket/prefix/, az://container/prefix/ or file:///path/.")
    })?;
    match url.scheme() {
        "s3" | "gs" | "gcs" | "az" | "azure" | "file" => Ok(url),
        other => Err(Error::unsupported(format_args!("a stage at \"{other}://\""))),
    }
}

/// For a local folder, with links followed as far as it exists: an unload makes the rest.
fn resolved(url: &Url) -> String {
    let local = url.to_file_path().ok().filter(|_| url.scheme() == "file");
    let real = local.as_deref().and_then(|path: &Path| {
        path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)))
    });
    let real = real.and_then(|path| Url::from_directory_path(path).ok());
    format!("{}/", real.as_ref().unwrap_or(url).as_str().trim_end_matches('/'))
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

    /// Where a path leads, for one who has `privilege` on its stage.
    pub(super) fn locate(&self, path: &StagePath, privilege: Privilege) -> Result<(Location, &'a Stage)> {
        let object = self.find(Kind::Stage, &path.stage)?;
        self.require(privilege, object)?;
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
        if !resolved(&url).starts_with(&resolved(&root)) {
            return Err(error!(InsufficientPrivilege, "a path cannot leave its stage")
                .detail(format!("A symbolic link takes \"{url}\" outside the stage's folder.")));
        }
        let keys = integration
            .and_then(|it| it.sealed_keys.as_ref())
            .map(|sealed| self.environment.host.unseal(sealed))
            .transpose()?;
        let access = S3Access { keys, ..integration.map(|integration| integration.access.clone()).unwrap_or_default() };
        Ok((Location { url, access }, stage))
    }

    fn listing(&mut self, location: &Location) -> Result<Arc<[StagedFile]>> {
        let Some(listing) = self.resources.listings.get(location.url.as_str()) else {
            self.needs.push(Need::Listing(location.clone()));
            return Err(not_fetched());
        };
        Ok(Arc::clone(listing))
    }

    pub(super) fn list(&mut self, path: &StagePath, pattern: Option<&str>) -> Result<Relation> {
        let row = |file: &StagedFile| {
            vec![Typed::text(file.url()), Typed::int8(file.bytes as i64), Typed::instant(file.modified_micros)]
        };
        let columns = [("name", SqlType::Text), ("size", SqlType::Int8), ("last_modified", SqlType::TimestampTz)];
        let (location, stage) = self.locate(path, Privilege::Usage)?;
        let rows = matching(&self.listing(&location)?, stage, pattern)?.iter().map(row).collect();
        self.rows(rows, columns.map(|(name, sql_type)| (name.into(), sql_type)).into())
    }

    /// The files that hold data. Markers and folders such as `_SUCCESS`, `.part.crc` and `_temporary` do not.
    pub(super) fn data_files(
        &mut self,
        path: &StagePath,
        pattern: Option<&str>,
        given: Option<&FileFormat>,
    ) -> Result<DataFiles> {
        let (location, stage) = self.locate(path, Privilege::Usage)?;
        let listing = self.listing(&location)?;
        if is_table(&location.url, &listing) {
            let format = FileFormat { kind: Some(FileKind::Parquet), ..FileFormat::default() };
            refuse([
                (pattern.is_some(), "PATTERN for an Iceberg table"),
                (given.is_some_and(|given| *given != format), "FILE_FORMAT for an Iceberg table"),
            ])?;
            let table = self.iceberg_table(&location, listing)?;
            let files = table.files.iter().map(|data| data.file.clone()).collect();
            return Ok(DataFiles { location, files, format, iceberg: Some(table) });
        }
        let mut files = matching(&listing, stage, pattern)?;
        let named_depth = location.url.path().split('/').filter(|segment| !segment.is_empty()).count();
        files.retain(|file| !file.path.split('/').skip(named_depth).any(|name| name.starts_with(['_', '.'])));
        Ok(DataFiles { location, files, format: format_in(stage, given), iceberg: None })
    }
}
