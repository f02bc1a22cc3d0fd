//! Rows as lines of CSV or JSON, with each value in PostgreSQL's text form.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use staddle_catalog::{Result, SqlType, error};

use crate::values::array::positions;
use crate::values::{CsvQuoting, ValueWriter, Zone, text_writer};

const CSV: CsvQuoting = CsvQuoting::STANDARD;

/// Quoting every name tells the loader that a row of empty fields is a row of NULLs.
pub(super) fn csv_header(columns: &[(String, SqlType)]) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, (name, _)) in columns.iter().enumerate() {
        out.extend((index > 0).then_some(CSV.delimiter));
        CSV.write(name.as_bytes(), true, &mut out);
    }
    out.push(b'\n');
    out
}

/// NULL is an empty field. Text is always quoted, so that no reader takes it for NULL, trims it or finds a
/// delimiter in it.
pub(super) fn csv(batch: &RecordBatch, columns: &[(String, SqlType)], zone: Zone) -> Vec<u8> {
    let holds_text = |sql_type: SqlType| sql_type.element().unwrap_or(sql_type).is_text();
    let fields = batch.columns().iter().zip(columns);
    let fields: Vec<_> = fields
        .map(|(array, (_, sql_type))| (array, holds_text(*sql_type), text_writer(array, *sql_type, zone)))
        .collect();
    let (mut out, mut value) = (Vec::new(), Vec::new());
    for row in 0..batch.num_rows() {
        for (index, (array, is_text, write)) in fields.iter().enumerate() {
            out.extend((index > 0).then_some(CSV.delimiter));
            if array.is_valid(row) {
                value.clear();
                write(row, &mut value);
                CSV.write(&value, *is_text || value.is_empty(), &mut out);
            }
        }
        out.push(b'\n');
    }
    out
}

/// An object for each row. A `jsonb` that is NULL has no key, since `null` is one of its values.
pub(super) fn json(batch: &RecordBatch, columns: &[(String, SqlType)], zone: Zone) -> Result<Vec<u8>> {
    if let [(name, SqlType::Jsonb)] = columns {
        return documents(batch.column(0), name, zone);
    }
    let members = batch.columns().iter().zip(columns).map(|(array, (name, sql_type))| {
        let key = format!("{}:", serde_json::Value::from(name.as_str()));
        (array, *sql_type == SqlType::Jsonb, key, json_writer(array, *sql_type, zone))
    });
    let (members, mut out): (Vec<_>, Vec<u8>) = (members.collect(), Vec::new());
    for row in 0..batch.num_rows() {
        out.push(b'{');
        let present = members.iter().filter(|(array, is_jsonb, ..)| !*is_jsonb || array.is_valid(row));
        for (index, (_, _, key, write)) in present.enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(key.as_bytes());
            write(row, &mut out);
        }
        out.extend_from_slice(b"}\n");
    }
    Ok(out)
}

/// A lone `jsonb` column is written bare, because a table of one loads each whole document.
fn documents(array: &ArrayRef, name: &str, zone: Zone) -> Result<Vec<u8>> {
    if array.null_count() > 0 {
        return Err(error!(NullValueNotAllowed, "cannot unload a NULL in column \"{name}\" as a JSON document")
            .detail("When the only column is jsonb, each line is one of its values.")
            .hint("Leave such rows out, replace them with coalesce(..., 'null'), or unload a second column."));
    }
    let (write, mut out) = (text_writer(array, SqlType::Jsonb, zone), Vec::new());
    for row in 0..array.len() {
        write(row, &mut out);
        out.push(b'\n');
    }
    Ok(out)
}

/// Unlike other writers, this one also takes NULLs.
fn json_writer(array: &ArrayRef, sql_type: SqlType, zone: Zone) -> ValueWriter<'_> {
    let write: ValueWriter<'_> = match sql_type {
        SqlType::Jsonb => text_writer(array, sql_type, zone),
        SqlType::Bool => Box::new(move |row, out| {
            out.extend_from_slice(if array.as_boolean().value(row) { "true" } else { "false" }.as_bytes())
        }),
        // A `jsonb[]` stays text, which tells a NULL element from a `null`.
        SqlType::Array(element) if element.sql_type() != SqlType::Jsonb => {
            let list = array.as_list::<i32>();
            let write = json_writer(list.values(), element.sql_type(), zone);
            Box::new(move |row, out| {
                out.push(b'[');
                for (index, at) in positions(list, row).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    write(at, out);
                }
                out.push(b']');
            })
        }
        _ => {
            let (write, is_number) = (text_writer(array, sql_type, zone), sql_type.is_number());
            Box::new(move |row, out| {
                let start = out.len();
                write(row, out);
                // NaN and the infinities are not JSON numbers.
                if !(is_number && out.last().is_some_and(u8::is_ascii_digit)) {
                    let text = out.split_off(start);
                    let _ = serde_json::to_writer(out, &String::from_utf8_lossy(&text));
                }
            })
        }
    };
    Box::new(move |row, out| if array.is_valid(row) { write(row, out) } else { out.extend_from_slice(b"null") })
}
