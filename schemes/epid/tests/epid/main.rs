mod fixture;
mod keys;
mod lists;
mod mutation;
mod refusals;
mod round_trips;
mod vectors;
