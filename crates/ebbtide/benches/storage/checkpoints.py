"""Computes a little and saves with h5py and numpy, three times over."""

import h5py
import numpy


def main() -> None:
    field = numpy.random.default_rng(1).random((1536, 1536))
    for step in range(3):
        for _ in range(20):
            field = (field + numpy.roll(field, 1, axis=step % 2)) / 2
        with h5py.File(f"state-{step}.h5", "w") as checkpoint:
            checkpoint["field"] = field
        numpy.save(f"field-{step}.npy", field.astype("float32"))


main()
