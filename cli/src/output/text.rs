//! Diagnostics in a compiler's style. Each starts with `FILE:LINE:COLUMN: LEVEL:`, which editors
//! and CI services recognise.

use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::renderer::{
    DEFAULT_ERROR_STYLE, DEFAULT_NOTE_STYLE, DEFAULT_WARNING_STYLE, Effects, Style,
};
use annotate_snippets::{Annotation, AnnotationKind, Level, Renderer, Snippet};
use itertools::Itertools;

use super::messages::{
    RULES, format_access, format_headline, format_suggestion, format_summary, get_rule_index,
    list_notes,
};
use crate::findings::Location;
use crate::results::{Group, Results, Status};

const MAX_LISTED_ACCESSES: usize = 12;

pub fn write_text(results: &Results, has_color: bool, sink: &mut dyn Write) -> io::Result<()> {
    for group in results.groups.iter().filter(|group| group.status != Status::InBaseline) {
        let Some(rule) = get_rule_index(group, results.threshold).map(|index| &RULES[index]) else {
            continue;
        };
        let position = match &group.get_worst().finding.location {
            Some(location) => format_position(location),
            None => group.key.file.display().to_string(),
        };
        let message = format!("{} [{}]", format_headline(group), rule.id);
        write_diagnostic(&position, rule.level, &message, has_color, sink)?;
        if group.status.is_failure() {
            writeln!(sink, "{}\n", render_details(group, results.threshold, has_color))?;
        }
    }
    write_summary(results, has_color, sink)
}

pub fn write_summary(results: &Results, has_color: bool, sink: &mut dyn Write) -> io::Result<()> {
    for unchecked in &results.unchecked {
        let message = format!("not checked: {}", unchecked.reason);
        write_diagnostic(&unchecked.file.to_string_lossy(), "error", &message, has_color, sink)?;
    }
    writeln!(sink, "{}", format_summary(results))
}

fn write_diagnostic(
    position: &str,
    level: &str,
    message: &str,
    has_color: bool,
    sink: &mut dyn Write,
) -> io::Result<()> {
    let (bold, color) = match level {
        _ if !has_color => (Style::new(), Style::new()),
        "error" => (Effects::BOLD.into(), DEFAULT_ERROR_STYLE),
        "warning" => (Effects::BOLD.into(), DEFAULT_WARNING_STYLE),
        _ => (Effects::BOLD.into(), DEFAULT_NOTE_STYLE),
    };
    // A file name or a compiler's message must not control the terminal.
    let [position, message] =
        [position, message].map(|text| text.replace(char::is_control, "\u{fffd}"));
    writeln!(sink, "{bold}{position}:{bold:#} {color}{level}:{color:#} {message}")
}

fn format_position(Location { file, line, column, .. }: &Location) -> String {
    format!("{file}:{line}:{}", column.max(&1))
}

fn render_details(group: &Group, threshold: f64, has_color: bool) -> String {
    let finding = &group.get_worst().finding;
    let accesses = finding.accesses.iter().filter(|access| access.has_conflict()).collect_vec();
    let mut notes = Vec::new();
    let mut labels = Vec::from_iter(finding.location.as_ref().map(|location| (location, None)));
    for access in accesses.iter().take(MAX_LISTED_ACCESSES) {
        match &access.location {
            Some(location) if location.text.is_some() => {
                labels.push((location, Some(format_access(access))));
            }
            Some(location) => {
                notes.push(format!("{}: {}", format_position(location), format_access(access)))
            }
            None => notes.push(format_access(access)),
        }
    }
    if accesses.len() > MAX_LISTED_ACCESSES {
        let count = accesses.len() - MAX_LISTED_ACCESSES;
        notes.push(format!("{count} more accesses conflict; --format html lists all"));
    }
    notes.extend(list_notes(group, threshold));

    // The declaration's file comes first, and the diagnostic's first line has named it.
    let is_other_file = |location: &Location| group.key.file != location.file;
    labels.sort_by_key(|&(location, _)| (is_other_file(location), &location.file, location.line));
    let files = labels.chunk_by(|left, right| left.0.file == right.0.file);
    let snippets = files.map(|labels| {
        let first = labels[0].0;
        create_snippet(labels, &finding.array).path(is_other_file(first).then_some(&*first.file))
    });
    let report = annotate_snippets::Group::with_level(Level::WARNING)
        .elements(snippets)
        .elements(notes.into_iter().map(|note| Level::NOTE.message(note)))
        .elements(format_suggestion(finding).map(|text| Level::HELP.message(text)));
    if has_color { Renderer::styled() } else { Renderer::plain() }.render(&[report])
}

/// `labels` are in one file and sorted by line. The one without a label is the declaration.
fn create_snippet<'a>(
    labels: &[(&Location, Option<String>)],
    array: &str,
) -> Snippet<'a, Annotation<'a>> {
    let mut source = String::new();
    let mut annotations = Vec::new();
    let first_line = labels[0].0.line;
    let mut next_line = first_line;
    for line_labels in labels.chunk_by(|left, right| left.0.line == right.0.line) {
        let Location { line, text, .. } = line_labels[0].0;
        let text = text.as_deref().unwrap_or_default();
        // The renderer prints a single line between two labels, so it needs the real one.
        let gap = (line - next_line) as usize;
        let file = &line_labels[0].0.file;
        source += &match gap {
            1 => read_line(file, next_line) + "\n",
            _ => "\n".repeat(gap),
        };
        for (location, label) in line_labels {
            let (kind, span) = match label {
                Some(_) => (AnnotationKind::Primary, find_token(text, location.column)),
                None => (AnnotationKind::Context, find_name(text, array, location.column)),
            };
            let span = source.len() + span.start..source.len() + span.end;
            annotations.push(kind.span(span).label(label.clone()));
        }
        source.extend([text, "\n"]);
        next_line = line + 1;
    }
    Snippet::source(source).line_start(first_line as usize).annotations(annotations)
}

fn read_line(file: &str, line: u32) -> String {
    let bytes = std::fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().nth(line as usize - 1).unwrap_or_default().to_owned()
}

/// The identifier or the character at `column`, or the whole line if that is unknown.
fn find_token(text: &str, column: u32) -> Range<usize> {
    let start = (column as usize).wrapping_sub(1);
    let Some(rest) = text.get(start..).filter(|rest| !rest.is_empty()) else {
        return text.trim_end().len() - text.trim().len()..text.trim_end().len();
    };
    let length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    start..start + length.max(rest.ceil_char_boundary(1))
}

fn find_name(text: &str, name: &str, column: u32) -> Range<usize> {
    match text.rfind(name) {
        Some(start) if column == 0 => start..start + name.len(),
        _ => find_token(text, column),
    }
}
