//! The top of a delimited file: any title, and whether a row names the columns.

use std::collections::HashSet;
use std::ops::Range;

use staddle_catalog::{FileFormat, Result, bail, error};

use super::csv::{Dialect, Tokenizer, unescape};
use super::dialect::{SNIFFED_ROWS, announced_delimiter};
use super::infer::Evidence;
use super::repeated::{self, Repeated};
use super::window::Window;
use super::{Cell, Form, MAX_COLUMNS, Target};

const MAX_SHOWN_CHARACTERS: usize = 40;
/// What people write for a missing value.
const GAPS: [&str; 8] = ["na", "n/a", "#n/a", "nan", "null", "none", "unknown", "\\N"];

pub(super) struct Head {
    /// Absent if the file does not name its columns.
    pub names: Option<Vec<String>>,
    pub width: usize,
    /// Of the text above the first row.
    pub bytes: usize,
    /// The start of the first line that is left out as a title.
    pub title: Option<String>,
    pub quotes_names: bool,
    pub repeated: Option<Repeated>,
    /// Whether the spaces around its fields are layout, and no part of the values.
    pub is_padded: bool,
}

#[derive(Clone)]
struct Row {
    fields: Vec<String>,
    /// For each field, whether it is unquoted and had spaces around it.
    padded: Vec<bool>,
    is_quoted: bool,
    follows_blank: bool,
    span: Range<usize>,
}

impl Row {
    fn values(&self) -> impl Iterator<Item = &String> {
        self.fields.iter().filter(|field| !field.is_empty())
    }

    /// As in `Account:,123`.
    fn is_labelled_value(&self) -> bool {
        matches!(Vec::from_iter(self.values())[..], [label, value] if label.ends_with(':') && !value.ends_with(':'))
    }

    /// R and pandas leave the column of row labels without a name.
    fn lacks_only_first(&self, width: usize) -> bool {
        self.fields.len() == width && self.fields[0].is_empty() && self.values().count() + 1 == width
    }

    /// To point it out in a message.
    fn start(&self) -> String {
        self.values().take(1).flat_map(|field| field.chars()).take(MAX_SHOWN_CHARACTERS).collect()
    }

    /// Without the empty fields at its end.
    fn used_width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The first rows from `start` on that are not blank, and the last of the `skipped` lines above them.
fn first_rows(window: &Window, dialect: Dialect, start: usize, skipped: usize) -> Result<(Vec<Row>, Option<Row>)> {
    let (text, mut cells) = (&window.text[..], Vec::new());
    let mut tokenizer = Tokenizer::new(text, window.is_last, dialect);
    let field = |cell: &Cell| {
        let (raw, mut field) = (String::from_utf8_lossy(cell.of(text)), String::new());
        if cell.form == Form::Escaped {
            unescape(raw.trim(), dialect, &mut field);
        } else {
            field.push_str(raw.trim());
        }
        field
    };
    let is_padded = |cell: &Cell| cell.form == Form::Bare && matches!(cell.of(text), [b' ', ..] | [.., b' ']);
    let (mut rows, mut last_skipped, mut at, mut count) = (Vec::new(), None, start, 0);
    while at < text.len() && rows.len() < SNIFFED_ROWS {
        let Some(record) = tokenizer.record(at, &mut cells, MAX_COLUMNS) else { break };
        let row = Row {
            fields: cells.iter().map(field).collect(),
            padded: cells.iter().map(is_padded).collect(),
            is_quoted: cells.iter().all(|cell| matches!(cell.form, Form::Quoted | Form::Escaped)),
            follows_blank: rows.last().is_some_and(|row: &Row| row.span.end < at),
            span: at..record.next,
        };
        (at, count) = (record.next, count + 1);
        if count <= skipped {
            last_skipped = Some(row);
        } else if row.used_width() > 0 {
            rows.push(row);
        }
    }
    if count < skipped && !window.is_last {
        bail!(ProgramLimitExceeded, "SKIP_HEADER cannot skip more than {} bytes", text.len());
    }
    Ok((rows, last_skipped))
}

fn column_of(rows: &[Row], position: usize, format: &FileFormat) -> Evidence {
    let mut column = Evidence::default();
    rows.iter().filter_map(|row| row.fields.get(position)).for_each(|value| column.add(value, true, format));
    column
}

fn is_gap(field: &String, format: &FileFormat) -> bool {
    format.null_if.contains(field) || GAPS.iter().any(|gap| field.eq_ignore_ascii_case(gap))
}

/// The row's fields in the columns that have numbers or dates below it.
fn above_typed<'a>(row: &'a Row, below: &'a [Row], format: &'a FileFormat) -> impl Iterator<Item = &'a String> {
    let fields = row.fields.iter().enumerate();
    fields.filter(|(position, _)| column_of(below, *position, format).is_typed()).map(|(_, field)| field)
}

/// Whether a column that holds numbers or dates has a word above them, and one that stands for no missing value.
fn stands_out(row: &Row, below: &[Row], format: &FileFormat) -> bool {
    above_typed(row, below, format).any(|field| is_word(field, format) && !is_gap(field, format))
}

/// Whether it is the only row to have years or dates side by side, as the header of a pivoted table does.
fn names_periods(row: &Row, below: &[Row], format: &FileFormat) -> bool {
    let is_period = |field: &&String| {
        let year = field.split('-').next().and_then(|year| year.parse::<u16>().ok());
        year.is_some_and(|year| (1900..2200).contains(&year))
    };
    let has_periods = |row: &Row| {
        let periods: Vec<&String> = row.values().filter(|field| !is_word(field, format)).collect();
        periods.len() > 1 && periods.iter().all(is_period) && periods.is_sorted_by(|left, right| left < right)
    };
    !below.is_empty() && has_periods(row) && !below.iter().flat_map(Row::values).any(|field| is_period(&field))
}

/// Whether spaces stand where they cannot be data: around a number or a date, or around every value of a column.
/// Prose that only sometimes starts or ends with one is to keep it.
fn has_padding(rows: &[Row], width: usize) -> bool {
    (0..width).any(|position| {
        let (mut column, mut values, mut padded) = (Evidence::default(), 0, 0);
        for row in rows.iter().filter(|row| row.fields.get(position).is_some_and(|field| !field.is_empty())) {
            column.add(&row.fields[position], true, &FileFormat::default());
            (values, padded) = (values + 1, padded + usize::from(row.padded[position]));
        }
        padded > 0 && column.is_typed() || padded > 1 && padded == values
    })
}

fn is_word(field: &str, format: &FileFormat) -> bool {
    field.contains(char::is_alphabetic)
        && !Evidence::of(field, &FileFormat { date_order: format.date_order, ..FileFormat::default() }).is_typed()
}

/// Refuses a first row that names no column of the table, and yet passes for a header, if it would load.
fn check_is_data(first: &Row, below: &[Row], format: &FileFormat, table: &[Target]) -> Result<()> {
    let would_load =
        first.fields.iter().zip(table).all(|(field, column)| column.sql_type.is_text() || !is_word(field, format));
    // A name does not come again among its column's values, and a row that repeats the header is no sign of that.
    let recurs = |row: &Row| {
        row.fields != first.fields
            && row.fields.iter().zip(&first.fields).any(|(own, top)| own == top && !top.is_empty())
    };
    if would_load && looks_like_names(first, below, format) && !below.iter().any(recurs) {
        let start = first.start();
        return Err(error!(BadCopyFileFormat, "cannot tell whether the row that starts with \"{start}\" is a header")
            .detail("It looks like one, but names no column of the table.")
            .hint("Set SKIP_HEADER = 1 to skip it and load by position, or HEADER = FALSE if it is data."));
    }
    Ok(())
}

fn looks_like_names(row: &Row, below: &[Row], format: &FileFormat) -> bool {
    row.values().all(|field| is_word(field, format))
        || stands_out(row, below, format)
        || names_periods(row, below, format)
}

/// Whether it has no number or date where the rows below do, and nothing but marks where they have text.
fn looks_like_units(row: &Row, below: &[Row], format: &FileFormat) -> bool {
    let mut has_unit = false;
    for (position, field) in row.fields.iter().enumerate().filter(|(_, field)| !field.is_empty()) {
        if Evidence::of(field, format).is_typed() {
            return false;
        }
        match column_of(below, position, format).is_typed() {
            true if is_gap(field, format) => return false,
            true => has_unit = true,
            false if field.contains(char::is_alphanumeric) && !field.starts_with(['(', '[']) => return false,
            false => {}
        }
    }
    has_unit && row.fields.len() > 1 && (below.len() > 1 || format.skips_units == Some(true))
}

/// What to make of a row like the header. Nothing, if that is data: in a list of words, or as an unload writes text.
fn repeats(header: &Row, line: &[u8], data: &[Row], format: &FileFormat) -> Option<Repeated> {
    let is_unloaded_text = header.is_quoted && data.iter().all(|row| row.is_quoted);
    let is_sure = !is_unloaded_text && stands_out(header, data, format);
    let may_repeat = is_sure || !header.is_quoted && header.values().count() > 1;
    (format.skips_repeated_header.unwrap_or(may_repeat))
        .then(|| Repeated::new(line, is_sure || format.skips_repeated_header.is_some()))
}

/// With a `table`, a header is a row that names one of its columns. Without one, it is a row of words.
pub(super) fn find(window: &Window, dialect: Dialect, format: &FileFormat, table: &[Target]) -> Result<Head> {
    let skipped_lines = format.skipped_lines.unwrap_or(0);
    let start = announced_delimiter(&window.text).filter(|_| skipped_lines == 0).map_or(0, |(_, length)| length);
    let (rows, skipped) = first_rows(window, dialect, start, skipped_lines)?;
    let usual = |row: &&Row| rows.iter().filter(|other| other.fields.len() == row.fields.len()).count();
    let usual_width = rows.iter().max_by_key(usual).map_or(0, |row| row.fields.len());
    let is_known = |name: &String| table.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    let is_names = |position: usize| {
        let (row, below) = (&rows[position], &rows[position + 1..]);
        match table {
            [] => looks_like_names(row, below, format),
            _ => row.values().any(is_known),
        }
    };
    // Only a header makes what is above it a title. Otherwise that is data, and fails if it is not.
    let is_under_title = |position: usize| {
        let (row, above, below) = (&rows[position], &rows[..position], &rows[position + 1..]);
        let is_sure = || !table.is_empty() || stands_out(row, below, format);
        // Over two columns, a label with its value could be the header.
        let is_one = |it: &Row| it.is_labelled_value() && (usual_width > 2 || row.follows_blank && is_sure());
        let count = |it: &Row| if is_one(it) { 1 } else { it.values().count() };
        let (filled, most_above) = (count(row), above.iter().map(count).max().unwrap_or(0));
        let is_wider = most_above < filled && (most_above == 1 || is_sure());
        // In a file of one column, only a phrase and a blank line may be a title.
        let is_set_off = || position == 1 && usual_width == 1 && row.follows_blank && above[0].start().contains(' ');
        let is_like_data = || {
            row.values().filter(|field| is_word(field, format)).count() * 2 <= filled
                || above_typed(row, below, format).any(|field| Evidence::of(field, format).is_typed())
        };
        let has_periods = || names_periods(row, below, format) && above_typed(row, below, format).count() > 1;
        let is_header_itself =
            |it: &Row| it.lacks_only_first(usual_width) && !(usual_width == 2 && it.start().contains(' ') && is_sure());
        (is_wider || is_set_off() && is_sure())
            && row.fields.len() == usual_width
            && !above.iter().any(|row| row.values().all(is_known) || is_header_itself(row))
            && (!table.is_empty() || !is_like_data() || has_periods())
            && is_names(position)
    };
    let found = match (format.header, format.skipped_lines) {
        (Some(false), _) | (None, Some(_)) => None,
        _ if rows.is_empty() => None,
        (Some(true), Some(_)) => Some(0),
        (header, None) => (1..rows.len())
            .find(|position| is_under_title(*position))
            .or_else(|| (header.is_some() || is_names(0)).then_some(0)),
    };
    // Among nothing but words, one word at the top could as well be a row's only value, or a column's name.
    // So could a phrase, above rows such as `Smith, John`, or above a NULL in a file of one column.
    if let Some(position @ 1..) = found.filter(|_| table.is_empty() && format.header.is_none())
        && (usual_width == 1
            || !rows[position].follows_blank && !stands_out(&rows[position], &rows[position + 1..], format))
        && let is_prose = (usual_width == 1 || rows[position].padded.contains(&true))
        && let Some(word) = rows[..position].iter().flat_map(Row::values).find(|it| is_prose || !it.contains(' '))
    {
        return Err(error!(BadCopyFileFormat, "cannot tell whether \"{word}\" is a title or part of the table").hint(
            "Set HEADER = TRUE if it is a title above the names, HEADER = FALSE if it is data, or the DELIMITER.",
        ));
    }
    if let (None, None, None, [first, below @ ..]) = (found, format.header, format.skipped_lines, &rows[..]) {
        check_is_data(first, below, format, table)?;
    }
    let mut top = found.map(|position| &rows[position]).or(skipped.as_ref());
    let line = |row: &Row| repeated::bare(&window.text[row.span.clone()]);
    let below_top = rows[found.map_or(0, |position| position + 1)..].iter();
    let below_top: Vec<Row> = below_top.filter(|row| Some(line(row)) != top.map(line)).cloned().collect();
    let mut data = &below_top[..];
    if let (Some(_), None | Some(true), [first, below @ ..]) = (found, format.skips_units, data)
        && looks_like_units(first, below, format)
    {
        if format.skips_units.is_none() {
            let shown = first.start();
            return Err(error!(BadCopyFileFormat, "cannot tell whether the row that starts with \"{shown}\" is data")
                .detail("It looks like a row of units under the header.")
                .hint("Set SKIP_UNITS = TRUE to leave it out, or SKIP_UNITS = FALSE if it is data."));
        }
        (top, data) = (Some(first), below);
    }
    let is_header = |row: &&Row| {
        format.header.is_none()
            && row.used_width() > 0
            && if table.is_empty() { row.fields.len() == usual_width } else { row.values().all(is_known) }
    };
    let header = found.map(|position| &rows[position]).or(skipped.as_ref().filter(is_header));
    let head = Head {
        names: None,
        width: usual_width,
        bytes: top.map_or(start, |row| row.span.end),
        title: found.filter(|position| *position > 0).map(|_| rows[0].start()),
        quotes_names: header.or(top).is_some_and(|row| row.is_quoted),
        repeated: header.and_then(|row| repeats(row, line(row), data, format)),
        is_padded: header.is_some_and(|row| row.padded.contains(&true)) || has_padding(data, usual_width),
    };
    let Some(header) = header else { return Ok(head) };
    if header.fields.iter().any(|name| name.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        return Err(error!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\" in the header")
            .hint(super::convert::ENCODING_HINT));
    }
    // A column with neither name nor values is only a delimiter at the end of each line.
    let width = data.iter().map(Row::used_width).fold(header.used_width(), usize::max).min(header.fields.len());
    Ok(Head { names: Some(distinct(&header.fields[..width])), width, ..head })
}

pub(super) fn made_up_name(position: usize) -> String {
    format!("c{}", position + 1)
}

fn distinct(names: &[String]) -> Vec<String> {
    let mut taken = HashSet::new();
    let own = |(position, name): (usize, &String)| {
        let mut name = if name.is_empty() { made_up_name(position) } else { name.clone() };
        while !taken.insert(name.clone()) {
            name = format!("{name}_{}", position + 1);
        }
        name
    };
    names.iter().enumerate().map(own).collect()
}
