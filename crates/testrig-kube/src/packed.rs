//! JSON in gzip, for what must fit into a Kubernetes object.

use std::io::{self, BufReader, Read};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::Serialize;
use serde::de::DeserializeOwned;

const UNPACKED_LIMIT: u64 = 64 << 20;

/// JSON in gzip.
pub fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    GzEncoder::new(&*serde_json::to_vec(value)?, Compression::default())
        .read_to_end(&mut packed)?;
    Ok(packed)
}

/// The reverse of [`pack`].
pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> io::Result<T> {
    Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(packed).take(UNPACKED_LIMIT)))?)
}
