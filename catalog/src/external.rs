//! Data from outside: stages, the integrations that give access to them, and the pipes that load from them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{FileFormat, ObjectId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub url: String,
    pub integration: Option<ObjectId>,
    pub format: Option<FileFormat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipe {
    /// A `COPY INTO`, whose names are looked up each time it runs.
    pub statement: String,
    /// The ones that it runs with, from the session that made it.
    pub settings: BTreeMap<String, String>,
    pub is_paused: bool,
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Integration {
    pub allowed_locations: Vec<String>,
    /// Without its keys.
    pub access: S3Access,
    /// Its [`Credentials`], encrypted with a key that is in neither the catalog nor the bucket.
    pub sealed_keys: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct S3Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Azure's storage account.
    pub account: Option<String>,
    /// Without them, requests are anonymous.
    pub keys: Option<Credentials>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Credentials {
    /// Key id and secret key.
    Aws(Secret, Secret),
    /// A service account's key, as JSON.
    Google(Secret),
    /// The storage account's key.
    Azure(Secret),
}

/// Text that must not reach a log or a plan.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
