//! `GRANT`, `REVOKE`, and the statements that list or hand over what a role has.

use std::collections::BTreeSet;
use std::sync::Arc;

use staddle_catalog::{Change, Extent, Grant, Kind, Object, ObjectId, PUBLIC, Privilege, ROOT, Result, bail, error};

use super::Binder;
use crate::host::Listing;
use crate::parse::{GrantListing, Granting, Reach, RoleName, name_parts};

const ON_COLUMNS: [Privilege; 4] = [Privilege::Select, Privilege::Insert, Privilege::Update, Privilege::References];

fn privileges_named(name: &str, kind: Kind, on_columns: bool) -> Result<Vec<Privilege>> {
    let fits = |privilege: &Privilege| !on_columns || kind.namespace() == Kind::Table && ON_COLUMNS.contains(privilege);
    if name == "all" {
        return Ok(Privilege::of(kind).iter().copied().filter(fits).collect());
    }
    let is_known = [Kind::Table, Kind::Schema, Kind::Database, Kind::Warehouse]
        .iter()
        .any(|kind| Privilege::named(name, *kind).is_some());
    match Privilege::named(name, kind).filter(fits) {
        Some(privilege) => Ok(vec![privilege]),
        None if is_known => bail!(
            InvalidGrantOperation,
            "invalid privilege type {} for {}",
            name.to_uppercase(),
            if on_columns { "column".into() } else { kind.to_string() }
        ),
        None => bail!(SyntaxError, "unrecognized privilege type \"{name}\""),
    }
}

impl<'a> Binder<'a> {
    pub(super) fn grant(&mut self, granting: &Granting) -> Result<()> {
        let Granting { is_given, privileges, kind, reach, grantees, .. } = granting;
        self.set_tag(if *is_given { "GRANT" } else { "REVOKE" }, if *kind == Kind::Role { "role" } else { "" });
        let grantee = |name| if *kind == Kind::Role { self.role(name) } else { self.grantee(name) };
        let grantees: Vec<ObjectId> = grantees.iter().map(grantee).collect::<Result<_>>()?;
        let creators = if let Reach::FutureIn(_, creators) = reach { creators.as_slice() } else { &[] };
        let future = creators.iter().map(|name| Ok(Extent::Future { kind: *kind, creator: self.grantee(name)? }));
        let future: Vec<Extent> = future.collect::<Result<_>>()?;
        if granting.option && *is_given && grantees.contains(&PUBLIC) {
            bail!(InvalidGrantOperation, "grant options can only be granted to roles");
        }
        if matches!(creators, [first, ..] if !matches!(first, RoleName::Public)) {
            self.set_tag("ALTER", "default privileges");
        }
        for object in self.granted_objects(granting)? {
            if let ([(name, _)], [owner], true, []) = (&privileges[..], &grantees[..], is_given, creators)
                && name == "ownership"
            {
                if *owner == PUBLIC {
                    return Err(Kind::Role.missing("public"));
                }
                self.give_owner(object, *owner);
                continue;
            }
            let mut grants = Vec::new();
            for (name, columns) in privileges {
                let column = |name: &String| {
                    let id = object
                        .column_names()
                        .into_iter()
                        .find(|(_, known)| known == name)
                        .map(|(id, _)| Extent::Column(id));
                    id.ok_or_else(|| {
                        error!(UndefinedColumn, "column \"{name}\" of relation \"{}\" does not exist", object.name)
                    })
                };
                let mut extents: Vec<Extent> =
                    columns.iter().map(column).chain(future.iter().copied().map(Ok)).collect::<Result<_>>()?;
                extents.extend(extents.is_empty().then_some(Extent::Whole));
                for privilege in
                    privileges_named(name, if future.is_empty() { object.kind() } else { *kind }, !columns.is_empty())?
                {
                    let each =
                        grantees.iter().flat_map(|grantee| extents.iter().map(move |extent| (*grantee, *extent)));
                    grants.extend(each.map(|(grantee, extent)| Grant { extent, ..Grant::new(grantee, privilege) }));
                }
            }
            if *is_given {
                self.give(object, &grants, granting.option)
            } else {
                self.revoke(object, &grants, granting)?
            }
        }
        Ok(())
    }

    fn give(&mut self, object: &Object, grants: &[Grant], with_option: bool) {
        for grant in grants {
            // With no grantor, the change is refused when it is checked.
            let grantor = self.rights().grantor(grant, object).unwrap_or(ROOT);
            let options = [false].into_iter().chain(with_option.then_some(true));
            let change = |is_option| Change::Grant {
                object: object.id,
                grant: Grant { grantor, is_option, ..*grant },
                is_given: true,
            };
            self.define(options.map(change));
        }
    }

    /// The owner takes away anybody's grants, and others their own.
    fn revoke(&mut self, object: &Object, named: &[Grant], Granting { option, cascade, .. }: &Granting) -> Result<()> {
        let is_default = |grant: &Grant| matches!(grant.extent, Extent::Future { creator, .. } if creator != PUBLIC);
        if named.iter().any(|grant| !is_default(grant) && self.rights().grantor(grant, object).is_none()) {
            self.require_ownership(object)?;
        }
        let is_named = |held: &Grant| {
            let covers = |grant: &Grant| {
                grant.extent == held.extent || matches!((grant.extent, held.extent), (Extent::Whole, Extent::Column(_)))
            };
            named
                .iter()
                .any(|grant| (grant.grantee, grant.privilege) == (held.grantee, held.privilege) && covers(grant))
        };
        let is_ours =
            |held: &Grant| is_default(held) || self.rights().owns(object) || self.rights().acts_for(held.grantor);
        let (gone, kept): (BTreeSet<Grant>, BTreeSet<Grant>) =
            object.grants.iter().partition(|held| is_named(held) && is_ours(held) && (held.is_option || !option));
        if !cascade && Grant::supported(&kept) != kept {
            return Err(error!(DependentObjectsStillExist, "dependent privileges exist")
                .hint("Use CASCADE to revoke them too."));
        }
        self.define(gone.into_iter().map(|grant| Change::Grant { object: object.id, grant, is_given: false }));
        Ok(())
    }

    fn granted_objects(&self, Granting { kind, reach, names, .. }: &Granting) -> Result<Vec<&'a Arc<Object>>> {
        let catalog = self.environment.catalog;
        let named =
            if let Reach::AllIn(container) | Reach::FutureIn(container, _) = reach { *container } else { *kind };
        let mut found: Vec<_> = names.iter().map(|name| self.find(named, &name_parts(name))).collect::<Result<_>>()?;
        found.extend(catalog.get(self.environment.database).filter(|_| names.is_empty()));
        if !matches!(reach, Reach::AllIn(_)) {
            return Ok(found);
        }
        let inside = |parent: &'a Arc<Object>| {
            catalog.dependents(parent.id).filter(move |it| it.parent == parent.id && !it.is_temporary_schema())
        };
        let all = found.into_iter().flat_map(inside).flat_map(|child| [child].into_iter().chain(inside(child)));
        Ok(all.filter(|object| kind.covers(object.kind())).collect())
    }

    pub(super) fn give_owner(&mut self, object: &Arc<Object>, owner: ObjectId) {
        self.own_sequences(object).chain([object]).for_each(|each| self.replace(Object::clone(each).owned_by(owner)));
    }

    /// What the roles own in this database, and outside any.
    fn owned(&self, names: &[RoleName]) -> Result<(Vec<ObjectId>, Vec<&'a Arc<Object>>)> {
        let (catalog, roles) =
            (self.environment.catalog, names.iter().map(|name| self.role(name)).collect::<Result<Vec<_>>>()?);
        let is_here = |object: &&Arc<Object>| {
            let top = std::iter::successors(Some(*object), |it| catalog.get(it.parent)).last();
            object.parent == ROOT || top.is_some_and(|top| top.id == self.environment.database)
        };
        Ok((roles, catalog.objects().filter(is_here).collect()))
    }

    pub(super) fn reassign_owned(&mut self, names: &[RoleName], to: &RoleName) -> Result<()> {
        self.set_tag("REASSIGN", "owned");
        let ((roles, objects), owner) = (self.owned(names)?, self.role(to)?);
        objects
            .into_iter()
            .filter(|it| roles.contains(&it.owner))
            .for_each(|it| self.replace(Object::clone(it).owned_by(owner)));
        Ok(())
    }

    pub(super) fn drop_owned(&mut self, names: &[RoleName], cascade: bool) -> Result<()> {
        self.set_tag("DROP", "owned");
        let (roles, objects) = self.owned(names)?;
        for object in objects.iter().filter(|it| it.kind() != Kind::Role) {
            let theirs = object.grants.iter().filter(|grant| grant.roles().iter().any(|role| roles.contains(role)));
            self.define(theirs.map(|&grant| Change::Grant { object: object.id, grant, is_given: false }));
        }
        self.drop_ids(
            objects.iter().filter(|it| it.parent != ROOT && roles.contains(&it.owner)).map(|it| it.id).collect(),
            cascade,
        )
    }

    /// `SHOW GRANTS`. A role sees those on what it owns, and those to the roles that it acts for.
    pub(super) fn grants(&mut self, wanted: &GrantListing) -> Result<Listing> {
        let (catalog, rights) = (self.environment.catalog, self.rights());
        let (objects, to): (Vec<&Arc<Object>>, _) = match wanted {
            GrantListing::On(kind, name) | GrantListing::FutureIn(kind, name) => {
                (vec![self.find(*kind, &name_parts(name))?], None)
            }
            GrantListing::Of(role) => (catalog.get(self.role(role)?).into_iter().collect(), None),
            GrantListing::To(role) => {
                (catalog.objects().filter(|it| !it.is_journal()).collect(), Some(self.grantee(role)?))
            }
        };
        let mut listing = Listing::new("privilege granted_on name column_name grantee grant_option:bool granted_by");
        let role = |id| if id == PUBLIC { "public" } else { self.environment.role_name(id) };
        for object in objects {
            let (name, columns) = (self.full_name(object).join("."), object.column_names());
            let is_shown = |grantee| {
                to.is_none_or(|to| to == grantee)
                    && (rights.owns(object) || grantee == PUBLIC || rights.acts_for(grantee))
            };
            if object.owner != ROOT
                && is_shown(object.owner)
                && matches!(wanted, GrantListing::On(..) | GrantListing::To(_))
            {
                listing.add(&[
                    &"OWNERSHIP",
                    &object.kind().to_string().to_uppercase(),
                    &name,
                    &None::<&str>,
                    &role(object.owner),
                    &true,
                    &role(object.owner),
                ]);
            }
            for grant in Grant::listed(&object.grants).filter(|grant| is_shown(grant.grantee)) {
                let (on, column) = match (grant.extent, wanted) {
                    (Extent::Future { kind, .. }, GrantListing::FutureIn(..) | GrantListing::To(_)) => {
                        (format!("future {kind}"), None)
                    }
                    (Extent::Future { .. }, _) | (_, GrantListing::FutureIn(..)) => continue,
                    (Extent::Column(id), _) => {
                        (object.kind().to_string(), columns.iter().find(|it| it.0 == id).map(|it| it.1))
                    }
                    (Extent::Whole, _) => (object.kind().to_string(), None),
                };
                let grantor = if grant.grantor == ROOT { object.owner } else { grant.grantor };
                let grantor = catalog.get(grantor).map(|it| &it.name);
                listing.add(&[
                    &grant.privilege.name(),
                    &on.to_uppercase(),
                    &name,
                    &column,
                    &role(grant.grantee),
                    &grant.is_option,
                    &grantor,
                ]);
            }
        }
        Ok(listing)
    }
}
