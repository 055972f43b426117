use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;

/// Each is `path`, `path=content`, `folder/` or `link>target`.
fn tree(items: &[&str]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("suite")).unwrap();
    for item in items {
        let (name, content) = item.split_once(['=', '>']).unwrap_or((item, ""));
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match item {
            _ if item.ends_with('/') => fs::create_dir(path).unwrap(),
            _ if item.contains('>') => symlink(content, path).unwrap(),
            _ => fs::write(path, content).unwrap(),
        }
    }
    root
}

/// The files and links for a manifest in `suite`, or else the refusals.
fn sent(root: &TempDir, entries: &[&str]) -> String {
    let entries = Vec::from_iter(entries.iter().map(|&entry| entry.to_owned()));
    let (folder, state) = (root.path().join("suite"), root.path().join("suite/state"));
    let words: Vec<_> = match select(Some(&folder), &entries, Some(&state)) {
        Ok(selection) => (selection.items.iter().filter(|it| *it.1 != Item::Folder))
            .map(|(path, _)| path.display().to_string())
            .collect(),
        Err(refusals) => refusals.into_iter().map(|it| it.message).collect(),
    };
    words.join(" ")
}

#[test]
fn a_folder_brings_all_that_is_not_ignored_or_testrigs_own() {
    let root = tree(&[
        ".gitignore=*.pyc",
        "suite/.testrigignore=\u{feff}# large\r\ndata/\r\n",
        "suite/a/kept.py",
        "suite/a/cached.pyc",
        "suite/a/.git/HEAD",
        "suite/data/large",
        "suite/state/runs/journal",
        "suite/out/.testrig-output",
        "suite/.hidden",
    ]);
    assert_eq!(sent(&root, &["."]), ".hidden .testrigignore a/kept.py");
    assert!(sent(&root, &["state/runs"]).contains("never sent"));
    assert!(sent(&root, &["out"]).contains("never sent"));
}

#[test]
fn ignore_files_above_the_repository_do_not_count() {
    let root = tree(&[".gitignore=*.py", "suite/.git/HEAD", "suite/a.py"]);
    assert_eq!(sent(&root, &["."]), "a.py");
}

#[test]
fn what_is_named_outright_goes_however_it_is_ignored() {
    for rule in
        ["suite/.gitignore=dist\n*.whl", "suite/.gitignore=dist/*", "suite/dist/.gitignore=*"]
    {
        let root = tree(&[rule, "suite/dist/a.whl"]);
        for entry in ["dist", "dist/", "dist/a.whl", "dist/*.whl"] {
            assert!(sent(&root, &[entry]).ends_with("dist/a.whl"), "{rule}: {entry}");
        }
        assert!(!sent(&root, &["."]).contains("a.whl"), "{rule}");
        assert!(sent(&root, &["**/*.whl"]).contains("not ignored"), "{rule}");
    }
    let only_some = tree(&["suite/.gitignore=*\n!*.py", "suite/a.py", "suite/.env"]);
    assert_eq!(sent(&only_some, &["."]), "a.py");
}

#[test]
fn a_folder_that_ignore_rules_have_emptied_is_refused() {
    let root = tree(&["suite/.gitignore=*.log", "suite/logs/deep/a.log", "suite/empty/"]);
    assert!(sent(&root, &["logs"]).contains("not ignored"));
    assert_eq!(sent(&root, &["empty", "logs/deep/a.log"]), "logs/deep/a.log");
}

#[test]
fn globs_and_parent_folders_keep_their_relative_paths() {
    let root =
        tree(&["src/lib.py", "suite/a.toml", "suite/t1/b.toml", "suite/t1/c/d", "suite/[id].ts"]);
    assert_eq!(sent(&root, &["*.toml"]), "a.toml");
    assert_eq!(sent(&root, &["**/*.toml"]), "a.toml t1/b.toml");
    assert_eq!(sent(&root, &["t?", "[id].ts"]), "[id].ts t1/b.toml t1/c/d");
    assert_eq!(sent(&root, &["./t1/../a.toml", "../src"]), "src/lib.py suite/a.toml");
    let selection =
        select(Some(&root.path().join("suite")), &["../src".into()], None).ok().unwrap();
    assert_eq!(selection.items[&selection.working_folder], Item::Folder);
}

#[test]
fn an_entry_that_names_nothing_is_refused() {
    let root = tree(&["suite/a"]);
    for (entry, cause) in [
        ("b", "matches nothing"),
        ("*.py", "matches nothing"),
        ("b/*", "matches nothing"),
        ("", "relative"),
        ("/etc", "relative"),
        ("[a", "no glob"),
        ("!a", ".testrigignore"),
    ] {
        assert!(sent(&root, &["a", entry]).contains(cause), "{entry}");
    }
}

#[test]
fn only_links_that_stay_inside_are_sent() {
    let root =
        tree(&["suite/d/file", "suite/d/near>file", "suite/far>d/../d/near", "suite/here>."]);
    assert_eq!(sent(&root, &["."]), "d/file d/near far here");
    assert!(sent(&root, &["far"]).contains("the link far"));
    assert!(sent(&root, &["here", "here/d/file"]).contains("the link here"));
    assert!(sent(&tree(&["suite/bad>/etc/passwd"]), &["."]).contains("by an absolute path"));
    for target in ["../outside", "../suite/file", "absent", "bad", "up/../file"] {
        let root = tree(&["outside", "suite/file", "suite/up>.", &format!("suite/bad>{target}")]);
        assert!(sent(&root, &["."]).contains("the link bad"), "{target}");
    }
}
