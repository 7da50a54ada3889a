"""Running the product as a process, as a shell would."""

import os
import subprocess
import sys

GRADCLI = [sys.executable, "-m", "gradcli"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "GRADCLI_DEBUG")}


def gradcli(*words, stdin=b"", env=None, **options):
    """The finished process, with `out` and `err` as text."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120, **options}
    done = subprocess.run([*GRADCLI, *map(str, words)], input=stdin, env={**ENVIRONMENT, **(env or {})}, **options)
    done.out, done.err = ((stream or b"").decode(errors="replace") for stream in (done.stdout, done.stderr))
    assert "Traceback" not in done.err and "internal error" not in done.err, done.err
    return done
