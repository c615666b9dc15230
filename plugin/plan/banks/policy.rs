//! The acceptance policy: which predicted gains justify a new layout.
//!
//! The predictions come from samples and estimated weights, so every rule demands a margin. No rule
//! affects correctness. A gain is a fraction of the source's bank cycles or total cost.

use std::collections::BTreeMap;
use std::fmt;

use super::cost::{Conflicts, Phase};
use super::matrices::MatrixRefusal;
use super::problem::Problem;
use crate::model::access::Request;

/// The fraction of an array's bank cycles that a layout must save.
pub const MIN_CYCLE_GAIN: f32 = 0.2;
/// The same for an array with a conflict of at least [`SEVERE_WAYS`].
const MIN_CYCLE_GAIN_IF_SEVERE: f32 = 0.1;
const SEVERE_WAYS: u32 = 4;
/// The fraction of the excess cycles that a layout may leave.
const MAX_REMAINING_EXCESS: f32 = 0.5;
/// The fraction of the total cost, instructions and registers included, that a layout must save.
pub const MIN_NET_GAIN: f32 = 0.02;
/// The fraction of the cost that narrower accesses must save if they save no bank cycles. The back
/// end may hoist the arithmetic of wide accesses out of a loop, but it issues every access.
pub const MIN_NARROWING_GAIN: f32 = 0.05;
/// The same for splitting the source's accesses to rows of a run-time pitch, whatever cycles that
/// saves. For a pitch that was not sampled, each part can conflict as much as the whole access did.
const MIN_SPLITTING_GAIN: f32 = 0.2;
/// The fraction of the cost that kernel versioning must save, since it doubles the kernel's code.
pub const MIN_VERSIONING_GAIN: f32 = 0.1;
/// The fraction of the ideal cycles that a layout may add in any one scenario.
pub const MAX_SCENARIO_REGRESSION: f32 = 1e-3;
/// The upper end of the range of an unknown trip count. The lower end is 1.
const MAX_TRIP_COUNT: f64 = 65536.0;
/// The fraction of its bank cycles that a layout is charged for doubling the array's size.
pub const GROWTH_PENALTY: f32 = 0.125;
/// The further fraction of its remaining conflict cycles that a run-time swizzle is charged. They
/// delay the access's users, whereas address arithmetic overlaps with other waves' accesses.
pub const CONFLICT_PENALTY: f32 = 0.5;
/// The fraction of the ideal cycles that each further XOR term of a swizzle must save.
pub const MIN_XOR_TERM_GAIN: f32 = 1.0 / 32.0;
/// Up to this conflict factor, an array is unchanged if the source already pads it, or if it only
/// needs wider accesses that the back end can form itself.
const MAX_TOLERATED_FACTOR: f32 = 2.0;

/// Why an array keeps its layout. The `Display` text appears in remarks.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Refusal {
    NoConflict,
    SerialisedAtomics,
    NoMemoryForAlignment,
    AlreadyPadded { factor: f32 },
    FixedWidth,
    NoMatrixPadding(MatrixRefusal),
    InsufficientGain,
    DependsOnLaunch,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoConflict => "no bank conflict was found",
            Self::SerialisedAtomics => "atomics on one word are serialised in any layout",
            Self::NoMemoryForAlignment => {
                "there is no spare shared memory for the alignment that a new layout needs"
            }
            Self::AlreadyPadded { factor } => {
                return write!(
                    formatter,
                    "it is already padded, and the remaining conflict factor, {factor:.1}, \
                     does not exceed the threshold of {MAX_TOLERATED_FACTOR:.1}"
                );
            }
            Self::FixedWidth => "a misaligned access to it cannot be split",
            Self::NoMatrixPadding(refusal) => return refusal.fmt(formatter),
            Self::InsufficientGain => {
                "no layout saves enough bank cycles to offset its address arithmetic"
            }
            Self::DependsOnLaunch => {
                "the best layout depends on the thread block size or a kernel argument"
            }
        })
    }
}

impl Conflicts<'_> {
    /// Whether removing the conflicts could meet the lowest gain threshold.
    pub fn is_significant(&self) -> bool {
        self.avoidable_factor() > 1.0 + MIN_CYCLE_GAIN_IF_SEVERE
    }

    /// Whether the conflict factor, avoidable or not, is high enough to report.
    pub fn are_reportable(&self) -> bool {
        self.factor() > 1.0 + MIN_CYCLE_GAIN_IF_SEVERE
    }
}

/// Refuses, before any search, an array whose conflicts cannot justify a layout.
pub fn check_conflicts(problem: &Problem, before: &Conflicts) -> Result<(), Refusal> {
    let factor = before.avoidable_factor();
    if !before.is_significant() {
        Err(Refusal::NoConflict)
    } else if factor <= MAX_TOLERATED_FACTOR
        && before.max_conflict_ways <= SEVERE_WAYS
        && !problem.is_dynamic
        && appears_padded(problem)
    {
        Err(Refusal::AlreadyPadded { factor })
    } else if before.max_conflict_ways < SEVERE_WAYS
        && before.ideal_cycles > before.cycles * (1.0 - MIN_CYCLE_GAIN)
    {
        Err(Refusal::InsufficientGain)
    } else {
        Ok(())
    }
}

/// The fraction of a wider granule's cost that a narrower one must save.
pub fn get_min_narrowing_gain(splits_pitched_access: bool, saves_cycles: bool) -> f32 {
    match (splits_pitched_access, saves_cycles) {
        (true, _) => MIN_SPLITTING_GAIN,
        (false, false) => MIN_NARROWING_GAIN,
        (false, true) => 0.0,
    }
}

/// What the search predicts for its cheapest layout.
pub struct Prediction {
    /// Bank cycles divided by ideal cycles.
    pub avoidable_factor: f32,
    pub cost: f32,
    pub source_cost: f32,
    /// Whether the layout keeps every offset, and only widens accesses.
    pub is_identity: bool,
    /// Whether the back end can form the layout's wider accesses itself.
    pub can_back_end_widen: bool,
}

/// Refuses a layout whose predicted gain is below a threshold.
pub fn check_gain(before: &Conflicts, after: &Prediction) -> Result<(), Refusal> {
    let (factor_before, factor_after) = (before.avoidable_factor(), after.avoidable_factor);
    let is_severe = before.max_conflict_ways >= SEVERE_WAYS;
    let min_gain = if is_severe { MIN_CYCLE_GAIN_IF_SEVERE } else { MIN_CYCLE_GAIN };
    let is_redundant = factor_before < MAX_TOLERATED_FACTOR && after.can_back_end_widen;
    if factor_after > factor_before * (1.0 - min_gain)
        || after.cost > after.source_cost * (1.0 - MIN_NET_GAIN)
        || factor_after - 1.0 > (factor_before - 1.0) * MAX_REMAINING_EXCESS
        || (after.is_identity && (is_redundant || factor_after > 1.0 + MIN_CYCLE_GAIN))
    {
        return Err(Refusal::InsufficientGain);
    }
    Ok(())
}

/// Whether a layout adds bank cycles in any scenario, with each unknown trip count at either end of
/// its range. `before` and `after` list the phases without and with it, each with its cycles.
pub fn regresses_any_trip_count<'a>(
    before: impl IntoIterator<Item = (&'a Phase<'a>, u32)>,
    after: impl IntoIterator<Item = (&'a Phase<'a>, u32)>,
) -> bool {
    let tolerance = f64::from(MAX_SCENARIO_REGRESSION);
    let before =
        before.into_iter().map(|(phase, cycles)| (phase, -f64::from(cycles) * (1.0 + tolerance)));
    let after = after.into_iter().map(|(phase, cycles)| (phase, f64::from(cycles)));
    // The added cycles of one iteration, by scenario and loop nest. A loop sorts after its parent.
    let mut changes: BTreeMap<(usize, &[u32]), f64> = BTreeMap::new();
    for (phase, cycles) in before.chain(after) {
        let Request { scenario, weight, unknown_loops, .. } = phase.request;
        let (ids, scale) = match unknown_loops {
            Some(loops) => (&loops.ids[..], loops.min_weight / weight),
            None => (&[][..], 1.0),
        };
        *changes.entry((*scenario, ids)).or_default() += cycles * f64::from(phase.weight * scale);
    }
    while let Some(((scenario, ids), change)) = changes.pop_last() {
        match ids.split_last() {
            Some((_, parent)) => {
                *changes.entry((scenario, parent)).or_default() +=
                    change.max(change * MAX_TRIP_COUNT)
            }
            None if change > 0.0 => return true,
            None => {}
        }
    }
    false
}

/// Whether the array or its rows are slightly larger than a power of two. A row whose last element
/// is accessed has a halo, not padding.
fn appears_padded(problem: &Problem) -> bool {
    let exceeds_power_of_two = |bytes: u32, divisor: u32| {
        let power = 1 << bytes.max(1).ilog2();
        (power + 1..=power + power / divisor).contains(&bytes)
    };
    let is_padded_row = |&stride: &u32| {
        let reaches_end = |request: &Request| {
            let bytes = problem.sites[request.site].bytes;
            !request.is_data_dependent
                && request.lanes.iter().any(|&(_, offset)| offset % stride + bytes == stride)
        };
        exceeds_power_of_two(stride, 8) && !problem.requests.iter().any(reaches_end)
    };
    exceeds_power_of_two(problem.bytes, 15)
        || (4..10).any(|power| problem.bytes.is_multiple_of((1 << power) + 1))
        || problem.declared_strides.iter().any(is_padded_row)
}
