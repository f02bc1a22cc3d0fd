//! Raft's log and snapshot on disk.

use std::path::Path;

use protobuf::Message;
use raft::prelude::{Entry, HardState, Snapshot};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::Failure;

const FORMAT_VERSION: u8 = 1;
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");

pub struct Log(Database);

/// Everything that was on disk at start-up.
pub struct Recovered {
    pub hard_state: Option<HardState>,
    pub snapshot: Option<Snapshot>,
    pub entries: Vec<Entry>,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let database = Database::create(path)?;
        let transaction = database.begin_write()?;
        transaction.open_table(ENTRIES)?;
        {
            let mut state = transaction.open_table(STATE)?;
            let stored = state.get("format")?.map(|version| version.value().to_vec());
            match stored.as_deref() {
                None => drop(state.insert("format", [FORMAT_VERSION].as_slice())?),
                Some([FORMAT_VERSION]) => {}
                Some(other) => {
                    return Err(format!("the log has format {other:?}; this version reads {FORMAT_VERSION}").into());
                }
            }
        }
        transaction.commit()?;
        // The file's name must be as durable as its contents.
        if let Some(folder) = path.parent() {
            std::fs::File::open(folder)?.sync_all()?;
        }
        Ok(Self(database))
    }

    pub fn recover(&self) -> Result<Recovered, Failure> {
        let transaction = self.0.begin_read()?;
        let state = transaction.open_table(STATE)?;
        let mut entries = Vec::new();
        for row in transaction.open_table(ENTRIES)?.iter()? {
            entries.push(Entry::parse_from_bytes(row?.1.value())?);
        }
        Ok(Recovered {
            hard_state: state.get("hard_state")?.map(|bytes| HardState::parse_from_bytes(bytes.value())).transpose()?,
            snapshot: state.get("snapshot")?.map(|bytes| Snapshot::parse_from_bytes(bytes.value())).transpose()?,
            entries,
        })
    }

    /// Returns once both are on disk. New entries replace any at or after their index.
    pub fn append(&self, entries: &[Entry], hard_state: Option<&HardState>) -> Result<(), Failure> {
        let transaction = self.0.begin_write()?;
        if let Some(first) = entries.first() {
            let mut table = transaction.open_table(ENTRIES)?;
            table.retain_in(first.index.., |_, _| false)?;
            for entry in entries {
                table.insert(entry.index, entry.write_to_bytes()?.as_slice())?;
            }
        }
        if let Some(hard_state) = hard_state {
            transaction.open_table(STATE)?.insert("hard_state", hard_state.write_to_bytes()?.as_slice())?;
        }
        Ok(transaction.commit()?)
    }

    /// Stores the snapshot and drops the entries it covers, in one step.
    pub fn compact(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let transaction = self.0.begin_write()?;
        transaction.open_table(STATE)?.insert("snapshot", snapshot.write_to_bytes()?.as_slice())?;
        transaction.open_table(ENTRIES)?.retain_in(..=snapshot.get_metadata().index, |_, _| false)?;
        Ok(transaction.commit()?)
    }
}
