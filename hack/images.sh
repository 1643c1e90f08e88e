# shellcheck shell=bash
# Recipes for `cached`: the root file systems and coding agents that the tests run, and their Python.

build_busybox() {
    local root=$1/rootfs applet
    mkdir -p "$root"/{bin,dev,etc,home/dev,proc,root,run,sys,tmp,usr,var/tmp}
    cp /bin/busybox "$root/bin"
    for applet in $(/bin/busybox --list); do
        [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
    done
    printf '%s\n' root:x:0:0::/root:/bin/sh dev:x:1000:1000::/home/dev:/bin/sh \
        nobody:x:65534:65534::/nonexistent:/bin/false >"$root/etc/passwd"
    printf '%s\n' root:x:0: tty:x:5: dev:x:1000: nogroup:x:65534: >"$root/etc/group"
    chmod -R go=u,go-w "$root"
    chmod 1777 "$root/tmp" "$root/var/tmp"
    as_root chown -hR 0:0 "$root"
    as_root chown 1000:1000 "$root/home/dev"
}

build_debian() {
    local root=$1/rootfs packages=(
        bubblewrap ca-certificates cargo chromium curl firefox-esr fonts-dejavu-core gcc gdb git gosu
        iproute2 iptables iputils-ping jq libc6-dev libcap2-bin make netbase netcat-openbsd nginx npm
        openssh-client postgresql procps python3 python3-venv socat strace sudo bind9-dnsutils
    )
    debian_sources >"$1/sources.list"
    # shellcheck disable=SC1091
    as_root mmdebstrap --quiet --mode=root --variant=minbase --include="${packages[*]}" \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/man/man*/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root" "$1/sources.list"
    as_root chroot "$root" useradd --create-home --uid 1000 --shell /bin/bash dev
    # Laid out like the official Rust image, whose tool directories anyone may write.
    as_root install -d -m 777 "$root/usr/local/cargo" "$root/usr/local/rustup"
    # The last release that runs on Debian 12's Node.js.
    npm install --silent --no-audit --no-fund --prefix "$1/npm" playwright-core@1.56.1
    as_root cp -rT "$1/npm" "$root/opt/playwright"
    as_root chmod -R go=u,go-w "$root/opt/playwright"
}

build_venv() {
    /usr/bin/python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check 'pytest>=8,<10' 'pytest-timeout>=2,<3' 'mypy>=1.11,<3'
}

# An npm prefix that belongs to the lab's ordinary user, in whose home the tests mount it.
build_claude() {
    npm install --silent --no-audit --no-fund --global --prefix "$1/prefix" \
        --allow-scripts=@anthropic-ai/claude-code @anthropic-ai/claude-code@2.1.358
    chmod -R go=u,go-w "$1"
    as_root chown -hR 4242:4242 "$1/prefix"
}

# The other agents, laid out as one of nvm's versions, which has its own Node.js.
build_agents() {
    (($(node -p 'parseInt(process.versions.node)') >= 20)) || die "Gemini CLI needs Node.js 20 or later on PATH"
    npm install --silent --no-audit --no-fund --global --prefix "$1/prefix" --allow-scripts=opencode-ai \
        @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
    install "$(node -p process.execPath)" "$1/prefix/bin/node"
    chmod -R go=u,go-w "$1"
    as_root chown -hR 4242:4242 "$1/prefix"
}
