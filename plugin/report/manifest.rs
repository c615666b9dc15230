//! The manifest, a stored format: add fields freely, but change none without a new [`FORMAT`].
//! share/manifest.schema.json describes each field.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::io::{self, Write};

use rustc_hash::{FxBuildHasher, FxHasher};
use serde::Serialize;

use super::findings::{Finding, Request};
use super::output::Sink;
use crate::analysis::arguments::Argument;

pub const FORMAT: u32 = 1;

/// A larger manifest is not indented, which would triple its size.
const MAX_INDENTED_KERNELS: usize = 100;

#[derive(Serialize)]
pub struct Manifest<'m> {
    pub format: u32,
    /// Precedes every field of unbounded length, since only the start of a file is searched for it.
    pub job_id: String,
    pub source: Cow<'m, str>,
    pub target: Cow<'m, str>,
    pub kernels: Vec<Kernel<'m>>,
}

#[derive(Serialize)]
pub struct Kernel<'m> {
    pub name: Cow<'m, str>,
    pub demangled_name: String,
    pub file: Option<Cow<'m, str>>,
    pub line: Option<u32>,
    pub cpu: Option<Cow<'m, str>>,
    pub dimension: Option<u64>,
    pub reqd_work_group_size: Option<[u32; 3]>,
    pub work_group_size_hint: Option<[u32; 3]>,
    pub max_work_group_size: Option<u32>,
    pub implicit_inputs: Option<Vec<&'static str>>,
    pub args_size: Option<u64>,
    pub args_align: u64,
    pub args: Vec<Argument<'m>>,
    pub lds: SharedMemory<'m>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct SharedMemory<'m> {
    pub size: u64,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub complete: bool,
    pub launch_sized: bool,
    pub limit: Option<u64>,
    pub occupancy: Option<Occupancy>,
    pub variables: Vec<SharedVariable<'m>>,
}

#[derive(Serialize)]
pub struct Occupancy {
    pub work_group_size: Option<u32>,
    pub groups: u32,
    pub groups_without_lds: u32,
}

#[derive(Serialize)]
pub struct SharedVariable<'m> {
    pub name: Cow<'m, str>,
    pub file: Option<Cow<'m, str>>,
    pub line: Option<u32>,
    pub size: Option<u64>,
    pub address: Option<u64>,
    pub shares_bytes: bool,
    pub layout: Cow<'m, str>,
    pub source_size: Option<u64>,
    pub conflict_factor: Option<f64>,
    pub source_conflict_factor: Option<f64>,
    /// The reason why some or all of its accesses were not analysed.
    pub not_analysed: Option<Cow<'m, str>>,
    /// Where the page draws it: its address, or else a likely one.
    #[serde(skip)]
    pub display_offset: u64,
    /// Its worst request in the source's layout, and in the present one.
    #[serde(skip)]
    pub waves: Option<Box<[Request; 2]>>,
}

impl Manifest<'_> {
    /// Tells two builds of one file apart. Lowering does not change it.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.target.hash(&mut hasher);
        for kernel in &self.kernels {
            (&kernel.name, &kernel.args, kernel.dimension, kernel.line).hash(&mut hasher);
            (kernel.reqd_work_group_size, kernel.work_group_size_hint).hash(&mut hasher);
            let variables = kernel.lds.variables.iter();
            let hashes = variables.map(|v| FxBuildHasher.hash_one((&v.name, v.size, &v.layout)));
            hashes.fold(0, u64::wrapping_add).hash(&mut hasher);
        }
        hasher.finish()
    }
}

pub fn write(manifest: &Manifest, sink: &mut Sink) -> io::Result<()> {
    if manifest.kernels.len() <= MAX_INDENTED_KERNELS {
        serde_json::to_writer_pretty(&mut *sink, manifest)?;
    } else {
        serde_json::to_writer(&mut *sink, manifest)?;
    }
    sink.write_all(b"\n")
}
