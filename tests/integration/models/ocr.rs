//! PP-OCR against RapidOCR: the same lines and text, boxes within 3 pixels and confidence within 0.05.

use std::path::{Path, PathBuf};

use adscope::media::RgbImage;
use adscope::models::device::{Placement, Precision};
use adscope::models::ocr::{Quad, SessionPool, TextDetector, TextRecognizer};
use tch::Device;

use super::{format_drawtext_filter, run_ffmpeg, run_reference_model};
use crate::support::get_installed_path;

fn get_model_path(model_kind: &str) -> PathBuf {
    get_installed_path(&format!("site-packages/rapidocr/models/PP-OCRv6_{model_kind}_small.onnx"))
}

/// Renders three rotated lines, and also writes the image to `directory`.
fn render_page(directory: &Path) -> RgbImage {
    let lines = [
        format_drawtext_filter("Fresh coffee, 2 for 1", 44, "x=60:y=40"),
        format_drawtext_filter("今天下单立减三十元", 36, "x=150:y=150"),
        format_drawtext_filter("Offer ends 31 March. While stocks last.", 18, "x=140:y=290"),
    ];
    let graph = format!("gradients=s=640x352:seed=1:c0=navy:c1=teal,{},rotate=-0.06", lines.join(","));
    run_ffmpeg(directory, "", &graph, "-frames:v 1 -pix_fmt rgb24 -f rawvideo page.rgb");
    RgbImage { time_s: 0.0, width: 640, height: 352, rgb: std::fs::read(directory.join("page.rgb")).unwrap() }
}

#[test]
fn int16_trunk_probabilities_match_float32() {
    let (directory, fastest) = (tempfile::tempdir().unwrap(), Placement::fastest(Device::Cpu));
    let page = render_page(directory.path());
    let line = RgbImage { height: 48, rgb: page.rgb[3 * 640 * 40..][..3 * 640 * 48].to_vec(), ..page };
    for (model_kind, image) in [("det", &page), ("rec", &line)] {
        let [(expected, _), (actual, layer_count)] =
            [Placement::full_precision(Device::Cpu), fastest].map(|placement| {
                let sessions = SessionPool::new(&get_model_path(model_kind), placement.precision).unwrap();
                (sessions.run_image(image, 640, |_, values| Ok(values.to_vec())).unwrap(), sessions.trunk_layer_count())
            });
        assert_eq!(layer_count > 60, fastest.precision == Precision::Int8, "{model_kind}: {layer_count} layers");
        let max_error =
            expected.iter().zip(&actual).map(|(expected, actual)| (expected - actual).abs()).fold(0.0, f32::max);
        assert!(expected.len() == actual.len() && max_error < 0.05, "{model_kind}: maximum error {max_error}");
    }
}

#[test]
fn lines_and_text_match_rapidocr() {
    let (directory, fastest) = (tempfile::tempdir().unwrap(), Placement::fastest(Device::Cpu));
    let page = render_page(directory.path());
    let reference: Vec<(String, f32, [f32; 4])> = run_reference_model("ocr", directory.path(), &[]);

    let quads = TextDetector::new(&get_model_path("det"), fastest).unwrap().detect_lines(&[&page]).unwrap().remove(0);
    let line_crops: Vec<_> = quads.iter().map(|quad| TextRecognizer::crop_line(&page, quad)).collect();
    let recognitions = TextRecognizer::new(&get_model_path("rec"), fastest)
        .unwrap()
        .recognize_lines(&Vec::from_iter(&line_crops))
        .unwrap();
    assert_eq!((quads.len(), reference.len()), (3, 3));
    for ((quad, recognition), (text, confidence, bounds)) in quads.iter().zip(recognitions).zip(reference) {
        assert_eq!(recognition.text, text);
        assert!((recognition.confidence - confidence).abs() < 0.05, "{recognition:?} against {confidence}");
        assert!(
            quad.bounds().iter().zip(bounds).all(|(actual, expected)| (actual - expected).abs() <= 3.0),
            "{quad:?} against {bounds:?}"
        );
    }
}

/// Returns the region of `page` with this top-left corner and size.
fn crop_page(page: &RgbImage, [left, top]: [usize; 2], [width, height]: [usize; 2]) -> RgbImage {
    let rows = page.rgb.chunks(3 * page.width).skip(top).take(height);
    RgbImage { time_s: 0.0, width, height, rgb: rows.flat_map(|row| &row[3 * left..][..3 * width]).copied().collect() }
}

/// Compares the batched implementation in `precision` with ONNX Runtime on each image alone.
fn assert_padded_batch_matches_single_images(precision: Precision, max_box_error: f32, max_confidence_error: f32) {
    let page = render_page(tempfile::tempdir().unwrap().path());
    let (reference, placement) = (Placement::full_precision(Device::Cpu), Placement { device: Device::Cpu, precision });
    // Each is padded on one axis, and the text of the first two extends into the padded edge.
    let images = [([32, 32], [256, 64]), ([128, 96], [128, 96]), ([0, 192], [64, 32])]
        .map(|(corner, size)| crop_page(&page, corner, size));
    let (images, path) = (images.each_ref(), get_model_path("det"));
    let expected_lines = TextDetector::new(&path, reference).unwrap().detect_lines(&images).unwrap();
    let actual_lines = TextDetector::new_batched(&path, placement).unwrap().detect_lines(&images).unwrap();
    for lines in [&expected_lines, &actual_lines] {
        assert_eq!(Vec::from_iter(lines.iter().map(Vec::len)), [1, 1, 0]);
    }
    for (actual, expected) in
        actual_lines.concat().iter().map(Quad::bounds).zip(expected_lines.concat().iter().map(Quad::bounds))
    {
        assert!(
            actual.iter().zip(expected).all(|(left, right)| (left - right).abs() <= max_box_error),
            "{actual:?}, expected {expected:?}"
        );
    }

    let line_crops = [0, 1].map(|index| TextRecognizer::crop_line(images[index], &expected_lines[index][0]));
    assert!(line_crops[0].width > line_crops[1].width + 32);
    let (line_crops, path) = (line_crops.each_ref(), get_model_path("rec"));
    let expected = TextRecognizer::new(&path, reference).unwrap().recognize_lines(&line_crops).unwrap();
    let actual = TextRecognizer::new_batched(&path, placement).unwrap().recognize_lines(&line_crops).unwrap();
    assert!(expected[0].text.starts_with("Fresh") && actual.len() == 2, "{expected:?}");
    for (actual, expected) in actual.iter().zip(&expected) {
        assert_eq!(actual.text, expected.text);
        assert!(
            (actual.confidence - expected.confidence).abs() <= max_confidence_error,
            "{actual:?}, expected {expected:?}"
        );
    }
}

#[test]
fn padded_float32_batch_matches_single_images() {
    assert_padded_batch_matches_single_images(Precision::Full, 0.0, 1e-5);
}

#[test]
fn padded_float16_batch_matches_single_images() {
    assert_padded_batch_matches_single_images(Precision::Half, 1.0, 0.01);
}

#[test]
fn batched_implementation_names_an_unsupported_node() {
    let path = get_model_path("det").with_file_name("ch_ppocr_mobile_v2.0_cls_mobile.onnx");
    let error = TextDetector::new_batched(&path, Placement::full_precision(Device::Cpu)).err().unwrap();
    let message = format!("{error:#}");
    assert!(message.contains("cls_mobile.onnx: node ") && message.contains("is not supported"), "{message}");
}
