//! The libFuzzer program behind `scripts/fuzz`, which sets its environment variables.

#![no_main]

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, panic, process};

use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};
use shoal_fuzz::{Parser, Target};

struct Run {
    target: Target,
    started: Duration,
    budget: Option<Duration>,
}

thread_local!(static RUN: RefCell<Run> = RefCell::new(Run::start()));

libfuzzer_sys::fuzz_target!(init: RUN.with(|_| ()), |input: &[u8]| RUN.with_borrow_mut(|run| run.step(input)));

impl Run {
    fn start() -> Self {
        let folder = PathBuf::from(env::var_os("SHOAL_FUZZ_FOLDER").unwrap_or_else(|| usage()));
        let name = env::var("SHOAL_FUZZ_TARGET").unwrap_or_else(|_| usage());
        let seconds = env::var("SHOAL_FUZZ_SECONDS").ok().map(|text| text.parse().unwrap_or_else(|_| usage()));
        let target = Target::new(&name, &folder.join("keys")).unwrap_or_else(|| usage());
        for (number, seed) in target.seeds().iter().enumerate() {
            fs::write(folder.join(format!("corpus/seed-{number}")), seed).expect("the corpus is a folder");
        }
        let_libraries_unwind();
        Self { target, started: cpu_time(), budget: seconds.map(Duration::from_secs) }
    }

    fn step(&mut self, input: &[u8]) {
        self.target.run(input);
        let spent = cpu_time() - self.started;
        if self.budget.take_if(|budget| spent >= *budget).is_some() {
            for Parser { name, runs, accepted, .. } in &self.target.parsers {
                eprintln!("parser: {name}: {runs} runs, {accepted} accepted");
            }
            eprintln!("stat::cpu_seconds: {}", spent.as_secs());
            // libFuzzer's own limit counts wall-clock time. On this signal it prints its figures and exits.
            kill_process(getpid(), Signal::USR1).expect("a process may signal itself");
        }
    }
}

/// libFuzzer's hook aborts on any panic. Shoal contains those of Plonky2's decoder and verifier on purpose, so one from
/// a library is a finding only if nothing catches it. The workspace's own sources have relative paths.
fn let_libraries_unwind() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(location) if Path::new(location.file()).is_absolute() => eprintln!("library {panic}"),
        _ => abort(panic),
    }));
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

fn usage() -> ! {
    eprintln!("Run this through scripts/fuzz. The targets are: {}", Target::names().join(" "));
    process::exit(2)
}
