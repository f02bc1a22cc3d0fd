//! `CLUSTER BY AUTO`: each query votes for the columns that it filters on, by how much of the table that drops.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use staddle_catalog::{Catalog, Change, ColumnId, ObjectId, Result};
use staddle_planner::Filtering;

use crate::Coordinator;

/// What is left of the earlier votes after each query.
const DECAY: f64 = 0.98;
/// The votes that it takes to choose a first key, and to replace one.
const FIRST_VOTES: f64 = 2.0;
const LATER_VOTES: f64 = 10.0;
/// Each change rewrites the table.
const SHORTEST_TERM: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Votes(Mutex<HashMap<ObjectId, Tally>>);

#[derive(Default)]
struct Tally {
    votes: BTreeMap<ColumnId, f64>,
    chosen: Option<Instant>,
}

impl Votes {
    pub fn cast(&self, filterings: &[Filtering]) {
        for of_table in filterings.chunk_by(|left, right| left.table == right.table) {
            let mut tallies = self.0.lock();
            let votes = &mut tallies.entry(of_table[0].table).or_default().votes;
            votes.values_mut().for_each(|votes| *votes *= DECAY);
            of_table.iter().for_each(|each| *votes.entry(each.column).or_default() += each.gain);
        }
    }

    fn changes(&self, catalog: &Catalog) -> Vec<Change> {
        let mut changes = Vec::new();
        self.0.lock().retain(|id, tally| {
            let Some(table) = catalog.get(*id).and_then(|it| it.as_table()).filter(|it| it.clusters_itself) else {
                return false;
            };
            tally.votes.retain(|column, _| !table.positions(&[*column]).is_empty());
            let needed = match table.cluster_by.first() {
                None => FIRST_VOTES,
                Some(_) if tally.chosen.is_some_and(|chosen| chosen.elapsed() < SHORTEST_TERM) => f64::INFINITY,
                Some(key) => LATER_VOTES.max(2.0 * tally.votes.get(key).unwrap_or(&0.0)),
            };
            if let Some((column, _)) =
                tally.votes.iter().filter(|it| *it.1 >= needed).max_by(|left, right| left.1.total_cmp(right.1))
            {
                changes.push(Change::Cluster { table: *id, key: vec![*column] });
                tally.chosen = Some(Instant::now());
            }
            true
        });
        changes
    }
}

impl Coordinator {
    pub(crate) async fn choose_cluster_keys(&self) -> Result<()> {
        let changes = self.upkeep.votes.changes(&self.metadata.latest());
        if changes.is_empty() { Ok(()) } else { self.metadata.commit(changes).await }
    }
}
