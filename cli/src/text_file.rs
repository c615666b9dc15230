//! Reads the text files that other tools and people write.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow};

/// Decodes UTF-8, or UTF-16 after its byte-order mark. The result has no byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path)?;
    match &bytes[..] {
        [0xff, 0xfe, units @ ..] => String::from_utf16le(units).context("invalid UTF-16"),
        [0xfe, 0xff, units @ ..] => String::from_utf16be(units).context("invalid UTF-16"),
        [0xef, 0xbb, 0xbf, text @ ..] | text => {
            str::from_utf8(text).map(str::to_owned).map_err(|error| {
                let line = text[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                anyhow!("invalid UTF-8 at line {line}")
            })
        }
    }
}

/// The one spelling of an absolute path. A file that is a symbolic link keeps its own directory,
/// where its quoted includes are looked up.
pub fn normalize_path(path: &Path) -> PathBuf {
    let resolved = match path.parent().zip(path.file_name()) {
        Some((parent, name)) if !path.is_dir() => parent.canonicalize().map(|path| path.join(name)),
        _ => path.canonicalize(),
    };
    resolved.unwrap_or_else(|_| {
        let mut normalized = PathBuf::new();
        for component in path.components() {
            if component != Component::ParentDir || !normalized.pop() {
                normalized.push(component);
            }
        }
        normalized
    })
}
