//! Text line recognition.

use std::path::Path;

use adscope_media::RgbImage;
use anyhow::{Result, ensure};
use tch::{Kind, Tensor};

use super::dictionary::load_dictionary;
use super::engine::OcrEngine;
use super::graph::TensorGraph;
use super::quad::Quad;
use crate::device::Placement;
use crate::layers::as_f32_slice;
use crate::transfer::download;

const LINE_HEIGHT: usize = 48;
const MAX_LINE_WIDTH: usize = 64 * LINE_HEIGHT;
/// Lines are zero-padded to a multiple of this width.
const WIDTH_ALIGNMENT: usize = 16;

/// The transcription of one line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recognition {
    /// The decoded text.
    pub text: String,
    /// The mean probability of its characters.
    pub confidence: f32,
}

/// A CTC model that outputs character and blank probabilities for every eight pixel columns of a line.
pub struct TextRecognizer {
    engine: OcrEngine,
    dictionary: Vec<String>,
}

impl TextRecognizer {
    /// Loads the ONNX file at `path`. The dictionary comes from its metadata or an adjacent `inference.yml`.
    pub fn new(path: &Path, placement: Placement) -> Result<Self> {
        Ok(Self { engine: OcrEngine::load(path, placement)?, dictionary: load_dictionary(path)? })
    }

    /// Like [`Self::new`], but uses the batched implementation for GPUs on any device.
    pub fn new_batched(path: &Path, placement: Placement) -> Result<Self> {
        Ok(Self { engine: OcrEngine::load_batched(path, placement)?, dictionary: load_dictionary(path)? })
    }

    /// Crops `quad` from `image` and scales it to the model's input height.
    pub fn crop_line(image: &RgbImage, quad: &Quad) -> RgbImage {
        let width = (LINE_HEIGHT as f32 * quad.aspect_ratio()).ceil() as usize;
        quad.crop_image(image, width.clamp(1, MAX_LINE_WIDTH), LINE_HEIGHT)
    }

    /// Returns the width of the model's input for `line_crop`, including its zero padding.
    pub fn get_input_width(line_crop: &RgbImage) -> usize {
        (line_crop.width + 8).max(LINE_HEIGHT).next_multiple_of(WIDTH_ALIGNMENT)
    }

    /// Runs text recognition and greedy CTC decoding on `line_crops` from [`TextRecognizer::crop_line`].
    pub fn recognize_lines(&self, line_crops: &[&RgbImage]) -> Result<Vec<Recognition>> {
        let sessions = match &self.engine {
            OcrEngine::PerImage(sessions) => sessions,
            OcrEngine::Batched(graph) => return self.recognize_batch(graph, line_crops),
        };
        let recognize_line = |line_crop: &&RgbImage| {
            sessions.run_image(line_crop, Self::get_input_width(line_crop), |shape, probabilities| {
                let class_count = shape.last().copied().unwrap_or(0) as usize;
                self.check_class_count(class_count)?;
                Ok(decode_ctc(probabilities.chunks(class_count).map(find_best_class), &self.dictionary))
            })
        };
        line_crops.iter().map(recognize_line).collect()
    }

    fn recognize_batch(&self, graph: &TensorGraph, line_crops: &[&RgbImage]) -> Result<Vec<Recognition>> {
        let inputs: Vec<_> =
            line_crops.iter().map(|&line_crop| (line_crop, Self::get_input_width(line_crop))).collect();
        let Some(batch_width) = inputs.iter().map(|(_, input_width)| *input_width).max() else { return Ok(Vec::new()) };
        let probabilities = graph.forward(&inputs)?;
        let (_, step_count, class_count) = probabilities.size3()?;
        self.check_class_count(class_count as usize)?;
        let (best_probabilities, best_classes) = probabilities.f_max_dim(2, false)?;
        // float32 represents every class index exactly, so one transfer returns both.
        let best_pairs = download(&Tensor::f_stack(&[best_classes.f_to_kind(Kind::Float)?, best_probabilities], 2)?)?;
        let decode_line = |(steps, (_, input_width)): (&[[f32; 2]], &(_, usize))| {
            let steps = &steps[..steps.len() * input_width / batch_width];
            decode_ctc(steps.iter().map(|&[class, probability]| (class as usize, probability)), &self.dictionary)
        };
        Ok(as_f32_slice(&best_pairs).as_chunks().0.chunks(step_count as usize).zip(&inputs).map(decode_line).collect())
    }

    fn check_class_count(&self, class_count: usize) -> Result<()> {
        let dictionary_size = self.dictionary.len();
        // The last dictionary entry, the space, is optional in the model.
        ensure!(
            (dictionary_size - 1..=dictionary_size).contains(&class_count),
            "model output has {class_count} classes, but its dictionary has {dictionary_size} entries"
        );
        Ok(())
    }
}

/// Returns the most probable class of one step, and its probability.
fn find_best_class(probabilities: &[f32]) -> (usize, f32) {
    if probabilities[0] > 0.5 {
        return (0, probabilities[0]);
    }
    // Non-negative floats order like their bit patterns, and integer comparisons vectorize.
    let max_bits = probabilities.iter().map(|probability| probability.to_bits()).max().unwrap_or(0);
    let class = probabilities.iter().position(|probability| probability.to_bits() == max_bits).unwrap_or(0);
    (class, probabilities[class])
}

/// Greedy CTC decoding of each step's best class and its probability: drops repeats, then blanks.
fn decode_ctc(steps: impl Iterator<Item = (usize, f32)>, dictionary: &[String]) -> Recognition {
    let (mut text, mut probability_sum, mut character_count, mut previous_class) = (String::new(), 0.0, 0, 0);
    for (class, probability) in steps {
        // A float16 overflow, which dense stripes can cause, gives NaN and an arbitrary class.
        if class != 0 && class != previous_class && !probability.is_nan() {
            text += &dictionary[class];
            (probability_sum, character_count) = (probability_sum + probability, character_count + 1);
        }
        previous_class = class;
    }
    Recognition { text: text.trim().into(), confidence: (probability_sum / character_count.max(1) as f32).min(1.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_separates_repeated_characters() {
        let (o, x, blank) = ([0.1, 0.8, 0.1], [0.4, 0.0, 0.6], [0.9, 0.1, 0.0]);
        let steps = [o, o, blank, o, x];
        let recognition = decode_ctc(steps.iter().map(|step| find_best_class(step)), &["", "o", "x"].map(String::from));
        assert_eq!(recognition.text, "oox");
        assert!((recognition.confidence - 2.2 / 3.0).abs() < 1e-6);
    }

    #[test]
    fn nan_probabilities_decode_to_no_text() {
        assert_eq!(decode_ctc([(1, f32::NAN)].into_iter(), &["", "o"].map(String::from)), Recognition::default());
    }
}
