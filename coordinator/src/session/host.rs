//! What a session gives the binder.

use futures::FutureExt;
use futures::future::BoxFuture;
use staddle_catalog::{Catalog, Counter, Credentials, ObjectId, PasswordVerifier, Result, Role, Sequence};
use staddle_planner::{Environment, Host, Identity, Input, Listing};

use super::Session;
use crate::metadata::now_micros;

impl Session {
    pub(super) fn environment<'a>(&'a self, catalog: &'a Catalog) -> Result<Environment<'a>> {
        Ok(Environment {
            catalog,
            manifests: &self.coordinator.manifests,
            storage_url: self.coordinator.bucket.url(),
            database: self.database,
            identity: self.identity(catalog)?,
            session_number: self.backend.number,
            search_path: &self.settings.search_path,
            temporary_schema: &self.temporary_schema,
            zone: self.settings.zone,
            transaction_micros: self.transaction.as_ref().map_or(0, |transaction| transaction.started_micros),
            statement_micros: now_micros(),
            input: Input::default(),
            host: self,
        })
    }
}

impl Host for Session {
    fn setting(&self, name: &str) -> Result<String> {
        self.named_setting(name).map(|(_, value)| value)
    }

    fn settings(&self) -> Vec<(String, String)> {
        self.settings.all()
    }

    fn cursors(&self) -> Vec<(String, bool)> {
        self.cursors.iter().map(|(name, cursor)| (name.clone(), cursor.with_hold)).collect()
    }

    fn last_query_id(&self) -> Option<uuid::Uuid> {
        let is_running = self.recording.as_ref().is_some_and(|it| Some(it.id) == self.query_ids[1] && it.is_running());
        self.query_ids[usize::from(!is_running)]
    }

    fn new_id(&self) -> BoxFuture<'_, Result<ObjectId>> {
        self.coordinator.metadata.new_id().boxed()
    }

    fn counter(&self, sequence: &Sequence) -> Option<Counter> {
        self.coordinator.counter(sequence)
    }

    fn verifier(&self, password: &str, role: &Role) -> Result<PasswordVerifier> {
        crate::password::verifier(password, role)
    }

    fn new_token(&self, role: ObjectId) -> String {
        crate::login::new_token(role)
    }

    fn seal(&self, keys: &Credentials) -> Result<Vec<u8>> {
        self.coordinator.vault.seal(keys)
    }

    fn unseal(&self, sealed: &[u8]) -> Result<Credentials> {
        self.coordinator.vault.unseal(sealed)
    }

    fn listing(&self, name: &str, catalog: &Catalog, identity: &Identity) -> Option<Listing> {
        Some(match name {
            "activity" => self.coordinator.backends.listing(catalog, identity),
            "coordinators" => self.coordinators(),
            "pipes" => self.pipes(catalog, &identity.rights),
            "warehouses" => self.warehouses(&identity.rights),
            "workers" => self.workers(catalog, &identity.rights),
            "all" => Listing {
                columns: "name setting",
                rows: self.settings.all().into_iter().map(|(name, value)| vec![Some(name), Some(value)]).collect(),
            },
            _ => return None,
        })
    }
}
