//! Defining sequences.

use staddle_catalog::{Definition, Kind, Object, Result, Sequence, SqlType, bail};

use super::Binder;
use super::types::bind_type;
use super::write::find_column;
use crate::parse::{SequenceOptions, name_parts};

fn limits(sql_type: SqlType) -> Result<(i64, i64)> {
    Ok(match sql_type {
        SqlType::Int2 => (i16::MIN.into(), i16::MAX.into()),
        SqlType::Int4 => (i32::MIN.into(), i32::MAX.into()),
        SqlType::Int8 => (i64::MIN, i64::MAX),
        _ => bail!(InvalidParameterValue, "a sequence's type must be smallint, integer, or bigint"),
    })
}

impl Binder<'_> {
    /// A new sequence, or `old` with the options changed. It has `sql_type` unless they name another.
    pub(super) fn sequence(
        &mut self,
        old: Option<&Sequence>,
        sql_type: SqlType,
        options: &SequenceOptions,
    ) -> Result<Sequence> {
        let sql_type = options.data_type.as_ref().map_or(Ok(sql_type), bind_type)?;
        let (lowest, highest) = limits(sql_type)?;
        let increment = options.increment.or(old.map(|old| old.increment)).unwrap_or(1);
        // An end that was its type's moves with the type.
        let (was_lowest, was_highest) = limits(old.map_or(sql_type, |old| old.sql_type))?;
        let min = options.min.unwrap_or(old.map(|old| if old.min == was_lowest { lowest } else { old.min }));
        let max = options.max.unwrap_or(old.map(|old| if old.max == was_highest { highest } else { old.max }));
        let (min, max) = (
            min.unwrap_or(if increment > 0 { 1 } else { lowest }),
            max.unwrap_or(if increment > 0 { highest } else { -1 }),
        );
        let start = options.start.or(old.map(|old| old.start)).unwrap_or(if increment > 0 { min } else { max });
        let first = options.restart.flatten().unwrap_or(start);
        if increment == 0 {
            bail!(InvalidParameterValue, "INCREMENT must not be zero");
        }
        if min < lowest || max > highest || min >= max {
            bail!(
                InvalidParameterValue,
                "MINVALUE ({min}) must be less than MAXVALUE ({max}), and both must fit type {sql_type}"
            );
        }
        if let Some(outside) = [start, first].into_iter().find(|value| !(min..=max).contains(value)) {
            bail!(
                InvalidParameterValue,
                "START value ({outside}) must be between MINVALUE ({min}) and MAXVALUE ({max})"
            );
        }
        let owner = match &options.owner {
            Some(Some(name)) => {
                let mut parts = name_parts(name);
                let (column, table) = (parts.pop().unwrap_or_default(), self.find(Kind::Table, &parts)?);
                self.require_ownership(table)?;
                Some((table.id, find_column(table, &column)?.1.id))
            }
            Some(None) => None,
            None => old.and_then(|old| old.owner),
        };
        let (counter, first) = match old.filter(|_| options.restart.is_none()) {
            Some(old) => (old.counter, old.first),
            None => (self.new_id(), first),
        };
        let cycles = options.cycles.or(old.map(|old| old.cycles)).unwrap_or(false);
        Ok(Sequence { sql_type, start, increment, min, max, cycles, owner, counter, first })
    }

    pub(super) fn alter_sequence(&mut self, object: &Object, options: &SequenceOptions) -> Result<()> {
        let Some(old) = object.as_sequence() else { bail!(WrongObjectType, "\"{}\" is not a sequence", object.name) };
        let sequence = self.sequence(Some(old), old.sql_type, options)?;
        self.replace(object.with(Definition::Sequence(sequence)));
        Ok(())
    }
}
