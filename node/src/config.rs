//! A daemon's one TOML file. `docs/configuration.md` describes each key.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_attest::component::software::SOCKET_FILE;
use shoal_attest::files::{self, Access};
use shoal_attest::folder::ConfigFile;
use shoal_attest::{Error, Result, format};

use crate::Address;

/// Which daemon a folder is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Board,
    Verifier,
}

impl Kind {
    pub fn command(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Board => "board",
            Self::Verifier => "verifier",
        }
    }

    pub fn config_file(self) -> &'static str {
        match self {
            Self::Node => "node.toml",
            Self::Board => "board.toml",
            Self::Verifier => "verifier.toml",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    #[default]
    Tree,
    Gossip,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Config {
    format: u16,
    /// Holds `fleet.pub` and the keys.
    pub folder: PathBuf,
    /// Holds what the daemon writes.
    pub state: PathBuf,
    pub network: Network,
    pub swarm: Swarm,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    pub rpc: Rpc,
    pub results: Results,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Network {
    pub listen: Vec<Address>,
    /// Boards and neighbours to dial.
    pub peers: Vec<Address>,
    pub mdns: bool,
    /// A link on which nothing arrives for this long is closed.
    #[serde(with = "humantime_serde")]
    pub link_timeout: Duration,
    pub max_connections: u32,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Swarm {
    pub strategy: Strategy,
    /// The verifier context that the swarm attests under.
    pub context: String,
    #[serde(with = "humantime_serde")]
    pub patience: Duration,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Device {
    pub light: bool,
    pub component_socket: PathBuf,
    #[serde(with = "humantime_serde")]
    pub component_timeout: Duration,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Rpc {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Results {
    pub expected_devices: u64,
    pub minimum_policy: u64,
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub grace: Option<Duration>,
    pub retained_rounds: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            format: format::VERSION,
            folder: ".".into(),
            state: "state".into(),
            network: Network::default(),
            swarm: Swarm::default(),
            device: None,
            rpc: Rpc::default(),
            results: Results::default(),
        }
    }
}

impl Default for Network {
    /// The connection limit fits the usual limit of 1,024 open files.
    fn default() -> Self {
        Self { listen: vec![], peers: vec![], mdns: false, link_timeout: Duration::from_secs(20), max_connections: 800 }
    }
}

impl Default for Swarm {
    fn default() -> Self {
        let patience = shoal_swarm::Config::new(shoal_swarm::Role::Full, shoal_swarm::Strategy::Tree).patience;
        Self { strategy: Strategy::default(), context: String::new(), patience }
    }
}

impl Default for Device {
    /// The timeout lets a slow device hash about a gigabyte of firmware.
    fn default() -> Self {
        Self { light: false, component_socket: SOCKET_FILE.into(), component_timeout: Duration::from_secs(30) }
    }
}

impl Default for Rpc {
    /// Any free port, so that daemons on one machine do not collide. [`Addresses`] records which.
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into() }
    }
}

impl Default for Results {
    /// Thirty days of hourly rounds, about 100 MB.
    fn default() -> Self {
        Self { expected_devices: 0, minimum_policy: 0, grace: None, retained_rounds: NonZeroUsize::new(720).unwrap() }
    }
}

impl Config {
    /// The settings that a new folder starts with.
    pub fn new(kind: Kind) -> Self {
        let mut config = Self::default();
        if kind == Kind::Node {
            config.device = Some(Device::default());
        }
        if kind != Kind::Verifier {
            config.results.retained_rounds = NonZeroUsize::new(24).unwrap();
        }
        config
    }

    /// Reads and checks a config, and resolves its paths against its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let mut config: Self = files::read_toml(path)?;
        config.check().map_err(|error| error.in_file(path))?;
        let base = files::parent(path);
        config.folder = base.join(&config.folder).components().collect();
        config.state = base.join(&config.state);
        let device = config.device.get_or_insert_default();
        device.component_socket = base.join(&device.component_socket);
        Ok(config)
    }

    pub fn device(&self) -> Device {
        self.device.clone().unwrap_or_default()
    }

    pub fn to_file(&self, kind: Kind) -> Result<ConfigFile> {
        self.check()?;
        let settings = toml::to_string(self).map_err(|cause| Error::usage(cause.to_string()))?;
        let text =
            format!("# Run with `shoal {} --config FILE`. Relative paths start here.\n{settings}", kind.command());
        Ok(ConfigFile { name: kind.config_file(), text })
    }

    /// Refuses settings that parse but cannot work.
    fn check(&self) -> Result<()> {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        let times = [
            ("network.link-timeout", self.network.link_timeout),
            ("swarm.patience", self.swarm.patience),
            ("device.component-timeout", self.device().component_timeout),
        ];
        if let Some((key, _)) = times.iter().find(|(_, time)| !(Duration::from_secs(1)..=DAY).contains(time)) {
            return Err(Error::malformed(format!("`{key}` must be from one second to one day")));
        }
        if self.network.mdns && self.network.listen.is_empty() {
            return Err(Error::malformed("`network.mdns` needs an address in `network.listen` to announce"));
        }
        if self.network.max_connections == 0 {
            return Err(Error::malformed("`network.max-connections` must be at least 1"));
        }
        if !self.rpc.listen.ip().is_loopback() {
            return Err(Error::malformed("`rpc.listen` must be a loopback address, because the RPC is not encrypted"));
        }
        Ok(())
    }
}

/// Where a running daemon listens, with the ports that it was given. It writes this into its state folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Addresses {
    format: u16,
    pub rpc: SocketAddr,
    pub listen: Vec<Address>,
}

impl Addresses {
    pub(crate) fn new(rpc: SocketAddr, listen: Vec<Address>) -> Self {
        Self { format: format::VERSION, rpc, listen }
    }

    pub fn path(config: &Config) -> PathBuf {
        config.state.join("addresses.toml")
    }

    pub fn read(config: &Config) -> Result<Self> {
        files::read_toml(&Self::path(config))
    }

    pub(crate) fn write(&self, config: &Config) -> Result<()> {
        let text = toml::to_string(self).expect("addresses are plain strings");
        files::replace(&Self::path(config), text.as_bytes(), Access::Everyone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Config> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("node.toml"), text).unwrap();
        Config::read(&folder.path().join("node.toml"))
    }

    #[test]
    fn a_written_config_reads_back_also_as_windows_saves_it() {
        let mut config = Config::new(Kind::Node);
        config.network.peers.push("quic://board.example:7400".parse().unwrap());
        let text = config.to_file(Kind::Node).unwrap().text;
        for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            assert_eq!(read(&text).unwrap().network.peers, config.network.peers);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("format = 2\nnew-key = 1", "format version 2"),
            ("", "missing field `format`"),
            ("format = 1\n[network]\npeer = []", "unknown field `peer`"),
            ("format = 1\n[network]\npeers = [\"board\"]", "line 3"),
            ("format = 1\n[network]\nlink-timeout = \"0s\"", "network.link-timeout"),
            ("format = 1\n[network]\nmdns = true", "network.listen"),
            ("format = 1\n[rpc]\nlisten = \"0.0.0.0:7410\"", "loopback"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
