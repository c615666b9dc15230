//! `kp-record-findings`: attaches each kernel's findings before other passes change its arrays.

use indexmap::IndexMap;
use itertools::Itertools;

use super::launches::read_launches;
use crate::analysis::arguments::get_parameter_name;
use crate::analysis::arguments::launches::{HostLaunch, is_valid_block};
use crate::analysis::bank_conflicts::BankConflictAnalysis;
use crate::analysis::call_graph::CallGraph;
use crate::analysis::reach::Reach;
use crate::ir::{Error, Function, SourceLocation, Value};
use crate::options::{LaunchFact, Options};
use crate::passes::{Context, Hook, Outcome, Pass};
use crate::records::json::{build_json_node, parse_json_node};
use crate::report::findings::{Finding, Origin, get_base_name};
use crate::report::inspection::{AssumedLaunch, Inspector};

pub const PASS: Pass = Pass {
    name: c"kp-record-findings",
    hooks: &[Hook::OptimizerLast, Hook::FullLtoEarly, Hook::FullLtoLast, Hook::PreCodeGen],
    run,
};

pub const FINDINGS: &str = "kpasses.findings";

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    let Context { module, options, hook, .. } = *context;
    let Some(arch) = context.arch else { return Ok(false) };
    if hook != Hook::Named && !options.needs_conflict_records() {
        return Ok(false);
    }
    let graph = CallGraph::new(module);
    let reach = Reach::new(module, &graph);
    let analysis = BankConflictAnalysis::new(module, arch, &graph, &reach);
    let launches = Launches::new(options)?;
    let mut changed = false;
    for &kernel in graph.kernels().iter().filter(|kernel| kernel.metadata(FINDINGS).is_none()) {
        let findings = launches.inspect(&analysis, kernel);
        changed |= !findings.is_empty();
        kernel.set_metadata(
            FINDINGS,
            (!findings.is_empty()).then(|| build_json_node(module, &findings)),
        );
    }
    Ok(changed)
}

pub fn get_recorded_findings(kernel: Function) -> Option<Vec<Finding>> {
    parse_json_node(kernel.metadata(FINDINGS)?)
}

/// What the options and the host code say about launches.
pub struct Launches<'o> {
    options: &'o Options,
    by_kernel: IndexMap<String, Vec<HostLaunch>>,
}

impl<'o> Launches<'o> {
    pub fn new<'m>(options: &'o Options) -> Result<Self, Error<'m>> {
        let launches = options.launches.as_deref().map(read_launches).transpose();
        let mut by_kernel: IndexMap<_, Vec<_>> = IndexMap::new();
        for launch in launches.map_err(Error::new)?.unwrap_or_default() {
            by_kernel.entry(launch.kernel.clone()).or_default().push(launch);
        }
        Ok(Self { options, by_kernel })
    }

    pub fn inspect<'m>(
        &self,
        analysis: &BankConflictAnalysis<'_, 'm>,
        kernel: Function<'m>,
    ) -> Vec<Finding> {
        let arrays = Inspector::list_arrays(analysis, kernel);
        if arrays.is_empty() {
            return Vec::new();
        }
        let inspector = Inspector::new(analysis, kernel, &self.list_assumed(kernel));
        arrays.into_iter().map(|array| inspector.inspect(array)).collect()
    }

    /// The launches, with the options applied. One of unknown size borrows that of another.
    fn list_assumed(&self, kernel: Function) -> Vec<AssumedLaunch> {
        // A kernel with internal linkage gets a suffix in relocatable device code.
        let name = kernel.name();
        let symbol = name.split("__intern__").flat_map(|part| part.split(".intern.")).next();
        let found = symbol.and_then(|symbol| self.by_kernel.get(symbol)).into_iter().flatten();
        let mut launches = found.map(|launch| convert_launch(launch, kernel)).collect_vec();
        if let Some((block, _)) = launches.iter().find_map(|launch| launch.block) {
            // A launch of which nothing is known adds nothing to the others.
            launches.retain(|launch| {
                launch.block.is_some() || launch.arguments.iter().any(Option::is_some)
            });
            launches.sort_by_key(|launch| launch.block.is_none());
            for launch in &mut launches {
                launch.block.get_or_insert((block, Origin::Guessed));
            }
        } else if launches.is_empty() {
            launches.push(AssumedLaunch::default());
        }
        let demangled = kernel.demangled_name();
        let base_name = get_base_name(&demangled);
        let is_named = |given: &String| {
            [&*name, &demangled, &base_name].contains(&&**given)
                || base_name.ends_with(&format!("::{given}"))
        };
        // An assumption that names the kernel overrides one that does not.
        let assumptions =
            self.options.assumptions.iter().filter(|a| a.kernel.as_ref().is_none_or(is_named));
        for assumption in assumptions.sorted_by_key(|assumption| assumption.kernel.is_some()) {
            launches.iter_mut().for_each(|launch| apply_fact(launch, &assumption.fact, kernel));
        }
        launches
    }
}

fn convert_launch(launch: &HostLaunch, kernel: Function) -> AssumedLaunch {
    // The host's ABI may split a struct, so operands match parameters only outside the structs.
    let parameters = kernel.parameters().collect_vec();
    let is_struct = |index: &usize| {
        let ty = parameters[*index].ty();
        kernel.parameter_by_value_type(*index as u32).is_some() || !ty.parts().is_empty()
    };
    let structs = (0..parameters.len()).filter(is_struct).collect_vec();
    let get_value = |(index, parameter): (usize, &Value)| {
        let position = match (structs.first(), structs.last()) {
            (Some(&first), Some(&last)) if index >= first => (index + launch.arguments.len())
                .checked_sub(parameters.len())
                .filter(|_| index > last)?,
            _ => index,
        };
        let (value, bits) = launch.arguments.get(position).copied()??;
        (parameter.ty().integer_bits() == Some(bits)).then_some((value, Origin::Launch))
    };
    AssumedLaunch {
        block: launch
            .block
            .filter(|&block| is_valid_block(block))
            .map(|block| (block, Origin::Launch)),
        arguments: parameters.iter().enumerate().map(get_value).collect(),
        is_one_dimensional: launch.is_one_dimensional,
        dynamic_bytes: launch.dynamic_bytes,
        location: launch.location.clone().map(|(path, line, column)| SourceLocation {
            path,
            line,
            column,
        }),
    }
}

fn apply_fact(launch: &mut AssumedLaunch, fact: &LaunchFact, kernel: Function) {
    match *fact {
        LaunchFact::Block(block) => launch.block = Some((block, Origin::Option)),
        LaunchFact::DynamicBytes(bytes) => launch.dynamic_bytes = Some(bytes.into()),
        LaunchFact::Argument { ref name, value } => {
            launch.arguments.resize(kernel.parameters().count(), None);
            for (index, parameter) in kernel.parameters().enumerate() {
                if let Some(bits @ ..=64) = parameter.ty().integer_bits()
                    && [get_parameter_name(kernel, index), format!("arg{index}")].contains(name)
                {
                    launch.arguments[index] =
                        Some((value << (64 - bits) >> (64 - bits), Origin::Option));
                }
            }
        }
    }
}
