//! `adscope replace`. The lake and the inputs are only read, and the output is written atomically.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::write_stdout;
use super::usage_error::UsageError;
use adscope::corpus::MediaLocation;
use adscope::job::Job;
use adscope::lake::{Address, Snapshot};
use adscope::media::{EncodingOptions, MediaLimits};
use adscope::models::device::DeviceChoice;
use adscope::replace::{self, IndexedRecording, Inventory, ReplacementPlan, ReplacementRules, ViewerProfile};

const EXAMPLES: &str = "Examples:
  adscope replace news.ts --lake lake --inventory spots.csv --viewer viewer.toml --plan
  adscope replace news.ts --lake lake --inventory spots.csv --viewer viewer.toml --out news-for-viewer.mp4";
const ENCODER_PRESETS: [&str; 7] = ["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"];

/// Fill a recording's breaks with spots selected for one viewer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ReplaceArgs {
    /// The recording: a path, an s3:// URL or a video_id
    video: String,
    /// The lake in which the recording is indexed
    #[arg(long)]
    lake: Address,
    /// The spots: a CSV or Parquet table with a `file` column, or a directory of videos
    #[arg(long, value_name = "FILE")]
    inventory: PathBuf,
    /// The viewer's age, gender, region, languages, interests and history, in TOML or JSON
    #[arg(long, value_name = "FILE")]
    viewer: PathBuf,
    /// The output video: .mp4, .mov, .mkv or .ts, as a path or an s3:// URL
    #[arg(long, value_name = "FILE", required_unless_present = "plan")]
    out: Option<Address>,
    /// Print the plan without writing a video
    #[arg(long)]
    plan: bool,
    /// Print the plan as one JSON object
    #[arg(long)]
    json: bool,
    /// Minimum detection score of a break or advert to replace
    #[arg(long, value_name = "SCORE", default_value_t = 0.7, value_parser = parse_fraction)]
    min_score: f64,
    /// Minimum fraction of a break that spots must fill; the remainder is black
    #[arg(long, value_name = "FRACTION", default_value_t = 0.9, value_parser = parse_fraction)]
    min_fill: f64,
    /// Maximum views per viewer, including history, of spots that have no `cap` in the inventory
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    cap: u32,
    /// x264 preset: a slower one gives a smaller file
    #[arg(long, default_value = "superfast", value_parser = ENCODER_PRESETS)]
    preset: String,
    /// x264 constant rate factor: a lower one gives higher quality and a larger file
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u8).range(0..=51))]
    crf: u8,
    /// Disable stream copy and re-encode the whole recording, for players that glitch at the splices
    #[arg(long)]
    reencode: bool,
    /// The job file with the decoding limits, and the models and taxonomy for spots that have no category
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// The device that runs those models
    #[arg(long, value_parser = crate::device::create_device_parser(), default_value = "auto")]
    device: DeviceChoice,
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or("must be a number from 0 to 1")
}

pub fn run_replace(args: ReplaceArgs) -> Result<ExitCode> {
    let job = Arc::new(Job::load_or_default(args.job.as_deref()).map_err(UsageError)?);
    let viewer = ViewerProfile::load(&args.viewer).map_err(UsageError)?;
    let mut inventory = Inventory::load(&args.inventory).map_err(UsageError)?;
    let mut recording = IndexedRecording::find_in_lake(&args.video, &Snapshot::open(&args.lake)?)?;
    let output = args.out.as_ref().filter(|_| !args.plan);
    let output = output
        .map(|output| Ok((output, args.build_encoding(output, &recording, &inventory)?)))
        .transpose()
        .map_err(UsageError)?;

    let limits = MediaLimits::from(&job.limits);
    let rules = ReplacementRules {
        min_score: args.min_score as f32,
        min_fill: args.min_fill,
        default_frequency_cap: args.cap.into(),
    };
    replace::probe_spot_durations(&mut inventory, &viewer, &rules, limits);
    replace::categorize_spots(&mut inventory, job, args.device)?;
    inventory.warn_about_unknown_names(&viewer);
    let plan = replace::plan_replacement(&recording.rows, &inventory, &viewer, &rules);
    if let Some((output, encoding)) = output {
        write_video(&mut recording, (&plan, &inventory), limits, output, &encoding)
            .with_context(|| format!("cannot write {output}"))?;
        tracing::info!("wrote {output}");
    }
    let plan_text = if args.json { serde_json::to_string(&plan)? + "\n" } else { plan.to_string() };
    write_stdout(plan_text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

impl ReplaceArgs {
    /// Returns the encoding options for `output`. Fails if `output` is one of the inputs, including through a link.
    fn build_encoding(
        &self,
        output: &Address,
        recording: &IndexedRecording,
        inventory: &Inventory,
    ) -> Result<EncodingOptions> {
        let output_name = output.to_string();
        let container = match output_name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "mp4" | "m4v" => "mp4",
            "mov" => "mov",
            "mkv" => "matroska",
            "ts" => "mpegts",
            _ => bail!("--out must end in .mp4, .mov, .mkv or .ts: {output}"),
        };
        // A path such as `new/../input.mp4` can only be resolved once its parent directories exist.
        if let Some(directory) = output.as_path().and_then(Path::parent) {
            std::fs::create_dir_all(directory)
                .with_context(|| format!("cannot create the parent directory of {output}"))?;
        }
        let get_file_id = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let output_file_id = output.as_path().and_then(get_file_id);
        let is_output = |path: &Path| output_file_id.is_some() && get_file_id(path) == output_file_id;
        let mut video_locations = inventory.spots.iter().map(|spot| &spot.source).chain([&recording.source]);
        let is_input_video = video_locations.any(|source| match source {
            MediaLocation::Path(path) => is_output(path.as_ref()),
            MediaLocation::Object(uri) => *uri == output_name,
        });
        ensure!(
            !is_input_video && !is_output(&self.inventory) && !is_output(&self.viewer),
            "--out is an input: {output}"
        );
        ensure!(output.as_path().is_none_or(|path| !path.is_dir()), "--out is a directory: {output}");
        let allows_stream_copy = !self.reencode && recording.rows.video.status == "ok";
        Ok(EncodingOptions { container, preset: self.preset.clone(), crf: self.crf, allows_stream_copy })
    }
}

fn write_video(
    recording: &mut IndexedRecording,
    plan_and_inventory: (&ReplacementPlan, &Inventory),
    limits: MediaLimits,
    output: &Address,
    encoding: &EncodingOptions,
) -> Result<()> {
    let file = recording.fetch_file()?;
    // The first signal cancels with an error, so that the temporary file is deleted. A second one kills the process.
    let is_cancelled = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, is_cancelled.clone())?;
        signal_hook::flag::register(signal, is_cancelled.clone())?;
    }
    let directory = output.as_path().and_then(Path::parent).map_or_else(std::env::temp_dir, Path::to_owned);
    let temporary_file = tempfile::Builder::new()
        .prefix(".adscope-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    let duration_s = recording.rows.video.duration_s as u64;
    let progress_bar = if super::logging::is_json() { ProgressBar::hidden() } else { ProgressBar::new(duration_s) };
    progress_bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} s, {eta} left")?);
    let mut on_progress = |time_s: f64| {
        progress_bar.set_position(time_s as u64);
        if is_cancelled.load(Relaxed) { bail!("interrupted by a signal") } else { Ok(()) }
    };
    let render_result = replace::render_video(
        file.path(),
        plan_and_inventory,
        limits,
        (temporary_file.path(), encoding),
        &mut on_progress,
    );
    progress_bar.finish_and_clear();
    render_result?;
    temporary_file.as_file().sync_all()?;
    match output.as_path() {
        Some(path) => Ok(temporary_file.persist(path).map(drop)?),
        None => output.put_from(&mut temporary_file.reopen()?),
    }
}
