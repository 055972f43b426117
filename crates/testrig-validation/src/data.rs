//! The three files that validators are given, and how they get into a pod.
//!
//! A file is a ConfigMap, mounted as it is. One that is too large for that is compressed and cut
//! into several, and an init container puts it together again.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::{Value, json};
use testrig_core::yaml;

use crate::contract::{CONFIG_MAP_BYTES, CONTAINER, DataFile, TESTRIG_BINARY, restricted};
use crate::forwarded::TOKEN;
use crate::{Entry, Recipe, Selection, Validation};

/// The documents that validators are given.
#[derive(Clone, Debug, Default)]
pub struct Data {
    files: Vec<(DataFile, Content)>,
}

#[derive(Clone, Debug)]
enum Content {
    Whole(String),
    Packed(Vec<u8>),
}

impl Data {
    pub fn new(recipe: &Recipe, selection: &Selection, snapshot: &[u8]) -> io::Result<Self> {
        let input = recipe.validation_input(selection.gpu_allocation);
        let input = yaml::to_string(&input).map_err(io::Error::other)?;
        let files = vec![
            (DataFile::SNAPSHOT, Content::new(snapshot)?),
            (DataFile::RECIPE, Content::new(&recipe.bytes)?),
            (DataFile::VALIDATION, Content::new(input.as_bytes())?),
        ];
        Ok(Self { files })
    }
}

impl Content {
    fn new(bytes: &[u8]) -> io::Result<Self> {
        if bytes.len() <= CONFIG_MAP_BYTES {
            return String::from_utf8(bytes.to_vec()).map(Self::Whole).map_err(io::Error::other);
        }
        let mut packed = Vec::new();
        GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed)?;
        Ok(Self::Packed(packed))
    }
}

impl Validation<'_> {
    /// The manifests of the data ConfigMaps, and of the Secret with a forwarded token.
    pub fn data_objects(&self) -> Vec<Value> {
        let config_map = |name: &str, field: &str, key: String, value: &str| {
            let mut config_map = self.manifest("v1", "ConfigMap", name);
            config_map[field] = json!({key: value});
            config_map["immutable"] = json!(true);
            config_map
        };
        let mut objects = Vec::new();
        for (file, content) in &self.data.files {
            match content {
                Content::Whole(text) => {
                    let name = file.config_map(self.run_id);
                    objects.push(config_map(&name, "data", file.file_name(), text));
                }
                Content::Packed(bytes) => objects.extend(self.parts(*file, bytes).map(|part| {
                    let encoded = BASE64_STANDARD.encode(part.bytes);
                    config_map(&part.config_map, "binaryData", part.key, &encoded)
                })),
            }
        }
        for entry in self.selection.to_run() {
            if let Some((name, token)) = self.token(entry) {
                let mut secret = self.manifest("v1", "Secret", &name);
                secret["data"] = json!({TOKEN: BASE64_STANDARD.encode(token)});
                objects.push(secret);
            }
        }
        objects
    }

    /// The name of the Secret in which `entry` is given a token, and that token.
    pub(crate) fn token(&self, entry: &Entry) -> Option<(String, &str)> {
        Some((format!("aicr-token-{}", self.run_id), self.forwarded.value(TOKEN, &entry.name)?))
    }

    /// The part of a pod's spec that mounts the files.
    pub(crate) fn mounts(&self) -> Value {
        let (mut volumes, mut mounts, mut unpackers) = (Vec::new(), Vec::new(), Vec::new());
        for (file, content) in &self.data.files {
            let name = file.name;
            mounts.push(json!({"name": name, "mountPath": file.folder(), "readOnly": true}));
            let Content::Packed(bytes) = content else {
                volumes.push(
                    json!({"name": name, "configMap": {"name": file.config_map(self.run_id)}}),
                );
                continue;
            };
            let parts_volume = format!("{name}-parts");
            let sources =
                self.parts(*file, bytes).map(|p| json!({"configMap": {"name": p.config_map}}));
            volumes.push(
                json!({"name": parts_volume, "projected": {"sources": Value::from_iter(sources)}}),
            );
            volumes.push(json!({"name": name, "emptyDir": {}}));
            let unpacker = match self.testrig_image {
                Some(_) => [TESTRIG_BINARY, "probe", "unpack"],
                None => ["sh", "-ec", r#"cat "$@" | gzip -d >"$0""#],
            };
            let mut command =
                Vec::from_iter(unpacker.map(String::from).into_iter().chain([file.path()]));
            command.extend(self.parts(*file, bytes).map(|part| format!("/parts/{}", part.key)));
            let resources = json!({"cpu": "500m", "memory": "64Mi"});
            unpackers.push(json!({
                "name": format!("unpack-{name}"),
                "image": self.testrig_image.unwrap_or(self.default_image),
                "command": command,
                "resources": {"requests": resources, "limits": resources},
                "securityContext": restricted(),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [
                    {"name": parts_volume, "mountPath": "/parts", "readOnly": true},
                    {"name": name, "mountPath": file.folder()},
                ],
            }));
        }
        json!({
            "volumes": volumes,
            "initContainers": unpackers,
            "containers": [{"name": CONTAINER, "volumeMounts": mounts}],
        })
    }

    fn parts<'b>(&self, file: DataFile, bytes: &'b [u8]) -> impl Iterator<Item = Part<'b>> {
        bytes.chunks(CONFIG_MAP_BYTES).enumerate().map(move |(number, bytes)| Part {
            config_map: format!("{}-{number}", file.config_map(self.run_id)),
            key: format!("{}.gz.{number}", file.file_name()),
            bytes,
        })
    }
}

struct Part<'a> {
    config_map: String,
    key: String,
    bytes: &'a [u8],
}
