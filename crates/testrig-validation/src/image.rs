//! Image references, and AICR's two variables that rewrite them.

/// An image reference, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// Splits an image's name into its parts.
    pub fn parse(image: &'a str) -> Self {
        let (named, digest) = image.split_once('@').map_or((image, None), |(n, d)| (n, Some(d)));
        match named.rsplit_once(':') {
            // A colon before the last slash belongs to the registry's port.
            Some((repository, tag)) if !tag.contains('/') => {
                Self { repository, tag: Some(tag), digest }
            }
            _ => Self { repository: named, tag: None, digest },
        }
    }

    /// Whether it is one of AICR's own images, or a copy of one.
    pub fn is_aicrs(&self) -> bool {
        self.repository.split('/').any(|segment| segment.starts_with("aicr"))
    }

    /// The last segment of the repository.
    pub fn short_name(&self) -> &'a str {
        self.repository.rsplit('/').next().unwrap_or(self.repository)
    }
}

/// The values of `AICR_VALIDATOR_IMAGE_TAG` and `AICR_VALIDATOR_IMAGE_REGISTRY`.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub tag: Option<String>,
    pub registry: Option<String>,
}

impl Overrides {
    /// Rewrites one of AICR's images, and leaves any other as it is.
    pub fn apply(&self, image: &str) -> String {
        let reference = Reference::parse(image);
        if !reference.is_aicrs() {
            return image.to_owned();
        }
        let image = match (&self.tag, reference.digest) {
            (Some(tag), None) => format!("{}:{tag}", reference.repository),
            _ => image.to_owned(),
        };
        match (&self.registry, image.splitn(3, '/').last()) {
            (Some(registry), Some(rest)) => format!("{}/{rest}", registry.trim_end_matches('/')),
            _ => image,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_rewrite_only_aicr_images_and_never_a_digest() {
        let overrides =
            Overrides { tag: Some("edge".into()), registry: Some("localhost:5001/".into()) };
        for (image, expected) in [
            ("ghcr.io/nvidia/aicr-validators/x:latest", "localhost:5001/aicr-validators/x:edge"),
            ("mirror:443/nvidia/aicr-validators/x", "localhost:5001/aicr-validators/x:edge"),
            (
                "ghcr.io/nvidia/aicr-validators/x:v1@sha256:ab",
                "localhost:5001/aicr-validators/x:v1@sha256:ab",
            ),
            ("docker.io/library/busybox:1.35", "docker.io/library/busybox:1.35"),
        ] {
            assert_eq!(overrides.apply(image), expected);
            assert_eq!(Overrides::default().apply(image), image);
        }
    }
}
