//! One file's bytes, handed over as they become final.

use std::io::{self, Write};

use arrow::datatypes::SchemaRef;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use staddle_catalog::Compression;

use super::{Format, Target, columnar};

pub(super) enum Encoder {
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    Plain(Vec<u8>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Zstd(Box<zstd::stream::write::Encoder<'static, Vec<u8>>>),
}

impl Encoder {
    pub fn new(target: &Target, schema: &SchemaRef) -> io::Result<Self> {
        Ok(match (target.format, target.compression) {
            (Format::Parquet | Format::Iceberg, _) => Self::Parquet(Box::new(columnar::writer(target, schema)?)),
            (_, Compression::None) => Self::Plain(Vec::new()),
            (_, Compression::Gzip) => Self::Gzip(Box::new(GzEncoder::new(Vec::new(), flate2::Compression::default()))),
            (_, Compression::Zstd) => {
                Self::Zstd(Box::new(zstd::stream::write::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?))
            }
        })
    }

    pub fn write_text(&mut self, text: &[u8]) -> io::Result<()> {
        match self {
            Self::Parquet(_) if text.is_empty() => Ok(()),
            Self::Parquet(_) => Err(io::Error::other("a Parquet file takes no text")),
            Self::Plain(bytes) => bytes.write_all(text),
            Self::Gzip(encoder) => encoder.write_all(text),
            Self::Zstd(encoder) => encoder.write_all(text),
        }
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(match self {
            Self::Parquet(writer) => writer.inner_mut(),
            Self::Plain(bytes) => bytes,
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        })
    }

    /// The bytes that remain.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => Ok(writer.into_inner()?),
            Self::Plain(bytes) => Ok(bytes),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
