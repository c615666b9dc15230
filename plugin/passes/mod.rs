//! The passes. Each analyses, plans, rewrites and remarks.

pub mod annotate_features;
pub mod drop_hints;
pub mod fold_local_size;
pub mod kernel_info;
pub mod lds_banks;
pub mod lds_overlay;
pub mod lower_lds;
pub mod outline_kernels;
pub mod prepare_entrypoints;
pub mod promote_arrays;
pub mod refine_accesses;

use std::ffi::CStr;

use crate::ir::{Error, Module, RemarkKind, Value};
use crate::options::Options;
use crate::target::Arch;

/// Whether the IR changed.
pub type Outcome<'m> = Result<bool, Error<'m>>;

pub struct Pass {
    pub name: &'static CStr,
    /// Where the default pipeline runs it.
    pub hooks: &'static [Hook],
    pub run: for<'m> fn(&Context<'m, '_>) -> Outcome<'m>,
}

/// What one run of one pass works on.
#[derive(Clone, Copy)]
pub struct Context<'m, 'o> {
    pub pass: &'static CStr,
    pub hook: Hook,
    /// False in a default pipeline at -O0.
    pub optimizes: bool,
    pub module: Module<'m>,
    /// `None` for a host module.
    pub arch: Option<Arch>,
    pub options: &'o Options,
}

impl<'m> Context<'m, '_> {
    pub fn has_remarks_enabled(&self) -> bool {
        self.module.has_remarks_enabled(self.pass)
    }

    /// Says what was done at `site`, an instruction or a function.
    pub fn report_applied(
        &self,
        site: Value<'m>,
        name: &'static CStr,
        message: impl FnOnce() -> String,
    ) {
        if self.has_remarks_enabled() {
            site.remark(RemarkKind::Applied, self.pass, name, &message());
        }
    }

    /// Says why `site` was left as it is.
    pub fn report_missed(
        &self,
        site: Value<'m>,
        name: &'static CStr,
        message: impl FnOnce() -> String,
    ) {
        if self.has_remarks_enabled() {
            site.remark(RemarkKind::Missed, self.pass, name, &message());
        }
    }

    /// Reports a finding that calls for no action, such as that there was nothing to do.
    pub fn report_analysis(
        &self,
        site: Value<'m>,
        name: &'static CStr,
        message: impl FnOnce() -> String,
    ) {
        if self.has_remarks_enabled() {
            site.remark(RemarkKind::Analysis, self.pass, name, &message());
        }
    }
}

/// Where the host calls the plugin. plugin/shim/host.cpp mirrors it.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u32)]
#[allow(dead_code, reason = "the shim constructs these")]
pub enum Hook {
    /// Asked for by name in a pipeline.
    Named,
    PipelineStart,
    EarlySimplification,
    OptimizerEarly,
    OptimizerLast,
    FullLtoEarly,
    FullLtoLast,
    /// LLVM 22 only: clang or llc is about to generate code.
    PreCodeGen,
}
