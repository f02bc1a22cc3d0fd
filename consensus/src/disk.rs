//! What a member keeps across restarts, and the redb file that keeps it.

use std::path::Path;

use protobuf::Message;
use raft::prelude::{Entry, HardState, Snapshot};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Failure, MEMBER_IDS, MemberId};

const FORMAT_VERSION: u8 = 3;
const DAMAGED: &str = "the catalog's log is damaged";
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

/// With a checksum, since redb looks at its own only when it repairs a file.
fn stored(value: &impl Message) -> Result<Vec<u8>, Failure> {
    let mut bytes = value.write_to_bytes()?;
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes)
}

fn read<T: Message>(bytes: &[u8]) -> Result<T, Failure> {
    let whole = bytes.split_last_chunk().filter(|(body, checksum)| xxh3_64(body).to_le_bytes() == **checksum);
    Ok(T::parse_from_bytes(whole.ok_or(DAMAGED)?.0)?)
}

impl Disk for LogFile {
    fn load(&self) -> Result<Option<Saved>, Failure> {
        let transaction = self.0.begin_read()?;
        let state = transaction.open_table(STATE)?;
        let Some(hard_state) = state.get("hard_state")? else { return Ok(None) };
        let mut saved = Saved { hard_state: read(hard_state.value())?, ..Saved::default() };
        if let Some(snapshot) = state.get("snapshot")? {
            saved.snapshot = read(snapshot.value())?;
        }
        for row in transaction.open_table(ENTRIES)?.iter()? {
            saved.entries.push(read(row?.1.value())?);
        }
        let first = saved.snapshot.get_metadata().index + 1;
        let has_gap = saved.entries.iter().zip(first..).any(|(entry, index)| entry.index != index);
        if has_gap || saved.hard_state.commit >= first + saved.entries.len() as u64 {
            return Err(DAMAGED.into());
        }
        Ok(Some(saved))
    }

    fn save(&mut self, write: Write) -> Result<(), Failure> {
        let transaction = self.0.begin_write()?;
        {
            let mut state = transaction.open_table(STATE)?;
            let mut entries = transaction.open_table(ENTRIES)?;
            state.insert("hard_state", stored(write.hard_state)?.as_slice())?;
            if let Some(snapshot) = write.snapshot {
                state.insert("snapshot", stored(snapshot)?.as_slice())?;
                entries.retain_in(..=snapshot.get_metadata().index, |_, _| false)?;
            }
            if let Some(index) = write.truncate_from {
                entries.retain_in(index.., |_, _| false)?;
            }
            for entry in write.entries {
                entries.insert(entry.index, stored(entry)?.as_slice())?;
            }
        }
        Ok(transaction.commit()?)
    }
}
