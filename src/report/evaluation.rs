//! Writes the report's evaluation data: ground truth, metrics and training curves.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::catalog::VideoCatalog;
use super::options::ReportOptions;
use super::site_writer::round_to_thousandths;
use crate::formats::annotations::{AnnotatedSegment, AnnotationRole, Annotations};
use crate::formats::parsing::read_text;
use crate::lake::Snapshot;
use crate::lake::rows::Metric;
use crate::metrics::EvaluationReport;
use crate::models::structuring::checkpoint::{CURVE_FILE, Checkpoint, CurvePoint};

/// Writes the ground-truth tracks and the evaluation page's data. Returns whether that page has any content.
pub fn write_evaluation_data(catalog: &VideoCatalog, options: &ReportOptions) -> Result<bool> {
    let resolver = VideoNameResolver::new(catalog);
    if let Some(source) = &options.ground_truth_source {
        write_ground_truth(catalog, &resolver, source)?;
    }
    let metrics =
        options.evaluation_path.as_deref().map_or_else(|| read_latest_metrics(catalog.lake), read_metrics_file)?;
    let worst_video_rows = metrics.iter().filter(|row| row.scope == "video" && row.metric == "score");
    let video_id_pairs: Vec<_> = worst_video_rows
        .filter_map(|row| Some((&row.name, &catalog.videos[resolver.find_video_index(&row.name)?].0)))
        .collect();
    let training_curves = options
        .checkpoint_paths
        .iter()
        .map(|checkpoint_directory| read_training_curve(checkpoint_directory))
        .collect::<Result<Vec<_>>>()?;
    let data = json!({ "figures": metrics, "links": video_id_pairs, "trainings": training_curves });
    catalog.site_writer.write_entry("evaluation", "evaluation", 0, &data)?;
    Ok(!metrics.is_empty() || !training_curves.is_empty())
}

/// Resolves a video name as `eval` does: as a `video_id`, or else as a file name that is unique in the lake.
struct VideoNameResolver<'a>(&'a VideoCatalog<'a>, HashMap<&'a str, Option<usize>>);

impl<'a> VideoNameResolver<'a> {
    fn new(catalog: &'a VideoCatalog) -> Self {
        let mut index_by_file_name = HashMap::new();
        for (index, (id, ..)) in catalog.videos.iter().enumerate() {
            index_by_file_name
                .entry(id.rsplit('/').next().unwrap_or(id))
                .and_modify(|unique_index| *unique_index = None)
                .or_insert(Some(index));
        }
        Self(catalog, index_by_file_name)
    }

    fn find_video_index(&self, name: &str) -> Option<usize> {
        self.0.find_video_index(name).or_else(|| *self.1.get(name)?)
    }
}

fn write_ground_truth(catalog: &VideoCatalog, resolver: &VideoNameResolver, source: &str) -> Result<()> {
    let ground_truth = Annotations::read_address(source, AnnotationRole::GroundTruth)?;
    let mut matched_videos: Vec<_> = ground_truth
        .videos
        .iter()
        .filter_map(|(id, scenes)| Some((resolver.find_video_index(id)?, id, scenes)))
        .collect();
    ensure!(!matched_videos.is_empty(), "{source}: none of its videos is in the lake");
    // The last value written for a video wins, so exact `video_id` matches are written last.
    matched_videos.sort_by_key(|&(video_index, id, _)| catalog.videos[video_index].0 == *id);
    let to_span = |AnnotatedSegment { start_s, end_s, tags, .. }: &AnnotatedSegment| {
        let mut labels = tags.iter().map(|&(label, _)| ground_truth.labels.name(label));
        (
            round_to_thousandths(*start_s),
            round_to_thousandths(*end_s),
            labels.next(),
            labels.collect::<Vec<_>>().join(", "),
        )
    };
    let mut tracks = matched_videos
        .into_iter()
        .map(|(video_index, _, scenes)| (video_index, scenes.iter().map(to_span).collect::<Vec<_>>()));
    tracks.try_for_each(|(video_index, spans)| catalog.write_track("truth", video_index, &spans))
}

/// Returns the `metrics` rows of the latest run. Run ids sort chronologically.
fn read_latest_metrics(lake: &Snapshot) -> Result<Vec<Metric>> {
    let (mut latest_run_id, mut metrics) = (String::new(), Vec::new());
    for row in lake.scan_runs::<Metric>() {
        let (run_id, metric) = row?;
        if run_id > latest_run_id {
            (latest_run_id, metrics) = (run_id, vec![metric]);
        } else if run_id == latest_run_id {
            metrics.push(metric);
        }
    }
    Ok(metrics)
}

fn read_metrics_file(path: &Path) -> Result<Vec<Metric>> {
    let report = serde_json::from_str::<EvaluationReport>(&read_text(path)?);
    Ok(report.with_context(|| format!("{}: not the output of `adscope eval --json`", path.display()))?.to_rows())
}

fn read_training_curve(checkpoint_directory: &Path) -> Result<Value> {
    let (description, curve_path) =
        (Checkpoint::open_any(checkpoint_directory)?.metadata, checkpoint_directory.join(CURVE_FILE));
    let points: Vec<CurvePoint> = serde_json::from_str(&read_text(&curve_path)?)
        .with_context(|| format!("{} is corrupt", curve_path.display()))?;
    Ok(json!({
        "name": checkpoint_directory.file_name().unwrap_or_default().to_string_lossy(),
        "kind": description.kind,
        "metric": description.metric,
        "best": description.best,
        "points": points,
    }))
}
