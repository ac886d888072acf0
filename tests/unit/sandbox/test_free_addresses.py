"""A controller binds its ports a second after they were chosen, while others ask for ports too."""

import socket

from scalegate.sandbox.controller import fetch, free_addresses


def port_of(address):
    return int(address.partition(":")[2])


def test_nobody_who_asks_for_any_port_gets_one_that_was_chosen():
    chosen = {port_of(address) for address in free_addresses(50)}
    others = set()
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            others.add(listener.getsockname()[1])
    assert len(chosen) == 50
    assert not chosen & others


def test_a_chosen_port_is_silent_until_a_server_binds_it():
    (address,) = free_addresses(1)
    assert fetch(address, "/readyz") is None
    with socket.create_server(("127.0.0.1", port_of(address))) as listener:
        assert listener.getsockname()[1] == port_of(address)
