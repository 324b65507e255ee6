//! Tests the scoring rules on synthetic embeddings. The integration tests cover the real model.

use super::*;
use crate::lake::rows::{Frame, Scene, TextLine, Utterance};

const TAXONOMY: &str = "label,group,prompts,keywords
car,kind,x,suv|test drive
tea,kind,y,奶茶
Acme,brand,,acme
";

/// Maps the prompts `x` and `y` to the first two axes, and any other prompt to the third.
fn create_basis_vector(name: &str) -> Vec<f32> {
    [name == "x", name == "y", name.len() > 1].map(f32::from).into()
}

fn create_video_rows(boundaries_s: &[f64], frames: &[(f64, &str)]) -> VideoRows {
    let create_scene =
        |(span, scene): (&[f64], _)| Scene { scene, start_s: span[0], end_s: span[1], boundary_score: 1.0 };
    let create_frame =
        |&(time_s, prompt)| Frame { time_s, embedding: create_basis_vector(prompt), model: String::new() };
    let (scenes, frames) =
        (boundaries_s.windows(2).zip(0..).map(create_scene).collect(), frames.iter().map(create_frame).collect());
    VideoRows { scenes, frames, ..VideoRows::default() }
}

fn create_text_line(start_s: f64, end_s: f64, text: &str) -> TextLine {
    TextLine { start_s, end_s, text: text.into(), confidence: 1.0, ..TextLine::default() }
}

fn format_tags(rows: &VideoRows) -> Vec<String> {
    let tagger =
        ZeroShotTagger::new(taxonomy::tests::parse_taxonomy(TAXONOMY).unwrap(), &Job::default(), tch::Device::Cpu);
    let embeddings: Vec<_> =
        PromptClassifier::list_prompts(&tagger.taxonomy).iter().map(|prompt| create_basis_vector(prompt)).collect();
    tagger
        .prompt_classifier
        .get_or_try_init(|| Ok(PromptClassifier::new(&tagger.taxonomy, &embeddings, 20.0)))
        .unwrap();
    tagger.tag_scenes(rows).unwrap().iter().map(|tag| format!("{} {} {:.2}", tag.scene, tag.label, tag.score)).collect()
}

#[test]
fn visual_score_is_time_weighted_mean_over_frames() {
    let rows = create_video_rows(&[0.0, 4.0, 5.0, 9.0], &[(0.0, "x"), (2.0, "y"), (6.0, "x"), (8.0, "neither")]);
    assert_eq!(format_tags(&rows), ["0 tea 0.75", "0 car 0.25", "1 tea 1.00", "2 car 0.50"]);
}

#[test]
fn keywords_match_whole_words_ignoring_spaces() {
    let mut rows = create_video_rows(&[0.0, 2.0, 4.0, 6.0, 8.0], &[]);
    rows.ocr = vec![
        create_text_line(0.0, 2.1, "TESTDRIVE our SUVs"),
        create_text_line(2.0, 4.0, "Suvarna acmeism"),
        create_text_line(6.0, 8.0, "AC ME"),
    ];
    rows.speech = vec![Utterance { start_s: 4.5, end_s: 7.0, text: "來杯奶茶吧".into(), ..Utterance::default() }];
    assert_eq!(format_tags(&rows), ["0 car 0.96", "1 untagged 0.00", "2 tea 0.40", "3 Acme 0.80", "3 tea 0.40"]);
}

#[test]
fn keyword_counts_once_and_combines_with_visual_score() {
    let mut rows = create_video_rows(&[0.0, 4.0, 8.0], &[(0.0, "neither"), (5.0, "x"), (7.0, "neither")]);
    rows.ocr = vec![
        create_text_line(0.0, 1.0, "SUV"),
        create_text_line(2.0, 3.0, "suv suv"),
        create_text_line(4.0, 5.0, "SUV"),
    ];
    assert_eq!(format_tags(&rows), ["0 car 0.80", "1 car 0.90"]);
}

#[test]
fn scene_below_min_score_keeps_top_label() {
    let rows = create_video_rows(&[0.0, 1.0], &[(0.0, "neither")]);
    assert_eq!(format_tags(&rows)[0], "0 car 0.00");
}
