//! Every constraint is needed. Each line that is marked with a rule is removed from a copy of the source, or rewritten
//! where a value must remain. The copy is compiled, and must take a forgery that the real circuit refuses.

mod attestation;
mod execution;
#[path = "../../../bn254/forgeries/mod.rs"]
mod forgeries;
mod merge;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use shoal_attest::hashing::Domain;

use self::execution::{Attempt, accepts};
use crate::circuits::Circuit;
use crate::recursion::test_setup::TestSetup;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SHARED: &str = "shared/src/lib.nr";

struct Case {
    /// Up to any parenthesis, this is the mark in the source.
    rule: String,
    /// For a marked line that holds one of these texts. Any other marked line is removed.
    rewrites: Vec<(&'static str, String)>,
    /// For the real circuit, and for the weakened one.
    attempts: [Attempt; 2],
}

/// The files of one package and of the library, by their paths.
#[derive(Clone)]
struct Sources(BTreeMap<PathBuf, String>);

impl Sources {
    fn read(package: &str) -> Self {
        let files = [package, "shared"].into_iter().map(Path::new).flat_map(|package| {
            let sources = fs::read_dir(Path::new(ROOT).join(package).join("src")).unwrap();
            let sources = sources.map(|entry| package.join("src").join(entry.unwrap().file_name()));
            sources.chain([package.join("Nargo.toml")])
        });
        Self(files.map(|path| (path.clone(), fs::read_to_string(Path::new(ROOT).join(path)).unwrap())).collect())
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(|text| text.lines())
    }

    fn replace(&mut self, old: &str, new: &str) {
        assert_eq!(self.0.values().map(|text| text.matches(old).count()).sum::<usize>(), 1, "{old}");
        self.0.values_mut().for_each(|text| *text = text.replace(old, new));
    }

    fn without(&self, line: &str, case: &Case) -> Self {
        let mut sources = self.clone();
        if case.rewrites.iter().any(|(old, _)| line.contains(old)) {
            case.rewrites.iter().for_each(|(old, new)| sources.replace(old, new));
        } else {
            sources.replace(line, "");
        }
        *sources.0.get_mut(Path::new(SHARED)).unwrap() += include_str!("weakening.nr");
        sources
    }

    fn write(&self, folder: &Path) {
        for (path, text) in &self.0 {
            fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            fs::write(folder.join(path), text).unwrap();
        }
    }
}

impl Case {
    fn mark(&self) -> &str {
        self.rule.split('(').next().unwrap()
    }
}

fn marks(line: &str) -> impl Iterator<Item = &str> {
    line.split_once("// Rule: ").into_iter().flat_map(|(_, names)| names.split(", "))
}

fn without_input(domain: Domain, position: usize) -> Vec<(&'static str, String)> {
    vec![("inputs[i];", format!("if (domain == {}) & (i == {position}) {{ 0 }} else {{ inputs[i] }};", domain as u8))]
}

/// `unused` are the library's rules that this package has no use for.
fn show_each_is_needed(package: &str, real: &Circuit, cases: &[Case], unused: &[&str], setup: &TestSetup) {
    let sources = Sources::read(package);
    for line in sources.lines().filter(|line| !line.contains("fn ") && !line.starts_with("use ")) {
        let code = line.split("//").next().unwrap();
        let is_check = ["assert", "verify", "_bits", "_bytes", ": bool"].iter().any(|word| code.contains(word));
        assert!(!is_check || marks(line).next().is_some() || line.ends_with("// Implied"), "no rule: {line}");
        let has_a_case = |mark| unused.contains(&mark) || cases.iter().any(|case| case.mark() == mark);
        assert!(marks(line).all(has_a_case), "no forgery: {line}");
    }

    let (scratch, mut variants) = (tempfile::tempdir().unwrap(), Vec::new());
    for case in cases {
        for attempt in &case.attempts {
            assert!(!accepts(real.compiled, attempt, setup), "the circuit takes the forgery against {}", case.rule);
        }
        let lines: Vec<_> = sources.lines().filter(|line| marks(line).any(|mark| mark == case.mark())).collect();
        assert!(!lines.is_empty(), "the circuit has lost {}", case.rule);
        for line in lines {
            let folder = scratch.path().join(variants.len().to_string());
            sources.without(line, case).write(&folder);
            variants.push((case, line, folder.join(package)));
        }
    }
    // One process for all, because the compiler takes seconds to warm up.
    let mut compiler = Command::new("node");
    compiler.arg(Path::new(ROOT).join("compile.js")).arg("--weakened").args(variants.iter().map(|(.., folder)| folder));
    let output = compiler.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let is_still_refused = |(case, _, folder): &&(&Case, &str, PathBuf)| {
        !accepts(&fs::read(folder.with_extension("acir.gz")).unwrap(), &case.attempts[1], setup)
    };
    let refused: Vec<_> = variants.iter().filter(is_still_refused).map(|(case, line, _)| (&case.rule, line)).collect();
    assert!(refused.is_empty(), "another rule stands in for each of {refused:#?}");
    println!("{package}: {} rules, in {} weakened circuits", cases.len(), variants.len());
}
