//! Containment (`@>`) and existence (`?`).

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use staddle_catalog::Result;
use staddle_catalog::SqlType::{Bool, Jsonb, Text};

use super::budget::Budget;
use crate::functions::kernel::rowwise;
use crate::functions::{Builtin, builtin};
use crate::values::array::Texts;
use crate::values::json::Json;

/// To look for more things than this, an index is cheaper than a scan for each.
const MAX_SCANS: usize = 8;

pub(super) fn all() -> Vec<Builtin> {
    let texts = Text.array();
    vec![
        builtin("@>", &[Jsonb, Jsonb], Bool, rowwise!(|whole: &[u8], part: &[u8]| contains(whole, part)?)),
        builtin("<@", &[Jsonb, Jsonb], Bool, rowwise!(|part: &[u8], whole: &[u8]| contains(whole, part)?)),
        builtin("?", &[Jsonb, Text], Bool, rowwise!(|bytes: &[u8], key: &str| has_key(&Json::read(bytes), key))),
        builtin("?|", &[Jsonb, texts], Bool, rowwise!(|bytes: &[u8], keys: Texts<'_>| has_keys(bytes, keys, false))),
        builtin("?&", &[Jsonb, texts], Bool, rowwise!(|bytes: &[u8], keys: Texts<'_>| has_keys(bytes, keys, true))),
    ]
}

/// A string counts as a key, alone or in an array.
fn has_key(json: &Json<'_>, key: &str) -> bool {
    json.member(key).is_some() || json.as_str() == Some(key) || json.elements().any(|item| item.as_str() == Some(key))
}

fn has_keys(bytes: &[u8], keys: Texts<'_>, all: bool) -> bool {
    let json = Json::read(bytes);
    let index: Option<HashSet<&str>> = (keys.len() > MAX_SCANS).then(|| {
        let strings = json.elements().filter_map(|item| item.as_str()).chain(json.as_str());
        json.members().map(|(key, _)| key).chain(strings).collect()
    });
    let has = |key: &str| index.as_ref().map_or_else(|| has_key(&json, key), |index| index.contains(key));
    let mut wanted = keys.iter().flatten();
    if all { wanted.all(has) } else { wanted.any(has) }
}

fn contains(whole: &[u8], part: &[u8]) -> Result<bool> {
    let mut budget = Budget::for_input(whole.len() + part.len());
    let (whole, part) = (Json::read(whole), Json::read(part));
    // Only at the top does an array contain a bare scalar.
    if whole.is_array() && part.is_scalar() {
        return any_holds(whole.elements(), &part, &mut budget);
    }
    holds(&whole, &part, &mut budget)
}

fn any_holds<'a>(candidates: impl Iterator<Item = Json<'a>>, part: &Json<'_>, budget: &mut Budget) -> Result<bool> {
    for candidate in candidates {
        if holds(&candidate, part, budget)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn holds(whole: &Json<'_>, part: &Json<'_>, budget: &mut Budget) -> Result<bool> {
    budget.visit(whole)?;
    match (whole, part) {
        (Json::Object(_), Json::Object(_)) => {
            for (key, wanted) in part.members() {
                budget.visit(&wanted)?;
                if !any_holds(whole.member(key).into_iter(), &wanted, budget)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Json::Array(_), Json::Array(_)) => {
            let index = if part.count() > MAX_SCANS { Some(Index::new(whole, budget)?) } else { None };
            for wanted in part.elements() {
                budget.visit(&wanted)?;
                let is_found = if let Some(index) = &index {
                    let positions = index.candidates(&wanted, budget)?;
                    any_holds(positions.iter().filter_map(|&at| whole.element(at)), &wanted, budget)?
                } else {
                    any_holds(whole.elements(), &wanted, budget)?
                };
                if !is_found {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ => Ok(whole.compare_scalar(part) == Some(Ordering::Equal)),
    }
}

/// The positions of an array's elements, by feature. A feature is the hash of a value somewhere in an
/// element, and of the keys that lead there. An element has every feature of whatever it contains.
struct Index(HashMap<u64, Vec<i32>>);

impl Index {
    fn new(array: &Json<'_>, budget: &mut Budget) -> Result<Self> {
        let (mut positions, mut features) = (HashMap::<u64, Vec<i32>>::new(), Vec::new());
        for (at, element) in array.elements().enumerate() {
            gather_features(&element, 0, &mut features, budget)?;
            features.sort_unstable();
            features.dedup();
            for feature in features.drain(..) {
                positions.entry(feature).or_default().push(at as i32);
            }
        }
        Ok(Self(positions))
    }

    /// The elements that have the rarest feature of `part`.
    fn candidates(&self, part: &Json<'_>, budget: &mut Budget) -> Result<&[i32]> {
        let mut features = Vec::new();
        gather_features(part, 0, &mut features, budget)?;
        let lists = features.iter().map(|feature| self.0.get(feature).map(Vec::as_slice).unwrap_or_default());
        Ok(lists.min_by_key(|positions| positions.len()).unwrap_or_default())
    }
}

fn mix(path: u64, next: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((path, next))
}

fn gather_features(json: &Json<'_>, path: u64, features: &mut Vec<u64>, budget: &mut Budget) -> Result<()> {
    budget.visit(json)?;
    let feature = match json {
        Json::Bool(value) => mix(path, *value),
        Json::Number(number) => mix(path, number.rank()),
        Json::String(string) => mix(path, *string),
        _ => mix(path, json.type_name()),
    };
    features.push(feature);
    for element in json.elements() {
        gather_features(&element, feature, features, budget)?;
    }
    for (key, value) in json.members() {
        gather_features(&value, mix(feature, key), features, budget)?;
    }
    Ok(())
}
