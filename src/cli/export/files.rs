//! Writes export files atomically. A file that the user may have created is replaced only with `--overwrite`.

use std::collections::HashMap;
use std::io::{BufWriter, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::args::{ExportArgs, ExportFormat, TextSource};
use crate::output;
use adscope::formats::export::{names, taac};
use adscope::lake::rows::VideoRows;
use adscope::lake::storage::ignore_not_found;
use adscope::lake::{Address, map_concurrently};
use adscope::metrics::MAX_LABELS_PER_SCENE;

/// Number of videos loaded at a time. Their files are written concurrently, because small writes are latency-bound.
const VIDEO_BATCH_SIZE: usize = 256;

pub trait VideoIterator: Iterator<Item = Result<(String, VideoRows)>> {}
impl<I: Iterator<Item = Result<(String, VideoRows)>>> VideoIterator for I {}

/// The result of exporting one file to a directory.
enum WriteOutcome {
    Written,
    UpToDate,
    Conflict(Address),
    Skipped,
}

impl ExportArgs {
    pub(super) fn write_submission(&self, ids: &[String], videos: impl VideoIterator) -> Result<()> {
        let get_key = |id: &str| if self.file_names { get_file_name(id) } else { id }.to_owned();
        let mut id_by_key = HashMap::new();
        if let Some((first, second)) = ids.iter().find_map(|id| Some((id_by_key.insert(get_key(id), id)?, id))) {
            bail!("`{first}` and `{second}` have the same file name: omit --file-names");
        }
        let videos = videos.map(|video| video.map(|(id, rows)| (get_key(&id), rows)));
        let mut temporary_file = tempfile::tempfile()?;
        let video_count = taac::write_submission(BufWriter::new(&mut temporary_file), videos, MAX_LABELS_PER_SCENE)?;
        temporary_file.rewind()?;
        match self.is_single_file() {
            true => self.write_output(temporary_file)?,
            false => Address::parse(&self.out)?.join("submission.json").put_from(&mut temporary_file)?,
        }
        tracing::info!("wrote {video_count} videos to {}", self.out);
        Ok(())
    }

    pub(super) fn write_single_file(&self, mut videos: impl VideoIterator) -> Result<()> {
        let (id, rows) = videos.next().context("the lake has no video")??;
        ensure!(is_readable(&rows), "`{id}` could not be indexed: {}", rows.video.error);
        let name = Path::new(if self.has_format_extension() { &self.out } else { &id }).file_stem().unwrap_or_default();
        self.write_output(
            self.render_video(&id, &rows, &name.to_string_lossy(), self.text.unwrap_or(TextSource::Speech))?.as_bytes(),
        )
    }

    /// Writes `content` to the `--out` path itself.
    fn write_output(&self, mut content: impl Read) -> Result<()> {
        if matches!(self.out.as_str(), "-" | "/dev/stdout") {
            return output::write_stdout(content);
        }
        let out = Address::parse(&self.out)?;
        // A FIFO or device is written in place, whereas a regular file is replaced.
        if let Some(stream) = out.as_path().filter(|path| path.exists() && !path.is_file()) {
            let opened = std::fs::File::options().write(true).open(stream);
            let copied = opened.and_then(|mut stream| std::io::copy(&mut content, &mut stream));
            return copied.map(drop).with_context(|| self.out.clone());
        }
        let may_replace =
            self.overwrite || self.has_format_extension() || out.stat()?.is_none_or(|file| file.size == 0);
        ensure!(may_replace, "{out} exists and does not end in .{}: --overwrite replaces it", self.format.extension());
        out.put_from(&mut content)
    }

    /// File names are assigned over `all_ids`, so that they do not depend on `--video`.
    pub(super) fn write_directory(&self, all_ids: Vec<String>, mut videos: impl VideoIterator) -> Result<()> {
        let mut text_sources =
            if self.is_subtitles() { vec![TextSource::Speech, TextSource::Screen] } else { vec![TextSource::Speech] };
        let suffixes: Vec<_> = text_sources.iter().map(|&text| self.format.format_suffix(text)).collect();
        text_sources.retain(|&text| self.text.is_none_or(|selected| selected == text));
        let stems = names::assign_stems(&all_ids, &suffixes.iter().map(String::as_str).collect::<Vec<_>>());
        let (stems, directory) =
            (all_ids.into_iter().zip(stems).collect::<HashMap<_, _>>(), Address::parse(&self.out)?);
        directory.as_path().map_or(Ok(()), std::fs::create_dir_all).with_context(|| self.out.clone())?;

        let (mut written_count, mut up_to_date_count, mut unreadable_count, mut conflicts) = (0, 0, 0, Vec::new());
        while let batch @ [_, ..] = &videos.by_ref().take(VIDEO_BATCH_SIZE).collect::<Result<Vec<_>>>()?[..] {
            let readable = batch.iter().filter(|(_, rows)| is_readable(rows));
            unreadable_count += batch.len() - readable.clone().count();
            let files = readable.flat_map(|video| text_sources.iter().map(move |&text| (video, text)));
            for outcome in map_concurrently(files, |((id, rows), text)| {
                self.write_video_file(&directory, &stems[id], id, rows, text)
            })? {
                match outcome {
                    WriteOutcome::Written => written_count += 1,
                    WriteOutcome::UpToDate => up_to_date_count += 1,
                    WriteOutcome::Conflict(file) => conflicts.push(file),
                    WriteOutcome::Skipped => {}
                }
            }
        }
        tracing::info!("wrote {written_count} files to {directory}; {up_to_date_count} were up to date");
        if unreadable_count > 0 {
            tracing::warn!("skipped {unreadable_count} videos that could not be indexed");
        }
        if let Some(first) = conflicts.first() {
            bail!(
                "did not replace {} existing files next to the videos, such as {first}: --overwrite replaces them",
                conflicts.len()
            );
        }
        Ok(())
    }

    fn write_video_file(
        &self,
        directory: &Address,
        stem: &str,
        id: &str,
        rows: &VideoRows,
        text: TextSource,
    ) -> Result<WriteOutcome> {
        let content = self.render_video(id, rows, get_file_name(stem), text)?;
        // Players reject a SubRip file without cues.
        if self.format == ExportFormat::Srt && content.is_empty() {
            return Ok(WriteOutcome::Skipped);
        }
        let file = directory.join(&format!("{stem}{}", self.format.format_suffix(text)));
        match ignore_not_found(file.get())? {
            Some(existing) if existing == content => Ok(WriteOutcome::UpToDate),
            Some(_) if !self.overwrite && is_next_to_video(directory, stem, rows)? => Ok(WriteOutcome::Conflict(file)),
            _ => file.put(content.as_bytes()).map(|()| WriteOutcome::Written),
        }
    }
}

fn is_readable(rows: &VideoRows) -> bool {
    rows.video.status != "failed" && rows.video.duration_s > 0.0
}

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns whether the video's source file is in the same directory as the export file for `stem`.
fn is_next_to_video(directory: &Address, stem: &str, rows: &VideoRows) -> Result<bool> {
    let (parent, name) = (&stem[..stem.len() - get_file_name(stem).len()], get_file_name(&rows.video.uri));
    Ok(!name.is_empty() && directory.join(&format!("{parent}{name}")).stat()?.is_some())
}
