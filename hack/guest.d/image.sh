# shellcheck shell=bash disable=SC2154 # common.sh and hack/guest set the variables
# The guest's parts. Each recipe runs in the empty directory that it fills.

keyring=/usr/share/keyrings/debian-archive-keyring.gpg

debian_mirror() { debian_sources | awk '$3 !~ /-/ { print $2 }' | sed -n 1p; }

# part NAME [INPUT...]: `cached`, keyed by the recipe make_NAME and by the inputs.
part() {
    local key
    key=$({ declare -f "make_$1"; echo "${@:2}"; } | sha256sum)
    eval "build_guest_$1() { : ${key%% *}; cd \"\$1\"; make_$1 </dev/null; }"
    cached "guest_$1"
}

# foreign COMMAND...: runs a command on the host that starts the guest's programs.
foreign() {
    if [[ $arch == amd64 ]]; then "$@"; else "$support/as-arm64" "$qemu_dir/tree/usr/bin/qemu-aarch64" "$@"; fi
}

# Unpacked, not installed: Debian 12's emulator is older and conflicts with a backported qemu-utils.
make_qemu() {
    apt_install mmdebstrap
    mmdebstrap --quiet --variant=extract --keyring="$keyring" --include="$emulators,qemu-utils" trixie tree "$(debian_mirror)"
}

make_tree() {
    local source backports=()
    apt_install mmdebstrap
    source="deb [signed-by=$keyring] $(debian_mirror)"
    # shellcheck disable=SC2016 # mmdebstrap's shell expands the hooks
    [[ $arch != amd64 ]] || backports=(
        --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -y -o DPkg::Chroot-Directory="$1" install -t trixie-backports linux-image-amd64'
        --customize-hook='cp -L "$1/vmlinuz" backports.kernel; cp -L "$1/initrd.img" backports.initrd'
    )
    # In a user namespace, mmdebstrap would give the packages' scripts the machine's own /sys, writable.
    # shellcheck disable=SC2016
    foreign mmdebstrap --quiet --variant=minbase --architectures="$arch" --skip=check/qemu,chroot/mount/sys \
        --include="linux-image-$arch,$(paste -sd, "$support/packages")" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/gpu/*' \
        --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/media/*' \
        --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/net/ethernet/*' \
        --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/net/wireless/*' \
        --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/sound/*' \
        --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"; echo MODULES=list >"$1/etc/initramfs-tools/conf.d/guest"' \
        --essential-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"; printf "%s\n" virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/guest"' \
        --customize-hook='cp -L "$1/vmlinuz" stable.kernel; cp -L "$1/initrd.img" stable.initrd' \
        "${backports[@]}" \
        --customize-hook='chroot "$1" useradd --create-home --uid 1000 --shell /bin/bash user' \
        trixie tree "$source trixie main" "$source trixie-backports main"
}

# The same tree with Debian 12's kernel added. It is a part of its own, since the short suite does without it.
make_old_tree() {
    local release
    mmdebstrap --quiet --variant=extract --keyring="$keyring" --include=linux-image-amd64 bookworm unpacked "$(debian_mirror)"
    release=$(basename unpacked/lib/modules/*)
    cp -al "$tree_dir/tree" tree
    mv "unpacked/lib/modules/$release" tree/usr/lib/modules
    mv "unpacked/boot/config-$release" tree/boot
    mv "unpacked/boot/vmlinuz-$release" oldstable.kernel
    chroot tree depmod "$release"
    chroot tree mkinitramfs -o /oldstable.initrd "$release"
    mv tree/oldstable.initrd .
    rm -r unpacked
}

make_disk() {
    apt_install e2fsprogs
    # Hard links: what changes below is replaced, never written in place.
    cp -al "$tree_dir/tree" tree
    cp -r --remove-destination "$support/files/." tree
    rm -f tree/etc/{hostname,hosts,resolv.conf,machine-id}
    echo guest >tree/etc/hostname
    echo '127.0.0.1 localhost guest' >tree/etc/hosts
    foreign chroot tree systemd-machine-id-setup
    foreign chroot tree passwd --delete root
    install -D /dev/null tree/etc/resolv.conf
    install -D /dev/null tree/var/lib/systemd/linger/user
    rm -rf tree/etc/systemd/system/{multi-user,timers,getty,default}.target.wants
    SYSTEMD_LOG_LEVEL=err foreign chroot tree systemctl --quiet add-wants multi-user.target guest-shell.service
    SYSTEMD_LOG_LEVEL=err foreign chroot tree systemctl --quiet mask getty.target systemd-tmpfiles-clean.timer
    for profile in off strict service nested; do
        ln -s construct-runc "tree/usr/local/bin/construct-runc-$profile"
    done
    mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d tree disk 16G
    rm -r tree
}

# Boots once and saves the running machine, so that later starts take a second or two.
make_state() {
    local run=$PWD
    emulator qemu-img create -q -f qcow2 -F raw -b "$disk_dir/disk" disk
    mkdir exchange
    trap stop_machine EXIT
    start_machine "$run/exchange" "file=$run/disk"
    remote guest-prepare >prepare.log 2>&1 || die "preparing the guest: $(tail prepare.log)"
    disconnect
    # The service starts again and waits for the next connection.
    sleep 3
    monitor "migrate file:$run/memory" "info migrate" quit | grep -a 'completed'
}

make_kubernetes() {
    command -v micromamba >/dev/null || die "Kubernetes comes from conda-forge: install micromamba"
    micromamba create --quiet --yes --prefix "$PWD/env" --override-channels --channel conda-forge \
        kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
}

# shellcheck disable=SC2034 # the other files use these
build_guest() {
    local files emulators=qemu-system-x86
    [[ $arch == amd64 ]] || emulators=qemu-system-arm,qemu-user
    apt_install binutils openssh-client socat
    files=$(cd "$support" && find files -type f | LC_ALL=C sort | xargs sha256sum)
    qemu_dir=$(part qemu "$emulators")
    tree_dir=$(part tree "$arch" "$(<"$support/packages")")
    [[ $kernel != oldstable ]] || tree_dir=$(part old_tree "$tree_dir")
    disk_dir=$(part disk "$tree_dir" "$files")
    state_dir=$(part state "$kernel" "$qemu_dir" "$disk_dir" "$(declare -f start_machine)")
}
