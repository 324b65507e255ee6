//! How the OCR models are batched on a GPU. The cost of an input is its pixel count.

use std::time::Duration;

use anyhow::Result;

use crate::extract::runner::BatchModel;
use crate::media::RgbImage;
use crate::models::ocr::{Quad, Recognition, TextDetector, TextRecognizer};

impl BatchModel for TextDetector {
    type Input = RgbImage;
    type Output = Vec<Quad>;
    const STAGE: &'static str = "ocr";
    const NAME: &'static str = "ocr_detector";
    const MAX_BATCH_COST: usize = 64 * 640 * 352;
    const MAX_QUEUE_DELAY: Duration = Duration::from_millis(30);

    fn get_shape_bucket(image: &RgbImage) -> [usize; 2] {
        [image.height, image.width]
    }

    fn estimate_bytes_per_cost_unit(&self) -> usize {
        // Mostly the unfolded input of the last 3x3 convolution.
        256
    }

    fn run_batch(&self, images: &[&RgbImage]) -> Result<Vec<Vec<Quad>>> {
        self.detect_lines(images)
    }
}

impl BatchModel for TextRecognizer {
    type Input = RgbImage;
    type Output = Recognition;
    const STAGE: &'static str = "ocr";
    const NAME: &'static str = "ocr_recognizer";
    const MAX_BATCH_COST: usize = 256 * 320 * 48;
    // Shorter than the detector's, because the tracker may need one result before it can request the next.
    const MAX_QUEUE_DELAY: Duration = Duration::from_millis(15);

    fn get_shape_bucket(line_crop: &RgbImage) -> [usize; 2] {
        [line_crop.height, Self::get_input_width(line_crop)]
    }

    fn estimate_bytes_per_cost_unit(&self) -> usize {
        // Mostly the float32 scores of every character in the dictionary.
        640
    }

    fn run_batch(&self, line_crops: &[&RgbImage]) -> Result<Vec<Recognition>> {
        self.recognize_lines(line_crops)
    }
}
