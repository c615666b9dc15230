//! What instructions and registers cost on a device, in the unit of the bank planner: the cycle in
//! which the banks serve one conflict-free phase.
//!
//! These weights describe hardware. The gain that justifies a rewrite is the planner's policy.

use super::banks::Banks;

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct CostModel {
    /// The bank cycles that one instruction of 32 lanes costs.
    instruction_cycles: f32,
    /// The wave size divided by 32.
    wave_scale: f32,
    /// The instructions that one shared memory access counts as.
    pub access_instructions: f32,
    /// The same for an addition, a shift or an XOR.
    pub simple_instructions: f32,
    /// The same for a multiplication or an AND, which fuses with the next addition or XOR.
    pub fused_instructions: f32,
    /// The same for a division by a constant.
    pub division_instructions: f32,
    /// The same for a comparison and its select.
    pub select_instructions: f32,
    /// The same for the entry test of a versioned kernel.
    version_test_instructions: f32,
    /// The cost of one live register, as a fraction of an array's conflict-free cycles.
    pub register_fraction: f32,
    /// The cost of losing all resident waves, in the same unit.
    pub occupancy_fraction: f32,
    /// Live registers beyond this count add no cost.
    pub max_register_count: usize,
}

impl CostModel {
    /// The weights of a device with 32 lanes in a wave.
    const WAVE_32: Self = Self {
        // A multiprocessor issues about four instructions per bank cycle, and the two overlap.
        instruction_cycles: 0.15,
        wave_scale: 1.0,
        // More than 1, because wide accesses also broadcast better.
        access_instructions: 1.6,
        simple_instructions: 1.0,
        fused_instructions: 0.5,
        division_instructions: 4.0,
        select_instructions: 2.0,
        // The test has six instructions, and delays the kernel's first loads.
        version_test_instructions: 10.0,
        // The back end has less freedom to schedule.
        register_fraction: 0.006,
        // A kernel slows with its waves, and lasts some multiple of one array's bank cycles.
        occupancy_fraction: 3.0,
        max_register_count: 64,
    };

    /// The model of the device that has `banks`. Devices differ only in their wave size.
    pub fn from_banks(banks: Banks) -> Self {
        Self { wave_scale: (banks.wave_size / 32) as f32, ..Self::WAVE_32 }
    }

    /// The bank cycles that one instruction of a whole wave costs.
    pub fn get_instruction_cycles(&self) -> f32 {
        self.instruction_cycles * self.wave_scale
    }

    /// The bank cycles that the entry test of a versioned kernel costs `wave_count` waves, of any
    /// size.
    pub fn get_version_test_cycles(&self, wave_count: u32) -> f32 {
        wave_count as f32 * self.version_test_instructions * self.instruction_cycles
    }
}
