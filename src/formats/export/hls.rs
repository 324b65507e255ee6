//! HLS media playlists with cue tags for ad insertion. Every `CUE-OUT` has a matching `CUE-IN`.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use chrono::SecondsFormat;

use super::names::encode_url_component;
use super::time::to_milliseconds;
use crate::lake::rows::{Break, Video};

const MAX_SEGMENT_MS: u64 = 6000;

/// Formats a playlist of segments named `STEM_00000.ts` onwards, with a segment boundary at each break boundary.
pub fn format_playlist(video: &Video, breaks: &[Break], stem: &str) -> String {
    let mut text = format!("#EXTM3U\n#EXT-X-VERSION:3\n#EXT-X-TARGETDURATION:{}\n", MAX_SEGMENT_MS / 1000);
    text.push_str("#EXT-X-MEDIA-SEQUENCE:0\n#EXT-X-PLAYLIST-TYPE:VOD\n");
    if let Some(start) = video.recorded_at {
        let _ = writeln!(text, "#EXT-X-PROGRAM-DATE-TIME:{}", start.to_rfc3339_opts(SecondsFormat::Millis, true));
    }
    let (stem, mut elapsed, mut segment_number) = (encode_url_component(stem), 0, 0);
    for boundary_ms in breaks
        .iter()
        .flat_map(|ad_break| [ad_break.start_s, ad_break.end_s])
        .chain([video.duration_s])
        .map(to_milliseconds)
    {
        // Equal durations avoid a very short last segment.
        for remaining_count in (1..=boundary_ms.saturating_sub(elapsed).div_ceil(MAX_SEGMENT_MS)).rev() {
            let duration = (boundary_ms - elapsed) / remaining_count;
            let _ = writeln!(text, "#EXTINF:{:.3},\n{stem}_{segment_number:05}.ts", duration as f64 / 1000.0);
            (elapsed, segment_number) = (elapsed + duration, segment_number + 1);
        }
    }
    text + "#EXT-X-ENDLIST\n"
}

/// Replaces the cue tags of `playlist` with tags for `breaks`, at the nearest segment boundaries.
pub fn insert_cue_tags(playlist: &str, video: &Video, breaks: &[Break]) -> Result<String> {
    let lines: Vec<_> = playlist.lines().map(str::trim).filter(|line| !line.starts_with("#EXT-X-CUE")).collect();
    ensure!(lines.first() == Some(&"#EXTM3U"), "the playlist does not start with #EXTM3U");
    // The line index and start time of each `#EXTINF`, followed by those of the end of the playlist.
    let (mut boundaries, mut elapsed) = (Vec::new(), 0.0);
    for (line_index, line) in lines.iter().enumerate() {
        if let Some(value) = line.strip_prefix("#EXTINF:").and_then(|rest| rest.split(',').next()) {
            boundaries.push((line_index, elapsed));
            let duration = value.trim().parse().ok().filter(|duration: &f64| duration.is_finite() && *duration >= 0.0);
            elapsed += duration.with_context(|| format!("`{line}` has no valid duration"))?;
        }
    }
    ensure!(!boundaries.is_empty(), "the playlist has no segments: expected a media playlist, not a master playlist");
    let matches_duration = (elapsed - video.duration_s).abs() <= (0.01 * video.duration_s).max(2.0);
    ensure!(matches_duration, "the playlist lasts {elapsed:.1} s, but the video lasts {:.1} s", video.duration_s);
    boundaries.push((lines.iter().rposition(|line| *line == "#EXT-X-ENDLIST").unwrap_or(lines.len()), elapsed));

    let find_nearest_boundary = |seconds: f64| {
        let after = boundaries.partition_point(|(_, start_s)| *start_s < seconds).min(boundaries.len() - 1);
        let is_before = after > 0 && seconds - boundaries[after - 1].1 < boundaries[after].1 - seconds;
        after - usize::from(is_before)
    };
    let mut tags = vec![String::new(); lines.len() + 1];
    for ad_break in breaks {
        let covered = boundaries
            .get(find_nearest_boundary(ad_break.start_s)..=find_nearest_boundary(ad_break.end_s))
            .unwrap_or_default();
        let [(first, start_s), interior @ .., (last, end_s)] = covered else { continue };
        let duration = end_s - start_s;
        let _ = writeln!(tags[*first], "#EXT-X-CUE-OUT:DURATION={duration:.3}");
        for (line_index, elapsed) in interior {
            let _ = writeln!(
                tags[*line_index],
                "#EXT-X-CUE-OUT-CONT:ElapsedTime={:.3},Duration={duration:.3}",
                elapsed - start_s
            );
        }
        tags[*last].push_str("#EXT-X-CUE-IN\n");
    }
    let lines = lines.iter().map(|line| format!("{line}\n")).chain([String::new()]);
    Ok(tags.into_iter().zip(lines).flat_map(<[String; 2]>::from).collect())
}
