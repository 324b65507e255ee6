//! The airings search in a real lake, on synthetic fingerprints.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use adscope::analysis::airings::FingerprintSequence;
use adscope::dataflow::airings::{AiringsOptions, AiringsSummary, search_airings};
use adscope::job::Job;
use adscope::lake::rows::{Airing, Break, Spot, VideoRows};
use adscope::lake::table::Row;
use adscope::lake::{Address, LakeWriter, Snapshot};
use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::synthetic::{
    SyntheticChannel, commit_known_spots, commit_recordings, generate_fingerprints, run_search, simulate_reencoding,
};

struct AiringsLakeFixture(tempfile::TempDir);

impl AiringsLakeFixture {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn address(&self) -> Address {
        Address::from_path(self.0.path()).unwrap()
    }

    fn update_and_search_on_workers(
        &self,
        thread_counts: &[usize],
        update_lake: impl FnOnce(&mut LakeWriter),
    ) -> AiringsSummary {
        let mut writer = LakeWriter::open(&self.address()).unwrap();
        update_lake(&mut writer);
        run_search(writer, thread_counts)
    }

    fn update_and_search(&self, update_lake: impl FnOnce(&mut LakeWriter)) -> AiringsSummary {
        self.update_and_search_on_workers(&[1], update_lake)
    }

    fn read_rows<R: Row>(&self) -> Vec<(String, R)> {
        let mut rows: Vec<_> = Snapshot::open(&self.address()).unwrap().scan().map(Result::unwrap).collect();
        rows.sort_by(|left: &(String, R), right| left.0.cmp(&right.0));
        rows
    }

    /// Formats each airing as `video start-end spot version`, in whole seconds. The spot of a repeat is `?`.
    fn format_airings(&self) -> Vec<String> {
        let format_line = |(id, airing): (String, Airing)| {
            let spot = if airing.known { &airing.spot_id } else { "?" };
            format!("{id} {:.0}-{:.0} {spot} {}", airing.start_s, airing.end_s, airing.version)
        };
        self.read_rows().into_iter().map(format_line).collect()
    }

    fn read_spot_ids(&self) -> Vec<String> {
        Snapshot::open(&self.address()).unwrap().scan_runs::<Spot>().map(|row| row.unwrap().1.spot_id).collect()
    }
}

/// Generates a recording for `day`: one minute of program, a break of `adverts`, and another minute of program.
fn generate_recording(day: u64, adverts: &[&FingerprintSequence]) -> (String, VideoRows) {
    let (mut timeline, mut rng) = (SyntheticChannel::default(), Rng::with_seed(day));
    timeline.append_program(&generate_fingerprints(1000 + day, 60));
    adverts.iter().for_each(|advert| timeline.append_advert(&simulate_reencoding(advert, &mut rng)));
    timeline.append_program(&generate_fingerprints(2000 + day, 60));
    (format!("day{day}"), timeline.build_file_rows("one", 86_400 * day as i64, 0, 3600))
}

#[test]
fn only_a_complete_airing_has_version_full() {
    let (lake, spot) = (AiringsLakeFixture::new(), generate_fingerprints(1, 30));
    let mut cut_down = spot.slice(0..60);
    cut_down.append(&spot.slice(210..300));
    let other = generate_fingerprints(2, 30);
    let dubbed = FingerprintSequence { video_hashes: spot.video_hashes.clone(), ..other.clone() };
    let same_music = FingerprintSequence { video_hashes: other.video_hashes, ..spot.clone() };
    lake.update_and_search(|writer| {
        commit_known_spots(writer, [("a".into(), spot.clone())]);
        let versions = [&spot, &spot.slice(0..200), &cut_down, &dubbed, &same_music, &same_music.slice(0..100)];
        commit_recordings(writer, (0..).zip(versions).map(|(day, version)| generate_recording(day, &[version])));
    });
    let expected =
        ["60-90 a full", "60-80 a truncated", "60-75 a cut_down", "60-90 a other_sound", "60-90 a other_picture"];
    assert_eq!(
        lake.format_airings(),
        (0..).zip(expected).map(|(day, line)| format!("day{day} {line}")).collect::<Vec<_>>()
    );
    let rows = lake.read_rows::<Airing>();
    assert!(rows[0].1.score > 0.99 && rows[1..].iter().all(|(_, airing)| airing.score < 0.7), "{rows:?}");
    assert_eq!((rows[1].1.spot_start_s, rows[1].1.spot_end_s.round()), (0.0, 20.0));
}

#[test]
fn closest_spot_version_is_selected_and_consecutive_airings_stay_separate() {
    let (lake, long_spot) = (AiringsLakeFixture::new(), generate_fingerprints(1, 30));
    let (short_spot, dubbed) = (
        long_spot.slice(0..150),
        FingerprintSequence { video_hashes: long_spot.video_hashes.clone(), ..generate_fingerprints(2, 30) },
    );
    lake.update_and_search(|writer| {
        commit_known_spots(
            writer,
            [
                ("dubbed".into(), dubbed.clone()),
                ("long".into(), long_spot.clone()),
                ("short".into(), short_spot.clone()),
            ],
        );
        commit_recordings(writer, [generate_recording(0, &[&short_spot, &short_spot, &long_spot, &dubbed])]);
    });
    let expected = ["60-75 short", "75-90 short", "90-120 long", "120-150 dubbed"];
    assert_eq!(lake.format_airings(), expected.map(|line| format!("day0 {line} full")));
}

#[test]
fn repeat_id_is_stable_until_the_spot_is_known_or_airs_once() {
    let lake = AiringsLakeFixture::new();
    let [spot_a, spot_b, spot_c, spot_d] = [1, 2, 3, 4].map(|seed| generate_fingerprints(seed, 20));
    lake.update_and_search(|writer| commit_recordings(writer, [generate_recording(0, &[&spot_a, &spot_b])]));
    assert_eq!(lake.format_airings(), [""; 0]);

    assert_eq!(
        lake.update_and_search(|writer| commit_recordings(writer, [generate_recording(1, &[&spot_c, &spot_a])]))
            .new_spot_count,
        1
    );
    assert_eq!(lake.format_airings(), ["day0 60-80 ? full", "day1 80-100 ? full"]);
    let id = lake.read_spot_ids().remove(0);

    let third_summary = lake
        .update_and_search(|writer| commit_recordings(writer, [generate_recording(2, &[&spot_a, &spot_d, &spot_b])]));
    assert_eq!((third_summary.searched_recording_count, third_summary.new_spot_count), (1, 1));
    assert_eq!(lake.read_rows::<Airing>().iter().filter(|(_, airing)| airing.spot_id == id).count(), 3);
    assert_eq!(lake.update_and_search(|_| ()).searched_recording_count, 0);

    lake.update_and_search(|writer| commit_known_spots(writer, [("a".into(), spot_a.clone())]));
    let expected =
        ["day0 60-80 a full", "day0 80-100 ? full", "day1 80-100 a full", "day2 60-80 a full", "day2 100-120 ? full"];
    assert_eq!(lake.format_airings(), expected);
    assert!(!lake.read_spot_ids().contains(&id));

    lake.update_and_search(|writer| {
        let mut stager = writer.create_stager();
        stager.remove_video("day2").unwrap();
        writer.commit(vec![stager.flush().unwrap()]).unwrap();
    });
    assert_eq!(lake.format_airings(), ["day0 60-80 a full", "day1 80-100 a full"]);
    assert_eq!(lake.read_spot_ids(), ["a"]);
}

#[test]
fn repeated_program_is_not_a_spot() {
    let lake = AiringsLakeFixture::new();
    let (_, rows) = generate_recording(0, &[]);
    lake.update_and_search(|writer| {
        commit_recordings(writer, [("first".into(), rows.clone()), ("rerun".into(), rows)])
    });
    assert_eq!(lake.format_airings(), [""; 0]);
}

#[test]
fn airings_and_breaks_across_files_are_merged_incrementally() {
    let (spot, mut timeline) = (generate_fingerprints(1, 30), SyntheticChannel::default());
    timeline.append_program(&generate_fingerprints(2, 60));
    timeline.append_advert(&spot);
    timeline.append_advert(&generate_fingerprints(3, 20));
    timeline.append_program(&generate_fingerprints(4, 60));
    for file_boundaries in [vec![0, 61, 170], vec![0, 89, 170], vec![0, 70, 80, 100, 170]] {
        let lake = AiringsLakeFixture::new();
        lake.update_and_search(|writer| commit_known_spots(writer, [("a".into(), spot.clone())]));
        for span in file_boundaries.windows(2) {
            lake.update_and_search(|writer| {
                commit_recordings(
                    writer,
                    [(format!("{:03}", span[0]), timeline.build_file_rows("one", 0, span[0], span[1]))],
                )
            });
        }
        assert_eq!(lake.format_airings(), ["000 60-90 a full"], "{file_boundaries:?}");
        let [(id, ad_break)] = &lake.read_rows::<Break>()[..] else { panic!("{file_boundaries:?}") };
        assert_eq!((id.as_str(), ad_break.start_s, ad_break.end_s), ("000", 60.0, 110.0));
        assert_eq!((ad_break.channel.as_deref(), ad_break.ended_at.unwrap().timestamp()), (Some("one"), 110));

        let last_start_s = file_boundaries[file_boundaries.len() - 2];
        let rows = Snapshot::open(&lake.address())
            .unwrap()
            .load_video(&format!("{last_start_s:03}"), VideoRows::TABLES)
            .unwrap();
        let remaining_breaks = rows.unwrap().clip_breaks_to_file();
        assert_eq!(
            (remaining_breaks.len(), remaining_breaks[0].start_s, remaining_breaks[0].end_s),
            (1, 0.0, f64::from(110 - last_start_s))
        );
    }

    let lake = AiringsLakeFixture::new();
    lake.update_and_search(|writer| {
        commit_known_spots(writer, [("a".into(), spot.clone())]);
        commit_recordings(
            writer,
            [
                ("x".into(), timeline.build_file_rows("one", 0, 0, 75)),
                ("y".into(), timeline.build_file_rows("two", 0, 75, 170)),
            ],
        );
    });
    assert_eq!(lake.format_airings(), ["x 60-75 a truncated", "y 0-15 a truncated"]);
}

#[test]
fn static_frames_produce_few_keys_and_no_airing() {
    let generate_still = |hash: u32, tick_count: i32| {
        let noisy_hashes = (0..tick_count as u32).map(|tick| if hash == 0 { 0 } else { hash ^ (tick % 3) });
        FingerprintSequence {
            tick_count,
            video_hashes: vec![noisy_hashes.collect()],
            audio_hashes: vec![0; tick_count as usize],
            landmarks: Vec::new(),
        }
    };
    let (mut spot, mut timeline) = (generate_fingerprints(1, 20), SyntheticChannel::default());
    for hash in [0, 0x5a5a_1234] {
        assert!(generate_still(hash, 36_000).compute_lookup_keys(|_| true).len() <= 3);
        spot.append(&generate_still(hash, 50));
        timeline.append_advert(&generate_still(hash, 36_000));
    }
    let lake = AiringsLakeFixture::new();
    lake.update_and_search(|writer| {
        commit_known_spots(writer, [("a".into(), spot)]);
        commit_recordings(
            writer,
            (0..3).map(|day| (format!("day{day}"), timeline.build_file_rows("one", 86_400 * day, 0, 7200))),
        );
    });
    assert_eq!(lake.format_airings(), [""; 0]);
}

/// Generates 400 s of two channels in files of 50 s. Spots 0 to 7 air in random order, also across file boundaries.
fn generate_two_channels(day: u64) -> Vec<(String, VideoRows)> {
    let (mut rng, mut files) = (Rng::with_seed(day), Vec::new());
    for channel in ["one", "two"] {
        let mut timeline = SyntheticChannel::default();
        while timeline.duration_s() < 400.0 {
            timeline.append_program(&generate_fingerprints(rng.u64(..), rng.i32(40..90)));
            for _ in 0..3 {
                timeline.append_advert(&simulate_reencoding(&generate_fingerprints(rng.u64(..8), 15), &mut rng));
            }
        }
        for start_s in (0..400).step_by(50) {
            let rows = timeline.build_file_rows(channel, 86_400 * day as i64, start_s, start_s + 50);
            files.push((format!("{channel}/{day}-{start_s:03}"), rows));
        }
    }
    files
}

#[test]
fn rows_do_not_depend_on_worker_or_thread_count() {
    let [expected, results @ ..] = [&[1][..], &[4], &[2, 1, 3]].map(|thread_counts| {
        let lake = AiringsLakeFixture::new();
        let summaries = [0, 1].map(|day| {
            lake.update_and_search_on_workers(thread_counts, |writer| {
                // The spot that becomes known on day 1 replaces a repeat.
                commit_known_spots(writer, (0..=day).map(|seed| (seed.to_string(), generate_fingerprints(seed, 15))));
                commit_recordings(writer, generate_two_channels(day));
            })
        });
        (summaries, lake.read_spot_ids(), lake.read_rows::<Airing>(), lake.read_rows::<Break>())
    });
    let (summaries, _, airings, _) = &expected;
    assert!(summaries[0].new_spot_count >= 3 && summaries[1].searched_recording_count == 32, "{summaries:?}");
    assert!(airings.iter().any(|(_, airing)| airing.known) && airings.iter().any(|(_, airing)| airing.end_s > 51.0));
    assert_eq!(results, [expected.clone(), expected]);
}

/// Searches one stale recording on two workers, of which the second has its own `lake` and stop flag.
/// Returns each worker's result and final stop flag.
fn search_with_second_worker(lake: Option<Address>, is_stopped: bool) -> Vec<(Result<AiringsSummary, String>, bool)> {
    let fixture = AiringsLakeFixture::new();
    let mut writer = LakeWriter::open(&fixture.address()).unwrap();
    commit_recordings(&mut writer, [generate_recording(0, &[])]);
    let (writer, lakes) = (Mutex::new(Some(writer)), [fixture.address(), lake.unwrap_or(fixture.address())]);
    let guards = timely::execute(timely::Config::process(2), move |worker| {
        let mut writer = writer.lock().unwrap().take_if(|_| worker.index() == 0);
        let (job, lake) = (&Job::default(), &lakes[worker.index()]);
        let stop_flag = &Arc::new(AtomicBool::new(is_stopped && worker.index() == 1));
        let options = AiringsOptions { job, lake, spots: None, thread_count: 1, stop_flag };
        let result = search_airings(worker, &options, writer.as_mut()).map_err(|error| format!("{error:#}"));
        (result, stop_flag.load(Ordering::Relaxed))
    });
    guards.unwrap().join().into_iter().map(Result::unwrap).collect()
}

#[test]
fn stop_flag_on_one_worker_stops_all_workers() {
    assert_eq!(search_with_second_worker(None, true), vec![(Ok(AiringsSummary::default()), true); 2]);
}

#[test]
fn error_on_another_worker_is_returned_on_the_lease_holder() {
    let empty_directory = tempfile::tempdir().unwrap();
    let results = search_with_second_worker(Some(Address::from_path(empty_directory.path()).unwrap()), false);
    let message = results[0].0.as_ref().unwrap_err();
    assert!(
        message.starts_with("worker 1: ") && message.contains(empty_directory.path().to_str().unwrap()),
        "{message}"
    );
    assert!(results[1].0.is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn incremental_runs_on_three_workers_equal_one_run_and_ground_truth(
        days in prop::collection::vec(prop::collection::vec(0..5_usize, 0..4), 1..5),
        spots_added_day in 0..4_usize,
    ) {
        let spots: Vec<_> = (0..5).map(|seed| generate_fingerprints(seed, 10 + 5 * seed as i32)).collect();
        let add_spots = |writer: &mut LakeWriter| {
            commit_known_spots(writer, (0..5).map(|index| (index.to_string(), spots[index].clone())));
        };
        let generate_file = |day: usize| {
            generate_recording(day as u64, &days[day].iter().map(|&index| &spots[index]).collect::<Vec<_>>())
        };
        let (incremental_lake, single_run, mut truth) = (AiringsLakeFixture::new(), AiringsLakeFixture::new(), Vec::new());
        for (day, aired_spots) in days.iter().enumerate() {
            incremental_lake.update_and_search_on_workers(&[1, 2, 1], |writer| {
                commit_recordings(writer, [generate_file(day)]);
                if day == spots_added_day % days.len() {
                    add_spots(writer);
                }
            });
            aired_spots.iter().fold(60, |start, spot| {
                truth.push(format!("day{day} {start}-{} {spot} full", start + 10 + 5 * spot));
                start + 10 + 5 * spot
            });
        }
        single_run.update_and_search(|writer| {
            commit_recordings(writer, (0..days.len()).map(generate_file));
            add_spots(writer);
        });
        prop_assert_eq!(incremental_lake.format_airings(), truth);
        prop_assert_eq!(incremental_lake.read_rows::<Airing>(), single_run.read_rows::<Airing>());
        prop_assert_eq!(incremental_lake.read_spot_ids(), single_run.read_spot_ids());
    }
}
