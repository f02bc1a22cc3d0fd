//! A staged file as a blocking [`Read`], which is what the libraries that inflate and decode want.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;
use futures::FutureExt;
use object_store::path::Path;
use object_store::{GetOptions, GetResultPayload, ObjectStore};
use staddle_catalog::{Compression, Error, Result, error};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, block_in_place};

use super::{StageReader, StagedFile};
use crate::bucket::failure;

/// Often only the start of a file is wanted.
const FIRST_BLOCK_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4 << 20;

pub type Input = Box<dyn Read + Send>;

type Block = Take<Input>;

struct Blocks {
    store: Arc<dyn ObjectStore>,
    file: StagedFile,
    unrequested: Range<u64>,
    blocks_read: usize,
    block: Block,
    ahead: Option<JoinHandle<Result<Block>>>,
}

impl StageReader {
    /// To be read on one of the runtime's threads. It fails if the file has changed since it was listed.
    pub fn bytes(&self, file: &StagedFile, range: Range<u64>) -> Input {
        let (store, file) = (Arc::clone(self.store()), file.clone());
        let block = (Box::new(io::empty()) as Input).take(0);
        Box::new(Blocks { store, file, unrequested: range, blocks_read: 0, block, ahead: None })
    }
}

impl Blocks {
    fn request(&mut self) -> Option<JoinHandle<Result<Block>>> {
        let bytes = if self.blocks_read < 2 { FIRST_BLOCK_BYTES } else { BLOCK_BYTES };
        let range = self.unrequested.start..self.unrequested.end.min(self.unrequested.start + bytes);
        if range.is_empty() {
            return None;
        }
        self.unrequested.start = range.end;
        Some(tokio::spawn(fetch(Arc::clone(&self.store), self.file.clone(), range)))
    }
}

async fn fetch(store: Arc<dyn ObjectStore>, file: StagedFile, range: Range<u64>) -> Result<Block> {
    let (path, url) = (Path::parse(&file.path).map_err(Error::internal)?, file.url());
    let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
    let answer = store.get_opts(&path, options).await.map_err(|cause| failure("read", &url, cause))?;
    file.check_unchanged(&answer.meta)?;
    let Range { start, end } = answer.range;
    let block: Input = match answer.payload {
        // Read later, straight to where it is wanted.
        GetResultPayload::File(mut local, _) => {
            local.seek(SeekFrom::Start(start)).map_err(read_failure)?;
            Box::new(local)
        }
        _ => Box::new(answer.bytes().await.map_err(|cause| failure("read", &url, cause))?.reader()),
    };
    Ok(block.take(end - start))
}

impl Read for Blocks {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.limit() == 0 {
            let Some(mut request) = self.ahead.take().or_else(|| self.request()) else { return Ok(0) };
            // Handing the thread's other tasks over leaves a core idle for a moment, so only if there is a wait.
            let fetched =
                (&mut request).now_or_never().unwrap_or_else(|| block_in_place(|| Handle::current().block_on(request)));
            self.block = fetched.map_err(io::Error::other)?.map_err(io::Error::other)?;
            self.blocks_read += 1;
            if self.blocks_read > 2 {
                self.ahead = self.request();
            }
        }
        match self.block.read(out)? {
            0 if !out.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }
}

/// What an [`Input`] failed with: the store's own error, or else damage.
pub fn read_failure(cause: io::Error) -> Error {
    let ours = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>()).cloned();
    ours.unwrap_or_else(|| error!(BadCopyFileFormat, "the file is damaged or cut short").detail(cause.to_string()))
}

/// Inflates as it is read. Unless `compression` is given, the file's first bytes decide. Also gives those.
pub fn inflate(mut input: Input, compression: Option<Compression>) -> Result<(Input, Compression, Vec<u8>)> {
    let mut first = Vec::new();
    Read::take(&mut input, 4).read_to_end(&mut first).map_err(read_failure)?;
    let compression = compression.unwrap_or(match first[..] {
        [0x1f, 0x8b, ..] => Compression::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Compression::Zstd,
        _ => Compression::None,
    });
    let whole = Read::chain(Cursor::new(first.clone()), input);
    let inflated: Input = match compression {
        Compression::None => Box::new(whole),
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        Compression::Zstd => Box::new(zstd::stream::read::Decoder::new(whole).map_err(read_failure)?),
    };
    Ok((inflated, compression, first))
}
