//! Tests that the manual's reference pages match the commands and the config. `make schemas`
//! rewrites the pages.

use std::{fs, path::Path};

use clap::{Arg, Args, Command, CommandFactory};
use serde_json::Value;

use super::{Cli, filters::FilterFlags, help::GROUPS};

/// Fails unless the page `docs/NAME` equals `generated`. With `JUROR_WRITE_SCHEMAS`, writes it
/// first.
fn check(name: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name);
    if std::env::var_os("JUROR_WRITE_SCHEMAS").is_some() {
        fs::write(&path, generated).unwrap();
    }
    let published = fs::read_to_string(&path).unwrap_or_default();
    assert!(published == generated, "docs/{name} has drifted; run `make schemas`");
}

/// Escapes text for a cell of a Markdown table.
fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

/// A command that has only the filters of `juror results`, which several commands share.
fn filters() -> Command {
    let mut filters = FilterFlags::augment_args(Command::new("filters"));
    filters.build();
    filters
}

/// The Markdown table of some arguments.
fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let row = |arg: &Arg| {
        let values =
            Vec::from_iter(arg.get_possible_values().iter().map(|it| it.get_name().to_owned()));
        let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        if arg.get_action().takes_values() {
            if !values.is_empty() {
                help += &format!(" [one of: {}]", values.join(", "));
            }
            help.extend(
                arg.get_default_values().iter().map(|it| format!(" [default: {}]", it.display())),
            );
        }
        format!("| `{}` | {} |\n", cell(&arg.to_string()), cell(help.trim()))
    };
    let shown = arguments.filter(|arg| arg.get_id() != "help" && !arg.is_hide_set());
    match String::from_iter(shown.map(row)) {
        rows if rows.is_empty() => rows,
        rows => format!("\n| Argument | Means |\n|---|---|\n{rows}"),
    }
}

/// The section of a command, followed by those of its subcommands.
fn describe(command: &Command) -> String {
    let name = command.get_bin_name().unwrap();
    let about = command.get_about().unwrap();
    // Global flags and filters are listed once, at the top of the page.
    let filters = filters();
    let has = |command: &Command, arg: &Arg| {
        command.get_arguments().any(|it| it.get_id() == arg.get_id())
    };
    let takes_filters = filters.get_arguments().all(|filter| has(command, filter));
    let is_shared = |arg: &Arg| arg.is_global_set() || (takes_filters && has(&filters, arg));
    let options = table(command.get_arguments().filter(|arg| !is_shared(arg)));
    let note = if takes_filters { " It takes the [filters](#filters)." } else { "" };
    let own = format!("\n### `{name}`\n\n{about}.{note}\n{options}");
    let inner = command.get_subcommands().filter(|it| it.get_name() != "help" && !it.is_hide_set());
    own + &String::from_iter(inner.map(describe))
}

#[test]
fn the_command_reference_has_each_command_in_one_group() {
    let mut juror = Cli::command();
    let mut all = Vec::from_iter(juror.get_subcommands().map(Command::get_name));
    let mut grouped = GROUPS.map(|group| group.1).concat();
    all.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(all, grouped);

    juror.build();
    let mut text = "# Command reference\n\n`make schemas` writes this page from the code. \
        [Using the command line](commands.md) has output and exit statuses.\nEvery command takes these:\n"
        .to_owned();
    text += &table(juror.get_arguments().filter(|arg| arg.is_global_set()));
    text += "\n## Filters\n\nSeveral commands choose stored results with these:\n";
    text += &table(filters().get_arguments());
    for (title, names) in GROUPS {
        text += &format!("\n## {title}\n");
        text.extend(names.iter().map(|name| describe(juror.find_subcommand(name).unwrap())));
    }
    assert!(!text.contains("|  |"), "every argument has its help");
    check("command-reference.md", &text);
}

/// Follows `$ref` and unwraps `Option`, to reach the schema that describes the value itself.
fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    match (schema["$ref"].as_str(), schema["anyOf"].as_array()) {
        (Some(name), _) => resolved(root.pointer(&name[1..]).unwrap(), root),
        (_, Some(both)) if both.len() == 2 && both[1]["type"] == "null" => resolved(&both[0], root),
        _ => schema,
    }
}

/// A schema's type in the manual's words, such as `list of string`.
fn type_of(schema: &Value, root: &Value) -> String {
    let schema = resolved(schema, root);
    let each = |key: &str, name: &dyn Fn(&Value) -> String| {
        let names = schema[key].as_array()?.iter().filter(|it| !it.is_null() && **it != "null");
        Some(Vec::from_iter(names.map(name)).join(" or "))
    };
    let named = |name: &Value| match name.as_str().unwrap_or("any") {
        "array" => format!("list of {}", type_of(&schema["items"], root)),
        "object" => "table".to_owned(),
        name => name.to_owned(),
    };
    (schema.get("const").map(|value| format!("`{value}`")))
        .or_else(|| each("enum", &|value| format!("`{value}`")))
        .or_else(|| each("oneOf", &|it| type_of(it, root)))
        .or_else(|| each("anyOf", &|it| type_of(it, root)))
        .or_else(|| each("type", &named))
        .unwrap_or_else(|| named(&schema["type"]))
}

/// The section of one table of the config, followed by those of the tables inside it. `path` is the
/// prefix of its keys.
fn keys(title: &str, path: &str, table: &Value, root: &Value) -> String {
    let mut rows = String::new();
    let mut inner = String::new();
    for (key, schema) in table["properties"].as_object().unwrap() {
        let own = resolved(schema, root);
        let path = format!("{path}{key}");
        // A key that holds a table, a list of tables or a map of tables gets its own section.
        let nested = [
            (format!("[{path}]"), own),
            (format!("[[{path}]]"), resolved(&own["items"], root)),
            (format!("[{path}.NAME]"), resolved(&own["additionalProperties"], root)),
        ];
        if let Some((title, table)) = nested.iter().find(|it| it.1["properties"].is_object()) {
            inner += &keys(
                &format!("`{title}`"),
                &format!("{}.", title.trim_matches(['[', ']'])),
                table,
                root,
            );
            continue;
        }
        let is_required =
            table["required"].as_array().is_some_and(|all| all.contains(&key[..].into()));
        let default = match &schema["default"] {
            _ if is_required => "Required".to_owned(),
            Value::Null => String::new(),
            value => format!("`{value}`"),
        };
        let means =
            schema["description"].as_str().or(own["description"].as_str()).unwrap_or_default();
        assert!(!means.is_empty(), "`{path}` needs a doc comment");
        rows += &format!("| `{key}` | {} | {default} | {} |\n", type_of(schema, root), cell(means));
    }
    let about = table["description"].as_str().map(|it| cell(it) + "\n\n").unwrap_or_default();
    format!(
        "\n## {title}\n\n{about}| Key | Type | Default | Means |\n|---|---|---|---|\n{rows}{inner}"
    )
}

#[test]
fn the_config_reference_has_each_key() {
    let root = schemars::schema_for!(juror_base::config::ConfigFile).to_value();
    let head = "# Config reference\n\n`make schemas` writes this page from the code. \
        [Using the command line](commands.md#jurortoml) says where Juror finds the file.\n";
    check("config-reference.md", &(head.to_owned() + &keys("`juror.toml`", "", &root, &root)));
}
