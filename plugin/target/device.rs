//! Each processor's shared memory and its effect on occupancy.
//!
//! Sources: the CUDA C++ Programming Guide ("Technical Specifications per Compute Capability"),
//! cuda_occupancy.h, libcu++'s `arch_traits`, the limits that ptxas 13 and LLVM's AMDGPU back end
//! report, LLVM's `getMaxWorkGroupsPerCU`, and Mesa's `lds_alloc_granularity`.

use super::Arch;
use super::banks::Banks;

const KIB: u64 = 1024;

/// The maximum work-group size on any NVIDIA or AMD device.
pub const MAX_GROUP_SIZE: u32 = 1024;

/// ptxas's limit for static shared memory, except on architecture-specific targets such as sm_90a.
const NVIDIA_PORTABLE_LIMIT: u64 = 48 * KIB;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Device {
    pub banks: Banks,
    /// The limit on one kernel's static shared memory.
    pub lds_limit: Option<u64>,
    /// The same, for every toolchain release that supports the processor.
    portable_limit: Option<u64>,
    /// `None` if the processor is unknown.
    pub unit: Option<ComputeUnit>,
}

/// The resources that resident work-groups share.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ComputeUnit {
    pub lds_bytes: u64,
    /// A group's shared memory is rounded up to this.
    pub granule: u64,
    /// Shared memory that the driver takes for each group.
    pub reserved_bytes: u64,
    pub max_waves: u32,
    pub max_groups: u32,
    /// A group of more than one wave uses one of these barriers.
    pub barrier_count: u32,
    /// The 32-bit vector registers, summed over all lanes.
    pub register_count: u32,
}

/// Compute capabilities, KiB of shared memory, resident warps, resident blocks.
const NVIDIA: [(&[u32], u64, u32, u32); 13] = [
    (&[20, 21], 48, 48, 8),
    (&[30, 32, 35], 48, 64, 16),
    (&[37], 112, 64, 16),
    (&[50, 53, 60, 62], 64, 64, 32),
    (&[52, 61, 70, 72], 96, 64, 32),
    (&[75], 64, 32, 16),
    (&[80], 164, 64, 32),
    (&[86, 88], 100, 48, 16),
    (&[87], 164, 48, 16),
    (&[89, 120, 121], 100, 48, 24),
    (&[90, 100, 103], 228, 64, 32),
    (&[101, 110], 228, 48, 24),
    (&[107], 228, 32, 16),
];

/// Name prefixes (the first match counts), KiB for a kernel, KiB for a compute unit or work-group
/// processor, granule, resident waves.
type AmdRow = (&'static [&'static str], u64, u64, u64, u32);
const AMD: [AmdRow; 7] = [
    (&["gfx6"], 32, 32, 256, 40),
    (&["gfx950"], 160, 160, 1280, 32),
    (&["gfx90a", "gfx94", "gfx9-4"], 64, 64, 512, 32),
    (&["gfx7", "gfx8", "gfx9"], 64, 64, 512, 40),
    (&["gfx101", "gfx10-1"], 64, 128, 512, 80),
    (&["gfx125", "gfx12-5"], 320, 320, 2048, 64),
    (&["gfx10", "gfx11", "gfx12"], 64, 128, 1024, 64),
];

/// A processor of each generation, and the other names that LLVM accepts for that generation.
const AMD_ALIASES: [(&str, &[&str]); 3] = [
    ("gfx600", &["generic", "generic-hsa", "hainan", "oland", "pitcairn", "tahiti", "verde"]),
    ("gfx700", &["bonaire", "hawaii", "kabini", "kaveri", "mullins"]),
    (
        "gfx801",
        &["carrizo", "fiji", "iceland", "polaris10", "polaris11", "stoney", "tonga", "tongapro"],
    ),
];

/// 90 for `sm_90` and `sm_90a`.
pub fn parse_compute_capability(cpu: &str) -> Option<u32> {
    cpu.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse().ok()
}

/// The VGPRs of each thread at the maximum wave count. RDNA parts with larger files allow more.
fn get_amd_full_occupancy_registers(cpu: &str, wave_size: u32) -> u32 {
    if cpu.starts_with("gfx1") {
        2048 / wave_size
    } else if ["gfx90a", "gfx94", "gfx9-4", "gfx95"].iter().any(|name| cpu.starts_with(name)) {
        64
    } else {
        24
    }
}

impl Device {
    /// From a function's `target-cpu` and `target-features`, either of which may be empty.
    pub fn new(arch: Arch, cpu: &str, features: &str) -> Self {
        match arch {
            Arch::Nvptx => Self::from_nvidia_processor(cpu),
            Arch::Amdgcn => Self::from_amd_processor(cpu, features),
            Arch::Spirv => Self::from_banks(Banks::COMMON),
        }
    }

    /// A device whose capacities are unknown.
    fn from_banks(banks: Banks) -> Self {
        Self { banks, lds_limit: None, portable_limit: None, unit: None }
    }

    fn from_nvidia_processor(cpu: &str) -> Self {
        let capability = parse_compute_capability(cpu).unwrap_or(0);
        let known = NVIDIA.iter().find(|(capabilities, ..)| capabilities.contains(&capability));
        let unit = known.map(|&(_, kib, max_waves, max_groups)| ComputeUnit {
            lds_bytes: kib * KIB,
            granule: if (30..80).contains(&capability) { 256 } else { 128 },
            reserved_bytes: if capability >= 80 { KIB } else { 0 },
            max_waves,
            max_groups,
            barrier_count: max_groups,
            register_count: if capability < 30 { 1 << 15 } else { 1 << 16 },
        });
        let portable_limit = Some(NVIDIA_PORTABLE_LIMIT);
        let lds_limit = if cpu.ends_with('a') {
            unit.map(|unit| unit.lds_bytes - unit.reserved_bytes)
        } else {
            portable_limit
        };
        Self { banks: Banks::NVIDIA, lds_limit, portable_limit, unit }
    }

    fn from_amd_processor(cpu: &str, features: &str) -> Self {
        let alias = AMD_ALIASES.iter().find(|(_, aliases)| aliases.contains(&cpu));
        let cpu = alias.map_or(cpu, |&(processor, _)| processor);
        let has_feature = |feature| features.split(',').any(|listed| listed == feature);
        let is_rdna = cpu.starts_with("gfx1");
        let wave_size = if is_rdna && !has_feature("+wavefrontsize64") { 32 } else { 64 };
        let known = AMD.iter().find(|(names, ..)| names.iter().any(|name| cpu.starts_with(name)));
        let banks = Banks::from_amd_processor(cpu, wave_size);
        let Some(&(_, limit, unit_kib, granule, waves)) = known else {
            return Self::from_banks(banks);
        };
        // In CU mode a group has half of a work-group processor.
        let (kib, max_waves) = if unit_kib > limit && has_feature("+cumode") {
            (limit, waves / 2)
        } else {
            (unit_kib, waves)
        };
        Self {
            banks,
            lds_limit: Some(limit * KIB),
            portable_limit: Some(limit * KIB),
            unit: Some(ComputeUnit {
                lds_bytes: kib * KIB,
                granule,
                reserved_bytes: 0,
                max_waves,
                max_groups: max_waves,
                // 16 for each compute unit; a work-group processor has two.
                barrier_count: if kib > limit { 32 } else { 16 },
                register_count: max_waves
                    * wave_size
                    * get_amd_full_occupancy_registers(cpu, wave_size),
            }),
        }
    }

    /// The work-groups that can be resident on one compute unit, ignoring register limits.
    pub fn count_resident_groups(&self, lds_bytes: u64, group_size: u32) -> Option<u32> {
        let unit = self.unit?;
        let wave_count = group_size.div_ceil(self.banks.wave_size).max(1);
        let max_groups = if wave_count == 1 { unit.max_groups } else { unit.barrier_count };
        let by_waves = unit.max_waves / wave_count;
        let footprint = lds_bytes.saturating_add(unit.reserved_bytes).div_ceil(unit.granule);
        let by_memory = (unit.lds_bytes / unit.granule).checked_div(footprint).unwrap_or(u64::MAX);
        Some(by_memory.min(by_waves.min(max_groups).into()) as u32)
    }

    /// The registers that each thread can have without lowering [`Self::count_resident_groups`].
    pub fn get_free_register_limit(&self, lds_bytes: u64, group_size: u32) -> Option<u32> {
        let groups = self.count_resident_groups(lds_bytes, group_size)?;
        let threads = groups * group_size.next_multiple_of(self.banks.wave_size);
        self.unit?.register_count.checked_div(threads)
    }

    /// The size that `lds_bytes` can grow to without lowering occupancy, for work-groups of
    /// `group_size` or more.
    pub fn get_free_growth_limit(&self, lds_bytes: u64, group_size: u32) -> u64 {
        let groups = self.count_resident_groups(lds_bytes, group_size).filter(|&groups| groups > 0);
        let limit = self.portable_limit.filter(|&limit| lds_bytes <= limit).or(self.lds_limit);
        let (Some(unit), Some(limit), Some(groups)) = (self.unit, limit, groups) else {
            return lds_bytes;
        };
        let share = unit.lds_bytes / unit.granule / u64::from(groups) * unit.granule;
        (share - unit.reserved_bytes).min(limit).max(lds_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_does_not_lower_occupancy() {
        let gfx942 = Device::new(Arch::Amdgcn, "gfx942", "");
        assert_eq!(gfx942.count_resident_groups(16384, 128), Some(4));
        assert_eq!(gfx942.get_free_growth_limit(16384, 128), 16384);
        assert_eq!(gfx942.get_free_growth_limit(4096, 256), 8192);

        let hopper = Device::new(Arch::Nvptx, "sm_90a", "");
        assert_eq!(hopper.count_resident_groups(16384, 128), Some(13));
        assert_eq!(hopper.get_free_growth_limit(16384, 128), 16896);
        assert_eq!(hopper.get_free_growth_limit(8192, 1024), 48 * KIB);
        assert_eq!(hopper.get_free_growth_limit(64 * KIB, 128), 75 * KIB);
    }

    #[test]
    fn registers_are_free_while_shared_memory_limits_occupancy() {
        let hopper = Device::new(Arch::Nvptx, "sm_90", "");
        assert_eq!(hopper.get_free_register_limit(4096, 256), Some(32));
        assert_eq!(hopper.get_free_register_limit(48 * KIB, 256), Some(64));
        let gfx942 = Device::new(Arch::Amdgcn, "gfx942", "");
        assert_eq!(gfx942.get_free_register_limit(4096, 256), Some(64));
        assert_eq!(gfx942.get_free_register_limit(16384, 256), Some(128));
    }

    #[test]
    fn an_unknown_device_allows_no_growth() {
        for (arch, cpu) in [(Arch::Spirv, ""), (Arch::Amdgcn, ""), (Arch::Nvptx, "sm_999")] {
            assert_eq!(Device::new(arch, cpu, "").get_free_growth_limit(4096, 256), 4096);
        }
    }
}
