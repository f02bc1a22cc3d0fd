//! Evaluating a path, one step at a time over all the items so far.

use std::cmp::Ordering;

use staddle_catalog::{Result, bail};

use super::{Chain, Comparison, Found, Path, Predicate, Start, Step, Subscript, quietly};
use crate::functions::json::budget::Budget;
use crate::values::json::{Json, Number, check_size};

/// Sequences are outside the memory pool.
const MAX_ITEMS: usize = 1 << 22;

/// `None` is unknown.
type Truth = Option<bool>;

impl Path {
    pub(super) fn evaluate<'a>(&'a self, bytes: &'a [u8]) -> Found<'a> {
        let root = Json::read(bytes);
        let mut run = Run { root: root.clone(), is_lax: self.is_lax, budget: Budget::for_input(bytes.len()) };
        let found = run.chain(&self.chain, &root, self.is_lax)?;
        // A path can select one large value many times.
        check_size(found.iter().map(Json::size_bytes).sum())?;
        Ok(found)
    }
}

struct Run<'a> {
    root: Json<'a>,
    is_lax: bool,
    budget: Budget,
}

impl<'a> Run<'a> {
    /// If `lenient`, an item of the wrong shape is skipped. That holds in lax mode, and after `.**`.
    fn chain(&mut self, chain: &'a Chain, current: &Json<'a>, mut lenient: bool) -> Found<'a> {
        let first = match &chain.start {
            Start::Root => self.root.clone(),
            Start::Current => current.clone(),
            Start::Literal(bytes) => Json::read(bytes),
            Start::Predicate(predicate) => self.test(predicate, current, lenient)?.map_or(Json::Null, Json::Bool),
        };
        self.budget.visit(&first)?;
        let mut items = vec![first];
        for step in &chain.steps {
            if items.is_empty() {
                break;
            }
            if matches!(step, Step::Member(_) | Step::Members | Step::Filter(_)) {
                items = self.unwrapped(items)?;
            }
            for item in std::mem::take(&mut items) {
                self.step(step, item, lenient, &mut items)?;
            }
            lenient |= matches!(step, Step::Descendants);
        }
        Ok(items)
    }

    fn keep(&mut self, items: impl IntoIterator<Item = Json<'a>>, found: &mut Vec<Json<'a>>) -> Result<()> {
        for item in items {
            self.budget.visit(&item)?;
            if found.len() >= MAX_ITEMS {
                bail!(ProgramLimitExceeded, "a JSON path selects more than {MAX_ITEMS} items");
            }
            found.push(item);
        }
        Ok(())
    }

    /// In lax mode, replaces each array with its elements.
    fn unwrapped(&mut self, items: Vec<Json<'a>>) -> Found<'a> {
        if !self.is_lax || !items.iter().any(Json::is_array) {
            return Ok(items);
        }
        let mut found = Vec::new();
        for item in items {
            if item.is_array() {
                self.keep(item.elements(), &mut found)?;
            } else {
                found.push(item);
            }
        }
        Ok(found)
    }

    fn step(&mut self, step: &'a Step, item: Json<'a>, lenient: bool, found: &mut Vec<Json<'a>>) -> Result<()> {
        let is_object = matches!(item, Json::Object(_));
        let is_indexable = item.is_array() || self.is_lax;
        let size = if item.is_array() { item.count() as i64 } else { 1 };
        match step {
            Step::Member(key) if is_object => match item.member(key) {
                None if !lenient => bail!(SqlJsonMemberNotFound, "JSON object does not contain key \"{key}\""),
                value => self.keep(value, found),
            },
            Step::Members if is_object => self.keep(item.ordered_members().map(|(_, value)| value), found),
            Step::Descendants => self.descend(&item, found),
            Step::Elements if item.is_array() => self.keep(item.elements(), found),
            Step::Elements if is_indexable => self.keep([item], found),
            Step::Ranges(ranges) if is_indexable => {
                for (first, last) in ranges {
                    self.budget.visit(&item)?;
                    let (first, last) = (resolve(*first, size)?, resolve(*last, size)?);
                    if !lenient && (first < 0 || first > last || last >= size) {
                        bail!(InvalidSqlJsonSubscript, "jsonpath array subscript is out of bounds");
                    }
                    let element = |at: i64| item.element(at as i32).unwrap_or_else(|| item.clone());
                    self.keep((first.max(0)..size.min(last + 1)).map(element), found)?;
                }
                Ok(())
            }
            Step::Filter(predicate) => {
                let passes = self.test(predicate, &item, lenient)? == Some(true);
                self.keep(passes.then_some(item), found)
            }
            Step::Size if is_indexable => self.keep([Json::Number(Number::integer(size))], found),
            Step::Type => self.keep([Json::String(item.type_name())], found),
            _ if lenient => Ok(()),
            Step::Member(_) => {
                bail!(SqlJsonMemberNotFound, "jsonpath member accessor can only be applied to an object")
            }
            Step::Members => {
                bail!(SqlJsonObjectNotFound, "jsonpath wildcard member accessor can only be applied to an object")
            }
            Step::Size => bail!(SqlJsonArrayNotFound, "jsonpath item method .size() can only be applied to an array"),
            Step::Elements | Step::Ranges(_) => {
                bail!(SqlJsonArrayNotFound, "jsonpath array accessor can only be applied to an array")
            }
        }
    }

    /// Keeps the item, and then everything in it.
    fn descend(&mut self, item: &Json<'a>, found: &mut Vec<Json<'a>>) -> Result<()> {
        self.keep([item.clone()], found)?;
        for child in item.elements().chain(item.ordered_members().map(|(_, value)| value)) {
            self.descend(&child, found)?;
        }
        Ok(())
    }

    /// `None` if evaluating it fails.
    fn operand(&mut self, chain: &'a Chain, current: &Json<'a>, lenient: bool) -> Result<Option<Vec<Json<'a>>>> {
        let items = quietly(self.chain(chain, current, lenient))?;
        items.map(|items| self.unwrapped(items)).transpose()
    }

    fn test(&mut self, predicate: &'a Predicate, current: &Json<'a>, lenient: bool) -> Result<Truth> {
        match predicate {
            Predicate::All(parts) | Predicate::Any(parts) => {
                let decisive = matches!(predicate, Predicate::Any(_));
                let mut truth = Some(!decisive);
                for part in parts {
                    match self.test(part, current, lenient)? {
                        Some(value) if value == decisive => return Ok(Some(decisive)),
                        Some(_) => {}
                        None => truth = None,
                    }
                }
                Ok(truth)
            }
            Predicate::Not(inner) => Ok(self.test(inner, current, lenient)?.map(|value| !value)),
            Predicate::Exists(chain) => {
                Ok(quietly(self.chain(chain, current, lenient))?.map(|items| !items.is_empty()))
            }
            Predicate::Compare(left, comparison, right) => {
                let Some(lefts) = self.operand(left, current, lenient)? else { return Ok(None) };
                let Some(rights) = self.operand(right, current, lenient)? else { return Ok(None) };
                let pairs = lefts.iter().flat_map(|left| rights.iter().map(move |right| (left, right)));
                self.for_some(pairs.map(|(left, right)| (left, compare(left, *comparison, right))))
            }
            Predicate::StartsWith(chain, start) => {
                let Some(items) = self.operand(chain, current, lenient)? else { return Ok(None) };
                self.for_some(
                    items.iter().map(|item| (item, item.as_str().map(|text| text.starts_with(start.as_str())))),
                )
            }
            Predicate::Like(chain, regex) => {
                let Some(items) = self.operand(chain, current, lenient)? else { return Ok(None) };
                self.for_some(items.iter().map(|item| (item, item.as_str().map(|text| regex.is_match(text)))))
            }
        }
    }

    /// Whether a test holds for some item. True outweighs unknown in lax mode, and the reverse in strict.
    fn for_some<'b>(&mut self, outcomes: impl Iterator<Item = (&'b Json<'b>, Truth)>) -> Result<Truth> {
        let decisive = self.is_lax.then_some(true);
        let mut truth = Some(false);
        for (item, outcome) in outcomes {
            self.budget.visit(item)?;
            if outcome == decisive {
                return Ok(decisive);
            }
            if outcome != Some(false) {
                truth = outcome;
            }
        }
        Ok(truth)
    }
}

fn resolve(subscript: Subscript, size: i64) -> Result<i64> {
    let base = if subscript.from_last { size - 1 } else { 0 };
    let index = (base as f64 + subscript.offset) as i64;
    if i32::try_from(index).is_err() {
        bail!(InvalidSqlJsonSubscript, "jsonpath array subscript is out of integer range");
    }
    Ok(index)
}

fn compare(left: &Json<'_>, comparison: Comparison, right: &Json<'_>) -> Truth {
    match left.compare_scalar(right) {
        Some(order) => Some(comparison(order)),
        // Null is unequal to everything else, but neither less nor greater.
        None if matches!(left, Json::Null) || matches!(right, Json::Null) => {
            Some(comparison(Ordering::Less) && comparison(Ordering::Greater))
        }
        None => None,
    }
}
