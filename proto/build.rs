//! Compiles every `.proto` file under `shoal/` with protox, so that no system `protoc` is needed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shoal");
    let mut sources = Vec::new();
    for package in fs::read_dir("shoal")? {
        for file in fs::read_dir(package?.path().join("v1"))? {
            sources.push(file?.path());
        }
    }
    sources.sort();
    let descriptors = protox::compile(sources, ["."])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut config = prost_build::Config::new();
    config.include_file("packages.rs");
    #[cfg(feature = "grpc")]
    config.service_generator(tonic_prost_build::configure().service_generator());
    config.compile_fds(descriptors)?;
    Ok(())
}
