//! Runs clang's front end on a job's source, for one device or for the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::arguments::ToolArguments;
use crate::cache::Cache;
use crate::clang::{Clang, Failure};
use crate::command::options::NO_TOOLKIT_HEADERS_FLAG;
use crate::command::{Flag, Language};
use crate::device::{get_required_ptx_version, is_nvidia};
use crate::jobs::Job;
use crate::prelude::{Inclusion, Prelude};
use crate::repair::Overlay;
use crate::toolkit::{Toolkit, find_gcc_installation, get_vendor};

const FORCED_HEADER: &str = "kpasses_prelude.h";

/// They come last on the search path.
const HEADERS: [(&str, &str); 6] = [
    ("kpasses.h", include_str!("../../include/kpasses.h")),
    ("kpasses_nvcc.h", include_str!("../../include/kpasses_nvcc.h")),
    (FORCED_HEADER, include_str!("../headers/kpasses_prelude.h")),
    ("omp.h", include_str!("../headers/omp.h")),
    ("curand_mtgp32_kernel.h", include_str!("../headers/curand_mtgp32_kernel.h")),
    ("texture_fetch_functions.h", include_str!("../headers/texture_fetch_functions.h")),
];

const COMMON_FLAGS: [&str; 7] = [
    "-gline-tables-only",
    "-fno-discard-value-names",
    "-ferror-limit=200",
    "-fno-caret-diagnostics",
    "-fno-spell-checking",
    "-Qunused-arguments",
    // An option in a clang configuration file must not add an output.
    "--no-default-config",
];

const SYSTEM_DIRECTORIES: [&str; 2] = ["/usr/include", "/usr/lib"];

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Device,
    Host,
}

/// What the jobs of one run share.
pub struct FrontEnd {
    pub clang: Clang,
    directory: TempDir,
    cuda: Option<Toolkit>,
    rocm: Option<Toolkit>,
    extra_arguments: Vec<String>,
    toolkit_flags: Cache<Toolkit, Result<Vec<String>, String>>,
    /// By flags and headers. `None` if they do not compile.
    precompiled_preludes: Cache<(Vec<String>, Vec<&'static str>), Option<PathBuf>>,
}

/// One job's compiles.
pub struct Unit<'a> {
    front_end: &'a FrontEnd,
    job: &'a Job,
    pub directory: TempDir,
    toolkit: Option<Toolkit>,
    /// Those that the precompiled prelude has too.
    base_flags: Vec<String>,
    overlay: Overlay,
    prelude: Option<&'a Prelude>,
}

impl FrontEnd {
    pub fn new(tools: &ToolArguments, is_verbose: bool) -> Result<Self> {
        let open_toolkit = |language, path: &Option<PathBuf>| {
            path.as_ref().map(|path| Toolkit::open(language, path)).transpose()
        };
        let directory =
            TempDir::with_prefix("kpasses-").context("cannot create a temporary directory")?;
        ensure!(
            !directory.path().to_string_lossy().contains(';'),
            "TMPDIR contains ';', which separates the plugin's options"
        );
        write_headers(&directory.path().join("include"))
            .context("cannot write a temporary file")?;
        Ok(Self {
            cuda: open_toolkit(Language::Cuda, &tools.cuda_path)?,
            rocm: open_toolkit(Language::Hip, &tools.rocm_path)?,
            clang: Clang::find(tools, is_verbose)?,
            directory,
            extra_arguments: tools.extra_arg.clone(),
            toolkit_flags: Cache::new(),
            precompiled_preludes: Cache::new(),
        })
    }

    pub fn create_unit<'a>(
        &'a self,
        job: &'a Job,
        prelude: Option<&'a Prelude>,
    ) -> Result<Unit<'a>> {
        ensure!(job.source.is_file(), "the file does not exist");
        ensure!(
            job.directory.is_dir(),
            "its working directory '{}' does not exist",
            job.directory.display()
        );
        let toolkit = match job.language {
            _ if !needs_toolkit(job) => None,
            Language::Cuda => self.cuda.clone().or_else(|| Toolkit::find(job)),
            _ => self.rocm.clone().or_else(|| Toolkit::find(job)),
        };
        let mut base_flags = match &toolkit {
            Some(toolkit) => self.get_toolkit_flags(toolkit)?,
            None if job.language == Language::OpenCl => vec!["-nogpulib".to_owned()],
            None => ["-nogpuinc", "-nogpulib"].map(String::from).into(),
        };
        if job.language == Language::Cuda
            && job.flags.iter().all(|flag| !flag.name.starts_with("--gcc-"))
            && let Some(path) = find_gcc_installation(job)
        {
            base_flags.push(format!("--gcc-install-dir={}", path.display()));
        }
        base_flags.extend(COMMON_FLAGS.map(String::from));
        base_flags.push(format!("-idirafter{}", self.directory.path().join("include").display()));
        Ok(Unit {
            front_end: self,
            job,
            directory: TempDir::new_in(&self.directory)?,
            prelude: prelude.filter(|_| toolkit.is_some()),
            toolkit,
            base_flags,
            overlay: Overlay::default(),
        })
    }

    fn create_directory(&self) -> Result<PathBuf> {
        Ok(TempDir::new_in(&self.directory)?.keep())
    }

    fn get_toolkit_flags(&self, toolkit: &Toolkit) -> Result<Vec<String>> {
        let flags = self.toolkit_flags.get_or_compute(toolkit.clone(), || {
            let flags = self.create_directory().and_then(|path| toolkit.create_flags(&path));
            flags.map_err(|error| format!("{error:#}"))
        });
        flags.map_err(anyhow::Error::msg)
    }

    fn precompile_headers(
        &self,
        flags: Vec<String>,
        headers: &[&'static str],
        directory: &Path,
    ) -> Option<PathBuf> {
        self.precompiled_preludes.get_or_compute((flags.clone(), headers.to_vec()), || {
            let source = self.create_directory().ok()?.join("prelude.h");
            let output = source.with_extension("pch");
            // A file of the project can have the name of a header that is not installed.
            let includes = [FORCED_HEADER]
                .iter()
                .chain(headers)
                .map(|name| format!("#if __has_include(<{name}>)\n#include <{name}>\n#endif\n"));
            fs::write(&source, includes.collect::<String>()).ok()?;
            let mut command = self.clang.create_command(directory, None);
            command.args(flags).arg(source);
            command.args(["-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates", "-o"]);
            self.clang.run(command.arg(&output)).ok().map(|_| output)
        })
    }
}

impl Unit<'_> {
    /// Compiles the source to the bitcode file `output`.
    pub fn compile(
        &mut self,
        side: Side,
        device: &str,
        plugin_options: &str,
        output: &Path,
    ) -> Result<()> {
        loop {
            let mut command = self.create_command(side, device, Some(plugin_options));
            command.args(["-emit-llvm", "-c", "-o"]).arg(output);
            let Err(failure) = self.front_end.clang.run(&mut command) else { return Ok(()) };
            if !self.prepare_retry(&failure)? {
                return Err(self.explain_failure(failure));
            }
        }
    }

    /// Runs only the preprocessor.
    pub fn list_inclusions(&self, device: &str) -> Result<Vec<Inclusion>> {
        let list_path = self.directory.path().join(format!("headers-{device}.txt"));
        let mut command = self.create_command(Side::Device, device, None);
        command.args(["-M", "-H", "-Xclang", "-header-include-file", "-Xclang"]).arg(&list_path);
        let outcome = self.front_end.clang.run(&mut command);
        let tree = outcome.map_err(|failure| self.explain_failure(failure))?;
        // -H puts a dot for each level before a path. Only the flat list has the forced includes.
        let nested = tree.lines().filter(|line| line.starts_with('.'));
        let list = String::from_utf8_lossy(&fs::read(list_path)?).into_owned();
        let lines = nested.filter_map(|line| line.split_once(' '));
        let inclusions = lines.chain(list.lines().map(|path| ("", path))).map(|(dots, path)| {
            let unescaped = path.replace(r#"\""#, "\"").replace(r"\\", r"\");
            Inclusion { path: self.job.directory.join(unescaped), depth: dots.len() }
        });
        Ok(inclusions.collect())
    }

    /// Whether the project's authors cannot edit the file at the normalized `path`.
    pub fn is_system_file(&self, path: &Path) -> bool {
        let toolkit_directory = self.toolkit.as_ref().map(|toolkit| &*toolkit.include_directory);
        let directories = SYSTEM_DIRECTORIES.map(Path::new).into_iter().chain(toolkit_directory);
        path != self.job.source
            && directories.chain([self.front_end.directory.path()]).any(|d| path.starts_with(d))
    }

    fn explain_failure(&self, failure: Failure) -> anyhow::Error {
        match self.toolkit {
            None if needs_toolkit(self.job) => anyhow!(get_vendor(self.job.language).advice),
            _ => failure.into(),
        }
    }

    /// Changes what may have caused `failure`. Returns false if nothing is left to change.
    fn prepare_retry(&mut self, failure: &Failure) -> Result<bool> {
        let directory = self.directory.path();
        Ok(self.overlay.repair_errors(&failure.diagnostics, &self.job.directory, directory)?
            || self.prelude.take().is_some())
    }

    fn create_command(&self, side: Side, device: &str, plugin_options: Option<&str>) -> Command {
        let Self { front_end, job, .. } = self;
        let assemble_flags = |job_flags: &[Flag]| {
            let mut flags = get_target_flags(job.language, side, device);
            // Without this, clang takes the toolkit's version, or 4.2 if there is no toolkit.
            let ptx_version =
                get_required_ptx_version(device).or(self.toolkit.is_none().then_some(80));
            if let Some(version) = ptx_version.filter(|_| is_nvidia(device)) {
                flags.push(format!("--cuda-feature=+ptx{version}"));
            }
            let words = job_flags.iter().flat_map(Flag::get_words).chain(&self.base_flags);
            flags.extend(words.chain(&front_end.extra_arguments).cloned());
            flags
        };
        let precompiled_header = self.prelude.and_then(|Prelude { flags, headers }| {
            front_end.precompile_headers(assemble_flags(flags), headers, &job.directory)
        });
        let mut command = front_end.clang.create_command(&job.directory, plugin_options);
        if let Some(path) = precompiled_header {
            command.arg("-include-pch").arg(path);
        } else if self.toolkit.is_some() {
            command.args(["-include", FORCED_HEADER]);
        }
        if let Some(overlay) = &self.overlay.description {
            command.arg("-ivfsoverlay").arg(overlay);
        }
        command.args(assemble_flags(&job.flags)).arg(&job.source);
        command
    }
}

fn write_headers(directory: &Path) -> io::Result<()> {
    fs::create_dir(directory)?;
    if let Ok(output) = Command::new("gcc").arg("-print-file-name=include").output() {
        symlink(OsStr::from_bytes(output.stdout.trim_ascii_end()), directory.join("gcc"))?;
    }
    HEADERS.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))
}

fn needs_toolkit(job: &Job) -> bool {
    job.language != Language::OpenCl
        && job.flags.iter().all(|flag| flag.name != NO_TOOLKIT_HEADERS_FLAG)
}

fn get_target_flags(language: Language, side: Side, device: &str) -> Vec<String> {
    let flags = match (language, side) {
        (Language::OpenCl, _) if is_nvidia(device) => "-xcl -O3 --target=nvptx64--nvidiacl -march=",
        (Language::OpenCl, _) => "-xcl -O3 --target=amdgcn-amd-amdhsa -mcpu=",
        (Language::Cuda, Side::Device) => "-xcuda -O3 --cuda-device-only --offload-arch=",
        (Language::Cuda, Side::Host) => "-xcuda -O1 --cuda-host-only --offload-arch=",
        (Language::Hip, Side::Host) => "-xhip -O1 --cuda-host-only --offload-arch=",
        (Language::Hip, Side::Device) => {
            "-xhip -O3 --cuda-device-only --no-gpu-bundle-output --offload-arch="
        }
    };
    // Both sides need one id, which is part of the symbols of static kernels.
    format!("{flags}{device} -cuid=kpasses").split(' ').map(String::from).collect()
}
