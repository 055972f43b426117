//! A resource: a folder of its own under `parent`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use testrig_agent::{Agent, Context, Create, Destroy, Memo, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    parent: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Outputs {
    path: PathBuf,
}

struct Folder;

impl Create for Folder {
    type Config = Config;
    type Memo = PathBuf;
    type Outputs = Outputs;

    fn create(&self, config: Config, memo: &Memo<PathBuf>, context: &Context) -> Result<Outputs> {
        let path = std::path::absolute(config.parent.join(context.id()))?;
        memo.save(&path)?;
        fs::create_dir(&path)?;
        println!("Made {}", path.display());
        Ok(Outputs { path })
    }
}

impl Destroy for Folder {
    fn destroy(
        &self,
        config: Config,
        memo: Option<PathBuf>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let path = memo.unwrap_or_else(|| config.parent.join(context.id()));
        println!("Removing {}", path.display());
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn main() -> ExitCode {
    Agent::resource(Folder).run()
}
