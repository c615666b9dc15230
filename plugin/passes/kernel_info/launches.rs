//! `kp-find-launches`: writes the launches of a host module, for findings about its kernels.
//!
//! The optimiser folds `dim3` variables, templates and constants. To make that cheap, the pass first
//! discards all code that no launch needs, so the compile's own output is useless.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::analysis::arguments::launches::{
    HostLaunch, get_stub_kernel, list_configuration_functions, list_launches,
};
use crate::analysis::call_graph::{CallGraph, is_address_taken};
use crate::ir::{Error, Function, Linkage, Module};
use crate::passes::{Context, Hook, Outcome, Pass};
use crate::report::output::Job;
use crate::support::graph::collect_reachable;

pub const PASS: Pass =
    Pass { name: c"kp-find-launches", hooks: &[Hook::PipelineStart, Hook::OptimizerEarly], run };

/// A larger function is not a constructor, an accessor or a helper such as `ceil_div`.
const MAX_HELPER_INSTRUCTIONS: usize = 200;

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    let (module, path) = (context.module, context.options.launches_out.as_deref());
    let Some(path) = path.filter(|_| context.arch.is_none()) else { return Ok(false) };
    if context.hook == Hook::PipelineStart {
        keep_launching_code(module);
        return Ok(true);
    }
    let json = serde_json::to_vec(&list_launches(module)).map_err(|e| Error::new(e.to_string()))?;
    Job::new(&module.source_path(), "host", ()).write(path, "json", &json).map_err(Error::new)?;
    Ok(false)
}

pub fn read_launches(path: &Path) -> Result<Vec<HostLaunch>, String> {
    let parse = |bytes: Vec<u8>| Ok(serde_json::from_slice(&bytes)?);
    let launches = fs::read(path).and_then(parse);
    launches.map_err(|cause| format!("cannot read the launches '{}': {cause}", path.display()))
}

/// Keeps the bodies of the functions that launch, of their callers, and of small helpers of those.
fn keep_launching_code(module: Module) {
    let graph = CallGraph::new(module);
    let configurations = list_configuration_functions(module).filter_map(|f| graph.node(f));
    let launching = collect_reachable(configurations, |node| {
        graph.callers(node).filter(|&caller| graph.function(caller).is_some())
    });
    let is_helper = |function: Function| {
        get_stub_kernel(function).is_none()
            && function.instructions().nth(MAX_HELPER_INSTRUCTIONS).is_none()
    };
    let needed = collect_reachable(launching.iter().copied(), |node| {
        graph.callees(node).filter(|&callee| graph.function(callee).is_some_and(is_helper))
    });
    let needed: FxHashSet<_> = needed.into_iter().filter_map(|node| graph.function(node)).collect();
    let launching = launching.into_iter().filter_map(|node| graph.function(node));
    let has_caller = |function: &Function| function.is_used() && !is_address_taken(*function);
    let (called, roots): (Vec<_>, Vec<_>) =
        launching.filter(|function| !function.is_declaration()).partition(has_caller);

    module.aliases().collect_vec().into_iter().for_each(|alias| alias.replace_with_aliasee());
    for function in module.functions().filter(|f| !f.is_declaration() && !needed.contains(f)) {
        function.delete_body();
    }
    // Constants propagate only into a function whose callers are all known.
    called.into_iter().for_each(|function| function.internalize());
    roots
        .into_iter()
        .filter(|root| root.is_local())
        .for_each(|root| root.set_linkage(Linkage::External));
}
