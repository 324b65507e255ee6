//! Compares the backbones and BERT with timm, pytorchvideo and transformers on the same weights.

use adscope::analysis::trained::text::{SceneTokenizer, TextInputConfig};
use adscope::lake::rows::{Scene, TextLine, Utterance, VideoRows};
use adscope::models::structuring::backbone::BackboneSpec;
use adscope::models::structuring::bert::{BertInput, PretrainedBert};
use adscope::models::structuring::parameters::LoadMode;
use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};

use super::{assert_close, get_reference_directory, read_reference_tensors};

#[test]
fn backbones_match_reference_implementations() {
    let _no_grad = tch::no_grad_guard();
    let randomly_initialized = ["resnet101", "resnet34", "efficientnet_b4", "efficientnet_b5", "tf_efficientnet_b4"];
    for name in randomly_initialized.into_iter().chain(["slowfast_r50", "slowfast_r18"]) {
        let (expected, spec) = (
            read_reference_tensors(name),
            BackboneSpec::open(get_reference_directory().join(name).to_str().unwrap(), None).unwrap(),
        );
        let features = spec
            .load(LoadMode::Inference(Device::Cpu, Kind::Float))
            .unwrap()
            .compute_features(&expected["pixels"])
            .unwrap();
        assert_close(&features, &expected["features"], 1e-3, name);
    }
}

#[test]
fn pretrained_resnet_matches_timm_in_every_load_mode() {
    let _no_grad = tch::no_grad_guard();
    let (expected, spec) =
        (read_reference_tensors("resnet18.a1_in1k"), BackboneSpec::open("timm/resnet18.a1_in1k", None).unwrap());
    assert_eq!((&spec.label[..], spec.input.size), ("timm/resnet18.a1_in1k", 224));
    let variables = VarStore::new(Device::Cpu);
    for (mode, tolerance) in [
        (LoadMode::Inference(Device::Cpu, Kind::Float), 1e-4),
        (LoadMode::for_inference(Device::Cpu), 0.05),
        (LoadMode::Training(variables.root(), Kind::Float), 1e-4),
    ] {
        let features = spec.load(mode).unwrap().compute_features(&expected["pixels"]).unwrap();
        assert_close(&features, &expected["features"], tolerance, "resnet18");
    }
}

#[test]
fn unsupported_architecture_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let config = std::fs::read_to_string(get_reference_directory().join("resnet34/config.json")).unwrap();
    std::fs::write(directory.path().join("config.json"), config.replace("resnet34", "seresnet34")).unwrap();
    std::fs::copy(
        get_reference_directory().join("resnet34/model.safetensors"),
        directory.path().join("model.safetensors"),
    )
    .unwrap();
    let error = format!("{:#}", BackboneSpec::open(directory.path().to_str().unwrap(), None).err().unwrap());
    assert!(error.contains("`seresnet34` is not a ResNet, an EfficientNet or SlowFast"), "{error}");
}

#[test]
fn bert_and_tokenizer_match_transformers() {
    let _no_grad = tch::no_grad_guard();
    let create_line = |text: &str| TextLine { end_s: 4.0, text: text.into(), ..TextLine::default() };
    let rows = VideoRows {
        // The repeated line is tokenized once.
        ocr: vec![create_line("限时优惠 50% OFF"), create_line("Fresh Cola"), create_line("限时优惠 50% OFF")],
        speech: vec![Utterance {
            start_s: 6.0,
            end_s: 8.0,
            text: "Grab yours today, 欢迎光临!".into(),
            ..Utterance::default()
        }],
        ..VideoRows::default()
    };
    let scenes = [(0.0, 4.0), (4.0, 9.0)].map(|(start_s, end_s)| Scene { start_s, end_s, ..Scene::default() });
    for name in ["google-bert/bert-base-multilingual-cased", "sentence-transformers/all-MiniLM-L6-v2"] {
        let (expected, mut model) =
            (read_reference_tensors(name.split('/').nth(1).unwrap()), PretrainedBert::open(name).unwrap());
        // Training pads its batches. Without dropout, the result must equal that of unbatched texts.
        model.config.hidden_dropout_prob = 0.0;
        let tokenizer = SceneTokenizer::new(
            &model.tokenizer_json,
            TextInputConfig { ocr: true, speech: true, max_token_count: 256 },
        )
        .unwrap();
        let [ocr_and_speech, speech_only] =
            <[BertInput; 2]>::try_from(tokenizer.tokenize_scenes(&rows, &scenes).unwrap()).unwrap();
        let ids: Vec<_> = ocr_and_speech.ids.iter().map(|&id| i64::from(id)).collect();
        assert_eq!(ids, Vec::<i64>::try_from(&expected["ids"]).unwrap());
        assert_eq!(speech_only.ids[2..], ocr_and_speech.ids[ocr_and_speech.first_segment_length..]);

        let variables = VarStore::new(Device::Cpu);
        let trainable = model
            .build_trainable(&variables.root(), Kind::Float, &ocr_and_speech.ids.iter().copied().collect())
            .unwrap();
        assert_close(&trainable.encode_texts(&[&ocr_and_speech], false), &expected["first"], 1e-4, name);
        let frozen = model.build_frozen(LoadMode::Inference(Device::Cpu, Kind::Float)).unwrap();
        assert_close(&frozen.encode_texts(&[&ocr_and_speech], false), &expected["mean"], 1e-4, name);
        let reduced_precision = model.build_frozen(LoadMode::for_inference(Device::Cpu)).unwrap();
        assert_close(&reduced_precision.encode_texts(&[&ocr_and_speech], false), &expected["mean"], 0.05, name);

        let empty = tokenizer.tokenize_scenes(&VideoRows::default(), &scenes).unwrap().remove(0);
        for bert in [&trainable, &frozen] {
            let batch = [&speech_only, &ocr_and_speech, &empty];
            let unbatched = Tensor::cat(&batch.map(|tokens| bert.encode_texts(&[tokens], false)), 0);
            assert_close(&bert.encode_texts(&batch, true), &unbatched, 1e-5, "a padded batch");
        }
    }
}
