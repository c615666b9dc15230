//! Analyses, which compute plain data from IR. None of them changes the module.

pub mod affine;
pub mod annotations;
pub mod arguments;
pub mod bank_conflicts;
pub mod call_graph;
pub mod call_sites;
pub mod entry_guard;
pub mod entry_markers;
pub mod expansion;
pub mod features;
pub mod group_size;
pub mod kernels;
pub mod lifetimes;
pub mod loops;
pub mod matrices;
pub mod pitches;
pub mod pointer;
pub mod reach;
pub mod regions;
pub mod register_pressure;
pub mod scope;
pub mod shared_memory;
pub mod simt_interpreter;
pub mod size_queries;
pub mod uniformity;
pub mod value_range;
