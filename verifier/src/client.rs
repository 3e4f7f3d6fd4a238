//! A client of the gRPC service, with the limits that suit it.

use std::time::Duration;

use shoal_proto::verifier::v1::verifier_client::VerifierClient;
use tonic::transport::{Channel, Endpoint, Error};

use crate::server::MAX_MESSAGE_BYTES;

pub type Client = VerifierClient<Channel>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// `server` is `HOST:PORT`, or a URL.
pub async fn connect(server: &str) -> Result<Client, Error> {
    let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
    let endpoint = Endpoint::from_shared(url)?.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEP_ALIVE);
    Ok(VerifierClient::new(endpoint.connect().await?).max_decoding_message_size(MAX_MESSAGE_BYTES))
}
