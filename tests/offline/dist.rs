//! The files of a release, made from the binary under test so that no release build is needed.

use std::{env, fs, os::unix::fs::symlink, process::Command};

use serde_json::Value;

use crate::support::{process::Folder, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn dist(folder: &Folder) -> Command {
    let tools = tools::path("helm").with_file_name("");
    let path = env::var_os("PATH").unwrap();
    let path = env::join_paths([tools].into_iter().chain(env::split_paths(&path))).unwrap();
    let mut script = tools::command(tools::checkout().join("release/dist.sh"));
    // The binary is large, and how well it is compressed doesn't matter here.
    script.env("DIST", folder.path("my dist")).env("PATH", path).env("GZIP", "-1");
    script
}

#[test]
fn a_release_has_a_working_archive_and_chart_under_their_checksums() {
    let folder = Folder::new();
    tools::run(dist(&folder).arg("archive").arg(tools::slicekeeper())).success();
    let places = [("IMAGE", "example.com/tpu"), ("RELEASE_URL", "https://example.com/it's")];
    tools::run(dist(&folder).arg("index").envs(places)).success();
    let run =
        |command: &mut Command| tools::run(command.current_dir(folder.path("my dist"))).success();
    let checked = run(tools::command("sha256sum").args(["--check", "SHA256SUMS"]));
    assert_eq!(checked.lines().count(), 3, "{checked}");

    // What krew does with the manifest.
    let manifest = fs::read_to_string(folder.path("my dist/tpu.yaml")).unwrap();
    let manifest: Value = serde_saphyr::from_str(&manifest).unwrap();
    assert_eq!(manifest["spec"]["version"], format!("v{VERSION}"));
    let platform = &manifest["spec"]["platforms"][0];
    let [uri, sum, binary] = ["uri", "sha256", "bin"].map(|key| platform[key].as_str().unwrap());
    let archive = uri.strip_prefix("https://example.com/it's/").unwrap();
    assert_eq!(platform["selector"]["matchLabels"]["os"], "linux");
    assert_eq!(run(tools::command("sha256sum").arg(archive)), format!("{sum}  {archive}\n"));
    run(tools::command("tar").args(["-xzf", archive, "-C", &folder.path("")]));
    let plugin = format!("kubectl-{}", manifest["metadata"]["name"].as_str().unwrap());
    symlink(folder.path(binary), folder.path(&plugin)).unwrap();
    let mut kubectl = tools::command(tools::path("kubectl"));
    kubectl.args(["tpu", "check"]).arg(tools::checkout().join("examples/job.yaml"));
    assert!(run(kubectl.env("PATH", folder.path(""))).contains("1 with TPUs: 0 refused"));

    let mut helm = tools::command(tools::path("helm"));
    helm.args(["template", &format!("slicekeeper-{VERSION}.tgz"), "--kube-version=1.34.3"]);
    let objects = run(helm.args(["--include-crds", "--set=dashboard.enabled=true"]));
    for expected in [
        &format!("example.com/tpu:{VERSION}"),
        "tpureservations.slicekeeper.io",
        "slicekeeper_chips",
    ] {
        assert!(objects.contains(expected), "{expected}");
    }
}

#[test]
fn no_release_is_made_of_another_program_or_of_nothing() {
    let folder = Folder::new();
    let error = tools::run(dist(&folder).args(["archive", "true"])).failure();
    assert!(error.contains("is not slicekeeper"), "{error}");
    assert!(tools::run(dist(&folder).arg("index")).failure().contains("run make dist"));
}
