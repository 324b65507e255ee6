//! Model-based test: after any sequence of edits, commits and runs, the lake equals an in-memory reference.

use std::collections::BTreeMap;

use adscope::lake::rows::{Airing, Change, Frame, Run, Shot, Spot, Tag, VideoRows};
use adscope::lake::table::Row;
use adscope::lake::{Address, LakeOptions, LakeWriter, Snapshot, StagedChanges, Stager};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::direct_reader;
use super::fixtures::{TABLES, create_temp_lake_address, create_zero_retention_options, generate_video_rows};

#[derive(Clone, Debug)]
enum LakeOperation {
    Index { video: u8, seed: u64, count: usize },
    Retag { video: u8, seed: u64, count: usize },
    ReplaceAirings { video: u8, count: usize },
    Remove { video: u8 },
    ReplaceSpots { count: usize },
    ReplaceRun { seed: u64 },
    Attach { seed: Option<u8> },
    Flush,
    Commit,
    Finish,
    Abort,
}

fn generate_operation() -> impl Strategy<Value = LakeOperation> {
    let (video, seed, row_count) = (0..12u8, 0..1000u64, 0..9usize);
    prop_oneof![
        12 => (video.clone(), seed.clone(), row_count.clone()).prop_map(|(video, seed, row_count)| LakeOperation::Index { video, seed, count: row_count }),
        3 => (video.clone(), seed.clone(), row_count.clone()).prop_map(|(video, seed, row_count)| LakeOperation::Retag { video, seed, count: row_count }),
        2 => (video.clone(), 0..3usize).prop_map(|(video, row_count)| LakeOperation::ReplaceAirings { video, count: row_count }),
        3 => video.prop_map(|video| LakeOperation::Remove { video }),
        1 => (0..3usize).prop_map(|row_count| LakeOperation::ReplaceSpots { count: row_count }),
        2 => seed.prop_map(|seed| LakeOperation::ReplaceRun { seed }),
        1 => any::<Option<u8>>().prop_map(|seed| LakeOperation::Attach { seed }),
        5 => Just(LakeOperation::Flush),
        4 => Just(LakeOperation::Commit),
        2 => Just(LakeOperation::Finish),
        1 => Just(LakeOperation::Abort),
    ]
}

#[derive(Clone, Default)]
struct ReferenceLake {
    videos: BTreeMap<String, VideoRows>,
    airings: BTreeMap<String, Vec<Airing>>,
    spots: Vec<Spot>,
    runs: BTreeMap<String, Vec<Run>>,
    attachment: Option<u8>,
}

impl ReferenceLake {
    fn apply_operation(&mut self, operation: &LakeOperation, stager: &mut Stager, run_id: &str) -> anyhow::Result<()> {
        let format_video_id = |video: &u8| format!("ads/{video}.mp4");
        match operation {
            LakeOperation::Index { video, seed, count: row_count } => {
                let new = generate_video_rows(&format_video_id(video), *seed, *row_count);
                stager.replace_video(&format_video_id(video), &new, TABLES)?;
                self.videos.insert(format_video_id(video), new);
            }
            LakeOperation::Retag { video, seed, count: row_count }
                if self.videos.contains_key(&format_video_id(video)) =>
            {
                let tags = generate_video_rows("", *seed, *row_count).tags;
                stager.replace_rows(&format_video_id(video), &tags)?;
                self.videos.get_mut(&format_video_id(video)).unwrap().tags = tags;
            }
            LakeOperation::ReplaceAirings { video, count: row_count }
                if self.videos.contains_key(&format_video_id(video)) =>
            {
                let airings = vec![Airing { spot_id: run_id.into(), ..Airing::default() }; *row_count];
                stager.replace_rows(&format_video_id(video), &airings)?;
                self.airings.insert(format_video_id(video), airings);
                self.airings.retain(|_, airings| !airings.is_empty());
            }
            LakeOperation::Remove { video } => {
                stager.remove_video(&format_video_id(video))?;
                self.videos.remove(&format_video_id(video));
                self.airings.remove(&format_video_id(video));
            }
            LakeOperation::ReplaceSpots { count: row_count } => {
                self.spots = vec![Spot::default(); *row_count];
                self.spots.iter_mut().for_each(|spot| spot.spot_id = run_id.into());
                stager.replace_all(&self.spots)?;
            }
            LakeOperation::ReplaceRun { seed } => {
                let run_rows = self.runs.entry(run_id.into()).or_insert(vec![Run::default()]);
                run_rows[0].status = seed.to_string();
                stager.replace_run(run_rows)?;
            }
            LakeOperation::Attach { seed } => {
                self.attachment = *seed;
                match seed {
                    Some(seed) => stager.add_attachment("state", &mut &[*seed][..])?,
                    None => stager.remove_attachment("state"),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn assert_matches(&self, root: &Address) {
        let videos = Vec::from_iter(self.videos.values().cloned());
        assert_eq!(direct_reader::read_published_videos(root), videos);
        assert_eq!(direct_reader::read_committed_videos(root), videos);
        assert_eq!(direct_reader::read_rows_by_video::<Airing>(root), self.airings);
        assert_eq!(
            direct_reader::read_grouped_rows::<Run>(&direct_reader::list_files(root, Run::TABLE), "run_id"),
            self.runs
        );
        let snapshot = Snapshot::open(root).unwrap();
        assert_eq!(Vec::from_iter(snapshot.scan_runs::<Spot>().map(|row| row.unwrap().1)), self.spots);
        assert_eq!(snapshot.attachment("state").map(|file| file.get().unwrap()[0]), self.attachment);
    }
}

/// Loads one table run by run, from `changes` and the `new_files` of each run's manifest.
fn replay_changes<R: Row>(root: &Address, run_ids: &[String]) -> BTreeMap<String, Vec<R>> {
    let changes = direct_reader::read_batches(&direct_reader::list_files(root, Change::TABLE));
    let mut loaded = BTreeMap::new();
    for run_id in run_ids {
        for batch in &changes {
            let [videos, runs, tables] = ["video_id", "run_id", "changed_tables"]
                .map(|column| adscope::lake::table::read_column::<String>(batch, column).unwrap());
            for ((video, run), tables) in videos.iter().zip(runs).zip(tables) {
                if run == *run_id && tables.split(',').any(|table| table == R::TABLE) {
                    loaded.remove(video);
                }
            }
        }
        let files = direct_reader::list_new_files(root, &direct_reader::read_run_manifest(root, run_id), R::TABLE);
        for (video, rows) in direct_reader::read_grouped_rows::<R>(&files, "video_id") {
            assert!(loaded.insert(video, rows).is_none(), "run {run_id} loads a video that it did not change");
        }
    }
    loaded
}

fn assert_changes(root: &Address, run_id: &str, before: &ReferenceLake, after: &ReferenceLake) {
    let files = direct_reader::list_new_files(root, &direct_reader::read_run_manifest(root, run_id), Change::TABLE);
    let change_rows = direct_reader::read_grouped_rows::<Change>(&files, "video_id");
    for id in before.videos.keys().chain(after.videos.keys()) {
        let expected = match (before.videos.get(id), after.videos.get(id)) {
            (None, _) => "added",
            (_, None) => "removed",
            (old, new) if old == new && !change_rows.contains_key(id) => continue,
            _ => "replaced",
        };
        assert_eq!(Vec::from_iter(change_rows[id].iter().map(|row| &row.change)), [expected], "{id}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn lake_matches_the_reference_model(operations in prop::collection::vec(generate_operation(), 20..120), file_bytes in 2_000..200_000u64) {
        let (_directory, root) = create_temp_lake_address();
        let run_retention = LakeOptions::default().run_retention;
        let options = LakeOptions { min_file_bytes: file_bytes, max_file_bytes: file_bytes, run_retention, ..create_zero_retention_options() };
        let (mut committed, mut run_ids) = (ReferenceLake::default(), Vec::new());
        for operations in operations.split_inclusive(|operation| matches!(operation, LakeOperation::Finish | LakeOperation::Abort)) {
            let mut writer = LakeWriter::open_with_options(&root, options.clone()).unwrap();
            let (run_id, before, mut model) = (writer.run_id().to_owned(), committed.clone(), committed.clone());
            let (mut stager, mut staged) = (writer.create_stager(), Vec::<StagedChanges>::new());
            for operation in operations {
                model.apply_operation(operation, &mut stager, &run_id).unwrap();
                if matches!(operation, LakeOperation::Flush | LakeOperation::Commit | LakeOperation::Finish) {
                    let serialized = bincode::serialize(&stager.flush().unwrap()).unwrap();
                    staged.push(bincode::deserialize(&serialized).unwrap());
                }
                if matches!(operation, LakeOperation::Commit) {
                    writer.commit(std::mem::take(&mut staged)).unwrap();
                    committed = model.clone();
                    committed.assert_matches(&root);
                }
            }
            if matches!(operations.last(), Some(LakeOperation::Finish)) {
                writer.finish(staged).unwrap();
                committed = model;
            }
            committed.assert_matches(&root);
            assert_changes(&root, &run_id, &before, &committed);
            run_ids.push(run_id);
        }
        prop_assert!(run_ids.is_sorted());
        prop_assert_eq!(replay_changes::<Shot>(&root, &run_ids), direct_reader::read_rows_by_video(&root));
        prop_assert_eq!(replay_changes::<Frame>(&root, &run_ids), direct_reader::read_rows_by_video(&root));
        prop_assert_eq!(replay_changes::<Tag>(&root, &run_ids), direct_reader::read_rows_by_video(&root));
        prop_assert_eq!(replay_changes::<Airing>(&root, &run_ids), committed.airings);
    }
}
