//! The gRPC server: our services, health and reflection.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use shoal_proto::verifier::v1::schemes_server::{self, SchemesServer};
use shoal_proto::verifier::v1::verifier_server::{self, VerifierServer};
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::admission::Admission;
use crate::listener::{Listener, Stop};
use crate::schemes::service::SchemeService;
use crate::service::Service;

/// The largest bundle, and room for the fields around it.
pub const MAX_MESSAGE_BYTES: usize = shoal_attest::bundle::MAX_BYTES + (64 << 10);

/// Over all connections together. One client may have half of what the others leave.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub calls: usize,
    /// Calls that mostly wait: watchers, challenges and `AttestNow`.
    pub streams: usize,
    pub buffered_bytes: usize,
}

#[derive(Clone)]
pub struct Services {
    /// Absent from a verifier that has no fleet.
    pub swarm: Option<Service>,
    pub schemes: SchemeService,
}

impl Services {
    pub fn is_ready(&self) -> bool {
        self.swarm.as_ref().is_none_or(|swarm| swarm.daemon.status.borrow().ready)
    }

    /// Ends once the daemon has its circuits.
    pub async fn ready(&self) {
        if let Some(swarm) = &self.swarm
            && swarm.daemon.status.clone().wait_for(|status| status.ready).await.is_err()
        {
            std::future::pending().await
        }
    }
}

/// Serves until `stop`, and lets brief calls finish. Health is "serving" from when the daemon is ready until then.
pub async fn serve(listener: Listener, services: Services, limits: Limits, stop: Stop) {
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut names = vec![schemes_server::SERVICE_NAME];
    names.extend(services.swarm.as_ref().map(|_| verifier_server::SERVICE_NAME));
    let set_health = async |health| {
        for name in names.iter().chain([&""]) {
            reporter.set_service_status(name, health).await;
        }
    };
    set_health(if services.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing }).await;
    let report_health = async {
        tokio::select! {
            () = services.ready() => set_health(ServingStatus::Serving).await,
            () = stop.wait() => {}
        }
        stop.wait().await;
        set_health(ServingStatus::NotServing).await;
    };

    let reflection = || {
        let descriptors = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(shoal_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        names.iter().chain([&"grpc.health.v1.Health"]).fold(descriptors, |listed, name| listed.with_service_name(*name))
    };
    let mut routes = Routes::new(health)
        .add_service(reflection().build_v1().expect("the built-in descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the built-in descriptors are valid"))
        .add_service(SchemesServer::new(services.schemes.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
    if let Some(swarm) = services.swarm.clone() {
        routes = routes.add_service(VerifierServer::new(swarm).max_decoding_message_size(MAX_MESSAGE_BYTES));
    }
    let admission = Arc::new(Admission::new(routes, limits, services.schemes.activity.clone(), stop.clone()));
    let handler = Arc::new(move |request, peer| admission.clone().handle(request, peer).boxed());
    tokio::join!(listener.serve(handler, limits.timeout, stop.clone()), report_health);
}
