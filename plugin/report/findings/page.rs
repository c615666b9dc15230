//! The HTML page: each kernel's arrays and their bank conflicts, worst first.

use std::cell::RefCell;
use std::io;

use askama::Template;
use indexmap::IndexSet;
use itertools::Itertools;

use super::wave_picture::Picture;
use super::{Access, Finding, Kernel, Location, Request, Verdict};

/// Further kernels are initially collapsed, so that a long page renders quickly.
const MAX_EXPANDED_KERNELS: usize = 10;
/// For each array. Accesses with the same pattern share one.
const MAX_PICTURES: usize = 4;

pub struct Page {
    pub title: String,
    /// A conflict that does not reach it is shown as mild.
    pub threshold: f64,
    /// Lets a later compile recognise the file as its own.
    pub job_id: Option<String>,
    pub sections: Vec<Section>,
    pub unchecked: Vec<Unchecked>,
}

pub struct Section {
    pub kernel: Kernel,
    /// The other template instances and devices that it stands for.
    pub instances: Vec<String>,
    pub memory: Option<MemoryMap>,
}

/// A file that could not be analysed.
pub struct Unchecked {
    pub file: String,
    pub reason: String,
}

/// A kernel's shared memory as compiled.
pub struct MemoryMap {
    pub bytes: u64,
    pub ranges: Vec<MemoryRange>,
    /// Sentences about the kernel.
    pub notes: Vec<String>,
}

pub struct MemoryRange {
    pub name: String,
    /// Its address, or else a likely one.
    pub start: u64,
    pub is_final: bool,
    /// `None` if the launch sets it.
    pub bytes: Option<u64>,
    pub is_overlaid: bool,
}

/// In order of severity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Conflict,
    Mild,
    Fixed,
    DataDependent,
    NotAnalysed,
    Silenced,
    Clean,
}

#[derive(Template)]
#[template(path = "page.html")]
struct View<'a> {
    page: &'a Page,
    /// Each section with its findings, both worst first.
    sections: Vec<(&'a Section, Vec<&'a Finding>)>,
    /// Each is drawn once, however many arrays show it.
    requests: RefCell<IndexSet<&'a Request>>,
}

struct Figure {
    caption: String,
    picture_index: usize,
    picture: Picture,
}

impl Status {
    const ALL: [Self; 7] = [
        Self::Conflict,
        Self::Mild,
        Self::Fixed,
        Self::DataDependent,
        Self::NotAnalysed,
        Self::Silenced,
        Self::Clean,
    ];

    fn from_finding(finding: &Finding, threshold: f64) -> Self {
        match (&finding.rewrite, finding.verdict) {
            (Some(rewrite), _) if rewrite.factor >= threshold => Self::Conflict,
            (Some(_), _) => Self::Fixed,
            (None, _) if finding.reaches_threshold(threshold) => Self::Conflict,
            (None, Verdict::Conflict) => Self::Mild,
            (None, Verdict::DataDependent) => Self::DataDependent,
            (None, Verdict::NotAnalysed) => Self::NotAnalysed,
            (None, Verdict::Silenced) => Self::Silenced,
            (None, Verdict::NoConflict) => Self::Clean,
        }
    }

    /// The class of the style sheet, and the words after a count of arrays.
    fn get_labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Conflict => ("conflict", "with conflicts"),
            Self::Mild => ("mild", "with mild conflicts"),
            Self::Fixed => ("fixed", "with conflicts removed"),
            Self::DataDependent => ("data", "data-dependent"),
            Self::NotAnalysed => ("unknown", "not analysed"),
            Self::Silenced => ("silenced", "silenced"),
            Self::Clean => ("clean", "without conflicts"),
        }
    }
}

impl Page {
    pub fn write(&self, sink: &mut impl io::Write) -> io::Result<()> {
        let sections = self.sections.iter().map(|section| {
            (
                section,
                section.kernel.findings.iter().sorted_by_key(|f| self.get_rank(f)).collect_vec(),
            )
        });
        let sections = sections
            .sorted_by_key(|(_, all)| (all.is_empty(), all.first().map(|f| self.get_rank(f))));
        View { page: self, sections: sections.collect(), requests: RefCell::default() }
            .write_into(sink)
    }

    /// Lower is worse.
    fn get_rank(&self, finding: &Finding) -> (Status, i64, i64) {
        let source = finding.avoidable_factor.unwrap_or(1.0);
        let remaining = finding.rewrite.as_ref().map_or(source, |rewrite| rewrite.factor);
        (
            Status::from_finding(finding, self.threshold),
            (remaining * -10.0) as i64,
            (source * -100.0) as i64,
        )
    }

    fn get_class(&self, finding: &Finding) -> &'static str {
        Status::from_finding(finding, self.threshold).get_labels().0
    }

    fn format_badge(&self, finding: &Finding) -> String {
        let factor = format_number(finding.factor.unwrap_or(1.0));
        match (&finding.rewrite, Status::from_finding(finding, self.threshold)) {
            (Some(rewrite), _) => format!("{factor}× → {}×", format_number(rewrite.factor)),
            (None, Status::Conflict | Status::Mild) => format!("{factor}×"),
            (None, Status::DataDependent) => format!("{factor}×, data-dependent"),
            (None, Status::Clean) => "no conflict".into(),
            (None, status) => status.get_labels().1.into(),
        }
    }
}

fn format_number(number: impl std::borrow::Borrow<f64>) -> String {
    ((number.borrow() * 10.0).round() / 10.0).to_string()
}

/// The file's name, without its directory, and the line.
fn format_line(location: &Location) -> String {
    format!("{}:{}", location.file.rsplit('/').next().unwrap_or_default(), location.line)
}

/// The trimmed line, split around the token at the location's column.
fn split_at_column(location: &Location) -> [&str; 3] {
    let text = location.text.as_deref().unwrap_or_default();
    let start = (location.column as usize).checked_sub(1);
    let Some((before, rest)) = start.and_then(|start| text.split_at_checked(start)) else {
        return [text.trim(), "", ""];
    };
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    let operator = rest.find(|c| !"+-*/|&^=".contains(c)).unwrap_or(rest.len());
    let (token, after) = rest.split_at(rest.ceil_char_boundary(word.max(operator).max(1)));
    [before.trim_start(), token, after.trim_end()]
}

/// The prose and the code of a suggestion, which backquotes separate.
fn split_code(text: &str) -> impl Iterator<Item = (bool, &str)> {
    [false, true].into_iter().cycle().zip(text.split('`'))
}

impl MemoryMap {
    fn format_percent(&self, bytes: u64) -> String {
        format!("{:.2}%", 100.0 * bytes as f64 / self.bytes.max(1) as f64)
    }

    fn format_style(&self, range: &MemoryRange) -> String {
        let [left, width] = [range.start, range.bytes.unwrap_or(0)].map(|b| self.format_percent(b));
        format!("left:{left};width:{width}")
    }
}

impl<'a> View<'a> {
    /// The class, the number of arrays and the label of each status that occurs.
    fn count_arrays(&self) -> Vec<(&'static str, usize, &'static str)> {
        let findings = self.sections.iter().flat_map(|(_, findings)| findings);
        let statuses = findings
            .map(|finding| Status::from_finding(finding, self.page.threshold))
            .collect_vec();
        let counts = Status::ALL.into_iter().map(|status| {
            let (class, label) = status.get_labels();
            (class, statuses.iter().filter(|&&found| found == status).count(), label)
        });
        counts.filter(|&(class, count, _)| count > 0 || class == "conflict").collect()
    }

    fn list_figures(&self, finding: &'a Finding) -> Vec<Figure> {
        let caption = |access: &Access| match &access.location {
            Some(location) => format!("line {} {}", location.line, access.kind),
            None => access.kind.to_string(),
        };
        let conflicting = finding.accesses.iter().filter(|access| access.has_conflict());
        let written = conflicting.filter_map(|a| Some((caption(a), a.worst_request.as_ref()?)));
        let requests = match finding.rewrite.as_ref().and_then(|r| r.worst_request.as_ref()) {
            Some([before, after]) => {
                vec![("as written".into(), before), ("in the new layout".into(), after)]
            }
            None => written.unique_by(|(_, request)| *request).take(MAX_PICTURES).collect(),
        };
        let figures = requests.into_iter().map(|(caption, request)| Figure {
            caption,
            picture_index: self.requests.borrow_mut().insert_full(request).0,
            picture: Picture::new(request),
        });
        figures.collect()
    }

    /// The pictures that [`Self::list_figures`] has referred to.
    fn list_pictures(&self) -> Vec<Picture> {
        self.requests.borrow().iter().map(|request| Picture::new(request)).collect()
    }
}
