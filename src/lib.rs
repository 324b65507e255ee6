//! Turns adverts and broadcast recordings into Parquet tables, as one timely dataflow.
//!
//! A module imports only from those listed after it: [`dataflow`], [`train`], [`replace`], [`report`], [`search`],
//! [`extract`], [`analysis`], [`job`], [`corpus`], [`metrics`], [`formats`], [`telemetry`], and the crates [`models`],
//! [`media`] and [`lake`].

pub mod analysis;
pub mod corpus;
pub mod dataflow;
pub mod extract;
pub mod formats;
pub mod job;
pub mod metrics;
pub mod replace;
pub mod report;
pub mod search;
pub mod telemetry;
pub mod train;

pub use adscope_lake as lake;
pub use adscope_media as media;
pub use adscope_models as models;
