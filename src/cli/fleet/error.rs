//! Why a fleet can't be planned, and the limits of Kubernetes that it may pass.

/// Past this many tasks, a Job with retries per task is held to [`HUGE_JOB_LIMIT`].
pub(super) const MAX_ORDINARY_TASKS: u32 = 100_000;
/// The most that a huge Job may run at once, and the most failed tasks that it may allow.
pub(super) const HUGE_JOB_LIMIT: u32 = 10_000;
/// `kubectl apply` copies the object into an annotation, and adds a little of its own.
pub(super) const MAX_JOB_BYTES: usize = 255 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum FleetError {
    #[error("accelerator {name:?} is not in the catalogue; did you mean {nearest}?")]
    UnknownAccelerator { name: String, nearest: String },
    #[error("{name:?} is not a single-host machine type; choose one of {known}")]
    UnknownMachine { name: String, known: String },
    #[error("{0} has no single-host machine type, and each task of a fleet runs on one host")]
    NoSingleHost(String),
    #[error("a task doesn't fit; {largest} leaves a pod {room}")]
    TooLarge { largest: String, room: String },
    #[error(
        "{what} {name:?} must be at most {limit} lower-case letters, digits and hyphens, \
         with no hyphen first or last"
    )]
    Name { what: &'static str, name: String, limit: usize },
    #[error(
        "Kubernetes runs at most {HUGE_JOB_LIMIT} tasks at once in a Job of more than \
         {MAX_ORDINARY_TASKS}; lower the concurrency or split the fleet"
    )]
    Concurrency,
    #[error("a task file needs a command to give its arguments to; add one after --")]
    NoCommand,
    #[error(
        "the Job would take {} KiB, and kubectl apply takes {} KiB; split the task file, or use \
         --tasks and let each task look its work up by JOB_COMPLETION_INDEX",
        .0.div_ceil(1024), MAX_JOB_BYTES >> 10
    )]
    JobSize(usize),
    #[error(
        "the arguments of task {0} take more than the 128 KiB that Linux allows; pass a path instead"
    )]
    TaskSize(usize),
}
