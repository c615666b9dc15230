//! Gives a kernel two versions of its body, and a guard at its entry that selects one.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::body_map::Snapshot;
use super::launch_inputs::build_pitch;
use crate::analysis::entry_guard::EntryGuard;
use crate::ir::{Builder, Function, Instruction, IntPredicate, Opcode, Value, Variable};
use crate::target::SHARED_SPACE;
use crate::target::group_queries::NVVM_GROUP_SIZE;

/// The version that runs when the guard fails.
pub struct Fallback<'m> {
    /// For each value of the guarded version, its copy.
    pub copies: FxHashMap<Value<'m>, Value<'m>>,
    /// Each variable that the fallback names instead of an array, with that array.
    placeholders: Vec<(Variable<'m>, Variable<'m>)>,
}

/// Makes a kernel's body, from `start` in its entry block on, the guarded version. The fallback's uses of `arrays` are hidden until
/// [`Fallback::finish`], so that they keep the source's layout. Only the body may access them.
pub fn version_kernel<'m>(
    start: Instruction<'m>,
    guard: &EntryGuard<'m>,
    arrays: &[Variable<'m>],
) -> Fallback<'m> {
    let kernel = start.function();
    let module = kernel.module();
    let add_placeholder = || module.add_variable("", module.integer_type(8).undef(), SHARED_SPACE);
    let placeholders = arrays.iter().map(|&array| (add_placeholder(), array)).collect_vec();
    let replacements =
        placeholders.iter().map(|&(placeholder, array)| (*array, placeholder.value()));

    let exit = start.insert_unreachable_if(build_violation(kernel, guard, &Builder::before(start)));
    let body = kernel.blocks().skip(1).filter(|&block| block != exit.block()).collect_vec();
    let block_count = kernel.blocks().count();
    exit.branch_to_clone(&body, &replacements.collect_vec());
    let fallback = Snapshot::from_blocks(kernel.blocks().skip(block_count));
    let copies = Snapshot::from_blocks(body.iter().copied()).pair_with(&fallback);

    for instruction in body.into_iter().flat_map(|block| block.instructions()) {
        if let Some(max_id) = guard.get_max_id(instruction) {
            instruction.set_range(0, max_id.into());
        }
    }
    Fallback { copies, placeholders }
}

impl Fallback<'_> {
    pub fn finish(self) {
        for (placeholder, array) in self.placeholders {
            placeholder.replace_all_uses_with(array.value());
            placeholder.erase();
        }
    }
}

/// A condition that is true if the guard fails.
fn build_violation<'m>(
    kernel: Function<'m>,
    guard: &EntryGuard<'m>,
    builder: &Builder<'m>,
) -> Value<'m> {
    let module = kernel.module();
    let ty = module.integer_type(32);
    if !guard.pitches.is_empty() {
        let mask = ty.constant((guard.pitch_multiple - 1).into());
        let remainder =
            builder.binary(Opcode::And, build_pitch(builder, module, &guard.pitches), mask);
        return builder.compare(IntPredicate::NE, remainder, ty.zero());
    }
    let build_test = |(axis, extent): (char, u32)| {
        let name = format!("{NVVM_GROUP_SIZE}{axis}");
        let size = builder.call(module.declare_function(&name, ty.function_of(&[])), &[]);
        builder.compare(IntPredicate::UGT, *size, ty.constant(extent.into()))
    };
    let tests = guard.list_bounded_axes().map(build_test);
    tests.reduce(|a, b| builder.binary(Opcode::Or, a, b)).expect("some axis is bounded")
}
