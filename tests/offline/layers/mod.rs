//! Imports go one way between the folders under `src`, and in no circle between sibling modules.

mod modules;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use self::modules::{Home, Modules, Path};
use crate::support::tools;

/// Each layer may use those before it, and these of the [`RESTRICTED`] libraries.
const LAYERS: [(&str, &str); 9] = [
    ("model", ""),
    ("planner", ""),
    ("record", ""),
    ("translate", "k8s_openapi kube::CustomResource kube::CustomResourceExt"),
    ("replay", ""),
    ("admission", "k8s_openapi"),
    ("cluster", "k8s_openapi kube tokio axum::http axum::body std"),
    ("server", "tokio tokio_rustls tokio_util axum hyper hyper_util rustls std"),
    ("cli", RESTRICTED),
];

/// Kubernetes' own types, and whatever does I/O.
const RESTRICTED: &str = "k8s_openapi kube tokio tokio_rustls tokio_util axum hyper hyper_util \
                          rustls std::env std::fs std::io std::net std::process std::thread";

fn is_among(path: &Path, prefixes: &str) -> bool {
    let path = path.join("::") + "::";
    prefixes.split_whitespace().any(|prefix| path.starts_with(&format!("{prefix}::")))
}

/// The uses that a module's layer does not allow.
fn wrong_way(modules: &Modules) -> BTreeSet<String> {
    let layer = |module: &Path| {
        let folder = module.first()?;
        let layer = LAYERS.iter().position(|(name, _)| name == folder);
        Some(layer.unwrap_or_else(|| panic!("src/{folder} is not a layer; add it to LAYERS")))
    };
    let fault = |(user, home): (&Path, Home)| {
        let own = layer(user)?;
        let used = match home {
            Home::Module(used) if layer(&used)? > own => used,
            Home::Outside(used)
                if is_among(&used, RESTRICTED) && !is_among(&used, LAYERS[own].1) =>
            {
                used
            }
            _ => return None,
        };
        Some(format!("{} uses {}", user.join("::"), used.join("::")))
    };
    modules.uses().filter_map(fault).collect()
}

/// The uses between siblings that are part of a circle. A module stands for all that is in it.
fn circles(modules: &Modules) -> BTreeSet<String> {
    let mut siblings = BTreeMap::<String, BTreeSet<String>>::new();
    for (user, home) in modules.uses() {
        if let Home::Module(used) = home
            && let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b)
        {
            siblings.entry(user[..=fork].join("::")).or_default().insert(used[..=fork].join("::"));
        }
    }
    let reaches = |from: &String, goal: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(module) = next.pop() {
            next.extend(siblings.get(module).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        seen.contains(goal)
    };
    let uses = siblings.iter().flat_map(|(user, all)| all.iter().map(move |used| (user, used)));
    let circular = uses.filter(|(user, used)| reaches(used, user));
    circular.map(|(user, used)| format!("{user} uses {used}")).collect()
}

fn src() -> Modules {
    let read = |file: String| fs::read_to_string(tools::checkout().join("src").join(file));
    Modules::read(&read("lib.rs".into()).unwrap(), &|module| {
        let stem = module.join("/");
        read(format!("{stem}.rs")).or_else(|_| read(format!("{stem}/mod.rs"))).unwrap()
    })
}

#[test]
fn each_layer_uses_only_what_it_may() {
    let faults = wrong_way(&src());
    assert!(faults.is_empty(), "see the layers in docs/architecture.md: {faults:#?}");
}

#[test]
fn no_siblings_use_each_other_in_a_circle() {
    let faults = circles(&src());
    assert!(faults.is_empty(), "move what they share to a module of its own: {faults:#?}");
}

fn planted(source: &str) -> Modules {
    Modules::read(source, &|_| unreachable!("every module is inline"))
}

#[test]
fn a_use_that_goes_the_wrong_way_is_caught_however_it_is_written() {
    let modules = planted(
        "mod model {
            pub struct Host;
            mod grouped { use crate::{model::Host, planner::{self, Plan as P}}; }
            mod relative { fn f(_: Vec<super::super::planner::Plan>) {} }
            mod in_macro { fn f() { json!({a: [crate::planner::Plan::new()]}) } }
            mod on_disk { use std::{fmt, fs}; }
            mod tests { use crate::planner::Plan; }
        }
        mod planner { use crate::model::Host; pub struct Plan; fn f() { tokio::select! {} } }
        mod translate { use kube::{Client, CustomResource}; }",
    );
    assert_eq!(
        Vec::from_iter(wrong_way(&modules)),
        [
            "model::grouped uses planner",
            "model::in_macro uses planner",
            "model::on_disk uses std::fs",
            "model::relative uses planner",
            "planner uses tokio::select",
            "translate uses kube::Client",
        ]
    );
}

#[test]
fn a_circle_is_caught_at_any_depth_and_through_re_exports() {
    let modules = planted(
        "mod cli { mod deep {
            pub use self::{a::*, b::B, c::*};
            pub struct Shared;
            mod a { use super::C; pub struct A; mod inner { use crate::cli::deep::B; } }
            mod b { pub struct B(super::C); }
            mod c { use crate::cli::deep; pub struct C(deep::a::A); }
            mod innocent { use super::{B, Shared}; }
        } }",
    );
    assert_eq!(
        Vec::from_iter(circles(&modules)),
        [
            "cli::deep::a uses cli::deep::b",
            "cli::deep::a uses cli::deep::c",
            "cli::deep::b uses cli::deep::c",
            "cli::deep::c uses cli::deep::a",
        ]
    );
}
