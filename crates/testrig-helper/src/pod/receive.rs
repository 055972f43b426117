//! How a step's freight gets into its pod: from a volume of Secrets, or in a driver's stream.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::GzDecoder;

use super::{Flag, SHARED, SUBCOMMAND};
use crate::freight::{self, Owner};

/// Where the freight is unpacked.
pub const FREIGHT: &str = "/testrig/freight";
/// Where a stored set of files is mounted, as parts that sort in order.
pub const PARCEL: &str = "/testrig-files";
/// The receiver's answers: it wants the stream, and it has it all.
pub const WANTED: u8 = b'w';
/// The answer once the pod has all of its freight.
pub const ARRIVED: u8 = b'a';
const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args, Clone)]
#[group(skip)]
pub struct Args {
    /// The digest of the mounted parts.
    #[arg(long)]
    parcel: Option<String>,
    /// Wait for a driver's stream.
    #[arg(long)]
    streamed: bool,
    /// Where the step starts.
    #[arg(long)]
    working_folder: Option<PathBuf>,
}

/// The arguments for whichever of testrig's parts unpacks the freight.
pub fn freight_arguments(
    parcel: Option<&str>,
    streamed: bool,
    folder: Option<&Path>,
) -> Vec<String> {
    let arguments = [
        parcel.map(|digest| format!("--parcel={digest}")),
        streamed.then(|| "--streamed".into()),
        folder.map(|folder| format!("--working-folder={}", folder.display())),
    ];
    arguments.into_iter().flatten().collect()
}

/// `testrig` is where the receiving container has the program.
pub fn receive_command(testrig: &str) -> [&str; 3] {
    [testrig, SUBCOMMAND, "receive"]
}

fn staged() -> PathBuf {
    Path::new(SHARED).join("freight.tar")
}

impl Args {
    pub(super) fn working_folder(&self) -> Option<&Path> {
        self.working_folder.as_deref()
    }

    /// Completes once everything is in place.
    pub(super) async fn unpack(&self, owner: Owner) -> io::Result<()> {
        if self.streamed {
            Flag::Delivered.raised(POLL).await;
        } else if self.parcel.is_none() {
            return Ok(());
        }
        let args = self.clone();
        let unpacked = tokio::task::spawn_blocking(move || args.unpack_now(owner)).await?;
        let _ = fs::remove_file(staged());
        unpacked.map_err(|error| io::Error::other(format!("cannot unpack its files: {error}")))
    }

    fn unpack_now(&self, owner: Owner) -> io::Result<()> {
        if let Some(digest) = &self.parcel {
            let packed = joined_parts()?;
            if freight::digest(&packed) != *digest {
                return Err(io::Error::other(
                    "the Secrets that hold them do not match their digest",
                ));
            }
            freight::unpack(GzDecoder::new(&*packed), FREIGHT.as_ref(), owner)?;
        }
        if self.streamed {
            freight::unpack(File::open(staged())?, FREIGHT.as_ref(), owner)?;
        }
        Ok(())
    }
}

fn joined_parts() -> io::Result<Vec<u8>> {
    let mut parts =
        fs::read_dir(PARCEL)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    // The kubelet keeps folders of its own there.
    parts.retain(|part| part.is_file());
    parts.sort();
    let mut packed = Vec::new();
    for part in parts {
        File::open(part)?.read_to_end(&mut packed)?;
    }
    Ok(packed)
}

/// Takes a driver's stream, unless an earlier one got through. Only a whole one gets its name.
pub(super) fn receive() -> io::Result<()> {
    let answer = |byte: u8| io::stdout().write_all(&[byte]).and(io::stdout().flush());
    if !Flag::Delivered.is_raised() {
        answer(WANTED)?;
        let draft = staged().with_added_extension(std::process::id().to_string());
        let received = crate::workspace::create_readable(&draft)
            .and_then(|mut file| freight::read_pieces(io::stdin().lock(), &mut file));
        received.and_then(|()| fs::rename(&draft, staged())).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })?;
        Flag::Delivered.raise()?;
    }
    // The driver starts its clock on the answer, so unpacking comes first.
    while staged().exists() {
        std::thread::sleep(POLL);
    }
    answer(ARRIVED)
}
