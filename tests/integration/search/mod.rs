//! `adscope search` over text and tags, and its index. `tags` covers visual queries, which need the real SigLIP.

use std::fs;
use std::path::{Path, PathBuf};

use adscope::lake::rows::VideoRows;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::s3::S3Server;
use crate::support::synthetic_lake::{build_video_rows, commit_changes};
use crate::support::{CommandAssertions, create_adscope_command};

/// Creates a lake of three videos and one audio file, none of which has rows in `frames`.
fn create_lake() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let lake_path = directory.path().join("lake");
    write_test_videos(&lake_path);
    (directory, lake_path)
}

fn write_test_videos(lake_path: &Path) {
    let mut audio_only_rows = build_video_rows(&[("", "", ""); 5]);
    audio_only_rows.speech =
        build_video_rows(&[("", "", ""), ("", "", ""), ("", "", ""), ("", "", ""), ("", "", "Call Quillon today")])
            .speech;
    (audio_only_rows.scenes, audio_only_rows.tags) = Default::default();
    let videos = [
        (
            "a.mp4",
            build_video_rows(&[
                ("car", "", "the road is open"),
                ("car", "ZORBLAX motors", ""),
                ("drink", "", "the end"),
            ]),
        ),
        (
            "b.mp4",
            build_video_rows(&[("drink", "清泉牌礦泉水", "the best\u{1b}[2J water"), ("food", "", "就在美味坊等你")]),
        ),
        ("c.mp4", build_video_rows(&[("food", "the menu", "lunch at Fenwicks")])),
        ("radio.mp3", audio_only_rows),
    ];
    commit_changes(lake_path, |stager| {
        videos.iter().try_for_each(|(id, rows)| stager.replace_video(id, rows, VideoRows::TABLES))
    });
}

/// Runs a search and returns each result as `video_id start_s source`. The user cache is a sibling of the lake.
fn run_search(lake_path: &Path, arguments: &[&str]) -> Vec<String> {
    let mut command = create_adscope_command();
    command.env("XDG_CACHE_HOME", lake_path.with_file_name("cache")).arg("search").arg(lake_path).args(arguments);
    summarize_results(&command.arg("--json").assert_success())
}

pub fn summarize_results(json: &str) -> Vec<String> {
    let get_text = |value: &Value| value.as_str().unwrap().to_owned();
    let summarize_hit = |hit: &Value| {
        format!("{} {} {}", get_text(&hit["video_id"]), hit["start_s"], get_text(&hit["why"][0]["source"]))
    };
    serde_json::from_str::<Value>(json).unwrap()["results"].as_array().unwrap().iter().map(summarize_hit).collect()
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

#[test]
fn search_matches_ocr_only_and_speech_only_names() {
    let (_directory, lake_path) = create_lake();
    assert_eq!(run_search(&lake_path, &["zorblax"]), ["a.mp4 4.0 ocr"]);
    assert_eq!(run_search(&lake_path, &["Fennwick's"]), ["c.mp4 0.0 speech"]);
    assert_eq!(run_search(&lake_path, &["矿泉水"]), ["b.mp4 0.0 ocr"]);
    assert_eq!(run_search(&lake_path, &["美味坊"]), ["b.mp4 4.0 speech"]);
    assert_eq!(run_search(&lake_path, &["the", "Quillon"])[0], "radio.mp3 15.0 speech");
    assert!(run_search(&lake_path, &["submarine"]).is_empty());

    let stdout = create_adscope_command().arg("search").arg(&lake_path).arg("water").assert_success();
    assert_eq!(stdout, "0.95  b.mp4  0:00.0 to 0:04.0\n      speech at 0:01.0: the best [2J water\n");
}

#[test]
fn tag_option_filters_scenes() {
    let (_directory, lake_path) = create_lake();
    assert_eq!(run_search(&lake_path, &["the", "--tag", "Drink"]), ["a.mp4 8.0 speech", "b.mp4 0.0 speech"]);
    assert_eq!(run_search(&lake_path, &["--tag", "food", "--limit", "1"]), ["b.mp4 4.0 tag"]);
    assert!(run_search(&lake_path, &["--tag", "food", "--min-tag-score", "0.95"]).is_empty());
    let (_, stderr) =
        create_adscope_command().arg("search").arg(&lake_path).args(["--tag", "drnk"]).assert_exit_code(1);
    assert!(stderr.contains("no scene has the tag `drnk`; the closest match is `drink`"), "{stderr}");
}

#[test]
fn index_tracks_commits_and_rebuilds_corrupt_segments() {
    let (_directory, lake_path) = create_lake();
    create_adscope_command().arg("search").arg(&lake_path).arg("--update-index").assert_success();
    let initial_segments = list_files(&lake_path.join("_search"));
    assert_eq!(initial_segments.len(), 2);

    commit_changes(&lake_path, |stager| {
        stager.remove_video("b.mp4")?;
        stager.replace_video("a.mp4", &build_video_rows(&[("car", "Vantrix", "")]), VideoRows::TABLES)?;
        stager.replace_video("d.mp4", &build_video_rows(&[("car", "", "zorblax")]), VideoRows::TABLES)
    });
    assert_eq!(run_search(&lake_path, &["zorblax"]), ["d.mp4 0.0 speech"]);
    assert!(run_search(&lake_path, &["美味坊"]).is_empty());
    assert!(initial_segments.iter().all(|segment| !segment.exists()));

    for segment in list_files(&lake_path.join("_search")) {
        let bytes = fs::read(&segment).unwrap();
        fs::write(segment, &bytes[3..]).unwrap();
    }
    assert_eq!(run_search(&lake_path, &["vantrix"]), ["a.mp4 0.0 ocr"]);
}

#[test]
fn read_only_lake_is_indexed_in_the_user_cache() {
    let (directory, lake_path) = create_lake();
    // A file at the directory's path blocks writes even for root, unlike a permission.
    fs::write(lake_path.join("_search"), "").unwrap();
    assert_eq!(run_search(&lake_path, &["zorblax"]), ["a.mp4 4.0 ocr"]);
    let cache_directory = directory.path().join("cache");
    assert_eq!(list_files(&cache_directory).len(), 2);

    fs::remove_dir_all(&cache_directory).unwrap();
    fs::write(&cache_directory, "").unwrap();
    assert_eq!(run_search(&lake_path, &["zorblax"]), ["a.mp4 4.0 ocr"]);
}

#[test]
fn index_on_s3_is_reused_by_other_hosts() {
    let ((directory, lake_path), server) = (create_lake(), S3Server::start());
    server.upload_directory(&lake_path, "lake");
    let search_from = |host: &str| {
        let mut command = create_adscope_command();
        server.configure_command(&mut command).env("XDG_CACHE_HOME", directory.path().join(host));
        let json = command.args(["search", &server.url("lake"), "zorblax", "--json"]).assert_success();
        assert_eq!(summarize_results(&json), ["a.mp4 4.0 ocr"]);
        assert_eq!(list_files(&directory.path().join(host)).len(), 2);
        server.address("lake/_search").list().unwrap().iter().map(|entry| entry.modified).collect::<Vec<_>>()
    };
    let modification_times = search_from("one");
    assert_eq!(modification_times.len(), 2);
    assert_eq!(search_from("two"), modification_times);
}

#[test]
fn invalid_queries_are_usage_errors() {
    let (directory, lake_path) = create_lake();
    let image_path = directory.path().join("still.jpg");
    fs::write(&image_path, "not an image").unwrap();
    for (arguments, expected_message) in [
        (vec![" "], "the query is empty"),
        (vec![&"word ".repeat(100)], "the limit is 300"),
        (vec!["--image", image_path.to_str().unwrap()], "still.jpg: not a readable JPEG or PNG image"),
    ] {
        let (_, stderr) = create_adscope_command().arg("search").arg(&lake_path).args(arguments).assert_exit_code(2);
        assert!(stderr.contains(expected_message), "{stderr}");
    }
}
