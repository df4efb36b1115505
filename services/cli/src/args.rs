//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand};
use icesweep_runtime::credentials::Credentials;
use icesweep_runtime::duration_flag;
use icesweep_runtime::logs::LogOptions;
use icesweep_settings::Action;

use crate::output::Format;

/// Keeps Apache Iceberg tables clean, without Spark or a JVM.
#[derive(Parser)]
#[command(name = "icesweep", version, next_help_heading = "Global options")]
pub struct Arguments {
    /// Coordinators to talk to, separated by commas. Without this, commands run by themselves on the data directory.
    #[arg(long, global = true, env = "ICESWEEP_COORDINATOR", value_name = "URL[,URL…]")]
    pub coordinator: Option<String>,
    /// Where catalogs and the process record are kept. [default: icesweep in your data directory]
    #[arg(long, global = true, env = "ICESWEEP_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// How to print results.
    #[arg(short, long, global = true, env = "ICESWEEP_OUTPUT", default_value = "table", ignore_case = true)]
    pub output: Format,
    #[command(flatten)]
    pub memory: icesweep_worker::MemoryOptions,
    #[command(flatten)]
    pub logs: LogOptions,
    #[command(flatten)]
    pub credentials: Credentials,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a messy table, compact and clean it, and show the record.
    Demo(Demo),
    #[command(hide = true, subcommand)]
    DemoNode(DemoNode),
    /// Run a coordinator, a worker and the dashboard in one process, on the data directory.
    Serve(Box<Serve>),
    #[command(flatten)]
    Client(ClientCommand),
    /// Print a script that makes your shell complete these commands.
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// A child of `demo --failover`.
#[derive(Subcommand)]
pub enum DemoNode {
    Coordinator { id: String, folder: PathBuf },
    Worker { id: String, addresses: String },
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Run an action on a table, a namespace or a pattern, and wait for it.
    Run(Run),
    /// Register and discover catalogs.
    #[command(subcommand)]
    Catalog(CatalogCommand),
    /// Look at tables.
    #[command(subcommand)]
    Table(TableCommand),
    /// Keep settings for catalogs, namespaces and tables, without touching the tables.
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Look at, stop, carry out or undo runs.
    #[command(subcommand)]
    Process(ProcessCommand),
    /// See who is doing what; stop or restart all deleting.
    #[command(subcommand)]
    Cluster(ClusterCommand),
}

#[derive(Args)]
pub struct Demo {
    /// An empty or new folder for the table and its record. [default: a new temporary one, which is kept]
    #[arg(long, env = "ICESWEEP_DIR", value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Only write the messy table, to clean it yourself.
    #[arg(long, env = "ICESWEEP_NO_CLEAN", value_parser = BoolishValueParser::new())]
    pub no_clean: bool,
    /// Start two coordinators and two workers, kill one of each in the middle of a job, and watch it finish.
    #[arg(long, env = "ICESWEEP_FAILOVER", conflicts_with = "no_clean", value_parser = BoolishValueParser::new())]
    pub failover: bool,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub worker: icesweep_worker::Options,
    #[command(flatten)]
    pub coordinator: icesweep_coordinator::Options,
}

fn action_help() -> String {
    format!("{}; or all, for those that a table has settings for", Action::CLEANUPS.map(Action::name).join(", "))
}

#[derive(Args)]
pub struct Run {
    #[arg(help = action_help())]
    pub action: String,
    /// catalog.namespace.table, the path or URL of a filesystem table, catalog.namespace, or a pattern: 'lake.*.orders'.
    pub table: String,
    #[command(flatten)]
    pub settings: SettingFlags,
    /// Only plan. `process files` shows the plan, and `process apply` carries it out.
    #[arg(long, env = "ICESWEEP_DRY_RUN", value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    #[command(flatten)]
    pub submission: Submission,
}

#[derive(Args)]
pub struct TableArgument {
    /// catalog.namespace.table, or the path or URL of a filesystem (Hadoop) table.
    pub table: String,
}

#[derive(Args)]
pub struct SettingFlags {
    /// A setting that outranks the table's properties. Repeat it for more; in the variable, one a line.
    #[arg(long, env = "ICESWEEP_SET", value_name = "KEY=VALUE", value_delimiter = '\n')]
    pub set: Vec<String>,
}

#[derive(Args)]
pub struct Submission {
    /// Return once the process is queued. Needs a coordinator, or `icesweep serve`.
    #[arg(long, env = "ICESWEEP_NO_WAIT", value_parser = BoolishValueParser::new())]
    pub no_wait: bool,
    /// Makes the command safe to repeat: the same id gives the same process.
    #[arg(long, env = "ICESWEEP_REQUEST_ID", value_name = "ID")]
    pub request_id: Option<String>,
}

#[derive(Subcommand)]
pub enum CatalogCommand {
    /// Register a catalog, and discover its tables.
    Add(CatalogAdd),
    /// List the catalogs.
    List,
    /// Discover tables now.
    Sync {
        /// [default: every catalog]
        name: Option<String>,
    },
    /// Forget a catalog. Its tables and their history are not touched.
    Remove { name: String },
}

#[derive(Args)]
pub struct CatalogAdd {
    /// The first part of its tables' names. For a SQL catalog, also its catalog_name unless -p catalog-name gives that.
    pub name: String,
    /// filesystem, sql, rest, glue or hive.
    #[arg(long = "type", env = "ICESWEEP_TYPE", value_name = "TYPE", required_unless_present = "from_pyiceberg")]
    pub kind: Option<String>,
    /// Take the catalog of this name from PyIceberg's configuration. The other flags outrank it.
    /// [default: the .pyiceberg.yaml that PyIceberg would read]
    #[arg(long, env = "ICESWEEP_FROM_PYICEBERG", value_name = "FILE", require_equals = true)]
    pub from_pyiceberg: Option<Option<PathBuf>>,
    /// A REST or Hive catalog's server, or a SQL catalog's database as PyIceberg or JDBC spells it.
    #[arg(long, env = "ICESWEEP_URI", hide_env_values = true)]
    pub uri: Option<String>,
    /// The folder that holds a filesystem catalog's namespaces, or the warehouse to ask a REST catalog for.
    #[arg(long, env = "ICESWEEP_WAREHOUSE", value_name = "LOCATION")]
    pub warehouse: Option<String>,
    /// A catalog property, or a setting for all its tables. Repeat it for more; in the variable, one a line.
    #[arg(
        short,
        long,
        env = "ICESWEEP_PROPERTY",
        value_name = "KEY=VALUE",
        value_delimiter = '\n',
        hide_env_values = true
    )]
    pub property: Vec<String>,
}

#[derive(Subcommand)]
pub enum TableCommand {
    /// List the known tables.
    List {
        /// Only this catalog's.
        #[arg(long, env = "ICESWEEP_CATALOG")]
        catalog: Option<String>,
        /// Only those whose name holds each of these words.
        #[arg(long, env = "ICESWEEP_SEARCH", value_name = "WORDS")]
        search: Option<String>,
    },
    /// Show a table's location, settings and schedules.
    Show(TableArgument),
    /// Check that every file that a retained snapshot needs is there. Exits with 1 if one is not.
    Verify(TableArgument),
    /// Show where a table's bytes are, what holds them, and what a cleanup would free.
    Explain {
        #[command(flatten)]
        table: TableArgument,
        #[command(flatten)]
        settings: SettingFlags,
    },
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Add settings to a policy.
    Set {
        /// catalog, catalog.namespace.* or catalog.namespace.table.
        target: String,
        #[arg(value_name = "KEY=VALUE", required_unless_present = "amoro_defaults")]
        settings: Vec<String>,
        /// Turn on what Amoro does by default: hourly expiry of snapshots over 12 hours old, and dangling deletes.
        #[arg(long, env = "ICESWEEP_AMORO_DEFAULTS", value_parser = BoolishValueParser::new())]
        amoro_defaults: bool,
    },
    /// Take settings out of a policy.
    Unset {
        /// catalog, catalog.namespace.* or catalog.namespace.table.
        target: String,
        #[arg(value_name = "KEY", required_unless_present = "all")]
        names: Vec<String>,
        /// Remove the whole policy.
        #[arg(long, env = "ICESWEEP_ALL", value_parser = BoolishValueParser::new())]
        all: bool,
    },
    /// List the policies, or show each setting of one target and where its value comes from.
    Show { target: Option<String> },
}

#[derive(Subcommand)]
pub enum ProcessCommand {
    /// List processes, newest first.
    List(ProcessList),
    /// Show a process, its summary and each attempt.
    Show { id: i64 },
    /// List the files that a process removed, or planned to.
    Files { id: i64 },
    /// Wait for a process. Exits with 0 only if it succeeds.
    Watch { id: i64 },
    /// Stop a process.
    Cancel { id: i64 },
    /// Carry out a saved plan. Whatever fails a fresh check is left out.
    Apply(FollowUp),
    /// Copy a process's files back from the trash.
    Restore(FollowUp),
}

#[derive(Args)]
pub struct FollowUp {
    /// The id of the earlier process.
    pub id: i64,
    #[command(flatten)]
    pub submission: Submission,
}

#[derive(Args)]
pub struct ProcessList {
    /// Only this table's.
    #[arg(long, env = "ICESWEEP_TABLE")]
    pub table: Option<String>,
    /// Only this catalog's.
    #[arg(long, env = "ICESWEEP_CATALOG")]
    pub catalog: Option<String>,
    /// Only this action's.
    #[arg(long, env = "ICESWEEP_ACTION")]
    pub action: Option<String>,
    /// Only those in one of these statuses, such as running,failed.
    #[arg(long, env = "ICESWEEP_STATUS", value_delimiter = ',')]
    pub status: Vec<String>,
    /// Only those queued within this long.
    #[arg(long, env = "ICESWEEP_SINCE", value_name = "DURATION", value_parser = duration_flag)]
    pub since: Option<Duration>,
    /// At most this many.
    #[arg(long, alias = "page-size", env = "ICESWEEP_LIMIT", value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(i32).range(1..))]
    pub limit: i32,
    /// Carry on where an earlier list stopped.
    #[arg(long, env = "ICESWEEP_PAGE_TOKEN", value_name = "TOKEN")]
    pub page_token: Option<String>,
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show coordinators, buckets, workers and pauses.
    Status,
    /// Stop all new deleting. Running jobs stop after their current batch, and wait.
    Pause {
        #[command(flatten)]
        scope: PauseScope,
        /// A note for other operators.
        #[arg(long, env = "ICESWEEP_REASON")]
        reason: Option<String>,
    },
    /// Lift a pause.
    Resume(PauseScope),
}

#[derive(Args)]
pub struct PauseScope {
    /// Only this catalog.
    #[arg(long, env = "ICESWEEP_CATALOG", value_parser = not_blank)]
    pub catalog: Option<String>,
    /// Only this table.
    #[arg(long, env = "ICESWEEP_TABLE", value_parser = not_blank)]
    pub table: Option<String>,
}

/// An unset shell variable must not widen a resume to the whole cluster.
fn not_blank(name: &str) -> Result<String, &'static str> {
    if name.trim().is_empty() { Err("expected a name") } else { Ok(name.to_owned()) }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn assert_flags_have_variables(command: &clap::Command) {
        for flag in command.get_arguments().filter(|flag| !flag.is_positional()) {
            let expected = format!("ICESWEEP_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(expected.as_str()));
        }
        command.get_subcommands().for_each(assert_flags_have_variables);
    }

    #[test]
    fn a_blank_scope_is_not_taken_for_the_whole_cluster() {
        assert!(Arguments::try_parse_from(["icesweep", "cluster", "resume", "--table", " "]).is_err());
    }

    #[test]
    fn every_flag_has_a_variable_of_its_own_name() {
        Arguments::command().debug_assert();
        assert_flags_have_variables(&Arguments::command());
    }
}
