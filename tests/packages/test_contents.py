"""What the packages hold beside the program: licences, checksums and the manual."""

import base64
import csv
import hashlib
import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMPILED_IN = ["nlohmann-json3-dev", "libcli11-dev", "libboost*-dev", "libjs-marked"]


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    tree = tmp_path_factory.mktemp("deb") / "tree"
    package = max(ROOT.glob("build/quern_*.deb"), key=os.path.getmtime)
    subprocess.run(["dpkg-deb", "--raw-extract", package, tree], check=True)
    return tree


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    tree = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(next(ROOT.glob("build/quern-*.whl"))) as archive:
        archive.extractall(tree)
    return tree


def files_in(folder, top):
    return {str(path.relative_to(top)): path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}


def expect_terms(licences, package):
    terms = (licences / package / "copyright").read_bytes()
    assert terms == Path("/usr/share/doc", package, "copyright").read_bytes()
    assert re.search(rf"^{re.escape(package)} \d", (licences / "PACKAGES.txt").read_text(), re.M)
    for name in re.findall(r"common-licenses/([\w.-]*\w)", terms.decode(errors="replace")):
        assert (licences / "common-licenses" / name).exists() == Path("/usr/share/common-licenses", name).exists()


@pytest.mark.parametrize(
    ("package", "program", "folder"),
    [
        ("deb", "usr/bin/quern", "usr/share/doc/quern/third-party"),
        ("wheel", "quern/bin/quern", "*.dist-info/licenses/third-party"),
    ],
)
def test_code_that_is_compiled_in_has_its_licence(request, package, program, folder):
    tree = request.getfixturevalue(package)
    [licences] = tree.glob(folder)
    for pattern in COMPILED_IN:
        expect_terms(licences, next(licences.glob(pattern)).name)
    assert not list(licences.glob("libgtest*"))
    has_cuda = b".nv_fatbin" in (tree / program).read_bytes()
    assert any(b"NVIDIA" in path.read_bytes() for path in licences.glob("cuda*/*")) == has_cuda


def test_each_library_in_the_wheel_has_its_licence(wheel):
    [licences] = wheel.glob("*.dist-info/licenses/third-party")
    libraries = [re.sub(r"-[0-9a-f]{8}\.", ".", path.name) for path in (wheel / "quern.libs").iterdir()]
    assert libraries
    for library in libraries:
        owner = subprocess.check_output(["dpkg-query", "--search", f"*/{library}"], text=True)
        expect_terms(licences, owner.split(":")[0])


def test_the_wheel_records_every_file(wheel):
    [record] = wheel.glob("*.dist-info/RECORD")
    expected = []
    for name, path in files_in(wheel, wheel).items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).decode().rstrip("=")
        expected.append([name, "", ""] if path == record else [name, f"sha256={digest}", str(path.stat().st_size)])
    assert sorted(csv.reader(record.read_text().splitlines())) == sorted(expected)


def test_the_deb_records_every_file_and_its_library(deb):
    files = files_in(deb / "usr", deb)
    expected = [f"{hashlib.md5(path.read_bytes()).hexdigest()}  {name}" for name, path in files.items()]
    assert sorted((deb / "DEBIAN/md5sums").read_text().splitlines()) == sorted(expected)
    version = re.search(r"^Version: (.+)$", (deb / "DEBIAN/control").read_text(), re.M)[1]
    major = next(deb.glob("usr/**/libquern.so.*")).name.split(".")[2]
    assert (deb / "DEBIAN/shlibs").read_text() == f"libquern {major} quern (>= {version})\n"


def test_every_link_in_the_manual_leads_to_a_file_of_the_deb(deb):
    links = []
    for page in (deb / "usr/share/doc/quern").rglob("*.md"):
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        links += [page.parent / target for target in re.findall(r"\]\((?!\w+:)([^)#]+)", prose)]
    assert len(links) > 100
    assert [link for link in links if not (link.exists() and link.resolve().is_relative_to(deb))] == []
