//! Logging to standard error, as plain text or JSON Lines.

use std::sync::atomic::{AtomicBool, Ordering};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Global logging flags.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct LoggingArgs {
    /// Format of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", env = "ADSCOPE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Minimum level to log: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", env = "ADSCOPE_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Whether standard error is JSON Lines, in which case progress must be logged instead of drawn as a bar.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Sends adscope's `tracing` events to standard error. Dependencies are filtered out: they return their errors.
pub fn init_logging(args: &LoggingArgs) {
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("adscope", args.log_level));
    let layer =
        tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr).log_internal_errors(false);
    if args.log_format == LogFormat::Json {
        IS_JSON.store(true, Ordering::Relaxed);
        registry.with(layer.json().flatten_event(true).with_target(false).with_span_list(false)).init();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    } else {
        registry.with(layer.event_format(PlainTextFormatter)).init();
    }
}

/// Formats an event as `error: message`. The `info` level has no prefix.
struct PlainTextFormatter;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for PlainTextFormatter
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
