//! `kp-prepare-findings`: records what findings need of the code before it is optimised. With the
//! option `check`, it also discards the kernels that use no shared memory.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::bank_conflicts::subscripts::find_source_usage;
use crate::analysis::call_graph::CallGraph;
use crate::analysis::reach::Reach;
use crate::analysis::shared_memory::{list_local_arguments, list_shared_variables};
use crate::ir::Module;
use crate::options::Check;
use crate::passes::{Context, Hook, Outcome, Pass};
use crate::records::source_usage::SourceUsage;

pub const PASS: Pass = Pass {
    name: c"kp-prepare-findings",
    hooks: &[Hook::PipelineStart, Hook::EarlySimplification],
    run,
};

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    let Context { module, options, hook, .. } = *context;
    if context.arch.is_none() {
        return Ok(false);
    } else if hook == Hook::PipelineStart {
        return Ok(options.check != Check::Off && discard_unrelated_code(module));
    }
    let is_needed = hook == Hook::Named
        || options.check != Check::Off
        || options.needs_conflict_records()
        || module.has_remarks_enabled(c"kp-lds-banks");
    if !is_needed {
        return Ok(false);
    }
    let mut ranges = FxHashMap::default();
    let variables =
        list_shared_variables(module).filter(|&v| SourceUsage::from_variable(v).is_none());
    let usages = variables.map(|v| (v, find_source_usage(v, &mut ranges))).collect_vec();
    usages.iter().for_each(|(variable, usage)| usage.attach(*variable));
    Ok(!usages.is_empty())
}

fn discard_unrelated_code(module: Module) -> bool {
    let graph = CallGraph::new(module);
    let reach = Reach::new(module, &graph);
    let users =
        reach.kernels().filter(|(_, reached)| !reached.is_empty()).map(|(kernel, _)| kernel);
    let with_arguments =
        graph.kernels().iter().copied().filter(|&k| list_local_arguments(k).next().is_some());
    let needed = FxHashSet::from_iter(reach.descendants(users.chain(with_arguments)));
    let aliased =
        module.aliases().map(|alias| alias.aliasee().strip_casts_and_aliases()).collect_vec();
    let unrelated = graph
        .kernels()
        .iter()
        .filter(|kernel| !needed.contains(kernel) && !aliased.contains(&kernel.value()));
    let unrelated = unrelated.collect_vec();
    unrelated.iter().for_each(|kernel| kernel.delete_body());
    !unrelated.is_empty()
}
