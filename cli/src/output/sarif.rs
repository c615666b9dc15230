//! The report in SARIF 2.1.0: https://docs.oasis-open.org/sarif/sarif/v2.1.0/

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::messages::{
    RULES, format_access, format_headline, format_suggestion, get_rule_index, list_notes,
};
use crate::findings::{Location, Suggestion};
use crate::results::{Group, Results, Status};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT_ID: &str = "SRCROOT";
/// A change to what is hashed needs a new version in this name.
const FINGERPRINT_NAME: &str = "kpassesArray/v1";
const ESCAPED_IN_URI: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn write_sarif(results: &Results, root: &Path, sink: &mut dyn Write) -> io::Result<()> {
    let rules = RULES.iter().map(|rule| {
        json!({
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.help},
            "help": {"text": rule.help},
            "defaultConfiguration": {"level": rule.level},
            "properties": {"tags": ["performance"]},
        })
    });
    let notifications = results.unchecked.iter().map(|unchecked| {
        json!({
            "level": "error",
            "message": create_message(&format!("not checked: {}", unchecked.reason)),
            "locations": [{"physicalLocation": {"artifactLocation": create_artifact(&unchecked.file)}}],
        })
    });
    let groups = results.groups.iter().sorted_by_key(|group| &group.key);
    let findings = groups.filter_map(|group| create_result(group, results));
    let log = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "kpasses",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": rules.collect_vec(),
            }},
            "invocations": [{
                "executionSuccessful": results.unchecked.is_empty(),
                "toolExecutionNotifications": notifications.collect_vec(),
            }],
            "originalUriBaseIds": {ROOT_ID: create_artifact(&root.join(""))},
            "columnKind": "unicodeCodePoints",
            "results": findings.collect_vec(),
        }],
    });
    serde_json::to_writer_pretty(&mut *sink, &log)?;
    writeln!(sink)
}

fn get_identity(group: &Group) -> [&[u8]; 3] {
    [group.key.file.as_os_str().as_bytes(), group.key.kernel.as_bytes(), group.key.array.as_bytes()]
}

fn create_result(group: &Group, results: &Results) -> Option<Value> {
    let rule_index = get_rule_index(group, results.threshold)?;
    let finding = &group.get_worst().finding;
    let mut sentences = vec![format_headline(group)];
    if group.status != Status::NotAnalysed {
        sentences.extend(
            format_suggestion(finding).into_iter().chain(list_notes(group, results.threshold)),
        );
    }
    let accesses = finding.accesses.iter().filter(|access| access.has_conflict()).enumerate();
    let related_locations = accesses.filter_map(|(id, access)| {
        let location = create_physical_location(access.location.as_ref()?);
        Some(json!({"id": id, "physicalLocation": location, "message": create_message(&format_access(access))}))
    });
    let physical_location = match &finding.location {
        Some(location) => create_physical_location(location),
        None => json!({"artifactLocation": create_artifact(&group.key.file)}),
    };
    let mut identity = get_identity(group).join(&0);
    identity.extend(format!("\0{}", group.overload_index).bytes());
    let fingerprint =
        Sha256::digest(identity)[..16].iter().map(|byte| format!("{byte:02x}")).join("");
    let mut result = json!({
        "ruleId": RULES[rule_index].id,
        "ruleIndex": rule_index,
        "level": RULES[rule_index].level,
        "message": create_message(&sentences.join("\n")),
        "locations": [{
            "physicalLocation": physical_location,
            "logicalLocations": [{"fullyQualifiedName": group.key.kernel, "kind": "function"}],
        }],
        "relatedLocations": related_locations.collect_vec(),
        "partialFingerprints": {FINGERPRINT_NAME: fingerprint},
        "fixes": finding.suggestion.iter().filter_map(create_fix).collect_vec(),
        "properties": {"conflictFactors": group.get_device_factors()},
    });
    if results.has_baseline {
        result["baselineState"] = json!(match group.status {
            Status::Conflict => "new",
            Status::WorseThanBaseline => "updated",
            _ => "unchanged",
        });
    }
    Some(result)
}

fn create_fix(suggestion: &Suggestion) -> Option<Value> {
    let edits = suggestion.edits.iter().sorted_by_key(|edit| &edit.location.file).collect_vec();
    let changes = edits.chunk_by(|left, right| left.location.file == right.location.file).map(|edits| {
        let replacements = edits.iter().map(|edit| {
            let start = get_character_column(&edit.location);
            let end = start + edit.old_text.chars().count();
            json!({
                "deletedRegion": {"startLine": edit.location.line, "startColumn": start, "endColumn": end},
                "insertedContent": {"text": edit.new_text},
            })
        });
        let artifact = create_artifact(Path::new(&edits[0].location.file));
        json!({"artifactLocation": artifact, "replacements": replacements.collect_vec()})
    });
    let fix = json!({"description": create_message(&suggestion.text), "artifactChanges": changes.collect_vec()});
    (!edits.is_empty()).then_some(fix)
}

/// `[text](uri)` would be a link in a message, and `{0}` a placeholder.
fn create_message(text: &str) -> Value {
    json!({"text": text.replace("](", "] (").replace('{', "{{").replace('}', "}}")})
}

fn create_physical_location(location: &Location) -> Value {
    json!({
        "artifactLocation": create_artifact(Path::new(&location.file)),
        "region": {"startLine": location.line.max(1), "startColumn": get_character_column(location)},
    })
}

fn get_character_column(location: &Location) -> usize {
    let byte_count = location.column.saturating_sub(1) as usize;
    let prefix = location.text.as_ref().and_then(|text| text.get(..byte_count));
    prefix.map_or(byte_count, |prefix| prefix.chars().count()) + 1
}

fn create_artifact(path: &Path) -> Value {
    let uri = percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_URI).to_string();
    match path.is_absolute() {
        true => json!({"uri": format!("file://{uri}")}),
        false => json!({"uri": uri, "uriBaseId": ROOT_ID}),
    }
}
