//! Turns a comparison of a rounded or cast column into a range of the column itself, which prunes.
//!
//!   before                                          after
//!   extract(year FROM d) = 2030                     d >= '2030-01-01' AND d <= '2030-12-31'
//!
//! No inverse is written out. A function that never descends makes the comparison change just once between the
//! column's least and greatest value, and a search finds where. Clocks that go back break that by some hours, so in
//! such a zone the range is widened and the comparison stays.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, TableScan, binary_expr, lit};
use staddle_catalog::SqlType::{self, Date, Timestamp, TimestampTz};
use staddle_engine::Expression;
use staddle_engine::values::Zone;
use staddle_engine::values::datetime::MICROS_PER_DAY;
use staddle_storage::types::{arrow_type, native_array};

use crate::plans::{as_function, column, column_name, with_constant_last};
use crate::source::{Origin, Source, schema_of};

const PROBES: i128 = 256;
const MARGIN_DAYS: i128 = 2;
/// Within the years 1 to 9999, a date's text sorts as the date does.
const PLAIN_DAYS: std::ops::Range<i128> = -719_000..2_932_000;

fn per_day(sql_type: SqlType) -> i128 {
    if sql_type == Date { 1 } else { MICROS_PER_DAY.into() }
}

/// The column that `value` never descends with, and whether that is so even where clocks go back.
fn rising_with(mut value: &Expr, has_plain_years: impl Fn(&str) -> bool) -> Option<(&str, bool)> {
    let (is_time, mut is_exact) = (|held: SqlType| matches!(held, Date | Timestamp | TimestampTz), true);
    while let Some((function, arguments)) = as_function(value) {
        let (from, to) = (function.types.first().copied()?, function.returns);
        let is_rising_field = |field: &Expr| {
            let field = field.as_literal().and_then(|field| field.try_as_str()?).map(str::to_ascii_lowercase);
            matches!(field.as_deref(), Some("year" | "isoyear" | "decade" | "century" | "epoch"))
        };
        value = match (function.name.as_str(), arguments) {
            ("$cast" | "$assign", [operand]) if is_time(from) && is_time(to) || from.is_number() && to.is_number() => {
                operand
            }
            ("$cast", [operand])
                if matches!(from, Date | Timestamp)
                    && to == SqlType::Text
                    && has_plain_years(column_name(operand)?) =>
            {
                operand
            }
            ("date_trunc", [Expr::Literal(..), operand]) if is_time(to) => operand,
            ("$extract" | "date_part", [field, operand, ..])
                if is_rising_field(field) && is_time(function.types[1]) =>
            {
                operand
            }
            _ => return None,
        };
        is_exact &=
            matches!(function.zone, Zone::Fixed(_)) || to != TimestampTz && !function.types.contains(&TimestampTz);
    }
    Some((column_name(value)?, is_exact))
}

fn array_of(values: impl Iterator<Item = i128>, data_type: &DataType) -> ArrayRef {
    match data_type.primitive_width() {
        Some(2) => native_array(values.map(|value| value as i16).collect::<Vec<_>>(), None, data_type),
        Some(4) => native_array(values.map(|value| value as i32).collect::<Vec<_>>(), None, data_type),
        _ => native_array(values.map(|value| value as i64).collect::<Vec<_>>(), None, data_type),
    }
}

/// The least value from `low` to `high` for which `test` holds, or else one more than `high`.
fn first_passing(test: &Expression, data_type: &DataType, (mut low, high): (i128, i128)) -> Option<i128> {
    let mut passing = high + 1;
    while low < passing {
        let step = (passing - low + PROBES - 1) / PROBES;
        let probes: Vec<i128> =
            (0..PROBES).map(|probe| (low + probe * step).min(passing - 1)).chain([passing - 1]).collect();
        let verdicts = test.test_columns(vec![array_of(probes.iter().copied(), data_type)], probes.len()).ok()?;
        for (probe, verdict) in probes.into_iter().zip(&verdicts) {
            match verdict? {
                true => passing = passing.min(probe),
                false if probe < passing => low = probe + 1,
                false => {}
            }
        }
    }
    Some(passing)
}

/// Conditions that together mean the same as `condition` for the table's rows.
pub fn as_ranges(condition: Expr, scan: &TableScan) -> Vec<Expr> {
    match ranges(&condition, scan) {
        Some((ranges, true)) => ranges,
        Some((ranges, false)) => [ranges, vec![condition]].concat(),
        None => vec![condition],
    }
}

fn ranges(condition: &Expr, scan: &TableScan) -> Option<(Vec<Expr>, bool)> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let (value, operator, constant) = with_constant_last(condition)?;
    as_function(value).and(constant.as_literal())?;
    let source = Source::of(scan).ok()?;
    let Origin::Table { manifest, .. } = &source.origin else { return None };
    let describe = |name: &str| {
        let position = source.position(name)?;
        Some((position, source.columns[position].1, manifest.stats(source.column_id(position))?.integer_bounds()?))
    };
    let has_plain_years = |name: &str| {
        describe(name).is_some_and(|(_, sql_type, (min, max))| {
            [min, max].iter().all(|end| PLAIN_DAYS.contains(&(end / per_day(sql_type))))
        })
    };
    let (name, is_exact) = rising_with(value, has_plain_years)?;
    let (position, sql_type, (min, max)) = describe(name)?;
    let data_type = Some(arrow_type(sql_type)).filter(|held| held.primitive_width().is_some_and(|width| width <= 8))?;
    let first = |operator| {
        let test = binary_expr(value.clone(), operator, constant.clone());
        first_passing(&Expression::new(&test, &schema_of([&source.columns[position]])).ok()?, &data_type, (min, max))
    };
    let (low, end) = match operator {
        Eq => (first(GtEq)?, first(Gt)?),
        Gt | GtEq => (first(operator)?, max + 1),
        Lt => (min, first(GtEq)?),
        LtEq => (min, first(Gt)?),
        _ => return None,
    };
    let margin = if is_exact { 0 } else { MARGIN_DAYS * per_day(sql_type) };
    let (low, high) = ((low - margin).max(min), (end - 1 + margin).min(max));
    let held = |value: i128| ScalarValue::try_from_array(&array_of([value].into_iter(), &data_type), 0).ok().map(lit);
    let ranges = if low > high {
        vec![column(name).lt(held(min)?)]
    } else {
        vec![column(name).gt_eq(held(low)?), column(name).lt_eq(held(high)?)]
    };
    Some((ranges, is_exact))
}
