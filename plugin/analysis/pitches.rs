//! Finds the row pitches of a region that only the launch knows.
//!
//! A *launch value* is an integer that a kernel can compute at its entry, and that is the same for
//! a whole thread block: arithmetic on arguments and on the block's size. A pitch is a launch value
//! by which an address multiplies something that depends on the thread. In
//! `pool[threadIdx.x * n + i]` on floats, the pitch is `4 * n` bytes; with `threadIdx.x << n`, it is
//! `4 << n`.
//!
//! Missing a pitch costs time but no result. The walk is linear in the values behind the addresses.

use std::hash::BuildHasher;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::call_sites::is_external_function;
use super::kernels::is_opencl;
use super::pointer::flow::Flows;
use super::scope::KernelScope;
use super::simt_interpreter::guess_input;
use super::size_queries::get_query;
use crate::ir::{AttributeLoc, Function, Instruction, Opcode, Value};
use crate::support::graph::collect_reachable;
use crate::target::builtins::{IntegerBuiltin, WaveBuiltin, get_integer_builtin, get_wave_builtin};
use crate::target::group_queries::Query;

const MAX_LAUNCH_VALUE_DEPTH: u32 = 8;
const MAX_PITCH_COUNT: usize = 4;
/// A larger factor says nothing more about banks.
const MAX_SCALE_BITS: u32 = 12;
const LAUNCH_RECORDS: [&str; 2] = ["llvm.amdgcn.implicitarg.ptr", "llvm.amdgcn.dispatch.ptr"];

/// An odd multiple of `value << scale_bits` bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pitch<'m> {
    pub value: Value<'m>,
    pub scale_bits: u32,
    /// Whether `value` stands for `1 << value`.
    pub is_exponent: bool,
}

impl<'m> Pitch<'m> {
    /// The values that the pitch, without its scale, divides: itself, or the shifts by it.
    pub fn list_multiples(self) -> Vec<Value<'m>> {
        if !self.is_exponent {
            return vec![self.value];
        }
        let counts = self.value.uses().filter(|used| used.operand == 1).map(|used| used.user);
        counts.filter(|user| user.opcode() == Some(Opcode::Shl)).collect()
    }

    /// The pitch if every argument is `guess`, and thread blocks have this `shape`.
    pub fn estimate_bytes(self, guess: i64, shape: [u32; 3]) -> u32 {
        let value = estimate_value(self.value, guess, shape) as u32;
        (if self.is_exponent { 1u32.wrapping_shl(value) } else { value }) << self.scale_bits
    }
}

/// Empty if there are more than [`MAX_PITCH_COUNT`].
pub fn find_pitches<'m>(scope: &KernelScope<'_, 'm>, flows: &Flows<'m>) -> Vec<Pitch<'m>> {
    let kernel = scope.kernels().next().expect("a kernel");
    let mut arguments = FxHashMap::<_, Vec<_>>::default();
    for (call, callee) in scope.list_calls() {
        for (parameter, argument) in callee.parameters().zip(call.arguments()) {
            arguments.entry(parameter).or_default().push(argument);
        }
    }
    let finder = PitchFinder { kernel, arguments };
    let mut pitches = IndexSet::<_, FxBuildHasher>::default();
    let mut thread_dependent = None;
    let accesses = flows.values().flat_map(|flow| &flow.accesses);
    let roots = accesses.map(|access| access.pointer()).collect_vec();
    collect_reachable(roots.iter().map(|&root| (root, 0)), |(value, scale_bits)| {
        let (factor_operands, is_exponent) = match value.opcode() {
            Some(Opcode::Mul) => (0..2, false),
            Some(Opcode::Shl) => (1..2, true),
            _ => (0..0, false),
        };
        for operand in factor_operands {
            if let Some(pitch) = finder.match_pitch(value.operand(operand), scale_bits, is_exponent)
                && thread_dependent
                    .get_or_insert_with(|| finder.find_thread_dependent(&roots))
                    .contains(&value.operand(1 - operand))
            {
                pitches.insert(pitch);
            }
        }
        let terms = finder.list_terms(value).into_iter();
        terms.map(move |(term, bits)| (term, (scale_bits + bits).min(MAX_SCALE_BITS)))
    });
    let mut pitches = pitches.into_iter().collect_vec();
    if pitches.len() > MAX_PITCH_COUNT {
        pitches = list_distinct(&pitches);
    }
    if pitches.len() > MAX_PITCH_COUNT { Vec::new() } else { pitches }
}

/// Omits the pitches that appear to repeat an earlier one's computation, as the optimiser leaves
/// divisions and loads in branches.
pub fn list_distinct<'m>(pitches: &[Pitch<'m>]) -> Vec<Pitch<'m>> {
    fn hash_expression(value: Value) -> u64 {
        let Some(instruction) = value.as_instruction() else {
            return FxBuildHasher.hash_one(value);
        };
        let operands = value.operands().map(hash_expression).collect_vec();
        FxBuildHasher.hash_one((instruction.opcode() as u32, operands))
    }
    let get_key =
        |pitch: &Pitch| (hash_expression(pitch.value), pitch.scale_bits, pitch.is_exponent);
    pitches.iter().copied().unique_by(get_key).collect()
}

/// The values that `pitches` are computed from.
pub fn list_inputs<'m>(pitches: &[Pitch<'m>]) -> Vec<Value<'m>> {
    let values = collect_reachable(pitches.iter().map(|pitch| pitch.value), |value| {
        value
            .as_instruction()
            .into_iter()
            .flat_map(|instruction| instruction.operands())
            .collect_vec()
    });
    values.into_iter().collect()
}

struct PitchFinder<'m> {
    kernel: Function<'m>,
    /// What each parameter of the kernel's helper functions receives.
    arguments: FxHashMap<Value<'m>, Vec<Value<'m>>>,
}

impl<'m> PitchFinder<'m> {
    /// The values that `value` sums or chooses between, each with the power of two in its factor.
    fn list_terms(&self, value: Value<'m>) -> Vec<(Value<'m>, u32)> {
        use Opcode::*;
        if let Some(step) = self.kernel.module().gep_offset(value) {
            let indices =
                step.terms.into_iter().map(|(index, stride)| (index, stride.trailing_zeros()));
            return indices.chain([(value.operand(0), 0)]).collect();
        } else if let Some(scaled) = match_scaled(value) {
            return vec![scaled];
        }
        let terms = match value.opcode() {
            Some(Add | Sub | Or | Phi | Freeze | AddrSpaceCast | IntToPtr | PtrToInt) => {
                value.operands().collect()
            }
            Some(Select) => value.operands().skip(1).collect(),
            // How a 32-bit index is extended within 64 bits.
            Some(And) if value.operand(1).as_unsigned().is_some_and(|mask| mask >> 31 == 1) => {
                vec![value.operand(0)]
            }
            _ => self.arguments.get(&value).cloned().unwrap_or_default(),
        };
        terms.into_iter().map(|term| (term, 0)).collect()
    }

    fn match_pitch(
        &self,
        mut value: Value<'m>,
        mut scale_bits: u32,
        is_exponent: bool,
    ) -> Option<Pitch<'m>> {
        for _ in 0..MAX_LAUNCH_VALUE_DEPTH {
            if let Some((inner, bits)) = match_scaled(value).filter(|_| !is_exponent) {
                (value, scale_bits) = (inner, (scale_bits + bits).min(MAX_SCALE_BITS));
            } else if self.arguments.contains_key(&value) {
                let list_arguments =
                    |value| self.arguments.get(&value).cloned().unwrap_or_default();
                let sources = collect_reachable([value], list_arguments).into_iter();
                value = sources.filter(|v| !self.arguments.contains_key(v)).exactly_one().ok()?;
            }
        }
        (!value.is_constant() && self.is_launch_value(value, 0)).then_some(Pitch {
            value,
            scale_bits,
            is_exponent,
        })
    }

    /// Whether a copy of the value's instructions at the kernel's entry is safe, and has its value.
    fn is_launch_value(&self, value: Value<'m>, depth: u32) -> bool {
        use Opcode::*;
        let Some(instruction) = value.as_instruction() else {
            return value.as_signed().is_some() || value.parent_function() == Some(self.kernel);
        };
        let is_safe = match instruction.opcode() {
            Add | Sub | Mul | Shl | LShr | AShr | And | Or | Xor | ICmp | Select => true,
            Trunc | ZExt | SExt | GetElementPtr | AddrSpaceCast => true,
            UDiv | SDiv | URem | SRem => value.ty().integer_bits().is_some_and(|bits| bits <= 64),
            Call if get_extremum(instruction).is_some() => {
                let is_known = |index| self.is_launch_value(value.operand(index), depth + 1);
                return depth < MAX_LAUNCH_VALUE_DEPTH && (0..2).all(is_known);
            }
            Load => is_uniform_query(instruction) || self.is_argument_field(instruction),
            Call => {
                let call = instruction.as_call().expect("a call");
                let callee = call.called_function().filter(|callee| callee.is_declaration());
                let is_record =
                    callee.is_some_and(|callee| LAUNCH_RECORDS.contains(&&*callee.name()));
                let is_builtin =
                    callee.is_some_and(|f| !is_external_function(f, is_opencl(self.kernel)));
                return is_record || (is_builtin && is_uniform_query(instruction));
            }
            _ => false,
        };
        is_safe
            && depth < MAX_LAUNCH_VALUE_DEPTH
            && value.operands().all(|operand| self.is_launch_value(operand, depth + 1))
    }

    /// A load from a struct that the kernel receives by value, and never writes. A `byref`
    /// parameter cannot be written.
    fn is_argument_field(&self, load: Instruction<'m>) -> bool {
        let module = self.kernel.module();
        let (mut pointer, mut offset) = (load.operand(0).strip_casts_and_aliases(), 0);
        if let Some(step) = module.gep_offset(pointer).filter(|step| step.terms.is_empty()) {
            (pointer, offset) = (pointer.operand(0).strip_casts_and_aliases(), step.constant);
        }
        let Some(index) = self.kernel.parameters().position(|parameter| parameter == pointer)
        else {
            return false;
        };
        let has_attribute =
            |name| self.kernel.has_enum_attribute_at(AttributeLoc::Param(index as u32), name);
        let size =
            self.kernel.parameter_by_value_type(index as u32).map_or(0, |ty| module.size_of(ty));
        !load.is_volatile()
            && (has_attribute("readonly") || has_attribute("byref"))
            && u64::try_from(offset)
                .is_ok_and(|start| start + module.store_size_of(load.ty()) <= size)
    }

    /// The values behind `roots` that are computed from a thread's id.
    fn find_thread_dependent(&self, roots: &[Value<'m>]) -> IndexSet<Value<'m>, FxBuildHasher> {
        let mut users = FxHashMap::<_, Vec<_>>::default();
        let values = collect_reachable(roots.iter().copied(), |value| {
            let inputs = match value.as_instruction() {
                Some(instruction) => instruction.operands().collect(),
                None => self.arguments.get(&value).cloned().unwrap_or_default(),
            };
            inputs.iter().for_each(|&input| users.entry(input).or_default().push(value));
            inputs
        });
        let ids =
            values.into_iter().filter(|value| value.as_instruction().is_some_and(is_thread_id));
        collect_reachable(ids, |value| users.remove(&value).unwrap_or_default())
            .into_iter()
            .collect()
    }
}

/// The operand of an integer cast or of a product with a constant, with the factor's power of two.
fn match_scaled(value: Value<'_>) -> Option<(Value<'_>, u32)> {
    let bits = match value.as_instruction()?.opcode() {
        Opcode::Trunc | Opcode::ZExt | Opcode::SExt => 0,
        Opcode::Shl => value.operand(1).as_unsigned()?.min(MAX_SCALE_BITS.into()) as u32,
        Opcode::Mul => value.operand(1).as_unsigned()?.trailing_zeros(),
        _ => return None,
    };
    Some((value.operand(0), bits))
}

/// For a call of `llvm.smin` or the like, whether it is a minimum.
fn get_extremum(instruction: Instruction) -> Option<bool> {
    use IntegerBuiltin::*;
    let callee = instruction.as_call()?.called_function().filter(|f| f.is_intrinsic())?;
    match get_integer_builtin(&callee.name())? {
        Minimum | UnsignedMinimum => Some(true),
        Maximum | UnsignedMaximum => Some(false),
        _ => None,
    }
}

fn is_uniform_query(instruction: Instruction) -> bool {
    get_query(instruction)
        .is_some_and(|(query, _)| !matches!(query, Query::LocalId | Query::GlobalId))
}

fn is_thread_id(instruction: Instruction) -> bool {
    let callee = instruction.as_call().and_then(|call| call.called_function());
    matches!(get_query(instruction), Some((Query::LocalId | Query::GlobalId, _)))
        || callee.is_some_and(|callee| get_wave_builtin(&callee.name()) == Some(WaveBuiltin::Lane))
}

/// It makes the interpreter's assumptions.
fn estimate_value(value: Value, guess: i64, shape: [u32; 3]) -> i64 {
    use Opcode::*;
    let Some(instruction) = value.as_instruction() else {
        return value.as_signed().unwrap_or_else(|| guess_input(value, guess));
    };
    if let Some((Query::LocalSize | Query::EnqueuedSize | Query::Remainder, axis)) =
        get_query(instruction)
    {
        return shape[axis as usize].into();
    }
    let operand = |index| estimate_value(value.operand(index), guess, shape);
    match instruction.opcode() {
        Trunc | ZExt | SExt => operand(0),
        Select => operand(1).max(operand(2)),
        Add => operand(0).wrapping_add(operand(1)),
        Sub => operand(0).wrapping_sub(operand(1)),
        Mul => operand(0).wrapping_mul(operand(1)),
        Shl => operand(0).wrapping_shl(operand(1) as u32),
        LShr | AShr => operand(0).wrapping_shr(operand(1) as u32),
        UDiv | SDiv => operand(0).checked_div(operand(1)).unwrap_or(0),
        URem | SRem => operand(0).checked_rem(operand(1)).unwrap_or(0),
        Call if get_extremum(instruction) == Some(true) => operand(0).min(operand(1)),
        Call if get_extremum(instruction) == Some(false) => operand(0).max(operand(1)),
        And => operand(0) & operand(1),
        Or => operand(0) | operand(1),
        Xor => operand(0) ^ operand(1),
        _ => guess_input(value, guess),
    }
}
