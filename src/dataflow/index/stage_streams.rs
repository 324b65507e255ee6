//! The points of the dataflow at which a user's operators can attach.

use std::sync::Arc;

use timely::dataflow::StreamVec;
use timely::dataflow::operators::vec::Map;

use super::messages::CommitResult;
use super::video_state::VideoState;
use crate::job::Stage;
use crate::lake::rows::VideoRows;

/// A video that has new rows.
#[derive(Clone)]
pub struct Finished {
    /// The stages whose rows have been replaced.
    pub stages: Vec<Stage>,
    /// The rows of those stages and of their inputs.
    pub rows: Arc<VideoRows>,
}

/// The streams of the indexing dataflow on one worker. A timestamp is a commit epoch, so every stream's frontier
/// advances once per commit. A video has the same epoch in all of them.
pub struct StageStreams<'scope> {
    pub(super) features: StreamVec<'scope, u64, VideoState>,
    pub(super) segmented: StreamVec<'scope, u64, VideoState>,
    pub(super) tagged: StreamVec<'scope, u64, VideoState>,
    pub(super) analyzed: StreamVec<'scope, u64, VideoState>,
    pub(super) staged: StreamVec<'scope, u64, Finished>,
    pub(super) commits: StreamVec<'scope, u64, CommitResult>,
}

impl<'scope> StageStreams<'scope> {
    /// The videos on which `stage` has just run, with their rows so far. All extraction stages finish together.
    pub fn after_stage(&self, stage: Stage) -> StreamVec<'scope, u64, Finished> {
        let videos = match stage {
            Stage::Scenes => &self.segmented,
            Stage::Tags => &self.tagged,
            Stage::Breaks => &self.analyzed,
            _ => &self.features,
        };
        videos.clone().flat_map(move |video: VideoState| {
            let pending = video.result.ok().filter(|pending| pending.update.stale.contains(&stage))?;
            let stages = pending.update.stale.into_iter().filter(|other| *other <= stage || other.requires_decoding());
            Some(Finished { stages: stages.collect(), rows: pending.rows })
        })
    }

    /// The videos whose rows are staged, including copies and failed videos. The commit of their epoch publishes them.
    pub fn after_staging(&self) -> StreamVec<'scope, u64, Finished> {
        self.staged.clone()
    }

    /// On worker 0, the lake's version after the commit of each epoch.
    pub fn after_commit(&self) -> StreamVec<'scope, u64, u64> {
        self.commits.clone().flat_map(Result::ok)
    }
}
