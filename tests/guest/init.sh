#!/bin/busybox sh
# shellcheck shell=sh
# The guest's init: a minimal system, then /script, then /out goes to the second serial port. With
# virtio's modules, that is one of its ports, and another then gets a shell.
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /etc /tmp /out
chmod 1777 /tmp /out
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
printf 'root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n' >/etc/passwd
printf 'root:x:0:\nuser:x:1000:\n' >/etc/group
hostname example
cd /out || exit

# step NAME USER COMMAND keeps the command's output in NAME.log and its status in NAME.status.
step() {
    su "$2" -c "PATH=/bin; cd /out; $3" >"$1.log" 2>&1
    echo $? >"$1.status"
}

# shellcheck source=/dev/null
. /script
if [ -f /virtio_console.ko ]; then
    for module in virtio_ring virtio virtio_mmio virtio_console; do
        insmod /$module.ko || poweroff -f
    done
    until [ -e /dev/vport0p2 ]; do sleep 0.1; done
    tar cz . | base64 >/dev/vport0p1
    exec 3<>/dev/vport0p2
    # Until the host is seen to be connected, a read gives nothing.
    until read -r line <&3; do sleep 0.1; done
    sh -c "$line; exec sh" <&3 >&3
else
    tar cz . | base64 >/dev/ttyS1
fi
poweroff -f
