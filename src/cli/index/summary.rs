//! What `adscope index` prints when it ends.

use std::fmt::Write;

use anyhow::Result;

use super::progress::{format_duration, format_video_count};
use crate::{eval, logging, output};
use adscope::dataflow::index::{PlanReason, RunStatus, RunSummary};
use adscope::lake::Address;
use adscope::metrics::EvaluationReport;

/// The summary goes to standard error with the progress. Standard output has only JSON or a dry run's plan.
pub fn print_summary(
    summary: &RunSummary,
    score: Option<&EvaluationReport>,
    lake: &Address,
    as_json: bool,
) -> Result<()> {
    for (spot, error) in &summary.airings.failed_spots {
        tracing::warn!("the spot {spot} failed: {error}");
    }
    score.into_iter().for_each(eval::warn_about_unmatched);
    let is_plan = summary.status == RunStatus::Planned;
    if !is_plan {
        let text = format_summary(summary, score, lake)?;
        match logging::is_json() {
            true => tracing::info!(
                summary.indexed,
                summary.unchanged,
                summary.removed,
                summary.failed,
                summary.backlog,
                "{text}"
            ),
            false => tracing::info!("{text}"),
        }
    }
    let text = match as_json {
        true => {
            let mut object = serde_json::to_value(summary)?;
            object["score"] = serde_json::to_value(score.map(|score| score.scores))?;
            format!("{object}\n")
        }
        false if is_plan => format_plan(summary)?,
        false => return Ok(()),
    };
    output::write_stdout(text.as_bytes())
}

/// `2 copies, 1 failed`: the counts that are not zero.
fn format_nonzero_counts(counts: &[(usize, &str)]) -> String {
    let parts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}"));
    parts.collect::<Vec<_>>().join(", ")
}

fn format_summary(summary: &RunSummary, score: Option<&EvaluationReport>, lake: &Address) -> Result<String> {
    let &RunSummary { indexed, decoded, copied, seconds, video_s, .. } = summary;
    let mut text = String::from(match summary.status {
        RunStatus::Deadline => "Deadline reached. ",
        RunStatus::Stopped => "Stopped. ",
        _ => "",
    });
    write!(text, "Indexed {} in {}", format_video_count(indexed), format_duration(seconds))?;
    if video_s > 0.0 {
        write!(text, ": {} of video at {:.1}x real time", format_duration(video_s), video_s / seconds)?;
    }
    let mut write_line = |label: &str, content: String| match content.is_empty() {
        true => Ok(()),
        false => write!(text, "\n  {label:<11} {content}"),
    };
    write_line(
        "of those",
        format_nonzero_counts(&[
            (copied, "copied or renamed"),
            (indexed - decoded - copied, "from stored features"),
            (summary.partial, "partly corrupt"),
        ]),
    )?;
    write_line(
        "others",
        format_nonzero_counts(&[
            (summary.unchanged, "unchanged"),
            (summary.failed, "failed"),
            (summary.missing, "missing"),
            (summary.removed, "removed"),
        ]),
    )?;
    write_line(
        "backlog",
        format_nonzero_counts(&[
            (summary.backlog - summary.changing, "left for the next run"),
            (summary.changing, "still being written"),
        ]),
    )?;
    write_line(
        "skipped",
        format_nonzero_counts(&[(summary.failed_before, "failed in earlier runs (--retry-failed retries them)")]),
    )?;
    let airings = &summary.airings;
    write_line(
        "airings",
        format_nonzero_counts(&[
            (airings.airing_count, "in the lake"),
            (airings.known_spot_count, "known spots"),
            (airings.new_spot_count, "newly found spots"),
        ]),
    )?;
    let mut stages: Vec<_> = summary.stage_seconds.iter().filter(|(_, seconds)| **seconds >= 0.05).collect();
    stages.sort_by(|left, right| right.1.total_cmp(left.1));
    write_line(
        "stage time",
        stages
            .iter()
            .map(|(stage, seconds)| format!("{stage} {}", format_duration(**seconds)))
            .collect::<Vec<_>>()
            .join(", "),
    )?;
    write_line("score", score.map(|score| score.scores.to_string()).unwrap_or_default())?;
    write_line("lake", lake.to_string())?;
    Ok(text)
}

fn format_plan(summary: &RunSummary) -> Result<String> {
    let format_reason = |reason: PlanReason| format!("{reason:?}").to_lowercase();
    let mut text = String::new();
    for step in &summary.plan {
        let stages = if step.stages.is_empty() { String::new() } else { format!("  ({})", step.stages.join(", ")) };
        writeln!(
            text,
            "{:<9} {}{stages}",
            format_reason(step.reason),
            step.video_id.replace(char::is_control, "\u{fffd}")
        )?;
    }
    for group in summary.plan.chunk_by(|left, right| left.reason == right.reason) {
        write!(text, "{} {}, ", group.len(), format_reason(group[0].reason))?;
    }
    writeln!(text, "{} unchanged", summary.unchanged)?;
    Ok(text)
}
