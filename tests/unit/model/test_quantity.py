import pytest

from scalegate.model.quantity import NANO, format_amount, parse_quantity, to_units

SPELLINGS = {
    NANO // 2: [
        "500m",
        "0.5",
        ".5",
        "+.5",
        0.5,
        "500000u",
        "500000000n",
        "5e-1",
        "5E-1",
        "0.0005k",
        " 500m ",
    ],
    2 * NANO: [2, "2", "2.", "002", "2e0", "2000m"],
    1536 * 2**20 * NANO: ["1.5Gi", "1536Mi", "1572864Ki", "1610612736", "1610612736000m", "1.610612736G"],
    10**18 * NANO: ["1E", "1000P", "1E18", "1e+18", 1e18],
    2**60 * NANO: ["1Ei", "1024Pi", "1048576Ti"],
    0: [0, "0", "-0", "0Gi", "0e99"],
    -NANO: ["-1", -1],
    1: ["1n", "0.1n", "1e-999999999"],  # Kubernetes rounds up
    (2**63 - 1) * NANO: ["8Ei", "1e999999999"],
}


@pytest.mark.parametrize(("text", "nanos"), [(each, n) for n, texts in SPELLINGS.items() for each in texts])
def test_spellings(text, nanos):
    assert parse_quantity(text) == nanos


@pytest.mark.parametrize(
    "value",
    ["", ".", "Gi", "1GB", "1gi", "1K", "1 Gi", "1e", "1e1.5", "1e3m", "1_0", "0x10", "\u0663", "9" * 65],
)
def test_text_that_is_no_quantity(value):
    with pytest.raises(ValueError, match="is not a quantity; write it like"):
        parse_quantity(value)


@pytest.mark.parametrize("value", [None, True, [1], {}, float("nan"), float("inf")])
def test_values_that_are_no_quantity(value):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(value)


@pytest.mark.parametrize(
    ("resource", "text", "units", "shown"),
    [
        ("cpu", "2", 2000, "2"),
        ("cpu", "1.5", 1500, "1500m"),
        ("cpu", "100u", 1, "1m"),
        ("memory", "1.5Gi", 1536 * 2**20, "1536Mi"),
        ("memory", "100m", 1, "1"),
        ("memory", "0", 0, "0"),
        ("hugepages-2Mi", "4Mi", 4 * 2**20, "4Mi"),
        ("ephemeral-storage", "1G", 10**9, "1000000000"),
        ("nvidia.com/gpu", "1Ki", 1024, "1024"),
    ],
)
def test_kueues_units(resource, text, units, shown):
    assert to_units(resource, parse_quantity(text)) == units
    assert format_amount(resource, units) == shown
