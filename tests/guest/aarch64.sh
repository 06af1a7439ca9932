# shellcheck shell=sh
# Every source on Arm. The programs sign their return addresses. The checks are in test_aarch64.py.
sysctl -w kernel.perf_cpu_time_max_percent=0 # emulation is slow, and would be throttled
grep -m1 Features /proc/cpuinfo >features
# record NAME USER ARGUMENTS
record() {
    step "$1" "$2" "sonde record -o $1.sonde $3"
}

record shape root "-F 299 shape 900"
record cycles root "-F 299 -e cycles shape 900"
record bare root "-F 299 bare 900"
for mode in signalled first_instruction aligned through_plt through_vdso; do
    record $mode root "-F 199 stacks $mode 2"
done
step binding root "sonde record -o binding.sonde -F 199 env LD_BIND_NOT=1 stacks through_vdso"
record nested root "-F 499 stacks nested 20" # joining begins at the hundredth sample

record go root "-F 199 gopher shares 500"
record heap user "--heap leak"
record probes user "--probes pipeline --requests 50"

record calls root "--calls lose --calls once --calls often leak"
record kernel root "--kernel=sched,syscalls,io dd if=/dev/zero of=/tmp/zeros bs=1000 count=77"

# This kernel gives users no perf events, so these go by /proc, timers and ptrace.
record timed user "shape 3000"
step stopped user "shape 600000 & sonde record --allow-stops -d 5s -o stopped.sonde -p \$!; kill \$!"
record quarters user "--wall waits quarters"
record early user "--wall -F 999 waits early"
step restarted user stopped_wait
step interrupted user "stopped_wait signal"
step deadlock user "sonde timeout --sample-time 200ms -o deadlock.sonde 1 hangs ring 2"
step snapshot root "hangs lost_wake_up 2 & sleep 0.5; sonde snapshot --sample-time 0 -o snapshot.sonde -p \$!; kill \$!"
step goroutines user "gopher deadlock 0 & sleep 0.5; sonde snapshot --sample-time 0 -p \$!; kill \$!"

export PYTHONHOME=/ PYTHONPATH=/bin/modules.zip
record python_root root "-F 199 python3 -S /bin/alternating.py 1"
record python_user user "python3 -S /bin/alternating.py 1"
cat >/tmp/lock.py <<'EOT'
import _thread
def twice(lock):
    with lock:
        print(len(bytearray(1 << 20)), flush=True)
        __debug__ and lock.acquire()
twice(_thread.allocate_lock())
EOT
record python_heap user "--heap python3 -OS /tmp/lock.py"
step python_lock user "python3 -S /tmp/lock.py >locked & until [ -s locked ]; do sleep 0.2; done; sonde snapshot --sample-time 0 -p \$!; kill \$!"
