//! `kp-refine-accesses`: gives memory accesses their real address space and their widest form.
//!
//! The steps depend on each other in this order: unrolling makes neighbours, alignment lets them
//! merge, and a copy is expanded with the alignment that it then has.

mod address_spaces;
mod alignment;
mod callees;
mod copies;
mod loops;
mod mixed_pointers;
mod split_loads;
mod split_stores;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::{Context, Hook, Outcome, Pass};
use crate::analysis::address_spaces::AddressSpaces;
use crate::analysis::call_graph::CallGraph;
use crate::analysis::loaded_pointers::LoadedPointers;
use crate::analysis::reach::Reach;
use crate::analysis::register_limit::RegisterLimits;
use crate::analysis::unrolling::is_optimized_for_speed;
use crate::ir::Machine;
use crate::records::aligned_copies::AlignedCopies;
use crate::records::unroll_pragmas::unmark_unroll_pragmas;
use crate::target::Arch;

pub const PASS: Pass = Pass {
    name: c"kp-refine-accesses",
    hooks: &[Hook::PipelineStart, Hook::OptimizerLast, Hook::FullLtoLast],
    run,
};

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    if context.arch != Some(Arch::Nvptx) || !context.optimizes || !context.options.refine {
        return Ok(false);
    }
    let module = context.module;
    let functions = module.functions().filter(|&f| is_optimized_for_speed(f)).collect_vec();
    // The marks invalidate no analysis.
    if context.hook == Hook::PipelineStart {
        functions.into_iter().for_each(split_loads::mark_aligned_copies);
        return Ok(false);
    }
    let copies = AlignedCopies::new(module);
    let graph = CallGraph::new(module);
    let limits = RegisterLimits::new(module, &graph);
    let reach = Reach::new(module, &graph);
    let kernels: FxHashSet<_> = graph.kernels().iter().copied().collect();
    let shared_users: FxHashSet<_> =
        reach.variables.iter().flat_map(|shared| shared.users.iter().copied()).collect();
    let aligner = alignment::Aligner::new(context, &graph, &reach, &limits.sizes);
    let machine = Machine::new(&module.triple(), "");
    let mut loaded = LoadedPointers::new(module, &graph);

    let mut is_changed = false;
    for &function in &functions {
        is_changed |= split_loads::rejoin_split_loads(context, function, &copies);
        is_changed |= split_stores::rejoin_split_stores(context, function);
        if shared_users.contains(&function) {
            let is_unrolled = machine
                .as_ref()
                .is_some_and(|machine| loops::unroll_loops(context, function, machine, &limits));
            is_changed |= aligner.raise_alignments(function, is_unrolled) || is_unrolled;
        }
        is_changed |= copies::expand_copies(context, function);
    }
    for &kernel in functions.iter().filter(|function| kernels.contains(function)) {
        is_changed |= address_spaces::refine_pointer_loads(context, kernel, &mut loaded);
    }
    let (mut pending, mut callee_copies) = (functions, callees::CalleeCopies::default());
    pending.reverse();
    while let Some(function) = pending.pop() {
        let spaces = AddressSpaces::new(function, kernels.contains(&function));
        is_changed |= callee_copies.specialize_calls(context, function, &spaces, &mut pending);
        is_changed |= address_spaces::refine_matrix_accesses(context, function, &spaces);
        is_changed |= mixed_pointers::split_mixed_accesses(context, function, &spaces);
    }
    callee_copies.erase_unused_originals();
    unmark_unroll_pragmas(module);
    copies.remove_marks();
    Ok(is_changed)
}
