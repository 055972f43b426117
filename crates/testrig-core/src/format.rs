//! The versions of stored formats.

/// Something that one release of testrig writes and a later one reads.
///
/// A new field needs a default. A change that an older release would misread needs a new version,
/// which is written only for the runs that use it.
pub struct Format {
    pub name: &'static str,
    /// The highest version that this release reads.
    pub newest: u32,
}

impl Format {
    /// Call this before reading anything but the version. The error is a clause for the user.
    pub fn check(&self, version: u32) -> Result<(), String> {
        let Self { name, newest } = *self;
        match version <= newest {
            true => Ok(()),
            false => Err(format!(
                "its {name} has version {version}, from a newer testrig, and this one reads up to \
                 {newest}; upgrade"
            )),
        }
    }
}
