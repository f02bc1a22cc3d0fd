//! Numbers and dates as people write them, respelled as PostgreSQL reads them.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use staddle_catalog::{DateOrder, Result, error};

/// How one column of one file is written, so far as that is known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Spelling {
    pub mark: Mark,
    pub order: Option<DateOrder>,
}

/// What parts a number's fraction from the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Mark {
    Point,
    Comma,
    /// `1.234` is a fraction, and `1,234` could be either.
    #[default]
    LikelyPoint,
    Unknown,
    /// Every comma in the column could as well part the items of a list.
    PerhapsList,
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// What is inside an accountant's `(17.75)` or `17.75-`. Without a point or comma it may be a note or an open range.
pub(super) fn booked_negative(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('(').map_or_else(|| text.strip_suffix('-'), |rest| rest.strip_suffix(')'))?;
    (inside.contains(['.', ',']) && !inside.starts_with(['-', '+', '−'])).then_some(inside)
}

/// Writes the number with a point and without grouping. False if it is no number under this mark.
pub(super) fn plain_number(text: &str, has_comma: bool, out: &mut String) -> bool {
    let (mark, other) = if has_comma { (',', '.') } else { ('.', ',') };
    let negated = text.strip_prefix(['-', '−']).or_else(|| booked_negative(text));
    let unsigned = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    // With plain spaces and no fraction, it is more likely a telephone number.
    let parts = |next: char| {
        next == other || matches!(next, '\'' | '\u{a0}' | '\u{202f}') || next == ' ' && !fraction.is_empty()
    };
    let mut groups = whole.split(parts);
    let first = groups.next().unwrap_or_default();
    out.clear();
    out.extend(negated.map(|_| '-'));
    out.push_str(first);
    for group in groups {
        if group.len() != 3 || !is_digits(group) || !(1..=3).contains(&first.len()) || first.starts_with('0') {
            return false;
        }
        out.push_str(group);
    }
    out.extend((!fraction.is_empty()).then_some('.'));
    out.extend([fraction, exponent]);
    is_digits(first)
        && is_digits(fraction)
        && first.len() + fraction.len() > 0
        && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok())
}

/// A date that is three numbers, and what follows it.
pub(super) struct Numbered<'a> {
    pub numbers: [&'a str; 3],
    pub separator: char,
    rest: &'a str,
}

impl<'a> Numbered<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (first, rest) = digits(text);
        let separator = rest.chars().next().filter(|next| matches!(*next, '/' | '.' | '-'))?;
        let (second, rest) = digits(&rest[1..]);
        let (third, rest) = digits(rest.strip_prefix(separator)?);
        let numbers = [first, second, third];
        numbers.iter().all(|number| !number.is_empty()).then_some(Self { numbers, separator, rest })
    }

    /// The only order in which it can be read.
    pub fn evident_order(&self) -> Option<DateOrder> {
        let [first, second, _] = self.numbers.map(|number| number.parse::<u32>().unwrap_or(u32::MAX));
        match (first > 12, second > 12) {
            _ if self.numbers[0].len() > 2 => Some(DateOrder::Year),
            (true, false) => Some(DateOrder::Day),
            (false, true) => Some(DateOrder::Month),
            _ => None,
        }
    }

    /// With the month first, which is how PostgreSQL reads it.
    pub fn write(&self, order: DateOrder, out: &mut String) {
        let [month, day, year] = match order {
            DateOrder::Day => [1, 0, 2],
            DateOrder::Month => [0, 1, 2],
            DateOrder::Year => [1, 2, 0],
        }
        .map(|place| self.numbers[place]);
        out.clear();
        let _ = write!(out, "{month}/{day}/{year}{}", self.rest);
    }
}

impl Spelling {
    /// `None` if it is no number in digits.
    pub fn number<'a>(self, text: &str, out: &'a mut String) -> Result<Option<&'a str>> {
        let has_comma = match self.mark {
            Mark::Point => false,
            Mark::Comma => true,
            Mark::LikelyPoint if !text.contains(',') => false,
            _ if !text.contains([',', '.']) => false,
            Mark::PerhapsList if !text.contains('.') => {
                return Err(error!(InvalidTextRepresentation, "the value \"{text}\" is ambiguous")
                    .detail("Its comma could mark thousands or a fraction, or part the items of a list.")
                    .hint("Set DECIMAL_SEPARATOR to '.' or ',' for a number, or INFER_TYPES = FALSE for text."));
            }
            _ => {
                let has_comma = plain_number(text, true, out);
                if has_comma && plain_number(text, false, out) {
                    return Err(error!(InvalidTextRepresentation, "the number \"{text}\" is ambiguous")
                        .detail("Its separator could mark thousands or a fraction.")
                        .hint("Set DECIMAL_SEPARATOR to '.' or ','."));
                }
                has_comma
            }
        };
        Ok(if plain_number(text, has_comma, out) { Some(out.as_str()) } else { None })
    }

    pub fn date<'a>(self, text: &'a str, out: &'a mut String) -> Result<&'a str> {
        let Some(date) = Numbered::parse(text).filter(|date| date.numbers[0].len() <= 2) else { return Ok(text) };
        let [first, second, _] = date.numbers.map(|number| number.trim_start_matches('0'));
        // Nobody writes the month first with points.
        let is_plain = first == second || date.separator == '.';
        let Some(order) = self.order.or(date.evident_order()).or(is_plain.then_some(DateOrder::Day)) else {
            return Err(error!(InvalidDatetimeFormat, "the date \"{text}\" is ambiguous")
                .detail("Either the day or the month could come first.")
                .hint("Set DATE_FORMAT to 'DD/MM/YYYY' or 'MM/DD/YYYY'."));
        };
        date.write(order, out);
        Ok(out.as_str())
    }
}
