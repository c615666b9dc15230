//! Suggests a stride for each of the WMMA tiles that are carved from one buffer.
//!
//! One padding cannot serve matrices of different strides. But if the bytes that the matrices of
//! each stride reach are disjoint, each such range is an array of its own, whose rows are declared
//! by its stride.

use itertools::Itertools;

use super::measure::{SiteCycles, measure_sites};
use super::problem::Problem;
use super::suggest::{SourceChange, SourceConstraints, suggest_layout};
use crate::model::access::{Request, Site};
use crate::model::matrix::Matrix;
use crate::target::wmma::{BASE_ALIGNMENT, CHUNK_BYTES};

pub struct SuggestedStrides {
    /// The start, a matrix and the gap in bytes of each tile that changes.
    pub tiles: Vec<(u32, Matrix, u32)>,
    pub bytes: u32,
    pub factor: f32,
}

/// `None` unless `problem` has several tiles, and another stride helps one of them.
pub fn suggest_strides(problem: &Problem, source: &SourceConstraints) -> Option<SuggestedStrides> {
    let tiles = find_tiles(problem)?;
    let ends = tiles.iter().skip(1).map(|&(start, _)| start).chain([problem.bytes]);
    let mut result = SuggestedStrides { tiles: Vec::new(), bytes: problem.bytes, factor: 1.0 };
    let (mut cycles, mut phase_count, mut request_count) = (0.0, 0.0, 0);
    for (&(start, matrix), end) in tiles.iter().zip(ends) {
        let tile = extract_tile(problem, start, end, problem.byte_limit - result.bytes);
        let constraints = SourceConstraints {
            element_bytes: matrix.element_bytes,
            row_bytes: Some(matrix.stride_bytes),
            growth_alignment: BASE_ALIGNMENT,
            ..*source
        };
        let before =
            measure_sites(&tile).into_iter().fold(SiteCycles::default(), SiteCycles::merge);
        let mut factor = before.cycles / before.phase_count;
        if let Some(layout) = suggest_layout(&tile, &constraints)
            && let SourceChange::Padding { gap_bytes, .. } = layout.change
        {
            result.tiles.push((start, matrix, gap_bytes));
            result.bytes += layout.bytes - tile.bytes;
            factor = layout.factor;
        }
        cycles += factor * before.phase_count;
        phase_count += before.phase_count;
        request_count += tile.requests.len();
    }
    result.factor = cycles / phase_count;
    (request_count == problem.requests.len() && !result.tiles.is_empty()).then_some(result)
}

/// The start and a matrix of each stride's range, in order; `None` unless they are several and
/// disjoint.
fn find_tiles(problem: &Problem) -> Option<Vec<(u32, Matrix)>> {
    let chunks = problem.requests.iter().filter_map(|request| {
        let matrix = problem.sites[request.site].matrix?;
        Some(request.lanes.iter().map(move |&(_, offset)| (matrix.stride_bytes, (offset, matrix))))
    });
    let ranges = chunks.flatten().into_grouping_map().minmax_by_key(|_, &(offset, _)| offset);
    let ranges = ranges.into_values().filter_map(|range| range.into_option());
    let ranges = ranges.sorted_by_key(|&((start, _), (last, _))| (start, last)).collect_vec();
    let is_disjoint = ranges.iter().tuple_windows().all(|(a, b)| a.1.0 + CHUNK_BYTES <= b.0.0);
    let is_wmma = ranges.iter().all(|((_, matrix), _)| !matrix.is_wave_block());
    (ranges.len() > 1 && is_disjoint && is_wmma).then(|| ranges.iter().map(|r| r.0).collect())
}

/// The requests that lie within `start..end`, as a problem of their own.
fn extract_tile(problem: &Problem, start: u32, end: u32, spare_bytes: u32) -> Problem {
    let is_inside = |r: &&Request| r.lanes.iter().all(|(_, offset)| (start..end).contains(offset));
    let mut requests = problem.requests.iter().filter(is_inside).cloned().collect_vec();
    requests.iter_mut().flat_map(|request| &mut request.lanes).for_each(|lane| lane.1 -= start);
    let used = requests.iter().map(|request| request.site).counts();
    let sites = problem.sites.iter().enumerate().map(|(index, site)| Site {
        offset: site.offset.plus(start.wrapping_neg()),
        matrix: site.matrix.filter(|_| used.contains_key(&index)),
        ..site.clone()
    });
    let bytes = end.saturating_sub(start).max(CHUNK_BYTES);
    Problem {
        bytes,
        byte_limit: bytes + spare_bytes,
        sites: sites.collect(),
        requests,
        ..problem.clone()
    }
}
