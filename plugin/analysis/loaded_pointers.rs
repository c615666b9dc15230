//! The pointers that a kernel reads from memory and that can only point into global memory.
//!
//! A generic address of shared, local or parameter memory is valid only during the launch that
//! made it. If no code of that launch lets one escape, none is in memory. Addresses of constant
//! memory outlive a launch, so they must not escape anywhere in the module.

use std::cell::{LazyCell, OnceCell};

use rustc_hash::FxHashMap;

use super::address_spaces::{AddressSpaces, Spaces, is_generic};
use super::call_graph::CallGraph;
use super::pointer::underlying::get_underlying_objects;
use super::pointer::uses::{PointerUse, classify_use, trace_pointer};
use crate::ir::{Call, Function, Instruction, Module, Opcode, Use, Value};
use crate::support::graph::collect_reachable;
use crate::target::{NVPTX_CONSTANT_SPACE, SHARED_SPACE};

/// These keep no pointer that they receive.
const RUNTIME_FUNCTIONS: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];
/// Assembly with one of these can make a generic address that is not global.
const ADDRESS_CONVERSIONS: [&str; 5] =
    ["cvta.shared", "cvta.local", "cvta.const", "cvta.param", "mapa"];

pub struct LoadedPointers<'g, 'm> {
    module: Module<'m>,
    graph: &'g CallGraph<'m>,
    has_constant_escape: OnceCell<bool>,
    has_escape: FxHashMap<Function<'m>, bool>,
}

impl<'g, 'm> LoadedPointers<'g, 'm> {
    pub fn new(module: Module<'m>, graph: &'g CallGraph<'m>) -> Self {
        let (has_constant_escape, has_escape) = Default::default();
        Self { module, graph, has_constant_escape, has_escape }
    }

    /// Whether no pointer in memory can point outside global memory while `kernel` runs.
    pub fn are_global(&mut self, kernel: Function<'m>) -> bool {
        let graph = self.graph;
        let nodes = collect_reachable(graph.node(kernel), |node| graph.callees(node));
        let is_closed = nodes.into_iter().all(|node| {
            graph.function(node).is_some_and(|function| {
                let compute = || has_escape(function, function == kernel);
                !*self.has_escape.entry(function).or_insert_with(compute)
            })
        });
        is_closed && !self.has_constant_escape.get_or_init(|| has_constant_escape(self.module))
    }
}

/// The loads of generic pointers from global or constant memory, where the host can write them,
/// that are dereferenced as generic pointers.
pub fn list_pointer_loads<'m>(kernel: Function<'m>) -> Vec<Instruction<'m>> {
    let spaces = LazyCell::new(|| AddressSpaces::new(kernel, true));
    let is_host_writable = |pointer: Value<'m>| {
        let is_constant = |object: Value| object.ty().address_space() == Some(NVPTX_CONSTANT_SPACE);
        let found = spaces.get(pointer);
        !found.intersects(Spaces::SHARED)
            && (!found.intersects(Spaces::OTHER)
                || get_underlying_objects(pointer).all(is_constant))
    };
    let loads = kernel.instructions().filter(|i| i.opcode() == Opcode::Load && is_generic(**i));
    loads
        .filter(|load| is_host_writable(load.operand(0)) && load.uses().any(is_generic_address_use))
        .collect()
}

/// Whether the use accesses memory through a generic pointer, derives another from it, or passes
/// it to a function of this module.
pub fn is_generic_address_use(used: Use) -> bool {
    match classify_use(used) {
        PointerUse::Derives(pointer) => is_generic(pointer),
        PointerUse::Accesses(_) | PointerUse::Passes(..) => true,
        _ => {
            used.user.as_instruction().and_then(Instruction::as_call).is_some_and(is_matrix_access)
        }
    }
}

/// Whether it is a WMMA load or store, `ldmatrix` or `stmatrix`, whose first argument is a pointer
/// in any address space.
pub fn is_matrix_access(call: Call) -> bool {
    let Some(name) = call.called_function().filter(|f| f.is_intrinsic()).map(|f| f.name()) else {
        return false;
    };
    matches!(
        name.split('.').collect::<Vec<_>>()[..],
        [_, "nvvm", "wmma", _, "load" | "store", ..] | [_, "nvvm", "ldmatrix" | "stmatrix", ..]
    )
}

fn is_runtime_call(call: Call) -> bool {
    let is_listed = |f: Function| f.is_declaration() && RUNTIME_FUNCTIONS.contains(&&*f.name());
    call.called_function().is_some_and(is_listed)
}

/// Whether `used` can put its pointer in memory, in an integer, or in another function.
fn is_escape(used: Use) -> bool {
    let call = used.user.as_instruction().and_then(Instruction::as_call);
    matches!(classify_use(used), PointerUse::Escapes(_) | PointerUse::Passes(..))
        && !call.is_some_and(|call| {
            used.operand == call.callee_operand() || is_matrix_access(call) || is_runtime_call(call)
        })
}

/// Whether `function` can let a generic address that is not global escape. A caller that passes
/// it one has an escape of its own.
fn has_escape(function: Function, is_kernel: bool) -> bool {
    let spaces = AddressSpaces::new(function, is_kernel);
    function.instructions().any(|instruction| {
        let has_escaping_operand = (0..).zip(instruction.operands()).any(|(operand, value)| {
            is_opaque_constant(value)
                || is_vector_cast(instruction)
                || is_generic(value)
                    && spaces.get(value).intersects(Spaces::SHARED.union(Spaces::OTHER))
                    && is_escape(Use { user: *instruction, operand })
        });
        has_escaping_operand || instruction.as_call().is_some_and(is_unknown_code)
    })
}

fn is_vector_cast(instruction: Instruction) -> bool {
    instruction.opcode() == Opcode::AddrSpaceCast && instruction.ty().address_space().is_none()
}

/// Whether it is a constant that holds a cast address in an integer or an aggregate.
fn is_opaque_constant<'m>(value: Value<'m>) -> bool {
    if !value.is_constant() || value.operand_count() == 0 {
        return false;
    }
    let list_parts = |part: Value<'m>| part.operands().filter(move |_| part.as_global().is_none());
    let parts = collect_reachable([value], list_parts);
    let is_container =
        |part: &Value| part.ty().address_space().is_none() && part.operand_count() > 0;
    parts.iter().any(is_container)
        && parts.iter().any(|part| part.opcode() == Some(Opcode::AddrSpaceCast))
}

fn is_unknown_code(call: Call) -> bool {
    match (call.asm_text(), call.called_function()) {
        (Some(text), _) => ADDRESS_CONVERSIONS.iter().any(|opcode| text.contains(opcode)),
        (_, Some(callee)) if callee.is_declaration() => {
            !callee.is_intrinsic() && !is_runtime_call(call)
        }
        (_, Some(callee)) => callee.is_interposable(),
        (None, None) => true,
    }
}

/// A module that imports a variable is linked with others, whose constants it cannot see.
fn has_constant_escape(module: Module) -> bool {
    if module
        .variables()
        .any(|v| v.is_declaration() && v.is_used() && v.address_space() != SHARED_SPACE)
    {
        return true;
    }
    let mut constants = module.variables().filter(|v| v.address_space() == NVPTX_CONSTANT_SPACE);
    constants.any(|variable| {
        let is_runtime_argument = |site: Value| {
            site.as_instruction().and_then(Instruction::as_call).is_some_and(is_runtime_call)
        };
        let escapes = trace_pointer(variable.value(), |_| true).escapes;
        !escapes.into_iter().all(|(site, _)| is_runtime_argument(site))
    })
}
