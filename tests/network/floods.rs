//! Floods of connections from strangers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use shoal_attest::membership::{Certificate, Membership, Role};
use shoal_attest::{Fleet, Secret};
use shoal_node::network::Event;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::common::{PATIENCE, eventually};
use crate::site::{MIB, Site, descriptors, dial, memory, next_event, socket_of};

/// More than a daemon has room for, and than the low limit on open files.
const AT_ONCE: usize = 180;

#[derive(Clone, Copy, PartialEq)]
enum Stranger {
    Silent,
    Garbage,
    /// Completes the handshake under a new key, and says no more.
    Mute,
    /// Completes the handshake under a new key, and shows an empty certificate.
    Uncertified,
}

const STRANGERS: [Stranger; 4] = [Stranger::Silent, Stranger::Garbage, Stranger::Mute, Stranger::Uncertified];

impl Stranger {
    /// Connects from a loopback address that no member has, and stays until the daemon hangs up.
    async fn visit(self, fleet: &Fleet, daemon: SocketAddr) -> std::io::Result<()> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 2], 0).into())?;
        let mut socket = socket.connect(daemon).await?;
        match self {
            Self::Silent => {}
            Self::Garbage => socket.write_all(&rand::random_iter().take(4096).collect::<Vec<u8>>()).await?,
            Self::Mute => pass_noise_messages(fleet, &mut socket, 2).await?,
            Self::Uncertified => pass_noise_messages(fleet, &mut socket, 3).await?,
        }
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
    }
}

/// Passes on what a real dialler without a certificate sends: two messages of handshake, and then its hello.
async fn pass_noise_messages(fleet: &Fleet, daemon: &mut TcpStream, count: usize) -> std::io::Result<()> {
    async fn pass(from: &mut TcpStream, to: &mut TcpStream) -> std::io::Result<()> {
        let length = from.read_u16().await?;
        let mut message = vec![0; length.into()];
        from.read_exact(&mut message).await?;
        to.write_all(&[&length.to_be_bytes()[..], &message].concat()).await
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let nobody = Membership { secret: Secret::random(), certificate: Certificate::default() };
    let _network = dial(fleet, &nobody, listener.local_addr()?).await;
    let (mut dialler, _) = listener.accept().await?;
    pass(&mut dialler, daemon).await?;
    pass(daemon, &mut dialler).await?;
    for _ in 1..count {
        pass(&mut dialler, daemon).await?;
    }
    Ok(())
}

/// Every kind of stranger, again and again, until the tasks are dropped. Counts the visits.
fn flood(fleet: &Fleet, daemons: [SocketAddr; 2], visits: &Arc<AtomicUsize>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for (daemon, index) in daemons.into_iter().flat_map(|daemon| (0..AT_ONCE).map(move |index| (daemon, index))) {
        let (fleet, visits) = (fleet.clone(), visits.clone());
        // Most are silent, which fills the room at the least cost to the test.
        let stranger = STRANGERS.get(index % 12).copied().unwrap_or(Stranger::Silent);
        tasks.spawn(async move {
            loop {
                // Being cut off is what a stranger must expect.
                let _ = stranger.visit(&fleet, daemon).await;
                visits.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
    }
    tasks
}

async fn members_are_served_during_a_flood(open_files: usize) {
    let site = &mut Site::start(open_files, |plan| plan.edges = vec![(0, 1)]).await;
    site.swarm.start_board(&[0]).unwrap();
    assert_eq!(site.counted().await, 1);
    let levels = [site.node(), site.board()].map(descriptors);
    let (fleet, visits) = (site.swarm.fleet.fleet().clone(), Arc::default());
    let mut strangers = flood(&fleet, [site.node(), site.board()].map(socket_of), &visits);
    let visited = async |count| {
        let goal = visits.load(Ordering::Relaxed) + count;
        eventually("strangers come and go", async || (visits.load(Ordering::Relaxed) >= goal).then_some(())).await
    };
    visited(500).await;

    site.publish_parcel(1000).await;
    site.swarm.add_device().unwrap();
    assert_eq!(site.counted().await, 2);
    let node = &mut site.swarm.devices[0].node;
    eventually("the node has recorded the result", async || {
        node.latest(0).await.unwrap()?.appraisal.filter(|appraisal| appraisal.devices == 2)
    })
    .await;

    // The proofs are over, so from here only the flood could make memory grow.
    let before = [site.node(), site.board()].map(memory);
    visited(3000).await;
    for (daemon, level) in [site.node(), site.board()].into_iter().zip(levels) {
        assert!(descriptors(daemon) <= level + 128 + 8, "{} descriptors, from {level}", descriptors(daemon));
    }
    strangers.shutdown().await;
    for ((daemon, level), before) in [site.node(), site.board()].into_iter().zip(levels).zip(before) {
        // One more is the new device's link.
        eventually("the descriptors are given back", async || (descriptors(daemon) <= level + 1).then_some(())).await;
        assert!(memory(daemon) < before + 8 * MIB, "{} bytes, from {before}", memory(daemon));
        let log = daemon.process.log();
        assert!(!log.contains("Too many open files") && log.lines().count() < 100, "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_keeps_no_member_out_and_leaves_nothing_behind() {
    members_are_served_during_a_flood(1024).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_cannot_take_the_last_descriptors() {
    members_are_served_during_a_flood(128).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_connections_from_a_members_own_host_make_way_and_time_out() {
    let site = Site::start(128, |plan| plan.light = vec![0]).await;
    let (node, mut silent) = (site.node(), Vec::new());
    for _ in 0..AT_ONCE {
        silent.push(TcpStream::connect(socket_of(node)).await.unwrap());
    }
    let member = site.swarm.fleet.membership(Role::Device).unwrap();
    let mut network = dial(site.swarm.fleet.fleet(), &member, socket_of(node)).await;
    let first = next_event(&mut network).await;
    assert!(matches!(first, Event::Up(_)), "the first attempt failed");
    for mut socket in silent {
        let closed = tokio::time::timeout(PATIENCE, socket.read(&mut [0])).await;
        assert!(matches!(closed, Ok(Ok(0))), "{closed:?}");
    }
}
