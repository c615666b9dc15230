//! Finds the layout of minimum cost, and submits it to the acceptance policy.
//!
//! Each granule, widest first, fixes the set of rewritten accesses. Candidates of that granule are
//! ranked by bank cycles on a sample, and only the best few have their address arithmetic built and
//! priced. The winner's cycles are then counted on all requests.

use std::cell::OnceCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::address::AddressDag;
use super::candidates::list_row_layouts;
use super::cost::{
    Conflicts, Phase, count_cycles, count_ideal_cycles, count_phases, list_phases,
    measure_conflicts,
};
use super::layout::{Layout, Map};
use super::matrices::{find_matrix_refusal, permits_swizzles, plan_strides};
use super::policy::{
    GROWTH_PENALTY, MAX_SCENARIO_REGRESSION, MIN_NET_GAIN, MIN_VERSIONING_GAIN, Prediction,
    Refusal, check_conflicts, check_gain, get_min_narrowing_gain, regresses_any_trip_count,
};
use super::problem::Problem;
use super::ranking::CandidateRanker;
use super::vectorize::{RewrittenAccess, list_source_accesses, vectorize};
use crate::target::banks::{MAX_ACCESS_BYTES, WORD_BYTES};
use crate::target::cost_model::CostModel;

/// How many of the best-ranked paddings and transpositions have their arithmetic priced.
const MAX_PRICED_ROW_LAYOUTS: usize = 8;

#[derive(Clone, PartialEq, Debug)]
pub struct Plan {
    pub layout: Layout,
    /// The conflict factor under `layout`.
    pub factor_after: f32,
    /// Bank cycles, plus instructions and registers converted to bank cycles.
    pub(super) cost: f32,
    /// The same for the source's layout.
    pub(super) source_cost: f32,
    pub(super) cost_model: CostModel,
}

impl Plan {
    /// Whether this plan justifies versioning a kernel whose thread blocks have `wave_count` waves.
    /// `general` is the best plan without versioning.
    pub fn justifies_versioning(&self, wave_count: u32, general: Option<&Plan>) -> bool {
        let general_cost = general.map_or(self.source_cost, |general| general.cost);
        let test_cycles = self.cost_model.get_version_test_cycles(wave_count);
        self.cost + test_cycles < general_cost * (1.0 - MIN_VERSIONING_GAIN)
    }
}

/// `before` holds the conflicts of `problem`'s source layout.
pub fn choose_layout(problem: &Problem, before: &Conflicts) -> Result<Plan, Refusal> {
    check_conflicts(problem, before)?;
    if let Some(refusal) = find_matrix_refusal(problem) {
        return Err(Refusal::NoMatrixPadding(refusal));
    }
    let source = Search::from_source(problem);
    let find_cheapest =
        |search: &Search, bound| search.find_cheapest(bound).map(|layout| search.evaluate(layout));
    let Some((mut search, mut winner)) = search_granules(&source, find_cheapest) else {
        let can_fit = vectorize(&problem.sites, MAX_ACCESS_BYTES).is_some();
        return Err(if can_fit { Refusal::NoMemoryForAlignment } else { Refusal::FixedWidth });
    };
    // Wider accesses need no new offsets, and ptxas forms many of them itself.
    if winner.layout.map != Map::Identity
        && let Some((widened, conflicts)) = widen_accesses(&source)
        && let aligned = widened.evaluate(Layout::identity(problem.bytes, widened.granule))
        && check_gain(&conflicts, &search.predict(&winner, aligned.cost)).is_err()
    {
        (search, winner) = (widened, aligned);
    }
    let plan = search.accept(winner, &source, before)?;
    if regresses_any_scenario(&source, &search, &plan.layout) {
        return Err(Refusal::DependsOnLaunch);
    }
    Ok(plan)
}

/// The widest accesses that the source's offsets allow, and their conflicts. `None` if they are no
/// wider than the source's.
fn widen_accesses<'p>(source: &Search<'p>) -> Option<(Search<'p>, Conflicts<'p>)> {
    let problem = source.problem;
    let granule = problem.alignment_limit.min(MAX_ACCESS_BYTES);
    let accesses = vectorize(&problem.sites, granule)
        .filter(|accesses| granule >= WORD_BYTES && accesses.len() < source.accesses.len())?;
    let conflicts = measure_conflicts(problem, &accesses)?;
    Some((Search::new(problem, granule, accesses), conflicts))
}

/// A layout with its predicted costs.
pub(super) struct Candidate {
    pub layout: Layout,
    pub bank_cycles: f32,
    /// `bank_cycles` plus the overhead of instructions and registers.
    pub cost: f32,
    /// `cost` plus any penalty. The lowest wins.
    pub score: f32,
}

/// The best candidate of all granules, with its search. `find_best` gives that of one granule, and
/// may omit those whose score exceeds its second argument.
pub(super) fn search_granules<'p>(
    source: &Search<'p>,
    find_best: impl Fn(&Search<'p>, f32) -> Option<Candidate>,
) -> Option<(Search<'p>, Candidate)> {
    let (problem, mut best) = (source.problem, None::<(Search, Candidate)>);
    for granule in [MAX_ACCESS_BYTES, MAX_ACCESS_BYTES / 2, WORD_BYTES] {
        if granule > problem.alignment_limit {
            continue;
        }
        let Some(accesses) = vectorize(&problem.sites, granule) else { continue };
        // If no access needs this granule, the next one's layouts include all of its layouts.
        if !accesses.iter().any(|access| granule == WORD_BYTES || access.bytes > granule / 2) {
            continue;
        }
        let search = Search::new(problem, granule, accesses);
        let bound = best.as_ref().map_or(f32::INFINITY, |(_, best)| best.score);
        let Some(candidate) = find_best(&search, bound) else { continue };
        let splits_pitched_access = problem.pitch_count > 0
            && source.accesses.iter().any(|(access, _)| access.bytes > granule);
        let is_better = best.as_ref().is_none_or(|(_, wider)| {
            let saves_cycles = candidate.bank_cycles < wider.bank_cycles;
            let min_gain = get_min_narrowing_gain(splits_pitched_access, saves_cycles);
            candidate.score < wider.score * (1.0 - min_gain)
        });
        if is_better {
            best = Some((search, candidate));
        }
    }
    best
}

/// Whether `layout` adds bank cycles for any assumed thread block size, argument value or trip count.
fn regresses_any_scenario(source: &Search, search: &Search, layout: &Layout) -> bool {
    let before = source.phases.iter().map(|phase| (phase, -(phase.cycles_before as f32)));
    let after =
        search.phases.iter().map(|phase| (phase, phase.count_penalized_cycles(layout) as f32));
    let changes =
        before.chain(after).map(|(phase, cycles)| (phase.request.scenario, phase.weight * cycles));
    let tolerance = source.ideal_cycles * MAX_SCENARIO_REGRESSION;
    changes.into_grouping_map().sum().into_values().any(|change| change > tolerance)
        || regresses_any_trip_count(
            source.phases.iter().map(|phase| (phase, phase.cycles_before)),
            search.phases.iter().map(|phase| (phase, phase.count_cycles(layout))),
        )
}

/// The search among the layouts of one granule.
pub(super) struct Search<'p> {
    problem: &'p Problem,
    cost_model: CostModel,
    pub granule: u32,
    /// Each access with its execution frequency, in ascending order but with frequency 0 last.
    accesses: Vec<(RewrittenAccess, f32)>,
    pub phases: Vec<Phase<'p>>,
    /// The bank cycles without avoidable conflicts.
    pub ideal_cycles: f32,
    /// The base addresses that the accesses hold in registers under the source's layout.
    source_register_count: OnceCell<usize>,
}

impl<'p> Search<'p> {
    pub fn new(problem: &'p Problem, granule: u32, accesses: Vec<RewrittenAccess>) -> Self {
        let mut frequencies = vec![0.0; problem.sites.len()];
        for request in &problem.requests {
            frequencies[request.site] += request.weight;
        }
        let phases = list_phases(problem, &accesses);
        let add_frequency = |access: RewrittenAccess| {
            let frequency = frequencies[access.sites[0]];
            (access, frequency)
        };
        let mut accesses = accesses.into_iter().map(add_frequency).collect_vec();
        accesses.sort_by_key(|&(_, frequency)| (frequency == 0.0, frequency as u32));
        let ideal_cycles = count_ideal_cycles(&phases);
        let cost_model = problem.get_cost_model();
        Self {
            problem,
            cost_model,
            granule,
            accesses,
            phases,
            ideal_cycles,
            source_register_count: OnceCell::new(),
        }
    }

    /// The accesses that the back end emits without a new layout.
    pub fn from_source(problem: &'p Problem) -> Self {
        Self::new(problem, MAX_ACCESS_BYTES, list_source_accesses(problem))
    }

    fn evaluate(&self, layout: Layout) -> Candidate {
        let bank_cycles = count_cycles(&self.phases, &layout);
        let cost = bank_cycles + self.estimate_overhead(&layout);
        Candidate { layout, bank_cycles, cost, score: cost }
    }

    fn predict(&self, candidate: &Candidate, source_cost: f32) -> Prediction {
        Prediction {
            avoidable_factor: candidate.bank_cycles / self.ideal_cycles,
            cost: candidate.cost,
            source_cost,
            is_identity: candidate.layout.map == Map::Identity,
            can_back_end_widen: !self.problem.needs_stated_alignment,
        }
    }

    /// Submits one of this search's candidates to the policy. `before` holds `source`'s conflicts.
    pub fn accept(
        &self,
        candidate: Candidate,
        source: &Search,
        before: &Conflicts,
    ) -> Result<Plan, Refusal> {
        let identity = Layout::identity(self.problem.bytes, 1);
        let source_cost = before.cycles + source.estimate_overhead(&identity);
        check_gain(before, &self.predict(&candidate, source_cost))?;
        let Candidate { layout, bank_cycles, cost, .. } = candidate;
        let factor_after = bank_cycles / count_phases(&self.phases);
        Ok(Plan { layout, factor_after, cost, source_cost, cost_model: self.cost_model })
    }

    /// The cost of the accesses' instructions and registers, and of the occupancy that these take.
    pub fn estimate_overhead(&self, layout: &Layout) -> f32 {
        let (cost, register_count) = self.price_addresses(layout);
        let source_count = *self.source_register_count.get_or_init(|| {
            self.price_addresses(&Layout::identity(self.problem.bytes, self.granule)).1
        });
        let added = register_count.saturating_sub(source_count);
        let loss =
            self.problem.registers.map_or(0.0, |budget| budget.estimate_occupancy_loss(added));
        cost + loss * self.cost_model.occupancy_fraction * self.ideal_cycles
    }

    /// The cost of issuing the accesses and computing their addresses, and the registers that those
    /// hold. Common subexpressions are charged to their least frequent user. A base address occupies
    /// a register if it is used twice or in a loop.
    fn price_addresses(&self, layout: &Layout) -> (f32, usize) {
        let (sites, model) = (&self.problem.sites, &self.cost_model);
        let mut dag = AddressDag::default();
        dag.nodes.reserve(4 * self.accesses.len().min(64));
        let (mut instructions, mut bases) = (0.0, FxHashMap::default());
        for (access, frequency) in &self.accesses {
            let first_new_node = dag.nodes.len();
            let base = dag.address(layout, &access.offset(sites)).base;
            bases
                .entry(base)
                .and_modify(|needs_register| *needs_register = true)
                .or_insert(sites[access.sites[0]].is_in_loop);
            let arithmetic = dag.count_instructions_since(first_new_node, model);
            instructions += frequency * (model.access_instructions + arithmetic);
        }
        let register_count = bases.into_values().filter(|&needs_register| needs_register).count();
        let register_count = register_count.min(model.max_register_count);
        let register_cost = register_count as f32 * model.register_fraction * self.ideal_cycles;
        (instructions * model.get_instruction_cycles() + register_cost, register_count)
    }

    /// The layout of minimum cost, if that cost is at most `bound`.
    fn find_cheapest(&self, bound: f32) -> Option<Layout> {
        let &Self { problem, granule, ideal_cycles, .. } = self;
        let identity = Layout::identity(problem.bytes, granule);
        let min_overhead = self.estimate_overhead(&identity);
        let ranker = CandidateRanker::new(&self.phases);
        let add_cost = |(excess, layout): (f32, Layout)| {
            let growth = layout.bytes as f32 / problem.bytes as f32 - 1.0;
            let cycles = (ideal_cycles + excess) * (1.0 + growth * GROWTH_PENALTY);
            (cycles + self.estimate_overhead(&layout), layout)
        };
        let compare_costs = |a: &(f32, Layout), b: &(f32, Layout)| a.0.total_cmp(&b.0);
        let get_max_excess = |bound: f32| bound - ideal_cycles - min_overhead;

        let row_layouts = list_row_layouts(problem, granule, ranker.sample());
        let ranked = ranker.select_best(
            [identity].into_iter().chain(row_layouts),
            Layout::clone,
            get_max_excess(bound),
            MAX_PRICED_ROW_LAYOUTS,
        );
        let mut best = ranked.into_iter().map(add_cost).min_by(compare_costs);
        let bound = best.as_ref().map_or(bound, |best| best.0.min(bound));
        let max_excess = get_max_excess(bound);
        // A swizzle needs at least a shift and an XOR more than the source.
        if max_excess > ideal_cycles * MIN_NET_GAIN && permits_swizzles(problem) {
            let mut swizzles = ranker.find_swizzles(problem, granule);
            swizzles.retain(|(excess, layout)| {
                *excess < max_excess && plan_strides(layout, &problem.sites).is_some()
            });
            best = best.into_iter().chain(swizzles.into_iter().map(add_cost)).min_by(compare_costs);
        }
        let (cost, layout) = best?;
        (cost <= bound).then_some(layout)
    }
}
