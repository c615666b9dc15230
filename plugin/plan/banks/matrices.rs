//! The layouts that an array with [`Matrix`] sites permits, and the strides under them.
//!
//! A matrix has one base and one stride, so the only such layout is a gap after each stride. It is
//! valid if no row of a matrix crosses a gap, and each base keeps its alignment. For example, with
//! a stride of 128 and a gap of 16, the base `2048 * i + 32` becomes `2304 * i + 32`, but
//! `128 * i` becomes `144 * i`, which is misaligned. Both are proved from the known bits.
//!
//! A wave's block has no stride, so it permits any padding whose gaps fall between blocks. If its
//! lanes can exchange their sources, it also permits a swizzle that exchanges slots in pairs.

use std::fmt;

use itertools::{Itertools, iproduct};

use super::cost::count_conflicts;
use super::layout::{Layout, Map};
use super::problem::Problem;
use crate::model::access::Site;
use crate::model::matrix::Matrix;
use crate::model::offset::{Offset, Term, maximum};
use crate::target::banks::WORD_BYTES;
use crate::target::wmma::BASE_ALIGNMENT;

/// The cost, in bank cycles, of exchanging the 64-bit addresses of one wave.
const PERMUTATION_CYCLES: f32 = 16.0;

/// Why an array with matrix sites has no padding.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct MatrixRefusal {
    is_wave_block: bool,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Cause {
    Dynamic,
    UnequalStrides,
    Unproved,
    NoRoom,
}

impl fmt::Display for MatrixRefusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.is_wave_block {
            "its loads straight to LDS permit only padding between waves' blocks, and "
        } else {
            "its WMMA accesses permit only padding by a common stride, and "
        })?;
        formatter.write_str(match self.cause {
            Cause::Dynamic => "dynamic shared memory cannot grow",
            Cause::UnequalStrides => "their strides differ",
            Cause::Unproved => "no padding is proved to keep them contiguous and aligned",
            Cause::NoRoom => {
                "the array cannot grow that much without the risk of a lower occupancy"
            }
        })
    }
}

/// `None` if no site is a matrix, or some layout is valid and fits.
pub fn find_matrix_refusal(problem: &Problem) -> Option<MatrixRefusal> {
    let matrices = problem.sites.iter().filter_map(|site| site.matrix);
    let is_wave_block = matrices.clone().next()?.is_wave_block();
    let paddings = list_matrix_paddings(problem, WORD_BYTES)?;
    let cause = if permits_swizzles(problem) {
        return None;
    } else if problem.is_dynamic {
        Cause::Dynamic
    } else if !is_wave_block && !matrices.map(|matrix| matrix.stride_bytes).all_equal() {
        Cause::UnequalStrides
    } else if paddings.is_empty() {
        Cause::Unproved
    } else if paddings.iter().all(|layout| layout.bytes > problem.byte_limit) {
        Cause::NoRoom
    } else {
        return None;
    };
    Some(MatrixRefusal { is_wave_block, cause })
}

/// Whether each matrix site can exchange its lanes, for less than the conflicts cost.
pub fn permits_swizzles(problem: &Problem) -> bool {
    let requests = problem.requests.iter().filter(|r| problem.sites[r.site].matrix.is_some());
    let cost = PERMUTATION_CYCLES * requests.map(|request| request.weight).sum::<f32>();
    let is_worthwhile =
        || count_conflicts(problem).is_some_and(|c| c.cycles - c.ideal_cycles > cost);
    problem.sites.iter().all(|site| site.matrix.is_none_or(|m| is_permutable(&site.offset, m)))
        && (cost == 0.0 || is_worthwhile())
}

fn is_permutable(offset: &Offset, matrix: Matrix) -> bool {
    matrix.is_permutable && offset.alignment() >= matrix.row_bytes
}

/// Whether the layout is linear over GF(2) in the whole region, apart from a key.
pub fn is_swizzle(layout: &Layout) -> bool {
    matches!(layout.map, Map::Swizzled { tail: None, .. } | Map::Keyed { .. })
}

/// Whether a swizzle flips only bits that select a slot, and reads none that it flips.
fn exchanges_slots(layout: &Layout, block: Matrix) -> bool {
    let flips = (0..u32::BITS).map(|bit| layout.map_offset(1 << bit) ^ (1 << bit));
    let flipped_bits = flips.clone().fold(0, |all, bits| all | bits);
    flipped_bits & !(block.row_bytes - block.element_bytes) == 0
        && flips.enumerate().all(|(bit, bits)| bits == 0 || flipped_bits >> bit & 1 == 0)
}

/// The valid paddings of at least this granule, whether they fit or not, smallest first. `None` if
/// no site is a matrix.
pub fn list_matrix_paddings(problem: &Problem, granule: u32) -> Option<Vec<Layout>> {
    let matrices = problem.sites.iter().filter_map(|site| site.matrix);
    let matrix = matrices.max_by_key(Matrix::get_chunk_bytes)?;
    let (stride, granule) = (matrix.stride_bytes, granule.max(matrix.get_chunk_bytes()));
    let (rows, gap_counts) = if matrix.is_wave_block() {
        let declared = problem.declared_strides.iter().copied().filter(|&row| row > stride);
        let rows = (0..4).map(|power| stride << power).chain(declared);
        (rows.filter(|&row| row < problem.bytes).unique().collect(), &[1, 2, 3, 4, 8, 16][..])
    } else {
        (vec![stride], &[1, 2, 3, 4][..])
    };
    let paddings = iproduct!(rows, gap_counts).filter_map(|(row, &count)| {
        let gap = count * granule;
        // A growth by whole alignments keeps the alignment of the arrays that follow.
        let growth = (problem.bytes.saturating_sub(1) / row * gap).next_multiple_of(BASE_ALIGNMENT);
        let layout =
            Layout { map: Map::Padded { row, gap }, granule, bytes: problem.bytes + growth };
        let is_usable =
            gap <= row && gap < problem.banks.row_bytes() && row.is_multiple_of(granule);
        (is_usable && plan_strides(&layout, &problem.sites).is_some()).then_some(layout)
    });
    Some(paddings.sorted_by_key(|layout| layout.bytes).collect())
}

/// Each WMMA site with its new stride in elements; `None` if `layout` is not valid for a matrix.
pub fn plan_strides(layout: &Layout, sites: &[Site]) -> Option<Vec<(usize, u32)>> {
    let mut strides = Vec::new();
    for (index, Site { offset, matrix, .. }) in sites.iter().enumerate() {
        let Some(matrix) = *matrix else { continue };
        let gap = match layout.map {
            Map::Identity => 0,
            Map::Padded { row, gap } if is_valid_padding(offset, matrix, row, gap) => gap,
            _ if is_swizzle(layout)
                && is_permutable(offset, matrix)
                && exchanges_slots(layout, matrix) =>
            {
                0
            }
            _ => return None,
        };
        if !matrix.is_wave_block() {
            strides.push((index, (matrix.stride_bytes + gap) / matrix.element_bytes));
        }
    }
    Some(strides)
}

fn is_valid_padding(offset: &Offset, matrix: Matrix, row: u32, gap: u32) -> bool {
    let get_last_start = |period| get_max_remainder(offset, period);
    let keeps_base_alignment = gap.is_multiple_of(BASE_ALIGNMENT) || get_last_start(2 * row) < row;
    gap.is_multiple_of(matrix.get_chunk_bytes())
        && get_last_start(row) + matrix.row_bytes <= row
        && (matrix.is_wave_block() || (row == matrix.stride_bytes && keeps_base_alignment))
}

/// An upper bound on `offset % period`.
fn get_max_remainder(offset: &Offset, period: u32) -> u32 {
    let alignment = offset.alignment().min(1 << period.trailing_zeros());
    let is_multiple = |term: &Term| {
        let step = u64::from(term.scale) << term.possible_ones.trailing_zeros();
        // A product that wraps stays a multiple only of a power of two.
        step.is_multiple_of(period.into())
            && (period.is_power_of_two() || maximum(&offset.terms).is_some())
    };
    let constant = (offset.constant as i32).rem_euclid(period as i32) as u32;
    let others = maximum(offset.terms.iter().filter(|term| !is_multiple(term)));
    others.map_or(u32::MAX, |others| others + constant).min(period - alignment)
}
