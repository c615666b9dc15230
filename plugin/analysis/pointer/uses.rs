//! The forward walk from a pointer to its uses.
//!
//! [`UseWalk`] is the traversal, and [`classify_use`] says what one use does with a pointer. A use
//! that is not recognized is an escape, so a trace without escapes has every access made through
//! the pointer. For example, with `p = &tile[i]; *p = 0; f(p)`, the trace of `tile` has the
//! pointers `tile`, `p` and `f`'s parameter, the store, and the accesses in `f`; if `f` is only
//! declared, it has an escape. A walk is linear in the uses of the values that it follows.

use std::collections::VecDeque;
use std::hash::Hash;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use crate::analysis::kernels::is_opencl;
use crate::analysis::matrices::get_matrix;
use crate::ir::{AttributeLoc, Call, Function, Instruction, Opcode, TypeKind, Use, Value};
use crate::target::banks::WORD_BYTES;
use crate::target::memory_operations::Effect;
use crate::target::memory_operations::{
    Extent, MemoryBuiltin, MemoryOperation, find_memory_operation,
};

/// Yields the uses of its roots and of each value passed to [`Self::follow`], breadth first. A
/// value is visited once for each state `S` that it is followed with, such as a byte offset.
pub struct UseWalk<'m, S = ()> {
    values: IndexSet<(Value<'m>, S), FxBuildHasher>,
    /// The number of `values` whose uses have been queued.
    expanded_count: usize,
    pending: VecDeque<(Use<'m>, S)>,
}

impl<'m, S: Copy + Eq + Hash> UseWalk<'m, S> {
    pub fn new(roots: impl IntoIterator<Item = Value<'m>>, state: S) -> Self {
        let values = roots.into_iter().map(|root| (root, state)).collect();
        Self { values, expanded_count: 0, pending: VecDeque::new() }
    }

    pub fn next_use(&mut self) -> Option<(Use<'m>, S)> {
        while self.pending.is_empty() {
            let &(value, state) = self.values.get_index(self.expanded_count)?;
            self.expanded_count += 1;
            self.pending.extend(value.uses().map(|used| (used, state)));
        }
        self.pending.pop_front()
    }

    /// The next use by a constant, or by an instruction of a function that `in_scope` accepts.
    pub fn next_use_in(&mut self, in_scope: impl Fn(Function<'m>) -> bool) -> Option<Use<'m>> {
        let mut uses = std::iter::from_fn(|| self.next_use()).map(|(used, _)| used);
        uses.find(|used| used.user.as_instruction().is_none_or(|user| in_scope(user.function())))
    }

    pub fn follow(&mut self, value: Value<'m>, state: S) {
        self.values.insert((value, state));
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The roots, then the followed values in the order of their discovery.
    pub fn into_values(self) -> impl Iterator<Item = Value<'m>> {
        self.values.into_iter().map(|(value, _)| value)
    }
}

/// The uses of `root` by instructions and variables, directly or through any other constant.
pub fn list_uses_through_constants(root: Value<'_>) -> impl Iterator<Item = Use<'_>> {
    list_uses_through(root, |user| user.is_constant() && user.as_variable().is_none())
}

/// The uses of `root`, with each user that `is_transparent` accepts replaced by its own uses.
fn list_uses_through<'m>(
    root: Value<'m>,
    is_transparent: impl Fn(Value<'m>) -> bool,
) -> impl Iterator<Item = Use<'m>> {
    let mut walk = UseWalk::new([root], ());
    std::iter::from_fn(move || {
        loop {
            let (used, ()) = walk.next_use()?;
            if !is_transparent(used.user) {
                return Some(used);
            }
            walk.follow(used.user, ());
        }
    })
}

/// An instruction that accesses memory through one of its operands.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Access<'m> {
    pub instruction: Instruction<'m>,
    pub operand: u32,
    /// The immediate that inline assembly or a load straight to LDS adds to the operand.
    pub displacement: i64,
    pub effect: Effect,
    /// `None` if the length is not a constant.
    pub bytes: Option<u64>,
    /// The alignment that the instruction guarantees.
    pub alignment: u64,
    pub builtin: Option<MemoryBuiltin>,
}

impl<'m> Access<'m> {
    /// The operand of inline assembly may be an integer.
    pub fn pointer(&self) -> Value<'m> {
        self.instruction.operand(self.operand)
    }

    /// The index of `vloadN` or `vstoreN`; the access is displaced by `bytes` times its value.
    pub fn vector_index(&self) -> Option<Value<'m>> {
        let address = self.builtin?.get_operation().find_address(self.operand)?;
        Some(self.instruction.operand(address.index_operand?))
    }
}

/// How an address escapes the analysis.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Escape<'m> {
    Stored,
    InInitializer,
    ToInteger,
    /// An XOR or OR changes address bits that the alignment of the array does not cover.
    UnalignedBits,
    ToInlineAsm,
    /// To an operation whose bytes the hardware addresses itself, with its description.
    ToFixedBytes(&'static str),
    /// To a function that is not analyzed; `None` for an indirect call.
    ToCallee(Option<Function<'m>>),
    Returned,
    Other,
}

impl std::fmt::Display for Escape<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("its address is ")?;
        formatter.write_str(match self {
            Self::Stored => "stored in memory",
            Self::InInitializer => "part of a global's definition",
            Self::ToInteger => "turned into an integer",
            Self::UnalignedBits => "modified by an XOR or OR in bits above its alignment",
            Self::ToInlineAsm => "passed to inline assembly",
            Self::ToFixedBytes(operation) => {
                return write!(formatter, "used by {operation}, whose bytes cannot be moved");
            }
            Self::ToCallee(Some(f)) => {
                return write!(formatter, "passed to '{}'", f.demangled_name());
            }
            Self::ToCallee(None) => "passed through a function pointer",
            Self::Returned => "returned from a function",
            Self::Other => "packed into a vector or a struct",
        })
    }
}

/// What one use does with a pointer.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum PointerUse<'m> {
    /// The user is another pointer into the same object: a GEP, cast, phi or select.
    Derives(Value<'m>),
    /// It becomes this parameter of a function whose definition is in this module.
    Passes(Call<'m>, Value<'m>),
    Accesses(Access<'m>),
    Compares(Instruction<'m>),
    /// An optimizer hint or an entry of a list such as `llvm.used`, which accesses nothing.
    Mentions,
    Escapes(Escape<'m>),
}

const HINTS: [&str; 4] = ["llvm.lifetime.", "llvm.assume", "llvm.donothing", "llvm.nvvm.isspacep."];

pub fn classify_use(used: Use<'_>) -> PointerUse<'_> {
    use {Opcode::*, PointerUse::*};
    let Use { user, operand } = used;
    let is_pointer = user.ty().address_space().is_some();
    let (Some(opcode), instruction) = (user.opcode(), user.as_instruction()) else {
        let is_list =
            |user: Value| user.as_variable().is_some() && user.name().starts_with("llvm.");
        return match user.as_alias() {
            Some(alias) if alias.is_local() => Derives(user),
            None if user.as_global().is_none() && user.uses().all(|u| is_list(u.user)) => Mentions,
            _ => Escapes(Escape::InInitializer),
        };
    };
    match (opcode, operand, instruction) {
        (GetElementPtr | BitCast | AddrSpaceCast | Freeze | Select | Phi, ..) if is_pointer => {
            Derives(user)
        }
        (Load, 0, Some(load)) => classify_instruction_access(load, 0, Effect::Read, user),
        (Store, 1, Some(store)) => {
            classify_instruction_access(store, 1, Effect::Write, user.operand(0))
        }
        (AtomicRMW | AtomicCmpXchg, 0, Some(atomic)) => {
            classify_instruction_access(atomic, 0, Effect::Update, user.operand(1))
        }
        (Store | AtomicRMW | AtomicCmpXchg, ..) => Escapes(Escape::Stored),
        (ICmp, _, Some(comparison)) => Compares(comparison),
        (Return, ..) => Escapes(Escape::Returned),
        _ => match instruction.and_then(Instruction::as_call) {
            Some(call) => classify_argument(call, operand),
            None if user.ty().integer_bits().is_some() => Escapes(Escape::ToInteger),
            None => Escapes(Escape::Other),
        },
    }
}

fn classify_instruction_access<'m>(
    instruction: Instruction<'m>,
    operand: u32,
    effect: Effect,
    data: Value<'m>,
) -> PointerUse<'m> {
    let bytes = Some(instruction.function().module().store_size_of(data.ty()));
    let alignment = instruction.alignment().expect("a memory instruction");
    PointerUse::Accesses(Access {
        instruction,
        operand,
        displacement: 0,
        effect,
        bytes,
        alignment,
        builtin: None,
    })
}

fn classify_argument(call: Call<'_>, operand: u32) -> PointerUse<'_> {
    if call.callee().is_inline_asm() {
        return PointerUse::Escapes(Escape::ToInlineAsm);
    }
    let escapes = PointerUse::Escapes(Escape::ToCallee(call.called_function()));
    let callee = match call.called_function() {
        Some(callee) if call.matches_signature_of(callee) => callee,
        _ => return escapes,
    };
    if callee.is_declaration() {
        let name = callee.name();
        if HINTS.iter().any(|hint| name.starts_with(hint)) {
            return PointerUse::Mentions;
        }
        let access = find_memory_operation(&name, is_opencl(call.function()))
            .and_then(|operation| get_call_access(call, operand, operation));
        return access.map_or(escapes, PointerUse::Accesses);
    }
    let is_copied = callee.has_enum_attribute_at(AttributeLoc::Param(operand), "byval");
    match callee.parameters().nth(operand as usize) {
        Some(parameter) if !is_copied && !callee.is_interposable() => {
            PointerUse::Passes(call, parameter)
        }
        _ => escapes,
    }
}

/// `None` if `operand` is not an address of `operation`, or the call's types do not match it.
fn get_call_access<'m>(
    call: Call<'m>,
    operand: u32,
    operation: &MemoryOperation,
) -> Option<Access<'m>> {
    let module = call.function().module();
    let measure_vector = |data: Value| match data.ty().kind() {
        TypeKind::Vector { element, length } => {
            let element_size = module.size_of(element);
            Some((Some(element_size * u64::from(length)), element_size))
        }
        _ => None,
    };
    let address = operation.find_address(operand)?;
    let (bytes, alignment) = match address.extent {
        Extent::Fixed(size) => (Some(size), size),
        Extent::LengthOperand(length) => {
            (call.operand(length).as_unsigned(), call.argument_alignment(operand).unwrap_or(1))
        }
        Extent::ScalarResult => match module.store_size_of(call.ty()) {
            size if size.is_power_of_two() => (Some(size), size),
            _ => return None,
        },
        Extent::Words(size) => (Some(size), WORD_BYTES.into()),
        Extent::FirstChunk | Extent::FirstSlot => {
            let size = get_matrix(*call)?.get_chunk_bytes().into();
            (Some(size), size)
        }
        Extent::VectorResult => measure_vector(call.value())?,
        Extent::VectorOperand(data) => measure_vector(call.operand(data))?,
    };
    let displacement = match address.extent {
        Extent::FirstSlot => call.operand(call.argument_count() - 2).as_signed()?,
        _ => 0,
    };
    let (effect, builtin) = (address.effect, Some(operation.builtin));
    Some(Access { instruction: *call, operand, displacement, effect, bytes, alignment, builtin })
}

/// Everything that may be done through one address.
#[derive(Default)]
pub struct PointerTrace<'m> {
    /// The root first, then the values and parameters that may be derived from it.
    pub pointers: Vec<Value<'m>>,
    pub accesses: Vec<Access<'m>>,
    /// Calls that receive it, each with the parameter that it becomes.
    pub calls: Vec<(Call<'m>, Value<'m>)>,
    pub comparisons: Vec<Instruction<'m>>,
    /// Calls such as `llvm.assume`, which receive it but access nothing.
    pub hints: Vec<Call<'m>>,
    /// Each with the instruction or constant through which it happens.
    pub escapes: Vec<(Value<'m>, Escape<'m>)>,
}

/// Follows `root` through the functions that `in_scope` accepts.
pub fn trace_pointer<'m>(
    root: Value<'m>,
    in_scope: impl Fn(Function<'m>) -> bool,
) -> PointerTrace<'m> {
    let mut trace = PointerTrace::default();
    let mut walk = UseWalk::new([root], ());
    while let Some(used) = walk.next_use_in(&in_scope) {
        match classify_use(used) {
            PointerUse::Derives(pointer) => walk.follow(pointer, ()),
            PointerUse::Passes(call, parameter) => {
                trace.calls.push((call, parameter));
                walk.follow(parameter, ());
            }
            PointerUse::Accesses(access) => trace.accesses.push(access),
            PointerUse::Compares(comparison) => trace.comparisons.push(comparison),
            PointerUse::Mentions => {
                trace.hints.extend(used.user.as_instruction().and_then(Instruction::as_call));
            }
            PointerUse::Escapes(escape) => {
                let sites = list_escape_sites(used.user, &in_scope);
                trace.escapes.extend(sites.into_iter().map(|site| (site, escape)));
            }
        }
    }
    trace.pointers = walk.into_values().collect();
    trace
}

/// `user` itself, or for a constant expression the globals and in-scope instructions that use it.
pub fn list_escape_sites<'m>(
    user: Value<'m>,
    in_scope: impl Fn(Function<'m>) -> bool,
) -> Vec<Value<'m>> {
    let is_expression = |value: Value| value.is_constant() && value.as_global().is_none();
    if !is_expression(user) {
        return vec![user];
    }
    let sites = list_uses_through(user, is_expression).map(|used| used.user).unique();
    sites.filter(|site| site.as_instruction().is_none_or(|i| in_scope(i.function()))).collect()
}
