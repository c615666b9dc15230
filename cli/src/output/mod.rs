//! The four views of the results, and where they are written.

mod html;
mod json;
mod messages;
mod sarif;
mod text;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result, ensure};

use crate::arguments::Format;
use crate::results::Results;

/// A path that is checked early, and keeps its contents until the results are complete.
pub struct OutputFile(PathBuf);

impl OutputFile {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "cannot write '{}': it is a directory", path.display());
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let has_directory = directory.is_none_or(Path::is_dir);
        ensure!(has_directory, "cannot write '{}': its directory does not exist", path.display());
        Ok(Self(path.to_owned()))
    }

    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        if self.0 == Path::new("-") {
            return write_standard_output(fill);
        }
        let outcome = File::create(&self.0).and_then(|file| write_buffered(file, fill));
        outcome.with_context(|| format!("cannot write '{}'", self.0.display()))
    }
}

/// Unlike `eprintln!`, it does not panic if standard error cannot be written.
pub fn print_message(message: impl Display) {
    writeln!(io::stderr(), "{message}").unwrap_or_default();
}

pub fn write_standard_output(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match write_buffered(io::stdout().lock(), fill) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

fn write_buffered(
    sink: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut sink = BufWriter::new(sink);
    fill(&mut sink).and_then(|()| sink.flush())
}

/// Unless text goes to standard output, standard error gets the failures and the summary.
pub fn write_report(
    results: &Results,
    format: Format,
    root: &Path,
    file: Option<OutputFile>,
) -> Result<()> {
    let is_standard_output = file.is_none();
    let has_color = is_standard_output && AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let fill = |sink: &mut dyn Write| match format {
        Format::Text => text::write_text(results, has_color, sink),
        Format::Json => json::write_json(results, root, sink),
        Format::Sarif => sarif::write_sarif(results, root, sink),
        Format::Html => html::write_html(results, root, sink),
    };
    match file {
        Some(file) => file.write(fill)?,
        None => write_standard_output(fill)?,
    }
    if format != Format::Text || !is_standard_output {
        text::write_summary(results, true, &mut anstream::stderr())?;
    }
    Ok(())
}
