//! The settings of one report.

use std::path::PathBuf;

/// Report settings and additional inputs.
#[derive(Clone, Debug)]
pub struct ReportOptions {
    /// Heading of the overview page.
    pub title: String,
    /// Minimum score for a tag to be counted and shown.
    pub min_tag_score: f32,
    /// URL prefix to which the player appends a `video_id`. If `None`, the player opens the indexed path.
    pub media_base_url: Option<String>,
    /// Path or URL of ground-truth scenes, in any format that `eval` reads.
    pub ground_truth_source: Option<String>,
    /// Output of `eval --json`. If `None`, the latest evaluation in the lake is used.
    pub evaluation_path: Option<PathBuf>,
    /// Checkpoints whose training curves are plotted.
    pub checkpoint_paths: Vec<PathBuf>,
}
