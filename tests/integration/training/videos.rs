//! Tests backbones, checkpoints and the nightly job on generated videos.

use std::path::Path;
use std::process::Command;

use adscope::lake::rows::{Feature, Scene};
use adscope::lake::{Address, Snapshot};
use serde_json::{Map, json};

use super::{assert_command_fails, build_command, get_reference_directory, run_json_command, synthetic_data};
use crate::support::{CommandAssertions, create_adscope_command, get_repository_path};

const DATASET_ARGS: &str = "--lake lake --truth truth.json --split split.csv";
const RESNET: &str = "timm/resnet18.a1_in1k";
const MINIMAL_JOB: &str = "frames.enabled = false\nocr.enabled = false\nspeech.enabled = false\n\
                            breaks.enabled = false\nsignals.enabled = false\nthumbnails.enabled = false\n";

/// Creates `adverts`, `truth.json` and `split.csv`: six videos of two scenes, each labeled with its test pattern.
fn generate_annotated_videos() -> tempfile::TempDir {
    let patterns = [
        ("bars", "smptebars=s=160x90"),
        ("fractal", "sierpinski=s=160x90:seed=1"),
        ("chart", "colorchart,scale=160:90"),
    ];
    let directory = tempfile::tempdir().unwrap();
    let (mut truth, mut split) = (Map::new(), String::from("video_id,part\n"));
    std::fs::create_dir(directory.path().join("adverts")).unwrap();
    for video_index in 0..6 {
        let (name, cut_s) = (format!("advert{video_index}.mp4"), 2.0 + 0.2 * video_index as f64);
        let (first, second) = (patterns[video_index % 3], patterns[(video_index + 1 + video_index / 3) % 3]);
        let graph = format!(
            "{},setsar=1,trim=0:{cut_s}[a];{},setsar=1,trim=0:2[b];[a][b]concat,format=yuv420p",
            first.1, second.1
        );
        let mut ffmpeg = Command::new("ffmpeg");
        ffmpeg.args(["-nostdin", "-v", "error", "-filter_complex", &graph, "-r", "25", "-preset", "ultrafast"]);
        ffmpeg.arg(directory.path().join("adverts").join(&name)).assert_success();
        let scenes = [(0.0, cut_s, first.0), (cut_s, cut_s + 2.0, second.0)];
        let scenes = scenes.map(|(start_s, end_s, label)| json!({ "segment": [start_s, end_s], "labels": [label] }));
        split += &format!("{name},{}\n", if video_index < 4 { "train" } else { "test" });
        truth.insert(name, json!({ "annotations": scenes }));
    }
    std::fs::write(directory.path().join("truth.json"), json!(truth).to_string()).unwrap();
    std::fs::write(directory.path().join("split.csv"), split).unwrap();
    directory
}

fn build_index_command(directory: &Path, lake: &str, job: &str) -> Command {
    std::fs::write(directory.join("job.toml"), format!("{MINIMAL_JOB}{job}")).unwrap();
    build_command(directory, &format!("index adverts --out {lake} --job job.toml"))
}

fn open_snapshot(lake: &Path) -> Snapshot {
    Snapshot::open(&Address::from_path(lake).unwrap()).unwrap()
}

fn read_features(lake: &Path) -> Vec<(String, Feature)> {
    let mut rows: Vec<_> = open_snapshot(lake).scan::<Feature>().map(Result::unwrap).collect();
    rows.sort_by(|left, right| (&left.0, &left.1.model).cmp(&(&right.0, &right.1.model)));
    rows
}

#[test]
fn documented_tutorial_succeeds() {
    let (directory, page) =
        (generate_annotated_videos(), std::fs::read_to_string(get_repository_path("docs/training.md")).unwrap());
    let section = page.split("\n## ").find(|section| section.starts_with("From annotations to a nightly job")).unwrap();
    let script: String = section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let (adscope_command, mut shell) = (create_adscope_command(), Command::new("bash"));
    let path = format!(
        "{}:{}",
        Path::new(adscope_command.get_program()).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    shell.envs(adscope_command.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("PATH", path);
    let stdout = shell.current_dir(directory.path()).args(["-euc", &script]).assert_success();

    let scores: serde_json::Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    assert!(scores["f1"] == 1.0 && scores["map"].as_f64().unwrap() > 0.9, "{scores}");
    let lake = open_snapshot(&directory.path().join("lake"));
    let read_run_id = |table: &str| {
        lake.files(table)
            .iter()
            .flat_map(|file| lake.read_batches(table, file, &["run_id"]))
            .map(|batch| adscope::lake::table::read_column::<String>(&batch.unwrap(), "run_id").unwrap().remove(0))
            .next()
            .unwrap()
    };
    assert_ne!(read_run_id("frames"), read_run_id("tags"), "frame embeddings must not be recomputed");
}

#[test]
fn backbones_are_fine_tuned_stored_by_model_and_imported() {
    let directory = generate_annotated_videos();
    let (root, slowfast) = (directory.path(), get_reference_directory().join("slowfast_r18").display().to_string());
    build_index_command(root, "lake", "scenes.enabled = false").assert_success();
    let train = format!("train backbone {DATASET_ARGS} --size 32 --classifier-rate 0.002");
    let resnet_metadata =
        run_json_command(root, &format!("{train} --model {RESNET} --loss focal --epochs 15 --out tuned"));
    let curve: serde_json::Value =
        serde_json::from_slice(&std::fs::read(root.join("tuned/curve.json")).unwrap()).unwrap();
    assert!(curve[1]["loss"].as_f64().unwrap() < curve[0]["loss"].as_f64().unwrap() / 2.0, "{curve}");
    let slowfast_metadata =
        run_json_command(root, &format!("{train} --model {slowfast} --epochs 1 --samples 1 --out moving"));

    let models = format!("[features]\nsize = 32\nmodels = ['{RESNET}', 'tuned', 'moving']\n");
    build_index_command(root, "lake", &format!("scenes.enabled = false\n{models}")).assert_success();
    let stored = read_features(&root.join("lake"));
    let first: Vec<_> = stored.chunk_by(|left, right| left.1.model == right.1.model).take(3).collect();
    let format_label = |architecture, metadata: &serde_json::Value| {
        format!("{architecture}@{}", &metadata["weights"].as_str().unwrap()[..12])
    };
    let expected = [
        (format_label("resnet18", &resnet_metadata), 8, 512),
        (format_label("slowfast", &slowfast_metadata), 4, 2304),
        (format!("{RESNET}@32px"), 8, 512),
    ];
    assert_eq!(
        first.iter().map(|rows| (rows[0].1.model.clone(), rows.len(), rows[0].1.embedding.len())).collect::<Vec<_>>(),
        expected
    );
    assert_ne!(first[0][0].1.embedding, first[2][0].1.embedding, "fine-tuning must update the backbone's weights");

    build_index_command(root, "copy", "scenes.enabled = false\nfeatures.imports = ['lake/features']").assert_success();
    assert_eq!(read_features(&root.join("copy")), stored);

    assert_command_fails(
        root,
        &format!("train segmenter {DATASET_ARGS} --features moving --out x"),
        1,
        "SlowFast features are for tagging only",
    );
    build_command(
        root,
        &format!("train segmenter {DATASET_ARGS} --features tuned --epochs 40 --rate 0.003 --out segmenter"),
    )
    .assert_success();
    let scenes = "tags.enabled = false\nscenes.checkpoints = ['segmenter']\n";
    let (_, stderr) =
        build_index_command(root, "lake", &format!("{scenes}features.models = ['{RESNET}']")).assert_exit_code(1);
    assert!(
        stderr
            .contains(&format!("the model requires features of `{}` (512 dimensions), but the models", expected[0].0)),
        "{stderr}"
    );
    build_index_command(root, "lake", &format!("{scenes}{models}")).assert_success();
    assert_eq!(open_snapshot(&root.join("lake")).scan::<Scene>().count(), 12);
}

#[test]
fn ablation_trains_shared_models_once() {
    let directory = generate_annotated_videos();
    let root = directory.path();
    synthetic_data::write_tiny_bert(&root.join("bert"));
    build_index_command(root, "lake", "scenes.enabled = false").assert_success();
    let job = format!(
        "backbones.R = '{RESNET}'\nfeatures.size = 32\nbackbone.epochs = 1\nsegmenter = {{ epochs = 40, rate = 0.003 }}\n\
         tagger = {{ epochs = 20, classifier_rate = 0.003, clusters = 8, expansion = 1, text_model = 'bert' }}\n\
         [[variant]]\nname = 'A'\nsegmenter.backbones.R = 1\ntagger.backbones.R = 1\nthresholds = [0.5]\n\
         [[variant]]\nname = 'B'\nsegmenter.backbones.R = 2\ntagger = {{ backbones.R = 1, finetune = true }}\n"
    );
    std::fs::write(root.join("study.toml"), &job).unwrap();
    let ablation = format!("train ablation {DATASET_ARGS} --job study.toml --out runs");
    let (table, stderr) = build_command(root, &ablation).assert_exit_code(0);
    assert!(table.contains("| A | R | R | 0.5 | 1.000 |") && table.contains("| B | 2×R | R, fine-tuned |"), "{table}");
    assert_eq!(stderr.matches("saved ").count(), 5, "a backbone, two segmenters and two taggers: {stderr}");
    assert_eq!(open_snapshot(&root.join("lake")).row_count("features"), 0);
    let (second_table, stderr) = build_command(root, &ablation).assert_exit_code(0);
    assert_eq!((second_table, stderr.matches("saved ").count()), (table, 0));

    std::fs::write(root.join("study.toml"), job.replace("finetune", "fine_tune")).unwrap();
    assert_command_fails(root, &ablation, 2, "`finetune`");
}

#[test]
fn bundled_ablation_files_are_valid() {
    for (name, variant_count) in [("taac", 14), ("montages", 14)] {
        let config = adscope::train::ablation::AblationConfig::load(&get_repository_path(&format!(
            "jobs/ablations/{name}.toml"
        )))
        .unwrap();
        assert_eq!(config.variants.len(), variant_count);
    }
}
