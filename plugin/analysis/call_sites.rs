//! Facts about one call, function or parameter that need no call graph.

use crate::ir::{AttributeLoc, Call, Function, Use, Value};
use crate::target::builtins::is_builtin;

/// The call of which this use is the callee.
pub fn as_direct_call(used: Use<'_>) -> Option<Call<'_>> {
    used.user.as_instruction()?.as_call().filter(|call| call.callee_operand() == used.operand)
}

/// Each call that `function` makes of a defined function, with that function.
pub fn list_calls_of_definitions(
    function: Function<'_>,
) -> impl Iterator<Item = (Call<'_>, Function<'_>)> {
    let calls = function.instructions().filter_map(|instruction| instruction.as_call());
    calls.filter_map(|call| Some((call, call.called_function().filter(|f| !f.is_declaration())?)))
}

/// Whether the module's direct calls are the function's only callers.
pub fn has_only_direct_callers(function: Function) -> bool {
    function.is_local()
        && !function.has_kernel_convention()
        && function.is_used()
        && function.uses().all(|used| as_direct_call(used).is_some())
}

/// Whether a call to `function` may run user code of another translation unit.
pub fn is_external_function(function: Function, in_opencl: bool) -> bool {
    if function.is_declaration() {
        !is_builtin(&function.name(), in_opencl)
    } else {
        function.is_interposable()
    }
}

pub fn get_parameter_index(parameter: Value<'_>) -> Option<(Function<'_>, u32)> {
    let function = parameter.parent_function()?;
    Some((function, function.parameters().position(|other| other == parameter)? as u32))
}

/// False if `value` is not a parameter.
pub fn has_parameter_attribute(value: Value, name: &str) -> bool {
    get_parameter_index(value).is_some_and(|(function, index)| {
        function.has_enum_attribute_at(AttributeLoc::Param(index), name)
    })
}

pub fn is_byval(value: Value) -> bool {
    has_parameter_attribute(value, "byval")
}

/// The argument of `call` that `parameter` equals; `None` for a copy or a mismatched signature.
pub fn get_argument<'m>(call: Call<'m>, parameter: Value<'m>) -> Option<Value<'m>> {
    let (function, index) = get_parameter_index(parameter)?;
    if is_byval(parameter) || !call.matches_signature_of(function) {
        return None;
    }
    Some(call.operand(index))
}
