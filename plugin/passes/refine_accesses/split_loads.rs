//! Moves the parts of a vector load back into one block, where the back end merges them.
//!
//! In `float4 v = *p; if (c) use(v.x);`, LLVM sinks the load of `v.x` into the branch. The source
//! reads the whole vector where the other parts are, so that load can return there, if nothing writes
//! memory in between.

use std::iter::successors;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::analysis::adjacent_accesses::list_plain_accesses;
use crate::analysis::pointer::uses::Access;
use crate::ir::{Block, Builder, Function, Instruction, Opcode, ScalarEvolution};
use crate::passes::Context;
use crate::records::aligned_copies::{AlignedCopies, mark_aligned_copy};
use crate::target::banks::MAX_ACCESS_BYTES;
use crate::target::memory_operations::{Effect, MemoryBuiltin};

const VECTOR_BYTES: u64 = MAX_ACCESS_BYTES as u64;
const MIN_VECTOR_BYTES: u64 = 8;
/// How far back from a part its siblings are searched.
const MAX_SEARCH_LENGTH: usize = 512;
const MAX_BLOCK_COUNT: usize = 4;

pub fn mark_aligned_copies(function: Function) {
    let calls = function.instructions().filter(|instruction| instruction.opcode() == Opcode::Call);
    for source in calls.flat_map(list_plain_accesses).filter(|access| access.effect == Effect::Read)
    {
        let Some(bytes) = source.bytes else { continue };
        let alignment = 1 << (source.alignment | bytes | VECTOR_BYTES).trailing_zeros();
        if matches!(source.builtin, Some(MemoryBuiltin::Copy { .. }))
            && alignment >= MIN_VECTOR_BYTES
        {
            mark_aligned_copy(source.instruction, alignment);
        }
    }
}

/// `part` moves before `anchor`, whose address plus `distance` is its own.
struct Hoist<'m> {
    part: Access<'m>,
    anchor: Access<'m>,
    distance: i64,
    alignment: u64,
}

pub fn rejoin_split_loads<'m>(
    context: &Context<'m, '_>,
    function: Function<'m>,
    copies: &AlignedCopies<'m>,
) -> bool {
    let get_part = |load: Instruction<'m>| {
        let group = copies.get_group(Some(load).filter(|load| load.opcode() == Opcode::Load)?)?;
        Some((group, list_plain_accesses(load).next()?))
    };
    let by_group = function.instructions().filter_map(get_part).into_group_map();
    let is_split = |parts: &[Access]| !parts.iter().map(|p| p.instruction.block()).all_equal();
    let split_groups: FxHashMap<_, _> = by_group.iter().map(|(g, p)| (*g, is_split(p))).collect();
    if !split_groups.values().any(|&is_split| is_split) {
        return false;
    }

    let predecessors = find_unique_predecessors(function);
    let mut evolution = ScalarEvolution::new(function);
    let parts = function.instructions().filter_map(get_part);
    let hoists = parts.filter(|(group, _)| split_groups[group]).filter_map(|(group, part)| {
        let earlier = list_instructions_since_write(part.instruction, &predecessors);
        let siblings = earlier.filter_map(get_part).filter(|&(other, _)| other == group);
        let block = part.instruction.block();
        let anchors = siblings.map(|(_, anchor)| anchor).filter(|a| a.instruction.block() != block);
        anchors
            .filter_map(|anchor| {
                plan_hoist(part, anchor, copies.get_alignment(group), &mut evolution)
            })
            .last()
    });
    let hoists = hoists.collect_vec();
    drop(evolution);

    if let Some(first) = hoists.first() {
        context.report_applied(*first.part.instruction, c"LoadRejoined", || {
            let name = function.demangled_name();
            format!("parts of vector loads in '{name}': {} moved back to the others", hoists.len())
        });
    }
    for Hoist { part, anchor, distance, alignment } in &hoists {
        let builder = Builder::before(anchor.instruction);
        let distance = context.module.integer_type(64).constant(*distance as u64);
        let pointer = builder.offset_bytes(anchor.pointer(), distance);
        let load = builder.load(part.instruction.ty(), pointer, *alignment);
        part.instruction.replace_all_uses_with(*load);
    }
    // One part can be the anchor of another.
    hoists.iter().for_each(|hoist| hoist.part.instruction.erase());
    !hoists.is_empty()
}

/// `None` unless `part` lies in the same aligned `vector_bytes` as `anchor`.
fn plan_hoist<'m>(
    part: Access<'m>,
    anchor: Access<'m>,
    vector_bytes: u64,
    evolution: &mut ScalarEvolution<'m>,
) -> Option<Hoist<'m>> {
    // SROA gives a part the alignment of its offset in the copy, which these two determine.
    let anchor_offset = match anchor.alignment {
        whole if whole >= vector_bytes => 0,
        half if half == vector_bytes / 2 => half as i64,
        _ => return None,
    };
    let distance = evolution.get_constant_distance(anchor.pointer(), part.pointer())?;
    let offset = u64::try_from(distance.checked_add(anchor_offset)?).ok()?;
    let alignment = 1 << (offset | vector_bytes).trailing_zeros();
    let is_inside = offset + part.bytes? <= vector_bytes;
    let hoist = Hoist { part, anchor, distance, alignment };
    (is_inside && part.alignment.min(vector_bytes) == alignment).then_some(hoist)
}

fn find_unique_predecessors(function: Function<'_>) -> FxHashMap<Block<'_>, Option<Block<'_>>> {
    let mut predecessors = FxHashMap::default();
    for block in function.blocks() {
        for successor in block.successors() {
            predecessors.entry(successor).and_modify(|only| *only = None).or_insert(Some(block));
        }
    }
    predecessors
}

/// The instructions that always run before `last` with no write in between, latest first.
fn list_instructions_since_write<'m>(
    last: Instruction<'m>,
    predecessors: &FxHashMap<Block<'m>, Option<Block<'m>>>,
) -> impl Iterator<Item = Instruction<'m>> {
    let mut block_count = 0;
    let get_previous = move |instruction: &Instruction<'m>| {
        instruction.previous().or_else(|| {
            block_count += 1;
            let predecessor = (*predecessors.get(&instruction.block())?)?;
            (block_count < MAX_BLOCK_COUNT).then(|| predecessor.terminator())
        })
    };
    let earlier = successors(Some(last), get_previous).take(MAX_SEARCH_LENGTH);
    earlier.take_while(|instruction| !instruction.may_write_memory())
}
