//! The process-wide S3 client and the conversion of its errors.
//!
//! An error message contains the error code but never the server's text, which may quote the request's credentials.

use std::io;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Error, anyhow};
use aws_config::meta::region::RegionProviderChain;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{Builder, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use tokio::runtime::Runtime;

/// Time without a response after which a request is retried.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// With backoff, this many attempts cover an outage of about 15 s.
const DEFAULT_MAX_ATTEMPTS: u32 = 7;

/// Blocks on `request`. Requests from different threads run concurrently.
pub fn block_on<T>(request: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("s3").enable_all().build();
        runtime.expect("cannot start the S3 runtime threads")
    });
    RUNTIME.block_on(Box::pin(request))
}

/// Returns the client configured by the standard credential chain and the `AWS_*` variables.
pub fn get_default_client() -> &'static Client {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    CLIENT.get_or_init(|| {
        let region = RegionProviderChain::default_provider().or_else("us-east-1");
        let sdk_config = block_on(aws_config::from_env().region(region).load());
        // S3-compatible servers rarely have a DNS name per bucket.
        let has_custom_endpoint =
            sdk_config.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let requested_retries = sdk_config.retry_config().filter(|_| std::env::var_os("AWS_MAX_ATTEMPTS").is_some());
        build_client(
            Builder::from(&sdk_config).force_path_style(has_custom_endpoint),
            requested_retries.map_or(DEFAULT_MAX_ATTEMPTS, RetryConfig::max_attempts),
        )
    })
}

/// Builds a client from `config` with adscope's timeouts and at most `max_attempts` attempts per request.
pub fn build_client(config: Builder, max_attempts: u32) -> Client {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(READ_TIMEOUT)
        .operation_attempt_timeout(5 * READ_TIMEOUT);
    let retries =
        RetryConfig::standard().with_max_attempts(max_attempts).with_initial_backoff(Duration::from_millis(500));
    let config = config
        .behavior_version_latest()
        .timeout_config(timeouts.build())
        .retry_config(retries)
        // The signature already covers each body, and many servers reject the newer checksums.
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    Client::from_conf(config.build())
}

/// Returns the HTTP status of a failed request, if there was a response.
pub fn get_http_status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// Converts an SDK error to a message with the cause and, where known, the remedy.
pub fn convert_error<E: ProvideErrorMetadata + std::error::Error + 'static>(error: SdkError<E>) -> Error {
    let Some(response) = error.raw_response() else {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let causes: Vec<String> = causes.map(ToString::to_string).collect();
        // A credential provider's message may quote the file or program output that it could not parse.
        if causes.iter().any(|cause| cause.contains("credential") || cause.contains("identity")) {
            return anyhow!(
                "no usable AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            );
        }
        return anyhow!("S3 cannot be reached: {}", causes.last().map_or("", String::as_str));
    };
    let status = response.status().as_u16();
    let code = error.code().unwrap_or("no code");
    match (status, code, response.headers().get("x-amz-bucket-region")) {
        (_, "NoSuchBucket", _) => anyhow!("the bucket does not exist"),
        (404, "NoSuchKey" | "NotFound" | "no code", _) => io::Error::new(io::ErrorKind::NotFound, "no such key").into(),
        (301, _, Some(region)) | (_, "AuthorizationHeaderMalformed", Some(region)) => {
            anyhow!("the bucket is in another region: set AWS_REGION={region}")
        }
        (401 | 403, ..) => anyhow!("S3 denied access ({code}): check the credentials and the bucket's policy"),
        (200..=299, "no code", _) => anyhow!("the S3 response is truncated or malformed"),
        _ => anyhow!("S3 responded with status {status} ({code})"),
    }
}
