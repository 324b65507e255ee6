//! Neural networks, their weights and the devices they run on.

pub mod adnet;
pub mod cuda;
pub mod device;
pub mod files;
pub mod layers;
pub mod lazy;
pub mod ocr;
pub mod siglip;
pub mod structuring;
pub mod transfer;
pub mod transformer;
pub mod weights;
pub mod whisper;
