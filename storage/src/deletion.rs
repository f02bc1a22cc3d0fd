//! Deletion vectors: which rows of a file are gone. The file itself never changes.

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use staddle_catalog::{ObjectId, Result, error, format};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::bucket::Bucket;

/// A larger bitmap gets a file of its own, so that manifests and plans stay small.
const MAX_INLINE_BYTES: usize = 2048;

/// The union of some Roaring bitmaps of row numbers. No row is in two of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deletions {
    pub rows: u64,
    inline: Bytes,
    /// The path and checksum of each of the others.
    stored: Vec<(String, u64)>,
}

fn decode(bytes: &[u8]) -> Result<RoaringBitmap> {
    if bytes.is_empty() {
        return Ok(RoaringBitmap::new());
    }
    RoaringBitmap::deserialize_from(bytes)
        .map_err(|cause| error!(DataCorrupted, "a deletion vector is damaged: {cause}"))
}

fn encode(mut bitmap: RoaringBitmap) -> Bytes {
    bitmap.optimize();
    let mut bytes = Vec::with_capacity(bitmap.serialized_size());
    bitmap.serialize_into(&mut bytes).expect("a vector takes any bytes");
    bytes.into()
}

impl Deletions {
    pub fn of(rows: RoaringBitmap) -> Self {
        Self { rows: rows.len(), inline: encode(rows), stored: Vec::new() }
    }

    /// A row that both hold in memory is counted once.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.rows += other.rows;
        self.stored.extend_from_slice(&other.stored);
        if self.inline.is_empty() {
            self.inline = other.inline.clone();
        } else if !other.inline.is_empty() {
            let (ours, theirs) = (decode(&self.inline)?, decode(&other.inline)?);
            self.rows -= ours.intersection_len(&theirs);
            self.inline = encode(ours | theirs);
        }
        Ok(())
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.inline.len() + 64 * (1 + self.stored.len())
    }

    pub(crate) fn is_bulky(&self) -> bool {
        self.inline.len() > MAX_INLINE_BYTES
    }

    /// Moves the bitmap that is in memory to a file.
    pub(crate) async fn store(&mut self, table: ObjectId, bucket: &Bucket) -> Result<()> {
        let (path, bytes) =
            (format!("tables/{table}/{}.deletes", Uuid::now_v7().simple()), format::encode(&self.inline)?);
        self.stored.push((path.clone(), xxh3_64(&bytes)));
        self.inline = Bytes::new();
        bucket.put(&path, bytes).await
    }

    /// Differs between any two sets of a file's deleted rows.
    pub(crate) fn identity(&self) -> u64 {
        self.stored.iter().fold(xxh3_64(&self.inline), |identity, (_, checksum)| identity.wrapping_add(*checksum))
    }

    pub(crate) async fn read(&self, bucket: &Bucket) -> Result<RoaringBitmap> {
        let read = async |(path, checksum): &(String, u64)| match bucket.get(path).await? {
            bytes if xxh3_64(&bytes) == *checksum => decode(&format::decode::<Bytes>(&bytes, "a deletion vector")?),
            _ => Err(error!(DataCorrupted, "deletion vector \"{path}\" is damaged")),
        };
        let stored = futures::future::try_join_all(self.stored.iter().map(read)).await?;
        Ok(stored.into_iter().fold(decode(&self.inline)?, |all, part| all | part))
    }
}
