//! Changes to IR. Each applies a plan or a fixed rule, and decides nothing.

pub mod annotations;
mod body_map;
pub mod branch_on_pointer;
pub mod clone;
pub mod entry_points;
pub mod expand_memory_intrinsics;
pub mod forward_parameters;
pub mod launch_check;
mod launch_inputs;
pub mod lower_wmma;
pub mod merge_equal_phis;
pub mod pass_fields;
mod permute_lanes;
mod preserve_rounding;
pub mod relayout;
mod remap_accesses;
pub mod select_elements;
mod split_merge;
pub mod unroll;
mod version_kernel;
