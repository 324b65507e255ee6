//! Access to the annotated videos' source files, for training that needs pixels.

use std::path::Path;

use anyhow::{Context, Result};

use super::annotated::AnnotatedDataset;
use crate::corpus;

impl AnnotatedDataset {
    /// Runs `process` on several video files concurrently, and passes the results to `consume` in the order of `ids`.
    pub fn process_video_files<T: Send>(
        &self,
        ids: &[String],
        process: impl Fn(&str, &Path) -> Result<T> + Sync,
        mut consume: impl FnMut(&str, T) -> Result<()>,
    ) -> Result<()> {
        let progress_bar = indicatif::ProgressBar::new(ids.len() as u64);
        tracing::info!("decoding {} videos", ids.len());
        let process_video = |id: &str, uri: &str| {
            let source = if uri.starts_with("s3://") {
                corpus::MediaLocation::Object(uri.into())
            } else {
                corpus::MediaLocation::Path(uri.into())
            };
            let result = source.fetch_local_file(&std::env::temp_dir()).and_then(|file| process(id, file.path()));
            result.with_context(|| format!("cannot decode {uri}"))
        };
        std::thread::scope(|scope| {
            let mut in_flight = std::collections::VecDeque::new();
            let mut pending = ids.iter();
            loop {
                for id in pending.by_ref().take(self.worker_count + 1 - in_flight.len()) {
                    let (process_video, uri) = (&process_video, &self.ground_truth[id].uri);
                    in_flight.push_back((id, scope.spawn(move || process_video(id, uri))));
                }
                let Some((id, thread)) = in_flight.pop_front() else { break };
                consume(id, thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)?;
                progress_bar.inc(1);
            }
            progress_bar.finish_and_clear();
            Ok(())
        })
    }
}
