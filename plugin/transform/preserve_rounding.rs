//! Keeps floating-point operations as they are rounded, while loops and arrays are removed.
//!
//! LLVM and ptxas fuse a multiplication into an addition that uses it directly, and under
//! fast-math flags they reassociate such chains. A load or a phi between two operations prevents
//! both, so removing it could change a result. Before the rewrite, a fence replaces each such
//! boundary. Afterwards:
//!
//! - a product behind a fence becomes `fma(a, b, -0)`, which has the product's value and cannot be
//!   fused again;
//! - a factor or an argument of a math intrinsic that became a constant is hidden, since LLVM would
//!   fold the operation with other rounding than the device's.

use rustc_hash::FxHashSet;

use crate::ir::{
    Builder, Function, Instruction, LoopInfo, Opcode, TypeKind, Value, erase_with_dead_operands,
};

/// Bounds the search for products behind one fence.
const MAX_VISITED_VALUES: u32 = 64;

fn is_arithmetic(value: Value) -> bool {
    use Opcode::*;
    matches!(value.opcode(), Some(FAdd | FSub | FMul | FDiv))
        || is_transparent(value)
        || is_math_call(value)
}

/// Whether the back end fuses across it. It splits vectors into scalars first.
fn is_transparent(value: Value) -> bool {
    use Opcode::*;
    matches!(value.opcode(), Some(FNeg | FPExt | ExtractElement | InsertElement | ShuffleVector))
        && is_float(value)
}

fn is_float(value: Value) -> bool {
    value.ty().elements().0.kind() == TypeKind::Float
}

fn is_math_call(value: Value) -> bool {
    let call = value.as_instruction().and_then(Instruction::as_call).filter(|_| is_float(value));
    call.is_some_and(|call| {
        call.called_function().is_some_and(Function::is_intrinsic)
            && !call.is_arithmetic_fence()
            && !call.has_side_effects()
    })
}

fn is_product(value: Value) -> bool {
    value.opcode() == Some(Opcode::FMul)
}

/// Whether the back end can fuse a product that is an operand of `user`, or look through `user`.
fn can_fuse_operand(user: Value) -> bool {
    matches!(user.opcode(), Some(Opcode::FAdd | Opcode::FSub)) || is_transparent(user)
}

/// Fences each operand of floating-point arithmetic that is not the result of other arithmetic.
/// ptxas also fuses a product from another block, but only into its sole user.
pub fn insert_fences(function: Function) {
    let loops = LoopInfo::new(function);
    let users: Vec<_> = function.instructions().filter(|user| is_arithmetic(**user)).collect();
    for user in users {
        let rounded = find_rounded_operand(user);
        for index in 0..user.operand_count() {
            let operand = user.operand(index);
            let is_chained = operand.as_instruction().is_some_and(|source| {
                let is_near = if is_product(operand) {
                    source.block() == user.block()
                } else {
                    loops.get_header(source.block()) == loops.get_header(user.block())
                };
                is_arithmetic(operand) && (is_near || operand.uses().nth(1).is_none())
            });
            if is_float(operand)
                && (!is_chained || rounded == Some(index))
                && !operand.is_constant()
            {
                let fence = Builder::before(user).call_overloaded(
                    "llvm.arithmetic.fence",
                    operand.ty(),
                    &[operand],
                );
                user.set_operand(index, *fence);
            }
        }
    }
}

/// In a sum of two products, the one that the back end does not fuse: it prefers one in the same
/// block, then the one with fewer uses, then the first. Unrolling can change each of these.
fn find_rounded_operand(sum: Instruction) -> Option<u32> {
    if !matches!(sum.opcode(), Opcode::FAdd | Opcode::FSub) || !sum.operands().all(is_product) {
        return None;
    }
    let [first, second] = [0, 1].map(|index| {
        let product = sum.operand(index);
        (
            product.as_instruction().map(Instruction::block) != Some(sum.block()),
            product.uses().count(),
        )
    });
    Some(u32::from(first <= second))
}

/// Removes every fence, so the function must have had none of its own.
pub fn remove_fences(function: Function) {
    hide_new_constants(function);
    let fences: Vec<_> = function.instructions().filter(|i| i.is_arithmetic_fence()).collect();
    for &fence in &fences {
        if fence.uses().any(|used| can_fuse_operand(used.user))
            && let Some(rounded) =
                round_products(fence, fence.operand(0), &mut { MAX_VISITED_VALUES })
        {
            fence.replace_uses_if(rounded, |used| can_fuse_operand(used.user));
        }
        fence.replace_all_uses_with(fence.operand(0));
    }
    erase_with_dead_operands(&fences);
}

/// A copy of `value` whose products cannot be fused; `None` if it has none that could be.
fn round_products<'m>(
    position: Instruction<'m>,
    value: Value<'m>,
    budget: &mut u32,
) -> Option<Value<'m>> {
    *budget = budget.checked_sub(1)?;
    let (instruction, builder) = (value.as_instruction()?, Builder::before(position));
    if is_product(value) {
        let addend = hide_value(position, value.ty().negative_zero());
        let arguments = [value.operand(0), value.operand(1), addend];
        return Some(*builder.call_overloaded("llvm.fma", value.ty(), &arguments));
    } else if instruction.is_arithmetic_fence() {
        return round_products(position, value.operand(0), budget);
    } else if !is_transparent(value) {
        return None;
    }
    let rounded: Vec<_> = (0..value.operand_count())
        .filter_map(|index| Some((index, round_products(position, value.operand(index), budget)?)))
        .collect();
    let copy = (!rounded.is_empty()).then(|| builder.insert_copy(instruction))?;
    rounded.into_iter().for_each(|(index, operand)| copy.set_operand(index, operand));
    Some(*copy)
}

/// `0.1f * i + x` must stay one fused operation when `i` becomes 3, and `a * b * w + x` must not
/// fuse `a * b` when `w` becomes 1.
fn hide_new_constants(function: Function) {
    let mut folded = FxHashSet::default();
    for instruction in function.instructions().collect::<Vec<_>>() {
        let value = *instruction;
        if !is_arithmetic(value) && !instruction.is_arithmetic_fence() {
            continue;
        }
        let is_fused = is_product(value) && value.uses().any(|used| can_fuse_operand(used.user));
        // Adding 0 or dividing by 1 would expose a product to the next addition.
        let may_vanish = value.opcode() == Some(Opcode::FDiv)
            || can_fuse_operand(value) && value.operands().any(is_product);
        if is_fused || may_vanish || is_math_call(value) {
            for index in
                (0..value.operand_count()).filter(|&index| folded.contains(&value.operand(index)))
            {
                instruction.set_operand(index, hide_value(instruction, value.operand(index)));
            }
        } else if value.operands().all(|operand| operand.is_constant() || folded.contains(&operand))
        {
            folded.insert(value);
        }
    }
}

/// The same value, passed through empty assembly so that LLVM cannot fold it.
fn hide_value<'m>(position: Instruction<'m>, value: Value<'m>) -> Value<'m> {
    let (builder, (element, length)) = (Builder::before(position), value.ty().elements());
    let constraints = match position.function().module().size_of(element) {
        2 => c"=h,0",
        4 => c"=f,0",
        8 => c"=d,0",
        _ => return value,
    };
    let hide = |scalar| *builder.call_pure_assembly("", constraints, element, &[scalar]);
    if element == value.ty() {
        return hide(value);
    }
    (0..length).fold(value, |vector, index| {
        builder.insert_element(vector, hide(builder.extract_element(value, index)), index)
    })
}
