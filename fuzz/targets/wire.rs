//! What servers send: a Hive metastore's Thrift struct, the reply to a batch of deletes, or an inventory report.
#![no_main]

use icesweep_fuzz::{check_inventory, cut};
use icesweep_lake::fuzzing::{batch_outcomes, copy_thrift};

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'T', value @ ..] => {
        if let Ok(copy) = copy_thrift(value) {
            assert!(copy.len() <= value.len());
            assert_eq!(copy_thrift(&copy).unwrap(), copy);
        }
    }
    [b'B', reply @ ..] => {
        let Some(outcomes) = batch_outcomes(reply, 4) else { return };
        let status_lines = reply.windows(7).filter(|window| window == b"HTTP/1.").count();
        assert!(outcomes.len() == 4 && outcomes.iter().flatten().count() <= status_lines);
    }
    [b'I', report @ ..] => {
        let (manifest, rows) = cut(report, b"\n--\n");
        check_inventory(manifest, rows);
    }
    _ => {}
});
