import numpy as np

from jaxproc._core.model_files import FORMAT
from tests.models import FOLDER, KINDS, answers

folder = FOLDER / str(FORMAT)
folder.mkdir()
for kind, (fit, _) in KINDS.items():
    model = fit()
    model.save(folder / f"{kind}.npz")
    np.savez_compressed(folder / f"{kind}-answers.npz", *answers(kind, model))
