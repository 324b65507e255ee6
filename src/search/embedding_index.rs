//! Index of frame embeddings, quantized to 4 bits per dimension. The scan is exhaustive, and a similarity is within
//! about 0.003 of the exact value.

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::store::{IndexSegment, SegmentHeader, VideoRowCounts};
use crate::lake::{DataFile, Snapshot};

/// Maximum number of frames that are quantized with one mean and standard deviation.
const FRAMES_PER_BLOCK: usize = 4096;
/// The code, between 0 and 15, that corresponds to the mean.
const CODE_ZERO_POINT: f32 = 7.5;

/// The frames of one data file. The body holds their codes, two per byte.
#[derive(Default, Serialize, Deserialize)]
pub struct EmbeddingIndex {
    pub video_rows: VideoRowCounts,
    pub times_s: Vec<f64>,
    blocks: Vec<QuantizedBlock>,
}

/// An embedding is `mean + std_dev * frame_scale * (code - CODE_ZERO_POINT)`. The scale is per frame so that outliers,
/// which are the usual search targets, are never clipped.
#[derive(Serialize, Deserialize)]
struct QuantizedBlock {
    model: String,
    body_offset: usize,
    mean: Vec<f32>,
    std_dev: Vec<f32>,
    frame_scales: Vec<f32>,
}

impl SegmentHeader for EmbeddingIndex {
    fn build_segment(lake: &Snapshot, table: &str, file: &DataFile) -> Result<(Self, Vec<u8>)> {
        let (mut header, mut body) = (Self::default(), Vec::new());
        let (mut pending_values, mut model, mut dimension) = (Vec::new(), String::new(), 1);
        for batch in lake.read_batches(table, file, &["video_id", "time_s", "embedding", "model"]) {
            let batch = batch?;
            let get_columns = || {
                let get_string_column = |name| batch.column_by_name(name)?.as_string_opt::<i32>();
                let times_s = batch.column_by_name("time_s")?.as_primitive_opt::<Float64Type>()?;
                let lists = batch.column_by_name("embedding")?.as_list_opt::<i32>()?;
                let values = lists.values().as_primitive_opt::<Float32Type>()?.values();
                Some((
                    get_string_column("video_id")?,
                    get_string_column("model")?,
                    times_s.values(),
                    lists.value_offsets(),
                    values,
                ))
            };
            let (video_ids, models, times_s, offsets, values) = get_columns().with_context(|| {
                format!("{}: missing columns or unexpected column types for table `{table}`", file.name)
            })?;
            for (row_index, bounds) in offsets.windows(2).enumerate().filter(|(_, bounds)| bounds[0] < bounds[1]) {
                let embedding = &values[bounds[0] as usize..bounds[1] as usize];
                if pending_values.len() == FRAMES_PER_BLOCK * dimension
                    || models.value(row_index) != model
                    || embedding.len() != dimension
                {
                    header.blocks.extend(QuantizedBlock::quantize(&model, dimension, &pending_values, &mut body));
                    pending_values.clear();
                    (model, dimension) = (models.value(row_index).to_owned(), embedding.len());
                }
                pending_values.extend_from_slice(embedding);
                header.video_rows.add_row(video_ids.value(row_index));
                header.times_s.push(times_s[row_index]);
            }
        }
        header.blocks.extend(QuantizedBlock::quantize(&model, dimension, &pending_values, &mut body));
        Ok((header, body))
    }
}

impl IndexSegment<EmbeddingIndex> {
    /// Returns the model and embedding dimension of each block.
    pub fn list_models(&self) -> impl Iterator<Item = (&str, usize)> {
        self.blocks.iter().map(|block| (block.model.as_str(), block.mean.len()))
    }

    /// Returns each frame's cosine similarity with the embedding that `get_query` returns for the frame's model.
    pub fn compute_similarities<'a>(&self, get_query: impl Fn(&str) -> &'a [f32] + Sync) -> Vec<f32> {
        self.blocks
            .par_iter()
            .flat_map_iter(|block| block.compute_similarities(get_query(&block.model), &self.body))
            .collect()
    }
}

impl QuantizedBlock {
    /// Appends the codes of `embeddings` to `body`: the first half of each in the low nibbles, the second in the high.
    fn quantize(model: &str, dimension: usize, embeddings: &[f32], body: &mut Vec<u8>) -> Option<Self> {
        let iterate_frames = || embeddings.chunks_exact(dimension);
        let frame_weight = (!embeddings.is_empty()).then(|| 1.0 / iterate_frames().len() as f32)?;
        let (mut mean, mut std_dev) = (vec![0.0; dimension], vec![0.0f32; dimension]);
        for frame in iterate_frames() {
            mean.iter_mut().zip(frame).for_each(|(mean, value)| *mean += value * frame_weight);
        }
        for frame in iterate_frames() {
            (std_dev.iter_mut().zip(frame).zip(&mean)).for_each(|((sum, value), mean)| *sum += (value - mean).powi(2));
        }
        std_dev.iter_mut().for_each(|std_dev| *std_dev = (*std_dev * frame_weight).sqrt().max(1e-6));

        let (body_offset, bytes_per_frame) = (body.len(), dimension.div_ceil(2));
        let mut standardized = vec![0.0; 2 * bytes_per_frame];
        let frame_scales = iterate_frames().map(|frame| {
            for (((standardized, value), mean), std_dev) in standardized.iter_mut().zip(frame).zip(&mean).zip(&std_dev)
            {
                *standardized = (value - mean) / std_dev;
            }
            // Positive floats have the same order as their bit patterns, and an integer maximum vectorizes.
            let max_magnitude =
                f32::from_bits(standardized.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
            let frame_scale = max_magnitude.max(1e-6) / CODE_ZERO_POINT;
            let quantize_value = |value: f32| (value * frame_scale.recip() + CODE_ZERO_POINT + 0.5) as u8;
            body.extend(
                standardized[..bytes_per_frame]
                    .iter()
                    .zip(&standardized[bytes_per_frame..])
                    .map(|(&low, &high)| quantize_value(low) | quantize_value(high) << 4),
            );
            frame_scale
        });
        let frame_scales = frame_scales.collect();
        Some(Self { model: model.to_owned(), body_offset, mean, std_dev, frame_scales })
    }

    fn compute_similarities(&self, query: &[f32], body: &[u8]) -> Vec<f32> {
        let mean_similarity: f32 = query.iter().zip(&self.mean).map(|(query, mean)| query * mean).sum();
        let iterate_weights = || query.iter().zip(&self.std_dev).map(|(query, std_dev)| query * std_dev);
        let weight_scale =
            iterate_weights().fold(1e-12, |max_magnitude, weight| weight.abs().max(max_magnitude)) / 1023.0;
        let mut quantized_weights: Vec<_> =
            iterate_weights().map(|weight| (weight / weight_scale).round() as i16).collect();
        let bytes_per_frame = self.mean.len().div_ceil(2);
        quantized_weights.resize(2 * bytes_per_frame, 0);
        let zero_point_offset =
            CODE_ZERO_POINT * quantized_weights.iter().map(|&weight| f32::from(weight)).sum::<f32>();
        let (low, high) = quantized_weights.split_at(bytes_per_frame);
        let frames = body[self.body_offset..].chunks_exact(bytes_per_frame).zip(&self.frame_scales);
        frames
            .map(|(codes, frame_scale)| {
                mean_similarity
                    + weight_scale * frame_scale * (compute_dot_product(codes, low, high) as f32 - zero_point_offset)
            })
            .collect()
    }
}

/// Weights are at most 1023 in magnitude, so the two products of a byte sum in an `i16`, which every CPU vectorizes.
fn compute_dot_product(codes: &[u8], low: &[i16], high: &[i16]) -> i32 {
    let pairs = codes.iter().zip(low).zip(high);
    pairs.map(|((code, low), high)| i32::from(i16::from(code & 15) * low + i16::from(code >> 4) * high)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalize_vector(values: impl Iterator<Item = f32>) -> Vec<f32> {
        let values: Vec<_> = values.collect();
        let norm = values.iter().map(|value| value * value).sum::<f32>().sqrt();
        values.iter().map(|value| value / norm).collect()
    }

    #[test]
    fn quantized_similarity_is_close_to_exact_for_outlier_frames() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (dimension, frame_count) in [(768, 200), (767, 2), (768, 1)] {
            let mut sample_noise = || normalize_vector((0..dimension).map(|_| rng.f32() - 0.5));
            let (centroid, query) = (sample_noise(), sample_noise());
            let mut frames: Vec<_> = (1..frame_count)
                .map(|_| {
                    normalize_vector(
                        centroid.iter().zip(sample_noise()).map(|(centroid, noise)| centroid + 0.1 * noise),
                    )
                })
                .collect();
            frames.push(query.clone());
            let mut body = vec![0xff; 3];
            let block = QuantizedBlock::quantize("", dimension, &frames.concat(), &mut body).unwrap();
            assert_eq!(body.len(), 3 + frame_count * 384);
            let approximate = block.compute_similarities(&query, &body);
            assert_eq!(approximate.len(), frame_count);
            for (frame, approximate) in frames.iter().zip(approximate) {
                let exact: f32 = frame.iter().zip(&query).map(|(left, right)| left * right).sum();
                assert!((approximate - exact).abs() < 0.01, "approximate {approximate}, exact {exact}");
            }
        }
    }
}
