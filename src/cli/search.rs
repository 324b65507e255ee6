//! `adscope search`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};

use super::output::write_stdout;
use super::usage_error::UsageError;
use adscope::lake::{Address, Snapshot};
use adscope::models::device::{DeviceChoice, Devices};
use adscope::search::{self, EvidenceSource, MatchEvidence, SearchHit, SearchQuery};

/// Maximum query length in characters. SigLIP reads at most 64 tokens, and each word costs a scan of the lake's text.
const MAX_QUERY_LENGTH: usize = 300;

/// Find scenes by visual similarity, on-screen text and speech
#[derive(clap::Args)]
#[command(after_help = "Examples:
  adscope search lake \"red car at night\"
  adscope search lake 啤酒 --tag drink --json
  adscope search lake --image still.jpg")]
pub struct SearchArgs {
    /// The lake: a path or an s3:// URL
    lake: Address,
    /// A description, a name or a phrase, in any language
    #[arg(required_unless_present_any = ["image", "tag", "update_index"])]
    query: Vec<String>,
    /// Find scenes similar to this JPEG or PNG image
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Only scenes with this tag; repeat it to require several
    #[arg(long, value_name = "LABEL")]
    tag: Vec<String>,
    /// Minimum score for --tag to match
    #[arg(long, value_name = "SCORE", default_value_t = 0.3, value_parser = parse_score)]
    min_tag_score: f32,
    /// Match the query only against on-screen text and speech, which loads no model
    #[arg(long)]
    words_only: bool,
    /// Maximum number of results
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    limit: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Update the search index and exit, so that the next search is fast
    #[arg(long, conflicts_with_all = ["query", "image", "tag"])]
    update_index: bool,
    /// The lake's SigLIP model on this host, if the lake refers to a directory on another host
    #[arg(long, value_name = "NAME|DIR")]
    model: Option<String>,
    /// The device that embeds the query; GPU initialization takes longer than one query on a CPU
    #[arg(long, value_parser = crate::device::create_device_parser(), default_value = "cpu")]
    device: DeviceChoice,
}

pub fn run_search(args: SearchArgs) -> Result<ExitCode> {
    let output = if args.update_index {
        let frame_count = search::update_index(&Snapshot::open(&args.lake)?)?;
        tracing::info!("the search index covers all {frame_count} frames");
        if args.json { format!("{}\n", serde_json::json!({ "frames": frame_count })) } else { String::new() }
    } else {
        let query = build_query(&args).map_err(UsageError)?;
        let hits =
            search::search_scenes(&Snapshot::open(&args.lake)?, &query, Devices::find(args.device)?.primary_device())?;
        if hits.is_empty() {
            tracing::info!("no scene matches");
        }
        if args.json { format!("{{\"results\":{}}}\n", serde_json::to_string(&hits)?) } else { format_hits(&hits)? }
    };
    write_stdout(output.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Parses a score from 0 to 1.
pub fn parse_score(text: &str) -> Result<f32> {
    Some(text.parse()?).filter(|score| (0.0..=1.0).contains(score)).context("must be a number from 0 to 1")
}

fn build_query(args: &SearchArgs) -> Result<SearchQuery> {
    let text = Some(args.query.join(" ").trim().to_owned()).filter(|text| !text.is_empty());
    let character_count = text.as_ref().map_or(0, |text| text.chars().count());
    ensure!(
        character_count <= MAX_QUERY_LENGTH,
        "the query has {character_count} characters; the limit is {MAX_QUERY_LENGTH}"
    );
    ensure!(text.is_some() || args.image.is_some() || !args.tag.is_empty(), "the query is empty");
    let load_image = |path: &PathBuf| {
        read_image(path).with_context(|| anyhow!("{}: not a readable JPEG or PNG image", path.display()))
    };
    Ok(SearchQuery {
        text,
        image: args.image.as_ref().map(load_image).transpose()?,
        tags: args.tag.clone(),
        min_tag_score: args.min_tag_score,
        text_match_only: args.words_only,
        model_override: args.model.clone(),
        limit: args.limit,
    })
}

/// Decodes an image, applies its EXIF orientation, and composites it on white so that transparent logos stay visible.
fn read_image(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    let mut background = image::RgbaImage::from_pixel(image.width(), image.height(), [255; 4].into());
    image::imageops::overlay(&mut background, &image.into_rgba8(), 0, 0);
    Ok(DynamicImage::from(background).into_rgb8())
}

fn format_hits(hits: &[SearchHit]) -> Result<String> {
    let mut text = String::new();
    for hit in hits {
        writeln!(
            text,
            "{:.2}  {}  {} to {}",
            hit.score,
            replace_control_characters(&hit.video_id),
            format_timestamp(hit.start_s),
            format_timestamp(hit.end_s)
        )?;
        for evidence in &hit.evidence {
            writeln!(text, "      {}", format_evidence(evidence))?;
        }
    }
    Ok(text)
}

fn format_evidence(MatchEvidence { source, score, time_s, text }: &MatchEvidence) -> String {
    let (timestamp, text) =
        (format_timestamp(time_s.unwrap_or_default()), replace_control_characters(text.as_deref().unwrap_or_default()));
    match source {
        EvidenceSource::Description => format!("visual match at {timestamp} ({score:.2})"),
        EvidenceSource::Image => format!("image match at {timestamp} ({score:.2})"),
        EvidenceSource::Ocr => format!("on-screen text at {timestamp}: {text}"),
        EvidenceSource::Speech => format!("speech at {timestamp}: {text}"),
        EvidenceSource::Tag => format!("tag {text} ({score:.2})"),
    }
}

fn format_timestamp(seconds: f64) -> String {
    let deciseconds = (seconds * 10.0).round() as u64;
    match (deciseconds / 36_000, deciseconds / 600 % 60, (deciseconds % 600) as f64 / 10.0) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:04.1}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:04.1}"),
    }
}

/// Prevents file names and subtitles from sending escape sequences to the terminal.
fn replace_control_characters(text: &str) -> String {
    text.replace(char::is_control, " ")
}
