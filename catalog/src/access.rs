//! Roles, privileges, and what a role may therefore do. Nothing is allowed unless it is owned or granted.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Catalog, Definition, Kind, Object, ObjectId, ROOT};

/// The grantee that stands for every role.
pub const PUBLIC: ObjectId = ROOT;

/// A user is a role that can log in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub password: Option<PasswordVerifier>,
    pub powers: BTreeSet<Power>,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: ObjectId,
    pub privilege: Privilege,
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
            Kind::Integration | Kind::Warehouse => &[Usage],
            Kind::Pipe => &[],
            Kind::Role => &[Member],
        }
    }

    /// By any of its spellings for this kind of object, in any case.
    pub fn named(name: &str, kind: Kind) -> Option<Self> {
        match (name.to_ascii_uppercase().as_str(), kind) {
            ("USAGE", Kind::Database) => Some(Self::Connect),
            ("TEMP", Kind::Database) => Some(Self::Temporary),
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
        b"arwdDxtUCTcM"[self as usize].into()
    }
}

/// What one role may do, in one state of the catalog.
#[derive(Clone, Debug)]
pub struct Rights {
    pub role: ObjectId,
    powers: BTreeSet<Power>,
    /// Itself, and those that it is a member of, however indirectly.
    roles: BTreeSet<ObjectId>,
}

impl Rights {
    /// A role that has been dropped has only what everyone has.
    pub fn of(role: ObjectId, catalog: &Catalog) -> Self {
        let powers = match catalog.get(role).map(|role| &role.definition) {
            Some(Definition::Role(role)) => role.powers.clone(),
            _ => BTreeSet::new(),
        };
        let mut rights = Self { role, powers, roles: BTreeSet::from([role]) };
        let mut grew = !rights.has(Power::Superuser);
        while std::mem::take(&mut grew) {
            for other in catalog.children(ROOT, Kind::Role) {
                grew |= rights.is_granted(other, Privilege::Member) && rights.roles.insert(other.id);
            }
        }
        rights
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

    fn is_granted(&self, object: &Object, privilege: Privilege) -> bool {
        self.roles.iter().chain([&PUBLIC]).any(|&grantee| object.grants.contains(&Grant { grantee, privilege }))
    }
}
