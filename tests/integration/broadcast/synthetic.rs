//! Synthetic fingerprints with known ground truth, for the tests and for `examples/airings.rs`.

use adscope::analysis::airings::FingerprintSequence;
use adscope::dataflow::airings::{self, AiringsOptions, AiringsSummary};
use adscope::job::Job;
use adscope::lake::LakeWriter;
use adscope::lake::rows::{Break, BreakSpot, Fingerprint, Spot, Video, VideoRows};
use adscope::lake::table::Row;
use chrono::{DateTime, TimeDelta};
use fastrand::Rng;

/// Generates shots of 1 to 5 s with drifting hashes, non-repeating audio, and one landmark per 0.6 s on average.
pub fn generate_fingerprints(seed: u64, duration_s: i32) -> FingerprintSequence {
    let (mut rng, tick_count) = (Rng::with_seed(seed), 10 * duration_s);
    let mut video_hashes = Vec::new();
    while video_hashes.len() < tick_count as usize {
        let mut hash = rng.u32(..);
        video_hashes.extend((0..rng.usize(10..50)).map(|_| {
            hash ^= u32::from(rng.bool()) << rng.u32(..32);
            hash
        }));
    }
    video_hashes.truncate(tick_count as usize);
    let audio_hashes = (0..tick_count).map(|_| rng.u32(..)).collect();
    let landmarks = (0..tick_count / 6).map(|index| (30 * index + rng.i32(0..15), rng.u32(..))).collect();
    FingerprintSequence { tick_count, video_hashes: vec![video_hashes], audio_hashes, landmarks }
}

/// Flips a few random bits of each hash, as re-encoding does.
pub fn simulate_reencoding(fingerprints: &FingerprintSequence, rng: &mut Rng) -> FingerprintSequence {
    let mut fingerprints = fingerprints.clone();
    let mut flip_bits =
        |hash: &mut u32, max_flip_count: u32| (0..rng.u32(..=max_flip_count)).for_each(|_| *hash ^= 1 << rng.u32(..32));
    fingerprints.video_hashes[0].iter_mut().for_each(|hash| flip_bits(hash, 2));
    fingerprints.audio_hashes.iter_mut().for_each(|hash| flip_bits(hash, 6));
    fingerprints.landmarks.iter_mut().for_each(|(_, hash)| flip_bits(hash, 2));
    fingerprints
}

/// The timeline of one channel, built by appending programs and adverts.
#[derive(Default)]
pub struct SyntheticChannel {
    fingerprints: FingerprintSequence,
    breaks: Vec<(f64, f64)>,
}

impl SyntheticChannel {
    pub fn duration_s(&self) -> f64 {
        f64::from(self.fingerprints.tick_count) / 10.0
    }

    pub fn append_program(&mut self, fingerprints: &FingerprintSequence) {
        self.fingerprints.append(fingerprints);
    }

    pub fn append_advert(&mut self, fingerprints: &FingerprintSequence) {
        let start_s = self.duration_s();
        let start_s = self.breaks.pop_if(|last| last.1 == start_s).map_or(start_s, |last| last.0);
        self.fingerprints.append(fingerprints);
        self.breaks.push((start_s, self.duration_s()));
    }

    /// Returns the rows of a file with the seconds `start..end` of a timeline that starts at Unix time `epoch_s`.
    pub fn build_file_rows(&self, channel: &str, epoch_s: i64, start: i32, end: i32) -> VideoRows {
        let fingerprints = self.fingerprints.slice(10 * start..self.fingerprints.tick_count.min(10 * end));
        let (spot, file_start_s) = (fingerprints.to_spot(), f64::from(start));
        let video = Video {
            uri: format!("{channel}/{start}"),
            status: "ok".into(),
            duration_s: spot.duration_s,
            channel: Some(channel.into()),
            recorded_at: Some(DateTime::UNIX_EPOCH + TimeDelta::seconds(epoch_s + i64::from(start))),
            ..Video::default()
        };
        let spans = self
            .breaks
            .iter()
            .map(|span| ((span.0 - file_start_s).max(0.0), (span.1 - file_start_s).min(video.duration_s)));
        let break_spots: Vec<_> = (0..)
            .zip(spans.filter(|(start_s, end_s)| start_s < end_s))
            .map(|(break_number, (start_s, end_s))| BreakSpot {
                start_s,
                end_s,
                break_number,
                score: 1.0,
                boundary_score: 1.0,
                ..BreakSpot::default()
            })
            .collect();
        let (picture, sound, landmarks) = (spot.picture, spot.sound, spot.landmarks);
        VideoRows {
            fingerprints: vec![Fingerprint { start_s: 0.0, end_s: video.duration_s, picture, sound, landmarks }],
            breaks: Break::from_spots(&break_spots)
                .into_iter()
                .map(|ad_break| ad_break.with_channel_times(&video))
                .collect(),
            break_spots,
            video,
            ..VideoRows::default()
        }
    }
}

/// Commits recordings as `adscope index` would.
pub fn commit_recordings(writer: &mut LakeWriter, files: impl IntoIterator<Item = (String, VideoRows)>) {
    let mut stager = writer.create_stager();
    for (id, rows) in files {
        stager.replace_video(&id, &rows, &[Video::TABLE, Fingerprint::TABLE, Break::TABLE, BreakSpot::TABLE]).unwrap();
    }
    writer.commit(vec![stager.flush().unwrap()]).unwrap();
}

/// Replaces all known spots with `spots`, and keeps the discovered repeats.
pub fn commit_known_spots(writer: &mut LakeWriter, spots: impl IntoIterator<Item = (String, FingerprintSequence)>) {
    let known =
        spots.into_iter().map(|(spot_id, fingerprints)| Spot { spot_id, known: true, ..fingerprints.to_spot() });
    let repeats = writer.snapshot().scan_runs::<Spot>().map(|row| row.unwrap().1).filter(|spot| !spot.known);
    let mut stager = writer.create_stager();
    stager.replace_all(&known.chain(repeats).collect::<Vec<_>>()).unwrap();
    writer.commit(vec![stager.flush().unwrap()]).unwrap();
}

/// Runs the search on one timely worker for each of `thread_counts`, and finishes the run.
pub fn run_search(writer: LakeWriter, thread_counts: &[usize]) -> AiringsSummary {
    let (lake, thread_counts) = (writer.snapshot().root().clone(), thread_counts.to_vec());
    let writer = std::sync::Mutex::new(Some(writer));
    let summaries = timely::execute(timely::Config::process(thread_counts.len()), move |worker| {
        let mut writer = writer.lock().unwrap().take_if(|_| worker.index() == 0);
        let (job, stop_flag, thread_count) = (Job::default(), Default::default(), thread_counts[worker.index()]);
        let options = AiringsOptions { job: &job, lake: &lake, spots: None, thread_count, stop_flag: &stop_flag };
        let summary = airings::search_airings(worker, &options, writer.as_mut()).unwrap();
        writer.into_iter().for_each(|writer| writer.finish(Vec::new()).unwrap());
        summary
    });
    summaries.unwrap().join().remove(0).unwrap()
}
