"""Gathers the licences of others' code that a package holds. `./dev package` runs it.

licences.py BUILD FOLDER writes those of the code that BUILD compiled in.
licences.py BUILD WHEEL adds those to a wheel, with those of the libraries that auditwheel put there.
"""

import base64
import csv
import hashlib
import io
import platform
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]
COMMON = Path("/usr/share/common-licenses")
# From a toolkit's top folder: where NVIDIA's installer puts its terms, and where its wheels do.
CUDA_TERMS = ["EULA.txt"] + [
    f"{place}/nvidia_cuda_{part}-*/licenses/*"
    for place in ("dist-info", "../..")
    for part in ("runtime", "crt", "cccl")
]
HEADING = """\
quern holds code or headers of these packages. Each has its terms in the folder of its name. Where those point to
/usr/share/common-licenses, the same texts are in common-licenses here. A source package is in the archive of the
distribution, {}, from which `apt-get source NAME=VERSION` fetches it.

"""

Files = dict[str, bytes]


def output_of(*command: str | Path) -> list[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


def compiled_in(build: Path) -> set[Path]:
    """The headers, static libraries and embedded files from outside the project that the programs are made of."""
    ninja = ["ninja", "-n", "-C", str(build), "-t"]
    inputs = output_of(*ninja, "inputs", "quern", "libquern")
    objects = [name for name in inputs if name.endswith(".o")]
    headers = {line.strip() for line in output_of(*ninja, "deps", *objects) if line.startswith(" ")}
    if not headers:
        sys.exit(f"licences.py: nothing is compiled in {build}; run ./dev package")
    paths = {(build / name).resolve() for name in {*inputs, *headers} if not re.search(r"\.so(\.\d+)*$", name)}
    return {path for path in paths if not path.is_relative_to(ROOT) and not path.is_relative_to(build)}


def owners(paths: Iterable[str | Path]) -> dict[Path, str]:
    """The system's package for each file that has one. A path may be a pattern."""
    found = subprocess.run(["dpkg-query", "--search", *paths], capture_output=True, text=True, check=False).stdout
    return {Path(path): package for package, path in re.findall(r"^([^\s:,]+)\S*(?:, \S+)*: (/.*)$", found, re.M)}


def refuse_stray(file: str | Path) -> NoReturn:
    sys.exit(f"licences.py: no package owns {file}, so its licence is unknown; build with the distribution's copy")


def cuda_terms(build: Path, strays: set[Path]) -> Files:
    """Of the files that no package owns, only those of the CUDA toolkit have terms in a known place."""
    if not strays:
        return {}
    setting = re.search(r"^CUDAToolkit_BIN_DIR:PATH=(.+)$", (build / "CMakeCache.txt").read_text(), re.M)
    toolkit = Path(setting[1]).resolve().parent if setting else None
    if unknown := [path for path in strays if not toolkit or not path.is_relative_to(toolkit)]:
        refuse_stray(min(unknown))
    assert toolkit
    terms = {}
    for pattern in CUDA_TERMS:
        for path in toolkit.glob(pattern):
            part = path.parents[1].stem + "-" if path.parent.name == "licenses" else ""
            terms[f"cuda/{part}{path.name}"] = path.read_bytes()
    if not terms:
        sys.exit(f"licences.py: the CUDA toolkit has no licence; put its EULA.txt in {toolkit}")
    return terms


def bundled(wheel: Files) -> set[str]:
    """The packages that auditwheel took libraries from. Its own bill of materials misses those in /lib."""
    # It puts the start of the original's SHA-256 before the name's first dot.
    names = [re.fullmatch(r"quern\.libs/([^.]+)-([0-9a-f]{8})(\..+)", name) for name in wheel]
    digests = {name[1] + name[3]: name[2] for name in names if name}
    if len(digests) != sum(name.startswith("quern.libs/") for name in wheel):
        sys.exit("licences.py: auditwheel has named a library in a new way; use the version that ./dev installs")
    packages = {
        path.name: package
        for path, package in owners(f"*/{name}" for name in digests).items()
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()[:8] == digests.get(path.name)
    }
    if unknown := digests.keys() - packages.keys():
        refuse_stray(min(unknown))
    return set(packages.values())


def licences(build: Path, libraries: set[str]) -> Files:
    paths = compiled_in(build)
    owned = owners(paths)
    files = cuda_terms(build, paths - owned.keys())
    rows = {"cuda: NVIDIA's CUDA runtime and headers, which have no source package"} if files else set()
    for package in libraries | set(owned.values()):
        terms = Path("/usr/share/doc", package, "copyright")
        if not terms.exists():
            sys.exit(f"licences.py: {terms} is missing; reinstall {package} with its documentation")
        files[f"{package}/copyright"] = terms.read_bytes()
        row = "${Package} ${Version}, from ${source:Package}=${source:Version}\n"
        rows.update(output_of("dpkg-query", "--show", "--showformat", row, package))
    files |= {f"{COMMON.name}/{path.name}": path.read_bytes() for path in COMMON.iterdir()}
    heading = HEADING.format(platform.freedesktop_os_release()["PRETTY_NAME"])
    files["PACKAGES.txt"] = (heading + "".join(f"{row}\n" for row in sorted(rows))).encode()
    return dict(sorted(files.items()))


def record_of(files: Files, name: str) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    for path, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        table.writerow([path, f"sha256={digest}", len(data)])
    table.writerow([name, "", ""])
    return text.getvalue().encode()


def add_to_wheel(build: Path, wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
        files = {name: archive.read(name) for name in entries}
    [record] = [name for name in files if name.endswith(".dist-info/RECORD")]
    del files[record]
    folder = record.removesuffix("RECORD") + "licenses/third-party/"
    files |= {folder + name: data for name, data in licences(build, bundled(files)).items()}
    files[record] = record_of(files, record)
    unfinished = wheel.with_suffix(".part")
    with zipfile.ZipFile(unfinished, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name, entries[record].date_time)
            entry.external_attr = entries[name].external_attr if name in entries else 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    unfinished.replace(wheel)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build, target = (Path(word).resolve() for word in sys.argv[1:])
    if target.suffix == ".whl":
        add_to_wheel(build, target)
        return
    for name, data in licences(build, set()).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(data)


if __name__ == "__main__":
    main()
