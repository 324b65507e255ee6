use std::collections::HashSet;
use std::path::{Component, Path};

use proptest::prelude::*;

use super::*;
use crate::lake::rows::{Break, TextLine, Utterance, Video};

fn create_recording(duration_s: f64, spans: &[(f64, f64)]) -> (Video, Vec<Break>) {
    let breaks = spans.iter().map(|&(start_s, end_s)| Break { start_s, end_s, ..Break::default() });
    (Video { duration_s, fps: 25.0, ..Video::default() }, breaks.collect())
}

#[test]
fn comskip_formats_match_comskip_output() {
    let (video, breaks) = create_recording(169.92, &[(70.16, 100.12)]);
    assert_eq!(comskip::format_edl(&video, &breaks), "70.16\t100.12\t3\n");
    assert_eq!(
        comskip::format_frame_list(&video, &breaks),
        "FILE PROCESSING COMPLETE   4248 FRAMES AT  2500\n-------------------\n1755\t2504\n4247\t4248\n"
    );
    let format_chapter =
        |start, end, kind| format!("[CHAPTER]\nTIMEBASE=1/100\nSTART={start}\nEND={end}\ntitle={kind} Segment\n");
    let chapters = [
        format_chapter(0, 7016, "Show"),
        format_chapter(7016, 10012, "Commercial"),
        format_chapter(10016, 16992, "Show"),
    ];
    assert_eq!(comskip::format_ffmetadata(&video, &breaks), format!(";FFMETADATA1\n{}", chapters.concat()));
}

#[test]
fn breaks_at_file_boundaries_match_comskip() {
    let (video, breaks) = create_recording(60.0, &[(0.16, 10.0), (20.0, 20.08), (50.0, 60.0)]);
    assert_eq!(comskip::format_edl(&video, &breaks), "0.00\t10.00\t3\n50.00\t60.00\t3\n");
    assert!(comskip::format_frame_list(&video, &breaks).ends_with("\n501\t503\n1251\t1500\n"));
    assert_eq!(comskip::format_ffmetadata(&video, &breaks).matches("Show").count(), 1);
    assert_eq!(comskip::format_edl(&video, &[]), "");
    assert!(comskip::format_frame_list(&Video { fps: 30_000.0 / 1001.0, ..video }, &[]).contains("AT  2997\n"));
}

#[test]
fn cue_tags_snap_to_segment_boundaries_and_replace_existing_tags() {
    let (video, breaks) = create_recording(16.0, &[(0.2, 0.9), (4.5, 15.0)]);
    let format_segment = |name| format!("#EXTINF:4,\n{name}.ts\n");
    let [a, b, c, d] = ["a", "b", "c", "d"].map(format_segment);
    let tagged_playlist =
        hls::insert_cue_tags(&format!("#EXTM3U\r\n#EXT-X-CUE-IN\n{a}{b}{c}{d}#EXT-X-ENDLIST"), &video, &breaks)
            .unwrap();
    let format_continuation = |elapsed| format!("#EXT-X-CUE-OUT-CONT:ElapsedTime={elapsed}.000,Duration=12.000\n");
    let (cue_out, cue_in) = ("#EXT-X-CUE-OUT:DURATION=12.000\n", "#EXT-X-CUE-IN\n");
    assert_eq!(
        tagged_playlist,
        format!(
            "#EXTM3U\n{a}{cue_out}{b}{}{c}{}{d}{cue_in}#EXT-X-ENDLIST\n",
            format_continuation(4),
            format_continuation(8)
        )
    );
    let get_error = |playlist: &str| hls::insert_cue_tags(playlist, &video, &breaks).unwrap_err().to_string();
    assert_eq!(get_error(&format!("#EXTM3U\n{a}")), "the playlist lasts 4.0 s, but the video lasts 16.0 s");
    assert!(get_error("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlow.m3u8").contains("master playlist"));
}

#[test]
fn overlapping_ocr_lines_merge_into_one_cue() {
    let create_line = |start_s, end_s, top, text: &str| TextLine {
        start_s,
        end_s,
        text: text.into(),
        r#box: vec![0.0, top, 1.0, 1.0],
        ..TextLine::default()
    };
    let cues = subtitles::build_ocr_cues(&[
        create_line(0.0, 2.0, 0.8, "low"),
        create_line(1.0, 2.0, 0.1, "high"),
        create_line(3.0, 4.0, 0.0, " \n"),
    ]);
    let expected = "1\n00:00:00,000 --> 00:00:01,000\nlow\n\n2\n00:00:01,000 --> 00:00:02,000\nhigh\nlow\n\n";
    assert_eq!(subtitles::format_srt(&cues), expected);
}

#[test]
fn subtitle_markup_is_escaped() {
    let text = "<b>1 < 2</b> &\n\n--> {\\an8}".into();
    let cues =
        subtitles::build_speech_cues(&[Utterance { start_s: 3599.9996, end_s: 3601.0, text, ..Utterance::default() }]);
    assert_eq!(subtitles::format_srt(&cues), "1\n01:00:00,000 --> 01:00:01,000\n＜b>1 < 2＜/b> & --＞ ｛\\an8}\n\n");
    let escaped = "&lt;b&gt;1 &lt; 2&lt;/b&gt; &amp; --&gt; {\\an8}";
    assert_eq!(subtitles::format_vtt(&cues), format!("WEBVTT\n\n01:00:00.000 --> 01:00:01.000\n{escaped}\n"));
}

#[test]
fn sidecar_stems_drop_the_extension_unless_they_collide() {
    let ids = ["tv/news.ts", "a.mp4", "a.mkv", "../../etc/cron", "v12.5"].map(String::from);
    assert_eq!(names::assign_stems(&ids, &[".edl"]), ["tv/news", "a.mp4", "a.mkv", "_/_/etc/cron", "v12.5"]);
}

proptest! {
    #![proptest_config(crate::metrics::tests::create_seeded_config(500))]

    #[test]
    fn stems_are_relative_and_never_collide(ids in prop::collection::hash_set(r"(a|A|/|\.|\.srt|\.screen|\\|\n|é{150}){0,4}", 0..12)) {
        let suffixes = [".srt", ".screen.srt"];
        let stems = names::assign_stems(&Vec::from_iter(ids), &suffixes);
        let files: Vec<_> = stems.iter().flat_map(|stem| suffixes.map(|end| format!("{stem}{end}").to_lowercase())).collect();
        prop_assert_eq!(files.iter().collect::<HashSet<_>>().len(), files.len());
        for file in &files {
            prop_assert!(Path::new(file).components().all(|part| matches!(part, Component::Normal(name) if name.len() <= 255)));
            let directory = format!("{file}/");
            prop_assert!(!files.iter().any(|other| other.starts_with(&directory)));
        }
    }
}
