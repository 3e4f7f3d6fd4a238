//! The state machine through its public interface. The simulator's tests cover large swarms and random faults.

mod harness;
mod refusals;
mod rounds;
mod tags;
mod wire;
