//! A synthetic lake in which each label is observable in one modality only, and a tiny BERT with random weights.

use std::path::Path;

use adscope::lake::rows::{Feature, Scene, Shot, TextLine, Utterance, Video, VideoRows};
use adscope::lake::{Address, LakeWriter};
use fastrand::Rng;
use serde_json::{Map, json};
use tch::Tensor;

/// The labels, named after the modality in which each is observable.
pub const LABELS: [&str; 3] = ["visual", "ocr", "speech"];
pub const TRAINING_VIDEO_COUNT: usize = 60;
const VOCABULARY: [&str; 10] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "sale", "call", "the", "new", "best", "today"];

/// Generates a video of two to four scenes of two shots each, and the label indicators of each scene.
pub fn generate_video(video_index: usize) -> (VideoRows, Vec<[bool; 3]>) {
    let (mut rng, mut rows, mut labels) = (Rng::with_seed(video_index as u64), VideoRows::default(), Vec::new());
    let generate_sentence = |rng: &mut Rng, word: Option<&'static str>| {
        let mut words: Vec<_> =
            (0..rng.usize(1..4)).map(|_| VOCABULARY[rng.usize(6..VOCABULARY.len())]).chain(word).collect();
        rng.shuffle(&mut words);
        words.join(" ")
    };
    let (has_speech_label, mut start_s) = (rng.bool(), 0.0);
    for scene in 0..rng.i32(2..=4) {
        let (has_visual_label, has_ocr_label, end_s) = (rng.bool(), rng.bool(), start_s + 3.0 + 3.0 * rng.f64());
        let scene_embedding: Vec<f32> =
            (0..32).map(|index| if index == 0 { f32::from(has_visual_label) - 0.5 } else { rng.f32() - 0.5 }).collect();
        for step in (start_s * 2.0).ceil() as i32..(end_s * 2.0).ceil() as i32 {
            let noisy_embedding: Vec<_> = scene_embedding.iter().map(|value| value + 0.3 * (rng.f32() - 0.5)).collect();
            let norm = noisy_embedding.iter().map(|value| value * value).sum::<f32>().sqrt();
            let embedding = noisy_embedding.iter().map(|value| value / norm).collect();
            rows.features.push(Feature { time_s: f64::from(step) / 2.0, embedding, model: "synthetic".into() });
        }
        // Some scenes have no text at all.
        if has_ocr_label || rng.bool() {
            let text = generate_sentence(&mut rng, has_ocr_label.then_some("sale"));
            rows.ocr.push(TextLine { start_s, end_s, text, confidence: 1.0, r#box: vec![0.0, 0.0, 1.0, 1.0] });
        }
        let cut_s = start_s + 1.0 + rng.f64();
        rows.shots.extend([(start_s, cut_s), (cut_s, end_s)].map(|(start_s, end_s)| Shot {
            start_s,
            end_s,
            ..Shot::default()
        }));
        rows.scenes.push(Scene { scene, start_s, end_s, boundary_score: 1.0 });
        labels.push([has_visual_label, has_ocr_label, has_speech_label]);
        start_s = end_s;
    }
    if has_speech_label || rng.bool() {
        rows.speech.push(Utterance {
            end_s: 1.0,
            text: generate_sentence(&mut rng, has_speech_label.then_some("call")),
            ..Utterance::default()
        });
    }
    rows.video = Video {
        uri: format_video_name(video_index),
        status: "ok".into(),
        duration_s: start_s,
        width: 64,
        height: 36,
        ..Video::default()
    };
    (rows, labels)
}

fn format_video_name(video_index: usize) -> String {
    format!("v{video_index:03}.mp4")
}

/// Creates a temporary directory with `lake`, `truth.json`, `bert`, and a `split.csv` with 20 test videos.
pub fn create_experiment_directory() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let writer = LakeWriter::open(&Address::from_path(&directory.path().join("lake")).unwrap()).unwrap();
    let (mut stager, mut truth, mut split) = (writer.create_stager(), Map::new(), String::from("video_id,part\n"));
    for video_index in 0..TRAINING_VIDEO_COUNT + 20 {
        let ((rows, labels), id) = (generate_video(video_index), format!("adverts/{}", format_video_name(video_index)));
        let scenes = rows.scenes.iter().zip(labels).map(|(scene, is_present)| {
            let labels: Vec<_> =
                LABELS.iter().zip(is_present).filter(|(_, is_present)| *is_present).map(|(label, _)| label).collect();
            json!({ "segment": [scene.start_s, scene.end_s], "labels": labels })
        });
        truth.insert(format_video_name(video_index), json!({ "annotations": scenes.collect::<Vec<_>>() }));
        split += &format!("{id},{}\n", if video_index < TRAINING_VIDEO_COUNT { "train" } else { "test" });
        stager.replace_video(&id, &rows, VideoRows::TABLES).unwrap();
    }
    writer.finish(vec![stager.flush().unwrap()]).unwrap();
    std::fs::write(directory.path().join("truth.json"), json!(truth).to_string()).unwrap();
    std::fs::write(directory.path().join("split.csv"), split).unwrap();
    write_tiny_bert(&directory.path().join("bert"));
    directory
}

/// Writes a one-layer BERT to `directory`.
pub fn write_tiny_bert(directory: &Path) {
    let (mut rng, mut tensors, hidden_size) = (Rng::with_seed(0), Vec::new(), 16);
    let mut add_tensor = |name: String, shape: &[i64], mean: f32, range: f32| {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| mean + range * (rng.f32() - 0.5)).collect();
        tensors.push((name, Tensor::from_slice(&values).view(shape)));
    };
    for (name, row_count, range) in
        [("word", VOCABULARY.len() as i64, 1.0), ("position", 32, 0.1), ("token_type", 2, 0.1)]
    {
        add_tensor(format!("embeddings.{name}_embeddings.weight"), &[row_count, hidden_size], 0.0, range);
    }
    let attention = ["self.query", "self.key", "self.value", "output.dense"].map(|part| format!("attention.{part}"));
    for name in attention.iter().map(String::as_str).chain(["intermediate.dense", "output.dense"]) {
        add_tensor(format!("encoder.layer.0.{name}.weight"), &[hidden_size, hidden_size], 0.0, 0.8);
        add_tensor(format!("encoder.layer.0.{name}.bias"), &[hidden_size], 0.0, 0.0);
    }
    for name in ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"] {
        add_tensor(format!("{name}.LayerNorm.weight"), &[hidden_size], 1.0, 0.0);
        add_tensor(format!("{name}.LayerNorm.bias"), &[hidden_size], 0.0, 0.0);
    }
    let config = json!({
        "model_type": "bert", "hidden_size": hidden_size, "num_hidden_layers": 1, "num_attention_heads": 2,
        "intermediate_size": hidden_size, "type_vocab_size": 2,
        "max_position_embeddings": 32, "hidden_act": "gelu", "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1,
    });
    let vocabulary: Map<_, _> = VOCABULARY.iter().zip(0..).map(|(word, id)| (word.to_string(), json!(id))).collect();
    let tokenizer = json!({
        "version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "normalizer": null, "decoder": null,
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3] },
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": vocabulary,
        },
    });
    std::fs::create_dir(directory).unwrap();
    Tensor::write_safetensors(&tensors, directory.join("model.safetensors")).unwrap();
    std::fs::write(directory.join("config.json"), config.to_string()).unwrap();
    std::fs::write(directory.join("tokenizer.json"), tokenizer.to_string()).unwrap();
}
