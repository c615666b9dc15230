//! `kp-kernel-info`: writes the manifest, the launcher header and the HTML report.
//!
//! It changes no code. In the default pipeline it removes the `!kpasses.conflicts` metadata that
//! earlier passes attached for it; run by name, it leaves the module unchanged.

pub mod conflicts;
pub mod findings;
pub mod launches;
pub mod prepare;
mod shared_memory;

use std::io;

use itertools::Itertools;

use self::findings::{FINDINGS, Launches};
use self::shared_memory::SharedMemoryReporter;
use super::{Context, Hook, Outcome, Pass};
use crate::analysis::arguments::{OpenclMetadata, describe_arguments, get_total_size};
use crate::analysis::call_graph::CallGraph;
use crate::analysis::features::{Features, Stage};
use crate::analysis::group_size::GroupSizes;
use crate::analysis::reach::Reach;
use crate::analysis::shared_memory::list_shared_variables;
use crate::ir::{Error, Function, llvm_major};
use crate::options::Check;
use crate::records::bank_summary::ConflictRecords;
use crate::records::entry_points::{EntryPoints, recorded_dimensions};
use crate::records::source_usage::SourceUsage;
use crate::report::findings::Finding;
use crate::report::manifest::{FORMAT, Kernel, Manifest};
use crate::report::output::{Job, Sink, format_job_name};
use crate::report::{header, manifest, module_page};
use crate::target::Arch;

/// No hook can tell whether a later one will run, so each replaces the files of the one before.
pub const PASS: Pass = Pass {
    name: c"kp-kernel-info",
    hooks: &[Hook::OptimizerLast, Hook::FullLtoLast, Hook::PreCodeGen],
    run,
};

type Writer = fn(&Manifest, &mut Sink) -> io::Result<()>;

fn run<'m>(context: &Context<'m, '_>) -> Outcome<'m> {
    let options = context.options;
    let outputs: [(_, _, Writer); 3] = [
        (options.out.as_deref(), "json", manifest::write),
        (options.header.as_deref(), "h", header::write),
        (options.html.as_deref(), "html", module_page::write),
    ];
    let is_host = context.arch.is_none();
    if outputs.iter().all(|(path, ..)| path.is_none()) || (is_host && context.hook != Hook::Named) {
        detach_usage(context);
        return Ok(false);
    }
    let (manifest, job) = describe(context)?;
    if context.hook != Hook::Named {
        ConflictRecords::detach(context.module);
        detach_usage(context);
        detach_findings(context, &manifest);
    }
    // Kernels that were outlined without a target still have the host's triple.
    if is_host && manifest.kernels.is_empty() {
        return Ok(false);
    }

    for (path, extension, write) in outputs {
        if let Some(path) = path {
            job.stream(path, extension, Some(&manifest.job_id), |sink| write(&manifest, sink))
                .map_err(Error::new)?;
        }
    }
    Ok(false)
}

fn detach_usage(context: &Context) {
    if context.arch.is_some()
        && context.hook != Hook::Named
        && context.options.check != Check::Prepare
    {
        list_shared_variables(context.module).for_each(SourceUsage::detach);
    }
}

/// On LLVM 22 the pass may run again before code generation, when the source's subscripts and
/// layouts are no longer known. The findings that depend on those stay until then.
fn detach_findings(context: &Context, manifest: &Manifest) {
    let may_run_again = llvm_major() >= 22 && context.hook != Hook::PreCodeGen;
    let is_needed = |finding: &Finding| {
        context.options.html.is_some()
            || (finding.suggestion.is_some() && finding.rewrite.is_none())
    };
    for kernel in &manifest.kernels {
        if !(may_run_again && kernel.findings.iter().any(is_needed))
            && let Some(function) = context.module.function(&kernel.name)
        {
            function.set_metadata(FINDINGS, None);
        }
    }
}

/// The kernel's processor, with the features that an AMDGPU target id can name, as in
/// `gfx90a:xnack+`.
fn get_target_id(kernel: Function) -> Option<String> {
    let mut target_id = kernel.attribute("target-cpu")?.into_owned();
    for feature in kernel.attribute("target-features").unwrap_or_default().split(',') {
        if let Some((sign, name @ ("sramecc" | "xnack"))) = feature.split_at_checked(1) {
            target_id.extend([":", name, sign]);
        }
    }
    Some(target_id)
}

fn describe<'m>(context: &Context<'m, '_>) -> Result<(Manifest<'m>, Job), Error<'m>> {
    let module = context.module;
    let graph = CallGraph::new(module);
    let reach = Reach::new(module, &graph);
    let launches = Launches::new(context.options)?;
    let reporter = SharedMemoryReporter::new(*context, &graph, &reach);
    let opencl = OpenclMetadata::new(module)?;
    let (group_sizes, dimensions) = (GroupSizes::new(module), recorded_dimensions(module));
    let is_final = matches!(context.hook, Hook::FullLtoLast | Hook::PreCodeGen);
    let stage =
        if is_final || context.options.whole_program { Stage::Final } else { Stage::Relocatable };
    let features = (context.arch == Some(Arch::Amdgcn)).then(|| Features::new(&graph, stage));

    let marked = EntryPoints::recorded(module).kernels.into_keys();
    let functions = graph.kernels().iter().copied().chain(marked).unique().collect_vec();
    let kernels = functions.iter().map(|&kernel| {
        let args = describe_arguments(kernel, context.arch, &opencl)?;
        let mut group_size = group_sizes.get_size(kernel);
        let required = opencl.group_size(kernel, "reqd_work_group_size")?;
        group_size.required = required.or(group_size.required);
        let (file, line) = kernel.source_line().map(|at| (at.file, at.line)).unzip();
        let summary =
            features.as_ref().zip(graph.node(kernel)).map(|(all, node)| all.get_summary(node));
        let (lds, findings) = reporter.describe(kernel, &args, group_size, &launches);
        Ok(Kernel {
            name: kernel.name(),
            demangled_name: kernel.demangled_name(),
            file,
            line,
            cpu: kernel.attribute("target-cpu"),
            dimension: dimensions.get(&kernel).copied(),
            reqd_work_group_size: group_size.required,
            work_group_size_hint: opencl.group_size(kernel, "work_group_size_hint")?,
            max_work_group_size: group_size.at_most,
            implicit_inputs: summary.map(|summary| summary.needs.inputs.names(llvm_major())),
            args_size: get_total_size(&args),
            args_align: args.iter().map(|argument| argument.align).max().unwrap_or(1),
            lds,
            findings,
            args,
        })
    });
    let kernels = kernels.collect::<Result<_, _>>()?;

    let (source, target) = (module.source_path(), module.triple());
    let target_id = functions.iter().find_map(|&kernel| get_target_id(kernel));
    let device = target_id.as_deref().or(target.split('-').next()).unwrap_or_default().to_owned();
    let job_id = format_job_name(&source, &device, (&source, &target));
    let manifest = Manifest { format: FORMAT, job_id, source, target, kernels };
    let features = functions.iter().find_map(|kernel| kernel.attribute("target-features"));
    let job = Job::new(&manifest.source, &device, (features, manifest.fingerprint()));
    Ok((manifest, job))
}
