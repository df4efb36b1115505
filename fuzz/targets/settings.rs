//! A setting's name and value, a text to apply the value to, a zone and a time, one to a line.
#![no_main]

use icesweep_fuzz::lines;
use icesweep_settings::{Action, Patterns, Properties, Settings, TimePattern, Zone, check_overrides, duration, zone};

const YEAR_2100_MS: u64 = 4_102_444_800_000;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [name, value, text, zone, time] = lines(input);
    let spread = time.bytes().fold(0, |number: u64, byte| number.wrapping_mul(257).wrapping_add(byte.into()));
    let now_ms = time.parse().unwrap_or(spread) % YEAR_2100_MS;
    if let Ok(span) = duration::parse(value) {
        assert_eq!(duration::parse(&duration::format(span)).unwrap().as_millis(), span.as_millis());
    }
    if let Ok(pattern) = TimePattern::parse(value) {
        check_time_pattern(&pattern, text, now_ms as i64);
    }

    let given = [("table-expire.enabled", "true"), ("schedule.time-zone", zone), (name, value)];
    let given: Properties = given.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let Ok(checked) = check_overrides(&given) else { return };
    let settings = Settings::new(&checked, &Properties::new(), &Properties::new());
    if name.starts_with("discovery.") {
        settings.table_filter().expect("what was accepted can be read").allows(text);
        let _ = Patterns::parse(value).map(|patterns| patterns.matches(text));
    }
    for action in Action::CLEANUPS {
        let Some(timetable) = settings.schedule(action).expect("what was accepted can be read") else { continue };
        let now_ms = now_ms as i64;
        assert!(timetable.next_run(spread, now_ms) > now_ms, "{timetable:?} at {now_ms}");
        assert!(timetable.next_run_after_failures(spread, now_ms, text.len() as u32) > now_ms, "{timetable:?}");
        let open = timetable.next_open(spread, now_ms);
        assert!(open >= now_ms && timetable.next_open(spread, open) == open, "{timetable:?} at {now_ms}");
    }
});

/// Data is dropped by the end of what its text names, so that end must never come before the time itself.
fn check_time_pattern(pattern: &TimePattern, text: &str, now_ms: i64) {
    let _ = (pattern.end_of(text, false), pattern.end_of(text, true));
    let now = zone::wall_clock(Zone::UTC, now_ms).unwrap();
    if let Some(end) = pattern.end_of(&pattern.format(now), false).filter(|_| pattern.sorts_by_time()) {
        assert!(end > now, "{pattern:?} ends {now} at {end}");
    }
}
