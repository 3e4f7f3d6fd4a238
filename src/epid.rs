//! `shoal epid`: the issuer's and the member's side.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use shoal_attest::Error;
use shoal_attest::files::{self, Access, NewFolder};
use shoal_epid::{
    CaKey, Form, Group, GroupId, GroupRl, HashAlgorithm, Issuer, Member, Presignature, PrivRl, Pseudonym, SigRl,
    VerifierRl, limits,
};
use zeroize::Zeroizing;

use crate::output::{Report, write_new};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a CA: ca.bin, an empty GroupRL, and the secret ca.key
    NewCa { folder: PathBuf },
    /// Make a group: group.bin, empty lists, a copy of ca.bin, and the secret issuer.key
    NewGroup {
        folder: PathBuf,
        #[arg(long, value_name = "FILE")]
        ca_key: PathBuf,
        /// sha256, sha384, sha512 or sha512-256
        #[arg(long, default_value = "sha256")]
        hash: HashAlgorithm,
        /// The group id in hex, which also names its hash [default: random]
        #[arg(long, conflicts_with = "hash")]
        id: Option<GroupId>,
    },
    /// Issuer: make the nonce that starts a join
    Nonce {
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Member: answer the nonce with a join request
    Request {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        nonce: PathBuf,
        /// Ask for a key of the split form
        #[arg(long)]
        split: bool,
        /// Where to keep the join secret
        #[arg(long, value_name = "FILE")]
        secret: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Issuer: check a join request, write its credential, and delete the nonce
    Admit {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        issuer_key: PathBuf,
        #[arg(long, value_name = "FILE")]
        nonce: PathBuf,
        #[arg(long, value_name = "FILE")]
        request: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Member: combine the credential and the join secret into a member key
    Join {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        secret: PathBuf,
        #[arg(long, value_name = "FILE")]
        credential: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Issuer: make a compressed member key without a join, and so know its secret
    IssueKey {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        issuer_key: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Member: do most of one signature's work ahead of its message
    Precompute {
        #[command(flatten)]
        signer: SignerArgs,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Member: sign a message
    Sign {
        #[command(flatten)]
        signer: SignerArgs,
        #[arg(long, value_name = "FILE")]
        message: PathBuf,
        /// The verifier's current list of revoked signatures
        #[arg(long, value_name = "FILE")]
        sigrl: Option<PathBuf>,
        /// Spend this file from `precompute`, which is deleted
        #[arg(long, value_name = "FILE")]
        presignature: Option<PathBuf>,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Say whether two signatures carry one pseudonym; verify both first, as this verifies neither
    Link { first: PathBuf, second: PathBuf },
    /// Add an entry to a revocation list
    #[command(subcommand)]
    Revoke(Revoke),
}

#[derive(clap::Subcommand)]
pub enum Revoke {
    /// Publish a leaked member key on the PrivRL
    Key {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        ca_key: PathBuf,
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        #[command(flatten)]
        list: ListArgs,
    },
    /// Put the maker of a signature on the SigRL
    Signature {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        ca_key: PathBuf,
        #[arg(long, value_name = "FILE")]
        signature: PathBuf,
        #[command(flatten)]
        list: ListArgs,
    },
    /// Put a whole group on the GroupRL
    Group {
        #[arg(long, value_name = "FILE")]
        ca_key: PathBuf,
        /// The group id in hex
        #[arg(long)]
        id: GroupId,
        #[command(flatten)]
        list: ListArgs,
    },
    /// Put a signature's pseudonym on a verifier's own VerifierRL
    Pseudonym {
        #[command(flatten)]
        group: GroupArgs,
        #[arg(long, value_name = "FILE")]
        basename: PathBuf,
        #[arg(long, value_name = "FILE")]
        signature: PathBuf,
        #[command(flatten)]
        list: ListArgs,
    },
}

#[derive(clap::Args)]
pub struct GroupArgs {
    /// The group's public key
    #[arg(long, value_name = "FILE")]
    group: PathBuf,
    /// The CA's certificate
    #[arg(long, value_name = "FILE")]
    ca: PathBuf,
    /// Override the hash that the group's id names
    #[arg(long)]
    hash: Option<HashAlgorithm>,
}

#[derive(clap::Args)]
pub struct SignerArgs {
    #[command(flatten)]
    group: GroupArgs,
    /// The member key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Sign linkably under this basename [default: a random base]
    #[arg(long, value_name = "FILE")]
    basename: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The list, which is updated in place
    #[arg(long, value_name = "FILE")]
    list: PathBuf,
    /// Start the list, which must not exist yet
    #[arg(long)]
    new: bool,
}

pub fn run(command: Command) -> Result<Report> {
    let rng = &mut rand::rng();
    match command {
        Command::NewCa { folder } => {
            let key = CaKey::generate(rng);
            let public =
                [("ca.bin", key.certificate_file()), ("grouprl.bin", GroupRl::new(&key.certificate()).sign(&key)?)];
            write_folder(&folder, ("ca.key", &key.to_file()), &public)
        }
        Command::NewGroup { folder, ca_key, hash, id } => {
            let (key, id) = (CaKey::read(&read(&ca_key)?)?, id.unwrap_or_else(|| GroupId::random(hash, rng)));
            let (created, ca) = (shoal_epid::create_group(&key, id, rng)?, key.certificate_file());
            let group = Group::read(&ca, &created.group, None)?;
            let public = [
                ("group.bin", created.group),
                ("ca.bin", ca),
                ("privrl.bin", PrivRl::new(&group).sign(&key)?),
                ("sigrl.bin", SigRl::new(&group).sign(&key)?),
            ];
            let report = write_folder(&folder, ("issuer.key", &created.issuer_key), &public)?;
            Ok(report.and_line(format!("The group id is {id}.")).with(json!({ "group": id.to_string() })))
        }
        Command::Nonce { out } => write_new(&out, &shoal_epid::join_nonce(rng), Access::Everyone),
        Command::Request { group, nonce, split, secret, out } => {
            let form = if split { Form::Split } else { Form::Ordinary };
            let join = shoal_epid::request_join(&group.read()?, form, &read(&nonce)?, rng)?;
            write_new(&secret, &join.secret, Access::Owner)?;
            // A secret whose request was never written is of no use, and would block the next attempt.
            write_new(&out, &join.request, Access::Everyone).inspect_err(|_| drop(fs::remove_file(&secret)))
        }
        Command::Admit { group, issuer_key, nonce, request, out } => {
            let issuer = Issuer::read(&group.read()?, &read(&issuer_key)?)?;
            let credential = issuer.admit(&read(&nonce)?, &read(&request)?, rng)?;
            let report = write_new(&out, &credential, Access::Owner)?;
            fs::remove_file(&nonce).map_err(Error::io(&nonce))?;
            Ok(report)
        }
        Command::Join { group, secret, credential, out } => {
            let key = shoal_epid::complete_join(&group.read()?, &read(&secret)?, &read(&credential)?)?;
            write_new(&out, &key, Access::Owner)
        }
        Command::IssueKey { group, issuer_key, out } => {
            let issuer = Issuer::read(&group.read()?, &read(&issuer_key)?)?;
            write_new(&out, &issuer.issue_compressed_key(rng), Access::Owner)
        }
        Command::Precompute { signer, out } => {
            let (member, basename) = signer.read()?;
            write_new(&out, &member.precompute(basename.as_deref(), rng)?.into_file(), Access::Owner)
        }
        Command::Sign { signer, message, sigrl, presignature, out } => {
            let ((member, basename), message) = (signer.read()?, read(&message)?);
            let sig_rl = sigrl.map(|path| anyhow::Ok(SigRl::read(member.group(), &read(&path)?)?)).transpose()?;
            let (basename, sig_rl) = (basename.as_deref(), sig_rl.as_ref());
            let signature = match presignature {
                None => member.sign(&message, basename, sig_rl, rng)?,
                Some(path) => {
                    spend(&path, |stored| Ok(member.sign_precomputed(stored, &message, basename, sig_rl, rng)?))?
                }
            };
            write_new(&out, &signature, Access::Everyone)
        }
        Command::Link { first, second } => {
            let linked = shoal_epid::linked(&read(&first)?, &read(&second)?)?;
            let text = format!("{}; neither signature was verified", if linked { "linked" } else { "not linked" });
            Ok(Report::new(text, json!({ "linked": linked })))
        }
        Command::Revoke(command) => revoke(command),
    }
}

/// Two signatures from one presignature reveal the member key, so its file is gone for good before one is returned.
fn spend(path: &Path, sign: impl FnOnce(Presignature) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    use std::os::unix::fs::MetadataExt;

    let path = &path.canonicalize().map_err(Error::io(path))?;
    let folder = files::lock(files::parent(path))?;
    if fs::metadata(path).map_err(Error::io(path))?.nlink() > 1 {
        return Err(
            Error::usage(format!("{} has another hard link, so it could be spent twice", path.display())).into()
        );
    }
    let signature = sign(Presignature::read(&read(path)?)?)?;
    fs::remove_file(path).and_then(|()| folder.sync_all()).map_err(Error::io(path))?;
    Ok(signature)
}

fn revoke(command: Revoke) -> Result<Report> {
    match command {
        Revoke::Key { group, ca_key, key, list } => list.update(|file| {
            let group = group.read()?;
            let mut list = file.map_or_else(|| Ok(PrivRl::new(&group)), |file| PrivRl::read(&group, file))?;
            let added = list.revoke(&Member::read(&group, &read(&key)?)?)?;
            Ok((list.sign(&CaKey::read(&read(&ca_key)?)?)?, list.version(), added))
        }),
        Revoke::Signature { group, ca_key, signature, list } => list.update(|file| {
            let group = group.read()?;
            let mut list = file.map_or_else(|| Ok(SigRl::new(&group)), |file| SigRl::read(&group, file))?;
            let added = list.revoke(&Pseudonym::of(&read(&signature)?)?)?;
            Ok((list.sign(&CaKey::read(&read(&ca_key)?)?)?, list.version(), added))
        }),
        Revoke::Group { ca_key, id, list } => list.update(|file| {
            let key = CaKey::read(&read(&ca_key)?)?;
            let ca = key.certificate();
            let mut list = file.map_or_else(|| Ok(GroupRl::new(&ca)), |file| GroupRl::read(&ca, file))?;
            let added = list.revoke(id)?;
            Ok((list.sign(&key)?, list.version(), added))
        }),
        Revoke::Pseudonym { group, basename, signature, list } => list.update(|file| {
            let (group, basename) = (group.read()?, read(&basename)?);
            let mut list =
                file.map_or_else(|| VerifierRl::new(&group, &basename), |file| VerifierRl::read(&group, file))?;
            let added = list.revoke(&Pseudonym::of(&read(&signature)?)?)?;
            Ok((list.to_file(), list.version(), added))
        }),
    }
}

impl ListArgs {
    /// `change` gives the new file, its version, and whether the entry is new.
    fn update(&self, change: impl FnOnce(Option<&[u8]>) -> Result<(Vec<u8>, u32, bool)>) -> Result<Report> {
        // Replacing a link would leave the list that verifiers read as it was.
        let path =
            if self.new { self.list.clone() } else { self.list.canonicalize().map_err(Error::io(&self.list))? };
        let _turn = files::lock(files::parent(&path))?;
        let old = (!self.new).then(|| files::read(&path, limits::MAX_FILE_BYTES)).transpose()?;
        let (file, version, added) = change(old.as_deref())?;
        if self.new {
            write_new(&path, &file, Access::Everyone)?;
        } else if added {
            files::replace(&path, &file, Access::Everyone)?;
        }
        let outcome = if added { "Revoked" } else { "Already revoked" };
        let text = format!("{outcome}: {} is at version {version}.", self.list.display());
        Ok(Report::new(text, json!({ "list": self.list.display().to_string(), "version": version, "added": added })))
    }
}

impl GroupArgs {
    fn read(&self) -> Result<Group> {
        Ok(Group::read(&read(&self.ca)?, &read(&self.group)?, self.hash)?)
    }
}

impl SignerArgs {
    fn read(&self) -> Result<(Member, Option<Vec<u8>>)> {
        let basename = self.basename.as_ref().map(|path| files::read(path, limits::MAX_BASENAME_BYTES)).transpose()?;
        Ok((Member::read(&self.group.read()?, &read(&self.key)?)?, basename))
    }
}

/// Any of these files may be a secret.
fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    Ok(Zeroizing::new(files::read(path, limits::MAX_FILE_BYTES)?))
}

fn write_folder(folder: &Path, secret: (&str, &[u8]), public: &[(&str, Vec<u8>)]) -> Result<Report> {
    let staged = NewFolder::begin(folder)?;
    files::create(&staged.path().join(secret.0), secret.1, Access::Owner)?;
    for (name, file) in public {
        files::create(&staged.path().join(name), file, Access::Everyone)?;
    }
    staged.commit()?;
    let names: Vec<_> = public.iter().map(|(name, _)| *name).collect();
    let text = format!("Wrote {}: {}, and the secret {}.", folder.display(), names.join(", "), secret.0);
    Ok(Report::new(text, json!({ "folder": folder.display().to_string() })))
}
