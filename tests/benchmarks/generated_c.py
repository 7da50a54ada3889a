"""The C that `formula` writes against CasADi's, for the position and the Jacobian of a seven-joint arm.

    python tests/benchmarks/generated_c.py [--repeats N]

Both are built by `gcc -O2`, apart from the program that times them. Needs gcc, and CasADi from the `peers` extra.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import casadi
import numpy as np

# Each joint's a, d and alpha, in the modified convention of Denavit and Hartenberg. The angle is in quarter turns.
JOINTS = [(0, 0.333, 0), (0, 0, -1), (0, 0.316, 1), (0.0825, 0, 1), (-0.0825, 0.384, -1), (0, 0, 1), (0.088, 0.107, 1)]
SKEWED = [(a + 0.01, d + 0.02, 0.3 + 0.9 * turn) for a, d, turn in JOINTS]
LINK = """[[cos(q), -sin(q), 0, a], [sin(q)*c, cos(q)*c, -s, -s*d], [sin(q)*s, cos(q)*s, c, c*d], [0, 0, 0, 1]]"""
ARMS = {
    "right angles": [(a, d, 1 - abs(turn), turn) for a, d, turn in JOINTS],
    "general angles": [(a, d, float(np.cos(alpha)), float(np.sin(alpha))) for a, d, alpha in SKEWED],
}
CALLS = 200_000
TIMER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
void ours(const double *, double *, double *);
int theirs(const double **, double **, long long *, double *, int);
int main(int count, char **words) {
    double q[7], tip[2][3], jacobian[2][21], best[2] = {1e9, 1e9};
    static double work[4096];
    const double *in[] = {q};
    double *out[] = {tip[1], jacobian[1]};
    for (int round = 0; round < 2 * atoi(words[1]); round++) {
        clock_t start = clock();
        for (int call = 0; call < CALLS; call++) {
            for (int k = 0; k < 7; k++) q[k] = 0.3 * k - 1 + 5e-6 * call;
            if (round % 2) theirs(in, out, 0, work, 0); else ours(q, tip[0], jacobian[0]);
        }
        double each = 1e9 * (clock() - start) / CLOCKS_PER_SEC / CALLS;
        if (each < best[round % 2]) best[round % 2] = each;
    }
    for (int side = 0; side < 2; side++) {
        printf("%.17g", best[side]);
        for (int k = 0; k < 24; k++) printf(" %.17g", k < 3 ? tip[side][k] : jacobian[side][k - 3]);
        printf("\n");
    }
}
"""


def write_ours(joints, as_loop, folder):
    if as_loop:
        step = "step(T, j) = (T@link(j[0], j[1][0], j[1][1], j[1][2], j[1][3]), None)"
        frame = f"{step}\nscan(step, eye(4), (q, array({list(map(list, joints))})))[0]"
    else:
        frame = "(" + "@".join(f"link(q[{k}], {', '.join(map(repr, j))})" for k, j in enumerate(joints)) + ")"
    program = f"link(q, a, d, c, s) = array({LINK})\n{frame}[:3, 3]"
    words = ["formula", program, "q=zeros(7)", "--jacobian", "--name", "ours", "-o", folder / "ours.c", "--quiet"]
    subprocess.run([sys.executable, "-m", "gradcli", *words], check=True)


def write_theirs(joints, folder):
    """CasADi gets its best: scalar expressions with common parts merged, in the mode that takes fewer operations."""
    q, frame = casadi.SX.sym("q", 7), casadi.SX.eye(4)
    for k, joint in enumerate(joints):
        names = {"cos": casadi.cos, "sin": casadi.sin, "q": q[k], **dict(zip("adcs", joint))}
        frame = frame @ casadi.blockcat(eval(LINK, names))
    tip = frame[:3, 3]
    matrices = [casadi.jacobian(tip, q, {f"allow_{mode}": False}) for mode in ("forward", "reverse")]
    functions = [
        casadi.Function("theirs", [q], [casadi.densify(y) for y in (tip, m.T)], {"cse": True}) for m in matrices
    ]
    generator = casadi.CodeGenerator("theirs.c")
    generator.add(min(functions, key=casadi.Function.n_instructions))
    generator.generate(f"{folder}/")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=25)
    repeats = parser.parse_args().repeats
    print("| Arm | gradcli | CasADi | Speed |\n| --- | --- | --- | --- |")
    for (name, joints), as_loop in itertools.product(ARMS.items(), (False, True)):
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            write_ours(joints, as_loop, folder)
            write_theirs(joints, folder)
            (folder / "timer.c").write_text(TIMER)
            build = ["gcc", "-O2", f"-DCALLS={CALLS}", "timer.c", "ours.c", "theirs.c", "-o", "timer", "-lm"]
            subprocess.run(build, cwd=folder, check=True)
            printed = subprocess.check_output([folder / "timer", str(repeats)], text=True)
        ours, theirs = np.loadtxt(printed.splitlines())
        np.testing.assert_allclose(ours[1:], theirs[1:], atol=1e-14)
        print(
            f"| {name}{', as a scan' * as_loop} | {ours[0]:.0f} ns | {theirs[0]:.0f} ns | {theirs[0] / ours[0]:.2f}× |"
        )


if __name__ == "__main__":
    main()
