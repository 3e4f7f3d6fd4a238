//! Reads the latest round over mutual TLS, and then answers a challenge as an EPID member.
//!
//! `cargo run --example client -- HOST:PORT TLS_FOLDER ANCHOR GROUP_FOLDER MEMBER_KEY`

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, bail};
use shoal_epid::{Group, Member, SigRl};
use shoal_verifier::client::rpc::EpidEvidence;
use shoal_verifier::client::rpc::item::Evidence;
use shoal_verifier::client::{Connection, Credentials};
use tonic::Code;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [server, tls, anchor, group, key] = arguments.as_slice() else {
        bail!("give HOST:PORT TLS_FOLDER ANCHOR GROUP_FOLDER MEMBER_KEY");
    };
    println!("{}", run(server, tls.as_ref(), anchor, group.as_ref(), key.as_ref()).await?);
    Ok(())
}

pub async fn run(server: &str, tls: &Path, anchor: &str, group: &Path, key: &Path) -> Result<String> {
    let identity = Some((tls.join("client.pem"), tls.join("client.key")));
    let connection = Connection::open(server, Some(&Credentials { ca: tls.join("ca.pem"), identity })).await?;
    let latest = match connection.latest(0).await? {
        Some(appraisal) => format!("{:?}: {}", appraisal.verdict(), appraisal.reason),
        None => "no round has a result yet".to_owned(),
    };

    let group = Group::read(&fs::read(group.join("ca.bin"))?, &fs::read(group.join("group.bin"))?, None)?;
    let member = Member::read(&group, &fs::read(key)?)?;
    let sig_rl = match connection.sig_rl(anchor).await {
        Ok(list) => Some(SigRl::read(&group, &list.file)?),
        Err(status) if status.code() == Code::NotFound => None,
        Err(status) => return Err(status.into()),
    };
    let open = connection.challenge().await?;
    let message = [&open.challenge.nonce[..], b"a report"].concat();
    let signature = member.sign(&message, None, sig_rl.as_ref(), &mut rand::rng())?;
    let finding = open.answer(anchor, Evidence::Epid(EpidEvidence { signature, message })).await?;
    Ok(format!("{latest}\n{:?}: {}; fresh: {}", finding.verdict(), finding.reason, finding.fresh))
}
