//! The Prometheus metrics of this process, and the HTTP endpoint that serves them.
//!
//! A module that has metrics of its own defines each as a `LazyLock` static that calls [`register`]. Recording a value
//! is cheap and works whether or not [`serve_metrics`] was called.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};

use anyhow::{Result, anyhow};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};
use tiny_http::{Header, Response, Server};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric with one label, keyed by `[(label name, label value)]`.
type SingleLabelFamily<M> = Family<[(&'static str, String); 1], M>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

static VIDEO_COUNT: LazyLock<SingleLabelFamily<Counter>> =
    LazyLock::new(|| register("adscope_videos", "Videos finished, by status", Family::default()));
static QUEUE_DEPTH: LazyLock<SingleLabelFamily<Gauge>> =
    LazyLock::new(|| register("adscope_queue_depth", "Items waiting or in flight, by queue", Family::default()));
static STAGE_SECONDS: LazyLock<SingleLabelFamily<Counter<f64, AtomicU64>>> =
    LazyLock::new(|| register("adscope_stage_seconds", "Time spent, by stage", Family::default()));

/// Adds `metric` to the registry and returns a handle to it. Call it once per `name`.
///
/// The encoder appends `_total` to the name of a counter, and a full stop to `help`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().expect("not poisoned").register(name, help, metric.clone());
    metric
}

/// Adds `video_count` to `adscope_videos_total{status}`.
pub fn count_videos(status: &str, video_count: u64) {
    VIDEO_COUNT.get_or_create(&[("status", status.into())]).inc_by(video_count);
}

/// Sets `adscope_queue_depth{queue}`.
pub fn set_queue_depth(queue: &str, depth: usize) {
    QUEUE_DEPTH.get_or_create(&[("queue", queue.into())]).set(depth as i64);
}

/// Adds `seconds` to `adscope_stage_seconds_total{stage}`.
pub fn add_stage_seconds(stage: &str, seconds: f64) {
    STAGE_SECONDS.get_or_create(&[("stage", stage.into())]).inc_by(seconds);
}

/// Raises `adscope_stage_seconds_total{stage}` to `total_seconds`, for callers that keep their own running total.
pub fn set_stage_seconds(stage: &str, total_seconds: f64) {
    // Non-negative floats have the same order as their bit patterns.
    let total_bits = total_seconds.abs().to_bits();
    STAGE_SECONDS.get_or_create(&[("stage", stage.into())]).inner().fetch_max(total_bits, Ordering::Relaxed);
}

/// Returns all registered metrics in the OpenMetrics text format.
pub fn encode_metrics() -> String {
    let mut text = String::new();
    encode(&mut text, &REGISTRY.lock().expect("not poisoned")).expect("writing to a string cannot fail");
    text
}

/// Serves `GET /metrics` at `address` until the process exits, and returns the bound address.
pub fn serve_metrics(address: SocketAddr) -> Result<SocketAddr> {
    let server = Server::http(address).map_err(|error| anyhow!("cannot serve metrics on {address}: {error}"))?;
    let bound_address = server.server_addr().to_ip().unwrap_or(address);
    let content_type = Header::from_bytes("Content-Type", CONTENT_TYPE).expect("the header is ASCII");
    std::thread::Builder::new().name("metrics".into()).spawn(move || {
        for request in server.incoming_requests() {
            let response = if request.url().split('?').next() == Some("/metrics") {
                Response::from_string(encode_metrics()).with_header(content_type.clone())
            } else {
                Response::from_string("not found: the metrics are at /metrics\n").with_status_code(404)
            };
            let _ = request.respond(response);
        }
    })?;
    Ok(bound_address)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn endpoint_serves_built_in_and_registered_metrics() {
        let address = serve_metrics("127.0.0.1:0".parse().unwrap()).unwrap();
        register("test_gauge", "A gauge", <Gauge>::default()).set(7);
        count_videos("quote\"", 2);
        set_queue_depth("test", 3);
        set_stage_seconds("test", 2.0);
        set_stage_seconds("test", 1.0);
        add_stage_seconds("test", 0.5);

        let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        for expected_line in [
            "test_gauge 7",
            r#"adscope_videos_total{status="quote\""} 2"#,
            r#"adscope_queue_depth{queue="test"} 3"#,
            r#"adscope_stage_seconds_total{stage="test"} 2.5"#,
        ] {
            assert!(response.lines().any(|line| line == expected_line), "{expected_line} is not in:\n{response}");
        }
    }
}
