//! Whether the samples of an array cover all accesses to it.

use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::analysis::pointer::hidden_accesses::{HiddenAccess, HiddenAccesses};
use crate::analysis::pointer::uses::{Escape, trace_pointer};
use crate::analysis::regions::Region;
use crate::analysis::scope::{KernelScope, Obstacle};
use crate::analysis::simt_interpreter::{LimitExceeded, Omission, Sample};
use crate::ir::{Function, Value};

/// Why some or all accesses to an array were not analysed.
#[derive(Clone, Copy)]
pub enum NotAnalysed<'m> {
    Unoptimized(Function<'m>),
    LimitExceeded(LimitExceeded),
    Escapes(Escape<'m>),
    Hidden(HiddenAccess),
    /// The interpreter did not reach this many accesses, or could not compute their addresses.
    NotSampled {
        access_count: usize,
    },
    /// The samples of an access may omit some of its lane patterns.
    Incomplete(Omission),
}

impl fmt::Display for NotAnalysed<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unoptimized(kernel) => Obstacle::Unoptimized(*kernel).fmt(formatter),
            Self::LimitExceeded(limit) => limit.fmt(formatter),
            Self::Escapes(escape) => escape.fmt(formatter),
            Self::Hidden(access) => access.fmt(formatter),
            Self::NotSampled { access_count } => write!(
                formatter,
                "no sampled thread of the assumed launch ran {access_count} of its accesses"
            ),
            Self::Incomplete(Omission::CallSite) => formatter.write_str(
                "no sampled thread of the assumed launch ran one of the calls that access it",
            ),
            Self::Incomplete(Omission::LateIterations) => formatter.write_str(
                "its access pattern may change after the last sampled iteration of a loop",
            ),
        }
    }
}

/// `None` if `samples` cover every access that the kernel of `scope` can make to `array`.
pub fn find_gap<'m>(
    array: Value<'m>,
    samples: &[Sample<'m>],
    scope: &KernelScope<'_, 'm>,
    hidden: &HiddenAccesses<'m>,
) -> Option<NotAnalysed<'m>> {
    let is_in_scope = |function: Function<'m>| scope.contains(function);
    let trace = trace_pointer(array, is_in_scope);
    let mut accesses = trace.accesses;
    if let Some(&(_, escape)) = trace.escapes.first() {
        // Unlike the trace, flows follow integers and assembly operands.
        let Some(region) = Region::from_array(array, scope) else {
            return Some(NotAnalysed::Escapes(escape));
        };
        if let Some(escape) = region.flows.values().find_map(|flow| flow.escape) {
            return Some(NotAnalysed::Escapes(escape));
        }
        let all_accesses = region.flows.into_values().flat_map(|flow| flow.accesses);
        accesses = all_accesses.unique_by(|access| (access.instruction, access.operand)).collect();
    }
    if let Some(access) = hidden.find(array, is_in_scope) {
        return Some(NotAnalysed::Hidden(access));
    }
    let sampled: FxHashSet<_> = samples.iter().map(|sample| sample.access.instruction).collect();
    let accesses = accesses.iter().filter(|access| !access.pointer().is_constant());
    let mut missed = accesses.filter(|access| !sampled.contains(&access.instruction)).collect_vec();
    // The remainder of an unrolled loop repeats an access that was sampled.
    if !missed.is_empty() {
        let frames: FxHashSet<_> =
            sampled.iter().map(|access| access.list_source_frames()).collect();
        missed.retain(|access| {
            let own = access.instruction.list_source_frames();
            own.is_empty() || !frames.contains(&own)
        });
    }
    let access_count = missed.len();
    if access_count > 0 {
        return Some(NotAnalysed::NotSampled { access_count });
    }
    samples.iter().find_map(|sample| sample.omission).map(NotAnalysed::Incomplete)
}
