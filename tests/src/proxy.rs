//! A TCP proxy on loopback that can cut a network, lose one message, or add TLS.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Notify, watch},
};
use tokio_rustls::TlsAcceptor;

use crate::Certificates;

pub struct Proxy {
    /// The server's URL, with the proxy's address in it.
    pub url: String,
    shared: Arc<Shared>,
}

/// What happens to the bytes that spring a trap. They are never passed on.
#[derive(Clone, Copy)]
pub enum Then {
    /// Their connection is closed.
    Close,
    /// The whole network is cut.
    Cut,
}

type Signs = &'static [&'static [u8]];

#[derive(Default)]
struct Shared {
    cut: watch::Sender<bool>,
    trap: Mutex<Option<(Signs, Then)>>,
    sprung: watch::Sender<bool>,
    closing: Notify,
}

impl Proxy {
    pub async fn before(url: &str) -> Self {
        Self::start(url, None).await
    }

    pub async fn adding_tls(url: &str, certificates: &Certificates) -> Self {
        Self::start(&url.replace("http:", "https:"), Some(certificates.acceptor())).await
    }

    /// Passes nothing on and closes nothing, as a network that drops packets.
    pub fn cut(&self) {
        self.shared.cut.send_replace(true);
    }

    /// Closes the connections that are open.
    pub(crate) fn close_all(&self) {
        self.shared.closing.notify_waiters();
    }

    pub fn mend(&self) {
        self.shared.cut.send_replace(false);
    }

    /// Springs once, when one direction of one connection has carried these, in order.
    pub fn trap(&self, signs: Signs, then: Then) {
        self.shared.sprung.send_replace(false);
        *self.shared.trap.lock().unwrap() = Some((signs, then));
    }

    pub async fn sprung(&self) {
        let mut sprung = self.shared.sprung.subscribe();
        crate::signal("the trap", sprung.wait_for(|sprung| *sprung)).await.unwrap();
    }

    async fn start(url: &str, tls: Option<TlsAcceptor>) -> Self {
        let server = url[url.find("127.0.0.1:").unwrap()..].split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let proxy = Self { url, shared: Arc::default() };
        let shared = proxy.shared.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (shared, server, tls) = (shared.clone(), server.clone(), tls.clone());
                tokio::spawn(async move {
                    let server = TcpStream::connect(server).await.ok()?;
                    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
                    match tls {
                        Some(tls) => shared.join(tls.accept(client).await.ok()?, server).await,
                        None => shared.join(client, server).await,
                    }
                });
            }
        });
        proxy
    }
}

impl Shared {
    async fn join(&self, client: impl AsyncRead + AsyncWrite, server: TcpStream) -> Option<()> {
        let ((from_client, to_client), (from_server, to_server)) =
            (tokio::io::split(client), server.into_split());
        tokio::select! {
            ended = self.pass(from_client, to_server) => ended,
            ended = self.pass(from_server, to_client) => ended,
            () = self.closing.notified() => None,
        }
    }

    async fn pass(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> Option<()> {
        let (mut buffer, mut seen) = (vec![0; 1 << 16], 0);
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let sprung = self.spring(&buffer[..length], &mut seen);
            self.cut.subscribe().wait_for(|cut| !cut).await.ok()?;
            if sprung || length == 0 {
                return None;
            }
            to.write_all(&buffer[..length]).await.ok()?;
            to.flush().await.ok()?;
        }
    }

    fn spring(&self, bytes: &[u8], seen: &mut usize) -> bool {
        let mut trap = self.trap.lock().unwrap();
        let Some((signs, then)) = *trap else {
            *seen = 0;
            return false;
        };
        let sign = signs[*seen];
        *seen += usize::from(bytes.windows(sign.len()).any(|window| window == sign));
        if *seen < signs.len() {
            return false;
        }
        *trap = None;
        self.cut.send_replace(matches!(then, Then::Cut));
        self.sprung.send_replace(true);
        true
    }
}
