//! What a step leaves, in pieces small enough to stream.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::exit::Exit;

/// Far above any real frame; a damaged stream must not allocate gigabytes.
const FRAME_LIMIT: u32 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The next bytes that the step printed.
    Printed(Channel),
    /// The whole outputs file, or a byte more than its limit.
    Outputs,
    /// The last line of the progress file.
    Progress,
    /// A piece of a file under the results folder. Offset 0 starts the file afresh.
    Artifact {
        name: String,
        offset: u64,
        #[serde(default)]
        runnable: bool,
    },
    /// Every artifact follows once more; one that does not has been removed.
    LastSweep,
    /// Something that a reader of the evidence should know.
    Note(String),
    /// Evidence could not be kept, so the step cannot count as passed.
    Lost(String),
    /// Nothing more follows. There is no exit if the wrapper did not live to record one.
    End(Option<Exit>),
    /// Nothing has changed, and the stream is alive.
    Idle,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

impl From<Kind> for Frame {
    fn from(kind: Kind) -> Self {
        Self { kind, bytes: Vec::new() }
    }
}

impl Frame {
    /// Two lengths, the kind as JSON, and the bytes as they are.
    pub fn write_to(&self, writer: &mut impl Write) -> io::Result<()> {
        let kind = serde_json::to_vec(&self.kind)?;
        let lengths = [kind.len(), self.bytes.len()].map(|length| (length as u32).to_be_bytes());
        writer.write_all(&[lengths.as_flattened(), &kind, &self.bytes].concat())?;
        writer.flush()
    }

    pub async fn read_from(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let lengths = [reader.read_u32().await?, reader.read_u32().await?];
        if lengths.iter().any(|&length| length > FRAME_LIMIT) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the stream is damaged"));
        }
        let [mut kind, mut bytes] = lengths.map(|length| vec![0; length as usize]);
        reader.read_exact(&mut kind).await?;
        reader.read_exact(&mut bytes).await?;
        Ok(Self { kind: serde_json::from_slice(&kind)?, bytes })
    }
}
