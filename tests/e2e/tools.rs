//! `tests/tools.sh`, against stand-ins for the installers and a loopback server of releases.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use axum::http::{StatusCode, Uri};

use crate::support::{
    api::RUNTIME,
    process::Folder,
    tools::{self, Output},
};

const PROGRAMS: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "etcd",
    "helm",
    "promtool",
];
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// A machine with the usual commands and no installer, whose downloads stay on loopback.
struct Machine {
    folder: Folder,
    mirror: String,
}

impl Machine {
    fn new() -> Self {
        let folder = Folder::new();
        fs::create_dir(folder.path("path")).unwrap();
        let path = env::var_os("PATH").unwrap();
        for name in
            "awk bash chmod curl dirname gzip ln mkdir mktemp mv rm sha256sum tar uname".split(' ')
        {
            let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
            let found = found.unwrap_or_else(|| panic!("install {name}"));
            symlink(found, folder.path(&format!("path/{name}"))).unwrap();
        }
        Self { mirror: serve_files(folder.path("www")), folder }
    }

    /// Lays out files as their makers do. Each program holds its own name.
    fn publish_releases(&self) {
        let script = r#"
            release() { mkdir -p "$www/$1" && cd "$www/$1"; }
            pack() { mkdir -p "$2" && printf %s "$3" >"$2/$3" && tar -czf "$1" "$2"; }
            release "dl.k8s.io/release/v1.34.3/bin/linux/$arch"
            for it in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
                printf %s $it >$it && sha256sum $it | head -c 64 >$it.sha256
            done
            release github.com/etcd-io/etcd/releases/download/v3.4.16
            pack "etcd-v3.4.16-darwin-$arch.tar.gz" "etcd-v3.4.16-darwin-$arch" etcd
            pack "etcd-v3.4.16-linux-$arch.tar.gz" "etcd-v3.4.16-linux-$arch" etcd
            sha256sum *.gz >SHA256SUMS
            release get.helm.sh
            pack "helm-v4.2.0-linux-$arch.tar.gz" "linux-$arch" helm
            sha256sum *.gz >"helm-v4.2.0-linux-$arch.tar.gz.sha256sum"
            release github.com/prometheus/prometheus/releases/download/v2.34.0
            name=prometheus-2.34.0.linux-$arch
            mkdir $name && printf prometheus >$name/prometheus && pack $name.tar.gz $name promtool
            sha256sum *.gz >sha256sums.txt
            release github.com/rhysd/actionlint/releases/download/v1.7.12
            printf actionlint >actionlint && tar -czf "actionlint_1.7.12_linux_$arch.tar.gz" actionlint
            sha256sum *.gz >actionlint_1.7.12_checksums.txt
        "#;
        let mut shell = tools::command("sh");
        shell.args(["-ec", script]).env("www", self.folder.path("www")).env("arch", ARCH);
        tools::run(&mut shell).success();
    }

    fn add_program(&self, path: &str, script: &str) {
        let path = self.folder.write(path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn fetch(&self, named_folder: &str) -> Output {
        let mut script = tools::command(tools::checkout().join("tests/tools.sh"));
        script.arg(self.folder.path("my cache")).env("PATH", self.folder.path("path"));
        script.env("SLICEKEEPER_TOOLS_MIRROR", &self.mirror).env("SLICEKEEPER_TOOLS", named_folder);
        tools::run(&mut script)
    }

    fn cached_entries(&self) -> usize {
        fs::read_dir(self.folder.path("my cache")).unwrap().count()
    }
}

fn serve_files(root: String) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let files = axum::Router::new().fallback(async move |uri: Uri| {
        fs::read(format!("{root}{}", uri.path())).map_err(|_| StatusCode::NOT_FOUND)
    });
    RUNTIME.spawn(axum::serve(listener, files).into_future());
    url
}

#[test]
fn releases_are_downloaded_once() {
    let machine = Machine::new();
    machine.publish_releases();
    let printed = machine.fetch("").success();
    for program in PROGRAMS.into_iter().chain(["prometheus", "actionlint"]) {
        let path = Path::new(printed.trim_end()).join(program);
        assert_eq!(fs::read_to_string(path).unwrap(), program);
    }

    fs::remove_dir_all(machine.folder.path("www")).unwrap();
    assert_eq!(machine.fetch("").success(), printed);
}

#[test]
fn a_download_that_differs_from_its_checksum_installs_nothing() {
    for (file, complaint) in [
        (format!("dl.k8s.io/release/v1.34.3/bin/linux/{ARCH}/kubectl"), "kubectl has checksum"),
        (format!("get.helm.sh/helm-v4.2.0-linux-{ARCH}.tar.gz"), "tar.gz has checksum"),
        ("github.com/etcd-io/etcd/releases/download/v3.4.16/SHA256SUMS".to_owned(), "gives none"),
    ] {
        let machine = Machine::new();
        machine.publish_releases();
        machine.folder.write(&format!("www/{file}"), "");
        let error = machine.fetch("").failure();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(machine.cached_entries(), 0);
    }
}

#[test]
fn a_failed_download_says_what_to_do_instead() {
    let error = Machine::new().fetch("").failure();
    assert!(error.contains("could not download") && error.contains("SLICEKEEPER_TOOLS"), "{error}");
}

#[test]
fn the_first_installer_that_works_is_used_with_conda_forge_alone() {
    let machine = Machine::new();
    machine.add_program("path/micromamba", "exit 1");
    machine.add_program("path/promtool", "");
    let install = r#"echo "$@"; mkdir -p "$5/bin"; cd "$5/bin"; for it in PROGRAMS; do : >$it; done; chmod +x *"#;
    machine.add_program("path/conda", &install.replace("PROGRAMS", &PROGRAMS[..6].join(" ")));

    let output = machine.fetch("");
    let asked = "--override-channels --channel conda-forge kubernetes-server=1.34.3";
    assert!(output.stderr.contains(asked), "{output:?}");
    assert_eq!(output.success().trim_end(), machine.folder.path("my cache/pinned/bin"));
}

#[test]
fn a_named_folder_is_used_if_it_has_every_program() {
    let machine = Machine::new();
    let named = machine.folder.path("mine");
    for program in PROGRAMS.iter().filter(|&&program| program != "etcd") {
        machine.add_program(&format!("mine/{program}"), "");
    }
    assert!(machine.fetch(&named).failure().contains("lacks etcd."));

    machine.add_program("mine/etcd", "");
    assert_eq!(machine.fetch(&named).success().trim_end(), named);
}
