//! `shoal-install` on folders that it must refuse.

use crate::site::Site;

#[test]
fn a_refused_folder_is_kept_and_nothing_is_installed_or_overwritten() {
    let Some(site) = Site::new(&["host"]) else { return };
    site.run(
        "shoal fleet init fleet
        shoal fleet verifier fleet --out 'a verifier'
        cp -r 'a verifier' mistyped && echo 'retained = 1' >> mistyped/verifier.toml
        cp -r 'a verifier' mixed && touch mixed/board.toml
        shoal fleet verifier fleet --out second
        for folder in *; do scp -r \"$folder\" host.example:; done",
    );
    let install = |folder: &str| format!("ssh host.example \"shoal-install {folder}\"");
    let files = || site.run("cd \"$SITE/host.example\" && find home var/lib -name state -prune -o -print | sort");

    let before = files();
    for (folder, reason) in [
        ("", "usage"),
        ("absent", "is not a folder"),
        ("fleet", "has no board.toml"),
        ("mixed", "has both"),
        ("mistyped", "unknown field `retained`"),
    ] {
        site.refuses(&install(folder), reason);
    }
    assert_eq!(files(), before);

    site.run(&install("'a verifier/'"));
    assert!(!site.root("host").join("home/a verifier").exists());
    let installed = files();
    site.refuses(&install("second"), "already exists");
    assert_eq!(files(), installed);
    site.run("cmp 'a verifier/member.key' \"$SITE/host.example/var/lib/shoal-verifier/member.key\"");
}
