//! Choosing the paths that a file stores as columns of their own, and taking their values out of documents.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use foldhash::HashMap;
use staddle_catalog::{Numeric, SqlType};
use staddle_storage::shred::{Extracted, Shredder};

use super::texts::Texts;
use super::walk::{Document, visit_members};
use super::{Json, Number, Step, write_steps};
use crate::values::decimal::digit_count;
use crate::values::{ColumnBuilder, Zone};

const SAMPLE_ROWS: usize = 256;
const MAX_PATHS: usize = 32;
const MAX_KEYS: usize = 6;
const _: () = assert!(MAX_PATHS * MAX_KEYS <= u8::MAX as usize);
const MAX_KEY_BYTES: usize = 64;
/// Keys can be data, such as ids.
const MAX_TALLIES: usize = 4096;
/// A path must have a value in one of so many rows.
const MAX_RARITY: usize = 5;
/// On average. Longer text is rarely filtered or grouped by, and is dear to store twice.
const MAX_TEXT_BYTES: usize = 64;
/// Room in a wide decimal for later numbers that are larger.
const SPARE_DIGITS: u8 = 4;
/// So many documents stay in the processor's nearest cache, while their values are taken out a column at a time.
const GROUP_ROWS: usize = 32;

/// What the sampled rows have at one path, besides JSON's null.
#[derive(Default)]
struct Tally {
    values: usize,
    texts: usize,
    text_bytes: usize,
    booleans: usize,
    numbers: usize,
    whole_digits: u8,
    scale: u8,
}

impl Tally {
    fn add(&mut self, json: &Json<'_>) {
        self.values += usize::from(!matches!(json, Json::Null));
        match json {
            Json::String(text) => (self.texts, self.text_bytes) = (self.texts + 1, self.text_bytes + text.len()),
            Json::Bool(_) => self.booleans += 1,
            Json::Number(Number::Exact(exact)) => {
                self.numbers += 1;
                self.whole_digits = self.whole_digits.max(digit_count(exact.digits).saturating_sub(exact.scale));
                self.scale = self.scale.max(exact.scale);
            }
            _ => {}
        }
    }

    /// One value of another kind in so few rows means that every row group would have some.
    fn sql_type(&self) -> Option<SqlType> {
        let numeric = |precision, scale| Some(SqlType::Numeric(Numeric::computed(precision, scale)));
        match self.values {
            0 => None,
            all if all == self.texts => (self.text_bytes <= all * MAX_TEXT_BYTES).then_some(SqlType::Text),
            all if all == self.booleans => Some(SqlType::Bool),
            all if all != self.numbers => None,
            _ if self.scale == 0 => Some(SqlType::Int8),
            _ if self.whole_digits + self.scale < Numeric::MAX_NARROW_PRECISION => {
                numeric(Numeric::MAX_NARROW_PRECISION, self.scale)
            }
            _ => {
                let room = Numeric::MAX_PRECISION.saturating_sub(self.whole_digits + SPARE_DIGITS);
                numeric(Numeric::MAX_PRECISION, self.scale.max(room))
            }
        }
    }
}

fn tally<'a>(object: &Json<'a>, keys: &mut Vec<&'a str>, tallies: &mut BTreeMap<Vec<&'a str>, Tally>) {
    for (key, value) in object.members().filter(|(key, _)| key.len() <= MAX_KEY_BYTES).take(MAX_TALLIES) {
        keys.push(key);
        if tallies.len() < MAX_TALLIES || tallies.contains_key(keys.as_slice()) {
            tallies.entry(keys.clone()).or_default().add(&value);
            if keys.len() < MAX_KEYS {
                tally(&value, keys, tallies);
            }
        }
        keys.pop();
    }
}

/// Where a key leads, in an object that some chosen path goes through.
#[derive(Clone, Copy, Default)]
enum Route {
    #[default]
    Nowhere,
    Column(u8),
    Object(u8),
}

#[derive(Default)]
struct Paths {
    /// A number for each key of any path.
    keys: HashMap<Box<[u8]>, usize>,
    /// For each object, the root first, by the keys' numbers.
    routes: Vec<Vec<Route>>,
    columns: Vec<(String, SqlType)>,
}

impl Paths {
    fn add(&mut self, keys: &[&str], sql_type: SqlType) {
        let mut object = 0;
        for (depth, key) in keys.iter().enumerate() {
            let (unused, next_object) = (self.keys.len(), self.routes.len().max(1));
            let number = *self.keys.entry(key.as_bytes().into()).or_insert(unused);
            self.routes.resize_with(next_object, Vec::new);
            let routes = &mut self.routes[object];
            routes.resize(routes.len().max(number + 1), Route::Nowhere);
            match routes[number] {
                Route::Object(known) => object = known.into(),
                _ if depth + 1 == keys.len() => routes[number] = Route::Column(self.columns.len() as u8),
                _ => {
                    routes[number] = Route::Object(next_object as u8);
                    object = next_object;
                    self.routes.push(Vec::new());
                }
            }
        }
        let steps: Vec<Step> = keys.iter().map(|key| Step::Key((*key).to_owned())).collect();
        self.columns.push((write_steps(&steps), sql_type));
    }
}

/// Looks for the paths in one document.
struct Search<'p, 'a> {
    routes: &'p [Vec<Route>],
    /// The keys' numbers, by their ids in the document.
    numbers: &'p [usize],
    /// For each column, where its value starts in each row of a group.
    found: &'p mut [[&'a [u8]; GROUP_ROWS]],
    row: usize,
}

impl<'a> Search<'_, 'a> {
    fn locate(&mut self, object: usize, value: &'a [u8]) {
        let (Some(routes), numbers, row) = (self.routes.get(object), self.numbers, self.row % GROUP_ROWS) else {
            return;
        };
        visit_members(
            value,
            #[inline(always)]
            |id, value| match numbers.get(id).and_then(|&number| routes.get(number)) {
                Some(&Route::Column(column)) => self.found[usize::from(column)][row] = value,
                Some(&Route::Object(inner)) => self.locate(inner.into(), value),
                _ => {}
            },
        );
    }
}

/// Picks the most frequent paths of keys whose values are scalars of one kind.
pub fn choose_shredder(documents: &ArrayRef) -> Box<dyn Shredder> {
    let documents = documents.as_binary_view();
    let present: Vec<&[u8]> = documents.iter().flatten().collect();
    let (sample, mut tallies) = (&present[..present.len().min(SAMPLE_ROWS)], BTreeMap::new());
    for &bytes in sample {
        tally(&Json::read(bytes), &mut Vec::new(), &mut tallies);
    }
    let frequent = tallies.iter().filter(|(_, tally)| tally.values * MAX_RARITY >= sample.len());
    let mut chosen: Vec<_> =
        frequent.filter_map(|(keys, tally)| Some((keys, tally.sql_type()?, tally.values))).collect();
    chosen.sort_by_key(|(keys, _, values)| (Reverse(*values), keys.len()));
    chosen.truncate(MAX_PATHS);
    chosen.sort_by(|left, right| left.0.cmp(right.0));
    let mut paths = Paths::default();
    chosen.into_iter().for_each(|(keys, sql_type, _)| paths.add(keys, sql_type));
    Box::new(paths)
}

enum Shred<'a> {
    Text(Texts<'a>),
    Other(Box<Filling>),
}

struct Filling {
    builder: ColumnBuilder,
    sql_type: SqlType,
    /// Set for a column of numbers.
    scale: Option<u8>,
    has_misfit: bool,
    is_padded: bool,
}

impl Filling {
    fn new(sql_type: SqlType, rows: usize) -> Self {
        let (mut builder, scale) =
            (ColumnBuilder::new(sql_type, Zone::UTC), sql_type.as_numeric().map(|held| held.scale));
        builder.reserve(rows);
        Self { builder, sql_type, scale, has_misfit: false, is_padded: false }
    }

    /// A value is empty where its document has none.
    fn fill<'a>(&mut self, documents: &[Option<Document<'a>>], values: &[&'a [u8]]) {
        for (document, value) in documents.iter().zip(values) {
            match document {
                Some(document) if !value.is_empty() => self.push(&document.decode(value)),
                _ => self.builder.push_null(),
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, json: &Json<'_>) {
        let is_pushed = match json {
            Json::Bool(value) if matches!(self.sql_type, SqlType::Bool) => {
                self.builder.push_native(u8::from(*value));
                true
            }
            Json::Number(Number::Exact(exact))
                if matches!(self.sql_type, SqlType::Int8)
                    && let (Ok(integer), 0) = (i64::try_from(exact.digits), exact.scale) =>
            {
                self.builder.push_native(integer);
                true
            }
            Json::Number(Number::Exact(exact)) if self.scale >= Some(exact.scale) => {
                self.is_padded |= self.scale != Some(exact.scale);
                self.builder.push_decimal(*exact).is_ok()
            }
            _ => false,
        };
        if !is_pushed {
            self.has_misfit |= !matches!(json, Json::Null);
            self.builder.push_null();
        }
    }

    fn finish(mut self) -> Extracted {
        Extracted { values: self.builder.finish(), has_misfit: self.has_misfit, is_padded: self.is_padded }
    }
}

impl Shredder for Paths {
    fn paths(&self) -> Vec<(String, SqlType)> {
        self.columns.clone()
    }

    fn extract(&self, documents: &ArrayRef) -> Vec<Extracted> {
        let documents = documents.as_binary_view();
        let start = |(_, sql_type): &(String, SqlType)| match sql_type {
            SqlType::Text => Shred::Text(Texts::new(documents)),
            other => Shred::Other(Box::new(Filling::new(*other, documents.len()))),
        };
        let mut columns: Vec<Shred> = self.columns.iter().map(start).collect();
        let mut found = vec![[[].as_slice(); GROUP_ROWS]; columns.len()];
        // Most documents have the same keys as some before them.
        let mut numbered: HashMap<&[u8], Vec<usize>> = HashMap::default();
        let (mut rest, mut group) = (documents.iter(), Vec::with_capacity(GROUP_ROWS));
        for first_row in (0..documents.len()).step_by(GROUP_ROWS) {
            group.clear();
            group.extend(rest.by_ref().take(GROUP_ROWS).map(|bytes| bytes.and_then(Document::open)));
            for (row, document) in group.iter().enumerate().filter_map(|(row, document)| Some((row, (*document)?))) {
                let number = |name| self.keys.get(name).copied().unwrap_or(usize::MAX);
                let numbers =
                    numbered.entry(document.metadata()).or_insert_with(|| document.names().map(number).collect());
                Search { routes: &self.routes, numbers, found: &mut found, row }.locate(0, document.root);
            }
            for (column, values) in columns.iter_mut().zip(&mut found) {
                match column {
                    Shred::Text(texts) => texts.fill(first_row, values),
                    Shred::Other(filling) => filling.fill(&group, values),
                }
                values.fill(&[]);
            }
        }
        let finish = |column| match column {
            Shred::Text(texts) => texts.finish(),
            Shred::Other(filling) => filling.finish(),
        };
        columns.into_iter().map(finish).collect()
    }
}
