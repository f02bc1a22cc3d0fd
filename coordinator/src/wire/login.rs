//! From a new connection to a session.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use pgwire::api::auth::sasl::scram::{ScramSecret, ScramServerAuth};
use pgwire::api::auth::sasl::{SCRAM_SHA_256_METHOD, SCRAM_SHA_256_PLUS_METHOD};
use pgwire::error::PgWireError;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, PasswordMessageFamily, Startup};
use staddle_catalog::{Error, PasswordVerifier, Result, bail, error};

use super::socket::{Inbox, Outbox};
use crate::activity::Peer;
use crate::login::Credential;
use crate::session::{Session, Settings};
use crate::{Coordinator, password};

/// `None` if the connection only brought a cancel request.
pub async fn log_in(
    inbox: &mut Inbox,
    outbox: &mut Outbox,
    coordinator: Arc<Coordinator>,
    address: SocketAddr,
) -> Result<Option<Session>> {
    let startup = match inbox.next().await? {
        Frontend::CancelRequest(request) => {
            request.secret_key.as_i32().inspect(|secret| coordinator.backends.cancel(request.pid, *secret));
            return Ok(None);
        }
        Frontend::Startup(startup) => startup,
        _ => bail!(ProtocolViolation, "expected a startup packet"),
    };
    coordinator.check_encrypted(inbox.is_encrypted)?;
    if startup.protocol_number_major != 3 {
        return Err(Error::unsupported(format_args!("frontend protocol {}", startup.protocol_number_major)));
    }
    let extensions: Vec<String> = startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        outbox.send(NegotiateProtocolVersion::new(Startup::PG_PROTOCOL_EARLIEST as i32 * 0x1_0000, extensions))?;
    }
    let user = startup
        .parameters
        .get("user")
        .ok_or_else(|| error!(InvalidAuthorizationSpecification, "no user name specified in startup packet"))?;
    (inbox.context.awaiting_frontend_startup, inbox.context.authentication_in_progress) = (false, true);
    coordinator.metadata.catch_up().await?;
    let peer = Peer { address: Some(address), protocol: super::PROTOCOL };
    let credential = check_password(inbox, outbox, &coordinator, user, peer).await?;
    inbox.context.authentication_in_progress = false;
    let database = startup.parameters.get("database").unwrap_or(user);
    Session::open(coordinator, credential, database, first_settings(&startup.parameters)?, peer).map(Some)
}

async fn check_password(
    inbox: &mut Inbox,
    outbox: &mut Outbox,
    coordinator: &Coordinator,
    user: &str,
    peer: Peer,
) -> Result<Credential> {
    let malformed = |cause: PgWireError| error!(ProtocolViolation, "malformed SCRAM message").detail(cause.to_string());
    let (mut server, mut methods) = (ScramServerAuth::new(), vec![SCRAM_SHA_256_METHOD.to_owned()]);
    // Binding the login to the certificate stops a go-between even where the client cannot check that.
    if coordinator
        .tls
        .as_ref()
        .is_some_and(|tls| tls.has_digest && server.configure_certificate(&tls.certificates).is_ok())
    {
        methods.insert(0, SCRAM_SHA_256_PLUS_METHOD.into());
    }
    let first =
        ask(inbox, outbox, Authentication::SASL(methods)).await?.into_sasl_initial_response().map_err(malformed)?;
    let first = first.data.unwrap_or_default();
    let PasswordVerifier { salt, iterations, stored_key, server_key } = coordinator.verifiers(user).swap_remove(0).1;
    let secret = ScramSecret::Verifier { salt, iterations, stored_key, server_key };
    let (challenge, exchange) = server.on_client_first_message_with_secret(&first, secret).map_err(malformed)?;
    let last = ask(inbox, outbox, Authentication::SASLContinue(challenge.clone().into()))
        .await?
        .into_sasl_response()
        .map_err(malformed)?
        .data;
    let is_sound = matches!(exchange.on_client_final_message(&last), Ok(_) | Err(PgWireError::InvalidPassword(_)));
    let (first, last) = (String::from_utf8_lossy(&first), String::from_utf8_lossy(&last));
    let (unproved, proof) = last.rsplit_once(",p=").unwrap_or_default();
    let transcript = format!("{},{challenge},{unproved}", first.splitn(3, ',').last().unwrap_or_default());
    let countersign =
        |verifier: &PasswordVerifier| password::countersign(verifier, &transcript, proof).filter(|_| is_sound);
    let (credential, signature) = coordinator.authenticate(user, peer, countersign).await?;
    outbox.send(Authentication::SASLFinal(signature.into()))?;
    outbox.send(Authentication::Ok).map(|()| credential)
}

async fn ask(inbox: &mut Inbox, outbox: &mut Outbox, question: Authentication) -> Result<PasswordMessageFamily> {
    outbox.send(question)?;
    outbox.flush().await?;
    match inbox.next().await? {
        Frontend::PasswordMessageFamily(answer) => Ok(answer),
        _ => bail!(ProtocolViolation, "expected SASL response"),
    }
}

/// From the startup packet's own parameters, and from `-c name=value` in its `options`.
fn first_settings(parameters: &BTreeMap<String, String>) -> Result<Settings> {
    let mut settings = Settings::default();
    let options = parameters.get("options").map_or(String::new(), |options| options.replace("\\ ", "\0"));
    for option in options.split_whitespace().filter(|word| *word != "-c") {
        let assignment = option.strip_prefix("--").or(option.strip_prefix("-c")).unwrap_or(option).split_once('=');
        let (name, value) = assignment
            .ok_or_else(|| error!(SyntaxError, "invalid command-line argument for server process: {option}"))?;
        settings.set(&name.replace('-', "_"), &value.replace('\0', " "))?;
    }
    let is_setting = |name: &str| !matches!(name, "user" | "database" | "options") && !name.starts_with("_pq_.");
    parameters.iter().filter(|(name, _)| is_setting(name)).try_for_each(|(name, value)| settings.set(name, value))?;
    Ok(settings)
}
