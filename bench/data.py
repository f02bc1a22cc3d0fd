"""A suite's Parquet files, generated on first use."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import cache
from bench.errors import BenchError
from bench.suites import Suite


@dataclass(frozen=True)
class Dataset:
    suite: Suite
    scale: float

    @property
    def name(self) -> str:
        return f"{self.suite.name}-sf{self.scale:g}"

    @property
    def folder(self) -> Path:
        return cache.root() / "data" / self.name

    @property
    def files(self) -> dict[str, Path]:
        return {table: self.folder / f"{table}.parquet" for table in self.suite.tables}

    def generate(self) -> None:
        if self.folder.exists():
            return
        print(f"generating {self.name}", file=sys.stderr)
        program, *arguments = self.suite.generator
        command = [str(Path(sys.executable).with_name(program)), *arguments, f"--scale-factor={self.scale:g}"]
        # The folder gets its name last, so an interrupted run leaves nothing that looks complete.
        with tempfile.TemporaryDirectory(dir=cache.folder("data")) as scratch:
            partial = Path(scratch, self.name)
            if subprocess.run([*command, f"--output-dir={partial}"], stdout=sys.stderr).returncode != 0:
                raise BenchError(f"{program} could not generate {self.name}")
            partial.rename(self.folder)


def sql_string(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"
