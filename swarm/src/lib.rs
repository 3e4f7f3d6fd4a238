//! The swarm protocol as pure state machines: no sockets, clocks or proofs.
