//! Moves the parts of a vector store into one block, where the back end merges them.
//!
//! For `if (c) *p = u; else *q = v;`, LLVM sinks the store of the last field into the block where
//! the branches join, and leaves the other fields behind. They follow it here.

use std::iter::{from_fn, successors};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::analysis::adjacent_accesses::list_plain_accesses;
use crate::analysis::pointer::uses::Access;
use crate::ir::{
    Block, Builder, Function, Instruction, Opcode, ScalarEvolution, erase_with_dead_operands,
};
use crate::passes::Context;
use crate::target::banks::MAX_ACCESS_BYTES;

/// One store from each predecessor, all at `distance` from that predecessor's pointer.
struct StoreRow<'m> {
    stores: Vec<Access<'m>>,
    distance: i64,
}

/// The rows that join `sunk`, latest first.
struct SplitStore<'m> {
    sunk: Instruction<'m>,
    pointer_phi: Instruction<'m>,
    rows: Vec<StoreRow<'m>>,
}

pub fn rejoin_split_stores<'m>(context: &Context<'m, '_>, function: Function<'m>) -> bool {
    let sunk = function.blocks().filter_map(find_sunk_store).collect_vec();
    if sunk.is_empty() {
        return false;
    }
    let mut evolution = ScalarEvolution::new(function);
    let plans = sunk.into_iter().filter_map(|(sunk, pointer_phi)| {
        Some(SplitStore { sunk, pointer_phi, rows: find_rows(pointer_phi, &mut evolution)? })
    });
    let mut plans = plans.collect_vec();
    drop(evolution);
    // A store that one plan moves cannot serve another as a position.
    let moved: FxHashSet<_> = plans.iter().flat_map(list_moved_stores).collect();
    plans.retain(|plan| !moved.contains(&plan.sunk));

    for plan in &plans {
        context.report_applied(*plan.sunk, c"StoreRejoined", || {
            let (name, count) = (function.demangled_name(), plan.rows.len());
            format!("parts of a vector store in '{name}': {count} moved to the others")
        });
        plan.rows.iter().rev().for_each(|row| insert_store(plan, row));
    }
    erase_with_dead_operands(&plans.iter().flat_map(list_moved_stores).collect_vec());
    !plans.is_empty()
}

fn list_moved_stores<'m>(plan: &SplitStore<'m>) -> impl Iterator<Item = Instruction<'m>> {
    plan.rows.iter().flat_map(|row| &row.stores).map(|store| store.instruction)
}

fn as_plain_store(instruction: Instruction<'_>) -> Option<Access<'_>> {
    list_plain_accesses(instruction).next().filter(|_| instruction.opcode() == Opcode::Store)
}

/// The block's first effect, if that is a store, with the phi that its pointer is derived from.
fn find_sunk_store(block: Block<'_>) -> Option<(Instruction<'_>, Instruction<'_>)> {
    block.instructions().next().filter(|first| first.opcode() == Opcode::Phi)?;
    let store = as_plain_store(block.instructions().find(|first| first.has_side_effects())?)?;
    let pointer = store.pointer();
    let is_gep = pointer.opcode() == Some(Opcode::GetElementPtr);
    let phi = if is_gep { pointer.operand(0) } else { pointer }.as_instruction()?;
    let is_fallthrough =
        |(_, source): (_, Block)| source != block && source.successors().count() == 1;
    let is_join = phi.opcode() == Opcode::Phi && phi.block() == block;
    (is_join && phi.incoming().all(is_fallthrough)).then_some((store.instruction, phi))
}

/// Walks back through the last effects of all predecessors together, to the start of a vector.
fn find_rows<'m>(
    phi: Instruction<'m>,
    evolution: &mut ScalarEvolution<'m>,
) -> Option<Vec<StoreRow<'m>>> {
    let mut walks = (phi.incoming())
        .map(|(pointer, source)| {
            let earlier = successors(Some(source.terminator()), |last| last.previous());
            (pointer, earlier.filter(|instruction| instruction.has_side_effects()))
        })
        .collect_vec();
    let mut find_row = || {
        let (stores, distances): (Vec<_>, Vec<_>) = (walks.iter_mut())
            .map(|(pointer, earlier)| {
                let store = as_plain_store(earlier.next()?)?;
                Some((store, evolution.get_constant_distance(*pointer, store.pointer())?))
            })
            .collect::<Option<_>>()?;
        let distance = distances.into_iter().all_equal_value().ok()?;
        let has_one_type = stores.iter().map(|store| store.instruction.operand(0).ty()).all_equal();
        let is_near = distance.unsigned_abs() < MAX_ACCESS_BYTES.into();
        (has_one_type && is_near).then_some(StoreRow { stores, distance })
    };
    let mut rows = from_fn(&mut find_row).take(MAX_ACCESS_BYTES as usize).collect_vec();
    let is_start =
        |row: &StoreRow| row.stores.iter().all(|store| Some(store.alignment) > store.bytes);
    rows.truncate(rows.iter().rposition(is_start)? + 1);
    Some(rows)
}

fn insert_store<'m>(plan: &SplitStore<'m>, row: &StoreRow<'m>) {
    let values = row.stores.iter().map(|store| store.instruction.operand(0));
    let value = Builder::before(plan.pointer_phi).phi(row.stores[0].instruction.operand(0).ty());
    for (incoming, (_, source)) in values.zip(plan.pointer_phi.incoming()) {
        value.add_incoming(incoming, source);
    }
    let builder = Builder::before(plan.sunk);
    let distance = plan.sunk.function().module().integer_type(64).constant(row.distance as u64);
    let alignment = row.stores.iter().map(|store| store.alignment).fold(u64::MAX, u64::min);
    builder.store(*value, builder.offset_bytes(*plan.pointer_phi, distance), alignment);
}
