//! Reading micro-partitions through a worker's cache of hot columns.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use foyer::{
    BlockEngineConfig, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCacheBuilder, HybridCachePolicy, RecoverMode,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use quick_cache::sync::Cache;
use roaring::RoaringBitmap;
use staddle_catalog::{ColumnId, Error, Result, bail, error, format};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::bucket::Bucket;
use crate::deletion::Deletions;
use crate::hot::HotColumn;
use crate::manifest::FileRef;
use crate::stats::ColumnStats;
use crate::stored::from_stored;
use crate::write::{CHECKSUMS_KEY, FORMAT_KEY, TRAILER_BYTES};

const SHARDS: usize = 4;
const CACHED_FOOTERS: usize = 8192;
/// Each is at most 128 KiB.
const CACHED_DELETIONS: usize = 512;
const DISK_BLOCK_BYTES: usize = 32 << 20;

/// A file, and a row group and column packed together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ColumnKey(u128, u64);

impl ColumnKey {
    fn derived(file: &FileRef, row_group: usize, definition: &impl Hash) -> Self {
        let mut hasher = Xxh3::new();
        (file.id, definition).hash(&mut hasher);
        Self(hasher.digest128(), row_group as u64)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CacheSize {
    pub memory_bytes: usize,
    pub disk_bytes: usize,
}

/// What reading cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadCounts {
    pub bytes_fetched: usize,
    pub cache_hits: usize,
    pub cache_misses: usize,
}

pub struct Footer {
    metadata: ArrowReaderMetadata,
    positions: HashMap<ColumnId, usize>,
    /// For each column, its chunks in a row group. An array has one, and a Variant two.
    leaves: Vec<Range<usize>>,
    checksums: Vec<u64>,
}

impl Footer {
    pub fn rows(&self, row_group: usize) -> usize {
        self.metadata.metadata().row_group(row_group).num_rows() as usize
    }

    pub fn stats(&self, row_group: usize, column: ColumnId) -> Option<ColumnStats> {
        let position = *self.positions.get(&column)?;
        let data_type = Some(self.metadata.schema().field(position).data_type()).filter(|held| !held.is_nested())?;
        let statistics =
            self.metadata.metadata().row_group(row_group).column(self.leaves[position].start).statistics()?;
        ColumnStats::from_parquet(statistics, *data_type == DataType::Utf8View, self.rows(row_group) as u64)
    }

    /// The number of a row group's first row in its file.
    pub fn first_row(&self, row_group: usize) -> usize {
        (0..row_group).map(|earlier| self.rows(earlier)).sum()
    }

    pub fn has(&self, column: ColumnId) -> bool {
        self.positions.contains_key(&column)
    }
}

pub struct PartitionReader {
    bucket: Arc<Bucket>,
    footers: Cache<u128, Arc<Footer>>,
    deletions: Cache<(u128, u64), Arc<RoaringBitmap>>,
    columns: HybridCache<ColumnKey, Cached>,
    /// What the cached columns may take.
    pub memory_bytes: usize,
}

impl PartitionReader {
    /// Columns pushed out of memory go to `folder`. Whatever it held before is ignored.
    pub async fn open(bucket: Arc<Bucket>, folder: &Path, size: CacheSize) -> Result<Self> {
        let unusable = |cause| error!(IoError, "cannot keep a cache in \"{}\": {cause}", folder.display());
        let mut builder = HybridCacheBuilder::new()
            .with_policy(HybridCachePolicy::WriteOnEviction)
            .with_flush_on_close(false)
            .memory(size.memory_bytes)
            .with_shards(SHARDS)
            .with_weighter(|_, column: &Cached| column.0.memory_bytes())
            .storage()
            .with_recover_mode(RecoverMode::None);
        if size.disk_bytes >= 4 * DISK_BLOCK_BYTES {
            let device = FsDeviceBuilder::new(folder).with_capacity(size.disk_bytes).build().map_err(unusable)?;
            let engine = BlockEngineConfig::new(device).with_block_size(DISK_BLOCK_BYTES);
            builder = builder.with_engine_config(engine.with_buffer_pool_size(DISK_BLOCK_BYTES));
        }
        Ok(Self {
            bucket,
            footers: Cache::new(CACHED_FOOTERS),
            deletions: Cache::new(CACHED_DELETIONS),
            memory_bytes: size.memory_bytes,
            columns: builder.build().await.map_err(unusable)?,
        })
    }

    pub async fn footer(&self, file: &FileRef, counts: &mut ReadCounts) -> Result<Arc<Footer>> {
        let read = async {
            let end = file.bytes - TRAILER_BYTES as u64;
            let range = end - u64::from(file.footer_bytes)..end;
            let bytes = self.ranges(file, &[range]).await?.concat();
            counts.bytes_fetched += bytes.len();
            parse_footer(file, &bytes).map(Arc::new)
        };
        self.footers.get_or_insert_async(&file.id.as_u128(), read).await
    }

    pub async fn deleted_rows(&self, file: &FileRef, deletions: &Deletions) -> Result<Arc<RoaringBitmap>> {
        let read = async { deletions.read(&self.bucket).await.map(Arc::new) };
        self.deletions.get_or_insert_async(&(file.id.as_u128(), deletions.identity()), read).await
    }

    async fn ranges(&self, file: &FileRef, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match &file.inline {
            Some(bytes) => {
                Ok(ranges.iter().map(|range| bytes.slice(range.start as usize..range.end as usize)).collect())
            }
            None => self.bucket.get_ranges(&file.path, ranges).await,
        }
    }

    /// Columns of one row group, which the file must have, in the order asked for. Those not cached come
    /// in one request.
    pub async fn columns(
        &self,
        file: &FileRef,
        footer: &Footer,
        row_group: usize,
        wanted: &[(ColumnId, DataType)],
        counts: &mut ReadCounts,
    ) -> Result<Vec<Arc<HotColumn>>> {
        let key = |column: ColumnId| ColumnKey(file.id.as_u128(), (row_group as u64) << 32 | u64::from(column));
        let mut found = Vec::with_capacity(wanted.len());
        for (column, _) in wanted {
            // A cache that fails only costs time.
            let entry = self.columns.get(&key(*column)).await.ok().flatten();
            found.push(entry.map(|entry| Arc::clone(&entry.value().0)));
        }
        let missing: Vec<usize> = (0..wanted.len()).filter(|&index| found[index].is_none()).collect();
        counts.cache_hits += wanted.len() - missing.len();
        counts.cache_misses += missing.len();
        if !missing.is_empty() {
            let positions = missing.iter().filter_map(|&index| footer.positions.get(&wanted[index].0).copied());
            let mut arrays = self.fetch(file, footer, row_group, positions.collect(), counts).await?;
            for index in missing {
                let (column, data_type) = &wanted[index];
                let array = footer.positions.get(column).and_then(|position| arrays.remove(position));
                let array = array.ok_or_else(|| damaged(file, "a column is missing"))?;
                let hot = Arc::new(HotColumn::encode(from_stored(array, data_type)));
                self.keep(key(*column), &hot);
                found[index] = Some(hot);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// A column that was computed from a row group, if it is still cached.
    pub async fn derived(&self, file: &FileRef, row_group: usize, definition: &impl Hash) -> Option<Arc<HotColumn>> {
        let entry = self.columns.get(&ColumnKey::derived(file, row_group, definition)).await.ok().flatten();
        entry.map(|entry| Arc::clone(&entry.value().0))
    }

    pub fn keep_derived(&self, file: &FileRef, row_group: usize, definition: &impl Hash, column: &Arc<HotColumn>) {
        self.keep(ColumnKey::derived(file, row_group, definition), column);
    }

    /// A shard would hold one that is larger than itself, and so outgrow the limit.
    fn keep(&self, key: ColumnKey, column: &Arc<HotColumn>) {
        if column.memory_bytes() <= (self.memory_bytes / SHARDS).max(DISK_BLOCK_BYTES) {
            self.columns.insert(key, Cached(Arc::clone(column)));
        }
    }

    async fn fetch(
        &self,
        file: &FileRef,
        footer: &Footer,
        row_group: usize,
        mut positions: Vec<usize>,
        counts: &mut ReadCounts,
    ) -> Result<HashMap<usize, ArrayRef>> {
        positions.sort_unstable();
        let group = footer.metadata.metadata().row_group(row_group);
        let leaves = || positions.iter().flat_map(|&position| footer.leaves[position].clone());
        let ranges = leaves().map(|leaf| group.column(leaf).byte_range());
        let ranges: Vec<_> = ranges.map(|(start, length)| start..start + length).collect();
        let fetched = self.ranges(file, &ranges).await?;
        counts.bytes_fetched += fetched.iter().map(Bytes::len).sum::<usize>();
        let expected = leaves().map(|leaf| footer.checksums.get(row_group * group.num_columns() + leaf));
        if expected.zip(&fetched).any(|(expected, bytes)| expected != Some(&xxh3_64(bytes))) {
            return Err(damaged(file, "a column fails its checksum"));
        }
        let chunks =
            Chunks { file_bytes: file.bytes, parts: ranges.iter().map(|range| range.start).zip(fetched).collect() };
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, footer.metadata.clone())
            .with_row_groups(vec![row_group])
            .with_projection(ProjectionMask::roots(footer.metadata.parquet_schema(), positions.iter().copied()))
            .with_batch_size(footer.rows(row_group))
            .build()
            .map_err(|cause| damaged(file, cause))?;
        match reader.next().transpose().map_err(|cause| damaged(file, cause))? {
            Some(batch) if batch.num_rows() == footer.rows(row_group) => {
                Ok(positions.into_iter().zip(batch.columns().iter().cloned()).collect())
            }
            _ => Err(damaged(file, "a row group has fewer rows than its footer says")),
        }
    }
}

fn parse_footer(file: &FileRef, bytes: &[u8]) -> Result<Footer> {
    if xxh3_64(bytes) != file.footer_checksum {
        return Err(damaged(file, "its footer fails its checksum"));
    }
    let metadata = ParquetMetaDataReader::decode_metadata(bytes).map_err(|cause| damaged(file, cause))?;
    let properties = || metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let [version, checksums] =
        [FORMAT_KEY, CHECKSUMS_KEY].map(|key| properties().find(|property| property.key == key)?.value.as_ref());
    let checksums = checksums
        .into_iter()
        .flat_map(|text| text.split(' '))
        .map_while(|hex| u64::from_str_radix(hex, 16).ok())
        .collect();
    if let Some(version) = version.filter(|version| **version != format::VERSION.to_string()) {
        bail!(
            FeatureNotSupported,
            "micro-partition \"{}\" has the format version {version}, which this Staddle does not know",
            file.path
        );
    }
    let fields = metadata.file_metadata().schema().get_fields().iter().map(|field| field.get_basic_info());
    let ids = fields.enumerate().filter(|(_, field)| field.has_id());
    let positions = ids.map(|(position, field)| (field.id() as ColumnId, position)).collect();
    let schema = metadata.file_metadata().schema_descr();
    let roots: Vec<usize> = (0..schema.num_columns()).map(|leaf| schema.get_column_root_idx(leaf)).collect();
    let runs = roots.chunk_by(PartialEq::eq);
    let leaves = runs.scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end)).collect();
    let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new());
    Ok(Footer { metadata: metadata.map_err(|cause| damaged(file, cause))?, positions, leaves, checksums })
}

fn damaged(file: &FileRef, cause: impl ToString) -> Error {
    error!(DataCorrupted, "micro-partition \"{}\" is damaged", file.path).detail(cause.to_string())
}

/// The fetched parts of a file, each with its offset.
struct Chunks {
    file_bytes: u64,
    parts: Vec<(u64, Bytes)>,
}

impl Chunks {
    fn starting_at(&self, offset: u64) -> Result<Bytes, ParquetError> {
        let part = self.parts.iter().find(|(start, bytes)| (*start..start + bytes.len() as u64).contains(&offset));
        let (start, bytes) = part.ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))?;
        Ok(bytes.slice((offset - start) as usize..))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file_bytes
    }
}

impl ChunkReader for Chunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.starting_at(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.starting_at(start)?;
        if length > bytes.len() {
            return Err(ParquetError::EOF("a page runs past its column".into()));
        }
        Ok(bytes.slice(..length))
    }
}

struct Cached(Arc<HotColumn>);

impl foyer::Code for Cached {
    fn encode(&self, writer: &mut impl std::io::Write) -> foyer::Result<()> {
        let bytes = format::encode(&*self.0).map_err(std::io::Error::other).map_err(foyer::Error::io_error)?;
        foyer::Code::encode(&bytes, writer)
    }

    fn decode(reader: &mut impl std::io::Read) -> foyer::Result<Self> {
        let bytes: Vec<u8> = foyer::Code::decode(reader)?;
        let column = format::decode(&bytes, "a cached column").map_err(std::io::Error::other);
        column.map(|column| Self(Arc::new(column))).map_err(foyer::Error::io_error)
    }

    fn estimated_size(&self) -> usize {
        self.0.memory_bytes()
    }
}

impl foyer::Code for ColumnKey {
    fn encode(&self, writer: &mut impl std::io::Write) -> foyer::Result<()> {
        self.0.encode(writer).and_then(|()| self.1.encode(writer))
    }

    fn decode(reader: &mut impl std::io::Read) -> foyer::Result<Self> {
        Ok(Self(u128::decode(reader)?, u64::decode(reader)?))
    }

    fn estimated_size(&self) -> usize {
        size_of::<Self>()
    }
}
