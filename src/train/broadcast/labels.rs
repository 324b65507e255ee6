//! Ground truth for advert detection, and the metrics of predictions against it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use super::edl;
use crate::lake::Address;
use crate::train::split::DatasetSplit;

/// Sources of labeled videos: corpora for Ad-Net, lakes for the detector.
#[derive(Clone, Debug)]
pub struct LabeledSources {
    /// Videos that are entirely advertising.
    pub adverts: Vec<Address>,
    /// Videos without advertising.
    pub programmes: Vec<Address>,
    /// Recordings whose breaks are listed in EDL files.
    pub recordings: Vec<Address>,
    /// The directory of the EDL files. By default each is next to its recording.
    pub edl_directory: Option<PathBuf>,
}

/// How the videos of a source are labeled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceKind {
    Advert,
    Programme,
    Recording,
}

impl LabeledSources {
    pub(super) fn iter(&self) -> impl Iterator<Item = (SourceKind, &Address)> {
        let kinds = [
            (SourceKind::Advert, &self.adverts),
            (SourceKind::Programme, &self.programmes),
            (SourceKind::Recording, &self.recordings),
        ];
        kinds.into_iter().flat_map(|(kind, sources)| sources.iter().map(move |source| (kind, source)))
    }

    /// Returns the advertising time ranges of a video. `uri` is its location at indexing time.
    pub(super) fn read_breaks(&self, kind: SourceKind, id: &str, uri: &str, fps: f64) -> Result<Vec<(f64, f64)>> {
        match kind {
            SourceKind::Advert => Ok(vec![(0.0, f64::INFINITY)]),
            SourceKind::Programme => Ok(Vec::new()),
            SourceKind::Recording => {
                let video = self.edl_directory.as_ref().map_or(PathBuf::from(uri), |directory| directory.join(id));
                let candidates =
                    [video.with_extension("edl"), video.with_added_extension("edl"), video.with_extension("EDL")];
                let describe_missing_file = || {
                    format!(
                        "{id} has no {}; create an empty file for a recording without breaks",
                        candidates[0].display()
                    )
                };
                edl::read_breaks(
                    candidates.iter().find(|path| path.is_file()).with_context(describe_missing_file)?,
                    fps,
                )
            }
        }
    }
}

/// Whether `time_s` lies in one of `breaks`.
pub fn is_advert(breaks: &[(f64, f64)], time_s: f64) -> bool {
    breaks.iter().any(|&(start_s, end_s)| (start_s..end_s).contains(&time_s))
}

/// Partition names, by partition index.
pub const PARTITION_NAMES: [&str; 3] = ["train", "validation", "test"];

/// Returns the partition index of each video, as given by `file`. Without a file, 10% of each kind are for validation.
pub fn assign_partitions(videos: &[(SourceKind, &str)], file: Option<&Path>, seed: u64) -> Result<Vec<Option<usize>>> {
    let split_kind = |kind: SourceKind| {
        let ids = videos.iter().filter(|video| file.is_some() || video.0 == kind).map(|video| video.1.to_owned());
        DatasetSplit::new(&Vec::from_iter(BTreeSet::from_iter(ids)), file, seed)
    };
    let get_stratum = |kind: SourceKind| if file.is_some() { SourceKind::Advert } else { kind };
    let kinds: BTreeSet<SourceKind> = videos.iter().map(|video| get_stratum(video.0)).collect();
    let splits = kinds.into_iter().map(|kind| Ok((kind, split_kind(kind)?))).collect::<Result<BTreeMap<_, _>>>()?;
    let find_partition = |&(kind, id): &(SourceKind, &str)| {
        let DatasetSplit { train, validation, test } = &splits[&get_stratum(kind)];
        [train, validation, test].iter().position(|ids| ids.binary_search_by(|other| other.as_str().cmp(id)).is_ok())
    };
    Ok(videos.iter().map(find_partition).collect())
}

/// Shot counts or seconds, indexed by true class and then by predicted class.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConfusionMatrix([[f64; 2]; 2]);

/// Binary classification metrics, with advertising as the positive class. An undefined metric is NaN (null in JSON).
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DetectionMetrics {
    /// Number of shots or seconds evaluated.
    pub count: f64,
    /// Fraction classified correctly.
    pub accuracy: f64,
    /// Fraction of predicted advertising that is advertising.
    pub precision: f64,
    /// Fraction of advertising that is predicted as such.
    pub recall: f64,
}

impl ConfusionMatrix {
    /// Mean accuracy over the classes that occur.
    pub fn balanced_accuracy(&self) -> f64 {
        let accuracies = [0, 1].map(|truth| self.0[truth][truth] / self.0[truth].iter().sum::<f64>());
        let accuracies = accuracies.iter().filter(|accuracy| accuracy.is_finite());
        accuracies.clone().sum::<f64>() / accuracies.count() as f64
    }

    pub fn add(&mut self, truth: bool, prediction: bool, weight: f64) {
        self.0[usize::from(truth)][usize::from(prediction)] += weight;
    }

    pub fn compute_metrics(&self) -> DetectionMetrics {
        let [[true_negatives, false_positives], [false_negatives, true_positives]] = self.0;
        let count = true_negatives + false_positives + false_negatives + true_positives;
        DetectionMetrics {
            count,
            accuracy: (true_negatives + true_positives) / count,
            precision: true_positives / (true_positives + false_positives),
            recall: true_positives / (true_positives + false_negatives),
        }
    }
}

impl DetectionMetrics {
    pub(super) fn named_values(&self) -> BTreeMap<String, f64> {
        let metrics = [("precision", self.precision), ("recall", self.recall)];
        metrics.into_iter().filter(|(_, value)| value.is_finite()).map(|(name, value)| (name.into(), value)).collect()
    }
}
