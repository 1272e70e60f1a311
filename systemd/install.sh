#!/bin/bash
# Installs or upgrades omline, from a checkout or from a bundle that bundle.sh made.
# A release is built and tried beside the one in use, and then takes over by one rename.
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
usage="usage: install.sh [--flavour rtx|gpu|cpu] [--python PYTHON] [--root FOLDER]"
flavour='' python=/usr/bin/python3 root='' unfinished=''

fail() {
    echo "omline: $*" >&2
    exit 1
}

is_installed() {
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

install_system_packages() {
    local package missing=() source=()
    while read -r package; do is_installed "$package" || missing+=("$package"); done <"$here/packages.txt"
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}"
    if [[ -d $here/debs ]]; then
        mkdir -p "$work/lists/partial"
        ln -s "$here/debs" "$work/debs"
        echo "deb [trusted=yes] copy:$work/debs ./" >"$work/sources.list"
        source=(-o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User=root
            -o Dir::State::Lists="$work/lists")
    fi
    if ! apt-get -qq "${source[@]}" update ||
        ! DEBIAN_FRONTEND=noninteractive apt-get -qq "${source[@]}" install --no-install-recommends --no-remove \
            "${missing[@]}" >/dev/null; then
        fail "apt could not install ${missing[*]}"
    fi
}

find_wheels() {
    if [[ -d $here/wheels ]]; then
        wheels=$here/wheels
        flavour=${flavour:-$(<"$wheels/flavour")}
        [[ $("$python" -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))') == "$(<"$wheels/python")" ]] ||
            fail "this bundle is for $(<"$wheels/python"), which $python is not; make it on the box's release"
        return
    fi
    if [[ ! $flavour && -f $home/current/flavour ]]; then
        flavour=$(<"$home/current/flavour")
    elif [[ ! $flavour ]]; then
        [[ -e /proc/driver/nvidia ]] && flavour=rtx || flavour=cpu
    fi
    wheels=$work/wheels
    "$here/wheels.sh" "$python" "$flavour" "$wheels"
}

build_release() {
    local requirement=omline
    [[ $flavour == cpu ]] || requirement="omline[$flavour]"
    release=$(mktemp -d "$home/releases/$(date +%Y%m%d-%H%M%S)-XXXX")
    unfinished=$release
    chmod 755 "$release"
    echo "Installing $requirement"
    "$python" -m venv "$release"
    PIP_CONFIG_FILE=/dev/null "$release/bin/python" -m pip --isolated --quiet --disable-pip-version-check install \
        --no-index --no-cache-dir --find-links "$wheels" "$requirement" || fail "pip could not install $requirement"
    echo "$flavour" >"$release/flavour"
    "$release/bin/python" -I - "$([[ -f $config ]] && echo "$config" || echo "$here/omline.toml")" <<'PYTHON' ||
import pathlib, sys
from appliance.errors import UsageError
from appliance.service.config import load_config
try:
    load_config(pathlib.Path(sys.argv[1]))
except UsageError as error:
    sys.exit(f"omline: {error}")
PYTHON
        fail "the new release does not start with this config, so it was not installed"
}

# By number, since under --root the names are not this machine's.
id_of() {
    awk -F: -v name="$2" '$1 == name { print $3 }' "$root/etc/$1"
}

# A folder that exists stays as the site has set it, and may be a mount.
make_folder() {
    [[ -e $root$1 ]] || install -d -m "$2" -o "$3" -g "$(id_of group "$4")" "$root$1"
}

set_up_system() {
    local user
    install -D -m 644 "$here/omline.sysusers" "$root/etc/sysusers.d/omline.conf"
    SYSTEMD_LOG_LEVEL=warning systemd-sysusers ${root:+--root="$root"} omline.conf
    user=$(id_of passwd omline)
    make_folder /etc/omline 750 0 omline
    make_folder /var/lib/omline 750 "$user" omline
    make_folder /srv/omline/inbox 2770 "$user" omline-export
    make_folder /srv/omline/outbox 2750 "$user" omline-results
    [[ -f $config ]] || install -m 640 -g "$(id_of group omline)" "$here/omline.toml" "$config"
    install -m 644 "$here/omline.toml" "$config.example"
    install -m 644 "$here/samba.conf" "$home/samba.conf"
    install -D -m 644 "$here/omline.service" "$root/etc/systemd/system/omline.service"
}

switch_release() {
    local old
    sync --file-system "$release"
    [[ ! -L $home/current ]] || ln -sfn "$(readlink "$home/current")" "$home/previous"
    ln -sfn "releases/${release##*/}" "$home/next"
    unfinished=
    mv -T "$home/next" "$home/current"
    mkdir -p "$root/usr/local/bin"
    ln -sfn /opt/omline/current/bin/omline "$root/usr/local/bin/omline"
    for old in "$home"/releases/*; do
        [[ $old -ef $home/current || $old -ef $home/previous ]] || rm -rf "$old"
    done
}

while (($#)); do
    case $1 in
        --flavour) flavour=${2:?$usage} ;;
        --python) python=${2:?$usage} ;;
        --root) root=$(realpath -m "${2:?$usage}") ;;
        -h | --help) echo "$usage" && exit ;;
        *) fail "$usage" ;;
    esac
    shift 2
done
((EUID == 0)) || fail "run this as root: sudo $0"
root=${root%/}
home=$root/opt/omline config=$root/etc/omline/omline.toml

mkdir -p "$home/releases"
exec {lock}<"$home"
flock --nonblock "$lock" || fail "another install is running"
work=$(mktemp -d)
trap 'rm -rf "$work" ${unfinished:+"$unfinished"}' EXIT

[[ $root ]] || install_system_packages
find_wheels
build_release
set_up_system
switch_release
systemctl --quiet ${root:+--root="$root"} enable omline.service

version=$("$release/bin/omline" --version)
if [[ ! $root && -d /run/systemd/system ]]; then
    systemctl daemon-reload
    systemctl restart omline.service || fail "$version is installed but did not start; see: journalctl -u omline -n 30"
    echo "$version ($flavour) is running. Its config is $config. Next: sudo omline doctor"
else
    echo "$version ($flavour) is installed, and starts at the next boot. Its config is $config."
fi
