//! `adscope report`: the files that it writes, and its pages in a real browser.

use std::fs;
use std::process::Command;

use adscope::lake::rows::{Airing, Break, Thumbnail, Video, VideoRows};
use adscope::models::structuring::checkpoint::{self, CheckpointMetadata, CurvePoint};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::synthetic_lake::{build_video_rows, commit_changes};
use crate::support::{CommandAssertions, create_adscope_command, create_python_command};

/// Used in a file name, an OCR line, a label, a spot id and an error. `browser.py` checks that it is shown as text.
const MARKUP: &str = "<img src=x onerror=alert(1)>\"'&amp; #1?%20";

fn build_thumbnail(time_s: f64) -> Thumbnail {
    let mut jpeg = std::io::Cursor::new(Vec::new());
    let image = image::RgbImage::from_pixel(16, 9, [(time_s * 20.0) as u8, 90, 200].into());
    image.write_to(&mut jpeg, image::ImageFormat::Jpeg).unwrap();
    Thumbnail { time_s, jpeg: BASE64_STANDARD.encode(jpeg.into_inner()) }
}

#[test]
fn report_pages_render_filter_and_seek_in_a_browser() {
    let directory = tempfile::tempdir().unwrap();
    let resolve_path = |name: &str| directory.path().join(name);
    let (lake_path, id) = (resolve_path("lake"), format!("{MARKUP}.webm"));
    let ffmpeg_arguments =
        ["-v", "error", "-f", "lavfi", "-i", "testsrc=d=12:s=64x36:r=5", "-c:v", "libvpx", "-f", "webm"];
    Command::new("ffmpeg").args(ffmpeg_arguments).arg(resolve_path("clip")).assert_success();
    fs::rename(resolve_path("clip"), resolve_path(&id)).unwrap();

    let mut playable_video =
        build_video_rows(&[("drink", "清泉礦泉水", ""), ("car", "", "Café Zorblax"), (MARKUP, "</script><b>bold", "")]);
    playable_video.video.uri = resolve_path(&id).display().to_string();
    playable_video.thumbnails = [0.5, 4.5, 8.5].map(build_thumbnail).into();
    playable_video.breaks = vec![Break { start_s: 4.0, end_s: 12.0, score: 0.9, ..Break::default() }];
    let mut remote_video = playable_video.clone();
    (remote_video.video.uri, remote_video.ocr, remote_video.speech) =
        ("s3://bucket/remote.ts".into(), Vec::new(), Vec::new());
    commit_changes(&lake_path, |stager| {
        stager.replace_video(&id, &playable_video, VideoRows::TABLES)?;
        stager.replace_video("remote.ts", &remote_video, VideoRows::TABLES)?;
        let build_airing =
            |start_s| Airing { start_s, end_s: start_s + 4.0, spot_id: MARKUP.into(), ..Airing::default() };
        stager.replace_rows(&id, &[build_airing(4.0), build_airing(8.0)])?;
        for index in 0..300 {
            let rows = build_video_rows(&[(["food", "drink"][index % 2], &format!("offer {index}x"), "")]);
            stager.replace_video(&format!("many/{index:03}.mp4"), &rows, VideoRows::TABLES)?;
        }
        let failed_video = Video { status: "failed".into(), error: format!("no index: {MARKUP}"), ..Video::default() };
        ["bad1.mp4", "bad2.mp4"].iter().try_for_each(|id| stager.replace_record(id, &failed_video, &Vec::new()))
    });

    let scenes = json!([{ "segment": [0, 4], "labels": ["drink"] }, { "segment": [4, 12], "labels": ["car"] }]);
    let truth = json!({ &id: { "annotations": scenes }, "001.mp4": { "annotations": [scenes[0]] } });
    fs::write(resolve_path("truth.json"), truth.to_string()).unwrap();
    let eval_arguments = "eval --truth truth.json --predictions lake --annotated-only --sweep --out lake";
    create_adscope_command().current_dir(&directory).args(eval_arguments.split(' ')).assert_success();

    let build_point =
        |step| CurvePoint { epoch: step, step, loss: 1.0 / step as f64, validation: Some(Default::default()) };
    let description = CheckpointMetadata {
        format: checkpoint::FORMAT_VERSION,
        kind: "tagger".into(),
        model: json!({}),
        training: json!({}),
        metric: "mAP".into(),
        best: build_point(2),
        finished: true,
        weights: String::new(),
    };
    fs::create_dir(resolve_path("model")).unwrap();
    checkpoint::write_json(&resolve_path("model").join(checkpoint::METADATA_FILE), &description).unwrap();
    checkpoint::write_json(&resolve_path("model").join(checkpoint::CURVE_FILE), &[1, 2, 3].map(build_point)).unwrap();

    create_adscope_command()
        .current_dir(&directory)
        .args("report lake --out site --truth truth.json --training model".split(' '))
        .assert_success();
    create_python_command("tests/integration/report/browser.py")
        .arg(resolve_path("site/index.html"))
        .arg(MARKUP)
        .assert_success();
}

#[test]
fn report_overwrites_only_a_previous_report() {
    let directory = tempfile::tempdir().unwrap();
    let resolve_path = |name: &str| directory.path().join(name);
    let run_report = |options: &[&str], expected_status| {
        create_adscope_command()
            .current_dir(&directory)
            .args(["report", "lake", "--out", "site"])
            .args(options)
            .assert_exit_code(expected_status)
            .1
    };
    commit_changes(&resolve_path("lake"), |stager| {
        stager.replace_video("a.mp4", &build_video_rows(&[("car", "", "")]), VideoRows::TABLES)
    });
    run_report(&[], 0);
    fs::write(resolve_path("site/notes.txt"), "mine").unwrap();

    assert!(
        run_report(&["--evaluation", "site/notes.txt"], 1)
            .contains("notes.txt: not the output of `adscope eval --json`")
    );
    assert!(resolve_path("site/adscope-report/data/tag-0.js").exists());

    commit_changes(&resolve_path("lake"), |stager| stager.remove_video("a.mp4"));
    run_report(&[], 0);
    assert!(!resolve_path("site/adscope-report/data/tag-0.js").exists());
    let mut file_names: Vec<_> =
        fs::read_dir(resolve_path("site")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    file_names.sort();
    assert_eq!(file_names, ["adscope-report", "index.html", "notes.txt"]);

    fs::write(resolve_path("site/index.html"), "my page").unwrap();
    assert!(run_report(&[], 1).contains("index.html is not an adscope report"));
    assert_eq!(fs::read_to_string(resolve_path("site/index.html")).unwrap(), "my page");
}
