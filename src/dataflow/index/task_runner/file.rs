//! Fetches and hashes a task's file, and detects a file that changes while it is read.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::context::TaskRunner;
use crate::corpus::{FileVersion, LocalFile, MediaLocation};
use crate::dataflow::index::messages::VideoTask;
use crate::dataflow::index::plan::get_recorded_version;
use crate::dataflow::index::video_state::TaskError;
use crate::lake::rows::Video;

/// A file counts as complete once it has not been modified for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// Hashing checks for cancellation after each chunk.
const HASH_CHUNK_BYTES: u64 = 16 << 20;

/// A task whose file has been fetched and hashed.
pub struct HashedTask {
    pub task: VideoTask,
    /// The URI, size, date, ETag and hash, as far as they were read.
    pub file_record: Video,
    pub file: Result<HashedFile, TaskError>,
}

/// A local copy of a file, and the version that was hashed.
pub struct HashedFile {
    pub(super) local_file: LocalFile,
    pub(super) location: MediaLocation,
    pub(super) version: FileVersion,
}

impl TaskRunner {
    /// Downloads the file if it is an object, and hashes it unless the lake has the hash of this version.
    pub fn hash_file(&self, task: VideoTask, location: MediaLocation) -> HashedTask {
        let mut file_record = Video { uri: location.to_string(), ..Video::default() };
        let file = self.fetch_and_hash(&task, location, &mut file_record);
        HashedTask { task, file_record, file }
    }

    fn fetch_and_hash(
        &self,
        task: &VideoTask,
        location: MediaLocation,
        file_record: &mut Video,
    ) -> Result<HashedFile, TaskError> {
        self.check_cancelled()?;
        let version = location.stat().map_err(TaskError::from_storage_error)?;
        let version = version.ok_or_else(|| TaskError::from_storage_error("the file does not exist"))?;
        file_record.size_bytes = version.size as i64;
        file_record.modified_at = Some(version.modified);
        file_record.etag = version.etag.clone();

        let current_record = task.record.as_ref().filter(|record| {
            !record.has_failed() && record.uri == file_record.uri && get_recorded_version(record) == version
        });
        let fetched = self.timings.measure_wall_time("fetching", || location.fetch_local_file(self.scratch.path()));
        let hashed = fetched.map_err(TaskError::from_storage_error).and_then(|local_file| {
            file_record.content_hash = match current_record {
                Some(record) => record.content_hash.clone(),
                None => self.timings.measure_wall_time("hashing", || self.compute_content_hash(local_file.path()))?,
            };
            Ok(local_file)
        });
        // Comes first, because a file that was replaced also explains a failed read.
        check_unchanged(&location, &version)?;
        Ok(HashedFile { local_file: hashed?, location, version })
    }

    fn compute_content_hash(&self, path: &Path) -> Result<String, TaskError> {
        let (file, mut hasher) = (File::open(path).map_err(TaskError::from_storage_error)?, blake3::Hasher::new());
        loop {
            self.check_cancelled()?;
            let chunk_end = hasher.count() + HASH_CHUNK_BYTES;
            hasher.update_reader((&file).take(HASH_CHUNK_BYTES)).map_err(TaskError::from_storage_error)?;
            if hasher.count() < chunk_end {
                return Ok(hasher.finalize().to_hex().to_string());
            }
        }
    }
}

impl HashedFile {
    /// Checks that the file is still the version that was hashed. A short file can be read between two writes of a
    /// recorder, so a new one is first given the rest of the [`QUIET_PERIOD`]. An object appears atomically.
    pub(super) fn confirm_complete(&self) -> Result<(), TaskError> {
        let age = (chrono::Utc::now() - self.version.modified).to_std();
        if let (MediaLocation::Path(_), Ok(age)) = (&self.location, age) {
            std::thread::sleep(QUIET_PERIOD.saturating_sub(age));
        }
        check_unchanged(&self.location, &self.version)
    }
}

fn check_unchanged(location: &MediaLocation, expected: &FileVersion) -> Result<(), TaskError> {
    let version = location.stat().map_err(TaskError::from_storage_error)?;
    if version.as_ref() == Some(expected) { Ok(()) } else { Err(TaskError::FileChanged) }
}
