# shellcheck shell=bash disable=SC2154 # image.sh and hack/guest set the variables
# One virtual machine, whose sockets and logs are in the directory $run.

# emulator PROGRAM ARGUMENT...: runs a program from the unpacked Debian 13 tree.
emulator() {
    local libraries=$qemu_dir/tree/usr/lib/x86_64-linux-gnu
    QEMU_MODULE_DIR=$libraries/qemu "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
        "$qemu_dir/tree/usr/bin/$1" "${@:2}"
}

# start_machine SHARE DRIVE [OPTION...]: returns when commands can be run.
start_machine() {
    local share=$1 drive=$2 append='root=/dev/vda rw quiet mitigations=off' machine
    local export=local,security_model=none,multidevs=remap
    if [[ $arch == amd64 ]]; then
        machine=(qemu-system-x86_64 -cpu 'qemu64,+popcnt,+ssse3,+sse4.1,+sse4.2')
        append+=' console=ttyS0 no_timer_check tsc=reliable'
    else
        # This processor runs 32-bit programs too, and has no pointer authentication, which is slow to emulate.
        machine=(qemu-system-aarch64 -machine 'virt,gic-version=3' -cpu neoverse-n1)
        append+=' console=ttyAMA0'
    fi
    [[ $kernel != backports ]] || append+=' audit=1 audit_backlog_limit=8192'
    # Sockets are named relative to $run, since their paths are limited to 108 bytes.
    (cd "$run" && emulator "${machine[@]}" -daemonize -pidfile "$run/pid" \
        -L "$qemu_dir/tree/usr/share/qemu" -L "$qemu_dir/tree/usr/share/seabios" \
        -nodefaults -display none -no-reboot -nic none \
        -accel tcg,thread=multi -smp 2 -m 4096 \
        -kernel "$tree_dir/$kernel.kernel" -initrd "$tree_dir/$kernel.initrd" -append "$append" \
        -drive "if=virtio,format=qcow2,cache=unsafe,$drive" -device virtio-rng-pci \
        -serial "file:$run/console" -monitor unix:monitor,server=on,wait=off \
        -device virtio-serial-pci -device virtserialport,chardev=shell,name=shell \
        -chardev socket,id=shell,path=shell,server=on,wait=off \
        -virtfs "$export,mount_tag=checkout,readonly=on,path=${repo//,/,,}" \
        -virtfs "$export,mount_tag=exchange,readonly=on,path=$run/exchange" \
        -virtfs "$export,mount_tag=cache,readonly=on,path=$cache" \
        -virtfs "$export,mount_tag=share,path=${share//,/,,}" "${@:3}") </dev/null >"$run/log" 2>&1 ||
        die "the emulator did not start: $(<"$run/log")"
    renice -n 10 -g "$(ps -o pgid= -p "$(<"$run/pid")" | tr -d ' ')" >/dev/null
    (cd "$run" && ssh -F none -fNM -S control -o ProxyCommand='socat - UNIX-CONNECT:shell' -o ConnectTimeout=600 \
        -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o PubkeyAuthentication=no \
        -o KexAlgorithms=curve25519-sha256 root@guest) </dev/null >>"$run/log" 2>&1 ||
        die "the guest did not answer: $(tail "$run/log" "$run/console")"
}

# Without its own connection, ssh must fail and not look for a host of this name.
control() { env -C "$run" ssh -F none -S control -o ProxyCommand=false -o LogLevel=error "$@"; }
remote() { control root@guest "${*@Q}"; }
is_running() { control -O check root@guest 2>/dev/null; }
disconnect() { control -O exit root@guest 2>/dev/null; }
monitor() { printf '%s\n' "$@" | env -C "$run" socat -t 300 - UNIX-CONNECT:monitor,shut-none; }

stop_machine() {
    disconnect || true
    monitor quit >/dev/null 2>&1 || true
}
