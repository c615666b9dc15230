//! Passes the fields of a view, a small struct that holds a shared address, as arguments.
//!
//! A callee that is not inlined receives a view through local memory, where no analysis follows the
//! address. If it only loads fields, its caller can load them instead: nothing else has the
//! struct's address, so they cannot change during the call.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::analysis::adjacent_accesses::list_plain_accesses;
use crate::analysis::pointer::underlying::get_underlying_objects;
use crate::analysis::private_arrays::{PrivateArray, list_private_arrays};
use crate::analysis::shared_memory::is_shared_pointer;
use crate::analysis::unrolling::{is_duplicable, is_optimized_for_speed};
use crate::ir::{
    AttributeLoc, Builder, Call, Function, Instruction, Opcode, Type, TypeKind, Value,
};

const MAX_VIEW_BYTES: u64 = 64;
const MAX_LOAD_COUNT: usize = 16;
/// The attributes that a `poison` argument would violate.
const POINTER_ATTRIBUTES: [&str; 6] =
    ["byval", "noundef", "nonnull", "dereferenceable", "dereferenceable_or_null", "align"];

/// Rewrites the calls that receive the views of `functions`. Returns whether there was one.
pub fn pass_fields(functions: &[Function]) -> bool {
    let (mut passing, mut is_changed) = (FieldPassing::default(), false);
    for &function in functions {
        // A rewritten call invalidates the other views' traces.
        while list_private_arrays(function).iter().any(|view| passing.rewrite_calls(view)) {
            is_changed = true;
        }
    }
    is_changed
}

/// The copies of callees so far, by original and parameter.
#[derive(Default)]
struct FieldPassing<'m>(FxHashMap<(Function<'m>, u32), Function<'m>>);

impl<'m> FieldPassing<'m> {
    /// Rewrites every call that receives `view`, or none. Returns whether it did.
    fn rewrite_calls(&mut self, view: &PrivateArray<'m>) -> bool {
        let Some(calls) = list_reading_calls(view) else { return false };
        for &(call, index) in &calls {
            let callee = call.called_function().expect("a direct call");
            let (builder, module) = (Builder::before(*call), callee.module());
            let load_field = |(load, offset): (Instruction<'m>, u64)| {
                let field =
                    builder.offset_bytes(*view.alloca, module.integer_type(64).constant(offset));
                *builder.load(load.ty(), field, 1)
            };
            let loads = list_field_loads(callee, index).expect("a reading call");
            let fields = loads.into_iter().map(load_field).collect_vec();
            let copy = *self.0.entry((callee, index)).or_insert_with(|| copy_callee(callee, index));
            let new_call = call.clone_with_arguments(copy, &fields);
            new_call.set_operand(index, view.alloca.ty().poison());
            for name in POINTER_ATTRIBUTES {
                new_call.remove_enum_attribute_at(AttributeLoc::Param(index), name);
            }
            new_call.remove_enum_attribute_at(AttributeLoc::Function, "memory");
            call.replace_all_uses_with(new_call.value());
            call.erase();
        }
        !calls.is_empty()
    }
}

/// The calls that receive the view, each with the argument's index. `None` unless it holds a shared
/// address, and its address leaves the function only to be loaded from.
fn list_reading_calls<'m>(view: &PrivateArray<'m>) -> Option<Vec<(Call<'m>, u32)>> {
    let is_shared = |value: Value<'m>| {
        value.ty().address_space().is_some() && get_underlying_objects(value).any(is_shared_pointer)
    };
    let mut instructions = view.trace.accesses.iter().map(|access| access.instruction);
    if view.bytes > MAX_VIEW_BYTES
        || !instructions.any(|i| i.opcode() == Opcode::Store && is_shared(i.operand(0)))
    {
        return None;
    }
    let passes = view.trace.calls.iter().map(|(call, _)| call.value());
    let sites = view.trace.escapes.iter().map(|&(site, _)| site).chain(passes).unique();
    let match_call = |site: Value<'m>| {
        let call = site.as_instruction()?.as_call()?;
        let callee = call.callee().as_function()?;
        let is_address = |operand| view.trace.pointers.contains(&operand);
        let index = call.operands().positions(is_address).exactly_one().ok()? as u32;
        let is_inside = |&(load, offset): &(Instruction<'m>, u64)| {
            offset.saturating_add(callee.module().store_size_of(load.ty())) <= view.bytes
        };
        let is_rewritable = call.opcode() == Opcode::Call
            && call.operand(index) == *view.alloca
            && call.matches_signature_of(callee)
            && callee != call.function()
            && can_extend(callee);
        (is_rewritable && list_field_loads(callee, index)?.iter().all(is_inside))
            .then_some((call, index))
    };
    sites.map(match_call).collect()
}

fn can_extend(callee: Function) -> bool {
    is_optimized_for_speed(callee)
        && is_duplicable(callee)
        && !(callee.is_interposable() || callee.is_variadic() || callee.has_kernel_convention())
        && !callee.instructions().any(Instruction::is_musttail_call)
}

/// Each load through a parameter with its offset, in program order; `None` if it has another use.
fn list_field_loads(function: Function<'_>, index: u32) -> Option<Vec<(Instruction<'_>, u64)>> {
    let parameter = function.parameters().nth(index as usize)?;
    let (mut pending, mut offsets) = (vec![(parameter, 0u64)], FxHashMap::default());
    while let Some((pointer, offset)) = pending.pop() {
        for used in pointer.uses() {
            let user = used.user.as_instruction()?;
            if user.opcode() == Opcode::Load {
                let is_field = list_plain_accesses(user).next().is_some() && is_scalar(user.ty());
                offsets.insert(user, is_field.then_some(offset)?);
            } else {
                let step =
                    function.module().gep_offset(*user).filter(|step| step.terms.is_empty())?;
                pending.push((*user, offset.checked_add_signed(step.constant)?));
            }
        }
    }
    let loads = function.instructions().filter_map(|load| Some((load, *offsets.get(&load)?)));
    (offsets.len() <= MAX_LOAD_COUNT).then(|| loads.collect())
}

/// The back end mishandles some other types of parameter, such as `i96` and `<8 x i1>`.
fn is_scalar(ty: Type) -> bool {
    use TypeKind::*;
    matches!(ty.kind(), Float | Pointer { .. } | Integer { bits: 8 | 16 | 32 | 64 })
}

fn copy_callee(callee: Function<'_>, index: u32) -> Function<'_> {
    let list_loads = |function| list_field_loads(function, index).expect("a reading callee");
    let types = list_loads(callee).into_iter().map(|(load, _)| load.ty()).collect_vec();
    let copy = callee.clone_with_parameters(&types);
    let fields = copy.parameters().skip(callee.parameters().count());
    for ((load, _), field) in list_loads(copy).into_iter().zip(fields) {
        load.replace_all_uses_with(field);
        load.erase();
    }
    for name in POINTER_ATTRIBUTES {
        copy.remove_enum_attribute_at(AttributeLoc::Param(index), name);
    }
    // The addresses that it loaded are now arguments, which `memory` treats differently.
    copy.remove_enum_attribute_at(AttributeLoc::Function, "memory");
    copy
}
