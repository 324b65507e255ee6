//! Decides which stages of a video are stale.
//!
//! A stage's fingerprint hashes its recipe (version, settings and weights) and the fingerprints of its inputs.
//! Invariant: the fingerprint and the video's content hash alone determine the stage's rows.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::work::Work;
use crate::job::{Job, Stage};
use crate::lake::rows::*;
use crate::lake::table::Row;

/// The recipe of each enabled stage.
#[derive(Clone, Debug)]
pub struct StageCacheKeys {
    recipes: BTreeMap<Stage, String>,
    failure_fingerprint: String,
}

/// What brings a video's stored rows up to date.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StageUpdate {
    /// The stages to run, in order.
    pub stale: Vec<Stage>,
    /// Disabled stages whose stored rows would no longer be consistent with the others.
    pub dropped: Vec<Stage>,
    /// The video's `stages` column afterwards.
    pub fingerprints: String,
}

fn compute_fingerprint(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}

impl StageCacheKeys {
    pub fn new(job: &Job, work: &dyn Work) -> Result<Self> {
        let get_recipe = |stage: Stage| Ok((stage, work.recipe(stage).with_context(|| format!("[{}]", stage.name()))?));
        let recipes: BTreeMap<_, _> = Stage::ALL
            .into_iter()
            .filter(|&stage| job.is_stage_enabled(stage))
            .map(get_recipe)
            .collect::<Result<_>>()?;
        let decoder_recipe = format!("{} {}", recipes[&Stage::Shots], serde_json::to_string(&job.limits)?);
        Ok(Self { recipes, failure_fingerprint: format!("failed={}", compute_fingerprint(&decoder_recipe)) })
    }

    /// A JSON object with each recipe under its stage's name.
    pub fn to_json(&self) -> String {
        serde_json::Value::from_iter(self.recipes.iter().map(|(stage, recipe)| (stage.name(), recipe.as_str())))
            .to_string()
    }

    pub fn is_enabled(&self, stage: Stage) -> bool {
        self.recipes.contains_key(&stage)
    }

    /// The `stages` column of a failed video. It changes with the limits and the decoder, which causes a retry.
    pub fn failure_fingerprint(&self) -> &str {
        &self.failure_fingerprint
    }

    /// Compares a video's `stages` column with the job. Without its file, only analysis stages can run.
    pub fn plan_update(&self, stages_column: &str, has_file: bool) -> StageUpdate {
        let stored: BTreeMap<_, _> = stages_column.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        let mut update = StageUpdate::default();
        let mut fingerprints: BTreeMap<Stage, String> = BTreeMap::new();
        for stage in Stage::ALL {
            let stored_fingerprint = stored.get(stage.name()).copied();
            let is_replaced = |other| update.stale.contains(&other) || update.dropped.contains(&other);
            match self.recipes.get(&stage) {
                Some(recipe) if has_file || !stage.requires_decoding() => {
                    let inputs = (stage.inputs().iter().filter(|&&input| self.is_enabled(input)))
                        .filter_map(|input| Some(format!("\n{}={}", input.name(), fingerprints.get(input)?)));
                    let expected = compute_fingerprint(&(recipe.clone() + &inputs.collect::<String>()));
                    if stored_fingerprint != Some(&expected) {
                        update.stale.push(stage);
                    }
                    fingerprints.insert(stage, expected);
                }
                _ if stored_fingerprint.is_some() && get_parent_stage(stage).is_some_and(is_replaced) => {
                    update.dropped.push(stage)
                }
                _ => fingerprints.extend(stored_fingerprint.map(|fingerprint| (stage, fingerprint.to_owned()))),
            }
        }
        let pairs: Vec<_> =
            fingerprints.iter().map(|(stage, fingerprint)| format!("{}={fingerprint}", stage.name())).collect();
        StageUpdate { fingerprints: pairs.join(" "), ..update }
    }

    /// The stages whose stored rows are read to run `stale`.
    pub fn list_inputs(&self, stale: &[Stage]) -> Vec<Stage> {
        let is_input = |stage: &Stage| stale.iter().any(|consumer| consumer.inputs().contains(stage));
        self.recipes.keys().copied().filter(|stage| is_input(stage) && !stale.contains(stage)).collect()
    }
}

/// The stage whose shots or scenes the rows of `stage` are aligned with.
fn get_parent_stage(stage: Stage) -> Option<Stage> {
    match stage {
        Stage::Frames | Stage::Thumbnails | Stage::Scenes => Some(Stage::Shots),
        Stage::Tags => Some(Stage::Scenes),
        _ => None,
    }
}

/// The tables that `stages` write.
pub fn list_tables(stages: impl IntoIterator<Item = Stage>) -> Vec<&'static str> {
    let get_tables = |stage| -> &[&str] {
        match stage {
            Stage::Shots => &[Shot::TABLE],
            Stage::Frames => &[Frame::TABLE],
            Stage::Ocr => &[TextLine::TABLE],
            Stage::Speech => &[Utterance::TABLE],
            Stage::Features => &[Feature::TABLE],
            Stage::Thumbnails => &[Thumbnail::TABLE],
            Stage::Signals => &[Signal::TABLE, Fingerprint::TABLE],
            Stage::Scenes => &[Scene::TABLE],
            Stage::Tags => &[Tag::TABLE],
            Stage::Breaks => &[Break::TABLE, BreakSpot::TABLE],
        }
    };
    stages.into_iter().flat_map(get_tables).copied().collect()
}

#[cfg(test)]
mod tests {
    use Stage::*;

    use super::*;

    fn build_keys(changed: &[Stage], disabled: &[Stage]) -> StageCacheKeys {
        let enabled = Stage::ALL.into_iter().filter(|stage| !disabled.contains(stage));
        let recipes = enabled.map(|stage| (stage, changed.contains(&stage).to_string())).collect();
        StageCacheKeys { recipes, failure_fingerprint: String::new() }
    }

    #[test]
    fn changed_recipe_makes_its_stage_and_its_dependents_stale() {
        let stored = build_keys(&[], &[]).plan_update("", true).fingerprints;
        assert_eq!(build_keys(&[], &[]).plan_update(&stored, true).stale, []);
        assert_eq!(build_keys(&[Tags], &[]).plan_update(&stored, true).stale, [Tags]);
        assert_eq!(build_keys(&[Ocr], &[]).plan_update(&stored, true).stale, [Ocr, Scenes, Tags, Breaks]);
        assert_eq!(build_keys(&[Ocr, Tags], &[]).plan_update(&stored, false).stale, [Tags]);
    }

    #[test]
    fn disabled_stage_keeps_rows_that_are_still_consistent() {
        let stored = build_keys(&[], &[]).plan_update("", true).fingerprints;
        let update = build_keys(&[], &[Speech, Tags]).plan_update(&stored, true);
        assert_eq!((update.stale, update.dropped), (vec![Scenes], vec![Tags]));
        assert_eq!(build_keys(&[], &[]).plan_update(&update.fingerprints, true).stale, [Scenes, Tags]);
    }

    #[test]
    fn every_table_of_a_video_belongs_to_a_stage() {
        let stage_tables = list_tables(Stage::ALL);
        assert!(VideoRows::TABLES.iter().all(|table| *table == Video::TABLE || stage_tables.contains(table)));
    }
}
