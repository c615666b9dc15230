//! The table of passes, and which of them run at a pipeline element or an extension point.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;

use crate::ir::{Error, Module, Span};
use crate::options::Options;
use crate::passes::{self, Context, Hook, Outcome, Pass};
use crate::target::Arch;

/// At any one hook, passes run in this order.
const PASSES: [Pass; 15] = [
    passes::prepare_entrypoints::PASS,
    passes::outline_kernels::PASS,
    passes::kernel_info::launches::PASS,
    passes::kernel_info::prepare::PASS,
    passes::fold_local_size::PASS,
    passes::promote_arrays::PASS,
    passes::refine_accesses::PASS,
    passes::kernel_info::findings::PASS,
    passes::lds_banks::PASS,
    passes::kernel_info::conflicts::PASS,
    passes::lds_overlay::PASS,
    passes::lower_lds::PASS,
    passes::annotate_features::PASS,
    passes::kernel_info::PASS,
    passes::drop_hints::PASS,
];

/// The name of the default pipeline, and the hooks of an ordinary compile that it stands for.
const PIPELINE: &str = "kpasses";
const PIPELINE_HOOKS: [Hook; 4] =
    [Hook::PipelineStart, Hook::EarlySimplification, Hook::OptimizerEarly, Hook::OptimizerLast];

/// Splits `name<parameters>`.
fn split_element(element: &str) -> (&str, &str) {
    element.strip_suffix('>').and_then(|rest| rest.split_once('<')).unwrap_or((element, ""))
}

fn find(name: &str) -> Option<&'static Pass> {
    PASSES.iter().find(|pass| pass.name.to_bytes() == name.as_bytes())
}

pub fn is_pass(element: &str) -> bool {
    let (name, _) = split_element(element);
    name == PIPELINE || find(name).is_some()
}

pub fn run<'m>(
    hook: Hook,
    optimizes: bool,
    element: &CStr,
    command_line: &CStr,
    module: Module<'m>,
) -> Outcome<'m> {
    let environment = std::env::var_os("KPASSES_OPTIONS").unwrap_or_default();
    let (name, parameters) = split_element(utf8(element.to_bytes())?);
    let sources = [utf8(environment.as_bytes())?, utf8(command_line.to_bytes())?, parameters];
    let options = &Options::parse(&sources).map_err(Error::new)?;
    let arch = Arch::from_triple(&module.triple());

    let run_pass = |pass: &Pass, hook| {
        let _span = Span::begin(pass.name);
        (pass.run)(&Context { pass: pass.name, hook, optimizes, module, arch, options })
    };
    if let Some(pass) = find(name) {
        return run_pass(pass, Hook::Named);
    }
    let hooks = if hook == Hook::Named { &PIPELINE_HOOKS[..] } else { &[hook] };
    let mut changed = false;
    for &hook in hooks {
        for pass in PASSES.iter().filter(|pass| pass.hooks.contains(&hook)) {
            changed |= run_pass(pass, hook)?;
        }
    }
    Ok(changed)
}

fn utf8<'m>(options: &[u8]) -> Result<&str, Error<'m>> {
    str::from_utf8(options).map_err(|_| {
        Error::new(format!("the options '{}' are not UTF-8", String::from_utf8_lossy(options)))
    })
}
