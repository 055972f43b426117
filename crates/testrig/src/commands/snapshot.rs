use std::process::ExitCode;

use clap::ValueEnum;
use testrig_core::yaml;
use testrig_report::text;
use testrig_validation::Snapshot;

use crate::cli::Globals;
use crate::exit::{self, Exit, Failure};
use crate::reports::{check_writable, write_atomically};
use crate::validation::place::Place;
use crate::validation::{LazyCluster, PodArgs, take};

/// Record what a cluster is: its versions, images, operating system and GPUs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig snapshot -o snapshot.yaml")]
pub struct Args {
    /// A file, - for stdout, or cm://NAMESPACE/NAME
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: Place,
    /// [default: json for a .json file, else yaml]
    #[arg(long)]
    format: Option<Format>,
    /// Read this machine instead of a cluster
    #[arg(long, conflicts_with = "node_selector")]
    local: bool,
    #[command(flatten)]
    pods: PodArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Yaml,
    Json,
    /// A line per value, under the name that a constraint gives it
    Table,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let format = args.format.unwrap_or(match &args.output {
        Place::File(path) if path.extension().is_some_and(|it| it == "json") => Format::Json,
        _ => Format::Yaml,
    });
    match &args.output {
        Place::File(path) => check_writable(path)?,
        Place::ConfigMap(_) if format != Format::Table => {}
        Place::ConfigMap(_) => return Err(Failure::bad_input("a ConfigMap takes yaml or json")),
        Place::Url(_) => {
            return Err(Failure::bad_input("-o takes a file, - or cm://NAMESPACE/NAME"));
        }
    }
    let cluster = LazyCluster::new(globals);
    let snapshot = match args.local {
        true => Some(take::from_this_machine().await),
        false => take::from_cluster(globals, &args.pods, None, cluster.connect().await?).await?,
    };
    let Some(snapshot) = snapshot else { return Ok(exit::INTERRUPTED.into()) };

    let document = render(&snapshot, format)?;
    if let Place::ConfigMap(config_map) = &args.output {
        let key = if format == Format::Json { "snapshot.json" } else { "snapshot.yaml" };
        config_map.write(cluster.connect().await?, key, &document).await?;
    } else if let Place::File(path) = &args.output {
        write_atomically(path, |out| out.write_all(document.as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn render(snapshot: &Snapshot, format: Format) -> anyhow::Result<String> {
    Ok(match format {
        Format::Yaml => yaml::to_string(snapshot)?,
        Format::Json => serde_json::to_string_pretty(snapshot)? + "\n",
        Format::Table => {
            let width = snapshot.values().map(|(path, _)| path.len()).max().unwrap_or(0);
            let rows = snapshot.values().map(|(path, value)| {
                let row = format!("{path:width$}  {value}").replace('\n', " ");
                format!("{}\n", text::plain(row.trim_end()))
            });
            rows.collect()
        }
    })
}
