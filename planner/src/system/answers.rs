//! What each catalog function gives, as a table from its arguments to its result's text.
//!
//! `only` is the OID if it is a constant. Then the table need not have any other object.

use staddle_catalog::{Kind, Object, ObjectId, OidKind};
use staddle_engine::functions::lookup::{TYPES, join_name, pair, split_name, type_named};

use super::System;
pub use super::functions::{function_arguments, function_results};
use super::links::Comment;
pub use super::types::procedure_names;

/// For a function of an OID.
pub type Answers = Vec<(ObjectId, String)>;
/// For a function of an OID and something more, or of a name.
pub type TextAnswers = Vec<(String, String)>;

fn paired(oid: ObjectId, detail: impl ToString, answer: impl Into<String>) -> (String, String) {
    (pair(i64::from(oid), &detail.to_string()), answer.into())
}

pub fn class_names(system: &System<'_>, only: Option<ObjectId>) -> Answers {
    let mut names: Answers = system.classes(only).iter().map(|class| (class.oid, system.short_name(class))).collect();
    names.push((0, "-".to_owned()));
    names
}

pub fn schema_names(system: &System<'_>, _: Option<ObjectId>) -> Answers {
    let mut names: Answers = system.namespaces().iter().map(|schema| (schema.oid, join_name(&[schema.name]))).collect();
    names.push((0, "-".to_owned()));
    names
}

pub fn user_names(system: &System<'_>, _: Option<ObjectId>) -> Answers {
    system.all_of(Kind::Role).map(|user| (user.id, user.name.clone())).collect()
}

pub fn oid_named(system: &System<'_>, text: &str, kind: OidKind) -> Option<ObjectId> {
    match kind {
        OidKind::Plain => None,
        OidKind::Type => type_named(text),
        OidKind::Class => system.find_class(&split_name(text)?).map(|class| class.oid),
        OidKind::Procedure => {
            let name = split_name(text)?.pop()?;
            procedure_names(system, None).into_iter().find(|(_, known)| *known == name).map(|(oid, _)| oid)
        }
        OidKind::Namespace => match split_name(text)?.as_slice() {
            [name] => system.namespace(name).map(|schema| schema.oid),
            _ => None,
        },
    }
}

/// Every name that a relation goes by.
pub fn classes_by_name(system: &System<'_>) -> TextAnswers {
    let (database, mut oids) = (system.database_name(), TextAnswers::new());
    for class in system.classes(None) {
        let full = [database, class.schema.name, class.name];
        let optional_parts = if system.is_visible(&class) { 2 } else { 1 };
        oids.extend((0..=optional_parts).map(|skipped| (join_name(&full[skipped..]), class.oid.to_string())));
    }
    oids
}

pub fn schemas_by_name(system: &System<'_>) -> TextAnswers {
    system.namespaces().iter().map(|schema| (join_name(&[schema.name]), schema.oid.to_string())).collect()
}

pub fn class_visibility(system: &System<'_>, only: Option<ObjectId>) -> Answers {
    system.classes(only).iter().map(|class| (class.oid, system.is_visible(class).to_string())).collect()
}

pub fn type_visibility(_: &System<'_>, _: Option<ObjectId>) -> Answers {
    let oids = TYPES.iter().flat_map(|facts| [facts.oid, facts.array_oid]);
    oids.filter(|oid| *oid != 0).map(|oid| (oid, true.to_string())).collect()
}

pub fn others_temporary_schemas(system: &System<'_>, _: Option<ObjectId>) -> Answers {
    let others = system.namespaces().into_iter().filter(|schema| system.belongs_to_another_session(*schema));
    others.map(|schema| (schema.oid, true.to_string())).collect()
}

pub fn view_queries(system: &System<'_>, only: Option<ObjectId>) -> Answers {
    system.classes(only).iter().filter_map(|class| Some((class.oid, class.query(system.catalog)?))).collect()
}

pub fn constraint_texts(system: &System<'_>, only: Option<ObjectId>, is_pretty: bool) -> Answers {
    let constraints = system.constraints(only).into_iter();
    constraints.filter_map(|each| Some((each.oid, system.constraint_sql(&each, is_pretty)?))).collect()
}

/// By index and the number of a part. Part 0 is the whole statement.
pub fn index_texts(system: &System<'_>, only: Option<ObjectId>, is_pretty: bool) -> TextAnswers {
    let mut texts = TextAnswers::new();
    for each in system.constraints(only) {
        let parts = system.index_sql(&each, is_pretty).into_iter().chain(each.written_parts());
        texts.extend(parts.enumerate().map(|(number, text)| paired(each.oid, number, text)));
    }
    texts
}

/// By table and column name.
pub fn owned_sequences(system: &System<'_>, only: Option<ObjectId>) -> TextAnswers {
    let candidates = match only {
        Some(table) => system.catalog.dependents(table).filter_map(|object| system.class_of(object.id)).collect(),
        None => system.objects(),
    };
    let mut names = TextAnswers::new();
    for class in candidates {
        if let Some((table, id)) = class.sequence().and_then(|sequence| sequence.owner)
            && let Some(owner) = system.catalog.get(table).and_then(|object| object.as_table())
            && let Some(column) = owner.columns.iter().find(|column| column.id == id)
        {
            names.push(paired(table, column.name.as_str(), class.qualified_name()));
        }
    }
    names
}

/// By object and the name of the relation that lists it, or else the empty name.
fn by_listing(comments: &[Comment<'_>]) -> TextAnswers {
    let whole = comments.iter().filter(|each| each.column == 0);
    whole.flat_map(|each| [each.listing.1, ""].map(|listing| paired(each.oid, listing, each.text))).collect()
}

pub fn object_comments(system: &System<'_>, only: Option<ObjectId>) -> TextAnswers {
    by_listing(&system.comments(only))
}

pub fn shared_comments(system: &System<'_>, _: Option<ObjectId>) -> TextAnswers {
    by_listing(&system.shared_comments())
}

/// By table and column number.
pub fn column_comments(system: &System<'_>, only: Option<ObjectId>) -> TextAnswers {
    let comments = system.comments(only).into_iter().filter(|each| each.column != 0);
    comments.map(|each| paired(each.oid, each.column, each.text)).collect()
}

/// Each relation, and the table that holds its rows if it has one.
pub fn stored_tables<'a>(system: &System<'a>, only: Option<ObjectId>) -> Vec<(ObjectId, Option<&'a Object>)> {
    system.classes(only).iter().map(|class| (class.oid, class.table().and(class.object()))).collect()
}

/// What has privileges of this kind, by OID and perhaps by name. One that is built in has no object.
pub fn securables<'a>(system: &System<'a>, kind: Kind) -> Vec<(String, Option<&'a Object>)> {
    match kind {
        Kind::Table | Kind::Sequence => {
            system.classes(None).iter().map(|class| (class.oid.to_string(), class.object())).collect()
        }
        Kind::Schema => {
            let described = |oid: ObjectId| (oid.to_string(), system.catalog.get(oid).map(AsRef::as_ref));
            system.namespaces().iter().map(|schema| described(schema.oid)).collect()
        }
        _ => {
            let keys = |object: &'a Object| [object.name.clone(), object.id.to_string()].map(|key| (key, Some(object)));
            system.all_of(kind).flat_map(|object| keys(object)).collect()
        }
    }
}
