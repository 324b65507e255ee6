//! The flags of `adscope export`, and the videos and format that they select.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use adscope::formats::export::{comskip, hls, subtitles, vmap};
use adscope::formats::parsing;
use adscope::lake::Address;
use adscope::lake::rows::{Break, BreakSpot, Scene, Tag, TextLine, Utterance, VideoRows};
use adscope::lake::table::Row;
use anyhow::{Context, Result, anyhow, bail};

const EXAMPLES: &str = "Examples:
  adscope export lake --format edl --out recordings
  adscope export lake --format srt --video ads/tea.mp4 --out tea.srt
  adscope export lake --format taac --out submission.json";

/// Write breaks, subtitles or a TAAC submission for other programs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    /// The lake: a directory or an s3:// address
    pub(super) lake: Address,
    /// What to write
    #[arg(long, ignore_case = true)]
    pub(super) format: ExportFormat,
    /// A directory, for a file per video; a file, for `taac` or for one video; or - for standard output
    #[arg(long, value_name = "PATH")]
    pub(super) out: String,
    /// Only this video; may be repeated
    #[arg(long, value_name = "ID")]
    video: Vec<String>,
    /// srt, vtt: only this text [default: both into a directory, speech into a file]
    #[arg(long)]
    pub(super) text: Option<TextSource>,
    /// hls: put the cue tags into a copy of this media playlist of one video
    #[arg(long, value_name = "FILE")]
    pub(super) playlist: Option<PathBuf>,
    /// vmap: the VAST address of each break; {video}, {break} and {duration} are filled in
    #[arg(long, value_name = "URL")]
    ad_tag: Option<String>,
    /// taac: key videos by file name instead of by video_id
    #[arg(long)]
    pub(super) file_names: bool,
    /// Replace files that may be your own: those next to the videos, or an --out with another extension
    #[arg(long)]
    pub(super) overwrite: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum ExportFormat {
    /// Scenes and tags, as a TAAC submission
    Taac,
    /// Breaks, as an edit decision list with Kodi's action 3
    Edl,
    /// Breaks, as Comskip's list of frames
    Comskip,
    /// Breaks, as chapters for FFmpeg
    Ffmeta,
    /// Speech and on-screen text, as SubRip
    Srt,
    /// Speech and on-screen text, as WebVTT
    Vtt,
    /// Breaks, as cue tags in an HLS playlist
    Hls,
    /// Breaks, as IAB VMAP
    Vmap,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum TextSource {
    Speech,
    #[value(alias = "ocr")]
    Screen,
}

impl ExportFormat {
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Taac => "json",
            Self::Edl => "edl",
            Self::Comskip => "txt",
            Self::Ffmeta => "ffmeta",
            Self::Srt => "srt",
            Self::Vtt => "vtt",
            Self::Hls => "m3u8",
            Self::Vmap => "xml",
        }
    }

    pub(super) fn required_tables(self) -> [&'static str; 2] {
        match self {
            Self::Taac => [Scene::TABLE, Tag::TABLE],
            Self::Srt | Self::Vtt => [Utterance::TABLE, TextLine::TABLE],
            _ => [Break::TABLE, BreakSpot::TABLE],
        }
    }

    pub(super) fn format_suffix(self, text: TextSource) -> String {
        format!("{}.{}", if text == TextSource::Screen { ".screen" } else { "" }, self.extension())
    }
}

impl ExportArgs {
    pub(super) fn validate_flags(&self) -> Result<()> {
        let flag_checks = [
            (self.text.is_some() && !self.is_subtitles(), "--text is for srt and vtt"),
            (self.playlist.is_some() && self.format != ExportFormat::Hls, "--playlist is for hls"),
            (self.ad_tag.is_some() && self.format != ExportFormat::Vmap, "--ad-tag is for vmap"),
            (self.file_names && self.format != ExportFormat::Taac, "--file-names is for taac"),
        ];
        flag_checks
            .into_iter()
            .find(|(is_misplaced, _)| *is_misplaced)
            .map_or(Ok(()), |(_, message)| Err(anyhow!(message)))
    }

    pub(super) fn is_subtitles(&self) -> bool {
        matches!(self.format, ExportFormat::Srt | ExportFormat::Vtt)
    }

    pub(super) fn has_format_extension(&self) -> bool {
        Path::new(&self.out).extension().is_some_and(|extension| {
            extension.eq_ignore_ascii_case(self.format.extension())
                || self.format == ExportFormat::Vmap && extension == "vmap"
        })
    }

    pub(super) fn is_single_file(&self) -> bool {
        let path = Path::new(&self.out);
        let is_directory = path.is_dir() || self.out.ends_with('/');
        self.out == "-"
            || !is_directory && (self.has_format_extension() || path.exists() || self.format == ExportFormat::Taac)
    }

    pub(super) fn select_video_ids(&self, all_ids: &[String]) -> Result<Vec<String>> {
        let known_ids: HashSet<_> = all_ids.iter().collect();
        if let Some(id) = self.video.iter().find(|id| !known_ids.contains(id)) {
            let closest_id = parsing::find_closest_match(id, all_ids.iter().map(String::as_str));
            bail!(
                "{} has no video `{id}`{}",
                self.lake,
                closest_id.map(|id| format!("; did you mean `{id}`?")).unwrap_or_default()
            );
        }
        let requested_ids: HashSet<_> = self.video.iter().collect();
        Ok(all_ids.iter().filter(|id| requested_ids.is_empty() || requested_ids.contains(id)).cloned().collect())
    }

    pub(super) fn render_video(&self, id: &str, rows: &VideoRows, stem: &str, text: TextSource) -> Result<String> {
        let (video, breaks) = (&rows.video, rows.clip_breaks_to_file());
        let build_cues = || match text {
            TextSource::Speech => subtitles::build_speech_cues(&rows.speech),
            TextSource::Screen => subtitles::build_ocr_cues(&rows.ocr),
        };
        Ok(match (self.format, &self.playlist) {
            (ExportFormat::Edl, _) => comskip::format_edl(video, &breaks),
            (ExportFormat::Comskip, _) => comskip::format_frame_list(video, &breaks),
            (ExportFormat::Ffmeta, _) => comskip::format_ffmetadata(video, &breaks),
            (ExportFormat::Srt, _) => subtitles::format_srt(&build_cues()),
            (ExportFormat::Vtt, _) => subtitles::format_vtt(&build_cues()),
            (ExportFormat::Vmap, _) => vmap::format_vmap(id, &breaks, self.ad_tag.as_deref()),
            (ExportFormat::Hls, None) => {
                hls::insert_cue_tags(&hls::format_playlist(video, &breaks, stem), video, &breaks)?
            }
            (ExportFormat::Hls, Some(path)) => hls::insert_cue_tags(&parsing::read_text(path)?, video, &breaks)
                .with_context(|| path.display().to_string())?,
            (ExportFormat::Taac, _) => bail!("--format taac has no per-video output"),
        })
    }
}
