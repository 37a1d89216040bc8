//! The commands in groups, as `juror --help` lists them.

use clap::Command;

pub(super) const GROUPS: [(&str, &[&str]); 6] = [
    ("Start", &["demo", "init", "doctor", "completions"]),
    ("Score", &["score", "work", "serve", "submit", "rules", "retry"]),
    ("Read scores", &["results", "summary", "explain", "compare", "suite"]),
    ("Improve the judge", &["rubric", "label", "calibrate", "rollout", "backfill"]),
    ("Operate", &["status", "alarms", "budget", "judge", "dead"]),
    ("Look after the store", &["forget", "audit", "store"]),
];

/// clap has headings for options, and none for commands.
pub(super) fn grouped(juror: Command) -> Command {
    let (heading, literal) = (juror.get_styles().get_header(), juror.get_styles().get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        template += &format!("\n{heading}{title}:{heading:#}\n");
        for command in names.iter().filter_map(|name| juror.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().cloned());
            template += &format!("  {literal}{name:<13}{literal:#}{}\n", about.unwrap_or_default());
        }
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    juror.help_template(template)
}
