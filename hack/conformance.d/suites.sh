# shellcheck shell=bash disable=SC2154 # common.sh sets $repo
# Recipes for `cached`: the outside suites, built from Debian 13's sources with its Go and its Go libraries.

build_suites() {
    local apt source libraries=(
        dbus github-blang-semver github-containerd-console github-coreos-go-systemd github-google-uuid
        github-hashicorp-go-multierror github-mrunalp-fileutils github-opencontainers-runc
        github-opencontainers-selinux github-opencontainers-specs github-seccomp-libseccomp-golang
        github-sirupsen-logrus github-urfave-cli github-xeipuuv-gojsonschema gocapability golang-x-sys
    )
    cd "$1" || return
    debian_sources | awk '$3 !~ /-/ { $3 = "trixie"; print }' >binary.list
    libraries=("${libraries[@]/#/golang-}")
    as_root mmdebstrap --quiet --mode=root --variant=extract --include="golang-go ${libraries[*]/%/-dev}" trixie go binary.list

    mkdir -p apt/lists/partial
    sed 's,^deb,deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg],' binary.list >apt/sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$1/apt/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$1/apt/lists" -o "Dir::Cache=$1/apt" -o APT::Sandbox::User=root)
    "${apt[@]}" update
    (cd apt && "${apt[@]}" source runc golang-github-opencontainers-runtime-tools)
    mv apt/runc-*/ runc
    source=$1/path/src/github.com/opencontainers/runtime-tools
    mkdir -p "${source%/*}" runtime-tools
    mv apt/golang-*/ "$source"
    install -D "$repo/hack/conformance.d/tap.go" path/src/github.com/mndrix/tap-go/tap.go

    PATH=$(echo "$1"/go/usr/lib/go-*/bin):$PATH
    export GO111MODULE=off GOPATH=$1/path:$1/go/usr/share/gocode GOCACHE=$1/apt/go GOFLAGS=-buildvcs=false
    env -C "$source" CGO_ENABLED=0 go build -ldflags=-s -o "$1/runtime-tools" ./cmd/runtimetest ./validation/...
    cp "$source"/rootfs-*.tar.gz runtime-tools
    for source in runc/contrib/cmd/*; do env -C "$source" go build -tags seccomp; done
    as_root rm -rf apt go path

    # These use the machine's kernel log, disks or loop devices, or the internet.
    sed -i -E '/^@test .*(device cgroup|minimal transition|per-device io weight|spec validator)/a skip "reaches beyond the namespaces"' \
        runc/tests/integration/*.bats
    rm runc/tests/integration/{checkpoint,mounts_sshfs,no_pivot}.bats
    # The suite would download its images; hack/conformance names them in the environment.
    echo '#!/bin/sh' >runc/tests/integration/get-images.sh
}

build_runc() {
    rmdir "$1"
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge runc
}
