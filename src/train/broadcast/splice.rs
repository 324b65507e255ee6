//! Splices the stored rows of adverts and programmes into synthetic recordings, whose splice points are known.

use fastrand::Rng;

use crate::analysis::breaks::SignalSeries;
use crate::lake::rows::{Frame, Shot, Signal, TICKS_PER_S, TextLine, VideoRows};

/// Minimum duration of a programme segment, and maximum duration of one excerpt in it, in seconds.
const PROGRAMME_SEGMENT_S: f64 = 60.0;
const BLACK_CLIP_S: f64 = 0.2;

/// A video's rows with their ground truth.
#[derive(Default)]
pub struct LabeledRecording {
    pub rows: VideoRows,
    pub breaks: Vec<(f64, f64)>,
    /// Times at which two clips meet; `None` for a real recording.
    pub splice_times: Option<Vec<f64>>,
}

impl LabeledRecording {
    /// Appends `clip` from `clip_start_s` to `clip_end_s`, both rounded to signal ticks.
    fn append_clip(&mut self, clip: &VideoRows, (clip_start_s, clip_end_s): (f64, f64)) {
        let ticks = (clip_start_s * TICKS_PER_S).round() as usize..((clip_end_s * TICKS_PER_S).round() as usize).max(1);
        let [clip_start_s, clip_end_s] = [ticks.start, ticks.end].map(|tick| tick as f64 / TICKS_PER_S);
        let (start_s, rows) = (self.rows.video.duration_s, &mut self.rows);
        let map_time = |time_s: f64| start_s + time_s.clamp(clip_start_s, clip_end_s) - clip_start_s;
        let shots = clip.shots.iter().map(|shot| Shot {
            start_s: map_time(shot.start_s),
            end_s: map_time(shot.end_s),
            ..shot.clone()
        });
        rows.shots.extend(shots.filter(|shot| shot.start_s < shot.end_s));
        let frames = clip.frames.iter().filter(|frame| (clip_start_s..clip_end_s).contains(&frame.time_s));
        rows.frames.extend(frames.map(|frame| Frame { time_s: map_time(frame.time_s), ..frame.clone() }));
        let lines = clip.ocr.iter().map(|line| TextLine {
            start_s: map_time(line.start_s),
            end_s: map_time(line.end_s),
            ..line.clone()
        });
        rows.ocr.extend(lines.filter(|line| line.start_s < line.end_s));
        rows.signals.push(Signal {
            start_s,
            end_s: map_time(clip_end_s),
            ..SignalSeries::from_rows(&clip.signals).slice_ticks(ticks)
        });
        rows.video.duration_s = map_time(clip_end_s);
        rows.shots.last_mut().into_iter().for_each(|shot| shot.end_s = rows.video.duration_s);
        self.splice_times.get_or_insert_default().push(rows.video.duration_s);
    }

    fn append_programme(&mut self, programmes: &[&VideoRows], rng: &mut Rng, programme_index: &mut usize) {
        let end_s = self.rows.video.duration_s + PROGRAMME_SEGMENT_S;
        while self.rows.video.duration_s < end_s {
            let clip = programmes[*programme_index % programmes.len()];
            let clip_start_s = (clip.video.duration_s - PROGRAMME_SEGMENT_S).max(0.0) * rng.f64();
            self.append_clip(clip, (clip_start_s, clip.video.duration_s.min(clip_start_s + PROGRAMME_SEGMENT_S)));
            *programme_index += 1;
        }
    }
}

fn create_black_clip() -> VideoRows {
    let (highlight, silence) = (vec![0; 2], vec![-90; 2]);
    let signal =
        Signal { end_s: BLACK_CLIP_S, highlight, loudness: silence.clone(), quietest: silence, ..Signal::default() };
    let shot = Shot { start_s: 0.0, end_s: BLACK_CLIP_S, transition: "cut".into() };
    VideoRows { shots: vec![shot], signals: vec![signal], ..VideoRows::default() }
}

/// Generates recordings of one break between two programme segments. Each advert airs `airing_count` times in total,
/// and every third recording has black frames between its clips.
pub fn splice_recordings<'a>(
    adverts: &[&'a VideoRows],
    programmes: &[&'a VideoRows],
    airing_count: usize,
    seed: u64,
) -> impl Iterator<Item = LabeledRecording> + use<'a> {
    let (mut rng, mut breaks) = (Rng::with_seed(seed), Vec::new());
    let (mut adverts, mut programmes) = (adverts.to_vec(), programmes.to_vec());
    for _ in 0..if programmes.is_empty() { 0 } else { airing_count } {
        rng.shuffle(&mut adverts);
        breaks.extend(adverts.chunks(3).map(<[_]>::to_vec));
    }
    breaks.into_iter().enumerate().map(move |(break_index, spots)| {
        let (mut recording, mut programme_index, black) =
            (LabeledRecording::default(), 0, (break_index % 3 == 0).then(create_black_clip));
        rng.shuffle(&mut programmes);
        recording.append_programme(&programmes, &mut rng, &mut programme_index);
        let start_s = recording.rows.video.duration_s;
        for spot in spots {
            black.iter().for_each(|black| recording.append_clip(black, (0.0, BLACK_CLIP_S)));
            recording.append_clip(spot, (0.0, spot.video.duration_s));
        }
        black.iter().for_each(|black| recording.append_clip(black, (0.0, BLACK_CLIP_S)));
        recording.breaks.push((start_s, recording.rows.video.duration_s));
        recording.append_programme(&programmes, &mut rng, &mut programme_index);
        recording
    })
}
