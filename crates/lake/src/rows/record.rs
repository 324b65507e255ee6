//! Metadata of the videos and runs of a lake.

use chrono::{DateTime, Utc};

crate::table! {
    /// A file of the corpus.
    pub struct Video in "videos" {
        /// The path or S3 address of the file.
        pub uri: String,
        /// `ok`, `partial` (corrupt, but partly decoded) or `failed`.
        pub status: String,
        /// The error message if the status is not `ok`; otherwise empty.
        pub error: String,
        /// For a failed video `unreadable`, `over_limit`, `crashed` or `storage`; otherwise empty.
        pub error_kind: String,
        /// Decoded duration, in seconds.
        pub duration_s: f64,
        /// Display width of the first frame; 0 for audio-only files.
        pub width: i32,
        /// Display height of the first frame; 0 for audio-only files.
        pub height: i32,
        /// Mean frame rate; 0 for audio-only files.
        pub fps: f64,
        /// Whether the file has an audio stream.
        pub has_audio: bool,
        /// The recorded channel, if known.
        pub channel: Option<String>,
        /// Wall-clock start of the recording, if known.
        pub recorded_at: Option<DateTime<Utc>>,
        /// Whether the file is no longer in the corpus. Its rows remain until they are pruned.
        pub missing: bool,
        /// File size in bytes.
        pub size_bytes: i64,
        /// Modification time of the file.
        pub modified_at: Option<DateTime<Utc>>,
        /// The object's ETag, on S3.
        pub etag: Option<String>,
        /// BLAKE3 hash of the file, in hexadecimal. Duplicate files have the same hash.
        pub content_hash: String,
        /// Hash of the channel, the recording start and the corpus manifest's extra columns.
        pub details_hash: i64,
        /// `stage=fingerprint` for each completed stage. A fingerprint hashes version, settings, weights and inputs.
        pub stages: String,
    }
}

impl Video {
    /// Returns whether the status is `failed`, in which case no other table has rows for the video.
    pub fn has_failed(&self) -> bool {
        self.status == "failed"
    }
}

crate::table! {
    /// One run of `adscope index`.
    pub struct Run in "runs" {
        /// `done`, `deadline`, `stopped` or `failed`; `running` during the run, and permanently if it was killed.
        pub status: String,
        /// The error message if the run failed; otherwise empty.
        pub error: String,
        /// Start time of the run.
        pub started_at: DateTime<Utc>,
        /// End time of the run.
        pub finished_at: Option<DateTime<Utc>>,
        /// The directory, file or manifest that was indexed.
        pub corpus: String,
        /// Number of videos that received new rows.
        pub indexed: i64,
        /// Number of videos that were up to date.
        pub unchanged: i64,
        /// Number of videos that were pruned.
        pub removed: i64,
        /// Number of videos that failed in this run.
        pub failed: i64,
        /// Number of videos whose file is no longer in the corpus.
        pub missing: i64,
        /// Number of videos deferred to the next run.
        pub backlog: i64,
        /// Total duration of the indexed videos, in seconds.
        pub video_s: f64,
        /// The version of adscope.
        pub version: String,
        /// The host that committed.
        pub host: String,
        /// Number of processes.
        pub processes: i32,
        /// Every model and setting of the job, as JSON.
        pub settings: String,
        /// The version, settings and weights of each enabled stage, as JSON.
        pub recipes: String,
        /// Seconds spent in each stage, summed over threads, as JSON.
        pub stage_seconds: String,
    }
}
