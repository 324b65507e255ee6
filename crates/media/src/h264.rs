//! The subset of H.264 syntax that is needed to splice frames from two encoders into one stream.
//!
//! NAL units are written with Annex B start codes, which every muxer accepts. Each GOP carries its parameter sets.

use std::borrow::Cow;

use ffmpeg_next::codec;

const START_CODE: &[u8] = &[0, 0, 0, 1];
/// NAL unit types. Types 1 to `IDR_SLICE` are slices.
const IDR_SLICE: u8 = 5;
const SPS: u8 = 7;
const PPS: u8 = 8;
const ACCESS_UNIT_DELIMITER: u8 = 9;

/// A stream's NAL framing and parameter sets.
#[derive(Clone)]
pub struct H264Header {
    /// Size in bytes of each unit's length prefix; `None` for Annex B.
    nal_length_size: Option<usize>,
    parameter_sets: Vec<Vec<u8>>,
}

/// A packet, split at its first slice.
pub struct AccessUnit<'a> {
    prefix_units: Vec<&'a [u8]>,
    slices: Cow<'a, [u8]>,
    /// Whether this is an IDR frame: neither it nor any later frame references an earlier one.
    pub is_idr: bool,
}

fn get_nal_type(unit: &[u8]) -> u8 {
    unit.first().map_or(0, |byte| byte & 0x1f)
}

fn is_slice(unit: &[u8]) -> bool {
    (1..=IDR_SLICE).contains(&get_nal_type(unit))
}

fn join_with_start_codes<'a>(units: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    units.into_iter().flat_map(|unit| [START_CODE, unit]).collect::<Vec<_>>().concat()
}

/// Removes one length-prefixed unit from the front of `bytes`.
fn take_length_prefixed<'a>(bytes: &mut &'a [u8], nal_length_size: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..nal_length_size)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    bytes.split_off(..length)
}

/// Returns the units before the first slice, and the remaining bytes from that slice's start code.
fn split_at_start_codes(bytes: &[u8]) -> (Vec<&[u8]>, &[u8]) {
    let find_next_start_code =
        |bytes: &[u8]| bytes.windows(3).position(|window| window == &START_CODE[1..]).unwrap_or(bytes.len());
    let (mut units, mut rest) = (Vec::new(), &bytes[find_next_start_code(bytes)..]);
    while let Some(tail) = rest.get(3..).filter(|tail| !is_slice(tail)) {
        let (unit, remainder) = tail.split_at(find_next_start_code(tail));
        units.push(&unit[..unit.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]);
        rest = remainder;
    }
    (units, rest)
}

impl H264Header {
    /// Parses the extradata of `parameters`; `None` unless it is H.264 with parameter sets.
    pub fn from_parameters(parameters: &codec::Parameters) -> Option<Self> {
        // SAFETY: the parameters are alive, and own this many bytes.
        let bytes = unsafe {
            let parameters = &*parameters.as_ptr();
            let length = usize::try_from(parameters.extradata_size).ok().filter(|length| *length > 0)?;
            std::slice::from_raw_parts(parameters.extradata, length)
        };
        let (nal_length_size, units) = match bytes {
            // ISO 14496-15 configuration record: a counted list of SPS, then one of PPS.
            [1, _, _, _, nal_length_size, lists @ ..] => {
                let (mut lists, mut units) = (lists, Vec::new());
                for mask in [0x1f, 0xff] {
                    for _ in 0..lists.split_off_first()? & mask {
                        units.push(take_length_prefixed(&mut lists, 2)?);
                    }
                }
                (Some(usize::from(nal_length_size & 3) + 1), units)
            }
            _ => (None, split_at_start_codes(bytes).0),
        };
        let sets = units.into_iter().filter(|unit| matches!(get_nal_type(unit), SPS | PPS));
        let header = Self { nal_length_size, parameter_sets: sets.map(<[u8]>::to_vec).collect() };
        (parameters.id() == codec::Id::H264 && header.parameter_sets.len() >= 2).then_some(header)
    }

    /// Serializes the parameter sets with start codes.
    pub fn to_annex_b(&self) -> Vec<u8> {
        join_with_start_codes(self.parameter_sets.iter().map(Vec::as_slice))
    }

    /// Parses `packet`; `None` if it is malformed, has no slice, or has parameter sets that differ from the header's.
    pub fn parse_packet<'a>(&self, mut packet: &'a [u8]) -> Option<AccessUnit<'a>> {
        let (mut prefix_units, slices, first_slice) = match self.nal_length_size {
            Some(nal_length_size) => {
                let mut units = Vec::new();
                while !packet.is_empty() {
                    units.push(take_length_prefixed(&mut packet, nal_length_size)?);
                }
                let slices = units.split_off(units.iter().position(|unit| is_slice(unit))?);
                (units, join_with_start_codes(slices.iter().copied()).into(), slices[0])
            }
            None => {
                let (prefix_units, slices) = split_at_start_codes(packet);
                (prefix_units, slices.into(), slices.get(3..)?)
            }
        };
        prefix_units.retain(|unit| {
            !matches!(get_nal_type(unit), 0 | ACCESS_UNIT_DELIMITER)
                && self.parameter_sets.iter().all(|set| set != unit)
        });
        let has_no_new_parameter_sets = prefix_units.iter().all(|unit| !matches!(get_nal_type(unit), SPS | PPS));
        has_no_new_parameter_sets.then_some(AccessUnit {
            prefix_units,
            slices,
            is_idr: get_nal_type(first_slice) == IDR_SLICE,
        })
    }

    /// Serializes `units` as a packet that is decodable without extradata.
    pub fn build_packet(&self, units: &AccessUnit) -> Vec<u8> {
        let mut bytes = if units.is_idr { self.to_annex_b() } else { Vec::new() };
        bytes.extend(join_with_start_codes(units.prefix_units.iter().copied()));
        // An access unit must begin with a four-byte start code.
        bytes.extend((!units.slices.starts_with(START_CODE)).then_some(0));
        bytes.extend_from_slice(&units.slices);
        bytes
    }
}
