//! `slicekeeper check`: the webhook's rules, applied to files.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::ensure;
use serde::Serialize;
use serde_json::Value;

use super::{
    manifest::{self, Document, ReadError},
    output::{Output, escape},
};
use crate::admission::{self, ClaimFiles, Finding, Mode, Rules, Severity, Template};

const EXAMPLES: &str = "\
Examples:
  slicekeeper check train.yaml jobs/
  helm template ./chart | slicekeeper check --show-injected

Exits 0 if everything would be admitted, 1 if something would be refused, and 2 if something
could not be read.";

/// Check manifests against the admission rules, without a cluster
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// YAML or JSON files, folders of them, or - for standard input [default: -]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also show what the webhook would add to each TPU pod
    #[arg(long)]
    show_injected: bool,
    /// The server's mode, which decides what is injected
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Accelerators to add to the built-in catalogue
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.files.is_empty() {
        ensure!(!io::stdin().is_terminal(), "name a file or a folder, or pipe a manifest in");
        args.files.push("-".into());
    }
    let catalog = manifest::read_catalog(args.catalog.as_deref())?;
    let rules = Rules { catalog, mode: args.mode, ..Rules::default() };
    let (mut files, mut claims) = (Vec::new(), ClaimFiles::default());
    for path in &args.files {
        read(path, Origin::Named, &mut files);
    }
    // A claim's template may come after its pod, or in another file.
    for document in files.iter().flat_map(|file| &file.content).flat_map(|(_, all)| all) {
        claims.add(&document.object);
    }
    let mut checker = Checker { rules, claims, report: Report::default() };
    for file in &files {
        checker.file(file);
    }
    let report = checker.report;
    // A renderer that fails leaves the pipe empty, and that must not pass for a clean result.
    ensure!(
        report.checked > 0 || !report.errors.is_empty(),
        "found no Kubernetes objects to check"
    );
    args.output.print(&report, |report| report.text(args.show_injected))?;
    Ok(ExitCode::from(if report.errors.is_empty() { u8::from(report.refused() > 0) } else { 2 }))
}

/// A folder may hold YAML and JSON that isn't a manifest. A file that was named must be one.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Named,
    Found,
}

/// A file's text and documents.
struct File {
    name: String,
    origin: Origin,
    content: Result<(String, Vec<Document>), ReadError>,
}

/// Reads a file, or those in a folder.
fn read(path: &Path, origin: Origin, files: &mut Vec<File>) {
    let content = if path.is_dir() {
        match manifest::entries(path) {
            Ok(entries) => return entries.iter().for_each(|it| read(it, Origin::Found, files)),
            Err(error) => Err(error.into()),
        }
    } else {
        manifest::read_text(path).and_then(|text| manifest::documents(&text).map(|all| (text, all)))
    };
    files.push(File { name: manifest::display_name(path), origin, content });
}

struct Checker {
    rules: Rules,
    claims: ClaimFiles,
    report: Report,
}

impl Checker {
    fn file(&mut self, File { name, origin, content }: &File) {
        let (text, documents) = match content {
            Ok(content) => content,
            Err(error) => return self.report.errors.push(Unreadable::new(name, error)),
        };
        for document in documents {
            if *origin == Origin::Found && !document.object["kind"].is_string() {
                continue;
            }
            match self.object(name, text, document) {
                Ok(object) => {
                    self.report.checked += 1;
                    self.report.objects.extend(object);
                }
                Err(error) => {
                    self.report.errors.push(Unreadable::new(name, &error));
                    // Once is enough: the whole file has to be rendered.
                    if matches!(error, ReadError::Unrendered { .. }) {
                        return;
                    }
                }
            }
        }
    }

    /// The verdict on a document, or `None` if it asks for no TPUs.
    fn object(
        &self,
        file: &str,
        text: &str,
        document: &Document,
    ) -> Result<Option<Object>, ReadError> {
        let Document { line, object } = document;
        let invalid = |reason| ReadError::Syntax { line: Some(*line), reason };
        let unrendered = |complaint: &str| manifest::unrendered(text, document, complaint);
        let string = |value: &Value| value.as_str().map(str::to_owned);
        let kind = string(&object["kind"])
            .ok_or_else(|| invalid("this is not a Kubernetes object: it has no kind".to_owned()))?;
        let metadata = &object["metadata"];
        let name =
            string(&metadata["name"]).or(string(&metadata["generateName"])).unwrap_or_default();

        let mut templates = admission::templates(object).map_err(|error| {
            unrendered(&error.reason).unwrap_or_else(|| invalid(format!("{kind}/{name}: {error}")))
        })?;
        for template in &mut templates {
            self.claims.resolve(template);
        }
        let mut unread = admission::unread(object, &templates);
        unread.extend(self.rules.resource_findings(object));
        unread.extend(self.rules.claim_findings(object));
        templates.retain(Template::asks_for_chips);
        let findings = templates.iter().flat_map(|template| self.rules.findings(template));
        let findings: Vec<Problem> = findings.chain(unread).map(Problem::from).collect();
        if let Some(error) = findings.iter().find_map(|problem| unrendered(&problem.message)) {
            return Err(error);
        }
        let allowed = findings.iter().all(|problem| problem.severity == Severity::Warning);
        let admitted = templates.iter().filter(|_| allowed);
        Ok((!templates.is_empty() || !findings.is_empty()).then(|| Object {
            file: file.to_owned(),
            line: *line,
            kind,
            namespace: string(&metadata["namespace"]),
            name,
            allowed,
            findings,
            injected: admitted.map(|template| self.injected(template)).collect(),
        }))
    }

    fn injected(&self, Template { path, pod, .. }: &Template) -> Injected {
        let injections = self.rules.injections(pod);
        Injected {
            template: path.clone(),
            patch: admission::patch(pod, &injections),
            summaries: injections.iter().map(ToString::to_string).collect(),
        }
    }
}

#[derive(Default, Serialize)]
struct Report {
    /// How many objects were read, with or without TPUs.
    checked: usize,
    objects: Vec<Object>,
    errors: Vec<Unreadable>,
}

#[derive(Serialize)]
struct Object {
    file: String,
    line: usize,
    kind: String,
    namespace: Option<String>,
    name: String,
    allowed: bool,
    findings: Vec<Problem>,
    injected: Vec<Injected>,
}

#[derive(Serialize)]
struct Problem {
    severity: Severity,
    rule: &'static str,
    field: String,
    message: String,
}

impl From<Finding> for Problem {
    fn from(Finding { field, fault, severity }: Finding) -> Self {
        Self { severity, rule: fault.rule(), field, message: fault.to_string() }
    }
}

#[derive(Serialize)]
struct Injected {
    template: String,
    patch: json_patch::Patch,
    #[serde(skip)]
    summaries: Vec<String>,
}

#[derive(Serialize)]
struct Unreadable {
    file: String,
    line: Option<usize>,
    message: String,
}

impl Unreadable {
    fn new(file: &str, error: &ReadError) -> Self {
        Self { file: file.to_owned(), line: error.line(), message: error.to_string() }
    }
}

impl Report {
    fn refused(&self) -> usize {
        self.objects.iter().filter(|object| !object.allowed).count()
    }

    fn text(&self, show_injected: bool) -> String {
        let mut lines: Vec<_> = self.objects.iter().flat_map(|o| o.lines(show_injected)).collect();
        lines.extend(self.errors.iter().map(|Unreadable { file, line, message }| {
            format!("{}: unreadable: {message}", manifest::place(file, *line))
        }));
        let warned = self.objects.iter().filter(|o| o.allowed && !o.findings.is_empty()).count();
        lines.push(format!(
            "{} checked, {} with TPUs: {} refused, {warned} with warnings, {} unreadable",
            self.checked,
            self.objects.len(),
            self.refused(),
            self.errors.len(),
        ));
        lines.iter().map(|line| escape(line).into_owned() + "\n").collect()
    }
}

impl Object {
    fn lines(&self, show_injected: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for Problem { severity, field, message, .. } in &self.findings {
            let label = if *severity == Severity::Refusal { "refused" } else { "warning" };
            lines.push(format!("  {label}: {field}: {message}"));
        }
        for Injected { template, summaries, .. } in self.injected.iter().filter(|_| show_injected) {
            let pods = if template.is_empty() { "the pod" } else { template };
            lines.extend(summaries.iter().map(|summary| format!("  injected: {pods}: {summary}")));
        }
        if !lines.is_empty() {
            lines.insert(0, format!("{}:{}: {}/{}", self.file, self.line, self.kind, self.name));
        }
        lines
    }
}
