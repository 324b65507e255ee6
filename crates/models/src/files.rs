//! Locates a model's files in a directory or on the Hugging Face hub. A cache hit makes no network request.

use std::fs;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;

/// A model as the user specifies it: a directory path or a hub repository name.
#[derive(Clone, Copy, Debug)]
pub struct ModelLocation<'a>(pub &'a str);

impl ModelLocation<'_> {
    fn as_directory(&self) -> Option<&Path> {
        Some(Path::new(self.0)).filter(|path| path.is_dir() || self.0.starts_with(['/', '.']))
    }

    /// Returns the path of `file` if it is available locally.
    pub fn find_cached_file(&self, file: &str) -> Option<PathBuf> {
        let directory = self.as_directory().map(Path::to_owned).or_else(|| {
            let repository = hf_hub::resolve_cache_dir().join(format!("models--{}", self.0.replace('/', "--")));
            let commit = fs::read_to_string(repository.join("refs/main")).ok()?;
            Some(repository.join("snapshots").join(commit.trim()))
        })?;
        Some(directory.join(file)).filter(|path| path.is_file())
    }

    /// Returns the path of `file`, downloading it if necessary.
    pub fn fetch_file(&self, file: &str) -> Result<PathBuf> {
        if let Some(path) = self.find_cached_file(file) {
            return Ok(path);
        }
        ensure!(self.as_directory().is_none(), "model directory {} does not contain {file}", self.0);
        let (owner, name) = hf_hub::split_id(self.0);
        let progress = DownloadProgress::new(format!("{}/{file}", self.0));
        let download = HFClientSync::new()?.model(owner, name).download_file().filename(file).progress(progress).send();
        download
            .with_context(|| format!("{} is not a directory, and downloading its {file} from the hub failed", self.0))
    }

    /// Parses one of the model's JSON files.
    pub fn read_json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let path = self.fetch_file(file)?;
        serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Loads the model's `tokenizer.json`.
    pub fn load_tokenizer(&self) -> Result<Tokenizer> {
        let path = self.fetch_file("tokenizer.json")?;
        tokenizers::from_file(&path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
    }

    /// Hashes the contents of `files`. The result does not depend on the host or the paths.
    pub fn hash_files(&self, files: &[&str]) -> Result<String> {
        hash_files(&files.iter().map(|file| self.fetch_file(file)).collect::<Result<Vec<_>>>()?)
    }
}

/// Hashes the contents of `paths`. Per-file digests are cached by path, size, inode and ctime.
pub fn hash_files(paths: &[PathBuf]) -> Result<String> {
    let mut digest = blake3::Hasher::new();
    for path in paths {
        let file = fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let stat = file.metadata()?;
        let key = format!("{:?}", (path.canonicalize()?, stat.len(), stat.ino(), stat.ctime(), stat.ctime_nsec()));
        let hash = || Ok(blake3::Hasher::new().update_reader(&file)?.finalize().as_bytes().to_vec());
        digest.update(&get_or_compute_cached("digests", &key, hash)?);
    }
    Ok(digest.finalize().to_hex()[..32].to_owned())
}

/// Caches the result of `compute` on disk under `namespace` and `key`. Failures to write the cache are ignored.
pub fn get_or_compute_cached(namespace: &str, key: &str, compute: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(directory) = dirs::cache_dir().map(|cache| cache.join("adscope").join(namespace)) else {
        return compute();
    };
    let path = directory.join(&blake3::hash(key.as_bytes()).to_hex()[..32]);
    // Each entry starts with a checksum, to detect a partial write after a power failure.
    if let Ok(entry) = fs::read(&path)
        && let Some((checksum, value)) = entry.split_first_chunk::<32>()
        && blake3::hash(value) == *checksum
    {
        return Ok(value.to_vec());
    }
    let value = compute()?;
    let _ = fs::create_dir_all(&directory).and_then(|()| {
        let mut entry = tempfile::NamedTempFile::new_in(&directory)?;
        entry.write_all(&[blake3::hash(&value).as_bytes().as_slice(), &value].concat())?;
        Ok(entry.persist(path)?)
    });
    Ok(value)
}

struct DownloadProgress(ProgressBar);

impl DownloadProgress {
    fn new(name: String) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
        Self(ProgressBar::no_length().with_style(style.expect("a valid template")).with_message(name))
    }

    fn set_position(&self, bytes: u64) {
        let to_decile = |bytes| 10 * bytes / self.0.length().unwrap_or(0).max(100 << 20);
        if !std::io::stderr().is_terminal() && to_decile(bytes) > to_decile(self.0.position()) {
            tracing::info!("downloading {}: {} MB done", self.0.message(), bytes / 1_000_000);
        }
        self.0.set_position(bytes);
    }
}

impl ProgressHandler for DownloadProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                tracing::info!("downloading {} ({:.1} MB)", self.0.message(), *total_bytes as f64 / 1e6);
                self.0.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => files.iter().for_each(|file| self.set_position(file.bytes_completed)),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
