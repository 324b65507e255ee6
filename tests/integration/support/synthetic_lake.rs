//! Writes lakes from synthetic rows, without decoding any video.

use std::path::Path;

use adscope::lake::rows::{Scene, Tag, TextLine, Utterance, Video, VideoRows};
use adscope::lake::{Address, LakeWriter, Stager};

/// Commits the changes that `stage_changes` stages, as one run.
pub fn commit_changes(lake_path: &Path, stage_changes: impl FnOnce(&mut Stager) -> anyhow::Result<()>) {
    let writer = LakeWriter::open(&Address::from_path(lake_path).unwrap()).unwrap();
    let mut stager = writer.create_stager();
    stage_changes(&mut stager).unwrap();
    writer.finish(vec![stager.flush().unwrap()]).unwrap();
}

/// Builds a video with one 4 s scene per `(label, ocr_text, speech_text)`. An empty text produces no row.
pub fn build_video_rows(scenes: &[(&str, &str, &str)]) -> VideoRows {
    let (duration_s, status) = (4.0 * scenes.len() as f64, "ok".into());
    let video = Video { status, duration_s, width: 320, height: 180, ..Video::default() };
    let mut rows = VideoRows { video, ..VideoRows::default() };
    for (&(label, ocr_text, speech_text), scene) in scenes.iter().zip(0..) {
        let (start_s, end_s) = (4.0 * f64::from(scene), 4.0 * f64::from(scene + 1));
        rows.scenes.push(Scene { scene, start_s, end_s, ..Scene::default() });
        rows.tags.push(Tag { scene, label: label.into(), label_group: "category".into(), score: 0.9 });
        let start_s = start_s + 1.0;
        rows.ocr.extend((!ocr_text.is_empty()).then(|| TextLine {
            start_s,
            end_s,
            text: ocr_text.into(),
            ..Default::default()
        }));
        rows.speech.extend((!speech_text.is_empty()).then(|| Utterance {
            start_s,
            end_s,
            text: speech_text.into(),
            ..Default::default()
        }));
    }
    rows
}
