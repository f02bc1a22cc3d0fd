//! Staged files as rows: `SELECT ... FROM @stage`, and the scans under `COPY INTO`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use staddle_catalog::{FileFormat, Result, SqlType, bail};
use staddle_engine::load::{Description, Field, Purpose, Target, common_columns, folder_type, folder_values};
use staddle_storage::stage::{Location, StagedFile};

use super::Binder;
use super::scope::{Named, Relation, Scope, Typed};
use super::stage::DataFiles;
use crate::parse::StagePath;
use crate::resources::{Need, not_fetched};
use crate::source::{Origin, Staged, StagedInput};

pub type Described = Vec<(StagedFile, Arc<Description>)>;

/// The columns of a scan. One that can only be NULL has no type.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ScanColumns {
    pub columns: Vec<(String, Option<SqlType>)>,
    /// These follow, from the names of folders.
    pub folders: Vec<(String, Option<SqlType>)>,
}

impl ScanColumns {
    /// A Parquet file's values keep their own types until after the scan.
    pub fn parquet_columns(description: &Description) -> Option<Vec<(String, Option<SqlType>)>> {
        let Description::Parquet(parquet) = description else { return None };
        Some(description.folded_names().into_iter().zip(parquet.columns.iter().map(|column| column.1)).collect())
    }
}

/// Files, by the columns that they give.
#[derive(Default)]
pub struct Groups {
    pub all: Vec<(ScanColumns, Vec<StagedInput>)>,
    positions: HashMap<ScanColumns, usize>,
}

impl Groups {
    /// `names` has, for each of the file's own columns, its name in `columns`. `folder` gives the type of a column
    /// that is only in a folder's name, unless that is not wanted.
    pub fn add(
        &mut self,
        (file, description): (StagedFile, Arc<Description>),
        columns: Vec<(String, Option<SqlType>)>,
        names: &[String],
        folder: impl Fn(&str) -> Option<SqlType>,
    ) {
        let places: HashMap<&String, usize> = names.iter().zip(0..).collect();
        let (mut folders, mut values) = (Vec::new(), Vec::new());
        for (name, value) in folder_values(&file.path) {
            let is_in_file = columns.iter().any(|(own, _)| own.eq_ignore_ascii_case(&name));
            if let Some(sql_type) = folder(&name).filter(|_| !is_in_file) {
                folders.push((name, Some(sql_type)));
                values.push(value);
            }
        }
        let positions: Vec<Option<usize>> = match &*description {
            Description::Parquet(_) => (0..columns.len()).map(Some).collect(),
            Description::Text { .. } => columns.iter().map(|(name, _)| places.get(name).copied()).collect(),
        };
        self.insert(
            ScanColumns { columns, folders },
            StagedInput { file, description, columns: positions, folders: values },
        );
    }

    pub fn insert(&mut self, shape: ScanColumns, input: StagedInput) {
        let group = *self.positions.entry(shape.clone()).or_insert(self.all.len());
        if group == self.all.len() {
            self.all.push((shape, Vec::new()));
        }
        self.all[group].1.push(input);
    }
}

impl Binder<'_> {
    /// `table` is empty for a query.
    pub(super) fn describe(
        &mut self,
        location: &Location,
        files: Vec<StagedFile>,
        format: FileFormat,
        table: &[Target],
    ) -> Result<Described> {
        let known = self.resources.descriptions.get(&format);
        let described = |file: &StagedFile| Some((file.clone(), Arc::clone(known?.get(file)?)));
        if let Some(all) = files.iter().map(described).collect::<Option<Described>>() {
            return Ok(all);
        }
        self.needs.push(Need::Descriptions(location.clone(), files, format, table.into()));
        Err(not_fetched())
    }

    /// `read_as` is given a column's name, and its type in the files.
    pub(super) fn scan_files(
        &mut self,
        location: &Location,
        (shape, files): (ScanColumns, Vec<StagedInput>),
        path: &StagePath,
        purpose: Purpose,
        read_as: impl Fn(&str, SqlType) -> Field,
    ) -> Result<Relation> {
        let columns = [shape.columns, shape.folders].concat();
        let (mut named, mut fields) = (Vec::new(), Vec::new());
        for (name, sql_type) in &columns {
            let field = read_as(name, sql_type.unwrap_or(SqlType::Text));
            named.push(Named::new(name, self.fresh_column(name, field.sql_type)));
            fields.push(field);
        }
        let (label, zone) = (path.to_string(), self.environment.zone);
        self.reading.stages.insert(label.clone());
        let staged = Staged { location: location.clone(), files, fields, zone, purpose, label };
        let mut rows = self.scan(Origin::Stage(Box::new(staged)), named, false)?;
        for (named, _) in rows.scope.0.iter_mut().zip(&columns).filter(|(_, (_, sql_type))| sql_type.is_none()) {
            named.value = Typed::untyped(None);
        }
        Ok(rows)
    }

    /// Columns are matched across files by name, and are NULL in a file that lacks them.
    pub(super) fn staged_rows(&mut self, path: &StagePath) -> Result<Relation> {
        let found = self.data_files(path, None, None)?;
        found.check_found()?;
        let DataFiles { location, files, format, iceberg } = found;
        let mut files = self.describe(&location, files, format, &[])?;
        if let Some(table) = iceberg {
            return self.iceberg_rows(&location, &table, files, path);
        }
        files.retain(|(_, description)| !description.names().is_empty());
        if files.is_empty() {
            bail!(BadCopyFileFormat, "the files at \"{}\" are empty, and so have no columns", location.url);
        }
        let mut in_folders: HashMap<String, HashSet<String>> = HashMap::new();
        for (name, value) in files.iter().flat_map(|(file, _)| folder_values(&file.path)) {
            in_folders.entry(name).or_default().extend(value);
        }
        let folder_types: HashMap<&str, SqlType> = (in_folders.iter())
            .map(|(name, values)| (name.as_str(), folder_type(values.iter().map(String::as_str))))
            .collect();
        // A column that is empty in the sample may have values further on.
        let text_columns: Vec<_> = (common_columns(files.iter().map(|(_, description)| &**description)).into_iter())
            .map(|(name, sql_type)| (name, sql_type.or(Some(SqlType::Text))))
            .collect();
        let mut groups = Groups::default();
        for file in files {
            let names = file.1.folded_names();
            let is_read = |(name, _): &&(String, Option<SqlType>)| {
                !folder_types.contains_key(name.as_str()) || names.contains(name)
            };
            let columns = ScanColumns::parquet_columns(&file.1)
                .unwrap_or_else(|| text_columns.iter().filter(is_read).cloned().collect());
            groups.add(file, columns, &names, |name| folder_types.get(name).copied());
        }
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for (shape, _) in &groups.all {
            let own = shape.columns.iter().chain(&shape.folders).map(|(name, _)| name.clone());
            names.extend(own.filter(|name| seen.insert(name.clone())));
        }
        self.query_groups(&location, groups, path, &names)
    }

    /// The rows of all the groups, with the columns `names`.
    pub(super) fn query_groups(
        &mut self,
        location: &Location,
        groups: Groups,
        path: &StagePath,
        names: &[String],
    ) -> Result<Relation> {
        let floats: HashSet<String> =
            (groups.all.iter().flat_map(|(shape, _)| shape.columns.iter().chain(&shape.folders)))
                .filter(|(_, held)| held.is_some_and(|held| held.element().unwrap_or(held).is_float()))
                .map(|(name, _)| name.clone())
                .collect();
        let read_as = |name: &str, held| {
            if floats.contains(name) { Field::among_floats(name, held) } else { Field::new(name, held, None, false) }
        };
        let mut scans = Vec::new();
        for group in groups.all {
            let Relation { plan, scope } = self.scan_files(location, group, path, Purpose::Query, read_as)?;
            let find = |name: &String| {
                Ok(scope.find(&[], name)?.cloned().unwrap_or_else(|| Named::new(name, Typed::untyped(None))))
            };
            scans.push(Relation { plan, scope: Scope(names.iter().map(find).collect::<Result<_>>()?) });
        }
        if scans.len() == 1 { Ok(scans.remove(0)) } else { self.union(scans) }
    }
}
