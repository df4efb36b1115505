//! A lease that lapses in the middle of a job, while a writer commits a file that the job has taken for an orphan.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use icesweep_sample::DataFile;
use icesweep_settings::Action::CleanOrphanFiles;

use crate::faults::{Fault, Step};
use crate::races::three_snapshots;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lapse {
    /// The coordinator is out of reach, so the job's next permit waits.
    Outage,
    /// The worker is frozen, and has its lease back before it looks.
    Freeze,
}

/// An old file that the writer commits during a lapse, unless the job has already sent its delete.
#[derive(Clone)]
pub struct LateFile(Arc<Mutex<Option<DataFile>>>);

impl LateFile {
    pub async fn new(world: &World) -> Self {
        LateFile(Arc::new(Mutex::new(Some(world.writer.lock().await.write_old_rows()))))
    }

    /// Must be told of every step. `lapse` is set for the one at which the lease lapses.
    pub async fn at(&self, world: &World, step: &Step, lapse: Option<Lapse>) {
        self.0.lock().unwrap().take_if(|file| step.removes.iter().any(|place| place.as_str() == file.file_path()));
        match lapse {
            Some(Lapse::Outage) => world.record.lock().unwrap().lease_has_lapsed = true,
            Some(Lapse::Freeze) => world.record.lock().unwrap().lease_term += 1,
            None => {}
        }
        if (step.name == "wait" || lapse == Some(Lapse::Freeze))
            && let Ok(mut writer) = world.writer.try_lock()
        {
            let file = self.0.lock().unwrap().take();
            if let Some(file) = file {
                writer.commit_late(file).await;
            }
        }
    }
}

#[tokio::test]
async fn a_file_committed_while_the_lease_has_lapsed_stays_whatever_the_step() {
    for lapse in [Lapse::Outage, Lapse::Freeze] {
        let mut times_kept = 0;
        for target in 0.. {
            let (world, _) = three_snapshots(World::new(0)).await;
            let (late, steps) = (LateFile::new(&world).await, Arc::new(AtomicUsize::new(0)));
            let path = late.0.lock().unwrap().as_ref().unwrap().file_path().to_owned();
            let counted = steps.clone();
            let decide = move |world: World, step: Step| {
                let (late, is_target) = (late.clone(), counted.fetch_add(1, Ordering::Relaxed) == target);
                async move {
                    late.at(&world, &step, is_target.then_some(lapse)).await;
                    Fault::None
                }
            };
            let outcome = world.run_with(CleanOrphanFiles, decide).await;
            assert!(outcome.is_ok(), "{lapse:?} at step {target}: {outcome:?}");
            world.assert_nothing_live_is_lost().await;
            times_kept += usize::from(Path::new(&path).exists());
            if steps.load(Ordering::Relaxed) <= target {
                assert!(!Path::new(&path).exists(), "with no lapse it is an orphan");
                break;
            }
        }
        assert!(times_kept > 10, "{times_kept}");
    }
}
