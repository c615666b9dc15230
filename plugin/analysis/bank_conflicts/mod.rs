//! Gathers what the bank planner needs to know of a kernel's shared memory.
//!
//! Two kinds of facts are kept apart. *Sites* are proved: each access with its offset as a sum of
//! terms, and their known bits. *Samples* are estimates: the offsets that the lanes of some waves
//! request, from running the kernel's integer code. Samples only choose a layout; the new addresses
//! are derived from sites alone.
//!
//! The interpreter's limits bound the cost of samples, and sites are linear in the accesses.

pub mod body;
pub mod coverage;
pub mod sites;
pub mod source_text;
pub mod subscripts;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::coverage::NotAnalysed;
use self::source_text::SourceFiles;
use super::annotations::{KEEP_LAYOUT, list_kept_variables};
use super::call_graph::CallGraph;
use super::group_size::GroupSizes;
use super::kernels::get_device;
use super::pointer::hidden_accesses::HiddenAccesses;
use super::reach::{Reach, Reached};
use super::regions::{MAX_REGION_BYTES, RegionFinder};
use super::scope::KernelScope;
use super::shared_memory::is_dynamic;
use super::simt_interpreter::{GivenLaunch, Sampler, Samples};
use crate::ir::{Function, Module, Type, TypeKind, Value, Variable};
use crate::records::bank_summary::is_processed;
use crate::target::Arch;
use crate::target::banks::Banks;

/// Whether the variable is as the source had it, and may be large enough for two words to share a
/// bank.
pub fn is_candidate(variable: Variable) -> bool {
    let sizes = Banks::COMMON.row_bytes().into()..=MAX_REGION_BYTES;
    (sizes.contains(&variable.size()) || is_dynamic(variable)) && !is_processed(variable)
}

/// The sizes of a variable's rows and elements, outermost first.
pub fn list_declared_strides(variable: Variable<'_>) -> impl Iterator<Item = u32> {
    fn get_inner_type<'m>(ty: &Type<'m>) -> Option<Type<'m>> {
        match ty.kind() {
            TypeKind::Array { element, .. } => Some(element),
            _ => ty.fields().next(),
        }
    }
    let types = std::iter::successors(get_inner_type(&variable.value_type()), get_inner_type);
    types.map(move |ty| variable.module().size_of(ty) as u32)
}

/// It caches what it finds, so it is stale once the module changes.
pub struct BankConflictAnalysis<'g, 'm> {
    pub arch: Arch,
    pub graph: &'g CallGraph<'m>,
    pub source_files: SourceFiles,
    module: Module<'m>,
    reach: &'g Reach<'g, 'm>,
    reached: FxHashMap<Function<'m>, &'g [Reached]>,
    sizes: GroupSizes<'m>,
    /// The variables that are marked `KP_KEEP_LAYOUT`.
    kept: FxHashSet<Value<'m>>,
    hidden: OnceCell<HiddenAccesses<'m>>,
    sampler: RefCell<Sampler<'m>>,
    latest_samples: RefCell<Option<(Function<'m>, Rc<Samples<'m>>)>>,
}

impl<'g, 'm> BankConflictAnalysis<'g, 'm> {
    pub fn new(
        module: Module<'m>,
        arch: Arch,
        graph: &'g CallGraph<'m>,
        reach: &'g Reach<'g, 'm>,
    ) -> Self {
        let users = reach.variables.iter().flat_map(|shared| shared.users.iter().copied());
        Self {
            arch,
            graph,
            source_files: SourceFiles::default(),
            module,
            reach,
            reached: reach.kernels().collect(),
            sizes: GroupSizes::new(module),
            kept: list_kept_variables(module).collect(),
            hidden: OnceCell::new(),
            sampler: RefCell::new(Sampler::new(module, reach.ancestors(users))),
            latest_samples: RefCell::new(None),
        }
    }

    pub fn get_hidden_accesses(&self) -> &HiddenAccesses<'m> {
        self.hidden.get_or_init(|| HiddenAccesses::new(self.module, self.arch))
    }

    pub fn get_reached(&self, kernel: Function<'m>) -> &'g [Reached] {
        self.reached.get(&kernel).copied().unwrap_or_default()
    }

    /// The shared variables that the kernel reaches, in module order.
    pub fn list_variables(&self, kernel: Function<'m>) -> impl Iterator<Item = Variable<'m>> {
        self.get_reached(kernel).iter().map(|r| self.reach.variables[r.variable].variable)
    }

    pub fn sample(&self, kernel: Function<'m>) -> Result<Rc<Samples<'m>>, NotAnalysed<'m>> {
        if kernel.has_enum_attribute("optnone") {
            return Err(NotAnalysed::Unoptimized(kernel));
        }
        let mut latest = self.latest_samples.borrow_mut();
        if let Some((sampled_kernel, samples)) = &*latest
            && *sampled_kernel == kernel
        {
            return Ok(samples.clone());
        }
        let samples = Rc::new(self.sample_with(kernel, &[])?);
        *latest = Some((kernel, samples.clone()));
        Ok(samples)
    }

    /// Samples with a scenario for each usual value of `pitch_inputs`.
    pub fn sample_with(
        &self,
        kernel: Function<'m>,
        pitch_inputs: &[Value<'m>],
    ) -> Result<Samples<'m>, NotAnalysed<'m>> {
        let (size, banks) = (self.sizes.get_size(kernel), get_device(kernel, self.arch).banks);
        let samples = self.sampler.borrow_mut().sample(kernel, size, banks.wave_size, pitch_inputs);
        samples.map_err(NotAnalysed::LimitExceeded)
    }

    /// Samples every wave of one launch. Only reports may use this, since the launch is assumed.
    pub fn sample_launch(
        &self,
        kernel: Function<'m>,
        launch: GivenLaunch,
    ) -> Result<Samples<'m>, NotAnalysed<'m>> {
        if kernel.has_enum_attribute("optnone") {
            return Err(NotAnalysed::Unoptimized(kernel));
        }
        let (size, banks) = (self.sizes.get_size(kernel), get_device(kernel, self.arch).banks);
        let samples =
            self.sampler.borrow_mut().sample_launch(kernel, size, banks.wave_size, launch);
        samples.map_err(NotAnalysed::LimitExceeded)
    }

    pub fn get_required_size(&self, kernel: Function<'m>) -> Option<[u32; 3]> {
        self.sizes.get_size(kernel).required
    }

    /// The indices of the parameters that an address or a branch depends on.
    pub fn list_relevant_parameters(&self, kernel: Function<'m>) -> Vec<usize> {
        self.sampler.borrow_mut().list_relevant_parameters(kernel)
    }

    /// Whether the array is marked `KP_KEEP_LAYOUT`.
    pub fn is_kept(&self, array: Value<'m>) -> bool {
        self.kept.contains(&array)
            || array.as_variable().is_some_and(|variable| variable.metadata(KEEP_LAYOUT).is_some())
    }

    /// `scope` is that of `kernel`.
    pub fn create_region_finder<'a>(
        &'a self,
        kernel: Function<'m>,
        scope: &'a KernelScope<'a, 'm>,
    ) -> RegionFinder<'a, 'm> {
        let variables = self.get_reached(kernel).iter().map(|reached| {
            let shared = &self.reach.variables[reached.variable];
            let users = shared.users.iter().copied().filter(|&user| scope.contains(user));
            (shared.variable, users.collect())
        });
        let (hidden, variables) = (self.get_hidden_accesses(), variables.collect());
        RegionFinder { arch: self.arch, kernel, scope, hidden, kept: &self.kept, variables }
    }
}
