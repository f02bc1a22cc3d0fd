//! Accepting connections, with or without TLS.

use std::io::{IoSlice, Result};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::Sleep;
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

/// The first byte of a TLS connection.
pub const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2's preface.
const OPENING_BYTES: usize = 24;
const MAX_HANDSHAKES: usize = 4096;
/// Such as after running out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Socket {
    io: Box<dyn Io>,
    pub origin: Origin,
    /// Until the opening bytes have come: how many are missing, and when to give up. No server times that wait.
    opening: Option<(usize, Pin<Box<Sleep>>)>,
    _open: watch::Sender<()>,
}

/// A connection, as the calls that it brings see it.
#[derive(Clone)]
pub struct Origin {
    pub peer: SocketAddr,
    pub is_encrypted: bool,
    open: watch::Receiver<()>,
}

impl Origin {
    pub fn is_closed(&self) -> bool {
        self.open.has_changed().is_err()
    }
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) => tracing::warn!(%error, "could not accept a connection"),
        }
        tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
    }
}

/// A connection that starts with a handshake gets TLS, if `tls` gives any.
pub fn incoming(
    listener: TcpListener,
    tls: impl Fn() -> Option<TlsAcceptor> + Clone,
) -> impl Stream<Item = Result<Socket>> {
    let accepted = futures::stream::unfold(listener, async |listener| Some((accept(&listener).await, listener)));
    let greeted =
        accepted.map(move |(stream, peer)| tokio::time::timeout(HANDSHAKE_TIMEOUT, greet(stream, peer, tls.clone())));
    greeted
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|socket| std::future::ready(socket.ok().and_then(Result::ok).map(Ok)))
}

async fn greet(stream: TcpStream, peer: SocketAddr, tls: impl Fn() -> Option<TlsAcceptor>) -> Result<Socket> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    let (io, is_encrypted): (Box<dyn Io>, _) = match (first == [TLS_HANDSHAKE]).then(tls).flatten() {
        Some(acceptor) => (Box::new(acceptor.accept(stream).await?), true),
        None => (Box::new(stream), false),
    };
    let (_open, open) = watch::channel(());
    let opening = Some((OPENING_BYTES, Box::pin(tokio::time::sleep(HANDSHAKE_TIMEOUT))));
    Ok(Socket { io, opening, origin: Origin { peer, is_encrypted, open }, _open })
}

impl Connected for Socket {
    type ConnectInfo = Origin;

    fn connect_info(&self) -> Origin {
        self.origin.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.io).poll_read(context, buffer);
        if let Some((missing, deadline)) = &mut self.opening {
            *missing = missing.saturating_sub(buffer.filled().len() - before);
            if *missing == 0 {
                self.opening = None;
            } else if read.is_pending() && deadline.as_mut().poll(context).is_ready() {
                return Poll::Ready(Err(std::io::ErrorKind::TimedOut.into()));
            }
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
