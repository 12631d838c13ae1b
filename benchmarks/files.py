"""Time and memory to read a benchmark's files and split them: `python -m benchmarks.files`."""

import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from complab.tasks.custom import load_family
from complab.tasks.family_files import FamilyFiles

ROWS = (20_000, 200_000)
FORMS = {
    "IN/OUT": {".txt": "IN: {0} OUT: {1}\n"},
    "TSV": {".tsv": "{0}\t{1}\tcategory\n"},
    "parallel": {".src": "{0}\n", ".tgt": "{1}\n"},
    "two-line pattern": {".txt": "Q: {0}\nA: {1}\n"},
    "CSV": {".csv": "{0},{1}\n"},
    "JSON Lines": {".jsonl": '{{"prompt":"{0}","answer":"{1}"}}\n'},
}
PATTERNS = {"two-line pattern": "Q: {prompt}\nA: {answer}"}


def write(stem: Path, lines: dict[str, str], rows: int) -> str:
    """Rows of about 230 characters, so that the most rows come near the most bytes."""
    words = [f"word{n}" for n in range(1000)]
    for suffix, line in lines.items():
        rng = random.Random(rows)
        with stem.with_suffix(suffix).open("w") as file:
            file.write("prompt,answer\n" if suffix == ".csv" else "")
            for _ in range(rows):
                prompt = " ".join(rng.choices(words, k=rng.randint(5, 14)))
                file.write(line.format(prompt, f"{prompt} {prompt}".upper()))
    return str(stem.with_suffix(next(iter(lines))))


def measure(files: dict[str, str], pattern: str | None) -> tuple[float, float]:
    """CPU seconds, and the growth of the process's peak memory in MB."""
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    load_family(FamilyFiles.model_validate({"name": "f", "composed": {"task": files}, "pattern": pattern}))
    return time.process_time() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    print("form,rows,seconds,megabytes")
    for form, lines in FORMS.items():
        for rows in ROWS:
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as fresh:
                sizes = {"train": rows, "test": rows // 10}
                files = {split: write(Path(folder, split), lines, size) for split, size in sizes.items()}
                seconds, megabytes = fresh.submit(measure, files, PATTERNS.get(form)).result()
            print(f"{form},{rows},{seconds:.1f},{megabytes:.0f}", flush=True)


if __name__ == "__main__":
    main()
