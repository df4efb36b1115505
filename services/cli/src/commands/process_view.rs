//! Processes, as text.

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{Process, Progress};

use crate::output::{Format, Grid, joined};

pub fn list(processes: &[Process], format: Format) -> Grid {
    let mut grid = Grid::with_heading(&["PROCESS", "TABLE", "ACTION", "STATUS", "CREATED", "TOOK", "RESULT"]);
    for process in processes {
        grid.push([
            process.process_id.to_string(),
            table(process),
            action(process),
            process.status().as_str_name().to_owned(),
            format.when(process.create_time),
            format.span(process.create_time, process.finish_time),
            result(process, format),
        ]);
    }
    grid
}

pub fn details(process: &Process, format: Format) -> Grid {
    let mut grid = Grid::default();
    grid.field("process", process.process_id);
    grid.field("table", table(process));
    grid.field("action", action(process));
    grid.field("status", process.status().as_str_name());
    grid.field("progress", process.progress.as_ref().map(progress).unwrap_or_default());
    grid.field("created", format.time(process.create_time));
    grid.field("finished", format.time(process.finish_time));
    grid.field("took", format.span(process.create_time, process.finish_time));
    if process.retry_number > 0 {
        grid.field("retries", process.retry_number);
    }
    grid.field("asked by", &process.requester);
    grid.field("trace", &process.trace_id);
    grid.field("parameters", joined(process.process_parameters.iter().map(|(key, value)| format!("{key}={value}"))));
    grid.field("error", &process.fail_message);
    for (key, value) in &process.summary {
        let is_size = key.split(['-', '(']).any(|word| ["bytes", "size"].contains(&word));
        let size = value.parse().ok().filter(|_| is_size);
        grid.field(key, size.map_or_else(|| value.clone(), |bytes| format.size(bytes)));
    }
    grid
}

pub fn attempts(process: &Process, format: Format) -> Grid {
    if process.attempts.is_empty() {
        return Grid::default();
    }
    let mut grid = Grid::with_heading(&["ATTEMPT", "WORKER", "STARTED", "TOOK", "OUTCOME", "WHY"]);
    for attempt in &process.attempts {
        grid.push([
            attempt.number.to_string(),
            attempt.worker_id.clone(),
            format.time(attempt.start_time),
            format.span(attempt.start_time, attempt.end_time),
            if attempt.outcome() == Outcome::Unspecified { "RUNNING" } else { attempt.outcome().as_str_name() }
                .to_owned(),
            attempt.message.clone(),
        ]);
    }
    grid
}

pub fn tasks(process: &Process, format: Format) -> Grid {
    if process.tasks.is_empty() {
        return Grid::default();
    }
    let mut grid =
        Grid::with_heading(&["TASK", "PARTITION", "FILES", "SIZE", "STATE", "ATTEMPTS", "WORKER", "TOOK", "NOTE"]);
    for task in &process.tasks {
        grid.push([
            task.number.to_string(),
            task.label.clone(),
            task.input_file_count.to_string(),
            format.size(task.input_bytes),
            task.state().as_str_name().to_owned(),
            task.attempt_count.to_string(),
            task.worker_id.clone(),
            format.span(task.start_time, task.end_time),
            task.progress.as_ref().map_or_else(|| task.message.clone(), progress),
        ]);
    }
    grid
}

pub fn progress(Progress { stage, done, total }: &Progress) -> String {
    match (done, total) {
        (0, 0) => stage.clone(),
        (_, 0) => format!("{stage}: {done}"),
        _ => format!("{stage}: {done} of {total}"),
    }
}

fn table(process: &Process) -> String {
    if process.table.is_empty() { format!("table {}", process.table_id) } else { process.table.clone() }
}

fn action(process: &Process) -> String {
    format!("{}{}", process.process_type.to_lowercase(), if process.dry_run { " (dry run)" } else { "" })
}

/// The outcome in a few words.
fn result(process: &Process, format: Format) -> String {
    const LONGEST: usize = 80;
    let number = |key: String| process.summary.get(&key).and_then(|value| value.parse::<i64>().ok()).unwrap_or(0);
    let amount = |files: &str, bytes: &str| {
        let count = number(format!("files-{files}"));
        (count > 0).then(|| format!("{count} files {files}, {}", format.size(number(format!("bytes-{bytes}")))))
    };
    let dropped = |kind: &str| {
        let count = number(format!("{kind}-files-cleaned"));
        (count > 0)
            .then(|| format!("{count} files dropped, {}", format.size(number(format!("{kind}-files-size-bytes")))))
    };
    let text = (Some(process.fail_message.clone()).filter(|message| !message.is_empty()))
        .or_else(|| process.progress.as_ref().map(progress))
        .or_else(|| process.summary.get("skipped").map(|reason| format!("skipped: {reason}")))
        .or_else(|| process.summary.get("result").cloned())
        .or_else(|| process.summary.get("tag-created").map(|name| format!("created {name}")))
        .or_else(|| dropped("expired-data"))
        .or_else(|| dropped("dangling-delete"))
        .or_else(|| amount("trashed", "trashed"))
        .or_else(|| amount("tagged", "tagged"))
        .or_else(|| amount("deleted", "freed"))
        .or_else(|| amount("restored", "restored"))
        .or_else(|| amount("planned", "planned").filter(|_| process.dry_run))
        .unwrap_or_default();
    match text.char_indices().nth(LONGEST).filter(|_| format == Format::Table) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}
