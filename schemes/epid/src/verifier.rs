//! A group and its lists, prepared once and asked many times.
//!
//! The checks run in the SDK's order and the first failure decides, so both give one verdict for one input.

use crate::error::{Error, ErrorKind};
use crate::group::{Form, Group};
use crate::hash::HashAlgorithm;
use crate::lists::{GroupRl, PrivRl, SigRl, VerifierRl};
use crate::math::G1;
use crate::signature::{Pseudonym, Signature};
use crate::{limits, revocation};

/// The contents of a verifier's files. A list that is left out is not checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct VerifierFiles<'a> {
    pub ca: &'a [u8],
    pub group: &'a [u8],
    /// Overrides the hash that the group's id names.
    pub hash: Option<HashAlgorithm>,
    pub priv_rl: Option<&'a [u8]>,
    pub sig_rl: Option<&'a [u8]>,
    pub group_rl: Option<&'a [u8]>,
    pub verifier_rl: Option<&'a [u8]>,
}

/// A signature that passed every check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    pub form: Form,
    pub pseudonym: Pseudonym,
}

/// Immutable, and so shared freely between threads.
#[derive(Clone, Debug)]
pub struct Verifier {
    group: Group,
    priv_rl: Option<PrivRl>,
    sig_rl: Option<SigRl>,
    group_rl: Option<GroupRl>,
    verifier_rl: Option<VerifierRl>,
}

impl Verifier {
    /// An error's [`Error::verdict`] is the verdict on any signature under these files.
    pub fn new(files: &VerifierFiles) -> Result<Self, Error> {
        let group = Group::read(files.ca, files.group, files.hash)?;
        Ok(Self {
            priv_rl: files.priv_rl.map(|file| PrivRl::read(&group, file)).transpose()?,
            sig_rl: files.sig_rl.map(|file| SigRl::read(&group, file)).transpose()?,
            group_rl: files.group_rl.map(|file| GroupRl::read(group.ca(), file)).transpose()?,
            verifier_rl: files.verifier_rl.map(|file| VerifierRl::read(&group, file)).transpose()?,
            group,
        })
    }

    /// Prepares this verifier's successor, unless that would lower a list's version or drop a list.
    ///
    /// Versions start afresh with what they count for: another group key, for the GroupRL another CA, and for the
    /// VerifierRL also another basename.
    pub fn reload(&self, files: &VerifierFiles) -> Result<Self, Error> {
        let next = Self::new(files)?;
        let both = [self, &next];
        if self.group.is_same_group(&next.group) {
            check_no_rollback("PrivRL", both.map(|verifier| verifier.priv_rl().map(PrivRl::version)))?;
            check_no_rollback("SigRL", both.map(|verifier| verifier.sig_rl().map(SigRl::version)))?;
            let lists = both.map(Self::verifier_rl);
            if !matches!(lists, [Some(loaded), Some(offered)] if loaded.base() != offered.base()) {
                check_no_rollback("VerifierRL", lists.map(|list| list.map(VerifierRl::version)))?;
            }
        }
        if self.group.ca() == next.group.ca() {
            check_no_rollback("GroupRL", both.map(|verifier| verifier.group_rl().map(GroupRl::version)))?;
        }
        Ok(next)
    }

    /// With no basename, a signature under any base passes. An empty basename is still a basename.
    pub fn verify(&self, signature: &[u8], message: &[u8], basename: Option<&[u8]>) -> Result<Verified, Error> {
        limits::check_message(message, self.sig_rl().map_or(0, SigRl::len))?;
        let named_base = self.named_base(basename)?;
        let signature = Signature::read(signature)?;
        let pseudonym = signature.check_membership(&self.group, message, named_base)?;

        let id = self.group.id();
        if self.group_rl().is_some_and(|list| list.entries().contains(&id.0)) {
            return Err(ErrorKind::RevokedGroup.at("GroupRL", format!("lists group {id}")));
        }
        if let Some(list) = self.priv_rl() {
            revocation::check_priv_rl(&pseudonym, list)?;
        }
        if let Some(list) = self.sig_rl() {
            revocation::check_sig_rl(&self.group, &signature, &pseudonym, list, message)?;
        }
        let [_, tag] = &pseudonym.encoded;
        if self.verifier_rl().is_some_and(|list| list.entries().contains(tag)) {
            return Err(ErrorKind::RevokedVerifier.at("VerifierRL", "lists the signer's pseudonym"));
        }
        Ok(Verified { form: signature.form, pseudonym })
    }

    /// Whether [`Self::verify`] takes this basename, so that a service can check its settings when it starts.
    pub fn check_basename(&self, basename: Option<&[u8]>) -> Result<(), Error> {
        self.named_base(basename).map(drop)
    }

    fn named_base(&self, basename: Option<&[u8]>) -> Result<Option<G1>, Error> {
        let base = basename.map(|basename| self.group.named_base(basename)).transpose()?;
        self.verifier_rl().map_or(Ok(()), |list| list.check_base(base))?;
        Ok(base)
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn priv_rl(&self) -> Option<&PrivRl> {
        self.priv_rl.as_ref()
    }

    pub fn sig_rl(&self) -> Option<&SigRl> {
        self.sig_rl.as_ref()
    }

    pub fn group_rl(&self) -> Option<&GroupRl> {
        self.group_rl.as_ref()
    }

    pub fn verifier_rl(&self) -> Option<&VerifierRl> {
        self.verifier_rl.as_ref()
    }
}

fn check_no_rollback(list: &str, versions: [Option<u32>; 2]) -> Result<(), Error> {
    let cause = match versions {
        [Some(loaded), Some(offered)] if offered < loaded => {
            format!("version {offered} cannot replace version {loaded}")
        }
        [Some(loaded), None] => format!("is missing, and version {loaded} is loaded; only a restart drops a list"),
        _ => return Ok(()),
    };
    Err(ErrorKind::Rollback.at(list, cause))
}
