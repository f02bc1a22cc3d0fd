//! What a column's values say of its type, and of how they are spelled.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use staddle_catalog::{DateOrder, FileFormat, Numeric, NumericStyle, SqlType};

use super::spelling::{Mark, Numbered, Spelling, booked_negative, plain_number};
use super::{Cell, Description, Form, fold_names};
use crate::values::Zone;
use crate::values::datetime::{iso_date, parse_time, parse_timestamp};

// The kinds of value, as bits.
const BOOLEAN: u16 = 1;
const NUMBER: u16 = 1 << 1;
const EXPONENT: u16 = 1 << 2;
const DATE: u16 = 1 << 3;
const CLOCK: u16 = 1 << 4;
const ZONE: u16 = 1 << 5;
const TIME: u16 = 1 << 6;
const TEXT: u16 = 1 << 7;
const NESTED: u16 = 1 << 8;
/// Seen in JSON, where values have types of their own.
const JSON_STRING: u16 = 1 << 9;
const JSON_BARE: u16 = 1 << 10;

/// After this many words a column is text, and no more is to be learned.
const ENOUGH_WORDS: u32 = 64;
/// The digits that a double always keeps, and the most that one is written with.
const FLOAT_DIGITS: RangeInclusive<usize> = 15..=17;

/// Enough to choose a type that holds every value seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guess {
    kinds: u16,
    whole_digits: usize,
    scale: usize,
    /// A double would change one of the numbers.
    outgrows_float: bool,
}

impl Guess {
    fn merge(&mut self, other: Self) {
        self.kinds |= other.kinds;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.outgrows_float |= other.outgrows_float;
    }

    fn of_number(plain: &str) -> Self {
        let (mantissa, exponent) = plain.trim_start_matches('-').split_once(['e', 'E']).unzip();
        let mantissa = mantissa.unwrap_or(plain.trim_start_matches('-'));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        Self {
            kinds: if exponent.is_some() { NUMBER | EXPONENT } else { NUMBER },
            whole_digits: if whole.len() == 19 && plain.parse::<i64>().is_ok() { 18 } else { whole.len() },
            scale: fraction.len(),
            outgrows_float: !fits_float(plain),
        }
    }

    /// `None` if every value was NULL.
    fn sql_type(self) -> Option<SqlType> {
        let is_mixed_json = self.kinds & JSON_BARE != 0 && self.kinds & JSON_STRING != 0;
        let otherwise = if self.kinds & JSON_BARE != 0 { SqlType::Jsonb } else { SqlType::Text };
        let (kinds, precision) = (self.kinds & !(JSON_BARE | JSON_STRING), Numeric::MAX_PRECISION);
        let fits = |scale: usize| self.scale <= scale && self.whole_digits + scale <= usize::from(precision);
        Some(match kinds {
            _ if self.kinds == 0 => return None,
            _ if is_mixed_json => SqlType::Jsonb,
            BOOLEAN => SqlType::Bool,
            NUMBER if self.scale == 0 && self.whole_digits <= 18 => SqlType::Int8,
            NUMBER if fits(Numeric::BARE.scale.into()) => SqlType::NUMERIC,
            NUMBER if fits(self.scale) => {
                SqlType::Numeric(Numeric { precision, scale: self.scale as u8, style: NumericStyle::Declared })
            }
            _ if kinds == NUMBER | EXPONENT && !self.outgrows_float => SqlType::Float8,
            DATE => SqlType::Date,
            TIME => SqlType::Time,
            _ if kinds == DATE | CLOCK => SqlType::Timestamp,
            _ if kinds == DATE | CLOCK | ZONE => SqlType::TimestampTz,
            _ => otherwise,
        })
    }
}

/// Whether the nearest double has the same digits.
pub(super) fn fits_float(plain: &str) -> bool {
    fn mantissa(number: &str) -> &str {
        number.split(['e', 'E']).next().unwrap_or_default().trim_matches(['-', '0', '.'])
    }
    // Most numbers are short, and need no copy of their digits.
    if mantissa(plain).len() <= *FLOAT_DIGITS.start() {
        return true;
    }
    let significant = |number: &str| mantissa(number).replace('.', "");
    let digits = significant(plain);
    let is_kept = |float: f64| {
        significant(&format!("{float:e}")) == digits || significant(&format!("{float:.*e}", digits.len() - 1)) == digits
    };
    digits.len() <= *FLOAT_DIGITS.start() || FLOAT_DIGITS.contains(&digits.len()) && plain.parse().is_ok_and(is_kept)
}

/// `007` and `+47` are codes, which a number would change. So is `12E3`, unlike `1.2E3` and `12e+3`.
pub(super) fn is_code(text: &str) -> bool {
    let is_padded = matches!(text.trim_start_matches('-').as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..]);
    is_padded || text.contains(['e', 'E']) && !text.contains(['.', ',', '+', '-'])
}

/// Whole numbers with commas between them. One or two digits before groups of three are taken for thousands.
fn may_be_list(text: &str) -> bool {
    let is_item = |item: &str| item.bytes().all(|byte| byte.is_ascii_digit()) && !is_code(item);
    let mut lengths = text.split(',').map(str::len);
    text.split(',').all(is_item) && !(lengths.next() < Some(3) && lengths.all(|length| length == 3))
}

#[derive(Clone, Default)]
pub(super) struct Evidence {
    kinds: u16,
    words: u32,
    /// Each is by the decimal point, then by the comma: what the numbers are, and whether one can be read only so.
    numbers: [Guess; 2],
    needs_mark: [bool; 2],
    /// Whether one is like `1.234`, whose point could mark thousands.
    has_doubtful_point: bool,
    /// Whether a number could be a list, as `101,102` could, and whether one with a point or comma could not.
    has_list: bool,
    has_no_list: bool,
    /// A column of nothing but `(1,2)` and the like holds pairs, and no negative numbers.
    has_unbracketed: bool,
    /// Whether a date must have the day first, and whether one must have the month first.
    needs_order: [bool; 2],
    scratch: String,
}

impl Evidence {
    pub fn of(text: &str, format: &FileFormat) -> Self {
        let mut evidence = Self::default();
        evidence.add(text, true, format);
        evidence
    }

    /// Whether there are values, and none is mere text.
    pub fn is_typed(&self) -> bool {
        self.kinds != 0 && self.kinds & TEXT == 0 && !self.is_bracketed()
    }

    fn is_bracketed(&self) -> bool {
        self.kinds & NUMBER != 0 && !self.has_unbracketed
    }

    pub fn add_cells(&mut self, text: &[u8], cells: &[Cell], is_json: bool, format: &FileFormat) {
        for cell in cells.iter().filter(|cell| cell.form != Form::Null) {
            let (value, is_bare) = (cell.of(text), cell.form == Form::Bare);
            if is_json {
                self.kinds |= if is_bare { JSON_BARE } else { JSON_STRING };
            }
            if is_json && is_bare {
                self.add_json(std::str::from_utf8(value).unwrap_or("["));
            } else if self.words < ENOUGH_WORDS && (format.infers_only_text || !self.add_plain(value, !is_json)) {
                self.add(&String::from_utf8_lossy(value), !is_json, format);
            }
        }
    }

    /// A quick way for most values: ISO dates, and short numbers that can be read in only one way.
    fn add_plain(&mut self, text: &[u8], may_be_number: bool) -> bool {
        let whole_digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let scale = match &text[whole_digits..] {
            [] => 0,
            [b'.', fraction @ ..] if !matches!(fraction.len(), 0 | 3) && fraction.iter().all(u8::is_ascii_digit) => {
                fraction.len()
            }
            _ if iso_date(text).is_some() => {
                self.kinds |= DATE;
                return true;
            }
            _ => return false,
        };
        let is_padded = whole_digits > 1 && text[0] == b'0';
        if !may_be_number || whole_digits == 0 || is_padded || text.len() > *FLOAT_DIGITS.start() {
            return false;
        }
        let guess = Guess { kinds: NUMBER, whole_digits, scale, outgrows_float: false };
        self.numbers[..if scale == 0 { 2 } else { 1 }].iter_mut().for_each(|numbers| numbers.merge(guess));
        (self.kinds, self.has_unbracketed) = (self.kinds | NUMBER, true);
        self.needs_mark[0] |= scale > 0;
        self.has_no_list |= scale > 0;
        true
    }

    fn add_json(&mut self, value: &str) {
        if value.starts_with(['[', '{']) {
            self.kinds |= NESTED;
        } else if value.starts_with(['t', 'f']) {
            self.kinds |= BOOLEAN;
        } else {
            self.kinds |= NUMBER;
            self.has_unbracketed = true;
            self.numbers.iter_mut().for_each(|numbers| numbers.merge(Guess::of_number(value)));
        }
    }

    pub fn add(&mut self, text: &str, may_be_number: bool, format: &FileFormat) {
        let text = text.trim();
        let kind = if text.is_empty() {
            // In JSON this is a string like any other. In CSV it may be how a program quotes a missing number.
            if may_be_number { 0 } else { TEXT }
        } else if format.infers_only_text {
            TEXT
        } else if may_be_number && ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            BOOLEAN
        } else if may_be_number && self.add_number(text) {
            NUMBER
        } else {
            self.add_date(text, format.date_order).unwrap_or(TEXT)
        };
        self.kinds |= kind;
        self.words += u32::from(kind == TEXT);
    }

    fn add_number(&mut self, text: &str) -> bool {
        let is_address = !text.contains(',') && text.matches('.').count() > 2;
        if is_code(booked_negative(text).unwrap_or(text)) || is_address {
            return false;
        }
        let mut reads = [false; 2];
        for (mark, reads) in reads.iter_mut().enumerate() {
            *reads = plain_number(text, mark == 1, &mut self.scratch);
            if *reads {
                self.numbers[mark].merge(Guess::of_number(&self.scratch));
            }
        }
        self.needs_mark[0] |= reads == [true, false];
        self.needs_mark[1] |= reads == [false, true];
        self.has_doubtful_point |= reads == [true; 2] && text.contains('.');
        self.has_unbracketed |= reads != [false; 2] && !text.starts_with('(');
        if reads != [false; 2] && text.contains([',', '.']) {
            *(if may_be_list(text) { &mut self.has_list } else { &mut self.has_no_list }) = true;
        }
        reads != [false; 2]
    }

    fn add_date(&mut self, text: &str, given: Option<DateOrder>) -> Option<u16> {
        if !(6..=48).contains(&text.len()) || !text.contains(|next: char| next.is_ascii_digit()) {
            return None;
        }
        let (mut text, mut evident) = (text, None);
        if let Some(date) = Numbered::parse(text) {
            // `1.2.30` is more likely a version.
            let lengths = date.numbers.map(str::len);
            if !(matches!(lengths, [4, ..] | [1 | 2, _, 4])
                || lengths[2] == 2 && (date.separator == '/' || given.is_some()))
            {
                return None;
            }
            evident = date.evident_order();
            if lengths[0] <= 2 {
                date.write(given.or(evident).unwrap_or(DateOrder::Month), &mut self.scratch);
                text = &self.scratch;
            }
        } else if !text.contains(|next: char| next.is_ascii_alphabetic()) {
            return (text.matches(':').count() == 2 && !text.contains(['+', '-', ' ']) && parse_time(text).is_ok())
                .then_some(TIME);
        }
        let [here, there] = [Zone::UTC, Zone::Fixed(3600)].map(|zone| parse_timestamp(text, Some(zone)).ok());
        let has_zone = here? == there?;
        let kind = if has_zone {
            DATE | CLOCK | ZONE
        } else if text.contains(':') {
            DATE | CLOCK
        } else {
            DATE
        };
        self.needs_order[0] |= evident == Some(DateOrder::Day);
        self.needs_order[1] |= evident == Some(DateOrder::Month);
        Some(kind)
    }

    fn guess(&self, mark: Mark) -> Guess {
        let mut guess = self.numbers[usize::from(mark == Mark::Comma)];
        if !matches!(mark, Mark::Point | Mark::Comma) {
            guess.merge(self.numbers[1]);
        }
        guess.kinds |= self.kinds | if self.needs_mark == [true; 2] || self.is_bracketed() { TEXT } else { 0 };
        guess
    }
}

/// A column that does not show its own spelling has the one that the file's other columns agree on. With
/// `doubts_lists`, they cannot make numbers of what may be lists.
pub(super) fn settle(
    columns: &[Evidence],
    format: &FileFormat,
    usual: Mark,
    doubts_lists: bool,
) -> (Vec<Spelling>, Vec<Guess>) {
    let is_doubted = |column: &Evidence| doubts_lists && column.has_list && !column.has_no_list;
    let shown = |own: &Evidence, needs: fn(&Evidence) -> [bool; 2]| {
        let anywhere =
            |side: usize| columns.iter().any(|column| column.is_typed() && !is_doubted(column) && needs(column)[side]);
        if needs(own) == [false; 2] { [anywhere(0), anywhere(1)] } else { needs(own) }
    };
    let settle_column = |column: &Evidence| {
        let mark = match (format.decimal_comma, shown(column, |column| column.needs_mark)) {
            (None, _) if is_doubted(column) => Mark::PerhapsList,
            (Some(false), _) | (None, [true, false]) => Mark::Point,
            // Without semicolons, a `1,5` is too little to make `1.234` a thousand.
            (None, [false, true])
                if usual == Mark::LikelyPoint && (column.has_doubtful_point || !column.needs_mark[1]) =>
            {
                Mark::Unknown
            }
            (Some(true), _) | (None, [false, true]) => Mark::Comma,
            (None, [true, true]) => Mark::Unknown,
            (None, [false, false]) => usual,
        };
        let order = format.date_order.or(match shown(column, |column| column.needs_order) {
            [true, false] => Some(DateOrder::Day),
            [false, true] => Some(DateOrder::Month),
            _ => None,
        });
        (Spelling { mark, order }, column.guess(mark))
    };
    columns.iter().map(settle_column).unzip()
}

/// The columns of some text files, matched by name, each with a type that holds its values in all of them.
pub fn common_columns<'a>(files: impl IntoIterator<Item = &'a Description>) -> Vec<(String, Option<SqlType>)> {
    let (mut columns, mut positions) = (Vec::<(String, Guess)>::new(), HashMap::new());
    for file in files {
        let Description::Text { layout, guesses, .. } = file else { continue };
        for (name, guess) in fold_names(layout.names.iter()).into_iter().zip(guesses) {
            let position = *positions.entry(name.clone()).or_insert(columns.len());
            if position == columns.len() {
                columns.push((name, Guess::default()));
            }
            columns[position].1.merge(*guess);
        }
    }
    columns.into_iter().map(|(name, guess)| (name, guess.sql_type())).collect()
}

pub(super) fn documents() -> Guess {
    Guess { kinds: NESTED | JSON_BARE, ..Guess::default() }
}

/// For a column whose values are in the names of folders.
pub fn folder_type<'a>(values: impl IntoIterator<Item = &'a str>) -> SqlType {
    let (mut evidence, format) = (Evidence::default(), FileFormat::default());
    values.into_iter().for_each(|value| evidence.add(value, true, &format));
    evidence.guess(Mark::LikelyPoint).sql_type().unwrap_or(SqlType::Text)
}
