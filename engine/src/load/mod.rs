//! Reading files from outside, for stages and for `staddle load`.
//!
//! [`describe`] looks at the start of a file and settles its [`Layout`]: the delimiter, the header, how it spells
//! numbers and dates. After that nothing is guessed. A [`Part`] of the file is read in three steps:
//!
//!   bytes ── inflate, decode ──> text ── `records` ──> where each column's cells lie ── `convert` ──> Arrow
//!
//! No cell is copied before it reaches its column. Plain integers, decimals and dates take a quick path, and all
//! else goes to the parser that reads clients' values.
//!
//! Invariants:
//! - A value is stored as the file has it, or its row is refused. Nothing is rounded, cut or made NULL.
//! - A value that could be read in two ways, such as `01/02/2030`, is refused unless others settle which.
//! - Each record belongs to the one part in which it starts. `part` says how that start is found.
//! - Memory is bounded by the longest record, whatever a file inflates to.

mod convert;
mod csv;
mod describe;
mod dialect;
mod exact;
mod header;
mod infer;
mod json;
pub mod local;
mod part;
mod quick;
mod records;
mod repeated;
mod spelling;
mod total;
mod valid;
mod window;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staddle_catalog::FileFormat;

pub use self::describe::{Description, Target, describe};
pub use self::infer::{common_columns, folder_type};
pub use self::part::{Extent, Field, Part, Purpose, Reading};
use self::spelling::Spelling;
pub use self::valid::check_values;

/// As many as a table can have.
pub const MAX_COLUMNS: usize = 4000;

/// All that must be known to read a text file from any of its records on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    format: Arc<FileFormat>,
    syntax: Syntax,
    /// Those of a file that has none are the table's, or made up.
    names: Vec<String>,
    spellings: Vec<Spelling>,
    /// Each JSON document is one value, and not a row of them.
    is_documents: bool,
    /// Every name in the header is quoted. That is a program's habit, and a program writes no blank rows.
    quotes_names: bool,
    /// The start of what is left out above the header.
    title: Option<String>,
    /// Absent if a row like the header is data.
    repeated: Option<repeated::Repeated>,
    /// The text above the first row.
    head_bytes: u64,
    head_lines: u64,
    /// Where the first row is in the file, if the file's bytes are its text. Only then can it be cut into parts.
    first_row: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Syntax {
    Csv(csv::Dialect),
    JsonLines,
    JsonArray,
    /// Documents one after another, each on any number of lines.
    JsonSequence,
}

impl Layout {
    fn is_json(&self) -> bool {
        !matches!(self.syntax, Syntax::Csv(_))
    }

    fn newline(&self) -> u8 {
        if let Syntax::Csv(dialect) = self.syntax { dialect.newline } else { b'\n' }
    }

    pub fn can_split(&self) -> bool {
        self.first_row.is_some() && matches!(self.syntax, Syntax::Csv(_) | Syntax::JsonLines)
    }
}

/// Where a value lies in the text. Quotes around it are left out.
#[derive(Clone, Copy)]
struct Cell {
    start: u32,
    end: u32,
    form: Form,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Form {
    Bare,
    Quoted,
    /// Quoted, and with escapes to undo.
    Escaped,
    Null,
}

impl Cell {
    const NULL: Self = Self { start: 0, end: 0, form: Form::Null };

    #[inline]
    fn new(start: usize, end: usize, form: Form) -> Self {
        Self { start: start as u32, end: end as u32, form }
    }

    #[inline]
    fn of(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.end as usize]
    }

    #[inline]
    fn is_blank(self, text: &[u8]) -> bool {
        self.form == Form::Null || self.form == Form::Bare && self.of(text).trim_ascii_start().is_empty()
    }
}

/// Names are folded to lower case, as they would be in SQL, unless two would then be the same.
pub fn fold_names<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
    let mut counts = std::collections::HashMap::<String, usize>::new();
    names.clone().for_each(|name| *counts.entry(name.to_ascii_lowercase()).or_default() += 1);
    let fold = |name: &String| Some(name.to_ascii_lowercase()).filter(|lower| counts[lower] == 1);
    names.map(|name| fold(name).unwrap_or_else(|| name.clone())).collect()
}

/// The `name=value` folders of a path, as Hive and Spark write them.
pub fn folder_values(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for (name, value) in path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        let name = decode(name).to_ascii_lowercase();
        if !name.is_empty() && !name.contains('\0') && values.iter().all(|(inner, _)| *inner != name) {
            values.insert(0, (name, (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value))));
        }
    }
    values
}
