//! Guesses unknown inputs. A typical size suits neither a shift count nor a product of two sizes.

use crate::ir::{Opcode, Use, Value};

/// Bounds the search from one input.
const MAX_VISITED_USES: usize = 64;

/// The value of an unknown input in the scenario whose sizes are `guess`.
pub fn guess_input(input: Value, guess: i64) -> i64 {
    if is_shift_count(input) {
        guess_shift_count(guess)
    } else if is_divided_by_parameter(input) {
        guess * guess
    } else {
        guess
    }
}

/// As `channels` is in `channels / heads`, which may be a pitch.
fn is_divided_by_parameter(input: Value) -> bool {
    input.uses().take(MAX_VISITED_USES).any(|Use { user, operand }| {
        matches!(user.opcode(), Some(Opcode::UDiv | Opcode::SDiv))
            && operand == 0
            && user.operand(1).parent_function().is_some()
    })
}

/// The shift count that replaces `guess`: its logarithm if it is a power of two, and 0 if it is odd.
pub fn guess_shift_count(guess: i64) -> i64 {
    guess.trailing_zeros().into()
}

/// Whether `input` reaches the count of a shift through casts, sums, constant masks and calls.
pub fn is_shift_count(input: Value) -> bool {
    use Opcode::*;
    let mut uses: Vec<_> = input.uses().take(MAX_VISITED_USES).collect();
    let mut index = 0;
    while let Some(&Use { user, operand }) = uses.get(index) {
        index += 1;
        let derived = match user.opcode() {
            Some(Shl | LShr | AShr) if operand == 1 => return true,
            Some(ZExt | SExt | Trunc | Freeze | Add | Sub | Phi) => Some(user),
            Some(And) if user.operand(1).is_constant() => Some(user),
            Some(Call) => get_parameter(user, operand),
            _ => None,
        };
        let remaining = MAX_VISITED_USES - uses.len();
        uses.extend(derived.into_iter().flat_map(Value::uses).take(remaining));
    }
    false
}

fn get_parameter(call: Value<'_>, index: u32) -> Option<Value<'_>> {
    call.as_instruction()?.as_call()?.called_function()?.parameters().nth(index as usize)
}
