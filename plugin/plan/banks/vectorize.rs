//! Fits accesses to a granule: wider ones are split, and adjacent ones that fill one are merged.
//!
//! No resulting access crosses a granule boundary, by its stated alignment or its known bits. Sites
//! merge only within a range that has no read or write after an overlapping write, so the values
//! loaded and stored are unchanged. The work for each site is bounded by a constant.
//!
//! For example, four 4-byte loads at `16 * i + 0, 4, 8, 12` become one access for a granule of 16
//! bytes, and two for a granule of 8.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::problem::Problem;
use crate::model::access::{Site, Width};
use crate::model::offset::Offset;
use crate::target::banks::MAX_ACCESS_BYTES;

/// One access of the rewritten code: a part of one site, or several whole sites.
#[derive(Clone, PartialEq, Debug)]
pub struct RewrittenAccess {
    /// In order of address.
    pub sites: SmallVec<usize, 4>,
    /// Its byte offset within its first site.
    pub start: u32,
    pub bytes: u32,
    pub alignment: u32,
}

impl RewrittenAccess {
    pub fn offset(&self, sites: &[Site]) -> Offset {
        sites[self.sites[0]].offset.plus(self.start)
    }

    /// The byte offset of each of its sites, relative to the first.
    pub fn list_site_offsets(&self, sites: &[Site]) -> impl Iterator<Item = u32> {
        let first = sites[self.sites[0]].offset.constant;
        self.sites.iter().map(move |&site| sites[site].offset.constant.wrapping_sub(first))
    }

    /// The site at which it is inserted: the first of merged loads, or the last of merged stores.
    pub fn position(&self, sites: &[Site]) -> usize {
        let choose = if sites[self.sites[0]].writes() { usize::max } else { usize::min };
        self.sites.iter().copied().fold(self.sites[0], choose)
    }
}

/// `None` if a site or a scalar that cannot be split may cross a granule boundary. The parts of
/// a site are consecutive in the result.
pub fn vectorize(sites: &[Site], granule: u32) -> Option<Vec<RewrittenAccess>> {
    let is_split = |site: &Site| {
        (site.width == Width::Fixed && site.bytes > site.alignment.min(granule))
            || (site.scalar_bytes > granule && site.scalar_bytes <= get_proved_alignment(site))
    };
    if sites.iter().any(is_split) {
        return None;
    }
    Some(fit_to_granule(sites, granule, get_proved_alignment))
}

/// The baseline of a layout: the accesses that LLVM's back end forms from the stated alignments.
/// Nothing is known of a SPIR-V consumer, so there they stay as written.
pub fn list_source_accesses(problem: &Problem) -> Vec<RewrittenAccess> {
    if problem.needs_stated_alignment {
        return fit_to_granule(&problem.sites, MAX_ACCESS_BYTES, |site| site.alignment);
    }
    let sites = problem.sites.iter().enumerate();
    sites
        .flat_map(|(index, site)| {
            split_site(index, site.bytes, site.alignment.min(MAX_ACCESS_BYTES))
        })
        .collect()
}

/// The accesses that the back end emits for the source. A `memcpy` or `memset` counts as wide as
/// its offset allows, as under nvcc.
pub fn predict_machine_accesses(problem: &Problem) -> Vec<RewrittenAccess> {
    fit_to_granule(&problem.sites, MAX_ACCESS_BYTES, |site| {
        if problem.needs_stated_alignment && site.width != Width::Splittable {
            site.alignment
        } else {
            get_proved_alignment(site)
        }
    })
}

pub fn fit_to_granule(
    sites: &[Site],
    granule: u32,
    alignment: impl Fn(&Site) -> u32,
) -> Vec<RewrittenAccess> {
    let mut accesses = Vec::with_capacity(sites.len());
    let mut is_merged = vec![false; sites.len()];
    for run in find_independent_runs(sites) {
        for bytes in [16, 8, 4].into_iter().filter(|&bytes| bytes <= granule) {
            merge_sites(sites, run.clone(), bytes, &alignment, &mut is_merged, &mut accesses);
        }
    }
    for (index, site) in sites.iter().enumerate().filter(|&(index, _)| !is_merged[index]) {
        accesses.extend(split_site(index, site.bytes, alignment(site).min(granule)));
    }
    accesses
}

/// Splits `bytes` bytes of `site` into the widest accesses that `alignment` allows.
pub fn split_site(
    site: usize,
    bytes: u32,
    alignment: u32,
) -> impl Iterator<Item = RewrittenAccess> {
    let mut start = 0;
    std::iter::from_fn(move || {
        if start >= bytes {
            return None;
        }
        let remaining = bytes - start;
        let width = if bytes <= alignment { bytes } else { alignment.min(1 << remaining.ilog2()) };
        let alignment = 1 << (alignment | start).trailing_zeros();
        start += width;
        Some(RewrittenAccess {
            sites: SmallVec::from([site]),
            start: start - width,
            bytes: width,
            alignment,
        })
    })
}

pub fn get_proved_alignment(site: &Site) -> u32 {
    site.alignment.max(site.offset.alignment())
}

/// Ranges of sites in which nothing can touch bytes that an earlier site wrote. Inside one, any
/// load may move up and any store down.
fn find_independent_runs(sites: &[Site]) -> Vec<Range<usize>> {
    /// Bounds the comparisons for each site.
    const MAX_WRITES: usize = 64;
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut writes: Vec<&Site> = Vec::new();
    for (index, site) in sites.iter().enumerate() {
        let may_overlap = |write: &&Site| {
            let distance = site.offset.constant.wrapping_sub(write.offset.constant);
            write.offset.terms != site.offset.terms
                || distance < write.bytes
                || distance.wrapping_neg() < site.bytes
        };
        let is_independent = writes.len() < MAX_WRITES && !writes.iter().any(may_overlap);
        match runs.last_mut() {
            Some(run) if is_independent && sites[run.start].sequence == site.sequence => {
                run.end += 1
            }
            _ => {
                runs.push(index..index + 1);
                writes.clear();
            }
        }
        if site.writes() {
            writes.push(site);
        }
    }
    runs
}

/// Merges the sites of a run that together fill an aligned unit of `bytes`. Loads may overlap, as
/// the vectoriser leaves them; the stores of one run never do.
fn merge_sites(
    sites: &[Site],
    run: Range<usize>,
    bytes: u32,
    alignment: impl Fn(&Site) -> u32,
    is_merged: &mut [bool],
    accesses: &mut Vec<RewrittenAccess>,
) {
    /// Bounds the search among loads of one address.
    const MAX_DUPLICATE_LOADS: usize = 8;
    let is_part = |&index: &usize| {
        let site = &sites[index];
        let fits = site.bytes <= bytes && site.bytes.is_power_of_two();
        site.width == Width::Free && fits && !is_merged[index]
    };
    let parts: Vec<_> = run.clone().filter(is_part).collect();
    let stores: Vec<_> = run.filter(|&index| sites[index].writes()).collect();
    let count_stores_before = |index| stores.partition_point(|&store| store < index);
    let make_key = |index: usize, distance: u32| {
        let Site { offset, kind, .. } = &sites[index];
        (&offset.terms, offset.constant.wrapping_add(distance), *kind)
    };
    let mut starting_at: FxHashMap<_, SmallVec<_, 1>> = FxHashMap::default();
    parts.iter().for_each(|&index| starting_at.entry(make_key(index, 0)).or_default().push(index));
    for &first in parts.iter().filter(|&&index| alignment(&sites[index]) >= bytes) {
        if is_merged[first] {
            continue;
        }
        let find_sites_at =
            |distance| starting_at.get(&make_key(first, distance)).into_iter().flatten();
        let inner = (0..bytes).flat_map(|distance| {
            find_sites_at(distance).take(MAX_DUPLICATE_LOADS).map(move |&index| (distance, index))
        });
        let (mut unit, mut filled) = (SmallVec::from([first]), sites[first].bytes);
        for (distance, index) in inner.filter(|&(_, index)| index != first && !is_merged[index]) {
            // After a store, reloading is cheaper than keeping the value in a register.
            let is_duplicate =
                distance < filled && count_stores_before(index) == count_stores_before(first);
            let site = &sites[index];
            let fits = distance.is_multiple_of(site.scalar_bytes) && distance + site.bytes <= bytes;
            if (distance == filled || is_duplicate) && fits {
                unit.push(index);
                filled = filled.max(distance + sites[index].bytes);
            }
        }
        if filled == bytes && unit.len() > 1 {
            unit.iter().for_each(|&index| is_merged[index] = true);
            accesses.push(RewrittenAccess { sites: unit, start: 0, bytes, alignment: bytes });
        }
    }
}
