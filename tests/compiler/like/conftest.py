import pytest

import slotwise as sw


@pytest.fixture
def deploy(tmp_path):
    """Gives the client of a program's bundle, and what calls a later version with that client's first keys."""

    def connect(old):
        old.save_bundle(tmp_path / "old.bundle")
        client = sw.load(tmp_path / "old.bundle").client()
        keys, servers = client.evaluation_keys(), {}

        def call(new, *secret, public=()):
            if new not in servers:
                servers[new] = new.server(keys)
            return client.decrypt(servers[new].run(client.encrypt(*secret), *public))

        call.client, call.keys = client, keys
        return call

    return connect
