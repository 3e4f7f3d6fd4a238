//! Other tools' proofs and signatures, as their batches, inputs, lists and documents grow.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use shoal_node::config::Kind;
use shoal_node::local::Daemon;
use shoal_proto::verifier::v1::anchor::Scheme;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{Anchor, Finding, Item, Verdict};
use shoal_verifier::client::Connection;
use shoal_verifier::schemes::Prepared;

use super::{RUNS, Times, command_millis, compare, median_millis};
use crate::command::Shoal;
use crate::table::Table;
use crate::{epid, groth16, reflow};

/// Valid evidence under one anchor.
pub struct Sample {
    pub anchor: Scheme,
    pub items: Vec<Evidence>,
}

type Make = fn(usize) -> Result<Sample>;

const JOBS: [(&str, Make); 8] = [
    ("Groth16, 50 to 500 proofs", |factor| Ok(groth16::sample(2, 50 * factor))),
    ("Groth16, 30 to 300 inputs", |factor| Ok(groth16::sample(30 * factor, 1))),
    ("EPID, 50 to 500 signatures", |factor| epid::sample(0, 0, 50 * factor)),
    ("EPID, SigRL of 150 to 1,500", |factor| epid::sample(150 * factor, 0, 1)),
    ("EPID, PrivRL of 1,200 to 12,000", |factor| epid::sample(0, 1200 * factor, 1)),
    ("Reflow, 50 to 500 seals", |factor| reflow::sample(3, 3, 50 * factor)),
    ("Reflow, 200 to 2,000 signers", |factor| reflow::sample(200 * factor, 3, 1)),
    ("Reflow, 2,000 to 20,000 fields", |factor| reflow::sample(3, 2000 * factor, 1)),
];

pub async fn run(shoal: &Shoal, table: &mut Table) -> Result<()> {
    for (job, make) in JOBS {
        compare(table, job, async |factor| measure(shoal, make(factor)?).await).await?;
    }
    Ok(())
}

async fn measure(shoal: &Shoal, sample: Sample) -> Result<Times> {
    let folder = tempfile::tempdir()?;
    let line = sample.write(folder.path())?;
    let all_valid = |findings: Vec<Finding>| {
        let valid = findings.iter().filter(|finding| finding.verdict() == Verdict::Valid).count();
        ensure!(valid == sample.items.len(), "the sample is refused: {:?}", findings.first());
        Ok(())
    };
    let prepared = Prepared::new(Anchor { scheme: Some(sample.anchor.clone()) })?;
    let evidence: Vec<_> = sample.items.iter().collect();
    let library = median_millis(RUNS, async || all_valid(prepared.verify(&evidence, &|| false))).await?;

    let daemon = Daemon::start(&shoal.0, Kind::Verifier, folder.path())?;
    let connection = Connection::open(&daemon.addresses.rpc.to_string(), None).await?;
    let item = |evidence: &Evidence| Item { anchor: "sample".to_owned(), evidence: Some(evidence.clone()) };
    let call = async || all_valid(connection.verify_batch(sample.items.iter().map(item).collect(), None).await?);
    let rpc = median_millis(RUNS, call).await?;
    Ok(vec![("library", library), ("RPC", rpc), ("command", command_millis(shoal, folder.path(), RUNS, &line)?)])
}

impl Sample {
    /// Writes each file under its flag's name, and a verifier's config. Returns the command that verifies them.
    fn write(&self, root: &Path) -> Result<String> {
        let (scheme, anchor_files) = match &self.anchor {
            Scheme::Groth16(anchor) => ("groth16", vec![("key", Some(&anchor.key))]),
            Scheme::Epid(anchor) => {
                let lists = [("sigrl", anchor.sigrl.as_ref()), ("privrl", anchor.privrl.as_ref())];
                ("epid", [[("group", Some(&anchor.group)), ("ca", Some(&anchor.ca))], lists].concat())
            }
            Scheme::Reflow(anchor) => {
                ("reflow", vec![("issuer", anchor.issuers.first()), ("seal-key", anchor.seal_key.as_ref())])
            }
        };
        let mut names = write_files(root, anchor_files)?;
        let key = |name: &&str| {
            if *name == "issuer" { "issuers = ['issuer']\n".into() } else { format!("{name} = '{name}'\n") }
        };
        let keys: String = names.iter().map(key).collect();
        let config = format!("format = 1\nschemes-only = true\nrpc.listen = '127.0.0.1:0'\n[{scheme}.sample]\n{keys}");
        fs::write(root.join(Kind::Verifier.config_file()), config)?;

        let mut item_names = Vec::new();
        for (index, item) in self.items.iter().enumerate() {
            let files = match item {
                Evidence::Groth16(item) => [("proof", Some(&item.proof)), ("public", item.public.as_ref())],
                Evidence::Epid(item) => [("signature", Some(&item.signature)), ("message", Some(&item.message))],
                Evidence::Reflow(item) => [("seal", item.seal.as_ref()), ("document", item.documents.first())],
            };
            item_names = write_files(&root.join(index.to_string()), files.into())?;
        }
        names.extend(item_names);
        let flags: String = names.iter().map(|name| format!(" --{name} {name}")).collect();
        let folders: String = (0..self.items.len()).map(|index| format!(" {index}")).collect();
        Ok(format!("verify {scheme}{flags} --each{folders}"))
    }
}

fn write_files<'a>(folder: &Path, files: Vec<(&'a str, Option<&Vec<u8>>)>) -> Result<Vec<&'a str>> {
    fs::create_dir_all(folder)?;
    let given = files.into_iter().filter_map(|(name, bytes)| Some((name, bytes?)));
    given.map(|(name, bytes)| Ok(fs::write(folder.join(name), bytes).map(|()| name)?)).collect()
}
