//! The rules of docs/architecture.md on who may import whom, read from the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

type Module = Vec<String>;

fn files_beneath(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap();
    let each = |path: PathBuf| match path.is_dir() {
        true => files_beneath(&path),
        false => vec![path],
    };
    paths.flat_map(|it| each(it.unwrap().path())).collect()
}

/// Adds the absolute form of each path that starts with `crate` or `super`, in macros too.
fn paths_in(tokens: TokenStream, here: &Module, prefix: Option<&Module>, found: &mut Vec<Module>) {
    let mut path = prefix.cloned();
    let mut previous: Vec<String> = Vec::new();
    for token in tokens {
        let continues = previous.last().is_some_and(|it| it == ":");
        match &token {
            TokenTree::Ident(name) if name == "crate" => path = Some(Module::new()),
            TokenTree::Ident(name) if name == "super" => {
                path.get_or_insert_with(|| here.clone()).pop();
            }
            TokenTree::Ident(name) => path.iter_mut().for_each(|it| it.push(name.to_string())),
            TokenTree::Punct(mark) if mark.as_char() == ':' => {}
            TokenTree::Group(group) if continues && group.delimiter() == Delimiter::Brace => {
                paths_in(group.stream(), here, path.take().as_ref(), found);
            }
            other => {
                found.extend(std::mem::replace(&mut path, prefix.cloned()));
                if let TokenTree::Group(group) = other {
                    let inner = match previous.as_slice() {
                        [.., keyword, name] if keyword == "mod" => {
                            [here, &[name.clone()][..]].concat()
                        }
                        _ => here.clone(),
                    };
                    paths_in(group.stream(), &inner, None, found);
                }
            }
        }
        previous.push(token.to_string());
    }
    found.extend(path);
}

/// Each module with a path that it names.
fn imports() -> Vec<(Module, Module)> {
    let mut all = Vec::new();
    for file in files_beneath(Path::new("src")) {
        if file.extension().unwrap() != "rs" || file.parent().unwrap() == Path::new("src") {
            continue;
        }
        let parts = file.with_extension("");
        let parts = parts.iter().skip(1).filter(|part| *part != "mod");
        let module: Module = parts.map(|part| part.to_str().unwrap().into()).collect();
        let mut found = Vec::new();
        let tokens = fs::read_to_string(file).unwrap().parse().unwrap();
        paths_in(tokens, &module, None, &mut found);
        found.retain(|path| !path.is_empty());
        all.extend(found.into_iter().map(|path| (module.clone(), path)));
    }
    all
}

#[test]
fn paths_are_read_however_they_are_written() {
    let source = "use crate::{a::b, c}; pub(crate) fn f() { m!(super::super::d::g()); } mod t { use super::e; }";
    let mut found = Vec::new();
    paths_in(
        source.parse().unwrap(),
        &vec!["x".into(), "y".into()],
        None,
        &mut found,
    );
    let found: Vec<_> = found
        .iter()
        .filter(|it| !it.is_empty())
        .map(|it| it.join("::"))
        .collect();
    assert_eq!(found, ["a::b", "c", "d::g", "x::y::e"]);
}

#[test]
fn what_carries_a_plan_out_knows_neither_policy_nor_settings() {
    let carries_out = |module: &Module| match module[0].as_str() {
        "runtime" | "supervisor" | "plan" => true,
        "protect" => module.len() > 1 && module.last().unwrap() != "rule",
        _ => false,
    };
    let decides = |path: &Module| match path[0].as_str() {
        "policy" | "settings" => true,
        "protect" => {
            path.get(1).is_some_and(|it| it == "rules")
                || path.get(2).is_some_and(|it| it == "rule")
        }
        _ => false,
    };
    let (theirs, others): (Vec<_>, Vec<_>) = imports()
        .into_iter()
        .partition(|(from, _)| carries_out(from));
    assert!(others.iter().any(|(_, to)| decides(to)));
    assert!(theirs.iter().any(|(_, to)| to[0] == "plan"));
    let forbidden: Vec<_> = theirs.iter().filter(|(_, to)| decides(to)).collect();
    assert!(forbidden.is_empty(), "{forbidden:?}");
}

/// At every depth, the modules of one folder can be put in an order in which each uses only earlier ones.
#[test]
fn there_is_no_import_cycle() {
    let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (from, to) in imports() {
        if let Some(depth) = from.iter().zip(&to).position(|(one, other)| one != other) {
            let name = |module: &Module| module[..=depth].join("::");
            uses.entry(name(&from)).or_default().insert(name(&to));
        }
    }
    loop {
        let before = uses.clone();
        let is_used = |name: &String| before.values().any(|used| used.contains(name));
        uses.values_mut()
            .for_each(|used| used.retain(|it| before.contains_key(it)));
        uses.retain(|name, used| !used.is_empty() && is_used(name));
        if uses == before {
            break;
        }
    }
    assert!(uses.is_empty(), "{uses:?}");
}

#[test]
fn the_page_names_every_entry_of_the_source() {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let entries: Vec<_> = fs::read_dir("src").unwrap().flatten().collect();
    assert!(entries.len() <= 14);
    for entry in entries.iter().filter(|it| it.path().is_dir()) {
        let row = format!("| `{}/` |", entry.file_name().display());
        assert!(page.contains(&row), "no row {row}");
    }
}
