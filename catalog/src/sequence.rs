//! Sequences. The definition is transactional. The counter is not, and so is kept apart from it.

use serde::{Deserialize, Serialize};

use crate::{ColumnId, ObjectId, Result, SqlType, bail};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub sql_type: SqlType,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycles: bool,
    /// It is dropped with this column.
    pub owner: Option<(ObjectId, ColumnId)>,
    /// Names its counter. A restart takes a new one, so that rolling back returns to the old.
    pub counter: ObjectId,
    /// What a counter that has never moved gives first.
    pub first: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub value: i64,
    /// If so, the next value is the one after it.
    pub is_used: bool,
}

impl Sequence {
    pub fn progression(&self) -> Progression {
        Progression { increment: self.increment, min: self.min, max: self.max, cycles: self.cycles }
    }
}

/// The order in which a sequence gives its values.
#[derive(Clone, Copy)]
pub struct Progression {
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycles: bool,
}

impl Progression {
    /// How many values there are between its ends.
    pub fn period(&self) -> i128 {
        (i128::from(self.max) - i128::from(self.min)) / i128::from(self.increment).abs() + 1
    }

    /// Where it goes on after its end, if it cycles.
    pub fn beginning(&self) -> i64 {
        if self.increment > 0 { self.min } else { self.max }
    }

    /// How many values can be drawn from `next` on without passing the end.
    pub fn remaining(&self, next: i128) -> i128 {
        let distance = if self.increment > 0 { i128::from(self.max) - next } else { next - i128::from(self.min) };
        (distance.div_euclid(i128::from(self.increment).abs()) + 1).max(0)
    }

    /// The value that is drawn after `skipped` others, from `next` on.
    pub fn value(&self, name: &str, next: i128, skipped: i128) -> Result<i64> {
        let (remaining, increment) = (self.remaining(next), i128::from(self.increment));
        if skipped < remaining {
            return Ok((next + skipped * increment) as i64);
        }
        if !self.cycles {
            let (end, value) = if increment > 0 { ("maximum", self.max) } else { ("minimum", self.min) };
            bail!(SequenceGeneratorLimitExceeded, "nextval: reached {end} value of sequence \"{name}\" ({value})");
        }
        Ok((i128::from(self.beginning()) + (skipped - remaining) % self.period() * increment) as i64)
    }
}
