//! Drawing values from sequences. The log is always some way ahead of what has been given out, so most
//! draws need no entry, and a crash skips values but never repeats one. When another coordinator moves
//! the log, this one gives up the values that it had set aside.

use std::collections::HashMap;

use staddle_catalog::{Counter, Error, Object, ObjectId, Result, Sequence, bail};

use crate::Coordinator;

const LOGGED_AHEAD: i128 = 32;

/// For each counter: where it really stands, and how many times the log had moved it then.
#[derive(Default)]
pub struct Counters(tokio::sync::Mutex<HashMap<ObjectId, (Counter, u64)>>);

fn sequence_of(object: &Object) -> Result<&Sequence> {
    object.as_sequence().ok_or_else(|| Error::internal("not a sequence"))
}

/// Tries again if another coordinator moved the counter first.
async fn until_unopposed<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if error.state == staddle_catalog::SqlState::SerializationFailure => {}
            outcome => return outcome,
        }
    }
}

impl Coordinator {
    /// Short of where the log has it, if this coordinator drew last.
    pub(crate) fn counter(&self, sequence: &Sequence) -> Option<Counter> {
        let catalog = self.metadata.latest();
        let own = self.counters.0.try_lock().ok().and_then(|counters| counters.get(&sequence.counter).copied());
        own.filter(|(_, moves)| *moves == catalog.counter_moves(sequence.counter))
            .map(|(counter, _)| counter)
            .or(catalog.counter(sequence.counter))
    }

    /// The first and last of `count` values, which must be at least one.
    pub(crate) async fn draw(&self, object: &Object, count: u64) -> Result<(i64, i64)> {
        until_unopposed(|| self.try_draw(object, count)).await
    }

    pub(crate) async fn set_counter(&self, object: &Object, to: Counter) -> Result<()> {
        until_unopposed(|| self.try_set_counter(object, to)).await
    }

    async fn try_draw(&self, object: &Object, count: u64) -> Result<(i64, i64)> {
        let (sequence, mut counters) = (sequence_of(object)?, self.counters.0.lock().await);
        let catalog = self.metadata.latest();
        let (logged, mut moves) = (catalog.counter(sequence.counter), catalog.counter_moves(sequence.counter));
        let counter = counters
            .get(&sequence.counter)
            .filter(|(_, ours)| *ours == moves)
            .map(|(counter, _)| *counter)
            .or(logged)
            .unwrap_or(Counter { value: sequence.first, is_used: false });
        let (progression, increment) = (sequence.progression(), i128::from(sequence.increment));
        let next = i128::from(counter.value) + if counter.is_used { increment } else { 0 };
        let (first, last) =
            (progression.value(&object.name, next, 0)?, progression.value(&object.name, next, i128::from(count) - 1)?);
        let has_wrapped = i128::from(count) > progression.remaining(next);
        let is_covered =
            |logged: Counter| logged.is_used && (i128::from(logged.value) - i128::from(last)) * increment.signum() >= 0;
        if has_wrapped || !logged.is_some_and(is_covered) {
            let ahead = LOGGED_AHEAD.min(progression.remaining(last.into()) - 1);
            let to = Counter { value: progression.value(&object.name, last.into(), ahead)?, is_used: true };
            self.metadata.move_counter(sequence.counter, moves, to).await?;
            moves += 1;
        }
        counters.insert(sequence.counter, (Counter { value: last, is_used: true }, moves));
        Ok((first, last))
    }

    async fn try_set_counter(&self, object: &Object, to: Counter) -> Result<()> {
        let (Sequence { counter, min, max, .. }, mut counters) = (sequence_of(object)?, self.counters.0.lock().await);
        if !(*min..=*max).contains(&to.value) {
            bail!(
                NumericValueOutOfRange,
                "setval: value {} is out of bounds for sequence \"{}\" ({min}..{max})",
                to.value,
                object.name
            );
        }
        counters.remove(counter);
        self.metadata.move_counter(*counter, self.metadata.latest().counter_moves(*counter), to).await
    }
}
