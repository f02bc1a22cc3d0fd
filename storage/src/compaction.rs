//! Which of a table's files are worth writing again.
//!
//! A job is some files of one hash range and one partition, which one writer sorts and stores anew. In the
//! background a row is rewritten a bounded number of times:
//! - Small files are merged eight at a time, with others of their size, so a row's file grows about eightfold each time.
//! - A file that is not in the order of the cluster key is sorted, once for each key.
//! - Files are reclustered when eight of the same generation share a key, for at most three generations.
//! - A file is rewritten when a fifth of its rows have been deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use staddle_catalog::ColumnId;

use crate::deletion::Deletions;
use crate::manifest::{Manifest, MicroPartition};
use crate::stats::Bound;
use crate::write::FILE_ROWS;

const FAN_IN: usize = 8;
const MAX_RECLUSTERINGS: u8 = 3;
const DELETED_SHARE: f64 = 0.2;
const SMALL_ROWS: u64 = FILE_ROWS / 4;
const SMALL_BYTES: u64 = 16 << 20;
const MAX_JOB_ROWS: u64 = 16 * FILE_ROWS;
const MAX_JOB_BYTES: u64 = 1 << 30;
const MAX_JOB_FILES: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Background,
    /// `OPTIMIZE`: whatever can be made better.
    Thorough,
}

pub struct Job {
    pub files: Vec<Arc<MicroPartition>>,
    /// Of the files that it writes.
    pub reclusterings: u8,
}

type Files<'a> = Vec<&'a Arc<MicroPartition>>;

fn bounds(file: &MicroPartition, column: ColumnId) -> Option<&(Bound, Bound)> {
    file.columns.get(&column)?.bounds.as_ref()
}

/// The most files that one key lies inside. Those that only touch, or hold one key, prune as well as any can.
fn deepest<'a>(files: &[&'a Arc<MicroPartition>], column: ColumnId) -> Files<'a> {
    let spans = || files.iter().filter_map(|file| Some((*file, bounds(file, column).filter(|(min, max)| min < max)?)));
    let mut edges: Vec<(&Bound, isize)> = spans().flat_map(|(_, (min, max))| [(min, 1), (max, -1)]).collect();
    edges.sort_unstable();
    let depths = edges.iter().scan(0, |depth, (at, step)| {
        *depth += step;
        Some((*depth, *at))
    });
    let Some((_, key)) = depths.max_by_key(|(depth, _)| *depth) else { return Vec::new() };
    spans().filter(|(_, (min, max))| min <= key && key < max).map(|(file, _)| file).collect()
}

fn groups(manifest: &Manifest) -> impl Iterator<Item = Files<'_>> {
    let mut groups = BTreeMap::<_, Files<'_>>::new();
    for each in &manifest.partitions {
        groups.entry((each.file.range.bits, each.file.range.index, each.arrangement.partition)).or_default().push(each);
    }
    groups.into_values()
}

/// The most files of one range and partition that a value of the column can be in.
pub fn clustering_depth(manifest: &Manifest, column: ColumnId) -> usize {
    groups(manifest).map(|files| deepest(&files, column).len().max(1)).max().unwrap_or(0)
}

/// No two share a file.
pub fn jobs(manifest: &Manifest, key: &[ColumnId], effort: Effort) -> Vec<Job> {
    let planner = Planner { manifest, key, is_thorough: effort == Effort::Thorough };
    groups(manifest).flat_map(|files| planner.jobs(files)).collect()
}

struct Planner<'a> {
    manifest: &'a Manifest,
    key: &'a [ColumnId],
    is_thorough: bool,
}

impl Planner<'_> {
    fn is_small(&self, file: &MicroPartition) -> bool {
        let live_rows = self.manifest.live_rows(&file.file);
        let is_full = file.arrangement.is_full && live_rows > file.file.rows / 4;
        live_rows < SMALL_ROWS && file.file.bytes < SMALL_BYTES && !is_full
    }

    fn is_unsorted(&self, file: &MicroPartition) -> bool {
        !file.arrangement.sorted_by.starts_with(self.key)
    }

    fn has_holes(&self, MicroPartition { file, arrangement, .. }: &MicroPartition) -> bool {
        let deleted = file.rows - self.manifest.live_rows(file);
        let is_large = arrangement.is_full || file.rows >= SMALL_ROWS / 8;
        deleted > 0 && (self.is_thorough || is_large && deleted as f64 >= file.rows as f64 * DELETED_SHARE)
    }

    fn jobs(&self, mut files: Files<'_>) -> Vec<Job> {
        let mut flawed: Files<'_> =
            files.extract_if(.., |file| self.is_unsorted(file) || self.has_holes(file)).collect();
        let mut small: Files<'_> = files.extract_if(.., |file| self.is_small(file)).collect();
        if self.is_thorough {
            let overlap =
                self.key.first().is_some_and(|column| deepest(&[&files[..], &small].concat(), *column).len() > 1);
            flawed.extend(files.into_iter().filter(|_| overlap));
            let is_alone = flawed.is_empty() && small.len() == 1;
            flawed.extend(small.into_iter().filter(|_| !is_alone));
            return self.batches(flawed, 0);
        }
        let tier = |file: &MicroPartition| self.manifest.live_rows(&file.file).max(1).ilog(FAN_IN as u64);
        let is_crowded = |level: &u32| small.iter().filter(|file| tier(file) == *level).count() >= FAN_IN;
        let crowded = (0..=SMALL_ROWS.ilog(FAN_IN as u64)).rfind(is_crowded);
        small.retain(|file| Some(tier(file)) <= crowded);
        let mut jobs = self.batches(flawed, 0);
        jobs.extend(self.batches(small, 0));
        for (&column, generation) in
            self.key.first().into_iter().flat_map(|it| [it].repeat(MAX_RECLUSTERINGS.into())).zip(0..)
        {
            let peers: Files<'_> =
                files.iter().copied().filter(|it| it.arrangement.reclusterings == generation).collect();
            let overlapping = deepest(&peers, column);
            if overlapping.len() >= FAN_IN {
                jobs.extend(self.batches(overlapping, generation + 1).into_iter().take(1));
            }
        }
        jobs
    }

    /// Files with like keys go together.
    fn batches(&self, mut files: Files<'_>, reclusterings: u8) -> Vec<Job> {
        if let Some(&column) = self.key.first() {
            files.sort_by(|left, right| bounds(left, column).cmp(&bounds(right, column)));
        }
        let (mut jobs, mut rows, mut bytes) = (Vec::<Job>::new(), 0, 0);
        for file in files {
            (rows, bytes) = (rows + self.manifest.live_rows(&file.file), bytes + file.file.bytes);
            match jobs.last_mut() {
                Some(job) if rows <= MAX_JOB_ROWS && bytes <= MAX_JOB_BYTES && job.files.len() < MAX_JOB_FILES => {
                    job.files.push(Arc::clone(file));
                }
                _ => {
                    (rows, bytes) = (self.manifest.live_rows(&file.file), file.file.bytes);
                    jobs.push(Job { files: vec![Arc::clone(file)], reclusterings });
                }
            }
        }
        jobs
    }
}

impl Job {
    /// What puts the files that were `written` in place of its own. The table's statistics already count their rows.
    pub fn outcome(&self, written: Manifest) -> Manifest {
        let marked = |mut partition: Arc<MicroPartition>| {
            Arc::make_mut(&mut partition).arrangement.reclusterings = self.reclusterings;
            partition
        };
        Manifest {
            partitions: written.partitions.into_iter().map(marked).collect(),
            deletions: self.files.iter().map(|it| (it.file.id, Deletions::all_of(&it.file))).collect(),
            ..Manifest::default()
        }
    }
}
