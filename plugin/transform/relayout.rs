//! Gives kernels their own copies of regions, and sends every access to a copy through its layout.
//!
//! A function that receives a pointer into a region gets a clone that also receives the region's
//! start, the pointer's offset, and what only the kernel can compute. Naming the region there instead would tie it to the kernel's id
//! on AMDGPU.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::body_map::{BodyMap, Snapshot};
use super::clone::{pass_from_kernel, replace_variables};
use super::expand_memory_intrinsics::expand_block_operation;
use super::launch_inputs::{allow_input_reads, build_argument_size, build_pitch};
use super::permute_lanes::permute_lanes;
use super::remap_accesses::{BodyEnvironment, BodyRewriter, get_invalidated_attributes};
use super::version_kernel::version_kernel;
use crate::analysis::bank_conflicts::body::BodyAccesses;
use crate::analysis::bank_conflicts::sites::ValueId;
use crate::analysis::call_graph::CallGraph;
use crate::analysis::call_sites::as_direct_call;
use crate::analysis::entry_guard::EntryGuard;
use crate::analysis::loops::Loops;
use crate::analysis::pitches::Pitch;
use crate::analysis::pointer::flow::{CallContext, Flow};
use crate::analysis::pointer::uses::Access;
use crate::analysis::scope::KernelScope;
use crate::analysis::shared_memory::{list_naming_functions, locate_layout_record};
use crate::ir::{Builder, Call, Function, Instruction, Module, Opcode, Value, Variable};
use crate::plan::banks::{AccessPlan, Layout};
use crate::records::bank_summary::BankSummary;
use crate::records::members::{LAYOUT, MEMBERS, MemberRecords, SOURCE, build_member_list};
use crate::support::graph::collect_reachable;
use crate::target::{Arch, SHARED_SPACE};

/// The verified rewrite of one region.
pub struct RegionRewrite<'m> {
    /// Shared variables or a `local` argument, each with its offset.
    pub members: Vec<(Value<'m>, u64)>,
    pub is_dynamic: bool,
    pub layout: Layout,
    /// Empty unless the layout depends on them.
    pub pitches: Vec<Pitch<'m>>,
    pub summary: BankSummary,
    /// Whether only the guarded version of the kernel uses the layout.
    pub needs_guard: bool,
    /// By context, and whether the body is the guarded version of the kernel.
    pub bodies: FxHashMap<(CallContext<'m>, bool), (BodyAccesses<'m>, AccessPlan)>,
}

/// Kernels whose regions get the same layouts.
pub struct KernelRewrite<'m> {
    pub kernels: Vec<Function<'m>>,
    pub regions: Vec<RegionRewrite<'m>>,
    /// With a guard or a pitch, there is only one kernel.
    pub guard: Option<EntryGuard<'m>>,
}

/// Returns the new variable of each region that is not a `local` argument. Adds to `superseded` the functions that clones may
/// have left without a caller.
pub fn apply_rewrite<'m>(
    rewrite: &KernelRewrite<'m>,
    graph: &CallGraph<'m>,
    arch: Arch,
    superseded: &mut Vec<Function<'m>>,
) -> Vec<Variable<'m>> {
    let KernelRewrite { kernels, regions, guard } = rewrite;
    let contexts = regions.iter().flat_map(|region| region.bodies.keys());
    let sources = contexts.map(|(context, _)| context.function).unique();
    let snapshots = sources.map(|source| (source, Snapshot::from_function(source))).collect_vec();

    let variables = regions.iter().map(create_variable).collect_vec();
    let replacements = regions.iter().zip(&variables).flat_map(|(region, &variable)| {
        region.members.iter().filter_map(move |&(member, start)| {
            Some((member.as_variable()?, variable?.constant_offset(start)))
        })
    });
    let versions =
        replace_variables(&KernelScope::new(graph, kernels), &replacements.collect_vec());
    superseded.extend(versions.iter().flat_map(|(&original, &copy)| [original, copy]));
    let mut maps = FxHashMap::default();
    for (source, snapshot) in snapshots {
        let version = *versions.get(&source).unwrap_or(&source);
        let copies = snapshot.pair_with(&Snapshot::from_function(version));
        maps.insert(version, vec![BodyMap::new(source, copies)]);
    }

    let module = kernels[0].module();
    // Everything that is computed once for a kernel comes before this.
    let start = kernels[0].blocks().next().expect("a body").insertion_point();
    let build_region_pitch = |region: &RegionRewrite<'m>| {
        region.layout.needs_pitch().then(|| KernelPitch {
            kernel: kernels[0],
            value: build_pitch(&Builder::before(start), module, &region.pitches),
            placeholder: module.declare_function("", module.integer_type(32).function_of(&[])),
        })
    };
    let pitches = regions.iter().map(build_region_pitch).collect_vec();
    let reads_launch = regions.iter().zip(&variables).any(|(region, variable)| {
        (region.is_dynamic && variable.is_some()) || region.layout.needs_pitch()
    });

    let fallback = guard.as_ref().map(|guard| {
        let guarded = regions.iter().zip(&variables).filter(|(region, _)| region.needs_guard);
        let fallback = version_kernel(start, guard, &guarded.filter_map(|(_, &v)| v).collect_vec());
        let bodies = maps.get_mut(&kernels[0]).expect("the kernel accesses a guarded region");
        bodies.push(bodies[0].follow_copy(&fallback.copies));
        bodies[0].is_guarded = true;
        fallback
    });
    let kernels = kernels.iter().copied().collect();
    if reads_launch {
        versions.values().for_each(|&version| allow_input_reads(version, arch));
    }
    for ((region, &variable), &pitch) in regions.iter().zip(&variables).zip(&pitches) {
        let base = variable.map_or(region.members[0].0, |variable| variable.value());
        if let Some((kernel, kind)) = locate_layout_record(base) {
            kernel.set_metadata(&kind, Some(region.summary.to_node(kernel.module())));
        }
        let mut rewriter = RegionRewriter { region, base, module, arch, pitch, maps: &mut maps };
        let versions = rewriter.rewrite(&kernels);
        if reads_launch {
            versions.values().for_each(|&version| allow_input_reads(version, arch));
        }
        superseded.extend(versions.iter().flat_map(|(original, copy)| [original.function, *copy]));
    }
    if let Some(fallback) = fallback {
        fallback.finish();
    }
    for KernelPitch { kernel, value, placeholder } in pitches.into_iter().flatten() {
        superseded.extend(pass_from_kernel(kernel, placeholder, value));
    }
    variables.into_iter().flatten().collect()
}

/// `None` for a `local` argument, which is rewritten in place.
fn create_variable<'m>(region: &RegionRewrite<'m>) -> Option<Variable<'m>> {
    let first = region.list_variables().next()?;
    let module = first.module();
    let variable = if region.is_dynamic {
        module.declare_variable("", module.integer_type(8).array_of(0), SHARED_SPACE)
    } else {
        let contents = module.integer_type(8).array_of(region.layout.bytes.into()).undef();
        module.add_variable("", contents, SHARED_SPACE)
    };
    variable.move_before(first);
    let alignments = region.list_variables().map(Variable::alignment);
    variable.set_alignment(alignments.fold(region.layout.granule.into(), u64::max));
    let summary = region.summary.to_node(module);
    variable.set_metadata(LAYOUT, Some(summary));
    if region.is_dynamic {
        // Its symbol is external, so it cannot take a member's name.
        let records =
            region.list_variables().map(|member| MemberRecords::with_layout(member, summary));
        let records = records.collect_vec();
        variable
            .set_metadata(MEMBERS, Some(build_member_list(module, records.iter().map(|r| (0, r)))));
    }
    variable.set_metadata(SOURCE, first.metadata("dbg").or(first.metadata(SOURCE)));
    Some(variable)
}

/// A region's pitch, as its kernel computes it.
#[derive(Clone, Copy)]
struct KernelPitch<'m> {
    kernel: Function<'m>,
    value: Value<'m>,
    /// Until all regions are rewritten, a helper that names the region calls this for the value.
    placeholder: Function<'m>,
}

/// For each context, the function that is rewritten for it.
type Versions<'m> = IndexMap<CallContext<'m>, Function<'m>>;

struct RegionRewriter<'a, 'm> {
    region: &'a RegionRewrite<'m>,
    /// The region's new variable, or its `local` argument.
    base: Value<'m>,
    module: Module<'m>,
    arch: Arch,
    /// `None` unless the layout needs it.
    pitch: Option<KernelPitch<'m>>,
    /// The bodies of each function: one, or the two versions of a kernel.
    maps: &'a mut FxHashMap<Function<'m>, Vec<BodyMap<'m>>>,
}

impl<'m> RegionRewrite<'m> {
    pub fn list_arrays(&self) -> impl Iterator<Item = Value<'m>> + Clone {
        self.members.iter().map(|&(member, _)| member)
    }

    pub fn list_variables(&self) -> impl Iterator<Item = Variable<'m>> {
        self.list_arrays().filter_map(Value::as_variable)
    }

    fn find_plan(
        &self,
        map: &BodyMap<'m>,
        context: &CallContext<'m>,
    ) -> Option<&(BodyAccesses<'m>, AccessPlan)> {
        let source = CallContext { function: map.source, parameters: context.parameters.clone() };
        self.bodies.get(&(source, map.is_guarded))
    }
}

fn get_context<'m>(call: Call<'m>, parameters: &[u32]) -> CallContext<'m> {
    let function = call.called_function().expect("a direct call");
    CallContext { function, parameters: parameters.into() }
}

impl<'m> RegionRewriter<'_, 'm> {
    fn rewrite(&mut self, kernels: &FxHashSet<Function<'m>>) -> Versions<'m> {
        let versions = self.create_versions(kernels);
        for (context, &function) in &versions {
            let context = CallContext { function, parameters: context.parameters.clone() };
            self.expand_block_operations(&context);
            self.rewrite_function(&context, &versions);
        }
        versions
    }

    fn create_versions(&mut self, kernels: &FxHashSet<Function<'m>>) -> Versions<'m> {
        // A function that an earlier region's clones superseded is erased later.
        let is_live = |&user: &Function<'m>| {
            let list_callers =
                |f: Function<'m>| f.uses().filter_map(as_direct_call).map(|c| c.function());
            collect_reachable([user], list_callers).iter().any(|caller| kernels.contains(caller))
        };
        let users = list_naming_functions(self.base).into_iter().filter(is_live);
        let mut pending = users
            .map(|function| CallContext { function, parameters: Default::default() })
            .collect_vec();
        let mut versions = Versions::new();
        while let Some(context) = pending.pop() {
            if versions.contains_key(&context) {
                continue;
            }
            for map in &self.maps[&context.function] {
                let calls = self
                    .region
                    .find_plan(map, &context)
                    .into_iter()
                    .flat_map(|(body, _)| &body.calls);
                pending.extend(calls.filter_map(|(call, callee, _)| {
                    Some(get_context(map.find_instruction(**call)?.as_call()?, &callee.parameters))
                }));
            }
            let is_bound = !context.parameters.is_empty();
            let version =
                if is_bound { self.clone_with_offsets(&context) } else { context.function };
            versions.insert(context, version);
        }
        versions
    }

    fn clone_with_offsets(&mut self, context: &CallContext<'m>) -> Function<'m> {
        let (original, module) = (context.function, self.module);
        let mut types = vec![module.integer_type(32); self.count_passed_inputs()];
        types.push(module.pointer_type(SHARED_SPACE));
        types.extend(context.parameters.iter().map(|_| module.integer_type(32)));
        let clone = original.clone_with_parameters(&types);
        for (location, name) in get_invalidated_attributes(&context.parameters) {
            clone.remove_enum_attribute_at(location, name);
        }
        let copies = Snapshot::from_function(original).pair_with(&Snapshot::from_function(clone));
        let maps = self.maps[&original].iter().map(|map| map.follow_copy(&copies)).collect();
        self.maps.insert(clone, maps);
        clone
    }

    fn expand_block_operations(&mut self, context: &CallContext<'m>) {
        for map in self.maps.get_mut(&context.function).expect("a planned function") {
            let Some((body, _)) = self.region.find_plan(map, context) else { continue };
            let (mut calls, mut replaced) = (Vec::new(), FxHashMap::default());
            for (access, expansion) in &body.sites.expansions {
                let call = access.instruction;
                if !map.expanded.insert(call) {
                    continue;
                }
                let instruction = map.find_instruction(call).expect("a call with effects");
                let expanded =
                    expand_block_operation(&Access { instruction, ..*access }, expansion);
                for (is_store, chunks) in [(false, expanded.loads), (true, expanded.stores)] {
                    for (index, chunk) in (0..).zip(chunks) {
                        map.insert(ValueId::Chunk { call, is_store, index }, *chunk);
                    }
                }
                if let Some(counter) = expanded.loop_counter {
                    map.insert(ValueId::LoopCounter(call), counter);
                }
                replaced.insert(*instruction, expanded.result);
                calls.push(instruction);
            }
            map.follow_replacements(&replaced);
            calls.into_iter().for_each(Instruction::erase);
        }
    }

    /// A clone receives any pitch, then the size of a `local` argument.
    fn count_passed_inputs(&self) -> usize {
        usize::from(self.pitch.is_some()) + usize::from(self.base.as_variable().is_none())
    }

    /// The position for what a function computes once. It lies after the pitch.
    fn find_entry(&self, context: &CallContext<'m>) -> Instruction<'m> {
        let pitch = self.pitch.filter(|pitch| pitch.kernel == context.function);
        let next = pitch.and_then(|pitch| pitch.value.as_instruction()?.next());
        next.unwrap_or_else(|| context.function.blocks().next().expect("a body").insertion_point())
    }

    fn rewrite_function(&mut self, context: &CallContext<'m>, versions: &Versions<'m>) {
        let parameters = context.function.parameters().collect_vec();
        let (own, offsets) = parameters.split_at(parameters.len() - context.parameters.len());
        let old_pointers = Flow::new(&[self.base], context).pointers;
        let (entry, is_argument) = (self.find_entry(context), self.base.as_variable().is_none());
        let (start, passed_inputs) = match own.split_last().filter(|_| !offsets.is_empty()) {
            Some((&start, rest)) => (start, rest[rest.len() - self.count_passed_inputs()..].into()),
            None => {
                let builder = Builder::before(entry);
                let pitch = self.pitch.map(|pitch| match pitch.kernel == context.function {
                    true => pitch.value,
                    false => *builder.call(pitch.placeholder, &[]),
                });
                let size = is_argument.then(|| build_argument_size(&builder, self.base));
                (self.base, pitch.into_iter().chain(size).collect_vec())
            }
        };
        let static_size = self.module.integer_type(32).constant(self.region.layout.bytes.into());
        let environment = BodyEnvironment {
            arch: self.arch,
            start,
            parameter_offsets: &context
                .list_bound_parameters()
                .zip(offsets.iter().copied())
                .collect_vec(),
            loops: &Loops::new(context.function),
            entry,
            size: if is_argument {
                passed_inputs.last().copied()
            } else {
                (!self.region.is_dynamic).then_some(static_size)
            },
            pitch: self.pitch.map(|_| passed_inputs[0]),
            passed_inputs: &passed_inputs,
        };
        let maps = self.maps.get_mut(&context.function).expect("a planned function");
        let (mut replaced, mut matrix_accesses) = (Vec::new(), Vec::new());
        for map in maps.iter() {
            if let Some((body, plan)) = self.region.find_plan(map, context) {
                let get_callee =
                    |call, parameters: &[u32]| versions[&get_context(call, parameters)];
                replaced
                    .extend(BodyRewriter::new(&environment, body, plan, map).rewrite(get_callee));
                let sites = body.sites.sites.iter().zip(&body.sites.accesses);
                for (_, &access) in sites.filter(|(site, _)| site.matrix.is_some()) {
                    let instruction = map.find_instruction(access.instruction).expect("a call");
                    matrix_accesses.push(Access { instruction, ..access });
                }
            }
        }
        // This splits blocks, so it follows every use of the loops.
        for access in matrix_accesses {
            permute_lanes(access, start, &self.region.layout);
        }

        old_pointers.iter().for_each(|pointer| pointer.drop_debug_uses());
        let mut replace = |replaced: Vec<(Instruction<'m>, Option<Value<'m>>)>| {
            let pairs = replaced.iter().map(|&(old, new)| (*old, new)).collect();
            maps.iter_mut().for_each(|map| map.follow_replacements(&pairs));
            for &(old, new) in replaced.iter().filter(|(old, _)| old.is_used()) {
                old.replace_all_uses_with(new.unwrap_or(old.ty().poison()));
            }
            replaced.into_iter().for_each(|(old, _)| old.erase());
        };
        replace(replaced);
        let dead =
            find_dead_code(old_pointers.iter().filter_map(|pointer| pointer.as_instruction()));
        replace(dead.into_iter().map(|instruction| (instruction, None)).collect());
    }
}

/// The pointers that only lead to one another, and the arithmetic that only they use.
fn find_dead_code<'m>(pointers: impl Iterator<Item = Instruction<'m>>) -> Vec<Instruction<'m>> {
    let is_pure = |instruction: &Instruction| {
        !instruction.has_side_effects() && instruction.opcode() != Opcode::Alloca
    };
    let operands = |user: Instruction<'m>| user.operands().filter_map(Value::as_instruction);
    let candidates = collect_reachable(pointers, |user| operands(user).filter(is_pure));
    let is_candidate: FxHashSet<_> = candidates.iter().map(|candidate| candidate.value()).collect();
    let used_outside =
        |candidate: &Instruction| candidate.uses().any(|used| !is_candidate.contains(&used.user));
    let needed = collect_reachable(candidates.iter().copied().filter(used_outside), |user| {
        operands(user).filter(is_pure)
    });
    let needed: FxHashSet<_> = needed.into_iter().collect();
    candidates.into_iter().filter(|candidate| !needed.contains(candidate)).collect()
}
