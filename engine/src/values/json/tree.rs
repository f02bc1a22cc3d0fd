//! A value decoded in full.

use std::borrow::Cow;

use staddle_catalog::Result;

use super::{Json, Number, with_encoder};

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
        with_encoder(|encoder| encoder.tree(self).map(<[u8]>::to_vec))
    }
}
