//! The keys that an encoder has met, and the metadata of its latest document.
//!
//! Documents that come together mostly have the same keys in the same order. So a key is first compared with
//! those that came next before, and what is worked out from a list of keys is kept for when it comes again.

use std::sync::Arc;

use foldhash::HashMap;

use super::layout::width_of;
use crate::values::views::short_word;

/// Keys can be data, such as ids, so they are forgotten once they take this much.
const MAX_KEPT_BYTES: usize = 1 << 20;
const SHAPE_BITS: u32 = 10;
const VERSION: u8 = 1;

/// A position in `Dictionary::entries`.
pub(super) type Key = u32;

struct Entry {
    name: Arc<str>,
    /// The name's first bytes, which settle most comparisons.
    prefix: u64,
    /// `"name":` as a little-endian number, and its length. That is 0 if it is too long or needs escapes.
    written: (u128, usize),
    /// The last two that followed it.
    next: [Key; 2],
    /// The latest document that used it, and its position in that one's metadata.
    document: u64,
    id: usize,
}

/// Some keys as they came, and what follows from them.
#[derive(Default)]
struct Shape {
    keys: Vec<Key>,
    /// Positions in `keys`, in the order of the names. Of a duplicate there is only the last.
    order: Vec<u32>,
    /// Empty until these are all of a document's keys.
    metadata: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Dictionary {
    entries: Vec<Entry>,
    by_name: HashMap<Arc<str>, Key>,
    bytes: usize,
    latest: Key,
    document: u64,
    used: Vec<Key>,
    /// By a hash of their keys. A new one takes the place of an old one.
    shapes: Vec<Option<Box<Shape>>>,
    /// The latest document's place in `shapes`.
    described: usize,
}

impl Dictionary {
    pub(super) fn start_document(&mut self) {
        if self.bytes > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        self.forget_uses();
    }

    pub(super) fn forget_uses(&mut self) {
        self.document += 1;
        self.used.clear();
    }

    /// The key that `text` starts with, if it is an expected one, and its length with its quotes and colon.
    #[inline]
    pub(super) fn expected_key(&mut self, text: &[u8]) -> Option<(Key, usize)> {
        let word = u128::from_le_bytes(*text.first_chunk()?);
        for key in self.entries.get(self.latest as usize)?.next {
            let (written, length) = self.entries[key as usize].written;
            if length > 0 && (word ^ written).trailing_zeros() as usize >= 8 * length {
                self.latest = key;
                self.note_use(key);
                return Some((key, length));
            }
        }
        None
    }

    pub(super) fn key(&mut self, name: &str) -> Key {
        let mut guesses = self.entries.get(self.latest as usize).into_iter().flat_map(|latest| latest.next);
        let key = guesses.find(|&guess| *self.entries[guess as usize].name == *name).unwrap_or_else(|| {
            let key = self.find_or_add(name);
            let next = &mut self.entries[self.latest as usize].next;
            *next = [key, next[0]];
            key
        });
        self.latest = key;
        self.note_use(key);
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
        let is_plain = name.len() + 3 <= size_of::<u128>() && !name.contains(|next| matches!(next, '"' | '\\' | ..' '));
        let written = if is_plain {
            let ending = u128::from(u16::from_le_bytes(*b"\":")) << (8 * (name.len() + 1));
            (u128::from(b'"') | (short_word(name.as_bytes()) << 8) | ending, name.len() + 3)
        } else {
            (0, 0)
        };
        self.entries.push(Entry { name, prefix, written, next: [key; 2], document: 0, id: 0 });
        key
    }

    /// Finds or makes the shape of `keys`, and gives its place too.
    #[inline]
    fn shape(&mut self, keys: impl ExactSizeIterator<Item = Key> + Clone) -> (usize, &mut Shape, &mut [Entry]) {
        let hash = keys.clone().fold(0u32, |hash, key| (hash.rotate_left(5) ^ (key + 1)).wrapping_mul(0x9e37_79b1));
        let place = (hash >> (Key::BITS - SHAPE_BITS)) as usize;
        if self.shapes.is_empty() {
            self.shapes.resize_with(1 << SHAPE_BITS, || None);
        }
        let (shape, entries) = (self.shapes[place].get_or_insert_default(), &mut self.entries);
        if shape.keys.len() != keys.len() || !keys.clone().zip(&shape.keys).all(|(key, known)| key == *known) {
            self.bytes += 2 * size_of::<Key>() * keys.len().saturating_sub(shape.keys.capacity());
            shape.keys.clear();
            shape.keys.extend(keys);
            shape.sort(entries);
        }
        (place, shape, entries)
    }

    /// Positions among an object's `keys`, in the order of the names. Of a duplicate there is only the last.
    #[inline]
    pub(super) fn order(&mut self, keys: impl ExactSizeIterator<Item = Key> + Clone) -> &[u32] {
        &self.shape(keys).1.order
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
        self.shapes[self.described].as_ref().map_or(&[], |shape| &shape.metadata)
    }

    /// Settles the metadata and the ids, from the keys in use.
    pub(super) fn end_document(&mut self) {
        let used = std::mem::take(&mut self.used);
        let (place, shape, entries) = self.shape(used.iter().copied());
        for (id, &position) in shape.order.iter().enumerate() {
            entries[used[position as usize] as usize].id = id;
        }
        let kept_bytes = shape.metadata.capacity();
        if shape.metadata.is_empty() {
            shape.describe(entries);
        }
        let added_bytes = shape.metadata.capacity() - kept_bytes;
        (self.used, self.described, self.bytes) = (used, place, self.bytes + added_bytes);
    }
}

impl Shape {
    fn sort(&mut self, entries: &[Entry]) {
        let Self { keys, order, metadata } = self;
        let rank = |position: u32| {
            let entry = &entries[keys[position as usize] as usize];
            (entry.prefix, &*entry.name)
        };
        metadata.clear();
        order.clear();
        order.extend(0..keys.len() as u32);
        order.sort_unstable_by(|&left, &right| rank(left).cmp(&rank(right)).then(right.cmp(&left)));
        order.dedup_by_key(|position| keys[*position as usize]);
    }

    fn describe(&mut self, entries: &[Entry]) {
        let Self { keys, order, metadata } = self;
        let names = order.iter().map(|&position| entries[keys[position as usize] as usize].name.as_bytes());
        let total: usize = names.clone().map(<[u8]>::len).sum();
        let width = width_of(total.max(order.len()));
        metadata.push(VERSION | (u8::from(!order.is_empty()) << 4) | ((width as u8 - 1) << 6));
        metadata.extend_from_slice(&order.len().to_le_bytes()[..width]);
        let mut offset = 0usize;
        for name in names.clone() {
            metadata.extend_from_slice(&offset.to_le_bytes()[..width]);
            offset += name.len();
        }
        metadata.extend_from_slice(&total.to_le_bytes()[..width]);
        names.for_each(|name| metadata.extend_from_slice(name));
    }
}
