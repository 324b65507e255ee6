//! Serializes a `Vec<f32>` as one byte string: `#[serde(with = "serde_f32")]`.

use serde::{Deserialize, Deserializer, Serializer};

/// Serializes `values` in native byte order.
pub fn serialize<S: Serializer>(values: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(values))
}

/// Deserializes the output of [`serialize`].
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f32>, D::Error> {
    let bytes = <&[u8]>::deserialize(deserializer)?;
    let mut values = vec![0f32; bytes.len() / 4];
    bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
    Ok(values)
}
