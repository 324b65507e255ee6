//! Progress on standard error: a bar on a terminal, and otherwise a intervalic log line.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::logging;
use adscope::dataflow::index::Progress;

const BAR_STEP_COUNT: u64 = 1000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// The interval between log lines grows from the first value to the second.
const LOG_INTERVAL_RANGE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

#[derive(Default)]
pub struct ProgressDisplay {
    started_at: Option<Instant>,
    last_update: Duration,
    terminal_bar: Option<ProgressBar>,
}

impl ProgressDisplay {
    pub fn update_display(&mut self, progress: &Progress) {
        if self.started_at.is_none() {
            self.start_display(progress);
        }
        let elapsed = self.started_at.get_or_insert_with(Instant::now).elapsed();
        let interval = if self.terminal_bar.is_some() {
            REDRAW_INTERVAL
        } else {
            (elapsed / 10).clamp(LOG_INTERVAL_RANGE.0, LOG_INTERVAL_RANGE.1)
        };
        if elapsed < self.last_update + interval {
            return;
        }
        self.last_update = elapsed;
        let Progress { finished_count, total_count, summary, .. } = progress;
        match &self.terminal_bar {
            Some(bar) => {
                bar.set_position((progress.fraction * BAR_STEP_COUNT as f64) as u64);
                bar.set_message(format_progress(progress, elapsed));
            }
            None if logging::is_json() => {
                tracing::info!(
                    done = finished_count,
                    total = total_count,
                    failed = summary.failed,
                    "{}",
                    format_progress(progress, elapsed)
                )
            }
            None => tracing::info!("{}", format_progress(progress, elapsed)),
        }
    }

    fn start_display(&mut self, Progress { total_count, summary, .. }: &Progress) {
        tracing::info!("{} to do, {} unchanged", format_video_count(*total_count), summary.unchanged);
        if std::io::stderr().is_terminal() && !logging::is_json() && tracing::enabled!(tracing::Level::INFO) {
            let style = ProgressStyle::with_template("{spinner} {bar:24} {wide_msg}").expect("a valid template");
            self.terminal_bar = Some(ProgressBar::new(BAR_STEP_COUNT).with_style(style));
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.terminal_bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn format_progress(
    &Progress { finished_count, total_count, fraction, video_s, score, summary }: &Progress,
    elapsed: Duration,
) -> String {
    let seconds = elapsed.as_secs_f64();
    let parts = [
        Some(format!("{finished_count}/{total_count} videos in {}", format_duration(seconds))),
        (summary.failed > 0).then(|| format!("{} failed", summary.failed)),
        (video_s > 0.0).then(|| format!("{:.1}x real time", video_s / seconds)),
        // The first tasks may be copies or failures, whose times do not predict the rate.
        (fraction > 0.001 && video_s > 0.0 && finished_count < total_count)
            .then(|| format!("{} left", format_duration(seconds * (1.0 - fraction) / fraction))),
        score.map(|score| score.to_string()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// `1 video`, `2 videos`.
pub fn format_video_count(count: usize) -> String {
    format!("{count} video{}", if count == 1 { "" } else { "s" })
}

/// A duration in at most two units.
pub fn format_duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        rounded_s @ 10..120 => format!("{rounded_s} s"),
        rounded_s @ 120..3600 => format!("{} min {} s", rounded_s / 60, rounded_s % 60),
        rounded_s => format!("{} h {} min", rounded_s / 3600, rounded_s / 60 % 60),
    }
}
