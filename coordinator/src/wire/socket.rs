//! Messages to and from one client. A read or write that is cancelled loses nothing.

use bytes::BytesMut;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};
use staddle_catalog::{Error, Result, SqlState, bail, error};
use staddle_worker::TLS_HANDSHAKE;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::tls::Tls;

const MAX_MESSAGE_BYTES: usize = 256 << 20;
const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;
const BUFFER_BYTES: usize = 64 << 10;

/// The client has gone. It has a code of its own so that it is not taken for the loss of a worker.
pub fn disconnected() -> Error {
    error!(ConnectionDoesNotExist, "the client disconnected")
}

type Reading = Box<dyn AsyncRead + Send + Sync + Unpin>;
type Writing = Box<dyn AsyncWrite + Send + Sync + Unpin>;

/// Answers a client's requests for encryption. Nothing is read ahead, so no byte that came in the clear can pass for
/// an encrypted one.
pub async fn negotiate(mut stream: TcpStream, tls: Option<&Tls>) -> std::io::Result<(Inbox, Outbox)> {
    const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
    const GSS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 48];
    let mut start = [0; 8];
    stream.peek(&mut start[..1]).await?;
    let mut tls_now = tls.filter(|_| start[0] == TLS_HANDSHAKE);
    loop {
        if let Some(tls) = tls_now {
            let (reading, writing) = tokio::io::split(tls.acceptor(b"postgresql").accept(stream).await?);
            return Ok((Inbox::new(Box::new(reading), &[], true), Outbox::new(Box::new(writing))));
        }
        // A garbled start may be shorter than a request.
        let mut count = stream.read_exact(&mut start[..4]).await?;
        if start[..4] == SSL_REQUEST[..4] {
            count += stream.read_exact(&mut start[4..]).await?;
        }
        if ![&SSL_REQUEST[..], &GSS_REQUEST].contains(&&start[..count]) {
            let (reading, writing) = stream.into_split();
            return Ok((Inbox::new(Box::new(reading), &start[..count], false), Outbox::new(Box::new(writing))));
        }
        tls_now = tls.filter(|_| start == SSL_REQUEST);
        stream.write_all(if tls_now.is_some() { b"S" } else { b"N" }).await?;
    }
}

pub struct Inbox {
    socket: Reading,
    pub is_encrypted: bool,
    buffer: BytesMut,
    pub context: DecodeContext,
    /// After a garbled message, there is no telling where the next starts.
    pub is_garbled: bool,
    has_invalid_text: bool,
    pub bytes_read: usize,
}

impl Inbox {
    fn new(socket: Reading, read: &[u8], is_encrypted: bool) -> Self {
        let mut context = DecodeContext::default();
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, true);
        Self {
            socket,
            is_encrypted,
            buffer: read.into(),
            context,
            is_garbled: false,
            has_invalid_text: false,
            bytes_read: 0,
        }
    }

    pub async fn next(&mut self) -> Result<PgWireFrontendMessage> {
        loop {
            match self.decode() {
                Ok(Some(message)) => return Ok(message),
                Ok(None) => self.fill().await?,
                Err(error) => {
                    self.is_garbled = true;
                    return Err(error);
                }
            }
        }
    }

    fn decode(&mut self) -> Result<Option<PgWireFrontendMessage>> {
        self.check_framing()?;
        let decode = std::panic::AssertUnwindSafe(|| PgWireFrontendMessage::decode(&mut self.buffer, &self.context));
        match std::panic::catch_unwind(decode) {
            Ok(decoded) => {
                decoded.map_err(|cause| error!(ProtocolViolation, "invalid message").detail(cause.to_string()))
            }
            Err(_) => bail!(ProtocolViolation, "invalid message format"),
        }
    }

    /// pgwire takes a string without its terminator, and replaces bytes that are not UTF-8.
    fn check_framing(&mut self) -> Result<()> {
        let start = usize::from(!self.context.awaiting_frontend_startup);
        let Some(length) = self.buffer.get(start..start + 4).and_then(<[u8]>::as_array) else { return Ok(()) };
        let length = u32::from_be_bytes(*length) as usize;
        let is_stranger = self.context.awaiting_frontend_startup || self.context.authentication_in_progress;
        let most = if is_stranger { MAX_LOGIN_MESSAGE_BYTES } else { MAX_MESSAGE_BYTES };
        if !(4..=most).contains(&length) {
            bail!(ProtocolViolation, "invalid message length: a message has at most {most} bytes");
        }
        let Some(body) = self.buffer.get(start + 4..start + length) else { return Ok(()) };
        let (is_terminated, sql) = match (start, self.buffer[0], body) {
            (0, _, [0, 3, ..]) => (body.ends_with(&[0, 0]), None),
            (1, b'Q', _) => (memchr::memchr(0, body).is_some_and(|end| end + 1 == body.len()), Some(body)),
            (1, b'P', _) => (true, body.split(|&byte| byte == 0).nth(1)),
            _ => (true, None),
        };
        self.has_invalid_text = sql.is_some_and(|sql| std::str::from_utf8(sql).is_err());
        if is_terminated { Ok(()) } else { bail!(ProtocolViolation, "invalid string in message") }
    }

    /// Fails if the SQL in the last message was not UTF-8.
    pub fn check_text(&self) -> Result<()> {
        if self.has_invalid_text {
            bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\"")
        } else {
            Ok(())
        }
    }

    async fn fill(&mut self) -> Result<()> {
        self.buffer.reserve(BUFFER_BYTES / 4);
        match self.socket.read_buf(&mut self.buffer).await {
            Ok(count @ 1..) => {
                self.bytes_read += count;
                Ok(())
            }
            _ => Err(disconnected()),
        }
    }

    /// Returns when the client goes, reading ahead no further than a buffer's worth.
    pub async fn closed(&mut self) -> Error {
        while self.buffer.len() < BUFFER_BYTES {
            if let Err(error) = self.fill().await {
                return error;
            }
        }
        std::future::pending().await
    }
}

pub struct Outbox {
    socket: Writing,
    buffer: Vec<u8>,
    /// How much of `buffer` has been sent.
    sent: usize,
}

impl Outbox {
    fn new(socket: Writing) -> Self {
        Self { socket, buffer: Vec::new(), sent: 0 }
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        let mut encoded = BytesMut::new();
        message.encode(&mut encoded).map_err(Error::internal)?;
        self.buffer.extend_from_slice(&encoded);
        Ok(())
    }

    /// Writes a message's body in place, for rows.
    pub fn send_with(&mut self, kind: u8, body: impl FnOnce(&mut Vec<u8>)) {
        self.buffer.push(kind);
        with_length(&mut self.buffer, size_of::<i32>(), body);
    }

    /// `sql` is the text that the error's location is in.
    pub fn send_error(&mut self, severity: &str, error: &Error, sql: &str) -> Result<()> {
        self.send(ErrorResponse::new(fields(severity, error, sql)))
    }

    pub fn send_notice(&mut self, notice: &Error) -> Result<()> {
        let severity = if notice.state == SqlState::SuccessfulCompletion { "NOTICE" } else { "WARNING" };
        self.send(NoticeResponse::new(fields(severity, notice, "")))
    }

    pub fn position(&self) -> usize {
        self.buffer.len()
    }

    /// Forgets what has been written since `position`, with no flush between.
    pub fn take_back(&mut self, position: usize) {
        self.buffer.truncate(position);
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES
    }

    /// Waits for a slow client, which holds up its own query and nothing else.
    pub async fn flush(&mut self) -> Result<()> {
        while self.sent < self.buffer.len() {
            self.sent += self
                .socket
                .write(&self.buffer[self.sent..])
                .await
                .ok()
                .filter(|&count| count > 0)
                .ok_or_else(disconnected)?;
        }
        self.socket.flush().await.map_err(|_| disconnected())?;
        self.buffer.clear();
        self.buffer.shrink_to(2 * BUFFER_BYTES);
        self.sent = 0;
        Ok(())
    }
}

/// Writes `body` after its length plus `extra`.
#[inline]
pub fn with_length(out: &mut Vec<u8>, extra: usize, body: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    body(out);
    let length = (out.len() - start + extra) as i32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

fn fields(severity: &str, error: &Error, sql: &str) -> Vec<(u8, String)> {
    let position = error.location.filter(|_| !sql.is_empty()).map(|(line, column)| {
        let before: usize = sql.split('\n').take(line as usize - 1).map(|line| line.chars().count() + 1).sum();
        let blanks = sql.chars().skip(before + column as usize - 1).take_while(|next| next.is_whitespace()).count();
        (before + column as usize + blanks).to_string()
    });
    let always = [(b'S', severity), (b'V', severity), (b'C', error.state.code()), (b'M', &error.message)]
        .map(|(code, text)| (code, text.to_owned()));
    let optional =
        [(b'D', error.detail.clone()), (b'H', error.hint.clone()), (b'W', error.context.clone()), (b'P', position)];
    let optional = optional.into_iter().filter_map(|(code, text)| Some((code, text?)));
    always
        .into_iter()
        .chain(optional)
        .chain(error.fields.iter().map(|(field, text)| (*field as u8, text.clone())))
        .collect()
}
