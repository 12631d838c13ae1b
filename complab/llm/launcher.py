"""The entry point of the sandboxed interpreter: it sets resource limits, then runs the program on stdin.

This file is passed as source text with `-c`, so it can import nothing from complab.
"""

import contextlib
import errno
import os
import resource
import site
import sys

OUT_OF_MEMORY, OUT_OF_SPACE = 96, 97
_FILE = "program.py"


def _limit(kind: int, amount: int, grace: int = 0) -> None:
    # macOS refuses a limit on memory, and a lower limit may already hold. The parent watches as well.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(kind, (amount, amount + grace))


def _report(error: BaseException, source: str) -> None:
    import linecache
    import traceback

    linecache.cache[_FILE] = (len(source), None, source.splitlines(keepends=True), _FILE)
    traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)


def _main() -> int:
    seconds, memory, file_size = map(int, sys.argv[1:])
    sys.argv = [_FILE]
    source = sys.stdin.buffer.read().decode(errors="replace")
    os.environ.clear()
    site.setquit()  # `exit()`, which `-S` leaves out
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_CPU, seconds, grace=1)  # ends a busy program whose parent was killed
    _limit(resource.RLIMIT_FSIZE, file_size)
    _limit(resource.RLIMIT_AS, memory)
    module = sys.modules["__main__"] = type(sys)("__main__")
    try:
        exec(compile(source, _FILE, "exec"), vars(module))
    except SystemExit as error:
        if error.code and isinstance(error.code, int):
            return 1  # so that a program's own status is never taken for one of ours
        raise
    except MemoryError:
        return OUT_OF_MEMORY
    except BaseException as error:
        _report(error, source)
        return OUT_OF_SPACE if getattr(error, "errno", None) in (errno.EFBIG, errno.ENOSPC) else 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
