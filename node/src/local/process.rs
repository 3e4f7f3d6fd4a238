//! `shoal` processes that cannot outlive the one that started them.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use shoal_attest::component::Server;
use shoal_attest::component::software::{CONFIG_FILE, SOCKET_FILE};
use shoal_attest::files::{self, Access};
use shoal_proto::verifier::v1::{Demands, GetRoundRequest, GetStatusRequest, RoundResult, Status};
use shoal_verifier::client::{self, Client};

use crate::config::{Addresses, Config, Kind};

/// Generous, because many processes may be starting on few cores.
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// The child ends when this is dropped, or when its standard input closes because this process died. It has its own
    /// process group, so that Ctrl-C reaches only the parent, which then cleans up in order.
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log).with_context(|| log.display().to_string())?;
        command.arg("--exit-with-stdin").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(output).process_group(0);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log: log.to_owned() })
    }

    /// Starts the daemon whose config is in `folder`, and does not wait for it.
    pub fn daemon(program: &Path, kind: Kind, folder: &Path) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg(kind.command()).arg("--config").arg(folder.join(kind.config_file()));
        Self::spawn(command, &folder.join(format!("{}.log", kind.command())))
    }

    /// Starts the software component of this config on `socket`, and waits until it listens.
    pub fn component(program: &Path, config: &Path, socket: &Path, log: &Path) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg("component").arg("--config").arg(config).arg("--socket").arg(socket);
        let mut process = Self::spawn(command, log)?;
        process
            .wait_until(|| Server::is_running(socket).then_some(()))
            .context("the trusted component did not start")?;
        Ok(process)
    }

    /// Starts the software component of a device's folder, where its node looks for it.
    pub fn device_component(program: &Path, device: &Path) -> Result<Self> {
        Self::component(program, &device.join(CONFIG_FILE), &device.join(SOCKET_FILE), &device.join("component.log"))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Fails, with the end of its log, if the process has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("it ended with {status}: {}", self.log().lines().last().unwrap_or_default()),
            None => Ok(()),
        }
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn wait_until<T>(&mut self, mut started: impl FnMut() -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            if let Some(value) = started() {
                return Ok(value);
            }
            self.check_alive()?;
            ensure!(Instant::now() < deadline, "it did not start within {START_TIMEOUT:?}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A running node, board or verifier.
pub struct Daemon {
    pub process: Process,
    pub addresses: Addresses,
    pub folder: PathBuf,
    program: PathBuf,
    kind: Kind,
    client: Option<Client>,
}

impl Daemon {
    /// Starts the daemon whose config is in `folder`, and waits until it listens.
    pub fn start(program: &Path, kind: Kind, folder: &Path) -> Result<Self> {
        let config = Config::read(&folder.join(kind.config_file()))?;
        // A killed daemon leaves its addresses behind.
        fs::remove_file(Addresses::path(&config)).ok();
        let mut process = Process::daemon(program, kind, folder)?;
        let addresses = process.wait_until(|| Addresses::read(&config).ok());
        let addresses = addresses.with_context(|| format!("the {} in {} failed", kind.command(), folder.display()))?;
        Ok(Self { process, addresses, folder: folder.to_owned(), program: program.to_owned(), kind, client: None })
    }

    /// Kills the daemon if it runs, and starts it again on the ports that its neighbours know.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        let path = self.folder.join(self.kind.config_file());
        let mut config: Config = files::read_toml(&path)?;
        config.network.listen = self.addresses.listen.clone();
        files::replace(&path, config.to_file(self.kind)?.text.as_bytes(), Access::Everyone)?;
        *self = Self::start(&self.program, self.kind, &self.folder)?;
        Ok(())
    }

    pub async fn client(&mut self) -> Result<Client> {
        self.process.check_alive().with_context(|| format!("the daemon in {} is gone", self.folder.display()))?;
        match &self.client {
            Some(client) => Ok(client.clone()),
            None => Ok(self.client.insert(client::connect(&self.addresses.rpc.to_string()).await?).clone()),
        }
    }

    pub async fn status(&mut self) -> Result<Status> {
        Ok(self.client().await?.get_status(GetStatusRequest {}).await?.into_inner())
    }

    /// The latest result with its bundle, if there is one, appraised against an expected count.
    pub async fn latest(&mut self, devices: u64) -> Result<Option<RoundResult>> {
        let demands = Some(Demands { devices, ..Demands::default() });
        match self.client().await?.get_round(GetRoundRequest { round: 0, demands, include_bundle: true }).await {
            Ok(result) => Ok(Some(result.into_inner())),
            Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
            Err(status) => Err(status.into()),
        }
    }
}
