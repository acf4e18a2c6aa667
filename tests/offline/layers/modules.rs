//! Reads a crate's source, and finds the module that defines each thing that another one names.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::{Item, UseTree, Visibility, visit::Visit};

/// The segments of a path. A module's starts below `crate`.
pub(super) type Path = Vec<String>;

/// Where something is defined.
pub(super) enum Home {
    Module(Path),
    /// In no module of the crate: this is the path as it was written.
    Outside(Path),
}

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Path>,
    exported: BTreeSet<String>,
    /// The modules that it re-exports with `*`.
    globs: Vec<Path>,
    mentioned: BTreeSet<Path>,
}

/// Every module but those of unit tests.
#[derive(Default)]
pub(super) struct Modules(BTreeMap<Path, Module>);

impl Modules {
    /// Starts from the text of `lib.rs`. `source` gives the text of each `mod name;`.
    pub(super) fn read(root: &str, source: &dyn Fn(&[String]) -> String) -> Self {
        let mut modules = Self::default();
        modules.add(Path::new(), &syn::parse_file(root).unwrap().items, source);
        modules
    }

    fn add(&mut self, path: Path, items: &[Item], source: &dyn Fn(&[String]) -> String) {
        let mut module = Module::default();
        for item in items {
            let Item::Mod(child) = item else {
                module.defined.extend(name_of(item));
                module.visit_item(item);
                continue;
            };
            let path = [&path[..], &[child.ident.to_string()]].concat();
            match &child.content {
                _ if child.ident == "tests" => {}
                Some((_, items)) => self.add(path, items, source),
                None => {
                    let file = syn::parse_file(&source(&path)).unwrap();
                    self.add(path, &file.items, source);
                }
            }
        }
        self.0.insert(path, module);
    }

    /// Each module, with the home of each thing that it names.
    pub(super) fn uses(&self) -> impl Iterator<Item = (&Path, Home)> {
        self.0.iter().flat_map(move |(user, module)| {
            module.mentioned.iter().map(move |path| {
                let home = self.resolve(user, path);
                (user, home.map_or_else(|| Home::Outside(path.clone()), Home::Module))
            })
        })
    }

    /// Follows a path from a module, through any imports and re-exports.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Path> {
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let (module, child) = (&self.0[from], [from, &path[..1]].concat());
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(from.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ if module.defined.contains(first) => Some(from.to_vec()),
            // `use anyhow::anyhow` would lead back to itself.
            _ => match module.imported.get(first).filter(|import| import[0] != *first) {
                Some(import) => self.resolve(from, &[import, rest].concat()),
                None => self.resolve(&self.glob_with(from, first)?, path),
            },
        }
    }

    /// The module from which a `pub use module::*` brings a name in.
    fn glob_with(&self, from: &[String], name: &String) -> Option<Path> {
        let mut globs = self.0[from].globs.iter().filter_map(|glob| self.resolve(from, glob));
        globs.find(|glob| {
            let Module { defined, exported, .. } = &self.0[glob];
            defined.contains(name)
                || exported.contains(name)
                || self.glob_with(glob, name).is_some()
        })
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree, is_exported: bool) {
        let joined = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (name, alias) = match tree {
            UseTree::Path(it) => return self.import(&joined(&it.ident), &it.tree, is_exported),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(prefix, it, is_exported));
            }
            UseTree::Glob(_) => {
                self.globs.extend(is_exported.then(|| prefix.to_vec()));
                self.mentioned.insert(prefix.to_vec());
                return;
            }
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        let path = if name == "self" { prefix.to_vec() } else { joined(name) };
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.exported.extend(is_exported.then(|| name.clone()));
        self.imported.insert(name, path.clone());
        self.mentioned.insert(path);
    }

    /// Notes each `a::b` among a macro's arguments, which have no fixed grammar.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Path::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                TokenTree::Ident(name) => {
                    self.mention(std::mem::replace(&mut path, vec![name.to_string()]));
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
            colons = 0;
        }
        self.mention(path);
    }

    /// A name on its own is local, or has been imported.
    fn mention(&mut self, path: Path) {
        if path.len() > 1 {
            self.mentioned.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    /// `pub(in crate::planner)` uses nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
