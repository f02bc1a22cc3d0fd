//! SQL types, with the names and OIDs that PostgreSQL gives them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SqlType {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric(Numeric),
    Text,
    Varchar(Option<u32>),
    /// Held without its trailing spaces, which are added back on output.
    Char(Option<u32>),
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Numeric {
    /// No value has more digits. Operators rely on this to skip overflow checks.
    pub precision: u8,
    pub scale: u8,
    pub style: NumericStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NumericStyle {
    /// `numeric(p,s)`.
    Declared,
    /// The result of an expression: clients see plain `numeric`, printed with the full scale.
    Computed,
    /// Plain `numeric`, printed without trailing zeros.
    Trimmed,
}

impl Numeric {
    pub const MAX_PRECISION: u8 = 38;
    /// The most digits that always fit in an `i64`.
    pub const MAX_NARROW_PRECISION: u8 = 18;
    pub const BARE: Self = Self { precision: Self::MAX_PRECISION, scale: 9, style: NumericStyle::Trimmed };

    /// Clamps the precision to what can be held.
    pub fn computed(precision: u8, scale: u8) -> Self {
        Self { precision: precision.max(scale).clamp(1, Self::MAX_PRECISION), scale, style: NumericStyle::Computed }
    }

    pub fn integer_digits(self) -> u8 {
        self.precision - self.scale
    }

    pub fn is_narrow(self) -> bool {
        self.precision <= Self::MAX_NARROW_PRECISION
    }
}

/// PostgreSQL adds the size of its length header to every type modifier.
const MODIFIER_OFFSET: i32 = 4;

impl SqlType {
    pub const NUMERIC: Self = Self::Numeric(Numeric::BARE);

    /// Every type, without modifiers.
    pub const ALL: [Self; 17] = [
        Self::Bool,
        Self::Int2,
        Self::Int4,
        Self::Int8,
        Self::Float4,
        Self::Float8,
        Self::NUMERIC,
        Self::Text,
        Self::Varchar(None),
        Self::Char(None),
        Self::Bytea,
        Self::Date,
        Self::Time,
        Self::Timestamp,
        Self::TimestampTz,
        Self::Interval,
        Self::Uuid,
    ];

    /// OID, size in bytes (-1 if it varies), internal name and SQL name.
    fn facts(self) -> (u32, i16, &'static str, &'static str) {
        match self {
            Self::Bool => (16, 1, "bool", "boolean"),
            Self::Int2 => (21, 2, "int2", "smallint"),
            Self::Int4 => (23, 4, "int4", "integer"),
            Self::Int8 => (20, 8, "int8", "bigint"),
            Self::Float4 => (700, 4, "float4", "real"),
            Self::Float8 => (701, 8, "float8", "double precision"),
            Self::Numeric(_) => (1700, -1, "numeric", "numeric"),
            Self::Text => (25, -1, "text", "text"),
            Self::Varchar(_) => (1043, -1, "varchar", "character varying"),
            Self::Char(_) => (1042, -1, "bpchar", "character"),
            Self::Bytea => (17, -1, "bytea", "bytea"),
            Self::Date => (1082, 4, "date", "date"),
            Self::Time => (1083, 8, "time", "time without time zone"),
            Self::Timestamp => (1114, 8, "timestamp", "timestamp without time zone"),
            Self::TimestampTz => (1184, 8, "timestamptz", "timestamp with time zone"),
            Self::Interval => (1186, 16, "interval", "interval"),
            Self::Uuid => (2950, 16, "uuid", "uuid"),
        }
    }

    pub fn oid(self) -> u32 {
        self.facts().0
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|candidate| candidate.oid() == oid)
    }

    pub fn size_bytes(self) -> i16 {
        self.facts().1
    }

    /// Such as `int4`.
    pub fn internal_name(self) -> &'static str {
        self.facts().2
    }

    /// Such as `integer`; without modifiers.
    pub fn name(self) -> &'static str {
        self.facts().3
    }

    pub fn modifier(self) -> i32 {
        match self {
            Self::Numeric(Numeric { precision, scale, style: NumericStyle::Declared }) => {
                (i32::from(precision) << 16 | i32::from(scale)) + MODIFIER_OFFSET
            }
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => length as i32 + MODIFIER_OFFSET,
            _ => -1,
        }
    }

    /// Whether the two differ at most in their modifiers.
    pub fn same_base(self, other: Self) -> bool {
        self.oid() == other.oid()
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_number(self) -> bool {
        self.is_float() || self.as_numeric().is_some()
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Varchar(_) | Self::Char(_))
    }

    /// The numeric type that holds every value of an exact number type.
    pub fn as_numeric(self) -> Option<Numeric> {
        match self {
            Self::Int2 => Some(Numeric::computed(5, 0)),
            Self::Int4 => Some(Numeric::computed(10, 0)),
            Self::Int8 => Some(Numeric::computed(19, 0)),
            Self::Numeric(numeric) => Some(numeric),
            _ => None,
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Numeric(Numeric { precision, scale, style: NumericStyle::Declared }) => {
                write!(f, "({precision},{scale})")
            }
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => write!(f, "({length})"),
            _ => Ok(()),
        }
    }
}
