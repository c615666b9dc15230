//! `kp-promote-arrays`: moves private arrays and structs from local memory to registers.
//!
//! It runs after LLVM's optimizer, so a function that has no `alloca` left is never touched. Each
//! attempt works on a copy, which is kept only if the arrays are gone and the registers suffice.

use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::{Context, Hook, Outcome, Pass};
use crate::analysis::call_graph::CallGraph;
use crate::analysis::expansion::is_block_operation;
use crate::analysis::pointer::uses::Access;
use crate::analysis::private_arrays::{PrivateArray, list_private_arrays};
use crate::analysis::register_limit::{
    MAX_THREAD_REGISTERS, RegisterLimit, RegisterLimits, RegisterShortage, estimate_registers,
};
use crate::analysis::unrolling::{
    LoopNest, UnrollCounts, count_instructions, is_duplicable, is_optimized_for_speed,
};
use crate::ir::{Function, Machine, TrialFunction};
use crate::records::unroll_pragmas::{
    forbid_remainder_loop, mark_unroll_pragmas, unmark_unroll_pragmas,
};
use crate::target::Arch;
use crate::transform::expand_memory_intrinsics::expand_in_place;
use crate::transform::forward_parameters::{find_parameter_copy, forward_parameter};
use crate::transform::merge_equal_phis::merge_equal_phis;
use crate::transform::pass_fields::pass_fields;
use crate::transform::select_elements::select_elements;
use crate::transform::unroll::UnrollTrial;

pub const PASS: Pass = Pass {
    name: c"kp-promote-arrays",
    hooks: &[Hook::OptimizerEarly, Hook::OptimizerLast, Hook::FullLtoEarly, Hook::FullLtoLast],
    run,
};

/// The IR instructions that unrolling and inlining may add to one function.
const MAX_GROWTH: u64 = 12_000;
/// The registers that unrolled code may need beyond the arrays' own. More means that the copies of
/// a loop's body keep their temporaries live together.
const MAX_EXTRA_REGISTERS: u64 = 56;
/// Each round inlines one level of calls, or unrolls the loops whose trip counts are now constant.
const MAX_ROUND_COUNT: usize = 6;
/// Each further attempt leaves out the largest arrays.
const MAX_ATTEMPT_COUNT: usize = 3;

/// Why an attempt was dropped.
#[derive(Clone, Copy)]
enum Failure {
    Registers(RegisterShortage),
    Growth,
    NotConstant,
    NotDuplicable,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Registers(shortage) => shortage.fmt(formatter),
            Self::Growth => {
                write!(
                    formatter,
                    "unrolling and inlining would add more than {MAX_GROWTH} instructions"
                )
            }
            Self::NotConstant => {
                formatter.write_str("unrolling does not make every index constant")
            }
            Self::NotDuplicable => formatter.write_str("the function's code cannot be duplicated"),
        }
    }
}

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    let Context { module, options, hook, .. } = *context;
    if context.arch != Some(Arch::Nvptx) || !context.optimizes {
        return Ok(false);
    }
    // `kp-refine-accesses` reads the marks too. They invalidate no analysis.
    let is_early = matches!(hook, Hook::OptimizerEarly | Hook::FullLtoEarly);
    if is_early && (options.promote || options.refine) {
        mark_unroll_pragmas(module);
    }
    let has_arrays = |&f: &Function| {
        options.promote && is_optimized_for_speed(f) && !list_private_arrays(f).is_empty()
    };
    let functions = module.functions().filter(has_arrays).collect_vec();
    if is_early {
        functions.into_iter().for_each(keep_bounded_loops_whole);
        return Ok(false);
    }
    let is_changed = !functions.is_empty() && promote_functions(context, functions);
    if !options.refine {
        unmark_unroll_pragmas(module);
    }
    Ok(is_changed)
}

/// LLVM would give `for (i = 0; i < 24 && i < n; i++)` a remainder loop, whose index no unrolling
/// makes constant.
fn keep_bounded_loops_whole(function: Function) {
    let (mut nest, arrays) = (LoopNest::new(function), list_private_arrays(function));
    let small = arrays.iter().filter(|array| array.bytes / 4 < MAX_THREAD_REGISTERS);
    let headers = small.flat_map(|array| array.find_index_loops(&mut nest)).flatten().collect_vec();
    for header in headers.into_iter().unique() {
        let count = nest.get_full_unroll_count(header);
        if count.is_ok_and(|count| nest.evolution.get_trip_multiple(header) != count) {
            nest.list_latches(header).exactly_one().into_iter().for_each(forbid_remainder_loop);
        }
    }
}

fn promote_functions<'m>(context: &Context<'m, '_>, functions: Vec<Function<'m>>) -> bool {
    let module = context.module;
    let graph = CallGraph::new(module);
    let kernels: FxHashSet<_> = graph.kernels().iter().collect();
    let limits = RegisterLimits::new(module, &graph);
    let machine = Machine::new(&module.triple(), "");
    let mut is_changed = pass_fields(&functions);
    for function in functions {
        if kernels.contains(&function) {
            is_changed |= forward_parameters(context, function);
        }
        if let Some(machine) = &machine {
            let register_limit = limits.get_limit(function);
            is_changed |= Promoter { context, function, machine, register_limit }.promote_arrays();
        }
    }
    is_changed
}

fn describe_array(array: &PrivateArray) -> String {
    let function = array.alloca.function().demangled_name();
    format!("private variable of {} bytes in '{function}'", array.bytes)
}

fn forward_parameters<'m>(context: &Context<'m, '_>, kernel: Function<'m>) -> bool {
    let find_next = || {
        let mut arrays = list_private_arrays(kernel).into_iter();
        arrays.find_map(|array| Some((find_parameter_copy(kernel, &array)?, array)))
    };
    // Forwarding one copy can turn a copy of that copy into a copy of the parameter.
    let forwarded = std::iter::from_fn(find_next).inspect(|(copy, array)| {
        context.report_applied(array.get_site(), c"ParameterReadInPlace", || {
            format!("{}: replaced by the by-value parameter that it copies", describe_array(array))
        });
        forward_parameter(array, copy);
    });
    forwarded.count() > 0
}

struct Promoter<'c, 'm> {
    context: &'c Context<'m, 'c>,
    function: Function<'m>,
    machine: &'c Machine,
    register_limit: RegisterLimit,
}

impl<'m> Promoter<'_, 'm> {
    fn promote_arrays(&self) -> bool {
        let arrays = list_private_arrays(self.function);
        let total_bytes = count_bytes(&arrays);
        let mut candidates = self.select_candidates(arrays);
        let mut attempt_count = 0;
        while let Some(max_bytes) = candidates.iter().map(|array| array.bytes).max() {
            let remaining_bytes = total_bytes.saturating_sub(count_bytes(&candidates));
            let failure = match self.try_promotion(max_bytes, remaining_bytes) {
                Ok(trial) => {
                    for array in &candidates {
                        self.context.report_applied(array.get_site(), c"Promoted", || {
                            format!("{}: moved to registers", describe_array(array))
                        });
                    }
                    trial.commit();
                    return true;
                }
                Err(failure) => failure,
            };
            // An array that is too large by itself takes no trial.
            attempt_count += usize::from(self.register_limit.check_count(max_bytes / 4).is_ok());
            let is_dropped = |array: &mut PrivateArray| {
                array.bytes == max_bytes || attempt_count == MAX_ATTEMPT_COUNT
            };
            candidates
                .extract_if(.., is_dropped)
                .for_each(|array| self.report_kept(&array, failure));
        }
        false
    }

    fn select_candidates(&self, mut arrays: Vec<PrivateArray<'m>>) -> Vec<PrivateArray<'m>> {
        let mut nest = LoopNest::new(self.function);
        arrays.retain(|array| {
            let loops = array.find_index_loops(&mut nest);
            loops.inspect_err(|obstacle| self.report_kept(array, obstacle)).is_ok()
        });
        arrays
    }

    fn report_kept(&self, array: &PrivateArray<'m>, reason: impl fmt::Display) {
        self.context.report_missed(array.get_site(), c"NotPromoted", || {
            format!("{}: stays in local memory, because {reason}", describe_array(array))
        });
    }

    /// Promotes the arrays of at most `max_bytes`, which must leave at most `remaining_bytes`.
    fn try_promotion(
        &self,
        max_bytes: u64,
        remaining_bytes: u64,
    ) -> Result<TrialFunction<'m>, Failure> {
        self.register_limit.check_count(max_bytes / 4).map_err(Failure::Registers)?;
        if !is_duplicable(self.function) {
            return Err(Failure::NotDuplicable);
        }
        let trial = UnrollTrial::new(self.function, self.machine);
        let mut attempt =
            Attempt { trial, max_bytes, remaining_bytes, growth: 0, callee_registers: 0 };
        for _ in 0..MAX_ROUND_COUNT {
            if !(attempt.inline_calls()? || attempt.unroll_index_loops()?) {
                break;
            }
        }
        if !attempt.is_complete() {
            attempt.expand_copies();
        }
        if !attempt.is_complete() {
            attempt.select_elements();
        }
        if !attempt.is_complete() {
            return Err(Failure::NotConstant);
        }
        if merge_equal_phis(attempt.trial.function()) {
            attempt.trial.simplify();
        }
        let promoted_bytes =
            count_bytes(&list_private_arrays(self.function)).saturating_sub(remaining_bytes);
        let expected =
            estimate_registers(self.function) + attempt.callee_registers + promoted_bytes / 4;
        let (trial, limit) =
            (attempt.trial.finish(), self.register_limit.lower_to(expected + MAX_EXTRA_REGISTERS));
        limit.check_function(trial.function()).map_err(Failure::Registers)?;
        Ok(trial)
    }
}

struct Attempt<'t, 'm> {
    trial: UnrollTrial<'t, 'm>,
    /// Larger arrays are left as they are.
    max_bytes: u64,
    /// The local memory that may remain.
    remaining_bytes: u64,
    growth: u64,
    /// The most that an inlined function needed.
    callee_registers: u64,
}

impl<'m> Attempt<'_, 'm> {
    fn list_arrays(&self) -> Vec<PrivateArray<'m>> {
        let arrays = list_private_arrays(self.trial.function()).into_iter();
        arrays.filter(|array| array.bytes <= self.max_bytes).collect()
    }

    fn is_complete(&self) -> bool {
        count_bytes(&list_private_arrays(self.trial.function())) <= self.remaining_bytes
    }

    fn add_growth(&mut self, instruction_count: u64) -> Result<(), Failure> {
        self.growth = self.growth.saturating_add(instruction_count);
        if self.growth <= MAX_GROWTH { Ok(()) } else { Err(Failure::Growth) }
    }

    /// Returns whether there was a call to inline.
    fn inline_calls(&mut self) -> Result<bool, Failure> {
        if self
            .list_arrays()
            .iter()
            .flat_map(PrivateArray::list_calls_to_inline)
            .flatten()
            .next()
            .is_none()
        {
            return Ok(false);
        }
        let arrays = self.list_promotable_arrays();
        let calls = arrays.iter().flat_map(PrivateArray::list_calls_to_inline).flatten();
        let calls = calls.unique().collect_vec();
        for &(call, callee) in &calls {
            self.add_growth(callee.blocks().map(count_instructions).sum())?;
            self.callee_registers = self.callee_registers.max(estimate_registers(callee));
            if !(is_duplicable(callee) && self.trial.inline(call, callee)) {
                return Err(Failure::NotDuplicable);
            }
        }
        self.trial.simplify();
        Ok(!calls.is_empty())
    }

    /// Returns whether there was a loop to unroll.
    fn unroll_index_loops(&mut self) -> Result<bool, Failure> {
        if self.list_arrays().is_empty() {
            return Ok(false);
        }
        let mut nest = self.trial.analyze_loops();
        let arrays = self.list_arrays();
        let headers = arrays.iter().flat_map(|array| array.find_index_loops(&mut nest)).flatten();
        let counts: UnrollCounts = (headers.collect_vec().into_iter())
            .filter_map(|header| Some((header, nest.get_full_unroll_count(header).ok()?)))
            .collect();
        if counts.is_empty() {
            return Ok(false);
        }
        self.add_growth(nest.estimate_growth(&counts))?;
        if self.trial.unroll(nest, &counts) { Ok(true) } else { Err(Failure::NotConstant) }
    }

    fn list_promotable_arrays(&self) -> Vec<PrivateArray<'m>> {
        let (mut nest, mut arrays) = (LoopNest::new(self.trial.function()), self.list_arrays());
        arrays.retain(|array| array.find_index_loops(&mut nest).is_ok());
        arrays
    }

    fn select_elements(&self) {
        let mut arrays = self.list_promotable_arrays();
        arrays.retain(|array| array.list_calls_to_inline().is_ok_and(|calls| calls.is_empty()));
        select_elements(&arrays);
        self.trial.simplify();
    }

    /// SROA keeps a struct that is only copied as a whole, such as the temporary of a swap.
    fn expand_copies(&self) {
        let arrays = self.list_promotable_arrays();
        let accesses = arrays.iter().flat_map(|array| &array.trace.accesses);
        let is_short = |access: &&Access| access.bytes.is_some_and(|bytes| bytes <= self.max_bytes);
        let copies = accesses.filter(|access| is_block_operation(access)).filter(is_short);
        for copy in copies.unique_by(|copy| copy.instruction).collect_vec() {
            expand_in_place(copy, None);
        }
        self.trial.simplify();
    }
}

fn count_bytes(arrays: &[PrivateArray]) -> u64 {
    arrays.iter().map(|array| array.bytes).fold(0, u64::saturating_add)
}
