"""Builds an ISO like Debian 13's netinst image from the packages in Debian's archive, and caches it with the lab's.

The official image is not in the archive. This one has the real installer and packages, which apt verifies. It differs
from the official image in these ways:

- Its initrd is the network installer's, with the CD's components added and the network's unregistered. Their files
  stay, and so do the NIC drivers.
- Its pool has the base system and the kernel, but no firmware and no boot loader. GRUB comes from the mirror.
- It has no graphical installer and no menus, cannot boot from a USB stick, and has no shim for Secure Boot.
"""

import gzip
import hashlib
import re
import shutil
from fnmatch import fnmatch
from pathlib import Path

from bootstrap.lab.artifacts import debian
from bootstrap.lab.artifacts.cache import cached
from bootstrap.lab.system import run

SUITE, VERSION = "trixie", "13"
NETBOOT = f"debian-installer-{VERSION}-netboot-amd64"
# The packages that the image is made with, and that are not in its pool.
BUILD_PARTS = (NETBOOT, "debian-cd", "isolinux", "syslinux-common", "grub-efi-amd64-signed")
# These three lists come from build/pkg-lists in debian-installer's source.
ONLY_IN_NETBOOT = (
    *("choose-mirror", "choose-mirror-bin", "download-installer", "net-retriever"),
    *("network-preseed", "ethdetect", "netcfg"),
)
ONLY_IN_CDROM = ("cdrom-detect", "cdrom-retriever", "load-cdrom", "cdrom-checker")
CDROM_MODULES = ("cdrom-core", "isofs", "scsi", "ata", "sata", "pata")
# What the installer takes from the CD before it has set up the mirror.
BASE_SYSTEM = (
    *(
        "?priority(required)",
        "?priority(important)",
        "linux-image-amd64",
        "initramfs-tools",
        "busybox",
        "zstd",
    ),
    *(
        "apparmor",
        "locales",
        "console-setup",
        "keyboard-configuration",
        "ca-certificates",
        "pciutils",
        "usbutils",
    ),
    *("eject", "e2fsprogs", "dosfstools", "mdadm", "lvm2"),
)


def field(stanza, name):
    return re.search(rf"^{name}: (.*)", stanza, re.MULTILINE)[1]


def by_package(text):
    return {field(stanza, "Package"): stanza for stanza in text.strip().split("\n\n")}


class Archive:
    """Debian's archive, through an apt that keeps all its state in `folder`."""

    def __init__(self, folder, url):
        self._downloads = folder / "downloads"
        for part in ("lists/partial", "cache/archives/partial", "downloads"):
            (folder / part).mkdir(parents=True)
        (folder / "status").touch()
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        source = f"deb [arch=amd64 signed-by={keyring}] {url} {SUITE} main main/debian-installer\n"
        (folder / "sources.list").write_text(source)
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State": folder,
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder / "cache",
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
            "APT::Sandbox::User": "root",
        }
        self._options = [f"--option={name}={value}" for name, value in settings.items()]
        run("apt-get", *self._options, "update", "--error-on=any")
        # Maps each package's name to its entry in the archive's index.
        self.index = by_package(run("apt-cache", *self._options, "dumpavail"))

    def with_dependencies(self, wanted):
        plan = run("apt-get", *self._options, "install", "--simulate", "--no-install-recommends", *wanted)
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def download(self, names):
        """Maps each package's name to its downloaded file."""
        run("apt-get", *self._options, "download", *names, cwd=self._downloads)
        return {name: next(self._downloads.glob(f"{name}_*")) for name in names}


def unpack(package, root):
    """Unpacks a package's files. A udeb has files in /lib and /bin, which must stay links into /usr."""
    root.mkdir(exist_ok=True)
    script = 'dpkg-deb --fsys-tarfile "$0" | tar --extract --keep-directory-symlink'
    run("bash", "-o", "pipefail", "-c", script, package, cwd=root)


def make_initrd(archive, netboot, root, busybox, target):
    """Writes the CD's initrd to `target`. Returns its kernel's release, and the names of the udebs in it."""
    root.mkdir()
    run("bash", "-o", "pipefail", "-c", 'zcat "$0" | "$1" cpio -id', netboot, busybox, cwd=root)
    (kernel,) = (folder.name for folder in (root / "lib/modules").iterdir())
    info, status_file = root / "var/lib/dpkg/info", root / "var/lib/dpkg/status"
    status = by_package(status_file.read_text())
    for name in ONLY_IN_NETBOOT:
        del status[name]
        for file in info.glob(f"{name}.*"):
            file.unlink()
    added = [*ONLY_IN_CDROM, *(f"{kind}-modules-{kernel}-di" for kind in CDROM_MODULES)]
    for name, udeb in archive.download(added).items():
        unpack(udeb, root)
        control = root.with_name(f"control-{name}")
        run("dpkg-deb", "--control", udeb, control)
        for file in control.iterdir():
            if file.name != "control":
                shutil.copy(file, info / f"{name}.{file.name}")
        fields = run("dpkg-deb", "--field", udeb, "Version", "Provides", "Depends", "Installer-Menu-Item")
        status[name] = f"Package: {name}\nStatus: install ok unpacked\n{fields}Description: {name}"
    status_file.write_text("".join(f"{stanza}\n\n" for stanza in status.values()))
    run("chroot", root, "/sbin/depmod", kernel)
    pack = 'find . | "$1" cpio -o -H newc | gzip -1 > "$0"'
    run("bash", "-o", "pipefail", "-c", pack, target, busybox, cwd=root)
    return kernel, set(status)


def udebs_for_pool(archive, kernel, in_initrd, debian_cd):
    """Returns the names of all udebs but those that debian-cd leaves out, and those for other kernels."""
    lists = (debian_cd / name for name in ("exclude-udebs", "exclude-udebs-amd64"))
    left_out = [
        pattern for file in lists for pattern in re.findall(r"^[^#\s]+", file.read_text(), re.MULTILINE)
    ]
    return [
        name
        for name, stanza in archive.index.items()
        if field(stanza, "Filename").endswith(".udeb")
        and name not in in_initrd
        and ("-modules-" not in name or kernel in name)
        and not any(fnmatch(name, pattern) for pattern in left_out)
    ]


def make_repository(archive, tree, components):
    """Fills the pool and writes its indexes. `components` maps each index's folder to its packages' names."""
    release = f"Origin: Debian\nLabel: Debian\nSuite: stable\nCodename: {SUITE}\n"
    release += "Architectures: amd64\nComponents: main\nSHA256:\n"
    dist = tree / "dists" / SUITE
    for folder, names in components.items():
        for name, file in archive.download(names).items():
            target = tree / field(archive.index[name], "Filename")
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)
        index = "".join(f"{archive.index[name]}\n\n" for name in sorted(names)).encode()
        (dist / folder).mkdir(parents=True)
        for name, content in {"Packages": index, "Packages.gz": gzip.compress(index)}.items():
            (dist / folder / name).write_bytes(content)
            release += f" {hashlib.sha256(content).hexdigest()} {len(content)} {folder}/{name}\n"
    (dist / "Release").write_text(release)


def make_bootable_iso(tree, parts, iso):
    """Adds the boot loaders from the unpacked packages in `parts`, and writes the ISO. bootstrap writes the menus."""
    for file in ("ISOLINUX/isolinux.bin", "syslinux/modules/bios/ldlinux.c32"):
        shutil.copy(parts / "usr/lib" / file, tree / "isolinux")
    efi, grub = tree / "boot/grub/efi.img", parts / "usr/lib/grub/x86_64-efi-signed/gcdx64.efi.signed"
    run("mformat", "-i", efi, "-C", "-T", "16384", "-h", "2", "-s", "32", "::")
    run("mmd", "-i", efi, "::/EFI", "::/EFI/BOOT")
    run("mcopy", "-i", efi, grub, "::/EFI/BOOT/BOOTX64.EFI")
    run(
        *(
            "xorriso",
            "-as",
            "mkisofs",
            "-r",
            "-J",
            "-joliet-long",
            "-V",
            f"Debian {VERSION} amd64 n",
            "-o",
            iso,
        ),
        *("-b", "isolinux/isolinux.bin", "-c", "isolinux/boot.cat", "-no-emul-boot", "-boot-load-size", "4"),
        *("-boot-info-table", "-eltorito-alt-boot", "-e", "boot/grub/efi.img", "-no-emul-boot", tree),
    )


def assemble(archive, work, busybox, iso):
    parts, tree = work / "parts", work / "tree"
    for package in archive.download(BUILD_PARTS).values():
        unpack(package, parts)
    netboot = parts / f"usr/lib/debian-installer/images/{VERSION}/amd64/text/debian-installer/amd64"
    debian_cd = parts / "usr/share/debian-cd/data" / SUITE
    files = {
        ".disk/info": f'Debian GNU/Linux {VERSION} "{SUITE.title()}" - Unofficial amd64 NETINST',
        ".disk/base_installable": "",
        ".disk/base_components": "main\n",
        ".disk/cd_type": "not_complete\n",
        ".disk/udeb_include": (debian_cd / "amd64_netinst_udeb_include").read_text(),
        "boot/grub/grub.cfg": "",
        "isolinux/isolinux.cfg": "",
    }
    for path, text in files.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text(text)
    (tree / "install.amd").mkdir()
    shutil.copy(netboot / "linux", tree / "install.amd/vmlinuz")
    kernel, in_initrd = make_initrd(
        archive, netboot / "initrd.gz", work / "initrd", busybox, tree / "install.amd/initrd.gz"
    )
    components = {
        "main/binary-amd64": archive.with_dependencies(BASE_SYSTEM),
        "main/debian-installer/binary-amd64": udebs_for_pool(archive, kernel, in_initrd, debian_cd),
    }
    make_repository(archive, tree, components)
    make_bootable_iso(tree, parts, iso)


def build():
    """Returns the ISO's path."""

    def fill(directory):
        work = directory / "work"
        archive = Archive(work / "apt", debian.archives(print)["debian"])
        assemble(archive, work, debian.tools(print) / "usr/bin/busybox", directory / "netinst.iso")
        shutil.rmtree(work)

    return cached("netinst", [Path(__file__)], fill, "Debian's installer image", print) / "netinst.iso"
