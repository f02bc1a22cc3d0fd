//! Rows to the bytes of `COPY TO`.

use staddle_engine::values::CsvQuoting;
use staddle_planner::parse::{CopyFormat, CopyOptions};

use super::{BINARY_SIGNATURE, ESCAPES};

pub struct CopyWriter<'a> {
    pub options: &'a CopyOptions,
    pub columns: usize,
}

impl CopyWriter<'_> {
    pub fn header<'n>(&self, names: impl Iterator<Item = &'n str>, out: &mut Vec<u8>) {
        if self.options.format == CopyFormat::Binary {
            out.extend([BINARY_SIGNATURE, &[0; 8]].concat());
        } else if self.options.header {
            let unforced = CopyOptions { quote_all: false, ..self.options.clone() };
            names.enumerate().for_each(|(index, name)| {
                CopyWriter { options: &unforced, ..*self }.field(index, Some(name.as_bytes()), out)
            });
            out.push(b'\n');
        }
    }

    pub fn trailer(&self, out: &mut Vec<u8>) {
        if self.options.format == CopyFormat::Binary {
            out.extend((-1i16).to_be_bytes());
        }
    }

    /// One field of a line of text or CSV.
    pub fn field(&self, index: usize, value: Option<&[u8]>, out: &mut Vec<u8>) {
        let CopyOptions { format, delimiter, ref null, quote, escape, quote_all, .. } = *self.options;
        out.extend((index > 0).then_some(delimiter));
        let Some(value) = value else { return out.extend_from_slice(null.as_bytes()) };
        if format == CopyFormat::Text {
            for &byte in value {
                match ESCAPES.iter().find(|(special, _)| byte < b' ' && *special == byte) {
                    Some((_, letter)) => out.extend([b'\\', *letter]),
                    None if byte == b'\\' || byte == delimiter => out.extend([b'\\', byte]),
                    None => out.push(byte),
                }
            }
        } else {
            let force = quote_all || value == null.as_bytes() || value == b"\\." && self.columns == 1;
            CsvQuoting { delimiter, quote, escape }.write(value, force, out);
        }
    }
}
