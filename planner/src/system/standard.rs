//! `information_schema`. It leaves out materialized views, indexes, other sessions' temporary objects, and
//! what the user has no privilege on.

use staddle_catalog::{Column, NumericStyle, SqlType};

use super::class::{Attribute, Class};
use super::constraint::TableConstraint;
use super::relation::{Rows, SystemRelation, relation};
use super::{Namespace, System};

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(13348, "information_schema_catalog_name", "catalog_name=$database", |_, rows| rows.add(&[])),
        relation(
            13371,
            "character_sets",
            "character_set_catalog=null character_set_schema=null character_set_name=UTF8 character_repertoire=UCS
             form_of_use=UTF8 default_collate_catalog=$database default_collate_schema=null default_collate_name=null",
            |_, rows| rows.add(&[]),
        ),
        relation(
            13502,
            "schemata",
            "catalog_name=$database schema_name schema_owner default_character_set_catalog=null
             default_character_set_schema=null default_character_set_name=null sql_path=null",
            |system, rows| {
                for schema in system.namespaces() {
                    let object = system.catalog.get(schema.oid).map(AsRef::as_ref);
                    if object.is_none_or(|object| system.is_open(object)) {
                        rows.add(&[&schema.name, &system.owner(object).1]);
                    }
                }
            },
        ),
        relation(
            13545,
            "tables",
            "table_catalog=$database table_schema table_name table_type self_referencing_column_name=null
             reference_generation=null user_defined_type_catalog=null user_defined_type_schema=null
             user_defined_type_name=null is_insertable_into is_typed=NO commit_action=null",
            tables,
        ),
        relation(
            13416,
            "columns",
            "table_catalog=$database table_schema table_name column_name ordinal_position:int4 column_default
             is_nullable data_type character_maximum_length:int4 character_octet_length:int4 numeric_precision:int4
             numeric_precision_radix:int4 numeric_scale:int4 datetime_precision:int4 interval_type=null
             interval_precision:int4=null character_set_catalog=null character_set_schema=null character_set_name=null
             collation_catalog=null collation_schema=null collation_name=null domain_catalog=null domain_schema=null
             domain_name=null udt_catalog=$database udt_schema=pg_catalog udt_name scope_catalog=null scope_schema=null
             scope_name=null maximum_cardinality:int4=null dtd_identifier is_self_referencing=NO is_identity
             identity_generation identity_start identity_increment identity_maximum identity_minimum identity_cycle
             is_generated generation_expression is_updatable",
            columns,
        ),
        relation(
            13603,
            "views",
            "table_catalog=$database table_schema table_name view_definition check_option=NONE is_updatable=NO
             is_insertable_into=NO is_trigger_updatable=NO is_trigger_deletable=NO is_trigger_insertable_into=NO",
            views,
        ),
        relation(
            13598,
            "view_table_usage",
            "view_catalog=$database view_schema view_name table_catalog table_schema table_name",
            view_tables,
        ),
        relation(
            13506,
            "sequences",
            "sequence_catalog=$database sequence_schema sequence_name data_type numeric_precision:int4
             numeric_precision_radix:int4=2 numeric_scale:int4=0 start_value minimum_value maximum_value increment
             cycle_option",
            sequences,
        ),
        relation(
            13531,
            "table_constraints",
            "constraint_catalog=$database constraint_schema constraint_name table_catalog=$database table_schema
             table_name constraint_type is_deferrable=NO initially_deferred=NO enforced nulls_distinct",
            table_constraints,
        ),
        relation(
            13381,
            "check_constraints",
            "constraint_catalog=$database constraint_schema constraint_name check_clause",
            checks,
        ),
        relation(
            13459,
            "referential_constraints",
            "constraint_catalog=$database constraint_schema constraint_name unique_constraint_catalog=$database
             unique_constraint_schema unique_constraint_name match_option=NONE update_rule delete_rule",
            references,
        ),
        relation(
            13449,
            "key_column_usage",
            "constraint_catalog=$database constraint_schema constraint_name table_catalog=$database table_schema
             table_name column_name ordinal_position:int4 position_in_unique_constraint:int4",
            key_columns,
        ),
        relation(
            13421,
            "constraint_column_usage",
            "table_catalog=$database table_schema table_name column_name constraint_catalog=$database
             constraint_schema constraint_name",
            constraint_columns,
        ),
    ]
}

pub(super) fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

pub(super) fn listed<'a>(system: &System<'a>, kinds: &[&str]) -> Vec<Class<'a>> {
    let mut classes = system.classes(None);
    classes.retain(|class| kinds.contains(&class.kind()) && !system.belongs_to_another_session(class.schema));
    classes.retain(|class| class.object().is_none_or(|object| system.is_open(object)));
    classes
}

fn listed_constraints<'a>(system: &System<'a>) -> Vec<TableConstraint<'a>> {
    let mut constraints = system.constraints(None);
    constraints.retain(|each| each.kind().is_some() && !system.belongs_to_another_session(each.schema));
    constraints
}

fn tables(system: &System<'_>, rows: &mut Rows) {
    for class in listed(system, &["r", "v"]) {
        let kind = match class.kind() {
            _ if class.schema.is_temporary() => "LOCAL TEMPORARY",
            "r" => "BASE TABLE",
            _ => "VIEW",
        };
        rows.add(&[&class.schema.name, &class.name, &kind, &yes_or_no(class.table().is_some())]);
    }
}

/// Precision, radix and scale.
fn digits(sql_type: SqlType) -> [Option<i16>; 3] {
    match sql_type {
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => [Some(sql_type.size_bytes() * 8), Some(2), Some(0)],
        SqlType::Float4 => [Some(24), Some(2), None],
        SqlType::Float8 => [Some(53), Some(2), None],
        SqlType::Numeric(numeric) if numeric.style == NumericStyle::Declared => {
            [Some(i16::from(numeric.precision)), Some(10), Some(i16::from(numeric.scale))]
        }
        SqlType::Numeric(_) => [None, Some(10), None],
        _ => [None; 3],
    }
}

fn second_digits(attribute: &Attribute<'_>) -> Option<u8> {
    match attribute.sql_type {
        SqlType::Date => Some(0),
        SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz | SqlType::Interval => {
            Some(attribute.second_digits().unwrap_or(6))
        }
        _ => None,
    }
}

fn columns(system: &System<'_>, rows: &mut Rows) {
    const MAX_TEXT_BYTES: u32 = 1 << 30;
    const MAX_CHARACTER_BYTES: u32 = 4;
    for class in listed(system, &["r", "v"]) {
        for attribute in class.attributes() {
            let sql_type = attribute.sql_type;
            let (data_type, udt_name) = match sql_type {
                SqlType::Array(_) => ("ARRAY".to_owned(), format!("_{}", sql_type.internal_name())),
                _ => (sql_type.name(), sql_type.internal_name().to_owned()),
            };
            let length = if let SqlType::Varchar(length) | SqlType::Char(length) = sql_type { length } else { None };
            let bytes = length.map_or(MAX_TEXT_BYTES, |length| length * MAX_CHARACTER_BYTES);
            let [precision, radix, scale] = digits(sql_type);
            let identity = attribute.identity();
            let sequence = identity.and_then(|_| system.catalog.get(attribute.column?.sequence?)?.as_sequence());
            rows.add(&[
                &class.schema.name,
                &class.name,
                &attribute.name,
                &attribute.number,
                &attribute.default_text(),
                &yes_or_no(!attribute.is_not_null()),
                &data_type,
                &length,
                &sql_type.is_text().then_some(bytes),
                &precision,
                &radix,
                &scale,
                &second_digits(&attribute),
                &udt_name,
                &attribute.number,
                &yes_or_no(identity.is_some()),
                &identity.map(|always| if always { "ALWAYS" } else { "BY DEFAULT" }),
                &sequence.map(|sequence| sequence.start),
                &sequence.map(|sequence| sequence.increment),
                &sequence.map(|sequence| sequence.max),
                &sequence.map(|sequence| sequence.min),
                &yes_or_no(sequence.is_some_and(|sequence| sequence.cycles)),
                &attribute.generation().map_or("NEVER", |_| "ALWAYS"),
                &attribute.generation(),
                &yes_or_no(attribute.column.is_some()),
            ]);
        }
    }
}

fn views(system: &System<'_>, rows: &mut Rows) {
    for class in listed(system, &["v"]) {
        rows.add(&[&class.schema.name, &class.name, &class.query(system.catalog)]);
    }
}

fn view_tables(system: &System<'_>, rows: &mut Rows) {
    let database_of = |schema: Namespace<'_>| {
        let database = system.catalog.get(schema.oid).and_then(|schema| system.catalog.get(schema.parent));
        database.map(|database| database.name.clone())
    };
    for class in listed(system, &["v"]) {
        let mut sources = class.object().map(|object| object.dependencies()).unwrap_or_default();
        sources.sort_unstable();
        sources.dedup();
        for source in sources.into_iter().filter_map(|id| system.class_of(id)) {
            rows.add(&[
                &class.schema.name,
                &class.name,
                &database_of(source.schema),
                &source.schema.name,
                &source.name,
            ]);
        }
    }
}

fn sequences(system: &System<'_>, rows: &mut Rows) {
    for class in listed(system, &["S"]) {
        let Some(sequence) = class.sequence().filter(|sequence| !system.is_identity(sequence)) else { continue };
        rows.add(&[
            &class.schema.name,
            &class.name,
            &sequence.sql_type.name(),
            &digits(sequence.sql_type)[0],
            &sequence.start,
            &sequence.min,
            &sequence.max,
            &sequence.increment,
            &yes_or_no(sequence.cycles),
        ]);
    }
}

fn table_constraints(system: &System<'_>, rows: &mut Rows) {
    for each in listed_constraints(system) {
        let (kind, is_enforced) = match each.kind() {
            Some("p") => ("PRIMARY KEY", each.constraint.is_enforced),
            Some("u") => ("UNIQUE", each.constraint.is_enforced),
            Some("c") => ("CHECK", each.constraint.is_enforced),
            _ => ("FOREIGN KEY", false),
        };
        let distinct = each.key().filter(|_| kind == "UNIQUE").map(|key| yes_or_no(key.nulls_are_distinct));
        let schema = each.schema.name;
        rows.add(&[&schema, &each.name, &schema, &each.table_name, &kind, &yes_or_no(is_enforced), &distinct]);
    }
}

fn checks(system: &System<'_>, rows: &mut Rows) {
    for each in listed_constraints(system) {
        if let Some(condition) = each.check() {
            rows.add(&[&each.schema.name, &each.name, &format!("({condition})")]);
        }
    }
}

fn references(system: &System<'_>, rows: &mut Rows) {
    for each in listed_constraints(system) {
        if let Some(target) = system.reference(&each) {
            let (schema, name) = target.key.map(|key| (key.schema.name, key.name)).unzip();
            rows.add(&[&each.schema.name, &each.name, &schema, &name, &"NO ACTION", &"NO ACTION"]);
        }
    }
}

fn key_columns(system: &System<'_>, rows: &mut Rows) {
    for each in listed_constraints(system).into_iter().filter(|each| each.check().is_none()) {
        let (schema, target) = (each.schema.name, system.reference(&each));
        for (at, column) in each.constrained().into_iter().enumerate() {
            let in_key = target.as_ref().and_then(|target| {
                let referenced = target.columns.get(at)?;
                Some(target.key?.column_ids().iter().position(|id| id == referenced)? + 1)
            });
            rows.add(&[&schema, &each.name, &schema, &each.table_name, &column.name, &(at + 1), &in_key]);
        }
    }
}

/// For a foreign key, these are the columns that it refers to.
fn constraint_columns(system: &System<'_>, rows: &mut Rows) {
    for each in listed_constraints(system) {
        let (schema, table, columns): (&str, &str, Vec<&Column>) = match system.reference(&each) {
            Some(target) => {
                let all = target.table.table().into_iter().flat_map(|table| &table.columns);
                let referenced = all.filter(|column| target.columns.contains(&column.id)).collect();
                (target.table.schema.name, target.table.name, referenced)
            }
            None => (each.schema.name, each.table_name, each.constrained()),
        };
        for column in columns {
            rows.add(&[&schema, &table, &column.name, &each.schema.name, &each.name]);
        }
    }
}
