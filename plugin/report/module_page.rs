//! The HTML page of one module's manifest.

use std::io;

use itertools::Itertools;

use super::findings;
use super::findings::page::{MemoryMap, MemoryRange, Page, Section};
use super::manifest::{Kernel, Manifest};
use super::output::Sink;
use crate::analysis::arguments::Argument;

pub fn write(manifest: &Manifest, sink: &mut Sink) -> io::Result<()> {
    let page = Page {
        title: format!("Shared memory of {}", manifest.source),
        threshold: findings::DEFAULT_THRESHOLD,
        job_id: Some(manifest.job_id.clone()),
        sections: manifest.kernels.iter().map(build_section).collect(),
        unchecked: Vec::new(),
    };
    page.write(sink)
}

fn build_section(kernel: &Kernel) -> Section {
    let lds = &kernel.lds;
    let ranges = lds.variables.iter().map(|variable| MemoryRange {
        name: variable.name.to_string(),
        start: variable.display_offset,
        is_final: variable.address.is_some(),
        bytes: variable.size,
        is_overlaid: variable.shares_bytes,
    });
    let arguments = kernel.args.iter().map(format_argument).join(", ");
    let notes = [
        (!lds.is_final)
            .then(|| "Addresses are not final: the back end may choose another order.".into()),
        (!lds.complete).then(|| {
            "An external function, or a private array that the back end promotes, may use more."
                .into()
        }),
        (!arguments.is_empty()).then(|| format!("Arguments: {arguments}.")),
    ];
    let notes = notes.into_iter().flatten().collect();
    Section {
        kernel: findings::Kernel {
            name: kernel.name.to_string(),
            demangled_name: kernel.demangled_name.clone(),
            cpu: kernel.cpu.as_deref().map(str::to_owned),
            findings: kernel.findings.clone(),
        },
        instances: Vec::new(),
        memory: Some(MemoryMap { bytes: lds.size, ranges: ranges.collect(), notes }),
    }
}

fn format_argument(argument: &Argument) -> String {
    let size = || format!("({} bytes)", argument.size).into();
    [argument.type_name.clone().unwrap_or_else(size)].iter().chain(&argument.name).join(" ")
}
