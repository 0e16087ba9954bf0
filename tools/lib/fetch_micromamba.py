"""Installs conda-forge's micromamba into the folder named, on a machine that has no conda."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def fetch(prefix: str) -> None:
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
