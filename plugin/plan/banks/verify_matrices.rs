//! Checks that a mapped base and a new stride reach the mapped chunks of each matrix site.
//!
//! The layout must repeat with the stride, which is checked for every chunk of the region. The
//! rows and the base's alignment are evaluated for some values of the leaves, as a test of the
//! proofs in `matrices`. Under a swizzle, the slots of a wave's block must swap in pairs instead.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::layout::{Layout, Map};
use crate::model::access::Site;
use crate::model::matrix::Matrix;
use crate::model::offset::Offset;
use crate::target::wmma::{BASE_ALIGNMENT, CHUNK_BYTES};

const TRIAL_COUNT: u32 = 12;

/// `strides` holds each matrix site with its new stride in elements, and `evaluate` gives the value
/// of an offset for the drawn leaves. The error is the index of a site.
pub fn verify_matrices(
    layout: &Layout,
    bytes: u32,
    sites: &[Site],
    strides: &[(usize, u32)],
    evaluate: impl Fn(&Offset, &dyn Fn(u32) -> u32) -> u32,
) -> Result<(), usize> {
    let (mut strides, mut periodic) = (strides.iter(), FxHashSet::default());
    for (site, Site { offset, matrix, .. }) in sites.iter().enumerate() {
        let Some(matrix) = matrix else { continue };
        let violation = Err(site);
        let is_swizzled =
            matches!(layout.map, Map::Swizzled { tail: None, .. } | Map::Keyed { .. });
        let keeps_rows = matches!(layout.map, Map::Identity | Map::Padded { .. });
        if !(keeps_rows || (is_swizzled && matrix.is_permutable)) {
            return violation;
        } else if !matrix.is_wave_block() {
            let new_stride = match strides.next() {
                Some(&(index, stride)) if index == site => stride * matrix.element_bytes,
                _ => return violation,
            };
            let is_periodic = |start| {
                layout.map_offset(start + matrix.stride_bytes)
                    == layout.map_offset(start) + new_stride
            };
            let mut starts =
                (0..bytes.saturating_sub(matrix.stride_bytes)).step_by(CHUNK_BYTES as usize);
            if !new_stride.is_multiple_of(CHUNK_BYTES)
                || (periodic.insert((matrix.stride_bytes, new_stride)) && !starts.all(is_periodic))
            {
                return violation;
            }
        }
        let alignment = if matrix.is_wave_block() { matrix.element_bytes } else { BASE_ALIGNMENT };
        for trial in 0..TRIAL_COUNT {
            let draw = |leaf| FxBuildHasher.hash_one((site, trial, leaf)) as u32 % (2 << trial);
            let base = evaluate(offset, &draw);
            if base >= bytes {
                continue;
            } else if is_swizzled {
                if !is_exchanged_in_pairs(layout, base, matrix) {
                    return violation;
                }
                continue;
            }
            let (mapped, last) = (layout.map_offset(base), matrix.row_bytes - 1);
            if mapped % alignment != base % alignment
                || layout.map_offset(base + last) != mapped + last
            {
                return violation;
            }
        }
    }
    Ok(())
}

/// Whether the block at `base` is aligned, and each slot swaps with one of the same block.
fn is_exchanged_in_pairs(layout: &Layout, base: u32, block: &Matrix) -> bool {
    let slots = base..base + block.row_bytes;
    let is_exchanged = |slot| {
        let mapped = layout.map_offset(slot);
        slots.contains(&mapped)
            && mapped.is_multiple_of(block.element_bytes)
            && layout.map_offset(mapped) == slot
    };
    base.is_multiple_of(block.row_bytes)
        && slots.clone().step_by(block.element_bytes as usize).all(is_exchanged)
}

#[cfg(test)]
mod tests {
    use super::super::matrices::plan_strides;
    use super::super::tests::build_site;
    use super::*;
    use crate::model::matrix::PhaseRows;

    #[test]
    fn wrong_strides_split_rows_and_misaligned_bases_are_rejected() {
        let matrix = Matrix {
            row_count: 16,
            row_bytes: 64,
            stride_bytes: 128,
            element_bytes: 4,
            phase_rows: PhaseRows::Four,
            is_permutable: false,
        };
        for (scale, constant, row, stride, is_valid) in [
            (256, 64, 128, 36, true),
            (256, 64, 128, 32, false),
            (256, 64, 256, 36, false),
            (256, 96, 128, 36, false),
            (128, 64, 128, 36, false),
        ] {
            let layout = Layout { map: Map::Padded { row, gap: 16 }, granule: 16, bytes: 9216 };
            let sites = [Site { matrix: Some(matrix), ..build_site(scale, constant, false) }];
            let strides = vec![(0, stride)];
            let evaluate = |_: &Offset, draw: &dyn Fn(u32) -> u32| scale * draw(0) + constant;
            assert_eq!(
                verify_matrices(&layout, 8192, &sites, &strides, evaluate).is_ok(),
                is_valid
            );
            assert_eq!(plan_strides(&layout, &sites) == Some(strides), is_valid);
        }
    }
}
