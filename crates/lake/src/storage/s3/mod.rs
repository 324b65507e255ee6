//! S3 storage. Every request has a timeout and is retried, and an interrupted download resumes at its last offset.

mod client;

use std::fs::File;
use std::io::{Read, Write};
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_sdk_s3::Client;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, EncodingType};
use bytes::Bytes;
use chrono::DateTime;
use client::{READ_TIMEOUT, block_on, convert_error, get_http_status};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::store::{FileEntry, ObjectStore, ignore_not_found};
use crate::parallel::map_concurrently;

/// Part size of multipart uploads. With at most 10,000 parts, this allows objects of 78 GiB.
const PART_BYTES: u64 = 8 << 20;
const MAX_CONCURRENT_PARTS: usize = 4;
/// Maximum number of consecutive download interruptions without progress, or of conditional write conflicts.
const MAX_CONSECUTIVE_FAILURES: u32 = 5;
const PATH_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// One S3 bucket.
pub struct S3Store {
    bucket: String,
    uri_prefix: String,
    client: Option<Client>,
}

fn to_file_entry(
    name: &str,
    size: Option<i64>,
    time: Option<&aws_sdk_s3::primitives::DateTime>,
    etag: Option<&str>,
) -> FileEntry {
    // ListObjects may return fractional seconds while HeadObject does not, and the two must compare equal.
    let modified = time.and_then(|time| DateTime::from_timestamp(time.secs(), 0)).unwrap_or_default();
    let etag = etag.map(|etag| etag.trim_matches('"').to_owned());
    FileEntry { name: name.to_owned(), size: size.unwrap_or(0).unsigned_abs(), modified, etag }
}

fn read_part(content: &mut dyn Read) -> Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take(PART_BYTES).read_to_end(&mut part)?;
    Ok(part)
}

impl S3Store {
    /// Creates a store for `bucket`, configured on first use from the AWS credential chain and `AWS_ENDPOINT_URL`.
    pub fn new(bucket: &str) -> Self {
        Self { bucket: bucket.to_owned(), uri_prefix: format!("s3://{bucket}/"), client: None }
    }

    /// Creates a store for `bucket` from `config` alone, with at most `max_attempts` attempts per request.
    pub fn with_config(bucket: &str, config: aws_sdk_s3::config::Builder, max_attempts: u32) -> Self {
        Self { client: Some(client::build_client(config, max_attempts)), ..Self::new(bucket) }
    }

    /// Creates the bucket.
    pub fn create_bucket(&self) -> Result<()> {
        block_on(self.client().create_bucket().bucket(&self.bucket).send()).map(drop).map_err(convert_error)
    }

    fn client(&self) -> &Client {
        self.client.as_ref().unwrap_or_else(|| client::get_default_client())
    }

    /// Streams `range` (all if `None`) of one version of `key`. The SDK retries requests, but not response bodies.
    fn stream_object(&self, key: &str, range: Option<Range<u64>>, target: &mut dyn Write) -> Result<()> {
        let (mut position, end) = range.map_or((0, None), |range| (range.start, Some(range.end)));
        let (mut etag, mut failure_count) = (None, 0);
        loop {
            let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
            let range = (position > 0 || end.is_some()).then(|| format!("bytes={position}-{last}"));
            let request = self.client().get_object().bucket(&self.bucket).key(key).set_range(range).set_if_match(etag);
            let mut response = match block_on(request.send()) {
                Err(error) if get_http_status(&error) == Some(416) => return Ok(()),
                Err(error) if get_http_status(&error) == Some(412) => {
                    bail!("the object was modified during the download")
                }
                response => response.map_err(convert_error)?,
            };
            etag = response.e_tag.take();
            let cause = loop {
                match block_on(async { tokio::time::timeout(READ_TIMEOUT, response.body.try_next()).await }) {
                    Ok(Ok(Some(chunk))) => {
                        target.write_all(&chunk)?;
                        (position, failure_count) = (position + chunk.len() as u64, 0);
                    }
                    Ok(Ok(None)) => return Ok(()),
                    _ if end == Some(position) => return Ok(()),
                    Ok(Err(error)) => break anyhow!(error),
                    Err(elapsed) => break anyhow!(elapsed),
                }
            };
            failure_count += 1;
            if failure_count == MAX_CONSECUTIVE_FAILURES {
                return Err(cause.context("the download was interrupted repeatedly without progress"));
            }
        }
    }

    fn upload_parts(&self, key: &str, upload_id: &str, first_part: Vec<u8>, content: &mut dyn Read) -> Result<()> {
        let rest =
            std::iter::from_fn(|| Some(read_part(content)).filter(|part| !part.as_ref().is_ok_and(Vec::is_empty)));
        let mut parts = (1..).zip(std::iter::once(Ok(first_part)).chain(rest)).peekable();
        let mut completed_parts = Vec::new();
        while parts.peek().is_some() {
            completed_parts.extend(map_concurrently(parts.by_ref().take(MAX_CONCURRENT_PARTS), |(number, part)| {
                let request = self.client().upload_part().bucket(&self.bucket).key(key).upload_id(upload_id);
                let response =
                    block_on(request.part_number(number).body(part?.into()).send()).map_err(convert_error)?;
                Ok(CompletedPart::builder().part_number(number).set_e_tag(response.e_tag).build())
            })?);
        }
        let request = self.client().complete_multipart_upload().bucket(&self.bucket).key(key).upload_id(upload_id);
        let parts = CompletedMultipartUpload::builder().set_parts(Some(completed_parts)).build();
        block_on(request.multipart_upload(parts).send()).map(drop).map_err(convert_error)
    }
}

impl ObjectStore for S3Store {
    fn uri_prefix(&self) -> &str {
        &self.uri_prefix
    }

    fn walk(&self, prefix: &str, visit: &mut dyn FnMut(FileEntry) -> ControlFlow<()>) -> Result<()> {
        let mut continuation_token = None;
        loop {
            // XML cannot represent every character of a key.
            let request = self.client().list_objects_v2().bucket(&self.bucket).encoding_type(EncodingType::Url);
            let page = block_on(request.prefix(prefix).set_continuation_token(continuation_token).send())
                .map_err(convert_error)?;
            for object in page.contents() {
                let mut key = object.key().unwrap_or_default().to_owned();
                if page.encoding_type() == Some(&EncodingType::Url) {
                    key = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
                }
                // S3 consoles create an empty object with a trailing slash as a directory marker.
                let Some(name) = key.strip_prefix(prefix).filter(|_| !key.ends_with('/')) else { continue };
                if visit(to_file_entry(name, object.size(), object.last_modified(), object.e_tag())).is_break() {
                    return Ok(());
                }
            }
            if page.is_truncated() != Some(true) {
                return Ok(());
            }
            continuation_token =
                Some(page.next_continuation_token.context("the truncated listing has no continuation token")?);
        }
    }

    fn stat(&self, key: &str) -> Result<FileEntry> {
        if key.is_empty() || key.ends_with('/') {
            return Err(std::io::Error::from(std::io::ErrorKind::NotFound).into());
        }
        let head = block_on(self.client().head_object().bucket(&self.bucket).key(key).send()).map_err(convert_error)?;
        Ok(to_file_entry(
            key.rsplit('/').next().unwrap_or(key),
            head.content_length(),
            head.last_modified(),
            head.e_tag(),
        ))
    }

    fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.stream_object(key, range, &mut bytes)?;
        Ok(bytes.into())
    }

    fn download(&self, key: &str, target: &mut File) -> Result<()> {
        self.stream_object(key, None, target)
    }

    fn put(&self, key: &str, content: &mut dyn Read) -> Result<()> {
        let (client, first_part) = (self.client(), read_part(content)?);
        if (first_part.len() as u64) < PART_BYTES {
            let request = client.put_object().bucket(&self.bucket).key(key).body(first_part.into());
            return block_on(request.send()).map(drop).map_err(convert_error);
        }
        let created =
            block_on(client.create_multipart_upload().bucket(&self.bucket).key(key).send()).map_err(convert_error)?;
        let upload_id = created.upload_id.context("the server returned no multipart upload ID")?;
        self.upload_parts(key, &upload_id, first_part, content).inspect_err(|_| {
            block_on(client.abort_multipart_upload().bucket(&self.bucket).key(key).upload_id(&upload_id).send()).ok();
        })
    }

    fn put_if_absent(&self, key: &str, content: &[u8]) -> Result<bool> {
        for attempt in 1..=MAX_CONSECUTIVE_FAILURES {
            let request = self.client().put_object().bucket(&self.bucket).key(key).if_none_match("*");
            match block_on(request.body(content.to_vec().into()).send()) {
                // If the response to an earlier attempt was lost, the existing object is this write's own.
                Err(error) if get_http_status(&error) == Some(412) => {
                    return Ok(ignore_not_found(self.get(key, None))?.is_some_and(|existing| existing == content));
                }
                Err(error) if get_http_status(&error) == Some(409) => {
                    std::thread::sleep(attempt * Duration::from_millis(100))
                }
                response => return response.map(|_| true).map_err(convert_error),
            }
        }
        bail!("the conditional write conflicted {MAX_CONSECUTIVE_FAILURES} times (status 409)")
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        let source = format!("{}/{}", self.bucket, utf8_percent_encode(from, PATH_ENCODE_SET));
        let request = self.client().copy_object().bucket(&self.bucket).key(to).copy_source(source);
        let copied = block_on(request.send()).map_err(convert_error)?;
        ensure!(copied.copy_object_result.is_some(), "the server did not confirm the copy");
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.copy(from, to)?;
        self.delete(from)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let deleted = block_on(self.client().delete_object().bucket(&self.bucket).key(key).send());
        ignore_not_found(deleted.map_err(convert_error)).map(drop)
    }
}
