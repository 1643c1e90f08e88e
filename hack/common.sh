# shellcheck shell=bash
# Sourced by the scripts in this folder: privileges, packages and the cache.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${CONSTRUCT_RUNC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/construct-runc}
# Exported so that a script re-run through sudo keeps its caller's cache.
export CONSTRUCT_RUNC_CACHE=$cache

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --preserve-env "$@"; fi
}

# apt_install PACKAGE...: installs those that are missing, and starts none of their services.
apt_install() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    as_root "$repo/hack/apt-install" "${missing[@]}" >&2
}

# The lines of a sources.list for this machine's Debian release, from its own apt configuration.
debian_sources() {
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Created-By: Packages' |
        grep -v backports | sort -u
}

# cached NAME: prints the directory that the function build_NAME filled, calling it if need be.
# The function's text is the key, so work trees with different recipes share one cache.
cached() {
    local dir
    dir=$cache/$1-$(declare -f "build_$1" | sha256sum | cut -c1-12)
    if [[ ! -e $dir.done ]]; then
        mkdir -p "$cache"
        (
            set -e
            flock 9
            [[ ! -e $dir.done ]] || exit 0
            say "building $dir"
            [[ ! -e $dir ]] || as_root rm -rf --one-file-system "$dir"
            mkdir "$dir"
            "build_$1" "$dir" >&2 9>&-
            touch "$dir.done"
        ) 9>"$dir.lock"
        [[ -e $dir.done ]] || die "building $dir failed"
    fi
    echo "$dir"
}
