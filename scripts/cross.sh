#!/usr/bin/env bash
# What ./dev does for another CPU, and for the test guests. Debian's packages are unpacked under
# build/, never installed.
#
#   cross.sh build aarch64    build/aarch64/bin/sonde, and what --on sends, in build/lib/sonde/aarch64
#   cross.sh lint aarch64     clang-tidy on the files for that CPU
#   cross.sh guest aarch64    a kernel, a shell and Python, in build/guest/aarch64
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

LIBRARIES=(libelf-dev libelf1 libdw-dev libdw1 libdebuginfod-dev libdebuginfod1 libiberty-dev
    libzstd-dev libzstd1 zlib1g-dev zlib1g libbz2-dev libbz2-1.0 libdeflate-dev libdeflate0
    liblzma-dev liblzma5 libxxhash-dev libxxhash0 libyajl-dev libyajl2 libbpf-dev libbpf1)
# The optional parts that record; the others only read, which the host does.
OPTIONS=(-DSONDE_WITH_ALL=OFF -DSONDE_WITH_BPF=ON -DSONDE_WITH_RECORDER=ON)
BUILD=$PWD/build/aarch64
SYSROOT=$BUILD/sysroot
GUEST=$PWD/build/guest/aarch64
APT=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o Acquire::Languages=none -o "Dir::State::Lists=$BUILD/apt/lists" -o "Dir::Cache=$BUILD/apt/cache"
    -o Dir::State::Status=/dev/null)

# Old lists name versions that are gone.
update_lists() {
    [[ -n $(find "$BUILD/apt/updated" -mmin -60 2>/dev/null) ]] && return
    mkdir -p "$BUILD/apt/lists/partial" "$BUILD/apt/cache"
    apt-get -qq "${APT[@]}" update
    touch "$BUILD/apt/updated"
}

# unpack FOLDER PACKAGE...
unpack() {
    local downloads package
    downloads=$(mktemp -d)
    (cd "$downloads" && apt-get -qq "${APT[@]}" download "${@:2}")
    mkdir -p "$1"
    for package in "$downloads"/*.deb; do
        dpkg-deb --extract "$package" "$1"
    done
    rm -r "$downloads"
}

fetch_libraries() {
    [[ $(cat "$SYSROOT/packages" 2>/dev/null) == "${LIBRARIES[*]}" ]] && return
    update_lists
    rm -rf "$SYSROOT"
    unpack "$SYSROOT" "${LIBRARIES[@]}"
    local link
    while IFS= read -r link; do
        ln -sfr "$SYSROOT$(readlink "$link")" "$link"
    done < <(find "$SYSROOT" -type l -lname '/*')
    echo "${LIBRARIES[*]}" >"$SYSROOT/packages"
}

build() {
    fetch_libraries
    cmake -S . -B "$BUILD" -G Ninja --log-level=WARNING --no-warn-unused-cli \
        --toolchain cmake/aarch64.cmake "${OPTIONS[@]}" >/dev/null
    scripts/compile.sh "$BUILD"
    mkdir -p build/lib/sonde/aarch64
    cp "$BUILD"/lib/sonde/* build/lib/sonde/aarch64/
}

# The files for that CPU, as it would compile them.
lint() {
    fetch_libraries
    find src tests/guest \( -name '*_aarch64.c' -o -path 'tests/guest/*.c' \) -print0 |
        xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- --target=aarch64-linux-gnu -D_GNU_SOURCE \
            -Isrc -Iinclude -isystem "$SYSROOT/usr/include" 2> >(grep -v 'warnings\? generated' >&2)
}

fetch_guest() {
    [[ -f $GUEST/python3 ]] && return
    update_lists
    local kernel python
    kernel=$(apt-cache "${APT[@]}" depends linux-image-cloud-arm64 | awk '/Depends/ { print $2; exit }')
    python=$(basename "$(readlink -f /usr/bin/python3)")
    unpack "$GUEST/unpacked" "$kernel" busybox-static "$python-minimal" libexpat1
    mv "$GUEST/unpacked/bin/busybox" "$GUEST/busybox"
    find "$GUEST/unpacked" -regex '.*/virtio\(\|_ring\|_mmio\|_console\)\.ko' -exec mv {} "$GUEST" \;
    mv "$GUEST"/unpacked/boot/vmlinuz-* "$GUEST/vmlinuz"
    find "$GUEST/unpacked" -name libexpat.so.1 -exec cp {} "$GUEST" \;
    mv "$GUEST/unpacked/usr/bin/$python" "$GUEST/python3"
    rm -r "$GUEST/unpacked"
}

case ${1-}:${2-} in
build:aarch64) build ;;
lint:aarch64) lint ;;
guest:aarch64) fetch_guest ;;
*)
    echo "dev: '${2-}' is not a CPU that sonde can be cross-built for; use --arch aarch64" >&2
    exit 2
    ;;
esac
