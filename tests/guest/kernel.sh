# shellcheck shell=sh
# Run by init.sh. test_kernel.py has what each step should give.
ip link set lo up
mkdir /tmp/work /sys/fs/cgroup/outer /sys/fs/cgroup/outer/inner

step machine root 'cd /tmp/work; sonde record --kernel -a -o /out/machine.sonde -- sh -c "/bin/kernel files && kernel wakers"'

# Only what runs after the move is in the cgroup.
cat >/tmp/move <<'EOT'
echo before >/tmp/work/outside
echo 0 >/sys/fs/cgroup/outer/inner/cgroup.procs
echo after >/tmp/work/inside
EOT
step cgroup root 'sonde record --kernel=io --cgroup /sys/fs/cgroup/outer -o cgroup.sonde -- sh /tmp/move'

# Python's frames at the instant of each sample. The shell's child is older than the BPF program.
sysctl -w kernel.perf_cpu_time_max_percent=0 # emulation is slow, and would be throttled
step python root 'PYTHONHOME=/ PYTHONPATH=/bin/modules.zip sonde record -F 99 -o python.sonde -- sh -c "python3 -S /bin/alternating.py 2; true"'
