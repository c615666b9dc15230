//! Decides which kernels have their WMMA operations replaced by per-lane accesses.
//!
//! WMMA permits only padding. Where that leaves conflicts, the kernel is lowered tentatively and
//! planned again, and stays lowered only if its arrays then get better layouts.

use itertools::Itertools;

use super::planner::KernelPlanner;
use crate::analysis::bank_conflicts::{BankConflictAnalysis, is_candidate};
use crate::analysis::call_graph::CallGraph;
use crate::analysis::matrices::get_matrix;
use crate::analysis::pointer::underlying::get_underlying_objects;
use crate::analysis::reach::Reach;
use crate::analysis::scope::KernelScope;
use crate::analysis::wmma_operations::WmmaOperations;
use crate::ir::{Function, Value};
use crate::passes::Context;
use crate::plan::banks;
use crate::records::bank_summary::is_processed;
use crate::report::bank_conflicts::Assessor;
use crate::target::Arch;
use crate::target::wmma::INTRINSIC_PREFIX;
use crate::transform::lower_wmma::TentativeLowering;

/// The fraction of an array's conflict factor that the lowering must remove.
const MIN_FACTOR_GAIN: f32 = 0.1;

/// What the pass would make of one array.
struct Prediction<'m> {
    array: Value<'m>,
    factor: f32,
    is_rewritten: bool,
}

/// Returns whether a kernel was lowered.
pub fn lower_conflicting_kernels<'m>(context: &Context<'m, '_>, arch: Arch) -> bool {
    let module = context.module;
    if !module.functions().any(|function| function.name().starts_with(INTRINSIC_PREFIX)) {
        return false;
    }
    let declared_count = module.functions().count();
    let candidates = analyse_kernels(context, arch, |analysis| {
        let kernels = analysis.graph.kernels().iter();
        kernels.filter_map(|&kernel| find_candidate(analysis, kernel)).collect_vec()
    });
    if candidates.is_empty() {
        return false;
    }
    let lower = |(kernel, operations, before)| (TentativeLowering::new(kernel, operations), before);
    let lowerings = candidates.into_iter().map(lower).collect_vec();
    let verdicts = analyse_kernels(context, arch, |analysis| {
        let judge = |(lowering, before): &(TentativeLowering<'m>, Vec<Prediction<'m>>)| {
            is_improvement(before, &predict_factors(analysis, lowering.kernel))
        };
        lowerings.iter().map(judge).collect_vec()
    });
    for ((lowering, _), &is_better) in lowerings.into_iter().zip(&verdicts) {
        if is_better {
            let kernel = lowering.kernel;
            context.report_analysis(kernel.value(), c"WmmaLowered", || {
                let name = kernel.demangled_name();
                format!("WMMA in '{name}' is replaced by mma.sync, which permits a swizzle")
            });
            lowering.commit();
        } else {
            lowering.revert();
        }
    }
    let added = module.functions().skip(declared_count).collect_vec();
    added.into_iter().filter(|function| !function.is_used()).for_each(|function| function.erase());
    verdicts.contains(&true)
}

fn analyse_kernels<'m, T>(
    context: &Context<'m, '_>,
    arch: Arch,
    inspect: impl FnOnce(&BankConflictAnalysis<'_, 'm>) -> T,
) -> T {
    let graph = CallGraph::new(context.module);
    let reach = Reach::new(context.module, &graph);
    inspect(&BankConflictAnalysis::new(context.module, arch, &graph, &reach))
}

/// The kernel, its operations, and the arrays that they access; `None` if padding suffices.
fn find_candidate<'m>(
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
) -> Option<(Function<'m>, WmmaOperations<'m>, Vec<Prediction<'m>>)> {
    if analysis.list_variables(kernel).any(is_processed) {
        return None;
    }
    let scope = KernelScope::new(analysis.graph, &[kernel]);
    let operations = WmmaOperations::find_replaceable(&scope)?;
    let mut predictions = predict_factors(analysis, kernel);
    let mut accessed = Vec::new();
    for transfer in &operations.transfers {
        let objects = get_underlying_objects(transfer.call.operand(0)).collect_vec();
        for prediction in predictions.iter_mut().filter(|p| objects.contains(&p.array)) {
            accessed.push(prediction.array);
            // With a run-time stride, the array's conflicts are unknown.
            if get_matrix(*transfer.call).is_none() {
                prediction.factor = f32::INFINITY;
            }
        }
    }
    predictions.retain(|prediction| accessed.contains(&prediction.array));
    let has_conflicts = predictions.iter().any(|p| p.factor * (1.0 - MIN_FACTOR_GAIN) > 1.0);
    has_conflicts.then_some((kernel, operations, predictions))
}

fn predict_factors<'m>(
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
) -> Vec<Prediction<'m>> {
    let arrays = analysis.list_variables(kernel).filter(|&variable| is_candidate(variable));
    let Ok(samples) = analysis.sample(kernel) else { return Vec::new() };
    let assessor = Assessor { analysis, kernel, samples: &samples };
    let scope = KernelScope::new(analysis.graph, &[kernel]);
    let measure = |array| {
        let problem = assessor.assess(array, &scope).problem;
        let conflicts = banks::get_reported_conflicts(&problem);
        let (excess, factor) = conflicts.map_or((0.0, 1.0), |conflicts| {
            (conflicts.cycles - conflicts.ideal_cycles, conflicts.factor())
        });
        (excess, Prediction { array, factor, is_rewritten: false })
    };
    let mut planner = KernelPlanner::new(analysis, kernel, &scope, &samples, &|_, _| {});
    let mut predictions: Vec<Prediction> = Vec::new();
    let mut member_factors = Vec::new();
    // As in the pass, the worst array has the first claim on spare bytes.
    for (excess, mut prediction) in
        arrays.map(|variable| measure(variable.value())).sorted_by(|a, b| b.0.total_cmp(&a.0))
    {
        let array = prediction.array;
        if excess > 0.0
            && member_factors.iter().all(|&(member, _)| member != array)
            && let Ok(choice) = planner.choose_layout(array)
        {
            let members = choice.region.members.iter();
            member_factors.extend(members.map(|&(member, _)| (member, choice.plan.factor_after)));
        }
        if let Some(&(_, factor)) = member_factors.iter().find(|&&(member, _)| member == array) {
            prediction = Prediction { array, factor, is_rewritten: true };
        }
        predictions.push(prediction);
    }
    predictions
}

/// Whether some array gains from a new layout, and the sum of the factors falls.
fn is_improvement<'m>(before: &[Prediction<'m>], after: &[Prediction<'m>]) -> bool {
    let pairs = before.iter().cartesian_product(after).filter(|(old, new)| old.array == new.array);
    let gains = |(old, new): (&Prediction, &Prediction)| {
        new.is_rewritten && new.factor < old.factor * (1.0 - MIN_FACTOR_GAIN)
    };
    pairs.clone().any(gains) && pairs.map(|(old, new)| new.factor - old.factor).sum::<f32>() < 0.0
}
