//! The sentences that the text and SARIF reports share.

use itertools::Itertools;

use crate::findings::{Access, Finding};
use crate::results::{Group, Results, Status};

const MAX_LISTED_INSTANCES: usize = 3;

/// Its id is public: reports and the tools that store them refer to it.
pub struct Rule {
    pub id: &'static str,
    pub summary: &'static str,
    pub help: &'static str,
    pub level: &'static str,
}

pub const RULES: [Rule; 3] = [
    Rule {
        id: "bank-conflict",
        summary: "Shared memory bank conflict",
        help: "Lanes of one warp access different words of one bank, so the request is served in \
               several wavefronts. Pad or swizzle the array, or mark it KP_KEEP_LAYOUT.",
        level: "warning",
    },
    Rule {
        id: "data-dependent-conflict",
        summary: "Bank conflict that depends on data",
        help: "The indices come from data, and no layout of the array removes the conflict.",
        level: "note",
    },
    Rule {
        id: "not-analysed",
        summary: "Shared array that was not analysed",
        help: "Some accesses could not be simulated, so the array may have conflicts.",
        level: "note",
    },
];

/// The index in [`RULES`]; `None` if the group needs no attention.
pub fn get_rule_index(group: &Group, threshold: f64) -> Option<usize> {
    match group.status {
        Status::Conflict | Status::WorseThanBaseline | Status::InBaseline => Some(0),
        Status::DataDependent if group.get_worst().finding.factor >= Some(threshold) => Some(1),
        Status::NotAnalysed => Some(2),
        _ => None,
    }
}

pub fn format_headline(group: &Group) -> String {
    let worst = group.get_worst();
    let subject = format!("'{}' in '{}'", group.key.array, group.key.kernel);
    match (group.status, group.baseline_factor) {
        (Status::NotAnalysed, _) => {
            let reason = worst.finding.not_analysed.as_deref().unwrap_or_default();
            format!("{subject} was not analysed: {reason}")
        }
        (Status::DataDependent, _) => format!(
            "{subject} has a conflict factor of about {:.1} on random data, which no layout removes",
            worst.finding.factor.unwrap_or(1.0)
        ),
        (_, baseline_factor) => {
            let factors = group.get_device_factors().into_iter();
            let devices = factors.into_group_map_by(|(_, factor)| format!("{factor:.1}"));
            let factors =
                (devices.iter().sorted_by(|left, right| right.1[0].1.total_cmp(&left.1[0].1)))
                    .map(|(factor, devices)| {
                        format!("{factor} on {}", devices.iter().map(|(name, _)| name).join(", "))
                    })
                    .join("; ");
            let change =
                baseline_factor.map(|factor| format!(", up from {factor:.1} in the baseline"));
            format!("{subject} has a conflict factor of {factors}{}", change.unwrap_or_default())
        }
    }
}

pub fn format_access(access: &Access) -> String {
    let Access { kind, bytes, wavefronts, ideal_wavefronts, .. } = access;
    let round = |count: &f64| (count * 10.0).round() / 10.0;
    let caller = access.callers.last().map(|call| {
        format!(", called from {}:{}", call.file.rsplit('/').next().unwrap_or_default(), call.line)
    });
    format!(
        "{bytes}-byte {kind} takes {} wavefronts instead of {}{}{}",
        round(wavefronts),
        round(ideal_wavefronts),
        match (access.is_data_dependent, access.is_upper_bound) {
            (true, _) => " (depends on data)",
            (false, true) => " (if all lanes take part)",
            (false, false) => "",
        },
        caller.unwrap_or_default()
    )
}

pub fn format_suggestion(finding: &Finding) -> Option<String> {
    Some(format!("{} ({})", finding.suggestion.as_ref()?.text, finding.format_suggestion_effect()?))
}

/// What the figures hold for, and what they leave out.
pub fn list_notes(group: &Group, threshold: f64) -> Vec<String> {
    let worst = group.get_worst();
    let finding = &worst.finding;
    let mut notes =
        Vec::from_iter(finding.assumptions.as_ref().map(|text| format!("assumes {text}")));
    let instances = group.instances.iter().unique_by(|instance| &instance.symbol).collect_vec();
    let conflicts = instances.iter().filter(|other| other.finding.verdict == finding.verdict);
    let conflicts = conflicts.collect_vec();
    if instances.len() > 1 {
        let names = conflicts
            .iter()
            .take(MAX_LISTED_INSTANCES)
            .map(|instance| format!("\n{} ({:.1})", instance.kernel, instance.get_factor()));
        notes.push(format!(
            "in {} of {} template instances; the figures are for the first{}{}",
            conflicts.len(),
            instances.len(),
            names.collect::<String>(),
            if conflicts.len() > MAX_LISTED_INSTANCES { "\n..." } else { "" }
        ));
    }
    if let Some((peak, mean)) = finding.peak_factor.zip(finding.avoidable_factor)
        && group.status.is_failure()
        && mean < threshold
    {
        notes.push(format!("its loads or its writes alone have a conflict factor of {peak:.1}"));
    }
    notes.extend(finding.not_analysed.as_ref().map(|why| format!("not fully analysed: {why}")));
    notes.extend(finding.no_suggestion.as_ref().map(|why| format!("no suggestion: {why}")));
    notes
}

pub fn format_summary(results: &Results) -> String {
    let counts = results.groups.iter().counts_by(|group| group.status as usize);
    let get_count = |status: Status| counts.get(&(status as usize)).copied().unwrap_or(0);
    let format_count = |count: usize, noun: &str| match count {
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    };
    let failure_count = get_count(Status::Conflict) + get_count(Status::WorseThanBaseline);
    let noun = if results.has_baseline { "new or worse conflict" } else { "conflict" };
    let mut summary = format!(
        "Checked {} in {}: {}",
        format_count(results.groups.len(), "shared array"),
        format_count(results.checked_file_count, "file"),
        format_count(failure_count, noun),
    );
    for (status, description) in [
        (Status::InBaseline, "in the baseline"),
        (Status::BelowThreshold, &*format!("below a factor of {}", results.threshold)),
        (Status::DataDependent, "data-dependent"),
        (Status::Silenced, "silenced"),
        (Status::NotAnalysed, "not analysed"),
    ] {
        if get_count(status) > 0 {
            summary += &format!(", {} {description}", get_count(status));
        }
    }
    if !results.unchecked.is_empty() {
        summary +=
            &format!(". {} could not be checked", format_count(results.unchecked.len(), "file"));
    }
    summary + "."
}
