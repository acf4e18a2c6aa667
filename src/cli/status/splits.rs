//! What `status` says that split gangs cost.

use crate::{
    cli::layout::{BAD, Layout, Span},
    planner::report::Splits,
};

pub(super) fn write(out: &mut Layout, splits: Option<Splits>) {
    let Some(Splits { gangs, stranded_chips }) = splits else { return };
    let subject = match gangs {
        1 => "1 gang is split across slices, and strands".to_owned(),
        _ => format!("{gangs} gangs are split across slices, and strand"),
    };
    out.section();
    out.hanging(Vec::new(), &Span::new(format!("{subject} {stranded_chips} chips."), BAD));
}
