//! Gives kernels their own copies of functions and variables, so that a rewrite for them cannot
//! reach code that other kernels or other modules run.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::call_sites::{as_direct_call, list_calls_of_definitions};
use crate::analysis::scope::KernelScope;
use crate::ir::{Function, Value, Variable};
use crate::records::members::SOURCE;
use crate::support::graph::collect_reachable;
use crate::target::Arch;

/// Makes the kernels' direct calls reach each of `functions` in a version that nothing else
/// calls, copying where needed. Maps those functions, and their callers, to their versions.
pub fn privatize<'m>(
    scope: &KernelScope<'_, 'm>,
    functions: impl IntoIterator<Item = Function<'m>>,
) -> IndexMap<Function<'m>, Function<'m>> {
    let graph = scope.graph;
    let functions = functions.into_iter().filter_map(|function| graph.node(function));
    let on_path = collect_reachable(functions, |node| {
        graph.callers(node).filter(|c| scope.contains_node(*c))
    });
    let mut on_path: Vec<_> = on_path.into_iter().filter_map(|node| graph.function(node)).collect();
    on_path.sort_by_key(|&function| graph.node(function));
    on_path.retain(|&function| !function.is_interposable() || scope.kernels().contains(&function));
    let members: FxHashSet<_> = on_path.iter().copied().collect();
    let kernels: FxHashSet<_> = scope.kernels().collect();
    let is_helper =
        |function: &Function<'m>| members.contains(function) && !kernels.contains(function);

    let called_from_outside = on_path.iter().copied().filter(is_helper).filter(|function| {
        let is_inside =
            |used| as_direct_call(used).is_some_and(|c| members.contains(&c.function()));
        !function.is_local() || !function.uses().all(is_inside)
    });
    let shared: FxHashSet<_> = collect_reachable(called_from_outside, |function| {
        let callees = graph.node(function).into_iter().flat_map(|node| graph.callees(node));
        callees.filter_map(|node| graph.function(node)).filter(is_helper)
    })
    .into_iter()
    .collect();

    let version = |f: Function<'m>| if shared.contains(&f) { f.clone_internal() } else { f };
    let versions: IndexMap<_, _> = on_path.into_iter().map(|f| (f, version(f))).collect();
    for call in versions.values().flat_map(|f| f.instructions()).filter_map(|i| i.as_call()) {
        if let Some(callee) = call.called_function().filter(|callee| shared.contains(callee)) {
            call.set_callee(versions[&callee]);
        }
    }
    versions
}

/// Makes these kernels use each replacement, a constant pointer, in place of its variable.
/// No variable may have an obstacle. Returns what [`privatize`] does.
pub fn replace_variables<'m>(
    scope: &KernelScope<'_, 'm>,
    replacements: &[(Variable<'m>, Value<'m>)],
) -> IndexMap<Function<'m>, Function<'m>> {
    let versions =
        privatize(scope, replacements.iter().flat_map(|&(old, _)| scope.list_users(old)));
    let replacements: Vec<_> = replacements.iter().map(|&(old, new)| (*old, new)).collect();
    versions.values().for_each(|version| version.replace_globals(&replacements));
    versions
}

/// Replaces by `value` each call of `placeholder` that `kernel` can reach, and erases `placeholder`.
/// The functions in between get copies with one more parameter; both versions are returned.
pub fn pass_from_kernel<'m>(
    kernel: Function<'m>,
    placeholder: Function<'m>,
    value: Value<'m>,
) -> Vec<Function<'m>> {
    let mut callers = FxHashMap::<_, Vec<_>>::default();
    collect_reachable([kernel], |function| {
        let callees = list_calls_of_definitions(function).map(|(_, callee)| callee).collect_vec();
        callees.iter().for_each(|&callee| callers.entry(callee).or_default().push(function));
        callees
    });
    let list_reads = || placeholder.uses().filter_map(as_direct_call).collect_vec();
    let readers = list_reads().into_iter().map(|call| call.function());
    let readers = readers.filter(|reader| callers.contains_key(reader)).collect_vec();
    let on_path = collect_reachable(readers, |f| callers.remove(&f).unwrap_or_default());
    let copies: IndexMap<_, _> = (on_path.into_iter().filter(|&function| function != kernel))
        .map(|function| (function, function.clone_with_parameters(&[value.ty()])))
        .collect();
    let values =
        copies.values().map(|&copy| (copy, copy.parameters().last().expect("a parameter")));
    let values: IndexMap<_, _> = values.chain([(kernel, value)]).collect();
    for (&function, &value) in &values {
        for (call, callee) in list_calls_of_definitions(function).collect_vec() {
            if let Some(&copy) = copies.get(&callee) {
                call.replace_all_uses_with(call.clone_with_arguments(copy, &[value]).value());
                call.erase();
            }
        }
    }
    for call in list_reads() {
        call.replace_all_uses_with(*values.get(&call.function()).unwrap_or(&value.ty().poison()));
        call.erase();
    }
    placeholder.erase();
    copies.into_iter().flat_map(|(original, copy)| [original, copy]).collect()
}

/// Erases those of `functions` that their copies have left with no caller but one another. The call
/// graph is invalid afterwards.
pub fn erase_superseded<'m>(functions: impl IntoIterator<Item = Function<'m>>) {
    let is_erasable =
        |function: &Function| function.is_local() && !function.has_kernel_convention();
    let candidates: IndexSet<_> = functions.into_iter().filter(is_erasable).collect();
    let is_used_elsewhere = |function: &Function<'m>| {
        function.remove_dead_constant_users();
        function.uses().any(|used| {
            as_direct_call(used).is_none_or(|call| !candidates.contains(&call.function()))
        })
    };
    let live =
        collect_reachable(candidates.iter().copied().filter(is_used_elsewhere), |function| {
            let callees = function.instructions().filter_map(|i| i.as_call()?.called_function());
            callees.filter(|callee| candidates.contains(callee))
        });
    let live: FxHashSet<_> = live.into_iter().collect();
    let dead = candidates.iter().filter(|f| !live.contains(f)).map(|f| **f).collect_vec();
    if let Some(first) = dead.first() {
        first.module().erase_globals(&dead);
    }
}

/// Erases a variable that copies have replaced, unless other code still names it.
pub fn erase_replaced_variable(variable: Variable) {
    // A debugger would look for the kernels' data in the original.
    variable.set_metadata(SOURCE, variable.metadata("dbg").or(variable.metadata(SOURCE)));
    variable.set_metadata("dbg", None);
    // PoCL charges a kernel for every variable called `kernel.name`, and clang's callable copy of
    // an OpenCL kernel keeps the originals alive.
    let is_spirv = Arch::from_triple(&variable.module().triple()) == Some(Arch::Spirv);
    variable.remove_dead_constant_users();
    if variable.is_declaration() && !variable.is_used() {
        variable.erase();
    } else if !variable.erase_if_dead() && is_spirv && variable.is_local() {
        variable.set_name(&format!("__source.{}", variable.name()));
    }
}
