//! Expands the copies and fills that the back end would make narrower than their alignment allows.
//!
//! Below 128 bytes, the back end uses at most 8 bytes for each access, and the alignment of the
//! destination for both sides. From 128 bytes, or for a run-time length, it loops over bytes.

use std::iter::successors;

use itertools::Itertools;

use crate::analysis::adjacent_accesses::list_plain_accesses;
use crate::analysis::call_sites::get_parameter_index;
use crate::analysis::expansion::{Expansion, MAX_INLINE_BYTES, is_block_operation};
use crate::analysis::pointer::underlying::{get_underlying_objects, resolve_constant_offsets};
use crate::analysis::pointer::uses::Access;
use crate::analysis::value_range::ValueRanges;
use crate::ir::{Call, Function, Instruction, Opcode, Value, llvm_major};
use crate::passes::Context;
use crate::target::banks::MAX_ACCESS_BYTES;
use crate::target::memory_operations::MemoryBuiltin;
use crate::transform::expand_memory_intrinsics::expand_in_place;

const MAX_BACK_END_BYTES: u64 = 8;

pub fn expand_copies<'m>(context: &Context<'m, '_>, function: Function<'m>) -> bool {
    let calls = function.instructions().filter(|instruction| instruction.as_call().is_some());
    let destinations = calls.filter_map(|call| list_plain_accesses(call).next());
    let mut ranges = ValueRanges::new(function, None);
    let mut plans = Vec::new();
    for access in destinations.filter(is_block_operation).collect_vec() {
        let loop_chunk_bytes = match Expansion::new(&access, &mut ranges) {
            Expansion::Loop { chunk_bytes } => Some(chunk_bytes),
            _ => None,
        };
        if is_narrowed(&access, loop_chunk_bytes) || is_vector_remainder(&access) {
            plans.push((access, loop_chunk_bytes));
        }
    }
    drop(ranges);
    for (access, loop_chunk_bytes) in &plans {
        let call = access.instruction.as_call().expect("a call of an intrinsic");
        (0..count_pointers(access)).for_each(|operand| align_private_variable(call, operand));
        context.report_applied(**call, c"Widened", || {
            let kind = if count_pointers(access) == 1 { "fill" } else { "copy" };
            let length =
                access.bytes.map_or_else(String::new, |bytes| format!(" of {bytes} bytes"));
            let chunk_bytes = loop_chunk_bytes.unwrap_or(MAX_ACCESS_BYTES).into();
            let width = list_alignments(access).fold(1, u64::max).min(chunk_bytes);
            let name = function.demangled_name();
            format!("{kind}{length} in '{name}': expanded to accesses of up to {width} bytes")
        });
        expand_in_place(access, *loop_chunk_bytes);
    }
    !plans.is_empty()
}

fn count_pointers(access: &Access) -> u32 {
    if access.builtin == Some(MemoryBuiltin::Fill) { 1 } else { 2 }
}

/// The destination's alignment, then the source's.
fn list_alignments(access: &Access) -> impl Iterator<Item = u64> {
    let call = access.instruction.as_call().expect("a call of an intrinsic");
    (0..count_pointers(access)).map(move |operand| call.argument_alignment(operand).unwrap_or(1))
}

fn is_narrowed(access: &Access, loop_chunk_bytes: Option<u32>) -> bool {
    let max_bytes = loop_chunk_bytes.unwrap_or(MAX_ACCESS_BYTES).into();
    let width = list_alignments(access).fold(1, u64::max).min(max_bytes);
    match access.bytes {
        Some(bytes @ 1..MAX_INLINE_BYTES) => {
            width.min(1 << bytes.ilog2()) > access.alignment.min(MAX_BACK_END_BYTES)
                || forces_parameter_copy(access)
        }
        _ => width > 1,
    }
}

/// For `float4 v = *p; v.x++; *q = v;`, SROA leaves a load and a store of `x`, and a copy of the
/// other 12 bytes. As loads and stores, they merge with those of `x`.
fn is_vector_remainder<'m>(copy: &Access<'m>) -> bool {
    const SEARCH_WINDOW: usize = 16;
    let Some(bytes @ 1..16) = copy.bytes else { return false };
    let module = copy.instruction.function().module();
    let split_offset = |pointer: Value<'m>| match module.gep_offset(pointer) {
        Some(offset) if offset.terms.is_empty() => (pointer.operand(0), offset.constant),
        _ => (pointer, 0),
    };
    let list_nearby = |step: fn(Instruction<'m>) -> Option<Instruction<'m>>| {
        successors(step(copy.instruction), move |&next| step(next)).take(SEARCH_WINDOW)
    };
    let nearby = list_nearby(Instruction::previous).chain(list_nearby(Instruction::next));
    let parts = nearby.flat_map(list_plain_accesses).filter(|part| part.builtin.is_none());
    parts.cartesian_product(list_plain_accesses(copy.instruction).collect_vec()).any(
        |(part, side)| {
            let ((base, start), (part_base, part_start)) =
                (split_offset(side.pointer()), split_offset(part.pointer()));
            let part_bytes = part.bytes.unwrap_or_default();
            let (distance, is_first) = (start.abs_diff(part_start), part_start < start);
            let (first_bytes, alignment) =
                if is_first { (part_bytes, part.alignment) } else { (bytes, side.alignment) };
            base == part_base
                && part.effect == side.effect
                && distance == first_bytes
                && alignment >= bytes + part_bytes
        },
    )
}

/// LLVM 19 copies a by-value parameter to local memory if it is the source of a `memcpy`.
fn forces_parameter_copy(access: &Access) -> bool {
    let is_by_value = |object: Value| {
        get_parameter_index(object)
            .is_some_and(|(function, index)| function.parameter_by_value_type(index).is_some())
    };
    llvm_major() < 20
        && count_pointers(access) == 2
        && get_underlying_objects(access.instruction.operand(1)).any(is_by_value)
}

/// Aligns the `alloca` that an operand points into, if that makes the operand 16-byte aligned.
fn align_private_variable(call: Call, operand: u32) {
    let (module, alignment) = (call.function().module(), u64::from(MAX_ACCESS_BYTES));
    let allocas = resolve_constant_offsets(module, call.operand(operand), |object, offset| {
        let alloca = object.as_instruction().filter(|object| object.opcode() == Opcode::Alloca);
        alloca.filter(|_| (offset as u64).is_multiple_of(alignment))
    });
    if let Some(allocas) = allocas {
        for alloca in allocas {
            alloca.set_alloca_alignment(alloca.get_alloca_alignment().max(alignment));
        }
        call.set_operand_alignment(operand, alignment);
    }
}
