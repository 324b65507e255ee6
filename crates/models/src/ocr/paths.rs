//! Locates the ONNX files of the two OCR models.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::files::{ModelLocation, hash_files};

const MODEL_ENV_VAR: &str = "ADSCOPE_OCR_MODEL";
const ONNX_FILE: &str = "inference.onnx";
const CONFIG_FILE: &str = "inference.yml";

/// The ONNX files of a detector and a recognizer.
#[derive(Clone, Debug)]
pub struct OcrModelPaths {
    /// The text detection model.
    pub detector: PathBuf,
    /// The text recognition model.
    pub recognizer: PathBuf,
}

impl OcrModelPaths {
    /// Returns the local paths, if any: those in `ADSCOPE_OCR_MODEL`, or else those of the two named models.
    pub fn find_cached(detector: &str, recognizer: &str) -> Result<Option<Self>> {
        if let Some(directory) = std::env::var_os(MODEL_ENV_VAR).filter(|directory| !directory.is_empty()) {
            return Self::find_in_directory(directory.as_ref()).context(MODEL_ENV_VAR).map(Some);
        }
        let has_config = ModelLocation(recognizer).find_cached_file(CONFIG_FILE).is_some();
        let find_model =
            |model: &str, pattern, is_complete: bool| match ModelLocation(model).find_cached_file(ONNX_FILE) {
                None if Path::new(model).is_dir() => find_single_onnx_file(model.as_ref(), pattern).map(Some),
                path => Ok(path.filter(|_| is_complete || Path::new(model).is_dir())),
            };
        let paths = find_model(detector, "det", true)?.zip(find_model(recognizer, "rec", has_config)?);
        Ok(paths.map(|(detector, recognizer)| Self { detector, recognizer }))
    }

    /// Returns the local paths, downloading the models if necessary.
    pub fn fetch(detector: &str, recognizer: &str) -> Result<Self> {
        if let Some(paths) = Self::find_cached(detector, recognizer)? {
            return Ok(paths);
        }
        for (model, file) in [(detector, ONNX_FILE), (recognizer, ONNX_FILE), (recognizer, CONFIG_FILE)] {
            if !Path::new(model).is_dir() {
                let format_hint =
                    || format!("set {MODEL_ENV_VAR} to a directory with one *det*.onnx and one *rec*.onnx");
                ModelLocation(model).fetch_file(file).with_context(format_hint)?;
            }
        }
        Self::find_cached(detector, recognizer)?.context("the downloaded OCR models are not in the hub's cache")
    }

    fn find_in_directory(directory: &Path) -> Result<Self> {
        Ok(Self {
            detector: find_single_onnx_file(directory, "det")?,
            recognizer: find_single_onnx_file(directory, "rec")?,
        })
    }

    /// Hashes both models.
    pub fn hash_files(&self) -> Result<String> {
        hash_files(&[self.detector.clone(), self.recognizer.clone()])
    }
}

/// Returns the path of the YAML file that holds the dictionary of a recognizer without one in its metadata.
pub(super) fn find_config_path(recognizer: &Path) -> PathBuf {
    Some(recognizer.with_extension("yml"))
        .filter(|path| path.is_file())
        .unwrap_or(recognizer.with_file_name(CONFIG_FILE))
}

fn find_single_onnx_file(directory: &Path, pattern: &str) -> Result<PathBuf> {
    let mut matches = Vec::new();
    for entry in directory.read_dir().with_context(|| format!("cannot list {}", directory.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.contains(pattern) && name.ends_with(".onnx") && !name.starts_with('.') {
            matches.push(entry.path());
        }
    }
    match <[_; 1]>::try_from(matches) {
        Ok([path]) => Ok(path),
        Err(matches) => bail!("{} must hold one *{pattern}*.onnx, but holds {}", directory.display(), matches.len()),
    }
}
