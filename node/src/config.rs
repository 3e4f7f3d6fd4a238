//! A daemon's one TOML file. `docs/configuration.md` describes each key.

mod lines;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_attest::component::software::SOCKET_FILE;
use shoal_attest::files::{self, Access};
use shoal_attest::folder::ConfigFile;
use shoal_attest::{Error, Result, format};
use shoal_verifier::monitor::Webhook;
use shoal_verifier::schemes::anchors::Sources;
use shoal_verifier::schemes::files::{EpidFiles, Groth16Files, ReflowFiles, Source};
use shoal_verifier::server::Limits;
use shoal_verifier::service::MAX_WAIT;
use shoal_verifier::{MAX_NAME_BYTES, is_plain_name, tls};

use self::lines::Lines;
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
    /// For a verifier that has no fleet, and checks only Groth16, EPID and Reflow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub schemes_only: bool,
    pub network: Network,
    pub swarm: Swarm,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    pub rpc: Rpc,
    pub http: Option<Http>,
    pub tls: Option<tls::Settings>,
    pub results: Results,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groth16: BTreeMap<String, Groth16Files>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub epid: BTreeMap<String, EpidFiles>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reflow: BTreeMap<String, ReflowFiles>,
    /// Where it was read from, and as what text.
    #[serde(skip)]
    origin: (PathBuf, String),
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
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub nonce_lifetime: Duration,
    pub max_connections: NonZeroU16,
    pub max_calls: NonZeroU16,
    pub max_streams: NonZeroU16,
    pub max_buffered_mib: NonZeroU16,
}

/// The status page and the metrics.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Http {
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
    /// How long after a round's start its result is due.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Duration>,
    pub webhook: Option<String>,
    pub token_key: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            format: format::VERSION,
            folder: ".".into(),
            state: "state".into(),
            schemes_only: false,
            network: Network::default(),
            swarm: Swarm::default(),
            device: None,
            rpc: Rpc::default(),
            http: None,
            tls: None,
            results: Results::default(),
            groth16: BTreeMap::new(),
            epid: BTreeMap::new(),
            reflow: BTreeMap::new(),
            origin: Default::default(),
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
    /// The connections fit beside the network's within 1,024 open files, and the buffer holds three of the largest
    /// messages.
    fn default() -> Self {
        let [max_connections, max_calls, max_streams, max_buffered_mib] =
            [128, 1024, 256, 128].map(|limit| NonZeroU16::new(limit).unwrap());
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            timeout: Duration::from_secs(30),
            nonce_lifetime: Duration::from_secs(60),
            max_connections,
            max_calls,
            max_streams,
            max_buffered_mib,
        }
    }
}

impl Rpc {
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout,
            calls: self.max_calls.get().into(),
            streams: self.max_streams.get().into(),
            buffered_bytes: usize::from(self.max_buffered_mib.get()) << 20,
        }
    }
}

impl Default for Results {
    /// Thirty days of hourly rounds, about 100 MB.
    fn default() -> Self {
        Self {
            expected_devices: 0,
            minimum_policy: 0,
            grace: None,
            retained_rounds: NonZeroUsize::new(720).unwrap(),
            deadline: None,
            webhook: None,
            token_key: None,
        }
    }
}

impl Config {
    /// The settings that a new folder starts with.
    pub fn new(kind: Kind) -> Self {
        let mut config = Self::default();
        if kind == Kind::Node {
            config.device = Some(Device::default());
        }
        if kind == Kind::Verifier {
            config.http = Some(Http { listen: config.rpc.listen });
        } else {
            config.results.retained_rounds = NonZeroUsize::new(24).unwrap();
        }
        config
    }

    /// Reads and checks a config, and resolves its paths against its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        // This refuses bad syntax and other versions, and leaves the keys for a second pass that can name them.
        files::read_toml::<toml::Table>(path)?;
        let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
        let mut config: Self =
            toml::from_str(&text).map_err(|cause| Lines::new(&text).at_span(&cause).in_file(path))?;
        config.origin = (path.to_owned(), text);
        config.check()?;
        let base = files::parent(path);
        config.folder = base.join(&config.folder).components().collect();
        config.state = base.join(&config.state);
        let device = config.device.get_or_insert_default();
        device.component_socket = base.join(&device.component_socket);
        let tls = config
            .tls
            .iter_mut()
            .flat_map(|tls| [&mut tls.certificate, &mut tls.key].into_iter().chain(&mut tls.client_ca));
        for file in tls.chain(&mut config.results.token_key) {
            *file = base.join(&file);
        }
        Ok(config)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.origin.0
    }

    pub(crate) fn anchors(&self) -> Sources {
        let groth16 = self.groth16.clone().into_iter().map(|(name, files)| (name, Source::Groth16(files)));
        let epid = self.epid.clone().into_iter().map(|(name, files)| (name, Source::Epid(files)));
        let reflow = self.reflow.clone().into_iter().map(|(name, files)| (name, Source::Reflow(files)));
        Sources { folder: files::parent(self.path()).to_owned(), named: groth16.chain(epid).chain(reflow).collect() }
    }

    /// An error that names the file, the line and the dotted key.
    pub(crate) fn fault(&self, key: &str, reason: &str) -> Error {
        let (path, text) = &self.origin;
        let error = Lines::new(text).at_key(key, reason);
        if text.is_empty() { error } else { error.in_file(path) }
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
        let demand = |holds: bool, key: &str, reason: &str| if holds { Ok(()) } else { Err(self.fault(key, reason)) };
        let times = [
            ("network.link-timeout", self.network.link_timeout, DAY),
            ("swarm.patience", self.swarm.patience, DAY),
            ("device.component-timeout", self.device().component_timeout, DAY),
            ("rpc.timeout", self.rpc.timeout, MAX_WAIT),
            ("rpc.nonce-lifetime", self.rpc.nonce_lifetime, MAX_WAIT),
            ("results.deadline", self.results.deadline.unwrap_or(DAY), DAY),
        ];
        for (key, time, longest) in times {
            let reason =
                format!("must be from one second to {}", if longest == DAY { "one day" } else { "ten minutes" });
            demand((Duration::from_secs(1)..=longest).contains(&time), key, &reason)?;
        }
        let can_announce = !self.network.mdns || !self.network.listen.is_empty();
        demand(can_announce, "network.mdns", "needs an address in `network.listen` to announce")?;
        demand(self.network.max_connections > 0, "network.max-connections", "must be at least 1")?;
        demand(self.rpc.max_buffered_mib.get() < 4096, "rpc.max-buffered-mib", "must be below 4096")?;
        for (key, address) in
            [("rpc.listen", Some(self.rpc.listen)), ("http.listen", self.http.as_ref().map(|http| http.listen))]
        {
            let is_safe = self.tls.is_some() || address.is_none_or(|address| address.ip().is_loopback());
            demand(
                is_safe,
                key,
                "listening beyond loopback needs a [tls] table; `shoal certificates` makes its files",
            )?;
        }
        let can_check = self.tls.as_ref().is_none_or(|tls| tls.client_ca.is_some() || !tls.require_client_certificate);
        demand(can_check, "tls.require-client-certificate", "needs `tls.client-ca`")?;
        let is_url = self.results.webhook.as_deref().is_none_or(|url| Webhook::parse_url(url).is_some());
        demand(is_url, "results.webhook", "must be an http or https URL, with no user name")?;
        let of_a_fleet = [
            ("network.listen", !self.network.listen.is_empty()),
            ("network.peers", !self.network.peers.is_empty()),
            ("results.expected-devices", self.results.expected_devices > 0),
            ("results.webhook", self.results.webhook.is_some()),
        ];
        for (key, is_set) in of_a_fleet {
            demand(!(is_set && self.schemes_only), key, "needs a fleet, and `schemes-only` is set")?;
        }
        for (name, source) in self.anchors().named {
            let key = format!("{}.{name}", source.scheme().name());
            demand(is_plain_name(&name), &key, &format!("a name has up to {MAX_NAME_BYTES} letters, digits, - and _"))?;
            let lacks_input =
                matches!(source, Source::Groth16(Groth16Files { require_fresh: true, nonce_input: None, .. }));
            demand(!lacks_input, &format!("{key}.require-fresh"), "needs `nonce-input`")?;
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
    pub http: Option<SocketAddr>,
    pub listen: Vec<Address>,
}

impl Addresses {
    pub(crate) fn new(rpc: SocketAddr, http: Option<SocketAddr>, listen: Vec<Address>) -> Self {
        Self { format: format::VERSION, rpc, http, listen }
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
            ("format = 1\n[network]\npeer = []", "line 3: `network.peer`: unknown field"),
            ("format = 1\n[network]\npeers = [\n\"board\",\n]", "`network.peers`"),
            ("format = 1\n[network]\nlink-timeout = \"0s\"", "line 3: `network.link-timeout`"),
            ("format = 1\n[network]\nmdns = true", "network.listen"),
            ("format = 1\n[rpc]\nlisten = \"0.0.0.0:7410\"", "line 3: `rpc.listen`: listening beyond loopback"),
            ("format = 1\nhttp.listen = \"[::]:7411\"", "line 2: `http.listen`: listening beyond loopback"),
            ("\u{feff}format = 1\r\n\r\n[rpc]\r\nmax-calls = 0", "line 4: `rpc.max-calls`"),
            ("format = 1\n[rpc]\nnonce-lifetime = \"1h\"", "line 3: `rpc.nonce-lifetime`"),
            ("format = 1\n[results]\nwebhook = \"ftp://localhost\"", "line 3: `results.webhook`"),
            (
                "format = 1\nschemes-only = true\nresults = { expected-devices = 3 }",
                "line 3: `results.expected-devices`",
            ),
            ("format = 1\n[tls]\ncertificate = \"a\"", "line 2: `tls`: missing field `key`"),
            ("format = 1\n[tls]\ncertificate = \"a\"\nkey = \"b\"\nrequire-client-certificate = true", "line 5"),
            ("format = 1\n[reflow.a]\n[epid.b]\ngroup = \"g\"", "line 3: `epid.b`: missing field `ca`"),
            ("format = 1\n[reflow.\"a b\"]", "line 2: `reflow.a b`: a name"),
            ("format = 1\n[groth16.a]\nkey = \"k\"\nrequire-fresh = true", "line 4: `groth16.a.require-fresh`"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
