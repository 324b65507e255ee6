//! Formats an evaluation report as terminal tables, with the main scores last.

use comfy_table::{CellAlignment, Table, presets};

use adscope::metrics::{ConfidenceInterval, EvaluationReport, EvaluationScores, TIOU_THRESHOLDS};

pub fn render_report(report: &EvaluationReport) -> String {
    let mut labels: Vec<_> = report.labels.iter().collect();
    labels.sort_by(|left, right| right.ap.total_cmp(&left.ap));
    let labels = labels.into_iter().map(|result| {
        let counts = [result.truth_count, result.prediction_count].map(|count| count.to_string());
        [
            &[result.label.clone(), result.group.clone()][..],
            &counts,
            &[format_metric(result.ap), format_interval(result.interval)],
        ]
        .concat()
    });
    let groups = report.groups.iter();
    let groups = groups.map(|result| {
        vec![
            result.group.clone(),
            result.label_count.to_string(),
            format_metric(result.map),
            format_interval(result.interval),
        ]
    });
    let by_tiou = TIOU_THRESHOLDS
        .iter()
        .zip(&report.map_by_tiou)
        .map(|(threshold, map)| vec![format!("{threshold:.2}"), format_metric(*map)]);
    let worst_videos = report.worst.iter().map(|video| format_score_row(video.video_id.clone(), video.scores));
    let best_score = report.sweep.iter().map(|point| point.scores.score).fold(f64::MIN, f64::max);
    let sweep = report.sweep.iter().map(|point| {
        let suffix = if point.scores.score == best_score { " (best)" } else { "" };
        format_score_row(format!("{}{suffix}", point.threshold), point.scores)
    });
    [
        format_table(&["Label", "Group", "True", "Predicted", "AP", "95% interval"], labels),
        format_table(&["Group", "Labels", "mAP", "95% interval"], groups),
        format_table(&["tIoU", "mAP"], by_tiou),
        format_table(&["Worst videos", "F1", "mAP", "Score"], worst_videos),
        format_table(&["Boundary threshold", "F1", "mAP", "Score"], sweep),
        format_counts(report),
        format_score_table(report),
    ]
    .into_iter()
    .filter(|section| !section.is_empty())
    .collect::<Vec<_>>()
    .join("\n")
}

fn format_counts(EvaluationReport { videos, boundaries, .. }: &EvaluationReport) -> String {
    format!(
        "Videos: {} on both sides, {} with truth only, {} with predictions only\n\
         Boundaries: {} true positives, {} false positives, {} false negatives (precision {:.4}, recall {:.4})\n",
        videos.on_both_sides,
        videos.truth_only.len(),
        videos.predictions_only.len(),
        boundaries.true_positives,
        boundaries.false_positives,
        boundaries.false_negatives,
        boundaries.precision(),
        boundaries.recall()
    )
}

fn format_score_table(report: &EvaluationReport) -> String {
    fn select_metric<T: Copy>(values: EvaluationScores<T>, index: usize) -> T {
        [values.f1, values.map, values.score][index]
    }
    let rows = ["F1@0.5s", "mAP@tIoU", "Score"].into_iter().enumerate().map(|(index, name)| {
        let format_metric_interval = |intervals: Option<EvaluationScores<ConfidenceInterval>>| {
            format_interval(intervals.map(|values| select_metric(values, index)))
        };
        let mut row = vec![
            name.to_owned(),
            format_metric(select_metric(report.scores, index)),
            format_metric_interval(report.intervals),
        ];
        if let Some(comparison) = &report.comparison {
            let difference = format!("{:+.4}", select_metric(comparison.difference, index));
            row.extend([
                format_metric(select_metric(comparison.baseline, index)),
                difference,
                format_metric_interval(comparison.intervals),
            ]);
        }
        row
    });
    format_table(&["Result", "Value", "95% interval", "Baseline", "Difference", "95% interval"], rows)
}

fn format_metric(value: f64) -> String {
    format!("{value:.4}")
}

fn format_score_row(name: String, EvaluationScores { f1, map, score }: EvaluationScores) -> Vec<String> {
    vec![name, format_metric(f1), format_metric(map), format_metric(score)]
}

fn format_interval(interval: Option<ConfidenceInterval>) -> String {
    interval.map(|[low, high]| format!("{low:.4} to {high:.4}")).unwrap_or_default()
}

/// Omits empty columns, and returns an empty string if there are no `rows`.
fn format_table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.collect();
    let has_values = |index: &usize| rows.iter().any(|row| row.get(*index).is_some_and(|cell| !cell.is_empty()));
    let visible_columns: Vec<_> = (0..headings.len()).filter(has_values).collect();
    if visible_columns.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(visible_columns.iter().map(|&index| headings[index]));
    for row in &rows {
        table.add_row(visible_columns.iter().map(|&index| row[index].replace(char::is_control, "\u{fffd}")));
    }
    for (column, &index) in table.column_iter_mut().zip(&visible_columns) {
        column.set_padding((0, 2));
        if index > 0 && headings[index] != "Group" {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}
