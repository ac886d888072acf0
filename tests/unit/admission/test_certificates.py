"""Which certificates are kept, and what cannot be read as one."""

import pytest

from scalegate.operator.admission.certificates import new_pair, read_pair, renewed

HOSTS = ["scalegate-webhook.ops.svc"]
NOW, LIFETIME = 1_800_000_000, 1000


def test_a_successor_joins_at_half_life_and_the_old_one_stays_until_it_expires():
    (first,) = renewed([], HOSTS, NOW, LIFETIME)
    assert renewed([first], HOSTS, NOW + 499, LIFETIME) == [first]
    old, second = renewed([first], HOSTS, NOW + 501, LIFETIME)
    assert (old, second.expires) == (first, NOW + 1501)
    assert renewed([second, first], HOSTS, NOW + 999, LIFETIME) == [first, second]
    assert renewed([first, second], HOSTS, NOW + 1000, LIFETIME) == [second]


@pytest.mark.parametrize("host", ["example.com", "10.0.0.7", "fd00:0::1"])
def test_another_host_gets_a_certificate_at_once_and_then_keeps_it(host):
    old = new_pair(HOSTS, NOW, LIFETIME)
    (new,) = renewed([old], [host], NOW, LIFETIME)
    assert new != old
    assert renewed([new], [host], NOW, LIFETIME) == [new]


def test_what_is_no_certificate_with_its_key_is_refused():
    one, other = new_pair(HOSTS, NOW, LIFETIME), new_pair(HOSTS, NOW, LIFETIME)
    for pem in (
        b"",
        b"\xff",
        one.certificate,
        one.pem[:-60],
        one.certificate + other.pem.removeprefix(other.certificate),
    ):
        with pytest.raises(ValueError, match=r"."):
            read_pair(pem)
