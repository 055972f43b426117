//! What a step leaves, in pieces small enough to stream.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::exit::Exit;

/// Far above any real frame; a damaged stream must not allocate gigabytes.
const FRAME_LIMIT: u32 = 4 << 20;

/// One of a process's two streams of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    /// In the order of their offsets.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// Also that of its file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// Something under the results folder that is no plain file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unkept {
    pub name: String,
    /// What it links to, if that is under the results folder too.
    pub target: Option<String>,
    /// It is a link to a folder, whose files are not seen.
    #[serde(default)]
    pub is_folder: bool,
}

impl Unkept {
    /// What a reader of the evidence is told.
    pub fn note(&self) -> String {
        format!("{:.200} is no plain file; it is not kept", self.name)
    }
}

/// One piece of a step's evidence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The next bytes that the step printed.
    Printed(Channel, Vec<u8>),
    /// The whole outputs file, or a byte more than its limit.
    Outputs(Vec<u8>),
    /// The last line of the progress file.
    Progress(Vec<u8>),
    /// A piece of a file under the results folder. Offset 0 starts the file afresh.
    Artifact { name: String, offset: u64, runnable: bool, bytes: Vec<u8> },
    /// Every artifact follows once more; one that does not has been removed.
    LastSweep,
    /// Something that a reader of the evidence should know.
    Note(String),
    /// It is sent as a note with bytes, which earlier releases read as a note.
    Unkept(Unkept),
    /// Evidence could not be kept, so the step cannot count as passed.
    Lost(String),
    /// What a step with no wrapper wrote to a `TESTRIG_MESSAGE` on the shared volume.
    Message(String),
    /// Nothing more follows. There is no exit if the wrapper did not live to record one.
    End(Option<Exit>),
    /// Nothing has changed, and the stream is alive.
    Idle,
}

/// A frame without its bytes, as it is sent. Pods of earlier releases send this too.
#[derive(Serialize, Deserialize)]
enum Head {
    Printed(Channel),
    Outputs,
    Progress,
    Artifact {
        name: String,
        offset: u64,
        #[serde(default)]
        runnable: bool,
    },
    LastSweep,
    Note(String),
    Lost(String),
    Message(String),
    End(Option<Exit>),
    Idle,
}

impl Frame {
    /// Two lengths, the head as JSON, and the bytes as they are.
    pub fn write_to(self, writer: &mut impl Write) -> io::Result<()> {
        let (head, bytes) = match self {
            Self::Printed(channel, bytes) => (Head::Printed(channel), bytes),
            Self::Outputs(bytes) => (Head::Outputs, bytes),
            Self::Progress(bytes) => (Head::Progress, bytes),
            Self::Artifact { name, offset, runnable, bytes } => {
                (Head::Artifact { name, offset, runnable }, bytes)
            }
            Self::LastSweep => (Head::LastSweep, Vec::new()),
            Self::Note(note) => (Head::Note(note), Vec::new()),
            Self::Unkept(it) => (Head::Note(it.note()), serde_json::to_vec(&it)?),
            Self::Lost(what) => (Head::Lost(what), Vec::new()),
            Self::Message(message) => (Head::Message(message), Vec::new()),
            Self::End(exit) => (Head::End(exit), Vec::new()),
            Self::Idle => (Head::Idle, Vec::new()),
        };
        let head = serde_json::to_vec(&head)?;
        let lengths = [head.len(), bytes.len()].map(|length| (length as u32).to_be_bytes());
        writer.write_all(&[lengths.as_flattened(), &head, &bytes].concat())?;
        writer.flush()
    }

    /// A frame that is cut short or absurdly long is an error. It is not safe to cancel.
    pub async fn read_from(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let lengths = [reader.read_u32().await?, reader.read_u32().await?];
        if lengths.iter().any(|&length| length > FRAME_LIMIT) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the stream is damaged"));
        }
        let [mut head, mut bytes] = lengths.map(|length| vec![0; length as usize]);
        reader.read_exact(&mut head).await?;
        reader.read_exact(&mut bytes).await?;
        Ok(match serde_json::from_slice(&head)? {
            Head::Printed(channel) => Self::Printed(channel, bytes),
            Head::Outputs => Self::Outputs(bytes),
            Head::Progress => Self::Progress(bytes),
            Head::Artifact { name, offset, runnable } => {
                Self::Artifact { name, offset, runnable, bytes }
            }
            Head::LastSweep => Self::LastSweep,
            Head::Note(note) => {
                serde_json::from_slice(&bytes).map_or(Self::Note(note), Self::Unkept)
            }
            Head::Lost(what) => Self::Lost(what),
            Head::Message(message) => Self::Message(message),
            Head::End(exit) => Self::End(exit),
            Head::Idle => Self::Idle,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_are_sent_as_release_0_1_1_sent_them() {
        let sent = b"\0\0\0\x14\0\0\0\x02{\"Printed\":\"Stderr\"}hi";
        let frame = Frame::read_from(&mut &sent[..]).await.unwrap();
        assert_eq!(frame, Frame::Printed(Channel::Stderr, b"hi".into()));
        let mut again = Vec::new();
        frame.write_to(&mut again).unwrap();
        assert_eq!(again, sent);
    }

    #[tokio::test]
    async fn an_unkept_file_and_a_note_are_told_apart() {
        let unkept = Unkept { name: "a.xml".into(), target: None, is_folder: true };
        for frame in [Frame::Note(unkept.note()), Frame::Unkept(unkept)] {
            let mut sent = Vec::new();
            frame.clone().write_to(&mut sent).unwrap();
            assert_eq!(Frame::read_from(&mut &sent[..]).await.unwrap(), frame);
        }
    }
}
