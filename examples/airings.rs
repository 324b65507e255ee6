//! Simulates nightly broadcast monitoring on synthetic fingerprints, for `benches/airings.py`.
//!
//! `record LAKE DAY` commits one day of 20 channels. `search LAKE` finds the airings and prints a JSON summary.

#[path = "../tests/integration/broadcast/synthetic.rs"]
mod synthetic;

use adscope::analysis::airings::FingerprintSequence;
use adscope::lake::rows::VideoRows;
use adscope::lake::{Address, LakeWriter};
use anyhow::{Result, bail};
use fastrand::Rng;
use synthetic::{
    SyntheticChannel, commit_known_spots, commit_recordings, generate_fingerprints, run_search, simulate_reencoding,
};

const CHANNEL_COUNT: u64 = 20;
const KNOWN_SPOT_COUNT: u64 = 500;
/// Number of spots without a reference file that air on any one day.
const UNKNOWN_SPOT_COUNT: u64 = 1000;
/// Number of those spots that are replaced each day.
const NEW_SPOTS_PER_DAY: u64 = 50;

fn generate_spot(spot_index: u64) -> FingerprintSequence {
    generate_fingerprints(spot_index, [15, 20, 30, 30][spot_index as usize % 4])
}

/// Generates one day of a channel as one-hour files. About 17% is breaks, which can cross file boundaries.
fn generate_channel_day(channel: u64, day: u64) -> impl Iterator<Item = (String, VideoRows)> {
    let (mut timeline, mut rng) = (SyntheticChannel::default(), Rng::with_seed(day << 32 | channel));
    let (black_hash, slate_hash) = (0, rng.u32(..));
    let generate_still = |hash: u32, tick_count: i32| FingerprintSequence {
        tick_count,
        video_hashes: vec![vec![hash; tick_count as usize]],
        ..FingerprintSequence::default()
    };
    timeline.append_program(&generate_still(slate_hash, 6000));
    while timeline.duration_s() < 86_400.0 {
        timeline.append_program(&generate_fingerprints(rng.u64(..), rng.i32(500..1000)));
        for _ in 0..rng.usize(4..9) {
            let spot_index = match rng.u8(..100) {
                0..40 => rng.u64(..KNOWN_SPOT_COUNT),
                40..98 => KNOWN_SPOT_COUNT + day * NEW_SPOTS_PER_DAY + rng.u64(..UNKNOWN_SPOT_COUNT),
                _ => rng.u64(..),
            };
            timeline.append_advert(&simulate_reencoding(&generate_spot(spot_index), &mut rng));
            timeline.append_advert(&generate_still(black_hash, 2));
        }
    }
    let name = format!("channel{channel:02}");
    (0..24).map(move |hour| {
        let rows = timeline.build_file_rows(&name, 86_400 * day as i64, 3600 * hour, 3600 * (hour + 1));
        (format!("{name}/{day:03}-{hour:02}.ts"), rows)
    })
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["record", lake, day] => {
            let (mut writer, day) = (LakeWriter::open(&Address::parse(lake)?)?, day.parse()?);
            if day == 0 {
                commit_known_spots(
                    &mut writer,
                    (0..KNOWN_SPOT_COUNT).map(|spot_index| (format!("{spot_index:04}.mp4"), generate_spot(spot_index))),
                );
            }
            commit_recordings(&mut writer, (0..CHANNEL_COUNT).flat_map(|channel| generate_channel_day(channel, day)));
            writer.finish(Vec::new())
        }
        ["search", lake] => {
            let thread_count = std::thread::available_parallelism()?.get();
            let summary = run_search(LakeWriter::open(&Address::parse(lake)?)?, &[thread_count]);
            println!("{}", serde_json::to_string(&summary)?);
            Ok(())
        }
        _ => bail!("usage: airings record LAKE DAY | airings search LAKE"),
    }
}
