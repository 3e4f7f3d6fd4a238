//! The folders in which each role keeps its keys and records. `docs/formats.md` lists their files.

mod device;
mod enrolment;
mod fleet;
mod manufacturer;
mod records;

pub use device::DeviceFolder;
pub use enrolment::{Enrolled, Enrolment};
pub use fleet::FleetFolder;
pub use manufacturer::Manufacturer;
pub use records::{Audit, DeviceRecord, Issue};

/// A daemon's config, which goes into a new folder together with its keys.
pub struct ConfigFile {
    pub name: &'static str,
    pub text: String,
}

impl ConfigFile {
    fn write_into(&self, folder: &std::path::Path) -> crate::Result<()> {
        crate::files::create(&folder.join(self.name), self.text.as_bytes(), crate::files::Access::Everyone)
    }
}
