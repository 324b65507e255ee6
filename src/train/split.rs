//! Splits videos into disjoint training, validation and test partitions.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::formats::parsing::TableReader;

const VALIDATION_FRACTION: f64 = 0.1;
const VIDEO_COLUMN_NAMES: &[&str] = &["video_id", "video", "file", "filename", "file_name", "id"];
const PARTITION_COLUMN_NAMES: &[&str] = &["part", "split", "set", "subset"];

/// The sorted video ids of each partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DatasetSplit {
    /// Used to fit the weights.
    pub train: Vec<String>,
    /// Used to select the best weights and the threshold.
    pub validation: Vec<String>,
    /// Used only for the final evaluation.
    pub test: Vec<String>,
}

impl DatasetSplit {
    /// Splits `videos` according to `file`. If it lists no validation videos, `seed` selects 10% of the training videos.
    pub fn new(videos: &[String], file: Option<&Path>, seed: u64) -> Result<Self> {
        let mut split = match file {
            Some(file) => Self::read_file(videos, file)?,
            None => Self { train: videos.to_vec(), ..Self::default() },
        };
        if split.validation.is_empty() && split.train.len() > 1 {
            // Ordering by hash keeps most videos in the same partition when the corpus grows.
            split.train.sort_by_cached_key(|id| *blake3::hash(format!("{seed} {id}").as_bytes()).as_bytes());
            let validation_count = (split.train.len() as f64 * VALIDATION_FRACTION).round().max(1.0) as usize;
            split.validation = split.train.drain(..validation_count).collect();
        }
        [&mut split.train, &mut split.validation, &mut split.test].into_iter().for_each(|partition| partition.sort());
        Ok(split)
    }

    fn read_file(videos: &[String], file: &Path) -> Result<Self> {
        let mut reader = TableReader::open(file, PARTITION_COLUMN_NAMES)?;
        let (video_column, partition_column) =
            (reader.require_column(VIDEO_COLUMN_NAMES)?, reader.require_column(PARTITION_COLUMN_NAMES)?);
        let known_ids: HashSet<_> = videos.iter().map(String::as_str).collect();
        let (mut partitions, mut unknown_ids) = (BTreeMap::new(), Vec::new());
        while let Some(row) = reader.next_row()? {
            let (id, name) = (row.require_text(video_column)?, row.require_text(partition_column)?);
            let partition_index = match name.to_lowercase().as_str() {
                "train" | "training" => 0,
                "validation" | "val" | "valid" | "dev" => 1,
                "test" | "testing" => 2,
                _ => {
                    return Err(
                        row.create_error(partition_column, format!("is `{name}`, not train, validation or test"))
                    );
                }
            };
            if !known_ids.contains(id) {
                unknown_ids.push(format!("`{id}` at {}", row.format_location()));
            } else if *partitions.entry(id.to_owned()).or_insert(partition_index) != partition_index {
                return Err(row.create_error(video_column, format!("assigns `{id}` to a second partition")));
            }
        }
        let example = unknown_ids.first().map_or(String::new(), |first| format!(", such as {first}"));
        ensure!(
            !partitions.is_empty(),
            "{} lists no annotated video of the lake; it lists {} other videos{example}",
            file.display(),
            unknown_ids.len()
        );
        if !unknown_ids.is_empty() {
            tracing::warn!("{} videos of the split are not annotated or not in the lake{example}", unknown_ids.len());
        }
        if partitions.len() < videos.len() {
            tracing::warn!(
                "{} annotated videos are not in {} and are skipped",
                videos.len() - partitions.len(),
                file.display()
            );
        }
        let [train, validation, test] = [0, 1, 2].map(|requested| {
            partitions
                .iter()
                .filter(|(_, partition_index)| **partition_index == requested)
                .map(|(id, _)| id.clone())
                .collect()
        });
        Ok(Self { train, validation, test })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_video_ids(video_count: usize) -> Vec<String> {
        (0..video_count).map(|index| format!("v{index:03}.mp4")).collect()
    }

    fn parse_split(text: &str) -> Result<DatasetSplit> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        DatasetSplit::new(&generate_video_ids(4), Some(file.path()), 0)
    }

    #[test]
    fn default_split_holds_out_ten_percent_by_seed() {
        let split_with_seed = |seed| DatasetSplit::new(&generate_video_ids(200), None, seed).unwrap();
        let DatasetSplit { train, validation, test } = split_with_seed(1);
        assert_eq!((train.len(), validation.len(), test.len()), (180, 20, 0));
        assert!(validation.iter().all(|id| !train.contains(id)));
        assert_eq!(split_with_seed(1), split_with_seed(1));
        assert_ne!(split_with_seed(1), split_with_seed(2));
    }

    #[test]
    fn equivalent_split_files_parse_equally() {
        let expected =
            parse_split("video_id,part\nv000.mp4,train\nv001.mp4,validation\nv002.mp4,test\nv003.mp4,train\n").unwrap();
        assert_eq!(
            (expected.train.len(), &expected.validation[0][..], &expected.test[0][..]),
            (2, "v001.mp4", "v002.mp4")
        );
        let variant =
            "Our split\r\n\r\nSplit;File\r\nTRAIN;v003.mp4\r\nVal; v001.mp4\r\nTest;v002.mp4\r\ntrain;v000.mp4";
        assert_eq!(parse_split(variant).unwrap(), expected);
    }

    #[test]
    fn invalid_split_file_is_rejected() {
        for (text, message) in [
            (
                "video_id,part\nv000.mp4,train\nv000.mp4,test\n",
                "line 3: `video_id` assigns `v000.mp4` to a second partition",
            ),
            ("video_id,part\nv000.mp4,holdout\n", "line 2: `part` is `holdout`, not train, validation or test"),
            (
                "video_id,part\nv000,train\n",
                "lists no annotated video of the lake; it lists 1 other videos, such as `v000`",
            ),
        ] {
            let error = format!("{:#}", parse_split(text).unwrap_err());
            assert!(error.contains(message), "{error}");
        }
    }
}
