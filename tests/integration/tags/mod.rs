//! Zero-shot tagging and visual search through the command line, with real SigLIP weights.

use std::fs;
use std::process::Command;

use adscope::lake::rows::Tag;
use adscope::lake::{Address, Snapshot};

use crate::search::summarize_results;
use crate::support::{CommandAssertions, create_adscope_command};

const JOB_TOML: &str = "
[ocr]
enabled = false
[speech]
enabled = false
[breaks]
enabled = false
[airings]
enabled = false
[tags]
taxonomy = 'mine.csv'
min_score = 0
";
const TAXONOMY_CSV: &str = "Label;Group;Prompts
fractal;pattern;a colourful mandelbrot fractal
test card;pattern;television colour bars
dog;;a photo of a dog
";

#[test]
fn frames_are_tagged_and_searchable_with_real_siglip_weights() {
    let directory = tempfile::tempdir().unwrap();
    let run_command = |mut command: Command, arguments: &str| {
        command.current_dir(&directory).args(arguments.split(' ')).assert_success()
    };
    let run_ffmpeg =
        |arguments: &str| run_command(Command::new("ffmpeg"), &format!("-v error -f lavfi -i {arguments}"));
    fs::create_dir(directory.path().join("videos")).unwrap();
    fs::write(directory.path().join("job.toml"), JOB_TOML).unwrap();
    fs::write(directory.path().join("mine.csv"), TAXONOMY_CSV).unwrap();
    run_ffmpeg("mandelbrot=s=320x240:r=5 -t 1 videos/a.mp4");
    run_ffmpeg("smptebars=s=320x240:r=5 -t 1 videos/b.mp4");
    run_ffmpeg("smptehdbars=s=500x300 -frames 1 bars.png");
    run_command(create_adscope_command(), "index videos --out lake --job job.toml --workers 1");

    let lake = Snapshot::open(&Address::from_path(&directory.path().join("lake")).unwrap()).unwrap();
    let mut tags: Vec<_> = lake.scan::<Tag>().map(Result::unwrap).collect();
    assert_eq!(tags.len(), 6);
    tags.sort_by(|left, right| left.0.cmp(&right.0));
    // A label that is alone in its group must still score low on videos that do not show it.
    tags.retain(|(_, tag)| tag.score > 0.2);
    let confident_tags: Vec<_> =
        tags.iter().map(|(id, tag)| (id.as_str(), tag.label.as_str(), tag.score > 0.8)).collect();
    assert_eq!(confident_tags, [("a.mp4", "fractal", true), ("b.mp4", "test card", true)]);

    let search_top_hit = |query: &str| {
        summarize_results(&run_command(create_adscope_command(), &format!("search lake --json {query}"))).remove(0)
    };
    assert_eq!(search_top_hit("a mandelbrot fractal"), "a.mp4 0.0 picture");
    assert_eq!(search_top_hit("电视测试彩条"), "b.mp4 0.0 picture");
    assert_eq!(search_top_hit("--image bars.png"), "b.mp4 0.0 image");
}
