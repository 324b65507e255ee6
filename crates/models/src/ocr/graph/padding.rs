//! Packs images of different sizes into one tensor, and keeps the padding from affecting their results.
//!
//! Every operator that combines positions first overwrites the padding with its neutral value, so each image gets the
//! result that it would get alone. Between those operators, the padding holds arbitrary values.

use adscope_media::RgbImage;
use anyhow::{Result, ensure};
use tch::{Kind, Tensor};

use crate::device::Placement;
use crate::transfer::upload;

/// Per image, as `f32`: its height, its width, its input width, and the batch's area divided by its input area.
const HEADER_FIELD_COUNT: usize = 4;

/// The part of each batch entry that lies outside its input.
pub struct PaddingMask {
    /// `[batch, 1, height, width]` at the resolution of the input.
    is_padding: Tensor,
    /// `[batch, 1, 1, 1]`: converts a mean over a zero-padded map to the mean over its input.
    mean_scale: Tensor,
}

/// Uploads `images` in one transfer, and converts them to `[batch, 3, height, width]` BGR values in -1..=1.
///
/// Each image is paired with its input width. The model sees zeros between the image's width and that width.
pub fn upload_images(images: &[(&RgbImage, usize)], placement: Placement) -> Result<(Tensor, PaddingMask)> {
    let height = images.iter().map(|(image, _)| image.height).max().unwrap_or(0);
    let width = images.iter().map(|(_, input_width)| *input_width).max().unwrap_or(0);
    let header: Vec<[f32; HEADER_FIELD_COUNT]> = images
        .iter()
        .map(|&(image, input_width)| {
            let mean_scale = (height * width) as f32 / (image.height * input_width) as f32;
            [image.height as f32, image.width as f32, input_width as f32, mean_scale]
        })
        .collect();
    let (header_size, entry_size) = (size_of_val(&header[..]), height * width * 3);
    let bytes = upload(header_size + images.len() * entry_size, placement.device, |bytes: &mut [u8]| {
        let (header_bytes, entries) = bytes.split_at_mut(header_size);
        header_bytes.copy_from_slice(bytemuck::cast_slice(header.as_flattened()));
        for (entry, (image, _)) in entries.chunks_mut(entry_size).zip(images) {
            for (entry_row, row) in entry.chunks_mut(3 * width).zip(image.rgb.chunks(3 * image.width)) {
                entry_row[..row.len()].copy_from_slice(row);
            }
        }
    })?;

    let (height, width, header_size) = (height as i64, width as i64, header_size as i64);
    let header = bytes.f_narrow(0, 0, header_size)?.f_view_dtype(Kind::Float)?;
    let header = header.f_view([-1, HEADER_FIELD_COUNT as i64, 1, 1])?;
    let get_field = |index| header.f_narrow(1, index, 1);
    let create_range = |length: i64| Tensor::f_arange(length, (Kind::Float, placement.device));
    let (is_below, columns) =
        (create_range(height)?.f_unsqueeze(1)?.f_ge_tensor(&get_field(0)?)?, create_range(width)?);
    let mask_beyond = |width_field| is_below.f_logical_or(&columns.f_ge_tensor(&get_field(width_field)?)?);

    let pixels = bytes.f_slice(0, header_size, None, 1)?.f_view([-1, height, width, 3])?;
    let pixels = pixels.f_flip([3])?.f_permute([0, 3, 1, 2])?.f_contiguous()?.f_to_kind(placement.kind())?;
    // Subtracting first is exact in float16.
    let mut input = pixels.f_sub_scalar(127.5)?.f_mul_scalar(2.0 / 255.0)?;
    let _ = input.f_masked_fill_(&mask_beyond(1)?, 0.0)?;
    Ok((input, PaddingMask { is_padding: mask_beyond(2)?, mean_scale: get_field(3)?.f_to_kind(placement.kind())? }))
}

impl PaddingMask {
    /// Returns the mask for feature maps of this size, as a view.
    fn downsample(&self, height: i64, width: i64) -> Result<Tensor> {
        let (_, _, input_height, input_width) = self.is_padding.size4()?;
        ensure!(
            input_height % height == 0 && input_width % width == 0,
            "feature map size {width}x{height} does not divide input size {input_width}x{input_height}"
        );
        let rows = self.is_padding.f_slice(2, None, None, input_height / height)?;
        Ok(rows.f_slice(3, None, None, input_width / width)?)
    }

    /// Sets the padding of `[batch, channels, height, width]` feature maps to `value`, in place.
    pub fn fill_padding(&self, maps: &Tensor, value: f64) -> Result<Tensor> {
        let (_, _, height, width) = maps.size4()?;
        Ok(maps.shallow_clone().f_masked_fill_(&self.downsample(height, width)?, value)?)
    }

    /// Returns the mean of each channel over each entry's input, as `[batch, channels, 1, 1]`.
    pub fn compute_spatial_mean(&self, maps: &Tensor) -> Result<Tensor> {
        // libtorch accumulates a float16 mean in float32, whereas a float16 sum could overflow.
        Ok(self.fill_padding(maps, 0.0)?.f_mean_dim(&[2, 3][..], true, None)?.f_mul(&self.mean_scale)?)
    }

    /// Excludes padded keys from `[batch, heads, queries, keys]` attention scores over the columns of a line.
    pub fn mask_attention_scores(&self, scores: &Tensor) -> Result<Tensor> {
        Ok(scores.f_masked_fill(&self.downsample(1, scores.size4()?.3)?, f64::NEG_INFINITY)?)
    }
}
