//! Deciding from statistics that a file or row group cannot hold a wanted row.

use serde::{Deserialize, Serialize};
use staddle_catalog::ColumnId;

use crate::stats::{Bound, ColumnStats};

/// Something that is true of every wanted row. It may be true of others too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Condition {
    /// Inclusive; an absent end is open.
    Between {
        column: ColumnId,
        low: Option<Bound>,
        high: Option<Bound>,
    },
    IsNull(ColumnId),
    /// Of nothing, it is always true.
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());

    /// Whether any statistics could rule it out.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Between { .. } | Self::IsNull(_) => true,
            Self::All(conditions) => conditions.iter().any(Self::can_fail),
            Self::Any(conditions) => conditions.iter().all(Self::can_fail),
        }
    }

    pub fn may_hold(&self, stats: &impl Fn(ColumnId) -> Option<ColumnStats>) -> bool {
        match self {
            Self::Between { column, low, high } => stats(*column).is_none_or(|stats| match &stats.bounds {
                Some((min, max)) => {
                    low.as_ref().is_none_or(|low| low <= max) && high.as_ref().is_none_or(|high| high >= min)
                }
                None => stats.nulls < stats.rows,
            }),
            Self::IsNull(column) => stats(*column).is_none_or(|stats| stats.nulls > 0),
            Self::All(conditions) => conditions.iter().all(|condition| condition.may_hold(stats)),
            Self::Any(conditions) => conditions.iter().any(|condition| condition.may_hold(stats)),
        }
    }
}
