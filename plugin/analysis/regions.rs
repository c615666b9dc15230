//! Finds regions, the units that get a layout.
//!
//! A region is a static array, several that one pointer can choose between, or memory whose size
//! the launch sets. A region is *rewritable* if its flows hold every access that its kernel can
//! make to it. For example, `float *p = even ? a : b` makes one region of `a` and `b`, in which `b`
//! starts after `a`.
//!
//! The cost is one pointer walk for each member, and one for each array that a choice may involve.

use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::annotations::KEEP_LAYOUT;
use super::expansion::is_indivisible;
use super::kernels::is_opencl;
use super::pointer::flow::{CallContext, Flow, Flows, PointerFlowError, find_flows};
use super::pointer::hidden_accesses::{HiddenAccess, HiddenAccesses};
use super::pointer::uses::{Escape, trace_pointer};
use super::scope::{KernelScope, Obstacle};
use super::shared_memory::{is_dynamic, list_local_arguments, list_naming_functions};
use super::size_queries::get_code_object_version;
use crate::ir::{Function, Opcode, Value, Variable};
use crate::target::banks::MAX_ACCESS_BYTES;
use crate::target::{Arch, SHARED_SPACE};

/// More than any device has.
pub const MAX_REGION_BYTES: u64 = 512 * 1024;
const SANITIZERS: [&str; 3] = ["sanitize_address", "sanitize_thread", "sanitize_memory"];

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Extent {
    Static(u32),
    /// The launch sets it.
    Dynamic,
}

pub struct Region<'m> {
    /// Shared variables or a `local` argument, each with its offset.
    pub members: Vec<(Value<'m>, u64)>,
    pub extent: Extent,
    pub flows: Flows<'m>,
}

impl Extent {
    pub fn from_array(array: Value) -> Self {
        match array.as_variable().map(Variable::size) {
            Some(bytes @ 1..=MAX_REGION_BYTES) => Self::Static(bytes as u32),
            _ => Self::Dynamic,
        }
    }

    pub fn get_static_bytes(self) -> Option<u32> {
        if let Self::Static(bytes) = self { Some(bytes) } else { None }
    }
}

impl<'m> Region<'m> {
    /// The accesses that can be followed from one array, which need not be all of them. `None` if a
    /// pointer may also point into other memory.
    pub fn from_array(array: Value<'m>, scope: &KernelScope<'_, 'm>) -> Option<Self> {
        let users = list_naming_functions(array).into_iter().filter(|&user| scope.contains(user));
        let flows = find_flows(&[array], users).ok()?;
        Some(Self { members: vec![(array, 0)], extent: Extent::from_array(array), flows })
    }

    /// Whether every other function that accesses it receives a pointer to it.
    pub fn is_named_only_by(&self, kernel: Function<'m>) -> bool {
        self.flows
            .keys()
            .all(|context| context.function == kernel || !context.parameters.is_empty())
    }

    pub fn list_variables(&self) -> impl Iterator<Item = Variable<'m>> {
        self.members.iter().filter_map(|(member, _)| member.as_variable())
    }
}

/// Whether code can read its dynamic shared memory's size and its thread block's width.
pub fn can_read_launch(kernel: Function, arch: Arch) -> bool {
    match arch {
        Arch::Nvptx => !is_opencl(kernel),
        Arch::Amdgcn => {
            let module = kernel.module();
            module.triple().contains("amdhsa")
                && kernel.attribute("amdgpu-implicitarg-num-bytes").is_none()
                && get_code_object_version(module).is_some_and(|version| version >= 5)
        }
        Arch::Spirv => false,
    }
}

/// Why an array is in no rewritable region.
pub enum NotRewritable<'m> {
    KeepLayout,
    Dynamic,
    UnequalAlignments,
    LocalArgument,
    LastArgument,
    Sanitized,
    TooManyContexts,
    Escapes(Escape<'m>),
    Obstacle(Obstacle<'m>),
    Hidden(HiddenAccess),
    MixedPointer,
    OtherAddressSpace,
    IndivisibleOperation,
    FixedSignature(Function<'m>),
}

impl fmt::Display for NotRewritable<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::KeepLayout => "it is marked KP_KEEP_LAYOUT",
            Self::Dynamic => {
                "it is dynamic shared memory, whose size a kernel cannot read on this target"
            }
            Self::UnequalAlignments => "the kernel's extern arrays differ in alignment, so they may start at different addresses",
            Self::LocalArgument => "it is a local pointer argument, whose size a kernel cannot read on this target",
            Self::LastArgument => "runtimes differ on where the last local argument of a kernel with static arrays ends",
            Self::Sanitized => "a sanitizer checks its accesses",
            Self::TooManyContexts => {
                "its address is passed in more than 256 ways between functions"
            }
            Self::Escapes(escape) => return escape.fmt(formatter),
            Self::Obstacle(obstacle) => return obstacle.fmt(formatter),
            Self::Hidden(access) => return access.fmt(formatter),
            Self::MixedPointer => "a pointer may point into it or elsewhere",
            Self::OtherAddressSpace => "its address is cast to another address space",
            Self::IndivisibleOperation => "a volatile copy or a long memmove accesses it",
            Self::FixedSignature(callee) => {
                let name = callee.demangled_name();
                return write!(formatter, "'{name}' cannot take another parameter");
            }
        })
    }
}

/// Finds the rewritable regions of one kernel.
pub struct RegionFinder<'a, 'm> {
    pub arch: Arch,
    pub kernel: Function<'m>,
    pub scope: &'a KernelScope<'a, 'm>,
    pub hidden: &'a HiddenAccesses<'m>,
    /// The variables that are marked `KP_KEEP_LAYOUT`.
    pub kept: &'a FxHashSet<Value<'m>>,
    /// The variables that the kernel reaches, each with the functions in scope that name it, or
    /// with none once it is in a region.
    pub variables: Vec<(Variable<'m>, Vec<Function<'m>>)>,
}

impl<'m> RegionFinder<'_, 'm> {
    /// The region that holds `array`. Each member starts at a multiple of `min_alignment`.
    pub fn find(
        &self,
        array: Value<'m>,
        min_alignment: u64,
    ) -> Result<Region<'m>, NotRewritable<'m>> {
        let Some(first) = array.as_variable() else { return self.find_for_argument(array) };
        let (variables, flows) = self.collect_members(first)?;
        if is_dynamic(first) {
            let members = variables.iter().map(|variable| (variable.value(), 0)).collect();
            return Ok(Region { members, extent: Extent::Dynamic, flows });
        }
        let (mut members, mut end) = (Vec::new(), 0u64);
        for variable in &variables {
            let start = end.next_multiple_of(variable.alignment().max(min_alignment));
            end = start + variable.size();
            members.push((variable.value(), start));
        }
        let padding = end - variables.iter().map(|variable| variable.size()).sum::<u64>();
        if end > MAX_REGION_BYTES || padding >= u64::from(MAX_ACCESS_BYTES) * members.len() as u64 {
            return Err(NotRewritable::MixedPointer);
        }
        Ok(Region { members, extent: Extent::Static(end as u32), flows })
    }

    /// Each `local` argument is an allocation of its own, so it is a region by itself.
    fn find_for_argument(&self, argument: Value<'m>) -> Result<Region<'m>, NotRewritable<'m>> {
        let Self { kernel, arch, .. } = *self;
        let has_dynamic_array = self.variables.iter().any(|&(variable, _)| is_dynamic(variable));
        // The last one ends with the segment, whose size some runtimes give without static arrays.
        let has_unknown_end =
            !self.variables.is_empty() && list_local_arguments(kernel).last() == Some(argument);
        if !is_opencl(kernel) || !can_read_launch(kernel, arch) || has_dynamic_array {
            return Err(NotRewritable::LocalArgument);
        } else if has_unknown_end {
            return Err(NotRewritable::LastArgument);
        } else if self.scope.has_called_kernel() {
            return Err(NotRewritable::Obstacle(Obstacle::KernelIsCalled));
        }
        self.check_array(argument)?;
        let flows = find_flows(&[argument], [kernel]).map_err(|error| match error {
            PointerFlowError::Mixed(_) => NotRewritable::MixedPointer,
            PointerFlowError::TooManyContexts => NotRewritable::TooManyContexts,
        })?;
        flows.iter().try_for_each(|(context, flow)| self.check_flow(context, flow))?;
        Ok(Region { members: vec![(argument, 0)], extent: Extent::Dynamic, flows })
    }

    /// Keeps the region's members out of later regions.
    pub fn exclude(&mut self, region: &Region<'m>) {
        for (variable, users) in &mut self.variables {
            if region.list_variables().contains(variable) {
                users.clear();
            }
        }
    }

    fn collect_members(
        &self,
        first: Variable<'m>,
    ) -> Result<(Vec<Variable<'m>>, Flows<'m>), NotRewritable<'m>> {
        let mut group = vec![first];
        if is_dynamic(first) {
            // All of a kernel's dynamic arrays are names for one buffer.
            if self.hidden.may_name_dynamic_memory(|function| self.scope.contains(function)) {
                return Err(NotRewritable::Hidden(HiddenAccess::NamedInAssembly));
            }
            group = self.variables.iter().map(|&(v, _)| v).filter(|&v| is_dynamic(v)).collect();
            // ptxas aligns each name by itself.
            let mut alignments = group.iter().map(|v| v.alignment().max(MAX_ACCESS_BYTES.into()));
            if self.arch == Arch::Nvptx && !alignments.all_equal() {
                return Err(NotRewritable::UnequalAlignments);
            }
        }
        group.iter().try_for_each(|&variable| self.check_variable(variable))?;
        loop {
            let members = self.variables.iter().filter(|(variable, _)| group.contains(variable));
            let users = members.clone().flat_map(|(_, users)| users.iter().copied());
            let arrays = members.clone().map(|(variable, _)| variable.value()).collect_vec();
            let choice = match find_flows(&arrays, users) {
                Ok(flows) => {
                    for (context, flow) in &flows {
                        self.check_flow(context, flow)?;
                    }
                    return Ok((members.map(|&(variable, _)| variable).collect(), flows));
                }
                Err(PointerFlowError::Mixed(choice)) => choice,
                Err(_) => return Err(NotRewritable::TooManyContexts),
            };
            let reaches_choice = |other: &Variable<'m>| {
                !group.contains(other)
                    && trace_pointer(other.value(), |f| self.scope.contains(f))
                        .pointers
                        .contains(&choice)
            };
            let unclaimed = self.variables.iter().filter(|(_, users)| !users.is_empty());
            match unclaimed.map(|&(variable, _)| variable).find(reaches_choice) {
                Some(other) if !is_dynamic(first) && !is_dynamic(other) => {
                    self.check_variable(other)?;
                    group.push(other);
                }
                _ => return Err(NotRewritable::MixedPointer),
            }
        }
    }

    fn check_variable(&self, variable: Variable<'m>) -> Result<(), NotRewritable<'m>> {
        if self.kept.contains(&variable.value()) || variable.metadata(KEEP_LAYOUT).is_some() {
            return Err(NotRewritable::KeepLayout);
        } else if is_dynamic(variable) && !can_read_launch(self.kernel, self.arch) {
            return Err(NotRewritable::Dynamic);
        } else if let Some(obstacle) = self.scope.find_obstacle(variable) {
            return Err(NotRewritable::Obstacle(obstacle));
        }
        self.check_array(variable.value())
    }

    fn check_array(&self, array: Value<'m>) -> Result<(), NotRewritable<'m>> {
        if SANITIZERS.iter().any(|sanitizer| self.kernel.has_enum_attribute(sanitizer)) {
            return Err(NotRewritable::Sanitized);
        }
        let hidden = self.hidden.find(array, |function| self.scope.contains(function));
        hidden.map_or(Ok(()), |access| Err(NotRewritable::Hidden(access)))
    }

    fn check_flow(
        &self,
        context: &CallContext<'m>,
        flow: &Flow<'m>,
    ) -> Result<(), NotRewritable<'m>> {
        let function = context.function;
        let mut spaces = flow.pointers.iter().filter_map(|pointer| pointer.ty().address_space());
        let has_fixed_signature = || {
            function.has_kernel_convention()
                || function.is_variadic()
                || function.instructions().any(|instruction| instruction.is_musttail_call())
        };
        // A plan cannot refer to a value that is nested in a constant.
        let has_symbolic_index = |pointer: &Value<'m>| {
            pointer.is_constant()
                && function.module().gep_offset(*pointer).is_some_and(|step| !step.terms.is_empty())
        };
        if function.has_enum_attribute("optnone") {
            Err(NotRewritable::Obstacle(Obstacle::Unoptimized(function)))
        } else if spaces.any(|space| space != SHARED_SPACE && space != self.arch.flat_space()) {
            Err(NotRewritable::OtherAddressSpace)
        } else if let Some(escape) = flow.escape {
            Err(NotRewritable::Escapes(escape))
        } else if flow.pointers.iter().any(has_symbolic_index) {
            Err(NotRewritable::Escapes(Escape::ToInteger))
        } else if flow.accesses.iter().any(is_indivisible) {
            Err(NotRewritable::IndivisibleOperation)
        } else if let Some((_, callee)) =
            flow.calls.iter().find(|(c, _)| c.opcode() != Opcode::Call)
        {
            Err(NotRewritable::FixedSignature(callee.function))
        } else if !context.parameters.is_empty() && has_fixed_signature() {
            Err(NotRewritable::FixedSignature(function))
        } else {
            Ok(())
        }
    }
}
