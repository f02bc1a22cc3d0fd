//! Finding a table as it was, and what has changed in it since.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use sqlparser::ast::{ObjectName, SetOperator};
use staddle_catalog::{
    Basis, Cause, Column, Definition, Error, Filling, History, Kind, ManifestRef, Object, Privilege, Result, SqlType,
    Table, Version, bail, error,
};
use staddle_engine::Expression;
use staddle_engine::functions::cast::Context;
use staddle_engine::values::datetime::MICROS_PER_DAY;
use staddle_storage::manifest::Manifest;
use uuid::Uuid;

use super::policy::protecting_past;
use super::scope::{Named, Relation, Scope, Typed};
use super::write::table_of;
use super::{Binder, Parameter, refuse};
use crate::host::Listing;
use crate::parse::{Measure, Moment, columns_named, name_parts};
use crate::resources::{Need, not_fetched};
use crate::system::{Cell, Micros};

/// With more, the two ends are compared and the work of the compactions between them cancels out.
const MAX_SPANS: usize = 16;

type Run = Arc<[Arc<Version>]>;

/// Where an entry is in a table's history.
#[derive(Clone, Copy)]
struct Place {
    run: usize,
    position: usize,
}

/// Two states of a table with no compaction between them.
pub struct Span {
    pub from: Table,
    to: Table,
    /// Whether only writes lie between them.
    follows: bool,
}

fn statement_start(text: &str) -> Result<(Uuid, i64)> {
    let id = text.parse::<Uuid>().ok().and_then(|id| Some((id, id.get_timestamp()?.to_unix())));
    let (id, (seconds, nanos)) =
        id.ok_or_else(|| error!(InvalidParameterValue, "\"{text}\" is not the id of a statement"))?;
    Ok((id, seconds as i64 * 1_000_000 + i64::from(nanos / 1000)))
}

fn instant_text(micros: i64) -> String {
    Micros(micros).text().unwrap_or_default()
}

impl<'a> Binder<'a> {
    fn history(&self, object: &Object) -> Result<&'a History> {
        if object.kind() != Kind::Table {
            bail!(WrongObjectType, "{} \"{}\" has no history", object.kind(), object.name);
        }
        let history = self.environment.catalog.history(object.id);
        history.ok_or_else(|| error!(InvalidParameterValue, "table \"{}\" has no committed version", object.name))
    }

    /// The last run is the one in the catalog.
    fn run(&mut self, history: &History, number: usize) -> Result<Run> {
        let Some(segment) = history.archived.get(number) else { return Ok(history.recent.iter().cloned().collect()) };
        self.resources.segments.get(&segment.path).cloned().ok_or_else(|| {
            self.needs.push(Need::Segment(segment.path.clone()));
            not_fetched()
        })
    }

    /// The entries from `start` on, each as its run and its position there.
    fn entries(&mut self, history: &History, start: Place) -> Result<Vec<(Run, usize)>> {
        // Every missing run is asked for before the first error is returned.
        let runs: Vec<Result<Run>> = (start.run..=history.archived.len()).map(|run| self.run(history, run)).collect();
        let runs: Vec<Run> = runs.into_iter().collect::<Result<_>>()?;
        let all = runs.iter().flat_map(|run| (0..run.len()).map(|position| (Arc::clone(run), position)));
        Ok(all.skip(start.position).collect())
    }

    /// The last entry whose number and time of commit are early enough.
    fn last_entry(&mut self, history: &History, is_early: impl Fn(u64, i64) -> bool) -> Result<Option<Place>> {
        let archived = history.archived.iter().map(|segment| (segment.first_number, segment.first_micros));
        let firsts = archived.chain(history.recent.front().map(|entry| (entry.number, entry.committed_micros)));
        let Some(run) = firsts.take_while(|(number, micros)| is_early(*number, *micros)).count().checked_sub(1) else {
            return Ok(None);
        };
        let count = self.run(history, run)?.partition_point(|entry| is_early(entry.number, entry.committed_micros));
        Ok(Some(Place { run, position: count - 1 }))
    }

    fn entry(&mut self, history: &History, place: Place) -> Result<Arc<Version>> {
        Ok(Arc::clone(&self.run(history, place.run)?[place.position]))
    }

    /// The start of the table's retention, and the oldest entry that may be read.
    fn oldest(&mut self, object: &Object) -> Result<(i64, Place)> {
        let days = self.environment.catalog.retention_days(object);
        let horizon = self.environment.statement_micros - i64::from(days) * MICROS_PER_DAY;
        let place = self.last_entry(self.history(object)?, |_, micros| micros <= horizon || days == 0)?;
        Ok((horizon, place.unwrap_or(Place { run: 0, position: 0 })))
    }

    /// `None` while the statement is only being described.
    fn moment_value(&mut self, moment: &Moment) -> Result<Option<ScalarValue>> {
        let value = self.at_level(0, |binder| binder.standalone(&moment.value, Scope::default(), "time travel"))?;
        let value = match moment.measure {
            Measure::Version => self.coerce(value, SqlType::Int8, Context::Assignment)?,
            Measure::Timestamp => self.coerce(value, SqlType::TimestampTz, Context::Explicit)?,
            Measure::Offset => self.coerce(value, SqlType::Float8, Context::Assignment)?,
            Measure::Statement => self.coerce(value, SqlType::Text, Context::Assignment)?,
        };
        self.reading.varies = true;
        let value = match Expression::evaluate_constant(&value.expr)? {
            ScalarValue::Float64(Some(seconds)) if seconds.is_nan() => {
                bail!(InvalidParameterValue, "an offset cannot be NaN")
            }
            ScalarValue::Float64(Some(seconds)) => {
                let micros = self.environment.statement_micros.saturating_add((seconds * 1e6) as i64);
                ScalarValue::TimestampMicrosecond(Some(micros), None)
            }
            value => value,
        };
        match self.parameters.iter().any(|parameter| matches!(parameter, Parameter::Unbound(_))) {
            true if value.is_null() => Ok(None),
            false if value.is_null() => bail!(NullValueNotAllowed, "a moment in a table's history cannot be NULL"),
            _ => Ok(Some(value)),
        }
    }

    /// Of a moment that is not a version.
    pub(super) fn moment_micros(&mut self, moment: &Moment) -> Result<i64> {
        Ok(match self.moment_value(moment)? {
            Some(ScalarValue::Utf8View(Some(text))) => statement_start(&text)?.1,
            Some(ScalarValue::TimestampMicrosecond(Some(micros), _)) => micros,
            _ => self.environment.statement_micros,
        })
    }

    /// The version that a statement made, or else the time at which it began.
    fn statement_moment(&mut self, history: &History, text: &str) -> Result<ScalarValue> {
        /// Coordinators' clocks may differ.
        const SKEW_MICROS: i64 = 60_000_000;
        let (id, began) = statement_start(text)?;
        let start = self.last_entry(history, |_, micros| micros < began - SKEW_MICROS)?;
        let entries = self.entries(history, start.unwrap_or(Place { run: 0, position: 0 }))?;
        let made = entries.iter().map(|(run, position)| &run[*position]).find(|entry| entry.statements.contains(&id));
        let elsewhere = || ScalarValue::TimestampMicrosecond(Some(self.statement_micros(id, began)), None);
        Ok(made.map_or_else(elsewhere, |entry| (entry.number as i64).into()))
    }

    /// When its transaction committed, if a table's recent history shows that, and else when it began.
    fn statement_micros(&self, id: Uuid, began: i64) -> i64 {
        let mut recent = self.environment.catalog.histories().flat_map(|history| &history.recent);
        // An id has the time to a millisecond, and the commit before it may lie in that one.
        recent.find(|entry| entry.statements.contains(&id)).map_or(began + 999, |entry| entry.committed_micros)
    }

    fn place_of(&mut self, object: &Object, moment: &Moment) -> Result<Place> {
        self.place_if_available(object, moment)?
    }

    /// The inner error is for a moment before the oldest that may be read.
    fn place_if_available(&mut self, object: &Object, moment: &Moment) -> Result<Result<Place>> {
        let (history, now) = (self.history(object)?, self.environment.statement_micros);
        let (latest, earlier) = (history.latest().map_or(0, |entry| entry.number), i64::from(moment.is_before));
        let value = match self.moment_value(moment)? {
            Some(ScalarValue::Utf8View(Some(text))) => self.statement_moment(history, &text)?,
            Some(value) => value,
            None => (latest as i64 + earlier).into(),
        };
        let (horizon, oldest) = self.oldest(object)?;
        let first = self.entry(history, oldest)?;
        let days = self.environment.catalog.retention_days(object);
        let missing = |what: String| {
            let since = instant_text(first.committed_micros.max(horizon));
            error!(
                InvalidParameterValue,
                "table \"{}\" is not available {what}: the oldest available is version {}, at {since}",
                object.name,
                first.number
            )
            .detail(format!("Its history is kept for {days} day{}.", if days == 1 { "" } else { "s" }))
            .hint("List the available versions with SHOW VERSIONS FOR TABLE.")
        };
        match value {
            ScalarValue::Int64(Some(number)) => {
                let number = number.saturating_sub(earlier);
                if number > latest as i64 {
                    bail!(
                        InvalidParameterValue,
                        "table \"{}\" has no version {number}: the newest is {latest}",
                        object.name
                    );
                }
                let place = self.last_entry(history, |other, _| other as i64 <= number)?;
                let place = place.filter(|_| number >= first.number as i64);
                Ok(place.ok_or_else(|| missing(format!("at version {number}"))))
            }
            ScalarValue::TimestampMicrosecond(Some(micros), _) => {
                // A client's clock may be a little ahead.
                if micros > now + 1_000_000 {
                    bail!(InvalidParameterValue, "table \"{}\" cannot be read at a time in the future", object.name);
                }
                let place = self.last_entry(history, |_, other| other <= micros.saturating_sub(earlier))?;
                Ok(place.filter(|_| micros >= horizon).ok_or_else(|| missing(format!("at {}", instant_text(micros)))))
            }
            other => Err(Error::internal(format_args!("{other} is not a moment"))),
        }
    }

    /// Whether the table's creation had been committed by then.
    pub(super) fn existed_at(&mut self, object: &Object, moment: &Moment) -> Result<bool> {
        let Some(history) = self.environment.catalog.history(object.id) else { return Ok(false) };
        let first = self.entry(history, Place { run: 0, position: 0 })?;
        let is_whole = first.number == 1 && self.oldest(object)?.0 < first.committed_micros;
        match self.place_if_available(object, moment)? {
            Err(_) if is_whole => Ok(false),
            place => place.map(|_| true),
        }
    }

    /// With the columns that it had then, and the policies that it has now.
    pub(super) fn table_at(&mut self, object: &Object, moment: &Moment) -> Result<Table> {
        let place = self.place_of(object, moment)?;
        let past = Version::table(&self.run(self.history(object)?, place.run)?, place.position);
        Ok(Table { protections: protecting_past(object, &past)?, ..past })
    }

    /// From the first of the entries to the table as this statement sees it.
    fn spans(&mut self, object: &Object, entries: &[(Run, usize)]) -> Result<Vec<Span>> {
        let (now, mut spans) = (table_of(object)?, Vec::new());
        let cause = |(run, position): &(Run, usize)| run[*position].cause;
        let state = |(run, position): &(Run, usize)| Version::table(run, *position);
        let pieces: Vec<_> = entries.chunk_by(|_, next| cause(next) != Cause::Compaction).collect();
        for piece in if pieces.len() > MAX_SPANS { vec![entries] } else { pieces } {
            let follows = piece[1..].iter().all(|entry| cause(entry) != Cause::Reset);
            spans.push(Span { from: state(&piece[0]), to: state(&piece[piece.len() - 1]), follows });
        }
        // The open transaction's own changes.
        if let Some(last) = spans.last_mut() {
            last.follows &= now.data.manifests.starts_with(&last.to.data.manifests);
            last.to = now.clone();
        }
        spans.retain(|span| span.from.stamp() != span.to.stamp());
        Ok(spans)
    }

    /// `None` unless the table's history still has those rows, and only writes have followed.
    pub(super) fn spans_since(&mut self, object: &Object, basis: Basis) -> Result<Option<Vec<Span>>> {
        let Some(history) = self.environment.catalog.history(object.id) else { return Ok(None) };
        let start = self.last_entry(history, |number, _| number <= basis.version)?;
        let entries = self.entries(history, start.unwrap_or(Place { run: 0, position: 0 }))?;
        let is_it = |(run, position): &(Run, usize)| ManifestRef::stamp_of(&run[*position].manifests) == basis.stamp;
        let spans = entries.iter().rposition(is_it).map(|start| self.spans(object, &entries[start..])).transpose()?;
        let keeps_types = |span: &Span| {
            span.to
                .columns
                .iter()
                .all(|new| span.from.columns.iter().all(|old| old.id != new.id || old.sql_type == new.sql_type))
        };
        Ok(spans.filter(|spans| spans.iter().all(|span| span.follows && keeps_types(span))))
    }

    /// The rows that were added, and those that were removed.
    pub(super) fn difference(&mut self, span: &Span) -> [Manifest; 2] {
        let [from, to] = [&span.from, &span.to].map(|table| self.files(&table.data.manifests));
        from.difference(&to, span.follows)
    }

    /// `CHANGES`. A row that came and went, or was written again as it was, is left out.
    pub(super) fn changes(&mut self, object: &Arc<Object>, since: &Moment, label: &str) -> Result<Relation> {
        let place = self.place_of(object, since)?;
        let entries = self.entries(self.history(object)?, place)?;
        let mut sides = [Vec::new(), Vec::new()];
        for span in self.spans(object, &entries)? {
            self.reading.note_rows(object, span.from.stamp());
            for ((manifest, table), side) in
                self.difference(&span).into_iter().zip([&span.to, &span.from]).zip(&mut sides)
            {
                if manifest.rows() > 0 {
                    side.push(self.in_current_columns(object, table, manifest, label)?);
                }
            }
        }
        self.reading.note_rows(object, table_of(object)?.stamp());
        let can_cancel = sides.iter().all(|side| !side.is_empty());
        let mut both = Vec::new();
        for mut side in sides {
            if side.is_empty() {
                side.push(self.in_current_columns(object, table_of(object)?, Manifest::default(), label)?);
            }
            let rows = self.union(side)?;
            both.push(self.protected(object, rows)?);
        }
        let mut marked = Vec::new();
        for (side, word) in ["insert", "delete"].into_iter().enumerate() {
            let pair = vec![both[side].clone(), both[1 - side].clone()];
            let mut rows = if can_cancel {
                self.intersect_or_except(pair, SetOperator::Except, true)?
            } else {
                both[side].clone()
            };
            rows.scope.0.push(Named::new("_change", Typed::text(word)));
            marked.push(rows);
        }
        self.union(marked)
    }

    /// Rows of the files that the table had when it was `then`.
    fn in_current_columns(
        &mut self,
        object: &Object,
        then: &Table,
        manifest: Manifest,
        label: &str,
    ) -> Result<Relation> {
        let now = &table_of(object)?.columns;
        let held = |column: &Column| then.columns.iter().find(|old| old.id == column.id).unwrap_or(column).clone();
        let columns = now.iter().map(|column| Column { not_null: false, ..held(column) }).collect();
        let was_derived = |column: &Column| {
            let old = held(column).filling;
            let id_in = |columns: &[Column], name: &String| columns.iter().find(|it| it.name == *name).map(|it| it.id);
            let has_moved = |name: &String| id_in(&then.columns, name) != id_in(now, name);
            matches!(&old, Filling::Generated(text) if old != column.filling || columns_named(text).unwrap_or_default().iter().any(has_moved))
        };
        refuse([(
            object.protections().iter().any(|it| it.is_mask) && now.iter().any(was_derived),
            "CHANGES of a masked table across a change to a generated column",
        )])?;
        let stored = Arc::new(object.with(Definition::Table(Table { columns, ..Table::default() })));
        let mut rows = self.table_files(&stored, Arc::new(manifest), label)?;
        for (named, column) in rows.scope.0.iter_mut().zip(now) {
            // A failed cast would quote the value.
            refuse([(
                !object.protections().is_empty() && !named.declared.same_base(column.sql_type),
                "CHANGES of a protected table across a change of type",
            )])?;
            *named = Named::new(&column.name, self.coerce(named.value.clone(), column.sql_type, Context::Explicit)?);
        }
        Ok(rows)
    }

    /// `SHOW VERSIONS`
    pub(super) fn versions(&mut self, name: &ObjectName) -> Result<Listing> {
        let object = self.find(Kind::Table, &name_parts(name))?;
        self.require_in_part(Privilege::Select, object)?;
        let oldest = self.oldest(object)?.1;
        let mut entries = self.entries(self.history(object)?, oldest)?;
        entries.dedup_by_key(|(run, position)| run[*position].number);
        let mut listing = Listing::new("version:int8 committed_at:timestamptz operation user_name query_id:uuid");
        for entry in entries.iter().rev().map(|(run, position)| &run[*position]) {
            let user = self.environment.catalog.get(entry.role).map(|role| &role.name);
            listing.add(&[
                &entry.number,
                &Micros(entry.committed_micros),
                &entry.operation,
                &user,
                &entry.statements.last(),
            ]);
        }
        Ok(listing)
    }
}
