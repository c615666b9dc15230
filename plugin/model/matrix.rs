//! An access to several rows from one base and one stride, as a WMMA load or store makes.
//! The block that a wave loads straight to LDS is a matrix of one row, with an element for each lane.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::target::wmma::CHUNK_BYTES;

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Matrix {
    pub row_count: u32,
    pub row_bytes: u32,
    pub stride_bytes: u32,
    pub element_bytes: u32,
    pub phase_rows: PhaseRows,
    /// Whether the lanes of a wave's block can exchange their sources.
    pub is_permutable: bool,
}

/// The rows that one bank cycle serves; for WMMA, in the instructions that ptxas selects.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum PhaseRows {
    /// Consecutive elements of a wave's block.
    One,
    /// One chunk of each row.
    Eight,
    /// Two chunks of each row.
    Four,
    /// Two chunks of the even rows among 8, or of the odd ones.
    Alternate,
    /// Half a chunk of every fourth row among 16: transposed bytes are loaded one by one.
    EveryFourth,
}

impl Matrix {
    /// Such an access has no stride operand.
    pub fn is_wave_block(&self) -> bool {
        self.phase_rows == PhaseRows::One
    }

    /// The bytes that one lane of a request transfers.
    pub fn get_chunk_bytes(&self) -> u32 {
        if self.is_wave_block() { self.element_bytes } else { CHUNK_BYTES }
    }

    /// The chunks of the matrix at `base`, as the lanes of requests.
    pub fn list_requests(&self, base: u32) -> Vec<SmallVec<(u8, u32), 32>> {
        if self.is_wave_block() {
            let offsets = (base..base + self.row_bytes).step_by(self.element_bytes as usize);
            return vec![(0..).zip(offsets).collect()];
        }
        if self.phase_rows == PhaseRows::EveryFourth {
            let list_lanes = |start: u32| {
                let rows = 0..self.row_count.min(16);
                rows.map(|row| ((row % 4 * 8 + row / 4) as u8, start + row * self.stride_bytes))
                    .collect()
            };
            return (base..base + self.row_bytes)
                .step_by(CHUNK_BYTES as usize)
                .map(list_lanes)
                .collect();
        }
        let is_wide = self.phase_rows != PhaseRows::Eight && self.row_bytes > CHUNK_BYTES;
        let strip_bytes = CHUNK_BYTES << u32::from(is_wide);
        let mut offsets = Vec::new();
        for strip in (0..self.row_bytes).step_by(strip_bytes as usize) {
            for index in 0..self.row_count {
                let is_alternating = self.phase_rows == PhaseRows::Alternate;
                let row = if is_alternating {
                    index / 8 * 8 + index % 4 * 2 + index / 4 % 2
                } else {
                    index
                };
                let start = base + row * self.stride_bytes + strip;
                offsets.extend((start..start + strip_bytes).step_by(CHUNK_BYTES as usize));
            }
        }
        offsets.chunks(32).map(|chunks| (0..).zip(chunks.iter().copied()).collect()).collect()
    }
}
