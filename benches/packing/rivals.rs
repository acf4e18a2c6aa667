//! Makes the real planner choose partitions as first-fit or at random, with its queueing unchanged.
//!
//! Among free places, the planner prefers the one whose maintenance is furthest off, and looks at the
//! tightness of the fit only after that. So maintenance times, all long after the trace, can rank
//! the hosts in any order.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use slicekeeper::{
    model::{Maintenance, Name},
    replay::{Outcome, Replay},
};

use crate::{HOSTS_PER_CUBE, harness::objects::EPOCH};

const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Clone, Copy)]
pub(crate) enum Choice {
    Ours,
    FirstFit,
    Random,
}

impl Choice {
    pub(crate) fn play(self, mut replay: Replay) -> Outcome {
        match self {
            Self::Ours => {}
            Self::FirstFit => {
                for host in free_hosts(&replay) {
                    rank(&mut replay, &host, position(&host));
                }
            }
            Self::Random => {
                let (mut rng, mut were_free) = (Rng::with_seed(0), BTreeSet::new());
                while let Some(next) = replay.next_time() {
                    replay.advance_to(next);
                    // A host that was just taken had won its draw, and must not keep that rank.
                    let free = free_hosts(&replay);
                    for host in free.union(&were_free) {
                        rank(&mut replay, host, rng.u32(..).into());
                    }
                    were_free = free;
                    replay.advance_to(next);
                }
            }
        }
        replay.finish()
    }
}

fn free_hosts(replay: &Replay) -> BTreeSet<Name> {
    let inventory = replay.inventory();
    let free = inventory.hosts().filter(|host| inventory.occupants(&host.name).next().is_none());
    free.map(|host| host.name.clone()).collect()
}

/// The lowest rank is taken first.
fn rank(replay: &mut Replay, host: &str, rank: u64) {
    let due = EPOCH + CENTURY - Duration::from_millis(rank);
    replay.edit_host(host, |host| host.maintenance = Some(Maintenance::Scheduled(due)));
}

/// The place of a host in the fleet. Host 3 of cube 12 is called `block-c12-3`.
fn position(host: &str) -> u64 {
    let (cube, index) = host.trim_start_matches("block-c").split_once('-').expect("a host's name");
    let [cube, index] = [cube, index].map(|part| part.parse::<u64>().expect("a number"));
    cube * HOSTS_PER_CUBE as u64 + index
}
