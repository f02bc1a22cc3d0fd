//! Reading a value where it lies.

use std::borrow::Cow;

use parquet_variant::{Variant, VariantList, VariantMetadata, VariantObject};

use super::{Number, text};
use crate::values::decimal::Decimal;

/// A value whose elements or members are not decoded yet.
#[derive(Clone)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(Number),
    String(&'a str),
    Array(VariantList<'a, 'a>),
    Object(VariantObject<'a, 'a>),
}

/// Where `index` falls among `length` elements. A negative one counts from the end.
pub fn position(index: i32, length: usize) -> Option<usize> {
    let distance = index.unsigned_abs() as usize;
    if index < 0 { length.checked_sub(distance) } else { (distance < length).then_some(distance) }
}

impl<'a> Json<'a> {
    pub fn read(bytes: &'a [u8]) -> Self {
        // What lies under a NULL in a column.
        if bytes.is_empty() {
            return Self::Null;
        }
        let metadata = VariantMetadata::new(bytes);
        let value = &bytes[metadata.size()..];
        Self::of(Variant::new_with_metadata(metadata, value))
    }

    /// The value that `value`, a part of the document `bytes`, starts with.
    pub(super) fn within(bytes: &'a [u8], value: &'a [u8]) -> Self {
        Self::of(Variant::new_with_metadata(VariantMetadata::new(bytes), value))
    }

    fn of(variant: Variant<'a, 'a>) -> Self {
        let exact = |digits: i128, scale: u8| Self::Number(Number::Exact(Decimal { digits, scale }));
        match variant {
            Variant::BooleanTrue => Self::Bool(true),
            Variant::BooleanFalse => Self::Bool(false),
            Variant::Int8(value) => exact(value.into(), 0),
            Variant::Int16(value) => exact(value.into(), 0),
            Variant::Int32(value) => exact(value.into(), 0),
            Variant::Int64(value) => exact(value.into(), 0),
            Variant::Decimal4(value) => exact(value.integer().into(), value.scale()),
            Variant::Decimal8(value) => exact(value.integer().into(), value.scale()),
            Variant::Decimal16(value) => exact(value.integer(), value.scale()),
            Variant::Double(value) => Self::Number(Number::Double(value)),
            Variant::String(string) => Self::String(string),
            Variant::ShortString(string) => Self::String(string.as_str()),
            Variant::List(list) => Self::Array(list),
            Variant::Object(object) => Self::Object(object),
            // Dates and the other types that JSON lacks are never written.
            _ => Self::Null,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    pub fn as_str(&self) -> Option<&'a str> {
        if let Self::String(string) = self { Some(*string) } else { None }
    }

    /// The number of elements or members.
    pub fn count(&self) -> usize {
        match self {
            Self::Array(list) => list.len(),
            Self::Object(object) => object.len(),
            _ => 0,
        }
    }

    /// Roughly, and without the keys.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::String(string) => string.len(),
            Self::Array(list) => list.value.len(),
            Self::Object(object) => object.value.len(),
            _ => 1,
        }
    }

    /// A negative index counts from the end.
    pub fn element(&self, index: i32) -> Option<Self> {
        let Self::Array(list) = self else { return None };
        list.get(position(index, list.len())?).map(Self::of)
    }

    pub fn member(&self, key: &str) -> Option<Self> {
        let Self::Object(object) = self else { return None };
        object.get(key).map(Self::of)
    }

    /// Empty unless this is an array.
    pub fn elements(&self) -> impl Iterator<Item = Json<'a>> {
        let list = if let Self::Array(list) = self { Some(list) } else { None };
        list.into_iter().flat_map(|list| list.iter()).map(Self::of)
    }

    /// In the order of the keys' bytes. Empty unless this is an object.
    pub fn members(&self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        let object = if let Self::Object(object) = self { Some(object) } else { None };
        object.into_iter().flat_map(|object| object.iter()).map(|(key, value)| (key, Self::of(value)))
    }

    /// In PostgreSQL's order, which puts shorter keys first.
    pub fn ordered_members(&self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        let mut members: Vec<_> = self.members().collect();
        members.sort_by_key(|(key, _)| key.len());
        members.into_iter()
    }

    /// As `->>` gives it: a string has no quotes, and null is NULL.
    pub fn to_text(&self) -> Option<Cow<'a, str>> {
        match self {
            Self::Null => None,
            Self::String(string) => Some(Cow::Borrowed(*string)),
            _ => {
                let mut out = Vec::new();
                text::write(self, None, &mut out);
                Some(Cow::Owned(String::from_utf8_lossy(&out).into_owned()))
            }
        }
    }
}
