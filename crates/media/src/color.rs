//! Color metadata of a frame, and tone mapping from HDR to 8-bit SDR RGB.

use std::sync::LazyLock;

use ffmpeg_next::color::{Range, Space, TransferCharacteristic};
use ffmpeg_next::format::Pixel;
use ffmpeg_next::{ffi, frame};

/// A frame's YUV matrix, range and transfer function.
#[derive(Clone, Copy, PartialEq)]
pub struct ColorProperties {
    /// The YUV matrix, as one of swscale's `SWS_CS_` constants.
    pub matrix: i32,
    /// Whether black is 0 rather than 16.
    pub full_range: bool,
    /// The transfer function, if the frame is HDR.
    pub hdr: Option<HdrTransfer>,
}

impl ColorProperties {
    /// Reads the color tags of `frame`. For an untagged frame the matrix follows from its size, as in players.
    pub fn from_frame(frame: &frame::Video) -> Self {
        let hdr = match frame.color_transfer_characteristic() {
            TransferCharacteristic::SMPTE2084 => Some(HdrTransfer::Pq),
            TransferCharacteristic::ARIB_STD_B67 => Some(HdrTransfer::Hlg),
            _ => None,
        };
        let matrix = match frame.color_space() {
            Space::BT709 => ffi::SWS_CS_ITU709,
            Space::BT2020NCL | Space::BT2020CL => ffi::SWS_CS_BT2020,
            Space::Unspecified if hdr.is_some() => ffi::SWS_CS_BT2020,
            Space::Unspecified if frame.width().max(frame.height()) >= 1280 => ffi::SWS_CS_ITU709,
            _ => ffi::SWS_CS_ITU601,
        };
        let is_jpeg_format =
            matches!(frame.format(), Pixel::YUVJ420P | Pixel::YUVJ422P | Pixel::YUVJ444P | Pixel::YUVJ440P);
        Self { matrix, full_range: is_jpeg_format || frame.color_range() == Range::JPEG, hdr }
    }

    /// Returns a function from 8-bit YUV to nonlinear RGB in `0..=1`.
    pub fn yuv_to_rgb(&self) -> impl Fn([f32; 3]) -> [f32; 3] {
        let (red, blue) = match self.matrix {
            ffi::SWS_CS_ITU709 => (0.2126, 0.0722),
            ffi::SWS_CS_BT2020 => (0.2627, 0.0593),
            _ => (0.299, 0.114),
        };
        let (black, luma, chroma) =
            if self.full_range { (0.0, 1.0 / 255.0, 1.0 / 255.0) } else { (16.0, 1.0 / 219.0, 1.0 / 224.0) };
        let (v_red, u_blue) = (2.0 * (1.0 - red) * chroma, 2.0 * (1.0 - blue) * chroma);
        let (v_green, u_green) = (v_red * red / (1.0 - red - blue), u_blue * blue / (1.0 - red - blue));
        move |[y, u, v]| {
            let (y, u, v) = ((y - black) * luma, u - 128.0, v - 128.0);
            [y + v_red * v, y - u_green * u - v_green * v, y + u_blue * u]
        }
    }
}

/// A transfer function of ITU-R BT.2100.
#[derive(Clone, Copy, PartialEq)]
pub enum HdrTransfer {
    /// Perceptual quantizer.
    Pq,
    /// Hybrid log-gamma.
    Hlg,
}

const LOOKUP_TABLE_SIZE: usize = 4096;
/// HDR reference white (ITU-R BT.2408).
const REFERENCE_WHITE_NITS: f32 = 203.0;
/// Luminance up to this fraction of reference white is unchanged; higher values are compressed.
const TONE_MAP_KNEE: f32 = 0.75;
const BT2020_TO_BT709: [[f32; 3]; 3] =
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]];

/// A function on `0..=1`, sampled at uniform steps.
struct LookupTable(Vec<f32>);

impl LookupTable {
    fn new(function: impl Fn(f32) -> f32) -> Self {
        Self((0..LOOKUP_TABLE_SIZE).map(|step| function(step as f32 / (LOOKUP_TABLE_SIZE - 1) as f32)).collect())
    }

    fn evaluate(&self, x: f32) -> f32 {
        self.0[((x * (LOOKUP_TABLE_SIZE - 1) as f32 + 0.5) as usize).min(LOOKUP_TABLE_SIZE - 1)]
    }
}

static PQ_EOTF: LazyLock<LookupTable> = LazyLock::new(|| {
    LookupTable::new(|signal| {
        let power = signal.powf(1.0 / 78.84375);
        ((power - 0.8359375).max(0.0) / (18.851563 - 18.6875 * power)).powf(1.0 / 0.15930176) * 10_000.0
    })
});
static HLG_INVERSE_OETF: LazyLock<LookupTable> = LazyLock::new(|| {
    LookupTable::new(
        |x| if x <= 0.5 { x * x / 3.0 } else { (((x - 0.5599107) / 0.17883277).exp() + 0.28466892) / 12.0 },
    )
});
static HLG_OOTF_GAIN: LazyLock<LookupTable> =
    LazyLock::new(|| LookupTable::new(|luminance| 1000.0 * luminance.powf(0.2)));
/// Display gamma, indexed by the square root of linear light for finer resolution in shadows.
static DISPLAY_GAMMA: LazyLock<LookupTable> =
    LazyLock::new(|| LookupTable::new(|root| 255.0 * root.powf(2.0 / 2.4) + 0.5));

impl HdrTransfer {
    /// Returns a function from nonlinear BT.2020 RGB in `0..=1` to 8-bit SDR BT.709 RGB.
    pub fn create_tone_mapper(self) -> impl Fn([f32; 3]) -> [u8; 3] {
        let (linear, gain, gamma) =
            (if self == Self::Pq { &*PQ_EOTF } else { &*HLG_INVERSE_OETF }, &*HLG_OOTF_GAIN, &*DISPLAY_GAMMA);
        move |signal| {
            let [r, g, b] = signal.map(|x| linear.evaluate(x));
            let nits = if self == Self::Pq { 1.0 } else { gain.evaluate(0.2627 * r + 0.678 * g + 0.0593 * b) };
            let linear_rgb =
                BT2020_TO_BT709.map(|[x, y, z]| ((x * r + y * g + z * b) * (nits / REFERENCE_WHITE_NITS)).max(0.0));
            // Scaling all channels by the same factor preserves the hue.
            let peak = linear_rgb[0].max(linear_rgb[1]).max(linear_rgb[2]);
            let excess = peak - TONE_MAP_KNEE;
            let scale = if excess > 0.0 {
                (TONE_MAP_KNEE + (1.0 - TONE_MAP_KNEE) * excess / (excess + 1.0 - TONE_MAP_KNEE)) / peak
            } else {
                1.0
            };
            linear_rgb.map(|x| gamma.evaluate((x * scale).sqrt()) as u8)
        }
    }
}
