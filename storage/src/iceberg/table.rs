//! A table's current snapshot: its columns, its data files, and where each file has each column.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use futures::{StreamExt, TryStreamExt};
use staddle_catalog::{Error, Result, SqlType};

use super::folder::{Folder, fetch};
use super::metadata::Metadata;
use super::types::is_promotion;
use super::{invalid, manifest, refused};
use crate::stage::{Location, StageReader, StagedFile};
use crate::types::arrow_type;

const MANIFESTS_AT_ONCE: usize = 4;

#[derive(Clone, Debug)]
pub struct IcebergTable {
    pub columns: Vec<IcebergColumn>,
    /// In order of path.
    pub files: Vec<DataFile>,
    name_mapping: Option<HashMap<String, i32>>,
}

#[derive(Clone, Debug)]
pub struct IcebergColumn {
    pub name: String,
    pub sql_type: SqlType,
    pub(super) id: i32,
    pub(super) required: bool,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub file: StagedFile,
    /// The columns that have one value throughout the file, by id.
    pub(super) partition: Vec<(i32, ArrayRef)>,
}

/// Where one file's values for a column are.
#[derive(Clone, Debug)]
pub enum Source {
    /// At this position among the file's columns, perhaps in a narrower type.
    Stored(usize),
    /// Every row has this array's one value, which is NULL if the column is newer than the file.
    Constant(ArrayRef),
}

impl IcebergTable {
    /// `listing` is all that is at `location`.
    pub async fn read(location: &Location, listing: &[StagedFile]) -> Result<Self> {
        let (reader, mut folder) = (StageReader::open(location)?, Folder::new(&location.url, listing)?);
        let current = folder.current_metadata(&reader).await?.clone();
        let metadata = decode(&reader, current, Metadata::parse).await?;
        folder.recorded.clone_from(&metadata.location);
        let (columns, name_mapping) = (metadata.columns.clone(), metadata.name_mapping.clone());
        let mut files = live_files(&reader, Arc::new(metadata), Arc::new(folder)).await?;
        files.sort_unstable_by(|left, right| left.file.path.cmp(&right.file.path));
        Ok(Self { columns, files, name_mapping })
    }

    /// A source for each of the table's columns, given the file's own `stored` columns and their field ids.
    pub fn sources(
        &self,
        data: &DataFile,
        stored: &[(String, Option<SqlType>)],
        field_ids: &[Option<i32>],
    ) -> Result<Vec<Source>> {
        let url = data.file.url();
        let ids: Vec<Option<i32>> = match &self.name_mapping {
            _ if field_ids.iter().any(Option::is_some) => field_ids.to_vec(),
            Some(mapping) => stored.iter().map(|(name, _)| mapping.get(name).copied()).collect(),
            None => {
                return Err(refused("neither field ids nor a name mapping").detail(format!("\"{url}\" has no ids.")));
            }
        };
        let source = |column: &IcebergColumn| {
            let IcebergColumn { ref name, sql_type, id, required } = *column;
            let position = ids.iter().take(stored.len()).position(|other| *other == Some(id));
            match (position, data.partition.iter().find(|(other, _)| *other == id)) {
                (Some(position), _) => match stored[position].1 {
                    Some(held) if !is_promotion(held, sql_type) => {
                        Err(invalid(&url, format_args!("It holds {held} for column \"{name}\", which is {sql_type}.")))
                    }
                    _ => Ok(Source::Stored(position)),
                },
                (None, Some((_, value))) => Ok(Source::Constant(Arc::clone(value))),
                (None, None) if required => Err(invalid(&url, format_args!("It lacks required column \"{name}\"."))),
                (None, None) => Ok(Source::Constant(new_null_array(&arrow_type(sql_type), 1))),
            }
        };
        self.columns.iter().map(source).collect()
    }
}

async fn live_files(reader: &StageReader, metadata: Arc<Metadata>, folder: Arc<Folder>) -> Result<Vec<DataFile>> {
    let Some(list) = &metadata.manifest_list else { return Ok(Vec::new()) };
    let (list, shared) = (folder.resolve(list)?.clone(), Arc::clone(&folder));
    let manifests = decode(reader, list, move |url, bytes| manifest::manifests(url, bytes, &shared)).await?;
    // With no file named twice, the listing bounds both the work and the result.
    let mut seen = HashSet::new();
    let mut once = move |file: &StagedFile| match seen.insert(file.path.clone()) {
        true => Ok(()),
        false => Err(invalid(&file.url(), "The current snapshot names it twice.")),
    };
    manifests.iter().try_for_each(|(file, _)| once(file))?;
    let read = move |(file, spec): (StagedFile, i64)| {
        let (metadata, folder) = (Arc::clone(&metadata), Arc::clone(&folder));
        decode(reader, file, move |url, bytes| manifest::data_files(url, bytes, spec, &metadata, &folder))
    };
    let mut decoded = futures::stream::iter(manifests).map(read).buffered(MANIFESTS_AT_ONCE).boxed();
    let mut files = Vec::new();
    while let Some(found) = decoded.try_next().await? {
        found.iter().try_for_each(|data| once(&data.file))?;
        files.extend(found);
    }
    Ok(files)
}

/// Parses off the async threads, since a large manifest takes long enough to hold up other sessions.
async fn decode<T, F>(reader: &StageReader, file: StagedFile, parse: F) -> Result<T>
where
    T: Send + 'static,
    F: FnOnce(&str, &[u8]) -> Result<T> + Send + 'static,
{
    let bytes = fetch(reader, &file).await?;
    tokio::task::spawn_blocking(move || parse(&file.url(), &bytes)).await.map_err(Error::internal)?
}
