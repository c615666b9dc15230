//! `kp-lds-banks`: changes the layout of shared arrays so that their accesses stop conflicting.
//!
//! Every kernel is analysed, planned and verified before any IR changes. Kernels with the same
//! layouts then share their copies of the arrays.

mod planner;
mod remarks;
mod wmma;

use std::cell::{LazyCell, RefCell};

use indexmap::IndexMap;
use itertools::Itertools;

use self::planner::{Choice, KernelPlanner};
use self::remarks::Remarks;
use super::{Context, Hook, Outcome, Pass};
use crate::analysis::bank_conflicts::{BankConflictAnalysis, is_candidate};
use crate::analysis::call_graph::CallGraph;
use crate::analysis::reach::Reach;
use crate::analysis::regions::{Region, can_read_launch};
use crate::analysis::scope::KernelScope;
use crate::analysis::shared_memory::{
    get_argument_layout, list_local_arguments, list_shared_variables,
};
use crate::ir::{Error, Function, Value};
use crate::plan::banks::{self, Problem};
use crate::records::bank_summary::{ConflictRecords, is_processed};
use crate::records::members::get_source_name;
use crate::report::bank_conflicts::{Assessor, summarize_unprocessed_kernel};
use crate::report::output::Job;
use crate::target::Arch;
use crate::transform::clone::{erase_replaced_variable, erase_superseded};
use crate::transform::relayout::{KernelRewrite, RegionRewrite, apply_rewrite};

pub const PASS: Pass = Pass {
    name: c"kp-lds-banks",
    hooks: &[Hook::OptimizerLast, Hook::FullLtoEarly, Hook::FullLtoLast],
    run,
};

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    let Context { module, options, hook, .. } = *context;
    let Some(arch) = context.arch else { return Ok(false) };
    // Recording conflicts here saves `kp-record-conflicts` from sampling each kernel again.
    let records_conflicts = hook != Hook::Named && options.needs_conflict_records();
    let has_work = || {
        records_conflicts
            || context.has_remarks_enabled()
            || list_shared_variables(module).any(is_candidate)
            || module.functions().any(|function| has_rewritable_arguments(function, arch))
    };
    if !options.banks || !has_work() {
        return Ok(false);
    }
    let has_lowered = wmma::lower_conflicting_kernels(context, arch);
    let graph = CallGraph::new(module);
    let reach = Reach::new(module, &graph);
    let analysis = BankConflictAnalysis::new(module, arch, &graph, &reach);

    let (mut records, mut rewrites) = (ConflictRecords::default(), Vec::new());
    for &kernel in graph.kernels() {
        let rewrite = plan_kernel(context, &analysis, kernel)?;
        if records_conflicts {
            let rewritten = || rewrite.regions.iter().flat_map(RegionRewrite::list_arrays);
            let summaries = summarize_unprocessed_kernel(&analysis, kernel).into_iter();
            records.add(summaries.filter(|(array, _)| !rewritten().contains(array)));
        }
        if !rewrite.regions.is_empty() {
            rewrites.push(rewrite);
        }
    }
    let changed = records.attach() || has_lowered || !rewrites.is_empty();
    apply_rewrites(&merge_equal_rewrites(rewrites), &graph, arch);
    Ok(changed)
}

/// The arrays to plan or to remark on.
fn list_arrays<'m>(
    context: &Context<'m, '_>,
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
) -> Vec<Value<'m>> {
    // An array that was left beside a rewritten one stays left, so a second run changes nothing.
    if analysis.list_variables(kernel).any(is_processed)
        || list_local_arguments(kernel).any(|argument| get_argument_layout(argument).is_some())
    {
        return Vec::new();
    }
    let variables = analysis.list_variables(kernel).filter(|&variable| is_candidate(variable));
    let mut arrays = variables.map(|variable| variable.value()).collect_vec();
    if context.has_remarks_enabled() || has_rewritable_arguments(kernel, analysis.arch) {
        arrays.extend(list_local_arguments(kernel));
    }
    arrays
}

fn has_rewritable_arguments(function: Function, arch: Arch) -> bool {
    function.has_kernel_convention()
        && list_local_arguments(function).next().is_some()
        && can_read_launch(function, arch)
}

/// Also remarks on every array.
fn plan_kernel<'m>(
    context: &Context<'m, '_>,
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
) -> Result<KernelRewrite<'m>, Error<'m>> {
    let mut rewrite = KernelRewrite { kernels: vec![kernel], regions: Vec::new(), guard: None };
    let (arrays, remarks) = (list_arrays(context, analysis, kernel), Remarks { context, kernel });
    if arrays.is_empty() {
        return Ok(rewrite);
    }
    let samples = match analysis.sample(kernel) {
        Ok(samples) => samples,
        Err(reason) => {
            arrays.into_iter().for_each(|array| remarks.report_not_analysed(array, reason));
            return Ok(rewrite);
        }
    };
    let assessor = Assessor { analysis, kernel, samples: &samples };
    let scope = LazyCell::new(|| KernelScope::new(analysis.graph, &[kernel]));
    let (mut conflicted, mut others) = (Vec::new(), Vec::new());
    for array in arrays {
        let assessment = assessor.assess_unmerged(array);
        match banks::count_conflicts(&assessment.problem) {
            Some(conflicts) if conflicts.is_significant() => {
                let excess_cycles = conflicts.cycles - conflicts.ideal_cycles;
                conflicted.push((excess_cycles, array, assessment.get_worst_access(&conflicts)));
            }
            _ if context.has_remarks_enabled() => others.push(array),
            _ => {}
        }
    }
    // An array with no conflict of its own may be rewritten with another.
    let report_others = |regions: &[RegionRewrite<'m>]| {
        let rewritten = regions.iter().flat_map(RegionRewrite::list_arrays);
        for &array in others.iter().filter(|&array| !rewritten.clone().contains(array)) {
            remarks.report_kept(&assessor, &scope, array, None);
        }
    };
    if conflicted.is_empty() {
        report_others(&[]);
        return Ok(rewrite);
    }

    let dump_error = RefCell::new(None);
    let observe = |region: &Region<'m>, problem: &Problem| {
        if let Err(error) = dump_problem(context, kernel, region, problem) {
            dump_error.replace(Some(error));
        }
    };
    let mut planner = KernelPlanner::new(analysis, kernel, &scope, &samples, &observe);
    // The worst array has the first claim on spare bytes.
    conflicted.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut choices: Vec<(Choice, _, _)> = Vec::new();
    for (_, array, worst_access) in conflicted {
        if choices.iter().flat_map(|(choice, ..)| &choice.region.members).all(|m| m.0 != array) {
            match planner.choose_layout(array) {
                Ok(choice) => choices.push((choice, array, worst_access)),
                Err(reason) => remarks.report_kept(&assessor, &scope, array, Some(reason)),
            }
        }
    }
    // A rejected region may be the one that needed the guard, so the others are planned again.
    while rewrite.regions.len() < choices.len() {
        let is_versioned = choices.iter().any(|(choice, ..)| choice.needs_guard);
        rewrite.guard = if is_versioned { planner.get_guard().cloned() } else { None };
        let index = rewrite.regions.len();
        match planner.plan_rewrite(&choices[index].0, is_versioned) {
            Ok(region) => rewrite.regions.push(region),
            Err(reason) => {
                remarks.report_kept(&assessor, &scope, choices.remove(index).1, Some(reason));
                rewrite.regions.clear();
            }
        }
    }
    for (region, (.., worst_access)) in rewrite.regions.iter().zip(choices) {
        remarks.report_rewrite(worst_access, region, rewrite.guard.as_ref());
    }
    report_others(&rewrite.regions);
    dump_error.take().map_or(Ok(rewrite), Err)
}

fn dump_problem<'m>(
    context: &Context<'m, '_>,
    kernel: Function<'m>,
    region: &Region<'m>,
    problem: &Problem,
) -> Result<(), Error<'m>> {
    let Some(directory) = &context.options.dump_problems else { return Ok(()) };
    let (json, arrays) =
        (problem.to_json(), region.list_variables().map(get_source_name).join("_"));
    let job = Job::new(&kernel.name(), &arrays, &json);
    job.write(&directory.join(""), "json", json.as_bytes()).map_err(Error::new)
}

fn merge_equal_rewrites(rewrites: Vec<KernelRewrite<'_>>) -> Vec<KernelRewrite<'_>> {
    let mut merged: IndexMap<_, KernelRewrite> = IndexMap::new();
    for rewrite in rewrites {
        let layouts = rewrite.regions.iter().map(|r| (r.members.clone(), r.layout.clone()));
        // A guard or a pitch is one kernel's own.
        let is_unique =
            rewrite.guard.is_some() || rewrite.regions.iter().any(|r| r.layout.needs_pitch());
        let key = (layouts.collect_vec(), is_unique.then_some(rewrite.kernels[0]));
        let Some(first) = merged.get_mut(&key) else {
            merged.insert(key, rewrite);
            continue;
        };
        first.kernels.extend(rewrite.kernels);
        for (region, other) in first.regions.iter_mut().zip(rewrite.regions) {
            region.bodies.extend(other.bodies);
        }
    }
    merged.into_values().collect()
}

fn apply_rewrites<'m>(rewrites: &[KernelRewrite<'m>], graph: &CallGraph<'m>, arch: Arch) {
    let (mut superseded, mut variables) = (Vec::new(), Vec::new());
    for rewrite in rewrites {
        variables.extend(apply_rewrite(rewrite, graph, arch, &mut superseded));
    }
    erase_superseded(superseded);
    let regions = rewrites.iter().flat_map(|rewrite| &rewrite.regions);
    let names = regions.clone().filter_map(format_name).collect_vec();
    regions.flat_map(RegionRewrite::list_variables).unique().for_each(erase_replaced_variable);
    for (number, (variable, name)) in variables.into_iter().zip(names).enumerate() {
        // On NVPTX, LLVM would add its own number without a dot, as if the source had spelt it. An
        // external symbol cannot have a dot there, and links with others of its name and alignment.
        let (name, separator) = if variable.is_local() {
            (name, '.')
        } else {
            let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            (format!("{name}_swizzled{}", variable.alignment()), '_')
        };
        let is_taken = variable.module().variable(&name).is_some();
        variable.set_name(&if is_taken { format!("{name}{separator}{number}") } else { name });
    }
}

/// `None` for a `local` argument.
fn format_name(region: &RegionRewrite) -> Option<String> {
    let mut variables = region.list_variables();
    let first = variables.next()?.name().into_owned();
    Some([first].into_iter().chain(variables.map(get_source_name)).join("_and_"))
}
