//! `pg_tables` and its kin, which list relations by name.

use super::System;
use super::relation::{Rows, SystemRelation, relation};

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(12028, "pg_views", "schemaname viewname viewowner definition", views),
        relation(
            12033,
            "pg_tables",
            "schemaname tablename tableowner tablespace=null hasindexes:bool hasrules:bool=f hastriggers:bool=f
             rowsecurity:bool=f",
            tables,
        ),
        relation(
            12038,
            "pg_matviews",
            "schemaname matviewname matviewowner tablespace=null hasindexes:bool ispopulated:bool definition",
            materialized_views,
        ),
        // Nothing is counted. Tools read it for the sizes of tables, and take NULL as unknown.
        relation(
            12146,
            "pg_stat_user_tables",
            "relid:oid schemaname relname seq_scan:int8=null idx_scan:int8=null n_tup_ins:int8=null n_tup_upd:int8=null
             n_tup_del:int8=null n_live_tup:int8=null n_dead_tup:int8=null last_vacuum:timestamptz=null
             last_autovacuum:timestamptz=null last_analyze:timestamptz=null last_autoanalyze:timestamptz=null",
            |system, rows| {
                for class in system.objects().iter().filter(|class| class.table().is_some()) {
                    rows.add(&[&class.oid, &class.schema.name, &class.name]);
                }
            },
        ),
        relation(12043, "pg_indexes", "schemaname tablename indexname tablespace=null indexdef", indexes),
        relation(
            12048,
            "pg_sequences",
            "schemaname sequencename sequenceowner data_type:regtype start_value:int8 min_value:int8
             max_value:int8 increment_by:int8 cycle:bool cache_size:int8=1 last_value:int8",
            sequences,
        ),
    ]
}

fn views(system: &System<'_>, rows: &mut Rows) {
    for class in system.classes(None).iter().filter(|class| class.kind() == "v") {
        rows.add(&[&class.schema.name, &class.name, &system.class_owner(class).1, &class.query(system.catalog)]);
    }
}

fn tables(system: &System<'_>, rows: &mut Rows) {
    for class in system.classes(None).iter().filter(|class| class.kind() == "r") {
        rows.add(&[&class.schema.name, &class.name, &system.class_owner(class).1, &class.has_index()]);
    }
}

fn materialized_views(system: &System<'_>, rows: &mut Rows) {
    for class in system.objects() {
        if let Some(stored) = class.table().filter(|table| table.materializes.is_some()) {
            let is_populated = stored.data.contents.is_some();
            rows.add(&[
                &class.schema.name,
                &class.name,
                &system.class_owner(&class).1,
                &class.has_index(),
                &is_populated,
                &class.query(system.catalog),
            ]);
        }
    }
}

fn indexes(system: &System<'_>, rows: &mut Rows) {
    for each in system.constraints(None) {
        if let Some(sql) = system.index_sql(&each, false) {
            rows.add(&[&each.schema.name, &each.table_name, &each.name, &sql]);
        }
    }
}

fn sequences(system: &System<'_>, rows: &mut Rows) {
    for class in system.objects().iter().filter(|class| !system.belongs_to_another_session(class.schema)) {
        let Some(sequence) = class.sequence() else { continue };
        // As with PostgreSQL's cache, this counts values that have been set aside but not yet drawn.
        let last =
            system.catalog.counter(sequence.counter).filter(|counter| counter.is_used).map(|counter| counter.value);
        rows.add(&[
            &class.schema.name,
            &class.name,
            &system.class_owner(class).1,
            &sequence.sql_type.oid(),
            &sequence.start,
            &sequence.min,
            &sequence.max,
            &sequence.increment,
            &sequence.cycles,
            &last.filter(|_| class.object().is_some_and(|object| system.is_open(object))),
        ]);
    }
}
