//! The values of `--device`.

use adscope::models::device::DeviceChoice;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// Returns the value parser of a `--device` flag.
pub fn create_device_parser() -> impl TypedValueParser<Value = DeviceChoice> {
    let values = [
        PossibleValue::new("auto").help("All usable GPUs, or the CPU if there is none"),
        PossibleValue::new("cpu").help("The CPU"),
        PossibleValue::new("cuda").help("All usable GPUs; an error if there is none"),
    ];
    PossibleValuesParser::new(values).map(|name| match name.as_str() {
        "cpu" => DeviceChoice::Cpu,
        "cuda" => DeviceChoice::Cuda,
        _ => DeviceChoice::Auto,
    })
}
