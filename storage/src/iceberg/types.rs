//! Iceberg's types beside SQL's.

use serde_json::{Value, json};
use staddle_catalog::{Numeric, NumericStyle, SqlType};

const NAMED: [(&str, SqlType); 12] = [
    ("boolean", SqlType::Bool),
    ("int", SqlType::Int4),
    ("long", SqlType::Int8),
    ("float", SqlType::Float4),
    ("double", SqlType::Float8),
    ("date", SqlType::Date),
    ("time", SqlType::Time),
    ("timestamp", SqlType::Timestamp),
    ("timestamptz", SqlType::TimestampTz),
    ("string", SqlType::Text),
    ("uuid", SqlType::Uuid),
    ("binary", SqlType::Bytea),
];

/// Structs, maps and lists of lists have no equal.
pub(super) fn sql_type(described: &Value) -> Option<SqlType> {
    if described["type"] == "list" {
        return primitive(described["element"].as_str()?).map(SqlType::array);
    }
    primitive(described.as_str()?)
}

fn primitive(name: &str) -> Option<SqlType> {
    if let Some(digits) = name.strip_prefix("decimal(") {
        let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
        let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        let fits = (scale.max(1)..=Numeric::MAX_PRECISION).contains(&precision);
        return fits.then_some(SqlType::Numeric(Numeric { precision, scale, style: NumericStyle::Declared }));
    }
    let name = if name.starts_with("fixed[") { "binary" } else { name };
    NAMED.into_iter().find(|(known, _)| *known == name).map(|(_, sql_type)| sql_type)
}

/// Whether a file's column of type `stored` can be a table's column of type `wanted`, with no value changed.
pub(super) fn is_promotion(stored: SqlType, wanted: SqlType) -> bool {
    use SqlType::*;
    match (stored, wanted) {
        (Int2 | Int4, Int4 | Int8) | (Float4, Float8) => true,
        (Numeric(stored), Numeric(wanted)) => stored.scale == wanted.scale && stored.precision <= wanted.precision,
        // Files made outside Iceberg do not always say which of these they hold.
        (Timestamp | TimestampTz, Timestamp | TimestampTz) | (Text | Bytea | Uuid, Text | Bytea | Uuid) => true,
        (Array(stored), Array(wanted)) => is_promotion(stored.sql_type(), wanted.sql_type()),
        _ => stored == wanted,
    }
}

/// The type that an export holds values of `sql_type` as.
pub(crate) fn exported(sql_type: SqlType) -> SqlType {
    match sql_type {
        SqlType::Int2 => SqlType::Int4,
        SqlType::Oid(_) => SqlType::Int8,
        SqlType::Numeric(_) => sql_type,
        SqlType::Array(element) => exported(element.sql_type()).array(),
        _ if NAMED.iter().any(|(_, known)| *known == sql_type) => sql_type,
        _ => SqlType::Text,
    }
}

/// The field ids that an export gives to one of its columns, and to the elements if that is an array.
pub(crate) fn field_ids(position: usize, columns: usize) -> (usize, usize) {
    (position + 1, columns + position + 1)
}

/// An exported type as a schema spells it.
pub(super) fn describe(sql_type: SqlType, element_id: usize) -> Value {
    match exported(sql_type) {
        SqlType::Numeric(Numeric { precision, scale, .. }) => json!(format!("decimal({precision}, {scale})")),
        SqlType::Array(element) => {
            let element = describe(element.sql_type(), element_id);
            json!({"type": "list", "element-id": element_id, "element": element, "element-required": false})
        }
        plain => json!(NAMED.iter().find(|(_, known)| *known == plain).map(|(name, _)| *name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_exported_type_is_read_back() {
        for original in SqlType::ALL.into_iter().flat_map(|plain| [plain, plain.array()]) {
            assert_eq!(sql_type(&describe(original, 2)).map(SqlType::base), Some(exported(original).base()));
        }
    }

    #[test]
    fn a_decimal_that_sql_cannot_hold_has_no_type() {
        for name in ["decimal(39, 0)", "decimal(2, 3)", "decimal(0, 0)", "decimal(5, -1)", "decimal(5)"] {
            assert_eq!(primitive(name), None, "{name}");
        }
    }
}
