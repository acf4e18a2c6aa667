#!/usr/bin/env bash
# Prints the folder that holds the programs which the tests and the demo run, and fetches them
# first if need be.
#
# Usage: tests/tools.sh [CACHE]    CACHE defaults to .tools in the checkout.
#
#   SLICEKEEPER_TOOLS         a folder that already has every program; nothing is fetched
#   SLICEKEEPER_TOOLS_MIRROR  download https://HOST/PATH from $SLICEKEEPER_TOOLS_MIRROR/HOST/PATH
set -euo pipefail

readonly KUBERNETES=1.34.3 ETCD=3.4.16 HELM=4.2.0 PROMETHEUS=2.34.0 SHELLCHECK=0.11.0
readonly ACTIONLINT=1.7.12
readonly PINS="kubernetes $KUBERNETES, etcd $ETCD, helm $HELM, prometheus $PROMETHEUS, promtool, actionlint $ACTIONLINT"
readonly KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kubectl)
# A named folder may lack the rest, which only one test or `make lint` runs.
readonly PROGRAMS=("${KUBERNETES_PROGRAMS[@]}" etcd helm promtool)

say() { printf 'tools: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }

require_programs() {
  local folder=$1 advice=$2 program missing=()
  for program in "${PROGRAMS[@]}"; do
    [[ -x $folder/$program ]] || missing+=("$program")
  done
  ((${#missing[@]} == 0)) || die "$folder lacks ${missing[*]}. $advice"
}

from_conda_forge() {
  local installer
  for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null || continue
    say "installing with $installer"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES" "etcd=$ETCD" \
      "kubernetes-helm=$HELM" "prometheus=$PROMETHEUS" "shellcheck=$SHELLCHECK" \
      "actionlint=$ACTIONLINT" >&2 && return
    say "$installer failed"
    rm -rf "$prefix"
  done
  return 1
}

get() {
  local url=${SLICEKEEPER_TOOLS_MIRROR:-https:/}/$1
  curl --fail --silent --show-error --location --retry 3 --connect-timeout 20 --output "$2" "$url" ||
    die "could not download $url. Put ${PROGRAMS[*]} in a folder and name it in SLICEKEEPER_TOOLS."
}

# Downloads FOLDER/FILE into the current folder and checks it against FOLDER/SUMS, which holds
# either one bare checksum or lines of "checksum name".
get_verified() {
  local folder=$1 file=$2 sums=$3 published actual
  get "$folder/$file" "$file"
  get "$folder/$sums" sums
  published=$(awk -v file="$file" 'NF == 1 || $2 == file || $2 == "*" file { print $1; exit }' sums)
  actual=$(sha256sum "$file")
  [[ ${actual%% *} == "$published" ]] ||
    die "$file has checksum ${actual%% *}, but $folder/$sums gives ${published:-none}. Nothing was installed."
}

release_arch() {
  case $(uname -sm) in
    'Linux x86_64') echo amd64 ;;
    'Linux aarch64') echo arm64 ;;
    *) die "Kubernetes publishes no servers for $(uname -sm). Use Linux on x86-64 or Arm." ;;
  esac
}

from_releases() {
  local arch program name
  arch=$(release_arch)
  say "downloading the makers' releases"
  mkdir -p "$prefix/bin"
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    get_verified "dl.k8s.io/release/v$KUBERNETES/bin/linux/$arch" "$program" "$program.sha256"
    mv "$program" "$prefix/bin"
  done

  name=etcd-v$ETCD-linux-$arch
  get_verified "github.com/etcd-io/etcd/releases/download/v$ETCD" "$name.tar.gz" SHA256SUMS
  tar -xzOf "$name.tar.gz" "$name/etcd" >"$prefix/bin/etcd"

  name=helm-v$HELM-linux-$arch
  get_verified get.helm.sh "$name.tar.gz" "$name.tar.gz.sha256sum"
  tar -xzOf "$name.tar.gz" "linux-$arch/helm" >"$prefix/bin/helm"

  name=actionlint_${ACTIONLINT}_linux_$arch
  get_verified "github.com/rhysd/actionlint/releases/download/v$ACTIONLINT" "$name.tar.gz" \
    "actionlint_${ACTIONLINT}_checksums.txt"
  tar -xzOf "$name.tar.gz" actionlint >"$prefix/bin/actionlint"

  from_prometheus_release prometheus promtool
  chmod +x "$prefix"/bin/*
}

# Unpacks the distribution's package, which needs no root and installs no service.
promtool_from_apt() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  command -v apt-get >/dev/null && mkdir -p lists/partial && "${apt[@]}" update &>/dev/null &&
    { "${apt[@]}" download promtool || "${apt[@]}" download prometheus; } &>/dev/null &&
    dpkg-deb --extract ./*.deb unpacked && mv unpacked/usr/bin/promtool "$prefix/bin"
}

# Takes the programs to unpack.
from_prometheus_release() {
  local name program
  name=prometheus-$PROMETHEUS.linux-$(release_arch)
  get_verified "github.com/prometheus/prometheus/releases/download/v$PROMETHEUS" "$name.tar.gz" sha256sums.txt
  for program; do
    tar -xzOf "$name.tar.gz" "$name/$program" >"$prefix/bin/$program"
    chmod +x "$prefix/bin/$program"
  done
}

# conda-forge has no promtool. Any version will do.
add_promtool() {
  local installed
  if installed=$(command -v promtool); then
    ln -s "$installed" "$prefix/bin/promtool"
  else
    promtool_from_apt || from_prometheus_release promtool
  fi
}

fetch() (
  downloads=$(mktemp -d "$prefix.XXXXXX")
  trap 'rm -rf "$downloads"; [[ -f $prefix/stamp ]] || rm -rf "$prefix"' EXIT
  cd "$downloads"
  rm -rf "$prefix"
  say "fetching $PINS into $prefix"
  from_conda_forge || from_releases
  [[ -x $prefix/bin/promtool ]] || add_promtool
  printf '%s\n' "$PINS" >"$prefix/stamp"
)

if [[ -n ${SLICEKEEPER_TOOLS:-} ]]; then
  require_programs "$SLICEKEEPER_TOOLS" "Add what is missing, or unset SLICEKEEPER_TOOLS to have it all fetched."
  cd "$SLICEKEEPER_TOOLS" >/dev/null && pwd
  exit
fi

cache=${1:-$(dirname "$0")/../.tools}
mkdir -p "$cache"
prefix=$(cd "$cache" >/dev/null && pwd)/pinned
# The stamp is written last, so an interrupted fetch starts again.
[[ -f $prefix/stamp && $(<"$prefix/stamp") == "$PINS" ]] || fetch
require_programs "$prefix/bin" "Delete $prefix to have it fetched again."
printf '%s\n' "$prefix/bin"
