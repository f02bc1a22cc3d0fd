//! Reading from stages: `LIST`, `SELECT ... FROM @stage` and `COPY INTO`.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use staddle_catalog::{
    Column, Definition, Error, FileFormat, Integration, Kind, Privilege, Result, SqlType, bail, error,
};
use staddle_engine::functions::cast::{self, Context};
use staddle_storage::stage::{FileDescription, Location, StagedFile};
use url::Url;

use super::Binder;
use super::scope::{Named, Relation, Scope, Typed};
use super::write::table_of;
use crate::parse::{CopyInto, StagePath};
use crate::plans::{self, column, single_row};
use crate::resources::{Need, not_fetched, whole_path_pattern};
use crate::source::Origin;
use crate::{Step, Write};

/// A stage's location must end with a slash, or `s3://shop/a` would reach `s3://shop/ab`.
pub fn folder_url(text: &str) -> Result<Url> {
    let url = Url::parse(&format!("{}/", text.strip_suffix('/').unwrap_or(text))).map_err(|cause| {
        error!(InvalidParameterValue, "invalid URL \"{text}\": {cause}")
            .hint("Use s3://bucket/prefix/ or file:///path/.")
    })?;
    match url.scheme() {
        "s3" | "file" => Ok(url),
        other => Err(Error::unsupported(format_args!("a stage at \"{other}://\""))),
    }
}

/// For a local folder, with links followed.
fn resolved(url: &Url) -> String {
    let real = url.to_file_path().ok().filter(|_| url.scheme() == "file").and_then(|path| path.canonicalize().ok());
    let real = real.and_then(|path| Url::from_directory_path(path).ok());
    format!("{}/", real.as_ref().unwrap_or(url).as_str().trim_end_matches('/'))
}

type Described = Vec<(StagedFile, FileDescription)>;

/// A column whose values are in folder names, as in `year=2030/`, must not be loaded as its default.
fn refuse_folder_columns(files: &Described, columns: &[Column]) -> Result<()> {
    let is_in_file = |name: &str| files[0].1.columns.iter().any(|(other, _)| other.eq_ignore_ascii_case(name));
    let folders = files.iter().flat_map(|(file, _)| file.path.split('/'));
    let mut names = folders.filter_map(|folder| Some(folder.split_once('=')?.0));
    match names.find(|name| !is_in_file(name) && columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))) {
        Some(name) => Err(Error::unsupported(format_args!("taking column \"{name}\" from folder names"))
            .hint("Load each folder with INSERT INTO ... SELECT, giving the column's value.")),
        None => Ok(()),
    }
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
            None => Err(error!(InvalidParameterValue, "a stage on S3 needs a STORAGE_INTEGRATION")
                .hint("Make one with CREATE STORAGE INTEGRATION.")),
        }
    }

    /// The files at a path in a stage, and the stage's format.
    fn staged_files(
        &mut self,
        path: &StagePath,
        pattern: Option<&str>,
    ) -> Result<(Location, Vec<StagedFile>, Option<FileFormat>)> {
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
        Ok((location, listing.iter().filter(matches).cloned().collect(), stage.format))
    }

    pub(super) fn list(&mut self, path: &StagePath, pattern: Option<&str>) -> Result<Relation> {
        let row = |file: &StagedFile| {
            let modified = ScalarValue::TimestampMicrosecond(Some(file.modified_micros), Some("UTC".into()));
            vec![
                Typed::text(file.url()),
                Typed::int8(file.bytes as i64),
                Typed::literal(modified, SqlType::TimestampTz),
            ]
        };
        let columns = [("name", SqlType::Text), ("size", SqlType::Int8), ("last_modified", SqlType::TimestampTz)];
        let rows = self.staged_files(path, pattern)?.1.iter().map(row).collect();
        self.rows(rows, columns.map(|(name, sql_type)| (name.into(), sql_type)).into())
    }

    /// The files that hold data. Markers and folders such as `_SUCCESS`, `.part.crc` and `_temporary` do not.
    fn data_files(
        &mut self,
        path: &StagePath,
        pattern: Option<&str>,
        format: Option<FileFormat>,
    ) -> Result<(Location, Vec<StagedFile>)> {
        let (location, mut files, stage_format) = self.staged_files(path, pattern)?;
        let named_depth = location.url.path().split('/').filter(|segment| !segment.is_empty()).count();
        files.retain(|file| !file.path.split('/').skip(named_depth).any(|name| name.starts_with(['_', '.'])));
        if files.is_empty() {
            return Err(error!(UndefinedFile, "no files found at \"{}\"", location.url)
                .hint("LIST @stage shows what a stage holds."));
        }
        let is_parquet = |file: &&StagedFile| {
            [".parquet", ".parq", ".pq"].iter().any(|ending| file.path.to_ascii_lowercase().ends_with(ending))
        };
        match files.iter().find(|file| format.or(stage_format).is_none() && !is_parquet(file)) {
            Some(other) => Err(Error::unsupported(format_args!("the format of \"{}\"", other.url())).hint(
                "Stages read Parquet. Pick files with PATTERN, or set FILE_FORMAT = (TYPE = 'PARQUET') if this is one.",
            )),
            None => Ok((location, files)),
        }
    }

    /// The files, in groups that have the same columns.
    fn describe(&mut self, location: &Location, files: Vec<StagedFile>) -> Result<Vec<Described>> {
        let mut groups: Vec<Described> = Vec::new();
        for file in &files {
            let Some(description) = self.resources.descriptions.get(file) else {
                self.needs.push(Need::Descriptions(location.clone(), files));
                return Err(not_fetched());
            };
            let described = (file.clone(), description.clone());
            match groups.iter_mut().find(|group| group[0].1.columns == description.columns) {
                Some(group) => group.push(described),
                None => groups.push(vec![described]),
            }
        }
        Ok(groups)
    }

    /// Names are folded to lower case, as they would be in SQL, unless two would then be the same.
    fn scan_files(&mut self, location: &Location, files: Described, path: &StagePath) -> Result<Relation> {
        let columns = files[0].1.columns.clone();
        let mut named = Vec::new();
        for (name, sql_type) in &columns {
            let is_unique = columns.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name)).count() == 1;
            let name = if is_unique { name.to_ascii_lowercase() } else { name.clone() };
            let value = Typed::new(column(self.fresh_name(&format!("{name}#"))), sql_type.unwrap_or(SqlType::Text));
            named.push(Named::new(&name, value));
        }
        let label = format!("@{}/{}", path.stage.join("."), path.path);
        let mut rows = self.scan(Origin::Stage { location: location.clone(), files, label }, named, false)?;
        for (named, _) in rows.scope.0.iter_mut().zip(&columns).filter(|(_, (_, sql_type))| sql_type.is_none()) {
            named.value = Typed::untyped(None);
        }
        Ok(rows)
    }

    /// Columns are matched across files by name, and are NULL in a file that lacks them.
    pub(super) fn staged_rows(&mut self, path: &StagePath) -> Result<Relation> {
        let (location, files) = self.data_files(path, None, None)?;
        let groups = self.describe(&location, files)?.into_iter().map(|files| self.scan_files(&location, files, path));
        let mut groups: Vec<Relation> = groups.collect::<Result<_>>()?;
        if groups.len() == 1 {
            return Ok(groups.remove(0));
        }
        let mut seen = HashSet::new();
        let names: Vec<String> = groups
            .iter()
            .flat_map(|group| &group.scope.0)
            .map(|named| named.name.clone())
            .filter(|name| seen.insert(name.clone()))
            .collect();
        for group in &mut groups {
            let find = |name: &String| {
                Ok(group.scope.find(&[], name)?.cloned().unwrap_or_else(|| Named::new(name, Typed::untyped(None))))
            };
            group.scope = Scope(names.iter().map(find).collect::<Result<_>>()?);
        }
        self.union(groups)
    }

    pub(super) fn copy_into(&mut self, copy: &CopyInto) -> Result<()> {
        let object = &self.written_table(&copy.table, &[Privilege::Insert])?;
        let (columns, manifest) = (&table_of(object)?.columns, self.manifest(object));
        let (location, mut files) = self.data_files(&copy.source, copy.pattern.as_deref(), copy.format)?;
        let loaded: HashSet<&StagedFile> = manifest.loaded.iter().collect();
        files.retain(|file| copy.force || !loaded.contains(file));
        let (mut staged, mut inputs) = (Vec::new(), Vec::new());
        for files in self.describe(&location, files)? {
            staged.extend(
                files.iter().map(|(file, description)| {
                    (file.clone(), description.row_groups.iter().map(|group| group.0).sum())
                }),
            );
            refuse_folder_columns(&files, columns)?;
            let url = files[0].0.url();
            let source = self.scan_files(&location, files, &copy.source)?;
            inputs.push(
                self.match_columns(source, columns).map_err(|error| error.context(format!("loading \"{url}\"")))?,
            );
        }
        staged.sort_by(|left: &(StagedFile, u64), right| left.0.path.cmp(&right.0.path));
        let write = if inputs.is_empty() {
            let nothing = plans::filter(single_row(), vec![datafusion::logical_expr::lit(false)])?;
            self.load(object, Relation { plan: nothing, scope: Scope::default() }, Vec::new())?
        } else {
            let source = self.union(inputs)?;
            self.load(object, source, columns.clone())?
        };
        self.steps.push(Step::Write(Box::new(Write { staged, ..write })));
        Ok(())
    }

    /// A value for each of the table's columns. Nothing in the file may be dropped or rounded to a whole number.
    fn match_columns(&mut self, mut source: Relation, columns: &[Column]) -> Result<Relation> {
        let mut unmatched = std::mem::take(&mut source.scope.0);
        for target in columns {
            let exact = unmatched.iter().position(|named| named.name == target.name);
            let value = match exact
                .or_else(|| unmatched.iter().position(|named| named.name.eq_ignore_ascii_case(&target.name)))
            {
                Some(position) => {
                    let mut value = unmatched.remove(position).value;
                    if target.sql_type.is_integer() && value.sql_type.is_number() && !value.sql_type.is_integer() {
                        value = self.call("$whole", vec![value, Typed::text(&target.name)])?;
                    }
                    if value.sql_type.is_text() {
                        self.convert(value, target.sql_type, Context::Explicit, cast::ASSIGNMENT)?
                    } else {
                        self.assign(value, target)?
                    }
                }
                None => self.default_of(target)?,
            };
            source.scope.0.push(Named::new(&target.name, value));
        }
        source.plan =
            self.attach_draws(source.plan, &plans::columns_in(source.scope.0.iter().map(|named| &named.value.expr)))?;
        match unmatched.first() {
            Some(extra) => {
                Err(error!(UndefinedColumn, "the file has a column \"{}\" that the table lacks", extra.name)
                    .hint("To load only some columns, use INSERT INTO ... SELECT ... FROM @stage."))
            }
            None => Ok(source),
        }
    }
}
