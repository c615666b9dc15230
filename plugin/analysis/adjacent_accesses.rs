//! Accesses of shared memory that could be wider, given more alignment or an unrolled loop.
//!
//! An access is aligned to the lesser of its array's alignment and the known trailing zeros of its
//! offset. For `half tile[64][8]`, `&tile[row][0]` is aligned to 16 bytes once `tile` is.

use smallvec::SmallVec;

use super::address_spaces::{AddressSpaces, Spaces};
use super::pointer::underlying::resolve_constant_offsets;
use super::pointer::uses::{Access, PointerUse, classify_use};
use super::private_arrays::is_plain_access;
use crate::ir::{Block, Instruction, ScalarEvolution, Use, Value, Variable};
use crate::target::SHARED_SPACE;
use crate::target::banks::MAX_ACCESS_BYTES;

const MAX_ALIGNMENT: u64 = MAX_ACCESS_BYTES as u64;
/// One `double3`, or two `float3`.
const MAX_STEP_BYTES: u64 = 24;
/// How many accesses before and after an access are searched for its neighbour.
const SEARCH_WINDOW: usize = 16;

/// The alignment of an address, if `arrays` are aligned to at least as much.
pub struct OffsetAlignment<'m> {
    pub arrays: SmallVec<Variable<'m>, 2>,
    pub bytes: u64,
}

/// The plain loads, stores, copies and fills of `instruction`, by operand.
pub fn list_plain_accesses(instruction: Instruction<'_>) -> impl Iterator<Item = Access<'_>> {
    let operands = (0..2).zip(instruction.operands());
    let pointers = operands.filter(|(_, value)| value.ty().address_space().is_some());
    pointers.filter_map(move |(operand, _)| {
        match classify_use(Use { user: *instruction, operand }) {
            PointerUse::Accesses(access) if is_plain_access(&access) => Some(access),
            _ => None,
        }
    })
}

/// In program order.
pub fn list_shared_accesses<'m>(block: Block<'m>, spaces: &AddressSpaces<'m>) -> Vec<Access<'m>> {
    let accesses = block.instructions().flat_map(list_plain_accesses);
    accesses.filter(|access| spaces.get(access.pointer()) == Spaces::SHARED).collect()
}

/// `base` and `trailing_zeros` describe the address of `access`, or its first value in a loop.
fn resolve_arrays<'m>(
    access: &Access<'m>,
    (base, trailing_zeros): (Value<'m>, u32),
) -> Option<OffsetAlignment<'m>> {
    let module = access.instruction.function().module();
    let found = resolve_constant_offsets(module, base, |object, offset| {
        Some((object.as_variable().filter(|array| array.address_space() == SHARED_SPACE)?, offset))
    })?;
    let zeros =
        found.iter().map(|(_, offset)| offset.trailing_zeros()).fold(trailing_zeros, u32::min);
    let arrays = found.into_iter().map(|(array, _)| array).collect();
    Some(OffsetAlignment { arrays, bytes: 1 << zeros.min(MAX_ALIGNMENT.ilog2()) })
}

pub fn get_offset_alignment<'m>(
    access: &Access<'m>,
    evolution: &mut ScalarEvolution<'m>,
) -> Option<OffsetAlignment<'m>> {
    resolve_arrays(access, evolution.split_address(access.pointer())?)
}

/// Whether an access of the same kind starts `distance` bytes after `accesses[index]`.
pub fn has_neighbour<'m>(
    accesses: &[Access<'m>],
    index: usize,
    distance: u64,
    evolution: &mut ScalarEvolution<'m>,
) -> bool {
    let access = &accesses[index];
    let window =
        accesses.iter().take(index + SEARCH_WINDOW).skip(index.saturating_sub(SEARCH_WINDOW));
    window.filter(|other| other.effect == access.effect).any(|other| {
        evolution.get_constant_distance(access.pointer(), other.pointer()) == Some(distance as i64)
    })
}

pub fn is_self_loop(block: Block) -> bool {
    block.successors().any(|successor| successor == block)
}

/// For a loop of one block, the number of iterations whose shared accesses merge into wider ones.
/// `None` unless that concerns at least a third of them.
pub fn find_merge_factor<'m>(
    body: Block<'m>,
    spaces: &AddressSpaces<'m>,
    evolution: &mut ScalarEvolution<'m>,
) -> Option<u32> {
    let accesses = list_shared_accesses(body, spaces);
    // No access can move across a barrier, nor a load across a store to the same memory.
    let mut calls = body.instructions().filter(|instruction| instruction.as_call().is_some());
    let effect = accesses.first()?.effect;
    if calls.any(Instruction::has_side_effects) || accesses.iter().any(|a| a.effect != effect) {
        return None;
    }
    let (mut factor, mut merged_count) = (1, 0);
    for (index, access) in accesses.iter().enumerate() {
        let Some((step, start)) = evolution.split_recurrence(access.pointer(), body) else {
            continue;
        };
        let (step, bytes) = (step as u64, access.bytes?);
        let alignment = resolve_arrays(access, start).map_or(1, |found| found.bytes);
        let is_window = |evolution: &mut _| {
            [step, step.wrapping_neg()]
                .into_iter()
                .any(|distance| has_neighbour(&accesses, index, distance, evolution))
        };
        let step_alignment = step.isolate_lowest_one();
        // The iteration accesses all bytes up to the next one's, and is no sliding window.
        if (1..=MAX_STEP_BYTES).contains(&step)
            && alignment > step_alignment
            && !is_window(evolution)
            && (bytes == step
                || bytes < step && has_neighbour(&accesses, index, step - bytes, evolution))
        {
            factor = factor.max(alignment / step_alignment);
            merged_count += step / bytes.max(1);
        }
    }
    (3 * merged_count >= accesses.len() as u64).then_some(factor as u32)
}
