"""Write the current format's models and answers: of the kinds named, or of all."""

import sys

import numpy as np

from jaxproc._migrations import FORMAT
from tests.models import FOLDER, KINDS, answers, answers_in_space, in_space

folder = FOLDER / str(FORMAT)
folder.mkdir(exist_ok=True)
for kind in sys.argv[1:] or [*KINDS, "hawkes-space"]:
    model = KINDS[kind][0]() if kind in KINDS else in_space()
    model.save(folder / f"{kind}.npz")
    np.savez_compressed(
        folder / f"{kind}-answers.npz", *(answers(kind, model) if kind in KINDS else answers_in_space(model))
    )
