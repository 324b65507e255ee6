//! `adscope export`: writes a lake's rows in external formats. It does not modify the lake.

mod args;
mod files;

use std::process::ExitCode;

use adscope::lake::Snapshot;
use anyhow::{Result, anyhow, bail};
pub use args::ExportArgs;
use args::ExportFormat;

use super::UsageError;

pub fn run(args: ExportArgs) -> Result<ExitCode> {
    args.validate_flags().map_err(UsageError)?;
    let snapshot = Snapshot::open(&args.lake)?;
    let all_ids = snapshot.list_video_ids()?;
    let ids = args.select_video_ids(&all_ids).map_err(UsageError)?;
    if args.format.required_tables().iter().all(|table| snapshot.row_count(table) == 0) {
        tracing::warn!(
            "`{}` has no rows in {}: did the job run that stage?",
            args.format.required_tables()[0],
            args.lake
        );
    }
    let is_single_file = args.is_single_file();
    if args.format != ExportFormat::Taac && ids.len() != 1 && (is_single_file || args.playlist.is_some()) {
        let video_count = ids.len();
        bail!(UsageError(anyhow!(
            "a single output file requires one video, not {video_count}: select it with --video, or set --out to a directory"
        )));
    }
    let videos = snapshot.load_videos(ids.clone(), &args.format.required_tables());
    match args.format {
        ExportFormat::Taac => args.write_submission(&ids, videos)?,
        _ if is_single_file => args.write_single_file(videos)?,
        _ => args.write_directory(all_ids, videos)?,
    }
    Ok(ExitCode::SUCCESS)
}
