//! Says what was done to each array, or why it keeps its layout and what would help.

use std::fmt::{self, Display};

use itertools::Itertools;

use crate::analysis::bank_conflicts::coverage::NotAnalysed;
use crate::analysis::entry_guard::EntryGuard;
use crate::analysis::kernels::get_device_name;
use crate::analysis::regions::NotRewritable;
use crate::analysis::scope::KernelScope;
use crate::ir::{Function, Instruction, Value};
use crate::passes::Context;
use crate::plan::banks::{self, MAX_CLONE_COUNT, Refusal, Violation};
use crate::records::bank_summary::BankSummary;
use crate::records::members::get_source_name;
use crate::report::bank_conflicts::Assessor;
use crate::report::inspection::Inspector;
use crate::transform::relayout::RegionRewrite;

/// Why an array with conflicts keeps its layout.
pub enum Reason<'m> {
    NotRewritable(NotRewritable<'m>),
    NoRoomToJoin,
    TooManyClones,
    Refused(Refusal),
    Rejected(Violation),
}

impl Display for Reason<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRewritable(reason) => reason.fmt(formatter),
            Self::NoRoomToJoin => formatter.write_str(
                "a pointer chooses between it and another array, and there is no room to join them",
            ),
            Self::TooManyClones => write!(
                formatter,
                "cloning the functions that receive its address would exceed the limit of \
                 {MAX_CLONE_COUNT} clones or of 50% more code"
            ),
            Self::Refused(refusal) => refusal.fmt(formatter),
            Self::Rejected(violation) => {
                write!(
                    formatter,
                    "the verifier rejected its plan ({violation:?}); please report this"
                )
            }
        }
    }
}

/// The remarks on one kernel.
pub struct Remarks<'a, 'm> {
    pub context: &'a Context<'m, 'a>,
    pub kernel: Function<'m>,
}

impl<'m> Remarks<'_, 'm> {
    pub fn report_rewrite(
        &self,
        worst_access: Instruction<'m>,
        rewrite: &RegionRewrite<'m>,
        guard: Option<&EntryGuard>,
    ) {
        self.context.report_applied(self.select_site(worst_access), c"Relaid", || {
            let RegionRewrite { layout, summary, .. } = rewrite;
            let BankSummary { factor_before, factor_after, source_bytes, .. } = summary;
            let mut details = Vec::new();
            if factor_before > factor_after {
                details.push(format!("conflict factor {factor_before:.1} -> {factor_after:.1}"));
            }
            details.push(if rewrite.is_dynamic {
                "no extra bytes".into()
            } else {
                format!("{source_bytes} -> {} bytes", layout.bytes)
            });
            if let Some(guard) = guard.filter(|_| rewrite.needs_guard) {
                details.push(guard.to_string());
            }
            let text = format!(": {layout}; {}", details.join(", "));
            self.format(&rewrite.list_arrays().collect_vec(), text)
        });
    }

    pub fn report_not_analysed(&self, array: Value<'m>, reason: NotAnalysed) {
        self.context.report_missed(self.kernel.value(), c"NotAnalysed", || {
            self.format(&[array], format!(" keeps its layout: not analysed, because {reason}"))
        });
    }

    /// There is no `reason` if no rewrite was tried.
    pub fn report_kept(
        &self,
        assessor: &Assessor<'_, 'm>,
        scope: &KernelScope<'_, 'm>,
        array: Value<'m>,
        reason: Option<Reason<'m>>,
    ) {
        if !self.context.has_remarks_enabled() {
            return;
        }
        let (gap, assessment) = (assessor.find_gap(array, scope), assessor.assess(array, scope));
        let conflicts = banks::get_reported_conflicts(&assessment.problem);
        let Some(conflicts) = conflicts.filter(|conflicts| conflicts.are_reportable()) else {
            return match gap {
                Some(gap) => self.report_not_analysed(array, gap),
                None => self.context.report_analysis(self.kernel.value(), c"NoConflict", || {
                    self.format(&[array], format!(" keeps its layout: {}", Refusal::NoConflict))
                }),
            };
        };
        let reason = match reason {
            _ if !conflicts.is_significant() => Reason::Refused(Refusal::SerialisedAtomics),
            Some(reason) => reason,
            None => Reason::Refused(Refusal::InsufficientGain),
        };
        let factor = conflicts.factor();
        let mut text = format!(" keeps its layout (conflict factor {factor:.1}): {reason}");
        if !matches!(reason, Reason::NotRewritable(NotRewritable::Hidden(_))) {
            let finding = Inspector::new(assessor.analysis, self.kernel, &[]).inspect(array);
            if let Some((suggestion, effect)) =
                finding.suggestion.as_ref().zip(finding.format_suggestion_effect())
            {
                text += &format!("; suggestion: {} ({effect})", suggestion.text.replace('`', "'"));
            }
        }
        let site = self.select_site(assessment.get_worst_access(&conflicts));
        self.context.report_missed(site, c"Kept", || self.format(&[array], text));
    }

    /// `'tile' in 'transpose'`, the text, and the device.
    fn format(&self, arrays: &[Value<'m>], text: String) -> String {
        let get_name = |array: &Value<'m>| match array.as_variable() {
            Some(variable) => format!("'{}'", get_source_name(variable)),
            None => {
                let index = self.kernel.parameters().position(|parameter| parameter == *array);
                format!("argument {}", index.unwrap_or(0) + 1)
            }
        };
        let (names, kernel) = (arrays.iter().map(get_name).join(" and "), self.kernel);
        format!("{names} in '{}'{text} ({})", kernel.demangled_name(), get_device_name(kernel))
    }

    /// The access, or the kernel if the access is in a function from a vendor's header.
    fn select_site(&self, access: Instruction<'m>) -> Value<'m> {
        if access.function().get_source_directory() == self.kernel.get_source_directory() {
            access.value()
        } else {
            self.kernel.value()
        }
    }
}
