//! `slicekeeper ui`: the fleet, its past and its queue on one web page.
//!
//! ```text
//! live (a cluster) ───┐                 ┌─► server
//!                     ├─► scene ─► page ┤
//! replayed (simulate) ┘                 └─► a file
//! ```

mod archive;
mod live;
mod page;
mod replayed;
mod scene;
mod server;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;

pub(super) use self::replayed::Finished;
use self::{live::Live, scene::Scene};
use super::{connection::block_on, output, view};

const EXAMPLES: &str = "\
Examples:
  slicekeeper ui                      Serve the page until Ctrl-C
  slicekeeper ui -n ml                Start with one namespace chosen
  slicekeeper ui --save fleet.html    Write the page as it is now to one file";

/// Show the fleet, its timeline, the queue and the teams on a web page
///
/// The page is read-only, and keeps itself up to date. It shows what your own rights let you read.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The loopback address to serve on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = loopback)]
    listen: SocketAddr,
    /// Write the page to one file that works offline, and exit
    #[arg(long, value_name = "FILE", conflicts_with = "listen")]
    save: Option<PathBuf>,
    #[command(flatten)]
    view: view::Args,
}

/// The page has no login, so whoever could reach it would read the cluster with the caller's rights.
fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse::<SocketAddr>();
    let address = address.map_err(|_| "write an address and a port, such as 127.0.0.1:8470")?;
    if !address.ip().is_loopback() {
        return Err("the page has no login, so it listens only on loopback, such as \
                    127.0.0.1:8470; to see it from another machine, use `ssh -L` or --save");
    }
    Ok(address)
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        if let Some(file) = &args.save {
            return save(&Live::load(&args.view).await?.once().await?, file);
        }
        let listener = server::listen(args.listen).await?;
        let live = Live::load(&args.view).await?;
        let filter = args.view.typed_namespace().map(|it| format!("?namespace={it}"));
        let (address, filter) = (listener.local_addr()?, filter.unwrap_or_default());
        output::print(&format!("The page is at http://{address}/{filter} until Ctrl-C.\n"))?;
        Box::pin(server::serve(listener, live)).await
    })?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn save_replay(replay: &Finished, file: &Path) -> anyhow::Result<()> {
    save(&replay.scene(), file)
}

fn save(scene: &Scene, file: &Path) -> anyhow::Result<()> {
    fs::write(file, page::saved(scene))
        .with_context(|| format!("cannot write the page to {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_is_accepted() {
        for text in ["127.0.0.1:0", "localhost:8470", "[::1]:8470"] {
            assert!(loopback(text).unwrap().ip().is_loopback(), "{text}");
        }
        for text in ["0.0.0.0:8470", "[::]:8470", "192.0.2.1:8470"] {
            assert!(loopback(text).unwrap_err().contains("only on loopback"), "{text}");
        }
        assert!(loopback("8470").unwrap_err().contains("such as 127.0.0.1:8470"));
    }
}
