//! "Did you mean".

use std::sync::Arc;

use staddle_catalog::{Error, Kind, Object, SqlState, error};

use super::Binder;
use super::system_views::system_view_names;
use crate::system::{Body, System};

/// Adds a hint with the candidate that is nearest to `name`, if one is near.
pub fn suggesting<'a>(error: Error, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Error {
    let (name, limit) = (name.to_lowercase(), (name.chars().count() / 3).clamp(1, 3));
    let distance = |other: &'a str| {
        (strsim::osa_distance(&name, &other.rsplit('.').next().unwrap_or(other).to_lowercase()), other)
    };
    match candidates
        .into_iter()
        .map(distance)
        .filter(|(distance, _)| *distance <= limit && *distance < name.len())
        // A letter is more often left out than added.
        .min_by_key(|(distance, other)| (*distance, other.len() <= name.len(), *other))
    {
        Some((_, nearest)) => error.hint(format!("Did you mean \"{nearest}\"?")),
        None => error,
    }
}

impl Binder<'_> {
    /// For a relation that was not found. The schema is named too, if it was given or is not on the search path.
    pub(super) fn suggest_relation(&self, error: Error, parts: &[String]) -> Error {
        let (Some((name, qualifier)), SqlState::UndefinedTable) = (parts.split_last(), error.state) else {
            return error;
        };
        if let Some(class) = System::new(self.environment).find_relation(parts)
            && matches!(class.body, Body::System(_))
        {
            return error!(WrongObjectType, "\"{}\" is a system relation, and can only be queried", parts.join("."));
        }
        let (catalog, searched) = (self.environment.catalog, self.parents(Kind::Table, qualifier).unwrap_or_default());
        let mut names: Vec<String> = self.ctes.iter().map(|cte| cte.name.clone()).collect();
        for schema in catalog.children(self.environment.database, Kind::Schema).filter(|it| !it.is_temporary_schema()) {
            let spelled = |it: &Arc<Object>| {
                if qualifier.is_empty() && searched.contains(&schema.id) {
                    it.name.clone()
                } else {
                    format!("{}.{}", schema.name, it.name)
                }
            };
            names.extend(catalog.children(schema.id, Kind::Table).filter(|it| self.rights().may_see(it)).map(spelled));
        }
        names.extend(system_view_names());
        names.push("pg_stat_activity".into());
        suggesting(error, name, names.iter().map(String::as_str))
    }
}
