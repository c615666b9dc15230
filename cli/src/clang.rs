//! Finds the plugin and a clang that can load it, and runs that clang.

use std::os::unix::process::ExitStatusExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::arguments::ToolArguments;
use crate::device::{get_generation, is_nvidia, parse_device};
use crate::output::print_message;
use crate::signals::is_interrupted;

const PLUGIN_NAME: &str = "libkpasses.so";
/// In order of preference.
const LLVM_MAJORS: [u32; 4] = [22, 21, 20, 19];

pub struct Clang {
    program: PathBuf,
    plugin: PathBuf,
    is_verbose: bool,
    nvidia_devices: OnceLock<Vec<String>>,
}

/// A run of clang that failed. It displays as its first error.
#[derive(Debug)]
pub struct Failure {
    pub diagnostics: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let first_error = self.diagnostics.lines().find(|line| line.contains("error: "));
        formatter.write_str(first_error.unwrap_or(self.diagnostics.trim()))
    }
}

impl std::error::Error for Failure {}

impl Clang {
    pub fn find(tools: &ToolArguments, is_verbose: bool) -> Result<Self> {
        let plugin = match &tools.plugin {
            Some(path) => path::absolute(path)?,
            None => env::current_exe()?.with_file_name(PLUGIN_NAME),
        };
        ensure!(
            plugin.is_file(),
            "there is no plugin at '{}'. Install kpasses with `make install` or as a Debian \
             package, or name {PLUGIN_NAME} with --plugin",
            plugin.display()
        );
        let programs = match &tools.clang {
            Some(name) => {
                let message = || format!("'{}' is not an executable program", name.display());
                vec![which::which(name).ok().with_context(message)?]
            }
            None => list_installed_compilers(),
        };
        let mut rejections = String::new();
        for program in programs {
            let clang = Self {
                program,
                plugin: plugin.clone(),
                is_verbose,
                nvidia_devices: OnceLock::new(),
            };
            let mut probe = clang.create_command(Path::new("."), Some(""));
            match clang.run(probe.args([
                "-x",
                "c",
                "/dev/null",
                "-emit-llvm",
                "-c",
                "-o",
                "/dev/null",
            ])) {
                Ok(_) => return Ok(clang),
                Err(failure) => {
                    rejections += &format!("\n  {}: {failure}", clang.program.display())
                }
            }
        }
        let packages =
            list_plugin_majors(&plugin).map(|major| format!("clang-{major}")).join(" or ");
        bail!(
            "found no clang that can load '{}'. Install the package {packages}, or name one with \
             --clang{rejections}",
            plugin.display()
        )
    }

    /// Loads the plugin if there are `plugin_options`.
    pub fn create_command(&self, directory: &Path, plugin_options: Option<&str>) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(directory).stdin(Stdio::null()).stdout(Stdio::null());
        command.args(["-fno-crash-diagnostics", "-fno-color-diagnostics", "-Wno-everything"]);
        if let Some(options) = plugin_options {
            command.arg(format!("-fpass-plugin={}", self.plugin.display()));
            command.env("KPASSES_OPTIONS", options);
        }
        command
    }

    /// Returns clang's standard error.
    pub fn run(&self, command: &mut Command) -> Result<String, Failure> {
        if is_interrupted() {
            return Err(Failure { diagnostics: "interrupted".to_owned() });
        }
        if self.is_verbose {
            print_message(format_args!("{command:?}"));
        }
        let output = command.output().map_err(|error| Failure {
            diagnostics: format!("cannot run '{}': {error}", self.program.display()),
        })?;
        let mut diagnostics = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() {
            return Ok(diagnostics);
        }
        if output.status.signal().is_some() || diagnostics.is_empty() {
            diagnostics += &format!("\nerror: clang ended with {}", output.status);
        }
        if self.is_verbose {
            // -H starts each header's line with dots.
            print_message(
                diagnostics
                    .lines()
                    .filter(|line| !line.trim_start_matches('.').starts_with(' '))
                    .join("\n"),
            );
        }
        Err(Failure { diagnostics })
    }

    /// The devices to compile for, the newest first.
    pub fn select_devices(&self, devices: &[String]) -> Vec<String> {
        let devices = devices.iter().map(|device| self.select_supported_device(device)).unique();
        devices.sorted_by(|left, right| get_generation(right).cmp(&get_generation(left))).collect()
    }

    /// `device`, or the closest older NVIDIA architecture if this clang predates it.
    fn select_supported_device(&self, device: &str) -> String {
        if !is_nvidia(device) {
            return device.to_owned();
        }
        let known_devices = self.nvidia_devices.get_or_init(|| {
            let mut command = self.create_command(Path::new("."), None);
            let output = command.args(["--target=nvptx64", "--print-supported-cpus"]).output();
            let listing = output.map(|output| output.stderr).unwrap_or_default();
            String::from_utf8_lossy(&listing).split_whitespace().flat_map(parse_device).collect()
        });
        // The driver rejects a family such as sm_120f. sm_120a has all of its features.
        let older_devices = known_devices.iter().filter(|known| !known.ends_with('f'));
        let older_devices = older_devices.map(|known| get_generation(known));
        let closest = older_devices.filter(|known| *known <= get_generation(device)).max();
        closest.map_or(device, |(_, name)| name).to_owned()
    }
}

fn list_installed_compilers() -> Vec<PathBuf> {
    let names = LLVM_MAJORS
        .into_iter()
        .flat_map(|major| [format!("clang-{major}"), format!("/usr/lib/llvm-{major}/bin/clang")]);
    let paths = names.chain(["clang".to_owned()]).flat_map(which::which_all).flatten();
    // A symbolic link to ccache would cache a compile without its reports.
    let paths = paths.flat_map(fs::canonicalize).filter(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("clang"))
    });
    paths.unique().collect()
}

/// The releases that the loader at `plugin` has builds for, or else cargo's default.
fn list_plugin_majors(plugin: &Path) -> impl Iterator<Item = u32> {
    let plugin = fs::canonicalize(plugin).unwrap_or_default();
    let has_build = move |major: &u32| plugin.with_file_name(format!("llvm-{major}.so")).exists();
    LLVM_MAJORS.into_iter().filter(has_build).pad_using(1, |_| LLVM_MAJORS[0])
}
