"""We extend a private class of kopf, so a new kopf can undo this without notice."""

from scalegate.operator.watches import _NoMemories
from tests.support.objects import cluster
from tests.support.operator import on_a_loop


@on_a_loop
async def test_kopf_keeps_no_record_of_an_object():
    memories = _NoMemories()
    assert await memories.recall(cluster(), noticed_by_listing=True)
    assert list(memories.iter_all_memories()) == []
