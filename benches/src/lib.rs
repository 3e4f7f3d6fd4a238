//! Shoal's figures beside their baselines, from one run.

pub mod figure;
