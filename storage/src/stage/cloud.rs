//! Clients for the places where stages lie.
//!
//! A stage never borrows the server's identity. So nothing is read from the environment, and a client that has no
//! credentials is told to sign nothing: left alone, each would ask its cloud's metadata address for some.

use std::sync::Arc;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::local::LocalFileSystem;
use object_store::{ClientOptions, ObjectStore, StaticCredentialProvider};
use staddle_catalog::{Credentials, Error, Result, bail, error};

use super::Location;
use crate::bucket::{bucket_name, local_path, retries, s3};

pub(super) fn connect(Location { url, access }: &Location) -> Result<Arc<dyn ObjectStore>> {
    let options = ClientOptions::new().with_allow_http(access.endpoint.is_some());
    // The cause could quote a key.
    let unusable = |_: object_store::Error| {
        error!(InvalidParameterValue, "could not open \"{url}\"")
            .hint("Check the storage integration's ENDPOINT and CREDENTIALS.")
    };
    let foreign = || error!(InvalidParameterValue, "the storage integration's credentials are not for \"{url}\"");
    match url.scheme() {
        "file" => {
            local_path(url)?;
            Ok(Arc::new(LocalFileSystem::new()))
        }
        "s3" => {
            let region = access.region.as_deref().unwrap_or("us-east-1");
            let mut builder = AmazonS3Builder::new().with_region(region).with_client_options(options);
            if let Some(endpoint) = &access.endpoint {
                builder = builder.with_endpoint(endpoint);
            }
            builder = match &access.keys {
                Some(Credentials::Aws(id, key)) => builder.with_access_key_id(&id.0).with_secret_access_key(&key.0),
                Some(_) => return Err(foreign()),
                None => builder.with_skip_signature(true),
            };
            Ok(Arc::new(s3(builder, url)?))
        }
        "gs" | "gcs" => {
            let mut builder = GoogleCloudStorageBuilder::new().with_bucket_name(bucket_name(url)?);
            if let Some(endpoint) = &access.endpoint {
                builder = builder.with_base_url(endpoint);
            }
            builder = match &access.keys {
                Some(Credentials::Google(key)) => builder.with_service_account_key(&key.0),
                Some(_) => return Err(foreign()),
                // Without a credential of some kind, it would read the server's own from its home folder.
                None => builder
                    .with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() })))
                    .with_skip_signature(true),
            };
            Ok(Arc::new(builder.with_client_options(options).with_retry(retries()).build().map_err(unusable)?))
        }
        "az" | "azure" => {
            let Some(account) = &access.account else {
                bail!(InvalidParameterValue, "a storage integration for Azure needs an ACCOUNT")
            };
            let mut builder = MicrosoftAzureBuilder::new().with_account(account).with_container_name(bucket_name(url)?);
            if let Some(endpoint) = &access.endpoint {
                builder = builder.with_endpoint(endpoint.clone());
            }
            builder = match &access.keys {
                Some(Credentials::Azure(key)) => builder.with_access_key(&key.0),
                Some(_) => return Err(foreign()),
                // The token only stands in the way of the managed identity.
                None => builder.with_bearer_token_authorization("").with_skip_signature(true),
            };
            Ok(Arc::new(builder.with_client_options(options).with_retry(retries()).build().map_err(unusable)?))
        }
        other => Err(Error::unsupported(format_args!("a stage at \"{other}://\""))),
    }
}
