"""Writing an analysis to a folder without losing an earlier one."""

import itertools
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from complab.stats.estimates import Analysis
from complab.storage.files import make_folder, write_atomically
from complab.tables.columns import SweepDetail
from complab.tables.writer import write_table

RESULTS, VERDICTS, REPORT = "results.csv", "verdicts.json", "report.html"


def write_outputs(
    analysis: Analysis, out: Path, sweeps: Sequence[SweepDetail], inputs: Sequence[Path] = ()
) -> None:
    """Files that would change are first copied to `earlier/N`. A table among `inputs` is left as it is."""
    from complab.report.writer import write_report  # seaborn is slow to import, and `--json` needs none

    make_folder(out)
    with tempfile.TemporaryDirectory() as scratch:
        write_table(analysis.table, Path(scratch, RESULTS))
        contents = {RESULTS: Path(scratch, RESULTS).read_bytes()}
    contents[VERDICTS] = (json.dumps(analysis.to_json(), indent=2, allow_nan=False) + "\n").encode()
    if any((out / RESULTS).resolve() == path.resolve() for path in inputs):
        del contents[RESULTS]
    present = [out / name for name in (*contents, REPORT) if (out / name).is_file()]
    if present and not all(
        (out / name) in present and (out / name).read_bytes() == new for name, new in contents.items()
    ):
        earlier = next(path for n in itertools.count(1) if not (path := out / "earlier" / str(n)).exists())
        earlier.mkdir(parents=True)
        for path in present:
            shutil.copy2(path, earlier)
    for name, content in contents.items():
        write_atomically(out / name, content)
    write_report(analysis, out, sweeps)
