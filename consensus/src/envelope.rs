//! A message between members: checksum, format, the sender's address, then raft-rs's message,
//! which holds the ids of sender and receiver.

use protobuf::Message as _;
use raft::prelude::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::Failure;

const FORMAT_VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = 8;

pub fn seal(sender: &str, message: &Message) -> Result<Vec<u8>, Failure> {
    let mut envelope = vec![0; CHECKSUM_BYTES];
    envelope.push(FORMAT_VERSION);
    envelope.extend(u16::try_from(sender.len())?.to_le_bytes());
    envelope.extend(sender.as_bytes());
    message.write_to_vec(&mut envelope)?;
    let (checksum, body) = envelope.split_at_mut(CHECKSUM_BYTES);
    checksum.copy_from_slice(&xxh3_64(body).to_le_bytes());
    Ok(envelope)
}

/// raft-rs panics on messages that break its rules, so a damaged one must not get past here.
pub fn open(envelope: &[u8]) -> Option<(&str, Message)> {
    let (checksum, body) = envelope.split_first_chunk()?;
    if u64::from_le_bytes(*checksum) != xxh3_64(body) {
        return None;
    }
    let (length, rest) = body.strip_prefix(&[FORMAT_VERSION])?.split_first_chunk()?;
    let (sender, message) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    Some((str::from_utf8(sender).ok()?, Message::parse_from_bytes(message).ok()?))
}
