//! How metadata is stored: a version byte, MessagePack with named fields, and the XXH3 of both.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result, error};

pub const VERSION: u8 = 1;

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, value).map_err(Error::internal)?;
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes)
}

/// `what` names the thing being read, for errors.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    let whole = bytes.split_last_chunk().filter(|(body, checksum)| xxh3_64(body).to_le_bytes() == **checksum);
    match whole.and_then(|(body, _)| body.split_first()) {
        Some((&version, _)) if version > VERSION => {
            Err(error!(FeatureNotSupported, "{what} has format version {version}, and this server reads {VERSION}")
                .hint("Run the release that wrote it, or a later one."))
        }
        Some((&VERSION, body)) => rmp_serde::from_slice(body)
            .map_err(|cause| error!(DataCorrupted, "{what} is damaged").detail(cause.to_string())),
        _ => Err(error!(DataCorrupted, "{what} is damaged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_is_found() {
        let bytes = encode(&(7, "seven")).unwrap();
        for bit in 0..8 * bytes.len() {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode::<(i32, String)>(&damaged, "it").unwrap_err().message, "it is damaged");
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let mut bytes = encode(&7).unwrap();
        assert_eq!(decode::<i32>(&bytes, "the catalog"), Ok(7));
        bytes[0] += 1;
        bytes.truncate(2);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        let refusal = decode::<i32>(&bytes, "the catalog").unwrap_err();
        assert!(refusal.message.starts_with("the catalog has format version 2"));
    }
}
