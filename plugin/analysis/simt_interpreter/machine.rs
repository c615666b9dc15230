//! Runs a [`Program`] for up to 64 threads at once.
//!
//! A branch on an unknown value is taken both ways. A long loop is truncated, and its accesses are
//! weighted by its estimated trip count.

use std::array::from_fn;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::LimitExceeded;
use super::arithmetic::{Certainty, LANES, LaneValue, Lanes, is_uniform, sign_extend};
use super::frame::{Frame, LoopState, MAX_LOOP_STEPS};
use super::guesses::{guess_input, guess_shift_count};
use super::late_iterations::IterationHistory;
use super::path_coverage::{CallPath, KERNEL_CALL_PATH, PathCoverage, extend_call_path};
use super::program::{ARRAY_SHIFT, Operation, Program, ProgramCache, Step, ZERO};
use crate::ir::{Function, Value};
use crate::target::SHARED_SPACE;
use crate::target::builtins::WaveBuiltin;
use crate::target::group_queries::Query;

/// The maximum number of steps in one run.
pub const MAX_STEPS: usize = 200_000;
/// The cost of an access, in steps.
const ACCESS_STEPS: usize = 8;
const MAX_ITERATIONS: u32 = 64;
/// Enough for a stride that doubles up to the largest group.
const MAX_UNCERTAIN_ITERATIONS: u32 = 11;
const DEFAULT_TRIP_COUNT: f32 = 8.0;
const MAX_CALL_DEPTH: u32 = 8;
const MAX_GIVEN_ARGUMENTS: usize = 64;

#[derive(Clone, Copy)]
pub struct Launch<'m> {
    pub kernel: Function<'m>,
    pub wave_size: u32,
    /// The value of every unknown uniform input.
    pub guess: i64,
    /// A bit for each parameter whose guess defines the scenario, so that it counts as known.
    pub known_parameters: u64,
    /// See [`MAX_LOOP_STEPS`].
    pub loop_step_limit: usize,
    /// The thread block is known to extend along x only.
    pub is_one_dimensional: bool,
    /// Replaces the guess for a `bool` parameter.
    pub flag_guess: Option<bool>,
    /// Is added to the guess for a uniform value in memory.
    pub loaded_guess_offset: i64,
    /// By parameter: a value that replaces the guess.
    pub arguments: [Option<i64>; MAX_GIVEN_ARGUMENTS],
}

impl<'m> Launch<'m> {
    /// A launch of which nothing is known.
    pub fn new(kernel: Function<'m>, wave_size: u32, guess: i64) -> Self {
        Self {
            kernel,
            wave_size,
            guess,
            known_parameters: 0,
            loop_step_limit: MAX_LOOP_STEPS,
            is_one_dimensional: false,
            flag_guess: None,
            loaded_guess_offset: 0,
            arguments: [None; MAX_GIVEN_ARGUMENTS],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Thread {
    pub id: [u32; 3],
    pub size: [u32; 3],
}

impl Thread {
    pub fn from_linear_id(id: u32, size: [u32; 3]) -> Self {
        Self { id: [id % size[0], id / size[0] % size[1], id / size[0] / size[1]], size }
    }
}

/// One execution of one access. Masks have a bit for each thread.
pub struct AccessEvent {
    pub access: usize,
    pub array: usize,
    pub active: u64,
    /// The active threads that are out of bounds. Their offsets are modulo the array's size.
    pub out_of_bounds: u64,
    pub offsets: [u32; LANES],
    pub certainty: Certainty,
    /// The number of barriers before it.
    pub barrier_count: u32,
    /// It comes from an iteration that the loop may not reach.
    pub is_speculative: bool,
    /// A condition that depends on data may exclude some of the `active` threads.
    pub is_conditional: bool,
    pub weight: f32,
    /// Identifies the enclosing loops whose trip counts are unknown, outermost first.
    pub unknown_loops: SmallVec<u32, 2>,
    /// Its weight if each of `unknown_loops` runs one iteration.
    pub min_weight: f32,
}

#[derive(Default)]
pub struct Trace<'m> {
    pub coverage: PathCoverage<'m>,
    pub events: Vec<AccessEvent>,
    /// The axes whose thread id the kernel reads.
    pub used_axes: [bool; 3],
}

pub fn is_flag(parameter: Value) -> bool {
    parameter.ty().integer_bits() == Some(1)
}

pub fn run_kernel<'m>(
    programs: &mut ProgramCache<'m>,
    launch: Launch<'m>,
    threads: &[Thread],
) -> Result<Trace<'m>, LimitExceeded> {
    let is_known = |index: u32| launch.known_parameters.unbounded_shr(index) & 1 != 0;
    let argument = |(index, parameter): (u32, Value<'m>)| match parameter.ty().address_space() {
        Some(SHARED_SPACE) => ([programs.get_base_address(parameter); LANES], Certainty::Exact),
        _ if let Some(&Some(value)) = launch.arguments.get(index as usize) => {
            ([value; LANES], Certainty::FromSize)
        }
        _ if let Some(flag) = launch.flag_guess.filter(|_| is_flag(parameter)) => {
            ([-i64::from(flag); LANES], Certainty::Guessed)
        }
        _ => (
            [guess_input(parameter, launch.guess); LANES],
            if is_known(index) { Certainty::FromSize } else { Certainty::Guessed },
        ),
    };
    let arguments: Vec<_> = (0..).zip(launch.kernel.parameters()).map(argument).collect();
    let mut machine = Machine {
        programs,
        launch,
        threads: from_fn(|lane| threads[lane.min(threads.len() - 1)]),
        trace: Trace::default(),
        step_count: 0,
        barrier_count: 0,
        call_depth: 0,
        call_path: KERNEL_CALL_PATH,
    };
    let all_threads = u64::MAX >> (LANES - threads.len());
    let loop_state = LoopState { step_limit: 2 * launch.loop_step_limit, ..LoopState::new() };
    machine.run_function(launch.kernel, &arguments, all_threads, &loop_state)?;
    Ok(machine.trace)
}

struct Machine<'p, 'm> {
    programs: &'p mut ProgramCache<'m>,
    launch: Launch<'m>,
    threads: [Thread; LANES],
    trace: Trace<'m>,
    step_count: usize,
    barrier_count: u32,
    call_depth: u32,
    call_path: CallPath,
}

impl<'m> Machine<'_, 'm> {
    fn run_function(
        &mut self,
        function: Function<'m>,
        arguments: &[LaneValue],
        threads: u64,
        loop_state: &LoopState,
    ) -> Result<LaneValue, LimitExceeded> {
        let program = self.programs.get_or_translate(function)?;
        self.trace.coverage.record_call(self.call_path, &program);
        let mut frame = Frame::new(&program, arguments, threads);
        self.step_count += program.register_count / 4;
        let all_blocks = 0..program.blocks.len();
        let mut loop_state = LoopState {
            step_limit: loop_state.step_limit,
            ..loop_state.enter_loop(all_blocks.clone())
        };
        self.call_depth += 1;
        self.run_blocks(&program, &mut frame, all_blocks, &mut loop_state)?;
        self.call_depth -= 1;
        Ok(frame.return_value)
    }

    fn run_blocks(
        &mut self,
        program: &Program<'m>,
        frame: &mut Frame,
        mut blocks: Range<usize>,
        loop_state: &mut LoopState,
    ) -> Result<(), LimitExceeded> {
        while let Some(index) = blocks.next() {
            let block = &program.blocks[index];
            let is_region_running = loop_state.is_irreducible && loop_state.blocks.start == index;
            if let Some(end) = block.irreducible_end
                && !is_region_running
            {
                let region =
                    LoopState { is_irreducible: true, ..loop_state.enter_loop(index..end) };
                self.run_loop(program, frame, region)?;
                blocks.start = end;
            } else if let Some(end) = block.loop_end {
                self.run_loop(program, frame, loop_state.enter_loop(index..end))?;
                blocks.start = end;
            } else {
                self.run_block(program, frame, index, loop_state)?;
            }
        }
        Ok(())
    }

    fn run_loop(
        &mut self,
        program: &Program<'m>,
        frame: &mut Frame,
        mut loop_state: LoopState,
    ) -> Result<(), LimitExceeded> {
        let Range { start: header, end } = loop_state.blocks;
        let (first_event, first_step) = (self.trace.events.len(), self.step_count);
        let (mut iteration_count, mut previous) = (0, 0..0);
        let entries = if loop_state.is_irreducible { header..end } else { header..header + 1 };
        let has_pending_threads =
            |frame: &Frame| frame.pending[entries.clone()].iter().any(|&mask| mask != 0);
        if loop_state.is_irreducible {
            self.step_count += entries.len();
        }
        let mut history =
            IterationHistory::new(&program.blocks[header..end], frame.pending[header]);
        while has_pending_threads(frame) {
            let start = self.trace.events.len();
            if loop_state.is_irreducible {
                self.run_blocks(program, frame, header..end, &mut loop_state)?;
            } else {
                self.run_block(program, frame, header, &mut loop_state)?;
                self.run_blocks(program, frame, header + 1..end, &mut loop_state)?;
            }
            iteration_count += 1;
            history.record_iteration(frame);
            if loop_state.is_last_iteration {
                break;
            }
            let events = &self.trace.events;
            let current = start..events.len();
            let requests =
                |range: Range<usize>| events[range].iter().map(|e| (e.active, &e.offsets));
            let is_unbounded = loop_state.has_uncertain_exit && !loop_state.has_certain_exit;
            let repeats = (is_unbounded || !current.is_empty())
                && requests(std::mem::replace(&mut previous, current.clone()))
                    .eq(requests(current));
            let max_iterations =
                if is_unbounded { MAX_UNCERTAIN_ITERATIONS } else { MAX_ITERATIONS };
            loop_state.is_speculative |= is_unbounded;
            loop_state.is_last_iteration = repeats
                || iteration_count + 1 >= max_iterations
                || self.step_count - first_step > loop_state.step_limit;
            if loop_state.is_last_iteration && is_unbounded && iteration_count > 1 {
                break;
            }
        }
        if has_pending_threads(frame) {
            frame.pending[entries].fill(0);
            for step in history.list_affected_steps(&program.blocks, frame) {
                self.trace.coverage.record_late_step(step);
            }
            let sampled = iteration_count as f32;
            let total = loop_state
                .remaining_iterations
                .map_or(sampled.max(DEFAULT_TRIP_COUNT), |left| sampled + left);
            let id = FxBuildHasher.hash_one((self.call_path, header)) as u32;
            for event in &mut self.trace.events[first_event..] {
                event.weight *= total / sampled;
                if loop_state.remaining_iterations.is_some() {
                    event.min_weight *= total / sampled;
                } else {
                    event.min_weight /= sampled;
                    event.unknown_loops.insert(0, id);
                }
            }
            // Loop-carried values are arbitrary after a truncated loop.
            let blocks = &program.blocks[header..end];
            let phis = blocks.iter().flat_map(|block| &block.phis).map(|&(phi, _)| phi);
            phis.for_each(|phi| {
                frame.certainties[phi] = frame.certainties[phi].max(Certainty::Guessed)
            });
            for step in
                blocks.iter().flat_map(|block| &block.steps).filter(|step| step.result != ZERO)
            {
                let inputs = step.operands.into_iter().chain([step.result]);
                frame.certainties[step.result] = frame.get_worst_certainty(inputs);
            }
        }
        Ok(())
    }

    fn run_block(
        &mut self,
        program: &Program<'m>,
        frame: &mut Frame,
        index: usize,
        loop_state: &mut LoopState,
    ) -> Result<(), LimitExceeded> {
        let block = &program.blocks[index];
        let threads = std::mem::take(&mut frame.pending[index]);
        self.step_count += 1 + if threads == 0 { 0 } else { block.steps.len() + block.phis.len() };
        if self.step_count > MAX_STEPS {
            return Err(LimitExceeded::Steps);
        } else if threads == 0 {
            return Ok(());
        }
        self.trace.coverage.record_block(self.call_path, index, threads);
        block.phis.iter().for_each(|&(phi, next)| frame.copy_masked(phi, next, threads));
        let first_event = self.trace.events.len();
        for step in &block.steps {
            let mut result = self.execute_step(step, frame, threads, loop_state)?;
            let first = result.0[threads.trailing_zeros() as usize];
            if !step.may_yield_short_address() || self.programs.find_array(first).is_none() {
                sign_extend(&mut result.0, step.bit_width);
            }
            self.trace.coverage.record_step(self.call_path, step, &result, threads);
            frame.set(step.result, result);
        }
        if threads & !frame.predicted[index] != 0 {
            self.trace.events[first_event..].iter_mut().for_each(|e| e.is_conditional = true);
        }
        if let Some(register) = block.return_value {
            frame.return_value = frame.get(register);
        }
        frame.execute_branch(program, index, threads, loop_state);
        Ok(())
    }

    fn execute_step(
        &mut self,
        step: &Step<'m>,
        frame: &Frame,
        threads: u64,
        loop_state: &LoopState,
    ) -> Result<LaneValue, LimitExceeded> {
        let operands = step.operands.map(|register| &frame.values[register]);
        let certainty = frame.get_worst_certainty(step.operands);
        let Launch { guess, wave_size, .. } = self.launch;
        let seed = (self.step_count, self.threads[0].id, guess);
        // One hash round spaces adjacent keys evenly, which underestimates bank conflicts.
        let mix = |bits: u64| FxBuildHasher.hash_one(bits ^ bits >> 29);
        let random = |key: i64| (mix(mix(FxBuildHasher.hash_one((seed, key)))) >> 33) as i64;
        let unknown =
            |mask: i64| (from_fn(|lane| random(lane as i64) & mask), Certainty::Scattered);
        Ok(match step.operation {
            Operation::Compute(arithmetic, bits) => {
                let certainties = step.operands.map(|register| frame.certainties[register]);
                arithmetic.estimate(operands, certainties, bits, threads)
            }
            Operation::GroupQuery(query, axis) => self.evaluate_query(query, axis),
            Operation::WaveQuery(builtin) => {
                let linear_id =
                    |Thread { id, size }: Thread| (id[2] * size[1] + id[1]) * size[0] + id[0];
                let get_value = |lane: usize| match builtin {
                    WaveBuiltin::Size => wave_size.into(),
                    WaveBuiltin::Number => (linear_id(self.threads[lane]) / wave_size).into(),
                    WaveBuiltin::Lane => operands[1][lane]
                        .wrapping_add((linear_id(self.threads[lane]) % wave_size).into()),
                    WaveBuiltin::Broadcast { operand } => operands[operand][lane],
                };
                (from_fn(get_value), certainty)
            }
            Operation::Load if is_uniform(operands[0]) => {
                let value = guess + self.launch.loaded_guess_offset;
                ([value; LANES], certainty.max(Certainty::Guessed))
            }
            Operation::LoadShiftCount if is_uniform(operands[0]) => {
                ([guess_shift_count(guess); LANES], certainty.max(Certainty::Guessed))
            }
            Operation::Load | Operation::LoadShiftCount => {
                // Exclude the array's index, which depends on the kernels sampled before.
                let offsets = operands[0].map(|pointer| pointer & ((1 << ARRAY_SHIFT) - 1));
                (offsets.map(random), Certainty::Scattered)
            }
            Operation::Call(callee, ref arguments) if self.call_depth < MAX_CALL_DEPTH => {
                let arguments: Vec<_> =
                    arguments.iter().map(|&register| frame.get(register)).collect();
                let caller_path = self.call_path;
                self.call_path = extend_call_path(caller_path, step);
                let result = self.run_function(callee, &arguments, threads, loop_state)?;
                self.call_path = caller_path;
                result
            }
            Operation::Call(..) | Operation::Unknown => unknown(-1),
            Operation::FloatToInteger => unknown(31),
            Operation::Access(access) => {
                self.record_access(access, operands, certainty, threads, loop_state);
                frame.get(ZERO)
            }
            Operation::Barrier => {
                self.barrier_count += 1;
                frame.get(ZERO)
            }
        })
    }

    fn evaluate_query(&mut self, query: Query, axis: usize) -> LaneValue {
        let guess = self.launch.guess;
        let get_value = |Thread { id, size }: Thread| {
            let (id, size, group) = (i64::from(id[axis]), i64::from(size[axis]), guess % 2);
            match query {
                Query::LocalId => id,
                Query::GlobalId => group * size + id,
                Query::GroupId => group,
                Query::GroupCount => guess,
                Query::GridSize => guess * size,
                Query::LocalSize | Query::EnqueuedSize | Query::Remainder => size,
            }
        };
        self.trace.used_axes[axis] |= matches!(query, Query::LocalId | Query::GlobalId)
            && (axis == 0 || !self.launch.is_one_dimensional);
        let certainty = match query {
            Query::LocalId => Certainty::Exact,
            Query::LocalSize | Query::EnqueuedSize | Query::Remainder => Certainty::FromSize,
            _ => Certainty::Guessed,
        };
        (self.threads.map(get_value), certainty)
    }

    fn record_access(
        &mut self,
        access: usize,
        [pointers, indices, _]: [&Lanes; 3],
        certainty: Certainty,
        active: u64,
        loop_state: &LoopState,
    ) {
        let details = self.programs.accesses[access];
        // Only NVIDIA has such operations, and its two warps are the halves of the mask.
        let lane_count = details.builtin.and_then(|builtin| builtin.get_lane_count());
        let active = active & lane_count.map_or(u64::MAX, |n| ((1 << n) - 1) * (1 | 1 << 32));
        let first = pointers.get(active.trailing_zeros() as usize);
        let Some(array) = first.and_then(|&pointer| self.programs.find_array(pointer)) else {
            return;
        };
        let size = self.programs.get_array(array).1.unwrap_or(u64::MAX).clamp(1, 1 << 24) as i64;
        let (bytes, alignment) = (details.bytes.unwrap_or(1) as i64, details.alignment as u32);
        let start = ((array as i64 + 1) << ARRAY_SHIFT).wrapping_sub(details.displacement);
        let mut out_of_bounds = 0;
        let offsets = from_fn(|lane| {
            let mut offset =
                pointers[lane].wrapping_sub(start).wrapping_add(indices[lane].wrapping_mul(bytes));
            if !(0..=size.saturating_sub(bytes)).contains(&offset) {
                out_of_bounds |= active & 1 << lane;
                offset = offset.rem_euclid(size);
            }
            offset as u32 & alignment.wrapping_neg()
        });
        self.step_count += ACCESS_STEPS;
        let (barrier_count, is_speculative) = (self.barrier_count, loop_state.is_speculative);
        let event = AccessEvent {
            access,
            array,
            active,
            out_of_bounds,
            offsets,
            certainty,
            barrier_count,
            is_speculative,
            is_conditional: false,
            weight: 1.0,
            unknown_loops: SmallVec::new(),
            min_weight: 1.0,
        };
        self.trace.events.push(event);
    }
}
