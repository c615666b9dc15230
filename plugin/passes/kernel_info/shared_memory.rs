//! Describes each kernel's shared memory, before or after lowering.

use std::borrow::Cow;
use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::findings::{Launches, get_recorded_findings};
use crate::analysis::arguments::{Argument, Kind};
use crate::analysis::bank_conflicts::BankConflictAnalysis;
use crate::analysis::call_graph::{CallGraph, Node};
use crate::analysis::group_size::GroupSize;
use crate::analysis::kernels::get_device;
use crate::analysis::reach::{Reach, Reached};
use crate::analysis::shared_memory::{
    get_absolute_address, get_argument_layout, get_declared_size, is_dynamic,
};
use crate::ir::{Function, Opcode, Value, Variable};
use crate::options::Check;
use crate::passes::Context;
use crate::records::bank_summary::{BankSummary, is_processed};
use crate::records::members::{Member, list_members};
use crate::report::bank_conflicts::summarize_kernel;
use crate::report::findings::{Finding, MIN_CONFLICT_FACTOR, Rewrite};
use crate::report::inspection::describe_request;
use crate::report::manifest::{Occupancy, SharedMemory, SharedVariable};
use crate::target::Arch;
use crate::target::banks::{AccessKind, Banks};
use crate::target::device::Device;

/// Conflict analysis simulates the kernel, which costs far more than parsing it. In a module with
/// more kernels, the manifest has only recorded conflicts, unless the HTML report is requested too.
const MAX_ANALYZED_KERNELS: usize = 1000;

pub struct SharedMemoryReporter<'g, 'm> {
    context: Context<'m, 'g>,
    graph: &'g CallGraph<'m>,
    reach: &'g Reach<'g, 'm>,
    reached: FxHashMap<Function<'m>, &'g [Reached]>,
    /// Indexed like the variables of `reach`.
    blocks: Vec<Allocation<'m>>,
    /// The functions that can call code in another translation unit or through an unknown pointer.
    with_external_calls: FxHashSet<Node>,
    /// The functions that have, or may inline, a private array that the back end can promote.
    promoting: FxHashSet<Node>,
    conflict_analysis: Option<BankConflictAnalysis<'g, 'm>>,
}

/// A variable of the IR, which holds one or more of the source's.
struct Allocation<'m> {
    variable: Variable<'m>,
    size: u64,
    alignment: u64,
    address: Option<u64>,
    is_dynamic: bool,
    needs_analysis: bool,
    /// Each with what a pass recorded about its banks.
    members: Vec<(Member<'m>, Option<BankSummary>)>,
}

impl<'m> Allocation<'m> {
    fn new(variable: Variable<'m>) -> Self {
        let with_record = |member: Member<'m>| {
            let record = member.layout.and_then(BankSummary::from_node);
            (member, record)
        };
        Self {
            variable,
            size: variable.size(),
            alignment: variable.alignment(),
            address: get_absolute_address(variable),
            is_dynamic: is_dynamic(variable),
            needs_analysis: !is_processed(variable),
            members: list_members(variable).into_iter().map(with_record).collect(),
        }
    }
}

impl<'g, 'm> SharedMemoryReporter<'g, 'm> {
    pub fn new(
        context: Context<'m, 'g>,
        graph: &'g CallGraph<'m>,
        reach: &'g Reach<'g, 'm>,
    ) -> Self {
        let nodes = (0..graph.node_count()).map(Node::new);
        let callers = nodes.clone().filter(|&node| graph.get_opaque_call(node).is_some());
        let allocating = nodes.filter(|&node| {
            context.arch == Some(Arch::Amdgcn)
                && graph.function(node).is_some_and(has_promotable_alloca)
        });
        let should_analyze = match context.options.check {
            Check::Off => {
                context.options.html.is_some()
                    || (context.options.out.is_some()
                        && graph.kernels().len() <= MAX_ANALYZED_KERNELS)
            }
            check => check == Check::On,
        };
        let conflict_analysis =
            |arch| BankConflictAnalysis::new(context.module, arch, graph, reach);
        Self {
            context,
            graph,
            reach,
            reached: reach.kernels().collect(),
            blocks: reach.variables.iter().map(|shared| Allocation::new(shared.variable)).collect(),
            with_external_calls: graph.ancestors(callers).into_iter().collect(),
            promoting: graph.ancestors(allocating).into_iter().collect(),
            conflict_analysis: context.arch.filter(|_| should_analyze).map(conflict_analysis),
        }
    }

    /// The indices of the allocations that `kernel` reaches.
    fn find_allocations(&self, kernel: Function<'m>) -> Vec<usize> {
        match self.reached.get(&kernel) {
            Some(reached) => reached.iter().map(|reached| reached.variable).collect(),
            None if self.blocks.is_empty() => Vec::new(),
            // It is marked as a kernel, but is not yet one for the target.
            None => {
                let functions = FxHashSet::from_iter(self.reach.descendants([kernel]));
                let is_reached = |users: &[_]| users.iter().any(|user| functions.contains(user));
                self.reach.variables.iter().positions(|shared| is_reached(&shared.users)).collect()
            }
        }
    }

    pub fn describe(
        &self,
        kernel: Function<'m>,
        arguments: &[Argument<'m>],
        group_size: GroupSize,
        launches: &Launches,
    ) -> (SharedMemory<'m>, Vec<Finding>) {
        let mut memory = self.describe_memory(kernel, arguments, group_size);
        let inspect = || Some(launches.inspect(self.conflict_analysis.as_ref()?, kernel));
        let mut findings = get_recorded_findings(kernel).or_else(inspect).unwrap_or_default();
        if self.conflict_analysis.is_some() || !findings.is_empty() {
            reconcile(&mut memory.variables, &mut findings, self.context.options.check);
        }
        (memory, findings)
    }

    fn describe_memory(
        &self,
        kernel: Function<'m>,
        arguments: &[Argument<'m>],
        group_size: GroupSize,
    ) -> SharedMemory<'m> {
        let mut blocks =
            self.find_allocations(kernel).into_iter().map(|i| &self.blocks[i]).collect_vec();
        let local_pointers = (kernel.parameters().zip(arguments).enumerate())
            .filter(|(_, (_, argument))| argument.kind == Some(Kind::LocalPointer))
            .collect_vec();
        let has_unknowns = blocks.iter().any(|block| block.needs_analysis)
            || local_pointers.iter().any(|(_, (pointer, _))| pointer.is_used());
        let conflict_analysis = self
            .conflict_analysis
            .as_ref()
            .filter(|_| has_unknowns && self.context.options.check == Check::Off);
        let analyzed: FxHashMap<Value, _> = conflict_analysis
            .into_iter()
            .flat_map(|conflict_analysis| summarize_kernel(conflict_analysis, kernel))
            .collect();

        let device = self.context.arch.map(|arch| get_device(kernel, arch));
        let picture_banks = device.map(|device| device.banks);
        let picture_banks = picture_banks.filter(|_| self.context.options.html.is_some());
        let complete =
            self.graph.node(kernel).is_some_and(|node| !self.with_external_calls.contains(&node));
        let may_grow = self.graph.node(kernel).is_some_and(|node| self.promoting.contains(&node));
        let missing_reason = if kernel.has_enum_attribute("optnone") {
            "the kernel is compiled without optimisation"
        } else if self.context.arch.is_none() {
            "the module has no GPU target"
        } else if self.context.options.check == Check::Prepare {
            "the option check=prepare defers the analysis"
        } else if self.conflict_analysis.is_none() {
            "no pass recorded its conflicts, and the module has too many kernels to analyse them here"
        } else {
            "no access to it was analysed"
        };
        let stated_size = get_declared_size(kernel);
        let is_final = blocks.iter().all(|block| block.address.is_some() || block.is_dynamic)
            && (stated_size.is_some() || (blocks.is_empty() && complete));

        // Those without an address follow the rest in an order that needs little padding.
        blocks.sort_by_key(|b| (b.is_dynamic, b.address.is_none(), Reverse(b.alignment)));
        let mut size = stated_size.unwrap_or(0);
        let mut variables = Vec::with_capacity(blocks.len() + local_pointers.len());
        for block in blocks {
            let start = block.address.unwrap_or_else(|| size.next_multiple_of(block.alignment));
            size = size.max(start + block.size);
            let new_summary = analyzed.get(&block.variable).filter(|_| block.needs_analysis);
            for (member, recorded) in &block.members {
                let display_offset = start + member.offset;
                let bytes = (member.size > 0 || !block.is_dynamic).then_some(member.size);
                let summary = new_summary.or(recorded.as_ref()).ok_or(missing_reason);
                variables.push(SharedVariable {
                    file: member.source.as_ref().map(|source| source.file.clone()),
                    line: member.source.as_ref().map(|source| source.line),
                    address: (is_final || block.address.is_some()).then_some(display_offset),
                    ..describe(member.name.clone(), display_offset, bytes, summary, picture_banks)
                });
            }
        }
        for (position, (pointer, argument)) in local_pointers {
            let name = argument.name.clone().unwrap_or_else(|| format!("arg{position}").into());
            let recorded = get_argument_layout(pointer).and_then(BankSummary::from_node);
            let summary = recorded.as_ref().or(analyzed.get(&pointer)).ok_or(missing_reason);
            variables.push(describe(name, size, None, summary, picture_banks));
        }
        variables.sort_by_key(|variable| variable.display_offset);
        mark_shared_bytes(&mut variables);

        SharedMemory {
            size,
            is_final,
            complete: complete && !may_grow,
            launch_sized: variables.iter().any(|variable| variable.size.is_none()),
            limit: device.and_then(|device| device.lds_limit),
            occupancy: device.and_then(|device| compute_occupancy(device, size, group_size)),
            variables,
        }
    }
}

/// Pairs each variable with the finding of its name, and completes each from the other. A variable
/// that an earlier compile has processed has only its summary.
fn reconcile(variables: &mut [SharedVariable], findings: &mut Vec<Finding>, check: Check) {
    let keys = findings.iter().enumerate().rev();
    let mut unpaired = keys.map(|(index, finding)| (finding.array.clone(), index)).into_group_map();
    for variable in variables {
        let candidates = unpaired.get_mut(&*variable.name).filter(|indices| !indices.is_empty());
        let index = candidates.map(|indices| {
            let has_same_size = |&index: &usize| findings[index].bytes == variable.source_size;
            indices.remove(indices.iter().rposition(has_same_size).unwrap_or(indices.len() - 1))
        });
        let finding = match index {
            Some(index) => &mut findings[index],
            None => findings.push_mut(convert_summary(variable)),
        };
        if check == Check::On && index.is_some() {
            variable.not_analysed = finding.not_analysed.clone().map(Cow::Owned);
            let is_conclusive =
                |&factor: &f64| finding.not_analysed.is_none() || factor > MIN_CONFLICT_FACTOR;
            variable.conflict_factor = finding.factor.filter(is_conclusive);
            variable.source_conflict_factor = variable.conflict_factor;
        } else if variable.layout != "source" {
            finding.rewrite = Some(Rewrite {
                layout: variable.layout.to_string(),
                factor: variable.conflict_factor.unwrap_or(1.0),
                worst_request: variable.waves.as_deref().cloned(),
            });
        }
    }
}

fn convert_summary(variable: &SharedVariable) -> Finding {
    let mut finding = Finding::new(variable.name.to_string(), variable.name.to_string());
    finding.bytes = variable.source_size;
    finding.factor = variable.source_conflict_factor;
    finding.avoidable_factor = finding.factor;
    finding.not_analysed = variable.not_analysed.as_deref().map(str::to_owned);
    finding.verdict = finding.derive_verdict();
    finding
}

/// Whether AMDGPU's promote-alloca pass, which runs after the plugin, may move a private variable
/// of `function` to shared memory. It does so in kernels, and thus in what they inline.
fn has_promotable_alloca(function: Function) -> bool {
    let can_be_in_kernel =
        function.has_kernel_convention() || !function.has_enum_attribute("noinline");
    let entry_block = function.blocks().take(1);
    let mut instructions = entry_block.flat_map(|block| block.instructions());
    can_be_in_kernel
        && !function.has_enum_attribute("optnone")
        && instructions.any(|instruction| instruction.opcode() == Opcode::Alloca)
}

/// The error of `summary` is the reason why there is none. `picture_banks` is `None` if there is no
/// page to draw.
fn describe<'m>(
    name: Cow<'m, str>,
    display_offset: u64,
    size: Option<u64>,
    summary: Result<&BankSummary, &'static str>,
    picture_banks: Option<Banks>,
) -> SharedVariable<'m> {
    let not_analysed = match summary {
        Ok(summary) => summary.not_analysed.clone().map(Cow::Owned),
        Err(reason) => Some(Cow::Borrowed(reason)),
    };
    let summary = summary.ok();
    // A partial analysis can show that there is a conflict, but not that there is none.
    let is_conclusive = |&factor: &f64| not_analysed.is_none() || factor > MIN_CONFLICT_FACTOR;
    let conflict_factor = summary.map(|summary| summary.factor_after).filter(is_conclusive);
    let drawn =
        summary.filter(|summary| conflict_factor.is_some() && !summary.wave_before.is_empty());
    let changed_layout =
        summary.and_then(|summary| Some((summary.layout.clone()?, summary.source_bytes)));
    let (layout, source_size) = changed_layout.unzip();
    let waves = |(summary, banks): (&BankSummary, Banks)| {
        let &BankSummary { access_bytes: [before, after], is_read, .. } = summary;
        let kind = match (summary.is_matrix_read, is_read) {
            (true, _) => AccessKind::MatrixRead,
            (false, true) => AccessKind::Read,
            (false, false) => AccessKind::Write,
        };
        let describe = |bytes, offsets: &[Option<u32>]| {
            let lanes = (0..64).zip(offsets).filter_map(|(lane, offset)| Some((lane, (*offset)?)));
            describe_request(banks, kind, bytes, &lanes.collect_vec())
        };
        Box::new([describe(before, &summary.wave_before), describe(after, &summary.wave_after)])
    };
    SharedVariable {
        name,
        file: None,
        line: None,
        size,
        address: None,
        shares_bytes: false,
        layout: layout.map_or("source".into(), Cow::Owned),
        source_size: size.map(|size| source_size.unwrap_or(size)),
        conflict_factor,
        source_conflict_factor: summary.map(|summary| summary.factor_before).filter(is_conclusive),
        not_analysed,
        display_offset,
        waves: drawn.zip(picture_banks).map(waves),
    }
}

/// Sets `shares_bytes` on overlapping `variables`, which are sorted by `display_offset`.
fn mark_shared_bytes(variables: &mut [SharedVariable]) {
    let (mut last_ending, mut end) = (0, 0);
    for index in 0..variables.len() {
        let SharedVariable { display_offset, size: Some(size @ 1..), .. } = variables[index] else {
            continue;
        };
        if display_offset < end {
            variables[index].shares_bytes = true;
            variables[last_ending].shares_bytes = true;
        }
        if display_offset + size > end {
            (last_ending, end) = (index, display_offset + size);
        }
    }
}

fn compute_occupancy(device: Device, bytes: u64, group_size: GroupSize) -> Option<Occupancy> {
    let items = group_size.required.map(|size| size.into_iter().fold(1, u32::saturating_mul));
    let groups = |bytes| device.count_resident_groups(bytes, items.unwrap_or(1));
    let fits = device.lds_limit.is_none_or(|limit| bytes <= limit);
    Some(Occupancy {
        work_group_size: items,
        groups: if fits { groups(bytes)? } else { 0 },
        groups_without_lds: groups(0)?,
    })
}
