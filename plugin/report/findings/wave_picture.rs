//! Draws one request of a wave: a column for each bank, a row for each lane.

use std::fmt::Write;

use itertools::Itertools;

use super::Request;

const WORD_BYTES: u32 = 4;
const MAX_LANE_BYTES: u32 = 16;

/// SVG paths on a grid of unit cells.
pub struct Picture {
    pub bank_count: u32,
    pub lane_count: usize,
    /// The cells of conflict-free lanes.
    pub served: String,
    /// The cells of conflicting lanes.
    pub colliding: String,
    /// The rows of every second phase.
    pub odd_phases: String,
    /// The most words that one phase needs from one bank.
    pub ways: usize,
}

impl Picture {
    pub fn new(request: &Request) -> Self {
        let bytes = request.bytes.clamp(WORD_BYTES, MAX_LANE_BYTES).next_power_of_two();
        let bank_count = request.bank_count.max(1);
        let lanes = request.offsets.iter().zip(&request.phases).enumerate();
        let active =
            lanes.clone().filter_map(|(lane, (offset, phase))| Some((lane, (*offset)?, phase)));
        let touches = active.flat_map(|(lane, offset, phase)| {
            let first = offset / bytes * bytes / WORD_BYTES;
            let words = first..first + bytes / WORD_BYTES;
            words.map(move |word| (lane, (phase, word % bank_count), word))
        });
        let words = touches.clone().map(|(_, slot, word)| (slot, word)).unique();
        let depths = words.counts_by(|(slot, _)| slot);

        let [mut served, mut colliding, mut odd_phases] = [const { String::new() }; 3];
        let draw = |path: &mut String, x, y, width| {
            write!(path, "M{x} {y}h{width}v1h-{width}z").expect("a string takes any text");
        };
        for (lane, slot @ (_, bank), _) in touches {
            draw(if depths[&slot] > 1 { &mut colliding } else { &mut served }, bank, lane, 1);
        }
        for (lane, _) in lanes.filter(|(_, (_, phase))| *phase % 2 == 1) {
            draw(&mut odd_phases, 0, lane, bank_count);
        }
        let (lane_count, ways) = (request.offsets.len(), depths.into_values().fold(1, usize::max));
        Self { bank_count, lane_count, served, colliding, odd_phases, ways }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of served and of colliding cells.
    fn count_cells(bytes: u32, stride: u32) -> [usize; 2] {
        let offsets = (0..32).map(|lane| Some(lane * stride)).collect();
        let phases = (0..32).map(|lane| (lane * bytes / 128) as u8).collect();
        let picture = Picture::new(&Request { bank_count: 32, bytes, offsets, phases });
        [picture.served, picture.colliding].map(|path| path.matches('M').count())
    }

    #[test]
    fn only_different_words_of_one_bank_and_phase_collide() {
        assert_eq!(count_cells(4, 128), [0, 32], "a column of a square tile");
        assert_eq!(count_cells(4, 132), [32, 0], "a column of a padded tile");
        assert_eq!(count_cells(4, 0), [32, 0], "a broadcast");
        assert_eq!(count_cells(16, 16), [128, 0], "wide accesses, served in four phases");
    }
}
