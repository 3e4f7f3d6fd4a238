//! The gRPC server: our services, health and reflection, and the limits that tonic leaves unset.

use std::time::Duration;

use shoal_proto::verifier::v1::verifier_server::{SERVICE_NAME, VerifierServer};
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

use crate::service::{MAX_WAIT, Service};

/// The largest bundle, and room for the fields around it.
pub const MAX_MESSAGE_BYTES: usize = shoal_attest::bundle::MAX_BYTES + (64 << 10);

const STREAMS_PER_CONNECTION: u32 = 128;
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Serves until the future is dropped. Health is "not serving" until the daemon is ready.
pub async fn serve(listener: TcpListener, service: Service) -> Result<(), tonic::transport::Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let set_health = async |health| {
        for name in ["", SERVICE_NAME] {
            reporter.set_service_status(name, health).await;
        }
    };
    set_health(ServingStatus::NotServing).await;
    let mut status = service.daemon.status.clone();
    let report_ready = async {
        if status.wait_for(|status| status.ready).await.is_ok() {
            set_health(ServingStatus::Serving).await;
        }
    };

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(shoal_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = Server::builder()
        .timeout(MAX_WAIT + KEEP_ALIVE)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the built-in descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the built-in descriptors are valid"))
        .add_service(VerifierServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    tokio::join!(server, report_ready).0
}
