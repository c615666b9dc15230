//! Chooses the layouts of one kernel's regions, and has their rewrites planned and verified.

use itertools::Itertools;

use super::remarks::Reason;
use crate::analysis::bank_conflicts::body::BodyAccesses;
use crate::analysis::bank_conflicts::sites::AccessSites;
use crate::analysis::bank_conflicts::{BankConflictAnalysis, list_declared_strides};
use crate::analysis::entry_guard::EntryGuard;
use crate::analysis::kernels::get_device;
use crate::analysis::pitches::{Pitch, find_pitches, list_distinct, list_inputs};
use crate::analysis::pointer::flow::CallContext;
use crate::analysis::regions::{Extent, MAX_REGION_BYTES, Region, RegionFinder, can_read_launch};
use crate::analysis::register_pressure::measure_register_pressure;
use crate::analysis::scope::KernelScope;
use crate::analysis::shared_memory::{get_array_alignment, is_dynamic, list_local_arguments};
use crate::analysis::simt_interpreter::Samples;
use crate::analysis::value_range::GuardedCopy;
use crate::ir::{Call, Function, Value};
use crate::model::launch::LaunchInputs;
use crate::plan::banks::{
    self, Allocation, CloneBudget, GrowthBudget, Plan, Problem, Refusal, RegisterBudget,
};
use crate::report::bank_conflicts::summarize;
use crate::target::Arch;
use crate::target::banks::MAX_ACCESS_BYTES;
use crate::target::device::Device;
use crate::target::wmma::BASE_ALIGNMENT;
use crate::transform::relayout::RegionRewrite;

/// The size of a call or a prologue, in instructions.
const CALL_SIZE: usize = 10;
/// Dynamic shared memory is planned as if it had at least this size.
const MIN_DYNAMIC_BYTES: u32 = 1024;
/// ptxas gives a register-tiled kernel up to 40 more registers once it has two bodies.
const MAX_VERSIONED_REGISTERS: u32 = 64;

/// A region with the layout that it is to get.
pub struct Choice<'m> {
    pub region: Region<'m>,
    pub needs_guard: bool,
    pitches: Vec<Pitch<'m>>,
    problem: Problem,
    pub plan: Plan,
}

pub struct KernelPlanner<'a, 'm> {
    analysis: &'a BankConflictAnalysis<'a, 'm>,
    finder: RegionFinder<'a, 'm>,
    samples: &'a Samples<'m>,
    device: Device,
    growth: GrowthBudget,
    static_bytes: u64,
    /// The estimate for the source.
    register_count: u32,
    clones: CloneBudget<Function<'m>, Call<'m>>,
    /// The guard of the first region that needed one. Later regions may use the same.
    guard: Option<(EntryGuard<'m>, GuardedCopy<'m>)>,
    /// Is shown each problem before it is solved.
    observe: &'a dyn Fn(&Region<'m>, &Problem),
}

impl<'a, 'm> KernelPlanner<'a, 'm> {
    pub fn new(
        analysis: &'a BankConflictAnalysis<'a, 'm>,
        kernel: Function<'m>,
        scope: &'a KernelScope<'a, 'm>,
        samples: &'a Samples<'m>,
        observe: &'a dyn Fn(&Region<'m>, &Problem),
    ) -> Self {
        let (arch, device) = (analysis.arch, get_device(kernel, analysis.arch));
        // The stock AMDGPU lowering may give a kernel variables that only other kernels reach.
        let shares_a_frame = arch == Arch::Amdgcn
            && analysis.graph.kernels().len() > 1
            && analysis.get_reached(kernel).iter().any(|reached| reached.through_call);
        let is_size_known = list_local_arguments(kernel).next().is_none()
            && !analysis.list_variables(kernel).any(is_dynamic)
            && !scope.has_opaque_call()
            && !analysis
                .get_hidden_accesses()
                .has_hidden_variables(|function| scope.contains(function))
            && !shares_a_frame;
        let allocations = analysis.list_variables(kernel).map(|variable| Allocation {
            bytes: variable.size().min(MAX_REGION_BYTES),
            alignment: variable.alignment(),
        });
        let group_size = is_size_known.then(|| samples.get_min_group_size(device.banks.wave_size));
        let allocations = allocations.collect_vec();
        Self {
            static_bytes: allocations.iter().map(|allocation| allocation.bytes).sum(),
            register_count: measure_register_pressure(kernel).estimate_registers(),
            analysis,
            finder: analysis.create_region_finder(kernel, scope),
            samples,
            device,
            growth: GrowthBudget::new(arch, device, &allocations, group_size),
            clones: CloneBudget::new(),
            guard: None,
            observe,
        }
    }

    pub fn get_guard(&self) -> Option<&EntryGuard<'m>> {
        self.guard.as_ref().map(|(guard, _)| guard)
    }

    /// Chooses a layout for the region of `array`, and charges it to the kernel's budgets.
    pub fn choose_layout(&mut self, array: Value<'m>) -> Result<Choice<'m>, Reason<'m>> {
        let min_alignment = self.growth.get_member_alignment().into();
        let region = self.finder.find(array, min_alignment).map_err(Reason::NotRewritable)?;
        if region.members.len() > 1 && region.extent != Extent::Dynamic && !self.growth.can_reorder
        {
            return Err(Reason::NoRoomToJoin);
        }
        let mut choice = self.solve(region).map_err(Reason::Refused)?;
        self.round_growth(&mut choice);
        let Choice { region, problem, plan, .. } = &choice;
        banks::verify_layout(&plan.layout, problem.bytes).map_err(Reason::Rejected)?;

        let split = |context: &CallContext<'m>| (context.function, context.parameters.clone());
        let calls = region.flows.iter().map(|(context, flow)| {
            (
                split(context),
                flow.calls.iter().map(|(call, callee)| (*call, split(callee))).collect(),
            )
        });
        if !self.clones.try_add(calls.collect(), self.finder.scope.functions(), measure_size) {
            return Err(Reason::TooManyClones);
        }
        self.growth.spend(plan.layout.bytes - problem.bytes);
        self.finder.exclude(region);
        Ok(choice)
    }

    /// ptxas packs arrays by their declared alignment, and code often relies on the alignment that
    /// the sizes of the earlier arrays imply, as an `ldmatrix` from a `half` array does.
    fn round_growth(&self, Choice { region, problem, plan, .. }: &mut Choice<'m>) {
        let mut others = self.analysis.list_variables(self.finder.kernel);
        let has_dependent_array = others.any(|variable| {
            variable.alignment() < MAX_ACCESS_BYTES.into()
                && !region.list_variables().contains(&variable)
        });
        if self.finder.arch == Arch::Nvptx && has_dependent_array {
            let growth = plan.layout.bytes - problem.bytes;
            let [preferred, needed] = [BASE_ALIGNMENT, MAX_ACCESS_BYTES]
                .map(|unit| problem.bytes + growth.next_multiple_of(unit));
            plan.layout.bytes = if preferred <= problem.byte_limit { preferred } else { needed };
        }
    }

    fn solve_problem(&self, region: &Region<'m>, problem: &Problem) -> Result<Plan, Refusal> {
        (self.observe)(region, problem);
        banks::solve_problem(problem)
    }

    fn solve(&mut self, region: Region<'m>) -> Result<Choice<'m>, Refusal> {
        let RegionFinder { kernel, arch, scope, .. } = self.finder;
        let can_pass_pitch = region.is_named_only_by(kernel) || scope.can_extend_signatures();
        if can_pass_pitch && can_read_launch(kernel, arch) {
            let pitches = find_pitches(scope, &region.flows);
            if !pitches.is_empty()
                && let Ok(samples) = self.analysis.sample_with(kernel, &list_inputs(&pitches))
            {
                return self.solve_with_pitches(region, pitches, &samples);
            }
        }
        self.solve_with_fixed_pitch(region)
    }

    /// The best plan for any launch, unless one for thread blocks of the inferred shape is clearly
    /// better.
    fn solve_with_fixed_pitch(&mut self, region: Region<'m>) -> Result<Choice<'m>, Refusal> {
        let RegionFinder { kernel, arch, .. } = self.finder;
        let problem = self.build_problem(&region, self.samples, None);
        let general = self.solve_problem(&region, &problem);
        let is_kernel_only = region.flows.keys().all(|context| context.function == kernel);
        if is_kernel_only
            && self.register_count <= MAX_VERSIONED_REGISTERS
            && let Some(shape) = self.samples.only_shape
            && let Some(guard) = EntryGuard::from_shape(kernel, arch, shape)
            && self.get_guard().is_none_or(|chosen| *chosen == guard)
        {
            let copy = GuardedCopy::new(kernel, &guard);
            let guarded = self.build_problem(&region, self.samples, Some(&copy));
            let knows_more =
                guarded.sites.iter().zip(&problem.sites).any(|(a, b)| a.offset != b.offset);
            let wave_size = self.device.banks.wave_size;
            let wave_count = self.samples.get_min_group_size(wave_size).div_ceil(wave_size);
            if knows_more
                && let Ok(plan) = self.solve_problem(&region, &guarded)
                && plan.justifies_versioning(wave_count, general.as_ref().ok())
            {
                self.guard = Some((guard, copy));
                return Ok(Choice {
                    region,
                    needs_guard: true,
                    pitches: Vec::new(),
                    problem: guarded,
                    plan,
                });
            }
        }
        Ok(Choice { plan: general?, region, needs_guard: false, pitches: Vec::new(), problem })
    }

    /// Prefers a guard, with which a launch with an odd pitch runs the source's code unchanged.
    fn solve_with_pitches(
        &mut self,
        region: Region<'m>,
        pitches: Vec<Pitch<'m>>,
        samples: &Samples<'m>,
    ) -> Result<Choice<'m>, Refusal> {
        let (kernel, pitch_count) = (self.finder.kernel, list_distinct(&pitches).len());
        let build_problem = |guarded: Option<&GuardedCopy<'m>>| {
            let problem = self.build_problem(&region, samples, guarded);
            let launches = samples.scenarios.iter().map(|&(guess, shape)| LaunchInputs {
                size: problem.bytes,
                pitch: pitches
                    .iter()
                    .fold(0, |bits, pitch| bits | pitch.estimate_bytes(guess, shape)),
                width: shape[0],
            });
            let (launches, is_pitch_guarded) = (launches.collect(), guarded.is_some());
            let mut problem = Problem { pitch_count, is_pitch_guarded, launches, ..problem };
            let (requests, probes) = std::mem::take(&mut problem.requests)
                .into_iter()
                .partition(|request| !is_probe(samples.scenarios[request.scenario].0));
            (Problem { requests, ..problem.clone() }, Problem { requests: probes, ..problem })
        };
        let (problem, probes) = build_problem(None);
        let guard = match self.get_guard() {
            // Both versions of the kernel would call the same helper.
            _ if !region.is_named_only_by(kernel) => None,
            Some(chosen) if pitches.iter().all(|pitch| chosen.pitches.contains(pitch)) => {
                Some(chosen.clone())
            }
            Some(_) => None,
            None => EntryGuard::from_pitches(kernel, &pitches),
        };
        if let Some(mut guard) = guard {
            let copy = GuardedCopy::new(kernel, &guard);
            let (guarded, guarded_probes) = build_problem(Some(&copy));
            if let Ok(plan) = self.solve_problem(&region, &guarded) {
                // The conflicts may not depend on the pitch at all.
                let fixed = Problem { pitch_count: 0, ..problem };
                let is_preferred = |other: &Plan| {
                    other.is_preferred_to(&plan, &fixed)
                        && other.list_regressing_pitches(&probes).is_empty()
                };
                if let Some(plan) = self.solve_problem(&region, &fixed).ok().filter(is_preferred) {
                    let pitches = Vec::new();
                    return Ok(Choice {
                        region,
                        needs_guard: false,
                        pitches,
                        problem: fixed,
                        plan,
                    });
                }
                for pitch in plan.list_regressing_pitches(&guarded_probes) {
                    guard.exclude_pitch(pitch);
                }
                self.guard = Some((guard, copy));
                return Ok(Choice { region, needs_guard: true, pitches, problem: guarded, plan });
            }
        }
        let plan = self.solve_problem(&region, &problem)?;
        if !plan.layout.needs_pitch() && !plan.list_regressing_pitches(&probes).is_empty() {
            return Err(Refusal::DependsOnLaunch);
        }
        Ok(Choice { region, needs_guard: false, pitches, problem, plan })
    }

    /// For the sampled thread block size that leaves the fewest registers free.
    fn get_register_budget(&self, dynamic_bytes: u32) -> Option<RegisterBudget> {
        let bytes = self.static_bytes + u64::from(dynamic_bytes);
        let sizes = self.samples.scenarios.iter().map(|(_, shape)| shape.iter().product());
        let limits = sizes.filter_map(|size| self.device.get_free_register_limit(bytes, size));
        Some(RegisterBudget { used: self.register_count, free_limit: limits.min()? })
    }

    fn build_problem(
        &self,
        region: &Region<'m>,
        samples: &Samples<'m>,
        guarded: Option<&GuardedCopy<'m>>,
    ) -> Problem {
        let mut sites = AccessSites::from_region(region, guarded);
        let mut requests = Vec::new();
        for &(member, start) in &region.members {
            requests.extend(sites.list_requests(samples.get_for_array(member), start as u32));
        }
        let bytes = region.extent.get_static_bytes().unwrap_or_else(|| {
            let offsets = requests.iter().flat_map(|request| &request.lanes).map(|lane| lane.1 + 1);
            offsets
                .fold(MIN_DYNAMIC_BYTES, u32::max)
                .min(MAX_REGION_BYTES as u32)
                .next_power_of_two()
        });
        let is_dynamic = region.extent == Extent::Dynamic;
        // A runtime places a `local` argument, so its alignment cannot be raised.
        let can_realign = region.list_variables().next().is_some();
        let free_alignment = if can_realign { self.growth.get_free_alignment() } else { 1 };
        let alignments = region.members.iter().map(|&(array, _)| get_array_alignment(array) as u32);
        let alignment_limit = alignments.fold(free_alignment, u32::max);
        Problem {
            banks: self.device.banks,
            bytes,
            is_dynamic,
            pitch_count: 0,
            is_pitch_guarded: false,
            launches: Vec::new(),
            byte_limit: if is_dynamic { bytes } else { self.growth.get_byte_limit(bytes) },
            alignment_limit,
            needs_stated_alignment: self.finder.arch != Arch::Spirv,
            registers: self.get_register_budget(if is_dynamic { bytes } else { 0 }),
            declared_strides: region.list_variables().flat_map(list_declared_strides).collect(),
            sites: sites.sites,
            requests,
        }
    }

    /// Plans and verifies every body that the choice changes. `is_versioned` says whether the
    /// kernel gets a guard, for this region or another.
    pub fn plan_rewrite(
        &self,
        choice: &Choice<'m>,
        is_versioned: bool,
    ) -> Result<RegionRewrite<'m>, Reason<'m>> {
        let Choice { region, needs_guard, pitches, problem, plan } = choice;
        let mut rewrite = RegionRewrite {
            members: region.members.clone(),
            is_dynamic: problem.is_dynamic,
            layout: plan.layout.clone(),
            pitches: pitches.clone(),
            summary: summarize(problem, Some(plan)).expect("a problem with conflicts"),
            needs_guard: *needs_guard,
            bodies: Default::default(),
        };
        for context in region.flows.keys() {
            let has_two_bodies = is_versioned && context.function == self.finder.kernel;
            let versions = [(true, has_two_bodies), (false, !(has_two_bodies && *needs_guard))];
            for (is_guarded, _) in versions.into_iter().filter(|&(_, uses_layout)| uses_layout) {
                let copy =
                    if is_guarded { self.guard.as_ref().map(|(_, copy)| copy) } else { None };
                let body = BodyAccesses::new(region, context, copy);
                let (sites, pointers) = (&body.sites.sites, &body.pointer_offsets);
                let accesses = banks::plan_accesses(&plan.layout, sites, pointers);
                let accesses = accesses.ok_or(Reason::Refused(Refusal::FixedWidth))?;
                banks::verify_accesses(&plan.layout, problem.bytes, sites, pointers, &accesses)
                    .map_err(Reason::Rejected)?;
                rewrite.bodies.insert((context.clone(), is_guarded), (body, accesses));
            }
        }
        Ok(rewrite)
    }
}

/// Whether a guessed argument only tests a layout that the other guesses have selected. Such a
/// pitch has few conflicts to remove, so it shows those that a layout adds.
fn is_probe(guess: i64) -> bool {
    guess % 2 == 0 && guess.count_ones() > 1
}

fn measure_size(function: Function) -> usize {
    let sizes = function.instructions().map(|instruction| {
        let callee = instruction.as_call().and_then(Call::called_function);
        if callee.is_some_and(|callee| !callee.is_intrinsic()) { CALL_SIZE } else { 1 }
    });
    CALL_SIZE + sizes.sum::<usize>()
}
