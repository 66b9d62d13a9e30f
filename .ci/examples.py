"""Run the Python blocks of the README and the guides, then the quick form of each example."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def script_of(page: Path) -> str:
    """Join a page's blocks, each on its own line numbers, so that a traceback points into it."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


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
    print("FAILED" if result.returncode else "ok", source.relative_to(ROOT), flush=True)
    if result.returncode:
        print(result.stdout, result.stderr, sep="", flush=True)
    return not result.returncode


def main() -> int:
    """Return 1 if anything failed."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    examples = sorted(ROOT.glob("examples/[!_]*.py"))
    results = [passes(page, "-c", script) for page in pages if (script := script_of(page))]
    results += [passes(example, str(example), "--quick") for example in examples]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
