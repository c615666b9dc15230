//! Reads a JSON compilation database: https://clang.llvm.org/docs/JSONCompilationDatabase.html

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::text_file::{normalize_path, read_text};

pub const FILE_NAME: &str = "compile_commands.json";

/// One compile command, with absolute paths.
pub struct Entry {
    pub directory: PathBuf,
    pub file: PathBuf,
    /// An error if `command` cannot be split into words.
    pub arguments: Result<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `directory`, `file`, and `arguments` or `command`")]
struct StoredEntry {
    /// The format requires it, but scripts omit it when it is the database's own.
    #[serde(default)]
    directory: PathBuf,
    file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// `path` is the database or its directory.
pub fn read_database(path: &Path) -> Result<Vec<Entry>> {
    let path = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
    ensure!(
        path.exists(),
        "there is no compilation database at '{}'. CMake writes one with \
         -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, and `bear -- make` records one from any build",
        path.display()
    );
    parse_database(&path)
        .with_context(|| format!("cannot read the compilation database '{}'", path.display()))
}

/// The database of the current directory or of its `build` directory.
pub fn find_database() -> Option<PathBuf> {
    [".", "build"]
        .into_iter()
        .map(|name| Path::new(name).join(FILE_NAME))
        .find(|path| path.exists())
}

fn parse_database(path: &Path) -> Result<Vec<Entry>> {
    let text = read_text(path)?;
    ensure!(!text.trim().is_empty(), "the file is empty");
    ensure!(text.trim_start().starts_with('['), "expected a JSON array of compile commands");
    let stored_entries: Vec<StoredEntry> = serde_json::from_str(&text)?;
    let database_directory = path::absolute(path)?.with_file_name("");
    let resolve_entry = |(index, entry): (usize, StoredEntry)| {
        let arguments = match (entry.arguments, entry.command) {
            (Some(arguments), _) if !arguments.is_empty() => Ok(arguments),
            (_, Some(command)) if !command.trim().is_empty() => split_words(&command)
                .with_context(|| format!("the `command` of entry {} is invalid", index + 1)),
            _ => bail!(
                "entry {}, for '{}', has neither `arguments` nor `command`",
                index + 1,
                entry.file.display()
            ),
        };
        let directory = normalize_path(&database_directory.join(entry.directory));
        let file = normalize_path(&directory.join(entry.file));
        let directory = match arguments.as_deref() {
            Ok([command, path, ..]) if command == "cd" => normalize_path(&directory.join(path)),
            _ => directory,
        };
        Ok(Entry { file, directory, arguments })
    };
    stored_entries.into_iter().enumerate().map(resolve_entry).collect()
}

/// Splits `text` by the shell's quoting rules. Nothing is expanded or executed.
pub fn split_words(text: &str) -> Result<Vec<String>> {
    shlex::split(&text.replace("\r\n", "\n")).context("it ends inside a quotation or an escape")
}
