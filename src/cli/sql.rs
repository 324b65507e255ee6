//! `adscope sql`: prints the DDL and the incremental load script for a warehouse.

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::UsageError;
use adscope::lake::warehouse::{SqlGenerator, Warehouse};
use adscope::lake::{Address, Snapshot};

const EXAMPLES: &str = "Examples:
  adscope sql lake --warehouse duckdb > load.sql
  adscope sql lake --warehouse bigquery --location gs://my-bucket/lake";

/// Print SQL that creates a lake's tables in a warehouse and loads what has changed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct SqlArgs {
    /// The lake; a path or s3://
    lake: Address,
    /// Whose SQL to write
    #[arg(long, ignore_case = true, value_parser = create_warehouse_parser())]
    warehouse: Warehouse,
    /// Where the warehouse finds the lake or a copy of it [default: LAKE]
    #[arg(long, value_name = "ADDRESS")]
    location: Option<String>,
}

fn create_warehouse_parser() -> impl TypedValueParser<Value = Warehouse> {
    PossibleValuesParser::new(Warehouse::ALL.map(Warehouse::name)).try_map(|name| {
        Warehouse::ALL
            .into_iter()
            .find(|warehouse| name.eq_ignore_ascii_case(warehouse.name()))
            .ok_or("unknown warehouse")
    })
}

pub fn run(args: SqlArgs) -> Result<ExitCode> {
    let location = args.location.unwrap_or_else(|| args.lake.to_string());
    let generator = SqlGenerator::new(args.warehouse, &location)
        .map_err(UsageError)?
        .with_extra_columns(&Snapshot::open(&args.lake)?);
    super::output::write_stdout(
        format!("{}\n{}", generator.format_create_script(), generator.format_load_script().unwrap_or_default())
            .as_bytes(),
    )?;
    Ok(ExitCode::SUCCESS)
}
