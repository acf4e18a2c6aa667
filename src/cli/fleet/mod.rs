//! `slicekeeper fleet`: prints the Job for a fleet of tasks, and its plan on standard error.

mod command;
mod error;
mod job;
mod sizing;
mod tasks;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use clap::{ArgGroup, builder::RangedI64ValueParser};

use self::{
    job::Fleet,
    sizing::{Needs, Worker},
    tasks::Tasks,
};
use super::{
    manifest,
    output::{self, Format, Output},
};
use crate::translate::wire::Amount;

const EXAMPLES: &str = "\
Examples:
  # 100 tasks, told apart by JOB_COMPLETION_INDEX, on 8 one-chip hosts
  slicekeeper fleet embed --image my/embed --accelerator tpu-v6e-slice \\
    --tasks 100 --concurrency 8 | kubectl apply -f -

  # One task for each line of sweep.jsonl, such as [\"--rate\", \"0.1\"]
  slicekeeper fleet sweep --image my/train --machine ct6e-standard-4t \\
    --task-file sweep.jsonl --concurrency 4 -- python train.py";

/// Print an Indexed Job that runs many small tasks on single-host TPUs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("work").required(true))]
#[command(group = ArgGroup::new("hardware").required(true))]
pub(super) struct Args {
    /// The Job's name
    name: String,
    /// The container image that every task runs
    #[arg(long, value_parser = image)]
    image: String,
    /// How many tasks to run
    #[arg(long, value_name = "N", group = "work", value_parser = at_least(1))]
    tasks: Option<u32>,
    /// One task a line: a JSON array of arguments, or one plain argument (- for standard input)
    #[arg(long, value_name = "FILE", group = "work")]
    task_file: Option<PathBuf>,
    /// Use this accelerator's smallest single-host machine type that fits a task
    #[arg(long, value_name = "NAME", group = "hardware")]
    accelerator: Option<String>,
    /// Use this machine type
    #[arg(long, value_name = "TYPE", group = "hardware")]
    machine: Option<String>,
    /// The TPU chips that a task needs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = at_least(1))]
    chips: u32,
    /// The CPU that a task needs, such as 8 or 500m
    #[arg(long, value_name = "QUANTITY", value_parser = quantity)]
    cpu: Option<Amount>,
    /// The memory that a task needs, such as 32Gi
    #[arg(long, value_name = "QUANTITY", value_parser = memory)]
    memory: Option<Amount>,
    /// The most tasks to run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = at_least(1))]
    concurrency: u32,
    /// How often a task that fails is tried again
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = at_least(0))]
    retries: u32,
    /// The Job's namespace [default: the one that kubectl applies it in]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Accelerators to add to the built-in catalogue
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// What to run, before each task's own arguments [default: the image's entrypoint]
    #[arg(last = true)]
    command: Vec<String>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let catalog = manifest::read_catalog(args.catalog.as_deref())?;
    let needs = Needs { chips: args.chips, cpu: args.cpu, memory: args.memory };
    let worker = match args.machine {
        Some(machine) => Worker::named(&catalog, &machine, &needs),
        None => Worker::smallest(&catalog, &args.accelerator.unwrap_or_default(), &needs),
    }?;
    let tasks = match args.task_file {
        Some(path) => read_tasks(&path)?,
        None => Tasks::Counted(args.tasks.unwrap_or_default()),
    };
    let Args { name, namespace, image, command, concurrency, retries, .. } = args;
    let fleet =
        Fleet { name, namespace, image, command, tasks, needs, worker, concurrency, retries };

    let job = fleet.job()?;
    output::print(&match args.output.format {
        Format::Text => yaml(&job)?,
        Format::Json => output::json(&job)?,
    })?;
    for line in fleet.describe(&job) {
        // The Job is out; a closed standard error is no reason to fail.
        let _ = writeln!(io::stderr(), "{}", output::escape(&line));
    }
    Ok(ExitCode::SUCCESS)
}

/// kubectl's parser refuses or changes some block scalars, so text is never written as one.
fn yaml(job: &serde_json::Value) -> anyhow::Result<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(job, options)?)
}

fn read_tasks(path: &Path) -> anyhow::Result<Tasks> {
    let text = manifest::read_text(path).map_err(|error| error.in_file(path))?;
    Tasks::parse(&text).with_context(|| manifest::display_name(path))
}

/// A count that fits Kubernetes' signed 32-bit fields.
fn at_least(least: i64) -> RangedI64ValueParser<u32> {
    RangedI64ValueParser::new().range(least..=i32::MAX.into())
}

fn image(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    valid.then(|| text.to_owned()).ok_or("write an image reference, such as python:3.13")
}

fn quantity(text: &str) -> Result<Amount, String> {
    let amount = Amount(text.trim().to_owned());
    amount
        .parse()
        .map_err(|error| format!("it {error}; write it as in a pod, such as 8 or 32Gi"))?;
    Ok(amount)
}

/// Kubernetes reads `32` as 32 bytes and `512m` as half of one, which nobody means.
fn memory(text: &str) -> Result<Amount, String> {
    const MEGABYTE_MILLIS: u64 = 1_000_000_000;
    let amount = quantity(text)?;
    let tiny = amount.parse().is_ok_and(|bytes| bytes.millis() < MEGABYTE_MILLIS);
    if tiny {
        Err("that is under a megabyte; add a unit, such as Mi or Gi".to_owned())
    } else {
        Ok(amount)
    }
}
