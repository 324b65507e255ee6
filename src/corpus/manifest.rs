//! Reads a corpus manifest: a table with `uri`, an optional `video_id`, and extra columns that are copied to `videos`.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::listing::{CorpusEntry, CorpusListing, VideoDetails};
use super::source::{FileVersion, MediaLocation, get_lowercase_extension};
use crate::formats::parsing::{InputColumnType, InputRow, TableReader};
use crate::lake::rows::Video;
use crate::lake::table::Row as _;
use crate::lake::{Address, ExtraValue, map_on_threads};

/// From this many objects under one prefix, listing the prefix is cheaper than one HEAD request per object.
const MIN_OBJECTS_FOR_PREFIX_LISTING: usize = 200;
/// Number of concurrent metadata requests.
const STAT_THREAD_COUNT: usize = 16;

pub(super) fn is_manifest(name: &str) -> bool {
    matches!(get_lowercase_extension(name).as_str(), "csv" | "tsv" | "txt" | "parquet")
}

pub(super) fn list_manifest(manifest: &MediaLocation) -> Result<CorpusListing> {
    let mut reader = match manifest {
        MediaLocation::Path(path) => TableReader::open(Path::new(path), &["uri"])?,
        MediaLocation::Object(uri) => TableReader::from_bytes(uri, Address::parse(uri)?.get()?, &["uri"])?,
    };
    let columns = ManifestColumns::from_header(&reader)?;
    let address = manifest.to_string();
    let directory = address.strip_suffix(&manifest.file_name()).unwrap_or_default();
    let mut entries: Vec<CorpusEntry> = Vec::new();
    let mut index_by_id = HashMap::new();
    while let Some(row) = reader.next_row()? {
        let entry = columns.parse_entry(row, manifest, directory)?;
        match index_by_id.entry(entry.id.clone()) {
            Vacant(vacant) => {
                vacant.insert(entries.len());
                entries.push(entry);
            }
            Occupied(earlier) => {
                let earlier = &entries[*earlier.get()];
                let is_exact_duplicate = (&earlier.source, &earlier.details) == (&entry.source, &entry.details);
                ensure!(
                    is_exact_duplicate,
                    "{}: `{}` is also on an earlier row, with different values",
                    row.format_location(),
                    entry.id
                );
            }
        }
    }
    stat_entries(&mut entries)?;
    Ok(CorpusListing { entries, ..CorpusListing::default() })
}

struct ManifestColumns {
    uri: usize,
    id: Option<usize>,
    channel: Option<usize>,
    recorded_at: Option<usize>,
    extras: Vec<(usize, String, InputColumnType)>,
}

impl ManifestColumns {
    fn from_header(reader: &TableReader) -> Result<Self> {
        let uri = reader.require_column(&["uri"])?;
        let [id, channel, recorded_at] = ["video_id", "channel", "recorded_at"].map(|name| reader.find_column(&[name]));
        let builtin_columns = Video::columns();
        let is_reserved =
            |name: &str| name == "run_id" || builtin_columns.iter().any(|column| column.field.name() == name);
        let input_columns = reader.columns().iter().enumerate();
        let extras = input_columns
            .filter(|(index, name)| !name.is_empty() && ![Some(uri), id, channel, recorded_at].contains(&Some(*index)))
            .map(|(index, name)| {
                (
                    index,
                    if is_reserved(name) { format!("manifest_{name}") } else { name.clone() },
                    reader.column_type(index),
                )
            });
        let mut extras: Vec<_> = extras.collect();
        extras.sort_by(|left, right| left.1.cmp(&right.1));
        Ok(Self { uri, id, channel, recorded_at, extras })
    }

    fn parse_entry(&self, row: InputRow, manifest: &MediaLocation, directory: &str) -> Result<CorpusEntry> {
        let get_text =
            |column: Option<usize>| Some(row.get_text(column?)).filter(|text| !text.is_empty()).map(str::to_owned);
        let source = resolve_uri(row.require_text(self.uri)?, manifest, directory)
            .map_err(|cause| row.create_error(self.uri, cause))?;
        let id = get_text(self.id).unwrap_or_else(|| {
            let uri = source.to_string();
            uri.strip_prefix(directory).unwrap_or(&uri).to_owned()
        });
        let parse_extra_value = |&(column, ref name, column_type): &(usize, String, InputColumnType)| {
            let value = match column_type {
                InputColumnType::Text => ExtraValue::Text(get_text(Some(column))),
                InputColumnType::Integer => ExtraValue::Integer(row.get_text(column).parse().ok()),
                InputColumnType::Number => ExtraValue::Number(row.get_number(column).unwrap_or_default()),
                InputColumnType::Boolean => ExtraValue::Boolean(row.get_boolean(column)?),
                InputColumnType::Timestamp => ExtraValue::Time(row.get_timestamp(column)?),
            };
            Ok((name.clone(), value))
        };
        let details = VideoDetails {
            channel: get_text(self.channel),
            recorded_at: self.recorded_at.map_or(Ok(None), |column| row.get_timestamp(column))?,
            extras: self.extras.iter().map(parse_extra_value).collect::<Result<_>>()?,
        };
        Ok(CorpusEntry { id, source, file_version: None, details })
    }
}

/// Resolves `uri`. A relative path is relative to the directory of `manifest`.
fn resolve_uri(uri: &str, manifest: &MediaLocation, directory: &str) -> Result<MediaLocation> {
    ensure!(!uri.contains(['\n', '\r', '\0']), "contains a line break: check for an unclosed quote");
    let normalize_path = |path: &Path| MediaLocation::Path(path.components().collect::<std::path::PathBuf>().into());
    let scheme = uri.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest));
    Ok(match (scheme.as_ref().map(|(scheme, rest)| (scheme.as_str(), *rest)), manifest) {
        (Some(("s3", rest)), _) => MediaLocation::Object(format!("s3://{rest}")),
        (Some(("file", rest)), _) if rest.starts_with('/') => normalize_path(Path::new(OsStr::from_bytes(
            &percent_encoding::percent_decode_str(rest).collect::<Vec<_>>(),
        ))),
        // The rest of the address may contain a signature, so it is not printed.
        (Some((scheme, _)), _) => bail!("begins with {scheme}://, but only paths and s3:// addresses are supported"),
        (None, MediaLocation::Path(manifest)) => normalize_path(&Path::new(manifest).with_file_name("").join(uri)),
        (None, MediaLocation::Object(_)) if uri.starts_with('/') => normalize_path(Path::new(uri)),
        (None, MediaLocation::Object(_)) => {
            MediaLocation::Object(format!("{directory}{}", uri.trim_start_matches("./")))
        }
    })
}

fn stat_entries(entries: &mut [CorpusEntry]) -> Result<()> {
    let mut by_prefix: HashMap<Option<String>, Vec<&mut CorpusEntry>> = HashMap::new();
    for entry in entries {
        let prefix = match &entry.source {
            MediaLocation::Object(uri) => uri.rsplit_once('/').map(|(prefix, _)| prefix.to_owned()),
            MediaLocation::Path(_) => None,
        };
        by_prefix.entry(prefix).or_default().push(entry);
    }
    let unlisted_entries = map_on_threads(STAT_THREAD_COUNT, by_prefix, |(prefix, entries)| {
        let prefix = prefix.filter(|_| entries.len() >= MIN_OBJECTS_FOR_PREFIX_LISTING);
        // The caller may have permission to read objects but not to list them.
        let Some(files) = prefix.and_then(|prefix| Address::parse(&prefix).ok()?.list().ok()) else {
            return Ok(entries);
        };
        let versions_by_name: HashMap<_, _> =
            files.into_iter().map(|file| (file.name.clone(), FileVersion::from(file))).collect();
        for entry in entries {
            entry.file_version = versions_by_name.get(&entry.source.file_name()).cloned();
        }
        Ok(Vec::new())
    })?;
    map_on_threads(STAT_THREAD_COUNT, unlisted_entries.into_iter().flatten(), |entry| {
        entry.file_version = entry.source.stat().with_context(|| entry.source.to_string())?;
        Ok(())
    })?;
    Ok(())
}
