//! What a command prints, and its exit code.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use shoal_verifier::appraisal::Appraisal;
use shoal_verifier::{Verdict, verdict_name, verdict_of};

/// A command's result, for people and for programs.
pub struct Report {
    text: String,
    json: Value,
    exit_code: u8,
    is_error: bool,
}

impl Report {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, exit_code: 0, is_error: false }
    }

    pub fn verdict(verdict: Verdict, reason: &str) -> Self {
        let exit_code = match verdict {
            Verdict::Valid => 0,
            Verdict::Malformed | Verdict::Unspecified => 2,
            Verdict::Unauthenticated => 3,
            _ => 1,
        };
        let name = verdict_name(verdict);
        Self { exit_code, ..Self::new(format!("{name}: {reason}"), json!({ "verdict": name, "reason": reason })) }
    }

    pub fn appraisal(appraisal: &Appraisal) -> Self {
        let report =
            Self::verdict(appraisal.verdict(), &appraisal.reason).with(json!({ "devices": appraisal.devices }));
        if appraisal.round == 0 {
            return report;
        }
        report.with(json!({
            "round": appraisal.round,
            "policy": appraisal.policy,
            "context": appraisal.context,
            "round_start": appraisal.round_start,
            "fresh_until": appraisal.fresh_until,
        }))
    }

    /// A failure that says nothing about the input, such as an unreachable server, has the verdict `error`.
    pub fn from_error(error: &anyhow::Error) -> Self {
        let mut causes: Vec<String> = error.chain().map(ToString::to_string).collect();
        causes.dedup();
        let reason = causes.join(": ");
        let report = match error.downcast_ref() {
            Some(cause) => Self::verdict(verdict_of(cause), &reason),
            None => Self::verdict(Verdict::Unspecified, &reason).with(json!({ "verdict": "error" })),
        };
        Self { text: format!("error: {reason}"), is_error: true, ..report }
    }

    /// Adds the members of a JSON object.
    pub fn with(mut self, members: Value) -> Self {
        if let (Value::Object(own), Value::Object(members)) = (&mut self.json, members) {
            own.extend(members);
        }
        self
    }

    /// Adds a line to the text.
    pub fn and_line(mut self, line: impl AsRef<str>) -> Self {
        self.text = format!("{}\n{}", self.text, line.as_ref());
        self
    }

    pub fn print(&self, json: bool) -> io::Result<()> {
        match (json, self.is_error) {
            (true, _) => writeln!(io::stdout(), "{}", self.json),
            (false, false) => writeln!(io::stdout(), "{}", self.text.trim_end()),
            (false, true) => writeln!(io::stderr(), "{}", self.text),
        }
    }

    pub fn finish(self, json: bool) -> ExitCode {
        match self.print(json) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                progress(format!("error: cannot write the result: {cause}"));
                ExitCode::from(2)
            }
            _ => ExitCode::from(self.exit_code),
        }
    }
}

/// A line on stderr, which nobody needs to be reading.
pub fn progress(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", line.as_ref());
}

/// "1 device" or "2 devices".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
