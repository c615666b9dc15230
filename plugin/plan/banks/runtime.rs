//! Chooses a swizzle whose shift and mask a kernel computes at its entry, for a pitch that only the
//! launch knows.
//!
//! The candidates are a few dozen [`RuntimeSwizzle`]s. Each is instantiated for every sampled
//! launch whose pitches are multiples of [`GUARDED_PITCH_BYTES`], and judged on that launch's
//! requests. Other launches run the source's layout, or one that only helps them.

use itertools::{Itertools, iproduct};

use super::cost::{Phase, count_conflicts, get_reported_conflicts};
use super::layout::{Layout, Map, RuntimeSwizzle};
use super::policy::{
    CONFLICT_PENALTY, MIN_CYCLE_GAIN, Refusal, check_conflicts, regresses_any_trip_count,
};
use super::problem::Problem;
use super::search::{Candidate, Plan, Search, choose_layout, search_granules};
use super::vectorize::vectorize;
use crate::model::launch::GUARDED_PITCH_BYTES;

/// The layout for any problem: one that follows the pitch if there is one, or else a fixed one.
pub fn solve_problem(problem: &Problem) -> Result<Plan, Refusal> {
    // A dynamic buffer is not rewritten only to widen accesses that the back end merges itself.
    if problem.is_dynamic && !get_reported_conflicts(problem).is_some_and(|c| c.are_reportable()) {
        return Err(Refusal::NoConflict);
    }
    let has_matrices = problem.sites.iter().any(|site| site.matrix.is_some());
    if has_matrices && problem.is_pitch_guarded {
        // The same array is planned again without the guard.
        return Err(Refusal::InsufficientGain);
    } else if problem.pitch_count > 0 && !has_matrices {
        let plan = choose_runtime_layout(problem);
        if plan.is_ok() || problem.is_pitch_guarded {
            return plan;
        }
    }
    choose_layout(problem, &count_conflicts(problem).ok_or(Refusal::NoConflict)?)
}

impl Plan {
    /// Whether to take this fixed layout over a `guarded` run-time swizzle. Where all sampled pitches pass the
    /// guard, as those from an assumed block size do, only the swizzle is known to suit other launches.
    pub fn is_preferred_to(&self, guarded: &Plan, problem: &Problem) -> bool {
        let mut pitches = problem.launches.iter().map(|launch| launch.pitch);
        let are_all_guarded = pitches.all(|pitch| pitch.is_multiple_of(GUARDED_PITCH_BYTES));
        let min_gain = if are_all_guarded { MIN_CYCLE_GAIN } else { 0.0 };
        self.factor_after <= guarded.factor_after * (1.0 - min_gain)
    }

    /// The pitch of each launch in `problem` that takes more bank cycles under this plan.
    pub fn list_regressing_pitches(&self, problem: &Problem) -> Vec<u32> {
        let Some(accesses) = vectorize(&problem.sites, self.layout.granule) else {
            return Vec::new();
        };
        let source = Search::from_source(problem);
        let search = Search::new(problem, self.layout.granule, accesses);
        let cycles = count_cycles_by_launch(problem, &search.phases, &self.layout);
        let regresses = |&scenario: &usize| {
            let is_selected = |(phase, _): &(&Phase, u32)| phase.request.scenario == scenario;
            let before = list_source_cycles(&source).filter(is_selected);
            regresses_any_trip_count(before, cycles.iter().copied().filter(is_selected))
        };
        let scenarios = problem.requests.iter().map(|request| request.scenario).unique();
        scenarios.filter(regresses).map(|scenario| problem.launches[scenario].pitch).collect()
    }
}

fn list_source_cycles<'a>(source: &'a Search) -> impl Iterator<Item = (&'a Phase<'a>, u32)> {
    source.phases.iter().map(|phase| (phase, phase.cycles_before))
}

/// Each phase with its cycles under the instance of `layout` for its own launch.
fn count_cycles_by_launch<'a>(
    problem: &Problem,
    phases: &'a [Phase],
    layout: &Layout,
) -> Vec<(&'a Phase<'a>, u32)> {
    let instances = problem.launches.iter().map(|&launch| layout.instantiate(launch)).collect_vec();
    let count_cycles = |phase: &Phase| phase.count_cycles(&instances[phase.request.scenario]);
    phases.iter().map(|phase| (phase, count_cycles(phase))).collect()
}

fn choose_runtime_layout(problem: &Problem) -> Result<Plan, Refusal> {
    let launches = &problem.launches;
    let mut problem = problem.clone();
    problem.requests.retain(|r| launches[r.scenario].pitch.is_multiple_of(GUARDED_PITCH_BYTES));
    let before = count_conflicts(&problem).ok_or(Refusal::NoConflict)?;
    check_conflicts(&problem, &before)?;
    let source = Search::from_source(&problem);
    let find_best = |search: &Search, mut bound: f32| {
        let mut best = None;
        for layout in list_candidates(&problem, search.granule) {
            let after = count_cycles_by_launch(&problem, &search.phases, &layout);
            let bank_cycles: f32 =
                after.iter().map(|&(phase, cycles)| phase.weight * cycles as f32).sum();
            if bank_cycles >= bound {
                continue;
            }
            let cost = bank_cycles + search.estimate_overhead(&layout);
            let score = cost + CONFLICT_PENALTY * (bank_cycles - search.ideal_cycles).max(0.0);
            if score < bound && !regresses_any_trip_count(list_source_cycles(&source), after) {
                (best, bound) = (Some(Candidate { layout, bank_cycles, cost, score }), score);
            }
        }
        best
    };
    let (search, winner) = search_granules(&source, find_best).ok_or(Refusal::InsufficientGain)?;
    search.accept(winner, &source, &before)
}

/// Between equal costs the first wins, so those that adapt to more launches come first.
pub(super) fn list_candidates(problem: &Problem, granule: u32) -> Vec<Layout> {
    let candidates = problem.banks.get_row_sizes().flat_map(|block_bytes| {
        let block_bit = block_bytes.ilog2();
        let low_bits = [None].into_iter().chain((granule.ilog2()..block_bit).map(Some));
        // With two pitches, no one shift suits both.
        let foldings = [false, true].into_iter().skip(usize::from(problem.pitch_count > 1));
        iproduct!(foldings, low_bits).map(move |(is_folded, low_bit)| RuntimeSwizzle {
            block_bit,
            low_bit,
            is_folded,
            has_key: problem.is_dynamic || !problem.bytes.is_multiple_of(block_bytes),
        })
    });
    candidates
        .map(|swizzle| Layout { map: Map::Runtime(swizzle), granule, bytes: problem.bytes })
        .collect_vec()
}
