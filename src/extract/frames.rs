//! Selects keyframes by content and embeds them.
//!
//! Each shot is split into runs of similar frames, and the middle frame of each run is embedded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::scan::SamplingSpec;
use super::{BatchModel, ExtractionContext, FrameConsumer, ModelRunner, PendingResult};
use crate::job::{FrameSettings, Job};
use crate::lake::rows::{Frame, VideoRows};
use crate::media::{RgbImage, TargetSize};
use crate::models::device::Placement;
use crate::models::siglip::{self, ImageEncoder, SiglipConfig};

/// Increment whenever a change alters this stage's rows.
const VERSION: u32 = 1;
/// Frames are compared by the mean colors of a grid with this many cells per side.
const GRID_SIZE: usize = 8;

impl BatchModel for ImageEncoder {
    type Input = RgbImage;
    type Output = Vec<f32>;
    const STAGE: &'static str = "frames";
    const NAME: &'static str = "siglip";
    const MAX_BATCH_COST: usize = 128;
    // A video reads its embeddings only when it ends.
    const MAX_QUEUE_DELAY: Duration = Duration::from_millis(60);

    fn estimate_bytes_per_cost_unit(&self) -> usize {
        // The activations of the base model take about 5 MB for a 224x224 image.
        200 * self.image_size().pow(2)
    }

    fn run_batch(&self, images: &[&RgbImage]) -> Result<Vec<Vec<f32>>> {
        self.embed_images(images)
    }
}

/// The stage's state that is shared by all videos.
#[derive(Clone)]
pub struct FrameEmbeddingStage {
    settings: FrameSettings,
    image_size: usize,
    encoder: Arc<ModelRunner<ImageEncoder>>,
}

impl FrameEmbeddingStage {
    /// Starts loading the job's model. Called once per process.
    pub fn load(context: &ExtractionContext) -> Result<Self> {
        let model = context.job.frames.model.clone();
        let image_size = SiglipConfig::load(&model)?.image_size();
        let encoder = ModelRunner::new(context, move |device| ImageEncoder::load(&model, Placement::fastest(device)))?;
        Ok(Self { settings: context.job.frames.clone(), image_size, encoder: Arc::new(encoder) })
    }

    /// Returns the version, settings and weights hash that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let FrameSettings { enabled: _, model, per_s, min_gap_s, max_gap_s, change } = &job.frames;
        let (name, weights) = (job.frames.model_name(), siglip::hash_model(model)?);
        Ok(format!("frames {VERSION} {name} {weights} {per_s}/s gaps {min_gap_s}..{max_gap_s} change {change}"))
    }

    /// Creates the consumers for one video.
    pub fn create_consumers(&self) -> Vec<Box<dyn FrameConsumer>> {
        vec![Box::new(KeyframeSelector {
            stage: self.clone(),
            current_run: SimilarFrameRun::default(),
            embeddings: Vec::new(),
        })]
    }
}

type ColorGrid = [[f32; 3]; GRID_SIZE * GRID_SIZE];

fn compute_color_grid(image: &RgbImage) -> ColorGrid {
    let mut sums = [[0u32; 3]; GRID_SIZE * GRID_SIZE];
    let (cell_width, cell_height) = (image.width / GRID_SIZE, image.height / GRID_SIZE);
    for (y, row) in image.rgb.as_chunks::<3>().0.chunks(image.width).take(cell_height * GRID_SIZE).enumerate() {
        for (sum, pixels) in sums[y / cell_height * GRID_SIZE..][..GRID_SIZE].iter_mut().zip(row.chunks(cell_width)) {
            for pixel in pixels {
                *sum = [0, 1, 2].map(|channel| sum[channel] + u32::from(pixel[channel]));
            }
        }
    }
    sums.map(|sum| sum.map(|total| total as f32 / (255 * cell_width * cell_height) as f32))
}

/// Returns the mean absolute difference: 0 for identical grids, 1 for black against white.
fn compute_mean_difference(left: &ColorGrid, right: &ColorGrid) -> f32 {
    let (left, right) = (left.as_flattened(), right.as_flattened());
    left.iter().zip(right).map(|(left, right)| (left - right).abs()).sum::<f32>() / left.len() as f32
}

/// Consecutive frames that are similar enough to be represented by one of them.
#[derive(Default)]
struct SimilarFrameRun(Vec<(RgbImage, ColorGrid)>);

impl SimilarFrameRun {
    /// Adds `image`. If it starts a new run, returns the keyframe of the previous run.
    fn add_frame(&mut self, image: RgbImage, settings: &FrameSettings) -> Option<RgbImage> {
        let grid = compute_color_grid(&image);
        let starts_new_run = self.0.first().is_some_and(|(first, first_grid)| {
            // Frame times lie slightly after the sampling grid; half a period of tolerance keeps run lengths uniform.
            let length_s = image.time_s - first.time_s + 0.5 / settings.per_s;
            length_s >= settings.max_gap_s
                || (length_s >= settings.min_gap_s && compute_mean_difference(first_grid, &grid) > settings.change)
        });
        let keyframe = starts_new_run.then(|| self.take_middle_frame()).flatten();
        self.0.push((image, grid));
        keyframe
    }

    fn take_middle_frame(&mut self) -> Option<RgbImage> {
        let middle = self.0.len() / 2;
        self.0.drain(..).nth(middle).map(|(image, _)| image)
    }
}

struct KeyframeSelector {
    stage: FrameEmbeddingStage,
    current_run: SimilarFrameRun,
    embeddings: Vec<(f64, PendingResult<Vec<f32>>)>,
}

impl KeyframeSelector {
    fn submit_frame(&mut self, image: Option<RgbImage>) {
        self.embeddings.extend(image.map(|image| (image.time_s, self.stage.encoder.submit(image))));
    }
}

impl FrameConsumer for KeyframeSelector {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        let image_size = self.stage.image_size;
        Some(SamplingSpec {
            frames_per_s: self.stage.settings.per_s,
            every_shot: true,
            size: TargetSize::Exact(image_size, image_size),
        })
    }

    fn start_shot(&mut self, _start_s: f64) -> Result<()> {
        self.flush()
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        let keyframe = self.current_run.add_frame(image, &self.stage.settings);
        self.submit_frame(keyframe);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let keyframe = self.current_run.take_middle_frame();
        self.submit_frame(keyframe);
        Ok(())
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        for (time_s, embedding) in self.embeddings {
            rows.frames.push(Frame { time_s, embedding: embedding.wait()?, model: self.stage.settings.model_name() });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the keyframe times for one shot of uniform frames sampled at 2 fps.
    fn select_frame_times(gray_levels: &[u8], settings: &FrameSettings) -> Vec<f64> {
        let mut run = SimilarFrameRun::default();
        let build_image = |(index, gray_level): (usize, &u8)| RgbImage {
            time_s: index as f64 / 2.0,
            width: 16,
            height: 16,
            rgb: vec![*gray_level; 16 * 16 * 3],
        };
        let completed: Vec<_> = gray_levels
            .iter()
            .enumerate()
            .filter_map(|gray_level| run.add_frame(build_image(gray_level), settings))
            .collect();
        completed.into_iter().chain(run.take_middle_frame()).map(|image| image.time_s).collect()
    }

    #[test]
    fn changing_shot_selects_more_frames_than_static_shot() {
        let settings = FrameSettings { min_gap_s: 1.5, max_gap_s: 5.0, change: 0.1, ..FrameSettings::default() };
        assert_eq!(select_frame_times(&[7], &settings), [0.0]);
        assert_eq!(select_frame_times(&[90; 20], &settings), [2.5, 7.5]);
        assert_eq!(select_frame_times(&[0, 0, 0, 0, 200, 200, 200, 200, 200], &settings), [1.0, 3.0]);
        assert_eq!(select_frame_times(&[0, 40, 80, 120, 160, 200], &settings), [0.5, 2.0]);
    }

    #[test]
    fn zero_max_gap_selects_every_frame() {
        let settings = FrameSettings { max_gap_s: 0.0, ..FrameSettings::default() };
        assert_eq!(select_frame_times(&[90; 3], &settings), [0.0, 0.5, 1.0]);
    }
}
