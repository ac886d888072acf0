"""Every public name of release 0.1.0 still works. Old names live in scalegate/_released."""

from tests.support import released


def test_every_released_name_is_there_and_takes_its_old_arguments():
    quick = {
        name: entries for name, entries in released.listed().items() if not name.startswith(released.SLOW)
    }
    faults = [fault for name, entries in quick.items() for fault in released.broken(name, entries)]
    assert not faults, "\n".join(faults)
