//! Parses TAAC JSON, one object keyed by video, in a single pass without building a document tree.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::{Segment as Step, Track};

use super::labels::LabelSet;
use super::segments::{AnnotatedSegment, AnnotationRole, Annotations, sort_by_time};

#[derive(Deserialize)]
#[serde(expecting = "an object with `annotations` or `result`")]
struct TaacVideo<'a> {
    #[serde(borrow)]
    annotations: Option<Vec<TaacScene<'a>>>,
    #[serde(borrow)]
    result: Option<Vec<TaacScene<'a>>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `segment` and `labels`")]
struct TaacScene<'a> {
    segment: Vec<FiniteNumber>,
    #[serde(borrow)]
    labels: Vec<LabelName<'a>>,
    scores: Option<Vec<FiniteNumber>>,
    boundary_score: Option<FiniteNumber>,
}

#[derive(Deserialize)]
struct LabelName<'a>(#[serde(borrow)] Cow<'a, str>);

/// A finite number, which may be encoded as a string.
struct FiniteNumber(f64);

impl<'de> Deserialize<'de> for FiniteNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberVisitor).map(FiniteNumber)
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = f64;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a number")
    }

    fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
        Ok(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
        let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

struct TaacFileSeed(AnnotationRole);

impl<'de> DeserializeSeed<'de> for TaacFileSeed {
    type Value = Annotations;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Annotations, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for TaacFileSeed {
    type Value = Annotations;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("one object keyed by video")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Annotations, A::Error> {
        let mut annotations = Annotations::default();
        while let Some((id, video)) = map.next_entry::<String, TaacVideo>()? {
            let create_error = |cause: String| de::Error::custom(format!("video `{id}`, {cause}"));
            if annotations.videos.contains_key(&id) {
                return Err(create_error("is given twice".into()));
            }
            let segments = convert_video(video, self.0, &mut annotations.labels).map_err(create_error)?;
            annotations.videos.insert(id, segments);
        }
        Ok(annotations)
    }
}

pub fn parse_annotations(text: &str, role: AnnotationRole) -> Result<Annotations> {
    let mut json = serde_json::Deserializer::from_str(text);
    TaacFileSeed(role).deserialize(&mut json).and_then(|annotations| json.end().map(|()| annotations)).map_err(
        |error| {
            // Path tracking slows parsing, so the input is reparsed with it only after an error.
            let (mut json, mut track) = (serde_json::Deserializer::from_str(text), Track::new());
            let _ = TaacFileSeed(role).deserialize(serde_path_to_error::Deserializer::new(&mut json, &mut track));
            let path = track.path();
            let mut steps = path.iter().filter(|step| !matches!(step, Step::Unknown));
            let Some(video) = steps.next() else { return error.into() };
            let field =
                steps.map(|step| if matches!(step, Step::Seq { .. }) { step.to_string() } else { format!(".{step}") });
            match field.collect::<String>().trim_start_matches('.') {
                "" => anyhow!("video `{video}`: {error}"),
                field => anyhow!("video `{video}`, `{field}`: {error}"),
            }
        },
    )
}

fn convert_video(
    video: TaacVideo,
    role: AnnotationRole,
    labels: &mut LabelSet,
) -> Result<Vec<AnnotatedSegment>, String> {
    let (key, scenes, other_role) = match role {
        AnnotationRole::GroundTruth => ("annotations", video.annotations, video.result.map(|_| "predictions")),
        AnnotationRole::Predictions => ("result", video.result, video.annotations.map(|_| "truth")),
    };
    let hint = other_role.map(|other| format!(" (this looks like {other})")).unwrap_or_default();
    let scenes = scenes.ok_or_else(|| format!("`{key}`: is missing{hint}"))?;
    let mut segments = Vec::with_capacity(scenes.len());
    for (scene_index, scene) in scenes.into_iter().enumerate() {
        let create_error = |field: &str, cause: String| format!("`{key}[{scene_index}].{field}`: {cause}");
        let [FiniteNumber(start_s), FiniteNumber(end_s)] = scene.segment[..] else {
            return Err(create_error(
                "segment",
                format!("needs a start and an end, not {} values", scene.segment.len()),
            ));
        };
        if end_s < start_s {
            return Err(create_error("segment", format!("ends at {end_s}, before its start at {start_s}")));
        }
        let names = scene.labels.iter().map(|name| labels.insert(&name.0, ""));
        let (label_count, scores) = (scene.labels.len(), scene.scores.unwrap_or_default());
        let tags = match role {
            AnnotationRole::GroundTruth => names.map(|label| (label, 1.0)).collect(),
            AnnotationRole::Predictions if scores.len() == label_count => {
                names.zip(scores.iter().map(|score| score.0)).collect()
            }
            AnnotationRole::Predictions => {
                return Err(create_error("scores", format!("has {} scores for {label_count} labels", scores.len())));
            }
        };
        segments.push(AnnotatedSegment {
            start_s,
            end_s,
            boundary_score: scene.boundary_score.map(|score| score.0),
            tags,
        });
    }
    sort_by_time(&mut segments);
    Ok(segments)
}
