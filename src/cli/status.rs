//! `adscope status`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;

use adscope::lake::rows::{Run, Video};
use adscope::lake::{Address, Snapshot};

/// Show a lake's last successful run, backlog and failures by kind
#[derive(clap::Args)]
#[command(after_help = "Example:\n  adscope status lake --json | jq .last_success.finished_at")]
pub struct StatusArgs {
    /// The lake: a path or an s3:// URL
    lake: Address,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct LakeStatus {
    #[serde(rename = "videos")]
    video_count: usize,
    #[serde(rename = "ok")]
    ok_count: usize,
    #[serde(rename = "partial")]
    partial_count: usize,
    #[serde(rename = "failed")]
    failed_count: usize,
    #[serde(rename = "missing")]
    missing_count: usize,
    #[serde(rename = "hours")]
    duration_hours: f64,
    /// Number of videos that the last run left pending.
    #[serde(rename = "backlog")]
    backlog_count: i64,
    #[serde(rename = "running")]
    is_running: bool,
    last_run: Option<RunOverview>,
    /// The latest run that completed its plan or reached its deadline.
    last_success: Option<RunOverview>,
    #[serde(rename = "failures")]
    failure_counts: BTreeMap<String, usize>,
    /// One `(video_id, error)` per error kind.
    #[serde(rename = "examples")]
    failure_examples: BTreeMap<String, (String, String)>,
}

#[derive(Clone, Serialize)]
struct RunOverview {
    run_id: String,
    status: String,
    error: String,
    corpus: String,
    started_at: DateTime<Utc>,
    finished_at: Option<DateTime<Utc>>,
    #[serde(rename = "indexed")]
    indexed_count: i64,
    #[serde(rename = "unchanged")]
    unchanged_count: i64,
    #[serde(rename = "removed")]
    removed_count: i64,
    #[serde(rename = "failed")]
    failed_count: i64,
    #[serde(rename = "backlog")]
    backlog_count: i64,
}

pub fn run_status(args: StatusArgs) -> Result<ExitCode> {
    let status = LakeStatus::from_snapshot(&Snapshot::open(&args.lake)?)?;
    let text = if args.json { serde_json::to_string(&status)? } else { status.format_text()? };
    super::output::write_stdout((text + "\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

impl LakeStatus {
    fn from_snapshot(snapshot: &Snapshot) -> Result<Self> {
        let mut status = Self { is_running: snapshot.is_being_written()?, ..Self::default() };
        for row in snapshot.scan::<Video>() {
            let (id, video) = row?;
            status.video_count += 1;
            status.missing_count += usize::from(video.missing);
            status.duration_hours += video.duration_s / 3600.0;
            match video.status.as_str() {
                "ok" => status.ok_count += 1,
                "partial" => status.partial_count += 1,
                _ => {
                    status.failed_count += 1;
                    *status.failure_counts.entry(video.error_kind.clone()).or_default() += 1;
                    status.failure_examples.entry(video.error_kind).or_insert((id, video.error));
                }
            }
        }
        let runs: BTreeMap<String, Run> = snapshot.scan_runs().collect::<Result<_>>()?;
        let mut newest_first = runs.into_iter().rev().map(|(run_id, run)| {
            let is_active = status.is_running && run_id == snapshot.run_id();
            RunOverview {
                run_id,
                status: if run.status == "running" && !is_active { "killed".into() } else { run.status },
                error: run.error,
                corpus: run.corpus,
                started_at: run.started_at,
                finished_at: run.finished_at,
                indexed_count: run.indexed,
                unchanged_count: run.unchanged,
                removed_count: run.removed,
                failed_count: run.failed,
                backlog_count: run.backlog,
            }
        });
        let last_run = newest_first.next();
        let last_success =
            last_run.clone().into_iter().chain(newest_first).find(|run| matches!(&*run.status, "done" | "deadline"));
        Ok(Self {
            backlog_count: last_run.as_ref().map_or(0, |run| run.backlog_count),
            last_run,
            last_success,
            ..status
        })
    }

    fn format_text(&self) -> Result<String> {
        let Self {
            video_count,
            ok_count,
            partial_count,
            failed_count,
            missing_count,
            duration_hours,
            backlog_count,
            ..
        } = self;
        let format_run = |run: &Option<RunOverview>| {
            let Some(RunOverview {
                status,
                error,
                indexed_count,
                unchanged_count,
                removed_count,
                failed_count,
                started_at,
                finished_at,
                ..
            }) = run
            else {
                return "none".to_owned();
            };
            let (time, separator) =
                (finished_at.unwrap_or(*started_at).format("%F %T UTC"), if error.is_empty() { "" } else { ": " });
            format!(
                "{time}, {status} ({indexed_count} indexed, {unchanged_count} unchanged, {removed_count} removed, {failed_count} failed){separator}{error}"
            )
        };
        let mut text = format!(
            "Videos        {video_count}, {duration_hours:.1} hours ({ok_count} ok, {partial_count} partial, {failed_count} failed, {missing_count} missing)"
        );
        write!(
            text,
            "\nLast success  {}\nLast run      {}\nBacklog       {backlog_count}",
            format_run(&self.last_success),
            format_run(&self.last_run)
        )?;
        for ((kind, count), (id, error)) in self.failure_counts.iter().zip(self.failure_examples.values()) {
            let example = format!("{id}: {error}").replace(char::is_control, " ");
            write!(text, "\nFailed        {count} {kind}, such as {example}")?;
        }
        Ok(text)
    }
}
