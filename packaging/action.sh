#!/usr/bin/env bash
# The steps of the GitHub Action.
#   action.sh key                prints `key=KEY`, under which a build of this source is cached
#   action.sh install [ARCHIVE]  unpacks the archive at that path or URL, or a build, and adds it to the PATH
# RUNNER_TEMP and GITHUB_PATH are the runner's.
set -euo pipefail

SOURCE=$(dirname "$(readlink -f "$0")")/..
readonly SOURCE CACHE=$RUNNER_TEMP/rocemu-cache

fail() { echo "::error::rocemu: $*" >&2 && exit 1; }

# A runner's copy of an action has no .git, so the key comes from the files themselves.
print_key() {
  local sum
  sum=$(cd "$SOURCE" && find meson* dpdk_port emulator include packaging tools wire -type f -not -name '*.pyc' -print0 |
    LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum)
  echo "key=rocemu-$(uname -m)-${sum:0:32}"
}

# Only Debian 12's libraries give an archive that runs everywhere, so the build has a container of its own.
build() {
  command -v docker >/dev/null || fail "building needs docker; on this runner, give the input \`archive\`"
  mkdir -p "$CACHE"
  tar -c -C "$SOURCE" --exclude=./build --exclude=./.git . |
    docker run --rm --interactive debian:12 sh -ec \
      'mkdir /source && cd /source && tar -x && tools/dev dist >&2 && cat build/dist/rocemu-*.tar.gz' >"$CACHE/partial" ||
    fail "the build has failed"
  mv "$CACHE/partial" "$CACHE/rocemu.tar.gz"
}

install() {
  local archive=${1:-} folder
  folder=$(mktemp -d "$RUNNER_TEMP/rocemu-XXXXXX")
  chmod a+rx "$folder"
  if [[ -z $archive ]]; then
    archive=$CACHE/rocemu.tar.gz
    [[ -f $archive ]] || build
  elif [[ $archive == *://* ]]; then
    curl --fail --silent --show-error --location --output "$folder.tar.gz" --url "$archive" || fail "cannot download $archive"
    archive=$folder.tar.gz
  fi
  [[ -f $archive ]] || fail "there is no file $archive"
  tar -xz --strip-components=1 -C "$folder" <"$archive" || fail "${1:-the cached build} is not a .tar.gz archive"
  "$folder/bin/rocemu" --version || fail "${1:-the cached build} has no rocemu that runs on $(uname -m)"
  echo "$folder/bin" >>"$GITHUB_PATH"
}

case ${1:-} in
  key) print_key ;;
  install) install "${2:-}" ;;
  *) fail "usage: action.sh key | install [ARCHIVE]" ;;
esac
