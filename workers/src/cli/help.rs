//! Sorts the commands into the groups that `juror --help` lists.

use clap::Command;

/// Each group's title and its commands. A test checks that every command is in exactly one group.
pub(super) const GROUPS: [(&str, &[&str]); 7] = [
    ("Start", &["demo", "init", "doctor", "completions"]),
    ("Score", &["score", "work", "serve", "submit", "rules", "retry"]),
    ("Read scores", &["results", "summary", "explain", "compare", "suite"]),
    ("Find out why", &["why", "failures", "discover"]),
    ("Improve the judge", &["rubric", "label", "calibrate", "rollout", "backfill"]),
    ("Operate", &["status", "alarms", "budget", "judge", "dead"]),
    ("Look after the store", &["forget", "audit", "store"]),
];

/// Gives the top-level command a help template that lists its subcommands in groups. clap has
/// headings for options, but none for subcommands.
pub(super) fn grouped(juror: Command) -> Command {
    let heading = juror.get_styles().get_header();
    let literal = juror.get_styles().get_literal();
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        template += &format!("\n{heading}{title}:{heading:#}\n");
        for command in names.iter().filter_map(|name| juror.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            template += &format!("  {literal}{name:<13}{literal:#}{about}\n");
        }
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    juror.help_template(template)
}
