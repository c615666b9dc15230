//! Enumerates the candidate layouts for one array and granule.
//!
//! No candidate exceeds `Problem::byte_limit`. Within that limit every kind can grow the array: a
//! padding by its gaps, a transposition to whole rows, and a swizzle to whole blocks.

use itertools::{Itertools, iproduct};

use super::cost::Phase;
use super::layout::{Layout, Map, XorTerm};
use super::matrices::list_matrix_paddings;
use super::problem::Problem;
use crate::target::banks::WORD_BYTES;

/// Paddings and transpositions, which treat the array as rows. The smallest come first.
pub fn list_row_layouts(problem: &Problem, granule: u32, phases: &[Phase]) -> Vec<Layout> {
    const MAX_OBSERVED_STRIDES: usize = 4;
    let &Problem { bytes, byte_limit, is_dynamic, .. } = problem;
    if is_dynamic {
        return Vec::new();
    } else if let Some(mut paddings) = list_matrix_paddings(problem, granule) {
        paddings.retain(|layout| layout.bytes <= byte_limit);
        return paddings;
    }
    let conflicting = phases.iter().filter(|p| p.cycles_before > 1 && !p.request.is_data_dependent);
    let observed = conflicting.filter_map(|phase| infer_row_stride(phase.offsets())).unique();
    let rows = (3..bytes.ilog2() + 1)
        .map(|power| 1 << power)
        .chain(problem.declared_strides.iter().copied())
        .chain(observed.filter(|stride| !stride.is_power_of_two()).take(MAX_OBSERVED_STRIDES))
        .filter(|&row| row.is_multiple_of(granule) && (granule + 1..bytes).contains(&row))
        .unique();

    let row_bytes = problem.banks.row_bytes();
    let mut layouts = Vec::new();
    for row in rows {
        let gaps = [1, 2, 3, 4, 8, 16].map(|granules| granules * granule);
        // If a wave covers two or four rows, these gaps put each in its own part of the banks.
        let bank_shifting_gaps =
            [row_bytes / 2, row_bytes / 4].map(|part| part.wrapping_sub(row) % (2 * part));
        // No gap is wider than a row, which keeps an out-of-bounds load near the array.
        let is_usable =
            |&gap: &u32| (1..row_bytes).contains(&gap) && gap <= row && gap.is_multiple_of(granule);
        for gap in gaps.into_iter().chain(bank_shifting_gaps).filter(is_usable).unique() {
            let bytes = bytes + (bytes - 1) / row * gap;
            layouts.push(Layout { map: Map::Padded { row, gap }, granule, bytes });
        }
        let rows = bytes.div_ceil(row);
        layouts.push(Layout { map: Map::Transposed { row, rows }, granule, bytes: rows * row });
    }
    layouts.retain(|layout| layout.bytes <= byte_limit);
    layouts.sort_by_key(|layout| layout.bytes);
    layouts
}

/// The distance from the first offset to the first one that breaks their uniform spacing, or the
/// spacing if none does.
fn infer_row_stride(offsets: &[u32]) -> Option<u32> {
    let spacing = offsets.get(1)? - offsets[0];
    let jump = offsets.windows(2).find(|pair| pair[1] - pair[0] != spacing);
    Some(jump.map_or(spacing, |pair| pair[1] - offsets[0]))
}

/// Every term that XORs one bit field of the bank row index into the bank index. Narrow fields come
/// first, since they produce fewer distinct addresses.
pub fn list_xor_terms(problem: &Problem, granule: u32) -> Vec<XorTerm> {
    let list_terms = |row_bytes| list_terms_for_row_size(problem.bytes, row_bytes, granule);
    let mut row_sizes = problem.banks.get_row_sizes().collect_vec();
    if problem.is_dynamic {
        // A key needs all terms to read only bits above one block.
        row_sizes = Vec::from_iter(
            if granule == WORD_BYTES { row_sizes.last() } else { row_sizes.first() }.copied(),
        );
    }
    row_sizes.into_iter().flat_map(list_terms).collect()
}

fn list_terms_for_row_size(array_bytes: u32, row_bytes: u32, granule: u32) -> Vec<XorTerm> {
    let (granule_bit, row_bit) = (granule.ilog2(), row_bytes.ilog2());
    let end = (array_bytes - 1).ilog2() + 1;
    let mask = row_bytes - granule;
    let mut xor_terms = Vec::new();
    for (width, source) in iproduct!(1..=row_bit - granule_bit, row_bit..end) {
        if source + width > end {
            continue;
        }
        let ones = (1 << width) - 1;
        for target in granule_bit..=row_bit - width {
            xor_terms.push(XorTerm {
                shift: source - target,
                field: ones << target,
                copies: 1,
                mask,
            });
        }
        // Each butterfly stage skips a different bank bit, so repeat the field over all of them.
        let copies =
            (granule_bit..row_bit).step_by(width as usize).map(|bit| 1 << bit).sum::<u32>();
        if !copies.is_power_of_two() {
            xor_terms.push(XorTerm { shift: source, field: ones, copies, mask });
        }
    }
    xor_terms
}

/// A swizzle permutes bytes within aligned blocks. The array is rounded up to whole blocks if
/// `problem.byte_limit` allows; otherwise its partial last block is not permuted.
pub fn build_swizzle(problem: &Problem, granule: u32, xor_terms: &[XorTerm]) -> Layout {
    if problem.is_dynamic {
        return Layout {
            map: Map::Keyed { xor_terms: xor_terms.into() },
            granule,
            bytes: problem.bytes,
        };
    }
    let flipped = xor_terms.iter().fold(0, |bits, term| bits | term.apply(u32::MAX));
    let block = 2 << flipped.ilog2();
    let (bytes, tail) = match problem.bytes.next_multiple_of(block) {
        rounded if rounded <= problem.byte_limit => (rounded, None),
        rounded => (problem.bytes, Some(rounded - block)),
    };
    Layout { map: Map::Swizzled { xor_terms: xor_terms.into(), tail }, granule, bytes }
}
