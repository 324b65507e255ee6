//! Turns a socket into a [`PeerLink`] with a Noise handshake, then checks that both peers run the same job.
//!
//! `NNpsk0` authenticates both ends by the pre-shared key and adds forward secrecy by ephemeral X25519 keys. Until the
//! peer is authenticated, only fixed-size fields are read. A replayed first message is harmless: it cannot be followed
//! by a valid [`PeerHello`].

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use snow::StatelessTransportState;

use super::config::{ProcessConfig, SharedConfig};
use super::link::{LinkMessage, PeerLink, read_array};
use super::secret::ClusterSecret;

/// The first bytes in each direction. The last byte is the version of the wire protocol.
const PROTOCOL_MAGIC: &[u8; 8] = b"adscope2";
const NOISE_PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// Size of both handshake messages: an ephemeral public key and an authentication tag.
const HANDSHAKE_MESSAGE_BYTES: usize = 32 + 16;
const ADSCOPE_VERSION: &str = env!("CARGO_PKG_VERSION");
/// Timeout for each read and write of a handshake.
pub const HANDSHAKE_STEP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("Noise handshake failed: {0}")]
    Noise(#[from] snow::Error),
    #[error("unknown protocol (the peer is not adscope, or is an incompatible version)")]
    UnknownProtocol,
    #[error("the cluster secrets differ (every host needs the same ADSCOPE_SECRET or --secret-file)")]
    WrongSecret,
    /// The peer is authenticated, but its version or configuration differs.
    #[error("{0}")]
    ConfigMismatch(String),
}

/// The first encrypted message in each direction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerHello {
    version: String,
    /// A hash of each [`SharedConfig`] value, by name.
    config_hashes: BTreeMap<String, String>,
    process_count: usize,
    pub process_index: usize,
    pub thread_count: usize,
    /// The sender's peer timeout, which determines the interval of the heartbeats sent to it.
    pub peer_timeout: Duration,
}

impl PeerHello {
    pub fn new(config: &ProcessConfig, shared_config: SharedConfig, thread_count: usize) -> Self {
        let hash_value =
            |(name, value): &(&str, String)| (name.to_string(), blake3::hash(value.as_bytes()).to_string());
        Self {
            version: ADSCOPE_VERSION.into(),
            config_hashes: shared_config.iter().map(hash_value).collect(),
            process_count: config.addresses.len(),
            process_index: config.process_index,
            thread_count,
            peer_timeout: config.timeouts.peer,
        }
    }

    fn describe_mismatch(&self, peer: &Self) -> Option<String> {
        let difference = if peer.version != self.version {
            format!("runs adscope {}, but this process runs {}", peer.version, self.version)
        } else if peer.process_count != self.process_count {
            format!("has {} hosts in its host file, but this process has {}", peer.process_count, self.process_count)
        } else if peer.process_index == self.process_index || peer.process_index >= self.process_count {
            "has the same --process index as this process".into()
        } else {
            let mut names = self.config_hashes.keys().chain(peer.config_hashes.keys());
            let name = names.find(|name| self.config_hashes.get(*name) != peer.config_hashes.get(*name))?;
            format!("runs a different job: mismatch in `{name}`")
        };
        Some(format!("process {} {difference}", peer.process_index))
    }
}

#[derive(Clone, Copy)]
pub enum HandshakeRole {
    Initiator,
    Responder,
}

/// Authenticates the peer on `socket` and exchanges hellos. Returns the link and the peer's hello.
pub fn perform_handshake(
    socket: &TcpStream,
    role: HandshakeRole,
    secret: &ClusterSecret,
    hello: &PeerHello,
) -> Result<(PeerLink, PeerHello), HandshakeError> {
    let link = PeerLink::new(socket, exchange_keys(socket, role, secret)?)?;
    link.send_message(&LinkMessage::Hello(serde_json::to_string(hello).map_err(io::Error::from)?));
    let LinkMessage::Hello(json) = link.receive_message()? else { return Err(HandshakeError::UnknownProtocol) };
    let peer_hello = serde_json::from_str(&json).map_err(io::Error::from)?;
    match hello.describe_mismatch(&peer_hello) {
        Some(description) => Err(HandshakeError::ConfigMismatch(description)),
        None => Ok((link, peer_hello)),
    }
}

fn exchange_keys(
    mut socket: &TcpStream,
    role: HandshakeRole,
    secret: &ClusterSecret,
) -> Result<StatelessTransportState, HandshakeError> {
    socket.set_read_timeout(Some(HANDSHAKE_STEP_TIMEOUT))?;
    socket.set_write_timeout(Some(HANDSHAKE_STEP_TIMEOUT))?;
    socket.write_all(PROTOCOL_MAGIC)?;
    if read_array(&mut socket)? != *PROTOCOL_MAGIC {
        return Err(HandshakeError::UnknownProtocol);
    }

    let builder = snow::Builder::new(NOISE_PROTOCOL.parse()?).prologue(PROTOCOL_MAGIC)?.psk(0, secret.as_key())?;
    let mut noise = match role {
        HandshakeRole::Initiator => builder.build_initiator()?,
        HandshakeRole::Responder => builder.build_responder()?,
    };
    while !noise.is_handshake_finished() {
        if noise.is_my_turn() {
            let mut message = [0; HANDSHAKE_MESSAGE_BYTES];
            noise.write_message(&[], &mut message)?;
            socket.write_all(&message)?;
        } else if noise.read_message(&read_array::<HANDSHAKE_MESSAGE_BYTES>(&mut socket)?, &mut []).is_err() {
            // Zeros fail the initiator's authentication too, which tells it the cause without revealing anything.
            let _ = socket.write_all(&[0; HANDSHAKE_MESSAGE_BYTES]);
            return Err(HandshakeError::WrongSecret);
        }
    }
    Ok(noise.into_stateless_transport_mode()?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::super::link::MAX_PAYLOAD_BYTES;
    use super::*;

    const SECRET: &str = "sixteen letters!";

    fn create_socket_pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (client, listener.accept().unwrap().0)
    }

    fn parse_secret(text: &str) -> ClusterSecret {
        ClusterSecret::from_text(text.as_bytes()).unwrap()
    }

    fn create_hello(process_index: usize) -> PeerHello {
        PeerHello {
            version: "1".into(),
            config_hashes: [("lake".into(), "a".into())].into(),
            process_count: 2,
            process_index,
            ..PeerHello::default()
        }
    }

    /// Returns the peer index or error that process 0, the responder, gets, followed by the initiator's.
    fn run_handshake_pair(initiator_secret: &str, initiator_hello: PeerHello) -> [Result<usize, String>; 2] {
        let (client, server) = create_socket_pair();
        let run_role = |socket: TcpStream, role, secret: &str, hello: PeerHello| {
            let result = perform_handshake(&socket, role, &parse_secret(secret), &hello);
            result.map(|(_, peer_hello)| peer_hello.process_index).map_err(|error| error.to_string())
        };
        std::thread::scope(|scope| {
            let responder = scope.spawn(|| run_role(server, HandshakeRole::Responder, SECRET, create_hello(0)));
            let initiator_result = run_role(client, HandshakeRole::Initiator, initiator_secret, initiator_hello);
            [responder.join().unwrap(), initiator_result]
        })
    }

    /// Sends `payload` as one message, applies `modify_frame` to it on the wire, and returns the results of two reads.
    fn receive_modified_message(
        payload: &[u8],
        modify_frame: impl FnOnce(&mut Vec<u8>),
    ) -> [Result<LinkMessage, io::ErrorKind>; 2] {
        let ((client, mut server), secret) = (create_socket_pair(), parse_secret(SECRET));
        let (sender_transport, receiver_transport) = std::thread::scope(|scope| {
            let responder = scope.spawn(|| exchange_keys(&server, HandshakeRole::Responder, &secret).unwrap());
            (exchange_keys(&client, HandshakeRole::Initiator, &secret).unwrap(), responder.join().unwrap())
        });
        assert!(PeerLink::new(&client, sender_transport).unwrap().send_message(&LinkMessage::Data(payload.to_vec())));
        drop(client);
        let mut frame = Vec::new();
        server.read_to_end(&mut frame).unwrap();
        modify_frame(&mut frame);

        let (mut client, server) = create_socket_pair();
        client.write_all(&frame).unwrap();
        drop(client);
        let link = PeerLink::new(&server, receiver_transport).unwrap();
        [(); 2].map(|()| link.receive_message().map_err(|error| error.kind()))
    }

    #[test]
    fn handshake_succeeds_with_equal_secret_and_config() {
        assert_eq!(run_handshake_pair("sixteen letters!\n", create_hello(1)), [Ok(1), Ok(0)]);
    }

    #[test]
    fn wrong_secret_is_rejected_before_config_is_compared() {
        let expected = Err(HandshakeError::WrongSecret.to_string());
        let results = run_handshake_pair("sixteen letters?", PeerHello { process_count: 9, ..create_hello(1) });
        assert_eq!(results, [expected.clone(), expected]);
    }

    #[test]
    fn config_mismatch_error_names_the_difference() {
        for (initiator_hello, expected_error) in [
            (PeerHello { version: "2".into(), ..create_hello(1) }, "1 runs adscope 2, but this process runs 1"),
            (
                PeerHello { process_count: 3, ..create_hello(1) },
                "1 has 3 hosts in its host file, but this process has 2",
            ),
            (PeerHello { config_hashes: [].into(), ..create_hello(1) }, "1 runs a different job: mismatch in `lake`"),
            (create_hello(0), "0 has the same --process index as this process"),
        ] {
            let [responder_result, initiator_result] = run_handshake_pair(SECRET, initiator_hello);
            assert_eq!(responder_result, Err(format!("process {expected_error}")));
            assert!(initiator_result.is_err());
        }
    }

    #[test]
    fn modified_truncated_or_replayed_messages_are_rejected() {
        let create_original = || Ok(LinkMessage::Data(b"rows".to_vec()));
        let create_error = || Err(io::ErrorKind::InvalidData);
        assert_eq!(receive_modified_message(b"rows", |_| ()), [create_original(), Err(io::ErrorKind::UnexpectedEof)]);
        assert_eq!(receive_modified_message(b"rows", |frame| frame[15] ^= 1)[0], create_error());
        assert_eq!(receive_modified_message(b"rows", |frame| frame[1] -= 1)[0], create_error());
        assert_eq!(receive_modified_message(b"rows", |frame| frame[1] = 0)[0], create_error());
        assert_eq!(
            receive_modified_message(b"rows", |frame| frame.extend_from_within(..)),
            [create_original(), create_error()]
        );
    }

    #[test]
    fn maximum_payload_fits_in_one_message() {
        let payload = vec![7; MAX_PAYLOAD_BYTES];
        assert_eq!(receive_modified_message(&payload, |_| ())[0], Ok(LinkMessage::Data(payload)));
    }
}
