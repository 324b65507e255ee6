//! Feeds the scenes and tags of staged videos to the run's live score.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use timely::dataflow::StreamVec;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::vec::{Filter, Map};

use crate::dataflow::eval::LiveScore;
use crate::dataflow::index::stage_streams::Finished;
use crate::job::Stage;
use crate::lake::Snapshot;
use crate::lake::rows::{Scene, Tag};
use crate::lake::table::Row;

/// The live score, which the caller takes back when the dataflow has ended.
pub type SharedScore = Rc<RefCell<Option<LiveScore>>>;

pub trait Evaluate<'scope> {
    /// The result carries no data, only progress.
    fn evaluate(self, score: SharedScore) -> StreamVec<'scope, u64, ()>;
}

impl<'scope> Evaluate<'scope> for StreamVec<'scope, u64, Finished> {
    fn evaluate(self, score: SharedScore) -> StreamVec<'scope, u64, ()> {
        let is_scored = score.borrow().is_some();
        self.filter(move |video| {
            is_scored && video.stages.iter().any(|stage| matches!(stage, Stage::Scenes | Stage::Tags))
        })
        .map(|Finished { rows, .. }| (rows.video_id.clone(), rows.scenes.clone(), rows.tags.clone()))
        .exchange(|_| 0)
        .map(move |(video_id, scenes, tags): (String, Vec<Scene>, Vec<Tag>)| {
            score.borrow_mut().iter_mut().for_each(|score| score.update_video(&video_id, &scenes, &tags));
        })
    }
}

/// Adds the videos that are already in the lake to `score`.
pub fn score_stored_videos(score: &mut LiveScore, snapshot: &Snapshot) -> Result<()> {
    for video in snapshot.load_videos(snapshot.list_video_ids()?, &[Scene::TABLE, Tag::TABLE]) {
        let (video_id, rows) = video?;
        score.update_video(&video_id, &rows.scenes, &rows.tags);
    }
    Ok(())
}
