//! `shoal completions` and `shoal manual`, made from the command's own definition.

use std::io;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;

use crate::output::Report;

pub fn completions(mut command: Command, shell: Shell) -> Result<Report> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "shoal", &mut script);
    report(script)
}

/// One page, with a section for every command.
pub fn page(command: Command) -> Result<Report> {
    let (mut command, mut page) = (command.disable_help_subcommand(true), Vec::new());
    command.build();
    let man = Man::new(command.clone());
    for section in [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
        Man::render_extra_section,
    ] {
        section(&man, &mut page)?;
    }
    let mut page = String::from_utf8(page)?.replace(".SH EXTRA", ".SH \"EXIT STATUS\"").into_bytes();
    command.get_subcommands().try_for_each(|command| describe(command, &mut page))?;
    report(page)
}

fn describe(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let (man, mut sections) = (Man::new(command.clone()), Vec::new());
    man.render_description_section(&mut sections)?;
    man.render_synopsis_section(&mut sections)?;
    man.render_options_section(&mut sections)?;
    let title = command.get_bin_name().unwrap_or_default().to_uppercase();
    let sections = String::from_utf8_lossy(&sections).replace(".SH DESCRIPTION\n", "").replace(".SH ", ".SS ");
    page.extend(format!(".SH \"{title}\"\n{sections}").bytes());
    command.get_subcommands().try_for_each(|command| describe(command, page))
}

fn report(text: Vec<u8>) -> Result<Report> {
    let text = String::from_utf8(text)?;
    Ok(Report::new(text.clone(), json!({ "text": text })))
}
