//! What can be attached to an object of any kind: dependencies and comments.

use staddle_catalog::{ColumnId, Kind, ObjectId};

use super::relation::{Rows, SystemRelation, relation};
use super::{Body, FIRST_DERIVED_OID, System, derived_oid};

/// The relation that lists a kind of object: its OID and its name.
type Listing = (ObjectId, &'static str);

const AUTHID: Listing = (1260, "pg_authid");
const CLASS: Listing = (1259, "pg_class");
const CONSTRAINT: Listing = (2606, "pg_constraint");
const DATABASE: Listing = (1262, "pg_database");
const NAMESPACE: Listing = (2615, "pg_namespace");
const REWRITE: Listing = (2618, "pg_rewrite");

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(
            2608,
            "pg_depend",
            "classid:oid objid:oid objsubid:int4=0 refclassid:oid refobjid:oid refobjsubid:int4 deptype",
            dependencies,
        ),
        relation(2609, "pg_description", "objoid:oid classoid:oid objsubid:int4 description", descriptions),
        relation(2396, "pg_shdescription", "objoid:oid classoid:oid description", shared_descriptions),
    ]
}

/// The kinds are `n`, which blocks a drop, and `a` and `i`, which go with it.
fn dependencies(system: &System<'_>, rows: &mut Rows) {
    let mut add = |from: (Listing, ObjectId), on: (Listing, ObjectId), column: ColumnId, kind: &str| {
        let (((from_listing, _), from), ((on_listing, _), on)) = (from, on);
        rows.add(&[&from_listing, &from, &on_listing, &on, &column, &kind]);
    };
    for class in system.objects() {
        add((CLASS, class.oid), (NAMESPACE, class.schema.oid), 0, "n");
        if let Some(sequence) = class.sequence()
            && let Some((table, column)) = sequence.owner
        {
            add((CLASS, class.oid), (CLASS, table), column, if system.is_identity(sequence) { "i" } else { "a" });
        }
        // It is a view's rule that depends on what the view reads.
        let Some(view) = class.view() else { continue };
        let rule = (REWRITE, derived_oid(class.oid));
        add(rule, (CLASS, class.oid), 0, "i");
        let mut read: Vec<(ObjectId, ColumnId)> = Vec::new();
        for source in &view.sources {
            let before = read.len();
            read.extend(source.columns.iter().filter(|column| column.is_used).map(|column| (source.id, column.id)));
            if read.len() == before {
                read.push((source.id, 0));
            }
        }
        read.sort_unstable();
        read.dedup();
        for (source, column) in read {
            add(rule, (CLASS, source), column, "n");
        }
    }
    for each in system.constraints(None) {
        let from = (if each.kind().is_some() { CONSTRAINT } else { CLASS }, each.oid);
        for column in each.column_ids() {
            add(from, (CLASS, each.table_oid), column, "a");
        }
        if each.kind().is_some() && each.index().is_some() {
            add((CLASS, each.oid), from, 0, "i");
        }
        if let Some(target) = system.reference(&each) {
            for column in target.columns {
                add(from, (CLASS, target.table.oid), *column, "n");
            }
            if let Some(key) = target.key {
                add(from, (CLASS, key.oid), 0, "n");
            }
        }
    }
}

pub struct Comment<'a> {
    pub oid: ObjectId,
    pub listing: Listing,
    /// Zero for the whole object.
    pub column: ColumnId,
    pub text: &'a str,
}

fn comment(oid: ObjectId, listing: Listing, column: ColumnId, text: &Option<String>) -> Option<Comment<'_>> {
    text.as_deref().map(|text| Comment { oid, listing, column, text })
}

impl<'a> System<'a> {
    /// Those in this database: on everything, or at least on `only`.
    pub(super) fn comments(&self, only: Option<ObjectId>) -> Vec<Comment<'a>> {
        let mut found = Vec::new();
        for schema in self.catalog.dependents(self.environment.database) {
            found.extend(comment(schema.id, NAMESPACE, 0, &schema.comment));
        }
        for class in self.classes(only) {
            let Body::Object(object) = class.body else { continue };
            found.extend(comment(class.oid, CLASS, 0, &object.comment));
            for (column, text) in object.as_view().iter().flat_map(|view| &view.column_comments) {
                found.push(Comment { oid: class.oid, listing: CLASS, column: *column, text });
            }
            for column in object.as_table().into_iter().flat_map(|table| &table.columns) {
                found.extend(comment(class.oid, CLASS, column.id, &column.comment));
            }
        }
        if only.is_none_or(|oid| oid >= FIRST_DERIVED_OID) {
            for each in self.constraints(only) {
                let listing = if each.kind().is_some() { CONSTRAINT } else { CLASS };
                found.extend(comment(each.oid, listing, 0, &each.constraint.comment));
            }
        }
        found
    }

    /// Those on databases and roles.
    pub(super) fn shared_comments(&self) -> Vec<Comment<'a>> {
        let mut found = Vec::new();
        for (kind, listing) in [(Kind::Database, DATABASE), (Kind::Role, AUTHID)] {
            found.extend(self.all_of(kind).filter_map(|object| comment(object.id, listing, 0, &object.comment)));
        }
        found
    }
}

fn descriptions(system: &System<'_>, rows: &mut Rows) {
    for each in system.comments(None) {
        rows.add(&[&each.oid, &each.listing.0, &each.column, &each.text]);
    }
}

fn shared_descriptions(system: &System<'_>, rows: &mut Rows) {
    for each in system.shared_comments() {
        rows.add(&[&each.oid, &each.listing.0, &each.text]);
    }
}
