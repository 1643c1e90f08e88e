# shellcheck shell=bash
# The runtimes that hack/bench and hack/stress compare with. Each recipe for `cached` leaves them in bin/.

# Names their directories in LAB_PEERS.
prepare_peers() {
    local peers
    apt_install mmdebstrap patchelf time
    peers=$(cached debian13)
    export LAB_PEERS=${peers##*/}
    # conda-forge's builds are newer.
    if command -v micromamba >/dev/null; then
        peers=$(cached conda)
        LAB_PEERS+=" ${peers##*/}"
    fi
}

# Debian 12's crun is old and fails on a cgroup v2 view, so take Debian 13's, with its own libraries.
build_debian13() {
    local libraries loader
    libraries=/run/lab/cache/${1##*/}/root/usr/lib/$(uname -m)-linux-gnu
    debian_sources | awk '$3 !~ /-/ { $3 = "trixie"; print }' >"$1/sources.list"
    as_root mmdebstrap --quiet --mode=root --variant=extract --include=crun trixie "$1/root" "$1/sources.list"
    mkdir "$1/bin"
    cp "$1/root/usr/bin/crun" "$1/bin"
    loader=$(basename "$(patchelf --print-interpreter "$1/bin/crun")")
    patchelf --set-interpreter "$libraries/$loader" "$1/bin/crun"
    patchelf --force-rpath --set-rpath "$libraries" "$1/bin/crun"
}

build_conda() {
    rmdir "$1"
    micromamba create --quiet --yes --always-copy --prefix "$1" --channel conda-forge crun runc
    # The lab's path to the cache, which a user without root can reach too.
    patchelf --force-rpath --set-rpath "/run/lab/cache/${1##*/}/lib" "$1"/bin/{crun,runc} "$1"/lib/libcrun.so.0
}
