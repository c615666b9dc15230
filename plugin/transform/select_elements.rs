//! Replaces a load or store of one of a few private elements by selects over all of them.
//!
//! For `float *stages[2]`, `stages[k]` becomes `k == 1 ? stages[1] : stages[0]`.
//! An access outside its array
//! is undefined, so the index has one of the values that stay inside. No other thread can see that
//! a store writes the other elements back.

use itertools::Itertools;

use super::branch_on_pointer::branch_on_pointer;
use crate::analysis::pointer::underlying::resolve_constant_offsets;
use crate::analysis::pointer::uses::Access;
use crate::analysis::private_arrays::PrivateArray;
use crate::ir::{Builder, Instruction, IntPredicate, Opcode, Value, erase_with_dead_operands};

const MAX_PHI_CHOICE_COUNT: u32 = 16;

/// The element that an access reaches if its index is `index`.
struct Choice<'m> {
    index: i64,
    alloca: Instruction<'m>,
    offset: u64,
}

/// No address of `arrays` may escape.
pub fn select_elements(arrays: &[PrivateArray]) {
    let accesses = arrays
        .iter()
        .flat_map(|array| array.trace.accesses.iter().map(move |access| (array, access)));
    let accesses = accesses
        .filter(|(_, access)| access.builtin.is_none())
        .unique_by(|(_, access)| access.instruction);
    let mut replaced = Vec::new();
    for (array, access) in accesses {
        if let Some((index, choices)) =
            list_index_choices(array, access).or_else(|| index_phi(arrays, access))
        {
            build_selects(access.instruction, index, &choices);
            replaced.push(access.instruction);
        } else if let Some(select) =
            access.pointer().as_instruction().filter(|i| i.opcode() == Opcode::Select)
        {
            // The other pointer may be to any memory.
            branch_on_pointer(
                select,
                select.operand(0),
                [1, 2].map(|index| select.operand(index)),
                &[*access],
            );
            replaced.push(access.instruction);
        }
    }
    erase_with_dead_operands(&replaced);
}

/// For a chain of GEPs with one run-time index.
fn list_index_choices<'m>(
    array: &PrivateArray<'m>,
    access: &Access<'m>,
) -> Option<(Value<'m>, Vec<Choice<'m>>)> {
    let (alloca, module) = (array.alloca, array.alloca.function().module());
    let (mut pointer, mut constant, mut terms) = (access.pointer(), 0i64, Vec::new());
    // The chain is in the array's trace, so it has no cycle.
    while pointer != *alloca {
        let offset = module.gep_offset(pointer)?;
        constant = constant.checked_add(offset.constant)?;
        terms.extend(offset.terms);
        pointer = pointer.operand(0);
    }
    let [(index, stride)] = terms[..] else { return None };
    // A narrower index might not represent every choice.
    if !array.is_selectable_stride(stride) || index.ty().integer_bits() != Some(64) {
        return None;
    }
    let last_offset = array.bytes.checked_sub(access.bytes?)?;
    let offsets = (constant.rem_euclid(stride) as u64..=last_offset).step_by(stride as usize);
    let choices = offsets.zip(constant.div_euclid(stride).checked_neg()?..);
    let choices = choices.map(|(offset, index)| Choice { index, alloca, offset }).collect_vec();
    (!choices.is_empty()).then_some((index, choices))
}

/// For a phi of constant addresses, inserts a phi of the positions of its operands.
fn index_phi<'m>(
    arrays: &[PrivateArray<'m>],
    access: &Access<'m>,
) -> Option<(Value<'m>, Vec<Choice<'m>>)> {
    let phi = access
        .pointer()
        .as_instruction()
        .filter(|phi| phi.opcode() == Opcode::Phi && phi.operand_count() <= MAX_PHI_CHOICE_COUNT)?;
    let module = phi.function().module();
    let resolve = |object: Value<'m>, offset: i64| {
        let array = arrays.iter().find(|array| *array.alloca == object)?;
        let offset = u64::try_from(offset).ok()?;
        (offset.checked_add(access.bytes?)? <= array.bytes).then_some((array.alloca, offset))
    };
    let find_element = |pointer| {
        resolve_constant_offsets(module, pointer, resolve)?.into_iter().exactly_one().ok()
    };
    let elements = phi.operands().map(find_element).collect::<Option<Vec<_>>>()?;

    let index = Builder::before(phi).phi(module.integer_type(32));
    let mut choices = Vec::<Choice>::new();
    for ((alloca, offset), (_, source)) in elements.into_iter().zip(phi.incoming()) {
        let known =
            choices.iter().position(|other| (other.alloca, other.offset) == (alloca, offset));
        let position = known.unwrap_or(choices.len());
        if known.is_none() {
            choices.push(Choice { index: position as i64, alloca, offset });
        }
        index.add_incoming(index.ty().constant(position as u64), source);
    }
    Some((*index, choices))
}

/// Leaves `access` unused.
fn build_selects<'m>(access: Instruction<'m>, index: Value<'m>, choices: &[Choice<'m>]) {
    let (builder, offset_type) =
        (Builder::before(access), access.function().module().integer_type(64));
    let is_load = access.opcode() == Opcode::Load;
    let ty = if is_load { access.ty() } else { access.operand(0).ty() };
    let mut result = None;
    for choice in choices {
        let is_chosen =
            builder.compare(IntPredicate::EQ, index, index.ty().constant(choice.index as u64));
        let pointer = builder.offset_bytes(*choice.alloca, offset_type.constant(choice.offset));
        let alignment =
            1 << (choice.alloca.get_alloca_alignment() | choice.offset).trailing_zeros();
        let old = *builder.load(ty, pointer, alignment);
        if is_load {
            result = Some(result.map_or(old, |other| builder.select(is_chosen, old, other)));
        } else {
            builder.store(builder.select(is_chosen, access.operand(0), old), pointer, alignment);
        }
    }
    if let Some(result) = result {
        access.replace_all_uses_with(result);
    }
}
