//! Decides which files to check, and with which flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::arguments::CheckArguments;
use crate::command::{Command, Flag, Language, may_compile_gpu_code};
use crate::database::{FILE_NAME, find_database, read_database};
use crate::device::{DEFAULT_AMD_DEVICE, DEFAULT_NVIDIA_DEVICE, is_nvidia};
use crate::results::UncheckedFile;
use crate::text_file::normalize_path;

/// One translation unit. Commands that differ only in their output files are one job.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Job {
    pub source: PathBuf,
    pub directory: PathBuf,
    pub language: Language,
    pub flags: Vec<Flag>,
    pub devices: Vec<String>,
    /// The user named the devices, so none is skipped as a duplicate of another.
    pub has_requested_devices: bool,
    pub vendor_compiler: Option<PathBuf>,
    pub toolkit_path: Option<PathBuf>,
    pub host_compiler: Option<PathBuf>,
}

#[derive(Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    pub database: Option<PathBuf>,
    /// The files whose commands are invalid.
    pub unchecked: Vec<UncheckedFile>,
}

pub fn plan_jobs(arguments: &CheckArguments, current_directory: &Path) -> Result<Plan> {
    let resolve_paths = |paths: &[PathBuf]| {
        paths.iter().map(|path| normalize_path(&current_directory.join(path))).collect_vec()
    };
    let (paths, excluded_paths) =
        (resolve_paths(&arguments.paths), resolve_paths(&arguments.exclude));
    let command = Command::parse(&arguments.flags, current_directory)?;
    let database = match &arguments.database {
        None if arguments.flags.is_empty() && paths.iter().all(|path| path.is_dir()) => {
            Some(find_database().with_context(|| {
                format!(
                    "found no {FILE_NAME} in . or build. Name one with -p, or name source files, \
                     as in `kpasses check kernel.cu -- -Iinclude`"
                )
            })?)
        }
        path => path.clone(),
    };
    let mut plan = match &database {
        Some(path) => plan_database(path, &paths, &command, current_directory, arguments)?,
        None => plan_files(paths, &command, current_directory, arguments)?,
    };
    plan.database = database.map(|path| if path.is_dir() { path.join(FILE_NAME) } else { path });
    for device in &arguments.assumptions.device {
        let is_used =
            plan.jobs.is_empty() || plan.jobs.iter().any(|job| job.devices.contains(device));
        ensure!(is_used, "--device {device}: no command compiles for that vendor's GPUs");
    }
    let is_included = |file: &Path| !excluded_paths.iter().any(|path| file.starts_with(path));
    plan.unchecked.retain(|unchecked| is_included(&unchecked.file));
    plan.jobs = plan.jobs.into_iter().filter(|job| is_included(&job.source)).unique().collect();
    ensure!(
        !plan.jobs.is_empty() || !plan.unchecked.is_empty(),
        "--exclude leaves no file to check"
    );
    Ok(plan)
}

fn plan_files(
    mut sources: Vec<PathBuf>,
    command: &Command,
    directory: &Path,
    arguments: &CheckArguments,
) -> Result<Plan> {
    if sources.is_empty() {
        let inputs = command.inputs.iter().map(|input| normalize_path(&directory.join(input)));
        sources.extend(inputs.filter(|input| command.get_language(input).is_some()));
        ensure!(!sources.is_empty(), "the command line names no CUDA, HIP or OpenCL source file");
    }
    let mut plan = Plan::default();
    for source in sources {
        ensure!(
            !source.is_dir(),
            "'{}' is a directory: name its files, or use -p",
            source.display()
        );
        let language = command.get_language(&source).with_context(|| {
            format!(
                "'{}' does not end in .cu, .hip or .cl: add `-- -x cuda` or `-- -x hip`",
                source.display()
            )
        })?;
        // One source can serve both vendors, so each device selects its language.
        let requested_devices = &arguments.assumptions.device;
        let devices =
            if requested_devices.is_empty() { &command.devices } else { requested_devices };
        let select_language = |device: &String| match language {
            Language::OpenCl => language,
            _ if is_nvidia(device) => Language::Cuda,
            _ => Language::Hip,
        };
        let languages = devices.iter().map(select_language).unique().pad_using(1, |_| language);
        plan.jobs.extend(languages.map(|language| {
            create_job(source.clone(), directory.to_owned(), language, command, requested_devices)
        }));
    }
    Ok(plan)
}

fn plan_database(
    database: &Path,
    paths: &[PathBuf],
    extra_command: &Command,
    current_directory: &Path,
    arguments: &CheckArguments,
) -> Result<Plan> {
    let extra_flags = extra_command.flags.iter().map(|flag| flag.make_absolute(current_directory));
    let extra_flags = extra_flags.collect_vec();
    let mut match_counts: IndexMap<&Path, usize> = paths.iter().map(|path| (&**path, 0)).collect();
    let mut plan = Plan::default();
    let entries = read_database(database)?;
    let entry_count = entries.len();
    for entry in entries {
        let selectors = entry.file.ancestors().filter_map(|path| match_counts.get_index_of(path));
        let selectors = selectors.collect_vec();
        if selectors.is_empty() && !paths.is_empty() {
            continue;
        }
        let may_be_gpu_code = Command::default().get_language(&entry.file).is_some()
            || entry.arguments.as_deref().is_ok_and(may_compile_gpu_code);
        match entry.arguments.and_then(|words| Command::parse(&words, &entry.directory)) {
            Ok(mut command) => {
                let Some(language) = command.get_language(&entry.file) else { continue };
                command.flags.extend_from_slice(&extra_flags);
                if !extra_command.devices.is_empty() {
                    command.devices.clone_from(&extra_command.devices);
                }
                let devices = &arguments.assumptions.device;
                plan.jobs.push(create_job(
                    entry.file,
                    entry.directory,
                    language,
                    &command,
                    devices,
                ));
            }
            Err(_) if !may_be_gpu_code => continue,
            Err(error) => {
                plan.unchecked
                    .push(UncheckedFile { file: entry.file, reason: format!("{error:#}") });
            }
        }
        selectors.into_iter().for_each(|index| match_counts[index] += 1);
    }
    if let Some((path, _)) = match_counts.iter().find(|&(_, &count)| count == 0) {
        bail!("'{}' has no GPU compile command for '{}'", database.display(), path.display());
    }
    ensure!(
        !plan.jobs.is_empty() || !plan.unchecked.is_empty(),
        "none of the {entry_count} commands in '{}' compiles CUDA, HIP or OpenCL",
        database.display()
    );
    Ok(plan)
}

fn create_job(
    source: PathBuf,
    directory: PathBuf,
    language: Language,
    command: &Command,
    requested_devices: &[String],
) -> Job {
    let select_devices = |devices: &[String]| {
        let is_supported = |device: &&String| {
            language == Language::OpenCl || is_nvidia(device) == (language == Language::Cuda)
        };
        devices.iter().filter(is_supported).unique().cloned().collect_vec()
    };
    let mut devices = select_devices(requested_devices);
    let has_requested_devices = !devices.is_empty();
    if !has_requested_devices {
        devices = select_devices(&command.devices);
    }
    if devices.is_empty() {
        let is_cuda = language == Language::Cuda;
        devices.push(if is_cuda { DEFAULT_NVIDIA_DEVICE } else { DEFAULT_AMD_DEVICE }.to_owned());
    }
    Job {
        source,
        directory,
        language,
        flags: command.flags.clone(),
        devices,
        has_requested_devices,
        vendor_compiler: command.vendor_compiler.clone(),
        host_compiler: command.host_compiler.clone(),
        toolkit_path: command.toolkit_path.clone(),
    }
}
