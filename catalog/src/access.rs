//! Roles, privileges, and what a role may therefore do. Nothing is allowed unless it is owned or granted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Catalog, ColumnId, Definition, Kind, Object, ObjectId, ROOT};

/// The grantee that stands for every role.
pub const PUBLIC: ObjectId = ROOT;

/// A user is a role that can log in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub password: Option<PasswordVerifier>,
    pub powers: BTreeSet<Power>,
    /// When its password stops working.
    pub valid_until_micros: Option<i64>,
    /// It logs in with tokens only.
    pub is_service: bool,
    pub tokens: BTreeMap<String, Token>,
}

/// A password that the server made, and that expires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub verifier: PasswordVerifier,
    pub created_micros: i64,
    pub expires_micros: i64,
}

/// Unlike a privilege, it does not pass to a role's members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Power {
    Login,
    Superuser,
    CreateRole,
    CreateDatabase,
}

/// SCRAM-SHA-256: enough to check a password, not enough to log in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasswordVerifier {
    pub salt: Vec<u8>,
    pub iterations: usize,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// In the order in which PostgreSQL prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Privilege {
    Insert,
    Select,
    Update,
    Delete,
    Truncate,
    References,
    Trigger,
    Usage,
    Create,
    Temporary,
    Connect,
    /// On a role: everything that it owns or has been granted.
    Member,
    /// On a warehouse: to suspend and resume it.
    Operate,
    /// On a policy: to put it on a table, and to take it off.
    Apply,
}

/// The right to pass a privilege on is a second grant, beside the plain one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: ObjectId,
    pub privilege: Privilege,
    pub extent: Extent,
    pub is_option: bool,
    /// [`ROOT`] for the object's owner.
    pub grantor: ObjectId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Extent {
    Whole,
    Column(ColumnId),
    /// On a schema or database: each object of this kind that is made in it, by this role or by [`PUBLIC`].
    Future {
        kind: Kind,
        creator: ObjectId,
    },
}

impl Grant {
    /// From the owner, on the whole object.
    pub fn new(grantee: ObjectId, privilege: Privilege) -> Self {
        Self { grantee, privilege, extent: Extent::Whole, is_option: false, grantor: ROOT }
    }

    /// Those without which it cannot exist.
    pub fn roles(&self) -> [ObjectId; 3] {
        [self.grantee, self.grantor, if let Extent::Future { creator, .. } = self.extent { creator } else { ROOT }]
    }

    /// Whether it lets its grantee make `other`.
    pub fn allows(&self, other: &Self) -> bool {
        self.is_option && self.privilege == other.privilege && [Extent::Whole, other.extent].contains(&self.extent)
    }

    /// Without those that are there with the option too.
    pub fn listed(grants: &BTreeSet<Self>) -> impl Iterator<Item = Self> {
        grants.iter().copied().filter(|grant| grant.is_option || !grants.contains(&Self { is_option: true, ..*grant }))
    }

    /// Those that lead back to the owner.
    pub fn supported(grants: &BTreeSet<Self>) -> BTreeSet<Self> {
        let (mut kept, mut waiting): (BTreeSet<Self>, BTreeSet<Self>) =
            grants.iter().partition(|it| it.grantor == ROOT);
        while let Some(&next) =
            waiting.iter().find(|it| kept.iter().any(|known| known.grantee == it.grantor && known.allows(it)))
        {
            waiting.remove(&next);
            kept.insert(next);
        }
        kept
    }

    /// What a future grant comes to on a new object.
    pub(crate) fn on_new(&self, object: &Object) -> Option<Self> {
        let Extent::Future { kind, creator } = self.extent else { return None };
        let applies = kind.covers(object.kind()) && [PUBLIC, object.owner].contains(&creator);
        applies.then_some(Self { extent: Extent::Whole, ..*self })
    }
}

impl Power {
    pub const ALL: [Self; 4] = [Self::Login, Self::Superuser, Self::CreateRole, Self::CreateDatabase];

    pub fn name(self) -> &'static str {
        match self {
            Self::Login => "LOGIN",
            Self::Superuser => "SUPERUSER",
            Self::CreateRole => "CREATEROLE",
            Self::CreateDatabase => "CREATEDB",
        }
    }
}

impl Privilege {
    /// Those that an object of this kind has.
    pub fn of(kind: Kind) -> &'static [Self] {
        use Privilege::*;
        match kind {
            Kind::Table | Kind::View | Kind::MaterializedView => {
                &[Insert, Select, Update, Delete, Truncate, References, Trigger]
            }
            Kind::Sequence => &[Select, Update, Usage],
            Kind::Schema => &[Usage, Create],
            Kind::Database => &[Create, Temporary, Connect],
            Kind::Stage => &[Insert, Usage],
            Kind::Integration => &[Usage],
            Kind::Warehouse => &[Usage, Operate],
            Kind::MaskingPolicy | Kind::RowPolicy => &[Apply],
            Kind::Pipe => &[],
            Kind::Role => &[Member],
        }
    }

    /// By any of its spellings for this kind of object, in any case.
    pub fn named(name: &str, kind: Kind) -> Option<Self> {
        match (name.to_ascii_uppercase().as_str(), kind) {
            ("USAGE", Kind::Database) => Some(Self::Connect),
            ("TEMP", Kind::Database) => Some(Self::Temporary),
            ("CREATE SCHEMA", Kind::Database) => Some(Self::Create),
            (name, Kind::Schema) if name.starts_with("CREATE ") => Some(Self::Create),
            ("READ", Kind::Stage) => Some(Self::Usage),
            ("WRITE", Kind::Stage) => Some(Self::Insert),
            ("USAGE" | "SET", Kind::Role) => Some(Self::Member),
            (name, _) => Self::of(kind).iter().copied().find(|privilege| privilege.name() == name),
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    /// As in `reader=ar/owner`.
    pub fn letter(self) -> char {
        b"arwdDxtUCTcMOA"[self as usize].into()
    }
}

/// What one role may do, in one state of the catalog.
#[derive(Clone, Debug, PartialEq)]
pub struct Rights {
    pub role: ObjectId,
    powers: BTreeSet<Power>,
    /// Itself, and those that it is a member of, however indirectly.
    roles: BTreeSet<ObjectId>,
}

impl Catalog {
    /// Whether the object may allow `role` less than it did in an `earlier` state, or show it other values.
    pub fn has_narrowed(&self, earlier: &Self, id: ObjectId, role: &Rights) -> bool {
        let Some((old, new)) = earlier.get(id).zip(self.get(id)).filter(|(old, new)| !Arc::ptr_eq(old, new)) else {
            return false;
        };
        let is_policy = matches!(new.definition, Definition::Policy(_));
        old.protections() != new.protections()
            || is_policy && old.revision != new.revision
            || !role.has(Power::Superuser) && (old.owner != new.owner || !old.grants.is_subset(&new.grants))
    }
}

impl Rights {
    /// A role that has been dropped has only what everyone has.
    pub fn of(role: ObjectId, catalog: &Catalog) -> Self {
        let powers = match catalog.get(role).map(|role| &role.definition) {
            Some(Definition::Role(role)) => role.powers.clone(),
            _ => BTreeSet::new(),
        };
        let mut rights = Self { role, powers, roles: BTreeSet::from([role]) };
        if !rights.has(Power::Superuser) {
            rights.join_roles(catalog);
        }
        rights
    }

    fn join_roles(&mut self, catalog: &Catalog) {
        let mut grew = true;
        while std::mem::take(&mut grew) {
            for other in catalog.children(ROOT, Kind::Role) {
                grew |= self.is_granted(other, Privilege::Member) && self.roles.insert(other.id);
            }
        }
    }

    pub fn has(&self, power: Power) -> bool {
        self.powers.contains(&power) || self.powers.contains(&Power::Superuser)
    }

    pub fn acts_for(&self, role: ObjectId) -> bool {
        self.has(Power::Superuser) || role != ROOT && self.roles.contains(&role)
    }

    pub fn owns(&self, object: &Object) -> bool {
        self.acts_for(object.owner)
    }

    pub fn may(&self, privilege: Privilege, object: &Object) -> bool {
        match privilege {
            Privilege::Member => self.acts_for(object.id),
            _ => self.owns(object) || self.is_granted(object, privilege),
        }
    }

    /// On the whole table, or on this column.
    pub fn may_on_column(&self, privilege: Privilege, object: &Object, column: ColumnId) -> bool {
        self.may(privilege, object) || self.held(privilege, object).any(|grant| grant.extent == Extent::Column(column))
    }

    /// On the whole object, or on any column.
    pub fn may_in_part(&self, privilege: Privilege, object: &Object) -> bool {
        self.may(privilege, object)
            || self.held(privilege, object).any(|grant| matches!(grant.extent, Extent::Column(_)))
    }

    /// Whether it has any privilege on the object.
    pub fn may_see(&self, object: &Object) -> bool {
        self.owns(object) || Privilege::of(object.kind()).iter().any(|privilege| self.may_in_part(*privilege, object))
    }

    /// In whose name it may make this grant.
    pub fn grantor(&self, grant: &Grant, object: &Object) -> Option<ObjectId> {
        let option = || self.held(grant.privilege, object).find(|held| held.allows(grant)).map(|held| held.grantee);
        self.owns(object).then_some(ROOT).or_else(option)
    }

    fn held<'a>(&'a self, privilege: Privilege, object: &'a Object) -> impl Iterator<Item = &'a Grant> {
        self.roles.iter().chain([&PUBLIC]).flat_map(move |&grantee| {
            let from = object.grants.range(Grant::new(grantee, privilege)..);
            from.take_while(move |grant| (grant.grantee, grant.privilege) == (grantee, privilege))
        })
    }

    fn is_granted(&self, object: &Object, privilege: Privilege) -> bool {
        self.held(privilege, object).any(|grant| grant.extent == Extent::Whole)
    }

    /// Itself, and those that it has been made a member of. Being a superuser adds none.
    pub fn memberships(&self, catalog: &Catalog) -> BTreeSet<ObjectId> {
        let mut all = self.clone();
        all.join_roles(catalog);
        all.roles
    }
}
