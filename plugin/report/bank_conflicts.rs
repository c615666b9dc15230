//! What is reported of an array's conflicts as the code stands, whether or not it can be rewritten.

use itertools::Itertools;

use super::findings::round;
use crate::analysis::bank_conflicts::coverage::{NotAnalysed, find_gap};
use crate::analysis::bank_conflicts::sites::AccessSites;
use crate::analysis::bank_conflicts::{BankConflictAnalysis, is_candidate, list_declared_strides};
use crate::analysis::kernels::get_device;
use crate::analysis::regions::Region;
use crate::analysis::scope::KernelScope;
use crate::analysis::shared_memory::{is_dynamic, list_local_arguments};
use crate::analysis::simt_interpreter::Samples;
use crate::ir::{Function, Instruction, Value, Variable};
use crate::plan::banks::{self, Conflicts, Plan, Problem};
use crate::records::bank_summary::{BankSummary, is_processed};
use crate::target::Arch;
use crate::target::banks::{AccessKind, MAX_ACCESS_BYTES};

/// One array of one kernel as a problem with no limit on growth.
pub struct Assessment<'m> {
    pub problem: Problem,
    /// For each site.
    pub instructions: Vec<Instruction<'m>>,
    /// Whether the sites come from flows, and not from samples alone.
    pub has_offsets: bool,
}

pub struct Assessor<'a, 'm> {
    pub analysis: &'a BankConflictAnalysis<'a, 'm>,
    pub kernel: Function<'m>,
    pub samples: &'a Samples<'m>,
}

impl<'m> Assessment<'m> {
    pub fn get_worst_access(&self, conflicts: &Conflicts) -> Instruction<'m> {
        self.instructions[conflicts.worst.site]
    }
}

impl<'m> Assessor<'_, 'm> {
    /// Proves nothing about offsets, so no accesses merge. That is cheap, and finds every conflict
    /// that [`Self::assess`] does.
    pub fn assess_unmerged(&self, array: Value<'m>) -> Assessment<'m> {
        self.build_assessment(array, None)
    }

    pub fn assess(&self, array: Value<'m>, scope: &KernelScope<'_, 'm>) -> Assessment<'m> {
        let unmerged = self.assess_unmerged(array);
        if banks::count_conflicts(&unmerged.problem).is_some_and(|c| c.factor() > 1.0)
            && let Some(region) = Region::from_array(array, scope)
        {
            return self.build_assessment(array, Some(AccessSites::from_region(&region, None)));
        }
        unmerged
    }

    pub fn find_gap(
        &self,
        array: Value<'m>,
        scope: &KernelScope<'_, 'm>,
    ) -> Option<NotAnalysed<'m>> {
        find_gap(
            array,
            self.samples.get_for_array(array),
            scope,
            self.analysis.get_hidden_accesses(),
        )
    }

    fn build_assessment(&self, array: Value<'m>, sites: Option<AccessSites<'m>>) -> Assessment<'m> {
        let (has_offsets, mut sites) = (sites.is_some(), sites.unwrap_or_default());
        let requests = sites.list_requests(self.samples.get_for_array(array), 0);
        let offsets = requests.iter().flat_map(|request| &request.lanes).map(|&(_, offset)| offset);
        let variable =
            array.as_variable().filter(|&variable| is_candidate(variable) && !is_dynamic(variable));
        let problem = Problem {
            banks: get_device(self.kernel, self.analysis.arch).banks,
            bytes: match variable {
                Some(variable) => variable.size() as u32,
                None => offsets.max().unwrap_or(0) + MAX_ACCESS_BYTES,
            },
            is_dynamic: false,
            pitch_count: 0,
            is_pitch_guarded: false,
            launches: Vec::new(),
            byte_limit: u32::MAX,
            alignment_limit: MAX_ACCESS_BYTES,
            needs_stated_alignment: self.analysis.arch != Arch::Spirv,
            registers: None,
            declared_strides: variable.into_iter().flat_map(list_declared_strides).collect(),
            sites: sites.sites,
            requests,
        };
        let instructions = sites.accesses.iter().map(|access| access.instruction).collect();
        Assessment { problem, instructions, has_offsets }
    }
}

/// `None` if no access was sampled.
pub fn summarize(problem: &Problem, plan: Option<&Plan>) -> Option<BankSummary> {
    let conflicts = banks::get_reported_conflicts(problem)?;
    let mut wave_before = vec![None; problem.banks.wave_size as usize];
    for &(lane, offset) in &conflicts.worst.lanes {
        wave_before[usize::from(lane)] = Some(offset);
    }
    let launch = problem.launches.get(conflicts.worst.scenario);
    let layout = plan
        .map(|plan| launch.map_or(plan.layout.clone(), |&launch| plan.layout.instantiate(launch)));
    let map_offset = |offset| layout.as_ref().map_or(offset, |layout| layout.map_offset(offset));
    let accesses = plan.and_then(|plan| banks::vectorize(&problem.sites, plan.layout.granule));
    let worst = accesses.into_iter().flatten().find(|a| a.sites.contains(&conflicts.worst.site));
    let (site, bytes_before) = (&problem.sites[conflicts.worst.site], conflicts.worst_access_bytes);
    Some(BankSummary {
        layout: plan.map(|plan| plan.layout.to_string()),
        source_bytes: if problem.is_dynamic { 0 } else { problem.bytes.into() },
        factor_before: round(conflicts.factor()),
        factor_after: round(plan.map_or(conflicts.factor(), |plan| plan.factor_after)),
        access_bytes: [bytes_before, worst.map_or(bytes_before, |access| access.bytes)],
        is_read: !site.writes(),
        is_matrix_read: site.kind == AccessKind::MatrixRead,
        wave_after: wave_before.iter().map(|offset| offset.map(map_offset)).collect(),
        wave_before,
        not_analysed: None,
    })
}

/// The summary of each array that the kernel may access.
pub fn summarize_kernel<'m>(
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
) -> Vec<(Value<'m>, BankSummary)> {
    let variables = analysis.list_variables(kernel).map(|variable| variable.value());
    let arrays = variables.chain(list_local_arguments(kernel));
    let summarize_unanalysed = |array: Value<'m>, reason: String| {
        (array, BankSummary::from_unanalysed(array.as_variable().map_or(0, Variable::size), reason))
    };
    let samples = match analysis.sample(kernel) {
        Ok(samples) => samples,
        Err(reason) => {
            return arrays.map(|a| summarize_unanalysed(a, reason.to_string())).collect();
        }
    };
    let assessor = Assessor { analysis, kernel, samples: &samples };
    let scope = KernelScope::new(analysis.graph, &[kernel]);
    let summarize_array = |array: Value<'m>| {
        let not_analysed = assessor.find_gap(array, &scope).map(|reason| reason.to_string());
        match summarize(&assessor.assess(array, &scope).problem, None) {
            Some(summary) => Some((array, BankSummary { not_analysed, ..summary })),
            None => Some(summarize_unanalysed(array, not_analysed?)),
        }
    };
    arrays.chain(samples.arrays.keys().copied()).unique().filter_map(summarize_array).collect()
}

/// Like [`summarize_kernel`], but empty if every variable already carries its summaries.
pub fn summarize_unprocessed_kernel<'m>(
    analysis: &BankConflictAnalysis<'_, 'm>,
    kernel: Function<'m>,
) -> Vec<(Value<'m>, BankSummary)> {
    if analysis.list_variables(kernel).all(is_processed) {
        return Vec::new();
    }
    summarize_kernel(analysis, kernel)
}
