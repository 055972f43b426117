//! What `nvidia-smi` tells: `GPU`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quick_xml::Reader;
use quick_xml::events::Event;
use testrig_validation::{Reading, Readings};

pub const COMMAND: [&str; 3] = ["nvidia-smi", "-q", "-x"];
/// Prints the driver's version, once for each GPU.
pub(crate) const DRIVER_QUERY: &str = "nvidia-smi --query-gpu=driver_version --format=csv,noheader";

/// Shell text that runs `commands` in a pod. GKE mounts the driver where no image looks for it.
pub fn script(commands: &str) -> String {
    let paths = r#"export PATH="$PATH:/usr/local/nvidia/bin"
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64""#;
    format!("{paths}\n{commands}")
}

/// Counts in the output of `nvidia-smi -L` what a device plugin would advertise:
/// a GPU's MIG devices, or else the GPU.
pub(crate) fn count_devices(listing: &str) -> u64 {
    let lines: Vec<_> = listing.lines().map(str::trim).collect();
    let is = |kind: &str, line: &str| line.starts_with(kind) && line.contains("(UUID:");
    let devices = lines.iter().enumerate().filter(|&(at, line)| {
        let partitioned = lines.get(at + 1).is_some_and(|next| is("MIG ", next));
        is("MIG ", line) || is("GPU ", line) && !partitioned
    });
    devices.count() as u64
}

/// The elements of the first `<gpu>` that are kept, and their keys.
const GPU_KEYS: [(&str, &str); 8] = [
    ("product_name", "gpu.model"),
    ("product_architecture", "gpu.product-architecture"),
    ("display_mode", "gpu.display-mode"),
    ("display_active", "gpu.display-active"),
    ("persistence_mode", "gpu.persistence-mode"),
    ("addressing_mode", "gpu.addressing-mode"),
    ("vbios_version", "gpu.vbios-version"),
    ("gsp_firmware_version", "gpu.gsp-firmware-version"),
];

/// Asks this machine's `nvidia-smi`.
pub async fn read() -> Result<Readings> {
    let mut command = tokio::process::Command::new(COMMAND[0]);
    let running = command.args(&COMMAND[1..]).kill_on_drop(true).output();
    let output = tokio::time::timeout(Duration::from_secs(60), running)
        .await
        .context("nvidia-smi did not answer within 1m")?
        .context("cannot run nvidia-smi")?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "nvidia-smi ended with {}: {}", output.status, stdout.trim());
    parse(&stdout)
}

/// Reads the output of [`COMMAND`].
pub fn parse(xml: &str) -> Result<Readings> {
    let mut reader = Reader::from_str(xml);
    let mut readings = Readings::new();
    let mut path = Vec::new();
    let mut gpus = 0;
    loop {
        match reader.read_event().context("nvidia-smi's output is not XML")? {
            Event::Start(element) => {
                path.push(element.name().as_ref().to_owned());
                gpus += usize::from(path == ["nvidia_smi_log", "gpu"]);
            }
            Event::End(_) => drop(path.pop()),
            Event::Text(text) => {
                let key = match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                    [_, "driver_version"] => Some("driver"),
                    [_, "cuda_version"] => Some("cuda-version"),
                    [_, "gpu", element] if gpus == 1 => {
                        GPU_KEYS.iter().find(|(name, _)| name == element).map(|(_, key)| *key)
                    }
                    _ => None,
                };
                readings.extend(key.map(|key| (key.to_owned(), text.trim().into())));
            }
            Event::Eof => break,
            _ => {}
        }
    }
    ensure!(path.is_empty(), "nvidia-smi's output is cut short");
    ensure!(readings.contains_key("driver"), "nvidia-smi's output names no driver");
    readings.insert("gpu-count".into(), Reading::Count(gpus));
    Ok(readings)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = r#"<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<nvidia_smi_log>
	<driver_version>580.82.07</driver_version>
	<cuda_version>13.0</cuda_version>
	<gpu id="00000000:18:00.0">
		<product_name>NVIDIA H100 80GB HBM3</product_name>
		<vgpu><driver_version>1</driver_version></vgpu>
	</gpu>
	<gpu id="00000000:2A:00.0"><product_name>Another</product_name></gpu>
</nvidia_smi_log>"#;

    #[test]
    fn the_first_gpu_stands_for_all() {
        let values: Vec<_> =
            parse(OUTPUT).unwrap().iter().map(|(k, v)| format!("{k}={v}")).collect();
        let expected = [
            "cuda-version=13.0",
            "driver=580.82.07",
            "gpu-count=2",
            "gpu.model=NVIDIA H100 80GB HBM3",
        ];
        assert_eq!(values, expected);
    }

    #[test]
    fn an_error_or_half_an_answer_is_not_a_count() {
        assert!(parse("Failed to initialize NVML: Driver/library version mismatch").is_err());
        assert!(parse(&OUTPUT[..OUTPUT.find("<vgpu>").unwrap()]).is_err());
    }

    #[test]
    fn a_partitioned_gpu_counts_as_its_parts_and_a_lost_one_not_at_all() {
        let listing = "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-1)\n  \
                       MIG 1g.5gb      Device  0: (UUID: MIG-2)\n  \
                       MIG 1g.5gb      Device  1: (UUID: MIG-3)\n\
                       GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-4)\n\
                       Unable to determine the device handle for gpu 0000:3B:00.0: Unknown Error\n";
        assert_eq!(count_devices(listing), 3);
        assert_eq!(count_devices("No devices found.\n"), 0);
    }
}
