//! Translates a command line of nvcc, hipcc or clang into what clang needs to parse its source.

pub mod options;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::options::{Action, match_value_option, split_list, translate_switch};
use crate::database::split_words;
use crate::device::parse_device;
use crate::text_file::read_text;

const MAX_NESTING_DEPTH: usize = 16;
const SHELL_OPERATORS: [&str; 4] = ["&&", "||", "|", ";"];

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Language {
    Cuda,
    Hip,
    OpenCl,
}

#[derive(Clone, Copy, PartialEq, Default, Debug)]
enum Compiler {
    Nvcc,
    Hipcc,
    #[default]
    Clang,
}

/// One option of clang, with its value if that is a separate word.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Flag {
    pub name: String,
    pub value: Option<String>,
}

impl Flag {
    pub fn get_words(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.value)
    }

    /// The value of `-D` or `-U`.
    pub fn get_macro(&self) -> Option<&str> {
        self.value.as_deref().filter(|_| self.name == "-D" || self.name == "-U")
    }

    /// Makes the flag independent of the working directory.
    pub fn make_absolute(&self, directory: &Path) -> Self {
        let path = self.value.as_ref().filter(|_| self.get_macro().is_none());
        // A forced include that is not in `directory` comes from the search path.
        let path = path.map(|path| directory.join(path)).filter(|path| path.exists());
        let value = path.map(|path| path.display().to_string()).or_else(|| self.value.clone());
        Self { name: self.name.clone(), value }
    }
}

#[derive(Default, Debug)]
pub struct Command {
    compiler: Compiler,
    /// The argument of `-x`.
    language_name: Option<String>,
    /// nvcc or hipcc as the command names it, which tells where its toolkit is.
    pub vendor_compiler: Option<PathBuf>,
    pub toolkit_path: Option<PathBuf>,
    /// The argument of nvcc's `-ccbin`: a program or its directory.
    pub host_compiler: Option<PathBuf>,
    pub flags: Vec<Flag>,
    pub devices: Vec<String>,
    /// The words that are neither options nor their values.
    pub inputs: Vec<String>,
}

impl Command {
    /// `words` are options, optionally after a compiler and its launchers. Paths are relative to
    /// `directory`.
    pub fn parse(words: &[String], directory: &Path) -> Result<Self> {
        let mut command = Self::default();
        let mut arguments = words;
        if words.first().is_some_and(|word| !word.starts_with(['-', '@'])) {
            // A launcher can have options of its own, as in `cmake -E env A=1 ccache nvcc`.
            let is_option_value = |index: usize| {
                index > 0 && matches!(match_value_option(&words[index - 1]), Some((_, None)))
            };
            let (index, compiler) = (0..words.len())
                .filter(|&index| !is_option_value(index))
                .find_map(|index| Some((index, identify_compiler(&words[index])?)))
                .unwrap_or_default();
            command.compiler = compiler;
            if compiler != Compiler::Clang {
                command.vendor_compiler = Some(PathBuf::from(&words[index]));
            }
            let rest = words[index + 1..].split(|word| SHELL_OPERATORS.contains(&word.as_str()));
            arguments = rest.into_iter().next().unwrap_or_default();
        }
        command.parse_arguments(arguments, directory, command.compiler == Compiler::Nvcc, 0)?;
        Ok(command)
    }

    /// `None` if the command compiles `source` for the host only.
    pub fn get_language(&self, source: &Path) -> Option<Language> {
        let extension = source.extension().and_then(|extension| extension.to_str());
        match (self.language_name.as_deref(), extension, self.compiler) {
            (Some("cu" | "cuda"), ..) => Some(Language::Cuda),
            (Some("hip"), ..) => Some(Language::Hip),
            (Some("cl"), ..) => Some(Language::OpenCl),
            (Some(_), ..) => None,
            (_, Some("cu" | "cpp" | "cc" | "cxx"), Compiler::Hipcc) => Some(Language::Hip),
            (_, Some("cu" | "cuh"), _) => Some(Language::Cuda),
            (_, Some("hip"), _) => Some(Language::Hip),
            (_, Some("cl"), _) => Some(Language::OpenCl),
            _ => None,
        }
    }

    fn parse_arguments(
        &mut self,
        arguments: &[String],
        directory: &Path,
        has_lists: bool,
        depth: usize,
    ) -> Result<()> {
        // A nested option and its value can come in two parts: `-Xclang -include -Xclang a.h`.
        let mut nested_arguments = Vec::new();
        let mut words = arguments.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let (action, value) = if let Some(path) = word.strip_prefix('@') {
                (Action::ResponseFile, path)
            } else if let Some(list) = word.strip_prefix("-Wp,") {
                nested_arguments.extend(split_list(list));
                continue;
            } else if let Some((action, value)) = match_value_option(word) {
                let value = value.or_else(|| words.next());
                (action, value.with_context(|| format!("the option '{word}' has no value"))?)
            } else {
                match translate_switch(word) {
                    Some(name) => self.add_switch(name),
                    None if !word.starts_with('-') => self.inputs.push(word.to_owned()),
                    None => {}
                }
                continue;
            };
            let items = if has_lists { split_list(value) } else { vec![value.to_owned()] };
            match action {
                Action::Forward(name) => {
                    for item in items {
                        match item.starts_with('@') {
                            // As a word of its own, it would be a response file to clang.
                            true => self.add_switch(&format!("{name}{item}")),
                            false => self.flags.push(Flag { name: name.into(), value: Some(item) }),
                        }
                    }
                }
                Action::ForwardJoined(prefix) => self.add_switch(&format!("{prefix}{value}")),
                Action::Architecture => {
                    self.devices.extend(value.split(',').flat_map(parse_device))
                }
                // The virtual architecture, not `code=`, selects the source that is compiled.
                Action::GenerateCode => {
                    let settings = value.split(',').map(|text| text.trim_matches(['"', '\'']));
                    let names = settings.filter_map(|setting| setting.strip_prefix("arch="));
                    self.devices.extend(names.flat_map(parse_device));
                }
                Action::Language => {
                    self.language_name = (value != "none").then(|| value.to_owned());
                }
                // nvcc passes these through a shell, which splits them again.
                Action::Nested if word.contains("compiler") => {
                    for item in split_list(value) {
                        let item = item.strip_circumfix('"', '"').unwrap_or(&item);
                        nested_arguments.extend(split_words(item).unwrap_or_default());
                    }
                }
                Action::Nested => nested_arguments.push(value.to_owned()),
                Action::ResponseFile => {
                    for path in items.iter().map(|item| directory.join(item)) {
                        ensure!(
                            depth < MAX_NESTING_DEPTH,
                            "the response file '{}' includes itself",
                            path.display()
                        );
                        let words = read_text(&path).and_then(|text| split_words(&text));
                        let words = words.with_context(|| {
                            format!("cannot read the response file '{}'", path.display())
                        })?;
                        self.parse_arguments(&words, directory, has_lists, depth + 1)?;
                    }
                }
                Action::RelocatableCode if value == "true" => {
                    self.add_switch(options::RELOCATABLE_CODE_FLAG);
                }
                Action::ToolkitPath => self.toolkit_path = Some(directory.join(value)),
                Action::HostCompiler => self.host_compiler = Some(PathBuf::from(value)),
                Action::RelocatableCode | Action::Drop => {}
            }
        }
        if !nested_arguments.is_empty() {
            ensure!(depth < MAX_NESTING_DEPTH, "options nest more than {MAX_NESTING_DEPTH} deep");
            // A host compiler's -x is not nvcc's, and may mean something else, as in -xHost.
            let language_name = self.language_name.clone();
            self.parse_arguments(&nested_arguments, directory, false, depth + 1)?;
            self.language_name = language_name;
        }
        Ok(())
    }

    fn add_switch(&mut self, name: &str) {
        self.flags.push(Flag { name: name.to_owned(), value: None });
    }
}

/// For a command that cannot be parsed.
pub fn may_compile_gpu_code(words: &[String]) -> bool {
    words.iter().any(|word| {
        matches!(identify_compiler(word), Some(Compiler::Nvcc | Compiler::Hipcc))
            || ["cu", "cuda", "hip"].contains(&word.trim_start_matches("-x"))
    })
}

fn identify_compiler(word: &str) -> Option<Compiler> {
    let name = Path::new(word).file_name()?.to_str()?;
    // Excludes options, assignments such as `CCACHE_COMPILER=/usr/bin/nvcc`, and source files.
    if word.starts_with('-') || word.contains('=') {
        return None;
    }
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    match name {
        "nvcc" | "nvcc_wrapper" => Some(Compiler::Nvcc),
        "hipcc" => Some(Compiler::Hipcc),
        _ => name.trim_end_matches('+').ends_with("clang").then_some(Compiler::Clang),
    }
}
