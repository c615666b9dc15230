//! Learns from a job's text, before it is compiled, which compiles it needs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use crate::cache::Cache;
use crate::command::Language;
use crate::front_end::Unit;
use crate::jobs::Job;
use crate::prelude::Prelude;
use crate::text_file::normalize_path;

const SHARED_KEYWORDS: [&str; 4] =
    ["__shared__", "HIP_DYNAMIC_SHARED", "(shared)", "address_space"];
const LAUNCH_KEYWORDS: [&str; 4] = ["<<<", "<< <", "LaunchKernel", "LaunchCooperativeKernel"];
const ARCHITECTURE_MACROS: [&str; 3] = ["__CUDA_ARCH_", "NV_IF_", "NV_DISPATCH_TARGET"];

/// What some text contains, in any branch of the preprocessor.
#[derive(Clone, Copy, Default)]
pub struct Keywords {
    pub has_shared_memory: bool,
    pub has_launch: bool,
    pub has_architecture_test: bool,
}

impl Keywords {
    fn find(text: &str) -> Self {
        let contains_any = |keywords: &[&str]| keywords.iter().any(|word| text.contains(word));
        Self {
            has_shared_memory: contains_any(&SHARED_KEYWORDS),
            has_launch: contains_any(&LAUNCH_KEYWORDS),
            has_architecture_test: contains_any(&ARCHITECTURE_MACROS),
        }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            has_shared_memory: self.has_shared_memory || other.has_shared_memory,
            has_launch: self.has_launch || other.has_launch,
            has_architecture_test: self.has_architecture_test || other.has_architecture_test,
        }
    }
}

pub struct Scan {
    /// Of the source and its headers, other than the system's and the toolkit's.
    pub keywords: Keywords,
    /// What could be precompiled for this job alone.
    pub prelude: Prelude,
}

impl Scan {
    /// Without a large header, a compile costs little, and reports what is wrong with the file.
    pub fn needs_compile(&self) -> bool {
        self.keywords.has_shared_memory || self.prelude.headers.is_empty()
    }
}

/// `file_keywords` spares each job the reading of headers that another has read.
pub fn scan_job(
    job: &Job,
    unit: &Unit,
    device: &str,
    file_keywords: &Cache<PathBuf, Keywords>,
) -> Result<Scan> {
    if job.language == Language::OpenCl {
        let keywords = Keywords { has_shared_memory: true, ..Keywords::default() };
        return Ok(Scan { keywords, prelude: Prelude::default() });
    }
    let inclusions = unit.list_inclusions(device)?;
    let paths = inclusions.iter().map(|inclusion| &inclusion.path).chain([&job.source]).unique();
    let keywords = paths.map(|path| {
        file_keywords.get_or_compute(path.clone(), || {
            match unit.is_system_file(&normalize_path(path)) {
                true => Keywords::default(),
                false => {
                    Keywords::find(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default()))
                }
            }
        })
    });
    let macros = job.flags.iter().filter_map(|flag| flag.get_macro()).join(" ");
    Ok(Scan {
        keywords: keywords.fold(Keywords::find(&macros), Keywords::merge),
        prelude: Prelude::new(job, &inclusions),
    })
}
