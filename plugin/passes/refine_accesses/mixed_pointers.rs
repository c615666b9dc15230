//! Splits the loads or stores through a choice between a shared and a global pointer.
//!
//! LLVM turns `inside ? tile[i] : image[j]` into one generic load of a selected pointer. That
//! becomes a branch with one access for each space, if the choice has no other use.

use std::convert::identity;
use std::iter::successors;

use itertools::Itertools;

use super::address_spaces::build_round_trip;
use crate::analysis::address_spaces::{AddressSpaces, Spaces};
use crate::analysis::adjacent_accesses::list_plain_accesses;
use crate::analysis::pointer::uses::Access;
use crate::ir::{Builder, Function, Instruction, Opcode, Value, erase_with_dead_operands};
use crate::passes::Context;
use crate::target::memory_operations::Effect;
use crate::target::{GLOBAL_SPACE, SHARED_SPACE};
use crate::transform::branch_on_pointer::branch_on_pointer;

/// How far from a choice its accesses may be.
const MAX_DISTANCE: usize = 64;

struct MixedPointer<'m> {
    /// A select or a phi.
    choice: Instruction<'m>,
    /// For each pointer that `choice` can yield.
    is_shared: Vec<bool>,
    /// Only loads or only stores, in order, with no other effect between them.
    accesses: Vec<Access<'m>>,
}

pub fn split_mixed_accesses<'m>(
    context: &Context<'m, '_>,
    function: Function<'m>,
    spaces: &AddressSpaces<'m>,
) -> bool {
    let is_mixed =
        |pointer: &Instruction<'m>| spaces.get(**pointer) == Spaces::SHARED.union(Spaces::GLOBAL);
    let choices = function.instructions().filter(is_mixed).collect_vec();
    // Nothing is erased before the end, so the later choices stay valid.
    let mut replaced = Vec::new();
    for mixed in choices.into_iter().filter_map(|choice| find_mixed_pointer(choice, spaces)) {
        context.report_applied(*mixed.accesses[0].instruction, c"Split", || {
            let name = function.demangled_name();
            format!("generic access in '{name}': split into a shared and a global one")
        });
        split_accesses(&mixed);
        replaced.extend(mixed.accesses.iter().map(|access| access.instruction));
    }
    erase_with_dead_operands(&replaced);
    !replaced.is_empty()
}

fn find_mixed_pointer<'m>(
    choice: Instruction<'m>,
    spaces: &AddressSpaces<'m>,
) -> Option<MixedPointer<'m>> {
    let first_pointer = match choice.opcode() {
        Opcode::Select => 1,
        Opcode::Phi => 0,
        _ => return None,
    };
    let pointers = choice.operands().skip(first_pointer).map(|pointer| spaces.get(pointer));
    let is_shared = pointers.map(|found| Some(found.get_single_space()? == SHARED_SPACE));
    let is_shared = is_shared.collect::<Option<_>>()?;

    // Each use is an access, directly or through one GEP.
    let is_gep = |user: Value| user.opcode() == Some(Opcode::GetElementPtr);
    let count_uses = |user: Value| if is_gep(user) { user.uses().count() } else { 1 };
    let use_count: usize = choice.uses().map(|used| count_uses(used.user)).sum();
    let is_own = |access: &Access<'m>| {
        let pointer = access.pointer();
        access.builtin.is_none()
            && (pointer == *choice || is_gep(pointer) && pointer.operand(0) == *choice)
    };
    let following = successors(choice.next(), |instruction| instruction.next()).take(MAX_DISTANCE);
    let effects = following.filter(|instruction| instruction.has_side_effects());
    let own = effects.map(|instruction| list_plain_accesses(instruction).find(is_own));
    let accesses = own.skip_while(Option::is_none).map_while(identity).collect_vec();

    // Loads move up to the first one, where only a constant index is sure to be available.
    let is_movable = |access: &Access<'m>| {
        let pointer = access.pointer();
        access.effect == Effect::Write
            || pointer == *choice
            || pointer.operands().skip(1).all(Value::is_constant)
    };
    let is_complete = accesses.len() == use_count
        && accesses.iter().map(|access| access.effect).all_equal_value().is_ok()
        && accesses[1..].iter().all(is_movable);
    is_complete.then_some(MixedPointer { choice, is_shared, accesses })
}

fn split_accesses(mixed: &MixedPointer) {
    let MixedPointer { choice, ref accesses, .. } = *mixed;
    let (condition, bases) = if choice.opcode() == Opcode::Select {
        (choice.operand(0), [choice.operand(1), choice.operand(2)])
    } else {
        split_phi(choice, &mixed.is_shared)
    };
    branch_on_pointer(choice, condition, bases, accesses);
}

/// Whether `phi` is shared, then its value if it is, and its value if it is not.
fn split_phi<'m>(phi: Instruction<'m>, is_shared: &[bool]) -> (Value<'m>, [Value<'m>; 2]) {
    let (builder, flag_type) = (Builder::before(phi), phi.function().module().integer_type(1));
    let [flag, shared, global] = [flag_type, phi.ty(), phi.ty()].map(|ty| builder.phi(ty));
    for ((pointer, block), &is_shared) in phi.incoming().zip(is_shared) {
        let (used, unused) = if is_shared { (shared, global) } else { (global, shared) };
        flag.add_incoming(flag_type.constant(is_shared.into()), block);
        used.add_incoming(pointer, block);
        unused.add_incoming(phi.ty().poison(), block);
    }
    // LLVM 19 infers no space for a phi of poison.
    let position = phi.block().insertion_point();
    let pointers = [(shared, SHARED_SPACE), (global, GLOBAL_SPACE)];
    (*flag, pointers.map(|(pointer, space)| build_round_trip(*pointer, space, position)))
}
