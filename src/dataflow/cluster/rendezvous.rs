//! Connects every pair of processes: each connects to those with a lower index and accepts those with a higher one.
//!
//! A connection that fails authentication changes no state, and the listener is closed once all peers are connected.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::config::{ProcessConfig, SharedConfig};
use super::handshake::{HANDSHAKE_STEP_TIMEOUT, HandshakeError, HandshakeRole, PeerHello, perform_handshake};
use super::link::PeerLink;
use super::peers::{PeerSet, PeerStream};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);
/// Limit on pending handshakes, in addition to one per peer. Above it the oldest is closed, so that idle connections
/// cannot lock peers out.
const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 128;
const MAX_WARNING_COUNT: usize = 5;
const MAX_LISTED_PEERS: usize = 8;
const HEARTBEATS_PER_TIMEOUT: u32 = 10;

enum ConnectionOrigin {
    Outbound(usize),
    Inbound(SocketAddr),
}

type HandshakeResult = (ConnectionOrigin, Result<(PeerLink, PeerHello), HandshakeError>);

/// Connection state of one peer during the rendezvous.
#[derive(Default)]
struct PeerState {
    /// The link, and the thread count that the peer requested.
    link: Option<(Arc<PeerLink>, usize)>,
    is_connecting: bool,
    last_error: Option<String>,
}

impl PeerState {
    /// A peer whose link has closed is restarting, so it is expected to reconnect.
    fn is_missing(&self) -> bool {
        self.link.as_ref().is_none_or(|(link, _)| link.is_closed())
    }
}

struct Rendezvous<'a> {
    config: &'a ProcessConfig,
    peers: &'a Arc<PeerSet>,
    hello: PeerHello,
    peer_states: BTreeMap<usize, PeerState>,
    pending_handshakes: VecDeque<Weak<TcpStream>>,
    result_sender: mpsc::Sender<HandshakeResult>,
    warning_count: usize,
}

/// Returns a stream to each other process, and the minimum `thread_count` over all processes.
pub fn connect_peers(
    config: &ProcessConfig,
    listener: TcpListener,
    peers: &Arc<PeerSet>,
    shared_config: SharedConfig,
    thread_count: usize,
) -> Result<(Vec<Option<PeerStream>>, usize)> {
    let (result_sender, result_receiver) = mpsc::channel();
    let peer_indices = (0..config.addresses.len()).filter(|&process_index| process_index != config.process_index);
    let peer_states = peer_indices.map(|process_index| (process_index, PeerState::default())).collect();
    let hello = PeerHello::new(config, shared_config, thread_count);
    let mut rendezvous = Rendezvous {
        config,
        peers,
        hello,
        peer_states,
        pending_handshakes: VecDeque::new(),
        result_sender,
        warning_count: 0,
    };
    listener.set_nonblocking(true)?;
    let (started_at, mut has_logged_waiting) = (Instant::now(), false);
    while rendezvous.peer_states.values().any(PeerState::is_missing) {
        if started_at.elapsed() > config.timeouts.join {
            let timeout = humantime::format_duration(config.timeouts.join);
            peers.abort_process(format!("{} did not join within {timeout}", rendezvous.describe_missing_peers()), true);
        }
        if started_at.elapsed() > HANDSHAKE_STEP_TIMEOUT && !std::mem::replace(&mut has_logged_waiting, true) {
            tracing::info!("waiting for {}", rendezvous.describe_missing_peers());
        }
        rendezvous.start_outbound_handshakes();
        rendezvous.accept_connections(&listener);
        for result in result_receiver.recv_timeout(POLL_INTERVAL).into_iter().chain(result_receiver.try_iter()) {
            rendezvous.handle_handshake_result(result).inspect_err(|error| peers.report_failure(error))?;
        }
    }
    let (mut streams, mut min_thread_count) = (Vec::new(), thread_count);
    streams.resize_with(config.addresses.len(), || None);
    for (process_index, peer) in rendezvous.peer_states {
        let (link, peer_thread_count) = peer.link.expect("no peer is missing");
        streams[process_index] = Some(peers.create_stream(process_index, link));
        min_thread_count = min_thread_count.min(peer_thread_count);
    }
    Ok((streams, min_thread_count))
}

impl Rendezvous<'_> {
    fn start_outbound_handshakes(&mut self) {
        for (&process_index, peer) in self.peer_states.range_mut(..self.config.process_index) {
            if peer.is_missing() && !peer.is_connecting {
                let (address, secret) = (self.config.addresses[process_index].clone(), self.config.secret.clone());
                let (hello, result_sender) = (self.hello.clone(), self.result_sender.clone());
                let delay = if peer.last_error.is_some() { RECONNECT_DELAY } else { Duration::ZERO };
                let spawn_result = std::thread::Builder::new().spawn(move || {
                    std::thread::sleep(delay);
                    let socket = connect_socket(&address).map_err(HandshakeError::Io);
                    let result =
                        socket.and_then(|socket| perform_handshake(&socket, HandshakeRole::Initiator, &secret, &hello));
                    let _ = result_sender.send((ConnectionOrigin::Outbound(process_index), result));
                });
                peer.is_connecting = spawn_result.is_ok();
            }
        }
    }

    fn accept_connections(&mut self, listener: &TcpListener) {
        self.pending_handshakes.retain(|socket| socket.strong_count() > 0);
        for (socket, remote_address) in
            std::iter::from_fn(|| listener.accept().ok()).take(MAX_UNAUTHENTICATED_CONNECTIONS / 8)
        {
            if self.pending_handshakes.len() >= MAX_UNAUTHENTICATED_CONNECTIONS + self.peer_states.len()
                && let Some(oldest) = self.pending_handshakes.pop_front().and_then(|socket| socket.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            let socket = Arc::new(socket);
            self.pending_handshakes.push_back(Arc::downgrade(&socket));
            let (secret, hello, result_sender) =
                (self.config.secret.clone(), self.hello.clone(), self.result_sender.clone());
            // If the thread cannot be spawned, the socket closes and the peer reconnects.
            let _ = std::thread::Builder::new().spawn(move || {
                let _ = result_sender.send((
                    ConnectionOrigin::Inbound(remote_address),
                    perform_handshake(&socket, HandshakeRole::Responder, &secret, &hello),
                ));
            });
        }
    }

    fn handle_handshake_result(&mut self, (origin, result): HandshakeResult) -> Result<()> {
        if let ConnectionOrigin::Outbound(process_index) = origin {
            let peer = self.peer_states.entry(process_index).or_default();
            peer.is_connecting = false;
            peer.last_error = result.as_ref().err().map(HandshakeError::to_string);
        }
        match (origin, result) {
            (ConnectionOrigin::Outbound(process_index), Ok((_, hello))) if hello.process_index != process_index => {
                let address = &self.config.addresses[process_index];
                return Err(anyhow!("process {} responded at {address}: the host files differ", hello.process_index));
            }
            (_, Ok((link, hello))) => {
                let link = Arc::new(link);
                link.start_heartbeat(hello.peer_timeout / HEARTBEATS_PER_TIMEOUT, self.config.timeouts.peer)?;
                self.peers.add_link(hello.process_index, link.clone());
                self.peer_states.entry(hello.process_index).or_default().link = Some((link, hello.thread_count));
            }
            (_, Err(mismatch @ HandshakeError::ConfigMismatch(_))) => return Err(mismatch.into()),
            (ConnectionOrigin::Outbound(process_index), Err(error @ HandshakeError::WrongSecret)) => {
                return Err(anyhow!("{} rejected this process: {error}", self.peers.describe_process(process_index)));
            }
            (
                ConnectionOrigin::Inbound(remote_address),
                Err(error @ (HandshakeError::WrongSecret | HandshakeError::UnknownProtocol)),
            ) => {
                self.warning_count += 1;
                if self.warning_count <= MAX_WARNING_COUNT {
                    tracing::warn!("rejected a connection from {remote_address}: {error}");
                }
            }
            (_, Err(_)) => {}
        }
        Ok(())
    }

    fn describe_missing_peers(&self) -> String {
        let missing_peers = self.peer_states.iter().filter(|(_, peer)| peer.is_missing());
        let describe_peer = |(&process_index, peer): (&usize, &PeerState)| match &peer.last_error {
            Some(last_error) => format!("{} [{last_error}]", self.peers.describe_process(process_index)),
            None => self.peers.describe_process(process_index),
        };
        let listed_peers =
            missing_peers.clone().take(MAX_LISTED_PEERS).map(describe_peer).collect::<Vec<_>>().join(", ");
        match missing_peers.skip(MAX_LISTED_PEERS).count() {
            0 => listed_peers,
            unlisted_count => format!("{listed_peers} and {unlisted_count} more"),
        }
    }
}

/// Resolves `address` on every call, because a restarted pod has a new IP address.
fn connect_socket(address: &str) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the hostname resolves to no IP address"));
    for address in address.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, HANDSHAKE_STEP_TIMEOUT));
    }
    result
}
