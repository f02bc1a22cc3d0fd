//! PostgreSQL's text, CSV and binary formats for `COPY`.

mod read;
mod write;

pub use read::CopyReader;
pub use write::CopyWriter;

/// A load from a client hands its rows to a worker each time it holds this much.
pub const COPY_CHUNK_BYTES: usize = 32 << 20;
/// Followed by a word of flags and the length of an extension.
const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// Bytes that the text format writes as a backslash and a letter.
const ESCAPES: [(u8, u8); 6] = [(8, b'b'), (12, b'f'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (11, b'v')];
