"""How the folders beside this were made. They stand for users' files, so they are never made again."""

from pathlib import Path

import numpy as np

import slotwise as sw

WEIGHTS = np.array([[0.5, -0.25], [1.0, 0.75], [-0.5, 0.125]])


def linear(x, bias):
    return x @ WEIGHTS + bias


def counted(x, bias):
    return (x[:, :2] ** 2).sum(1) + bias[0]


def checked(x, bias):
    """It has each kind of curve, and samples."""
    y = np.tanh(linear(x, bias))
    return np.maximum(y, y[:, ::-1]), sw.take([3.0, 1.5, -2.0], (y > 0).sum(1)), np.argmax(y, 1)


def make(folder, function, dtype, **options):
    rows = np.random.default_rng(0).uniform(-2, 2, (17, 8)).astype(dtype)
    arguments, *samples = ([row[:6].reshape(2, 3), row[6:]] for row in rows)
    specs = sw.Secret((2, 3), dtype, (-2, 2)), sw.Public((2,), dtype, (-2, 2))
    program = sw.compile(function, *specs, samples=samples, tolerance=0.05, **options)
    folder.mkdir()
    program.save(folder / "program")
    np.savez(folder / "arguments.npz", arg0=arguments[0], arg1=arguments[1])
    if options["backend"] != "simulate":
        program.save_bundle(folder / "bundle")
        (client := program.client()).save(folder / "secret_key")
        keys, request = client.evaluation_keys(), client.encrypt(arguments[0])
        made = {"evaluation_keys": keys, "request": request, "result": program.server(keys).run(request, arguments[1])}
        for name, data in (made | ({"public_key": client.public_key()} if "public_key" in options else {})).items():
            (folder / name).write_bytes(data)


if __name__ == "__main__":
    make(Path("seal_bgv"), counted, "int64", backend="seal", public_key=True)
    make(Path("seal_ckks"), linear, "float64", backend="seal")
    make(Path("lattigo_bgv"), counted, "int64", backend="lattigo", public_key=True)
    make(Path("lattigo_ckks"), linear, "float64", backend="lattigo")
    make(Path("checked"), checked, "float64", backend="simulate")
