//! Fingerprints a known spot under each crop and letterbox that a broadcaster may apply.
//!
//! Recordings are hashed once, uncropped. There are far fewer spots, so the variants are computed for them.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::audio::AudioSignalExtractor;
use super::ticks::count_ticks;
use super::video::{CropWindow, SAMPLING_SPEC, VideoSignalExtractor};
use crate::extract::scan::{DecodeEvent, DecodeRequest, DecoderPool, Failure};
use crate::job::Job;
use crate::lake::rows::Spot;

/// Maximum duration of a spot. A longer file is assumed to be a program that was listed by mistake.
const MAX_SPOT_DURATION_S: f64 = 1800.0;
const SCREEN_ASPECT_RATIOS: [f32; 2] = [16.0 / 9.0, 4.0 / 3.0];
const ZOOM_FACTORS: [f32; 5] = [1.0, 0.9, 0.8, 1.12, 1.25];

/// Lists the windows for a spot that is stretched, letterboxed or cropped to each screen aspect ratio, and zoomed.
fn list_crop_windows(aspect_ratio: f32) -> Vec<CropWindow> {
    let reshaped = SCREEN_ASPECT_RATIOS
        .iter()
        .flat_map(|screen| [CropWindow(screen / aspect_ratio, 1.0), CropWindow(1.0, aspect_ratio / screen)]);
    let mut crop_windows: Vec<CropWindow> = Vec::new();
    for CropWindow(width, height) in std::iter::once(CropWindow::FULL_FRAME).chain(reshaped) {
        for candidate in ZOOM_FACTORS.map(|zoom| CropWindow(width * zoom, height * zoom)) {
            if !crop_windows.iter().any(|existing| {
                (existing.0 / candidate.0 - 1.0).abs().max((existing.1 / candidate.1 - 1.0).abs()) < 0.025
            }) {
                crop_windows.push(candidate);
            }
        }
    }
    crop_windows
}

/// Decodes `file`, and returns the duration and hashes of a known spot.
pub fn fingerprint_spot(
    decoder_pool: &DecoderPool,
    file: &Path,
    job: &Job,
    stop_flag: &AtomicBool,
) -> Result<Spot, Failure> {
    let mut request = DecodeRequest {
        sampling_specs: vec![SAMPLING_SPEC],
        needs_audio: true,
        shots: job.shots.clone(),
        limits: job.limits.clone(),
    };
    request.limits.max_duration_s = MAX_SPOT_DURATION_S;
    // The crop windows depend on the frame size in the summary, so the downsampled images are buffered until then.
    let (mut images, mut audio) = (Vec::new(), AudioSignalExtractor::new());
    let summary = decoder_pool.decode_file(file, &request, stop_flag, &mut |event| {
        match event {
            DecodeEvent::Image(_, image) => images.push(image),
            DecodeEvent::Audio(samples) => audio.push(&samples),
            DecodeEvent::ShotStart(_) => {}
        }
        Ok(())
    })?;
    if let Some(corruption) = summary.corruption {
        return Err(Failure::Unreadable(corruption));
    }
    let crop_windows =
        if images.is_empty() { Vec::new() } else { list_crop_windows(summary.width as f32 / summary.height as f32) };
    let mut video = VideoSignalExtractor::new(&crop_windows);
    images.into_iter().for_each(|image| video.push(image));
    let tick_count = count_ticks(summary.duration_s);
    let audio_signals = audio.into_signals(tick_count);
    Ok(Spot {
        known: true,
        duration_s: summary.duration_s,
        framings: crop_windows.len() as i32,
        picture: video.into_signals(tick_count).hashes.concat(),
        sound: audio_signals.hashes,
        landmarks: audio_signals.landmarks,
        ..Spot::default()
    })
}
