//! The example at the end of each command's help.

use clap::Command;

/// Each command, and the arguments of its example.
const EXAMPLES: &[(&str, &str)] = &[
    ("", "demo"),
    ("demo", "--failover"),
    ("serve", "--config icesweep.toml"),
    ("run", "expire-snapshots lake.sales.orders --set snapshot.keep.duration=7d --dry-run"),
    ("completions", "bash > ~/.local/share/bash-completion/completions/icesweep"),
    ("catalog", "add lake --from-pyiceberg"),
    ("catalog add", "lake --type sql --uri postgresql://iceberg@db/lake"),
    ("catalog list", "-o json"),
    ("catalog sync", "lake"),
    ("catalog remove", "lake"),
    ("table", "explain lake.sales.orders"),
    ("table list", "--catalog lake --search orders"),
    ("table show", "lake.sales.orders"),
    ("table verify", "/warehouse/sales/orders"),
    ("table explain", "lake.sales.orders --set snapshot.keep.duration=1d"),
    ("policy", "set lake --amoro-defaults"),
    ("policy set", "'lake.sales.*' table-expire.enabled=true snapshot.keep.duration=7d"),
    ("policy unset", "lake.sales.orders snapshot.keep.duration"),
    ("policy show", "lake.sales.orders"),
    ("process", "list --status running"),
    ("process list", "--status failed --since 1d"),
    ("process show", "7541238840213504000"),
    ("process files", "7541238840213504000 -o csv"),
    ("process watch", "7541238840213504000"),
    ("process cancel", "7541238840213504000"),
    ("process apply", "7541238840213504000"),
    ("process restore", "7541238840213504000"),
    ("cluster", "status"),
    ("cluster status", "--coordinator https://icesweep.example.com:7460"),
    ("cluster pause", "--catalog lake --reason migration"),
    ("cluster resume", "--catalog lake"),
];

pub fn add(command: Command) -> Command {
    add_below(command, "")
}

fn add_below(mut command: Command, path: &str) -> Command {
    if let Some((_, arguments)) = EXAMPLES.iter().find(|(known, _)| *known == path) {
        command = command.after_help(format!("Example:\n  icesweep {}", format!("{path} {arguments}").trim()));
    }
    command.mut_subcommands(|below| {
        let path = format!("{path} {}", below.get_name());
        add_below(below, path.trim())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_examples_parse(command: &Command) {
        let example = command.get_after_help().unwrap_or_else(|| panic!("{command} has no example")).to_string();
        let words = example.split_whitespace().skip(1).take_while(|word| *word != ">");
        crate::command_line().try_get_matches_from(words).unwrap();
        command.get_subcommands().filter(|below| !below.is_hide_set()).for_each(assert_examples_parse);
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        assert_examples_parse(&crate::command_line());
    }
}
