//! The state that the tasks of one worker share, and the error handling of every stage.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::dataflow::index::cache_keys::StageCacheKeys;
use crate::dataflow::index::config::Index;
use crate::dataflow::index::messages::VideoTask;
use crate::dataflow::index::scratch::ScratchDirectory;
use crate::dataflow::index::video_state::TaskError;
use crate::dataflow::index::work::Work;
use crate::extract::StageTimings;
use crate::extract::scan::{Failure, Position};
use crate::lake::{Address, Snapshot};

/// Maximum number of crashes per video, of a decoder in one run or of a process across runs, before it is marked as failed.
const MAX_CRASH_COUNT: u32 = 3;

/// Runs the steps of the tasks on one worker.
pub struct TaskRunner {
    pub(super) work: Arc<dyn Work>,
    pub(super) cache_keys: StageCacheKeys,
    pub(super) stop_flag: Arc<AtomicBool>,
    pub(super) scratch: ScratchDirectory,
    pub(super) timings: StageTimings,
    pub(super) lake: Address,
    snapshot: Mutex<Snapshot>,
    /// The files that are being decoded, by step index.
    open_files: Mutex<BTreeMap<usize, PathBuf>>,
}

impl TaskRunner {
    pub fn new(index: &Index, cache_keys: StageCacheKeys, scratch: ScratchDirectory) -> Result<Self> {
        Ok(Self {
            work: index.work.clone(),
            cache_keys,
            stop_flag: index.stop.clone(),
            scratch,
            timings: StageTimings::default(),
            lake: index.lake.clone(),
            snapshot: Mutex::new(Snapshot::open(&index.lake)?),
            open_files: Mutex::default(),
        })
    }

    pub fn request_stop(&self) {
        self.stop_flag.store(true, Ordering::Relaxed);
    }

    /// How far each file that is being decoded has been read, by step index.
    pub fn get_positions(&self) -> Vec<(usize, Position)> {
        let open_files = self.open_files.lock().unwrap();
        open_files.iter().filter_map(|(&step_index, path)| Some((step_index, self.work.position(path)?))).collect()
    }

    /// The total time so far, by stage.
    pub fn get_stage_seconds(&self) -> Vec<(String, f64)> {
        let timings = [self.work.timings(), self.timings.get_totals()].concat();
        timings.into_iter().map(|(stage, duration)| (stage.to_owned(), duration.as_secs_f64())).collect()
    }

    pub(super) fn check_cancelled(&self) -> Result<(), TaskError> {
        if self.stop_flag.load(Ordering::Relaxed) { Err(TaskError::Cancelled) } else { Ok(()) }
    }

    /// Stops this worker's other tasks at once, without waiting for the scheduler's command.
    pub(super) fn fail_job(&self, error: anyhow::Error) -> TaskError {
        let was_stopping = self.stop_flag.swap(true, Ordering::Relaxed);
        if was_stopping { TaskError::Cancelled } else { TaskError::Fatal(format!("{error:#}")) }
    }

    /// The lake as of the start of the run, or a snapshot of at least `min_version` if that is later.
    pub(super) fn get_snapshot(&self, min_version: u64) -> Result<Snapshot> {
        let mut snapshot = self.snapshot.lock().unwrap();
        if snapshot.version() < min_version {
            *snapshot = Snapshot::open(&self.lake)?;
        }
        Ok(snapshot.clone())
    }

    /// Runs `decode`, and includes `path` in [`Self::get_positions`] meanwhile.
    pub(super) fn track_position<T>(&self, task: &VideoTask, path: &Path, decode: impl FnOnce() -> T) -> T {
        self.open_files.lock().unwrap().insert(task.step_index, path.into());
        let result = decode();
        self.open_files.lock().unwrap().remove(&task.step_index);
        result
    }

    /// Runs a stage, again after a decoder crash or a panic, and records the video as in flight in case the process dies.
    pub(super) fn run_with_retries(
        &self,
        task: &VideoTask,
        mut run_stage: impl FnMut() -> Result<(), Failure>,
    ) -> Result<(), TaskError> {
        let mut message = format!("the process crashed {MAX_CRASH_COUNT} times while it processed this video");
        let attempt_count = if task.crash_count < MAX_CRASH_COUNT { MAX_CRASH_COUNT } else { 0 };
        for _ in 0..attempt_count {
            let result = self.scratch.mark_in_flight(&task.video_id, || catch_unwind(AssertUnwindSafe(&mut run_stage)));
            message = match result {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(Failure::Crashed(message))) => message,
                Err(_) => "a stage panicked".into(),
                Ok(Err(Failure::Unreadable(message))) => return Err(TaskError::Failed { kind: "unreadable", message }),
                Ok(Err(Failure::OverLimit(message))) => return Err(TaskError::Failed { kind: "over_limit", message }),
                Ok(Err(Failure::Storage(message))) => return Err(TaskError::from_storage_error(message)),
                Ok(Err(Failure::Stopped)) => return Err(TaskError::Cancelled),
                Ok(Err(Failure::Fatal(error))) => return Err(self.fail_job(error)),
            };
            // A signal that stops the job may also have killed the decoder.
            self.check_cancelled()?;
        }
        Err(TaskError::Failed { kind: TaskError::CRASHED_KIND, message })
    }
}
