//! Finds the `<<<...>>>` launches of an optimised host module, with their constant operands.
//!
//! clang compiles a launch to a call that pushes the configuration, a branch on its result, and a
//! call of the kernel's stub. Launches only label and weight findings; no rewrite depends on them.

use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::analysis::call_graph::find_possible_targets;
use crate::analysis::call_sites::as_direct_call;
use crate::ir::{Call, Function, Instruction, Module, Opcode, Value};
use crate::support::graph::collect_reachable;
use crate::target::device::MAX_GROUP_SIZE;

const CONFIGURATION_FUNCTIONS: [&str; 4] = [
    "__cudaPushCallConfiguration",
    "__hipPushCallConfiguration",
    "cudaConfigureCall",
    "hipConfigureCall",
];
const STUB_PREFIX: &str = "__device_stub__";

#[derive(Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct HostLaunch {
    /// The symbol in the device module.
    pub kernel: String,
    pub block: Option<[u32; 3]>,
    /// Known even if `block` is not, as in `<<<grid, thread_count>>>`.
    pub is_one_dimensional: bool,
    pub dynamic_bytes: Option<u64>,
    /// The operands of the stub, each with its width in bits; `None` unless a constant integer.
    pub arguments: Vec<Option<(i64, u32)>>,
    /// The file, the line and the column.
    pub location: Option<(PathBuf, u32, u32)>,
}

pub fn list_configuration_functions(module: Module<'_>) -> impl Iterator<Item = Function<'_>> {
    CONFIGURATION_FUNCTIONS.into_iter().filter_map(move |name| module.function(name))
}

/// The symbol of the kernel that `function` launches, if it is a stub.
pub fn get_stub_kernel(function: Function) -> Option<String> {
    let name = function.name();
    let (before, after) = name.split_once(STUB_PREFIX)?;
    if before.is_empty() {
        return Some(after.to_owned());
    }
    // A mangled name states its length, and may follow a namespace that ends in a digit.
    let digit_count = before.bytes().rev().take_while(u8::is_ascii_digit).count();
    let lengths = (1..=digit_count).filter_map(|count| {
        let (scope, digits) = before.split_at(before.len() - count);
        let length = digits.parse::<usize>().ok()?.checked_sub(STUB_PREFIX.len())?;
        (1..after.len()).contains(&length).then_some((scope, length))
    });
    let demangled = function.demangled_name();
    let identifier = demangled.split_once(STUB_PREFIX)?.1.split(['<', '(']).next()?;
    let (scope, length) = lengths.into_iter().find(|&(_, length)| length == identifier.len())?;
    Some(format!("{scope}{length}{after}"))
}

pub fn list_launches(module: Module) -> Vec<HostLaunch> {
    let uses = list_configuration_functions(module).flat_map(|function| function.uses());
    let mut launches = uses.filter_map(as_direct_call).flat_map(describe_launches).collect_vec();
    launches.sort_by(|a, b| (&a.location, a.block).cmp(&(&b.location, b.block)));
    launches.into_iter().unique().collect()
}

/// The stubs that can be the first to follow `configuration`. The optimiser may have merged several
/// launches' configurations.
fn describe_launches(configuration: Call) -> Vec<HostLaunch> {
    /// Bounds the walk from a configuration whose launch goes through an unknown pointer.
    const MAX_VISITED_INSTRUCTIONS: usize = 512;
    let (mut stubs, mut visited_count) = (Vec::new(), 0);
    let successors = configuration.next().into_iter().chain(list_block_starts(*configuration));
    collect_reachable(successors, |instruction| {
        visited_count += 1;
        let (call, known_count) = (instruction.as_call(), stubs.len());
        let callees =
            call.and_then(|call| find_possible_targets(call.callee())).unwrap_or_default();
        stubs.extend(callees.iter().filter_map(|&callee| call.zip(get_stub_kernel(callee))));
        let is_end = stubs.len() > known_count
            || visited_count > MAX_VISITED_INSTRUCTIONS
            || callees.iter().any(|callee| CONFIGURATION_FUNCTIONS.contains(&&*callee.name()));
        let successors = instruction.next().into_iter().chain(list_block_starts(instruction));
        successors.filter(|_| !is_end).collect_vec()
    });
    let location = configuration.list_source_frames().into_iter().next();
    let (block, dynamic_bytes) = read_configuration(configuration);
    let describe = |(stub, kernel): (Call, String)| HostLaunch {
        kernel,
        block,
        is_one_dimensional: is_one_dimensional(configuration),
        dynamic_bytes,
        arguments: stub.arguments().map(|a| a.as_signed().zip(a.ty().integer_bits())).collect(),
        location: location.clone().map(|at| (at.path, at.line, at.column)),
    };
    stubs.into_iter().map(describe).collect()
}

/// The first instruction of each successor of a terminator.
fn list_block_starts(instruction: Instruction<'_>) -> Vec<Instruction<'_>> {
    let successors = instruction.next().is_none().then(|| instruction.block().successors());
    successors.into_iter().flatten().filter_map(|block| block.instructions().next()).collect()
}

/// x86-64 passes a `dim3` as x and y in one integer, then z; AArch64 as an array of two integers.
fn read_configuration(call: Call) -> (Option<[u32; 3]>, Option<u64>) {
    let get_element = |array: Value, index| array.constant_element(index)?.as_unsigned();
    let (xy, z, bytes) = match call.arguments().collect_vec()[..] {
        [_, _, xy, z, bytes, _] => (xy.as_unsigned(), z.as_unsigned(), bytes),
        [_, block, bytes, _] if block.is_constant() => {
            (get_element(block, 0), get_element(block, 1), bytes)
        }
        _ => return (None, None),
    };
    let block = xy.zip(z).map(|(xy, z)| [xy as u32, (xy >> 32) as u32, z as u32]);
    (block.filter(|&block| is_valid_block(block)), bytes.as_unsigned())
}

/// On x86-64, whether y and z are 1 and x is any value.
fn is_one_dimensional(configuration: Call) -> bool {
    let [_, _, xy, z, _, _] = configuration.arguments().collect_vec()[..] else { return false };
    let module = configuration.function().module();
    xy.opcode() == Some(Opcode::Or)
        && xy.operand(1).as_unsigned() == Some(1 << 32)
        && module.known_zero_bits(xy.operand(0)) >> 32 == u64::from(u32::MAX)
        && z.as_unsigned() == Some(1)
}

pub fn is_valid_block(block: [u32; 3]) -> bool {
    (1..=MAX_GROUP_SIZE).contains(&block.into_iter().fold(1, u32::saturating_mul))
}
