//! Respells code that nvcc accepts and clang rejects, where a header cannot help. Clang reads the
//! edited copies through a file system overlay, and every line keeps its number.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

/// One error can hide the next, so a source may need several compiles.
const MAX_ROUNDS: u32 = 4;

/// Edits the source for an error at a byte offset. `None` if the code is not of the known form.
type Repair = fn(&mut Vec<u8>, usize) -> Option<()>;

/// By the start of clang's message. Each checks that the code has the form that it expects.
const REPAIRS: [(&str, Repair); 3] = [
    ("initialization is not supported for __shared__", convert_to_reference),
    ("expected ')'", insert_operand_comma),
    ("invalid % escape in inline assembly", escape_register_names),
];
const KEYWORD_REPAIRS: [(&str, Repair); 3] = [
    ("missing 'typename' prior to", |source, offset| insert_text(source, offset, "typename ")),
    ("use 'template' keyword to treat", insert_template_keyword),
    ("missing 'template' keyword prior to", insert_template_keyword),
];

#[derive(Default)]
pub struct Overlay {
    /// The edited copy of each file.
    copies: BTreeMap<PathBuf, PathBuf>,
    round_count: u32,
    /// The file for `-ivfsoverlay`, once there is a copy.
    pub description: Option<PathBuf>,
}

impl Overlay {
    /// Repairs the errors in `diagnostics`. Returns whether any source changed.
    pub fn repair_errors(
        &mut self,
        diagnostics: &str,
        working_directory: &Path,
        output_directory: &Path,
    ) -> Result<bool> {
        if self.round_count == MAX_ROUNDS {
            return Ok(false);
        }
        self.round_count += 1;
        let mut has_changed = false;
        for (file, errors) in list_repairable_errors(diagnostics) {
            let path = working_directory.join(file);
            let Ok(mut source) = fs::read(self.copies.get(&path).unwrap_or(&path)) else {
                continue;
            };
            let line_ends = source.iter().positions(|&byte| byte == b'\n').map(|index| index + 1);
            let line_offsets = [0].into_iter().chain(line_ends).collect_vec();
            // From the end, so that an edit moves no position that is still to come.
            let outcomes = errors.into_iter().rev().filter_map(|((line, column), repair)| {
                let offset = line_offsets.get(line.checked_sub(1)?)? + column.checked_sub(1)?;
                source.get(offset)?;
                repair(&mut source, offset)
            });
            if outcomes.count() > 0 {
                let new_copy = output_directory.join(format!("repaired-{}", self.copies.len()));
                fs::write(self.copies.entry(path).or_insert(new_copy), source)?;
                has_changed = true;
            }
        }
        if has_changed {
            let roots = (self.copies.iter())
                .map(|(path, copy)| json!({"type": "file", "name": path.to_string_lossy(), "external-contents": copy.to_string_lossy()}));
            let overlay =
                json!({"version": 0, "use-external-names": false, "roots": roots.collect_vec()});
            fs::write(
                self.description.insert(output_directory.join("overlay.json")),
                overlay.to_string(),
            )?;
        }
        Ok(has_changed)
    }
}

/// By file, then by line and column.
fn list_repairable_errors(diagnostics: &str) -> BTreeMap<&str, BTreeMap<(usize, usize), Repair>> {
    let mut errors: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    let mut lines = diagnostics.lines();
    while let Some(line) = lines.next() {
        let Some((position, message)) = line.split_once(": error: ") else { continue };
        let find_repair = |repairs: &[(&str, Repair)]| {
            repairs.iter().find(|(start, _)| message.starts_with(start)).map(|&(_, repair)| repair)
        };
        // Inside a macro, the code is either in an argument or in the innermost definition.
        let notes = lines.clone().map_while(|line| line.split_once(": note: expanded from macro"));
        let definition = notes.last().map(|(position, _)| position);
        let candidates = [
            (Some(position), find_repair(&KEYWORD_REPAIRS).or(find_repair(&REPAIRS))),
            (definition, find_repair(&REPAIRS)),
        ];
        for (position, repair) in candidates.into_iter().filter_map(|(left, right)| left.zip(right))
        {
            if let Some((column, line, file)) = position.rsplitn(3, ':').collect_tuple()
                && let (Ok(line), Ok(column)) = (line.parse(), column.parse())
            {
                errors.entry(file).or_default().insert((line, column), repair);
            }
        }
    }
    errors
}

fn is_identifier(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

fn insert_text(source: &mut Vec<u8>, offset: usize, text: &str) -> Option<()> {
    source.splice(offset..offset, text.bytes());
    Some(())
}

/// `"r"(a) "l"(b)` among the operands of inline assembly.
fn insert_operand_comma(source: &mut Vec<u8>, offset: usize) -> Option<()> {
    let previous = source[..offset].iter().rfind(|byte| !b" \t\r\n\\".contains(byte))?;
    (source[offset] == b'"' && *previous == b')').then(|| source.insert(offset, b','))
}

/// `%laneid` in inline assembly, in the rest of the string literal.
fn escape_register_names(source: &mut Vec<u8>, offset: usize) -> Option<()> {
    let start = source[..offset].iter().rposition(|byte| b"%\n".contains(byte))?;
    (source[start] == b'%' && start > 0).then_some(())?;
    let literal = source[start..].split(|&byte| byte == b'"').next()?;
    let is_register = |&index: &usize| {
        let name = &literal[index + 1..];
        source[start + index - 1] != b'%' && name.first().is_some_and(u8::is_ascii_alphabetic)
    };
    let indices = literal.iter().positions(|&byte| byte == b'%').filter(is_register).collect_vec();
    indices.iter().rev().for_each(|index| source.insert(start + index, b'%'));
    (!indices.is_empty()).then_some(())
}

/// `object.get<0>()`, where the type of `object` is a template parameter.
fn insert_template_keyword(source: &mut Vec<u8>, offset: usize) -> Option<()> {
    let name_offset = offset + source[offset..].iter().position(is_identifier)?;
    insert_text(source, name_offset, "template ")
}

/// Turns `__shared__ T name[N]` into `T (&name)[N] = KP_SHARED_STORAGE(name)`, given the offset of
/// `name`. The storage is still a shared variable of that name and size, but has no constructor.
fn convert_to_reference(source: &mut Vec<u8>, name_offset: usize) -> Option<()> {
    let rest = &source[name_offset..];
    let name_length = rest.iter().position(|byte| !is_identifier(byte))?;
    let mut depth = 0;
    let declarator_length = rest.iter().position(|&byte| {
        depth += i32::from(byte == b'[') - i32::from(byte == b']');
        depth == 0 && b",;=(){".contains(&byte)
    })?;
    // An explicit initializer is an error for nvcc too.
    if !b",;".contains(&rest[declarator_length]) {
        return None;
    }
    let name = str::from_utf8(&rest[..name_length]).ok()?;
    let dimensions = str::from_utf8(&rest[name_length..declarator_length]).ok()?;
    let declarator = format!("(&{name}){dimensions} = KP_SHARED_STORAGE({name})");
    source.splice(name_offset..name_offset + declarator_length, declarator.into_bytes());

    let statement = source[..name_offset].rsplit_mut(|byte| b";{}".contains(byte)).next()?;
    for word in statement.split_mut(|byte| !is_identifier(byte)) {
        if word == b"__shared__" || word == b"static" {
            word.fill(b' ');
        }
    }
    Some(())
}
