//! Report readers and writers. Internal to testrig, with no stable interface.
//!
//! Every writer takes a [`model::Report`] and makes many small writes, so give it a buffer.
//!
//! The writers of large reports take a `dyn Write`. A generic one would be compiled as part of the
//! command, which `cargo install` does not optimize.

pub mod ctrf;
mod digest;
mod grid;
pub mod history;
pub mod html;
pub mod inert;
pub mod junit;
pub mod markdown;
pub mod model;
pub mod read;
pub mod summary;
pub mod surroundings;
mod tail;
pub mod text;
mod timeline;
