//! A window's frame.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, lit};
use sqlparser::ast;
use staddle_catalog::{Error, Numeric, Result, SqlType, bail, error};
use staddle_engine::functions::cast::Context;
use staddle_engine::window::INFINITE_KEY;

use super::scope::Typed;
use super::{Binder, refuse};
use crate::plans::as_integer;

const MAX_FRAME_OFFSET: u64 = 1 << 48;
pub const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);

pub fn offset_of(end: &WindowFrameBound) -> Option<&ScalarValue> {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = end else { return None };
    Some(offset).filter(|offset| !offset.is_null())
}

/// Whether `left` is the shorter offset from some row. Months and years differ in length.
fn can_be_less(left: &ScalarValue, right: &ScalarValue) -> bool {
    const NANOS_PER_DAY: i128 = 86_400_000_000_000;
    let (ScalarValue::IntervalMonthDayNano(Some(one)), ScalarValue::IntervalMonthDayNano(Some(other))) = (left, right)
    else {
        return left < right;
    };
    let months = i128::from(one.months) - i128::from(other.months);
    let (year, month): (i128, i128) = if months > 0 { (365, 28) } else { (366, 31) };
    let days = months / 12 * year + months % 12 * month + i128::from(one.days) - i128::from(other.days);
    days * NANOS_PER_DAY + i128::from(one.nanoseconds) < i128::from(other.nanoseconds)
}

pub fn rows_frame(end: WindowFrameBound) -> WindowFrame {
    WindowFrame::new_bounds(WindowFrameUnits::Rows, WindowFrameBound::Preceding(UNBOUNDED), end)
}

impl Binder<'_> {
    /// May convert the sort key, to a type that the frame's offsets can be added to.
    pub(super) fn frame_of(&mut self, written: &ast::WindowFrame, keys: &mut [Typed]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::*;
        let ends = [&written.start_bound, written.end_bound.as_ref().unwrap_or(&CurrentRow)];
        let place = |end: &ast::WindowFrameBound| {
            [Preceding(None), CurrentRow, Following(None)]
                .iter()
                .position(|kind| std::mem::discriminant(kind) == std::mem::discriminant(end))
        };
        if place(ends[0]) > place(ends[1]) || *ends[0] == Following(None) || *ends[1] == Preceding(None) {
            bail!(WindowingError, "a window frame cannot end before it starts");
        }
        let offsets = ends
            .iter()
            .filter_map(|end| if let Preceding(offset) | Following(offset) = end { offset.as_deref() } else { None });
        let offsets = self.exprs(offsets)?;
        let (units, mut offsets) = match written.units {
            ast::WindowFrameUnits::Range if offsets.is_empty() && keys.is_empty() => {
                return Ok(rows_frame(WindowFrameBound::Following(UNBOUNDED)));
            }
            ast::WindowFrameUnits::Range => (WindowFrameUnits::Range, self.range_offsets(offsets, keys)?),
            ast::WindowFrameUnits::Groups if keys.is_empty() => {
                bail!(WindowingError, "GROUPS mode requires an ORDER BY clause")
            }
            units => {
                let counts = offsets.into_iter().map(|offset| match self.constant_integer(offset)? {
                    Some(count @ 0..) => Ok(ScalarValue::UInt64(Some(MAX_FRAME_OFFSET.min(count as u64)))),
                    Some(_) => Err(negative_offset()),
                    None => bail!(NullValueNotAllowed, "frame offset must not be null"),
                });
                (
                    if units == ast::WindowFrameUnits::Rows {
                        WindowFrameUnits::Rows
                    } else {
                        WindowFrameUnits::Groups
                    },
                    counts.collect::<Result<_>>()?,
                )
            }
        };
        let [start, end] = ends.map(|end| match end {
            CurrentRow => WindowFrameBound::CurrentRow,
            Preceding(offset) => WindowFrameBound::Preceding(offset.as_ref().map_or(UNBOUNDED, |_| offsets.remove(0))),
            Following(offset) => WindowFrameBound::Following(offset.as_ref().map_or(UNBOUNDED, |_| offsets.remove(0))),
        });
        let is_backwards = match (&start, &end, offset_of(&start).zip(offset_of(&end))) {
            (WindowFrameBound::Preceding(_), WindowFrameBound::Preceding(_), Some((first, last))) => {
                can_be_less(first, last)
            }
            (WindowFrameBound::Following(_), WindowFrameBound::Following(_), Some((first, last))) => {
                can_be_less(last, first)
            }
            _ => false,
        };
        refuse([(is_backwards && units == WindowFrameUnits::Range, "a RANGE frame that can end before it starts")])?;
        // DataFusion fails on a backwards frame. One past the end of any partition is just as empty.
        let beyond = || WindowFrameBound::Following(ScalarValue::UInt64(Some(MAX_FRAME_OFFSET)));
        Ok(if is_backwards {
            WindowFrame::new_bounds(WindowFrameUnits::Rows, beyond(), beyond())
        } else {
            WindowFrame::new_bounds(units, start, end)
        })
    }

    fn range_offsets(&mut self, offsets: Vec<Typed>, keys: &mut [Typed]) -> Result<Vec<ScalarValue>> {
        if offsets.is_empty() {
            return Ok(Vec::new());
        }
        let [key] = keys else {
            bail!(WindowingError, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column")
        };
        let scale = offsets
            .iter()
            .chain([&*key])
            .filter_map(|value| value.sql_type.as_numeric())
            .map(|numeric| numeric.scale)
            .max();
        if key.sql_type == SqlType::TimestampTz {
            self.reading.uses_zone.set(true);
        }
        let (key_type, offset_type) = match key.sql_type {
            SqlType::Date | SqlType::Timestamp => (SqlType::Timestamp, SqlType::Interval),
            SqlType::TimestampTz if self.environment.zone == staddle_engine::values::Zone::UTC => {
                (SqlType::Timestamp, SqlType::Interval)
            }
            SqlType::Float4 | SqlType::Float8 => (SqlType::Float8, SqlType::Float8),
            // Wide enough that no offset overflows it.
            exact if exact.is_number() => {
                [SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, scale.unwrap_or(0))); 2].into()
            }
            other => return Err(Error::unsupported(format_args!("RANGE with an offset for column type {other}"))),
        };
        *key = self.coerce(key.clone(), key_type, Context::Assignment)?;
        if key_type == SqlType::Float8 {
            // DataFusion would not take the two zeros for peers.
            *key = self.call("$float_key", vec![key.clone()]).and_then(|key| self.call("$key_float", vec![key]))?;
        }
        if key_type == SqlType::Timestamp {
            // Adding to an infinity would overflow, and DataFusion would then spoil the frames of the rows after it.
            let instant = |micros: i64| lit(ScalarValue::TimestampMicrosecond(Some(micros), None));
            let is_infinite = vec![key.expr.clone().eq(instant(i64::MAX)), key.expr.clone().eq(instant(i64::MIN))];
            let [last, first] = [INFINITE_KEY, -INFINITE_KEY].map(|micros| Typed::new(instant(micros), key_type));
            *key = self.choose(is_infinite, vec![last, first, key.clone()], "RANGE")?;
        }
        let convert = |offset| {
            let offset = self.coerce(offset, offset_type, Context::Implicit)?;
            let is_negative = match self.comparable(offset.clone())?.expr {
                Expr::Literal(ScalarValue::Float64(Some(distance)), _) => distance < 0.0,
                exact => as_integer(&exact).ok_or_else(not_constant)? < 0,
            };
            offset.expr.as_literal().cloned().filter(|_| !is_negative).ok_or_else(negative_offset)
        };
        offsets.into_iter().map(convert).collect()
    }

    /// A parameter that is not yet bound counts as 1.
    pub(super) fn constant_integer(&mut self, value: Typed) -> Result<Option<i64>> {
        let is_unbound = matches!(value.untyped, Some(super::scope::Untyped::Parameter(_)));
        let value = self.coerce(value, SqlType::Int8, Context::Assignment)?;
        value.expr.as_literal().ok_or_else(not_constant)?;
        Ok(as_integer(&value.expr).map(|value| value as i64).or(is_unbound.then_some(1)))
    }
}

fn not_constant() -> Error {
    Error::unsupported("a frame's offset that is not a constant")
}

fn negative_offset() -> Error {
    error!(InvalidPrecedingOrFollowingSize, "frame offset must not be negative")
}
