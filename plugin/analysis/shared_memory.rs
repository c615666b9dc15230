//! The module's shared variables, and the references to them.

use itertools::Itertools;

use super::call_sites::get_parameter_index;
use super::pointer::uses::list_uses_through_constants;
use crate::ir::{Function, Global, Instruction, Module, Node, Value, Variable};
use crate::records::members::LAYOUT;
use crate::target::SHARED_SPACE;

/// The back end's attribute for a kernel's size: `N`, or `N,N` if nothing may be appended.
pub const SIZE: &str = "amdgpu-lds-size";

pub fn list_shared_variables(module: Module<'_>) -> impl Iterator<Item = Variable<'_>> {
    module.variables().filter(|variable| variable.address_space() == SHARED_SPACE)
}

/// Whether the variable is dynamic shared memory (`extern __shared__`).
pub fn is_dynamic(variable: Variable) -> bool {
    !variable.is_local() && variable.value_type().is_sized() && variable.size() == 0
}

/// The kernel's `local` pointer arguments, whose sizes are also set at launch.
pub fn list_local_arguments(kernel: Function<'_>) -> impl Iterator<Item = Value<'_>> {
    kernel.parameters().filter(|&parameter| is_shared_pointer(parameter))
}

pub fn is_shared_pointer(value: Value) -> bool {
    value.ty().address_space() == Some(SHARED_SPACE)
}

/// The alignment of a variable, or the one that a runtime gives a `local` argument.
pub fn get_array_alignment(array: Value) -> u64 {
    let get_stated_alignment = || {
        let (kernel, index) = get_parameter_index(array)?;
        kernel.parameter_attribute_value(index, "align")
    };
    array.as_variable().map(Variable::alignment).or_else(get_stated_alignment).unwrap_or(1)
}

/// The kernel of a `local` argument, and the kind of its metadata that holds the argument's layout.
pub fn locate_layout_record(argument: Value<'_>) -> Option<(Function<'_>, String)> {
    get_parameter_index(argument).map(|(kernel, index)| (kernel, format!("{LAYOUT}.{index}")))
}

/// The `!kpasses.layout` of a `local` argument that has been rewritten.
pub fn get_argument_layout(argument: Value<'_>) -> Option<Node<'_>> {
    locate_layout_record(argument).and_then(|(kernel, kind)| kernel.metadata(&kind))
}

/// The address that LDS lowering assigned to the variable.
pub fn get_absolute_address(variable: Variable) -> Option<u64> {
    variable.metadata("absolute_symbol")?.operands().first()?.as_unsigned()
}

/// The size that LDS lowering assigned to the kernel's shared memory.
pub fn get_declared_size(kernel: Function) -> Option<u64> {
    kernel.attribute(SIZE)?.split(',').next()?.trim().parse().ok()
}

/// The references to a global, directly or through constant expressions and aliases.
#[derive(Default)]
pub struct References<'m> {
    pub instructions: Vec<Instruction<'m>>,
    /// Variables whose initializers hold its address, other than LLVM's own lists.
    pub holders: Vec<Variable<'m>>,
}

pub fn find_references(global: Global<'_>) -> References<'_> {
    let mut references = References::default();
    for user in list_uses_through_constants(global.value()).map(|used| used.user).unique() {
        references.instructions.extend(user.as_instruction());
        if let Some(holder) = user.as_variable()
            && user != global.value()
            && !holder.name().starts_with("llvm.")
        {
            references.holders.push(holder);
        }
    }
    references
}

/// The functions that reference a variable, or the kernel of a `local` argument.
pub fn list_naming_functions(array: Value<'_>) -> Vec<Function<'_>> {
    let Some(global) = array.as_global() else { return Vec::from_iter(array.parent_function()) };
    find_references(global).instructions.iter().map(|user| user.function()).unique().collect()
}
