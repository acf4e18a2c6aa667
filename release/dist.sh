#!/usr/bin/env bash
# Makes the files of a release. `make dist` runs both steps; the release workflow runs the first on
# each platform, and the second once.
#
# Usage: release/dist.sh archive BINARY   pack this machine's binary
#        release/dist.sh index            add the chart, the krew manifest and the checksums
#
#   DIST         the folder to fill (default: dist in the checkout)
#   RELEASE_URL  where the archives will be published (default: that folder)
#   IMAGE        the packaged chart's image.repository (default: the chart's own)
set -euo pipefail

die() { printf 'dist: %s\n' "$*" >&2; exit 1; }

checkout=$(cd "$(dirname "$0")/.." >/dev/null && pwd)
version=$(awk -F '"' '/^version = / { print $2; exit }' "$checkout/Cargo.toml")
dist=${DIST:-$checkout/dist}
mkdir -p "$dist"
dist=$(cd "$dist" >/dev/null && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# As Go and krew name it.
platform() {
  case $(uname -sm) in
    'Linux x86_64') echo linux-amd64 ;;
    'Linux aarch64') echo linux-arm64 ;;
    'Darwin x86_64') echo darwin-amd64 ;;
    'Darwin arm64') echo darwin-arm64 ;;
    *) die "there is no release for $(uname -sm); use Linux or macOS" ;;
  esac
}

# It holds no kubectl-tpu link, because krew refuses an archive that has one.
archive() {
  local binary=$1 name
  name=slicekeeper-$version-$(platform).tar.gz
  [[ $("$binary" --version) == "slicekeeper $version" ]] ||
    die "$binary is not slicekeeper $version; build it again"
  cp "$binary" "$work/slicekeeper"
  cp "$checkout/LICENSE" "$checkout/README.md" "$work"
  COPYFILE_DISABLE=1 tar -czf "$dist/$name" -C "$work" slicekeeper LICENSE README.md
}

package_chart() {
  local helm
  helm=$(command -v helm) || helm=$("$checkout/tests/tools.sh")/helm
  cp -R "$checkout/charts/slicekeeper" "$work/chart"
  if [[ -n ${IMAGE:-} ]]; then
    [[ $IMAGE =~ ^[a-z0-9][-a-z0-9._:/]*$ ]] || die "IMAGE=$IMAGE is not a repository in lower case"
    sed -e '/# No image is published/d' -e "s|^  repository: slicekeeper\$|  repository: $IMAGE|" \
      "$checkout/charts/slicekeeper/values.yaml" >"$work/chart/values.yaml"
  fi
  "$helm" package "$work/chart" --version "$version" --app-version "$version" --destination . >&2
}

# Takes the archives.
krew_manifest() {
  local url=${RELEASE_URL:-file://$dist} name platform sum
  cat <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: tpu
spec:
  version: v$version
  shortDescription: See TPU slices, and why a job waits for one
  description: |
    The command line of slicekeeper. It checks TPU manifests and clusters, shows
    every slice and who holds it, and explains why a job is waiting.
  platforms:
YAML
  for name; do
    platform=${name#"slicekeeper-$version-"}
    platform=${platform%.tar.gz}
    sum=$(sha256 "$name")
    cat <<YAML
    - selector:
        matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}
      uri: '${url//\'/\'\'}/$name'
      sha256: "${sum%% *}"
      bin: slicekeeper
YAML
  done
}

sha256() {
  if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi
}

index() {
  cd "$dist"
  local archives=("slicekeeper-$version"-*.tar.gz)
  [[ -f ${archives[0]} ]] || die "$dist has no archive of version $version; run make dist"
  package_chart
  krew_manifest "${archives[@]}" >tpu.yaml
  sha256 "${archives[@]}" "slicekeeper-$version.tgz" tpu.yaml >SHA256SUMS
  cat SHA256SUMS
}

case ${1:-}/$# in
  archive/2) archive "$2" ;;
  index/1) index ;;
  *) die "usage: release/dist.sh archive BINARY, or release/dist.sh index" ;;
esac
