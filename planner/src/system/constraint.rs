//! A table's constraints and indexes: their OIDs, their columns and the SQL that would make them.

use staddle_catalog::{Column, ColumnId, Constraint, Key, KeyKind, ObjectId, Rule, Table};
use staddle_engine::functions::lookup::split_name;

use super::class::{Body, Class};
use super::{Namespace, System, derived_oid};
use crate::parse::columns_named;
use crate::quote_identifier;

/// Each table has a range of this many OIDs. Hashes alone would collide among a few thousand tables.
const SLOTS: u32 = 256;

/// A key is both a constraint and an index, with the same OID as each.
#[derive(Clone, Copy)]
pub struct TableConstraint<'a> {
    pub oid: ObjectId,
    pub name: &'a str,
    pub schema: Namespace<'a>,
    pub table_oid: ObjectId,
    pub table_name: &'a str,
    pub constraint: &'a Constraint,
    table: &'a Table,
}

/// What a foreign key points to.
pub struct Reference<'a> {
    pub table: Class<'a>,
    pub columns: &'a [ColumnId],
    /// The key on those columns, if there is one.
    pub key: Option<TableConstraint<'a>>,
}

fn free_oid(table: ObjectId, name: &str, earlier: &[TableConstraint<'_>]) -> ObjectId {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let mut slots = (0..SLOTS).map(|step| derived_oid(table.wrapping_mul(SLOTS) + hash.wrapping_add(step) % SLOTS));
    slots.find(|oid| earlier.iter().all(|other| other.oid != *oid)).unwrap_or(derived_oid(hash ^ table))
}

/// Quoted, and separated by commas.
pub fn column_list(table: &Table, ids: &[ColumnId]) -> String {
    let names: Vec<String> = table.positions(ids).iter().map(|at| quote_identifier(&table.columns[*at].name)).collect();
    names.join(", ")
}

impl<'a> Class<'a> {
    pub fn constraints(&self) -> Vec<TableConstraint<'a>> {
        let Some(table) = self.table() else { return Vec::new() };
        let (schema, table_oid, table_name) = (self.schema, self.oid, self.name);
        let mut found: Vec<TableConstraint<'a>> = Vec::new();
        for constraint in &table.constraints {
            let (oid, name) = (free_oid(table_oid, &constraint.name, &found), constraint.name.as_str());
            found.push(TableConstraint { oid, name, schema, table_oid, table_name, constraint, table });
        }
        found
    }
}

impl<'a> TableConstraint<'a> {
    pub fn key(&self) -> Option<&'a Key> {
        if let Rule::Key(key) = &self.constraint.rule { Some(key) } else { None }
    }

    pub fn check(&self) -> Option<&'a str> {
        if let Rule::Check(condition) = &self.constraint.rule { Some(condition.as_str()) } else { None }
    }

    /// As `contype` has it. An index that is not also a constraint has none.
    pub fn kind(&self) -> Option<&'static str> {
        match &self.constraint.rule {
            Rule::Check(_) => Some("c"),
            Rule::Foreign { .. } => Some("f"),
            Rule::Key(Key { kind: KeyKind::Primary, .. }) => Some("p"),
            Rule::Key(Key { kind: KeyKind::Unique, .. }) => Some("u"),
            Rule::Key(_) | Rule::Index(_) => None,
        }
    }

    pub fn index(&self) -> Option<Class<'a>> {
        let class = Class { oid: self.oid, name: self.name, schema: self.schema, body: Body::Index(*self) };
        (!self.parts().is_empty()).then_some(class)
    }

    fn parts(&self) -> &'a [String] {
        match &self.constraint.rule {
            Rule::Key(key) => key.parts.as_slice(),
            Rule::Index(parts) => parts.as_slice(),
            Rule::Check(_) | Rule::Foreign { .. } => &[],
        }
    }

    /// For each part of an index its column, or `None` if it is an expression.
    pub fn columns(&self) -> Vec<Option<&'a Column>> {
        let table = self.table;
        let column = |part: &String| match split_name(part).as_deref() {
            Some([name]) => table.column(name),
            _ => None,
        };
        self.parts().iter().map(column).collect()
    }

    /// Each part of an index, as SQL.
    pub fn written_parts(&self) -> Vec<String> {
        let parts = self.columns().into_iter().zip(self.parts());
        parts
            .map(|(column, part)| column.map_or_else(|| part.clone(), |column| quote_identifier(&column.name)))
            .collect()
    }

    /// The parts of an index that are not columns.
    pub fn expressions(&self) -> Option<String> {
        let parts = self.columns().into_iter().zip(self.parts());
        let texts: Vec<&str> = parts.filter(|(column, _)| column.is_none()).map(|(_, part)| part.as_str()).collect();
        (!texts.is_empty()).then(|| texts.join(", "))
    }

    /// The columns of its own table that it constrains.
    pub fn constrained(&self) -> Vec<&'a Column> {
        let table = self.table;
        match &self.constraint.rule {
            Rule::Check(text) => {
                columns_named(text).unwrap_or_default().iter().filter_map(|name| table.column(name)).collect()
            }
            Rule::Foreign { columns, .. } => table.positions(columns).iter().map(|at| &table.columns[*at]).collect(),
            Rule::Key(_) | Rule::Index(_) => self.columns().into_iter().flatten().collect(),
        }
    }

    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.constrained().iter().map(|column| column.id).collect()
    }

    fn nulls_clause(&self) -> &'static str {
        if self.key().is_some_and(|key| !key.nulls_are_distinct) { " NULLS NOT DISTINCT" } else { "" }
    }
}

impl<'a> System<'a> {
    /// All of them, or `only` the one with that OID. A foreign key to a table that is gone is left out.
    pub(super) fn constraints(&self, only: Option<ObjectId>) -> Vec<TableConstraint<'a>> {
        let mut found: Vec<TableConstraint<'a>> = self.objects().iter().flat_map(Class::constraints).collect();
        found.retain(|each| only.is_none_or(|oid| oid == each.oid));
        found.retain(|each| match each.constraint.rule {
            Rule::Foreign { table, .. } => self.catalog.get(table).is_some(),
            _ => true,
        });
        found
    }

    pub(super) fn reference(&self, foreign: &TableConstraint<'a>) -> Option<Reference<'a>> {
        let constraint: &'a Constraint = foreign.constraint;
        let Rule::Foreign { table, referenced, .. } = &constraint.rule else { return None };
        let table = self.class_of(*table)?;
        let key = table.constraints().into_iter().filter(|other| other.key().is_some()).find(|key| {
            let ids = key.column_ids();
            ids.len() == referenced.len() && ids.iter().all(|id| referenced.contains(id))
        });
        Some(Reference { table, columns: referenced, key })
    }

    pub(super) fn constraint_sql(&self, each: &TableConstraint<'a>, is_pretty: bool) -> Option<String> {
        let sql = match each.kind()? {
            "c" if is_pretty => format!("CHECK ({})", each.check()?),
            "c" => format!("CHECK (({}))", each.check()?),
            "p" => format!("PRIMARY KEY ({})", each.written_parts().join(", ")),
            "u" => format!("UNIQUE{} ({})", each.nulls_clause(), each.written_parts().join(", ")),
            _ => {
                let target = self.reference(each)?;
                let (from, to) =
                    (column_list(each.table, &each.column_ids()), column_list(target.table.table()?, target.columns));
                // None is ever enforced, and tools that parse this text do not expect it said.
                return Some(format!("FOREIGN KEY ({from}) REFERENCES {}({to})", self.short_name(&target.table)));
            }
        };
        Some(if each.constraint.is_enforced { sql } else { sql + " NOT ENFORCED" })
    }

    /// psql and SQLAlchemy expect an access method, so every index is a `btree`.
    pub(super) fn index_sql(&self, each: &TableConstraint<'a>, is_pretty: bool) -> Option<String> {
        let (name, table) = (quote_identifier(each.index()?.name), self.class_of(each.table_oid)?);
        let table = if is_pretty { self.short_name(&table) } else { table.qualified_name() };
        let unique = if each.key().is_some() { "UNIQUE " } else { "" };
        let condition = match each.key().and_then(|key| key.condition.as_deref()) {
            Some(condition) if is_pretty => format!(" WHERE {condition}"),
            Some(condition) => format!(" WHERE ({condition})"),
            None => String::new(),
        };
        let (parts, nulls) = (each.written_parts().join(", "), each.nulls_clause());
        Some(format!("CREATE {unique}INDEX {name} ON {table} USING btree ({parts}){nulls}{condition}"))
    }
}
