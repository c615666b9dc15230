//! Finds the headers of CUDA and ROCm, and gives the flags with which clang uses them.

use std::env::{self, consts::ARCH};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::command::Language;
use crate::jobs::Job;

const SYSTEM_INCLUDE_DIRECTORY: &str = "/usr/include";

pub struct Vendor {
    name: &'static str,
    compiler: &'static str,
    /// Identifies the include directory.
    header: &'static str,
    variables: &'static [&'static str],
    default_roots: &'static [&'static str],
    pub advice: &'static str,
}

const CUDA: Vendor = Vendor {
    name: "CUDA",
    compiler: "nvcc",
    header: "cuda_runtime.h",
    variables: &["CUDA_PATH", "CUDA_HOME", "CUDAToolkit_ROOT"],
    default_roots: &["/usr/local/cuda", "/opt/cuda", "/usr"],
    advice: "found no CUDA headers. Install the CUDA toolkit (Debian's nvidia-cuda-toolkit, or \
             `pip install nvidia-cuda-nvcc nvidia-cuda-cccl`), or name it with --cuda-path",
};

const ROCM: Vendor = Vendor {
    name: "ROCm",
    compiler: "hipcc",
    header: "hip/hip_runtime.h",
    variables: &["ROCM_PATH", "HIP_PATH"],
    default_roots: &["/opt/rocm", "/usr"],
    advice: "found no HIP headers. Install ROCm (Debian's libamdhip64-dev), or name it with \
             --rocm-path",
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Toolkit {
    language: Language,
    root: PathBuf,
    pub include_directory: PathBuf,
}

pub fn get_vendor(language: Language) -> &'static Vendor {
    if language == Language::Cuda { &CUDA } else { &ROCM }
}

impl Toolkit {
    /// The toolkit at `root`, which the user named.
    pub fn open(language: Language, root: &Path) -> Result<Self> {
        let Vendor { name, header, .. } = get_vendor(language);
        Self::probe(language, root).with_context(|| {
            format!("'{}' is not a {name} installation: it has no include/{header}", root.display())
        })
    }

    /// The toolkit that builds `job`, or else any that is installed.
    pub fn find(job: &Job) -> Option<Self> {
        let vendor = get_vendor(job.language);
        let get_compiler_root = |name: &Path| get_prefix(&find_program(name, job)?);
        let mut roots = (job.toolkit_path.clone().into_iter())
            .chain(job.vendor_compiler.as_deref().and_then(get_compiler_root))
            .chain(vendor.variables.iter().flat_map(env::var_os).map(PathBuf::from))
            .chain(get_compiler_root(Path::new(vendor.compiler)))
            .chain(vendor.default_roots.iter().map(PathBuf::from))
            .chain(list_python_toolkits());
        roots.find_map(|root| Self::probe(job.language, &root))
    }

    fn probe(language: Language, root: &Path) -> Option<Self> {
        let root = fs::canonicalize(root).ok()?;
        let target = if ARCH == "aarch64" { "sbsa" } else { ARCH };
        // conda's packages have only the second layout.
        let directories =
            [root.join("include"), root.join(format!("targets/{target}-linux/include"))];
        let header = get_vendor(language).header;
        let directory = directories.into_iter().find(|path| path.join(header).is_file())?;
        Some(Self { language, root, include_directory: fs::canonicalize(directory).ok()? })
    }

    /// `link_directory` does not exist yet, and must outlive the flags' use.
    pub fn create_flags(&self, link_directory: &Path) -> Result<Vec<String>> {
        let mut flags = Vec::new();
        // As a user's system directory, /usr/include would break the C++ library's #include_next.
        for directory in [self.include_directory.clone(), self.include_directory.join("cccl")] {
            if directory.is_dir() && directory != Path::new(SYSTEM_INCLUDE_DIRECTORY) {
                flags.push(format!("-isystem{}", directory.display()));
            }
        }
        if self.language != Language::Cuda {
            flags.extend([format!("--rocm-path={}", self.root.display()), "-nogpulib".to_owned()]);
            return Ok(flags);
        }
        // Clang accepts only the layout of NVIDIA's installer, so links imitate that.
        fs::create_dir_all(link_directory.join("bin"))?;
        fs::create_dir(link_directory.join("lib64"))?;
        symlink(&self.include_directory, link_directory.join("include"))?;
        let libraries = ["nvvm", "lib/cuda/nvvm", "../../nvvm"].map(|path| self.root.join(path));
        match libraries.iter().find(|path| path.join("libdevice/libdevice.10.bc").is_file()) {
            Some(path) => symlink(path, link_directory.join("nvvm"))?,
            None => flags.push("-nogpulib".to_owned()),
        }
        flags.push(format!("--cuda-path={}", link_directory.display()));
        // CUDA 13's headers expect this macro, which only clang 22 defines.
        flags.extend(["--no-cuda-version-check", "-D_NV_RSQRT_SPECIFIER="].map(String::from));
        Ok(flags)
    }
}

/// The GCC whose C++ library nvcc compiles `job` with, for `--gcc-install-dir`. Clang's own choice
/// is the newest GCC, which may be one that the toolkit rejects or that has no C++ headers.
pub fn find_gcc_installation(job: &Job) -> Option<PathBuf> {
    let name = job.host_compiler.as_deref().unwrap_or(Path::new("gcc"));
    let program = find_program(name, job).or_else(|| find_program(&name.join("gcc"), job))?;
    let (prefix, name) = (get_prefix(&program)?, program.file_name()?.to_str()?);
    // Debian's programs end in their version. Elsewhere a prefix usually has a single GCC.
    let version =
        name.rsplit_once('-').map(|(_, end)| end).filter(|end| end.parse::<u32>().is_ok());
    let targets = list_directory(prefix.join("lib/gcc")).filter(|target| {
        target.file_name().is_some_and(|name| name.to_string_lossy().starts_with(ARCH))
    });
    let mut installations = targets.flat_map(list_directory).filter(|path| {
        let name = path.file_name().unwrap_or_default();
        version.is_none_or(|version| name == version)
            && prefix.join("include/c++").join(name).is_dir()
    });
    installations.next().filter(|_| installations.next().is_none())
}

fn find_program(name: &Path, job: &Job) -> Option<PathBuf> {
    fs::canonicalize(which::which_in(name, env::var_os("PATH"), &job.directory).ok()?).ok()
}

/// `/usr` for `/usr/bin/program`.
fn get_prefix(program: &Path) -> Option<PathBuf> {
    Some(program.parent()?.parent()?.to_owned())
}

fn list_directory(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The toolkits that pip installed in the active environment, in ./.venv or for the user.
fn list_python_toolkits() -> impl Iterator<Item = PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(env::var_os);
    let interpreter_prefix = which::which("python3").ok().map(|path| path.with_file_name(".."));
    let prefixes = (environments.map(PathBuf::from).chain(interpreter_prefix))
        .chain([PathBuf::from(".venv")])
        .chain(env::home_dir().map(|home| home.join(".local")));
    prefixes
        .flat_map(|prefix| list_directory(prefix.join("lib")))
        .flat_map(|python| list_directory(python.join("site-packages/nvidia")))
}
