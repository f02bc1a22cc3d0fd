//! What a statement gives back.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use futures::StreamExt;
use staddle_catalog::{Column, Error, Result, SqlType};
use staddle_planner::parse::CopyOptions;
use staddle_planner::{OutputColumn, Tag};
use staddle_storage::stage::StagedFile;

use crate::execution::Batches;

pub enum Outcome {
    /// With its command tag.
    Done(String),
    Rows(Rows),
    CopyOut(Rows, CopyOptions),
    /// The client is to send values for these columns, which go to [`super::Session::copy_in`].
    CopyIn(Vec<Column>, CopyOptions),
}

pub struct Rows {
    pub columns: Vec<OutputColumn>,
    pub batches: Batches,
    /// A counted one counts the rows that are sent.
    pub tag: Tag,
}

pub(super) const PLAN_COLUMN: [(&str, SqlType); 1] = [("QUERY PLAN", SqlType::Text)];
pub(super) const LOAD_COLUMNS: [(&str, SqlType); 3] =
    [("file", SqlType::Text), ("status", SqlType::Text), ("rows_loaded", SqlType::Int8)];

pub(super) fn describe(columns: &[(&str, SqlType)]) -> Vec<OutputColumn> {
    columns
        .iter()
        .map(|&(name, sql_type)| OutputColumn { name: name.into(), sql_type, declared: sql_type, origin: None })
        .collect()
}

pub(super) fn strings(values: impl IntoIterator<Item = String>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(values))
}

impl Outcome {
    pub(super) fn table(columns: &[(&str, SqlType)], arrays: Vec<ArrayRef>, tag: String) -> Result<Self> {
        let batch = RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array))).map_err(Error::internal)?;
        Ok(Self::Rows(Rows {
            columns: describe(columns),
            batches: futures::stream::iter([Ok(batch)]).boxed(),
            tag: Tag::Plain(tag),
        }))
    }

    /// A row for each file that `COPY INTO` loaded.
    pub(super) fn loaded(files: &[(StagedFile, u64)]) -> Result<Self> {
        let arrays = vec![
            strings(files.iter().map(|(file, _)| file.url())),
            strings(files.iter().map(|_| "LOADED".into())),
            Arc::new(Int64Array::from_iter_values(files.iter().map(|(_, rows)| *rows as i64))),
        ];
        Self::table(&LOAD_COLUMNS, arrays, format!("COPY {}", files.iter().map(|(_, rows)| rows).sum::<u64>()))
    }
}
