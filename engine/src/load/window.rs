//! The stretch of a file's text that is in memory.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use staddle_catalog::{Compression, Error, FileFormat, Result, error};
use staddle_storage::stage::{Input, inflate, read_failure};

pub(super) const MAX_RECORD_BYTES: usize = 16 << 20;
/// Small enough to be still in the processor's cache when its columns are converted.
const STEP_BYTES: usize = 512 << 10;

pub(super) struct Window {
    input: Input,
    pub text: Vec<u8>,
    /// How much of `text` has been used.
    pub at: usize,
    /// Of `text` in the whole.
    pub offset: u64,
    pub is_last: bool,
}

pub(super) fn too_long() -> Error {
    error!(ProgramLimitExceeded, "a row is longer than {} MiB", MAX_RECORD_BYTES >> 20)
        .hint("Look for a quote or bracket that is never closed.")
}

pub(super) fn count_lines(text: &[u8], newline: u8) -> u64 {
    memchr::memchr_iter(newline, text).count() as u64
}

impl Window {
    /// Over bytes that are already text.
    pub fn new(input: Input, offset: u64) -> Self {
        Self { input, text: Vec::new(), at: 0, offset, is_last: false }
    }

    /// Over a whole file. Also gives where in the file its text starts, if the bytes from there on are that text.
    pub fn decoding(file: Input, format: &FileFormat) -> Result<(Self, Option<u64>)> {
        let named = |label: &String| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                error!(InvalidParameterValue, "invalid value for ENCODING: \"{label}\"")
                    .hint("Use a name such as 'UTF-8', 'UTF-16', 'windows-1252' or 'shift_jis'.")
            })
        };
        // UTF-8 is passed through, so that a bad byte is an error and not a replacement character.
        let encoding = format.encoding.as_ref().map(named).transpose()?.filter(|encoding| *encoding != UTF_8);
        let (bytes, compression, first) = inflate(file, format.compression)?;
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(encoding.is_none())
            .strip_bom(true)
            .build(bytes);
        let (marked, mark_bytes) = Encoding::for_bom(&first).unwrap_or((UTF_8, 0));
        let is_verbatim = compression == Compression::None && encoding.is_none() && marked == UTF_8;
        Ok((Self::new(Box::new(text), 0), is_verbatim.then_some(mark_bytes as u64)))
    }

    pub fn position(&self) -> u64 {
        self.offset + self.at as u64
    }

    pub fn skip(&mut self, bytes: u64) -> Result<()> {
        self.offset += std::io::copy(&mut (&mut self.input).take(bytes), &mut std::io::sink()).map_err(read_failure)?;
        Ok(())
    }

    /// Drops what has been used, and reads more. What is left must be less than a record.
    pub fn refill(&mut self) -> Result<()> {
        self.text.drain(..self.at);
        (self.offset, self.at) = (self.position(), 0);
        if self.text.len() > MAX_RECORD_BYTES {
            return Err(too_long());
        }
        // Doubling, so that a long record is not scanned again many times.
        let wanted = STEP_BYTES.max(self.text.len());
        let read = (&mut self.input).take(wanted as u64).read_to_end(&mut self.text).map_err(read_failure)?;
        self.is_last = read < wanted;
        Ok(())
    }
}
