//! What several settings say together.

use std::time::Duration;

use crate::layers::{Level, parse};
use crate::names::{self, Setting};
use crate::{Action, Effective, Properties, SettingError, Settings, Timetable, duration, value};

type Read<T> = fn(&Settings, &Setting) -> Result<T, SettingError>;

/// Amoro's name for a setting, and Iceberg's.
static AGES: [&Setting; 2] = [&names::KEEP_DURATION, &names::MAX_SNAPSHOT_AGE];
static COUNTS: [&Setting; 2] = [&names::KEEP_COUNT, &names::MIN_SNAPSHOTS];

impl Settings {
    /// False if any level says so: no other level can overrule a table that borrows its files.
    pub fn gc_enabled(&self) -> Result<bool, SettingError> {
        let mut enabled = true;
        for (level, text) in self.given(&names::GC_ENABLED) {
            enabled &= parse(|| self.origin(level), &names::GC_ENABLED, text, value::flag)?;
        }
        Ok(enabled)
    }

    pub fn max_snapshot_age(&self) -> Result<Duration, SettingError> {
        self.duration(self.keeping_more(AGES, Self::duration)?)
    }

    pub fn min_snapshots(&self) -> Result<u64, SettingError> {
        self.count(self.keeping_more(COUNTS, Self::count)?)
    }

    pub fn max_ref_age(&self) -> Result<Option<Duration>, SettingError> {
        self.optional(&names::MAX_REF_AGE, Self::duration)
    }

    /// When `action` runs unasked, if it does.
    pub fn schedule(&self, action: Action) -> Result<Option<Timetable>, SettingError> {
        let Some([enabled, interval, cron, window]) = action.schedule_settings() else { return Ok(None) };
        if !self.flag(enabled)? || (action.collects_garbage() && !self.gc_enabled()?) {
            return Ok(None);
        }
        if action.is_rewrite() && !self.flag(&names::OPTIMIZING_ENABLED)? {
            return Ok(None);
        }
        let (interval, cron) = match self.goes_by_cron(interval, cron) {
            true => (Duration::ZERO, self.text(cron)?),
            false => (self.duration(interval)?, String::new()),
        };
        let window = self.optional(window, Self::text)?.unwrap_or_default();
        Ok(Some(Timetable { interval, cron, window, zone: self.text(&names::SCHEDULE_ZONE)? }))
    }

    /// The actions that have a setting of their own and are not turned off, in the order in which to run them.
    pub fn configured_actions(&self) -> Result<Vec<Action>, SettingError> {
        let mut actions = Vec::new();
        for action in Action::CLEANUPS {
            let Some([enabled, ..]) = action.schedule_settings() else { continue };
            let is_implied = self.names_given().any(|setting| action.is_implied_by(setting));
            if self.optional(enabled, Self::flag)?.unwrap_or(is_implied) {
                actions.push(action);
            }
        }
        Ok(actions)
    }

    /// Amoro's defaults, for the settings to which no level gives a value.
    pub fn missing_amoro_defaults(&self) -> Properties {
        let is_given = |setting: &Setting| {
            let pair = [AGES, COUNTS].into_iter().find(|[amoro, _]| amoro.name == setting.name);
            pair.unwrap_or([setting; 2]).iter().any(|spelling| self.given(spelling).next().is_some())
        };
        let missing = names::AMORO_DEFAULTS.iter().filter(|(setting, _)| !is_given(setting));
        missing.map(|(setting, value)| (setting.name.to_owned(), (*value).to_owned())).collect()
    }

    /// Every setting, with the value that a job would act on.
    pub fn effective(&self) -> Vec<Effective> {
        let mut all: Vec<Effective> = names::ALL.iter().map(|setting| self.as_given(setting)).collect();
        let mut correct = |setting: &Setting, value: String, source: String| {
            if let Some(shown) = all.iter_mut().find(|shown| shown.name == setting.name) {
                (shown.value, shown.source) = (value, source);
            }
        };
        if let Some((level, text)) = self.given(&names::GC_ENABLED).find(|(_, text)| value::flag(text) != Ok(true)) {
            correct(&names::GC_ENABLED, text.trim().to_owned(), self.origin(level));
        }
        let age = self.keeping_more(AGES, Self::duration).ok().zip(self.max_snapshot_age().ok().map(duration::format));
        let count =
            self.keeping_more(COUNTS, Self::count).ok().zip(self.min_snapshots().ok().map(|count| count.to_string()));
        for (pair, (winner, value)) in
            [(AGES, age), (COUNTS, count)].into_iter().filter_map(|(pair, won)| Some((pair, won?)))
        {
            let level = self.lookup(winner).0;
            if let Some(loser) = pair.into_iter().find(|other| other.name != winner.name && level != Level::Default) {
                correct(loser, value, format!("{}, as {}", self.origin(level), winner.name));
            }
        }
        for [_, interval, cron, _] in Action::CLEANUPS.into_iter().filter_map(Action::schedule_settings) {
            let (winner, loser) = if self.goes_by_cron(interval, cron) { (cron, interval) } else { (interval, cron) };
            if !self.lookup(loser).1.is_empty() {
                correct(loser, String::new(), format!("replaced by {}", winner.name));
            }
        }
        all
    }

    fn as_given(&self, setting: &'static Setting) -> Effective {
        let (level, text) = self.lookup(setting);
        Effective { name: setting.name, value: text.trim().to_owned(), source: self.origin(level) }
    }

    fn goes_by_cron(&self, interval: &Setting, cron: &Setting) -> bool {
        self.given(cron).next().is_some_and(|(level, _)| level <= self.lookup(interval).0)
    }

    /// The higher level decides between Amoro's name and Iceberg's. At one level, the larger value does.
    fn keeping_more<T: Ord>(
        &self,
        [amoro, iceberg]: [&'static Setting; 2],
        read: Read<T>,
    ) -> Result<&'static Setting, SettingError> {
        let (amoro_level, iceberg_level) = (self.lookup(amoro).0, self.lookup(iceberg).0);
        let is_tied = amoro_level == iceberg_level && amoro_level != Level::Default;
        let amoro_wins = amoro_level < iceberg_level || (is_tied && read(self, amoro)? >= read(self, iceberg)?);
        Ok(if amoro_wins { amoro } else { iceberg })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::duration::{DAY, HOUR};
    use crate::{check_catalog_properties, check_overrides};

    fn properties(pairs: &[(&str, &str)]) -> Properties {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn settings(run: &[(&str, &str)], table: &[(&str, &str)], catalog: &[(&str, &str)]) -> Settings {
        Settings::new(&properties(run), &properties(table), &properties(catalog))
    }

    #[test]
    fn nothing_is_scheduled_by_default() {
        for action in Action::CLEANUPS {
            assert_eq!(Settings::default().schedule(action).unwrap(), None);
        }
    }

    #[test]
    fn amoros_switch_starts_no_rewrite_but_keeps_schedules_off() {
        let amoro = [("self-optimizing.enabled", "true"), ("self-optimizing.target-size", "1000")];
        assert_eq!(settings(&[], &amoro, &[]).configured_actions().unwrap(), []);
        for action in Action::CLEANUPS.into_iter().filter(|action| action.is_rewrite()) {
            let name = format!("{action}.enabled");
            let is_scheduled = |table, catalog| settings(&[], table, catalog).schedule(action).unwrap().is_some();
            let own = [(name.as_str(), "true")];
            assert!(!is_scheduled(&amoro, &[]) && is_scheduled(&amoro, &own));
            assert!(!is_scheduled(&[("self-optimizing.enabled", "false")], &own));
        }
    }

    #[test]
    fn amoros_own_machinery_is_accepted_and_a_slip_is_not() {
        let given =
            properties(&[(" Self-Optimizing.Group", "g"), ("self-optimizing.evaluation.fallback-interval", "1")]);
        assert!(check_overrides(&given).unwrap().contains_key("self-optimizing.group"));
        assert!(check_overrides(&properties(&[("self-optimizing.target-sise", "1")])).is_err());
        assert!(check_catalog_properties(&properties(&[("self-optimizing.of-a-later-amoro", "1")])).is_ok());
    }

    #[test]
    fn a_blank_value_does_not_satisfy_a_required_setting() {
        let blank = settings(&[], &[("data-expire.field", " ")], &[("data-expire.field", "at")]);
        assert!(matches!(blank.required(&names::DATA_FIELD, Settings::text), Err(SettingError::Missing(_))));
    }

    #[test]
    fn every_default_is_valid() {
        for setting in names::ALL.iter().filter(|setting| !setting.default.is_empty()) {
            setting.kind.check(setting.default).unwrap();
        }
    }

    #[test]
    fn at_one_level_the_name_that_keeps_more_wins() {
        let table = [("snapshot.keep.duration", "60"), ("history.expire.max-snapshot-age-ms", "86400000")];
        assert_eq!(settings(&[], &table, &[]).max_snapshot_age().unwrap(), DAY);
        assert_eq!(settings(&[("snapshot.keep.duration", "2h")], &table, &[]).max_snapshot_age().unwrap(), 2 * HOUR);
        assert_eq!(settings(&[], &table[..1], &[]).max_snapshot_age().unwrap(), HOUR);
        assert_eq!(Settings::default().max_snapshot_age().unwrap(), 5 * DAY);
    }

    #[test]
    fn a_table_cannot_lower_the_floor_but_a_catalog_can() {
        let floor = [("safety.min-orphan-age", "1h")];
        assert_eq!(settings(&[], &floor, &[]).duration(&names::ORPHAN_AGE_FLOOR).unwrap(), DAY);
        assert_eq!(settings(&[], &[], &floor).duration(&names::ORPHAN_AGE_FLOOR).unwrap(), HOUR);
    }

    #[test]
    fn a_run_cannot_turn_gc_back_on() {
        assert!(!settings(&[("gc.enabled", "true")], &[("GC.Enabled", " False ")], &[]).gc_enabled().unwrap());
    }

    #[test]
    fn a_catalog_gives_defaults_with_or_without_amoros_prefix() {
        let catalog = [("Table.table-expire.enabled", "true"), ("expire-snapshots.interval", "2h")];
        assert_eq!(settings(&[], &[], &catalog).schedule(Action::ExpireSnapshots).unwrap().unwrap().interval, 2 * HOUR);
    }

    #[test]
    fn policies_stand_between_the_table_and_the_catalog_and_say_where_a_value_came_from() {
        let policies = [
            ("lake.db.t".to_owned(), properties(&[("trash.retention", "1h")])),
            (
                "lake".to_owned(),
                properties(&[("trash.retention", "2h"), ("snapshot.keep.duration", "90"), ("gc.enabled", "false")]),
            ),
        ];
        let settings = settings(&[], &[("gc.enabled", "true")], &[("trash.retention", "3h")]).with_policies(&policies);
        let shown = |name| {
            settings.effective().into_iter().find(|one| one.name == name).map(|one| [one.value, one.source]).unwrap()
        };
        assert_eq!(shown("trash.retention"), ["1h", "policy lake.db.t"]);
        assert_eq!(shown("gc.enabled"), ["false", "policy lake"]);
        assert_eq!(shown("history.expire.max-snapshot-age-ms"), ["90m", "policy lake, as snapshot.keep.duration"]);
    }

    #[test]
    fn the_higher_of_cron_and_interval_decides() {
        let cron = [("table-expire.enabled", "true"), ("expire-snapshots.cron", "@daily")];
        let interval = [("expire-snapshots.interval", "2h")];
        let chosen =
            |table, catalog| settings(&[], table, catalog).schedule(Action::ExpireSnapshots).unwrap().unwrap().cron;
        assert_eq!([chosen(&cron[..], &interval[..]), chosen(&interval[..], &cron[..])], ["@daily", ""]);
    }

    #[test]
    fn an_action_is_configured_by_its_own_settings_unless_it_is_turned_off() {
        let table = [
            ("data-expire.field", "at"),
            ("snapshot.keep.duration", "1d"),
            ("table-expire.enabled", "false"),
            ("trash.retention", "1d"),
            ("clean-orphan-files.window", "01:00-05:00"),
            ("tag.auto-create.time-zone", "Asia/Tokyo"),
        ];
        assert_eq!(settings(&[], &table, &[]).configured_actions().unwrap(), [Action::ExpireData]);
        assert!(settings(&[], &[("table-expire.enabled", "perhaps")], &[]).configured_actions().is_err());
    }

    #[test]
    fn amoros_defaults_replace_nothing_that_is_set_under_either_name() {
        let catalog = [("history.expire.max-snapshot-age-ms", "30d"), ("table-expire.enabled", "false")];
        let missing = settings(&[], &[], &catalog).missing_amoro_defaults();
        assert_eq!(
            Vec::from_iter(missing.keys()),
            [names::DANGLING_ENABLED.name, names::ORPHAN_AGE.name, names::KEEP_COUNT.name]
        );
    }

    #[test]
    fn a_bad_value_is_named_and_never_replaced_by_the_default() {
        let error = settings(&[], &[("history.expire.min-snapshots-to-keep", "0")], &[]).min_snapshots().unwrap_err();
        assert_eq!(
            error.to_string(),
            "table property history.expire.min-snapshots-to-keep is \"0\": expected a whole number of at least 1"
        );
    }

    #[test]
    fn two_spellings_of_one_name_must_agree() {
        let both = [("snapshot.keep.duration", "9d"), ("SNAPSHOT.KEEP.DURATION", "1h")];
        assert!(matches!(check_overrides(&properties(&both)), Err(SettingError::Conflicting(_))));
        assert!(matches!(settings(&[], &both, &[]).max_snapshot_age(), Err(SettingError::Conflicting(_))));
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest_one() {
        let error = check_overrides(&properties(&[("snapshot.keep.durtion", "1h")])).unwrap_err();
        assert!(error.to_string().ends_with("did you mean snapshot.keep.duration?"), "{error}");
        assert!(check_catalog_properties(&properties(&[("safety.min-orphan-ag", "1h")])).is_err());
        assert!(check_catalog_properties(&properties(&[("s3.endpoint", "x")])).is_ok());
    }
}
