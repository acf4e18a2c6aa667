//! `slicekeeper check`.

use std::{fmt::Write, fs};

use serde_json::{Value, json};

use crate::{
    program::{Outcome, run},
    review::{V6E, pod},
    support::{docs, tools},
};

const SAMPLE: &str = include_str!("samples/workloads.yaml");

fn check(input: impl AsRef<[u8]>) -> Outcome {
    run(&["check", "-o", "json"], input)
}

/// The report, without the lines that a change of form moves.
fn verdicts(input: impl AsRef<[u8]>) -> Value {
    let mut report = check(input).json();
    for object in report["objects"].as_array_mut().unwrap() {
        object["line"].take();
    }
    report
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn the_manifests_for_newcomers_pass_without_a_warning() {
    let tutorial = ["teams", "job"].map(|name| {
        fs::read_to_string(tools::checkout().join(format!("examples/tutorial/{name}.yaml")))
            .unwrap()
    });
    let serving = docs::example("serving.md", "kind: Deployment");
    let outcome = run(&["check"], [&tutorial[..], &[serving]].concat().join("---\n"));
    assert!(
        outcome.stdout.contains("2 with TPUs: 0 refused, 0 with warnings"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn reports_file_object_field_and_injections() {
    let outcome = run(&["check", "--show-injected", "workloads.yaml"], "");
    assert_eq!(outcome.code, 1);
    insta::assert_snapshot!("text", outcome.stdout);
    assert!(!run(&["check", "workloads.yaml"], "").stdout.contains("Job/train"));
    let json = run(&["check", "--mode", "gates", "-o", "json", "workloads.yaml", "-"], "a: b");
    insta::assert_snapshot!("json", json.stdout);
}

#[test]
fn the_exit_code_is_the_worst_outcome() {
    let next_year = pod("tpu9", "2x2", 4).to_string();
    for (args, input, code) in [
        (&["-"][..], pod(V6E, "4x4", 4).to_string(), 0),
        (&["-"], next_year.clone(), 0),
        (&["-", "--catalog", "catalog.yaml"], next_year.clone(), 1),
        (&["-", "--catalog", "workloads.yaml"], next_year, 2),
        (&["missing.yaml", "workloads.yaml"], String::new(), 2),
        (&["-"], "---\n# nothing\n".to_owned(), 2),
    ] {
        assert_eq!(run(&[&["check"], args].concat(), &input).code, code, "{args:?} {input}");
    }
}

#[test]
fn reads_a_manifest_however_it_was_saved() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(SAMPLE).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let marked = format!("\u{feff}{SAMPLE}");
    let expected = verdicts(SAMPLE);
    assert_eq!(expected["checked"], 3);
    for (form, bytes) in [
        ("byte-order mark", marked.clone().into_bytes()),
        ("marks left by cat", marked.replace("---\n", "---\n\u{feff}").into()),
        ("CRLF", SAMPLE.replace('\n', "\r\n").into()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        (
            "empty documents",
            format!("---\n{}---\n", SAMPLE.replace("---", "---\n# no\n---")).into(),
        ),
        ("merge keys", SAMPLE.replace("*chips", "{<<: *chips, cpu: 0.5}").into()),
        ("a repeated key", SAMPLE.replace("kind: Job\n", "kind: Pod\nkind: Job\n").into()),
        ("an empty field", SAMPLE.replace("max-run: 2h", "max-run: 2h\n      namespace:").into()),
        ("a decimal point", SAMPLE.replace("tpu: 4", "tpu: 4.0").into()),
        (
            "counts with a point",
            SAMPLE.replace(": 4\n", ": 4.0\n").replace(": 2\n", ": 2e0\n").into(),
        ),
        (
            "a deadline with a point",
            SAMPLE.replace("restartPolicy: Never", "activeDeadlineSeconds: 9000.0").into(),
        ),
        ("a YAML List", serde_saphyr::to_string(&list).unwrap().into()),
        ("a JSON List with tabs", format!("{list:#}").replace("  ", "\t").into()),
        ("a JSON array", json!(objects).to_string().into()),
        ("a JSON array with tabs", format!("{:#}", json!(objects)).replace("  ", "\t").into()),
        (
            "a JSON array with escapes",
            json!(objects).to_string().replacen('{', r#"{"a":"\ud83d\ude00\/","#, 1).into(),
        ),
        (
            "JSON as YAML documents",
            objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n").into(),
        ),
        ("flow style", list.to_string().replacen(r#""apiVersion":"#, "apiVersion: ", 1).into()),
        ("a JSON stream", objects.iter().map(Value::to_string).collect::<String>().into()),
    ] {
        assert_eq!(verdicts(bytes), expected, "{form}");
    }
}

#[test]
fn the_items_of_a_typed_list_have_its_kind() {
    let list = json!({"apiVersion": "v1", "kind": "PodList", "items": [{"spec": pod(V6E, "4x4", 2)["spec"]}]});
    let outcome = check(list.to_string());
    assert_eq!((outcome.code, &outcome.json()["objects"][0]["kind"]), (1, &json!("Pod")));
}

#[test]
fn an_unquoted_value_is_read_and_pointed_out() {
    let job = &check(SAMPLE.replace("\"true\"", "true")).json()["objects"][0];
    assert_eq!(job["injected"], check(SAMPLE).json()["objects"][0]["injected"]);
    assert_eq!(job["findings"][0]["rule"], "unquoted");
    assert_eq!(
        job["findings"][0]["field"],
        "spec.template.spec.nodeSelector[cloud.google.com/gke-spot]"
    );
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    let edit = |from, to| SAMPLE.replacen(from, to, 1).into_bytes();
    let latin1 = SAMPLE.chars().map(|c| u8::try_from(c).unwrap()).collect();
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        writeln!(bomb, "a{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(8)).unwrap();
    }
    for (input, line, cause) in [
        (edit("tpu: 4", "tpu: {{ .Values.chips }}"), Some(25), "unrendered template"),
        (edit("tpu: 4", "tpu: ${CHIPS}"), Some(25), "unrendered template"),
        (edit("4X4", "'{{ topology }}'"), Some(54), "unrendered template"),
        (edit("completions: 4", "completions: $N"), Some(8), "unrendered template"),
        (edit("  completions", "   completions"), Some(8), "invalid YAML"),
        (edit("kind: Job", "kind:\u{a0}Job"), Some(3), "no-break space"),
        (
            edit("completions: 4", "completions: '4'"),
            Some(2),
            "spec.completions: \"4\" is not a count",
        ),
        (edit("completions: 4", "completions: 4.5"), Some(2), "4.5 is not a count"),
        (edit("- name: main", "- name: []"), Some(2), "spec.template.spec.containers[0].name"),
        (edit("kind: Service", ""), Some(28), "no kind"),
        (b"{\"kind\": \"Pod\",\n\"a\" 1}".to_vec(), Some(2), "invalid JSON"),
        (b"{\n// a note\n\"kind\": \"Pod\"}".to_vec(), Some(2), "// comments"),
        (format!("```yaml\n{SAMPLE}```").into(), Some(1), "Markdown fence"),
        (latin1, Some(22), "save it as UTF-8"),
        (utf16(SAMPLE, u16::to_le_bytes), Some(1), "UTF-16 without a byte-order mark"),
        (bomb.into(), Some(6), "made by aliases"),
        ("[".repeat(100_000).into(), Some(1), "levels of nesting"),
        (vec![b'#'; (16 << 20) + 1], None, "larger than 16 MiB"),
    ] {
        let outcome = check(input);
        let error = &outcome.json()["errors"][0];
        assert!(
            error["message"].as_str().is_some_and(|text| text.contains(cause)),
            "{cause}: {error}"
        );
        assert_eq!((outcome.code, &error["line"]), (2, &json!(line)), "{error}");
    }
}

#[test]
fn what_spoils_a_catalogue_is_named() {
    let catalog = include_str!("samples/catalog.yaml");
    for (input, cause) in [
        (format!("```yaml\n{catalog}```"), "<stdin>:1: this is a Markdown fence"),
        (catalog.replacen("name: ", "name:\u{a0}", 1), "<stdin>:2: this line has a no-break space"),
        (String::new(), "<stdin>: lists no accelerators"),
    ] {
        let outcome = run(&["check", "workloads.yaml", "--catalog", "-"], input);
        assert!(outcome.code == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn a_folder_is_searched_for_manifests_only() {
    let folder = tempfile::tempdir().unwrap();
    let wrong = pod(V6E, "4x4", 2).to_string();
    for (name, text) in [
        ("b/deep/pod.JSON", wrong.as_str()),
        ("a.yml", &wrong),
        ("values.yaml", "chips: 2"),
        ("notes.txt", &wrong),
        (".git/pod.yaml", &wrong),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    std::os::unix::fs::symlink(folder.path(), folder.path().join("loop.yaml")).unwrap();

    let root = folder.path().to_str().unwrap();
    let outcome = run(&["check", "-o", "json", root], "");
    let report = outcome.json();
    let files: Vec<_> = report["objects"].as_array().unwrap().iter().map(|o| &o["file"]).collect();
    assert_eq!(json!(files), json!([format!("{root}/a.yml"), format!("{root}/b/deep/pod.JSON")]));
    assert_eq!(outcome.code, 1);
}

#[test]
fn a_manifest_cannot_steer_the_terminal() {
    let outcome = run(&["check"], SAMPLE.replace("name: tune", r#"name: "a\e[2J\nb""#));
    assert!(outcome.stdout.contains(r"JobSet/a\u{1b}[2J\nb"), "{}", outcome.stdout);
}
