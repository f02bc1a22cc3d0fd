//! Looking at the start of a file, to learn its columns and how to read the rest.

use std::sync::Arc;

use staddle_catalog::{Error, FileFormat, FileKind, Result, SqlType, error};
use staddle_storage::stage::{FileDescription, StageReader, StagedFile};

use super::infer::{self, Evidence, Guess};
use super::records::Records;
use super::spelling::{Mark, Spelling};
use super::window::{Window, count_lines};
use super::{Layout, Syntax, dialect, fold_names, folder_values, header, json};

/// A column of the table that a file is for.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub sql_type: SqlType,
    pub has_default: bool,
}

impl Target {
    /// The column that a file's column of this name goes to.
    pub fn find<'a>(table: &'a [Self], name: &str) -> Result<&'a Self> {
        let exact = table.iter().find(|column| column.name == name);
        exact.or_else(|| table.iter().find(|column| column.name.eq_ignore_ascii_case(name))).ok_or_else(|| {
            error!(UndefinedColumn, "the file has a column \"{name}\" that the table lacks").hint(
                "To load only some columns, use INSERT INTO ... SELECT ... FROM @stage. \
                 To load a CSV file by position, set SKIP_HEADER = 1, or HEADER = FALSE if its first row is data.",
            )
        })
    }
}

#[derive(Debug)]
pub enum Description {
    Parquet(FileDescription),
    /// The rows are an estimate, unless the whole file was looked at.
    Text {
        layout: Arc<Layout>,
        guesses: Vec<Guess>,
        rows: u64,
    },
}

impl Description {
    pub fn rows(&self) -> u64 {
        match self {
            Self::Parquet(parquet) => parquet.row_groups.iter().map(|group| group.0).sum(),
            Self::Text { rows, .. } => *rows,
        }
    }

    /// As the file spells them.
    pub fn names(&self) -> Vec<&String> {
        match self {
            Self::Parquet(parquet) => parquet.columns.iter().map(|(name, _)| name).collect(),
            Self::Text { layout, .. } => layout.names.iter().collect(),
        }
    }

    /// As a query spells them.
    pub fn folded_names(&self) -> Vec<String> {
        fold_names(self.names().into_iter())
    }
}

/// `table` is empty if the file is only queried. Of a text file, about `sample_bytes` are looked at.
pub async fn describe(
    reader: Arc<StageReader>,
    file: StagedFile,
    format: Arc<FileFormat>,
    table: Arc<[Target]>,
    sample_bytes: u64,
) -> Result<Description> {
    let (url, kind) = (file.url(), format.kind_of(&file.url())?);
    if kind == FileKind::Parquet {
        return reader.describe(&file).await.map(Description::Parquet);
    }
    let look = move || {
        let (window, text_start) = Window::decoding(reader.bytes(&file, 0..file.bytes), &format)?;
        let (layout, window) = lay_out(window, text_start, kind, format, &file, &table)?;
        sample(layout, window, &file, &table, sample_bytes)
    };
    let described: Result<Description> = tokio::task::spawn_blocking(look).await.map_err(Error::internal)?;
    described.map_err(|error| error.context(format!("reading \"{url}\"")))
}

/// Leaves the window at the first row.
fn lay_out(
    mut window: Window,
    text_start: Option<u64>,
    kind: FileKind,
    format: Arc<FileFormat>,
    file: &StagedFile,
    table: &[Target],
) -> Result<(Layout, Window)> {
    window.refill()?;
    let is_documents = kind == FileKind::Json && matches!(table, [only] if only.sql_type == SqlType::Jsonb);
    let is_lines = is_documents && FileFormat::names_json_lines(&file.path);
    // An array can be one line of any length. Anything else is judged by at least one whole line.
    let is_array = kind == FileKind::Json && !is_lines && window.text.trim_ascii_start().starts_with(b"[");
    while !window.is_last && !is_array && memchr::memchr2(b'\n', b'\r', &window.text).is_none() {
        window.refill()?;
    }
    let (syntax, names, quotes_names, title, repeated) = match kind {
        FileKind::Json => {
            let names = table.iter().filter(|_| is_documents).map(|only| only.name.clone());
            (json::sniff(&window.text, is_lines), names.collect::<Vec<String>>(), false, None, None)
        }
        _ => {
            let mut dialect = dialect::sniff(&window.text, kind, &format)?;
            let head = header::find(&window, dialect, &format, table)?;
            let by_position = || match table {
                [] => (0..head.width).map(header::made_up_name).collect(),
                _ if head.width >= table.len() => table.iter().map(|column| column.name.clone()).collect(),
                _ => not_in_folders(table, file).map(|column| column.name.clone()).collect(),
            };
            (window.at, dialect.trims) = (head.bytes, format.trims_spaces.unwrap_or(head.is_padded));
            let names: Vec<String> = head.names.clone().unwrap_or_else(by_position);
            (Syntax::Csv(dialect), names, head.quotes_names, head.title, head.repeated)
        }
    };
    let head_bytes = window.at as u64;
    let first_row = text_start.map(|start| start + head_bytes);
    let mut layout = Layout {
        format,
        syntax,
        names,
        spellings: Vec::new(),
        is_documents,
        quotes_names,
        title,
        repeated,
        head_bytes,
        head_lines: 0,
        first_row,
    };
    layout.head_lines = count_lines(&window.text[..window.at], layout.newline());
    Ok((layout, window))
}

fn not_in_folders<'a>(table: &'a [Target], file: &StagedFile) -> impl Iterator<Item = &'a Target> + use<'a> {
    let folders = folder_values(&file.path);
    table.iter().filter(move |column| !folders.iter().any(|(name, _)| column.name.eq_ignore_ascii_case(name)))
}

/// A bad row is passed over here, and is reported when it is read.
fn sample(mut layout: Layout, window: Window, file: &StagedFile, table: &[Target], bytes: u64) -> Result<Description> {
    let mut records = Records::new(Arc::new(layout.clone()), window, 0..u64::MAX, true);
    let (mut evidence, mut rows) = (Vec::<Evidence>::new(), 0u64);
    // Whether some document lacks each key.
    let (mut is_rare, mut has_rows) = (Vec::<bool>::new(), false);
    while records.window.position() <= bytes.saturating_add(layout.head_bytes) && records.advance()? {
        evidence.resize(records.columns.len(), Evidence::default());
        for (column, cells) in evidence.iter_mut().zip(&records.columns) {
            column.add_cells(&records.window.text, cells, layout.is_json(), &layout.format);
        }
        if layout.is_json() {
            is_rare.resize(records.columns.len(), has_rows);
            for (is_rare, cells) in is_rare.iter_mut().zip(&records.columns) {
                *is_rare |= cells.iter().any(|cell| cell.end == 0);
            }
            has_rows |= !records.spans.is_empty();
        }
        rows += (records.spans.len() + records.faults.len()) as u64;
    }
    if !(records.window.is_last && records.window.at == records.window.text.len()) {
        const USUAL_COMPRESSION: f64 = 4.0;
        let text_bytes = file.bytes as f64 * if layout.first_row.is_some() { 1.0 } else { USUAL_COMPRESSION };
        rows = (rows as f64 * (text_bytes / records.window.position().max(1) as f64).max(1.0)) as u64;
    }
    // Semicolons are what spreadsheets use where the comma is taken.
    let has_semicolons = matches!(layout.syntax, Syntax::Csv(dialect) if dialect.delimiter == b';');
    let usual = if has_semicolons { Mark::Unknown } else { Mark::LikelyPoint };
    // Among commas, a value is quoted for holding a list more often than for holding a number.
    let doubts_lists = table.is_empty() && matches!(layout.syntax, Syntax::Csv(dialect) if dialect.delimiter == b',');
    layout.names = records.keys.names;
    // A key that the table lacks is a fault of the file if every document has it, and else of those that do.
    for position in (0..is_rare.len()).rev().filter(|position| is_rare[*position] && !table.is_empty()) {
        if layout.names.len() > 1 && Target::find(table, &layout.names[position]).is_err() {
            layout.names.remove(position);
            evidence.remove(position);
        }
    }
    let (spellings, mut guesses) = infer::settle(&evidence, &layout.format, usual, doubts_lists);
    layout.spellings = spellings;
    if layout.is_json() && table.is_empty() && layout.names.is_empty() && rows > 0 {
        (layout.names, layout.is_documents, guesses) = (vec!["value".into()], true, vec![infer::documents()]);
    }
    // A key that the sample lacks may yet come.
    if layout.is_json() && !layout.is_documents {
        for column in not_in_folders(table, file).filter(|column| !column.has_default) {
            if !layout.names.iter().any(|name| name.eq_ignore_ascii_case(&column.name)) {
                layout.names.push(column.name.clone());
            }
        }
    }
    layout.spellings.resize(layout.names.len(), Spelling { mark: usual, order: layout.format.date_order });
    guesses.resize(layout.names.len(), Guess::default());
    Ok(Description::Text { layout: Arc::new(layout), guesses, rows })
}
