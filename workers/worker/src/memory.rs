//! The flags that limit the memory of rewrites, and say where sorts keep what does not fit.

use std::path::PathBuf;

use bytesize::ByteSize;
use icesweep_cleanup::{LEAST_MEMORY_LIMIT, USUAL_MEMORY_LIMIT, limit_memory, spill_to};

/// Of cgroup v2, and of v1.
const CGROUP_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
/// cgroup v1 gives a huge number for no limit.
const NO_LIMIT: u64 = 1 << 50;

#[derive(Debug, Clone, clap::Args)]
pub struct MemoryOptions {
    /// The memory within which a worker's rewrites must stay, at least 256MiB. [default: the cgroup's limit, or 2GiB]
    #[arg(long, global = true, env = "ICESWEEP_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse)]
    memory_limit: Option<u64>,
    /// A folder for the rows of sorts that do not fit in that memory. It is made if need be. [default: TMPDIR, or /tmp]
    #[arg(long, global = true, env = "ICESWEEP_SPILL_DIR", value_name = "DIR")]
    spill_dir: Option<PathBuf>,
}

impl MemoryOptions {
    /// For the whole process. Call it before any thread starts.
    pub fn apply(&self) {
        let read =
            |path: &&str| std::fs::read_to_string(path).ok()?.trim().parse().ok().filter(|bytes| *bytes < NO_LIMIT);
        let bytes = self.memory_limit.or_else(|| CGROUP_LIMITS.iter().find_map(read)).unwrap_or(USUAL_MEMORY_LIMIT);
        limit_memory(bytes);
        self.spill_dir.clone().into_iter().for_each(spill_to);
        #[cfg(target_env = "gnu")]
        limit_arenas(bytes);
    }
}

/// glibc gives threads up to eight arenas a core, and each keeps what is freed in it. Together they would hold more
/// than the rewrites do.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn limit_arenas(limit_bytes: u64) {
    const BYTES_PER_ARENA: u64 = 512 << 20;
    let arenas = (limit_bytes / BYTES_PER_ARENA).clamp(1, 64) as libc::c_int;
    // SAFETY: it takes two numbers, and sets an option under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
}

fn parse(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse().ok().map(|ByteSize(bytes)| bytes);
    bytes.filter(|bytes| *bytes >= LEAST_MEMORY_LIMIT).ok_or_else(|| "expected a size of at least 256MiB".to_owned())
}
