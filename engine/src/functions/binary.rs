//! Binary strings: their parts, their hashes, and turning them into text and back.

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use staddle_catalog::SqlType::{Bytea, Int4, Text};
use staddle_catalog::{Error, Result, bail, error};

use super::kernel::rowwise;
use super::strings::fits;
use super::{Builtin, builtin};
use crate::values::bytea;

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
/// What fills one line of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

pub(super) fn all() -> Vec<Builtin> {
    let unary = |name, kernel| builtin(name, &[Bytea], Bytea, kernel);
    vec![
        unary("sha224", rowwise!(|bytes: &[u8]| Sha224::digest(bytes).to_vec())),
        unary("sha256", rowwise!(|bytes: &[u8]| Sha256::digest(bytes).to_vec())),
        unary("sha384", rowwise!(|bytes: &[u8]| Sha384::digest(bytes).to_vec())),
        unary("sha512", rowwise!(|bytes: &[u8]| Sha512::digest(bytes).to_vec())),
        builtin("encode", &[Bytea, Text], Text, rowwise!(|bytes: &[u8], format: &str| encode(bytes, format)?)),
        builtin("decode", &[Text, Text], Bytea, rowwise!(|text: &str, format: &str| decode(text, format)?)),
        builtin("convert_to", &[Text, Text], Bytea, rowwise!(|text: &str, name: &str| convert_to(text, name)?)),
        builtin("convert_from", &[Bytea, Text], Text, rowwise!(|bytes: &[u8], name: &str| convert_from(bytes, name)?)),
        builtin("bit_length", &[Bytea], Int4, rowwise!(|bytes: &[u8]| (bytes.len() as i32).saturating_mul(8))),
        builtin("substr", &[Bytea, Int4], Bytea, rowwise!(|bytes: &[u8], start: i32| between(bytes, start, i64::MAX))),
        builtin(
            "substr",
            &[Bytea, Int4, Int4],
            Bytea,
            rowwise!(|bytes: &[u8], start: i32, count: i32| {
                if count < 0 {
                    bail!(SubstringError, "negative substring length not allowed");
                }
                between(bytes, start, i64::from(start) + i64::from(count))
            }),
        ),
        builtin(
            "strpos",
            &[Bytea, Bytea],
            Int4,
            rowwise!(|bytes: &[u8], part: &[u8]| memchr::memmem::find(bytes, part).map_or(0, |at| at as i32 + 1)),
        ),
        builtin(
            "get_byte",
            &[Bytea, Int4],
            Int4,
            rowwise!(|bytes: &[u8], index: i32| i32::from(bytes[checked_index(bytes, index)?])),
        ),
        builtin(
            "set_byte",
            &[Bytea, Int4, Int4],
            Bytea,
            rowwise!(|bytes: &[u8], index: i32, value: i32| {
                let mut changed = bytes.to_vec();
                changed[checked_index(bytes, index)?] = value as u8;
                changed
            }),
        ),
    ]
}

/// From `start` up to but without `end`, both counted from 1.
fn between(bytes: &[u8], start: i32, end: i64) -> Vec<u8> {
    let offset = |position: i64| (position - 1).clamp(0, bytes.len() as i64) as usize;
    bytes[offset(start.into())..offset(end)].to_vec()
}

fn checked_index(bytes: &[u8], index: i32) -> Result<usize> {
    let valid = usize::try_from(index).ok().filter(|&index| index < bytes.len());
    valid.ok_or_else(|| error!(ArraySubscriptError, "index {index} out of valid range, 0..{}", bytes.len() as i64 - 1))
}

fn unknown_format(format: &str) -> Error {
    error!(InvalidParameterValue, "unrecognized encoding: \"{format}\"").hint("Use base64, hex or escape.")
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    fits(bytes.len())?;
    let mut text = String::new();
    match format.to_ascii_lowercase().as_str() {
        "hex" => text = hex::encode(bytes),
        "base64" => {
            for line in bytes.chunks(BASE64_LINE_BYTES) {
                BASE64.encode_string(line, &mut text);
                text.extend((line.len() == BASE64_LINE_BYTES).then_some('\n'));
            }
        }
        "escape" => {
            for &byte in bytes {
                match byte {
                    b'\\' => text.push_str("\\\\"),
                    0 | 128.. => text.push_str(&format!("\\{byte:03o}")),
                    _ => text.push(char::from(byte)),
                }
            }
        }
        _ => return Err(unknown_format(format)),
    }
    fits(text.len()).map(|()| text)
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    let packed = || bytea::without_space(text);
    let invalid = |cause: String| error!(InvalidParameterValue, "invalid {format} data").detail(cause);
    match format.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(packed()).map_err(|cause| invalid(cause.to_string())),
        "base64" => BASE64.decode(packed()).map_err(|cause| invalid(cause.to_string())),
        "escape" => bytea::unescape(text)
            .ok_or_else(|| error!(InvalidTextRepresentation, "invalid input syntax for type bytea")),
        _ => Err(unknown_format(format)),
    }
}

enum Encoding {
    Utf8,
    Latin1,
}

impl Encoding {
    fn parse(name: &str) -> Result<Self> {
        match name.replace(['-', '_'], "").to_ascii_lowercase().as_str() {
            "utf8" | "unicode" => Ok(Self::Utf8),
            "latin1" | "iso88591" => Ok(Self::Latin1),
            _ => Err(error!(InvalidParameterValue, "invalid encoding name \"{name}\"").hint("Use UTF8 or LATIN1.")),
        }
    }
}

fn convert_to(text: &str, encoding: &str) -> Result<Vec<u8>> {
    let narrow = |next: char| {
        u8::try_from(next)
            .map_err(|_| error!(UntranslatableCharacter, "character \"{next}\" has no equivalent in \"LATIN1\""))
    };
    match Encoding::parse(encoding)? {
        Encoding::Utf8 => Ok(text.as_bytes().to_vec()),
        Encoding::Latin1 => text.chars().map(narrow).collect(),
    }
}

fn convert_from(bytes: &[u8], encoding: &str) -> Result<String> {
    let text: Option<String> = match Encoding::parse(encoding)? {
        Encoding::Utf8 => String::from_utf8(bytes.to_vec()).ok(),
        Encoding::Latin1 => Some(bytes.iter().copied().map(char::from).collect()),
    };
    let Some(text) = text.filter(|text| !text.contains('\0')) else {
        bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"{encoding}\"");
    };
    fits(text.len()).map(|()| text)
}
