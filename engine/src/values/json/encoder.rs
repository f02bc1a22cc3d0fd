//! Encoding one document after another, in buffers that are used again. The bytes are those that Arrow's builder gives.
//!
//! Scalars are encoded as they are read. Arrays and objects must wait for the end of the document, because the
//! ids of keys depend on all its keys. They are then written backwards, from the end of the output: a header
//! comes before its items but depends on their sizes, and this way nothing is measured first or moved after.

use std::ops::Range;

use parquet_variant::{Variant, VariantMetadata};
use staddle_catalog::{Error, Result};

use super::dictionary::{Dictionary, Key};
use super::walk::{elements, members};
use super::{Json, NODE_BYTES, Number, Tree, check_size, deeper, parser};

/// The low two bits of a value's first byte.
pub(super) const PRIMITIVE: u8 = 0;
const SHORT_STRING: u8 = 1;
pub(super) const OBJECT: u8 = 2;
pub(super) const ARRAY: u8 = 3;

/// The metadata of a document without objects: a version, a count and the end of the names.
const NO_KEYS: [u8; 3] = [1, 0, 0];
/// After a larger document, the buffers are better given back.
const MAX_SMALL_BYTES: usize = 64 << 10;
const MAX_SHORT_STRING_BYTES: usize = 63;
/// An id and an offset in its parent, and its own first byte, count and last offset.
const MAX_HEADER_BYTES_PER_NODE: usize = 17;
/// A short value is copied with its neighbours, as this many bytes: a fixed length needs no call and no branch.
const COPY_BYTES: usize = 64;

/// Parquet's numbers for the primitive types that JSON needs.
enum Primitive {
    Null = 0,
    True = 1,
    False = 2,
    Int8 = 3,
    Int16 = 4,
    Int32 = 5,
    Int64 = 6,
    Double = 7,
    Decimal4 = 8,
    Decimal8 = 9,
    Decimal16 = 10,
    String = 16,
}

/// What follows a scalar's first byte.
fn payload_bytes(value: &[u8]) -> usize {
    /// By [`Primitive`], up to the strings.
    const FIXED: [usize; 11] = [0, 0, 0, 1, 2, 4, 8, 8, 5, 9, 17];
    let detail = usize::from(value[0] >> 2);
    let long_string = || 4 + u32::from_le_bytes([value[1], value[2], value[3], value[4]]) as usize;
    if value[0] & 3 == SHORT_STRING { detail } else { FIXED.get(detail).copied().unwrap_or_else(long_string) }
}

/// A value that has been read.
#[derive(Clone, Copy)]
pub(super) struct Node {
    /// `OBJECT`, `ARRAY`, or `PRIMITIVE` for any scalar.
    kind: u8,
    /// If it is a member of an object.
    key: Key,
    /// Where it lies in `scalars`, or its items in `items`.
    start: u32,
    end: u32,
    /// Once it is written, the bytes from its start to its parent's end.
    tail: u32,
}

impl Node {
    fn new(kind: u8, start: usize, end: usize) -> Self {
        Self { kind, key: 0, start: start as u32, end: end as u32, tail: 0 }
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Default)]
pub struct Encoder {
    dictionary: Dictionary,
    scalars: Vec<u8>,
    /// The items so far of the arrays and objects that are open.
    pending: Vec<Node>,
    items: Vec<Node>,
    estimated_bytes: usize,
    has_duplicate_key: bool,
    out: Vec<u8>,
}

/// The fewest bytes that hold `number`.
pub(super) fn width_of(number: usize) -> usize {
    (number | 1).ilog2() as usize / 8 + 1
}

impl Encoder {
    pub fn parse(&mut self, text: &str) -> Result<&[u8]> {
        self.document(|encoder| parser::parse(text, encoder))
    }

    /// A part of a document, as a document of its own.
    pub(crate) fn encode(&mut self, json: &Json<'_>) -> Result<&[u8]> {
        // A scalar needs no more than this before it.
        self.scalars.clear();
        self.scalars.extend_from_slice(&NO_KEYS);
        self.estimated_bytes = 0;
        match json {
            Json::Array(list) => return self.document(|encoder| encoder.copy(&list.metadata, 0, list.value)),
            Json::Object(object) => return self.document(|encoder| encoder.copy(&object.metadata, 0, object.value)),
            Json::Null => self.constant(None),
            Json::Bool(value) => self.constant(Some(*value)),
            Json::Number(number) => self.number(*number)?,
            Json::String(string) => self.string(string)?,
        };
        Ok(&self.scalars)
    }

    pub(super) fn tree(&mut self, tree: &Tree<'_>) -> Result<&[u8]> {
        self.document(|encoder| encoder.add_tree(0, tree, 0))
    }

    pub(super) fn is_small(&self) -> bool {
        self.estimated_bytes <= MAX_SMALL_BYTES
    }

    /// `read` must add one value.
    fn document(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<&[u8]> {
        self.dictionary.start_document();
        self.scalars.resize(COPY_BYTES, 0);
        self.pending.clear();
        self.items.clear();
        self.estimated_bytes = 0;
        read(self)?;
        let root = self.pending[0];
        if std::mem::take(&mut self.has_duplicate_key) {
            self.dictionary.forget_uses();
            self.note_keys(root);
        }
        self.dictionary.end_document();
        let metadata_bytes = self.dictionary.metadata().len();
        let end = metadata_bytes + self.scalars.len() + (self.items.len() + 1) * MAX_HEADER_BYTES_PER_NODE;
        self.out.resize(end.max(self.out.len()), 0);
        let value = self.write(root, end);
        let start = value - metadata_bytes;
        self.out[start..value].copy_from_slice(self.dictionary.metadata());
        Ok(&self.out[start..end])
    }

    fn add_tree(&mut self, key: Key, tree: &Tree<'_>, depth: usize) -> Result<()> {
        let first = self.open();
        let node = match tree {
            Tree::Null => self.constant(None),
            Tree::Bool(value) => self.constant(Some(*value)),
            Tree::Number(number) => self.number(*number)?,
            Tree::String(string) => self.string(string)?,
            Tree::Array(elements) => {
                let depth = deeper(depth)?;
                elements.iter().try_for_each(|element| self.add_tree(0, element, depth))?;
                self.close(ARRAY, first)
            }
            Tree::Object(members) => {
                let depth = deeper(depth)?;
                for (name, member) in members {
                    let key = self.key(name)?;
                    self.add_tree(key, member, depth)?;
                }
                self.close(OBJECT, first)
            }
        };
        self.add(key, node)
    }

    /// Adds the encoded value that `value` starts with, under `key`.
    fn copy(&mut self, names: &VariantMetadata<'_>, key: Key, value: &[u8]) -> Result<()> {
        let (kind, first) = (value[0] & 3, self.open());
        let node = if kind == OBJECT || kind == ARRAY {
            for (id, member) in members(value) {
                let key = self.key(names.get(id).map_err(Error::internal)?)?;
                self.copy(names, key, member)?;
            }
            elements(value).try_for_each(|element| self.copy(names, 0, element))?;
            self.close(kind, first)
        } else {
            let rest = &value[1..=payload_bytes(value)];
            self.count(rest.len())?;
            self.scalar(value[0], &[], rest)
        };
        self.add(key, node)
    }

    /// Refuses a document as soon as it is too large, which also keeps every position within 32 bits.
    #[inline]
    fn count(&mut self, bytes: usize) -> Result<()> {
        self.estimated_bytes += bytes;
        check_size(self.estimated_bytes)
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8, lead: &[u8], rest: &[u8]) -> Node {
        let start = self.scalars.len();
        self.scalars.push(first);
        self.scalars.extend_from_slice(lead);
        self.scalars.extend_from_slice(rest);
        Node::new(PRIMITIVE, start, self.scalars.len())
    }

    #[inline(always)]
    fn primitive(&mut self, primitive: Primitive, lead: &[u8], rest: &[u8]) -> Node {
        self.scalar((primitive as u8) << 2, lead, rest)
    }

    /// `None` is null.
    pub(super) fn constant(&mut self, value: Option<bool>) -> Node {
        let primitive = value.map_or(Primitive::Null, |value| if value { Primitive::True } else { Primitive::False });
        self.primitive(primitive, &[], &[])
    }

    #[inline(always)]
    pub(super) fn integer(&mut self, value: i64) -> Node {
        let bits = i64::BITS + 1 - (value ^ (value >> 63)).leading_zeros();
        // One, two, four or eight bytes, whose types have consecutive numbers.
        let size = u8::from(bits > 8) + u8::from(bits > 16) + u8::from(bits > 32);
        let start = self.scalars.len();
        self.scalar((Primitive::Int8 as u8 + size) << 2, &[], &value.to_le_bytes());
        self.scalars.truncate(start + 1 + (1 << size));
        Node::new(PRIMITIVE, start, self.scalars.len())
    }

    #[inline]
    pub(super) fn number(&mut self, number: Number) -> Result<Node> {
        use Primitive::{Decimal4, Decimal8, Decimal16, Double, Int8, Int16, Int32, Int64};
        Ok(match number.to_variant()? {
            Variant::Int8(value) => self.primitive(Int8, &[], &value.to_le_bytes()),
            Variant::Int16(value) => self.primitive(Int16, &[], &value.to_le_bytes()),
            Variant::Int32(value) => self.primitive(Int32, &[], &value.to_le_bytes()),
            Variant::Int64(value) => self.primitive(Int64, &[], &value.to_le_bytes()),
            Variant::Double(value) => self.primitive(Double, &[], &value.to_le_bytes()),
            Variant::Decimal4(value) => self.primitive(Decimal4, &[value.scale()], &value.integer().to_le_bytes()),
            Variant::Decimal8(value) => self.primitive(Decimal8, &[value.scale()], &value.integer().to_le_bytes()),
            Variant::Decimal16(value) => self.primitive(Decimal16, &[value.scale()], &value.integer().to_le_bytes()),
            other => return Err(Error::internal(format_args!("{other:?} is not a number"))),
        })
    }

    #[inline]
    pub(super) fn string(&mut self, string: &str) -> Result<Node> {
        self.count(string.len())?;
        Ok(if string.len() <= MAX_SHORT_STRING_BYTES {
            self.scalar(((string.len() as u8) << 2) | SHORT_STRING, &[], string.as_bytes())
        } else {
            self.primitive(Primitive::String, &(string.len() as u32).to_le_bytes(), string.as_bytes())
        })
    }

    /// The first `length` bytes of `text`, which must be UTF-8. `None` if they are many, or `text` ends soon after.
    #[inline(always)]
    pub(super) fn leading_string(&mut self, text: &[u8], length: usize) -> Option<Node> {
        let bytes = text.first_chunk::<COPY_BYTES>().filter(|_| length <= MAX_SHORT_STRING_BYTES)?;
        let start = self.scalars.len();
        self.estimated_bytes += length;
        self.scalar(((length as u8) << 2) | SHORT_STRING, &[], bytes);
        self.scalars.truncate(start + 1 + length);
        Some(Node::new(PRIMITIVE, start, start + 1 + length))
    }

    /// Takes a key and its colon from `rest`, if earlier documents lead it to expect that one.
    #[inline]
    pub(super) fn expected_key(&mut self, rest: &mut &str) -> Option<Key> {
        let (key, length) = self.dictionary.expected_key(rest.as_bytes())?;
        *rest = &rest[length..];
        self.estimated_bytes += length - "\"\":".len();
        Some(key)
    }

    #[inline]
    pub(super) fn key(&mut self, name: &str) -> Result<Key> {
        self.count(name.len())?;
        Ok(self.dictionary.key(name))
    }

    /// Starts an array or object. The result is for [`Self::close`].
    pub(super) fn open(&self) -> usize {
        self.pending.len()
    }

    /// In an array, `key` means nothing.
    #[inline(always)]
    pub(super) fn add(&mut self, key: Key, item: Node) -> Result<()> {
        self.pending.push(Node { key, ..item });
        self.count(NODE_BYTES)
    }

    #[inline(always)]
    pub(super) fn close(&mut self, kind: u8, first: usize) -> Node {
        let Self { dictionary, pending, items, .. } = self;
        let (start, own) = (items.len(), &pending[first..]);
        if kind == OBJECT {
            let order = dictionary.order(own.iter().map(|member| member.key));
            items.extend(order.iter().map(|&position| own[position as usize]));
            self.has_duplicate_key |= order.len() < own.len();
        } else {
            items.extend_from_slice(own);
        }
        pending.truncate(first);
        Node::new(kind, start, items.len())
    }

    /// Not every key that was read is in use: it may lie in the value of a duplicate that lost.
    fn note_keys(&mut self, node: Node) {
        if node.kind == PRIMITIVE {
            return;
        }
        for index in node.range() {
            let item = self.items[index];
            if node.kind == OBJECT {
                self.dictionary.note_use(item.key);
            }
            self.note_keys(item);
        }
    }

    /// Writes a value so that it ends at `end`, and says where it starts.
    #[inline(always)]
    fn write(&mut self, node: Node, end: usize) -> usize {
        if node.kind != PRIMITIVE {
            return self.write_items(node, end);
        }
        let start = end - node.range().len();
        // Both buffers have room at the front, and what lands before `start` is written over later.
        match (self.out[..end].last_chunk_mut::<COPY_BYTES>(), self.scalars[..node.end as usize].last_chunk()) {
            (Some(out), Some(bytes)) if end - start <= COPY_BYTES => *out = *bytes,
            _ => self.out[start..end].copy_from_slice(&self.scalars[node.range()]),
        }
        start
    }

    fn write_items(&mut self, node: Node, end: usize) -> usize {
        let mut start = end;
        for index in node.range().rev() {
            start = self.write(self.items[index], start);
            self.items[index].tail = (end - start) as u32;
        }
        let (dictionary, items, out, size) = (&self.dictionary, &self.items[node.range()], &mut self.out, end - start);
        let mut prepend = |number: usize, width: usize| {
            out[start - 4..start].copy_from_slice(&((number as u32) << (8 * (4 - width))).to_le_bytes());
            start -= width;
        };
        let (offset_width, is_large) = (width_of(size), items.len() > usize::from(u8::MAX));
        prepend(size, offset_width);
        items.iter().rev().for_each(|item| prepend(size - item.tail as usize, offset_width));
        let mut flags = usize::from(is_large);
        if node.kind == OBJECT {
            let id_width = width_of(items.last().map_or(0, |last| dictionary.id(last.key)));
            items.iter().rev().for_each(|item| prepend(dictionary.id(item.key), id_width));
            flags = (flags << 2) | (id_width - 1);
        }
        prepend(items.len(), if is_large { 4 } else { 1 });
        prepend((flags << 4) | ((offset_width - 1) << 2) | usize::from(node.kind), 1);
        start
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::{Step, Tree, find};
    use super::{Encoder, Json, Number};

    /// As it is written: keys are in any order, and may repeat.
    #[derive(Clone, Debug)]
    enum Written {
        Constant(Option<bool>),
        Number(String),
        String(String),
        Array(Vec<Written>),
        Object(Vec<(String, Written)>),
    }

    impl Written {
        fn text(&self) -> String {
            let quoted = |string: &String| serde_json::to_string(string).unwrap();
            // Only a key with its colon right after it takes the quick way.
            let space = |key: &String| if key.len() % 4 == 3 { " " } else { "" };
            let member = |(key, value): &(String, Self)| format!("{}{}:{}", quoted(key), space(key), value.text());
            match self {
                Self::Constant(value) => value.map_or("null".into(), |value| value.to_string()),
                Self::Number(digits) => digits.clone(),
                Self::String(string) => quoted(string),
                Self::Array(items) => format!("[{}]", items.iter().map(Self::text).collect::<Vec<_>>().join(", ")),
                Self::Object(items) => format!("{{\n{} }}", items.iter().map(member).collect::<Vec<_>>().join(",")),
            }
        }

        fn tree(&self) -> Tree<'_> {
            match self {
                Self::Constant(value) => value.map_or(Tree::Null, Tree::Bool),
                Self::Number(digits) => Tree::Number(Number::parse(digits).unwrap()),
                Self::String(string) => Tree::String(string.as_str().into()),
                Self::Array(items) => Tree::Array(items.iter().map(Self::tree).collect()),
                Self::Object(items) => {
                    Tree::object(items.iter().map(|(key, value)| (key.as_str().into(), value.tree())).collect())
                }
            }
        }
    }

    fn keys_of<'t>(tree: &'t Tree<'_>) -> Vec<&'t str> {
        match tree {
            Tree::Array(elements) => elements.iter().flat_map(keys_of).collect(),
            Tree::Object(members) => {
                members.iter().flat_map(|(key, it)| [vec![&**key], keys_of(it)].concat()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn append(tree: &Tree<'_>, builder: &mut impl VariantBuilderExt) {
        match tree {
            Tree::Null => builder.append_value(Variant::Null),
            Tree::Bool(value) => builder.append_value(*value),
            Tree::Number(number) => builder.append_value(number.to_variant().unwrap()),
            Tree::String(string) => builder.append_value(&**string),
            Tree::Array(elements) => {
                let mut list = builder.new_list();
                elements.iter().for_each(|element| append(element, &mut list));
                list.finish();
            }
            Tree::Object(members) => {
                let mut object = builder.new_object();
                members.iter().for_each(|(key, value)| append(value, &mut ObjectFieldBuilder::new(key, &mut object)));
                object.finish();
            }
        }
    }

    fn built_by_arrow(tree: &Tree<'_>) -> Vec<u8> {
        let mut builder = VariantBuilder::new().with_field_names(BTreeSet::from_iter(keys_of(tree)));
        append(tree, &mut builder);
        <[Vec<u8>; 2]>::from(builder.finish()).concat()
    }

    /// Some are large enough for wider counts, ids and offsets.
    fn documents() -> impl Strategy<Value = Written> {
        let leaf = prop_oneof![
            8 => any::<Option<bool>>().prop_map(Written::Constant),
            16 => r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,12})?|[1-9]e-?[0-9]{1,2}".prop_map(Written::Number),
            16 => r#"[a-zé😀"\\\n]{0,70}"#.prop_map(Written::String),
            1 => Just(Written::String("x".repeat(70_000))),
            1 => vec(Just(Written::Constant(None)), 254..258).prop_map(Written::Array),
            1 => vec(("[a-z]{3,12}", Just(Written::Constant(None))), 254..300).prop_map(Written::Object),
        ];
        leaf.prop_recursive(4, 48, 6, |item| {
            prop_oneof![
                vec(item.clone(), 0..6).prop_map(Written::Array),
                vec((r#"(same_start)?[abé"]{0,2}"#, item), 0..6).prop_map(Written::Object),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn bytes_are_those_of_arrow_s_builder(documents in vec(documents(), 1..5)) {
            let mut encoder = Encoder::default();
            for document in &documents {
                let (text, expected) = (document.text(), built_by_arrow(&document.tree()));
                prop_assert_eq!(&document.tree().encode().unwrap(), &expected);
                prop_assert_eq!(encoder.parse(&text).unwrap(), &expected[..]);
                // Neither a refused document nor remembered metadata may change the next.
                let unfinished = format!("[{text}, {{\"other\": ");
                prop_assert!(encoder.parse(&unfinished).is_err());
                prop_assert_eq!(encoder.parse(&text).unwrap(), &expected[..]);
                let json = Json::read(&expected);
                let elements = (0..).map(Step::Index).zip(json.elements());
                for (step, item) in json.members().map(|(key, item)| (Step::Key(key.into()), item)).chain(elements) {
                    let (found, alone) = (find(&expected, &[step]).unwrap(), built_by_arrow(&Tree::of(&item)));
                    prop_assert_eq!(encoder.encode(&found).unwrap(), &alone[..]);
                }
            }
        }
    }
}
