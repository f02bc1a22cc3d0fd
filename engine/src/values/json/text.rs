//! Printing values as PostgreSQL does.

use std::io::Write;

use super::{Json, MAX_BYTES, Number};

const INDENT_SPACES: usize = 4;

/// With a `level`, each item gets a line of its own, and printing stops once `out` passes [`MAX_BYTES`].
pub(super) fn write(json: &Json<'_>, level: Option<usize>, out: &mut Vec<u8>) {
    match json {
        Json::Null => out.extend_from_slice(b"null"),
        Json::Bool(true) => out.extend_from_slice(b"true"),
        Json::Bool(false) => out.extend_from_slice(b"false"),
        Json::Number(Number::Exact(exact)) => exact.write_text(out),
        // Like a numeric, this has no exponent.
        Json::Number(Number::Double(value)) => {
            let _ = write!(out, "{value}");
        }
        Json::String(string) => write_string(string, out),
        Json::Array(_) => write_items(*b"[]", json.elements().map(|element| (None, element)), level, out),
        Json::Object(_) => {
            write_items(*b"{}", json.ordered_members().map(|(key, value)| (Some(key), value)), level, out)
        }
    }
}

fn write_string(string: &str, out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, string);
}

fn write_items<'a>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = (Option<&'a str>, Json<'a>)>,
    level: Option<usize>,
    out: &mut Vec<u8>,
) {
    let inner = level.map(|level| level + 1);
    out.push(open);
    for (index, (key, value)) in items.enumerate() {
        if level.is_some() && out.len() > MAX_BYTES {
            return;
        }
        if index > 0 {
            out.push(b',');
            out.extend(level.is_none().then_some(b' '));
        }
        start_line(inner, out);
        if let Some(key) = key {
            write_string(key, out);
            out.extend_from_slice(b": ");
        }
        write(&value, inner, out);
    }
    start_line(level, out);
    out.push(close);
}

fn start_line(level: Option<usize>, out: &mut Vec<u8>) {
    if let Some(level) = level {
        out.push(b'\n');
        out.resize(out.len() + level * INDENT_SPACES, b' ');
    }
}
