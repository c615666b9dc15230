//! The command line. Its documentation comments are the text of `--help` and of the man pages.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

use crate::device::parse_device;
use crate::findings::DEFAULT_THRESHOLD;

const PLUGIN_REFERENCE: &str =
    "The plugin for clang, which removes conflicts, is described in kpasses(7).";
const CHECK_EXAMPLES: &str = "\
Examples:
  kpasses check -p build
  kpasses check -p build src/gemm --format html --output report.html
  kpasses check kernel.cu -- -Iinclude -DN=64
  kpasses check -- nvcc -arch=sm_80 -Iinclude -c kernel.cu

Exit status:
  0  No conflict reaches the threshold, outside the baseline
  1  At least one does
  2  A file could not be checked, or an input is invalid";

/// Finds and explains shared memory bank conflicts in GPU kernels, without a GPU
#[derive(Parser)]
#[command(name = "kpasses", version, after_help = PLUGIN_REFERENCE)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Report the bank conflicts of a project or of source files
    ///
    /// Compiles each CUDA, HIP or OpenCL source with clang, whichever compiler builds it, and
    /// simulates its shared memory accesses. No source file or build output is changed.
    #[command(after_help = CHECK_EXAMPLES)]
    Check(Box<CheckArguments>),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true)]
    ManPages { directory: PathBuf },
}

#[derive(Args)]
pub struct CheckArguments {
    /// The source files; with a database, the files or directories of it to check
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,

    /// compile_commands.json or its directory [default: . or build, if no flags or files are given]
    #[arg(short = 'p', long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub database: Option<PathBuf>,

    /// Skip the sources, and the arrays in headers, in this file or directory
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub exclude: Vec<PathBuf>,

    /// The number of files to check in parallel [default: the number of cores]
    #[arg(short, long, value_name = "COUNT")]
    pub jobs: Option<NonZeroUsize>,

    /// Print each clang command, and the whole output of one that fails
    #[arg(short, long)]
    pub verbose: bool,

    #[command(flatten)]
    pub report: ReportArguments,

    #[command(flatten)]
    pub assumptions: AssumptionArguments,

    #[command(flatten)]
    pub tools: ToolArguments,

    /// Flags of nvcc, hipcc or clang for every file, or a whole compile command
    #[arg(last = true, value_name = "FLAG", help_heading = None)]
    pub flags: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Report")]
pub struct ReportArguments {
    /// The format of the report [default: by the extension of --output, or text]
    #[arg(long, value_enum)]
    pub format: Option<Format>,

    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,

    /// Fail if an array, or its loads or stores alone, take this multiple of the ideal wavefronts
    #[arg(long, value_name = "FACTOR", default_value_t = DEFAULT_THRESHOLD, value_parser = parse_factor)]
    pub max_conflict_factor: f64,

    /// Fail only on conflicts that are not in this file, or are worse than it records
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub baseline: Option<PathBuf>,

    /// Record the current conflicts in this file, and accept them
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "baseline")]
    pub write_baseline: Option<PathBuf>,

    /// The directory that stored paths are relative to [default: the root of the current Git
    /// repository, or the current directory]
    #[arg(long, value_name = "DIRECTORY", value_hint = ValueHint::DirPath)]
    pub root: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Assumptions")]
pub struct AssumptionArguments {
    /// The architectures to check for, such as sm_80 or gfx942 [default: the compile command's]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_device_option)]
    pub device: Vec<String>,

    /// The thread block size, such as 32x8 or transpose:32x8 [default: from the launch]
    #[arg(long, value_name = "[KERNEL:]SIZE", value_parser = parse_block_size)]
    pub block_size: Vec<String>,

    /// The value of an integer parameter, such as pitch=64 or transpose:pitch=64
    #[arg(long, value_name = "[KERNEL:]NAME=VALUE", value_parser = parse_kernel_argument)]
    pub argument: Vec<String>,

    /// The bytes of dynamic shared memory
    #[arg(long, value_name = "[KERNEL:]BYTES", value_parser = parse_byte_count)]
    pub dynamic_shared_bytes: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Tools")]
pub struct ToolArguments {
    /// The clang to run [default: the newest that can load the plugin]
    #[arg(long, env = "KPASSES_CLANG", value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    pub clang: Option<PathBuf>,

    /// The plugin [default: libkpasses.so beside this program]
    #[arg(long, env = "KPASSES_PLUGIN", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plugin: Option<PathBuf>,

    /// The CUDA toolkit [default: that of the command's nvcc]
    #[arg(long, value_name = "DIRECTORY", value_hint = ValueHint::DirPath)]
    pub cuda_path: Option<PathBuf>,

    /// The ROCm installation [default: that of the command's hipcc]
    #[arg(long, value_name = "DIRECTORY", value_hint = ValueHint::DirPath)]
    pub rocm_path: Option<PathBuf>,

    /// Pass a flag to clang untranslated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub extra_arg: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Sarif,
    Html,
}

impl ReportArguments {
    pub fn get_format(&self) -> Format {
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let implied_format = extension.and_then(|name| Format::from_str(name, true).ok());
        self.format.or(implied_format).unwrap_or(Format::Text)
    }
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|&factor: &f64| factor >= 1.0);
    factor.ok_or("expected a number of at least 1")
}

fn parse_device_option(text: &str) -> Result<String, &'static str> {
    parse_device(text).ok_or("expected an architecture such as sm_90 or gfx942")
}

/// Checks the part of `text` after the optional `KERNEL:`.
fn validate_assumption(
    text: &str,
    is_valid: impl Fn(&str) -> bool,
    expectation: &'static str,
) -> Result<String, &'static str> {
    // The plugin's options are separated by `;`.
    let is_valid = !text.contains(';') && text.rsplit(':').next().is_some_and(is_valid);
    is_valid.then(|| text.to_owned()).ok_or(expectation)
}

fn parse_block_size(text: &str) -> Result<String, &'static str> {
    let is_valid = |size: &str| {
        let thread_count = size
            .split('x')
            .try_fold(1u32, |product, length| product.checked_mul(length.parse().ok()?));
        size.split('x').count() <= 3 && matches!(thread_count, Some(1..=1024))
    };
    validate_assumption(text, is_valid, "expected X, XxY or XxYxZ, with 1 to 1024 threads in all")
}

fn parse_kernel_argument(text: &str) -> Result<String, &'static str> {
    let is_valid = |setting: &str| {
        let parts = setting.split_once('=');
        parts.is_some_and(|(name, value)| !name.is_empty() && value.parse::<i64>().is_ok())
    };
    validate_assumption(text, is_valid, "expected a parameter's name, `=` and an integer")
}

fn parse_byte_count(text: &str) -> Result<String, &'static str> {
    validate_assumption(text, |count| count.parse::<u32>().is_ok(), "expected a number of bytes")
}
