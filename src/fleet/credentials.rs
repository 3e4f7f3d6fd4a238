//! `shoal fleet update`, `renew` and `answer`: the commands that write parcels.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use shoal_attest::folder::{Change, Firmware, Reissued, Selection};
use shoal_attest::{Error, files};

use super::{Names, batch_report, open, show_progress};
use crate::output::{Report, count};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("devices").required(true)))]
struct Common {
    fleet: PathBuf,
    #[command(flatten)]
    names: Names,
    /// Every active device that this can apply to
    #[arg(long, group = "devices")]
    all: bool,
    /// With --all, only this manufacturer's devices
    #[arg(long, value_name = "ID", conflicts_with_all = ["name", "inventory"])]
    manufacturer: Option<u32>,
    /// How many rounds each credential covers, from the current one [default: a year's, at most 65536]
    #[arg(long, value_name = "N")]
    rounds: Option<u64>,
    /// The folder for the parcels
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    #[command(flatten)]
    common: Common,
    #[arg(long, value_name = "N")]
    firmware_version: u32,
    /// The new image, with as many paths as the devices measure. May be repeated
    #[arg(long, value_name = "PATH", required_unless_present = "pcrs")]
    measure: Vec<PathBuf>,
    /// The new PCR values, for devices with a TPM
    #[arg(long, value_name = "FILE", conflicts_with = "measure")]
    pcrs: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RenewArgs {
    #[command(flatten)]
    common: Common,
    /// Only credentials that end this soon, or are under an earlier key of the manufacturer
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    within: Option<Duration>,
    /// Leave out firmware below this version [default: the policy's minimum]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    from_version: u32,
}

#[derive(clap::Args)]
pub struct AnswerArgs {
    fleet: PathBuf,
    /// Files from `shoal device request`, or folders of *.request files
    #[arg(required = true, value_name = "REQUEST")]
    requests: Vec<PathBuf>,
    /// The folder for the parcels
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn update(args: UpdateArgs) -> Result<Report> {
    let firmware = args.pcrs.map_or(Firmware::Image(args.measure), Firmware::Pcrs);
    reissue(args.common, &Change::Update { firmware_version: args.firmware_version, firmware })
}

pub fn renew(args: RenewArgs) -> Result<Report> {
    reissue(args.common, &Change::Renewal { from_version: args.from_version, within: args.within })
}

pub fn answer(args: AnswerArgs) -> Result<Report> {
    let requests = files::expand(&args.requests, "request")?;
    if requests.is_empty() {
        return Err(Error::usage("there is no *.request file to answer").into());
    }
    Ok(report(open(&args.fleet)?.answer(&requests, &args.out, &show_progress())?, &args.out))
}

fn reissue(args: Common, change: &Change) -> Result<Report> {
    let selection = if args.all {
        Selection::All { manufacturer: args.manufacturer }
    } else {
        Selection::Named(args.names.read()?)
    };
    Ok(report(open(&args.fleet)?.reissue(&selection, change, args.rounds, &args.out, &show_progress())?, &args.out))
}

fn report(outcomes: Vec<Reissued>, out: &Path) -> Report {
    let (mut devices, mut parcels, mut failures) = (0, Vec::new(), Vec::new());
    for Reissued { name, parcels: outcome } in outcomes {
        match outcome {
            Ok(paths) => {
                devices += 1;
                parcels.extend(paths.iter().map(|path| json!({ "name": name, "file": path.display().to_string() })));
            }
            Err(cause) => failures.push(format!("{name:?}: {cause}")),
        }
    }
    let mut summary =
        format!("Wrote {} for {} in {}.", count(parcels.len(), "parcel"), count(devices, "device"), out.display());
    if devices > 0 {
        summary += "\nDeliver them with `shoal fleet publish --parcels`, or with `shoal device install`.";
    }
    batch_report(summary, failures).with(json!({ "devices": devices, "parcels": parcels }))
}
