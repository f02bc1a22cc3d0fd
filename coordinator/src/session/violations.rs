//! What a client is told of a broken constraint.

use staddle_catalog::{Error, Field, Object, Privilege};

use super::Session;

impl Session {
    /// Adds the names that the message has in words, and takes away values that the user may not read.
    pub(super) fn blame(&mut self, mut error: Error, object: &Object) -> Error {
        let (Some(table), true) = (object.as_table(), error.state.code().starts_with("23")) else { return error };
        let Ok(catalog) = self.current_view() else { return error.without_detail() };
        if !self.identity(&catalog).is_ok_and(|identity| identity.rights.may(Privilege::Select, object))
            || !table.protections.is_empty()
        {
            error = error.without_detail();
        }
        let is_named = |kind: &str, name: &&String| error.message.contains(&format!("{kind} \"{name}\""));
        let names = [
            (Field::Schema, catalog.get(object.parent).map(|schema| &schema.name)),
            (Field::Table, Some(&object.name)),
            (Field::Column, table.columns.iter().map(|column| &column.name).find(|name| is_named("column", name))),
            (
                Field::Constraint,
                table.constraints.iter().map(|each| &each.name).find(|name| is_named("constraint", name)),
            ),
        ];
        names
            .into_iter()
            .filter_map(|(field, name)| Some((field, name?)))
            .fold(error, |error, (field, name)| error.with(field, name))
    }
}
