//! The parts of a gang's report that come from the decider's record of its run.

use strum::VariantNames;

use super::GangReport;
use crate::{
    model::{Certainty, Prospect, QuotaUse, Time},
    planner::Wait,
};

impl GangReport {
    pub fn take_start(&mut self, prospect: &Prospect, now: Time) {
        let start = |kind| prospect.expected_start.filter(|_| prospect.certainty == Some(kind));
        (self.expected_start, self.told.estimated_start) =
            (start(Certainty::By), start(Certainty::About));
        self.starts_in = prospect.expected_start.unwrap_or(now).since(now);
        self.told.no_start.clone_from(&prospect.no_start);
    }

    pub fn take_reason(&mut self, prospect: &Prospect) {
        self.reason =
            Wait::VARIANTS.iter().copied().find(|it| prospect.reason.as_deref() == Some(it));
        self.message = prospect.message.as_deref().map(str::to_owned);
        self.advice = prospect.advice.as_deref().map(str::to_owned);
    }

    /// How its queue stands, in words.
    pub fn quota(&self) -> Option<String> {
        let (QuotaUse { used, guaranteed, limit }, queue) =
            self.told.quota.zip(self.queue.as_ref())?;
        let limit = limit.map_or("no limit".to_owned(), |chips| format!("a limit of {chips}"));
        let accelerator = self.accelerator.as_ref()?;
        Some(format!(
            "queue {queue} uses {used} {accelerator} chips, with {guaranteed} guaranteed and {limit}"
        ))
    }
}
