//! The shape of a row in the table of actions.

use crate::setting::Setting;

pub(crate) struct Row {
    pub name: &'static str,
    /// The settings that turn its schedule on, and give its interval, cron expression and window.
    pub schedule: Option<[&'static Setting; 4]>,
    /// Those four, and all its others.
    pub settings: &'static [&'static Setting],
    pub facts: Facts,
}

pub(crate) struct Facts {
    /// Where it comes when several actions run on one table, the lowest first. `None` for an action that only the
    /// coordinator starts, which cannot be asked for by name.
    pub run_order: Option<u32>,
    /// True if `gc.enabled=false` stops it.
    pub collects_garbage: bool,
    /// True if it deletes table files from storage, or moves them to the trash.
    pub deletes_files: bool,
    /// The summary's keys that count across attempts. They show as 0 from the start.
    pub totals: &'static [&'static str],
    /// `run all` includes it if the name of one of a table's settings starts with one of these.
    pub implied_by: &'static [&'static str],
    /// What a confirmation says. It follows the words "On TABLE, this".
    pub effect: &'static str,
    /// The settings whose values a confirmation shows.
    pub shown: &'static [&'static str],
}

/// Turns the table into the `Action` enum, `ROWS`, and a static for each setting.
macro_rules! actions {
    ($(
        $(#[doc = $doc:literal])*
        $variant:ident = $name:literal {
            $(schedule {
                $enabled:ident = $switch:literal;
                $interval:ident = $every:literal;
                $cron:ident;
                $window:ident;
            })?
            settings { $($(#[doc = $about:literal])+ $constant:ident = $setting:literal, $default:literal, $kind:expr;)* }
            facts $facts:tt
        }
    )*) => {
        /// What a process does to its table.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Action {
            $($(#[doc = $doc])* $variant,)*
        }

        pub(crate) const VARIANTS: &[Action] = &[$(Action::$variant),*];

        /// In the order of the enum.
        pub(crate) const ROWS: &[Row] = &[$(Row {
            name: $name,
            schedule: [$(Some([&$enabled, &$interval, &$cron, &$window]),)? None][0],
            settings: &[$(&$enabled, &$interval, &$cron, &$window,)? $(&$constant),*],
            facts: Facts $facts,
        }),*];

        pub(crate) mod own_settings {
            use crate::duration::{MILLISECOND, MINUTE};
            use crate::setting::{Setting, settings};
            use crate::value::Kind;

            $($(
                pub static $enabled: Setting = Setting {
                    name: $switch,
                    default: "false",
                    about: "`true` runs the action on a schedule.",
                    kind: Kind::Flag,
                };
                pub static $interval: Setting = Setting {
                    name: concat!($name, ".interval"),
                    default: $every,
                    about: "The time between scheduled runs, from `1s` to `3650d`.",
                    kind: Kind::Interval,
                };
                pub static $cron: Setting = Setting {
                    name: concat!($name, ".cron"),
                    default: "",
                    about: "A [cron expression](policies.md#schedules), instead of the interval.",
                    kind: Kind::Cron,
                };
                pub static $window: Setting = Setting {
                    name: concat!($name, ".window"),
                    default: "",
                    about: "When a scheduled run [may start](policies.md#windows), such as `22:00-06:00`.",
                    kind: Kind::Window,
                };
            )?)*
            settings! { $($($(#[doc = $about])+ $constant = $setting, $default, $kind;)*)* }
        }
    };
}
pub(crate) use actions;
