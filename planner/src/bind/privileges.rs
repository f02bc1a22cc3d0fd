//! `has_table_privilege` and its kin.

use staddle_catalog::{Error, Extent, Grant, Kind, OidKind, PUBLIC, Privilege, ROOT, Result, Rights, SqlType, error};
use staddle_engine::functions::cast::Context;

use super::Binder;
use super::scope::Typed;
use crate::system::answers::TextAnswers;
use crate::system::{System, answers};

/// What is the same for everyone: they are built in, or do not exist here.
const OPEN_TO_ALL: [&str; 7] =
    ["foreign_data_wrapper", "function", "language", "parameter", "server", "tablespace", "type"];

enum Asked {
    Whole,
    AnyColumn,
    /// By its name or its number, as text.
    Column(Typed),
}

impl Binder<'_> {
    /// `None` if `name` is not one of them.
    pub(super) fn privilege_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let (mut arguments, mut extent) = (arguments.to_vec(), Asked::Whole);
        let kind = match name.strip_prefix("has_").and_then(|rest| rest.strip_suffix("_privilege")) {
            None if name == "pg_has_role" => Kind::Role,
            Some("table") => Kind::Table,
            Some("any_column") => {
                extent = Asked::AnyColumn;
                Kind::Table
            }
            Some("column") if arguments.len() > 2 => {
                extent = Asked::Column(self.coerce(
                    arguments.remove(arguments.len() - 2),
                    SqlType::Text,
                    Context::Assignment,
                )?);
                Kind::Table
            }

            Some("sequence") => Kind::Sequence,
            Some("schema") => Kind::Schema,
            Some("database") => Kind::Database,
            Some(other) if OPEN_TO_ALL.contains(&other) => {
                return Ok(Some(Typed::boolean(datafusion::logical_expr::lit(true))));
            }
            _ => return Ok(None),
        };
        let (role, object, wanted) = match arguments.as_slice() {
            [object, wanted] => (Typed::text(self.environment.user()), object, wanted),
            [role, object, wanted] => (self.coerce(role.clone(), SqlType::Text, Context::Assignment)?, object, wanted),
            _ => return Ok(None),
        };
        if wanted.is_null() {
            return Typed::null(SqlType::Bool).map(Some);
        }
        let wanted = wanted.as_text().ok_or_else(|| Error::unsupported("a privilege's name that is not a constant"))?;
        let object = match kind {
            Kind::Table | Kind::Sequence => self.oid_argument(object).and_then(|oid| self.oid_digits(oid))?,
            Kind::Schema if object.sql_type.is_text() => {
                self.oid_named(object.clone(), OidKind::Namespace).and_then(|oid| self.oid_digits(oid))?
            }
            _ => self.coerce(object.clone(), SqlType::Text, Context::Assignment)?,
        };
        let [entries, on_columns] = self.verdicts(role.as_text(), kind, wanted, &extent)?;
        let key = self.call("||", vec![role, Typed::text("/")])?;
        let key = self.call("||", vec![key, object])?;
        self.reading.varies = true;
        let mut answers = vec![self.look_up(key.clone(), &entries, SqlType::Bool)?];
        if let Asked::Column(column) = extent {
            let key = self.call("concat", vec![key, Typed::text("/"), column])?;
            answers.insert(0, self.look_up(key, &on_columns, SqlType::Bool)?);
        }
        self.coalesce(answers).map(Some)
    }

    /// By `role/object`, each under its name and its OID. `wanted` lists privileges, of which any will do.
    /// Then, by `role/object/column`, the columns on which one is held by itself.
    fn verdicts(&self, only_role: Option<&str>, kind: Kind, wanted: &str, extent: &Asked) -> Result<[TextAnswers; 2]> {
        let (catalog, mut asked) = (self.environment.catalog, Vec::new());
        for text in wanted.split(',').map(|text| text.trim().to_uppercase()) {
            let (name, option) = text.split_once(" WITH ").map_or((text.as_str(), false), |(name, _)| (name, true));
            let unknown = || error!(InvalidParameterValue, "unrecognized privilege type: \"{text}\"");
            asked.push((Privilege::named(name, kind).ok_or_else(unknown)?, option));
        }
        let roles = catalog.children(ROOT, Kind::Role).map(|role| (role.id, role.name.as_str()));
        let mut roles: Vec<_> = roles
            .chain([(PUBLIC, "public")])
            .flat_map(|(id, name)| [(id, name.to_owned()), (id, id.to_string())])
            .collect();
        roles.retain(|(_, name)| only_role.is_none_or(|only| only == name));
        if let (Some(name), []) = (only_role, roles.as_slice()) {
            return Err(Kind::Role.missing(name));
        }
        let (objects, mut entries) = (answers::securables(&System::new(self.environment), kind), TextAnswers::new());
        let mut on_columns = TextAnswers::new();
        for (id, role) in roles {
            let rights = Rights::of(id, catalog);
            for (key, object) in &objects {
                let is_held = |&(privilege, with_option): &(Privilege, bool)| match object {
                    Some(object) if with_option => rights.grantor(&Grant::new(id, privilege), object).is_some(),
                    Some(object) if matches!(extent, Asked::AnyColumn) => rights.may_in_part(privilege, object),
                    Some(object) => rights.may(privilege, object),
                    None => matches!(privilege, Privilege::Select | Privilege::Usage),
                };
                entries.push((format!("{role}/{key}"), asked.iter().any(is_held).to_string()));
                let partly = object.iter().filter(|it| {
                    matches!(extent, Asked::Column(_)) && it.grants.iter().any(|grant| grant.extent != Extent::Whole)
                });
                for (object, (column, name)) in
                    partly.flat_map(|it| it.column_names().into_iter().map(move |each| (it, each)))
                {
                    let holds = |&(privilege, with_option): &(Privilege, bool)| match with_option {
                        true => rights
                            .grantor(&Grant { extent: Extent::Column(column), ..Grant::new(id, privilege) }, object)
                            .is_some(),
                        false => rights.may_on_column(privilege, object, column),
                    };
                    on_columns.extend(
                        [name.to_owned(), column.to_string()]
                            .map(|it| (format!("{role}/{key}/{it}"), asked.iter().any(holds).to_string())),
                    );
                }
            }
        }
        Ok([entries, on_columns])
    }
}
