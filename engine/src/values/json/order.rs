//! PostgreSQL's order of values: null, strings, numbers, booleans, arrays, objects. Of two arrays or two
//! objects the one with fewer items comes first, and then the items decide.

use std::cmp::Ordering;

use super::Json;

impl Json<'_> {
    /// `None` unless both are scalars of one type.
    pub fn compare_scalar(&self, other: &Json<'_>) -> Option<Ordering> {
        match (self, other) {
            (Json::Null, Json::Null) => Some(Ordering::Equal),
            (Json::Bool(left), Json::Bool(right)) => Some(left.cmp(right)),
            (Json::Number(left), Json::Number(right)) => Some(left.rank().cmp(&right.rank())),
            (Json::String(left), Json::String(right)) => Some(str::cmp(left, right)),
            _ => None,
        }
    }
}

pub(super) fn write_key(json: &Json<'_>, out: &mut Vec<u8>) {
    // PostgreSQL keeps a lone scalar in an array of one, so an empty array comes even before null.
    if json.is_array() && json.count() == 0 {
        out.push(0);
    } else {
        write_value(json, out);
    }
}

/// No value's bytes start with another's, so items need nothing between them.
fn write_value(json: &Json<'_>, out: &mut Vec<u8>) {
    match json {
        Json::Null => out.push(1),
        Json::String(string) => {
            out.push(2);
            write_string(string, out);
        }
        Json::Number(number) => {
            let (place, digits) = number.rank();
            out.push(3);
            out.extend((place ^ i16::MIN).to_be_bytes());
            out.extend((digits ^ i128::MIN).to_be_bytes());
        }
        Json::Bool(value) => out.extend([4, u8::from(*value)]),
        Json::Array(_) | Json::Object(_) => {
            out.push(if json.is_array() { 5 } else { 6 });
            out.extend((json.count() as u32).to_be_bytes());
            for element in json.elements() {
                write_value(&element, out);
            }
            for (key, value) in json.ordered_members() {
                write_string(key, out);
                write_value(&value, out);
            }
        }
    }
}

/// A string never holds a zero byte.
fn write_string(string: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(string.as_bytes());
    out.push(0);
}
