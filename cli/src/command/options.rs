//! The options of nvcc, hipcc and clang that the check must understand.
//!
//! Only options that change the meaning of the source reach clang. The rest are dropped, so that a
//! command cannot make the check write a file or load a program.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Action {
    /// Passes this option of clang, with the value as a separate word. nvcc takes a list.
    Forward(&'static str),
    /// Passes this prefix and the value as one word.
    ForwardJoined(&'static str),
    Architecture,
    GenerateCode,
    Language,
    /// The value holds further options.
    Nested,
    ResponseFile,
    RelocatableCode,
    ToolkitPath,
    HostCompiler,
    Drop,
}

use Action::*;

/// Options that take a value, after `=` or as the next word.
const VALUE_OPTIONS: &[(&[&str], Action)] = &[
    (&["-D", "--define-macro"], Forward("-D")),
    (&["-U", "--undefine-macro"], Forward("-U")),
    (&["-I", "--include-path", "--include-directory"], Forward("-I")),
    (&["-isystem", "--system-include", "-cxx-isystem"], Forward("-isystem")),
    (&["-include", "--pre-include", "--include"], Forward("-include")),
    (&["-iquote"], Forward("-iquote")),
    (&["-idirafter"], Forward("-idirafter")),
    (&["-imacros"], Forward("-imacros")),
    (&["-isysroot"], Forward("-isysroot")),
    (&["--sysroot"], ForwardJoined("--sysroot=")),
    (&["-std", "--std"], ForwardJoined("-std=")),
    (&["-cl-std"], ForwardJoined("-cl-std=")),
    (&["-stdlib", "--stdlib"], ForwardJoined("-stdlib=")),
    (&["--gcc-toolchain"], ForwardJoined("--gcc-toolchain=")),
    (&["--gcc-install-dir"], ForwardJoined("--gcc-install-dir=")),
    (&["--cuda-feature"], ForwardJoined("--cuda-feature=")),
    (&["--hip-version"], ForwardJoined("--hip-version=")),
    (&["--gpu-max-threads-per-block"], ForwardJoined("--gpu-max-threads-per-block=")),
    (&["-ftemplate-depth", "--ftemplate-depth"], ForwardJoined("-ftemplate-depth=")),
    (&["-fconstexpr-depth"], ForwardJoined("-fconstexpr-depth=")),
    (&["-fconstexpr-steps"], ForwardJoined("-fconstexpr-steps=")),
    (&["-fbracket-depth"], ForwardJoined("-fbracket-depth=")),
    (&["-arch", "--gpu-architecture", "--cuda-gpu-arch", "-march", "-mcpu"], Architecture),
    (&["--offload-arch", "--amdgpu-target"], Architecture),
    (&["-gencode", "--generate-code"], GenerateCode),
    (&["-x", "--x", "--language"], Language),
    (&["-Xcompiler", "--compiler-options", "-Xclang", "-Xpreprocessor", "-Xarch_device"], Nested),
    (&["-optf", "--options-file"], ResponseFile),
    (&["-rdc", "--relocatable-device-code"], RelocatableCode),
    (&["--cuda-path", "--rocm-path", "--hip-path"], ToolkitPath),
    (&["-ccbin", "--compiler-bindir"], HostCompiler),
    // These are listed because their values can look like options or source files.
    (&["-o", "--output-file", "--output", "-MF", "-MT", "-MQ", "-MJ", "-include-pch"], Drop),
    (&["--dependency-output", "--dependency-target-name", "-mllvm", "-Xarch_host"], Drop),
    (&["-Xptxas", "--ptxas-options", "-Xcuda-ptxas", "-Xnvlink", "--nvlink-options"], Drop),
    (&["-Xlinker", "--linker-options", "-Xarchive", "--archive-options", "-Xassembler"], Drop),
    (&["-Xcudafe", "-Xcicc", "-Xfatbin", "-Xcuda-fatbinary", "-Xoffload-linker"], Drop),
    (&["-run-args", "--run-args"], Drop),
];

/// Options whose value may also follow without a separator, as in `-Iinclude`.
const JOINED_OPTIONS: [&str; 7] = ["-D", "-U", "-I", "-x", "-isystem", "-iquote", "-idirafter"];

/// Options without a value, and clang's equivalent.
const SWITCHES: &[(&[&str], &str)] = &[
    (&["-dc", "--device-c", "-fgpu-rdc", "-fcuda-rdc"], RELOCATABLE_CODE_FLAG),
    (&["-noeh", "--no-exceptions", "-fno-exceptions"], "-fno-exceptions"),
    (&["-nogpuinc", "-nocudainc", "--no-offload-inc"], NO_TOOLKIT_HEADERS_FLAG),
    (&["-extended-lambda", "--extended-lambda"], "-D__CUDACC_EXTENDED_LAMBDA__"),
    (&["-expt-extended-lambda", "--expt-extended-lambda"], "-D__CUDACC_EXTENDED_LAMBDA__"),
    (&["-expt-relaxed-constexpr", "--expt-relaxed-constexpr"], "-D__CUDACC_RELAXED_CONSTEXPR__"),
];

/// Options without a value that clang takes as they are.
const FORWARDED_SWITCHES: &[&str] = &[
    "-fchar8_t",
    "-fcuda-short-ptr",
    "-fdeclspec",
    "-fms-extensions",
    "-fno-char8_t",
    "-fno-operator-names",
    "-fno-rtti",
    "-fno-strict-aliasing",
    "-fshort-enums",
    "-fsigned-char",
    "-funsigned-char",
    "-fwrapv",
    "-mcumode",
    "-mno-wavefrontsize64",
    "-mwavefrontsize64",
    "-nostdinc",
    "-nostdinc++",
    "-pthread",
];

pub const RELOCATABLE_CODE_FLAG: &str = "-fgpu-rdc";
pub const NO_TOOLKIT_HEADERS_FLAG: &str = "-nogpuinc";

/// The action of the option in `word`, and its value unless that is the next word.
pub fn match_value_option(word: &str) -> Option<(Action, Option<&str>)> {
    let find_action = |name: &str| {
        VALUE_OPTIONS.iter().find(|(names, _)| names.contains(&name)).map(|&(_, action)| action)
    };
    let (name, value) = word.split_once('=').map_or((word, None), |(name, v)| (name, Some(v)));
    if let Some(action) = find_action(name) {
        return Some((action, value));
    }
    let name = JOINED_OPTIONS.into_iter().find(|name| word.starts_with(name))?;
    Some((find_action(name)?, Some(&word[name.len()..])))
}

pub fn translate_switch(word: &str) -> Option<&str> {
    if FORWARDED_SWITCHES.contains(&word) {
        return Some(word);
    }
    SWITCHES.iter().find(|(names, _)| names.contains(&word)).map(|&(_, flag)| flag)
}

/// Splits one of nvcc's lists at each comma that is not escaped or quoted.
pub fn split_list(list: &str) -> Vec<String> {
    let mut items = vec![String::new()];
    let mut is_quoted = false;
    let mut characters = list.chars().peekable();
    while let Some(mut character) = characters.next() {
        match character {
            '\\' => character = characters.next_if_eq(&',').unwrap_or(character),
            '"' => is_quoted = !is_quoted,
            ',' if !is_quoted => {
                items.push(String::new());
                continue;
            }
            _ => {}
        }
        items.last_mut().expect("starts with one item").push(character);
    }
    items.retain(|item| !item.is_empty());
    items
}
