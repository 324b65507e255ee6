//! ONNX Runtime on the CPU. The library is loaded on first use.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use adscope_media::RgbImage;
use anyhow::{Context, Result, anyhow};
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::value::TensorRef;

use super::split::split_model;
use super::trunk::Trunk;
use crate::device::Precision;
use crate::files::{get_or_compute_cached, hash_files};
use crate::layers::{as_f32_slice, build_tensor};
use crate::lazy::FallibleOnceLock;

/// The soname that the dynamic loader resolves through the binary's RUNPATH or `LD_LIBRARY_PATH`.
const LIBRARY_NAME: &str = "libonnxruntime.so.1";

/// Loads ONNX Runtime once.
pub fn load_runtime() -> Result<&'static Environment> {
    static ENVIRONMENT: FallibleOnceLock<Environment> = FallibleOnceLock::new();
    ENVIRONMENT.get_or_try_init(|| {
        let builder = ort::init_from(LIBRARY_NAME).map_err(|error| anyhow!("cannot load ONNX Runtime: {error}"))?;
        let environment = builder.with_telemetry(false).build()?;
        environment.set_log_level(LogLevel::Error);
        Ok(environment)
    })
}

fn convert_error<T>(error: ort::Error<T>) -> anyhow::Error {
    anyhow!("{error}")
}

fn create_session_builder() -> Result<SessionBuilder> {
    // Input shapes vary, so per-shape memory patterns would only accumulate.
    let builder = Session::builder(load_runtime()?)?.with_memory_pattern(false).map_err(convert_error)?;
    builder.with_intra_threads(1).map_err(convert_error)?.with_flush_to_zero().map_err(convert_error)
}

/// Returns the model at `path` after constant folding and operator fusion, without CPU-specific layout changes.
pub fn optimize_model(path: &Path) -> Result<Vec<u8>> {
    let builder = create_session_builder()?;
    get_or_compute_cached("networks", &format!("{} {}", hash_files(&[path.to_owned()])?, ort::info()), || {
        let file = tempfile::NamedTempFile::new()?;
        let builder = builder.with_optimization_level(GraphOptimizationLevel::Level2).map_err(convert_error)?;
        builder.with_optimized_model_path(file.path()).map_err(convert_error)?.commit_from_file(path)?;
        Ok(std::fs::read(file)?)
    })
}

/// One model on the CPU. A session is single-threaded, so the pool grows to the number of concurrent callers.
pub struct SessionPool {
    path: PathBuf,
    /// The layers that run on the CPU kernels, possibly none. The sessions run `remaining_model` on their output.
    trunk: Trunk,
    remaining_model: Vec<u8>,
    idle_sessions: Mutex<Vec<Session>>,
}

impl SessionPool {
    /// Loads the ONNX file at `path`.
    pub fn new(path: &Path, precision: Precision) -> Result<Self> {
        let load_model = || match precision {
            Precision::Int8 => split_model(optimize_model(path)?.into()),
            _ => Ok((Trunk::fuse_steps(Vec::new()), std::fs::read(path)?)),
        };
        let (trunk, remaining_model) = load_model().with_context(|| format!("cannot load {}", path.display()))?;
        Ok(Self { path: path.to_owned(), trunk, remaining_model, idle_sessions: Mutex::default() })
    }

    /// The number of layers that run on adscope's CPU kernels.
    pub fn trunk_layer_count(&self) -> usize {
        self.trunk.layer_count()
    }

    /// Runs `image`, zero-padded to `width`. `decode` receives the shape and values of its output.
    pub fn run_image<T>(
        &self,
        image: &RgbImage,
        width: usize,
        decode: impl FnOnce(&[i64], &[f32]) -> Result<T>,
    ) -> Result<T> {
        let idle_session = self.idle_sessions.lock().unwrap().pop();
        let run_session = || {
            let mut session = match idle_session {
                Some(session) => session,
                None => create_session_builder()?.commit_from_memory(&self.remaining_model)?,
            };
            let maps = self.trunk.forward(normalize_image(image, width))?.permute([2, 0, 1]).unsqueeze(0).contiguous();
            let result = {
                let outputs =
                    session.run(ort::inputs![TensorRef::from_array_view((maps.size(), as_f32_slice(&maps)))?])?;
                let (shape, values) = outputs[0].try_extract_tensor::<f32>()?;
                decode(&shape[1..], values)
            };
            self.idle_sessions.lock().unwrap().push(session);
            result
        };
        run_session().with_context(|| format!("cannot run {}", self.path.display()))
    }
}

/// Converts `image` to `[height, width, 3]` BGR values in -1..=1, zero-padded on the right.
fn normalize_image(image: &RgbImage, width: usize) -> tch::Tensor {
    build_tensor(&[image.height as i64, width as i64, 3], |values| {
        for (row, pixels) in values.chunks_mut(3 * width).zip(image.rgb.as_chunks().0.chunks(image.width)) {
            let (row, padding) = row.split_at_mut(3 * pixels.len());
            for (value, &[red, green, blue]) in row.as_chunks_mut().0.iter_mut().zip(pixels) {
                *value = [blue, green, red].map(|sample| f32::from(sample) * (2.0 / 255.0) - 1.0);
            }
            padding.fill(0.0);
        }
    })
}
