"""Run the Python blocks of today's manual and each release's, and every example's quick form."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def script_of(page: Path) -> str:
    """Join a page's blocks, each on its own line numbers, so that a traceback points into it."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def blocks_of(page: Path) -> list[str]:
    """Return a page's Python blocks."""
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def passes(source: Path, *arguments: str) -> bool:
    """Run Python in an empty directory, and show its output only if it fails."""
    with tempfile.TemporaryDirectory() as directory:
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=directory,
            env={**os.environ, "MPLBACKEND": "agg"},
            capture_output=True,
            text=True,
            timeout=600,
        )
    name = source.relative_to(ROOT)
    report = f"FAILED {name}\n{result.stdout}{result.stderr}" if result.returncode else f"ok {name}"
    print(f"{report}\n", end="", flush=True)  # one write, so that two reports do not interleave
    return not result.returncode


def main() -> int:
    """Return 1 if anything failed."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    current = [blocks_of(page) for page in pages]
    released = sorted(ROOT.glob("tests/release/format_*/manual/*.md"))
    pages += [page for page in released if blocks_of(page) not in current]
    jobs = [(page, "-c", script) for page in pages if (script := script_of(page))]
    jobs += [(path, str(path), "--quick") for path in sorted(ROOT.glob("examples/[!_]*.py"))]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda job: passes(*job), jobs))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
