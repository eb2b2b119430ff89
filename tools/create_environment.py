"""Creates a conda environment from an environment file with py-rattler, for machines without conda."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(file.read_text())
    # The strict parser refuses conda's `name=version=build`.
    specs = [
        rattler.MatchSpec(spec, strict=False) for spec in wanted["dependencies"] if isinstance(spec, str)
    ]
    records = await rattler.solve(wanted["channels"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix)
    for section in wanted["dependencies"]:
        if isinstance(section, dict):
            subprocess.run(
                [prefix / "bin" / "python", "-m", "pip", "install", "--quiet", *section["pip"]], check=True
            )


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
