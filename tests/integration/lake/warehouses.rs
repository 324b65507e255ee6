//! Tests that DuckDB, ClickHouse, pyarrow, Polars and PyTorch read a lake as documented.

use std::fs;
use std::path::Path;

use adscope::lake::rows::{Airing, Break, Frame, Run, Scene, Spot, Tag, TextLine, Utterance, VideoRows};
use adscope::lake::{Address, ExtraValue, LakeWriter, Stager};
use chrono::DateTime;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixtures::{create_temp_lake_address, generate_video_rows};
use crate::support::s3::copy_directory;
use crate::support::{CommandAssertions as _, create_adscope_command, create_python_command, get_repository_path};

fn commit_run(root: &Address, stage: impl FnOnce(&mut Stager) -> anyhow::Result<()>) {
    let writer = LakeWriter::open(root).unwrap();
    let mut stager = writer.create_stager();
    stage(&mut stager).unwrap();
    stager.replace_run(&[Run::default()]).unwrap();
    writer.finish(vec![stager.flush().unwrap()]).unwrap();
}

fn stage_video(stager: &mut Stager, video: &VideoRows) -> anyhow::Result<()> {
    stager.replace_video(&video.video_id, video, VideoRows::TABLES)
}

fn create_airing(spot_id: &str, start_s: f64, end_s: f64) -> Airing {
    let started_at = DateTime::from_timestamp_micros(1_700_000_000_123_456);
    Airing { spot_id: spot_id.into(), start_s, end_s, channel: Some("one".into()), started_at, ..Airing::default() }
}

/// Copies the lake at `root` and its `adscope sql` scripts to `directory/version_name`.
fn save_lake_and_scripts(root: &Address, directory: &Path, version_name: &str) {
    copy_directory(root, &Address::from_path(&directory.join(version_name).join("lake")).unwrap());
    for warehouse in ["duckdb", "clickhouse"] {
        let sql = create_adscope_command().args(["sql", root.key(), "--warehouse", warehouse]).assert_success();
        fs::write(directory.join(version_name).join(format!("{warehouse}.sql")), sql).unwrap();
    }
}

#[test]
fn duckdb_and_clickhouse_load_only_what_changed() {
    let directory = TempDir::new().unwrap();
    let root = Address::from_path(&directory.path().join("it's a=lake")).unwrap();
    commit_run(&root, |stager| {
        for (id, seed) in ["kept", "edited", "gone", "retagged", "广告 'x'"].into_iter().zip(1..) {
            stage_video(stager, &generate_video_rows(id, seed, 3))?;
            stager.replace_rows(id, &[create_airing("old", 0.0, 5.0)])?;
        }
        stager.replace_all(&[Spot { spot_id: "old".into(), ..Spot::default() }])
    });
    save_lake_and_scripts(&root, directory.path(), "first");
    commit_run(&root, |stager| {
        let extras = vec![
            ("order".into(), ExtraValue::Integer(Some(7))),
            ("品牌 \"`'".into(), ExtraValue::Text(Some("x".into()))),
        ];
        stage_video(stager, &VideoRows { extras, ..generate_video_rows("edited", 6, 2) })?;
        stage_video(stager, &generate_video_rows("fleeting", 7, 2))?;
        stager.replace_rows("retagged", &generate_video_rows("", 8, 1).tags)?;
        stager.remove_video("gone")
    });
    commit_run(&root, |stager| {
        stager.remove_video("fleeting")?;
        stager.replace_rows::<Airing>("edited", &[])?;
        stager.replace_all(&[Spot { spot_id: "new".into(), ..Spot::default() }])
    });
    save_lake_and_scripts(&root, directory.path(), "later");
    let writer = LakeWriter::open(&root).unwrap();
    save_lake_and_scripts(&root, directory.path(), "busy");
    drop(writer);
    fs::remove_dir_all(root.key()).unwrap();
    commit_run(&root, |stager| stage_video(stager, &generate_video_rows("stranger", 9, 1)));
    save_lake_and_scripts(&root, directory.path(), "another");
    create_python_command("tests/integration/lake/loads.py").arg(directory.path()).arg(root.key()).assert_success();
}

#[test]
fn unsupported_location_is_a_usage_error() {
    let (_directory, root) = create_temp_lake_address();
    commit_run(&root, |_| Ok(()));
    let create_sql_command = |arguments: &[&str]| {
        let mut command = create_adscope_command();
        command.args(["sql", root.key(), "--warehouse"]).args(arguments);
        command
    };
    assert!(
        create_sql_command(&["athena"])
            .assert_exit_code(2)
            .1
            .contains("copy the lake, and give its new address (s3://) with --location")
    );
    assert!(
        create_sql_command(&["duckdb", "--location", "lake[1]"]).assert_exit_code(2).1.contains("as a glob pattern")
    );
    assert!(
        create_sql_command(&["Athena", "--location", "s3://ads/lake/"])
            .assert_success()
            .contains("LOCATION 's3://ads/lake/shots/';")
    );
}

/// The expected results in `manual.py` follow from these rows.
#[test]
fn documented_queries_return_the_expected_results() {
    let (directory, root) = create_temp_lake_address();
    let create_video = |id: &str, first_embedding: [f32; 2], scenes: &[(f64, &str, f32)]| {
        let mut video = VideoRows { video_id: id.into(), ..VideoRows::default() };
        let create_frame =
            |time_s, embedding: [f32; 2]| Frame { time_s, embedding: embedding.into(), ..Frame::default() };
        video.frames = vec![create_frame(0.0, first_embedding), create_frame(1.0, [-1.0, 0.0])];
        for (&(length_s, label, score), scene) in scenes.iter().zip(0..) {
            let start_s = video.video.duration_s;
            video.video.duration_s = start_s + length_s;
            video.scenes.push(Scene { scene, start_s, end_s: start_s + length_s, ..Scene::default() });
            video.tags.push(Tag { scene, label: label.into(), label_group: "category".into(), score });
        }
        video
    };
    let mut cola = create_video("cola.mp4", [1.0, 0.0], &[(10.0, "drink", 0.9), (5.0, "food", 0.6)]);
    cola.ocr = vec![TextLine { start_s: 2.0, text: "Drink ACME".into(), ..TextLine::default() }];
    cola.speech = vec![Utterance { start_s: 4.0, text: "Acme!".into(), language: "en".into(), ..Utterance::default() }];
    let mut juice = create_video("juice.mp4", [0.8, 0.6], &[(20.0, "drink", 0.7), (9.0, "food", 0.2)]);
    juice.ocr = vec![TextLine { start_s: 0.0, text: "Fresh".into(), ..TextLine::default() }];
    juice.speech = vec![Utterance { start_s: 7.5, text: "by acme".into(), ..Utterance::default() }];
    let mut news = create_video("news.ts", [0.0, 1.0], &[(1800.0, "food", 0.1)]);
    news.video.channel = Some("one".into());
    news.breaks = [60.0, 900.0].map(|start_s| Break { start_s, end_s: start_s + 90.0, ..Break::default() }).into();
    commit_run(&root, |stager| {
        [cola, juice, news].iter().try_for_each(|video| stage_video(stager, video))?;
        stager.replace_rows(
            "news.ts",
            &[
                create_airing("cola", 60.0, 75.0),
                create_airing("juice", 75.0, 85.0),
                create_airing("cola", 900.0, 915.0),
            ],
        )
    });
    create_python_command("tests/integration/lake/manual.py")
        .arg(get_repository_path(""))
        .current_dir(&directory)
        .assert_success();
}

#[test]
fn pytorch_example_trains_on_a_lake() {
    let (directory, root) = create_temp_lake_address();
    let (mut random, mut truth) = (fastrand::Rng::with_seed(5), json!({}));
    commit_run(&root, |stager| {
        for id in (0..12).map(|n| format!("{n:02}.mp4")) {
            let (mut video, mut classes) = (VideoRows { video_id: id.clone(), ..VideoRows::default() }, [0, 1, 2]);
            random.shuffle(&mut classes);
            let mut annotations = Vec::new();
            for (class, scene) in classes.into_iter().zip(0..) {
                let (start_s, end_s) = (4.0 * f64::from(scene), 4.0 * f64::from(scene + 1));
                let embedding = (0..16).map(|axis| f32::from(axis % 3 == class) + random.f32() / 2.0).collect();
                video.frames.push(Frame { time_s: start_s + 1.0, embedding, ..Frame::default() });
                video.scenes.push(Scene { scene, start_s, end_s, ..Scene::default() });
                annotations.push(json!({"segment": [start_s, end_s], "labels": [format!("class {class}")]}));
            }
            truth[&id] = json!({"annotations": annotations});
            stage_video(stager, &video)?;
        }
        Ok(())
    });
    fs::write(directory.path().join("truth.json"), truth.to_string()).unwrap();
    let mut example = create_python_command("examples/train_on_lake.py");
    example.env("ADSCOPE", create_adscope_command().get_program()).env("OMP_NUM_THREADS", "1").current_dir(&directory);
    let scores: Value = serde_json::from_str(&example.args(["lake", "truth.json", "out"]).assert_success()).unwrap();
    assert!(scores["score"].as_f64().unwrap() > 0.99, "{scores}");
}
