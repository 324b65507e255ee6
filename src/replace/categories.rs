//! Infers the category of spots that have none in the inventory, by running the job's tagging stages on them.
//!
//! Results are cached by content hash and stage cache keys, so an inventory is tagged once for all viewers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail};

use super::inventory::{Inventory, InventorySpot};
use super::names::normalize_name;
use super::recording::compute_content_hash;
use crate::analysis::{self, VideoAnalyzer};
use crate::extract::scan::Failure;
use crate::extract::{self, Extractor};
use crate::job::{Job, Stage};
use crate::lake::rows::VideoRows;
use crate::lake::{Address, map_on_threads};
use crate::models::device::{DeviceChoice, Devices};
use crate::models::lazy::FallibleOnceLock;

/// The taxonomy group that holds product categories.
const CATEGORY_GROUP: &str = "category";
/// Minimum duration-weighted mean score for a label to become a spot's category.
const MIN_CATEGORY_SCORE: f64 = 0.1;

struct SpotCategorizer {
    job: Arc<Job>,
    device: DeviceChoice,
    stages: Vec<Stage>,
    stage_cache_keys: String,
    models: FallibleOnceLock<(Extractor, VideoAnalyzer)>,
}

/// Tags every loadable spot that has a duration but no category. Models are loaded only on a cache miss.
pub fn categorize_spots(inventory: &mut Inventory, job: Arc<Job>, device: DeviceChoice) -> Result<()> {
    let needs_category = |spot: &&mut InventorySpot| {
        spot.categories.is_empty() && spot.duration_s.is_some() && spot.load_error.is_none()
    };
    let spots: Vec<_> = inventory.spots.iter_mut().filter(needs_category).collect();
    if spots.is_empty() {
        return Ok(());
    }
    if !job.is_stage_enabled(Stage::Tags) {
        bail!("spot `{}` has no category, and the job's `tags` stage is disabled", spots[0].id);
    }
    let stages: Vec<_> = Stage::Tags
        .inputs()
        .iter()
        .copied()
        .chain([Stage::Tags])
        .filter(|stage| job.is_stage_enabled(*stage))
        .collect();
    let compute_cache_key = |stage: &Stage| {
        analysis::compute_cache_key(&job, *stage).unwrap_or_else(|| extract::compute_cache_key(&job, *stage))
    };
    let stage_cache_keys = stages.iter().map(compute_cache_key).collect::<Result<Vec<_>>>()?.join("\n");
    let categorizer = SpotCategorizer { job, device, stages, stage_cache_keys, models: FallibleOnceLock::default() };
    // Two threads, so that decoding overlaps with inference.
    map_on_threads(2, spots, |spot| categorizer.categorize_spot(spot)).map(drop)
}

impl SpotCategorizer {
    fn categorize_spot(&self, spot: &mut InventorySpot) -> Result<()> {
        let file = spot.source.fetch_local_file(&std::env::temp_dir())?;
        let cache_key =
            blake3::hash(format!("{} {}", compute_content_hash(file.path())?, self.stage_cache_keys).as_bytes());
        let cache_directory = dirs::cache_dir().map(|cache| cache.join("adscope/spot-categories"));
        let cache_entry = cache_directory
            .and_then(|cache_directory| Address::from_path(&cache_directory.join(cache_key.to_hex().as_str())).ok());
        let category = match cache_entry
            .as_ref()
            .and_then(|cache_entry| String::from_utf8(cache_entry.get().ok()?.into()).ok())
        {
            Some(category) => category,
            None => {
                tracing::info!("tagging {}", spot.id);
                let (extractor, analyzer) = self.models.get_or_try_init(|| self.load_models())?;
                let (extraction_stages, analysis_stages): (Vec<Stage>, Vec<Stage>) =
                    self.stages.iter().partition(|stage| stage.requires_decoding());
                let mut rows = VideoRows::default();
                match extractor.extract_features(file.path(), &extraction_stages, &mut rows, &AtomicBool::new(false)) {
                    Ok(()) => analyzer.run_stages(&analysis_stages, &mut rows)?,
                    Err(Failure::Fatal(error)) => return Err(error),
                    Err(failure) => {
                        spot.load_error = Some(failure.to_string());
                        return Ok(());
                    }
                }
                let category = find_top_category(&rows).unwrap_or_default();
                // A failed cache write only costs a repeated inference.
                let _ = cache_entry.map(|cache_entry| cache_entry.put(category.as_bytes()));
                category
            }
        };
        spot.categories.extend((!category.is_empty()).then(|| normalize_name(&category)));
        spot.is_auto_tagged = true;
        Ok(())
    }

    fn load_models(&self) -> Result<(Extractor, VideoAnalyzer)> {
        let (devices, worker_count) = (Devices::find(self.device)?, std::thread::available_parallelism()?.into());
        Ok((
            Extractor::new(self.job.clone(), worker_count, devices.clone())?,
            VideoAnalyzer::new(self.job.clone(), devices),
        ))
    }
}

/// Returns the label in [`CATEGORY_GROUP`] with the highest duration-weighted mean score.
fn find_top_category(rows: &VideoRows) -> Option<String> {
    let mut mean_scores = BTreeMap::<&str, f64>::new();
    for tag in rows.tags.iter().filter(|tag| tag.label_group == CATEGORY_GROUP) {
        let scene = rows.scenes.iter().find(|scene| scene.scene == tag.scene)?;
        *mean_scores.entry(&tag.label).or_default() +=
            f64::from(tag.score) * (scene.end_s - scene.start_s) / rows.video.duration_s;
    }
    let (label, mean_score) = mean_scores.into_iter().max_by(|left, right| left.1.total_cmp(&right.1))?;
    (mean_score >= MIN_CATEGORY_SCORE).then(|| label.to_owned())
}
