"""Seeded random jobs that often cancel, and what is true of their digits, found without the screen.

The true results come from `--precise`. An entry has lost its digits if its error is over `sqrt(eps)` of its true size,
unless that size is below the smallest normal number, or moving the inputs by 4 eps changes it by half of the error.
The programs hold no inexact decimal, so the inputs are all that can move.
"""

import random
import re
from typing import NamedTuple

import numpy as np

from gradcli.errors import Code, Error
from tests.support.helpers import codes, run

# <e> is any expression, and a digit repeats one: both <1> of a form are the same. `h` is small, and `b` is big.
PLAIN = """(<e> + <e>); (<e> - <e>); (<e>*<e>); (<e>/(2 + sin(<e>))); sin(<e>); cos(<e>); tanh(<e>); exp(-<e>**2);
    log(2 + cos(<e>)); sqrt(1 + <e>**2); arctan(<e>); sigmoid(<e>); softplus(<e>); expm1(tanh(<e>)); erf(<e>);
    log1p(<e>**2); hypot(<e>, 1); (<e>*h); (<e>/b); sum(v*<e>); logsumexp(v*<e>); mean(sin(v + <e>)); abs(<e> + 3);
    maximum(<e>, -2); iterate(lambda s: s/2 + sin(s + x), <e>, 3); solve(eye(3)*4 + outer(v, v), v*<e>)[0]"""
CANCELLING = """(1 - cos(h*<e>)); ((exp(h*<e>) - 1)/h); log(1 + h*<e>); ((<e> + b) - b); (sqrt(b + <e>) - sqrt(b));
    ((sin(<1> + h) - sin(<1>))/h); (h*<1> - sin(h*<1>)); (1/(b + <e>) - 1/b); (1 - tanh(<e> + log(b)/2));
    (mean((b + v*<1>)**2) - mean(b + v*<1>)**2); (sqrt(1 + h*<e>**2) - 1); (log(b + <e>**2) - log(b));
    ((<1> + h)**2 - <1>**2); (cosh(h*<e>) - 1); (1 + h*sin(<e>))**b; (sin(h*<1>)/(h*<1>)); arccos(cos(h*<e>));
    (b*<1>/sqrt(1 + (b*<1>)**2)); det(outer(v, v) + h*<e>*eye(3)); (gammaln(b + <e>**2) - gammaln(b));
    (iterate(lambda s: s + h*cos(s), <1>, 4) - <1>); solve(outer(v, v) + h*eye(3), v*<e>)[1];
    (sin(<1>)**2 + cos(<1>)**2 - 1); (exp(<1>)*exp(-<1>) + h); (1 - sigmoid(log(b) + <e>)); diff(exp(h*v*<e>))[0]"""
COMMANDS = ["eval"] * 3 + ["grad"] * 3 + ["grad --order 2", "grad --order 3", "jacobian", "hessian", "hvp"]


class Job(NamedTuple):
    command: str
    program: str
    inputs: dict[str, np.ndarray]
    dtype: np.dtype

    def outcome(self, *options, **inputs):
        command, *words = self.command.split()
        words += ["--wrt", "x"] if command != "eval" else []
        return run(command, self.program, *words, *options, **inputs)

    def true_results(self, **moved):
        return self.outcome("--precise", **self.inputs | moved).results


def random_job(seed):
    generator = random.Random(seed)
    plain, cancelling = ([form.strip() for form in forms.split(";")] for forms in (PLAIN, CANCELLING))

    def expression(depth):
        if not depth:
            return generator.choice("xxxy")
        form, repeated = generator.choice(cancelling if generator.random() < 0.6 else plain), expression(depth - 1)
        return re.sub("<e>", lambda _: expression(generator.randrange(depth)), form.replace("<1>", repeated))

    while not re.search(r"\bx\b", program := expression(generator.choice([1, 2, 2, 3]))):
        pass
    dtype = np.dtype(np.float32 if generator.random() < 0.2 else np.float64)
    decades = np.finfo(dtype).precision
    values = {
        "x": generator.uniform(0.2, 2),
        "y": generator.uniform(-2, 2),
        "v": [generator.uniform(-1, 1) for _ in range(3)],
        "h": 10 ** -generator.uniform(decades / 5, decades),
        "b": 10 ** generator.uniform(decades / 5, decades),
    }
    used = {name: np.array(x, dtype).astype(float) for name, x in values.items() if re.search(rf"\b{name}\b", program)}
    return Job(generator.choice(COMMANDS), program, used, dtype)


def verdicts(job, *options):
    """For each result, whether it lost its digits and whether it was warned. None if the job has no plain answer."""
    limits = np.finfo(job.dtype)
    try:
        outcome = job.outcome(*options, **{name: x.astype(job.dtype) for name, x in job.inputs.items()})
        if set(codes(outcome)) - {Code.INACCURATE}:
            return None
        true = job.true_results()
        errors = {name: abs(result - true[name]) for name, result in outcome.results.items()}
        lost = {name: (errors[name] > limits.eps**0.5 * abs(y)) & (abs(y) >= limits.tiny) for name, y in true.items()}
        if any(map(np.any, lost.values())):
            spreads = _spreads(job, true, 4 * float(limits.eps))
            lost = {name: lost[name] & (errors[name] > 2 * spreads[name]) for name in lost}
    except Error:
        return None
    warned = {name for warning in outcome.warnings for name in warning.cause.reached}
    return {name: (bool(np.any(lost[name])), name in warned) for name in lost}


def _spreads(job, true, step):
    """What the worst move does to each entry: the sum of what moving each input's elements does, one at a time."""
    spreads = dict.fromkeys(true, 0)
    for name, array in job.inputs.items():
        for index in np.ndindex(array.shape):
            moved = array.copy()
            moved[index] *= 1 + step
            for key, result in job.true_results(**{name: moved}).items():
                spreads[key] = spreads[key] + abs(result - true[key])
    return spreads
