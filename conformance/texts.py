"""Two public-domain books to measure models on, which Debian ships as the test data of compression libraries.

Usage: texts.py [FOLDER]   prints the paths of calibrate.txt and evaluate.txt, after fetching them if need be
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from llama_cpp import CACHE


@dataclass(frozen=True)
class Book:
    name: str
    package: str
    file: str
    first_words: str

    def fetch(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["apt-get", "-qq", "download", self.package], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "--extract", next(Path(folder).glob("*.deb")), folder], check=True)
            # Some packages also hold an excerpt under the same name.
            return max((path.read_text(encoding="utf-8") for path in Path(folder).rglob(self.file)), key=len)

    def path(self, folder: Path = CACHE / "texts") -> Path:
        """The book from its first chapter on, with each paragraph on one line."""
        path = folder / f"{self.name}.txt"
        if not path.exists():
            text = self.fetch()
            body = text[text.index(self.first_words) :].partition("End of the Project Gutenberg")[0]
            paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", body.strip()))
            folder.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
            path.with_suffix(".part").rename(path)
        return path


CALIBRATE = Book("calibrate", "golang-github-andybalholm-brotli-dev", "Isaac.Newton-Opticks.txt", "My Design in this")
EVALUATE = Book("evaluate", "golang-github-klauspost-compress-dev", "Mark.Twain-Tom.Sawyer.txt", "CHAPTER I\n")

if __name__ == "__main__":
    for book in (CALIBRATE, EVALUATE):
        print(book.path(*map(Path, sys.argv[1:2])))
