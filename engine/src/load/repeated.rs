//! The header again among the rows, as where files have been joined with `cat`.
//!
//! Above numbers or dates it cannot be data, and is left out. Among nothing but text it could be, so it is a bad row
//! until `SKIP_REPEATED_HEADER` says which it is.

use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, error};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Repeated {
    line: Vec<u8>,
    is_sure: bool,
}

/// Each of the joined files may bring its own byte order mark and line ending.
#[inline]
pub(super) fn bare(record: &[u8]) -> &[u8] {
    record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record).trim_ascii_end()
}

impl Repeated {
    /// `header` must be [`bare`].
    pub fn new(header: &[u8], is_sure: bool) -> Self {
        Self { line: header.to_vec(), is_sure }
    }

    #[inline]
    pub fn matches(&self, record: &[u8]) -> bool {
        bare(record) == self.line
    }

    pub fn check_is_sure(&self) -> Result<()> {
        if self.is_sure {
            return Ok(());
        }
        Err(error!(BadCopyFileFormat, "the row repeats the header")
            .hint("Set SKIP_REPEATED_HEADER = TRUE to leave it out, or SKIP_REPEATED_HEADER = FALSE if it is data."))
    }
}
