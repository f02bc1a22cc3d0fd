//! A value decoded in full, and its encoding.

use std::borrow::Cow;

use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt};
use staddle_catalog::Result;

use super::{Json, NODE_BYTES, Number, check_size, deeper};

pub enum Tree<'a> {
    Null,
    Bool(bool),
    Number(Number),
    String(Cow<'a, str>),
    Array(Vec<Tree<'a>>),
    /// In the order of the keys' bytes, with no key twice.
    Object(Vec<(Cow<'a, str>, Tree<'a>)>),
}

impl<'a> Tree<'a> {
    pub fn read(bytes: &'a [u8]) -> Self {
        Self::of(&Json::read(bytes))
    }

    pub fn of(json: &Json<'a>) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => Self::Number(*number),
            Json::String(string) => Self::String(Cow::Borrowed(*string)),
            Json::Array(_) => Self::Array(json.elements().map(|element| Self::of(&element)).collect()),
            Json::Object(_) => {
                Self::Object(json.members().map(|(key, value)| (Cow::Borrowed(key), Self::of(&value))).collect())
            }
        }
    }

    /// The last of a duplicate key wins.
    pub fn object(mut members: Vec<(Cow<'a, str>, Self)>) -> Self {
        members.reverse();
        members.sort_by(|(left, _), (right, _)| str::cmp(left, right));
        members.dedup_by(|(next, _), (kept, _)| next == kept);
        Self::Object(members)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut keys = Vec::new();
        check_size(self.survey(0, &mut keys)?)?;
        // Sorted, documents of one shape have the same metadata, which compresses to almost nothing.
        keys.sort_unstable();
        keys.dedup();
        let mut builder = VariantBuilder::new().with_field_names(keys);
        self.append_to(&mut builder)?;
        let (mut bytes, value) = builder.finish();
        bytes.extend_from_slice(&value);
        Ok(bytes)
    }

    /// Checks the depth, gathers the keys and estimates the size in bytes.
    fn survey<'t>(&'t self, depth: usize, keys: &mut Vec<&'t str>) -> Result<usize> {
        let mut bytes = NODE_BYTES;
        match self {
            Self::String(string) => bytes += string.len(),
            Self::Array(elements) => {
                let depth = deeper(depth)?;
                for element in elements {
                    bytes += element.survey(depth, keys)?;
                }
            }
            Self::Object(members) => {
                let depth = deeper(depth)?;
                for (key, value) in members {
                    keys.push(key);
                    bytes += key.len() + value.survey(depth, keys)?;
                }
            }
            _ => {}
        }
        Ok(bytes)
    }

    fn append_to(&self, builder: &mut impl VariantBuilderExt) -> Result<()> {
        match self {
            Self::Null => builder.append_value(Variant::Null),
            Self::Bool(value) => builder.append_value(*value),
            Self::Number(number) => builder.append_value(number.to_variant()?),
            Self::String(string) => builder.append_value(&**string),
            Self::Array(elements) => {
                let mut list = builder.new_list();
                for element in elements {
                    element.append_to(&mut list)?;
                }
                list.finish();
            }
            Self::Object(members) => {
                let mut object = builder.new_object();
                for (key, value) in members {
                    value.append_to(&mut ObjectFieldBuilder::new(key, &mut object))?;
                }
                object.finish();
            }
        }
        Ok(())
    }
}
