//! `adscope doctor`. It downloads nothing, and fails only for problems that would stop a job on a networked host.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{UsageError, models};
use adscope::job::{Job, Stage};
use adscope::media::library;
use adscope::models::cuda::{self, GpuInfo};
use adscope::models::device::{DeviceChoice, Devices};
use adscope::models::files::ModelLocation;
use adscope::models::ocr::{self, OcrModelPaths};

const REINSTALL_HINT: &str = "run `make setup` in a checkout, then install adscope again";
const CUDA_HINT: &str =
    "none is needed; to use an NVIDIA GPU, install its driver and run `make install CUDA=1` in a checkout";
const FFMPEG_HINT: &str = "install a full FFmpeg, such as Debian's or Ubuntu's `ffmpeg` package";

/// Check libraries, devices, CPU features and models, and print how to fix each problem
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  adscope doctor\n  adscope doctor --job jobs/breaks.toml --json")]
pub struct DoctorArgs {
    /// The job whose models are checked [default: every stage, on pretrained models]
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckState {
    Ok,
    /// Optional, or downloaded on first use.
    Missing,
    Broken,
}

#[derive(Serialize)]
struct CheckResult {
    name: String,
    state: CheckState,
    detail: String,
    fix: Option<String>,
}

impl CheckResult {
    fn ok(name: &str, detail: impl ToString) -> Self {
        Self { name: name.into(), state: CheckState::Ok, detail: detail.to_string(), fix: None }
    }

    fn missing(name: &str, detail: impl ToString, fix: &str) -> Self {
        Self { state: CheckState::Missing, fix: Some(fix.into()), ..Self::ok(name, detail) }
    }

    fn broken(name: &str, error: &anyhow::Error, fix: &str) -> Self {
        Self { state: CheckState::Broken, ..Self::missing(name, format!("{error:#}"), fix) }
    }

    /// The result for a required library at `path`.
    fn from_library_path(name: &str, path: Result<PathBuf>) -> Self {
        path.map_or_else(|error| Self::broken(name, &error, REINSTALL_HINT), |path| Self::ok(name, path.display()))
    }
}

pub fn run(args: DoctorArgs) -> Result<ExitCode> {
    let job = Job::load_or_default(args.job.as_deref()).map_err(UsageError)?;
    let job_flag = args.job.map(|file| format!(" --job {}", file.display())).unwrap_or_default();
    let fetch_hint = format!("run `adscope models fetch{job_flag}`, or let the first job download it");
    let sections = [
        ("Libraries", check_libraries()),
        ("Devices", check_devices()),
        ("Processor", check_cpu_features()),
        ("Models", check_models(&job, &fetch_hint)),
    ];
    let mut stdout = std::io::stdout().lock();
    if args.json {
        let sections = sections.iter().map(|(title, results)| (title.to_lowercase(), results));
        writeln!(stdout, "{}", serde_json::to_string(&sections.collect::<std::collections::BTreeMap<_, _>>())?)?;
    }
    for (title, results) in sections.iter().filter(|_| !args.json) {
        writeln!(stdout, "{title}")?;
        for CheckResult { name, state, detail, fix } in results {
            writeln!(stdout, "  {:8} {name}: {detail}", ["ok", "missing", "BROKEN"][*state as usize])?;
            fix.iter().try_for_each(|fix| writeln!(stdout, "  {:8} fix: {fix}", ""))?;
        }
    }
    let is_broken = sections.iter().flat_map(|(_, results)| results).any(|result| result.state == CheckState::Broken);
    Ok(ExitCode::from(u8::from(is_broken)))
}

/// Returns the path of the file that the dynamic loader chose for the library `name`.
fn find_loaded_library(name: &str) -> Result<PathBuf> {
    let mappings = std::fs::read_to_string("/proc/self/maps").context("cannot read /proc/self/maps")?;
    let mut paths = mappings.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    let has_name = |path: &PathBuf| path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(name));
    paths.find(has_name).with_context(|| format!("{name} is not loaded"))
}

fn check_libraries() -> Vec<CheckResult> {
    let (version, missing_decoders) = (library::get_version(), library::list_missing_decoders().join(", "));
    vec![
        CheckResult::from_library_path("libtorch", find_loaded_library("libtorch_cpu.so")),
        CheckResult::from_library_path(
            "ONNX Runtime",
            ocr::load_runtime().and_then(|_| find_loaded_library("libonnxruntime.so")),
        ),
        match (missing_decoders.is_empty(), library::has_encoders()) {
            (true, true) => CheckResult::ok("FFmpeg", version),
            (true, false) => {
                CheckResult::missing("FFmpeg", format!("{version} lacks x264, for `replace`"), FFMPEG_HINT)
            }
            (false, _) => {
                CheckResult::missing("FFmpeg", format!("{version} cannot decode {missing_decoders}"), FFMPEG_HINT)
            }
        },
    ]
}

fn check_devices() -> Vec<CheckResult> {
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    let mut results = vec![CheckResult::ok("cpu", format!("{core_count} cores, {}", std::env::consts::ARCH))];
    let gpus = cuda::list_gpus().unwrap_or_default();
    results.push(match Devices::find(DeviceChoice::Cuda) {
        Ok(devices) => CheckResult::ok("cuda", format!("{} of {} GPUs usable", devices.as_slice().len(), gpus.len())),
        Err(error) => CheckResult::missing("cuda", error.chain().nth(1).unwrap_or(&*error), CUDA_HINT),
    });
    results.extend(gpus.iter().map(check_gpu));
    results
}

fn check_gpu(gpu: &GpuInfo) -> CheckResult {
    let (name, [major, minor]) = (format!("cuda:{}", gpu.index), gpu.compute_capability);
    let detail = format!("{}, compute capability {major}.{minor}, {} MiB", gpu.name, gpu.memory_bytes >> 20);
    match gpu.check_supported() {
        Ok(()) => CheckResult::ok(&name, detail),
        Err(error) => CheckResult::missing(&name, error, "none is needed; jobs skip this GPU"),
    }
}

fn check_cpu_features() -> Vec<CheckResult> {
    let check_kernel =
        |name, is_supported: bool, supported_detail: &str, fallback_detail: &str, required_feature: &str| {
            match is_supported {
                true => CheckResult::ok(name, supported_detail),
                false => CheckResult::missing(
                    name,
                    fallback_detail,
                    &format!("none is needed; a CPU with {required_feature} is faster"),
                ),
            }
        };
    let (int8, bf16) = (adscope_kernels::has_int8(), adscope_kernels::has_bf16());
    vec![
        check_kernel("int8", int8, "used for linear layers and OCR", "models run in float32", "AVX2 or AVX-512 VNNI"),
        check_kernel("bf16", bf16, "used for attention", "attention runs in float32", "AVX-512 BF16"),
    ]
}

fn check_models(job: &Job, fetch_hint: &str) -> Vec<CheckResult> {
    let check_model = |files: &[(String, &str)]| {
        let (name, model) = (&files[0].0, ModelLocation(&files[0].0));
        let missing_files: Vec<_> =
            files.iter().map(|(_, file)| *file).filter(|file| model.find_cached_file(file).is_none()).collect();
        let detail = format!("no {} on this host", missing_files.join(", "));
        match model.find_cached_file(files[0].1).filter(|_| missing_files.is_empty()) {
            Some(file) => CheckResult::ok(name, file.with_file_name("").display()),
            None if name.starts_with('/') => CheckResult::broken(
                name,
                &anyhow::anyhow!(detail),
                "specify a directory that contains all of the model's files",
            ),
            None => CheckResult::missing(name, detail, fetch_hint),
        }
    };
    let mut results: Vec<_> =
        models::list_model_files(job).chunk_by(|left, right| left.0 == right.0).map(check_model).collect();
    if job.is_stage_enabled(Stage::Ocr) {
        results.push(match OcrModelPaths::find_cached(&job.ocr.detector, &job.ocr.recogniser) {
            Ok(Some(paths)) => CheckResult::ok("OCR", paths.detector.with_file_name("").display()),
            Ok(None) => CheckResult::missing("OCR", format!("no {} on this host", job.ocr.detector), fetch_hint),
            Err(error) => {
                CheckResult::broken("OCR", &error, "specify a directory with one *det*.onnx and one *rec*.onnx")
            }
        });
    }
    results
}
