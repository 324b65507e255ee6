//! Parses what FFmpeg does not expose of MPEG-TS (ISO 13818-1): discontinuity indicators and program table changes.
//!
//! FFmpeg never changes the codec of a stream. A file is therefore read in segments, and a segment ends where the PAT
//! or a PMT shows that its streams were replaced.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

const PACKET_SIZE: usize = 188;
const SYNC_BYTE: u8 = 0x47;
/// Scan granularity. A file without TS packets in its first block is not a transport stream.
const BLOCK_SIZE: usize = 1 << 16;

/// A PAT's program numbers, or a PMT's PIDs with their stream types.
type TableEntries = Vec<(u16, u8)>;

/// Whether the TS packet at byte offset `position` has its discontinuity indicator set.
pub fn has_discontinuity_indicator(file: &File, position: u64) -> bool {
    let mut bytes = [0; 10];
    let has_indicator =
        |header: &[u8]| header[0] == SYNC_BYTE && header[3] & 0x20 != 0 && header[4] > 0 && header[5] & 0x80 != 0;
    // M2TS (Blu-ray) prefixes each packet with four bytes.
    file.read_exact_at(&mut bytes, position).is_ok() && (has_indicator(&bytes) || has_indicator(&bytes[4..]))
}

/// Scans one segment for PAT and PMT changes.
#[derive(Default)]
pub struct ProgramTableScanner {
    /// Byte offset up to which the file has been scanned; `u64::MAX` when scanning is complete.
    scanned_offset: u64,
    is_synchronized: bool,
    /// The latest entries of each table, by program number (`None` for the PAT).
    last_entries: HashMap<Option<u16>, TableEntries>,
    /// Byte offset of the latest PAT.
    pat_offset: u64,
    /// Byte offset of the next segment.
    pub segment_end: Option<u64>,
}

impl ProgramTableScanner {
    /// Creates a scanner for the segment at byte offset `start`.
    pub fn new(start: u64) -> Self {
        Self { scanned_offset: start, ..Self::default() }
    }

    /// Skips the bytes before `position` that have not been scanned.
    pub fn skip_to(&mut self, position: u64) {
        self.scanned_offset = self.scanned_offset.max(position);
    }

    /// Scans the bytes that a read of `length` bytes at `position` will return. Reads beyond the scan are ignored.
    pub fn scan_ahead(&mut self, file: &File, position: u64, length: usize) {
        while position <= self.scanned_offset && self.scanned_offset < position + length as u64 {
            let mut block = vec![0; BLOCK_SIZE];
            let read_count = file.read_at(&mut block, self.scanned_offset).unwrap_or(0);
            let (mut offset, mut packet_count) = (0, 0);
            while self.segment_end.is_none() && offset + PACKET_SIZE + 4 < read_count {
                if block[offset] == SYNC_BYTE
                    && (block[offset + PACKET_SIZE] == SYNC_BYTE || block[offset + PACKET_SIZE + 4] == SYNC_BYTE)
                {
                    self.process_packet(&block[offset..offset + PACKET_SIZE], self.scanned_offset + offset as u64);
                    offset += PACKET_SIZE;
                    packet_count += 1;
                } else {
                    offset += 1;
                }
            }
            self.is_synchronized |= packet_count > BLOCK_SIZE / PACKET_SIZE / 2;
            let should_continue = self.is_synchronized && self.segment_end.is_none() && read_count == BLOCK_SIZE;
            self.scanned_offset = if should_continue { self.scanned_offset + offset as u64 } else { u64::MAX };
        }
    }

    fn process_packet(&mut self, packet: &[u8], position: u64) {
        let Some((table, current)) = parse_section(packet).and_then(parse_entries) else { return };
        self.pat_offset = if table.is_none() { position } else { self.pat_offset };
        let Some(previous) = self.last_entries.insert(table, current.clone()) else { return };
        let mut type_matches =
            previous.iter().flat_map(|old| current.iter().filter(|new| new.0 == old.0).map(|new| new.1 == old.1));
        if type_matches.clone().next().is_none() || !type_matches.all(|same_type| same_type) {
            let follows_pat = position - self.pat_offset < 8 * PACKET_SIZE as u64;
            self.segment_end = Some(if follows_pat { self.pat_offset } else { position });
        }
    }
}

/// Returns the table section contained in `packet`, without its CRC; `None` if it is incomplete or the CRC is wrong.
fn parse_section(packet: &[u8]) -> Option<&[u8]> {
    let header_size = if packet[3] & 0x20 == 0 { 4 } else { 5 + usize::from(packet[4]) };
    let (pointer, payload) = packet.get(header_size..).filter(|_| packet[1] & 0x40 != 0)?.split_first()?;
    let section = payload.get(usize::from(*pointer)..)?;
    let section =
        section.get(..3 + usize::from(read_low_bits(section.get(1..3)?, 12))).filter(|section| section.len() >= 16)?;
    let shift_crc = |crc: u32, _| (crc << 1) ^ if crc >> 31 == 1 { 0x04c1_1db7 } else { 0 };
    let crc = section.iter().fold(u32::MAX, |crc, byte| (0..8).fold(crc ^ (u32::from(*byte) << 24), shift_crc));
    (crc == 0).then(|| &section[..section.len() - 4])
}

/// Returns the low `bit_count` bits of a big-endian `u16`.
fn read_low_bits(bytes: &[u8], bit_count: u32) -> u16 {
    u16::from_be_bytes([bytes[0], bytes[1]]) & (u16::MAX >> (16 - bit_count))
}

/// Returns the program number of a PMT, or `None` for the PAT, and the table's entries.
fn parse_entries(section: &[u8]) -> Option<(Option<u16>, TableEntries)> {
    let (table, entries) = match section[0] {
        0 => (
            None,
            section[8..]
                .as_chunks::<4>()
                .0
                .iter()
                .map(|entry| (read_low_bits(entry, 16), 0))
                .filter(|entry| entry.0 != 0)
                .collect(),
        ),
        2 => {
            let (mut rest, mut streams) =
                (section.get(12 + usize::from(read_low_bits(&section[10..], 12))..)?, Vec::new());
            while rest.len() >= 5 {
                streams.push((read_low_bits(&rest[1..], 13), rest[0]));
                rest = rest.get(5 + usize::from(read_low_bits(&rest[3..], 12))..)?;
            }
            (Some(read_low_bits(&section[3..], 16)), streams)
        }
        _ => return None,
    };
    (!entries.is_empty()).then_some((table, entries))
}
