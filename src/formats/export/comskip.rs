//! Comskip's `.edl`, `.txt` and `.ffmeta` formats, reproduced byte for byte for compatibility with its consumers.

use std::fmt::Write;

use crate::lake::rows::{Break, Video};

/// Kodi's action for a commercial break.
const COMMERCIAL_BREAK_ACTION: u8 = 3;
/// Audio-only files use the PAL frame rate.
const AUDIO_ONLY_FPS: f64 = 25.0;
/// Prevents 70.16 s from being truncated to 7015 hundredths.
const ROUNDING_EPSILON: f64 = 1e-6;

fn get_frame_rate(video: &Video) -> f64 {
    if video.fps > 0.0 { video.fps } else { AUDIO_ONLY_FPS }
}

fn to_hundredths(value: f64) -> u64 {
    (value * 100.0 + ROUNDING_EPSILON) as u64
}

/// Moves a start within the first 5 frames to 0 and drops breaks of 2 frames or fewer, as Comskip does.
fn filter_skippable_breaks(video: &Video, breaks: &[Break]) -> impl Iterator<Item = (f64, f64)> {
    let fps = get_frame_rate(video);
    let to_span = move |ad_break: &Break| {
        (if ad_break.start_s * fps + ROUNDING_EPSILON < 5.0 { 0.0 } else { ad_break.start_s }, ad_break.end_s)
    };
    breaks.iter().map(to_span).filter(move |(start_s, end_s)| (end_s - start_s) * fps > 2.0 + ROUNDING_EPSILON)
}

/// Formats `breaks` as an edit decision list.
pub fn format_edl(video: &Video, breaks: &[Break]) -> String {
    filter_skippable_breaks(video, breaks)
        .map(|(start, end)| format!("{start:.2}\t{end:.2}\t{COMMERCIAL_BREAK_ACTION}\n"))
        .collect()
}

/// Formats `breaks` as pairs of first and last frame numbers.
pub fn format_frame_list(video: &Video, breaks: &[Break]) -> String {
    let fps = get_frame_rate(video);
    let last_frame = ((video.duration_s * fps).round() as u64).max(1);
    let to_frame_number = |seconds: f64| ((seconds * fps + 1.5) as u64).min(last_frame);
    let mut text =
        format!("FILE PROCESSING COMPLETE {last_frame:6} FRAMES AT {:5}\n{}\n", to_hundredths(fps), "-".repeat(19));
    for ad_break in breaks {
        let _ = writeln!(text, "{}\t{}", to_frame_number(ad_break.start_s), to_frame_number(ad_break.end_s));
    }
    // Comskip appends a dummy frame pair if the recording does not end in a break.
    if last_frame > 1 && breaks.last().is_none_or(|ad_break| to_frame_number(ad_break.end_s) < last_frame - 1) {
        let _ = writeln!(text, "{}\t{last_frame}", last_frame - 1);
    }
    text
}

/// Formats `breaks` and the programme between them as chapters in FFmpeg's metadata format.
pub fn format_ffmetadata(video: &Video, breaks: &[Break]) -> String {
    let mut text = String::from(";FFMETADATA1\n");
    let mut write_chapter = |start_s: f64, end_s: f64, kind: &str| {
        let (start, end) = (to_hundredths(start_s), to_hundredths(end_s));
        if start < end {
            let _ = writeln!(text, "[CHAPTER]\nTIMEBASE=1/100\nSTART={start}\nEND={end}\ntitle={kind} Segment");
        }
    };
    let mut show_start_s = 0.0;
    for (start_s, end_s) in filter_skippable_breaks(video, breaks) {
        write_chapter(show_start_s, start_s, "Show");
        write_chapter(start_s, end_s, "Commercial");
        show_start_s = end_s + 1.0 / get_frame_rate(video);
    }
    write_chapter(show_start_s, video.duration_s, "Show");
    text
}
