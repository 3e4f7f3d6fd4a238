//! A folder in which commands run, with the files of each scheme and a verifier that has no fleet.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ark_bn254::{Bn254, Fr, G1Affine, G2Affine};
use ark_ec::{AffineRepr, CurveGroup};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use shoal_groth16::Format;
use shoal_groth16::export::{Key, Proof};
use shoal_node::config::Kind;
use shoal_node::local::Daemon;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{EpidEvidence, Groth16Evidence};
use shoal_verifier::client::Connection;

use crate::common::{Answer, SHOAL, shoal};

pub const GROUP: &str = "--group group/group.bin --ca group/ca.bin";
pub const SIGNED: &str = "--message message --signature signature";
pub const EPID_ANCHOR: &str = "[epid.chips]\ngroup = 'group/group.bin'\nca = 'group/ca.bin'\n";
pub const GROTH16_ANCHOR: &str = "[groth16.meter]\nkey = 'key.json'\nnonce-input = 0\n";

pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a CA, a group, the key `member`, and its `signature` of `message`.
    pub fn with_epid() -> Self {
        let desk = Self::new();
        desk.ok("epid new-ca ca");
        desk.ok("epid new-group group --ca-key ca/ca.key");
        desk.ok(&format!("epid issue-key {GROUP} --issuer-key group/issuer.key --out member"));
        desk.write("message", "hello");
        desk.sign("member", "", "signature");
        desk
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn is_owner_only(&self, name: &str) -> bool {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777 == 0o600
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Answer {
        shoal(self.folder(), line)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Value {
        self.run(line).ok()
    }

    #[track_caller]
    pub fn query(&self, line: &str) -> Answer {
        self.run(&format!("query --config verifier.toml {line}"))
    }

    #[track_caller]
    pub fn sign(&self, key: &str, flags: &str, out: &str) {
        self.ok(&format!("epid sign {GROUP} --key {key} --message message {flags} --out {out}"));
    }

    pub fn signed(&self) -> Evidence {
        Evidence::Epid(EpidEvidence { signature: self.read("signature"), message: self.read("message") })
    }

    pub fn configure(&self, settings: &str) {
        self.write("verifier.toml", format!("format = 1\nschemes-only = true\n{settings}"));
    }

    pub fn serve(&self, settings: &str) -> Daemon {
        self.configure(settings);
        Daemon::start(Path::new(SHOAL), Kind::Verifier, self.folder()).unwrap()
    }
}

pub async fn connect(daemon: &Daemon) -> Connection {
    Connection::open(&daemon.addresses.rpc.to_string(), None).await.unwrap()
}

pub fn send(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

/// The secrets of a Groth16 setup with one public input, with which a test can prove any value of it.
pub struct Trapdoor([Fr; 6]);

impl Trapdoor {
    pub fn new(seed: u64) -> Self {
        Self([2, 3, 5, 7, 11, 13].map(|number| Fr::from(100 * seed + number)))
    }

    pub fn key(&self) -> Vec<u8> {
        let [alpha, beta, gamma, delta, constant, input] = self.0;
        let input_points = vec![first(constant), first(input)];
        Key::<Bn254> {
            alpha: first(alpha),
            beta: second(beta),
            gamma: second(gamma),
            delta: second(delta),
            input_points,
        }
        .to_bytes(Format::Snarkjs)
    }

    pub fn files(&self, decimal: &str) -> Groth16Evidence {
        let [alpha, beta, gamma, delta, constant, input] = self.0;
        let (value, a, b) = (decimal.parse::<Fr>().unwrap(), Fr::from(17), Fr::from(19));
        let c = (a * b - alpha * beta - (constant + input * value) * gamma) / delta;
        let proof = Proof::<Bn254> { a: first(a), b: second(b), c: first(c), inputs: vec![value] };
        Groth16Evidence { proof: proof.to_bytes(Format::Snarkjs), public: Some(proof.public_json()) }
    }

    pub fn prove(&self, decimal: &str) -> Evidence {
        Evidence::Groth16(self.files(decimal))
    }

    /// Writes `proof` and `public` into a folder.
    pub fn write(&self, desk: &Desk, folder: &str, decimal: &str) {
        let Groth16Evidence { proof, public } = self.files(decimal);
        desk.write(&format!("{folder}/proof"), proof);
        desk.write(&format!("{folder}/public"), public.unwrap());
    }
}

fn first(scalar: Fr) -> G1Affine {
    (G1Affine::generator() * scalar).into_affine()
}

fn second(scalar: Fr) -> G2Affine {
    (G2Affine::generator() * scalar).into_affine()
}
