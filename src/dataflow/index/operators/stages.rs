//! The per-video operators: each is the asynchronous map applied to one function of the task runner.
//!
//! Downloading and decoding can outlast many epochs, so they are detached: a video joins the epoch in which its
//! extraction ends, and keeps that epoch until it is committed.

use timely::dataflow::StreamVec;
use timely::dataflow::operators::vec::Map;

use super::executor::Executor;
use crate::corpus::MediaLocation;
use crate::dataflow::index::messages::{DedupDecision, VideoTask};
use crate::dataflow::index::task_runner::HashedTask;
use crate::dataflow::index::video_state::VideoState;
use crate::dataflow::map_async::MapAsync;
use crate::job::Stage;

pub trait HashFiles<'scope> {
    fn hash_files(self, executor: &Executor) -> StreamVec<'scope, u64, HashedTask>;
}

impl<'scope> HashFiles<'scope> for StreamVec<'scope, u64, (VideoTask, MediaLocation)> {
    fn hash_files(self, executor: &Executor) -> StreamVec<'scope, u64, HashedTask> {
        let runner = executor.runner.clone();
        let hash_file = move |(task, location)| runner.hash_file(task, location);
        self.map_async_detached("HashFiles", &executor.input_pool, hash_file)
    }
}

pub trait ExtractFeatures<'scope> {
    fn extract_features(self, executor: &Executor) -> StreamVec<'scope, u64, VideoState>;
}

impl<'scope> ExtractFeatures<'scope> for StreamVec<'scope, u64, (HashedTask, DedupDecision)> {
    fn extract_features(self, executor: &Executor) -> StreamVec<'scope, u64, VideoState> {
        let runner = executor.runner.clone();
        let extract_features = move |(task, decision)| runner.extract_features(task, decision);
        self.map_async_detached("ExtractFeatures", &executor.extraction_pool, extract_features)
    }
}

pub trait LoadFeatures<'scope> {
    fn load_features(self, executor: &Executor) -> StreamVec<'scope, u64, VideoState>;
}

impl<'scope> LoadFeatures<'scope> for StreamVec<'scope, u64, Vec<VideoTask>> {
    fn load_features(self, executor: &Executor) -> StreamVec<'scope, u64, VideoState> {
        let runner = executor.runner.clone();
        let load_features = move |tasks| runner.load_features(tasks);
        self.map_async_detached("LoadFeatures", &executor.input_pool, load_features).flat_map(|videos| videos)
    }
}

pub trait AnalyzeVideos: Sized {
    fn run_stage(self, stage: Stage, executor: &Executor) -> Self;

    fn segment_scenes(self, executor: &Executor) -> Self {
        self.run_stage(Stage::Scenes, executor)
    }

    fn tag_scenes(self, executor: &Executor) -> Self {
        self.run_stage(Stage::Tags, executor)
    }

    fn detect_breaks(self, executor: &Executor) -> Self {
        self.run_stage(Stage::Breaks, executor)
    }
}

impl AnalyzeVideos for StreamVec<'_, u64, VideoState> {
    fn run_stage(self, stage: Stage, executor: &Executor) -> Self {
        let runner = executor.runner.clone();
        self.map_async(stage.name(), &executor.analysis_pool, move |video| runner.run_analysis_stage(stage, video))
    }
}
