//! The manual's commands work, and its links lead somewhere.

use std::fs;

use testrig_testkit::Rig;
use testrig_testkit::settings::{checkout, code_blocks};

#[test]
fn getting_started_works_in_an_empty_folder() {
    let rig = Rig::local();
    let page = "docs/getting-started.md";
    rig.write("suite.yaml", &code_blocks(page, "yaml")[0]);
    let commands = code_blocks(page, "sh")[1..].concat();
    let output = rig.command("sh").args(["-ec", &commands]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("writing to "));
    assert_eq!(rig.read("artifacts/writes/greeting.txt"), "hello\n");
    assert!(rig.path("report.html").exists() && rig.path("report.json").exists());
    assert_eq!(fs::read_dir(rig.temp_dir()).unwrap().count(), 0);
}

#[test]
fn the_readmes_suite_passes() {
    let rig = Rig::local();
    let run = rig.run(&code_blocks("README.md", "yaml")[0]).finish();
    run.assert_code(0).ctrf().assert_statuses(&[("has-a-path", "passed")]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = fs::read_dir(checkout("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let mut broken = Vec::new();
    for page in pages.chain([checkout("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().any(|it| slug(it) == anchor);
            if !target.exists() || !anchor.is_empty() && !has_heading() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

fn slug(line: &str) -> String {
    let heading = line.strip_prefix('#').unwrap_or_default().trim_start_matches(['#', ' ']);
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
}
