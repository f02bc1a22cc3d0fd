//! The relations that describe tables, views, sequences and indexes.

use std::collections::HashSet;

use staddle_catalog::{ColumnId, Distribution, Extent, ObjectId, Rule, SqlType, Table};

use super::constraint::column_list;
use super::relation::{Rows, SystemRelation, relation};
use super::server::{BTREE, HEAP};
use super::types::{alignment, collation, is_by_value, operator_class, storage};
use super::{System, derived_oid};

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(
            1259,
            "pg_class",
            "oid:oid relname relnamespace:oid reltype:oid=0 reloftype:oid=0 relowner:oid relam:oid
             relfilenode:oid=0 reltablespace:oid=0 relpages:int4=0 reltuples:float4=-1 relallvisible:int4=0
             reltoastrelid:oid=0 relhasindex:bool relisshared:bool=f relpersistence relkind relnatts:int2
             relchecks:int2 relhasrules:bool relhastriggers:bool relhassubclass:bool=f relrowsecurity:bool=f
             relforcerowsecurity:bool=f relispopulated:bool relreplident relispartition:bool=f relrewrite:oid=0
             relfrozenxid=0 relminmxid=0 relacl:text[] reloptions:text[] relpartbound=null",
            classes,
        ),
        relation(
            1249,
            "pg_attribute",
            "attrelid:oid attname atttypid:oid attlen:int2 attnum:int2 attcacheoff:int4=-1 atttypmod:int4
             attndims:int2 attbyval:bool attalign attstorage attcompression= attnotnull:bool atthasdef:bool
             atthasmissing:bool=f attidentity attgenerated attisdropped:bool=f attislocal:bool=t attinhcount:int2=0
             attcollation:oid attstattarget:int2=null attacl:text[] attoptions:text[]=null
             attfdwoptions:text[]=null attmissingval:text[]=null",
            attributes,
        ),
        relation(2604, "pg_attrdef", "oid:oid adrelid:oid adnum:int2 adbin", defaults),
        relation(
            2606,
            "pg_constraint",
            "oid:oid conname connamespace:oid contype condeferrable:bool=f condeferred:bool=f convalidated:bool=t
             conrelid:oid contypid:oid=0 conindid:oid conparentid:oid=0 confrelid:oid confupdtype confdeltype
             confmatchtype conislocal:bool=t coninhcount:int2=0 connoinherit:bool conkey:int2[] confkey:int2[]
             conpfeqop:oid[]=null conppeqop:oid[]=null conffeqop:oid[]=null confdelsetcols:int2[]=null
             conexclop:oid[]=null conbin",
            constraints,
        ),
        relation(
            2610,
            "pg_index",
            "indexrelid:oid indrelid:oid indnatts:int2 indnkeyatts:int2 indisunique:bool indnullsnotdistinct:bool
             indisprimary:bool indisexclusion:bool=f indimmediate:bool=t indisclustered:bool=f indisvalid:bool=t
             indcheckxmin:bool=f indisready:bool=t indislive:bool=t indisreplident:bool=f indkey:int2vector
             indcollation:oidvector indclass:oidvector indoption:int2vector indexprs indpred",
            indexes,
        ),
        relation(
            2618,
            "pg_rewrite",
            "oid:oid rulename=_RETURN ev_class:oid ev_type=1 ev_enabled=O is_instead:bool=t ev_qual=<> ev_action",
            rules,
        ),
        relation(
            2224,
            "pg_sequence",
            "seqrelid:oid seqtypid:oid seqstart:int8 seqincrement:int8 seqmax:int8 seqmin:int8 seqcache:int8=1
             seqcycle:bool",
            sequences,
        ),
    ]
}

/// psql's `\d+` prints these as the table's options.
fn layout(table: &Table) -> Option<Vec<String>> {
    let distribution = match &table.distribution {
        Distribution::Any => None,
        Distribution::Key(columns) => Some(format!("distributed_by=({})", column_list(table, columns))),
        Distribution::Replicated => Some("distributed=replicated".to_owned()),
    };
    let partitioning = table.partition_by.as_ref().map(|text| format!("partition_by=({text})"));
    let clustering =
        (!table.cluster_by.is_empty()).then(|| format!("cluster_by=({})", column_list(table, &table.cluster_by)));
    let options: Vec<String> = [distribution, partitioning, clustering].into_iter().flatten().collect();
    (!options.is_empty()).then_some(options)
}

fn classes(system: &System<'_>, rows: &mut Rows) {
    // In PostgreSQL a foreign key has triggers, and psql looks for none on a table without them.
    let mut linked: HashSet<ObjectId> = HashSet::new();
    for each in system.constraints(None) {
        if let Rule::Foreign { table, .. } = each.constraint.rule {
            linked.extend([each.table_oid, table]);
        }
    }
    for class in system.classes(None) {
        let kind = class.kind();
        let method = match kind {
            "r" | "m" => HEAP,
            "i" => BTREE,
            _ => 0,
        };
        let materialization = class.table().filter(|table| table.materializes.is_some());
        rows.add(&[
            &class.oid,
            &class.name,
            &class.schema.oid,
            &system.class_owner(&class).0,
            &method,
            &class.has_index(),
            &if class.schema.is_temporary() { "t" } else { "p" },
            &kind,
            &class.attributes().len(),
            &class.constraints().iter().filter(|each| each.check().is_some()).count(),
            &class.view().is_some(),
            &linked.contains(&class.oid),
            &materialization.is_none_or(|stored| stored.data.contents.is_some()),
            &if method == HEAP { "d" } else { "n" },
            &system.acl(class.object()),
            &class.table().and_then(layout),
        ]);
    }
}

fn attributes(system: &System<'_>, rows: &mut Rows) {
    for class in system.classes(None) {
        for attribute in class.attributes() {
            let sql_type = attribute.sql_type;
            let (oid, size_bytes) = (sql_type.oid(), sql_type.size_bytes());
            let element = sql_type.element().unwrap_or(sql_type);
            rows.add(&[
                &class.oid,
                &attribute.name,
                &oid,
                &size_bytes,
                &attribute.number,
                &attribute.second_digits().map_or(sql_type.modifier(), i32::from),
                &u8::from(sql_type.element().is_some()),
                &is_by_value(size_bytes),
                &alignment(element.internal_name(), element.size_bytes(), sql_type.element().is_some()),
                &storage(oid, size_bytes),
                &attribute.is_not_null(),
                &attribute.default_text().as_deref().or(attribute.generation()).is_some(),
                &attribute.identity().map_or("", |always| if always { "a" } else { "d" }),
                &attribute.generation().map_or("", |_| "s"),
                &collation(element.internal_name()),
                &class.object().and_then(|object| system.acl_of(object, Extent::Column(attribute.number as ColumnId))),
            ]);
        }
    }
}

fn defaults(system: &System<'_>, rows: &mut Rows) {
    const COLUMN_BITS: u32 = 11;
    for class in system.objects() {
        for attribute in class.attributes() {
            if let Some(text) = attribute.default_text().as_deref().or(attribute.generation()) {
                let oid = derived_oid((class.oid << COLUMN_BITS) ^ attribute.number);
                rows.add(&[&oid, &class.oid, &attribute.number, &text]);
            }
        }
    }
}

fn constraints(system: &System<'_>, rows: &mut Rows) {
    for each in system.constraints(None) {
        let Some(kind) = each.kind() else { continue };
        let target = system.reference(&each);
        let index = target.as_ref().map_or(each.key().map(|_| each.oid), |target| target.key.map(|key| key.oid));
        let (action, matching) = if target.is_some() { ("a", "s") } else { (" ", " ") };
        let ids = each.column_ids();
        rows.add(&[
            &each.oid,
            &each.name,
            &each.schema.oid,
            &kind,
            &each.table_oid,
            &index.unwrap_or(0),
            &target.as_ref().map_or(0, |target| target.table.oid),
            &action,
            &action,
            &matching,
            &each.check().is_none(),
            &(!ids.is_empty()).then_some(&ids),
            &target.as_ref().map(|target| target.columns.to_vec()),
            &each.check(),
        ]);
    }
}

fn vector(numbers: &[u32]) -> String {
    numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}

fn indexes(system: &System<'_>, rows: &mut Rows) {
    for each in system.constraints(None).into_iter().filter(|each| each.index().is_some()) {
        let (key, columns) = (each.key(), each.columns());
        let ids: Vec<ColumnId> = columns.iter().map(|part| part.map_or(0, |column| column.id)).collect();
        let types: Vec<SqlType> =
            columns.iter().map(|part| part.map_or(SqlType::Text, |column| column.sql_type)).collect();
        let collations: Vec<ObjectId> = types.iter().map(|sql_type| collation(sql_type.internal_name())).collect();
        let classes: Vec<ObjectId> = types.iter().map(|sql_type| operator_class(sql_type.oid())).collect();
        rows.add(&[
            &each.oid,
            &each.table_oid,
            &ids.len(),
            &ids.len(),
            &key.is_some(),
            &key.is_some_and(|key| !key.nulls_are_distinct),
            &(each.kind() == Some("p")),
            &vector(&ids),
            &vector(&collations),
            &vector(&classes),
            &vector(&vec![0; ids.len()]),
            &each.expressions(),
            &key.and_then(|key| key.condition.as_deref()),
        ]);
    }
}

fn rules(system: &System<'_>, rows: &mut Rows) {
    for class in system.objects() {
        if let Some(view) = class.view() {
            rows.add(&[&derived_oid(class.oid), &class.oid, &view.query]);
        }
    }
}

fn sequences(system: &System<'_>, rows: &mut Rows) {
    for class in system.objects() {
        if let Some(it) = class.sequence() {
            rows.add(&[&class.oid, &it.sql_type.oid(), &it.start, &it.increment, &it.max, &it.min, &it.cycles]);
        }
    }
}
