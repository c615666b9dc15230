//! The JSON that goes in and comes out. scripts/kptools/executor.py mirrors it.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Deserialize)]
pub struct Request {
    /// Textual IR, from LLVM 19 to 22.
    pub module: String,
    pub launches: Vec<Launch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub kernel: String,
    /// Work-items in all. Where `block` does not divide it, the last thread blocks are partial.
    pub items: [u64; 3],
    pub block: [u64; 3],
    /// The thread blocks to run, in order.
    pub groups: Vec<[u64; 3]>,
    pub dynamic_bytes: u64,
    /// One for each scalar of each parameter.
    pub arguments: Vec<Argument>,
    /// The operations that a thread block's waves may run before it counts as hung.
    pub step_limit: u64,
}

impl Launch {
    pub fn get_block_size(&self, group: [u64; 3], axis: usize) -> u64 {
        self.block[axis].min(self.items[axis] - group[axis] * self.block[axis])
    }

    pub fn get_dimension_count(&self) -> u64 {
        self.items.iter().rposition(|&items| items > 1).map_or(1, |axis| axis as u64 + 1)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    Int(i128),
    Float(f64),
    Seeded(Seeded),
    Bytes(#[serde(with = "hex")] Vec<u8>),
    /// A `local` pointer to this many bytes.
    Local(u64),
}

/// A buffer whose elements are drawn evenly from `low..high`.
#[derive(Clone, Copy, Deserialize)]
pub struct Seeded {
    pub float: bool,
    pub element_bytes: u64,
    pub count: u64,
    pub seed: u64,
    pub low: f64,
    pub high: f64,
}

#[derive(Serialize)]
pub struct Report {
    /// By argument position; `None` for what is not a buffer.
    pub buffers: Vec<Option<Contents>>,
    /// The module's own variables that changed.
    pub globals: BTreeMap<String, Contents>,
    pub faults: Vec<Fault>,
    /// Without dynamic shared memory and `local` arguments.
    pub lds_bytes: u64,
    /// The size of the dynamic buffer and the `local` arguments, if the kernel uses any.
    pub dynamic_bytes: u64,
    /// The highest offset in those bytes that an access touched, discarded loads included.
    pub highest_dynamic_byte: Option<u64>,
    pub arrays: BTreeMap<String, Cycles>,
    /// In order of first execution.
    pub accesses: Vec<AccessCycles>,
}

/// The requests that one instruction made to one array.
#[derive(Serialize)]
pub struct AccessCycles {
    pub array: String,
    /// The line and column of its debug location, then those of each call that it is inlined at.
    pub frames: Vec<[u32; 2]>,
    pub operation: Operation,
    #[serde(flatten)]
    pub cost: Cycles,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Load,
    Store,
    #[serde(rename = "atomic")]
    ReadModifyWrite,
}

#[derive(PartialEq, Serialize)]
pub struct Contents {
    /// Covers the position and new value of each changed byte.
    pub digest: u64,
    pub changed_bytes: u64,
    /// In hexadecimal; left out for a large buffer.
    pub data: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Cycles {
    pub cycles: u64,
    /// What the same requests would take without a conflict.
    pub ideal: u64,
}

#[derive(Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Race,
    Bounds,
    Alignment,
    /// A flag, range, assumption or attribute turned out false.
    Promise,
    Trap,
}
