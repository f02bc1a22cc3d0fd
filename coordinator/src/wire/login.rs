//! From a new connection to a session.

use std::collections::BTreeMap;
use std::sync::Arc;

use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::messages::response::SslResponse;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, PasswordMessageFamily, Startup};
use pgwire::messages::{PgWireFrontendMessage as Frontend, SslNegotiationMetaMessage};
use staddle_catalog::{Error, Result, bail, error};

use super::interrupt::Cancellers;
use super::socket::{Inbox, Outbox};
use crate::session::{Session, Settings};
use crate::{Coordinator, password};

/// `None` if the connection only brought a cancel request.
pub async fn log_in(
    inbox: &mut Inbox,
    outbox: &mut Outbox,
    coordinator: Arc<Coordinator>,
    cancellers: &Cancellers,
) -> Result<Option<Session>> {
    let Some(startup) = startup(inbox, outbox, cancellers).await? else { return Ok(None) };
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
    check_password(inbox, outbox, &coordinator, user).await?;
    inbox.context.authentication_in_progress = false;
    Session::open(
        coordinator,
        user,
        startup.parameters.get("database").unwrap_or(user),
        first_settings(&startup.parameters)?,
    )
    .map(Some)
}

async fn startup(inbox: &mut Inbox, outbox: &mut Outbox, cancellers: &Cancellers) -> Result<Option<Startup>> {
    loop {
        match inbox.next().await? {
            Frontend::SslNegotiation(SslNegotiationMetaMessage::None) => inbox.context.awaiting_frontend_ssl = false,
            // The refusal of GSS encryption is the same byte.
            Frontend::SslNegotiation(_) => {
                outbox.send(SslResponse::Refuse)?;
                outbox.flush().await?;
            }
            Frontend::CancelRequest(request) => {
                request.secret_key.as_i32().inspect(|secret| cancellers.cancel((request.pid, *secret)));
                return Ok(None);
            }
            Frontend::Startup(startup) => return Ok(Some(startup)),
            _ => bail!(ProtocolViolation, "expected a startup packet"),
        }
    }
}

async fn check_password(inbox: &mut Inbox, outbox: &mut Outbox, coordinator: &Coordinator, user: &str) -> Result<()> {
    let malformed = |cause: pgwire::error::PgWireError| {
        error!(ProtocolViolation, "malformed SCRAM message").detail(cause.to_string())
    };
    let first = ask(inbox, outbox, Authentication::SASL(vec![SCRAM_SHA_256_METHOD.into()]))
        .await?
        .into_sasl_initial_response()
        .map_err(malformed)?;
    let secret = password::secret_of(&coordinator.metadata.latest(), user);
    let (challenge, exchange) = ScramServerAuth::new()
        .on_client_first_message_with_secret(&first.data.unwrap_or_default(), secret)
        .map_err(malformed)?;
    let proof = ask(inbox, outbox, Authentication::SASLContinue(challenge.into()))
        .await?
        .into_sasl_response()
        .map_err(malformed)?;
    let signature = exchange.on_client_final_message(&proof.data).map_err(|_| password::refused(user))?;
    outbox.send(Authentication::SASLFinal(signature.into()))?;
    outbox.send(Authentication::Ok)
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
