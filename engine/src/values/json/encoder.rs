//! Encoding one document after another, in buffers that are used again. The bytes are those that Arrow's builder gives.
//!
//! Scalars are encoded as they are read. Arrays and objects must wait for the end of the document, because the
//! ids of keys depend on all its keys. They then become a [`Layout`], which later documents may use again.

use std::ops::Range;

use parquet_variant::VariantMetadata;
use staddle_catalog::{Error, Result};

use super::dictionary::{Dictionary, Key};
use super::layout::{ARRAY, Layout, OBJECT, Output, PRIMITIVE};
use super::scalars::Scalars;
use super::skeleton::Skeletons;
use super::walk::{elements, members};
use super::{Json, NODE_BYTES, Tree, check_size, deeper, parser};

/// After a larger document, the buffers are better given back.
const MAX_SMALL_BYTES: usize = 64 << 10;

/// A value that has been read.
#[derive(Clone, Copy)]
struct Node {
    /// `OBJECT`, `ARRAY`, or `PRIMITIVE` for any scalar.
    kind: u8,
    /// If it is a member of an object.
    key: Key,
    /// Where its items lie in `items`. A scalar's number is its `start`.
    start: u32,
    end: u32,
}

impl Node {
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Default)]
pub struct Encoder {
    dictionary: Dictionary,
    pub(super) scalars: Scalars,
    /// The items so far of the arrays and objects that are open.
    pending: Vec<Node>,
    items: Vec<Node>,
    /// About what the document takes besides its scalars.
    structure_bytes: usize,
    has_duplicate_key: bool,
    layout: Layout,
    skeletons: Skeletons,
    output: Output,
}

impl Encoder {
    pub fn parse(&mut self, text: &str) -> Result<&[u8]> {
        let is_tried = self.skeletons.is_worth_trying(text);
        if is_tried && let Some(found) = self.skeletons.find(text, &mut self.scalars) {
            return Ok(self.skeletons.layout(found).write(&self.scalars, &mut self.output));
        }
        self.lay_out(|encoder| parser::parse(text, encoder))?;
        if is_tried {
            self.skeletons.learn(text, &self.layout);
        }
        Ok(self.written())
    }

    /// A part of a document, as a document of its own.
    pub(crate) fn encode(&mut self, json: &Json<'_>) -> Result<&[u8]> {
        self.scalars.clear();
        match json {
            Json::Array(list) => return self.copied(&list.metadata, list.value),
            Json::Object(object) => return self.copied(&object.metadata, object.value),
            Json::Null => self.scalars.constant(None),
            Json::Bool(value) => self.scalars.constant(Some(*value)),
            Json::Number(number) => self.scalars.number(*number)?,
            Json::String(string) => self.scalars.string(string)?,
        }
        Ok(self.scalars.alone())
    }

    fn copied(&mut self, names: &VariantMetadata<'_>, value: &[u8]) -> Result<&[u8]> {
        self.lay_out(|encoder| encoder.copy(names, 0, value)).map(|()| self.written())
    }

    pub(super) fn tree(&mut self, tree: &Tree<'_>) -> Result<&[u8]> {
        self.lay_out(|encoder| encoder.add_tree(0, tree, 0)).map(|()| self.written())
    }

    pub(super) fn is_small(&self) -> bool {
        self.structure_bytes + self.scalars.used <= MAX_SMALL_BYTES
    }

    /// `read` must add one value.
    fn lay_out(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.dictionary.start_document();
        self.scalars.clear();
        self.pending.clear();
        self.items.clear();
        self.structure_bytes = 0;
        read(self)?;
        let root = self.pending[0];
        if std::mem::take(&mut self.has_duplicate_key) {
            self.dictionary.forget_uses();
            self.note_keys(root);
        }
        self.dictionary.end_document();
        self.layout.start(self.dictionary.metadata());
        prepend(root, &self.items, &self.dictionary, &mut self.layout);
        Ok(())
    }

    fn written(&mut self) -> &[u8] {
        self.layout.write(&self.scalars, &mut self.output)
    }

    fn add_tree(&mut self, key: Key, tree: &Tree<'_>, depth: usize) -> Result<()> {
        let first = self.open();
        match tree {
            Tree::Null => self.scalars.constant(None),
            Tree::Bool(value) => self.scalars.constant(Some(*value)),
            Tree::Number(number) => self.scalars.number(*number)?,
            Tree::String(string) => self.scalars.string(string)?,
            Tree::Array(elements) => {
                let depth = deeper(depth)?;
                elements.iter().try_for_each(|element| self.add_tree(0, element, depth))?;
                return self.close(key, ARRAY, first);
            }
            Tree::Object(members) => {
                let depth = deeper(depth)?;
                for (name, member) in members {
                    let key = self.key(name)?;
                    self.add_tree(key, member, depth)?;
                }
                return self.close(key, OBJECT, first);
            }
        }
        self.add_latest_scalar(key)
    }

    /// Adds the encoded value that `value` starts with, under `key`.
    fn copy(&mut self, names: &VariantMetadata<'_>, key: Key, value: &[u8]) -> Result<()> {
        let (kind, first) = (value[0] & 3, self.open());
        if kind != OBJECT && kind != ARRAY {
            self.scalars.copy(value);
            return self.add_latest_scalar(key);
        }
        for (id, member) in members(value) {
            let key = self.key(names.get(id).map_err(Error::internal)?)?;
            self.copy(names, key, member)?;
        }
        elements(value).try_for_each(|element| self.copy(names, 0, element))?;
        self.close(key, kind, first)
    }

    /// Refuses a document as soon as it is too large, which also keeps every position within 32 bits.
    #[inline]
    fn count(&mut self, bytes: usize) -> Result<()> {
        self.structure_bytes += bytes;
        check_size(self.structure_bytes + self.scalars.used)
    }

    /// Takes a key and its colon from `rest`, if earlier documents lead it to expect that one.
    #[inline]
    pub(super) fn expected_key(&mut self, rest: &mut &str) -> Option<Key> {
        let (key, length) = self.dictionary.expected_key(rest.as_bytes())?;
        *rest = &rest[length..];
        self.structure_bytes += length - "\"\":".len();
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
    pub(super) fn add_latest_scalar(&mut self, key: Key) -> Result<()> {
        self.pending.push(Node { kind: PRIMITIVE, key, start: self.scalars.latest() as u32, end: 0 });
        self.count(NODE_BYTES)
    }

    /// Adds the array or object under `key`.
    #[inline(always)]
    pub(super) fn close(&mut self, key: Key, kind: u8, first: usize) -> Result<()> {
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
        pending.push(Node { kind, key, start: start as u32, end: items.len() as u32 });
        self.count(NODE_BYTES)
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
}

fn prepend(node: Node, items: &[Node], dictionary: &Dictionary, layout: &mut Layout) {
    if node.kind == PRIMITIVE {
        return layout.prepend_scalar(node.start);
    }
    let own = &items[node.range()];
    for &item in own.iter().rev() {
        match item.kind {
            // Most are, and so need no call.
            PRIMITIVE => layout.prepend_scalar(item.start),
            _ => prepend(item, items, dictionary, layout),
        }
    }
    layout.prepend_header(node.kind, own.iter().map(|item| dictionary.id(item.key)));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::{Number, Step, Tree, find};
    use super::{Encoder, Json};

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

        /// With the same gaps, and these scalars in turn.
        fn refilled<'s>(&self, scalars: &mut impl Iterator<Item = &'s Self>) -> Self {
            match self {
                Self::Array(items) => Self::Array(items.iter().map(|item| item.refilled(scalars)).collect()),
                Self::Object(items) => {
                    Self::Object(items.iter().map(|(key, item)| (key.clone(), item.refilled(scalars))).collect())
                }
                _ => scalars.next().unwrap().clone(),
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

    fn scalars() -> impl Strategy<Value = Written> {
        prop_oneof![
            any::<Option<bool>>().prop_map(Written::Constant),
            r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,12})?|[1-9]e-?[0-9]{1,2}".prop_map(Written::Number),
            r#"[a-zé😀"\\\n]{0,70}"#.prop_map(Written::String),
            "[a-z:,]{0,70}".prop_map(Written::String),
        ]
    }

    /// Some are large enough for wider counts, ids and offsets.
    fn documents() -> impl Strategy<Value = Written> {
        let leaf = prop_oneof![
            40 => scalars(),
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
        fn a_known_skeleton_changes_no_outcome(
            documents in vec(documents(), 1..5),
            scalars in vec(scalars(), 1..9),
            edits in vec((any::<prop::sample::Index>(), r#"[\[\]{}:," 01e.x\\\x00]{0,2}"#, 0..3usize), 24),
        ) {
            let mut encoder = Encoder::default();
            documents.iter().for_each(|document| _ = encoder.parse(&document.text()).unwrap());
            for document in &documents {
                let other = document.refilled(&mut scalars.iter().cycle());
                let text = other.text();
                prop_assert_eq!(encoder.parse(&text).unwrap(), &built_by_arrow(&other.tree())[..]);
                for (at, inserted, removed) in &edits {
                    let (mut edited, at) = (text.clone(), at.index(text.len() + 1));
                    edited.replace_range(text.floor_char_boundary(at)..text.floor_char_boundary(at + removed), inserted);
                    let outcome = |encoder: &mut Encoder| encoder.parse(&edited).map(<[u8]>::to_vec).ok();
                    prop_assert_eq!(outcome(&mut encoder), outcome(&mut Encoder::default()));
                }
            }
        }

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
