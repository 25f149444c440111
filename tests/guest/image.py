"""Debian's stock kernel and an initramfs for it, built once into a cache outside the repository."""

import fcntl
import hashlib
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

TOOLS = ("apt-cache", "apt-get", "dpkg-deb", "cpio")

# Modules load on demand from the cache. Keeping few keeps modprobe's index short, which emulation rewards.
_KEPT = ("net", "lib", "crypto", "fs/9p", "fs/netfs", "fs/fscache", "drivers/virtio")
_KEPT_DRIVERS = ("veth", "dummy", "tun", "vrf", "ifb", "bonding/bonding")
_BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p")
_XZ_MAGIC = b"\xfd7zXZ\x00"

# /tmp stays the host's, because the tree may be there. /run/job is the only way to write to the host.
_INIT = f"""#!/bin/busybox sh
set -e
modprobe -a {" ".join(_BOOT_MODULES)}
mkdir /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose root /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir /host/dev/shm /host/run/job /host/run/tmp
mount -t tmpfs shm /host/dev/shm
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 job /host/run/job
ln -s /proc/self/fd /host/dev/fd
ip link set lo up
cp /bin/busybox /host/run/busybox
exec switch_root /host /run/busybox sh /run/job/script
"""


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed: {done.stderr.strip()}")
    return done.stdout


def _kernel_package():
    listing = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True)
    match = re.search(r"linux-image-\d\S+", listing.stdout)
    if match is None:
        raise RuntimeError("apt does not know linux-image-amd64: this needs Debian, after 'apt-get update'")
    return match[0]


def _unpack(package, scratch):
    _run("apt-get", "download", package, cwd=scratch)
    _run("dpkg-deb", "-x", next(scratch.glob(f"{package}_*.deb")), scratch / package)
    return scratch / package


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)


def _make_module_root(kernel, busybox, root):
    """A tree in which busybox's modprobe can be chrooted. Returns its module directory."""
    source = next(kernel.glob("**/lib/modules/*"))
    modules = root / "lib/modules" / source.name
    drivers = [path for name in _KEPT_DRIVERS for path in source.glob(f"kernel/drivers/net/{name}.ko*")]
    for path in [*drivers, *(source / "kernel" / name for name in _KEPT)]:
        if path.exists():
            _copy(path, modules / path.relative_to(source))
    _copy(next(busybox.glob("**/bin/busybox")), root / "bin/busybox")
    _run(root / "bin/busybox", "depmod", "-b", root, source.name)
    return modules


def _make_initramfs(root, modules, staging, target):
    wanted = {"modules.dep"}
    for line in (modules / "modules.dep").read_text().splitlines():
        files = line.replace(":", "").split()
        if Path(files[0]).name.partition(".")[0] in _BOOT_MODULES:
            wanted.update(files)
    for path in [root / "bin/busybox", *(modules / name for name in wanted)]:
        _copy(path, staging / path.relative_to(root))
    for applet in ("modprobe", "mkdir", "mount", "ln", "ip", "cp", "switch_root"):
        (staging / "bin" / applet).symlink_to("busybox")
    (staging / "init").write_text(_INIT)
    (staging / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(staging)) for path in sorted(staging.rglob("*")))
    _run("cpio", "-o", "-H", "newc", "-O", target, input=names, cwd=staging)


def _build(package, scratch):
    image = scratch / "image"
    kernel = _unpack(package, scratch)
    modules = _make_module_root(kernel, _unpack("busybox-static", scratch), image / "root")
    _make_initramfs(image / "root", modules, scratch / "initramfs", image / "initramfs.cpio")
    # Decompressing under emulation would double the time to boot.
    packed = next(kernel.glob("boot/vmlinuz-*")).read_bytes()
    (image / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(packed[packed.index(_XZ_MAGIC) :]))
    return image


def fetch():
    """The directory that holds `vmlinux`, `initramfs.cpio` and the module tree `root`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "mrc-guest"
    cache.mkdir(parents=True, exist_ok=True)
    package = _kernel_package()
    image = cache / f"{package}-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _build(package, Path(scratch)).rename(image)
    return image
