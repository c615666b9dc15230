//! Unrolls short loops whose iterations access neighbouring bytes of shared memory.

use crate::analysis::address_spaces::AddressSpaces;
use crate::analysis::adjacent_accesses::{find_merge_factor, is_self_loop};
use crate::analysis::register_limit::RegisterLimits;
use crate::analysis::unrolling::{
    LoopNest, UnrollCounts, UnrollRefusal, count_instructions, is_duplicable,
};
use crate::ir::{Block, Call, Function, Instruction, Machine};
use crate::passes::Context;
use crate::transform::unroll::UnrollTrial;

/// The IR instructions of one unrolled loop.
const MAX_UNROLLED_SIZE: u64 = 512;

pub fn unroll_loops<'m>(
    context: &Context<'m, '_>,
    function: Function<'m>,
    machine: &Machine,
    limits: &RegisterLimits<'_, 'm>,
) -> bool {
    if !function.blocks().any(is_self_loop) {
        return false;
    }
    let counts = select_loops(function, &mut LoopNest::new(function));
    if counts.is_empty() || !is_duplicable(function) {
        return false;
    }
    let trial = UnrollTrial::new(function, machine);
    let mut nest = trial.analyze_loops();
    let trial_counts = select_loops(trial.function(), &mut nest);
    if trial_counts.is_empty() || !trial.unroll(nest, &trial_counts) {
        return false;
    }
    let trial = trial.finish();
    let fit = limits.get_limit(function).check_function(trial.function());
    let describe = || format!("loop in '{}'", function.demangled_name());
    for (body, count) in function.blocks().filter_map(|body| Some((body, counts.get(&body)?))) {
        match fit {
            Ok(()) => context.report_applied(*body.terminator(), c"Unrolled", || {
                format!("{}: unrolled {count} times, so that shared accesses merge", describe())
            }),
            Err(shortage) => context.report_missed(*body.terminator(), c"NotUnrolled", || {
                format!("{}: not unrolled, because {shortage}", describe())
            }),
        }
    }
    if fit.is_ok() {
        trial.commit();
    }
    fit.is_ok()
}

fn select_loops<'m>(function: Function<'m>, nest: &mut LoopNest<'m>) -> UnrollCounts<'m> {
    let spaces = AddressSpaces::new(function, false);
    let select_count = |body: Block<'m>| {
        if !nest.is_header(body) || nest.list_blocks(body).len() > 1 {
            return None;
        }
        let trip_count = match nest.get_full_unroll_count(body) {
            Ok(count) => count,
            Err(UnrollRefusal::RuntimeTripCount) => u32::MAX,
            Err(_) => return None,
        };
        let factor = find_merge_factor(body, &spaces, &mut nest.evolution)?;
        let is_short = |count| u64::from(count) * count_instructions(body) <= MAX_UNROLLED_SIZE;
        if is_short(trip_count) && nest.evolution.get_trip_multiple(body) == trip_count {
            return (trip_count > 1).then_some((body, trip_count));
        }
        // A remainder loop would separate threads that run a convergent call together.
        let mut calls = body.instructions().filter_map(Instruction::as_call);
        let is_allowed = !(nest.needs_remainder(body, factor) && calls.any(Call::is_convergent));
        (factor < trip_count && is_short(factor) && is_allowed).then_some((body, factor))
    };
    function.blocks().filter(|&block| is_self_loop(block)).filter_map(select_count).collect()
}
