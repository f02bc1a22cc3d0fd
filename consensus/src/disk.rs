//! What a member keeps across restarts, and the redb file that keeps it.

use std::path::Path;

use protobuf::Message;
use raft::prelude::{Entry, HardState, Snapshot};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::{Failure, MEMBER_IDS, MemberId};

const FORMAT_VERSION: u8 = 2;
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");

pub trait Disk {
    /// `None` if nothing was ever saved.
    fn load(&self) -> Result<Option<Saved>, Failure>;
    /// Returns once synced. After an error or a crash, all of the write is there or none of it.
    fn save(&mut self, write: Write) -> Result<(), Failure>;
}

#[derive(Clone, Default)]
pub struct Saved {
    pub hard_state: HardState,
    pub snapshot: Snapshot,
    pub entries: Vec<Entry>,
}

pub struct Write<'a> {
    pub hard_state: &'a HardState,
    /// Drops the entries it covers.
    pub snapshot: Option<&'a Snapshot>,
    /// Drops the entries from this index on, before `entries` are added.
    pub truncate_from: Option<u64>,
    pub entries: &'a [Entry],
}

pub struct LogFile(Database);

impl LogFile {
    pub fn open(path: &Path) -> Result<(Self, MemberId), Failure> {
        let database = Database::create(path)?;
        let transaction = database.begin_write()?;
        transaction.open_table(ENTRIES)?;
        let id = {
            let mut state = transaction.open_table(STATE)?;
            let stored = state.get("format")?.map(|version| version.value().to_vec());
            match stored.as_deref() {
                None => {
                    state.insert("format", [FORMAT_VERSION].as_slice())?;
                    state.insert("id", rand::random_range(MEMBER_IDS).to_le_bytes().as_slice())?;
                }
                Some([FORMAT_VERSION]) => {}
                Some(other) => {
                    return Err(format!("the log has format {other:?}; this version reads {FORMAT_VERSION}").into());
                }
            }
            MemberId::from_le_bytes(state.get("id")?.ok_or("the log has no member id")?.value().try_into()?)
        };
        transaction.commit()?;
        // The file's name must be as durable as its contents.
        if let Some(folder) = std::path::absolute(path)?.parent() {
            std::fs::File::open(folder)?.sync_all()?;
        }
        Ok((Self(database), id))
    }
}

impl Disk for LogFile {
    fn load(&self) -> Result<Option<Saved>, Failure> {
        let transaction = self.0.begin_read()?;
        let state = transaction.open_table(STATE)?;
        let Some(hard_state) = state.get("hard_state")? else { return Ok(None) };
        let mut saved = Saved { hard_state: HardState::parse_from_bytes(hard_state.value())?, ..Saved::default() };
        if let Some(snapshot) = state.get("snapshot")? {
            saved.snapshot = Snapshot::parse_from_bytes(snapshot.value())?;
        }
        for row in transaction.open_table(ENTRIES)?.iter()? {
            saved.entries.push(Entry::parse_from_bytes(row?.1.value())?);
        }
        Ok(Some(saved))
    }

    fn save(&mut self, write: Write) -> Result<(), Failure> {
        let transaction = self.0.begin_write()?;
        {
            let mut state = transaction.open_table(STATE)?;
            let mut entries = transaction.open_table(ENTRIES)?;
            state.insert("hard_state", write.hard_state.write_to_bytes()?.as_slice())?;
            if let Some(snapshot) = write.snapshot {
                state.insert("snapshot", snapshot.write_to_bytes()?.as_slice())?;
                entries.retain_in(..=snapshot.get_metadata().index, |_, _| false)?;
            }
            if let Some(index) = write.truncate_from {
                entries.retain_in(index.., |_, _| false)?;
            }
            for entry in write.entries {
                entries.insert(entry.index, entry.write_to_bytes()?.as_slice())?;
            }
        }
        Ok(transaction.commit()?)
    }
}
