//! Joins annotations with the videos of a lake.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};

use crate::formats::annotations::AnnotatedSegment;
use crate::lake::Snapshot;
use crate::lake::rows::Scene;
use crate::metrics;

/// An annotation is rejected if a scene starts more than this many seconds after the end of the video.
const END_TOLERANCE_S: f64 = 1.0;

/// One video's annotations.
pub struct VideoGroundTruth {
    /// Its key in the ground-truth file.
    pub name: String,
    /// Its scenes, in time order.
    pub scenes: Vec<Scene>,
    /// The labels of each scene, as indices into [`super::AnnotatedDataset::labels`].
    pub labels: Vec<Vec<usize>>,
    pub(super) segments: Vec<AnnotatedSegment>,
    pub(super) uri: String,
}

/// Returns the annotations by `video_id`. A key of `annotations` may also be a file name that is unique in the lake.
pub fn join_annotations(
    snapshot: &Snapshot,
    annotations: metrics::ScenesByVideo,
) -> Result<BTreeMap<String, VideoGroundTruth>> {
    let videos = snapshot
        .scan_records()
        .map(|record| record.map(|(id, video, _)| (id, video)))
        .collect::<Result<HashMap<_, _>>>()?;
    let mut ids_by_file_name = HashMap::new();
    for id in videos.keys().filter(|id| !annotations.contains_key(*id)) {
        ids_by_file_name
            .entry(id.rsplit('/').next().unwrap_or(id))
            .and_modify(|unique_id| *unique_id = None)
            .or_insert(Some(id));
    }
    let (mut truth, mut missing) = (BTreeMap::new(), Vec::new());
    for (name, segments) in annotations.into_iter().filter(|(_, segments)| !segments.is_empty()) {
        let entry = videos.get_key_value(&name).or_else(|| videos.get_key_value((*ids_by_file_name.get(&name[..])?)?));
        let Some((id, video)) = entry.filter(|(_, video)| video.status != "failed" && video.width > 0) else {
            missing.push(name);
            continue;
        };
        let (last_start_s, duration_s) = (segments[segments.len() - 1].start_s, video.duration_s);
        if last_start_s > duration_s + END_TOLERANCE_S {
            ensure!(
                video.status == "partial",
                "a scene of {name} starts at {last_start_s} s, but the video lasts {duration_s:.2} s"
            );
            missing.push(name);
            continue;
        }
        let create_scene = |(segment, scene): (&AnnotatedSegment, i32)| Scene {
            scene,
            start_s: segment.start_s,
            end_s: segment.end_s,
            boundary_score: 1.0,
        };
        let scenes = segments.iter().zip(0..).map(create_scene).collect();
        let labels = segments.iter().map(|segment| segment.tags.iter().map(|tag| tag.0 as usize).collect()).collect();
        truth.insert(id.clone(), VideoGroundTruth { name, scenes, labels, segments, uri: video.uri.clone() });
    }
    let example = missing.first().map_or(String::new(), |name| format!(", such as `{name}`"));
    ensure!(!truth.is_empty(), "{} has no indexed video stream for any annotated video{example}", snapshot.root());
    if !missing.is_empty() {
        tracing::warn!(
            "{} annotated videos are skipped because the lake has no indexed video stream for them{example}",
            missing.len()
        );
    }
    Ok(truth)
}
