//! Tests of `adscope export` against independent parsers: FFmpeg, `m3u8` and Python's XML parser.

use std::path::Path;
use std::process::Command;

use adscope::lake::rows::{Break, TextLine, Utterance, Video, VideoRows};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::eval::write_lake;
use crate::support::{CommandAssertions, create_adscope_command, create_python_command};

const SPECIAL_CHARACTER_ID: &str = "../<a> & \"b\"\n#c.ts";
const MARKUP_TEXT: &str = "<b>Two & two</b>\n\n7";

fn create_recording() -> VideoRows {
    let video =
        Video { uri: "/tv/news.ts".into(), status: "ok".into(), duration_s: 40.0, fps: 25.0, ..Video::default() };
    let create_break = |(start_s, end_s)| Break { start_s, end_s, score: 0.9, ..Break::default() };
    let create_utterance = |(start_s, text): (f64, &str)| Utterance {
        start_s,
        end_s: start_s + 1.5,
        text: text.into(),
        ..Utterance::default()
    };
    VideoRows {
        video,
        breaks: [(10.16, 24.0), (35.0, 40.0)].map(create_break).into(),
        speech: [(1.0, MARKUP_TEXT), (3.0, "2027"), (5.0, "买一送一")].map(create_utterance).into(),
        ocr: vec![TextLine { start_s: 2.0, end_s: 3.0, text: "50% off".into(), ..TextLine::default() }],
        ..VideoRows::default()
    }
}

fn create_lake() -> TempDir {
    let directory = TempDir::new().unwrap();
    let failed = VideoRows { video: Video { status: "failed".into(), ..Video::default() }, ..VideoRows::default() };
    write_lake(
        &directory.path().join("lake"),
        &[(SPECIAL_CHARACTER_ID, create_recording()), ("bad.ts", failed), ("news.ts", create_recording())],
    );
    directory
}

fn create_export_command(directory: &Path, format: &str, output_path: &str) -> Command {
    let mut command = create_adscope_command();
    command.current_dir(directory).args(["export", "lake", "--format", format, "--out", output_path]);
    command
}

fn run_tool(directory: &Path, name: &str, arguments: &str) -> String {
    Command::new(name).current_dir(directory).args(["-v", "error"]).args(arguments.split(' ')).assert_success()
}

fn parse_with_python(file: &Path) -> Value {
    serde_json::from_str(&create_python_command("tests/integration/export/read.py").arg(file).assert_success()).unwrap()
}

#[test]
fn ffmpeg_reads_chapters_and_subtitles() {
    let directory = create_lake();
    let root = directory.path();
    ["ffmeta", "srt", "vtt"]
        .into_iter()
        .for_each(|format| _ = create_export_command(root, format, "out").assert_success());
    assert_eq!(
        run_tool(root, "ffprobe", "-of csv=p=0 -show_entries chapter=start,end:chapter_tags=title out/news.ffmeta"),
        "0,1016,Show Segment\n1016,2400,Commercial Segment\n2404,3500,Show Segment\n3500,4000,Commercial Segment\n"
    );
    for (file, expected) in [
        (
            "news.srt",
            vec![
                "0:00:01.00 0:00:02.50 ＜b>Two & two＜/b> 7",
                "0:00:03.00 0:00:04.50 2027",
                "0:00:05.00 0:00:06.50 买一送一",
            ],
        ),
        (
            "news.vtt",
            vec![
                "0:00:01.00 0:00:02.50 <b>Two & two</b> 7",
                "0:00:03.00 0:00:04.50 2027",
                "0:00:05.00 0:00:06.50 买一送一",
            ],
        ),
        ("news.screen.srt", vec!["0:00:02.00 0:00:03.00 50% off"]),
        ("news.screen.vtt", vec!["0:00:02.00 0:00:03.00 50% off"]),
    ] {
        let script = run_tool(root, "ffmpeg", &format!("-i out/{file} -f ass -"));
        let events =
            script.lines().filter(|line| line.starts_with("Dialogue")).map(|line| line.splitn(10, ',').collect());
        assert_eq!(events.map(|cells: Vec<_>| [cells[1], cells[2], cells[9]].join(" ")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn hls_and_vmap_parse_with_special_characters_in_the_video_id() {
    let directory = create_lake();
    let root = directory.path();
    create_export_command(root, "hls", "out").assert_success();
    create_export_command(root, "vmap", "out")
        .args(["--ad-tag", "https://ads.example/?v={video}&d={duration}"])
        .assert_success();
    let written = adscope::lake::Address::from_path(&root.join("out")).unwrap().list().unwrap();
    let names: Vec<_> = written.iter().map(|entry| entry.name.as_str()).collect();
    assert_eq!(names, ["_/<a> & \"b\"_#c.m3u8", "_/<a> & \"b\"_#c.xml", "news.m3u8", "news.xml"]);

    let first = "%3Ca%3E%20%26%20%22b%22_%23c_00000.ts";
    let expected =
        json!({"breaks": [[10.16, 13.84], [35.0, 5.0]], "returns": [24.0], "duration": 40.0, "first": first});
    assert_eq!(parse_with_python(&root.join("out").join(names[0])), expected);
    let format_ad_url = |seconds| format!("https://ads.example/?v=..%2F%3Ca%3E%20%26%20%22b%22%0A%23c.ts&d={seconds}");
    let expected = json!([
        ["00:00:10.160", "00:00:13.840", format_ad_url(14)],
        ["00:00:35.000", "00:00:05.000", format_ad_url(5)]
    ]);
    assert_eq!(parse_with_python(&root.join("out").join(names[1])), expected);
}

#[test]
fn existing_playlist_stays_playable_after_cue_insertion() {
    let directory = create_lake();
    let root = directory.path();
    run_tool(
        root,
        "ffmpeg",
        "-f lavfi -i color=s=16x16:r=1:d=40 -g 1 -c:v mpeg2video -hls_time 2 -hls_list_size 0 plain.m3u8",
    );
    create_export_command(root, "hls", "cued.m3u8")
        .args(["--video", "news.ts", "--playlist", "plain.m3u8"])
        .assert_success();
    assert_eq!(parse_with_python(&root.join("cued.m3u8"))["breaks"], json!([[10.0, 14.0], [36.0, 4.0]]));
    assert_eq!(run_tool(root, "ffprobe", "-of csv=p=0 -show_entries format=duration cued.m3u8"), "40.000000\n");
}

#[test]
fn existing_sidecar_file_is_replaced_only_with_overwrite() {
    let directory = create_lake();
    let root = directory.path();
    std::fs::write(root.join("news.ts"), "").unwrap();
    std::fs::write(root.join("news.edl"), "mine").unwrap();
    let read_edl = || std::fs::read_to_string(root.join("news.edl")).unwrap();
    assert!(create_export_command(root, "edl", ".").assert_exit_code(1).1.contains("--overwrite"));
    assert_eq!(read_edl(), "mine");
    create_export_command(root, "edl", ".").arg("--overwrite").assert_success();
    assert_eq!(read_edl(), "10.16\t24.00\t3\n35.00\t40.00\t3\n");
}

#[test]
fn output_with_another_extension_or_a_fifo_is_not_replaced() {
    let directory = create_lake();
    let root = directory.path();
    let create_edl_command = |output_path| {
        let mut command = create_export_command(root, "edl", output_path);
        command.args(["--video", "news.ts"]);
        command
    };
    std::fs::write(root.join("news.ts"), "the recording").unwrap();
    assert!(create_edl_command("news.ts").assert_exit_code(1).1.contains("does not end in .edl"));
    assert_eq!(std::fs::read_to_string(root.join("news.ts")).unwrap(), "the recording");

    let pipe = root.join("pipe");
    Command::new("mkfifo").arg(&pipe).assert_success();
    let reader = std::thread::spawn(|| std::fs::read_to_string(pipe).unwrap());
    create_edl_command("pipe").assert_success();
    assert!(!root.join("pipe").is_file());
    assert_eq!(reader.join().unwrap(), create_edl_command("-").assert_success());
}

#[test]
fn single_file_output_requires_exactly_one_video() {
    let directory = create_lake();
    let root = directory.path();
    assert!(create_export_command(root, "edl", "all.edl").assert_exit_code(2).1.contains("requires one video, not 3"));
    assert!(
        create_export_command(root, "edl", "-")
            .args(["--video", "new.ts"])
            .assert_exit_code(2)
            .1
            .contains("did you mean `news.ts`?")
    );
    let frames = create_export_command(root, "comskip", "-").args(["--video", "news.ts"]).assert_success();
    assert_eq!(frames, "FILE PROCESSING COMPLETE   1000 FRAMES AT  2500\n-------------------\n255\t601\n876\t1000\n");
}
