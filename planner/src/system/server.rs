//! Databases, schemas and settings, and the few fixed things that clients join them to.

use sqlparser::keywords::ALL_KEYWORDS;
use staddle_catalog::{Kind, ObjectId};

use super::System;
use super::relation::{Cell, Rows, SystemRelation, relation};
use crate::quote_identifier;

/// The access methods that tables and indexes are said to have. Tools treat any other as exotic.
pub(super) const HEAP: ObjectId = 2;
pub(super) const BTREE: ObjectId = 403;

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(
            1262,
            "pg_database",
            // The last is what psql 15 and 16 call `datlocale`.
            "oid:oid datname datdba:oid encoding:int4=6 datlocprovider=c datistemplate:bool=f
             datallowconn:bool=t dathasloginevt:bool=f datconnlimit:int4=-1 datfrozenxid=0 datminmxid=0
             dattablespace:oid=1663 datcollate=C datctype=C datlocale=null daticurules=null datcollversion=null
             datacl:text[] daticulocale=null",
            |system, rows| {
                system
                    .all_of(Kind::Database)
                    .for_each(|each| rows.add(&[&each.id, &each.name, &each.owner, &system.acl(Some(each))]))
            },
        ),
        relation(2615, "pg_namespace", "oid:oid nspname nspowner:oid nspacl:text[]", |system, rows| {
            for each in system.namespaces() {
                let object = system.catalog.get(each.oid).map(AsRef::as_ref);
                rows.add(&[&each.oid, &each.name, &system.owner(object).0, &system.acl(object)]);
            }
        }),
        relation(
            12104,
            "pg_settings",
            "name setting unit=null category=Settings short_desc=null extra_desc=null context=user vartype=string
             source=session min_val=null max_val=null enumvals:text[]=null boot_val=null reset_val=null
             sourcefile=null sourceline:int4=null pending_restart:bool=f",
            settings,
        ),
        relation(
            12077,
            "pg_cursors",
            "name statement=null is_holdable:bool is_binary:bool=f is_scrollable:bool=f creation_time:timestamptz=null",
            |system, rows| system.environment.host.cursors().iter().for_each(|(name, holds)| rows.add(&[name, holds])),
        ),
        relation(
            12222,
            "pg_stat_activity",
            "datid:oid datname pid:int4 leader_pid:int4=null usesysid:oid usename application_name client_addr
    client_hostname=null client_port:int4 backend_start:timestamptz xact_start:timestamptz
    query_start:timestamptz state_change:timestamptz wait_event_type wait_event state backend_xid=null
    backend_xmin=null query_id:uuid query backend_type progress:float8",
            activity,
        ),
        relation(2601, "pg_am", "oid:oid amname amhandler amtype", |_, rows| {
            rows.add(&[&HEAP, &"heap", &"heap_tableam_handler", &"t"]);
            rows.add(&[&BTREE, &"btree", &"bthandler", &"i"]);
        }),
        relation(
            1213,
            "pg_tablespace",
            "oid:oid=1663 spcname=pg_default spcowner:oid=$owner spcacl:text[]=null spcoptions:text[]=null",
            |_, rows| rows.add(&[]),
        ),
        relation(
            2612,
            "pg_language",
            "oid:oid=12 lanname=internal lanowner:oid=$owner lanispl:bool=f lanpltrusted:bool=f lanplcallfoid:oid=0
             laninline:oid=0 lanvalidator:oid=0 lanacl:text[]=null",
            |_, rows| rows.add(&[]),
        ),
    ]
}

fn activity(system: &System<'_>, rows: &mut Rows) {
    let listing = system.environment.host.listing("activity", system.catalog, &system.environment.identity);
    for row in listing.iter().flat_map(|listing| &listing.rows) {
        rows.add(&row.iter().map(|cell| cell as &dyn Cell).collect::<Vec<_>>());
    }
}

fn settings(system: &System<'_>, rows: &mut Rows) {
    for (name, value) in system.environment.host.settings() {
        rows.add(&[&name, &value]);
    }
}

/// The rows of `pg_get_keywords()`: the words that a name must be quoted to be.
pub fn keywords() -> SystemRelation {
    relation(0, "pg_get_keywords", "word catcode=R barelabel:bool=f catdesc=reserved baredesc=null", |_, rows| {
        for word in ALL_KEYWORDS.iter().map(|word| word.to_ascii_lowercase()) {
            if !word.contains('-') && quote_identifier(&word) != word {
                rows.add(&[&word]);
            }
        }
    })
}
