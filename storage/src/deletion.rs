//! Deletion vectors: which rows of a file are gone. The file itself never changes.

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, error, format};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::bucket::Bucket;
use crate::manifest::FileRef;

/// A larger bitmap gets a file of its own, so that manifests and plans stay small.
const MAX_INLINE_BYTES: usize = 2048;

/// The union of some Roaring bitmaps of row numbers. No row is in two of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deletions {
    pub rows: u64,
    inline: Bytes,
    /// The path and checksum of each of the others.
    stored: Vec<(String, u64)>,
    /// For reading what a change deleted: the file's rows, and the only ones of them that are not gone too.
    only: Option<(u32, Box<Self>)>,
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

fn every_row(rows: u32) -> RoaringBitmap {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..rows);
    all
}

impl Deletions {
    pub fn of(rows: RoaringBitmap) -> Self {
        Self { rows: rows.len(), inline: encode(rows), ..Self::default() }
    }

    pub fn all_of(file: &FileRef) -> Self {
        Self::first(file.rows)
    }

    pub(crate) fn first(rows: u64) -> Self {
        Self::of(every_row(rows as u32))
    }

    /// Leaves just the rows of a file that `later` has deleted and these have not.
    pub fn leaving(&self, later: &Self, file: &FileRef) -> Self {
        let rows = file.rows - later.rows.saturating_sub(self.rows);
        Self { rows, only: Some((file.rows as u32, Box::new(later.clone()))), ..self.clone() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.stored.iter().map(|(path, _)| path)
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
    pub(crate) async fn store(&mut self, folder: &str, bucket: &Bucket) -> Result<()> {
        let (path, bytes) = (format!("{folder}/{}.deletes", Uuid::now_v7().simple()), format::encode(&self.inline)?);
        self.stored.push((path.clone(), xxh3_64(&bytes)));
        self.inline = Bytes::new();
        bucket.put(&path, bytes).await
    }

    /// Differs between any two sets of a file's deleted rows.
    pub fn identity(&self) -> u64 {
        let start = xxh3_64(&self.inline) ^ self.only.as_ref().map_or(0, |(_, only)| only.identity().rotate_left(1));
        self.stored.iter().fold(start, |identity, (_, checksum)| identity.wrapping_add(*checksum))
    }

    pub(crate) async fn read(&self, bucket: &Bucket) -> Result<RoaringBitmap> {
        let gone = self.read_own(bucket).await?;
        Ok(match &self.only {
            Some((rows, only)) => gone | (every_row(*rows) - only.read_own(bucket).await?),
            None => gone,
        })
    }

    async fn read_own(&self, bucket: &Bucket) -> Result<RoaringBitmap> {
        let read = async |(path, checksum): &(String, u64)| match bucket.get(path).await? {
            bytes if xxh3_64(&bytes) == *checksum => decode(&format::decode::<Bytes>(&bytes, "a deletion vector")?),
            _ => Err(error!(DataCorrupted, "deletion vector \"{path}\" is damaged")),
        };
        let stored = futures::future::try_join_all(self.stored.iter().map(read)).await?;
        Ok(stored.into_iter().fold(decode(&self.inline)?, |all, part| all | part))
    }
}
