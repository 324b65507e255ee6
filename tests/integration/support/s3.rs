//! A real S3 server on loopback, and a TCP proxy that injects disconnects.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use adscope::lake::Address;
use adscope::lake::storage::S3Store;
use aws_sdk_s3::config::{Builder, Credentials, Region};
use tempfile::TempDir;

pub const BUCKET: &str = "bucket";
pub const ACCESS_KEY: &str = "dummy-access-key";
pub const SECRET_KEY: &str = "dummy-secret-key";

/// SeaweedFS with one empty bucket. It verifies signatures and conditional writes, and exits with the test thread.
pub struct S3Server {
    process: Child,
    port: u16,
    /// SeaweedFS always creates these sockets and does not remove them when it is killed.
    sockets: Vec<String>,
    data_directory: TempDir,
}

/// Finds free ports below the ephemeral range, so that the kernel does not assign them to another test.
fn find_free_ports<const N: usize>() -> [u16; N] {
    let bind_free_port =
        |_| std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000)))).flatten().next();
    std::array::from_fn(bind_free_port).map(|listener| listener.unwrap().local_addr().unwrap().port())
}

fn create_address(port: u16, key: &str, max_attempts: u32) -> (Arc<S3Store>, Address) {
    let config = Builder::new()
        .endpoint_url(format!("http://127.0.0.1:{port}"))
        .force_path_style(true)
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "test"));
    let store = Arc::new(S3Store::with_config(BUCKET, config, max_attempts));
    (store.clone(), Address::new(store, key))
}

fn set_s3_environment(command: &mut Command, port: u16) -> &mut Command {
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
    command
        .env("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        .env("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        .env("AWS_REGION", "us-east-1");
    command.env_remove("AWS_ENDPOINT_URL_S3").env_remove("AWS_SESSION_TOKEN").env_remove("AWS_PROFILE")
}

impl S3Server {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let ports = find_free_ports::<8>();
        let mut command = Command::new(super::paths::get_installed_path("seaweedfs/bin/weed"));
        command.current_dir(&directory).args(["server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0", "-s3.iam=false"]);
        command.args(["-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let mut sockets = Vec::new();
        for (service, ports) in ["s3", "master", "volume", "filer"].iter().zip(ports.chunks(2)) {
            command.arg(format!("-{service}.port={}", ports[0])).arg(format!("-{service}.port.grpc={}", ports[1]));
            sockets.push(format!("/tmp/seaweedfs-{service}-grpc-{}.sock", ports[1]));
        }
        let log = std::fs::File::create(directory.path().join("log")).unwrap();
        set_s3_environment(&mut command, ports[0]).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let mut server = Self {
            process: command.spawn().expect("SeaweedFS, from `make setup`"),
            port: ports[0],
            sockets,
            data_directory: directory,
        };

        let (store, probe) = create_address(server.port, "probe", 1);
        let start_time = Instant::now();
        while TcpStream::connect(("127.0.0.1", server.port)).is_err() || {
            store.create_bucket().ok();
            probe.put(b"ready").and_then(|()| probe.delete()).is_err()
        } {
            let is_starting =
                server.process.try_wait().unwrap().is_none() && start_time.elapsed() < Duration::from_secs(120);
            assert!(is_starting, "{}", std::fs::read_to_string(server.data_directory.path().join("log")).unwrap());
            std::thread::sleep(Duration::from_millis(100));
        }
        server
    }

    /// Returns `s3://bucket/key`, for command-line arguments.
    pub fn url(&self, key: &str) -> String {
        format!("s3://{BUCKET}/{key}")
    }

    /// Returns the address of `key`, for in-process use.
    pub fn address(&self, key: &str) -> Address {
        create_address(self.port, key, 3).1
    }

    /// Configures `command` to use only this server.
    pub fn configure_command<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        set_s3_environment(command, self.port)
    }

    /// Copies every file under the local `directory` to the prefix `key`.
    pub fn upload_directory(&self, directory: &Path, key: &str) {
        copy_directory(&Address::from_path(directory).unwrap(), &self.address(key));
    }

    /// Copies every file under the prefix `key` to the local `directory`, since `check.py` reads only local lakes.
    pub fn download_directory(&self, key: &str, directory: &Path) {
        copy_directory(&self.address(key), &Address::from_path(directory).unwrap());
    }

    /// Starts a fault-injecting proxy to this server.
    pub fn start_proxy(&self) -> FaultProxy {
        FaultProxy::start(self.port)
    }
}

pub fn copy_directory(from: &Address, to: &Address) {
    for entry in from.list().unwrap() {
        to.join(&entry.name).put(&from.join(&entry.name).get().unwrap()).unwrap();
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        self.sockets.iter().for_each(|socket| drop(std::fs::remove_file(socket)));
    }
}

/// A TCP proxy to the server that can drop connections.
pub struct FaultProxy {
    port: u16,
    state: Arc<ProxyState>,
}

struct ProxyState {
    /// The number of response bytes left before a disconnect, and whether the proxy recovers after it.
    byte_budget: Mutex<(u64, bool)>,
    disconnect_count: AtomicU64,
}

impl FaultProxy {
    fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state =
            Arc::new(ProxyState { byte_budget: Mutex::new((u64::MAX, false)), disconnect_count: AtomicU64::new(0) });
        let shared = state.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(mut server) = TcpStream::connect(("127.0.0.1", server_port)) else { return };
                [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                let (mut requests, mut upstream) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || {
                    std::io::copy(&mut requests, &mut upstream).ok();
                    upstream.shutdown(Shutdown::Both).ok();
                });
                let state = shared.clone();
                std::thread::spawn(move || {
                    let mut buffer = [0; 1 << 16];
                    while let Ok(length @ 1..) = server.read(&mut buffer) {
                        let allowed_bytes = state.consume_budget(length);
                        if client.write_all(&buffer[..allowed_bytes]).is_err() || allowed_bytes < length {
                            break;
                        }
                    }
                    client.shutdown(Shutdown::Both).ok();
                });
            }
        });
        Self { port, state }
    }

    /// Drops all responses after `byte_count` more bytes, until [`FaultProxy::restore_connectivity`]. Requests still
    /// take effect.
    pub fn disconnect_after(&self, byte_count: u64) {
        *self.state.byte_budget.lock().unwrap() = (byte_count, false);
    }

    /// Drops one connection after `byte_count` more response bytes.
    pub fn disconnect_once_after(&self, byte_count: u64) {
        *self.state.byte_budget.lock().unwrap() = (byte_count, true);
    }

    pub fn restore_connectivity(&self) {
        self.disconnect_after(u64::MAX);
    }

    /// The number of connections dropped so far.
    pub fn disconnect_count(&self) -> u64 {
        self.state.disconnect_count.load(Ordering::SeqCst)
    }

    /// Like [`S3Server::address`], through this proxy.
    pub fn address(&self, key: &str) -> Address {
        create_address(self.port, key, 2).1
    }

    /// Like [`S3Server::configure_command`], through this proxy and with two attempts per request.
    pub fn configure_command<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        set_s3_environment(command, self.port).env("AWS_MAX_ATTEMPTS", "2")
    }
}

impl ProxyState {
    fn consume_budget(&self, length: usize) -> usize {
        let (remaining_bytes, should_recover) = &mut *self.byte_budget.lock().unwrap();
        let allowed_bytes = (*remaining_bytes).min(length as u64);
        *remaining_bytes -= allowed_bytes;
        if allowed_bytes < length as u64 {
            self.disconnect_count.fetch_add(1, Ordering::SeqCst);
            *remaining_bytes = if *should_recover { u64::MAX } else { 0 };
        }
        allowed_bytes as usize
    }
}
