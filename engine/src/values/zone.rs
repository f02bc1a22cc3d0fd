//! Time zones.

use chrono::{DateTime, LocalResult, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result, error};

use super::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND, is_infinite, offset_text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Named(Tz),
}

const ABBREVIATIONS: [(&str, i32); 16] = [
    ("z", 0),
    ("utc", 0),
    ("gmt", 0),
    ("bst", 1),
    ("cet", 1),
    ("cest", 2),
    ("eet", 2),
    ("jst", 9),
    ("est", -5),
    ("edt", -4),
    ("cst", -6),
    ("cdt", -5),
    ("mst", -7),
    ("mdt", -6),
    ("pst", -8),
    ("pdt", -7),
];

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// A name such as `Europe/Oslo` or `PST`, or a POSIX offset such as `UTC+3`, which counts westward.
    pub fn parse(name: &str) -> Result<Self> {
        let lower = name.to_ascii_lowercase();
        if let Some((_, hours)) = ABBREVIATIONS.iter().find(|(abbreviation, _)| *abbreviation == lower) {
            return Ok(Self::Fixed(hours * 3600));
        }
        let named =
            name.parse().ok().or_else(|| TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name)));
        let posix = || parse_offset(name.trim_start_matches(char::is_alphabetic)).map(|west| Self::Fixed(-west));
        named
            .map(Self::Named)
            .or_else(posix)
            .ok_or_else(|| error!(InvalidParameterValue, "time zone \"{name}\" not recognized"))
    }

    /// Like [`Self::parse`], but a bare offset such as `+05:30` counts eastward, as it does in a timestamp.
    pub fn parse_iso(name: &str) -> Result<Self> {
        match parse_offset(name) {
            Some(east) if name.starts_with(['+', '-']) => Ok(Self::Fixed(east)),
            Some(_) => Err(error!(InvalidParameterValue, "numeric time zone \"{name}\" must start with a sign")),
            None => Self::parse(name),
        }
    }

    /// Seconds east of Greenwich at an instant.
    pub fn offset_at(self, utc_micros: i64) -> i32 {
        match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => DateTime::from_timestamp_micros(utc_micros)
                .map_or(0, |instant| zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc()),
        }
    }

    /// As in `CEST`, or the offset where the zone has no such name.
    pub fn abbreviation_at(self, utc_micros: i64) -> String {
        match (self, DateTime::from_timestamp_micros(utc_micros)) {
            (Self::Named(zone), Some(instant)) => zone.offset_from_utc_datetime(&instant.naive_utc()).to_string(),
            (Self::UTC, _) => "UTC".into(),
            _ => offset_text(self.offset_at(utc_micros)),
        }
    }

    pub fn to_local(self, utc_micros: i64) -> i64 {
        shift(utc_micros, self.offset_at(utc_micros))
    }

    /// A time that happens twice is taken as the later; one that never happens, as if clocks had not moved.
    pub fn to_utc(self, local_micros: i64) -> i64 {
        let offset = match (self, DateTime::from_timestamp_micros(local_micros)) {
            (Self::Named(zone), Some(local)) => match zone.offset_from_local_datetime(&local.naive_utc()) {
                LocalResult::Single(offset) | LocalResult::Ambiguous(_, offset) => offset.fix().local_minus_utc(),
                LocalResult::None => self.offset_at(local_micros - MICROS_PER_DAY),
            },
            _ => self.offset_at(local_micros),
        };
        shift(local_micros, -offset)
    }
}

fn shift(micros: i64, seconds: i32) -> i64 {
    if is_infinite(micros) { micros } else { micros.saturating_add(i64::from(seconds) * MICROS_PER_SECOND) }
}

/// `+5`, `-08`, `+0530`, `5:30` or `+05:30:15`, as seconds.
pub(super) fn parse_offset(text: &str) -> Option<i32> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut parts =
        digits.split(':').map(|part| part.parse::<u16>().ok().filter(|_| !part.starts_with('+')).map(i32::from));
    let (mut hours, mut minutes) = (parts.next()??, parts.next().unwrap_or(Some(0))?);
    let seconds = parts.next().unwrap_or(Some(0))?;
    if !digits.contains(':') && digits.len() > 2 {
        (hours, minutes) = (hours / 100, hours % 100);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let is_valid = hours < 16 && minutes < 60 && seconds < 60 && parts.next().is_none();
    is_valid.then_some(sign * (hours * 3600 + minutes * 60 + seconds))
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        match zone {
            Zone::Named(zone) => zone.name().into(),
            Zone::Fixed(0) => "UTC".into(),
            Zone::Fixed(east) => format!("UTC{}", offset_text(-east)),
        }
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}
