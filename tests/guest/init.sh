#!/bin/busybox sh
# shellcheck shell=sh
# The guest's init: a minimal system, then /script, then /out goes to the second serial port.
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
tar cz . | base64 >/dev/ttyS1
poweroff -f
