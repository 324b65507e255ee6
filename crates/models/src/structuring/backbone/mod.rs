//! Backbones that map pixels to pooled features: timm's ResNets and EfficientNets, and pytorchvideo's SlowFast.
//!
//! The architecture is inferred from the weights. An unused weight is an error.

mod conv;
mod efficientnet;
mod input;
mod model;
mod resnet;
mod slowfast;
mod spec;

pub use input::{BackboneInput, CLIP_FRAMES_PER_S, SLOWFAST};
pub use model::Backbone;
pub use spec::{BackboneSpec, CHECKPOINT_KIND, FineTunedBackboneConfig};
