//! Groth16 proofs under one key.

use shoal_groth16::{PublicInput, Submission, VerifyingKey};
use shoal_proto::verifier::v1::{Finding, Groth16Anchor, Groth16Details};

use super::{Details, Evidence, Nonce, abandoned, other_scheme, passed, strings};
use crate::{Refusal, Verdict};

/// Of all of a batch's proofs together. Two bytes in a file of inputs take a hundred in memory.
const MAX_BATCH_INPUTS: usize = 1 << 20;

/// Bounds the work between two looks at whether the caller still waits, to a few seconds if every proof is bad.
const INPUTS_PER_RUN: usize = 1 << 15;

pub struct Key {
    key: VerifyingKey,
    nonce_input: Option<usize>,
}

impl Key {
    pub fn new(files: &Groth16Anchor) -> Result<Self, Refusal> {
        let (key, nonce_input) = (VerifyingKey::from_bytes(&files.key)?, files.nonce_input.map(|index| index as usize));
        let count = key.input_count();
        if let Some(index) = nonce_input.filter(|&index| index >= count) {
            return Err(Refusal::malformed(format!("nonce-input: is {index}, and the key has {count} public inputs")));
        }
        Ok(Self { key, nonce_input })
    }

    pub fn verify(&self, items: &[&Evidence], is_abandoned: impl Fn() -> bool) -> Vec<Result<Finding, Refusal>> {
        let inputs = items.len() * self.key.input_count();
        if inputs > MAX_BATCH_INPUTS {
            let reason = format!("batch: has {inputs} public inputs in all; the limit is {MAX_BATCH_INPUTS}");
            return vec![Err(Refusal::malformed(reason)); items.len()];
        }
        let verify = |run: &[_]| if is_abandoned() { vec![Err(abandoned()); run.len()] } else { self.verify_run(run) };
        items.chunks(INPUTS_PER_RUN.div_ceil(self.key.input_count().max(1))).flat_map(verify).collect()
    }

    fn verify_run(&self, items: &[&Evidence]) -> Vec<Result<Finding, Refusal>> {
        let submissions: Vec<_> = items.iter().filter_map(|item| submission(item).ok()).collect();
        let mut verdicts = match self.key.verify_batch(&submissions) {
            Ok(verdicts) => verdicts.into_iter(),
            Err(error) => return vec![Err(error.into()); items.len()],
        };
        let finding = |item: &&Evidence| {
            submission(item)?;
            let details = Groth16Details {
                public_inputs: strings(&verdicts.next().expect("each submission has a verdict")?),
                curve: self.key.curve().to_string(),
                format: self.key.format().to_string(),
            };
            Ok(passed(Verdict::Valid, "the proof holds for this key and its public inputs", Details::Groth16(details)))
        };
        items.iter().map(finding).collect()
    }

    pub fn holds_nonce(&self, proved: &Groth16Details, nonce: &Nonce) -> Result<bool, Refusal> {
        let unset = || Refusal::malformed("anchor: has no nonce-input, so its proofs cannot answer a challenge");
        Ok(proved.public_inputs.get(self.nonce_input.ok_or_else(unset)?) == Some(&decimal(nonce)))
    }

    pub fn summary(&self) -> String {
        format!("{} key on {}; public inputs: {}", self.key.format(), self.key.curve(), self.key.input_count())
    }
}

pub fn decimal(nonce: &Nonce) -> String {
    PublicInput::from_be_bytes(nonce).expect("a nonce is under 32 bytes").to_string()
}

fn submission(item: &Evidence) -> Result<Submission<'_>, Refusal> {
    match item {
        Evidence::Groth16(files) => Ok(Submission { proof: &files.proof, public: files.public.as_deref() }),
        other => Err(other_scheme(other)),
    }
}
