//! Holds the code to its layers, which docs/architecture.md describes.

use std::collections::BTreeSet;

use crate::source::{Crate, ModulePath};

/// The library's layers, from the top down. A module may use itself and the layers below its own.
const LAYERS: [&[&str]; 11] = [
    &["stock"],
    &["bus"],
    &["stream"],
    &["report"],
    &["maintenance"],
    &["state", "groups", "jobs"],
    &["log", "handler"],
    &["storage::sync"],
    &["storage::live", "storage::archive"],
    &["storage::crash_point", "valkey"],
    &["model"],
];

/// Returns the depth of a module's layer, and the member of that layer that it belongs to.
fn place_of(module: &ModulePath) -> (usize, &'static str) {
    let name = module.join("::") + "::";
    for (depth, members) in LAYERS.iter().enumerate() {
        if let Some(member) = members.iter().find(|member| name.starts_with(&format!("{member}::"))) {
            return (depth, member);
        }
    }
    panic!("{name} is in no layer; give it one here and in docs/architecture.md");
}

#[test]
fn a_module_uses_only_the_layers_below_its_own() {
    let library = Crate::read("echomq");
    let mut uses = Vec::new();
    for module in library.modules.keys() {
        uses.extend(library.dependencies(module).into_iter().map(|used| (module, used)));
    }
    assert!(uses.len() > library.modules.len(), "the imports were not found");

    let mut violations = Vec::new();
    for (module, used) in uses {
        let (own_depth, own_member) = place_of(module);
        let (used_depth, used_member) = place_of(&used);
        if used_member != own_member && used_depth <= own_depth {
            violations.push(format!("{} uses {}", module.join("::"), used.join("::")));
        }
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn no_file_depends_on_itself_through_others() {
    for name in ["echomq", "echomq-server", "echomq-cli"] {
        let source = Crate::read(name);
        let mut finished = BTreeSet::new();
        for module in source.modules.keys() {
            let cycle = find_cycle(&source, &mut vec![module.clone()], &mut finished);
            assert_eq!(cycle, None, "in {name}");
        }
    }
}

/// Searches depth first from the end of `trail`. No cycle can be reached from the `finished` modules.
fn find_cycle(
    source: &Crate,
    trail: &mut Vec<ModulePath>,
    finished: &mut BTreeSet<ModulePath>,
) -> Option<String> {
    let module = trail.last()?.clone();
    if finished.contains(&module) {
        return None;
    }
    for used in source.dependencies(&module) {
        if let Some(start) = trail.iter().position(|earlier| *earlier == used) {
            let names: Vec<_> =
                trail[start..].iter().chain([&used]).map(|module| module.join("::")).collect();
            return Some(names.join(" uses "));
        }
        trail.push(used);
        if let Some(cycle) = find_cycle(source, trail, finished) {
            return Some(cycle);
        }
        trail.pop();
    }
    finished.insert(module);
    None
}
