//! Samples the shared memory addresses that a kernel's lanes access, by interpreting the integer
//! code that computes them.
//!
//! Model: each function is sliced to the values that its shared addresses and branches depend on
//! (`program`). Up to four waves of a thread block execute the slice in lockstep, under an active
//! mask (`machine`). Memory is not modelled: an unknown uniform value takes a guess, and an unknown
//! per-lane value is pseudorandom. Each value has a `Certainty`, and an uncertain branch is taken
//! both ways. A long loop is truncated, and its samples are weighted by its estimated trip count.
//! A thread block shape that the kernel does not declare is inferred (`shapes`). Further waves are
//! sampled if they take a path that the first four do not (`path_coverage`).
//!
//! For example, `tile[threadIdx.x][i]` on `float tile[32][32]`, in a loop over `i < 32`, gives one
//! [`Sample`] for each wave and iteration, in which lane `l` has the offset `128 * l + 4 * i`.
//!
//! Invariant: samples are deterministic estimates. They may rank layouts, but the correctness of a
//! transformation must never depend on them.
//!
//! Cost: each function is translated once. A kernel takes a bounded number of runs, each of at most
//! [`machine::MAX_STEPS`] steps on 64 lanes. Past a limit, the result is [`LimitExceeded`].

mod arithmetic;
mod frame;
mod guesses;
mod late_iterations;
mod machine;
mod path_coverage;
mod program;
mod shapes;

use std::fmt;
use std::hash::BuildHasher;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use self::arithmetic::{Certainty, LANES};
pub use self::guesses::guess_input;
pub use self::machine::is_flag;
use self::machine::{AccessEvent, Launch, Thread};
pub use self::path_coverage::Omission;
use self::path_coverage::{CallPath, PathCoverage, Target};
use self::program::{ProgramCache, ZERO};
use super::group_size::GroupSize;
use super::pointer::uses::Access;
use crate::ir::{Function, Module, Value};
use crate::model::access::UnknownLoops;
use crate::target::device::MAX_GROUP_SIZE;

/// The values of unknown uniform inputs: first a power of two, then an odd number.
const GUESSES: &[i64] = &[32, 33];
/// The same for a kernel in which one of them is a row pitch, then two padded pitches.
const PITCH_GUESSES: &[i64] = &[32, 64, 128, 33, 40, 48];

/// The steps that all runs of [`Sampler::sample_launch`] may spend in one outermost loop.
const LAUNCH_LOOP_STEPS: usize = 32_768;

/// If every wave would give more samples, [`Sampler::sample_launch`] selects some as usual.
const MAX_LAUNCH_SAMPLES: usize = 32_768;

/// The limit of the interpreter that a kernel exceeds.
#[derive(Clone, Copy, Debug)]
pub enum LimitExceeded {
    Steps,
    Values,
    LoopDepth,
}

impl fmt::Display for LimitExceeded {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (limit, unit) = match self {
            Self::Steps => (machine::MAX_STEPS, "interpreter steps"),
            Self::Values => (program::MAX_REGISTERS, "values behind addresses and branches"),
            Self::LoopDepth => (super::loops::MAX_LOOP_DEPTH, "nested loops"),
        };
        write!(formatter, "the kernel exceeds the limit of {limit} {unit}")
    }
}

/// The addresses of one wave in one execution of an access.
#[derive(Clone)]
pub struct Sample<'m> {
    pub access: Access<'m>,
    /// The lane and the byte offset of each active lane.
    pub lanes: SmallVec<(u8, u32), 32>,
    /// The estimated number of these requests per thread block.
    pub weight: f32,
    /// The offsets depend on data.
    pub is_data_dependent: bool,
    /// They depend on the guess for an unknown uniform value.
    pub is_guessed: bool,
    /// A condition that depends on data may exclude some of `lanes`.
    pub is_conditional: bool,
    /// Identifies the assumed thread block shape and argument values.
    pub scenario: usize,
    /// `None` unless `weight` depends on an assumed trip count.
    pub unknown_loops: Option<UnknownLoops>,
    /// Set if the samples of this access may omit some of its lane patterns.
    pub omission: Option<Omission>,
}

pub struct Samples<'m> {
    /// By shared variable or `local` argument.
    pub arrays: IndexMap<Value<'m>, Vec<Sample<'m>>>,
    /// The inferred shape, if it is unique. An axis that no address depends on is 1.
    pub only_shape: Option<[u32; 3]>,
    /// By [`Sample::scenario`]: the guess and the shape.
    pub scenarios: Vec<(i64, [u32; 3])>,
}

impl<'m> Samples<'m> {
    pub fn get_for_array(&self, array: Value<'m>) -> &[Sample<'m>] {
        self.arrays.get(&array).map_or(&[], Vec::as_slice)
    }

    fn add_scenario(&mut self, launch: Launch<'m>, size: [u32; 3]) -> Run<'m> {
        self.scenarios.push((launch.guess, size));
        Run { launch, size, scenario: self.scenarios.len() - 1 }
    }

    /// The minimum expected number of threads in a thread block.
    pub fn get_min_group_size(&self, wave_size: u32) -> u32 {
        self.only_shape.map_or(wave_size, |shape| shape.iter().product())
    }
}

/// What is assumed of a launch. The rest is inferred or guessed.
#[derive(Clone, Copy, Default)]
pub struct GivenLaunch<'a> {
    pub block: Option<[u32; 3]>,
    pub is_one_dimensional: bool,
    /// The guess for each `bool` parameter.
    pub flag_guess: bool,
    /// Whether a uniform value in memory is guessed to be 33 and not 32.
    pub has_odd_loads: bool,
    /// By parameter.
    pub arguments: &'a [Option<i64>],
}

/// The value that [`Sampler::sample_launch`] gives a parameter whose value is unknown.
pub fn guess_argument(parameter: Value) -> i64 {
    guess_input(parameter, GUESSES[0])
}

/// The assumptions of one scenario.
#[derive(Clone, Copy)]
struct Run<'m> {
    launch: Launch<'m>,
    size: [u32; 3],
    scenario: usize,
}

/// Caches each function's translation, so it is invalid once the module changes.
pub struct Sampler<'m> {
    programs: ProgramCache<'m>,
}

impl<'m> Sampler<'m> {
    /// `users` are the functions that reference a shared variable, directly or through calls.
    pub fn new(module: Module<'m>, users: impl IntoIterator<Item = Function<'m>>) -> Self {
        Self { programs: ProgramCache::new(module, users) }
    }

    /// `pitch_inputs` are the values that row pitches are computed from. Each of their guesses is a
    /// scenario in which they count as known, and so do the trip counts of loops over a row.
    pub fn sample(
        &mut self,
        kernel: Function<'m>,
        size: GroupSize,
        wave_size: u32,
        pitch_inputs: &[Value<'m>],
    ) -> Result<Samples<'m>, LimitExceeded> {
        let guesses = if pitch_inputs.is_empty() { GUESSES } else { PITCH_GUESSES };
        let launch = Launch::new(kernel, wave_size, guesses[0]);
        let (shapes, is_certain) = shapes::infer_shapes(&mut self.programs, launch, size)?;
        let known = kernel.parameters().take(64).positions(|p| pitch_inputs.contains(&p));
        let launch = Launch { known_parameters: known.map(|index| 1 << index).sum(), ..launch };
        let only_shape = is_certain.then(|| shapes[0]);
        let mut samples = Samples { arrays: IndexMap::new(), only_shape, scenarios: Vec::new() };
        let mut coverage = PathCoverage::default();
        for &shape in &shapes {
            let waves = select_waves(count_waves(shape, wave_size));
            for &guess in guesses {
                let run = samples.add_scenario(Launch { guess, ..launch }, shape);
                let has_guessed =
                    self.sample_waves(run, &waves, |_| true, &mut samples, &mut coverage)?;
                if !has_guessed && launch.known_parameters == 0 {
                    break;
                }
            }
        }
        let first_run = Run { launch, size: shapes[0], scenario: 0 };
        self.sample_missed_paths(first_run, &mut samples, &mut coverage)?;
        if let Some(shape) = find_wider_shape(&shapes, size).filter(|_| !is_certain) {
            let run = samples.add_scenario(launch, shape);
            self.sample_missed_accesses(run, &mut samples, &mut coverage)?;
        }
        self.mark_omissions(&coverage, &mut samples);
        Ok(samples)
    }

    /// Samples every wave if that is affordable, with one guess. There is a scenario for each possible shape.
    pub fn sample_launch(
        &mut self,
        kernel: Function<'m>,
        size: GroupSize,
        wave_size: u32,
        given: GivenLaunch,
    ) -> Result<Samples<'m>, LimitExceeded> {
        let arguments = std::array::from_fn(|index| given.arguments.get(index).copied().flatten());
        let launch = Launch {
            arguments,
            is_one_dimensional: given.is_one_dimensional,
            flag_guess: Some(given.flag_guess),
            loaded_guess_offset: given.has_odd_loads.into(),
            ..Launch::new(kernel, wave_size, GUESSES[0])
        };
        let size = GroupSize { required: given.block.or(size.required), ..size };
        let (shapes, is_certain) = shapes::infer_shapes(&mut self.programs, launch, size)?;
        let only_shape = is_certain.then(|| shapes[0]);
        let mut samples = Samples { arrays: IndexMap::new(), only_shape, scenarios: Vec::new() };
        let mut coverage = PathCoverage::default();
        for &shape in &shapes {
            let (mut run, wave_count) =
                (samples.add_scenario(launch, shape), count_waves(shape, wave_size));
            // A small block leaves time for longer loops, if one thread stays within the limits.
            let run_count = ((wave_count * wave_size) as usize).div_ceil(LANES);
            let loop_step_limit = launch.loop_step_limit.max(LAUNCH_LOOP_STEPS / run_count);
            let longer = Launch { loop_step_limit, ..launch };
            let threads = [Thread::from_linear_id(shape[0].min(wave_size) - 1, shape)];
            let probe = machine::run_kernel(&mut self.programs, longer, &threads);
            if probe
                .is_ok_and(|trace| trace.events.len() * wave_count as usize <= MAX_LAUNCH_SAMPLES)
            {
                run.launch = longer;
                let waves = (0..wave_count).map(|wave| (wave, 1.0)).collect_vec();
                self.sample_waves(run, &waves, |_| true, &mut samples, &mut coverage)?;
            } else {
                let waves = select_waves(wave_count);
                self.sample_waves(run, &waves, |_| true, &mut samples, &mut coverage)?;
                self.sample_missed_paths(run, &mut samples, &mut coverage)?;
            }
        }
        if let Some(size) = find_wider_shape(&shapes, size).filter(|_| !is_certain) {
            let run = Run { launch, size, scenario: 0 };
            self.sample_missed_accesses(run, &mut samples, &mut coverage)?;
        }
        self.mark_omissions(&coverage, &mut samples);
        Ok(samples)
    }

    pub fn list_relevant_parameters(&mut self, kernel: Function<'m>) -> Vec<usize> {
        let Ok(program) = self.programs.get_or_translate(kernel) else { return Vec::new() };
        program.parameters.iter().positions(|&register| register != ZERO).collect()
    }

    /// Samples the other waves of the thread block that take a path that no sample covers.
    fn sample_missed_paths(
        &mut self,
        run: Run<'m>,
        samples: &mut Samples<'m>,
        coverage: &mut PathCoverage<'m>,
    ) -> Result<(), LimitExceeded> {
        let wave_count = count_waves(run.size, run.launch.wave_size);
        let sampled = select_waves(wave_count);
        if sampled.len() < wave_count as usize {
            let mut waves = self.find_waves(run, &coverage.list_missed_targets());
            waves.retain(|&(wave, _)| sampled.iter().all(|&(other, _)| other != wave));
            self.sample_waves(run, &waves, |_| true, samples, coverage)?;
        }
        Ok(())
    }

    /// Samples only the accesses that no sampled thread executes, in the larger thread block of `run`.
    fn sample_missed_accesses(
        &mut self,
        run: Run<'m>,
        samples: &mut Samples<'m>,
        coverage: &mut PathCoverage<'m>,
    ) -> Result<(), LimitExceeded> {
        let mut targets = coverage.list_missed_targets();
        targets.retain(|(_, target)| matches!(target, Target::Block(_)));
        let waves = self.find_waves(run, &targets);
        if !waves.is_empty() {
            let omissions = coverage.list_omissions(&mut self.programs);
            let is_missed = |access| omissions.get(&access) == Some(&Omission::CallSite);
            self.sample_waves(run, &waves, is_missed, samples, coverage)?;
        }
        Ok(())
    }

    /// For each of `targets`, a wave that reaches it, with weight 1. One run executes the first and
    /// the last thread of every wave.
    fn find_waves(&mut self, run: Run<'m>, targets: &[(CallPath, Target)]) -> Vec<(u32, f32)> {
        if targets.is_empty() {
            return Vec::new();
        }
        let Run { launch, size, .. } = run;
        let (wave_size, last_id) = (launch.wave_size, size.iter().product::<u32>() - 1);
        let first_ids = (0..=last_id).step_by(wave_size as usize);
        let ids = first_ids.flat_map(|first| [first, last_id.min(first + wave_size - 1)]);
        let threads = ids.take(LANES).map(|id| Thread::from_linear_id(id, size)).collect_vec();
        let Ok(trace) = machine::run_kernel(&mut self.programs, launch, &threads) else {
            return Vec::new();
        };
        let masks = targets.iter().map(|&(path, target)| trace.coverage.get_threads(path, target));
        let waves = masks.filter(|&mask| mask != 0).map(|mask| mask.trailing_zeros() / 2);
        waves.sorted().dedup().map(|wave| (wave, 1.0)).collect()
    }

    fn mark_omissions(&mut self, coverage: &PathCoverage<'m>, samples: &mut Samples<'m>) {
        let omissions = coverage.list_omissions(&mut self.programs).into_iter();
        let by_instruction: FxHashMap<_, _> = omissions
            .map(|(access, omission)| (self.programs.accesses[access].instruction, omission))
            .collect();
        for sample in samples.arrays.values_mut().flatten() {
            sample.omission = by_instruction.get(&sample.access.instruction).copied();
        }
    }

    /// Samples the accesses that `is_selected` accepts. Returns whether any address came from a
    /// guess.
    fn sample_waves(
        &mut self,
        Run { launch, size, scenario }: Run<'m>,
        waves: &[(u32, f32)],
        is_selected: impl Fn(usize) -> bool,
        samples: &mut Samples<'m>,
        coverage: &mut PathCoverage<'m>,
    ) -> Result<bool, LimitExceeded> {
        let wave_size = launch.wave_size;
        let thread_count: u32 = size.iter().product();
        let mut has_guessed = false;
        // Merge equal requests, identified by their hash.
        let mut sample_indices = FxHashMap::default();
        for waves in waves.chunks(LANES / wave_size as usize) {
            let linear_ids =
                waves.iter().flat_map(|&(wave, _)| wave * wave_size..(wave + 1) * wave_size);
            let thread = |id| Thread::from_linear_id(id, size);
            let threads: Vec<_> =
                linear_ids.filter(|&number| number < thread_count).map(thread).collect();
            let trace = machine::run_kernel(&mut self.programs, launch, &threads)?;
            coverage.merge(trace.coverage);
            for event in trace.events.into_iter().filter(|event| is_selected(event.access)) {
                has_guessed |= event.certainty == Certainty::Guessed;
                for (first_lane, &(_, wave_weight)) in (0..).step_by(wave_size as usize).zip(waves)
                {
                    let lanes = collect_active_lanes(&event, first_lane, wave_size);
                    if lanes.is_empty() {
                        continue;
                    }
                    let array_samples =
                        samples.arrays.entry(self.programs.get_array(event.array).0).or_default();
                    let key = FxBuildHasher.hash_one((event.access, &event.unknown_loops, &lanes));
                    let index =
                        *sample_indices.entry((event.array, key)).or_insert(array_samples.len());
                    if index == array_samples.len() {
                        let access = self.programs.accesses[event.access];
                        let is_data_dependent = event.certainty == Certainty::Scattered;
                        let ids = event.unknown_loops.clone();
                        let unknown_loops =
                            (!ids.is_empty()).then_some(UnknownLoops { ids, min_weight: 0.0 });
                        array_samples.push(Sample {
                            access,
                            lanes,
                            weight: 0.0,
                            is_data_dependent,
                            is_guessed: event.certainty == Certainty::Guessed,
                            is_conditional: event.is_conditional,
                            scenario,
                            unknown_loops,
                            omission: None,
                        });
                    }
                    array_samples[index].weight += event.weight * wave_weight;
                    if let Some(loops) = &mut array_samples[index].unknown_loops {
                        loops.min_weight += event.min_weight * wave_weight;
                    }
                }
            }
        }
        Ok(has_guessed)
    }
}

/// The largest thread block, if the only shape is one-dimensional and smaller.
fn find_wider_shape(shapes: &[[u32; 3]], size: GroupSize) -> Option<[u32; 3]> {
    let max_width = size.at_most.unwrap_or(MAX_GROUP_SIZE).min(MAX_GROUP_SIZE);
    matches!(shapes, [[width, 1, 1]] if *width < max_width).then_some([max_width, 1, 1])
}

fn count_waves(size: [u32; 3], wave_size: u32) -> u32 {
    size.iter().product::<u32>().div_ceil(wave_size)
}

/// Up to four of `count` waves, in order, each with the number of waves that it represents.
fn select_waves(count: u32) -> Vec<(u32, f32)> {
    if count <= 4 {
        return (0..count).map(|wave| (wave, 1.0)).collect();
    }
    let wave_weight = (count - 2) as f32 / 2.0;
    vec![(0, 1.0), (1, 1.0), (count / 2, wave_weight), (count - 1, wave_weight)]
}

/// An out-of-bounds lane is assumed inactive, unless its address is synthetic.
fn collect_active_lanes(event: &AccessEvent, first: u32, count: u32) -> SmallVec<(u8, u32), 32> {
    let is_synthetic = event.certainty == Certainty::Scattered
        || (event.certainty == Certainty::Guessed && event.out_of_bounds == event.active);
    let active = if is_synthetic { event.active } else { event.active & !event.out_of_bounds };
    let (mut lanes, mut length) = ([(0, 0); LANES], 0);
    for lane in 0..count {
        lanes[length] = (lane as u8, event.offsets[(first + lane) as usize]);
        length += (active >> (first + lane) & 1) as usize;
    }
    SmallVec::from(&lanes[..length])
}
