//! Adapts peer links to timely streams, and terminates the process with one log line when a link fails.
//!
//! An exiting process broadcasts its reason, so that every process reports the peer that failed first.

use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use timely::communication::allocator::zero_copy::stream::Stream;

use super::config::{ProcessConfig, RESTART_EXIT_CODE};
use super::link::{LinkMessage, MAX_PAYLOAD_BYTES, PeerLink};

const ABORT_SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// Keeps an abort message within the size limit of a link message.
const MAX_ABORT_REASON_CHARS: usize = 4000;

pub struct PeerSet {
    config: ProcessConfig,
    links: Mutex<BTreeMap<usize, Arc<PeerLink>>>,
    is_exiting: AtomicBool,
}

impl PeerSet {
    pub fn new(config: ProcessConfig) -> Self {
        Self { config, links: Mutex::default(), is_exiting: AtomicBool::new(false) }
    }

    pub fn describe_process(&self, process_index: usize) -> String {
        format!("process {process_index} ({})", self.config.addresses[process_index])
    }

    pub fn add_link(&self, process_index: usize, link: Arc<PeerLink>) {
        self.links.lock().expect("not poisoned").insert(process_index, link);
    }

    pub fn create_stream(self: &Arc<Self>, process_index: usize, link: Arc<PeerLink>) -> PeerStream {
        PeerStream { peers: self.clone(), process_index, link, read_buffer: Cursor::default() }
    }

    /// Notifies all peers of an error that a restart would not fix.
    pub fn report_failure(&self, error: &anyhow::Error) {
        if self.is_exiting.swap(true, Ordering::SeqCst) {
            // `error` is a consequence of a lost peer, and another thread is already terminating the process.
            wait_for_exit();
        }
        self.broadcast_abort(&format!("{} failed: {error:#}", self.describe_process(self.config.process_index)), false);
    }

    /// Terminates the process after a peer failure. Only the first caller's `reason` is reported.
    pub fn abort_process(&self, reason: String, should_restart: bool) -> ! {
        if self.is_exiting.swap(true, Ordering::SeqCst) {
            wait_for_exit();
        }
        // With a shared terminal, the failed process has already logged a fatal error.
        if should_restart || !self.config.shares_terminal {
            tracing::error!("{reason}");
        }
        self.broadcast_abort(&reason, should_restart);
        // SAFETY: `_exit` has no preconditions. `exit` would run libtorch's destructors while threads use it.
        unsafe { libc::_exit(if should_restart { RESTART_EXIT_CODE } else { 1 }) }
    }

    /// Sends on one thread per link and waits at most [`ABORT_SEND_TIMEOUT`], because a write to a stalled peer blocks.
    fn broadcast_abort(&self, reason: &str, should_restart: bool) {
        let (done_sender, done_receiver) = mpsc::channel::<()>();
        for link in self.links.lock().expect("not poisoned").values() {
            let link = link.clone();
            let (message, done_sender) = (
                LinkMessage::Abort { reason: reason.chars().take(MAX_ABORT_REASON_CHARS).collect(), should_restart },
                done_sender.clone(),
            );
            let _ = std::thread::Builder::new().spawn(move || {
                link.send_message(&message);
                drop(done_sender);
            });
        }
        drop(done_sender);
        let _ = done_receiver.recv_timeout(ABORT_SEND_TIMEOUT);
    }
}

fn wait_for_exit() -> ! {
    loop {
        std::thread::park();
    }
}

/// A link as a timely byte stream. Errors terminate the process instead of being returned.
pub struct PeerStream {
    peers: Arc<PeerSet>,
    process_index: usize,
    link: Arc<PeerLink>,
    read_buffer: Cursor<Vec<u8>>,
}

impl PeerStream {
    fn abort_on_link_error(&self, error: &io::Error) -> ! {
        let timeout = humantime::format_duration(self.peers.config.timeouts.peer);
        let cause = match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                format!("no heartbeat for {timeout} (stalled or unreachable)")
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => "connection closed before the job finished".into(),
            _ => error.to_string(),
        };
        let (own_index, peer) = (self.peers.config.process_index, self.peers.describe_process(self.process_index));
        self.peers.abort_process(format!("process {own_index} lost {peer}: {cause}"), true)
    }
}

impl Read for PeerStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.read_buffer.position() == self.read_buffer.get_ref().len() as u64 {
            match self.link.receive_message() {
                Ok(LinkMessage::Data(data)) => self.read_buffer = Cursor::new(data),
                Ok(LinkMessage::Heartbeat | LinkMessage::Hello(_)) => {}
                Ok(LinkMessage::End) => return Ok(0),
                Ok(LinkMessage::Abort { reason, should_restart }) => self.peers.abort_process(reason, should_restart),
                Err(error) => self.abort_on_link_error(&error),
            }
        }
        self.read_buffer.read(buffer)
    }
}

impl Write for PeerStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_PAYLOAD_BYTES)];
        self.link.send_message(&LinkMessage::Data(bytes.to_vec()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for PeerStream {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.peers.create_stream(self.process_index, self.link.clone()))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        self.link.send_message(&LinkMessage::End);
        Ok(())
    }
}
