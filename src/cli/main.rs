//! The command line: argument parsing, progress output and exit codes.

mod cluster;
mod device;
mod doctor;
mod eval;
mod export;
mod index;
mod logging;
mod models;
mod output;
mod replace;
mod report;
mod search;
mod sql;
mod status;
mod train;
mod usage_error;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use usage_error::UsageError;

/// Turns adverts and broadcast recordings into Parquet tables.
#[derive(Parser)]
#[command(
    name = "adscope",
    version,
    after_help = "Exit status: 0 success, 1 the job failed, 2 usage error, 3 completed with failed videos."
)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    #[command(flatten)]
    logging: logging::LoggingArgs,
}

#[derive(Subcommand)]
enum CliCommand {
    Index(index::IndexArgs),
    Status(status::StatusArgs),
    Search(search::SearchArgs),
    Report(report::ReportArgs),
    Export(export::ExportArgs),
    Sql(sql::SqlArgs),
    Replace(replace::ReplaceArgs),
    Eval(eval::EvalArgs),
    Train(train::TrainArgs),
    Models(models::ModelsArgs),
    Doctor(doctor::DoctorArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  adscope completions bash > ~/.local/share/bash-completion/completions/adscope")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Parses the arguments, runs the command and maps its error to an exit status.
fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init_logging(&cli.logging);
    run_command(cli.command).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}

fn run_command(command: CliCommand) -> anyhow::Result<ExitCode> {
    match command {
        CliCommand::Index(args) => index::run(args),
        CliCommand::Status(args) => status::run_status(args),
        CliCommand::Search(args) => search::run_search(args),
        CliCommand::Report(args) => report::run_report(args),
        CliCommand::Export(args) => export::run(args),
        CliCommand::Sql(args) => sql::run(args),
        CliCommand::Replace(args) => replace::run_replace(args),
        CliCommand::Eval(args) => eval::run(args),
        CliCommand::Train(args) => train::run(args),
        CliCommand::Models(args) => models::run(args),
        CliCommand::Doctor(args) => doctor::run(args),
        CliCommand::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "adscope", &mut std::io::stdout());
            Ok(ExitCode::SUCCESS)
        }
    }
}
