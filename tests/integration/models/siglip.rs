//! SigLIP against transformers: cosine similarity above 0.9999 in float32, and 0.995 in the CPU's fastest precision.

use adscope::media::RgbImage;
use adscope::models::device::Placement;
use adscope::models::siglip::{self, ImageEncoder};
use serde::Deserialize;
use tch::Device;

use super::{compute_cosine_similarity, run_ffmpeg, run_reference_model};

const MODEL: &str = "google/siglip2-base-patch16-224";
const PROMPTS: [&str; 2] = ["A television test card", "彩色的分形图案"];

#[derive(Deserialize)]
struct SiglipReferenceOutput {
    images: Vec<Vec<f32>>,
    texts: Vec<Vec<f32>>,
    logits: Vec<Vec<f32>>,
}

#[test]
fn both_towers_match_transformers() {
    let directory = tempfile::tempdir().unwrap();
    // The last image is nearly uniform, like an end card, and so the most sensitive to quantization.
    let graph = "testsrc2=s=224x224,trim=end_frame=1[a];mandelbrot=s=224x224,trim=end_frame=1[b];\
                 gradients=s=224x224:seed=1:c0=white:c1=silver,noise=alls=2,trim=end_frame=1[c];[a][b][c]concat=3";
    run_ffmpeg(directory.path(), "", graph, "-pix_fmt rgb24 -f rawvideo images.rgb");
    let bytes = std::fs::read(directory.path().join("images.rgb")).unwrap();
    let to_image = |rgb: &[u8]| RgbImage { time_s: 0.0, width: 224, height: 224, rgb: rgb.to_vec() };
    let images: Vec<_> = bytes.chunks(224 * 224 * 3).map(to_image).collect();
    let reference: SiglipReferenceOutput = run_reference_model("siglip", directory.path(), &PROMPTS);

    for (placement, min_similarity) in
        [(Placement::full_precision(Device::Cpu), 0.9999), (Placement::fastest(Device::Cpu), 0.995)]
    {
        let image_embeddings = tch::no_grad(|| {
            ImageEncoder::load(MODEL, placement).unwrap().embed_images(&Vec::from_iter(&images)).unwrap()
        });
        let text_embeddings = siglip::embed_texts(MODEL, &PROMPTS, placement).unwrap();
        let pairs = image_embeddings.iter().zip(&reference.images).chain(text_embeddings.iter().zip(&reference.texts));
        let cosines: Vec<_> = pairs.map(|(actual, expected)| compute_cosine_similarity(actual, expected)).collect();
        assert!(
            cosines.len() == 5 && cosines.iter().all(|cosine| *cosine > min_similarity),
            "{placement:?}: {cosines:?}"
        );
    }
    let siglip::LogitParameters { scale, bias } = siglip::load_logit_parameters(MODEL).unwrap();
    let logit = scale * compute_cosine_similarity(&reference.images[0], &reference.texts[0]) as f32 + bias;
    assert!((logit - reference.logits[0][0]).abs() < 1e-3);
}
