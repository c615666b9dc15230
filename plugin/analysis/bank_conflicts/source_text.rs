//! Reads source files, and finds the declarations of shared arrays in them.
//!
//! Line tables do not say where a variable is declared, and no debug info has its spelling. The
//! text only labels findings, so a declaration that a macro hides is simply not found.

use std::cell::RefCell;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

/// A longer line is truncated.
const MAX_LINE_CHARACTERS: usize = 300;
const WEAK_OPERATORS: [char; 7] = ['<', '>', '&', '|', '^', '?', '='];
const ADDRESS_SPACE_KEYWORDS: [&str; 3] = ["__shared__", "__local", "local"];

#[derive(Default)]
pub struct SourceFiles(RefCell<FxHashMap<PathBuf, Rc<SourceFile>>>);

pub struct SourceFile {
    text: String,
    line_starts: Vec<usize>,
    /// By name, in the order of their lines.
    declarations: FxHashMap<String, Vec<Declaration>>,
    /// The macros whose bodies have an operator that binds less than `+`.
    open_macros: FxHashSet<String>,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Declaration {
    pub line: u32,
    pub column: u32,
    /// The specifiers without the address space, and the name.
    pub head: String,
    /// The text between each pair of brackets.
    pub dimensions: Vec<String>,
    /// The line and the column of the last dimension's text.
    pub last_dimension: (u32, u32),
    /// The line at which its scope ends.
    pub end_line: u32,
    /// Whether the last dimension has an operator, or a macro with one, that binds less than `+`.
    pub needs_parentheses: bool,
    /// A line in its scope that applies `sizeof` to it.
    pub sizeof_line: Option<u32>,
}

impl SourceFiles {
    /// A file that is not a readable regular file is empty.
    pub fn get(&self, path: &Path) -> Rc<SourceFile> {
        let read = || {
            let bytes = path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default();
            Rc::new(SourceFile::new(String::from_utf8_lossy(&bytes).into_owned()))
        };
        self.0.borrow_mut().entry(path.to_owned()).or_insert_with(read).clone()
    }
}

impl SourceFile {
    fn new(text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
        let definitions = text.lines().filter_map(|line| {
            let (name, body) =
                line.trim().strip_prefix("#define")?.trim().split_once([' ', '\t'])?;
            let body = body.split("//").next()?.trim();
            let is_closed = body.starts_with('(') && body.find(')') == Some(body.len() - 1);
            (body.contains(WEAK_OPERATORS) && !is_closed).then(|| name.to_owned())
        });
        let (line_starts, open_macros) = (line_starts.collect(), definitions.collect());
        let mut file = Self { text, line_starts, declarations: FxHashMap::default(), open_macros };
        for (name, declaration) in file.list_declarations() {
            file.declarations.entry(name).or_default().push(declaration);
        }
        file
    }

    fn list_declarations(&self) -> Vec<(String, Declaration)> {
        let (tokens, get_text) =
            (list_tokens(&self.text), |token: &Range<usize>| &self.text[token.clone()]);
        let mut found: Vec<(String, Declaration)> = Vec::new();
        // The indices of the visible declarations, and their number at each open brace.
        let (mut visible, mut scope_starts) = (Vec::<usize>::new(), Vec::new());
        for statement in tokens.split_inclusive(|token| matches!(get_text(token), ";" | "{" | "}"))
        {
            for (index, token) in
                statement.iter().enumerate().filter(|(_, t)| get_text(t) == "sizeof")
            {
                let operand =
                    statement[index + 1..].iter().map(get_text).find(|t| !matches!(*t, "(" | "*"));
                if let Some(&index) =
                    visible.iter().rfind(|&&index| Some(&*found[index].0) == operand)
                {
                    found[index].1.sizeof_line.get_or_insert(self.locate(token.start).0);
                }
            }
            let Some((last, body)) = statement.split_last() else { continue };
            let first_new = found.len();
            found.extend(self.parse_statement(body));
            visible.extend(first_new..found.len());
            if get_text(last) == "{" {
                // A namespace's variables stay visible after it.
                let is_namespace =
                    body.iter().any(|token| matches!(get_text(token), "namespace" | "\"C\""));
                scope_starts.push((!is_namespace).then_some(visible.len()));
            } else if get_text(last) == "}"
                && let Some(start) = scope_starts.pop().flatten()
            {
                visible
                    .drain(start..)
                    .for_each(|index| found[index].1.end_line = self.locate(last.start).0);
            }
        }
        found
    }

    pub fn get_line(&self, line: u32) -> Option<String> {
        let start = *self.line_starts.get((line as usize).checked_sub(1)?)?;
        let characters = self.text[start..].chars().take(MAX_LINE_CHARACTERS);
        let text: String = characters.take_while(|c| !matches!(c, '\r' | '\n')).collect();
        (!text.is_empty()).then_some(text)
    }

    /// The declarations of `name` that are visible in `line`, nearest first. One scope has several
    /// if the preprocessor chooses between them.
    pub fn list_visible(&self, name: &str, line: u32) -> impl Iterator<Item = &Declaration> {
        let declarations = self.declarations.get(name).map_or(&[][..], Vec::as_slice);
        let earlier = &declarations[..declarations.partition_point(|found| found.line <= line)];
        earlier.iter().rev().filter(move |found| found.end_line >= line)
    }

    fn locate(&self, offset: usize) -> (u32, u32) {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (line as u32, (offset - self.line_starts[line - 1]) as u32 + 1)
    }

    /// The variables that a statement declares in shared memory, each with its name.
    fn parse_statement(&self, tokens: &[Range<usize>]) -> Vec<(String, Declaration)> {
        let get_text = |token: &Range<usize>| &self.text[token.clone()];
        if !tokens.iter().any(|token| ADDRESS_SPACE_KEYWORDS.contains(&get_text(token))) {
            return Vec::new();
        }
        let (mut declarations, mut specifiers) = (Vec::new(), None);
        for declarator in split_declarators(tokens, get_text) {
            let words = declarator.iter().take_while(|group| !get_text(group).starts_with('['));
            let words = words.collect_vec();
            // A word that parentheses follow is an attribute.
            let is_name = |index: &usize| {
                let is_call =
                    words.get(index + 1).is_some_and(|next| get_text(next).starts_with('('));
                let word = get_text(words[*index]);
                word.starts_with(is_word_character) && !is_call && word != "KP_KEEP_LAYOUT"
            };
            let Some(index) = (0..words.len()).rfind(is_name) else { continue };
            let name = get_text(words[index]);
            let specifiers = specifiers.get_or_insert_with(|| {
                let text = &self.text[words[0].start..words[index].start];
                text.split_whitespace()
                    .filter(|word| !ADDRESS_SPACE_KEYWORDS.contains(word))
                    .join(" ")
            });
            let brackets = declarator[words.len()..].iter();
            let brackets = brackets.take_while(|group| get_text(group).starts_with('['));
            let dimensions = brackets.map(|group| group.start + 1..group.end - 1).collect_vec();
            let (line, column) = self.locate(words[index].start);
            let last = dimensions.last().map_or("", get_text);
            let mut last_words = last.split(|c| !is_word_character(c));
            let declaration = Declaration {
                end_line: u32::MAX,
                needs_parentheses: last.contains(WEAK_OPERATORS)
                    || last_words.any(|word| self.open_macros.contains(word)),
                sizeof_line: None,
                line,
                column,
                head: format!("{specifiers} {name}"),
                dimensions: dimensions.iter().map(|range| get_text(range).to_owned()).collect(),
                last_dimension: dimensions.last().map_or((0, 0), |last| self.locate(last.start)),
            };
            declarations.push((name.to_owned(), declaration));
        }
        declarations
    }
}

/// Splits at the outermost commas, and joins each bracketed group of tokens into one range.
fn split_declarators<'t>(
    tokens: &[Range<usize>],
    get_text: impl Fn(&Range<usize>) -> &'t str,
) -> Vec<Vec<Range<usize>>> {
    let (mut declarators, mut current) = (Vec::new(), Vec::new());
    let (mut closers, mut start) = (Vec::new(), 0);
    for token in tokens {
        if closers.is_empty() {
            start = token.start;
        }
        match get_text(token) {
            "(" => closers.push(")"),
            "[" => closers.push("]"),
            // Within other brackets it is an operator.
            "<" if closers.last().is_none_or(|&closer| closer == ">") => closers.push(">"),
            text if closers.last() == Some(&text) => drop(closers.pop()),
            "," if closers.is_empty() => {
                declarators.push(std::mem::take(&mut current));
                continue;
            }
            "=" if closers.is_empty() => return Vec::new(),
            _ => {}
        }
        if closers.is_empty() {
            current.push(start..token.end);
        }
    }
    declarators.push(current);
    declarators
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Words, literals and single characters, without comments and preprocessor lines.
fn list_tokens(text: &str) -> Vec<Range<usize>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let is_skipped = first == '#' || rest.starts_with("//") || rest.starts_with("/*");
        let length = if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").map_or(rest.len(), |end| end + 4)
        } else if is_skipped {
            find_unescaped(rest, '\n')
        } else if matches!(first, '"' | '\'') {
            1 + find_unescaped(&rest[1..], first)
        } else if is_word_character(first) {
            rest.find(|c| !is_word_character(c)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        if !is_skipped && !first.is_whitespace() {
            tokens.push(start..start + length);
        }
        start += length;
    }
    tokens
}

/// The offset just after the first `terminator` or line end that no backslash precedes.
fn find_unescaped(text: &str, terminator: char) -> usize {
    let mut is_escaped = false;
    let end = text.find(|character| {
        let is_end = !is_escaped && (character == terminator || character == '\n');
        is_escaped = if character == '\r' { is_escaped } else { !is_escaped && character == '\\' };
        is_end
    });
    end.map_or(text.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_keep_their_spelling() {
        let file = SourceFile::new(
            "#define X \\\r\n __shared__ int b[1];\r\n/* __shared__ int b[2]; */ void k() { // größe'\r\n\
             __shared__ alignas(16) Pair<int, 2> a[N << 1],\r\n  b[f(1, 2)][ M ];\r\n\
             extern __shared__ char c[] __attribute__((aligned(8))); puts(\"__shared__ int b;\"); }"
                .into(),
        );
        let b = file.list_visible("b", 6).next().unwrap();
        assert_eq!((b.line, b.column, b.last_dimension), (5, 3, (5, 14)));
        assert_eq!(b.head, "alignas(16) Pair<int, 2> b");
        assert_eq!(b.dimensions, ["f(1, 2)", " M "]);
        assert_eq!(file.list_visible("b", 4).chain(file.list_visible("b", 7)).count(), 0);
        assert_eq!(file.list_visible("a", 4).next().unwrap().dimensions, ["N << 1"]);
        assert_eq!(file.list_visible("c", 6).next().unwrap().head, "extern char c");
        assert_eq!(file.get_line(5).unwrap(), "  b[f(1, 2)][ M ];");
    }

    #[test]
    fn truncated_text_declares_nothing_more() {
        for text in ["__shared__", "__shared__ int a[", "__shared__ ,[];", "/*", "\"\\", "'"] {
            let file = SourceFile::new(text.into());
            assert!(file.declarations.values().flatten().all(|found| found.dimensions.is_empty()));
        }
    }
}
