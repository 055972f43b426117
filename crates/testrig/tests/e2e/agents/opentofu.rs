use std::fs;

use serde_json::json;
use testrig_testkit::{Rig, Signal, settings};

use super::steps::Steps;

/// Makes a file, and removes it on destroy.
pub const MARKER: &str = r#"
variable "path" {}
resource "terraform_data" "marker" {
  input = { path = var.path }
  provisioner "local-exec" { command = "touch ${self.input.path}" }
  provisioner "local-exec" {
    when    = destroy
    command = "rm -f ${self.input.path}"
  }
}
"#;

fn rig() -> Rig {
    let mut rig = Rig::local();
    // Terraform would look for a newer version of itself.
    rig.set_env("CHECKPOINT_DISABLE", "1");
    rig
}

/// The marker, and then a resource whose creation runs `command`.
fn marker_then<'a>(rig: &'a Rig, command: &str) -> Steps<'a> {
    let second = json!({"resource": {"terraform_data": {"second": {
        "depends_on": ["terraform_data.marker"],
        "provisioner": {"local-exec": {"command": command}},
    }}}});
    let files = json!({"marker.tf": MARKER, "second.tf.json": second.to_string()});
    Steps::new(
        rig,
        "opentofu",
        "module",
        json!({"files": files, "variables": {"path": rig.path("made")}}),
    )
}

#[test]
#[ignore = "needs opentofu"]
fn a_folder_is_applied_apart_from_its_own_state_and_destroyed_after_it_has_changed() {
    let rig = rig();
    rig.write("modules/marker/main.tf", MARKER);
    rig.write("modules/root/terraform.tfstate", "the user's own state");
    rig.write("modules/root/terraform.tfvars", "path = \"overridden\"");
    let root = r#"
        terraform {
          backend "local" { path = "terraform.tfstate" }
        }
        variable "path" {}
        variable "testrig_id" {}
        module "marker" {
          source = "../marker"
          path   = var.path
        }
        output "tags" { value = { owner = var.testrig_id, sizes = [1, 2] } }
        output "password" {
          value     = "hunter2"
          sensitive = true
        }"#;
    rig.write("modules/root/main.tf", root);
    let config = json!({"directory": "modules/root", "variables": {"path": rig.path("made")}});
    let module = Steps::new(&rig, "opentofu", "module", config);

    let outputs = module.create();
    assert!(rig.path("made").exists());
    assert_eq!(outputs["tags"], json!({"owner": "module", "sizes": [1, 2]}));
    assert_eq!(outputs["testrigSensitive"], json!(["testrigMemo", "password"]));

    rig.write("modules/root/main.tf", "no longer valid");
    module.destroy_twice();
    assert!(!rig.path("made").exists());
    assert_eq!(fs::read_dir(rig.path("modules/root")).unwrap().count(), 3);
    assert_eq!(rig.read("modules/root/terraform.tfstate"), "the user's own state");
}

#[test]
#[ignore = "needs opentofu"]
fn an_apply_that_is_interrupted_or_killed_is_destroyed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let rig = rig();
        let module = marker_then(&rig, "exec sleep 600");
        // The agent shows this once it has saved what came before.
        let has_begun =
            || fs::read_to_string(module.path("progress")).is_ok_and(|it| it.contains(".second: "));
        module.interrupt("create", signal, has_begun);
        assert!(rig.path("made").exists());
        // Nothing but the outputs reaches a destroy in another pod.
        let _ = fs::remove_dir_all(rig.temp_dir().join("testrig-module"));
        module.destroy_twice();
        assert!(!rig.path("made").exists(), "after {signal:?}");
    }
}

#[test]
#[ignore = "needs opentofu"]
fn a_destroy_that_got_no_state_does_not_pay_the_debt() {
    let rig = rig();
    let module = marker_then(&rig, "true");
    module.create();
    // The second is all that a create has written before its plan is done.
    for outputs in ["", "testrigSensitive=testrigMemo"] {
        rig.write("module/outputs", outputs);
        module.step("destroy").finish().assert_code(1).assert_stderr_has("may still exist");
    }
    assert!(rig.path("made").exists());
}

#[test]
#[ignore = "needs opentofu"]
fn a_failed_apply_says_why_and_is_destroyed() {
    let rig = rig();
    let module = marker_then(&rig, "echo no quota; exit 9");
    module
        .step("create")
        .finish()
        .assert_code(1)
        .assert_stderr_has("exit status 9. Output: no quota");
    assert!(rig.path("made").exists());
    assert!(
        module.diagnose().contains("terraform_data.marker  made\nterraform_data.second  tainted")
    );
    module.destroy();
    assert!(!rig.path("made").exists());

    let invalid =
        Steps::new(&rig, "opentofu", "invalid", json!({"files": {"main.tf": "resource {"}}));
    invalid.step("create").finish().assert_code(1).assert_stderr_has("main.tf line 1");
    invalid.destroy();
}

#[test]
#[ignore = "needs opentofu"]
fn a_state_too_large_to_keep_is_destroyed_at_once() {
    let rig = rig();
    // Unknown until the apply, and too random to compress.
    let huge = r#"resource "terraform_data" "huge" {
        count = 8
        input = [for n in range(1000) : base64sha512("${count.index}${n}${terraform_data.marker.id}")]
    }"#;
    let files = json!({"marker.tf": MARKER, "huge.tf": huge});
    let config = json!({"files": files, "variables": {"path": rig.path("made")}});
    let module = Steps::new(&rig, "opentofu", "module", config);
    let create = module.step("create").finish();
    create.assert_code(1).assert_stderr_has("everything was destroyed again");
    create.assert_stdout_has("terraform_data.marker: Creation complete");
    assert!(!rig.path("made").exists());
    module.destroy();
}

#[test]
#[ignore = "needs opentofu"]
fn the_example_runs_and_keeps_its_sensitive_output_secret() {
    let rig = rig();
    let run = rig.run_path(settings::checkout("examples/opentofu/suite.yaml")).finish();
    let report = run.assert_code(0).ctrf();
    let printed = report.stdout("uses-the-outputs");
    assert!(
        printed[0].starts_with("Signing in to db-") && !printed[0].contains("pw-"),
        "{printed:?}"
    );
    assert!(!run.stderr.contains("pw-"), "{run}");
}

#[test]
#[ignore = "needs opentofu"]
fn an_import_or_an_undeclared_variable_is_refused_before_anything_is_owed() {
    let rig = rig();
    let import = "resource \"terraform_data\" \"theirs\" {}\nimport {\n to = terraform_data.theirs\n id = \"a\"\n}";
    let path = rig.path("made");
    for (more, variables, message) in [
        (import, json!({"path": path}), "the module imports terraform_data.theirs"),
        (
            "variable \"size\" { default = 1 }",
            json!({"path": path, "sise": 2}),
            "variables.sise: the module declares no such variable; did you mean `size`?",
        ),
    ] {
        let config =
            json!({"files": {"marker.tf": MARKER, "more.tf": more}, "variables": variables});
        let module = Steps::new(&rig, "opentofu", "module", config);
        module.step("create").finish().assert_code(1).assert_stderr_has(message);
        assert!(!path.exists());
        module.destroy();
    }
}

#[test]
#[ignore = "needs opentofu, provider"]
fn a_real_provider_is_spared_the_signal_and_stays_at_its_version() {
    let mut rig = rig();
    // A mirror is the only place where OpenTofu looks for providers.
    let release = |rig: &Rig, version: &str| {
        let folder = format!("mirror/registry.opentofu.org/hashicorp/time/{version}/linux_amd64");
        rig.path(folder).join(format!("terraform-provider-time_v{version}"))
    };
    let provider = settings::required(settings::PROVIDER);
    let wrapper = format!(
        "#!/bin/sh\ntrap 'touch {}' TERM\n{} \"$@\"",
        rig.path("signalled").display(),
        provider.display()
    );
    rig.write_executable(release(&rig, "1.0.0"), wrapper);
    let mirror = format!(
        "provider_installation {{\n filesystem_mirror {{\n path = {:?}\n }}\n}}",
        rig.path("mirror")
    );
    rig.set_env("TF_CLI_CONFIG_FILE", rig.write("tofurc", mirror));
    let files =
        json!({"main.tf": "resource \"time_sleep\" \"slow\" { create_duration = \"10m\" }"});

    for signal in [Signal::TERM, Signal::KILL] {
        let module = Steps::new(&rig, "opentofu", "module", json!({"files": files}));
        module.interrupt("create", signal, || {
            rig.read("module/progress").contains("time_sleep.slow: ")
        });
        rig.assert_nothing_left();
        assert!(!rig.path("signalled").exists());
        let newer = rig.write_executable(release(&rig, "2.0.0"), "#!/bin/sh\nexit 1");
        let destroy = module.step("destroy").finish();
        destroy.assert_code(1).assert_stderr_has("look for them yourself: time_sleep.slow");
        fs::remove_dir_all(newer.ancestors().nth(2).unwrap()).unwrap();
    }
}
