//! How metadata is stored: a version byte, then MessagePack with named fields.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, error};

pub const VERSION: u8 = 1;

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, value).map_err(Error::internal)?;
    Ok(bytes)
}

/// `what` names the thing being read, for errors.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    match bytes.split_first() {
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
    fn a_newer_format_is_refused_by_name() {
        let mut bytes = encode(&7).unwrap();
        assert_eq!(decode::<i32>(&bytes, "the catalog"), Ok(7));
        bytes[0] += 1;
        let refusal = decode::<i32>(&bytes, "the catalog").unwrap_err();
        assert!(refusal.message.starts_with("the catalog has format version 2"));
    }
}
