//! An array's declaration as the source spells it.

use itertools::Itertools;

use super::findings::{Edit, Location};
use crate::analysis::arguments::get_parameter_name;
use crate::analysis::bank_conflicts::BankConflictAnalysis;
use crate::analysis::bank_conflicts::source_text::{Declaration, SourceFiles};
use crate::analysis::bank_conflicts::subscripts::ArrayShape;
use crate::ir::{Function, Instruction, SourceLocation, TypeKind, Value};
use crate::records::members::get_source_name;
use crate::records::source_usage::SourceUsage;

pub struct DeclaredArray<'m> {
    pub array: Value<'m>,
    pub name: String,
    /// The declaration, or else the first use, or else the kernel.
    pub location: Option<Location>,
    /// Outermost first. The first is 0 for dynamic shared memory.
    pub lengths: Vec<u64>,
    pub usage: Option<SourceUsage>,
    /// A line that depends on its size.
    pub sizeof_line: Option<u32>,
    /// The type and the name, for an array whose text is not found.
    head: String,
    text: Option<Declaration>,
}

pub fn locate(files: &SourceFiles, location: &SourceLocation) -> Location {
    let &SourceLocation { ref path, line, column } = location;
    let text = files.get(path).get_line(line);
    Location { file: path.to_string_lossy().into_owned(), line, column, text }
}

impl<'m> DeclaredArray<'m> {
    /// `access` is any access to `array`, near which the declaration may be.
    pub fn new(
        analysis: &BankConflictAnalysis<'_, 'm>,
        kernel: Function<'m>,
        array: Value<'m>,
        access: Option<Instruction<'m>>,
    ) -> Self {
        let files = &analysis.source_files;
        let Some(variable) = array.as_variable() else {
            let index = kernel.parameters().position(|parameter| parameter == array).unwrap_or(0);
            let name = get_parameter_name(kernel, index);
            let location = kernel.get_source_location().map(|at| locate(files, &at));
            let (head, lengths) = (format!("local *{name}"), Vec::new());
            return Self {
                array,
                name,
                location,
                lengths,
                usage: None,
                sizeof_line: None,
                head,
                text: None,
            };
        };
        let (name, usage) = (get_source_name(variable), SourceUsage::from_variable(variable));
        let first_use = usage.as_ref().and_then(|usage| usage.first_use.clone());
        let first_use =
            first_use.map(|(path, line)| SourceLocation { path: path.into(), line, column: 0 });
        let frames = access.into_iter().flat_map(|access| access.list_source_frames()).rev();
        let described = variable.get_source_location();
        let places = described.clone().into_iter().chain(first_use).chain(frames);
        let places = places.chain(kernel.get_source_location()).collect_vec();
        let (module, shape) = (variable.module(), ArrayShape::new(variable.value_type()));
        let sizes = shape.array_types.iter().chain([&shape.element]).map(|&ty| module.size_of(ty));
        let lengths =
            sizes.tuple_windows().map(|(outer, inner)| outer / inner.max(1)).collect_vec();
        let is_plausible = |text: &&Declaration| {
            let mut pairs = text.dimensions.iter().zip(&lengths);
            described.as_ref().is_none_or(|at| at.line == text.line)
                && pairs.all(|(text, &length)| text.trim().parse().unwrap_or(length) == length)
        };
        let mut is_ambiguous = false;
        let found = places.iter().find_map(|place| {
            let file = files.get(&place.path);
            let mut candidates = file.list_visible(&name, place.line).filter(is_plausible);
            let text = candidates.next()?.clone();
            is_ambiguous = candidates.next().is_some_and(|other| other.end_line == text.end_line);
            Some((SourceLocation { line: text.line, column: text.column, ..place.clone() }, text))
        });
        let (location, text) = found.unzip();
        // The preprocessor may have chosen another, so its spelling is not used.
        let sizeof_line = text.as_ref().and_then(|text| text.sizeof_line);
        let text = text.filter(|_| !is_ambiguous);
        let location = location.as_ref().or(places.first()).map(|at| locate(files, at));

        let head = match (shape.element.kind(), module.size_of(shape.element)) {
            (TypeKind::Float, 4) => format!("float {name}"),
            (TypeKind::Float, 8) => format!("double {name}"),
            _ => name.clone(),
        };
        Self { array, name, location, lengths, usage, sizeof_line, head, text }
    }

    /// The text of the dimensions, if the source spells each and no type alias hides one.
    fn get_spelled_dimensions(&self) -> Option<&Declaration> {
        self.text.as_ref().filter(|text| text.dimensions.len() == self.lengths.len())
    }

    /// The declaration, with `growth` more elements in its last dimension.
    pub fn format(&self, growth: Option<u64>) -> String {
        let format_length =
            |&length: &u64| if length == 0 { String::new() } else { length.to_string() };
        let text =
            if growth.is_some() { self.get_spelled_dimensions() } else { self.text.as_ref() };
        let (head, mut dimensions) = match text {
            Some(text) => (&text.head, text.dimensions.clone()),
            None => (&self.head, self.lengths.iter().map(format_length).collect()),
        };
        if let Some((last, growth)) = dimensions.last_mut().zip(growth) {
            *last =
                add_to_expression(last, growth, text.is_some_and(|text| text.needs_parentheses));
        }
        let brackets =
            dimensions.iter().map(|text| format!("[{}]", text.split_whitespace().join(" ")));
        format!("{head}{}", brackets.format(""))
    }

    /// The edit that adds `growth` to the last dimension.
    pub fn build_edit(&self, files: &SourceFiles, growth: u64) -> Option<Edit> {
        let text = self.get_spelled_dimensions()?;
        let old_text = text.dimensions.last().filter(|last| !last.contains('\n'))?.clone();
        let (path, (line, column)) =
            (self.location.as_ref()?.file.clone().into(), text.last_dimension);
        let location = locate(files, &SourceLocation { path, line, column });
        Some(Edit {
            location,
            new_text: add_to_expression(&old_text, growth, text.needs_parentheses),
            old_text,
        })
    }
}

fn add_to_expression(expression: &str, addend: u64, needs_parentheses: bool) -> String {
    let expression = expression.trim();
    match expression.parse::<u64>() {
        Ok(length) if !expression.starts_with('0') => (length + addend).to_string(),
        _ if needs_parentheses => {
            format!("({expression}) + {addend}")
        }
        _ if let Some((sum, last)) = expression.rsplit_once(" + ")
            && last.parse::<u64>().is_ok() =>
        {
            format!("{sum} + {}", add_to_expression(last, addend, false))
        }
        _ => format!("{expression} + {addend}"),
    }
}
