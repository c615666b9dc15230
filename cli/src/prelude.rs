//! Chooses the headers to precompile. Parsing them takes most of the time of a typical file.
//!
//! Only well-known headers qualify, whose meaning does not depend on the project's own macros. A job
//! may get one that it does not include. If it then fails, it is compiled again without them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::command::Flag;
use crate::jobs::Job;

/// Clang finds these without the project's search path.
const SYSTEM_HEADERS: &[&str] = &[
    "algorithm",
    "array",
    "chrono",
    "fstream",
    "functional",
    "iomanip",
    "iostream",
    "map",
    "memory",
    "mutex",
    "random",
    "sstream",
    "string",
    "thread",
    "unordered_map",
    "vector",
    "cuda_fp16.h",
    "cuda_bf16.h",
    "cuda_fp8.h",
    "cuda_fp4.h",
    "mma.h",
    "cublas_v2.h",
    "cublasLt.h",
    "curand_kernel.h",
    "cooperative_groups.h",
    "cooperative_groups/reduce.h",
    "cuda/barrier",
    "cuda/pipeline",
    "cub/cub.cuh",
    "thrust/device_vector.h",
    "hip/hip_runtime.h",
    "hip/hip_fp16.h",
];
const LIBRARY_HEADERS: &[&str] = &["torch/types.h", "torch/extension.h", "cute/tensor.hpp"];

/// The prefixes of the macros that can configure these headers.
const CONFIGURATION_MACROS: &[&str] = &[
    "_",
    "NDEBUG",
    "CUDA_",
    "HIP_",
    "CUB_",
    "CCCL_",
    "THRUST_",
    "LIBCUDACXX_",
    "CUTE_",
    "CUTLASS_",
    "C10_",
    "USE_ROCM",
];

#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Prelude {
    pub flags: Vec<Flag>,
    pub headers: Vec<&'static str>,
}

/// A header that a job reads.
pub struct Inclusion {
    pub path: PathBuf,
    /// 1 for one that the source includes itself, and 0 if unknown.
    pub depth: usize,
}

impl Prelude {
    /// The headers of `job` that can be precompiled, and the flags that they depend on.
    pub fn new(job: &Job, inclusions: &[Inclusion]) -> Self {
        let indices_by_name =
            (0..inclusions.len()).into_group_map_by(|&i| inclusions[i].path.file_name());
        let find_header = |name: &str| {
            let indices = indices_by_name.get(&Path::new(name).file_name())?;
            indices.iter().copied().find(|&index| inclusions[index].path.ends_with(name))
        };
        let library_files =
            LIBRARY_HEADERS.iter().filter_map(|name| find_header(name)).flat_map(|index| {
                let is_nested =
                    move |next: &&Inclusion| next.depth > inclusions[index].depth.max(1);
                inclusions[index + 1..].iter().take_while(is_nested).chain([&inclusions[index]])
            });
        let library_files = library_files.collect_vec();
        let is_library_directory = |flag: &Flag| {
            let directory = job.directory.join(flag.value.as_deref().unwrap_or_default());
            ["-I", "-isystem"].contains(&&*flag.name)
                && library_files.iter().any(|file| file.path.starts_with(&directory))
        };
        let flags =
            job.flags.iter().filter(|flag| is_configuration(flag) || is_library_directory(flag));
        let headers = SYSTEM_HEADERS.iter().chain(LIBRARY_HEADERS).copied();
        Self {
            flags: flags.map(|flag| flag.make_absolute(&job.directory)).collect(),
            headers: headers.filter(|name| find_header(name).is_some()).collect(),
        }
    }
}

/// Gives the jobs with the same devices, flags and libraries one prelude, with the headers that at
/// least two of them include.
pub fn merge_preludes(jobs: &[(&Job, &Prelude)]) -> Vec<Prelude> {
    let keys = jobs.iter().map(|&(job, prelude)| {
        let libraries = prelude.headers.iter().filter(|name| LIBRARY_HEADERS.contains(name));
        (&job.devices, &prelude.flags, libraries.collect_vec())
    });
    let keys = keys.collect_vec();
    let groups = keys.iter().zip(jobs.iter().map(|(_, prelude)| &prelude.headers)).into_group_map();
    let preludes: HashMap<_, _> = (groups.into_iter())
        .map(|(key, header_lists)| {
            let counts = header_lists.iter().copied().flatten().counts();
            let is_shared = |name: &&&str| counts.get(name) >= Some(&header_lists.len().min(2));
            let headers = SYSTEM_HEADERS.iter().chain(LIBRARY_HEADERS).filter(is_shared);
            (key, Prelude { flags: key.1.clone(), headers: headers.copied().collect() })
        })
        .collect();
    keys.iter().map(|key| preludes[key].clone()).collect()
}

fn is_configuration(flag: &Flag) -> bool {
    match flag.get_macro() {
        Some(name) => CONFIGURATION_MACROS.iter().any(|prefix| name.starts_with(prefix)),
        // nvcc defines these for the project's sake, and no header tests them under clang.
        None if flag.name.starts_with("-D__CUDACC_") => false,
        None => flag.value.is_none() || flag.name == "-isysroot",
    }
}
