//! Turns the simulation of a kernel's launches into a finding for each array.

use std::cell::OnceCell;
use std::path::Path;

use indexmap::IndexMap;
use itertools::{Either, Itertools};
use rustc_hash::FxHashSet;

use super::bank_conflicts::{Assessment, Assessor};
use super::findings::{
    Access, AccessKind, ArgumentValue, Assumptions, DEFAULT_THRESHOLD, Finding, Location,
    MIN_CONFLICT_FACTOR, Origin, Request, Verdict, round,
};
use super::source_terms::{DeclaredArray, locate};
use super::suggestion::Advisor;
use crate::analysis::arguments::get_parameter_name;
use crate::analysis::bank_conflicts::BankConflictAnalysis;
use crate::analysis::bank_conflicts::coverage::NotAnalysed;
use crate::analysis::scope::KernelScope;
use crate::analysis::shared_memory::{get_argument_layout, is_dynamic, list_local_arguments};
use crate::analysis::simt_interpreter::{GivenLaunch, Sample, Samples, guess_argument, is_flag};
use crate::ir::{Function, Instruction, SourceLocation, Value};
use crate::model::access::Width;
use crate::plan::banks::Problem;
use crate::plan::banks::measure::{SiteCycles, measure_sites};
use crate::records::bank_summary::is_processed;
use crate::target::Arch;
use crate::target::banks::{self, Banks, MAX_ACCESS_BYTES, WORD_BYTES};

/// Each costs one simulation.
const MAX_LAUNCHES: usize = 4;
/// See [`Finding::peak_factor`].
const MIN_PEAK_SHARE: f32 = 0.49;

/// What an option or the host code says about one launch of a kernel.
#[derive(Clone, Default)]
pub struct AssumedLaunch {
    pub block: Option<([u32; 3], Origin)>,
    /// Known even if `block` is not.
    pub is_one_dimensional: bool,
    /// By parameter.
    pub arguments: Vec<Option<(i64, Origin)>>,
    pub dynamic_bytes: Option<u64>,
    pub location: Option<SourceLocation>,
}

pub struct Inspector<'a, 'm> {
    analysis: &'a BankConflictAnalysis<'a, 'm>,
    kernel: Function<'m>,
    scope: KernelScope<'a, 'm>,
    /// At least one launch, unless none can be simulated.
    simulations: Result<Vec<Simulation<'m>>, NotAnalysed<'m>>,
}

struct Simulation<'m> {
    launch: AssumedLaunch,
    flag_guess: bool,
    assumptions: Assumptions,
    samples: Samples<'m>,
    /// The same with another guess for the uniform values in memory.
    odd_samples: OnceCell<Option<Samples<'m>>>,
}

impl AssumedLaunch {
    fn get_argument(&self, index: usize) -> Option<(i64, Origin)> {
        self.arguments.get(index).copied().flatten()
    }

    fn sample<'m>(
        &self,
        analysis: &BankConflictAnalysis<'_, 'm>,
        kernel: Function<'m>,
        flag_guess: bool,
        has_odd_loads: bool,
    ) -> Result<Samples<'m>, NotAnalysed<'m>> {
        let block = analysis.get_required_size(kernel).or(self.block.map(|(block, _)| block));
        let arguments =
            &self.arguments.iter().map(|given| given.map(|(value, _)| value)).collect_vec();
        let is_one_dimensional = self.is_one_dimensional;
        analysis.sample_launch(
            kernel,
            GivenLaunch { block, is_one_dimensional, flag_guess, has_odd_loads, arguments },
        )
    }
}

impl<'a, 'm> Inspector<'a, 'm> {
    /// Simulates the distinct `launches`, or an inferred one if there is none.
    pub fn new(
        analysis: &'a BankConflictAnalysis<'a, 'm>,
        kernel: Function<'m>,
        launches: &[AssumedLaunch],
    ) -> Self {
        let relevant = analysis.list_relevant_parameters(kernel);
        let get_key = |launch: &&AssumedLaunch| {
            let get_value = |&index: &usize| Some(launch.get_argument(index)?.0);
            (launch.block.map(|(block, _)| block), relevant.iter().map(get_value).collect_vec())
        };
        let inferred = [AssumedLaunch::default()];
        let launches = if launches.is_empty() { &inferred } else { launches };
        let launches = launches.iter().unique_by(get_key).take(MAX_LAUNCHES);
        // A flag often selects between two index patterns, so both values are tried.
        let flags = kernel
            .parameters()
            .positions(is_flag)
            .filter(|index| relevant.contains(index))
            .collect_vec();
        let variants = launches.flat_map(|launch| {
            let is_unknown = flags.iter().any(|&index| launch.get_argument(index).is_none());
            [(launch, true)].into_iter().chain(is_unknown.then_some((launch, false)))
        });
        let (simulations, errors): (Vec<_>, Vec<_>) = variants
            .map(|(launch, flag)| simulate(analysis, kernel, launch, flag, &relevant))
            .partition_result();
        let simulations = if simulations.is_empty() { Err(errors[0]) } else { Ok(simulations) };
        Self { analysis, kernel, scope: KernelScope::new(analysis.graph, &[kernel]), simulations }
    }

    /// The kernel's arrays that no pass has changed.
    pub fn list_arrays(
        analysis: &BankConflictAnalysis<'_, 'm>,
        kernel: Function<'m>,
    ) -> Vec<Value<'m>> {
        let variables = analysis.list_variables(kernel).filter(|&variable| !is_processed(variable));
        let arguments = list_local_arguments(kernel).filter(|&a| get_argument_layout(a).is_none());
        variables.map(|variable| variable.value()).chain(arguments).collect()
    }

    /// The finding for the launch in which `array` conflicts most.
    pub fn inspect(&self, array: Value<'m>) -> Finding {
        let samples = self.simulations.iter().flatten().map(|simulation| &simulation.samples);
        let first_sample =
            samples.filter_map(|samples| samples.get_for_array(array).first()).next();
        let first_access = first_sample.map(|sample| sample.access.instruction);
        let declared = DeclaredArray::new(self.analysis, self.kernel, array, first_access);
        let mut finding = Finding::new(declared.name.clone(), declared.format(None));
        finding.location = declared.location.clone();
        finding.bytes = array.as_variable().filter(|&v| !is_dynamic(v)).map(|v| v.size());
        match &self.simulations {
            Ok(simulations) => self.add_conflicts(&mut finding, &declared, simulations),
            Err(reason) => finding.not_analysed = Some(reason.to_string()),
        }
        // No two words of so small a variable share a bank.
        let is_small = finding.bytes.is_some_and(|bytes| bytes <= Banks::COMMON.row_bytes().into());
        if is_small && self.simulations.is_ok() {
            finding.not_analysed = None;
            finding.factor = finding.factor.or(Some(1.0));
            finding.avoidable_factor = finding.avoidable_factor.or(Some(1.0));
        }
        finding.verdict = finding.derive_verdict();
        // The marker itself takes the array's address, which is no reason to report.
        if self.analysis.is_kept(array) {
            finding.verdict = Verdict::Silenced;
            (finding.not_analysed, finding.no_suggestion) = (None, None);
        }
        finding
    }

    fn add_conflicts(
        &self,
        finding: &mut Finding,
        declared: &DeclaredArray<'m>,
        simulations: &[Simulation<'m>],
    ) {
        let (analysis, kernel, array) = (self.analysis, self.kernel, declared.array);
        let by_launch = simulations
            .iter()
            .map(|simulation| (simulation, self.assess(declared, &simulation.samples)));
        let worst = by_launch.reduce(|worst, next| if next.1.0 > worst.1.0 { next } else { worst });
        let (simulation, (factor, block, assessment)) = worst.expect("a launch");
        let mut assumptions = Assumptions { block, ..simulation.assumptions.clone() };
        let assessor = Assessor { analysis, kernel, samples: &simulation.samples };
        if let Some(odd_factor) = self.find_odd_factor(declared, simulation, factor) {
            let name = "each uniform value in a struct argument or in memory".to_owned();
            assumptions.arguments.push(ArgumentValue { name, value: 32, origin: Origin::Guessed });
            // No option can correct this guess, so it must not fail a check.
            if round(odd_factor) < DEFAULT_THRESHOLD && round(factor) >= DEFAULT_THRESHOLD {
                finding.not_analysed = Some(format!(
                    "its conflict factor is {factor:.1} if a value in a struct argument or in memory is 32, and {odd_factor:.1} if it is 33"
                ));
                finding.assumptions = Some(assumptions);
                return;
            }
        }

        let gap = assessor.find_gap(array, &self.scope);
        let advisor = Advisor::new(analysis, kernel, &assumptions, declared, &assessment);
        assumptions.resident_blocks = advisor.count_resident_blocks(0);
        finding.not_analysed = gap.map(|reason| reason.to_string());
        finding.assumptions = Some(assumptions);

        let sites = measure_sites(&assessment.problem);
        let total = sum_cycles(&sites);
        if total.phase_count == 0.0 {
            finding.factor = gap.is_none().then_some(1.0);
            finding.avoidable_factor = finding.factor;
            return;
        }
        let get_factor = |cycles: f32| round(cycles / total.phase_count);
        // The fraction of the data-dependent conflicts that no layout removes.
        let mut remaining = 1.0;
        if get_factor(total.cycles - total.serialised_cycles) > MIN_CONFLICT_FACTOR {
            match advisor.suggest(gap) {
                Ok((suggestion, cycles)) => {
                    remaining = (cycles / total.data_dependent_cycles).min(1.0);
                    finding.suggestion = Some(suggestion);
                }
                Err(reason) => finding.no_suggestion = Some(reason),
            }
        }
        let get_avoidable_factor = |part: &SiteCycles| {
            let unavoidable = part.serialised_cycles + remaining * part.data_dependent_cycles;
            round((part.cycles - unavoidable) / part.phase_count)
        };
        let (writes, reads): (Vec<_>, Vec<_>) = (assessment.problem.sites.iter().zip(&sites))
            .partition_map(|(site, &cycles)| {
                if site.writes() { Either::Left(cycles) } else { Either::Right(cycles) }
            });
        let parts = [sum_cycles(&reads), sum_cycles(&writes)];
        let parts =
            parts.iter().filter(|part| part.phase_count >= MIN_PEAK_SHARE * total.phase_count);
        finding.factor = Some(get_factor(total.cycles));
        finding.avoidable_factor = Some(get_avoidable_factor(&total));
        finding.peak_factor = parts.map(get_avoidable_factor).reduce(f64::max);
        if finding.derive_verdict() == Verdict::DataDependent {
            let reason = match total.serialised_cycles > total.data_dependent_cycles {
                true => "atomics on one word are serialised in any layout",
                false => "its indices depend on data, and no layout separates the lanes",
            };
            (finding.suggestion, finding.no_suggestion) = (None, Some(reason.into()));
        }
        finding.accesses =
            self.list_accesses(&assessment, &sites, assessor.samples.get_for_array(array));
    }

    /// The conflict factor, the block size, and the accesses for that size.
    fn assess(
        &self,
        declared: &DeclaredArray<'m>,
        samples: &Samples<'m>,
    ) -> (f32, [u32; 3], Assessment<'m>) {
        let assessor = Assessor { analysis: self.analysis, kernel: self.kernel, samples };
        let mut assessment = assessor.assess(declared.array, &self.scope);
        self.widen_like_nvcc(declared, &mut assessment);
        let (factor, scenario) = select_scenario(&mut assessment, samples.scenarios.len());
        (factor, samples.scenarios[scenario].1, assessment)
    }

    /// The factor with another guess for the uniform values in memory, if it is clearly lower.
    fn find_odd_factor(
        &self,
        declared: &DeclaredArray<'m>,
        simulation: &Simulation<'m>,
        factor: f32,
    ) -> Option<f32> {
        let samples = simulation.samples.get_for_array(declared.array);
        if round(factor) <= MIN_CONFLICT_FACTOR || !samples.iter().any(|sample| sample.is_guessed) {
            return None;
        }
        let Simulation { launch, flag_guess, odd_samples, .. } = simulation;
        let sample = || launch.sample(self.analysis, self.kernel, *flag_guess, true).ok();
        let odd_factor = self.assess(declared, odd_samples.get_or_init(sample).as_ref()?).0;
        (odd_factor > 0.0 && round(factor / odd_factor) > MIN_CONFLICT_FACTOR).then_some(odd_factor)
    }

    /// ptxas knows each array's address, and merges adjacent accesses that it can prove aligned,
    /// except those of less than a word. It places arrays in the order of their declarations.
    ///
    /// nvcc also trusts a cast to a vector type, which clang's IR does not show. So an access
    /// through such a cast is as aligned as its samples are.
    fn widen_like_nvcc(&self, declared: &DeclaredArray<'m>, assessment: &mut Assessment<'m>) {
        let array = declared.array;
        if self.analysis.arch != Arch::Nvptx {
            return;
        }
        let mut address = 0u64;
        let statics = self.analysis.list_variables(self.kernel).filter(|&v| !is_dynamic(v));
        for variable in statics.take_while_inclusive(|variable| variable.value() != array) {
            address = address.next_multiple_of(variable.alignment());
            address += if variable.value() == array { 0 } else { variable.size() };
        }
        let is_static = array.as_variable().is_some_and(|variable| !is_dynamic(variable));
        let address_bits = if is_static { address as u32 } else { 0 } | MAX_ACCESS_BYTES;
        let Problem { sites, requests, .. } = &mut assessment.problem;
        let get_cast_alignment = |access: &Instruction| {
            let usage = declared.usage.as_ref().filter(|usage| !usage.vector_uses.is_empty())?;
            let frame = access.list_source_frames().into_iter().next()?;
            let uses = usage.vector_uses.iter();
            uses.filter(|(at, _)| *at == (frame.line, frame.column)).map(|&(_, bytes)| bytes).max()
        };
        let instructions = assessment.instructions.iter();
        let mut sampled_bits =
            instructions.map(|i| get_cast_alignment(i).unwrap_or(1)).collect_vec();
        for request in requests {
            request.lanes.iter().for_each(|&(_, offset)| sampled_bits[request.site] |= offset);
        }
        let source_alignment = declared.usage.as_ref().and_then(|usage| usage.access_alignment);
        let narrow_alignment = source_alignment.filter(|&bytes| bytes < WORD_BYTES);
        for (site, sampled_bits) in sites.iter_mut().zip(sampled_bits) {
            // kp-refine-accesses merges what nvcc does not.
            if let Some(alignment) = narrow_alignment.filter(|_| site.width == Width::Free) {
                site.alignment = site.alignment.min(alignment);
            }
            let is_merged = site.alignment >= WORD_BYTES;
            let proved_bits = if is_merged { site.offset.alignment() | address_bits } else { 1 };
            let bits = proved_bits.trailing_zeros().max(sampled_bits.trailing_zeros());
            site.alignment = site.alignment.max(1 << bits);
        }
    }

    fn list_accesses(
        &self,
        assessment: &Assessment<'m>,
        sites: &[SiteCycles],
        samples: &[Sample<'m>],
    ) -> Vec<Access> {
        let conditional = samples.iter().filter(|sample| sample.is_conditional);
        let conditional: FxHashSet<_> =
            conditional.map(|sample| sample.access.instruction).collect();
        let problem = &assessment.problem;
        let mut groups: IndexMap<_, (Vec<_>, bool)> = IndexMap::new();
        for (index, cycles) in sites.iter().enumerate().filter(|(_, site)| site.phase_count > 0.0) {
            let kind = match problem.sites[index].kind {
                banks::AccessKind::Atomic => AccessKind::Atomic,
                _ if problem.sites[index].writes() => AccessKind::Store,
                _ => AccessKind::Load,
            };
            let frames = self.list_user_frames(assessment.instructions[index]);
            let (group, is_upper_bound) =
                groups.entry((frames, kind, cycles.access_bytes)).or_default();
            group.push(*cycles);
            *is_upper_bound |= conditional.contains(&assessment.instructions[index]);
        }
        let accesses =
            groups.into_iter().map(|((frames, kind, bytes), (sites, is_upper_bound))| {
                let total = sum_cycles(&sites);
                let mut frames = frames.iter().map(|frame| self.locate(frame)).peekable();
                // The index is computed by the caller of a wrapper of inline assembly.
                if frames.len() > 1 {
                    frames
                        .next_if(|frame| frame.text.as_ref().is_some_and(|text| is_assembly(text)));
                }
                let worst_request = total.worst.map(|(request, _)| {
                    describe_request(
                        problem.banks,
                        problem.sites[request.site].kind,
                        bytes,
                        &request.lanes,
                    )
                });
                Access {
                    location: frames.next(),
                    callers: frames.collect(),
                    kind,
                    bytes,
                    wavefronts: round(total.cycles / total.request_count),
                    ideal_wavefronts: round(total.phase_count / total.request_count),
                    factor: round(total.cycles / total.phase_count),
                    request_count: round(total.request_count),
                    is_data_dependent: total.is_data_dependent,
                    is_upper_bound,
                    worst_request,
                }
            });
        let get_excess = |a: &Access| (a.wavefronts - a.ideal_wavefronts) * a.request_count;
        let get_line = |a: &Access| a.location.as_ref().map(|at| (at.line, at.column));
        let compare = |a: &Access, b: &Access| {
            get_excess(b).total_cmp(&get_excess(a)).then(get_line(a).cmp(&get_line(b)))
        };
        accesses.sorted_by(compare).collect()
    }

    /// The frames from the innermost one that is below the kernel's directory, and so not in a
    /// vendor's header. An access that the optimiser merged from several lines has no line of its
    /// own, and takes that of a user, of an operand or of the kernel.
    fn list_user_frames(&self, access: Instruction<'m>) -> Vec<SourceLocation> {
        let Some(kernel) = self.kernel.get_source_location() else { return Vec::new() };
        let directory = kernel.path.parent().unwrap_or(Path::new(""));
        let operands = access.operands().rev().filter_map(|operand| operand.as_instruction());
        let users = access.uses().filter_map(|used| used.user.as_instruction());
        let chains = [access].into_iter().chain(users).chain(operands).map(|instruction| {
            let frames = instruction.list_source_frames().into_iter();
            frames.skip_while(|frame| !frame.path.starts_with(directory)).collect_vec()
        });
        chains.into_iter().find(|frames| !frames.is_empty()).unwrap_or(vec![kernel.clone()])
    }

    fn locate(&self, location: &SourceLocation) -> Location {
        locate(&self.analysis.source_files, location)
    }
}

/// `relevant` are the indices of the parameters that the simulation reads.
fn simulate<'m>(
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
    launch: &AssumedLaunch,
    flag_guess: bool,
    relevant: &[usize],
) -> Result<Simulation<'m>, NotAnalysed<'m>> {
    let declared = analysis.get_required_size(kernel).map(|_| Origin::Declared);
    let origin = declared.or(launch.block.map(|(_, origin)| origin));
    let samples = launch.sample(analysis, kernel, flag_guess, false)?;
    let inferred = if samples.only_shape.is_some() { Origin::Inferred } else { Origin::Guessed };
    let describe = |(index, parameter): (usize, Value)| {
        parameter.ty().integer_bits().filter(|_| relevant.contains(&index))?;
        let guess = if is_flag(parameter) { flag_guess.into() } else { guess_argument(parameter) };
        let (value, origin) = launch.get_argument(index).unwrap_or((guess, Origin::Guessed));
        let value = if is_flag(parameter) { value & 1 } else { value };
        Some(ArgumentValue { name: get_parameter_name(kernel, index), value, origin })
    };
    let assumptions = Assumptions {
        block: samples.scenarios[0].1,
        block_origin: origin.unwrap_or(inferred),
        arguments: kernel.parameters().enumerate().filter_map(describe).collect(),
        dynamic_bytes: launch.dynamic_bytes,
        launch: launch.location.as_ref().map(|at| locate(&analysis.source_files, at)),
        resident_blocks: None,
    };
    Ok(Simulation {
        launch: launch.clone(),
        flag_guess,
        assumptions,
        samples,
        odd_samples: OnceCell::new(),
    })
}

/// Keeps the requests of the guessed shape with the fewest conflicts, since a conflict that another
/// shape avoids is doubtful. Returns the conflict factor and the scenario.
fn select_scenario(assessment: &mut Assessment, scenario_count: usize) -> (f32, usize) {
    let requests = std::mem::take(&mut assessment.problem.requests);
    let mut by_scenario = requests.into_iter().into_group_map_by(|request| request.scenario);
    let mut best = (f32::INFINITY, 0, Vec::new());
    for scenario in 0..scenario_count {
        let Some(requests) = by_scenario.remove(&scenario) else { continue };
        assessment.problem.requests = requests;
        let total = sum_cycles(&measure_sites(&assessment.problem));
        let factor = total.cycles / total.phase_count;
        if factor < best.0 {
            best = (factor, scenario, std::mem::take(&mut assessment.problem.requests));
        }
    }
    assessment.problem.requests = best.2;
    (if best.0.is_finite() { best.0 } else { 0.0 }, best.1)
}

fn is_assembly(line: &str) -> bool {
    ["asm ", "asm(", "__asm"].iter().any(|keyword| line.trim_start().starts_with(keyword))
}

fn sum_cycles<'p>(sites: &[SiteCycles<'p>]) -> SiteCycles<'p> {
    sites.iter().copied().fold(SiteCycles::default(), SiteCycles::merge)
}

/// `lanes` are the active lanes with their offsets.
pub fn describe_request(
    banks: Banks,
    kind: banks::AccessKind,
    bytes: u32,
    lanes: &[(u8, u32)],
) -> Request {
    let slot_bytes = bytes.clamp(WORD_BYTES, MAX_ACCESS_BYTES).next_power_of_two();
    let schedule = banks.get_schedules(slot_bytes, kind, lanes)[0];
    let get_offset = |lane| lanes.iter().find(|active| u32::from(active.0) == lane).map(|a| a.1);
    Request {
        bank_count: schedule.bank_count,
        bytes,
        offsets: (0..banks.wave_size).map(get_offset).collect(),
        phases: (0..banks.wave_size).map(|lane| schedule.get_phase(lane) as u8).collect(),
    }
}
