//! A process's progress on standard error: a bar on a terminal, and plain lines elsewhere.

use std::time::{Duration, Instant};

use icesweep_proto::v1::Process;
use icesweep_runtime::text::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use super::process_view;
use crate::output::remark;

/// A run that is over sooner than this prints no line at all.
pub const LINE_INTERVAL: Duration = Duration::from_secs(1);

pub enum Progress {
    Bar { bar: ProgressBar, stage: String },
    Lines { latest: String, shown: String, shown_at: Instant },
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            return Progress::Lines { latest: String::new(), shown: String::new(), shown_at: Instant::now() };
        }
        bar.enable_steady_tick(Duration::from_millis(120));
        Progress::Bar { bar, stage: String::new() }
    }

    pub fn update(&mut self, process: &Process) {
        let waiting = match process.fail_message.as_str() {
            "" => "waiting for a worker, or for the table".to_owned(),
            failure => format!("waiting for retry {} after: {failure}", process.retry_number),
        };
        let now =
            process.progress.clone().unwrap_or(icesweep_proto::v1::Progress { stage: waiting, done: 0, total: 0 });
        match self {
            Progress::Lines { latest, .. } => {
                let status = process.status().as_str_name();
                *latest = format!("process {} {status}: {}", process.process_id, process_view::progress(&now));
            }
            Progress::Bar { bar, stage } => {
                bar.set_style(style(now.done, now.total));
                bar.set_length(now.total.unsigned_abs());
                bar.set_position(now.done.unsigned_abs());
                if *stage != now.stage {
                    bar.reset_eta();
                    bar.set_message(printable(&now.stage));
                    *stage = now.stage;
                }
            }
        }
    }

    /// Prints a line if one is due.
    pub fn tick(&mut self) {
        if let Progress::Lines { latest, shown, shown_at } = self
            && latest != shown
            && shown_at.elapsed() >= LINE_INTERVAL
        {
            remark(latest);
            (*shown, *shown_at) = (latest.clone(), Instant::now());
        }
    }
}

fn style(done: i64, total: i64) -> ProgressStyle {
    let template = match (done, total) {
        (0, 0) => "{spinner} {wide_msg} {elapsed}",
        (_, 0) => "{spinner} {msg}: {human_pos}, {rate}",
        (0, _) => "{msg} {wide_bar:.cyan} 0/{human_len}",
        _ => "{msg} {wide_bar:.cyan} {human_pos}/{human_len}, {rate}, ETA {eta}",
    };
    let rate = |state: &ProgressState, text: &mut dyn std::fmt::Write| _ = write!(text, "{:.0}/s", state.per_sec());
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("rate", rate)
}
