//! Whether a function fits the registers that ptxas may give each thread before it spills.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::call_graph::CallGraph;
use super::group_size::GroupSizes;
use super::kernels::list_nvvm_annotations;
use super::register_pressure::measure_register_pressure;
use crate::ir::{Function, Module};
use crate::support::graph::collect_reachable;

/// The 32-bit registers of one multiprocessor, and of one thread.
const REGISTER_FILE_SIZE: u64 = 65536;
pub const MAX_THREAD_REGISTERS: u64 = 255;
/// Warps are dealt to four partitions of the register file, and a thread gets a multiple of 8.
const THREAD_GRANULE: u64 = 4 * 32;
const REGISTER_GRANULE: u64 = 8;
/// nvlink rejects a callee that exceeds its kernel's limit, which for 1,024 threads is this.
const EXPORTED_LIMIT: u64 = 64;
/// ptxas has spilled a kernel whose estimate was 6 below its limit.
const ESTIMATE_ERROR: u64 = 8;

#[derive(Clone, Copy)]
pub struct RegisterLimit(u64);

#[derive(Clone, Copy)]
pub struct RegisterShortage {
    needed: u64,
    limit: u64,
}

impl fmt::Display for RegisterShortage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { needed, limit } = self;
        write!(formatter, "it would take about {needed} registers, and the limit is {limit}")
    }
}

pub fn estimate_registers(function: Function) -> u64 {
    measure_register_pressure(function).estimate_registers().into()
}

impl RegisterLimit {
    pub fn lower_to(self, count: u64) -> Self {
        Self(self.0.min(count))
    }

    pub fn check_count(self, needed: u64) -> Result<(), RegisterShortage> {
        if needed <= self.0 { Ok(()) } else { Err(RegisterShortage { needed, limit: self.0 }) }
    }

    pub fn check_function(self, function: Function) -> Result<(), RegisterShortage> {
        self.check_count(estimate_registers(function) + ESTIMATE_ERROR)
    }
}

pub struct RegisterLimits<'g, 'm> {
    graph: &'g CallGraph<'m>,
    kernels: FxHashSet<Function<'m>>,
    pub sizes: GroupSizes<'m>,
    annotations: FxHashMap<(Function<'m>, String), u64>,
}

impl<'g, 'm> RegisterLimits<'g, 'm> {
    pub fn new(module: Module<'m>, graph: &'g CallGraph<'m>) -> Self {
        let annotations = list_nvvm_annotations(module).map(|(f, key, n)| ((f, key), n)).collect();
        Self {
            graph,
            kernels: graph.kernels().iter().copied().collect(),
            sizes: GroupSizes::new(module),
            annotations,
        }
    }

    /// Whether a kernel of another module can call `function`.
    fn is_exported(&self, function: Function<'m>) -> bool {
        !function.is_local() && !self.kernels.contains(&function)
    }

    /// The lowest limit of the kernels that run `function`.
    pub fn get_limit(&self, function: Function<'m>) -> RegisterLimit {
        let callers = collect_reachable(self.graph.node(function), |node| self.graph.callers(node));
        let callers = callers.into_iter().filter_map(|node| self.graph.function(node));
        let limits = callers.filter_map(|caller| {
            if self.is_exported(caller) {
                Some(EXPORTED_LIMIT)
            } else {
                self.get_declared_limit(caller)
            }
        });
        RegisterLimit(limits.fold(MAX_THREAD_REGISTERS, u64::min))
    }

    /// From `__launch_bounds__`, a required block size and `__maxnreg__`.
    fn get_declared_limit(&self, kernel: Function<'m>) -> Option<u64> {
        let size = self.sizes.get_size(kernel);
        let required = size.required.map(|size| size.into_iter().fold(1, u32::saturating_mul));
        let block_count = self.read_bound(kernel, "minctasm").unwrap_or(1).min(REGISTER_FILE_SIZE);
        let by_blocks = required.or(size.at_most).map(|block_size| {
            let threads = u64::from(block_size).next_multiple_of(32) * block_count;
            let share = REGISTER_FILE_SIZE / threads.max(1).next_multiple_of(THREAD_GRANULE);
            share / REGISTER_GRANULE * REGISTER_GRANULE
        });
        by_blocks.into_iter().chain(self.read_bound(kernel, "maxnreg")).min()
    }

    /// From an attribute or, before LLVM 21, an annotation.
    fn read_bound(&self, kernel: Function<'m>, key: &str) -> Option<u64> {
        match kernel.attribute(&format!("nvvm.{key}")) {
            Some(number) => number.parse().ok(),
            None => self.annotations.get(&(kernel, key.to_owned())).copied(),
        }
    }
}
