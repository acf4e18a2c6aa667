//! The one way in which we take pods off their hosts, whatever the cause. A pod's own `max-run` is
//! no stop of ours: the kubelet ends it.
//!
//! 1. [`begin`], in `gate`, is the only way in. It widens the pods that must go to the smallest
//!    part that can stop alone, checks everything that protects that part, and opens a row in the
//!    table of disruptions.
//! 2. [`follow_disruptions`], in `progress`, moves each row on as the cluster answers.
//! 3. [`act_on_disruptions`], in `writes`, asks for the write that each row's step needs.
//!
//! ```text
//! a whole workload   Suspending ──────────► Draining ─► Resuming ─► closed
//!                        │ slow or refused    │ ▲
//!                        ▼    stalled, undone ▼ │
//!                        └───────────────► Evicting
//!
//! one part of it     Evicting ─► closed
//! ```
//!
//! Neither way costs a retry. The Job controller doesn't count the pods that it deletes for a
//! suspend, and before an eviction we take its finalizer off, as it does itself. Where the cluster
//! refuses us that, a Job is evicted only if it has the retries to spare.
//!
//! A new cause is a variant of [`Cause`], and a caller that finds the pods. The compiler then lists
//! what the gate must be told about it. If time alone brings it about, `lifecycle::is_at_rest` must
//! know of it too, since ticks skip the gangs that are at rest.

mod cause;
mod gate;
mod inherit;
mod notices;
mod progress;
mod victims;
mod writes;

pub(super) use self::{
    cause::Cause,
    gate::{begin, mark_terminating_as_leaving, refusal, staying},
    notices::report,
    progress::{free_destination, note_refused_stop, spare_strays},
    victims::victims_in_the_way,
};
pub(crate) use self::{
    gate::Refusal, inherit::inherit_disruptions, progress::follow_disruptions,
    writes::act_on_disruptions,
};
