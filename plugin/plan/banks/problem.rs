//! The input of the bank planner, as plain data that serializes.

use serde::{Deserialize, Serialize};

use crate::model::access::{Request, Site};
use crate::model::launch::LaunchInputs;
use crate::target::banks::Banks;
use crate::target::cost_model::CostModel;

/// One array, and one kernel's accesses to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Problem {
    pub banks: Banks,
    /// The array's size in the source, or if it `is_dynamic` the bytes that the requests reach.
    pub bytes: u32,
    /// Whether only the launch knows the size, so that a layout has to be a swizzle in place.
    pub is_dynamic: bool,
    /// How many row pitches only the launch knows.
    pub pitch_count: usize,
    /// Whether the layout is only for launches whose pitches pass the kernel's guard.
    pub is_pitch_guarded: bool,
    /// By [`Request::scenario`]. Empty if there is no such pitch.
    pub launches: Vec<LaunchInputs>,
    /// The maximum size of a layout.
    pub byte_limit: u32,
    /// The maximum alignment that a layout may require.
    pub alignment_limit: u32,
    /// Whether the back end merges adjacent accesses only if the IR states their alignment.
    pub needs_stated_alignment: bool,
    /// `None` if the processor is unknown.
    pub registers: Option<RegisterBudget>,
    /// The declared sizes of the array's rows and elements.
    pub declared_strides: Vec<u32>,
    pub sites: Vec<Site>,
    pub requests: Vec<Request>,
}

/// The registers of each thread of the kernel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegisterBudget {
    /// The estimate for the source.
    pub used: u32,
    /// Up to this count, something other than registers limits the resident waves.
    pub free_limit: u32,
}

impl RegisterBudget {
    /// The expected fraction of the resident waves that `added` registers cost. The estimate is too
    /// coarse to locate the device's allocation steps, so the loss is continuous.
    pub fn estimate_occupancy_loss(self, added: usize) -> f32 {
        let before = self.used.max(self.free_limit).max(1) as f32;
        (1.0 - before / (self.used as f32 + added as f32)).max(0.0)
    }
}

impl Problem {
    pub fn get_cost_model(&self) -> CostModel {
        CostModel::from_banks(self.banks)
    }

    /// The text that `tools/replay.rs` reads.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a Problem contains no map and no custom serializer")
    }
}
