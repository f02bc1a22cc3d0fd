//! The distribution hash, its ranges, and which worker owns each.
//!
//! The hash, `staddle-1`, is frozen: stored files are laid out by it. It is a function of the value
//! and not of its type, so `7::int`, `7::bigint`, `7.00` and `7::float8` all meet.
//!
//! A file holds one *range*: the rows whose hashes start with the same `bits` bits. Ranges nest, so
//! any two are either apart or one inside the other, and no layout depends on how many workers
//! there are. A cluster of three cuts the space into sixteen ranges and deals them out. A file with
//! six bits then has one reader. A file with none is read by all three, each keeping its own rows.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, IntervalMonthDayNanoType};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::types::{Integer, canonical, used_elements};
use crate::with_integers;

const NULL_HASH: u64 = 0x9e37_79b9_7f4a_7c15;

/// The finalizer of SplitMix64.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[inline(always)]
fn hash_number(mut digits: i128, mut scale: i8) -> u64 {
    while scale > 0 && i64::try_from(digits).map_or_else(|_| digits % 10 == 0, |narrow| narrow % 10 == 0) {
        digits = i64::try_from(digits).map_or_else(|_| digits / 10, |narrow| (narrow / 10).into());
        scale -= 1;
    }
    let high = ((digits >> 64) as i64 ^ (digits as i64 >> 63)) as u64;
    mix(digits as u64 ^ high.wrapping_mul(NULL_HASH) ^ (scale as u64) << 56)
}

fn hash_float(value: f64) -> u64 {
    if value.fract() == 0.0 && value.abs() < 1e38 {
        hash_number(value as i128, 0)
    } else {
        mix(canonical(value).to_bits())
    }
}

pub fn hash_column(array: &dyn Array) -> Result<Vec<u64>> {
    let scale = match array.data_type() {
        DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => *scale,
        _ => 0,
    };
    let rows = 0..array.len();
    let mut hashes: Vec<u64> = with_integers!(
        array,
        |values| match scale {
            // With a constant scale there is no loop inside.
            0 => values.iter().map(|value| hash_number(value.widen(), 0)).collect(),
            _ => values.iter().map(|value| hash_number(value.widen(), scale)).collect(),
        },
        match array.data_type() {
            DataType::Boolean => array.as_boolean().values().iter().map(|value| mix(value.into())).collect(),
            DataType::Float32 => {
                array.as_primitive::<Float32Type>().values().iter().map(|value| hash_float((*value).into())).collect()
            }
            DataType::Float64 => array.as_primitive::<Float64Type>().values().iter().copied().map(hash_float).collect(),
            DataType::Utf8View => array.as_string_view().bytes_iter().map(xxh3_64).collect(),
            DataType::BinaryView => array.as_binary_view().bytes_iter().map(xxh3_64).collect(),
            DataType::FixedSizeBinary(_) => rows.map(|row| xxh3_64(array.as_fixed_size_binary().value(row))).collect(),
            DataType::Interval(_) => {
                let intervals = array.as_primitive::<IntervalMonthDayNanoType>().values().iter();
                intervals.map(|interval| hash_number(interval_span_nanos(*interval), 0)).collect()
            }
            DataType::List(_) => {
                let (offsets, elements) = used_elements(array.as_list());
                let hashes = hash_column(&elements)?;
                let of_row = |ends: &[i32]| {
                    hashes[ends[0] as usize..ends[1] as usize]
                        .iter()
                        .fold(0, |hash: u64, next| mix(hash.rotate_left(1) ^ next))
                };
                offsets.windows(2).map(of_row).collect()
            }
            other => return Err(Error::unsupported(format_args!("distributing rows by a value of type {other}"))),
        }
    );
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = NULL_HASH);
    }
    Ok(hashes)
}

/// The length by which intervals compare: a month is 30 days, and a day 24 hours.
pub fn interval_span_nanos(interval: arrow::datatypes::IntervalMonthDayNano) -> i128 {
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    days * 86_400_000_000_000 + i128::from(interval.nanoseconds)
}

/// Hashes a key of any number of columns.
pub fn hash_rows(key: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let Some((first, rest)) = key.split_first() else { return Ok(vec![0; rows]) };
    let mut hashes = hash_column(first)?;
    for column in rest {
        for (hash, next) in hashes.iter_mut().zip(hash_column(column)?) {
            *hash = mix(hash.rotate_left(1) ^ next);
        }
    }
    Ok(hashes)
}

/// The hashes whose first `bits` bits are `index`. The default is the whole space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HashRange {
    pub bits: u8,
    pub index: u32,
}

impl HashRange {
    #[inline]
    pub fn index_of(hash: u64, bits: u8) -> usize {
        (hash >> 32 >> (32 - bits)) as usize
    }

    /// The indices of the ranges of width `bits` that overlap this one.
    pub fn overlapping(self, bits: u8) -> std::ops::Range<usize> {
        let index = self.index as usize;
        if self.bits >= bits {
            let outer = index >> (self.bits - bits);
            outer..outer + 1
        } else {
            index << (bits - self.bits)..(index + 1) << (bits - self.bits)
        }
    }
}

fn affinity(worker: &str, item: u64) -> u64 {
    xxh3_64_with_seed(worker.as_bytes(), item)
}

/// Puts first the `candidates` that should read a file, by rendezvous hashing: a change of workers moves few files.
pub fn rank_readers(candidates: &mut [usize], workers: &[String], path: &str) {
    let file = xxh3_64(path.as_bytes());
    candidates.sort_by_cached_key(|&worker| affinity(&workers[worker], file));
}

/// The worker for each range. Scans and shuffles share it, which is what makes their rows meet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    pub bits: u8,
    pub owners: Vec<u16>,
}

impl Ownership {
    /// Rendezvous hashing with a cap on each worker's share, since there are too few ranges to even out by chance.
    /// Each worker first gets one block of neighbouring ranges, so that few files have more than one reader.
    pub fn new(workers: &[String]) -> Self {
        const BLOCK_BITS: u8 = 2;
        if workers.len() <= 1 {
            return Self { bits: 0, owners: vec![0] };
        }
        let bits = workers.len().next_power_of_two().ilog2() as u8 + BLOCK_BITS;
        let (mut owned, mut owners) = (vec![0; workers.len()], Vec::with_capacity(1 << bits));
        while owners.len() < 1 << bits {
            let (start, fewest) = ((owners.len() as u64) << (64 - bits), owned.iter().copied().min().unwrap_or(0));
            let with_room = (0..workers.len()).filter(|&worker| owned[worker] == fewest);
            let owner = with_room.max_by_key(|&worker| affinity(&workers[worker], start)).unwrap_or(0);
            let count = if fewest == 0 { 1 << BLOCK_BITS } else { 1 };
            owned[owner] += count;
            owners.resize(owners.len() + count, owner as u16);
        }
        Self { bits, owners }
    }

    #[inline]
    pub fn owner(&self, hash: u64) -> usize {
        self.owners[HashRange::index_of(hash, self.bits)].into()
    }

    /// The distinct workers that own some part of `range`.
    pub fn readers(&self, range: HashRange) -> Vec<usize> {
        let mut readers: Vec<usize> =
            self.owners[range.overlapping(self.bits)].iter().map(|&owner| owner.into()).collect();
        readers.sort_unstable();
        readers.dedup();
        readers
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal64Array, Decimal128Array, Float64Array, Int32Array, Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn equal_values_of_different_types_hash_alike() {
        let expected = hash_column(&Int32Array::from(vec![7, -7, 0, 700])).unwrap();
        let narrow = Decimal64Array::from(vec![700, -700, 0, 70000]).with_precision_and_scale(18, 2).unwrap();
        let wide = [7, -7, 0, 700].map(|value| value * 10i128.pow(30));
        let wide = Decimal128Array::from(wide.to_vec()).with_precision_and_scale(38, 30).unwrap();
        assert_eq!(hash_column(&Int64Array::from(vec![7, -7, 0, 700])).unwrap(), expected);
        assert_eq!(hash_column(&narrow).unwrap(), expected);
        assert_eq!(hash_column(&wide).unwrap(), expected);
        assert_eq!(hash_column(&Float64Array::from(vec![7.0, -7.0, -0.0, 700.0])).unwrap(), expected);
    }

    #[test]
    fn the_hash_is_frozen() {
        assert_eq!(hash_column(&Int32Array::from(vec![Some(1), None])).unwrap(), [0x5692_161d_100b_05e5, NULL_HASH]);
        assert_eq!(hash_column(&StringViewArray::from(vec![""])).unwrap(), [0x2d06_8005_38d3_94c2]);
    }

    #[test]
    fn a_file_no_wider_than_a_worker_s_share_has_one_reader() {
        for bits in 1..6 {
            let ownership = Ownership::new(&Vec::from_iter((0..1 << bits).map(|worker| format!("worker-{worker}"))));
            assert!((0..1 << bits).all(|index| ownership.readers(HashRange { bits, index }).len() == 1));
        }
    }

    #[test]
    fn ranges_are_shared_evenly() {
        for count in 1..40 {
            let workers: Vec<String> = (0..count).map(|worker| format!("worker-{worker}")).collect();
            let owners = Ownership::new(&workers).owners;
            let shares = (0..count).map(|worker| owners.iter().filter(|&&owner| owner == worker).count());
            assert!(shares.clone().max().unwrap() - shares.min().unwrap() <= 1);
        }
    }
}
