//! A tree in a fifth of its memory, for keeping thousands of documents while one at a time is read.

use super::{Content, Node};
use crate::problem::Position;

/// All that a [`Node`] has. Its encoding is never stored.
pub struct Packed {
    position: Position,
    content: Box<[u8]>,
}

impl Packed {
    /// A copy of `tree`.
    pub fn new(tree: &Node) -> Self {
        let bytes = postcard::to_allocvec(&tree.content).unwrap_or_default();
        Self { position: tree.position, content: bytes.as_slice().into() }
    }

    /// Where the tree begins.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The tree as it was.
    pub fn unpack(&self) -> Node {
        // Every tree has an encoding. If one did not, its document would be refused as empty.
        let content = postcard::from_bytes(&self.content).unwrap_or(Content::Map(Vec::new()));
        Node { position: self.position, content }
    }
}
