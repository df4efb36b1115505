//! What a process is asked to do.

use icesweep_settings::{Action, Properties, check_overrides, quote};

use crate::model::json::from_json;

const DRY_RUN: &str = "dry-run";
const APPLY_PLAN: &str = "apply-plan";
const RESTORE_OF: &str = "restore-of";

/// What a process is to do: its `process_type` and `process_parameters`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Parameters {
    pub action: Action,
    pub settings: Properties,
    pub dry_run: bool,
    /// The process whose plan is applied, or whose files are restored.
    pub source_process_id: Option<i64>,
}

impl Parameters {
    pub(crate) fn of(action: Action) -> Self {
        Parameters { action, settings: Properties::new(), dry_run: false, source_process_id: None }
    }

    /// An error says why the row can never run. Plain SQL can put anything in it.
    pub(crate) fn parse(process_type: &str, json: Option<&str>) -> Result<Self, String> {
        let action = process_type.parse().map_err(|_| format!("unknown process type {}", quote(process_type)))?;
        let mut settings =
            from_json(json).map_err(|error| format!("process_parameters is not a JSON object: {error}"))?;
        let dry_run = take(&mut settings, DRY_RUN, "true or false")?.unwrap_or(false);
        let source_process_id = take(&mut settings, source_key(action), "a process id")?;
        let settings = check_overrides(&settings).map_err(|error| error.to_string())?;
        if dry_run && (source_process_id.is_some() || !Action::CLEANUPS.contains(&action)) {
            return Err(format!("this {action} process has no dry run"));
        }
        if action == Action::Restore && source_process_id.is_none() {
            return Err(format!("a restore needs the parameter {RESTORE_OF}"));
        }
        Ok(Parameters { action, settings, dry_run, source_process_id })
    }

    pub(crate) fn to_properties(&self) -> Properties {
        let mut properties = self.settings.clone();
        properties.extend(self.dry_run.then(|| (DRY_RUN.to_owned(), "true".to_owned())));
        properties.extend(self.source_process_id.map(|id| (source_key(self.action).to_owned(), id.to_string())));
        properties
    }

    /// True if a pause stops it.
    pub(crate) fn deletes(&self) -> bool {
        !self.dry_run && self.action != Action::Restore
    }
}

fn source_key(action: Action) -> &'static str {
    if action == Action::Restore { RESTORE_OF } else { APPLY_PLAN }
}

fn take<T: std::str::FromStr>(properties: &mut Properties, key: &str, expected: &str) -> Result<Option<T>, String> {
    let parse = |text: String| {
        text.trim()
            .to_ascii_lowercase()
            .parse()
            .map_err(|_| format!("parameter {key} is {}: expected {expected}", quote(&text)))
    };
    properties.remove(key).map(parse).transpose()
}
