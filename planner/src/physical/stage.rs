//! Scans of stages: cutting files into parts, and dealing those out to workers.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use staddle_catalog::Result;
use staddle_engine::load::{Description, Extent, Part, Reading};
use staddle_engine::scan::StageScan;

use super::{Planner, Rows};
use crate::source::{Staged, StagedInput};

/// A Parquet file is shared out in parts of about this many rows.
const PART_ROWS: u64 = 256 * 1024;
/// Finding where a part of a CSV file starts can mean reading 16 MiB, so they are large when the load is.
const PART_BYTES: std::ops::RangeInclusive<u64> = (4 << 20)..=(128 << 20);
const PARTS_PER_THREAD: u64 = 4;
/// Small files go to a thread this many at a time.
const FILES_PER_SPLIT: usize = 64;

impl Planner<'_> {
    /// `outputs` are positions among the stage's columns, in order.
    pub(super) fn scan_stage(
        &mut self,
        staged: &Staged,
        outputs: &[usize],
        schema: SchemaRef,
        estimate: f64,
    ) -> Result<Rows> {
        let bytes: u64 = staged.files.iter().map(|input| input.file.bytes).sum();
        self.cost.scanned_bytes += bytes as f64;
        self.cost.unpruned_bytes += bytes as f64;
        let shares = (self.workers() * self.cluster.partitions) as u64 * PARTS_PER_THREAD;
        let part_bytes = (bytes / shares).clamp(*PART_BYTES.start(), *PART_BYTES.end());
        let files_per_split = (staged.files.len() / shares as usize).clamp(1, FILES_PER_SPLIT);
        let (mut splits, mut room) = (Vec::<Vec<Part>>::new(), 0);
        for input in &staged.files {
            let width = input.columns.len();
            let (in_file, in_folders) = outputs.split_at(outputs.partition_point(|output| *output < width));
            for extent in extents(input, part_bytes) {
                let part = Part {
                    file: input.file.clone(),
                    extent,
                    columns: in_file.iter().map(|output| input.columns[*output]).collect(),
                    folders: in_folders.iter().map(|output| input.folders[output - width].clone()).collect(),
                };
                if input.file.bytes > room || splits.last().is_none_or(|split| split.len() == files_per_split) {
                    splits.push(Vec::new());
                    room = *PART_BYTES.start();
                }
                room = room.saturating_sub(input.file.bytes);
                let last = splits.len() - 1;
                splits[last].push(part);
            }
        }
        let (workers, mut dealt) = (self.workers(), vec![Vec::new(); self.workers()]);
        splits.into_iter().enumerate().for_each(|(turn, split)| dealt[turn % workers].push(split));
        let scans = dealt.into_iter().map(|splits| {
            let fields = outputs.iter().map(|output| staged.fields[*output].clone()).collect();
            let reading = Reading::new(fields, staged.zone, staged.purpose);
            StageScan { location: staged.location.clone(), reading, splits }.into()
        });
        let rows = self.on_every_worker(scans.collect(), schema, Vec::new(), estimate, self.cluster.partitions)?;
        Ok(self.note(rows, format!("Scan {}", staged.label), vec![format!("files: {}", staged.files.len())]))
    }
}

fn extents(input: &StagedInput, part_bytes: u64) -> Vec<Extent> {
    match &*input.description {
        Description::Text { layout, .. } => {
            let bytes = input.file.bytes;
            let count = if layout.can_split() { bytes.div_ceil(part_bytes).max(1) } else { 1 };
            let text = |part: u64| Extent::Text(Arc::clone(layout), bytes * part / count..bytes * (part + 1) / count);
            (0..count).map(text).collect()
        }
        // A load takes a file's checksum from its first part, so every file has one.
        Description::Parquet(parquet) if parquet.row_groups.is_empty() => vec![Extent::RowGroups(0..0)],
        Description::Parquet(parquet) => {
            let (mut extents, mut start, mut rows) = (Vec::new(), 0, 0);
            for (index, (group_rows, _)) in parquet.row_groups.iter().enumerate() {
                rows += group_rows;
                if rows >= PART_ROWS || index + 1 == parquet.row_groups.len() {
                    extents.push(Extent::RowGroups(start..index + 1));
                    (start, rows) = (index + 1, 0);
                }
            }
            extents
        }
    }
}
