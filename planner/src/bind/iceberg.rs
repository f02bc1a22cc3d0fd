//! Scans of an Iceberg table in a stage. Its metadata gives the columns, and the names of its folders mean nothing.

use std::sync::Arc;

use staddle_catalog::{Error, Result};
use staddle_engine::load::check_values;
use staddle_engine::load::{Description, fold_names};
use staddle_engine::values::{Zone, text_of};
use staddle_storage::iceberg::{IcebergTable, Source};
use staddle_storage::stage::{Location, StagedFile};

use super::Binder;
use super::scope::Relation;
use super::staged::{Described, Groups, ScanColumns};
use crate::parse::StagePath;
use crate::resources::{Need, not_fetched};
use crate::source::StagedInput;

/// `names` has what each of the table's columns is called in the scans. One that a file lacks has the same value in
/// every row, as if it were in a folder's name.
pub fn iceberg_groups(table: &IcebergTable, files: Described, names: &[String]) -> Result<Groups> {
    let mut groups = Groups::default();
    for (file, description) in files {
        let found = table.files.binary_search_by(|data| data.file.path.cmp(&file.path));
        let (Ok(index), Description::Parquet(stored)) = (found, &*description) else {
            return Err(Error::internal("not a data file of its table"));
        };
        let sources = table.sources(&table.files[index], &stored.columns, &stored.field_ids)?;
        let (mut shape, mut columns, mut folders) = (ScanColumns::default(), Vec::new(), Vec::new());
        for ((name, column), source) in names.iter().zip(&table.columns).zip(sources) {
            let named = (name.clone(), Some(column.sql_type));
            match source {
                Source::Stored(position) => {
                    shape.columns.push(named);
                    columns.push(Some(position));
                }
                Source::Constant(value) => {
                    check_values(&value).map_err(|error| error.context(format!("reading \"{}\"", file.url())))?;
                    shape.folders.push(named);
                    folders.push(text_of(&value, 0, column.sql_type, Zone::UTC));
                }
            }
        }
        groups.insert(shape, StagedInput { file, description, columns, folders });
    }
    Ok(groups)
}

impl Binder<'_> {
    pub(super) fn iceberg_table(
        &mut self,
        location: &Location,
        listing: Arc<[StagedFile]>,
    ) -> Result<Arc<IcebergTable>> {
        let Some(table) = self.resources.iceberg_tables.get(location.url.as_str()) else {
            self.needs.push(Need::IcebergTable(location.clone(), listing));
            return Err(not_fetched());
        };
        Ok(Arc::clone(table))
    }

    pub(super) fn iceberg_rows(
        &mut self,
        location: &Location,
        table: &IcebergTable,
        files: Described,
        path: &StagePath,
    ) -> Result<Relation> {
        let names = fold_names(table.columns.iter().map(|column| &column.name));
        let mut groups = iceberg_groups(table, files, &names)?;
        if groups.all.is_empty() {
            let columns = names.iter().cloned().zip(table.columns.iter().map(|column| Some(column.sql_type)));
            groups.all.push((ScanColumns { columns: columns.collect(), folders: Vec::new() }, Vec::new()));
        }
        self.query_groups(location, groups, path, &names)
    }
}
