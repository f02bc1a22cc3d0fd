//! The keys that an encoder has met, and the metadata of its latest document.
//!
//! Documents that come together mostly have the same keys in the same order. So a key is first compared with
//! the one that came next the last time, and the metadata is written again only if the keys in use change.

use std::collections::HashMap;
use std::sync::Arc;

use super::encoder::width_of;

/// Keys can be data, such as ids, so they are forgotten once they take this much.
const MAX_KEPT_BYTES: usize = 1 << 20;
const VERSION: u8 = 1;

/// A position in `Dictionary::entries`.
pub(super) type Key = u32;

struct Entry {
    name: Arc<str>,
    /// The name's first bytes, which settle most comparisons.
    prefix: u64,
    next: Key,
    /// The latest document that used it, and its position in that one's metadata.
    document: u64,
    id: usize,
}

#[derive(Default)]
pub(super) struct Dictionary {
    entries: Vec<Entry>,
    by_name: HashMap<Arc<str>, Key>,
    bytes: usize,
    latest: Key,
    document: u64,
    used: Vec<Key>,
    /// What `used` was when `metadata` was written.
    described: Vec<Key>,
    metadata: Vec<u8>,
}

impl Dictionary {
    pub(super) fn start_document(&mut self) {
        if self.bytes > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        self.document += 1;
        self.used.clear();
    }

    #[inline]
    pub(super) fn key(&mut self, name: &str) -> Key {
        let guess = self.entries.get(self.latest as usize).map(|latest| latest.next);
        let key = guess.filter(|&guess| *self.entries[guess as usize].name == *name);
        let key = key.unwrap_or_else(|| self.find_or_add(name));
        self.entries[self.latest as usize].next = key;
        self.latest = key;
        key
    }

    fn find_or_add(&mut self, name: &str) -> Key {
        if let Some(&key) = self.by_name.get(name) {
            return key;
        }
        let prefix = u64::from_be_bytes(std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0)));
        let (key, name) = (self.entries.len() as Key, Arc::<str>::from(name));
        self.bytes += size_of::<Entry>() + name.len();
        self.by_name.insert(Arc::clone(&name), key);
        self.entries.push(Entry { name, prefix, next: key, document: 0, id: 0 });
        key
    }

    /// Orders as the names do.
    #[inline]
    pub(super) fn rank(&self, key: Key) -> (u64, &str) {
        let entry = &self.entries[key as usize];
        (entry.prefix, &*entry.name)
    }

    #[inline]
    pub(super) fn note_use(&mut self, key: Key) {
        if std::mem::replace(&mut self.entries[key as usize].document, self.document) != self.document {
            self.used.push(key);
        }
    }

    #[inline]
    pub(super) fn id(&self, key: Key) -> usize {
        self.entries[key as usize].id
    }

    pub(super) fn metadata(&self) -> &[u8] {
        &self.metadata
    }

    /// Settles the metadata and the ids, from the keys in use.
    pub(super) fn end_document(&mut self) {
        if self.metadata.is_empty() || self.used != self.described {
            self.described.clone_from(&self.used);
            let mut sorted = std::mem::take(&mut self.used);
            sorted.sort_unstable_by(|&left, &right| self.rank(left).cmp(&self.rank(right)));
            self.describe(&sorted);
            self.used = sorted;
        }
    }

    fn describe(&mut self, sorted: &[Key]) {
        let Self { entries, metadata, .. } = self;
        let total: usize = sorted.iter().map(|&key| entries[key as usize].name.len()).sum();
        let width = width_of(total.max(sorted.len()));
        metadata.clear();
        metadata.push(VERSION | (u8::from(!sorted.is_empty()) << 4) | ((width as u8 - 1) << 6));
        metadata.extend_from_slice(&sorted.len().to_le_bytes()[..width]);
        let mut offset = 0usize;
        for (id, &key) in sorted.iter().enumerate() {
            let entry = &mut entries[key as usize];
            metadata.extend_from_slice(&offset.to_le_bytes()[..width]);
            (entry.id, offset) = (id, offset + entry.name.len());
        }
        metadata.extend_from_slice(&total.to_le_bytes()[..width]);
        sorted.iter().for_each(|&key| metadata.extend_from_slice(entries[key as usize].name.as_bytes()));
    }
}
