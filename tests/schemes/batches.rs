//! What `--each` reads and prints.

use std::process::Command;

use crate::common::SHOAL;
use crate::desk::{Desk, Trapdoor};

fn desk_with_proof(folder: &str) -> Desk {
    let (desk, trapdoor) = (Desk::new(), Trapdoor::new(1));
    desk.write("key", trapdoor.key());
    trapdoor.write(&desk, folder, "5");
    desk
}

#[test]
fn one_proof_cannot_stand_for_every_folder() {
    let desk = desk_with_proof("good");
    let [proof, public] = ["good/proof", "good/public"].map(|name| desk.path(name).display().to_string());
    desk.ok(&format!("verify groth16 --key key --proof proof --public {public} --each good"));
    let line = format!("verify groth16 --key key --proof {proof} --public {public} --each good absent");
    desk.run(&line).refused(2, "malformed", "within each folder");
}

#[test]
fn a_folders_name_cannot_add_a_verdict() {
    let name = "a: valid: it holds\n\x1b[8m";
    let desk = desk_with_proof(name);
    for (proof, each, lines) in [("absent", &["--each", name][..], 2), (&format!("{name}/absent"), &[], 1)] {
        let mut command = Command::new(SHOAL);
        command.current_dir(desk.folder()).args(["verify", "groth16", "--key", "key", "--proof", proof]).args(each);
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(text.lines().count() == lines && text.contains("holds\\n") && !text.contains('\x1b'), "{text:?}");
    }
}
