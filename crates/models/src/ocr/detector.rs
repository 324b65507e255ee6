//! Text line detection.

use std::path::Path;

use adscope_media::RgbImage;
use anyhow::{Result, ensure};
use tch::Kind;

use super::engine::OcrEngine;
use super::graph::TensorGraph;
use super::postprocess::extract_line_quads;
use super::quad::Quad;
use crate::device::Placement;
use crate::layers::as_slice;
use crate::transfer::download;

/// The width and height of a detector input must be multiples of this.
pub const SIZE_ALIGNMENT: usize = 32;
/// A device returns each probability as one byte. With this many levels, the pixel threshold lies between two of them.
const PROBABILITY_LEVEL_COUNT: f32 = 250.0;

/// A segmentation model that outputs, per pixel, the probability of lying in the core of a text line.
pub struct TextDetector(OcrEngine);

impl TextDetector {
    /// Loads the ONNX file at `path`.
    pub fn new(path: &Path, placement: Placement) -> Result<Self> {
        OcrEngine::load(path, placement).map(Self)
    }

    /// Like [`Self::new`], but uses the batched implementation for GPUs on any device.
    pub fn new_batched(path: &Path, placement: Placement) -> Result<Self> {
        OcrEngine::load_batched(path, placement).map(Self)
    }

    /// Returns the text lines of each image, in its pixel coordinates.
    pub fn detect_lines(&self, images: &[&RgbImage]) -> Result<Vec<Vec<Quad>>> {
        let sessions = match &self.0 {
            OcrEngine::PerImage(sessions) => sessions,
            OcrEngine::Batched(graph) => return detect_batch(graph, images),
        };
        let detect_image = |image: &&RgbImage| {
            sessions.run_image(image, image.width, |shape, probabilities| {
                check_output_shape(shape, image.height, image.width)?;
                Ok(extract_line_quads(probabilities, image.width))
            })
        };
        images.iter().map(detect_image).collect()
    }
}

fn check_output_shape(shape: &[i64], height: usize, width: usize) -> Result<()> {
    let expected_shape = [1, height as i64, width as i64];
    ensure!(shape == expected_shape, "text detector output has shape {shape:?}, expected {expected_shape:?}");
    Ok(())
}

fn detect_batch(graph: &TensorGraph, images: &[&RgbImage]) -> Result<Vec<Vec<Quad>>> {
    let (height, width) =
        images.iter().fold((0, 0), |(height, width), image| (image.height.max(height), image.width.max(width)));
    if images.is_empty() {
        return Ok(Vec::new());
    }
    let probabilities = graph.forward(&Vec::from_iter(images.iter().map(|&image| (image, image.width))))?;
    check_output_shape(&probabilities.size()[1..], height, width)?;
    let levels = probabilities.f_mul_scalar(f64::from(PROBABILITY_LEVEL_COUNT))?.f_ceil()?.f_to_kind(Kind::Uint8)?;
    let levels = download(&levels)?;
    let extract_quads = |(levels, image): (&[u8], &&RgbImage)| {
        let mut probabilities = Vec::with_capacity(image.height * image.width);
        for row in levels.chunks(width).take(image.height) {
            let to_probability = |level: &u8| (f32::from(*level) - 0.5) * PROBABILITY_LEVEL_COUNT.recip();
            probabilities.extend(row[..image.width].iter().map(to_probability));
        }
        extract_line_quads(&probabilities, image.width)
    };
    Ok(as_slice(&levels).chunks(height * width).zip(images).map(extract_quads).collect())
}
