//! One conformance test for every trusted component, and what is particular to the TPM, against swtpm.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use shoal_attest::Secret;
use shoal_attest::component::{self, Component, Server};
use shoal_attest::round::Challenge;
use shoal_tpm::TpmComponent;

use crate::common::{PATIENCE, SHOAL, available, eventually};
use crate::site::{Site, assert_fails};

const HMAC: [u8; 4] = 0x155u32.to_be_bytes();
const PASSWORD_SESSION: [u8; 4] = 0x4000_0009u32.to_be_bytes();

/// A process that ends with the test.
struct Running(Child);

impl Running {
    async fn listening_at(socket: &Path, command: &mut Command) -> Self {
        let running = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("the socket listens", async || Server::is_running(socket).then_some(())).await;
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Starts swtpm at the socket `name`, as a machine that has booted firmware 1 into PCR 4.
async fn boot(site: &Site, name: &str) -> Running {
    let (state, socket) = (site.path(&format!("{name}.state")), site.path(name));
    fs::create_dir_all(&state).unwrap();
    fs::remove_file(&socket).ok();
    let mut swtpm = Command::new("swtpm");
    swtpm.args(["socket", "--tpm2", "--flags", "not-need-init,startup-clear"]);
    swtpm
        .arg(format!("--tpmstate=dir={}", state.display()))
        .arg(format!("--server=type=unixio,path={}", socket.display()));
    let running = Running::listening_at(&socket, &mut swtpm).await;
    extend(&mut UnixStream::connect(socket).unwrap(), 4);
    running
}

fn has_swtpm() -> bool {
    available("swtpm", Command::new("swtpm").arg("--version").output().is_ok())
}

fn read_frame(stream: &mut UnixStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; 6];
    stream.read_exact(&mut frame).ok()?;
    frame.resize(u32::from_be_bytes(frame[2..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut frame[6..]).ok().map(|()| frame)
}

/// TPM2_PCR_Extend, written out so that it does not depend on the code under test.
fn extend(tpm: &mut UnixStream, pcr: u8) {
    let header = [0x80, 2, 0, 0, 0, 65, 0, 0, 1, 0x82, 0, 0, 0, pcr, 0, 0, 0, 9];
    tpm.write_all(&[&header[..], &PASSWORD_SESSION, &[0; 5], &[0, 0, 0, 1, 0, 0xb], &[7; 32]].concat()).unwrap();
    assert_eq!(read_frame(tpm).unwrap()[6..10], [0; 4]);
}

/// Enrols the device `a`, which will find the TPM at `path`.
fn enroll_with_tpm(site: &Site, path: &str) {
    let key = site.ok("device tpm-key --tpm tpm")["tpm_key"].as_str().unwrap().to_owned();
    site.ok("device pcrs --tpm tpm --out v1.toml");
    site.ok(&format!("fleet enroll fleet --name a --tpm-key {key} --pcrs v1.toml --tpm {path} --out a"));
    site.malformed(
        &format!("fleet enroll fleet --name twin --tpm-key {key} --pcrs v1.toml --out twin"),
        "counted twice",
    );
}

fn tpm_component(site: &Site) -> TpmComponent {
    TpmComponent::open(&site.path("a/component/tpm.toml")).unwrap()
}

/// The node's side of a socket.
struct Remote<'a>(&'a Path);

impl Component for Remote<'_> {
    fn respond(&mut self, challenge: &Challenge, firmware_version: u32) -> Result<Secret, String> {
        component::request(self.0, challenge, firmware_version, PATIENCE).map_err(|cause| cause.to_string())
    }
}

/// The component that `shoal COMMAND` runs for the device `a` keeps to the interface, gives the enrolled responses,
/// also after it was killed, and stops giving them once `tamper` has changed the measured state.
async fn conforms(site: &Site, command: &str, tamper: impl FnOnce()) {
    let socket = site.path("a/component.sock");
    let start = async || {
        Running::listening_at(&socket, Command::new(SHOAL).args(command.split(' ')).current_dir(site.root())).await
    };
    let first = start().await;
    site.ok("device check a/component.sock");
    let tags = [1, 2].map(|round| site.tag_with("a", round, &mut Remote(&socket)).unwrap());

    drop(first);
    assert_fails(site.tag_with("a", 1, &mut Remote(&socket)), "gave no response");
    let _second = start().await;
    assert_eq!(site.tag_with("a", 2, &mut Remote(&socket)).unwrap(), tags[1]);
    tamper();
    assert_fails(site.tag_with("a", 2, &mut Remote(&socket)), "approved");
}

#[tokio::test]
async fn the_software_component_conforms() {
    let site = Site::new();
    site.enroll("fleet", "a", "");
    conforms(&site, "component --config a/component/component.toml", || site.flash("a", "v2")).await;
}

#[tokio::test]
async fn the_tpm_component_conforms() {
    if !has_swtpm() {
        return;
    }
    let site = Site::new();
    let _tpm = boot(&site, "tpm").await;
    enroll_with_tpm(&site, "tpm");
    let tamper = || extend(&mut UnixStream::connect(site.path("tpm")).unwrap(), 7);
    conforms(&site, "component --config a/component/tpm.toml", tamper).await;
}

#[tokio::test]
async fn a_device_on_a_tpm_is_counted_until_a_policy_pcr_is_extended() {
    if !has_swtpm() {
        return;
    }
    let site = Site::new();
    let tpm = boot(&site, "tpm").await;
    enroll_with_tpm(&site, "tpm");
    assert!(!site.path("a/component/device.key").exists());
    let extend = |pcr| extend(&mut UnixStream::connect(site.path("tpm")).unwrap(), pcr);
    site.ok("fleet release fleet --out round");
    extend(10);
    site.ok("attest a --round round --out bundle");
    assert_eq!(site.ok("verify swarm bundle --fleet fleet/fleet.pub")["devices"], 1);
    assert_eq!(site.ok("fleet audit fleet bundle")["present"][0], "a");
    let tag = site.tag_with("a", 1, &mut tpm_component(&site)).unwrap();
    extend(4);
    site.invalid("attest a --round round --out never", "PCRs do not have the approved values");

    // That state is approved as firmware 2, which has a key of its own.
    site.ok("device pcrs --tpm tpm --out v2.toml");
    site.malformed("fleet update fleet --name a --firmware-version 2 --measure v2 --out parcels", "takes PCR values");
    site.ok("fleet update fleet --name a --firmware-version 2 --pcrs v2.toml --out parcels");
    site.ok("device install a parcels");
    site.ok("fleet policy fleet --minimum-firmware 2");
    assert_eq!(site.tag_with("a", 1, &mut tpm_component(&site)).unwrap(), tag);
    let new_response = tpm_component(&site).respond(&[0; 32], 2).unwrap();

    drop(tpm);
    let rolled_back = boot(&site, "tpm").await;
    assert_eq!(site.tag_with("a", 1, &mut tpm_component(&site)).unwrap(), tag);
    assert_ne!(tpm_component(&site).respond(&[0; 32], 1).unwrap().expose(), new_response.expose());
    assert_fails(site.tag_with("a", 2, &mut tpm_component(&site)), "approved values");

    drop(rolled_back);
    fs::remove_dir_all(site.path("tpm.state")).unwrap();
    let _another = boot(&site, "tpm").await;
    assert_fails(site.tag_with("a", 1, &mut tpm_component(&site)), "another TPM");
    site.malformed(
        &format!("fleet enroll fleet --name b --blind --tpm-key 04{} --pcrs v1.toml --out b", "11".repeat(64)),
        "P-256",
    );
}

#[tokio::test]
async fn an_aborted_session_is_tried_again_and_no_password_opens_the_key() {
    if !has_swtpm() {
        return;
    }
    let site = Site::new();
    let _tpm = boot(&site, "tpm").await;
    enroll_with_tpm(&site, "proxy");
    let (listener, tpm) = (UnixListener::bind(site.path("proxy")).unwrap(), site.path("tpm"));
    let hmacs = Arc::new(AtomicUsize::new(0));
    let counted = hmacs.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().take(2).map(Result::unwrap) {
            let mut tpm = UnixStream::connect(&tpm).unwrap();
            while let Some(mut command) = read_frame(&mut client) {
                match (command[6..10] == HMAC).then(|| counted.fetch_add(1, Ordering::Relaxed)) {
                    Some(0 | 1) => extend(&mut tpm, 10),
                    Some(3) => command[18..22].copy_from_slice(&PASSWORD_SESSION),
                    _ => {}
                }
                tpm.write_all(&command).unwrap();
                client.write_all(&read_frame(&mut tpm).unwrap()).unwrap();
            }
        }
    });
    site.tag_with("a", 1, &mut tpm_component(&site)).unwrap();
    assert_eq!(hmacs.load(Ordering::Relaxed), 3);
    assert_fails(site.tag_with("a", 1, &mut tpm_component(&site)), "AUTH_UNAVAILABLE");
}
