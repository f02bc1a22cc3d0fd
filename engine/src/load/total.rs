//! The row of totals that a spreadsheet or a report may end with.
//!
//! It looks just like a row about a firm called Total. So it is a bad row until `SKIP_TOTAL` says which it is.

use staddle_catalog::{Error, error};

use super::csv::Dialect;
use super::{Cell, Form, Layout};

const LABELS: [&str; 14] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "gesamt",
    "gesamtergebnis",
    "summe",
    "total général",
    "total general",
    "totaal",
    "totale",
    "totalt",
    "totali",
];

/// These come before a colon, alone in their row.
const NOTES: [&str; 6] = ["source", "sources", "note", "notes", "quelle", "bron"];

/// Where the last row that is not blank has its last value.
pub(super) fn last_value(text: &[u8], dialect: Dialect) -> Option<usize> {
    text.iter().rposition(|byte| !byte.is_ascii_whitespace() && *byte != dialect.delimiter)
}

/// Whether its first value is a label such as `Total:`, and the others are figures, or it is just a note.
pub(super) fn is_total(layout: &Layout, text: &[u8], cells: &[Cell]) -> bool {
    let read = |cell: &Cell| (cell.form, String::from_utf8_lossy(cell.of(text)).trim().to_lowercase());
    let mut values = cells.iter().map(read).filter(|(_, value)| !value.is_empty());
    let Some((form, label)) = values.next() else { return false };
    // Quoted text beside bare numbers is how an unload writes, and it adds no totals.
    let is_unloaded = layout.quotes_names && form != Form::Bare && cells.iter().any(|cell| cell.form == Form::Bare);
    if is_unloaded && layout.format.skips_total.is_none() {
        return false;
    }
    let has_digit = |value: &str| value.contains(|next: char| next.is_ascii_digit());
    let others: Vec<String> = values.map(|(_, value)| value).collect();
    let (word, note) = label.split_once([':', '(']).unwrap_or((&label, ""));
    let is_note = label.split_once(':').is_some_and(|(word, _)| NOTES.contains(&word.trim_end()))
        && others.is_empty()
        && layout.names.len() > 1;
    is_note
        || LABELS.contains(&word.trim_end())
            && (has_digit(note) || others.iter().any(|value| has_digit(value)))
            && others.iter().all(|value| has_digit(value) || !value.contains(char::is_alphabetic))
}

pub(super) fn ambiguous() -> Error {
    error!(BadCopyFileFormat, "the last row looks like a total or a footnote")
        .hint("Set SKIP_TOTAL = TRUE to leave it out, or SKIP_TOTAL = FALSE if it is data.")
}
