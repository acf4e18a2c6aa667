#!/usr/bin/env bash
# Checks that `cargo install`, from this repository's last commit and from `cargo package`'s
# output, gives a binary that places jobs and serves the page outside the checkout.
# Run it with `make test-install`.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install_and_serve() {
  # A debug build into the usual folder reuses the dependencies that are already compiled.
  (cd "$work" && cargo install --debug --locked --force --root "$work" --target-dir "$checkout/target" "$@")
  # The binary must need nothing from its source.
  rm -rf "$work/source"
  SLICEKEEPER_BINARY=$work/bin/slicekeeper cargo test --locked --test e2e -- \
    twelve_jobs_share_eight_slices the_page_follows_a_job | tee "$work/log"
  grep --quiet 'ok. 3 passed' "$work/log"
}

git clone --quiet "$checkout" "$work/source"
install_and_serve --git "file://$work/source" slicekeeper

cargo package --locked --no-verify --allow-dirty --target-dir "$work/packaged"
mkdir "$work/source"
tar -xzf "$work"/packaged/package/slicekeeper-*.crate -C "$work/source" --strip-components=1
install_and_serve --path "$work/source"
