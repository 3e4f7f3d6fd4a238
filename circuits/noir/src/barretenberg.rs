//! Requests to `bb msgpack run`. They go through a pipe, so that no witness is ever in a file.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use acir::SerializationFormat;
use acir::native_types::WitnessStack;
use rmpv::Value;
use shoal_attest::backend::Work;
use shoal_attest::{Error, Result};
use shoal_bn254::field::{self, Fr};
use shoal_bn254::poseidon::barretenberg_hash;
use zeroize::Zeroizing;

use crate::circuits::{Circuit, Solved, gunzip};

/// The name under which `bb` looks for its reference points.
pub const POINTS_FILE: &str = "bn254_g1.dat";

/// Far more than a proof and a key.
const MAX_REPLY_BYTES: u64 = 1 << 20;

/// A build of Barretenberg with its reference string. The product has one, and the tests of recursion another.
pub trait ProofSystem: Send + Sync {
    fn check(&self, work: Work) -> Result<()>;

    fn can_merge_under(&self, key: &Key) -> bool;

    fn prove(&self, circuit: &Circuit, key: &Key, solved: Solved) -> Result<Proof>;

    /// An error says nothing about the proof.
    fn verify(&self, key: &Key, public_inputs: &[Fr], proof: &Proof) -> Result<bool>;
}

pub type Key = Fields<115>;
pub type Proof = Fields<458>;

/// Field elements of 32 bytes each, big-endian.
#[derive(Clone, PartialEq, Eq)]
pub struct Fields<const COUNT: usize>(Vec<Fr>);

impl<const COUNT: usize> Fields<COUNT> {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.len() != 32 * COUNT {
            return Err(Error::malformed(format!(
                "a Noir proof or key has {} bytes in the place of {}",
                bytes.len(),
                32 * COUNT
            )));
        }
        let fields = bytes.as_chunks().0.iter().map(|word| field::decode(&reversed(*word))).collect::<Option<_>>();
        fields.map(Self).ok_or_else(|| Error::malformed("a number in a Noir proof or key is not reduced"))
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|&element| reversed(field::to_digest(element))).collect()
    }

    pub fn fields(&self) -> &[Fr] {
        &self.0
    }

    pub fn hash(&self) -> Fr {
        barretenberg_hash(&self.0)
    }
}

pub fn reversed(mut word: [u8; 32]) -> [u8; 32] {
    word.reverse();
    word
}

/// Framed commands, ready for the pipe.
pub struct Request(Zeroizing<Vec<u8>>);

impl Request {
    pub fn new<const N: usize>(name: &str, fields: [(&str, Value); N]) -> Self {
        let mut frame = Zeroizing::new(vec![0; 4]);
        let command = Value::Array(vec![Value::Array(vec![name.into(), map(fields)])]);
        rmpv::encode::write_value(&mut *frame, &command).expect("a vector takes any bytes");
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_le_bytes());
        Self(frame)
    }

    pub fn key(bytecode: Vec<u8>) -> Self {
        let circuit = map([("name", "".into()), ("bytecode", bytecode.into())]);
        Self::new("CircuitComputeVk", [("circuit", circuit), settings()])
    }

    pub fn prove(bytecode: Vec<u8>, key: &Key, solved: Solved) -> Self {
        let circuit =
            map([("name", "".into()), ("bytecode", bytecode.into()), ("verification_key", key.encode().into())]);
        let witness = WitnessStack::from(solved).serialize_with_format(SerializationFormat::MsgpackCompact);
        let witness = gunzip(&Zeroizing::new(witness.expect("a vector takes any bytes")));
        Self::new("CircuitProve", [("circuit", circuit), ("witness", witness.into()), settings()])
    }

    pub fn verify(key: &Key, public_inputs: &[Fr], proof: &Proof) -> Self {
        let words =
            |fields: &[Fr]| fields.iter().map(|&element| reversed(field::to_digest(element)).to_vec()).collect();
        let (public_inputs, proof) = (("public_inputs", words(public_inputs)), ("proof", words(proof.fields())));
        Self::new("CircuitVerify", [("verification_key", key.encode().into()), public_inputs, proof, settings()])
    }
}

/// UltraHonk with zero knowledge, and the transcript that a circuit can verify.
fn settings() -> (&'static str, Value) {
    let settings = [
        ("ipa_accumulation", false.into()),
        ("oracle_hash_type", "poseidon2".into()),
        ("disable_zk", false.into()),
        ("optimized_solidity_verifier", false.into()),
    ];
    ("settings", map(settings))
}

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

/// The fields of the last answer.
pub struct Reply(Value);

impl Reply {
    pub fn key(&self) -> Result<Key> {
        self.0["bytes"].as_slice().and_then(|bytes| Key::decode(bytes).ok()).ok_or_else(|| self.failure())
    }

    pub fn proof(&self) -> Result<Proof> {
        let words =
            self.0["proof"].as_array().and_then(|words| words.iter().map(Value::as_slice).collect::<Option<Vec<_>>>());
        words.and_then(|words| Proof::decode(&words.concat()).ok()).ok_or_else(|| self.failure())
    }

    /// `bb` reports some bad proofs as errors. Any other error, such as a lack of memory, is no fault of the proof.
    pub fn verdict(&self) -> Result<bool> {
        const FLAWS_OF_A_PROOF: [&str; 4] = ["not on the curve", "Non-canonical", "bad proof serde", "pairing points"];
        let is_flaw = |message: &str| FLAWS_OF_A_PROOF.iter().any(|flaw| message.contains(flaw));
        match self.0["verified"].as_bool() {
            Some(is_valid) => Ok(is_valid),
            None if self.0["message"].as_str().is_some_and(is_flaw) => Ok(false),
            None => Err(self.failure()),
        }
    }

    fn failure(&self) -> Error {
        let message = self.0["message"].as_str().unwrap_or("an answer of the wrong form");
        // A failed assertion quotes its values, and they could be the witness's.
        let words: Vec<_> =
            message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
        Error::Prover(format!("bb gave {:.300}", words.join(" ")))
    }
}

/// Runs one process for these requests. `place_points` makes the file of reference points, which must be long enough.
pub fn call(
    mut command: Command,
    place_points: impl FnOnce(&Path) -> io::Result<()>,
    requests: &[Request],
    timeout: Duration,
) -> Result<Reply> {
    let program = command.get_program().to_owned();
    let run = || {
        // `bb` locks a file beside the points, so each process gets a folder that it can write to.
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
        place_points(&folder.path().join(POINTS_FILE))?;
        // Its own variables could make it swap the witness to disk, and its log can quote requests.
        command.args(["msgpack", "run"]).env_clear().env("CRS_PATH", folder.path());
        command.env("HARDWARE_CONCURRENCY", rayon::current_num_threads().to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let output = exchange(command, requests, timeout)?;
        last_reply(&output, requests.len()).ok_or_else(|| io::Error::other("it gave no answer that can be read"))
    };
    run().map_err(Error::io(program.as_ref()))
}

fn exchange(mut command: Command, requests: &[Request], timeout: Duration) -> io::Result<Vec<u8>> {
    let mut child = command.spawn()?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    let (sender, receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        // If this fails, the exit status says why.
        scope.spawn(move || requests.iter().try_for_each(|request| stdin.write_all(&request.0)));
        scope.spawn(move || {
            let mut output = Vec::new();
            sender.send(stdout.take(MAX_REPLY_BYTES).read_to_end(&mut output).map(|_| output))
        });
        let Ok(output) = receiver.recv_timeout(timeout) else {
            child.kill()?;
            child.wait()?;
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("it gave no answer in {timeout:?}, and was stopped"),
            ));
        };
        match child.wait()? {
            status if status.success() => output,
            status => Err(io::Error::other(format!(
                "it failed with {status}; it needs glibc 2.34, and 2 GB of memory to merge"
            ))),
        }
    })
}

fn last_reply(mut output: &[u8], count: usize) -> Option<Reply> {
    let mut frame = &[][..];
    for _ in 0..count {
        let (length, rest) = output.split_first_chunk()?;
        (frame, output) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    }
    Some(Reply(rmpv::decode::read_value(&mut frame).ok()?[1].clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_a_hang_or_nonsense_is_no_verdict() {
        let (patient, hasty) = (Duration::from_secs(300), Duration::from_millis(100));
        let scripts = [
            ("kill -SEGV $$", patient, "SIGSEGV"),
            ("exit 3", patient, "exit status: 3"),
            ("echo nonsense", patient, "no answer that can be read"),
            ("exec /bin/sleep 300", hasty, "was stopped"),
        ];
        for (script, timeout, phrase) in scripts {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script]);
            // More than a pipe holds, so that the writer blocks too.
            let error = call(shell, |_| Ok(()), &[Request::key(vec![0; 1 << 20])], timeout).err().unwrap();
            assert!(matches!(error, Error::Io { .. }) && error.to_string().contains(phrase), "{error}");
        }
    }

    #[test]
    fn an_error_of_the_machine_is_no_verdict_and_quotes_no_value() {
        let error = Reply(map([("message", "std::bad_alloc at 0x1234".into())])).verdict().unwrap_err();
        assert_eq!(error.to_string(), "the prover failed: bb gave std::bad_alloc at");
    }
}
