//! How a delimited file parts its fields and its lines.

use csv_nose::Sniffer;
use staddle_catalog::{FileFormat, FileKind, Result, bail};

use super::csv::Dialect;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SNIFFED_BYTES: usize = 32 << 10;
pub(super) const SNIFFED_ROWS: usize = 64;

/// The delimiter that Excel's first line `sep=;` names, and the length of that line.
pub(super) fn announced_delimiter(text: &[u8]) -> Option<(u8, usize)> {
    match *text.strip_prefix(b"sep=")? {
        [b'\r' | b'\n' | 0x80.., ..] => None,
        [delimiter, b'\r', b'\n', ..] => Some((delimiter, 7)),
        [delimiter, b'\r' | b'\n', ..] => Some((delimiter, 6)),
        _ => None,
    }
}

/// As in `1,5;2,5`: the first lines have equally many semicolons, and a comma stands only inside a number.
fn has_only_decimal_commas(sample: &[u8], newline: u8) -> bool {
    let fits = |field: &[u8]| match Vec::from_iter(field.split(|byte| *byte == b','))[..] {
        [_] => true,
        [[.., before], [after, ..]] => before.is_ascii_digit() && after.is_ascii_digit(),
        _ => false,
    };
    let lines = sample.split(|byte| *byte == newline).filter(|line| !line.trim_ascii().is_empty()).take(SNIFFED_ROWS);
    let rows: Vec<Vec<&[u8]>> = lines.map(|line| line.split(|byte| *byte == b';').collect()).collect();
    rows.iter().all(|row| row.len() == rows[0].len() && row.iter().copied().all(fits))
}

/// It does not trim, so that the search for a header can see the spaces.
pub(super) fn sniff(text: &[u8], kind: FileKind, format: &FileFormat) -> Result<Dialect> {
    let sample = &text[..text.len().min(SNIFFED_BYTES)];
    let quote = (!format.has_no_quotes).then_some(format.quote.unwrap_or(b'"'));
    let is_unquoted = |end: u8| text.split(|byte| Some(*byte) == quote).step_by(2).any(|piece| piece.contains(&end));
    let newline = if !is_unquoted(b'\n') && (is_unquoted(b'\r') || text.contains(&b'\r') && !text.contains(&b'\n')) {
        b'\r'
    } else {
        b'\n'
    };
    // A file that starts with a quote has no stray ones, so every second piece is inside a value.
    let pieces = sample.split(|byte| Some(*byte) == quote && sample.first() == Some(byte)).step_by(2);
    let present: Vec<u8> =
        DELIMITERS.into_iter().filter(|delimiter| pieces.clone().any(|piece| piece.contains(delimiter))).collect();
    let guess = || match present[..] {
        [] => None,
        [only] => Some(only),
        [b',', b';'] if has_only_decimal_commas(sample, newline) => Some(b';'),
        // The library would also cut at spaces and colons, which are far more often inside values.
        _ => (Sniffer::new().sniff_bytes(sample).ok())
            .map(|found| found.dialect.delimiter)
            .filter(|delimiter| present.contains(delimiter))
            .or_else(|| present.iter().copied().max_by_key(|each| memchr::memchr_iter(*each, sample).count())),
    };
    let given = format.delimiter.or(announced_delimiter(text).map(|(delimiter, _)| delimiter));
    let delimiter = given.or((kind == FileKind::Tsv).then_some(b'\t')).or_else(guess).unwrap_or(b',');
    if quote == Some(delimiter) {
        bail!(InvalidParameterValue, "the delimiter and the quote must be different");
    }
    Ok(Dialect { delimiter, quote, newline, trims: false })
}
