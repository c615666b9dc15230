//! Facts about GPU targets, as data. Nothing here depends on LLVM.

pub mod assembly;
pub mod banks;
pub mod barriers;
pub mod builtins;
pub mod cost_model;
pub mod device;
pub mod group_queries;
pub mod implicit_inputs;
pub mod kernel_abi;
pub mod memory_operations;
pub mod ptx;
pub mod ptx_scopes;
pub mod retargeting;
pub mod uniform_builtins;
pub mod wmma;

/// The address space of shared memory, on every target.
pub const SHARED_SPACE: u32 = 3;
pub const GLOBAL_SPACE: u32 = 1;
pub const AMDGCN_CONSTANT_SPACE: u32 = 4;
pub const NVPTX_CONSTANT_SPACE: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Arch {
    Amdgcn,
    Nvptx,
    /// SPIR and SPIR-V, where the device is not known until run time.
    Spirv,
}

impl Arch {
    /// The address space of a pointer that may point into any other.
    pub const fn flat_space(self) -> u32 {
        if matches!(self, Self::Spirv) { 4 } else { 0 }
    }

    /// `None` for any other target, such as the host of a CUDA or HIP compile.
    pub fn from_triple(triple: &str) -> Option<Self> {
        match triple.split('-').next()? {
            "amdgcn" => Some(Self::Amdgcn),
            "nvptx" | "nvptx64" => Some(Self::Nvptx),
            "spir" | "spir64" => Some(Self::Spirv),
            arch if arch.starts_with("spirv32") || arch.starts_with("spirv64") => Some(Self::Spirv),
            _ => None,
        }
    }
}
