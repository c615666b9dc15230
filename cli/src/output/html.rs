//! The HTML report: the plugin's page, with a section for each kernel of the project.

use std::io::{self, Write};
use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::findings::Kernel;
use crate::findings::page::{Page, Section, Unchecked};
use crate::results::{Group, Results};

pub fn write_html(results: &Results, root: &Path, mut sink: &mut dyn Write) -> io::Result<()> {
    let mut kernels: IndexMap<_, Vec<&Group>> = IndexMap::new();
    for group in &results.groups {
        let worst = group.get_worst();
        kernels.entry((&group.key.file, &worst.symbol, &worst.device)).or_default().push(group);
    }
    let sections = kernels.values().map(|groups| {
        let worst = groups[0].get_worst();
        let instances = (groups.iter().flat_map(|group| &group.instances))
            .filter(|other| (&other.symbol, &other.device) != (&worst.symbol, &worst.device))
            .map(|other| format!("{} ({})", other.kernel, other.device));
        let kernel = Kernel {
            name: worst.symbol.clone(),
            demangled_name: worst.kernel.clone(),
            cpu: Some(worst.device.clone()),
            findings: groups.iter().map(|group| group.get_worst().finding.clone()).collect(),
        };
        Section { kernel, instances: instances.unique().collect(), memory: None }
    });
    let unchecked = results.unchecked.iter().map(|unchecked| Unchecked {
        file: unchecked.file.display().to_string(),
        reason: unchecked.reason.clone(),
    });
    Page {
        title: format!("Shared memory of {}", root.file_name().unwrap_or_default().display()),
        threshold: results.threshold,
        job_id: None,
        sections: sections.collect(),
        unchecked: unchecked.collect(),
    }
    .write(&mut sink)
}
