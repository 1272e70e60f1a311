#!/bin/bash
# Makes a folder from which install.sh needs no network. Run it on the same distribution and release as the box.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
usage="usage: bundle.sh [--flavour rtx|gpu|cpu] [--python PYTHON] FOLDER"
flavour=rtx python=/usr/bin/python3 bundle=

fail() {
    echo "omline: $*" >&2
    exit 1
}

while (($#)); do
    case $1 in
        --flavour) flavour=${2:?$usage} && shift ;;
        --python) python=${2:?$usage} && shift ;;
        -h | --help) echo "$usage" && exit ;;
        -*) fail "$usage" ;;
        *) bundle=$(realpath -m "$1") ;;
    esac
    shift
done
[[ $bundle ]] || fail "$usage"
[[ ! -e $bundle ]] || fail "$bundle exists already; name a new folder"
command -v dpkg-scanpackages >/dev/null || fail "dpkg-scanpackages is missing; run: apt install dpkg-dev"

mkdir -p "$(dirname "$bundle")"
draft=$(mktemp -d "$bundle.XXXX")
trap 'rm -rf "$draft"' EXIT
chmod 755 "$draft"

"$here/wheels.sh" "$python" "$flavour" "$draft/wheels"

echo "Gathering the system packages"
mkdir -p "$draft/debs/partial"
# As if nothing were installed here, so that every dependency comes along.
xargs -a "$here/packages.txt" apt-get install -qq --download-only --no-install-recommends -o Debug::NoLocking=true \
    -o APT::Sandbox::User="$(id -un)" -o Dir::State::status=/dev/null -o Dir::Cache::pkgcache= \
    -o Dir::Cache::archives="$draft/debs" >/dev/null || fail "cannot fetch the system packages; run: apt update"
rm -r "$draft/debs/partial"
# apt names files with "%3a", which does not survive being read back as part of an address.
for file in "$draft"/debs/*%*; do [[ ! -e $file ]] || mv "$file" "$draft/debs/$(basename "$file" | tr % _)"; done
(cd "$draft/debs" && dpkg-scanpackages . >Packages 2>/dev/null)

cp "$here"/{install.sh,omline.service,omline.sysusers,omline.toml,packages.txt,samba.conf} "$here/../LICENSE" "$draft"
mv "$draft" "$bundle"
echo "Copy $bundle to the box, and there run: sudo bash $(basename "$bundle")/install.sh"
