//! Makes AMD's loads straight to LDS fill a swizzled array.
//!
//! Lane `i` always writes slot `i` of its wave's block. The swizzle exchanges slots in pairs within
//! that block, so each lane takes the global address of the lane whose data belongs in its slot.
//! That lane may be inactive, so a wave with inactive lanes loads and stores through registers.

use crate::analysis::matrices::get_matrix;
use crate::analysis::pointer::uses::Access;
use crate::ir::{AtomicOrdering, Builder, Instruction, IntPredicate, Opcode, Type, Value};
use crate::plan::banks::{Layout, is_swizzle};
use crate::target::banks::WORD_BYTES;

/// `access` already has the mapped address of its first slot. `start` is the region's.
pub fn permute_lanes<'m>(access: Access<'m>, start: Value<'m>, layout: &Layout) {
    use Opcode::*;
    let call = access.instruction;
    let Some(block) = get_matrix(call).filter(|_| is_swizzle(layout)) else { return };
    let module = call.function().module();
    let (word, long) = (module.integer_type(32), module.integer_type(64));
    let constant = |value: u32| word.constant(value.into());
    let displacement = word.constant(access.displacement as u64);
    let (slot_bytes, source) = (block.element_bytes, call.operand(0));

    let builder = Builder::before(call);
    let [pointer, base] =
        [access.pointer(), start].map(|value| builder.cast(PtrToInt, value, word));
    let first = builder.binary(Add, builder.binary(Sub, pointer, base), displacement);
    let first = call_intrinsic(call, "readfirstlane.i32", word, &[first]);
    let low_lanes = call_intrinsic(call, "mbcnt.lo", word, &[constant(u32::MAX), constant(0)]);
    let lane = call_intrinsic(call, "mbcnt.hi", word, &[constant(u32::MAX), low_lanes]);
    // A swizzle is linear over GF(2), so each bit of the lane's number contributes by itself.
    let mut offset = builder.binary(Xor, first, builder.binary(Mul, lane, constant(slot_bytes)));
    for bit in 0..(block.row_bytes / slot_bytes).ilog2() {
        let flipped_bits = layout.map_offset(slot_bytes << bit) ^ (slot_bytes << bit);
        if flipped_bits != 0 {
            let is_set =
                builder.binary(And, builder.binary(LShr, lane, constant(bit)), constant(1));
            offset =
                builder.binary(Xor, offset, builder.binary(Mul, is_set, constant(flipped_bits)));
        }
    }
    let active = call_intrinsic(call, "ballot.i64", long, &[module.integer_type(1).constant(1)]);
    let [is_partial, is_full] = [IntPredicate::NE, IntPredicate::EQ]
        .map(|predicate| builder.compare(predicate, active, long.constant(u64::MAX)));

    let builder = Builder::before(call.insert_if(is_partial));
    let slot_type =
        if slot_bytes == WORD_BYTES { word } else { word.vector_of(slot_bytes / WORD_BYTES) };
    let data = builder.load(slot_type, builder.offset_bytes(source, displacement), 1);
    builder.store(*data, builder.offset_bytes(start, offset), WORD_BYTES.into());
    // The kernel may wait only for its global loads before it reaches a barrier.
    builder.scoped_fence(AtomicOrdering::Release, "workgroup");

    call.move_before(call.insert_if(is_full));
    let builder = Builder::before(call);
    let in_block = builder.binary(And, offset, constant(block.row_bytes - 1));
    let selector = builder.binary(LShr, in_block, constant((slot_bytes / WORD_BYTES).ilog2()));
    let halves = builder.cast(BitCast, builder.cast(PtrToInt, source, long), word.vector_of(2));
    let halves = [0, 1].map(|index| {
        call_intrinsic(
            call,
            "ds.bpermute",
            word,
            &[selector, builder.extract_element(halves, index)],
        )
    });
    let address = builder.cast(BitCast, builder.vector(&halves), long);
    call.set_operand(0, builder.cast(IntToPtr, address, source.ty()));
    let block_start = builder.binary(And, first, constant(block.row_bytes.wrapping_neg()));
    let destination = builder.offset_bytes(start, builder.binary(Sub, block_start, displacement));
    call.set_operand(access.operand, destination);
}

fn call_intrinsic<'m>(
    position: Instruction<'m>,
    name: &str,
    result: Type<'m>,
    arguments: &[Value<'m>],
) -> Value<'m> {
    *Builder::before(position).call_declared(&format!("llvm.amdgcn.{name}"), result, arguments)
}
