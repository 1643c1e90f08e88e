# shellcheck shell=bash disable=SC2154 # common.sh and hack/guest set the variables
# The programs that the host compiles for the guest.

# The release that the host's own tests link, since the cross compiler has that release's C library.
build_libseccomp_arm64() {
    apt_install mmdebstrap
    debian_sources | as_root mmdebstrap --quiet --mode=root --variant=extract --architectures=arm64 --skip=check/qemu \
        --include=libseccomp-dev '' "$1/root" -
    cp "$1/root/usr/lib/aarch64-linux-gnu/libseccomp.a" "$1"
    as_root rm -rf --one-file-system "$1/root"
}

# Prints the path of each program.
compile_seccomp_tests() {
    local libseccomp
    libseccomp=$(cached libseccomp_arm64) || return
    env -C "$repo" LIBSECCOMP_LIB_PATH="$libseccomp" LIBSECCOMP_LINK_TYPE=static hack/cross cargo test --locked --no-run \
        --features libseccomp-oracle --test 'seccomp_*' --message-format=json-render-diagnostics |
        sed -n 's|.*"executable":"\([^"]*/deps/seccomp_[^"]*\)".*|\1|p'
}

# The results are exported, so that the script does not compile again once it is root.
compile_programs() {
    if [[ $arch == amd64 ]]; then
        binary=${CONSTRUCT_RUNC:-$("$repo/hack/build")}
        export CONSTRUCT_RUNC=$binary
    else
        binary=${CONSTRUCT_RUNC_ARM64:-$("$repo/hack/cross" "$repo/hack/build")}
        [[ $action != test ]] || GUEST_SECCOMP_TESTS=${GUEST_SECCOMP_TESTS:-$(compile_seccomp_tests)}
        export CONSTRUCT_RUNC_ARM64=$binary GUEST_SECCOMP_TESTS
    fi
    [[ -f $binary ]] || die "the binary to test, $binary, is not a file"
}

# offer PROGRAM NAME: debug information is most of a development build, and slow to read from the guest.
offer() {
    local copy=$run/exchange/$2 strip=strip
    [[ $1 -nt $copy || $1 -ot $copy ]] || return 0
    if [[ $arch == arm64 ]]; then
        apt_install binutils-aarch64-linux-gnu
        strip=aarch64-linux-gnu-strip
    fi
    "$strip" --strip-debug -o "$copy.$$" "$1"
    touch -r "$1" "$copy.$$"
    mv "$copy.$$" "$copy"
}

offer_programs() {
    local program name
    offer "$binary" construct-runc
    [[ -n ${GUEST_SECCOMP_TESTS:-} ]] || return 0
    # The tests look for their fixtures where the checkout was when they were compiled.
    echo "$repo" >"$run/exchange/compiled-in"
    while read -r program; do
        name=${program##*/}
        offer "$program" "${name%-*}"
    done <<<"$GUEST_SECCOMP_TESTS"
}
