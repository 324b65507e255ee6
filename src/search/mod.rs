//! Ranks a lake's scenes by visual similarity, on-screen text and speech. Results always reflect the given snapshot.

mod catalog;
mod embedding_index;
mod query;
mod ranking;
mod similarity;
mod store;
mod terms;
mod text_index;
mod text_matches;

use anyhow::Result;
use catalog::SceneCatalog;
use embedding_index::EmbeddingIndex;
use image::{RgbImage, imageops};
pub use query::{EvidenceSource, MatchEvidence, SearchHit, SearchQuery};
use ranking::SceneRanker;
use similarity::{QueryEmbeddings, SceneSimilarities};
use store::{IndexSegment, SegmentStore};
use text_index::TextIndex;
use text_matches::TextMatches;

use crate::lake::Snapshot;
use crate::lake::rows::{Frame, TextLine, Utterance};
use crate::lake::table::Row;
use crate::media;
use crate::models::device::Placement;
use crate::models::siglip;

const INDEXED_TABLES: [&str; 3] = [Frame::TABLE, TextLine::TABLE, Utterance::TABLE];

/// Updates the lake's search index, as a search does implicitly. Returns the number of indexed frames.
pub fn update_index(lake: &Snapshot) -> Result<usize> {
    let store = SegmentStore::new(lake);
    store.delete_stale_segments(&INDEXED_TABLES);
    load_text_segments(&store)?;
    Ok(store.load_segments::<EmbeddingIndex>(Frame::TABLE)?.iter().map(|segment| segment.times_s.len()).sum())
}

/// Returns the scenes that match `query`, by descending score.
pub fn search_scenes(lake: &Snapshot, query: &SearchQuery, device: tch::Device) -> Result<Vec<SearchHit>> {
    let store = SegmentStore::new(lake);
    store.delete_stale_segments(&INDEXED_TABLES);
    let description = query.text.as_ref().filter(|_| !query.text_match_only);
    let needs_embeddings = description.is_some() || query.image.is_some();
    let frame_segments =
        if needs_embeddings { store.load_segments::<EmbeddingIndex>(Frame::TABLE)? } else { Vec::new() };
    let text_segments = if query.text.is_some() { load_text_segments(&store)? } else { Vec::new() };

    // Loading the model is the slowest step, so the lake is read in parallel with it.
    let embed_query = || -> Result<_> {
        let resolve_model = |stored_model: &str| query.model_override.as_deref().unwrap_or(stored_model).to_owned();
        let embed_text = |text: &String, stored_model: &str| {
            siglip::embed_texts_cached(&resolve_model(stored_model), std::slice::from_ref(text), device)
        };
        let text_embeddings = description.map(|text| {
            QueryEmbeddings::compute(&frame_segments, |stored_model| Ok(embed_text(text, stored_model)?.remove(0)))
        });
        let embed_example = |image| {
            QueryEmbeddings::compute(&frame_segments, |stored_model| {
                embed_image(&resolve_model(stored_model), image, device)
            })
        };
        Ok((text_embeddings.transpose()?, query.image.as_ref().map(embed_example).transpose()?))
    };
    let read_lake = || -> Result<_> {
        let catalog = SceneCatalog::load(lake)?;
        let tag_scores =
            query.tags.iter().map(|label| catalog.read_tag_scores(lake, label)).collect::<Result<Vec<_>>>()?;
        let text_matches =
            query.text.as_ref().map(|text| TextMatches::compute(text, &catalog, &text_segments)).transpose()?;
        Ok((catalog, tag_scores, text_matches))
    };
    let (embedding_result, lake_result) = rayon::join(embed_query, read_lake);
    let ((catalog, tag_scores, text_matches), (text_embeddings, image_embeddings)) = (lake_result?, embedding_result?);
    let description_similarities = text_embeddings.map(|embeddings| {
        SceneSimilarities::compute(&embeddings, similarity::TEXT_QUERY_CALIBRATION, &catalog, &frame_segments)
    });
    let image_similarities = image_embeddings.map(|embeddings| {
        SceneSimilarities::compute(&embeddings, similarity::IMAGE_QUERY_CALIBRATION, &catalog, &frame_segments)
    });
    Ok(SceneRanker { query, catalog, tag_scores, text_matches, description_similarities, image_similarities }
        .build_hits())
}

/// Embeds `image` after resizing it to a square without preserving its aspect ratio, as indexing does.
fn embed_image(model: &str, image: &RgbImage, device: tch::Device) -> Result<Vec<f32>> {
    let encoder = siglip::ImageEncoder::load(model, Placement::fastest(device))?;
    let image_size = encoder.image_size();
    let rgb = imageops::resize(image, image_size as u32, image_size as u32, imageops::Triangle).into_raw();
    Ok(tch::no_grad(|| {
        encoder.embed_images(&[&media::RgbImage { time_s: 0.0, width: image_size, height: image_size, rgb }])
    })?
    .remove(0))
}

fn load_text_segments(store: &SegmentStore) -> Result<Vec<(EvidenceSource, IndexSegment<TextIndex>)>> {
    let ocr_segments = store.load_segments(TextLine::TABLE)?.into_iter().map(|segment| (EvidenceSource::Ocr, segment));
    Ok(ocr_segments
        .chain(store.load_segments(Utterance::TABLE)?.into_iter().map(|segment| (EvidenceSource::Speech, segment)))
        .collect())
}
