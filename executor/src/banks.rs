//! The bank cycles of one shared memory request.
//!
//! Banks are 4 bytes wide. A request is served in phases, each a fixed set of lanes, and a phase
//! takes as many cycles as the largest number of words that it needs from one bank.
//!
//! Sources: the CUDA programming guide; NVIDIA's developer forum, "Unexpected shared memory bank
//! conflict"; `docs/empirical-lds/lds_summary.md` in nod-ai/amd-shark-ai; Triton's AMD back end.

use crate::protocol::{Cycles, Operation};

const WORD_BYTES: u64 = 4;
pub const MAX_REQUEST_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// `(lane, address)` for each active lane.
    pub addresses: &'a [(usize, u64)],
    /// The bytes that each lane transfers.
    pub width: u64,
    pub operation: Operation,
    /// A tile instruction's phases do not merge when lanes share addresses.
    pub is_tile: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BankModel {
    /// 32 banks, with consecutive lanes in each phase.
    Generic,
    Nvidia,
    /// gfx942 and RDNA3.
    InterleavedReads,
    Gfx950,
    Gfx1250,
}

impl BankModel {
    pub fn new(triple: &str, cpu: &str) -> Self {
        match cpu {
            _ if triple.starts_with("nvptx") => Self::Nvidia,
            "gfx950" => Self::Gfx950,
            _ if cpu.starts_with("gfx125") => Self::Gfx1250,
            _ if cpu.starts_with("gfx94") || cpu.starts_with("gfx11") => Self::InterleavedReads,
            _ => Self::Generic,
        }
    }

    pub fn count_cycles(self, request: Request) -> Cycles {
        let is_load = request.operation == Operation::Load;
        let is_16_byte_load = is_load && request.width == MAX_REQUEST_BYTES;
        match self {
            Self::Nvidia
                if is_load
                    && !request.is_tile
                    && request.width > WORD_BYTES
                    && request.has_paired_lanes() =>
            {
                request.count_cycles(32, |lane| lane / (2 * request.get_lanes_per_phase(32)))
            }
            Self::InterleavedReads if is_16_byte_load => {
                request.count_quad_cycles(32, [0, 1, 2, 3, 1, 0, 3, 2])
            }
            Self::Gfx950 if is_16_byte_load => {
                request.count_quad_cycles(64, [0, 1, 1, 0, 1, 0, 0, 1])
            }
            // The sources disagree, so the model with more conflict cycles counts.
            Self::Gfx950 if request.width <= WORD_BYTES => {
                let [half_wave, full_wave] = [32, 64].map(|n| request.count_consecutive_cycles(n));
                let cycles = half_wave.ideal + (full_wave.cycles - full_wave.ideal);
                Cycles { cycles: cycles.max(half_wave.cycles), ideal: half_wave.ideal }
            }
            Self::Gfx950 | Self::Gfx1250 => request.count_consecutive_cycles(64),
            _ => request.count_consecutive_cycles(32),
        }
    }
}

impl Request<'_> {
    /// Whether active lanes n and n^1 always share an address, or n and n^2 do.
    fn has_paired_lanes(self) -> bool {
        let mut by_lane = [None; 64];
        for &(lane, address) in self.addresses {
            by_lane[lane] = Some(address);
        }
        [1, 2].into_iter().any(|lane_mask| {
            self.addresses.iter().all(|&(lane, address)| {
                by_lane[lane ^ lane_mask].is_none_or(|other| other == address)
            })
        })
    }

    fn get_lanes_per_phase(self, bank_count: u64) -> usize {
        (bank_count * WORD_BYTES / self.width.max(WORD_BYTES)) as usize
    }

    fn count_consecutive_cycles(self, bank_count: u64) -> Cycles {
        let lanes_per_phase = self.get_lanes_per_phase(bank_count);
        self.count_cycles(bank_count, |lane| lane / lanes_per_phase)
    }

    /// `quad_phases` gives the phase of each 4 consecutive lanes within a set of 32 lanes.
    fn count_quad_cycles(self, bank_count: u64, quad_phases: [usize; 8]) -> Cycles {
        self.count_cycles(bank_count, |lane| lane / 32 * 8 + quad_phases[lane % 32 / 4])
    }

    fn count_cycles(self, bank_count: u64, get_phase: impl Fn(usize) -> usize) -> Cycles {
        let mut words = Vec::with_capacity(self.addresses.len());
        for &(lane, address) in self.addresses {
            let phase = get_phase(lane);
            let accessed = address / WORD_BYTES..(address + self.width).div_ceil(WORD_BYTES);
            words.extend(accessed.map(|word| (phase, word % bank_count, word)));
        }
        words.sort_unstable();
        // Atomics to one word are serialised under any layout; other accesses are broadcast.
        if self.operation != Operation::ReadModifyWrite {
            words.dedup();
        }
        let mut total = Cycles::default();
        for phase in words.chunk_by(|a, b| a.0 == b.0) {
            let by_bank = phase.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len);
            let by_word = phase.chunk_by(|a, b| a.2 == b.2).map(<[_]>::len);
            total.cycles += by_bank.max().unwrap_or(0) as u64;
            total.ideal += by_word.max().unwrap_or(0) as u64;
        }
        total
    }
}
