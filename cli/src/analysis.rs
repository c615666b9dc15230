//! Checks one job: compiles it, finds its launches, and has the plugin analyse its kernels.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::arguments::AssumptionArguments;
use crate::clang::Clang;
use crate::command::Language;
use crate::findings::{Finding, Kernel, Report};
use crate::front_end::{Side, Unit};
use crate::jobs::Job;
use crate::scan::Keywords;
use crate::text_file::normalize_path;

pub fn analyse_job(
    job: &Job,
    mut unit: Unit,
    keywords: Keywords,
    clang: &Clang,
    assumptions: &AssumptionArguments,
) -> Result<Vec<Kernel>> {
    let [bitcode, manifest, launches] = ["device.bc", "manifest.json", "launches.json"]
        .map(|name| unit.directory.path().join(name));
    let mut devices = clang.select_devices(&job.devices);
    // NVIDIA's architectures have the same banks, so only different code gives other conflicts.
    let may_differ = keywords.has_architecture_test || job.language != Language::Cuda;
    if !keywords.has_shared_memory || !(may_differ || job.has_requested_devices) {
        devices.truncate(1);
    }
    let mut options = None;
    let mut kernels = Vec::new();
    for device in &devices {
        let list_options = format!("check=prepare;out={}", manifest.display());
        unit.compile(Side::Device, device, &list_options, &bitcode)?;
        let listing = take_manifest(&manifest)?;
        if listing.kernels.is_empty() {
            continue;
        }
        let options = options.get_or_insert_with(|| {
            let has_launches = keywords.has_launch && find_launches(&mut unit, device, &launches);
            format_options(assumptions, &manifest, has_launches.then_some(&launches))
        });
        let mut command = clang.create_command(&job.directory, Some(options));
        command.arg(format!("--target={}", listing.target)).args(["-xir", "-O0", "-nogpulib"]);
        clang.run(command.args(["-emit-llvm", "-c", "-o", "/dev/null"]).arg(&bitcode))?;
        kernels.extend(take_manifest(&manifest)?.kernels);
    }
    let is_library_array = |finding: &Finding| {
        let path = finding.location.as_ref().map(|location| Path::new(&location.file));
        path.is_some_and(|path| unit.is_system_file(&normalize_path(path)))
    };
    for kernel in &mut kernels {
        kernel.findings.retain(|finding| !is_library_array(finding));
    }
    Ok(kernels)
}

/// Host code that clang rejects only leaves the launches unknown, and each finding says so.
fn find_launches(unit: &mut Unit, device: &str, output: &Path) -> bool {
    let options = format!("launches-out={}", output.display());
    unit.compile(Side::Host, device, &options, Path::new("/dev/null")).is_ok()
}

fn format_options(
    assumptions: &AssumptionArguments,
    manifest: &Path,
    launches: Option<&PathBuf>,
) -> String {
    let settings = [
        ("assume-block", &assumptions.block_size),
        ("assume-argument", &assumptions.argument),
        ("assume-dynamic-bytes", &assumptions.dynamic_shared_bytes),
    ];
    let settings = settings
        .into_iter()
        .flat_map(|(key, values)| values.iter().map(move |value| format!("{key}={value}")));
    let launches = launches.map(|path| format!("launches={}", path.display()));
    settings.chain(launches).chain([format!("check;out={}", manifest.display())]).join(";")
}

/// Reads and removes the file, so that a later step cannot find a stale one.
fn take_manifest(path: &Path) -> Result<Report> {
    let json = fs::read(path).context("the plugin wrote no manifest")?;
    fs::remove_file(path)?;
    serde_json::from_slice(&json)
        .context("cannot read the manifest: the plugin may be of another kpasses release")
}
