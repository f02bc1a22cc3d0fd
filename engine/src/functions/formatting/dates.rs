//! Patterns for dates and times, such as `YYYY-MM-DD HH24:MI`.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, Weekday};
use staddle_catalog::{Error, Result, bail, error};

use super::numerals::{ordinal_suffix, roman};
use crate::values::Zone;
use crate::values::datetime::{self, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS, WEEKDAYS};
use crate::values::interval::Interval;

/// Where one starts another, the longer comes first. With each, how many digits it is padded to.
const FIELDS: [(&str, usize); 53] = [
    ("A.M.", 0),
    ("P.M.", 0),
    ("A.D.", 0),
    ("B.C.", 0),
    ("AM", 0),
    ("PM", 0),
    ("AD", 0),
    ("BC", 0),
    ("CC", 2),
    ("DAY", 0),
    ("DDD", 3),
    ("DD", 2),
    ("DY", 0),
    ("D", 1),
    ("FF1", 1),
    ("FF2", 2),
    ("FF3", 3),
    ("FF4", 4),
    ("FF5", 5),
    ("FF6", 6),
    ("HH24", 2),
    ("HH12", 2),
    ("HH", 2),
    ("IDDD", 3),
    ("ID", 1),
    ("IW", 2),
    ("IYYY", 4),
    ("IYY", 3),
    ("IY", 2),
    ("I", 1),
    ("J", 1),
    ("MI", 2),
    ("MM", 2),
    ("MONTH", 0),
    ("MON", 0),
    ("MS", 3),
    ("OF", 0),
    ("Q", 1),
    ("RM", 0),
    ("SSSSS", 1),
    ("SSSS", 1),
    ("SS", 2),
    ("TZH", 0),
    ("TZM", 2),
    ("TZ", 0),
    ("US", 6),
    ("WW", 2),
    ("W", 1),
    ("Y,YYY", 0),
    ("YYYY", 4),
    ("YYY", 3),
    ("YY", 2),
    ("Y", 1),
];
/// The fields of two calendars, which cannot be read together.
const GREGORIAN_FIELDS: [&str; 8] = ["YYYY", "YY", "MM", "MON", "MONTH", "DD", "DDD", "WW"];
const ISO_FIELDS: [&str; 3] = ["IYYY", "IW", "ID"];
/// The longest name of a month or day, to which the others are padded.
const NAME_WIDTH: usize = 9;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

enum Part<'a> {
    Literal(char),
    /// `written` keeps the case that names follow, as does the `suffix` for ordinals.
    Field {
        name: &'static str,
        width: usize,
        written: &'a str,
        is_tight: bool,
        suffix: Option<&'a str>,
    },
}

pub struct DatePattern<'a>(Vec<Part<'a>>);

/// A timestamp or an interval, taken apart.
pub struct Moment {
    date: Option<NaiveDate>,
    /// Year, month and day.
    calendar: [i64; 3],
    micros: i64,
    /// With the instant, for a `timestamptz`.
    zone: Option<(Zone, i64)>,
}

impl Moment {
    pub fn of_instant(instant: i64, zone: Option<Zone>) -> Result<Self> {
        let (date, micros) = datetime::split(zone.map_or(instant, |zone| zone.to_local(instant)))?;
        let calendar = [date.year_ce().1, date.month(), date.day()].map(i64::from);
        Ok(Self { date: Some(date), calendar, micros, zone: zone.map(|zone| (zone, instant)) })
    }

    pub fn of_interval(span: Interval) -> Self {
        Self {
            date: None,
            calendar: [span.months / 12, span.months % 12, span.days].map(i64::from),
            micros: span.micros,
            zone: None,
        }
    }

    fn date(&self) -> Result<NaiveDate> {
        self.date.ok_or_else(|| error!(InvalidDatetimeFormat, "invalid format specification for an interval value"))
    }

    fn offset(&self) -> i32 {
        self.zone.map_or(0, |(zone, instant)| zone.offset_at(instant))
    }

    fn number(&self, field: &str, width: usize) -> Result<i64> {
        let ([year, month, day], hour) = (self.calendar, self.micros / MICROS_PER_HOUR);
        Ok(match field {
            "YYYY" => year,
            "YYY" | "YY" | "Y" => year % 10i64.pow(width as u32),
            "CC" => (year + 99) / 100,
            "Q" => (month + 2) / 3,
            "MM" => month,
            "DD" => day,
            "W" => (day + 6) / 7,
            "HH24" => hour,
            "HH" | "HH12" => (hour + 11) % 12 + 1,
            "MI" => self.micros / MICROS_PER_MINUTE % 60,
            "SS" => self.micros / MICROS_PER_SECOND % 60,
            "SSSS" | "SSSSS" => self.micros / MICROS_PER_SECOND,
            "TZM" => i64::from(self.offset().abs() / 60 % 60),
            "DDD" => self.date()?.ordinal().into(),
            "WW" => self.date()?.ordinal().div_ceil(7).into(),
            "D" => self.date()?.weekday().number_from_sunday().into(),
            "ID" => self.date()?.weekday().number_from_monday().into(),
            "IW" => self.date()?.iso_week().week().into(),
            "IDDD" => (self.date()?.iso_week().week0() * 7 + self.date()?.weekday().number_from_monday()).into(),
            "IYYY" => self.date()?.iso_week().year().into(),
            "IYY" | "IY" | "I" => i64::from(self.date()?.iso_week().year()) % 10i64.pow(width as u32),
            "J" => i64::from(datetime::days_of(self.date()?)) + JULIAN_DAY_OF_1970,
            _ => self.micros % MICROS_PER_SECOND / 10i64.pow(6 - width as u32),
        })
    }

    /// Names are capitalized, and abbreviations in upper case.
    fn word(&self, field: &str) -> Result<String> {
        let is_afternoon = self.micros / MICROS_PER_HOUR % 24 >= 12;
        Ok(match field {
            "AM" | "PM" => if is_afternoon { "PM" } else { "AM" }.into(),
            "A.M." | "P.M." => if is_afternoon { "P.M." } else { "A.M." }.into(),
            "AD" | "BC" => if self.date()?.year_ce().0 { "AD" } else { "BC" }.into(),
            "A.D." | "B.C." => if self.date()?.year_ce().0 { "A.D." } else { "B.C." }.into(),
            "RM" => roman(self.date()?.month().into()).unwrap_or_default(),
            "Y,YYY" => format!("{},{:03}", self.calendar[0] / 1000, self.calendar[0] % 1000),
            "MONTH" => MONTHS[self.date()?.month0() as usize].into(),
            "MON" => MONTHS[self.date()?.month0() as usize][..3].into(),
            "DAY" => WEEKDAYS[self.date()?.weekday().num_days_from_sunday() as usize].into(),
            "DY" => WEEKDAYS[self.date()?.weekday().num_days_from_sunday() as usize][..3].into(),
            "TZH" => format!("{}{:02}", if self.offset() < 0 { '-' } else { '+' }, self.offset().abs() / 3600),
            "TZ" => self.zone.map_or(String::new(), |(zone, instant)| zone.abbreviation_at(instant)),
            _ => datetime::offset_text(self.offset()),
        })
    }
}

fn take<'a>(rest: &mut &'a str, word: &str) -> Option<&'a str> {
    let (start, after) = rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))?;
    *rest = after;
    Some(start)
}

fn in_case_of(written: &str, word: &str) -> String {
    match written.as_bytes() {
        [first, ..] if first.is_ascii_lowercase() => word.to_ascii_lowercase(),
        [_, second, ..] if second.is_ascii_lowercase() => word.to_owned(),
        _ => word.to_ascii_uppercase(),
    }
}

impl<'a> DatePattern<'a> {
    pub fn new(mut rest: &'a str) -> Self {
        let (mut parts, mut in_quotes) = (Vec::new(), false);
        while let Some(next) = rest.chars().next() {
            // `FX` asks for strict reading, and changes nothing for text that passes it.
            let prefix = ["FM", "TM", "FX"].into_iter().find(|word| !in_quotes && take(&mut rest, word).is_some());
            if prefix == Some("FX") {
                continue;
            }
            match FIELDS
                .iter()
                .filter(|_| !in_quotes)
                .find_map(|&(name, width)| Some((name, width, take(&mut rest, name)?)))
            {
                Some((name, width, written)) => {
                    let suffix = if width > 0 { take(&mut rest, "TH") } else { None };
                    // `TM` gives names in the locale's language, here English, and unpadded.
                    let is_tight = prefix == Some("FM") || prefix.is_some() && width == 0;
                    parts.push(Part::Field { name, width, written, is_tight, suffix });
                }
                None if prefix.is_some() => {}
                None => {
                    let is_escaped_quote = take(&mut rest, "\\\"").is_some();
                    in_quotes ^= next == '"';
                    parts.extend((next != '"').then_some(Part::Literal(if is_escaped_quote { '"' } else { next })));
                    rest = &rest[if is_escaped_quote { 0 } else { next.len_utf8() }..];
                }
            }
        }
        Self(parts)
    }

    pub fn format(&self, moment: &Moment) -> Result<String> {
        let mut out = String::new();
        for part in &self.0 {
            let _ = match *part {
                Part::Literal(literal) => out.write_char(literal),
                Part::Field { name, width: 0, written, is_tight, .. } => {
                    let width = match name {
                        "MONTH" | "DAY" if !is_tight => NAME_WIDTH,
                        "RM" if !is_tight => "VIII".len(),
                        _ => 0,
                    };
                    write!(out, "{:width$}", in_case_of(written, &moment.word(name)?))
                }
                Part::Field { name, width, is_tight, suffix, .. } => {
                    let number = moment.number(name, width)?;
                    let width = if is_tight { 0 } else { width + usize::from(number < 0) };
                    write!(
                        out,
                        "{number:0width$}{}",
                        suffix.map_or(String::new(), |written| in_case_of(written, ordinal_suffix(number)))
                    )
                }
            };
        }
        Ok(out)
    }

    /// The local time that `text` gives, and its zone if it has one.
    pub fn read(&self, text: &str) -> Result<(i64, Option<Zone>)> {
        let has_any =
            |names: &[&str]| self.0.iter().any(|part| matches!(part, Part::Field { name, .. } if names.contains(name)));
        if has_any(&GREGORIAN_FIELDS) && has_any(&ISO_FIELDS) {
            return Err(error!(InvalidDatetimeFormat, "invalid combination of date conventions")
                .hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        let (mut rest, mut fields) = (text, Fields { year: 0, month: 1, day: 1, ..Fields::default() });
        for (index, part) in self.0.iter().enumerate() {
            match *part {
                // A separator stands for any one separator, and other text for any one character.
                Part::Literal(literal) => {
                    let skips = |next: char| {
                        literal.is_alphanumeric() || !next.is_alphanumeric() && !self.expects_sign(index + 1, next)
                    };
                    rest = rest.strip_prefix(skips).unwrap_or(rest);
                }
                Part::Field { .. } if rest.trim_ascii().is_empty() => break,
                Part::Field { name, width, suffix, .. } => {
                    rest = rest.trim_ascii_start();
                    let is_followed_by_digits = matches!(self.0.get(index + 1), Some(Part::Field { width: 1.., .. }));
                    let invalid = error!(InvalidDatetimeFormat, "invalid value \"{rest}\" for \"{name}\"");
                    fields
                        .read(name, if is_followed_by_digits { width } else { usize::MAX }, &mut rest)?
                        .ok_or(invalid)?;
                    rest = rest.get(suffix.map_or(0, str::len)..).unwrap_or_default();
                }
            }
        }
        fields.resolve().ok_or_else(|| error!(DatetimeFieldOverflow, "date/time field value out of range: \"{text}\""))
    }

    fn expects_sign(&self, index: usize, next: char) -> bool {
        matches!(next, '+' | '-') && matches!(self.0.get(index), Some(Part::Field { name: "TZH" | "TZ" | "OF", .. }))
    }
}

#[derive(Default)]
struct Fields {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: Option<i64>,
    iso_week: Option<i64>,
    iso_weekday: Option<i64>,
    julian_day: Option<i64>,
    is_before_christ: bool,
    clock: [i64; 3],
    micros: i64,
    is_afternoon: Option<bool>,
    /// Without its sign, which `-00:30` could not keep in its hours.
    offset_seconds: Option<i64>,
    is_west: bool,
    zone: Option<Zone>,
}

impl Fields {
    /// `None` if the text is not such a field.
    fn read(&mut self, field: &str, most_digits: usize, rest: &mut &str) -> Result<Option<()>> {
        let mut one_of = |names: &[&str], length: usize| {
            names.iter().position(|name| take(rest, &name[..length.min(name.len())]).is_some())
        };
        match field {
            "MONTH" | "MON" => {
                return Ok(one_of(&MONTHS, if field == "MON" { 3 } else { NAME_WIDTH })
                    .map(|index| self.month = index as i64 + 1));
            }
            "DAY" | "DY" => return Ok(one_of(&WEEKDAYS, if field == "DY" { 3 } else { NAME_WIDTH }).map(drop)),
            "AM" | "PM" | "A.M." | "P.M." => {
                return Ok(
                    one_of(&["AM", "PM", "A.M.", "P.M."], 4).map(|index| self.is_afternoon = Some(index % 2 == 1))
                );
            }
            "AD" | "BC" | "A.D." | "B.C." => {
                let era = one_of(&["AD", "BC", "A.D.", "B.C."], 4);
                return Ok(era.map(|index| self.is_before_christ = index % 2 == 1));
            }
            "TZ" | "OF" => {
                let is_outside = |next: char| !next.is_ascii_alphanumeric() && !matches!(next, '+' | '-' | ':');
                let (name, after) = rest.split_at(rest.find(is_outside).unwrap_or(rest.len()));
                *rest = after;
                self.zone = Zone::parse_iso(name).ok();
                return Ok(self.zone.map(drop));
            }
            _ => {}
        }
        self.is_west |= field == "TZH" && take(rest, "+").is_none() && take(rest, "-").is_some();
        let (digits, after) =
            rest.split_at(rest.bytes().take(most_digits.min(9)).take_while(u8::is_ascii_digit).count());
        let Ok(number) = digits.parse::<i64>() else { return Ok(None) };
        *rest = after;
        match field {
            "YYYY" | "IYYY" => self.year = number,
            "YY" if digits.len() < 3 => self.year = number + if number < 70 { 2000 } else { 1900 },
            "YY" => self.year = number,
            "MM" => self.month = number,
            "DD" => self.day = number,
            "DDD" => self.day_of_year = Some(number),
            "WW" => self.day_of_year = Some(number * 7 - 6),
            "IW" => self.iso_week = Some(number),
            "ID" => self.iso_weekday = Some(number),
            "J" => self.julian_day = Some(number),
            "SSSS" | "SSSSS" => self.clock = [number / 3600, number / 60 % 60, number % 60],
            "HH" | "HH12" if !(1..=12).contains(&number) => {
                bail!(InvalidDatetimeFormat, "hour \"{number}\" is invalid for the 12-hour clock")
            }
            "HH" | "HH12" => (self.clock[0], self.is_afternoon) = (number, self.is_afternoon.or(Some(false))),
            "HH24" => self.clock[0] = number,
            "MI" => self.clock[1] = number,
            "SS" => self.clock[2] = number,
            "MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => {
                self.micros = number * MICROS_PER_SECOND / 10i64.pow(digits.len() as u32)
            }
            "TZH" => self.offset_seconds = Some(number * 3600),
            "TZM" => self.offset_seconds = self.offset_seconds.map(|hours| hours + 60 * number),
            "Q" | "D" => {}
            _ => return Err(Error::unsupported(format_args!("reading \"{field}\" in a date pattern"))),
        }
        Ok(Some(()))
    }

    /// Counted from 1970.
    fn days(&self) -> Option<i64> {
        if let Some(day) = self.julian_day {
            return Some(day - JULIAN_DAY_OF_1970);
        }
        let year = (if self.is_before_christ { 1 - self.year } else { self.year }) as i32;
        if let Some(week) = self.iso_week {
            let first_monday = datetime::days_of(NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon)?);
            return Some(i64::from(first_monday) + (week - 1) * 7 + self.iso_weekday.unwrap_or(1) - 1);
        }
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day.try_into().ok()?),
            None => NaiveDate::from_ymd_opt(year, self.month as u32, self.day as u32),
        };
        Some(datetime::days_of(date?).into())
    }

    fn resolve(&self) -> Option<(i64, Option<Zone>)> {
        let [hour, minute, second] = self.clock;
        let hour = self.is_afternoon.map_or(hour, |is_afternoon| hour % 12 + 12 * i64::from(is_afternoon));
        let is_valid =
            hour < 24 && minute < 60 && second < 60 && self.offset_seconds.is_none_or(|offset| offset < 16 * 3600);
        let time = is_valid.then(|| ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND + self.micros)?;
        let days = datetime::checked_date(self.days()?).ok()?;
        let sign = if self.is_west { -1 } else { 1 };
        let zone = self.offset_seconds.map(|offset| Zone::Fixed(sign * offset as i32)).or(self.zone);
        Some((datetime::date_to_timestamp(days) + time, zone))
    }
}
