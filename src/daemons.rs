//! `shoal node`, `component`, `board` and `verifier`.

use std::path::PathBuf;
use std::{io, process, thread};

use anyhow::Result;
use serde_json::json;
use shoal_attest::component::Server;
use shoal_attest::component::software::SoftwareComponent;
use shoal_node::config::{Config, Kind};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::Report;

#[derive(clap::Args)]
pub struct Args {
    /// The TOML file that `shoal fleet` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Exit when standard input closes, as it does when the starting process dies
    #[arg(long)]
    exit_with_stdin: bool,
}

#[derive(clap::Args)]
pub struct ComponentArgs {
    #[command(flatten)]
    daemon: Args,
    /// Listen here instead of at the config's socket
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub async fn run(kind: Kind, args: Args) -> Result<Report> {
    args.follow_stdin();
    shoal_node::daemon::run(kind, Config::read(&args.config)?, stop_signal()?).await?;
    Ok(Report::new(format!("The {} has stopped.", kind.command()), json!({ "stopped": kind.command() })))
}

pub fn run_component(args: ComponentArgs) -> Result<Report> {
    args.daemon.follow_stdin();
    let mut component = SoftwareComponent::open(&args.daemon.config)?;
    let socket = args.socket.unwrap_or_else(|| component.socket().to_owned());
    crate::block_on(async move {
        let (stop, server) = (stop_signal()?, Server::bind(&socket)?);
        tracing::info!("the trusted component listens at {}", socket.display());
        thread::spawn(move || server.serve(&mut component));
        stop.await;
        std::fs::remove_file(&socket).ok();
        Ok(Report::new("The trusted component has stopped.".to_owned(), json!({ "stopped": "component" })))
    })
}

/// Ends at Ctrl-C or SIGTERM, which from this call on no longer kill the process.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(signal);
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

impl Args {
    fn follow_stdin(&self) {
        if self.exit_with_stdin {
            thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                process::exit(0);
            });
        }
    }
}
