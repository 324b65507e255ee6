//! An encrypted connection between two authenticated peers.
//!
//! Each message is one Noise transport message with a big-endian `u16` length prefix. Its nonce is its sequence number,
//! so a forged, modified, replayed, reordered or omitted message fails decryption. Heartbeats share the connection with
//! the data, so they show that the data path works.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use snow::StatelessTransportState;

const LENGTH_PREFIX_BYTES: usize = size_of::<u16>();
const AUTHENTICATION_TAG_BYTES: usize = 16;
/// Maximum size of a [`LinkMessage::Data`] payload: Noise's message limit, less room for the tag and bincode's header.
pub const MAX_PAYLOAD_BYTES: usize = u16::MAX as usize - 64;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum LinkMessage {
    /// The first message. It is JSON, so that peers of different versions can still parse it and report the mismatch.
    Hello(String),
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    Heartbeat,
    /// The sender's dataflows have completed.
    End,
    /// The sender is exiting because of `reason`.
    Abort {
        reason: String,
        should_restart: bool,
    },
}

pub struct PeerLink {
    socket: TcpStream,
    transport: StatelessTransportState,
    /// The next outgoing nonce. Its lock also serializes writes to `socket`.
    send_nonce: Mutex<u64>,
    /// The next incoming nonce, and the reading half of `socket`.
    receiver: Mutex<(u64, BufReader<TcpStream>)>,
    is_closed: AtomicBool,
}

impl PeerLink {
    pub fn new(socket: &TcpStream, transport: StatelessTransportState) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self {
            socket: socket.try_clone()?,
            transport,
            send_nonce: Mutex::new(0),
            receiver: Mutex::new((0, BufReader::new(socket.try_clone()?))),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Sends a heartbeat every `interval` until the link is closed or dropped. Reads fail after `peer_timeout`.
    pub fn start_heartbeat(self: &Arc<Self>, interval: Duration, peer_timeout: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(peer_timeout))?;
        // Longer than the read timeout, so that the reader is the one to report a stalled peer.
        self.socket.set_write_timeout(Some(2 * peer_timeout))?;
        let link = Arc::downgrade(self);
        let send_heartbeats = move || {
            while link.upgrade().is_some_and(|link| link.send_message(&LinkMessage::Heartbeat)) {
                std::thread::sleep(interval);
            }
        };
        std::thread::Builder::new().name("heartbeat".into()).spawn(send_heartbeats).map(drop)
    }

    /// Whether the sending half is closed.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// Returns whether `message` was sent. Failures are left to the reader, which may still receive the peer's abort.
    pub fn send_message(&self, message: &LinkMessage) -> bool {
        let plaintext = bincode::serialize(message).expect("link messages are serializable");
        let mut frame = vec![0; LENGTH_PREFIX_BYTES + plaintext.len() + AUTHENTICATION_TAG_BYTES];
        let mut nonce = self.send_nonce.lock().expect("not poisoned");
        if self.is_closed() {
            return false;
        }
        let (length_prefix, ciphertext) = frame.split_at_mut(LENGTH_PREFIX_BYTES);
        let length = self.transport.write_message(*nonce, &plaintext, ciphertext).expect("the message size is bounded");
        length_prefix.copy_from_slice(&(length as u16).to_be_bytes());
        *nonce += 1;
        let is_sent = (&self.socket).write_all(&frame).is_ok();
        if !is_sent || matches!(message, LinkMessage::End | LinkMessage::Abort { .. }) {
            self.is_closed.store(true, Ordering::SeqCst);
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        is_sent
    }

    /// Reads, authenticates and decrypts the next message.
    pub fn receive_message(&self) -> io::Result<LinkMessage> {
        let (nonce, reader) = &mut *self.receiver.lock().expect("not poisoned");
        let mut ciphertext = vec![0; u16::from_be_bytes(read_array(reader)?).into()];
        reader.read_exact(&mut ciphertext)?;
        let mut plaintext = vec![0; ciphertext.len()];
        let length = self.transport.read_message(*nonce, &ciphertext, &mut plaintext).map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidData, format!("message {nonce} failed authentication"))
        })?;
        *nonce += 1;
        bincode::deserialize(&plaintext[..length]).map_err(io::Error::other)
    }
}

pub fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
