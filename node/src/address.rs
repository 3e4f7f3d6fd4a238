use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::str::FromStr;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use serde::{Deserialize, Serialize};

/// Where a daemon listens or dials: `HOST:PORT` for TCP, or `quic://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host_and_port: String,
    quic: bool,
}

impl Address {
    pub fn is_quic(&self) -> bool {
        self.quic
    }

    /// The same host and port, over QUIC.
    pub fn over_quic(&self) -> Self {
        Self { quic: true, ..self.clone() }
    }

    /// The host's addresses, IPv4 first. Never empty.
    pub(crate) async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let mut found: Vec<SocketAddr> = tokio::net::lookup_host(&self.host_and_port).await?.collect();
        found.sort_by_key(SocketAddr::is_ipv6);
        if found.is_empty() { Err(io::Error::other("the host has no address")) } else { Ok(found) }
    }

    pub(crate) fn multiaddr(&self, socket: SocketAddr) -> Multiaddr {
        let host = Multiaddr::from(socket.ip());
        if self.quic {
            host.with(Protocol::Udp(socket.port())).with(Protocol::QuicV1)
        } else {
            host.with(Protocol::Tcp(socket.port()))
        }
    }

    pub(crate) fn from_multiaddr(multiaddr: &Multiaddr) -> Option<Self> {
        let mut protocols = multiaddr.iter();
        let ip = match protocols.next()? {
            Protocol::Ip4(ip) => ip.into(),
            Protocol::Ip6(ip) => ip.into(),
            _ => return None,
        };
        let (port, quic) = match protocols.next()? {
            Protocol::Tcp(port) => (port, false),
            Protocol::Udp(port) => (port, true),
            _ => return None,
        };
        Some(Self { host_and_port: SocketAddr::new(ip, port).to_string(), quic })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let trimmed = text.trim();
        let (scheme, rest) = trimmed.split_once("://").unwrap_or(("tcp", trimmed));
        let is_name =
            |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        let is_named = rest.rsplit_once(':').is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok());
        if !["tcp", "quic"].contains(&scheme) || !(is_named || rest.parse::<SocketAddr>().is_ok()) {
            return Err(format!("{text:?} is not an address: write HOST:PORT for TCP, or quic://HOST:PORT"));
        }
        Ok(Self { host_and_port: rest.to_owned(), quic: scheme == "quic" })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.quic { "quic://" } else { "" }, self.host_and_port)
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_round_trip_and_others_are_refused() {
        for text in ["board.example:7400", "127.0.0.1:0", "[::1]:7400", "quic://[::1]:7400"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["", "board", "board:", ":7400", "board:70000", "::1:7400", "http://board:7400", "a b:1"] {
            assert!(text.parse::<Address>().unwrap_err().contains("HOST:PORT"), "{text}");
        }
    }
}
