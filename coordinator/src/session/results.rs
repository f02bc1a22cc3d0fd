//! What a statement gives back.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use futures::StreamExt;
use staddle_catalog::{Column, Error, Result, SqlType};
use staddle_engine::unload::Unload;
use staddle_planner::parse::CopyOptions;
use staddle_planner::{OutputColumn, Tag};
use staddle_storage::stage::{Load, StagedFile};
use staddle_storage::unload::WrittenFile;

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
pub(super) const LOAD_COLUMNS: [(&str, SqlType); 5] = [
    ("file", SqlType::Text),
    ("status", SqlType::Text),
    ("rows_loaded", SqlType::Int8),
    ("rows_rejected", SqlType::Int8),
    ("first_error", SqlType::Text),
];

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

    pub(super) fn unloaded(files: &[WrittenFile]) -> Result<Self> {
        let rows: u64 = files.iter().map(|file| file.rows).sum();
        Self::table(&Unload::COLUMNS, Unload::columns(files), format!("COPY {rows}"))
    }

    /// A row for each file that `COPY INTO` found.
    pub(super) fn loaded(loads: &[Load], skipped: &[StagedFile]) -> Result<Self> {
        let loaded = loads.iter().map(|load| {
            let first = load.tally.rejections.first().map(|first| format!("line {}: {}", first.line, first.reason));
            (load.file.url(), load.status(), [load.tally.rows, load.tally.rejected], first)
        });
        let mut files: Vec<_> =
            loaded.chain(skipped.iter().map(|file| (file.url(), "SKIPPED", [0; 2], None))).collect();
        files.sort_unstable();
        let counts = |index: usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(files.iter().map(|file| file.2[index] as i64)))
        };
        let arrays: Vec<ArrayRef> = vec![
            strings(files.iter().map(|file| file.0.clone())),
            strings(files.iter().map(|file| file.1.to_owned())),
            counts(0),
            counts(1),
            Arc::new(files.iter().map(|file| file.3.as_deref()).collect::<StringViewArray>()),
        ];
        Self::table(&LOAD_COLUMNS, arrays, format!("COPY {}", loads.iter().map(|load| load.tally.rows).sum::<u64>()))
    }
}
