//! Checksums of local files. A bucket tags each file by its content, but a folder gives only a time, which a copy, a
//! download or `touch` moves too.

use std::io::Read;
use std::sync::LazyLock;

use quick_cache::sync::Cache;
use staddle_catalog::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use super::{StageReader, StagedFile, read_failure};

/// One thread reads the whole file, on a worker as it loads and on the coordinator when its time has moved. So a larger
/// one goes by its time alone.
const MAX_SUMMED_BYTES: u64 = 1 << 30;
const BUFFER_BYTES: u64 = 256 << 10;

/// A pipe asks about the same files every second.
static KNOWN: LazyLock<Cache<StagedFile, u64>> = LazyLock::new(|| Cache::new(100_000));

impl StagedFile {
    pub fn needs_checksum(&self) -> bool {
        self.is_local() && self.bytes <= MAX_SUMMED_BYTES
    }
}

impl StageReader {
    /// Not for a load to record: a file can change and keep its size and time.
    pub async fn cached_checksum(&self, file: &StagedFile) -> Result<u64> {
        KNOWN.get_or_insert_async(file, self.checksum(file)).await
    }

    pub async fn checksum(&self, file: &StagedFile) -> Result<u64> {
        let (mut input, bytes) = (self.bytes(file, 0..file.bytes), file.bytes.min(BUFFER_BYTES));
        let read_all = move || {
            let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; bytes as usize]);
            loop {
                match input.read(&mut buffer).map_err(read_failure)? {
                    0 => return Ok(hasher.digest()),
                    count => hasher.update(&buffer[..count]),
                }
            }
        };
        tokio::task::spawn_blocking(read_all).await.map_err(Error::internal)?
    }
}
