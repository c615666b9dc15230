//! Replaces a phi of equal integer expressions by one expression before the branch.
//!
//! When a loop that may run no iteration and the code after it compute the same address, LLVM
//! computes it on both paths and joins the results. ptxas then keeps one register for each address,
//! where it could fold a constant offset into an access.

use itertools::Itertools;

use crate::ir::{
    Builder, Function, Instruction, Opcode, ScalarEvolution, Value, erase_with_dead_operands,
};

const MAX_DEPTH: u32 = 4;

/// Returns whether there was one.
pub fn merge_equal_phis(function: Function) -> bool {
    let terminators = function.blocks().map(|block| block.terminator());
    let predecessors = terminators
        .flat_map(|last| last.block().successors().map(move |next| (next, last)))
        .into_group_map();
    let evolution = ScalarEvolution::new(function);
    let phis = function
        .instructions()
        .filter(|i| i.opcode() == Opcode::Phi && i.ty().integer_bits().is_some());
    let plans = phis.filter_map(|phi| {
        let [first, second] = phi.operands().collect_array()?;
        let branches = phi
            .incoming()
            .filter_map(|(_, source)| predecessors.get(&source)?.iter().exactly_one().ok());
        let branch = branches.copied().find(|&branch| evolution.dominates(branch, phi))?;
        let is_available = |value: Value| {
            value.as_instruction().is_none_or(|source| {
                source.block() != phi.block() && evolution.dominates(source, branch)
            })
        };
        (first != second && are_equal([first, second], &is_available, MAX_DEPTH))
            .then_some((phi, branch))
    });
    let plans = plans.collect_vec();
    drop(evolution);
    for &(phi, branch) in &plans {
        phi.replace_all_uses_with(build_common_value(
            &Builder::before(branch),
            [phi.operand(0), phi.operand(1)],
        ));
    }
    erase_with_dead_operands(&plans.iter().map(|&(phi, _)| phi).collect_vec());
    !plans.is_empty()
}

/// Whether both apply the same operations, none of which can trap, to the same available values.
fn are_equal<'m>(
    [first, second]: [Value<'m>; 2],
    is_available: &impl Fn(Value<'m>) -> bool,
    depth: u32,
) -> bool {
    use Opcode::*;
    if first == second {
        return is_available(first);
    }
    let is_simple = |value: Value| {
        value
            .as_instruction()
            .is_some_and(|i| matches!(i.opcode(), Add | Mul | Shl | LShr | And | Or))
    };
    depth > 0
        && is_simple(first)
        && is_simple(second)
        && first.opcode() == second.opcode()
        && first
            .operands()
            .zip(second.operands())
            .all(|pair| are_equal(pair.into(), is_available, depth - 1))
}

/// The new instructions have no flags, which might hold on one path only.
fn build_common_value<'m>(builder: &Builder<'m>, [first, second]: [Value<'m>; 2]) -> Value<'m> {
    if first == second {
        return first;
    }
    let is_sum = [first, second]
        .iter()
        .all(|value| value.as_instruction().is_some_and(Instruction::is_disjoint_or));
    let opcode = if is_sum { Opcode::Add } else { first.opcode().expect("an instruction") };
    let [left, right] = [0, 1]
        .map(|index| build_common_value(builder, [first.operand(index), second.operand(index)]));
    builder.binary(opcode, left, right)
}
