use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::address::AddressDag;
use super::layout::Map;
use super::search::choose_layout;
use super::verify::{Leaves, draw_inputs, is_near, map_in_launch};
use super::*;
use crate::model::access::{Request, Site, Width};
use crate::model::launch::LaunchInputs;
use crate::model::offset::{Offset, Term};
use crate::target::banks::{AccessKind, Banks};

fn build_problem(bytes: u32, byte_limit: u32) -> Problem {
    Problem {
        banks: Banks::COMMON,
        bytes,
        is_dynamic: false,
        pitch_count: 0,
        is_pitch_guarded: false,
        launches: Vec::new(),
        byte_limit,
        alignment_limit: 16,
        needs_stated_alignment: false,
        registers: None,
        declared_strides: vec![12, 24, 48, 80, 132, 192],
        sites: Vec::new(),
        requests: Vec::new(),
    }
}

pub(super) fn build_site(scale: u32, constant: u32, writes: bool) -> Site {
    let terms = [Term::new(0, scale, 1023)].into_iter().collect();
    let offset = Offset { terms, constant };
    Site {
        matrix: None,
        offset,
        bytes: 4,
        alignment: 4,
        scalar_bytes: 4,
        kind: if writes { AccessKind::Write } else { AccessKind::Read },
        width: Width::Free,
        is_in_loop: false,
        sequence: 0,
    }
}

/// An array that one wave accesses at each of these strides.
pub(super) fn build_strided_problem(bytes: u32, byte_limit: u32, strides: &[u32]) -> Problem {
    let request = |(site, stride): (usize, &u32)| Request {
        site,
        lanes: (0..32).map(|lane| (lane, u32::from(lane) * stride)).collect(),
        weight: 1.0,
        is_data_dependent: false,
        scenario: 0,
        unknown_loops: None,
    };
    Problem {
        sites: strides.iter().map(|&stride| build_site(stride, 0, true)).collect(),
        requests: strides.iter().enumerate().map(request).collect(),
        ..build_problem(bytes, byte_limit)
    }
}

fn solve_problem(problem: &Problem) -> Result<Plan, Refusal> {
    choose_layout(problem, &count_conflicts(problem).unwrap())
}

/// An array's size, and any layout that the search could give it.
fn generate_layouts() -> impl Strategy<Value = (u32, Layout)> {
    let indices = prop::collection::vec(any::<Index>(), 1..4);
    (260..6000u32, 0..2000u32, select(&[4, 8, 16][..]), any::<[bool; 2]>(), indices).prop_map(
        |(bytes, spare_bytes, granule, [may_grow, by_rows], indices)| {
            let problem = build_problem(bytes, bytes + if may_grow { spare_bytes } else { 0 });
            let rows = candidates::list_row_layouts(&problem, granule, &[]);
            if by_rows && !rows.is_empty() {
                return (bytes, indices[0].get(&rows).clone());
            }
            let xor_terms = candidates::list_xor_terms(&problem, granule);
            let xor_terms: Vec<_> = indices.iter().map(|index| *index.get(&xor_terms)).collect();
            (bytes, candidates::build_swizzle(&problem, granule, &xor_terms))
        },
    )
}

fn generate_offsets() -> impl Strategy<Value = Offset> {
    let scale =
        select(&[1, 2, 4, 8, 12, 16, 24, 48, 64, 128, 132, 192, 256, -4, -128, 1 << 30][..]);
    let ones = select(&[0, 1, 3, 6, 7, 15, 24, 31, 1023, !3, !0][..]);
    let constant = prop_oneof![0..64, -600..3000, (-8..64).prop_map(|n| n * 16), Just(1 << 30)];
    let max_value = prop_oneof![Just(u32::MAX), 0..40u32];
    (prop::collection::vec((scale, ones, max_value), 0..4), constant).prop_map(
        |(terms, constant)| {
            let term = |(leaf, (scale, ones, max_value)): (u32, (i32, u32, u32))| {
                Term::new(leaf, scale as u32, ones).with_max_value(max_value)
            };
            Offset { terms: (0..).zip(terms).map(term).collect(), constant: constant as u32 }
        },
    )
}

/// Small numbers, some negative and some with high bits that a scale wraps away.
fn generate_leaves() -> impl Strategy<Value = [u32; 3]> {
    let high = select(&[0, 0, 0, 1 << 25, 1 << 30, 3 << 28][..]);
    prop::array::uniform3((-6..40i32, high).prop_map(|(low, high)| (low + high) as u32))
}

/// A size, and any swizzle in place that the search could give it.
fn generate_in_place_layouts() -> impl Strategy<Value = (u32, Layout)> {
    let picks = prop::collection::vec(any::<Index>(), 1..4);
    (260..6000u32, select(&[4, 8, 16][..]), any::<[bool; 3]>(), picks).prop_map(
        |(bytes, granule, [has_pitch, is_dynamic, is_pitch_guarded], picks)| {
            let problem = Problem {
                is_dynamic: is_dynamic || !has_pitch,
                is_pitch_guarded,
                ..build_problem(bytes, bytes)
            };
            if has_pitch {
                return (bytes, picks[0].get(&runtime::list_candidates(&problem, granule)).clone());
            }
            let terms = candidates::list_xor_terms(&problem, granule);
            let terms: Vec<_> = picks.iter().map(|pick| *pick.get(&terms)).collect();
            (bytes, candidates::build_swizzle(&problem, granule, &terms))
        },
    )
}

proptest! {
    #![proptest_config(crate::plan::seeded(1500))]

    #[test]
    fn a_swizzle_in_place_permutes_the_bytes_of_any_size(
        (bytes, layout) in generate_in_place_layouts(),
        inputs in any::<u64>().prop_map(draw_inputs),
    ) {
        let inputs = LaunchInputs { size: bytes, ..inputs };
        let mut mapped: Vec<_> = (0..bytes).step_by(4).map(|offset| map_in_launch(&layout, inputs, offset)).collect();
        mapped.sort_unstable();
        prop_assert!(mapped.into_iter().eq((0..bytes).step_by(4)));
    }

    #[test]
    fn addresses_follow_the_layout(
        (bytes, layout) in prop_oneof![generate_layouts(), generate_in_place_layouts()],
        inputs in any::<u64>().prop_map(draw_inputs),
        offsets in prop::collection::vec(generate_offsets(), 8),
        trials in prop::collection::vec(generate_leaves(), 24),
    ) {
        prop_assert_eq!(verify_layout(&layout, bytes), Ok(()));
        for symbolic in offsets {
            // An address as it is first computed, and as it is computed again much later.
            let mut dag = AddressDag::default();
            let first = dag.address(&layout, &symbolic);
            dag.first_reusable_node = dag.nodes.len();
            let addresses = [first, dag.address(&layout, &symbolic)];
            for leaves in &trials {
                let leaves = Leaves::new(&symbolic, inputs, |leaf| leaves[leaf as usize]);
                let offset = leaves.evaluate_offset();
                prop_assert!(offset.is_multiple_of(symbolic.alignment()));
                for (leaf, limit) in symbolic.get_leaf_limits(offset).filter(|_| offset < bytes) {
                    prop_assert!(leaves.get(leaf) <= limit, "{:?}", symbolic);
                }
                for address in addresses {
                    let mapped = leaves.evaluate_address(&dag, address);
                    if offset < bytes {
                        prop_assert_eq!(mapped, Some(map_in_launch(&layout, inputs, offset) as i32), "{:?}", symbolic);
                    } else {
                        prop_assert!(is_near(&layout, bytes, offset, mapped), "{:?} {:?}", symbolic, mapped);
                    }
                }
            }
        }
    }

    /// Runs a sequence of loads and stores in source order and in merged order.
    #[test]
    fn merging_preserves_loaded_and_stored_values(
        accesses in prop::collection::vec((select(&[16, 16, 16, 32][..]), 0..6u32, 1..3u32, any::<bool>()), 1..24),
        leaf in 0..2u32,
    ) {
        let sites: Vec<_> = accesses.iter().map(|&(scale, word, words, writes)| Site { bytes: words * 4, ..build_site(scale, word * 4, writes) }).collect();
        let run = |order: Vec<usize>| {
            let (mut memory, mut loaded) = ([None; 16], vec![Vec::new(); sites.len()]);
            for index in order {
                let (scale, word, words, writes) = accesses[index];
                let range = &mut memory[(leaf * scale / 4 + word) as usize..][..words as usize];
                if writes { range.fill(Some(index)) } else { loaded[index] = range.to_vec() }
            }
            (memory, loaded)
        };
        let layout = Layout::identity(64, 16);
        let plan = plan_accesses(&layout, &sites, &[]).unwrap();
        prop_assert_eq!(verify_accesses(&layout, 64, &sites, &[], &plan), Ok(()));
        let merged = plan.accesses.into_iter().flat_map(|(access, _)| access.sites).collect();
        prop_assert_eq!(run(merged), run((0..sites.len()).collect()));
    }
}

/// The verdict on `accesses` under the identity, with right addresses.
fn verify_identity(
    granule: u32,
    sites: &[Site],
    accesses: Vec<RewrittenAccess>,
) -> Result<(), Violation> {
    let (layout, mut dag) = (Layout::identity(256, granule), AddressDag::default());
    let addresses: Vec<_> =
        accesses.iter().map(|access| dag.address(&layout, &access.offset(sites))).collect();
    let accesses = accesses.into_iter().zip(addresses).collect();
    verify_accesses(
        &layout,
        256,
        sites,
        &[],
        &AccessPlan { dag, accesses, pointer_offsets: Vec::new(), strides: Vec::new() },
    )
}

#[test]
fn the_verifier_rejects_broken_plans() {
    let layout = |map, granule, bytes| Layout { map, granule, bytes };
    let padded = Map::Padded { row: 128, gap: 4 };
    let check_map = |layout| verify_layout(&layout, 256);
    assert_eq!(check_map(layout(padded.clone(), 4, 260)), Ok(()));
    assert_eq!(
        check_map(layout(padded.clone(), 4, 256)),
        Err(Violation::OutsideArray { offset: 252 })
    );
    assert_eq!(check_map(layout(padded, 8, 260)), Err(Violation::BrokenGranule { offset: 128 }));
    let too_few_rows = layout(Map::Transposed { row: 64, rows: 2 }, 4, 256);
    assert_eq!(check_map(too_few_rows), Err(Violation::SharedByte { offset: 128 }));

    let sites = [build_site(4, 0, false), build_site(4, 4, false)];
    let merged =
        RewrittenAccess { sites: [0, 1].into_iter().collect(), start: 0, bytes: 8, alignment: 8 };
    assert_eq!(verify_identity(16, &sites, vec![merged]), Err(Violation::Misaligned { site: 0 }));
    assert_eq!(verify_identity(16, &sites, Vec::new()), Err(Violation::NotCovered { site: 0 }));
}

#[test]
fn the_verifier_rejects_arithmetic_for_another_layout() {
    let pad =
        |gap| Layout { map: Map::Padded { row: 128, gap }, granule: 4, bytes: 4096 + 31 * gap };
    let check = |site: Site, emitted: &Offset, gap| {
        let plan =
            plan_accesses(&pad(gap), &[Site { offset: emitted.clone(), ..site.clone() }], &[]);
        verify_accesses(&pad(4), 4096, &[site], &[], &plan.unwrap())
    };
    let column = build_site(128, 0, false);
    assert_eq!(check(column.clone(), &column.offset, 4), Ok(()));
    let outcome = check(column.clone(), &column.offset, 8);
    assert!(matches!(outcome, Err(Violation::WrongAddress { site: 0, .. })), "{outcome:?}");

    let constant = |constant: i32| Offset { constant: constant as u32, ..Offset::default() };
    let before_start = Site { offset: constant(-4), ..column };
    assert_eq!(check(before_start.clone(), &constant(-4), 4), Ok(()));
    let outcome = check(before_start, &constant(1 << 19), 4);
    assert_eq!(outcome, Err(Violation::FarOutside { site: 0, offset: -4 }));
}

#[test]
fn an_aligned_scalar_is_not_split() {
    let sites = [Site { bytes: 8, alignment: 8, scalar_bytes: 8, ..build_site(8, 0, true) }];
    assert_eq!(vectorize(&sites, 4), None);
    let halves: Vec<_> = vectorize::split_site(0, 8, 4).collect();
    let outcome = verify_identity(4, &sites, halves);
    assert_eq!(outcome, Err(Violation::SplitScalar { site: 0 }));
}

#[test]
fn column_conflicts_are_removed_with_or_without_growth() {
    for row in [16, 48, 64, 128, 192, 512] {
        for spare_bytes in [0, 128] {
            let problem = build_strided_problem(row * 32, row * 32 + spare_bytes, &[4, row]);
            let plan = solve_problem(&problem).unwrap();
            assert_eq!(plan.factor_after, 1.0, "rows of {row}: {}", plan.layout);
            assert!(plan.layout.bytes <= problem.byte_limit);
        }
    }
}

#[test]
fn odd_strides_keep_their_layout() {
    assert_eq!(
        solve_problem(&build_strided_problem(4224, 8192, &[4, 132])),
        Err(Refusal::NoConflict)
    );
}

#[test]
fn a_layout_that_regresses_one_scenario_is_refused() {
    let mut problem = build_strided_problem(4224, 4224, &[128, 132, 124]);
    problem.requests[0].weight = 100.0;
    problem.requests[1..].iter_mut().for_each(|request| request.scenario = 1);
    assert_eq!(solve_problem(&problem), Err(Refusal::DependsOnLaunch));
}

#[test]
fn the_refusal_of_a_padded_array_states_its_factor() {
    let refusal = solve_problem(&build_strided_problem(4224, 8192, &[8, 132])).unwrap_err();
    assert!(refusal.to_string().ends_with("factor, 1.5, does not exceed the threshold of 2.0"));
}

#[test]
fn transpositions_and_swizzles_round_up_only_within_the_limit() {
    for (byte_limit, expected) in [(1000, 1000), (1024, 1024)] {
        let problem = build_problem(1000, byte_limit);
        let term = layout::XorTerm { shift: 5, field: 0x7c, copies: 1, mask: 0x7c };
        assert_eq!(candidates::build_swizzle(&problem, 4, &[term]).bytes, expected);
        let transposed = Map::Transposed { row: 128, rows: 8 };
        let layouts = candidates::list_row_layouts(&problem, 4, &[]);
        let size =
            layouts.iter().find(|layout| layout.map == transposed).map(|layout| layout.bytes);
        assert_eq!(size, (byte_limit == 1024).then_some(1024));
    }
}
