//! Precomputed embeddings of the default taxonomy's prompts, so that the default job never loads the text encoder.

/// The result of [`hash_inputs`], then the vectors as little-endian i16. To regenerate the file, run
/// `ADSCOPE_UPDATE_VECTORS=1 make test ARGS=builtin_embeddings`.
const EMBEDDINGS_FILE: &[u8] = include_bytes!("advertising.vectors");
const QUANTIZATION_SCALE: f32 = i16::MAX as f32;

/// Returns the embeddings of `prompts`, or `None` unless `prompts` and `model_fingerprint` match the file's hash.
pub fn load_embeddings(model_fingerprint: &str, prompts: &[String]) -> Option<Vec<Vec<f32>>> {
    decode_embeddings(EMBEDDINGS_FILE, model_fingerprint, prompts)
}

fn decode_embeddings(file: &[u8], model_fingerprint: &str, prompts: &[String]) -> Option<Vec<Vec<f32>>> {
    let values = file.strip_prefix(hash_inputs(model_fingerprint, prompts).as_bytes())?.as_chunks().0;
    let dequantize = |values: &[[u8; 2]]| {
        values.iter().map(|&bytes| f32::from(i16::from_le_bytes(bytes)) / QUANTIZATION_SCALE).collect()
    };
    Some(values.chunks(values.len() / prompts.len()).map(dequantize).collect())
}

fn hash_inputs(model_fingerprint: &str, prompts: &[String]) -> blake3::Hash {
    blake3::hash(format!("{model_fingerprint}\n{}", prompts.join("\n")).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::tags::taxonomy::Taxonomy;
    use crate::analysis::tags::visual::PromptClassifier;
    use crate::job::Job;
    use crate::models::device::Placement;
    use crate::models::siglip;

    #[test]
    fn builtin_embeddings_match_text_encoder() {
        let job = Job::default();
        let (model, prompts) = (&job.frames.model, PromptClassifier::list_prompts(&Taxonomy::load(&job.tags).unwrap()));
        let model_fingerprint = siglip::hash_model(model).unwrap();
        let embed = |step| {
            let texts: Vec<_> = prompts.iter().step_by(step).map(String::as_str).collect();
            siglip::embed_texts(model, &texts, Placement::full_precision(tch::Device::Cpu)).unwrap()
        };
        let mut file = EMBEDDINGS_FILE.to_vec();
        if std::env::var_os("ADSCOPE_UPDATE_VECTORS").is_some() {
            file = hash_inputs(&model_fingerprint, &prompts).as_bytes().to_vec();
            file.extend(
                embed(1).iter().flatten().flat_map(|value| ((value * QUANTIZATION_SCALE).round() as i16).to_le_bytes()),
            );
            std::fs::write("src/analysis/tags/advertising.vectors", &file).unwrap();
        }
        let built_in = decode_embeddings(&file, &model_fingerprint, &prompts)
            .expect("the prompts have changed: set ADSCOPE_UPDATE_VECTORS=1");
        assert_eq!((built_in.len(), built_in[0].len()), (prompts.len(), 768));
        for (built_in, expected) in built_in.iter().step_by(40).flatten().zip(embed(40).concat()) {
            assert!((built_in - expected).abs() < 1e-4, "built-in value {built_in}, expected {expected}");
        }
        assert_eq!(load_embeddings("other weights", &prompts), None);
        assert_eq!(load_embeddings(&model_fingerprint, &prompts[1..]), None);
    }
}
