//! A session's settings. One that would change an answer is refused unless it is acted on.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use staddle_catalog::{DEFAULT_WAREHOUSE, Error, Result, SqlState, bail, error};
use staddle_engine::values::{Zone, parse_bool};
use staddle_planner::POSTGRES_VERSION;
use staddle_planner::parse::parse_name_list;

enum Accepts {
    Anything,
    Boolean,
    /// Only spellings of its default.
    Only(&'static [&'static str]),
    Nothing,
}

/// Name, default, what it accepts, and whether the client is told when it changes.
const SETTINGS: &[(&str, &str, Accepts, bool)] = &[
    ("application_name", "", Accepts::Anything, true),
    ("bytea_output", "hex", Accepts::Only(&[]), false),
    ("check_function_bodies", "on", Accepts::Boolean, false),
    ("client_encoding", "UTF8", Accepts::Only(&["utf-8", "'utf-8'", "unicode", "sql_ascii"]), true),
    ("client_min_messages", "notice", Accepts::Anything, false),
    ("DateStyle", "ISO, MDY", Accepts::Only(&["iso", "iso,mdy", "mdy"]), true),
    ("default_table_access_method", "heap", Accepts::Only(&[]), false),
    ("default_tablespace", "", Accepts::Only(&[]), false),
    ("default_transaction_isolation", "read committed", Accepts::Anything, false),
    ("default_transaction_read_only", "off", Accepts::Boolean, true),
    ("extra_float_digits", "1", Accepts::Only(&["2", "3"]), false),
    ("idle_in_transaction_session_timeout", "0", Accepts::Anything, false),
    ("integer_datetimes", "on", Accepts::Nothing, true),
    ("IntervalStyle", "postgres", Accepts::Only(&[]), true),
    // Nothing is compiled, whatever this says.
    ("jit", "off", Accepts::Boolean, false),
    ("lock_timeout", "0", Accepts::Anything, false),
    ("max_bytes_scanned", "0", Accepts::Anything, false),
    ("max_identifier_length", "63", Accepts::Nothing, false),
    ("max_index_keys", "32", Accepts::Nothing, false),
    ("native_operators", "on", Accepts::Boolean, false),
    ("password_encryption", "scram-sha-256", Accepts::Only(&[]), false),
    ("query_profile", "off", Accepts::Boolean, false),
    ("query_tag", "", Accepts::Anything, false),
    ("role", "none", Accepts::Anything, false),
    ("row_security", "on", Accepts::Boolean, false),
    ("search_path", "\"$user\", public", Accepts::Anything, false),
    ("server_encoding", "UTF8", Accepts::Nothing, true),
    ("server_version", POSTGRES_VERSION, Accepts::Nothing, true),
    ("server_version_num", "170000", Accepts::Nothing, false),
    ("standard_conforming_strings", "on", Accepts::Only(&["true"]), true),
    ("statement_timeout", "0", Accepts::Anything, false),
    ("synchronize_seqscans", "off", Accepts::Boolean, false),
    ("TimeZone", "UTC", Accepts::Anything, true),
    ("transaction_timeout", "0", Accepts::Only(&[]), false),
    ("use_materialized_views", "on", Accepts::Boolean, false),
    ("use_result_cache", "on", Accepts::Boolean, false),
    ("warehouse", DEFAULT_WAREHOUSE, Accepts::Anything, false),
    // Queries share a worker's memory, whatever this says.
    ("work_mem", "4MB", Accepts::Anything, false),
    ("xmloption", "content", Accepts::Only(&[]), false),
];

#[derive(Clone)]
pub struct Settings {
    /// Those that have been set, by their names in `SETTINGS`.
    values: BTreeMap<String, String>,
    pub zone: Zone,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    /// Inside a transaction block.
    pub idle_timeout: Option<Duration>,
    pub max_bytes_scanned: Option<ByteSize>,
    pub starts_read_only: bool,
    pub starts_repeatable_read: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            values: BTreeMap::new(),
            zone: Zone::UTC,
            search_path: vec!["$user".into(), "public".into()],
            statement_timeout: None,
            lock_timeout: None,
            idle_timeout: None,
            max_bytes_scanned: None,
            starts_read_only: false,
            starts_repeatable_read: false,
        }
    }
}

fn definition(name: &str) -> Option<&'static (&'static str, &'static str, Accepts, bool)> {
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))
}

fn unrecognized(name: &str) -> Error {
    let unknown = error!(UndefinedObject, "unrecognized configuration parameter \"{name}\"");
    staddle_planner::suggesting(unknown, name, SETTINGS.iter().map(|(known, ..)| *known))
}

impl Settings {
    /// The setting's name as PostgreSQL spells it, and its value.
    pub fn get<'a>(&'a self, name: &'a str) -> Result<(&'a str, &'a str)> {
        let (name, default) = definition(name).map_or((name, None), |(name, default, ..)| (name, Some(*default)));
        Ok((name, self.values.get(name).map(String::as_str).or(default).ok_or_else(|| unrecognized(name))?))
    }

    pub fn all(&self) -> Vec<(String, String)> {
        SETTINGS
            .iter()
            .filter_map(|(name, ..)| self.get(name).ok())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Of a setting, by its name as it is listed.
    pub fn text(&self, name: &'static str) -> &str {
        self.get(name).map_or("", |(_, value)| value)
    }

    pub fn is_on(&self, name: &'static str) -> bool {
        self.text(name) == "on"
    }

    pub fn warehouse(&self) -> &str {
        self.text("warehouse")
    }

    /// Whether `client_min_messages` lets a notice or warning through.
    pub fn shows(&self, message: &Error) -> bool {
        match self.values.get("client_min_messages").map(|level| level.to_ascii_lowercase()).as_deref() {
            Some("error") => false,
            Some("warning") => message.state != SqlState::SuccessfulCompletion,
            _ => true,
        }
    }

    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS
            .iter()
            .filter(|setting| setting.3)
            .map(|(name, default, ..)| (*name, self.values.get(*name).map_or(*default, String::as_str)))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = || error!(InvalidParameterValue, "invalid value for parameter \"{name}\": \"{value}\"");
        let (name, mut value) = match definition(name) {
            // A name with a dot is the application's own.
            None if name.contains('.') => (name, value.to_owned()),
            None => return Err(unrecognized(name)),
            Some((name, _, Accepts::Anything, _)) => (*name, value.to_owned()),
            Some((name, _, Accepts::Boolean, _)) => {
                (*name, if parse_bool(value).ok_or_else(invalid)? { "on" } else { "off" }.into())
            }
            Some((_, default, Accepts::Only(spellings), _))
                if spellings.iter().chain([default]).any(|known| known.eq_ignore_ascii_case(value)) =>
            {
                return Ok(());
            }
            Some((name, _, Accepts::Only(_), _)) => return Err(Error::unsupported(format_args!("{name} = '{value}'"))),
            Some((name, _, Accepts::Nothing, _)) => {
                bail!(CantChangeRuntimeParam, "parameter \"{name}\" cannot be changed")
            }
        };
        match name {
            "TimeZone" => {
                // A bare number counts hours eastward, unlike the offset in a zone's name.
                let hours = value.parse::<f64>().ok().filter(|hours| hours.abs() < 16.0);
                self.zone =
                    hours.map_or_else(|| Zone::parse(&value), |hours| Ok(Zone::Fixed((hours * 3600.0) as i32)))?;
                value = self.zone.into();
            }
            "default_transaction_read_only" => self.starts_read_only = value == "on",
            "default_transaction_isolation" => {
                value.make_ascii_lowercase();
                self.starts_repeatable_read = match value.as_str() {
                    "read committed" | "read uncommitted" => false,
                    "repeatable read" => true,
                    "serializable" => return Err(Error::unsupported("the SERIALIZABLE isolation level")),
                    _ => return Err(invalid()),
                }
            }
            "max_bytes_scanned" => {
                self.max_bytes_scanned =
                    Some(value.parse::<ByteSize>().map_err(|_| invalid())?).filter(|size| size.0 > 0);
            }
            "search_path" => self.search_path = parse_name_list(&value).map_err(|_| invalid())?,
            "statement_timeout" | "lock_timeout" | "idle_in_transaction_session_timeout" => {
                let limit = match name {
                    "statement_timeout" => &mut self.statement_timeout,
                    "lock_timeout" => &mut self.lock_timeout,
                    _ => &mut self.idle_timeout,
                };
                *limit = Some(parse_duration(&value).ok_or_else(invalid)?).filter(|limit| !limit.is_zero());
                value = limit.map_or("0".into(), duration_text);
            }
            _ => {}
        }
        self.values.insert(name.to_owned(), value);
        Ok(())
    }
}

/// In microseconds.
const UNITS: [(&str, u64); 6] =
    [("d", 86_400_000_000), ("h", 3_600_000_000), ("min", 60_000_000), ("s", 1_000_000), ("ms", 1000), ("us", 1)];

/// In the largest unit that it is a whole number of.
fn duration_text(duration: Duration) -> String {
    let micros = duration.as_micros() as u64;
    let (unit, size) = UNITS.into_iter().find(|(_, size)| micros.is_multiple_of(*size)).unwrap_or(("us", 1));
    format!("{}{unit}", micros / size)
}

/// Milliseconds, unless a unit follows.
fn parse_duration(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, micros) = UNITS.into_iter().chain([("", 1000)]).find(|(unit, _)| *unit == &text[number.len()..])?;
    Duration::try_from_secs_f64((number.trim().parse::<f64>().ok()? * micros as f64).round() / 1e6)
        .ok()
        .filter(|limit| limit.as_millis() <= i32::MAX as u128)
}
