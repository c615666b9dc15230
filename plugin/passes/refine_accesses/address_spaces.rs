//! Casts generic pointers to the address space that they are known to be in.
//!
//! The back end's own inference then carries the space through GEPs and phis. It knows no space
//! for a loaded pointer, and does not rewrite the operands of matrix intrinsics.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::address_spaces::{AddressSpaces, is_generic};
use crate::analysis::loaded_pointers::{
    LoadedPointers, is_generic_address_use, is_matrix_access, list_pointer_loads,
};
use crate::analysis::matrices::get_stride_operand;
use crate::ir::{Builder, Call, Function, Instruction, Opcode, ScalarEvolution, Value};
use crate::passes::Context;
use crate::target::wmma::{CHUNK_BYTES, INTRINSIC_PREFIX, parse_fragment};
use crate::target::{GLOBAL_SPACE, SHARED_SPACE};

/// Casts `pointer` to `space` and back, before `position`.
pub fn build_round_trip<'m>(
    pointer: Value<'m>,
    space: u32,
    position: Instruction<'m>,
) -> Value<'m> {
    let (builder, ty) =
        (Builder::before(position), position.function().module().pointer_type(space));
    let specific = builder.cast(Opcode::AddrSpaceCast, pointer, ty);
    builder.cast(Opcode::AddrSpaceCast, specific, pointer.ty())
}

/// Gives `space` to the uses of `pointer` that lead to accesses. `position` must dominate them.
pub fn assume_address_space<'m>(pointer: Value<'m>, space: u32, position: Instruction<'m>) {
    pointer.replace_uses_if(build_round_trip(pointer, space, position), is_generic_address_use);
}

pub fn refine_pointer_loads<'m>(
    context: &Context<'m, '_>,
    kernel: Function<'m>,
    loaded: &mut LoadedPointers<'_, 'm>,
) -> bool {
    let loads = list_pointer_loads(kernel);
    let Some(&first) = loads.first() else { return false };
    let describe = || format!("pointers that '{}' loads from memory", kernel.demangled_name());
    if !loaded.are_global(kernel) {
        context.report_missed(*first, c"GenericPointer", || {
            let reason = "an address of shared, local or constant memory may escape";
            format!("{}: stay generic, because {reason}", describe())
        });
        return false;
    }
    context.report_applied(*first, c"GlobalPointer", || {
        format!("{}: accessed as global memory", describe())
    });
    for load in loads {
        assume_address_space(*load, GLOBAL_SPACE, load.next().expect("a load is no terminator"));
    }
    true
}

pub fn refine_matrix_accesses<'m>(
    context: &Context<'m, '_>,
    function: Function<'m>,
    spaces: &AddressSpaces<'m>,
) -> bool {
    let calls = function.instructions().filter_map(Instruction::as_call);
    let calls = calls.filter(|&call| is_matrix_access(call) && is_generic(call.operand(0)));
    let calls = calls.collect_vec();
    let partial_loads = find_partial_loads(function, &calls);
    let (mut refined, mut unknown) = (Vec::new(), Vec::new());
    for call in calls {
        let (pointer, callee) = (call.operand(0), call.called_function().expect("an intrinsic"));
        let Some(space) = spaces.get(pointer).get_single_space() else {
            unknown.push(call);
            continue;
        };
        if !has_better_form(&callee.name(), space)
            || space == SHARED_SPACE
                && (partial_loads.contains(&call) || has_unaligned_stride(call))
        {
            continue;
        }
        let ty = context.module.pointer_type(space);
        call.set_overloaded_argument(
            0,
            Builder::before(*call).cast(Opcode::AddrSpaceCast, pointer, ty),
        );
        if !callee.is_used() {
            callee.erase();
        }
        refined.push(call);
    }
    let describe =
        |count| format!("matrix loads and stores in '{}': {count}", function.demangled_name());
    if let Some(first) = refined.first() {
        context.report_applied(***first, c"MatrixAddressSpace", || {
            format!("{} given their address space", describe(refined.len()))
        });
    }
    if let Some(first) = unknown.first() {
        context.report_missed(***first, c"GenericMatrix", || {
            format!(
                "{} left generic, because the address space is unknown",
                describe(unknown.len())
            )
        });
    }
    !refined.is_empty()
}

/// The WMMA loads that may not be executed by a whole warp, as `LDSM` must be. They are not
/// convergent, so LLVM sinks them into branches. One that reaches a product or a store is safe.
fn find_partial_loads<'m>(function: Function<'m>, calls: &[Call<'m>]) -> FxHashSet<Call<'m>> {
    let has_name = |call: &Call, part: &str| {
        let name = call.callee().name();
        name.starts_with(INTRINSIC_PREFIX) && name.contains(part)
    };
    let loads = calls.iter().copied().filter(|call| has_name(call, ".load.")).collect_vec();
    if loads.is_empty() {
        return FxHashSet::default();
    }
    let all_calls = function.instructions().filter_map(Instruction::as_call);
    let users = all_calls.filter(|call| has_name(call, ".mma.") || has_name(call, ".store."));
    let by_block: FxHashMap<_, _> = users.map(|call| (call.block(), *call)).collect();
    let evolution = ScalarEvolution::new(function);
    let is_whole = |load: &Call<'m>| {
        by_block.contains_key(&load.block())
            || by_block.values().any(|&user| evolution.dominates(**load, user))
    };
    loads.into_iter().filter(|load| !is_whole(load)).collect()
}

/// Such a stride is invalid, but only `LDSM` traps on it.
fn has_unaligned_stride(call: Call) -> bool {
    parse_fragment(&call.callee().name()).filter(|fragment| fragment.has_stride).is_some_and(
        |fragment| {
            let stride = call.operand(get_stride_operand(call)).as_unsigned();
            stride.is_some_and(|stride| {
                !stride.is_multiple_of((CHUNK_BYTES / fragment.element_bytes).into())
            })
        },
    )
}

/// `ldmatrix` and `stmatrix` have no form for global memory. As under nvcc, tf32 and f64 matrices
/// stay generic, and bf16 ones in global memory: their accesses would become no fewer.
fn has_better_form(intrinsic: &str, space: u32) -> bool {
    let has_any = |parts: &[&str]| parts.iter().any(|part| intrinsic.contains(part));
    !has_any(&[".m16n16k8.", ".m8n8k4."])
        && (space == SHARED_SPACE || !has_any(&["matrix.", ".bf16."]))
}
