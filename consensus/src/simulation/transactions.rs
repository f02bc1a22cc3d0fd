//! The commits that clients make to a real catalog, and what must then be true of it.
//!
//! Each is worked out from a snapshot, which may be long out of date when it lands. A manifest's path says what its
//! transaction saw, so a commit that should have been refused shows in the table.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::rngs::SmallRng;
use staddle_catalog::{
    Append, Author, Catalog, Change, Command, Definition, Expectation, ManifestRef, Object, ObjectId, ROOT, Table,
    TableData,
};

const TABLES: std::ops::Range<ObjectId> = 1..5;
/// Few, so that two clients often load the same one.
const STAGED_FILES: u8 = 3;

pub fn first_catalog() -> Catalog {
    let create = |id| Change::Create(Object::new(id, ROOT, format!("t{id}"), Definition::Table(Table::default())));
    Catalog::default().with(&Vec::from_iter(TABLES.map(create))).unwrap()
}

fn data(catalog: &Catalog, table: ObjectId) -> &TableData {
    &catalog.get(table).unwrap().as_table().unwrap().data
}

fn paths(catalog: &Catalog, table: ObjectId) -> impl Iterator<Item = &str> {
    data(catalog, table).manifests.iter().map(|manifest| manifest.path.as_str())
}

/// An insert, an update or a load in each of two tables, by a coordinator whose clock is anywhere.
pub fn transaction(number: u64, snapshot: &Catalog, random: &mut SmallRng) -> Command {
    let (first, mut changes) = (random.random_range(TABLES.start..TABLES.end - 1), Vec::new());
    for table in [first, first + 1] {
        let (seen, file) = (data(snapshot, table), format!("load {}", random.random_range(0..STAGED_FILES)));
        let unchecked = Expectation { table, revision: 0, writes: None, edits: None, loads: None };
        let (path, expectation) = match random.random_range(0..4) {
            0 => (format!("update {}", seen.edits), Expectation { edits: Some(seen.edits), ..unchecked }),
            1 if !paths(snapshot, table).any(|path| path == file) => {
                (file, Expectation { loads: Some(seen.loads), ..unchecked })
            }
            _ => ("insert".into(), unchecked),
        };
        let (removes_rows, is_load) = (expectation.edits.is_some(), expectation.loads.is_some());
        let manifest = ManifestRef { path, files: 1, stamp: number };
        changes
            .extend([Change::Expect(expectation), Change::Append(Append { table, manifest, removes_rows, is_load })]);
    }
    let author = Author { micros: random.random_range(0..1_000_000), ..Author::default() };
    Command::Commit { changes, author, snapshot: Some(snapshot.version()) }
}

/// `committed` are the numbers of the transactions that the catalog has accepted.
pub fn check(catalog: &Catalog, committed: impl Iterator<Item = u64>) {
    let mut written = Vec::new();
    for table in TABLES {
        written.extend(data(catalog, table).manifests.iter().map(|manifest| manifest.stamp));
        let updates = paths(catalog, table).filter(|path| path.starts_with("update"));
        assert!(updates.zip(0..).all(|(path, before)| path == format!("update {before}")), "an update was lost");
        let mut loaded = BTreeSet::new();
        let mut loads = paths(catalog, table).filter(|path| path.starts_with("load"));
        assert!(loads.all(|file| loaded.insert(file)), "a file was loaded twice");
        let versions = catalog.history(table).into_iter().flat_map(|history| &history.recent);
        assert!(
            versions.map(|it| it.committed_micros).is_sorted_by(|a, b| a < b),
            "a table's history went back in time"
        );
    }
    let mut expected: Vec<u64> = committed.flat_map(|number| [number; 2]).collect();
    [&mut written, &mut expected].into_iter().for_each(|numbers| numbers.sort_unstable());
    assert_eq!(written, expected, "a transaction is missing, doubled, partly applied, or applied though refused");
}
