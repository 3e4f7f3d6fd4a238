//! A discrete-event simulator that drives the swarm's own state machines.
