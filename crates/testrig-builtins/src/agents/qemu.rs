//! `qemu`: a virtual machine on this host, which outlives the create step.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::Findings;
use super::shared::scratch::{create_private_folder, private_folder_of, remove_folder};
use super::shared::tool::{Tool, announce, log};
use super::shared::values::{Memory, Pattern};
use super::shared::wait::{NO_LIMIT, Seen, retry, until, wait_for};

const CONSOLE: &str = "console.log";
const PID_FILE: &str = "qemu.pid";
const EXIT_LIMIT: Duration = Duration::from_secs(30);
const PORT_RACE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    disk: Option<PathBuf>,
    kernel: Option<PathBuf>,
    initrd: Option<PathBuf>,
    kernel_args: Option<String>,
    #[schemars(range(min = 1, max = 255))]
    cpus: Option<u32>,
    memory: Option<Memory>,
    #[serde(default)]
    #[schemars(inner(range(min = 1)))]
    forward_ports: Vec<u16>,
    ready_pattern: Option<Pattern>,
    accelerator: Option<Accelerator>,
}

/// Emulation is the default, as in qemu: inside a virtual machine, KVM may open and then hang.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Accelerator {
    Tcg,
    Kvm,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        if given.has("initrd") || given.has("kernelArgs") {
            given.require("kernel", "with `initrd` or `kernelArgs`");
        } else if !given.has("kernel") {
            given.require("disk", "unless `kernel` is given");
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    /// For each port of the guest, the one on 127.0.0.1 that reaches it.
    ports: BTreeMap<u16, u16>,
    console_log: PathBuf,
}

#[derive(Default)]
pub struct Qemu;

impl Create for Qemu {
    type Config = Checked<Config>;
    /// The folder with the machine's pid file and console.
    type Memo = PathBuf;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<PathBuf>,
        context: &Context,
    ) -> Result<Outputs> {
        let qemu = Tool::find(&[&format!("qemu-system-{ARCH}")], context)?;
        let folder = private_folder_of(context)?;
        let args = machine_args(&config, &folder, context)?;
        memo.save(&folder)?;
        create_private_folder(&folder)?;

        announce(context, "Starting the guest");
        // Another program may take a port between its choice here and qemu's start.
        let lost_a_port =
            |error: &anyhow::Error| error.to_string().contains("host forwarding rule");
        let ports = retry(context, "free ports", PORT_RACE_LIMIT, lost_a_port, || {
            let ports = free_ports(&config.forward_ports)?;
            let rule = |(guest, host)| format!(",hostfwd=tcp:127.0.0.1:{host}-:{guest}");
            let network =
                format!("user,model=virtio-net-pci{}", String::from_iter(ports.iter().map(rule)));
            qemu.run(&[&args[..], &["-nic".into(), network]].concat()).map(|()| ports)
        })?;

        let booted =
            config.ready_pattern.map_or(Ok(()), |it| wait_until_ready(&it, &folder, context));
        keep_console(&folder, context);
        booted.map(|()| Outputs { ports, console_log: folder.join(CONSOLE) })
    }
}

impl Destroy for Qemu {
    fn destroy(
        &self,
        _: Checked<Config>,
        folder: Option<PathBuf>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let folder = folder.map_or_else(|| private_folder_of(context), Ok)?;
        wait_for(context, "qemu to exit", EXIT_LIMIT, || {
            let Some(pid) = running_qemu(&folder)? else { return Ok(Seen::Done(())) };
            // Its disk is a throwaway overlay, so there is nothing to shut down for.
            match kill_process(pid, Signal::KILL) {
                Ok(()) | Err(rustix::io::Errno::SRCH) => {
                    until(false, format!("it is process {pid}"))
                }
                Err(error) => bail!("cannot end qemu, process {pid}: {error}"),
            }
        })?;
        keep_console(&folder, context);
        remove_folder(&folder)
    }
}

impl Diagnose for Qemu {
    fn diagnose(
        &self,
        _: Checked<Config>,
        folder: Option<PathBuf>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let folder = folder.map_or_else(|| private_folder_of(context), Ok)?;
        log(if running_qemu(&folder)?.is_some() {
            "qemu is running"
        } else {
            "qemu is not running"
        });
        let mut findings = Findings::new(context);
        findings.show(CONSOLE, read_console(&folder));
        findings.conclude()
    }
}

fn machine_args(config: &Config, folder: &Path, context: &Context) -> Result<Vec<String>> {
    // qemu leaves the current folder, and would take `name:` at the start of a path for a protocol.
    let existing = |field: &str, path: &PathBuf| -> Result<String> {
        let found = path.canonicalize();
        Ok(found
            .with_context(|| format!("{field}: cannot find {}", path.display()))?
            .display()
            .to_string())
    };
    let in_option = |path: String| path.replace(',', ",,");
    let (machine, console) = if ARCH == "aarch64" { ("virt", "ttyAMA0") } else { ("q35", "ttyS0") };
    let console_log = in_option(folder.join(CONSOLE).display().to_string());

    let mut options = vec![
        ("-name", context.id().to_owned()),
        ("-machine", machine.to_owned()),
        ("-accel", if config.accelerator == Some(Accelerator::Kvm) { "kvm" } else { "tcg" }.into()),
        ("-cpu", "max".into()),
        ("-smp", config.cpus.unwrap_or(1).to_string()),
        ("-m", config.memory.as_ref().map_or(1024, |memory| memory.mebibytes).to_string()),
        ("-display", "none".into()),
        ("-chardev", format!("file,id=console,path={console_log}")),
        ("-serial", "chardev:console".into()),
        ("-pidfile", folder.join(PID_FILE).display().to_string()),
    ];
    if let Some(disk) = &config.disk {
        let disk = in_option(existing("disk", disk)?);
        options.push(("-drive", format!("file={disk},if=virtio,snapshot=on")));
    }
    if let Some(kernel) = &config.kernel {
        let more = config.kernel_args.as_deref().unwrap_or_default();
        options.push(("-kernel", existing("kernel", kernel)?));
        options.push(("-append", format!("console={console} {more}")));
    }
    if let Some(initrd) = &config.initrd {
        options.push(("-initrd", existing("initrd", initrd)?));
    }
    let options = options.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]);
    Ok(options.chain(["-daemonize".to_owned()]).collect())
}

fn free_ports(guest_ports: &[u16]) -> Result<BTreeMap<u16, u16>> {
    // Each stays bound until all are chosen, so that they differ.
    let mut bound = Vec::new();
    let mut ports = BTreeMap::new();
    for &guest_port in guest_ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("no free port")?;
        ports.insert(guest_port, listener.local_addr()?.port());
        bound.push(listener);
    }
    Ok(ports)
}

fn wait_until_ready(Pattern(ready): &Pattern, folder: &Path, context: &Context) -> Result<()> {
    let mut last_line = String::new();
    wait_for(context, &format!("`{ready}` on the console"), NO_LIMIT, || {
        let is_running = running_qemu(folder)?.is_some();
        let console = read_console(folder)?;
        last_line =
            console.lines().rfind(|it| !it.trim().is_empty()).unwrap_or_default().to_owned();
        ensure!(is_running, "it stopped");
        until(ready.is_match(&console), "")
    })
    .map_err(|error| {
        anyhow!("the guest was never ready: {error:#}; its last line was {last_line:?}")
    })
}

/// qemu locks its pid file for as long as it runs. Asking who holds the lock, rather than reading
/// the number, can never name another process that has since been given that number.
fn running_qemu(folder: &Path) -> Result<Option<Pid>> {
    let file = match File::open(folder.join(PID_FILE)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        file => file.context("cannot open qemu's pid file")?,
    };
    let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?;
    holder.map(|lock| lock.pid.context("qemu runs in another PID namespace")).transpose()
}

fn read_console(folder: &Path) -> Result<String> {
    let console = fs::read(folder.join(CONSOLE)).context("cannot read the guest's console")?;
    Ok(String::from_utf8_lossy(&console).into_owned())
}

fn keep_console(folder: &Path, context: &Context) {
    // There is none if qemu never started.
    let _ = fs::copy(folder.join(CONSOLE), context.results_dir().join(CONSOLE));
}
