//! `COPY INTO` a table, and `system.load_history` and `system.load_errors`, which say what it did.

use std::collections::{HashMap, HashSet};

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use staddle_catalog::SqlType::Text;
use staddle_catalog::{Column, Filling, ObjectId, Privilege, Result, bail};
use staddle_engine::functions::cast::{self, Context};
use staddle_engine::load::{Description, Field, Purpose, Target};
use staddle_storage::stage::{Load, Location, StagedFile, Tally};

use super::Binder;
use super::iceberg::iceberg_groups;
use super::scope::{Named, Relation, Scope, Typed};
use super::stage::DataFiles;
use super::staged::{Described, Groups, ScanColumns};
use super::write::table_of;
use crate::parse::CopyInto;
use crate::plans::{self, single_row};
use crate::resources::{Need, not_fetched};
use crate::system::SystemColumn;
use crate::system::views::{LOAD_COLUMNS, LOAD_ERROR_COLUMNS};
use crate::{Loading, Lock, Step, Write};

/// Loads into one table take turns, so that each sees what the one before it loaded. They lock the table's id with
/// this bit set, which no object has, and so keep no other statement waiting.
const LOAD_TURN: ObjectId = 1 << 31;

/// The table's name for each of the columns of what is at `url`.
fn target_names<'a>(given: impl IntoIterator<Item = &'a String>, table: &[Target], url: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for name in given {
        let target = Target::find(table, name).map_err(|error| error.context(format!("loading \"{url}\"")))?;
        names.push(target.name.clone());
    }
    if names.iter().collect::<HashSet<_>>().len() < names.len() {
        bail!(DuplicateColumn, "two columns of \"{url}\" are for the same column of the table");
    }
    Ok(names)
}

/// Files that have the same columns, in whatever order, share a scan.
fn grouped(files: Described, table: &[Target]) -> Result<Groups> {
    let mut groups = Groups::default();
    for file in files {
        let names = target_names(file.1.names(), table, &file.0.url())?;
        let given: HashSet<&String> = names.iter().collect();
        let columns = match ScanColumns::parquet_columns(&file.1) {
            Some(columns) => names.iter().cloned().zip(columns.into_iter().map(|column| column.1)).collect(),
            None => (table.iter().filter(|target| given.contains(&target.name)))
                .map(|target| (target.name.clone(), Some(target.sql_type)))
                .collect(),
        };
        groups.add(file, columns, &names, |name| Target::find(table, name).ok().map(|target| target.sql_type));
    }
    Ok(groups)
}

impl Binder<'_> {
    pub(super) fn copy_into(&mut self, copy: &CopyInto) -> Result<()> {
        let object = &self.written_table(&copy.table, &[Privilege::Insert])?;
        self.require(Privilege::Insert, object)?;
        self.locks.push((object.id | LOAD_TURN, Lock::Exclusive));
        let (columns, manifest) = (&table_of(object)?.columns, self.manifest(object));
        let found = self.data_files(&copy.source, copy.pattern.as_deref(), copy.format.as_ref())?;
        if copy.only.is_none() {
            found.check_found()?;
        }
        let DataFiles { location, files, format, iceberg } = found;
        let (files, skipped) =
            self.new_and_loaded(&location, files, if copy.force { &[] } else { &manifest.loaded })?;
        let (files, left_out): (Vec<StagedFile>, Vec<StagedFile>) =
            files.into_iter().partition(|file| copy.only.as_ref().is_none_or(|only| only.contains(file)));
        let target = |column: &Column| Target {
            name: column.name.clone(),
            sql_type: column.sql_type,
            has_default: !matches!(column.filling, Filling::Null),
        };
        let table: Vec<Target> = columns.iter().map(target).collect();
        let files = self.describe(&location, files, format, &table)?;
        let mut staged = Loading { skipped, left_out, ..Loading::default() };
        for (file, description) in &files {
            let is_text = matches!(**description, Description::Text { .. });
            let tally = Tally { rows: if is_text { 0 } else { description.rows() }, ..Tally::default() };
            let (role, loaded_micros) = (self.rights().role, self.environment.statement_micros);
            staged.files.push(Load { file: file.clone(), checksum: None, role, loaded_micros, tally });
            staged.text_bytes += if is_text { file.bytes } else { 0 };
        }
        let purpose = if copy.skips_bad_rows { Purpose::LoadGoodRows } else { Purpose::Load };
        let groups = match &iceberg {
            Some(source) => {
                let names = source.columns.iter().map(|column| &column.name);
                iceberg_groups(source, files, &target_names(names, &table, location.url.as_str())?)?
            }
            None => grouped(files, &table)?,
        };
        let read_as = |name: &str, held| {
            let target = columns.iter().find(|column| column.name == name);
            Field::new(name, held, target.map(|column| column.sql_type), target.is_some_and(|column| column.not_null))
        };
        let mut inputs = Vec::new();
        for group in groups.all {
            let place = format!("loading \"{}\"", group.1[0].file.url());
            let source = self.scan_files(&location, group, &copy.source, purpose, read_as)?;
            inputs.push(self.match_columns(source, columns).map_err(|error| error.context(place))?);
        }
        let write = if inputs.is_empty() {
            let nothing = plans::filter(single_row(), vec![lit(false)])?;
            self.load(object, Relation { plan: nothing, scope: Scope::default() }, Vec::new())?
        } else {
            let source = self.union(inputs)?;
            self.load(object, source, columns.clone())?
        };
        self.steps.push(Step::Write(Box::new(Write { staged, ..write })));
        Ok(())
    }

    /// A local file whose time alone is new has been loaded too, which it takes reading to tell.
    fn new_and_loaded(
        &mut self,
        location: &Location,
        files: Vec<StagedFile>,
        history: &[Load],
    ) -> Result<(Vec<StagedFile>, Vec<StagedFile>)> {
        let contents: HashSet<_> = history.iter().map(|load| load.file.content()).collect();
        let mut sums: HashMap<(&str, u64), HashSet<u64>> = HashMap::new();
        for (file, checksum) in history.iter().filter_map(|load| Some((&load.file, load.checksum?))) {
            sums.entry((&file.path, file.bytes)).or_default().insert(checksum);
        }
        let is_in_doubt = |file: &StagedFile| {
            file.needs_checksum() && !contents.contains(&file.content()) && sums.contains_key(&(&file.path, file.bytes))
        };
        let is_missing = |file: &&StagedFile| is_in_doubt(file) && !self.resources.checksums.contains_key(file);
        let missing: Vec<StagedFile> = files.iter().filter(is_missing).cloned().collect();
        if !missing.is_empty() {
            self.needs.push(Need::Checksums(location.clone(), missing));
            return Err(not_fetched());
        }
        let is_loaded = |file: &StagedFile| match is_in_doubt(file) {
            true => sums[&(file.path.as_str(), file.bytes)].contains(&self.resources.checksums[file]),
            false => contents.contains(&file.content()),
        };
        Ok(files.into_iter().partition(|file| !is_loaded(file)))
    }

    /// A value for each of the table's columns.
    fn match_columns(&mut self, mut source: Relation, columns: &[Column]) -> Result<Relation> {
        let given = std::mem::take(&mut source.scope.0);
        for target in columns {
            // A folder's name is in lower case.
            let in_folder = |named: &&Named| {
                named.name.eq_ignore_ascii_case(&target.name) && columns.iter().all(|other| other.name != named.name)
            };
            let found = given.iter().find(|named| named.name == target.name).or_else(|| given.iter().find(in_folder));
            let value = match found {
                Some(named) => {
                    let (value, held) = (named.value.clone(), named.value.sql_type);
                    // Text is read as the column's type, which an INSERT would refuse to do.
                    if held.element().unwrap_or(held).is_text() && held != target.sql_type {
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
        Ok(source)
    }

    /// Of this database's tables. Rejected rows are data, so a role sees the loads that it ran, and those of the
    /// tables that it may read.
    pub(super) fn loads(&mut self, shows_errors: bool) -> Result<Relation> {
        let (environment, mut rows) = (self.environment, Vec::new());
        let optional = |text: &Option<String>| Typed::literal(ScalarValue::Utf8View(text.clone()), Text);
        for schema in environment.catalog.dependents(environment.database) {
            for table in environment.catalog.dependents(schema.id) {
                if table.as_table().is_none_or(|table| table.data.loads == 0) {
                    continue;
                }
                let (manifest, rights) = (self.manifest(table), self.rights());
                let may_read = rights.may(Privilege::Usage, schema) && self.sees_all_of(table);
                for load in manifest.loaded.iter().filter(|load| may_read || load.role == rights.role) {
                    let Load { file, role, loaded_micros, tally, .. } = load;
                    let names =
                        [schema.name.as_str(), &table.name, &file.url(), environment.role_name(*role)].map(Typed::text);
                    let row = |rest: &[Typed]| [&names[..], &[Typed::instant(*loaded_micros)], rest].concat();
                    if !shows_errors {
                        let [bytes, loaded, rejected] =
                            [file.bytes, tally.rows, tally.rejected].map(|count| Typed::int8(count as i64));
                        rows.push(row(&[Typed::text(load.status()), bytes, loaded, rejected]));
                    }
                    for each in tally.rejections.iter().filter(|_| shows_errors) {
                        let [code, reason, text] = [&each.code, &each.reason, &each.row].map(Typed::text);
                        let line = Typed::int8(each.line as i64);
                        rows.push(row(&[line, optional(&each.column), optional(&each.value), code, reason, text]));
                    }
                }
            }
        }
        let declared = if shows_errors { LOAD_ERROR_COLUMNS } else { LOAD_COLUMNS };
        let columns = declared.split_whitespace().map(SystemColumn::parse);
        self.rows(rows, columns.map(|it| (it.name.to_owned(), it.sql_type)).collect())
    }
}
