//! The options of `FILE_FORMAT`. What they leave open is worked out from each file.

use serde::{Deserialize, Serialize};

use crate::{Result, bail, error};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileFormat {
    pub kind: Option<FileKind>,
    pub compression: Option<Compression>,
    pub encoding: Option<String>,
    pub delimiter: Option<u8>,
    /// A double quote if absent.
    pub quote: Option<u8>,
    pub has_no_quotes: bool,
    pub header: Option<bool>,
    pub skipped_lines: Option<usize>,
    pub null_if: Vec<String>,
    pub date_order: Option<DateOrder>,
    pub decimal_comma: Option<bool>,
    pub trims_spaces: Option<bool>,
    pub skips_blank_rows: Option<bool>,
    pub infers_only_text: bool,
    pub skips_units: Option<bool>,
    pub skips_total: Option<bool>,
    pub skips_repeated_header: Option<bool>,
    /// An empty field is read as `""` is.
    pub keeps_empty_fields: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    Csv,
    Tsv,
    Json,
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

/// Which field of a date comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DateOrder {
    Day,
    Month,
    Year,
}

impl FileKind {
    /// From a type's name or a file's extension, in lower case.
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "csv" | "txt" | "tbl" | "psv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" | "parq" | "pq" => Self::Parquet,
            _ => return None,
        })
    }
}

/// In lower case, and without that of its compression.
fn extension(path: &str) -> Option<String> {
    let mut endings = path.rsplit('.').map(str::to_ascii_lowercase);
    endings.find(|ending| !matches!(ending.as_str(), "gz" | "gzip" | "zst" | "zstd"))
}

impl FileFormat {
    pub fn names_json_lines(path: &str) -> bool {
        matches!(extension(path).as_deref(), Some("jsonl" | "ndjson"))
    }

    /// Without a `TYPE`, the extension decides.
    pub fn kind_of(&self, path: &str) -> Result<FileKind> {
        self.kind.or_else(|| FileKind::named(&extension(path)?)).ok_or_else(|| {
            error!(FeatureNotSupported, "the format of \"{path}\" is not known").hint(
                "Set TYPE to CSV, TSV, JSON or PARQUET if it is one of those. In a stage, PATTERN can leave it out.",
            )
        })
    }

    /// From `NAME=VALUE`, or a name alone for true.
    pub fn set_assigned(&mut self, option: &str) -> Result<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        self.set(name, value)
    }

    /// Each value of `NULL_IF` adds to the earlier ones.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, word) = (name.to_ascii_uppercase(), value.to_ascii_lowercase());
        let invalid = |wanted: &str| {
            error!(InvalidParameterValue, "invalid value for {name}: \"{value}\"").hint(format!("Use {wanted}."))
        };
        let boolean = || match word.as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err(invalid("TRUE or FALSE")),
        };
        let character = || match value.as_bytes() {
            b"\\t" => Ok(b'\t'),
            [byte] if !matches!(*byte, b'\n' | b'\r') => Ok(*byte),
            _ => Err(invalid("one ASCII character")),
        };
        match name.as_str() {
            "TYPE" => self.kind = Some(FileKind::named(&word).ok_or_else(|| invalid("CSV, TSV, JSON or PARQUET"))?),
            "COMPRESSION" => {
                self.compression = match word.as_str() {
                    // Snappy is only ever inside a Parquet file, which says so itself.
                    "auto" | "snappy" => None,
                    "none" => Some(Compression::None),
                    "gzip" => Some(Compression::Gzip),
                    "zstd" => Some(Compression::Zstd),
                    _ => return Err(invalid("AUTO, NONE, GZIP or ZSTD")),
                }
            }
            "ENCODING" => self.encoding = Some(value.into()),
            "FIELD_DELIMITER" | "DELIMITER" => self.delimiter = Some(character()?),
            "FIELD_OPTIONALLY_ENCLOSED_BY" | "QUOTE" if word == "none" => self.has_no_quotes = true,
            "FIELD_OPTIONALLY_ENCLOSED_BY" | "QUOTE" => self.quote = Some(character()?),
            "HEADER" | "PARSE_HEADER" => self.header = Some(boolean()?),
            "SKIP_HEADER" => self.skipped_lines = Some(value.parse().map_err(|_| invalid("a number of lines"))?),
            "NULL_IF" => self.null_if.push(value.into()),
            "DATE_FORMAT" | "TIMESTAMP_FORMAT" => {
                self.date_order = match word.trim_start_matches('%').chars().next() {
                    _ if word == "auto" => None,
                    Some('d') => Some(DateOrder::Day),
                    Some('m') => Some(DateOrder::Month),
                    Some('y') => Some(DateOrder::Year),
                    _ => return Err(invalid("'DD/MM/YYYY', 'MM/DD/YYYY' or 'YYYY-MM-DD'")),
                }
            }
            "DECIMAL_SEPARATOR" if matches!(value, "." | ",") => self.decimal_comma = Some(value == ","),
            "DECIMAL_SEPARATOR" => return Err(invalid("'.' or ','")),
            "TRIM_SPACE" => self.trims_spaces = Some(boolean()?),
            "SKIP_BLANK_LINES" => self.skips_blank_rows = Some(boolean()?),
            "SKIP_UNITS" => self.skips_units = Some(boolean()?),
            "SKIP_TOTAL" => self.skips_total = Some(boolean()?),
            "SKIP_REPEATED_HEADER" => self.skips_repeated_header = Some(boolean()?),
            "EMPTY_FIELD_AS_NULL" => self.keeps_empty_fields = !boolean()?,
            "INFER_TYPES" => self.infers_only_text = !boolean()?,
            // An outer array always gives a row for each element.
            "STRIP_OUTER_ARRAY" if boolean()? => {}
            "STRIP_OUTER_ARRAY" => return Err(invalid("TRUE")),
            _ => bail!(SyntaxError, "file format option \"{name}\" not recognized"),
        }
        Ok(())
    }
}
