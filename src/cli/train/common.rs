//! Arguments that several `adscope train` subcommands share.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use adscope::lake::Address;
use adscope::models::device::DeviceChoice;
use adscope::train::dataset::DatasetOptions;
use adscope::train::trainer::OutputOptions;

/// The arguments of every subcommand.
#[derive(clap::Args)]
pub struct CommonArgs {
    /// A table of `video_id` and `part` (train, validation or test) [default: 10% are for validation]
    #[arg(long = "split", value_name = "FILE")]
    pub split_file: Option<PathBuf>,
    /// The device that runs the models
    #[arg(long, value_parser = crate::device::create_device_parser(), default_value = "auto")]
    pub device: DeviceChoice,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct SeedArgs {
    /// Seed for the initial weights, the example order and the validation split
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The checkpoint directory. Repeating the command resumes an interrupted run
    #[arg(long = "out", value_name = "DIR")]
    directory: PathBuf,
    /// Discard a previous run in that directory
    #[arg(long)]
    restart: bool,
    /// Interval between saves of the resume state
    #[arg(long = "save-every", value_name = "TIME", default_value = "1min", value_parser = humantime::parse_duration)]
    save_interval: Duration,
}

impl From<OutputArgs> for OutputOptions {
    fn from(OutputArgs { directory, restart, save_interval }: OutputArgs) -> Self {
        Self { directory, restart, save_interval }
    }
}

/// The arguments of the subcommands that read a lake with scene annotations.
#[derive(clap::Args)]
pub struct DatasetArgs {
    /// The lake, which is opened read-only
    #[arg(long)]
    lake: Address,
    /// The ground-truth scenes and labels, in any format that `adscope eval` reads
    #[arg(long, value_name = "FILE")]
    truth: String,
    /// The label list [default: those in the truth]
    #[arg(long = "labels", value_name = "FILE")]
    label_file: Option<PathBuf>,
    /// A Parquet file or directory with externally computed features; may be repeated
    #[arg(long = "import", value_name = "PATH")]
    import_paths: Vec<PathBuf>,
    /// Directory of the SigLIP model that embedded the lake's frames, if it is not on the hub
    #[arg(long, value_name = "DIR")]
    frames_model: Option<String>,
    /// Number of threads [default: every core]
    #[arg(long = "workers", value_name = "N")]
    worker_count: Option<NonZeroU16>,
    #[command(flatten)]
    pub common: CommonArgs,
}

impl From<DatasetArgs> for DatasetOptions {
    fn from(args: DatasetArgs) -> Self {
        let DatasetArgs { lake, truth, label_file, import_paths, frames_model, worker_count, common } = args;
        let CommonArgs { split_file, device, json: _ } = common;
        Self { lake, truth, label_file, split_file, import_paths, frames_model, device, worker_count }
    }
}

/// The possible values of a flag whose type is a library enum: each value with its name and help text.
#[derive(Clone, Copy)]
pub struct ValueChoices<T: 'static>(pub &'static [(T, &'static str, &'static str)]);

impl<T: Copy + PartialEq + Send + Sync> ValueChoices<T> {
    pub fn create_parser(self) -> impl TypedValueParser<Value = T> {
        let possible_values = self.0.iter().map(|&(_, name, help)| PossibleValue::new(name).help(help));
        PossibleValuesParser::new(possible_values)
            .map(move |name| self.0.iter().find(|choice| choice.1 == name).expect("clap validated the name").0)
    }

    pub fn get_name(self, value: T) -> &'static str {
        self.0.iter().find(|choice| choice.0 == value).expect("the choices list every variant").1
    }
}
