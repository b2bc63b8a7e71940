"""A program that is compiled like an old one serves that one's clients."""

import numpy as np

import slotwise as sw


def test_an_old_bundle_and_its_keys_work_with_new_weights(tmp_path):
    weights, x = np.random.default_rng(0).normal(size=(8, 3)), np.linspace(-1, 1, 8)
    old = sw.compile(lambda x: x @ weights, sw.Secret(8, "float64", (-1, 1)))
    old.save_bundle(tmp_path / "bundle")
    client = sw.load(tmp_path / "bundle").client()
    sw.compile(lambda x: x @ weights[::-1] / 2, like=old).save(tmp_path / "new")
    result = sw.load(tmp_path / "new").server(client.evaluation_keys()).run(client.encrypt(x))
    assert np.abs(client.decrypt(result) - x @ weights[::-1] / 2).max() < 1e-3
