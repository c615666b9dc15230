//! Whether a value that is used as a shared address derives from a pointer.
//!
//! A value is *relative* if on every path it is a pointer that may be shared, copied, converted,
//! aligned or displaced. Any other value is *absolute*: `tile + 4 * i` is relative, but
//! `(tile & 12) + 4 * i` and `global + 4 * i` are not. The cost is linear in the values passed.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use self::Provenance::{All, Any};
use crate::analysis::call_sites::{as_direct_call, get_parameter_index};
use crate::analysis::kernels::list_kernels;
use crate::ir::{Call, Function, Instruction, Module, Opcode, Value};
use crate::support::graph::collect_reachable;
use crate::target::assembly::{Word, get_symbol_name, mask_keeps_address, trace_addresses};
use crate::target::{Arch, SHARED_SPACE};

/// When a value is relative.
enum Provenance<'m> {
    /// If any of these operands is, as in a sum.
    Any(Vec<Value<'m>>),
    /// If all of these are, as in a phi or select.
    All(Vec<Value<'m>>),
}

const RELATIVE: Provenance = All(Vec::new());
const ABSOLUTE: Provenance = Any(Vec::new());

/// The intrinsics that return an argument of some lane, by prefix, each with that argument.
const FORWARDING_INTRINSICS: [(&str, u32); 5] = [
    ("llvm.nvvm.shfl.sync.", 1),
    ("llvm.nvvm.mapa", 0),
    ("llvm.amdgcn.readfirstlane", 0),
    ("llvm.amdgcn.readlane", 0),
    ("llvm.ptrmask.", 0),
];
/// How many operands of a subtrahend, or inputs of a template, are searched for an address.
const MAX_SEARCHED_OPERANDS: usize = 16;

fn get_provenance<'m>(
    value: Value<'m>,
    arch: Arch,
    kernels: &FxHashSet<Function<'m>>,
) -> Provenance<'m> {
    use Opcode::*;
    let space = value.ty().address_space();
    if value.is_undefined() {
        return RELATIVE;
    } else if space.is_some_and(|space| space != SHARED_SPACE && space != arch.flat_space())
        || value.ty().integer_bits().is_some_and(|bits| bits < 32)
    {
        return ABSOLUTE;
    }
    // A variable's address is in a pointer of unknown origin only if it has escaped.
    let unknown = if space.is_some() { RELATIVE } else { ABSOLUTE };
    if let Some((function, index)) = get_parameter_index(value) {
        let get_argument = |used| as_direct_call(used)?.arguments().nth(index as usize);
        return match function.uses().map(get_argument).collect::<Option<Vec<_>>>() {
            _ if kernels.contains(&function) && space != Some(SHARED_SPACE) => ABSOLUTE,
            Some(arguments) if !arguments.is_empty() => All(arguments),
            _ => unknown,
        };
    } else if let Some(call) = value.as_instruction().and_then(Instruction::as_call) {
        return get_call_provenance(call, arch).unwrap_or(unknown);
    }
    let list_operands = |count| value.operands().take(count).collect();
    match value.opcode() {
        None if value.as_global().is_some() && space == Some(SHARED_SPACE) => RELATIVE,
        None | Some(Alloca) => ABSOLUTE,
        Some(Phi) => All(value.operands().collect()),
        Some(Select) => All(value.operands().skip(1).collect()),
        Some(ExtractValue | ExtractElement) if space.is_some() => unknown,
        Some(InsertValue | InsertElement | ShuffleVector) => All(list_operands(2)),
        Some(Add | Or | Xor) => Any(list_operands(2)),
        // The difference of two addresses is an offset.
        Some(Sub) if !is_displaced_pointer(value.operand(1)) => All(list_operands(1)),
        Some(And) if value.operand(1).as_signed().is_some_and(mask_keeps_address) => {
            All(list_operands(1))
        }
        Some(
            GetElementPtr | AddrSpaceCast | BitCast | PtrToInt | IntToPtr | Trunc | ZExt | SExt
            | Freeze | ExtractValue | ExtractElement,
        ) => All(list_operands(1)),
        _ => unknown,
    }
}

/// `None` if the callee is unknown.
fn get_call_provenance(call: Call<'_>, arch: Arch) -> Option<Provenance<'_>> {
    if let Some(template) = call.asm_text() {
        return Some(get_assembly_provenance(call, &template, arch));
    }
    let callee = call.called_function()?;
    if callee.is_declaration() {
        let name = callee.name();
        let (_, argument) = FORWARDING_INTRINSICS.iter().find(|row| name.starts_with(row.0))?;
        return Some(All(vec![call.operand(*argument)]));
    }
    let exits = callee.blocks().map(|block| block.terminator());
    Some(All(exits.filter(|e| e.opcode() == Opcode::Return).flat_map(|e| e.operands()).collect()))
}

fn get_assembly_provenance<'m>(call: Call<'m>, template: &str, arch: Arch) -> Provenance<'m> {
    let (module, inputs) = (call.function().module(), list_template_inputs(call));
    let output_count = call.asm_constraints().unwrap_or_default().matches('=').count() as u32;
    // Whether all outputs are addresses if `source` is one.
    let returns_addresses = |source: Option<Value<'m>>| {
        let is_address = |word: Word| match word {
            Word::Operand(number) => {
                source.is_some() && inputs.get(number as usize) == Some(&source)
            }
            Word::Identifier(name) => is_shared_symbol(module, name),
        };
        let written = trace_addresses(template, arch, is_address).written_operands;
        (0..output_count).all(|number| {
            written.get(&number).copied().unwrap_or_else(|| is_address(Word::Operand(number)))
        })
    };
    if returns_addresses(None) {
        return RELATIVE;
    }
    let sources = call.arguments().unique().take(MAX_SEARCHED_OPERANDS);
    Any(sources.filter(|&source| returns_addresses(Some(source))).collect())
}

/// Whether the identifier is a shared variable, or the start of some bytes that the driver reserves
/// and no variable overlaps. Cooperative groups keep their scratch space there.
pub fn is_shared_symbol(module: Module, identifier: &str) -> bool {
    if matches!(identifier.strip_prefix("%reserved_smem_offset_"), Some("0" | "1" | "begin")) {
        return true;
    }
    let variable = module.variable(&get_symbol_name(identifier));
    variable.is_some_and(|variable| variable.address_space() == SHARED_SPACE)
}

/// For each operand of a template, the value that it holds on entry.
pub fn list_template_inputs(call: Call<'_>) -> Vec<Option<Value<'_>>> {
    let constraints = call.asm_constraints().unwrap_or_default();
    let (mut inputs, mut arguments) = (Vec::new(), call.arguments());
    for constraint in constraints.split(',').filter(|constraint| !constraint.starts_with('~')) {
        let is_result = constraint.starts_with('=') && !constraint.contains('*');
        let input = if is_result { None } else { arguments.next() };
        if let Some(tied) = constraint.parse().ok().and_then(|index: usize| inputs.get_mut(index)) {
            *tied = input;
        }
        inputs.push(input);
    }
    inputs
}

fn is_displaced_pointer(integer: Value) -> bool {
    use Opcode::*;
    let mut step_count = 0;
    let terms = collect_reachable([integer], |value| {
        step_count += 1;
        let is_followed = step_count <= MAX_SEARCHED_OPERANDS
            && matches!(value.opcode(), Some(Add | Or | Trunc | ZExt | SExt | Freeze));
        if is_followed { value.operands().collect() } else { Vec::new() }
    });
    terms.into_iter().any(|term| term.opcode() == Some(PtrToInt))
}

/// The absolute values among `roots` and their inputs.
pub fn find_absolute_values<'m>(
    module: Module<'m>,
    roots: impl Iterator<Item = Value<'m>>,
    arch: Arch,
) -> FxHashSet<Value<'m>> {
    let kernels = list_kernels(module).into_iter().collect();
    // For each value, how many more of its inputs have to be absolute before it is.
    let mut remaining = FxHashMap::default();
    let mut users = FxHashMap::<_, Vec<_>>::default();
    let values = collect_reachable(roots, |value| {
        let (count, inputs) = match get_provenance(value, arch, &kernels) {
            Provenance::Any(inputs) => (inputs.len(), inputs),
            Provenance::All(inputs) => (1, inputs),
        };
        remaining.insert(value, count);
        inputs.iter().for_each(|&input| users.entry(input).or_default().push(value));
        inputs
    });
    let leaves: Vec<_> = values.into_iter().filter(|value| remaining[value] == 0).collect();
    let absolute = collect_reachable(leaves, |value| {
        let mut users = users.remove(&value).unwrap_or_default();
        users.retain(|user| {
            let count = remaining.get_mut(user).expect("a visited value");
            *count = count.saturating_sub(1);
            *count == 0
        });
        users
    });
    absolute.into_iter().collect()
}
