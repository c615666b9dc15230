//! Chooses a layout that a programmer can write in the source.
//!
//! It keeps the planner's constraints: no granule that the source accesses as a unit is split or
//! misaligned, and WMMA accesses permit only the paddings of `matrices`. Address arithmetic is not
//! charged. Instead, a change that is harder to write must save more cycles.

use itertools::Itertools;

use super::candidates::list_row_layouts;
use super::cost::{Phase, count_cycles, list_phases};
use super::layout::{Layout, Map};
use super::matrices::list_matrix_paddings;
use super::policy::MIN_CYCLE_GAIN;
use super::problem::Problem;
use super::ranking::CandidateRanker;
use super::vectorize::{fit_to_granule, get_proved_alignment, predict_machine_accesses};
use crate::model::access::{Request, Site, Width};
use crate::target::banks::{MAX_ACCESS_BYTES, WORD_BYTES};
use crate::target::wmma::{BASE_ALIGNMENT, CHUNK_BYTES};

/// The fraction of its cycles that a suggestion is charged for changing indices, and not only the
/// declaration.
const INDEX_PENALTY: f32 = 0.1;
/// The same for rows that the source does not have; twice as much if it declares others.
const NEW_ROW_PENALTY: f32 = 0.04;
/// The same for each doubling of the number of accesses, as when wide accesses no longer merge.
const NARROWING_PENALTY: f32 = 0.03;
const TRANSPOSITION_PENALTY: f32 = 0.08;
const SWIZZLE_PENALTY: f32 = 0.05;
const XOR_TERM_PENALTY: f32 = 0.05;
/// The same for doubling the array's size, and for losing every resident thread block.
const GROWTH_PENALTY: f32 = 0.2;
const OCCUPANCY_PENALTY: f32 = 0.75;

/// What the source permits.
pub struct SourceConstraints<'a> {
    pub is_static: bool,
    pub element_bytes: u32,
    /// Whether an element is a struct, which can be padded itself.
    pub has_struct_elements: bool,
    /// The last dimension in bytes, if there are several.
    pub row_bytes: Option<u32>,
    /// Whether every index follows a change of that dimension.
    pub is_subscripted: bool,
    /// The largest alignment that the source's accesses need, if that is known.
    pub access_alignment: Option<u32>,
    /// The array grows by a multiple of this, so that the arrays after it keep their alignment.
    pub growth_alignment: u32,
    /// The sites that together store one constant in every element, in whatever order.
    /// In ascending order.
    pub fill_sites: &'a [usize],
    /// The fraction of the resident thread blocks that a growth by some bytes costs.
    pub get_occupancy_loss: &'a dyn Fn(u32) -> f32,
}

pub struct SuggestedLayout {
    pub change: SourceChange,
    pub bytes: u32,
    pub factor: f32,
    /// The conflict cycles that remain in requests whose offsets depend on data.
    pub data_dependent_cycles: f32,
}

pub enum SourceChange {
    /// Each row of `row_bytes` grows by `gap_bytes`.
    Padding { row_bytes: u32, gap_bytes: u32 },
    /// Rows of `row_bytes` become columns. The fill stays as it is.
    Transposition { row_bytes: u32 },
    /// A C expression for the new index of element `i`.
    Swizzle { index: String },
}

struct Candidate {
    score: f32,
    cycles: f32,
    layout: SuggestedLayout,
}

/// The search for one array.
struct Search<'a> {
    problem: &'a Problem,
    source: &'a SourceConstraints<'a>,
    /// The unit that the source's accesses need contiguous and aligned.
    granule: u32,
    /// For each size from `granule` up, the phases if the compiler merges accesses up to that size.
    models: Vec<Model<'a>>,
}

struct Model<'a> {
    merged_bytes: u32,
    access_count: usize,
    phases: Vec<Phase<'a>>,
}

/// `problem` must list every access. `None` if no layout saves enough cycles.
pub fn suggest_layout(problem: &Problem, source: &SourceConstraints) -> Option<SuggestedLayout> {
    let phases_before = list_phases(problem, &predict_machine_accesses(problem));
    let cycles_before = count_cycles(&phases_before, &Layout::identity(problem.bytes, WORD_BYTES));

    let granule = find_granule(problem, source);
    let build_model = |merged_bytes| {
        let accesses = fit_to_granule(&problem.sites, merged_bytes, get_alignment);
        Model {
            merged_bytes,
            access_count: accesses.len(),
            phases: list_phases(problem, &accesses),
        }
    };
    let sizes = [4, 8, MAX_ACCESS_BYTES].into_iter().filter(|&bytes| bytes >= granule);
    let search = Search { problem, source, granule, models: sizes.map(build_model).collect() };
    let ranker = CandidateRanker::new(&search.models[0].phases);
    let rows = list_rows(problem, source, granule, ranker.sample());
    let mut candidates = search.find_paddings(&rows, &list_lane_strides(ranker.sample()));
    if problem.sites.iter().all(|site| site.matrix.is_none()) {
        candidates.extend(search.find_permutations(&rows, &ranker));
    }
    candidates.retain(|candidate| candidate.cycles <= cycles_before * (1.0 - MIN_CYCLE_GAIN / 2.0));
    candidates.into_iter().min_by(|a, b| a.score.total_cmp(&b.score)).map(|best| best.layout)
}

fn find_granule(problem: &Problem, source: &SourceConstraints) -> u32 {
    // If the source is unknown, it may read any adjacent accesses as one vector.
    let access_alignment = source.access_alignment.unwrap_or_else(|| {
        let merged = fit_to_granule(&problem.sites, MAX_ACCESS_BYTES, get_proved_alignment);
        merged.iter().map(|access| access.bytes).fold(1, u32::max)
    });
    let fixed = problem.sites.iter().filter(|site| site.width == Width::Fixed);
    let widths = fixed.map(|site| site.bytes).chain([access_alignment, WORD_BYTES]);
    widths.fold(1, u32::max).min(MAX_ACCESS_BYTES).next_power_of_two()
}

impl Search<'_> {
    /// The best padding of each of `rows` for each model. `strides` are the source's own pitches.
    fn find_paddings(&self, rows: &[u32], strides: &[u32]) -> Vec<Candidate> {
        let &Self { problem, source, granule, ref models } = self;
        let matrix_paddings = list_matrix_paddings(problem, granule);
        let suits_matrices = |layout: &Layout| {
            matrix_paddings.as_ref().is_none_or(|all| all.iter().any(|p| p.map == layout.map))
                || keeps_sampled_matrices(problem, layout)
        };
        let mut candidates = Vec::new();
        for model in models {
            let ranker = CandidateRanker::new(&model.phases);
            for &row in rows {
                let is_declared = source.row_bytes == Some(row);
                let penalty = match source.row_bytes {
                    _ if is_declared && source.is_subscripted => 0.0,
                    _ if is_declared || row == source.element_bytes => INDEX_PENALTY,
                    Some(_) => INDEX_PENALTY + 2.0 * NEW_ROW_PENALTY,
                    None if strides.contains(&row) => INDEX_PENALTY,
                    None => INDEX_PENALTY + NEW_ROW_PENALTY,
                };
                let paddings = list_paddings(problem, source, row, granule);
                let paddings =
                    paddings.filter(|l| l.granule == model.merged_bytes && suits_matrices(l));
                let best = ranker.select_best(paddings, Layout::clone, f32::INFINITY, 1).pop();
                candidates.extend(best.map(|(_, layout)| self.evaluate(&layout, model, penalty)));
            }
        }
        candidates
    }

    /// The best swizzles and the transpositions, which move whole elements.
    fn find_permutations(&self, rows: &[u32], ranker: &CandidateRanker) -> Vec<Candidate> {
        let &Self { problem, source, ref models, .. } = self;
        let granule = self.granule.max(source.element_bytes);
        let is_split = |site: &Site| site.width == Width::Splittable && site.bytes > granule;
        let merged = models.iter().find(|model| model.merged_bytes == granule);
        let Some(model) = merged.filter(|_| !problem.sites.iter().any(is_split)) else {
            return Vec::new();
        };
        let swizzles = ranker.find_swizzles(problem, granule).into_iter();
        let swizzles = swizzles.filter_map(|(_, layout)| {
            let Map::Swizzled { xor_terms, tail: None } = &layout.map else { return None };
            Some((SWIZZLE_PENALTY + XOR_TERM_PENALTY * xor_terms.len() as f32, layout))
        });
        let can_transpose = source.is_static && granule == source.element_bytes;
        let is_pitch =
            |row: &u32| source.row_bytes == Some(*row) || is_private_row(ranker.sample(), *row);
        let rows = rows
            .iter()
            .filter(|&row| can_transpose && problem.bytes.is_multiple_of(*row) && is_pitch(row));
        let transpositions = rows.map(|&row| {
            let map = Map::Transposed { row, rows: problem.bytes / row };
            Layout { map, granule, bytes: problem.bytes }
        });
        let layouts = swizzles.chain(transpositions.map(|layout| (TRANSPOSITION_PENALTY, layout)));
        let aligned = layouts.filter(|(_, layout)| {
            (layout.bytes - problem.bytes).is_multiple_of(source.growth_alignment)
        });
        aligned
            .map(|(penalty, layout)| self.evaluate(&layout, model, INDEX_PENALTY + penalty))
            .collect()
    }

    /// The conflict factor, the number of phases, and the conflict cycles that depend on data.
    fn measure(&self, layout: &Layout, model: &Model) -> (f32, f32, f32) {
        let is_transposed = matches!(layout.map, Map::Transposed { .. });
        let (mut cycles, mut phase_count, mut data_dependent_cycles) = (0.0, 0.0, 0.0);
        for phase in &model.phases {
            let is_fill =
                is_transposed && self.source.fill_sites.binary_search(&phase.request.site).is_ok();
            let phase_cycles =
                if is_fill { phase.cycles_before } else { phase.count_cycles(layout) };
            cycles += phase.weight * phase_cycles as f32;
            phase_count += phase.weight;
            if phase.request.is_data_dependent {
                data_dependent_cycles += phase.weight * (phase_cycles - phase.min_cycles) as f32;
            }
        }
        (cycles / phase_count, phase_count, data_dependent_cycles)
    }

    fn evaluate(&self, layout: &Layout, model: &Model, mut penalty: f32) -> Candidate {
        let &Self { problem, source, ref models, .. } = self;
        let (mut factor, phase_count, data_dependent_cycles) = self.measure(layout, model);
        // The compiler may not see through an index function, and then merges less.
        let is_declared =
            matches!(layout.map, Map::Padded { row, .. } if source.row_bytes == Some(row));
        if !is_declared && model.merged_bytes > models[0].merged_bytes {
            factor = factor.max(self.measure(layout, &models[0]).0);
        }
        let cycles = factor * phase_count;
        let (growth, widest) = (layout.bytes - problem.bytes, &models[models.len() - 1]);
        penalty += GROWTH_PENALTY * growth as f32 / problem.bytes as f32
            + OCCUPANCY_PENALTY * (source.get_occupancy_loss)(growth)
            + NARROWING_PENALTY * (model.access_count as f32 / widest.access_count as f32).log2();
        let change = match layout.map {
            Map::Padded { row, gap } => SourceChange::Padding { row_bytes: row, gap_bytes: gap },
            Map::Transposed { row, .. } => SourceChange::Transposition { row_bytes: row },
            _ => SourceChange::Swizzle { index: format_swizzle(layout, source.element_bytes) },
        };
        let layout = SuggestedLayout { change, bytes: layout.bytes, factor, data_dependent_cycles };
        Candidate { score: cycles * (1.0 + penalty), cycles, layout }
    }
}

fn get_alignment(site: &Site) -> u32 {
    site.alignment
}

/// The row sizes to pad: the declared ones, then those that the planner would try.
fn list_rows(
    problem: &Problem,
    source: &SourceConstraints,
    granule: u32,
    sample: &[Phase],
) -> Vec<u32> {
    let planned = list_row_layouts(problem, granule, sample).into_iter();
    let planned = planned.filter_map(|layout| match layout.map {
        Map::Padded { row, .. } => Some(row),
        _ => None,
    });
    let element = source.has_struct_elements.then_some(source.element_bytes);
    let is_valid = |&row: &u32| {
        row.is_multiple_of(granule)
            && row.is_multiple_of(source.element_bytes)
            && problem.requests.iter().all(|request| {
                let site = &problem.sites[request.site];
                site.width != Width::Splittable
                    || request.lanes.iter().all(|&(_, offset)| offset % row + site.bytes <= row)
            })
    };
    // Code that copies across declared rows is named in the suggestion.
    let declared = source.row_bytes.filter(|row| row.is_multiple_of(granule));
    declared
        .into_iter()
        .chain(element.into_iter().chain(planned).filter(is_valid))
        .unique()
        .collect()
}

/// The distances between the neighbouring lanes of conflicting phases, among which are the pitches
/// that the source computes with.
fn list_lane_strides(sample: &[Phase]) -> Vec<u32> {
    let conflicting = sample.iter().filter(|phase| phase.cycles_before > phase.min_cycles);
    let strides = conflicting.flat_map(|phase| {
        let offsets = phase.offsets();
        let steps = offsets.windows(2).map(|pair| pair[1] - pair[0]);
        let jump = offsets.windows(2).find(|pair| pair[1] - pair[0] != offsets[1] - offsets[0]);
        steps.take(1).chain(jump.map(|pair| pair[1] - offsets[0]))
    });
    strides.unique().collect()
}

/// The constraint of `matrices`, for the sampled bases. A rewrite needs a proof for every launch,
/// but a suggestion is for the assumed one, and a ring of stages often defeats the proof.
fn keeps_sampled_matrices(problem: &Problem, layout: &Layout) -> bool {
    let Map::Padded { row, gap } = layout.map else { return false };
    let by_site = problem.requests.iter().into_group_map_by(|request| request.site);
    let mut matrices = problem.sites.iter().enumerate().filter_map(|(i, s)| Some((i, s.matrix?)));
    matrices.all(|(site, matrix)| {
        let keeps_base = |request: &&Request| {
            let base = request.lanes[0].1;
            !request.is_data_dependent
                && base % row + matrix.row_bytes <= row
                && layout.map_offset(base).is_multiple_of(BASE_ALIGNMENT)
        };
        let part_count = matrix.list_requests(0).len();
        !matrix.is_wave_block()
            && matrix.stride_bytes == row
            && gap.is_multiple_of(CHUNK_BYTES)
            && by_site.get(&site).is_some_and(|all| all.iter().step_by(part_count).all(keeps_base))
    })
}

/// Whether the lanes of some conflicting phase each have a row of their own.
fn is_private_row(sample: &[Phase], row: u32) -> bool {
    let mut conflicting = sample.iter().filter(|phase| phase.cycles_before > phase.min_cycles);
    conflicting
        .any(|phase| phase.offsets().windows(2).all(|pair| pair[1] / row == pair[0] / row + 1))
}

/// The smallest come first. Each has the widest granule that it keeps aligned.
fn list_paddings(
    problem: &Problem,
    source: &SourceConstraints,
    row: u32,
    granule: u32,
) -> impl Iterator<Item = Layout> {
    let gaps = (granule..problem.banks.row_bytes()).step_by(granule as usize);
    let is_whole = move |&gap: &u32| {
        gap <= 2 * row && (gap.is_multiple_of(source.element_bytes) || row == source.element_bytes)
    };
    gaps.filter(is_whole).filter_map(move |gap| {
        let growth = problem.bytes.div_ceil(row) * gap;
        let aligned = growth.next_multiple_of(source.growth_alignment);
        // Only a flat array can have any size.
        let is_flat = source.row_bytes != Some(row) && row != source.element_bytes;
        let bytes = problem.bytes + aligned;
        let granule = 1 << (gap | row | MAX_ACCESS_BYTES).trailing_zeros();
        ((is_flat || aligned == growth) && bytes <= problem.byte_limit).then_some(Layout {
            map: Map::Padded { row, gap },
            granule,
            bytes,
        })
    })
}

fn format_swizzle(layout: &Layout, element_bytes: u32) -> String {
    let Map::Swizzled { xor_terms, .. } = &layout.map else { return "i".into() };
    let terms = xor_terms.iter().map(|term| match term.copies {
        1 => format!("((i >> {}) & {})", term.shift, term.field / element_bytes),
        _ => format!(
            "((((i >> {}) & {}) * {}) & {})",
            term.shift - element_bytes.ilog2(),
            term.field,
            term.copies / element_bytes,
            term.mask / element_bytes
        ),
    });
    format!("i ^ {}", terms.format(" ^ "))
}
