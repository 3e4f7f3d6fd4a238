//! Hosts in network namespaces of the test's own making. Nothing is changed in the namespace that the test runs in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use shoal_test_material::available;

use super::{Answer, SHOAL, answer_of};

/// Hosts 0, 1, ... on one bridge, which has a namespace of its own.
pub struct Hosts {
    prefix: String,
    count: usize,
    scripts: tempfile::TempDir,
}

impl Hosts {
    /// `None`, and the test is skipped, without root and `ip`.
    pub fn new(count: usize) -> Option<Self> {
        let prefix = format!("shoal-{:08x}", rand::random::<u32>());
        let switch = format!("{prefix}-switch");
        let made = Command::new("ip").args(["netns", "add", &switch]).stderr(Stdio::null()).status();
        if !available("root and iproute2, to make network namespaces", made.is_ok_and(|status| status.success())) {
            return None;
        }
        let hosts = Self { prefix, count, scripts: tempfile::tempdir().unwrap() };
        ip(&format!("-n {switch} link add bridge0 up type bridge mcast_snooping 0"));
        for host in 0..count {
            let name = hosts.name(host);
            ip(&format!("netns add {name}"));
            ip(&format!("-n {switch} link add port{host} type veth peer name eth0 netns {name}"));
            ip(&format!("-n {switch} link set port{host} master bridge0 up"));
            ip(&format!("-n {name} address add {}/24 dev eth0", hosts.address(host)));
            ip(&format!("-n {name} link set eth0 up"));
            ip(&format!("-n {name} link set lo up"));
            fs::write(hosts.program(host), format!("#!/bin/sh\nexec ip netns exec {name} '{SHOAL}' \"$@\"\n")).unwrap();
            fs::set_permissions(hosts.program(host), fs::Permissions::from_mode(0o755)).unwrap();
        }
        Some(hosts)
    }

    pub fn name(&self, host: usize) -> String {
        format!("{}-{host}", self.prefix)
    }

    pub fn address(&self, host: usize) -> String {
        format!("10.74.0.{}", host + 1)
    }

    /// A program that is `shoal` on that host.
    pub fn program(&self, host: usize) -> PathBuf {
        self.scripts.path().join(format!("shoal-{host}"))
    }

    #[track_caller]
    pub fn shoal(&self, host: usize, folder: &Path, line: &str) -> Answer {
        answer_of(Command::new(self.program(host)).current_dir(folder).args(line.split_whitespace()))
    }

    /// Drops the host's packets at the bridge without a word to either side, or lets them through again.
    pub fn set_reachable(&self, host: usize, reachable: bool) {
        ip(&format!(
            "-n {}-switch link set port{host} {}",
            self.prefix,
            if reachable { "master bridge0" } else { "nomaster" }
        ));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for name in (0..self.count).map(|host| self.name(host)).chain([format!("{}-switch", self.prefix)]) {
            let _ = Command::new("ip").args(["netns", "delete", &name]).status();
        }
    }
}

fn ip(line: &str) {
    assert!(Command::new("ip").args(line.split(' ')).status().unwrap().success(), "ip {line}");
}
