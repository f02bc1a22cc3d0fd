//! Quoting a value as a field of CSV.

#[derive(Clone, Copy)]
pub struct CsvQuoting {
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
}

impl CsvQuoting {
    pub const STANDARD: Self = Self { delimiter: b',', quote: b'"', escape: b'"' };

    /// Quotes the value if it must be, or if `force`, as for one that would otherwise read as NULL.
    pub fn write(self, value: &[u8], force: bool, out: &mut Vec<u8>) {
        let Self { delimiter, quote, escape } = self;
        if !force && !value.iter().any(|byte| [delimiter, quote, b'\n', b'\r'].contains(byte)) {
            return out.extend_from_slice(value);
        }
        out.push(quote);
        for &byte in value {
            out.extend((byte == quote || byte == escape).then_some(escape));
            out.push(byte);
        }
        out.push(quote);
    }
}
