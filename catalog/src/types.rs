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
    /// Also `json` and `variant`. Held as a Parquet Variant's metadata followed by its value.
    Jsonb,
    /// Held as a `bigint`.
    Oid(OidKind),
    /// Of one dimension, counted from 1.
    Array(Element),
    /// A row, held as its text. The number says which of its statement's kinds of row. No column has this type.
    Record(u32),
    /// `int2vector` or `oidvector`: a list that counts from 0, held as its text. Only `pg_catalog` has them.
    Vector {
        of_oids: bool,
    },
}

/// What an OID identifies, if it is read and printed as a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OidKind {
    Plain,
    Class,
    Type,
    Namespace,
    Procedure,
}

/// Any type but an array, in a form that lets [`SqlType`] hold it without a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Element {
    oid: u32,
    numeric: Option<Numeric>,
    length: Option<u32>,
}

impl Element {
    pub fn sql_type(self) -> SqlType {
        match (SqlType::from_oid(self.oid).unwrap_or(SqlType::Text), self.numeric) {
            (_, Some(numeric)) => SqlType::Numeric(numeric),
            (SqlType::Varchar(_), _) => SqlType::Varchar(self.length),
            (SqlType::Char(_), _) => SqlType::Char(self.length),
            (plain, _) => plain,
        }
    }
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

    pub const OID: Self = Self::Oid(OidKind::Plain);

    /// Every type but the arrays, without modifiers.
    pub const ALL: [Self; 23] = [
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
        Self::Jsonb,
        Self::OID,
        Self::Oid(OidKind::Class),
        Self::Oid(OidKind::Type),
        Self::Oid(OidKind::Namespace),
        Self::Oid(OidKind::Procedure),
    ];

    /// OID, the OID of its array, size in bytes (-1 if it varies), internal name and SQL name.
    /// An array has the names of its element.
    fn facts(self) -> (u32, u32, i16, &'static str, &'static str) {
        match self {
            Self::Bool => (16, 1000, 1, "bool", "boolean"),
            Self::Int2 => (21, 1005, 2, "int2", "smallint"),
            Self::Int4 => (23, 1007, 4, "int4", "integer"),
            Self::Int8 => (20, 1016, 8, "int8", "bigint"),
            Self::Float4 => (700, 1021, 4, "float4", "real"),
            Self::Float8 => (701, 1022, 8, "float8", "double precision"),
            Self::Numeric(_) => (1700, 1231, -1, "numeric", "numeric"),
            Self::Text => (25, 1009, -1, "text", "text"),
            Self::Varchar(_) => (1043, 1015, -1, "varchar", "character varying"),
            Self::Char(_) => (1042, 1014, -1, "bpchar", "character"),
            Self::Bytea => (17, 1001, -1, "bytea", "bytea"),
            Self::Date => (1082, 1182, 4, "date", "date"),
            Self::Time => (1083, 1183, 8, "time", "time without time zone"),
            Self::Timestamp => (1114, 1115, 8, "timestamp", "timestamp without time zone"),
            Self::TimestampTz => (1184, 1185, 8, "timestamptz", "timestamp with time zone"),
            Self::Interval => (1186, 1187, 16, "interval", "interval"),
            Self::Uuid => (2950, 2951, 16, "uuid", "uuid"),
            Self::Jsonb => (3802, 3807, -1, "jsonb", "jsonb"),
            Self::Oid(OidKind::Plain) => (26, 1028, 4, "oid", "oid"),
            Self::Oid(OidKind::Class) => (2205, 2210, 4, "regclass", "regclass"),
            Self::Oid(OidKind::Type) => (2206, 2211, 4, "regtype", "regtype"),
            Self::Oid(OidKind::Namespace) => (4089, 4090, 4, "regnamespace", "regnamespace"),
            Self::Oid(OidKind::Procedure) => (24, 1008, 4, "regproc", "regproc"),
            Self::Record(_) => (2249, 2287, -1, "record", "record"),
            Self::Vector { of_oids: false } => (22, 1006, -1, "int2vector", "int2vector"),
            Self::Vector { of_oids: true } => (30, 1013, -1, "oidvector", "oidvector"),
            Self::Array(element) => {
                let (_, oid, _, internal_name, name) = element.sql_type().facts();
                (oid, 0, -1, internal_name, name)
            }
        }
    }

    pub fn oid(self) -> u32 {
        self.facts().0
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        let element = || Self::ALL.into_iter().find(|candidate| candidate.facts().1 == oid);
        Self::ALL.into_iter().find(|candidate| candidate.oid() == oid).or_else(|| element().map(Self::array))
    }

    /// The type without its modifiers.
    pub fn base(self) -> Self {
        Self::from_oid(self.oid()).unwrap_or(self)
    }

    /// The array of this type. As in PostgreSQL, that of an array is itself.
    pub fn array(self) -> Self {
        let (oid, numeric, length) = match self {
            Self::Array(_) => return self,
            Self::Record(_) | Self::Vector { .. } => (Self::Text.oid(), None, None),
            Self::Numeric(numeric) => (0, Some(numeric), None),
            Self::Varchar(length) | Self::Char(length) => (self.oid(), None, length),
            _ => (self.oid(), None, None),
        };
        Self::Array(Element { oid, numeric, length })
    }

    pub fn element(self) -> Option<Self> {
        if let Self::Array(element) = self { Some(element.sql_type()) } else { None }
    }

    pub fn size_bytes(self) -> i16 {
        self.facts().2
    }

    /// Such as `int4`, also for an array of them.
    pub fn internal_name(self) -> &'static str {
        self.facts().3
    }

    /// Such as `integer` or `text[]`; without modifiers.
    pub fn name(self) -> String {
        format!("{}{}", self.facts().4, if self.element().is_some() { "[]" } else { "" })
    }

    pub fn modifier(self) -> i32 {
        match self {
            Self::Numeric(Numeric { precision, scale, style: NumericStyle::Declared }) => {
                (i32::from(precision) << 16 | i32::from(scale)) + MODIFIER_OFFSET
            }
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => length as i32 + MODIFIER_OFFSET,
            Self::Array(element) => element.sql_type().modifier(),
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
        if let Some(element) = self.element() {
            return write!(f, "{element}[]");
        }
        f.write_str(&self.name())?;
        match self {
            Self::Numeric(Numeric { precision, scale, style: NumericStyle::Declared }) => {
                write!(f, "({precision},{scale})")
            }
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => write!(f, "({length})"),
            _ => Ok(()),
        }
    }
}
