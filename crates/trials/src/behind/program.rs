//! Programs that checkpoint in the usual ways, as lists of calls, and the states that those take a tree through.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ebbtide_sim::Random;

/// The files under `ckpt` and those that are named so are absorbed.
pub const PATTERNS: [&str; 2] = ["ckpt*", "./ckpt*/*"];

#[derive(Clone, Debug)]
pub enum Call {
    Create(PathBuf),
    /// These three are on the file that was last created.
    Write(String),
    Sync,
    Close,
    Rename(PathBuf, PathBuf),
    Unlink(PathBuf),
    Mkdir(PathBuf),
    Rmdir(PathBuf),
}

/// Directories have no text.
pub type Tree = BTreeMap<PathBuf, Option<String>>;

/// Each call comes with the node that makes it. Calls follow each other, as they would with barriers between.
pub fn draw(random: &mut Random, nodes: usize) -> Vec<(usize, Call)> {
    let (style, syncs, has_marker) =
        (random.whole(0, 3), random.whole(0, 1) == 0, random.whole(0, 2) == 0);
    let mut calls = Vec::new();
    for step in 0..random.whole(2, 5) {
        let file = |node: usize, name: String| {
            let halves = [1, 2].map(|half| Call::Write(format!("{step}.{node}.{half};")));
            let all = [Call::Create(name.into())]
                .into_iter()
                .chain(halves)
                .chain(syncs.then_some(Call::Sync));
            all.chain([Call::Close]).map(move |call| (node, call))
        };
        let rename = |from: String, to: String| Call::Rename(from.into(), to.into());
        calls.extend((style == 3).then(|| (0, Call::Mkdir("ckpt-new".into()))));
        for node in 0..nodes {
            match style {
                0 => calls.extend(file(node, format!("ckpt-{step}-{node}"))),
                1 => calls.extend(file(node, format!("ckpt-{node}"))),
                2 => {
                    calls.extend(file(node, format!("ckpt-{node}.tmp")));
                    calls.extend((step > 0).then(|| {
                        (node, rename(format!("ckpt-{node}"), format!("ckpt-{node}.old")))
                    }));
                    calls.push((node, rename(format!("ckpt-{node}.tmp"), format!("ckpt-{node}"))));
                }
                _ => calls.extend(file(node, format!("ckpt-new/{node}"))),
            }
        }
        calls.extend((style == 3).then(|| (0, rename("ckpt-new".into(), format!("ckpt-{step}")))));
        calls.extend(file(0, "done".into()).filter(|_| has_marker));
        if let Some(last) = step.checked_sub(1).filter(|_| style % 3 == 0) {
            let between = if style == 0 { '-' } else { '/' };
            calls.extend(
                (0..nodes)
                    .map(|node| (0, Call::Unlink(format!("ckpt-{last}{between}{node}").into()))),
            );
            calls.extend((style == 3).then(|| (0, Call::Rmdir(format!("ckpt-{last}").into()))));
        }
    }
    calls
}

/// The tree before each call, and after the last.
pub fn history(calls: &[(usize, Call)]) -> Vec<Tree> {
    let (mut trees, mut open) = (vec![Tree::new()], PathBuf::new());
    for (_, call) in calls {
        let mut tree = trees[trees.len() - 1].clone();
        match call {
            Call::Create(path) => {
                open.clone_from(path);
                tree.insert(path.clone(), Some(String::new()));
            }
            Call::Write(text) => {
                tree.get_mut(&open).into_iter().flatten().for_each(|it| *it += text)
            }
            Call::Sync | Call::Close => {}
            Call::Rename(from, to) => {
                let (moved, rest): (Tree, Tree) =
                    tree.into_iter().partition(|it| it.0.starts_with(from));
                let new = |old: &Path| PathBuf::from_iter(to.iter().chain(old.iter().skip(1)));
                tree = rest
                    .into_iter()
                    .chain(moved.into_iter().map(|(old, text)| (new(&old), text)))
                    .collect();
            }
            Call::Unlink(path) | Call::Rmdir(path) => drop(tree.remove(path)),
            Call::Mkdir(path) => drop(tree.insert(path.clone(), None)),
        }
        trees.push(tree);
    }
    trees
}

/// As a reader with no shim finds it, without hidden names.
pub fn read(root: &Path) -> Tree {
    let (mut tree, mut dirs) = (Tree::new(), vec![PathBuf::new()]);
    while let Some(dir) = dirs.pop() {
        let names =
            fs::read_dir(root.join(&dir)).into_iter().flatten().flatten().map(|it| it.file_name());
        for path in
            names.filter(|it| !it.as_encoded_bytes().starts_with(b".")).map(|it| dir.join(it))
        {
            let text = fs::read_to_string(root.join(&path)).ok();
            dirs.extend(text.is_none().then(|| path.clone()));
            tree.insert(path, text);
        }
    }
    tree
}
